//! Bar charts, made of plain elements so that their labels can be selected and searched for.

use std::collections::BTreeSet;

use super::chart::{Plot, color_class};
use super::escape;
use crate::{Cell, Table, names, units};

pub(super) const MAX_BARS: usize = 15;
const WIDEST_LABEL: usize = 48;

pub(super) fn draw(plot: &Plot) -> String {
    let table = plot.table;
    let rows = table.first_rows(MAX_BARS);
    let labels = names::shorten(&labels(table, rows, plot.x), WIDEST_LABEL);

    // Starting above zero keeps a chart of zeros from dividing by zero.
    let mut longest = f64::MIN_POSITIVE;
    for row in rows {
        let parts = plot.series.iter().map(|&column| length(&row[column]));
        longest = longest.max(parts.sum());
    }

    let mut html = "<div class=\"bars\">\n".to_owned();
    for (row, label) in rows.iter().zip(labels) {
        html += &format!("<span class=\"text\">{}</span>", escape(&label));
        html += &bar(plot, row, longest);
        html += &format!(
            "<span class=\"number\">{}</span>\n",
            escape(&sum(plot, row))
        );
    }
    html + "</div>"
}

/// Nulls and negative values take no room.
fn length(cell: &Cell) -> f64 {
    cell.number().unwrap_or(0.0).max(0.0)
}

fn bar(plot: &Plot, row: &[Cell], longest: f64) -> String {
    let mut html = "<div class=\"bar\">".to_owned();
    for (order, &column) in plot.series.iter().enumerate() {
        let class = color_class(order);
        let percent = length(&row[column]) / longest * 100.0;
        let value = units::cell(&row[column], plot.table.columns[column].unit);
        let title = escape(&format!("{}: {value}", plot.heading(column)));
        html +=
            &format!("<i class=\"{class}\" style=\"width:{percent:.2}%\" title=\"{title}\"></i>");
    }
    html + "</div>"
}

fn sum(plot: &Plot, row: &[Cell]) -> String {
    let values = plot
        .series
        .iter()
        .filter_map(|&column| row[column].number());
    let sum = values.reduce(|sum, value| sum + value);
    units::optional(sum, plot.unit())
}

/// Each row's `x`, after any other keys that it takes to tell the rows apart.
fn labels(table: &Table, rows: &[Vec<Cell>], x: usize) -> Vec<String> {
    let alone = labels_from(table, rows, &[x]);
    let are_distinct = BTreeSet::from_iter(&alone).len() == rows.len();
    if are_distinct {
        return alone;
    }
    let varies = |key: usize| rows.iter().any(|row| row[key] != rows[0][key]);
    let mut columns = table.key_columns();
    columns.retain(|&key| key != x && varies(key));
    columns.push(x);
    labels_from(table, rows, &columns)
}

fn labels_from(table: &Table, rows: &[Vec<Cell>], columns: &[usize]) -> Vec<String> {
    let mut labels = Vec::new();
    for row in rows {
        let mut parts = Vec::new();
        for &column in columns {
            parts.push(units::cell(&row[column], table.columns[column].unit));
        }
        labels.push(parts.join(" / "));
    }
    labels
}
