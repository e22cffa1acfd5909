//! Lays a report out in the few lines of the live panel.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Rect};
use ratatui::style::{Color, Style};
use ratatui::text::Line;
use ratatui::widgets::{self, Row, Widget};

use crate::grid::{GAP, Grid};
use crate::{Report, Severity, Table, plain, sentences};

/// A table's title, its headings and one row.
const SMALLEST_TABLE: usize = 3;
const MAX_MESSAGES: usize = 3;

/// The lines that would show everything.
pub(super) fn wanted_height(report: &Report) -> usize {
    1 + messages(report).len()
        + tables(report)
            .map(|(_, table)| table.rows.len() + 2)
            .sum::<usize>()
}

pub(super) fn draw(report: &Report, area: Rect, color: bool) -> Buffer {
    let mut buffer = Buffer::empty(area);
    let tint = |tint: Color| {
        if color {
            Style::new().fg(tint)
        } else {
            Style::new()
        }
    };
    let mut lines = area.rows();
    let status = format!(
        " cuhost: {}; {}",
        sentences::extent(&report.run),
        sentences::cost(&report.run)
    );
    let messages = messages(report).into_iter().map(|(severity, text)| {
        let style = tint(if severity == Severity::Error {
            Color::Red
        } else {
            Color::Yellow
        });
        Line::styled(format!("{}: {}", severity.name(), plain(&text)), style)
    });
    for line in [Line::styled(plain(&status), Style::new().reversed())]
        .into_iter()
        .chain(messages)
    {
        if let Some(row) = lines.next() {
            line.render(row, &mut buffer);
        }
    }
    let Some(Rect { mut y, .. }) = lines.next() else {
        return buffer;
    };

    let tables: Vec<_> = tables(report).collect();
    let heights = share(
        usize::from(area.bottom() - y),
        tables.iter().map(|(_, table)| table.rows.len() + 2),
    );
    for (index, (&(plugin, table), &height)) in tables.iter().zip(&heights).enumerate() {
        let mut title = format!("{plugin}: {}", table.name);
        if table.rows.len() > height - 2 {
            title += &format!(" (first {} of {})", height - 2, table.rows.len());
        }
        if index + 1 == heights.len() && tables.len() > heights.len() {
            title += &format!("; no room for {} more", tables.len() - heights.len());
        }
        Line::styled(plain(&title), tint(Color::Cyan).bold()).render(
            Rect {
                y,
                height: 1,
                ..area
            },
            &mut buffer,
        );
        let grid = Grid::new(table, height - 2).fit(Some(area.width.into()));
        widget(&grid).render(
            Rect {
                y: y + 1,
                height: height as u16 - 1,
                ..area
            },
            &mut buffer,
        );
        y += height as u16;
    }
    buffer
}

fn tables(report: &Report) -> impl Iterator<Item = (&str, &Table)> {
    (report.plugins.iter())
        .flat_map(|plugin| {
            plugin
                .tables
                .iter()
                .map(|table| (plugin.name.as_str(), table))
        })
        .filter(|(_, table)| !table.rows.is_empty())
}

/// The first lines of the gravest failures, warnings and findings.
fn messages(report: &Report) -> Vec<(Severity, String)> {
    let failures = report
        .plugins
        .iter()
        .filter_map(sentences::failure)
        .map(|text| (Severity::Error, text));
    let remarks = sentences::remarks(&report.run)
        .into_iter()
        .map(|remark| (remark.severity, remark.text));
    let findings = report
        .plugins
        .iter()
        .flat_map(|plugin| &plugin.findings)
        .map(|finding| (finding.severity, finding.text.clone()));
    (failures
        .chain(remarks)
        .chain(findings)
        .filter(|(severity, _)| *severity != Severity::Info))
    .map(|(severity, text)| (severity, text.lines().next().unwrap_or_default().to_owned()))
    .take(MAX_MESSAGES)
    .collect()
}

/// Deals out `room` lines evenly, among as many tables as can show a row.
fn share(room: usize, wanted: impl Iterator<Item = usize>) -> Vec<usize> {
    let wanted: Vec<usize> = wanted.take(room / SMALLEST_TABLE).collect();
    let mut heights = vec![SMALLEST_TABLE; wanted.len()];
    for _ in SMALLEST_TABLE * wanted.len()..room {
        let short = (0..wanted.len()).filter(|&index| heights[index] < wanted[index]);
        let Some(shortest) = short.min_by_key(|&index| heights[index]) else {
            break;
        };
        heights[shortest] += 1;
    }
    heights
}

fn widget(grid: &Grid) -> widgets::Table<'_> {
    fn row<'a>(grid: &Grid, cells: impl Iterator<Item = &'a str>) -> Row<'a> {
        let align = |(text, numeric)| {
            if numeric {
                Line::raw(text).right_aligned()
            } else {
                Line::raw(text)
            }
        };
        Row::new(
            cells
                .zip(grid.columns.iter().map(|column| column.numeric))
                .map(align),
        )
    }
    let rows = (0..grid.row_count()).map(|index| row(grid, grid.row(index)));
    widgets::Table::new(
        rows,
        grid.columns
            .iter()
            .map(|column| Constraint::Length(column.width() as u16)),
    )
    .header(
        row(
            grid,
            grid.columns.iter().map(|column| column.heading.as_str()),
        )
        .style(Style::new().bold()),
    )
    .column_spacing(GAP as u16)
}
