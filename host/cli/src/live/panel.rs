//! Lays a report out in the few lines of the live panel.

use cuhost_report::grid::{GAP, Grid};
use cuhost_report::sentences::{self, Remark};
use cuhost_report::{Report, Severity, Table, plain};
use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Rect};
use ratatui::style::{Color, Style};
use ratatui::text::Line;
use ratatui::widgets::{self, Row, Widget};

/// The lines that a table takes for its title and its headings.
const TABLE_HEAD: usize = 2;
/// A table is shown only where at least one of its rows fits.
const SMALLEST_TABLE: usize = TABLE_HEAD + 1;
const MAX_MESSAGES: usize = 3;

/// A status line, a few messages, and as much of each table as there is room for.
pub(super) struct Panel<'a> {
    status: String,
    messages: Vec<Remark>,
    tables: Vec<PluginTable<'a>>,
    color: bool,
}

struct PluginTable<'a> {
    plugin: &'a str,
    table: &'a Table,
}

impl PluginTable<'_> {
    fn wanted_height(&self) -> usize {
        TABLE_HEAD + self.table.rows.len()
    }

    fn title(&self, shown_rows: usize) -> String {
        let mut title = format!("{}: {}", self.plugin, self.table.name);
        if self.table.rows.len() > shown_rows {
            title += &format!(" (first {shown_rows} of {})", self.table.rows.len());
        }
        title
    }
}

impl<'a> Panel<'a> {
    pub fn new(report: &'a Report, color: bool) -> Panel<'a> {
        let mut tables = Vec::new();
        for plugin in &report.plugins {
            for table in &plugin.tables {
                if !table.rows.is_empty() && !table.is_detail() {
                    let plugin = &plugin.name;
                    tables.push(PluginTable { plugin, table });
                }
            }
        }
        let extent = sentences::extent(&report.run);
        let cost = sentences::cost(&report.run);
        Panel {
            status: format!(" cuhost: {extent}; {cost}"),
            messages: messages(report),
            tables,
            color,
        }
    }

    /// The number of lines that would show everything.
    pub fn wanted_height(&self) -> usize {
        let tables: usize = self.tables.iter().map(PluginTable::wanted_height).sum();
        1 + self.messages.len() + tables
    }

    pub fn draw(&self, area: Rect) -> Buffer {
        let mut canvas = Canvas {
            buffer: Buffer::empty(area),
            free: area,
        };
        canvas.add_line(&self.status, Style::new().reversed());
        for message in &self.messages {
            let color = match message.severity {
                Severity::Error => Color::Red,
                Severity::Warning | Severity::Info => Color::Yellow,
            };
            let first_line = message.text.lines().next().unwrap_or_default();
            let text = format!("{}: {first_line}", message.severity.name());
            canvas.add_line(&text, self.tint(color));
        }
        self.draw_tables(&mut canvas);
        canvas.buffer
    }

    fn draw_tables(&self, canvas: &mut Canvas) {
        let wanted: Vec<usize> = self.tables.iter().map(PluginTable::wanted_height).collect();
        let heights = share_lines(canvas.free.height.into(), &wanted);
        let left_out = self.tables.len() - heights.len();
        for (index, (entry, &height)) in self.tables.iter().zip(&heights).enumerate() {
            let rows = height - TABLE_HEAD;
            let mut title = entry.title(rows);
            let is_last = index + 1 == heights.len();
            if is_last && left_out > 0 {
                title += &format!("; no room for {left_out} more");
            }
            canvas.add_line(&title, self.tint(Color::Cyan).bold());

            let grid = Grid::new(entry.table, rows).fit(Some(canvas.free.width.into()));
            canvas.add(table_widget(&grid), height as u16 - 1);
        }
    }

    fn tint(&self, color: Color) -> Style {
        if self.color {
            Style::new().fg(color)
        } else {
            Style::new()
        }
    }
}

/// A buffer that is filled from the top. Whatever comes after it is full is left out.
struct Canvas {
    buffer: Buffer,
    free: Rect,
}

impl Canvas {
    fn add(&mut self, widget: impl Widget, height: u16) {
        let height = height.min(self.free.height);
        let area = Rect {
            height,
            ..self.free
        };
        widget.render(area, &mut self.buffer);
        self.free.y += height;
        self.free.height -= height;
    }

    fn add_line(&mut self, text: &str, style: Style) {
        self.add(Line::styled(plain(text), style), 1);
    }
}

/// The first few of the plugins' failures, the warnings about the run, and the findings.
fn messages(report: &Report) -> Vec<Remark> {
    let mut messages = Vec::new();
    for text in report.plugins.iter().filter_map(sentences::failure) {
        let severity = Severity::Error;
        messages.push(Remark { severity, text });
    }
    messages.extend(sentences::remarks(&report.run));
    for finding in report.plugins.iter().flat_map(|plugin| &plugin.findings) {
        messages.push(Remark {
            severity: finding.severity,
            text: finding.text.clone(),
        });
    }
    messages.retain(|message| message.severity != Severity::Info);
    messages.truncate(MAX_MESSAGES);
    messages
}

/// Deals out `room` lines among as many tables as can show a row. Each spare line goes to the
/// shortest table that still wants one, so a long table can't crowd out the others.
fn share_lines(room: usize, wanted: &[usize]) -> Vec<usize> {
    let count = wanted.len().min(room / SMALLEST_TABLE);
    let mut heights = vec![SMALLEST_TABLE; count];
    let spare_lines = room - count * SMALLEST_TABLE;
    for _ in 0..spare_lines {
        let wanting = (0..count).filter(|&index| heights[index] < wanted[index]);
        let Some(shortest) = wanting.min_by_key(|&index| heights[index]) else {
            break;
        };
        heights[shortest] += 1;
    }
    heights
}

fn table_widget(grid: &Grid) -> widgets::Table<'_> {
    let headings = grid.columns.iter().map(|column| column.heading.as_str());
    let header = aligned_row(grid, headings).style(Style::new().bold());
    let rows = (0..grid.row_count()).map(|index| aligned_row(grid, grid.row(index)));
    let widths = grid
        .columns
        .iter()
        .map(|column| Constraint::Length(column.width() as u16));
    widgets::Table::new(rows, widths)
        .header(header)
        .column_spacing(GAP as u16)
}

fn aligned_row<'a>(grid: &Grid, cells: impl Iterator<Item = &'a str>) -> Row<'a> {
    let mut lines = Vec::new();
    for (column, text) in grid.columns.iter().zip(cells) {
        if column.numeric {
            lines.push(Line::raw(text).right_aligned());
        } else {
            lines.push(Line::raw(text));
        }
    }
    Row::new(lines)
}
