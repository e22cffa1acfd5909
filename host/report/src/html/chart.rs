//! The charts that plugins ask for: bars as plain elements, lines as SVG.

use std::collections::BTreeSet;

use super::escape;
use crate::{Cell, Chart, ChartStyle, Table, Unit, names, units};

const MAX_BARS: usize = 15;
const WIDEST_LABEL: usize = 48;
/// The number of `.series-N` colours in page.css.
const COLORS: usize = 8;

const WIDTH: f64 = 900.0;
const HEIGHT: f64 = 220.0;
const LEFT: f64 = 80.0;
const TOP: f64 = 10.0;
const TICKS: u32 = 4;

/// `None` where the chart names no column of the table, or has no points.
pub(super) fn draw(table: &Table, chart: &Chart) -> Option<String> {
    let x = table.column_index(&chart.x)?;
    let series: Vec<usize> = chart
        .y
        .iter()
        .filter_map(|name| table.column_index(name))
        .collect();
    let unit = table.columns[*series.first()?].unit;
    let drawing = match chart.style {
        ChartStyle::Bar => bars(table, x, &series, unit),
        ChartStyle::Line => lines(table, x, &series, unit)?,
    };
    let legend: String = (series.iter().enumerate())
        .map(|(order, &index)| {
            format!(
                "<span><i class=\"{}\"></i>{}</span>",
                color(order),
                escape(&units::heading(table, &table.columns[index]))
            )
        })
        .collect();
    let cut = chart.style == ChartStyle::Bar && table.rows.len() > MAX_BARS;
    let extent = if cut {
        format!(", first {MAX_BARS} rows")
    } else {
        String::new()
    };
    let by = escape(&units::heading(table, &table.columns[x]));
    Some(format!(
        "<figure><figcaption>{legend}<span>by {by}{extent}</span></figcaption>\n{drawing}</figure>\n"
    ))
}

fn color(order: usize) -> String {
    format!("series-{}", order % COLORS)
}

fn bars(table: &Table, x: usize, series: &[usize], unit: Unit) -> String {
    let rows = &table.rows[..table.rows.len().min(MAX_BARS)];
    let value = |row: &[Cell], index: usize| row[index].number().unwrap_or(0.0);
    let length = |row: &[Cell]| {
        series
            .iter()
            .map(|&index| value(row, index).max(0.0))
            .sum::<f64>()
    };
    let longest = rows
        .iter()
        .map(|row| length(row))
        .fold(f64::MIN_POSITIVE, f64::max);
    let labels = bar_labels(table, rows, x);
    let short = names::shorten(
        &labels.iter().map(String::as_str).collect::<Vec<_>>(),
        WIDEST_LABEL,
    );

    let mut html = "<div class=\"bars\">\n".to_owned();
    for (row, label) in rows.iter().zip(short) {
        html += &format!(
            "<span class=\"text\">{}</span><div class=\"bar\">",
            escape(&label)
        );
        for (order, &index) in series.iter().enumerate() {
            let column = &table.columns[index];
            let title = escape(&format!(
                "{}: {}",
                units::heading(table, column),
                units::cell(&row[index], column.unit)
            ));
            let percent = value(row, index).max(0.0) / longest * 100.0;
            html += &format!(
                "<i class=\"{}\" style=\"width:{percent:.2}%\" title=\"{title}\"></i>",
                color(order)
            );
        }
        let sum = series
            .iter()
            .filter_map(|&index| row[index].number())
            .reduce(|sum, value| sum + value);
        let sum = escape(&units::cell(&sum.map_or(Cell::Null, Cell::Real), unit));
        html += &format!("</div><span class=\"number\">{sum}</span>\n");
    }
    html + "</div>"
}

/// Each row's `x`, after any other keys that it takes to tell the rows apart.
fn bar_labels(table: &Table, rows: &[Vec<Cell>], x: usize) -> Vec<String> {
    let labels = |columns: &[usize]| -> Vec<String> {
        let part = |row: &[Cell], index: usize| units::cell(&row[index], table.columns[index].unit);
        rows.iter()
            .map(|row| {
                columns
                    .iter()
                    .map(|&index| part(row, index))
                    .collect::<Vec<_>>()
                    .join(" / ")
            })
            .collect()
    };
    let alone = labels(&[x]);
    if alone.iter().collect::<BTreeSet<_>>().len() == rows.len() {
        return alone;
    }
    let varies = |&key: &usize| key != x && rows.iter().any(|row| row[key] != rows[0][key]);
    labels(
        &table
            .key_columns()
            .into_iter()
            .filter(varies)
            .chain([x])
            .collect::<Vec<_>>(),
    )
}

/// A range of values, and where in it a value lies.
struct Axis {
    low: f64,
    high: f64,
}

impl Axis {
    fn over(values: impl Iterator<Item = f64>) -> Axis {
        let (low, high) = values.fold((f64::MAX, f64::MIN), |(low, high), value| {
            (low.min(value), high.max(value))
        });
        Axis {
            low,
            high: if high > low { high } else { low + 1.0 },
        }
    }

    fn fraction(&self, value: f64) -> f64 {
        (value - self.low) / (self.high - self.low)
    }

    fn value(&self, fraction: f64) -> f64 {
        self.low + fraction * (self.high - self.low)
    }
}

fn lines(table: &Table, x: usize, series: &[usize], unit: Unit) -> Option<String> {
    // Text on the x axis is spaced evenly, in the table's order.
    let by_position = table.rows.iter().any(|row| matches!(row[x], Cell::Text(_)));
    let points = |&index: &usize| {
        let mut points: Vec<(f64, f64)> = (table.rows.iter().enumerate())
            .filter_map(|(position, row)| {
                Some((
                    if by_position {
                        position as f64
                    } else {
                        row[x].number()?
                    },
                    row[index].number()?,
                ))
            })
            .collect();
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        points
    };
    let lines: Vec<Vec<(f64, f64)>> = series.iter().map(points).collect();
    lines.iter().flatten().next()?;
    let across = Axis::over(lines.iter().flatten().map(|point| point.0));
    let up = Axis::over(lines.iter().flatten().map(|point| point.1).chain([0.0]));

    let mut svg = format!(
        "<svg role=\"img\" viewBox=\"0 0 {} {}\">\n",
        LEFT + WIDTH + 60.0,
        TOP + HEIGHT + 26.0
    );
    for tick in 0..=TICKS {
        let fraction = f64::from(tick) / f64::from(TICKS);
        let y = TOP + HEIGHT * (1.0 - fraction);
        let label = escape(&units::number(up.value(fraction), unit));
        svg += &format!("<path class=\"rule\" d=\"M{LEFT} {y}h{WIDTH}\"/>");
        svg += &format!(
            "<text x=\"{}\" y=\"{}\" text-anchor=\"end\">{label}</text>",
            LEFT - 8.0,
            y + 4.0
        );

        let mut at = across.value(fraction);
        let label = if by_position {
            at = at.round();
            table
                .rows
                .get(at as usize)
                .map(|row| names::cut(&units::cell(&row[x], Unit::None), 16))
                .unwrap_or_default()
        } else {
            units::number(at, table.columns[x].unit)
        };
        let (left, y) = (LEFT + WIDTH * across.fraction(at), TOP + HEIGHT + 20.0);
        svg += &format!(
            "<text x=\"{left:.0}\" y=\"{y}\" text-anchor=\"middle\">{}</text>\n",
            escape(&label)
        );
    }
    for (order, line) in lines.iter().enumerate() {
        let place = |&(x, y): &(f64, f64)| {
            format!(
                "{:.1},{:.1} ",
                LEFT + WIDTH * across.fraction(x),
                TOP + HEIGHT * (1.0 - up.fraction(y))
            )
        };
        // Repeating the first point makes a line of one point show as a dot.
        let points: String = line.first().into_iter().chain(line).map(place).collect();
        svg += &format!(
            "<polyline class=\"{}\" points=\"{points}\"/>\n",
            color(order)
        );
    }
    Some(svg + "</svg>")
}
