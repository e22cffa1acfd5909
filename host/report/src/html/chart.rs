//! The charts that plugins ask for: what bars and lines have in common.

use super::{bars, escape, lines};
use crate::{Chart, ChartStyle, Table, Unit, units};

/// The number of `.series-N` colours in page.css.
const COLORS: usize = 8;

/// The columns of a table that a chart draws.
pub(super) struct Plot<'a> {
    pub table: &'a Table,
    pub x: usize,
    /// There is at least one.
    pub series: Vec<usize>,
}

impl Plot<'_> {
    /// The series share one scale, which is in the unit of the first.
    pub fn unit(&self) -> Unit {
        self.table.columns[self.series[0]].unit
    }

    pub fn heading(&self, column: usize) -> String {
        units::heading(self.table, &self.table.columns[column])
    }
}

/// Gives `None` where the chart names no column of the table, or has no points.
pub(super) fn draw(table: &Table, chart: &Chart) -> Option<String> {
    let series = chart.y.iter().filter_map(|name| table.column_index(name));
    let plot = Plot {
        table,
        x: table.column_index(&chart.x)?,
        series: series.collect(),
    };
    if plot.series.is_empty() {
        return None;
    }
    let drawing = match chart.style {
        ChartStyle::Bar => bars::draw(&plot),
        ChartStyle::Line => lines::draw(&plot)?,
    };

    let mut legend = String::new();
    for (order, &column) in plot.series.iter().enumerate() {
        let class = color_class(order);
        let heading = escape(&plot.heading(column));
        legend += &format!("<span><i class=\"{class}\"></i>{heading}</span>");
    }
    let mut by = escape(&plot.heading(plot.x));
    if chart.style == ChartStyle::Bar && table.rows.len() > bars::MAX_BARS {
        by += &format!(", first {} rows", bars::MAX_BARS);
    }
    Some(format!(
        "<figure><figcaption>{legend}<span>by {by}</span></figcaption>\n{drawing}</figure>\n"
    ))
}

pub(super) fn color_class(order: usize) -> String {
    format!("series-{}", order % COLORS)
}
