//! Line charts, as SVG.

use super::chart::{Plot, color_class};
use super::escape;
use crate::{Cell, Unit, names, units};

/// The size of the area with the lines, and the margins around it, in SVG units.
const WIDTH: f64 = 900.0;
const HEIGHT: f64 = 220.0;
const LEFT: f64 = 80.0;
const RIGHT: f64 = 60.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 26.0;

/// Each axis is divided into this many parts.
const TICKS: u32 = 4;
const WIDEST_TICK_LABEL: usize = 16;

#[derive(Clone, Copy)]
struct Point {
    x: f64,
    y: f64,
}

/// A range of values, and where in it a value lies.
struct Axis {
    low: f64,
    high: f64,
}

impl Axis {
    fn over(values: impl Iterator<Item = f64>) -> Axis {
        let mut low = f64::MAX;
        let mut high = f64::MIN;
        for value in values {
            low = low.min(value);
            high = high.max(value);
        }
        if high <= low {
            high = low + 1.0;
        }
        Axis { low, high }
    }

    fn fraction(&self, value: f64) -> f64 {
        (value - self.low) / (self.high - self.low)
    }

    fn value(&self, fraction: f64) -> f64 {
        self.low + fraction * (self.high - self.low)
    }
}

struct Drawing<'a> {
    plot: &'a Plot<'a>,
    /// Text on the x axis is spaced evenly, in the table's order.
    x_is_text: bool,
    across: Axis,
    up: Axis,
}

/// Gives `None` where there are no points.
pub(super) fn draw(plot: &Plot) -> Option<String> {
    let rows = &plot.table.rows;
    let x_is_text = rows.iter().any(|row| matches!(row[plot.x], Cell::Text(_)));
    let mut lines = Vec::new();
    for &column in &plot.series {
        lines.push(points(plot, column, x_is_text));
    }
    let all_points = lines.concat();
    if all_points.is_empty() {
        return None;
    }
    let drawing = Drawing {
        plot,
        x_is_text,
        across: Axis::over(all_points.iter().map(|point| point.x)),
        up: Axis::over(all_points.iter().map(|point| point.y).chain([0.0])),
    };

    let width = LEFT + WIDTH + RIGHT;
    let height = TOP + HEIGHT + BOTTOM;
    let mut svg = format!("<svg role=\"img\" viewBox=\"0 0 {width} {height}\">\n");
    for tick in 0..=TICKS {
        let fraction = f64::from(tick) / f64::from(TICKS);
        svg += &drawing.y_tick(fraction);
        svg += &drawing.x_tick(fraction);
    }
    for (order, line) in lines.iter().enumerate() {
        svg += &drawing.polyline(line, &color_class(order));
    }
    Some(svg + "</svg>")
}

/// One column's points, from left to right.
fn points(plot: &Plot, column: usize, x_is_text: bool) -> Vec<Point> {
    let mut points = Vec::new();
    for (position, row) in plot.table.rows.iter().enumerate() {
        let x = if x_is_text {
            Some(position as f64)
        } else {
            row[plot.x].number()
        };
        if let (Some(x), Some(y)) = (x, row[column].number()) {
            points.push(Point { x, y });
        }
    }
    points.sort_by(|a, b| a.x.total_cmp(&b.x));
    points
}

impl Drawing<'_> {
    fn y_tick(&self, fraction: f64) -> String {
        let y = TOP + HEIGHT * (1.0 - fraction);
        let label = escape(&units::number(self.up.value(fraction), self.plot.unit()));
        let label_x = LEFT - 8.0;
        let label_y = y + 4.0;
        format!(
            "<path class=\"rule\" d=\"M{LEFT} {y}h{WIDTH}\"/>\
             <text x=\"{label_x}\" y=\"{label_y}\" text-anchor=\"end\">{label}</text>"
        )
    }

    fn x_tick(&self, fraction: f64) -> String {
        let Plot { table, x, .. } = *self.plot;
        let mut value = self.across.value(fraction);
        let label = if self.x_is_text {
            value = value.round();
            let row = table.rows.get(value as usize);
            let text = row.map(|row| units::cell(&row[x], Unit::None));
            names::cut(&text.unwrap_or_default(), WIDEST_TICK_LABEL)
        } else {
            units::number(value, table.columns[x].unit)
        };
        let label = escape(&label);
        let label_x = LEFT + WIDTH * self.across.fraction(value);
        let label_y = TOP + HEIGHT + 20.0;
        format!("<text x=\"{label_x:.0}\" y=\"{label_y}\" text-anchor=\"middle\">{label}</text>\n")
    }

    fn polyline(&self, line: &[Point], class: &str) -> String {
        let mut points = String::new();
        // Repeating the first point makes a line of one point show as a dot.
        for point in line.first().into_iter().chain(line) {
            let x = LEFT + WIDTH * self.across.fraction(point.x);
            let y = TOP + HEIGHT * (1.0 - self.up.fraction(point.y));
            points += &format!("{x:.1},{y:.1} ");
        }
        format!("<polyline class=\"{class}\" points=\"{points}\"/>\n")
    }
}
