//! Builds terminal text. All that goes in is escaped and fitted to the width.

use anstyle::{AnsiColor, Style as Paint};
use comfy_table::{CellAlignment, presets};
use textwrap::{Options, WordSplitter};
use unicode_width::UnicodeWidthStr;

use super::Style;
use crate::grid::{GAP, Grid};
use crate::{PluginReport, Severity, names, plain};

const INDENT: &str = "  ";
const DETAIL_SEPARATOR: &str = " · ";
/// Evidence fills lines to this width where there is no limit on width.
const WIDEST_DETAIL: usize = 160;

pub(crate) struct Page {
    width: Option<usize>,
    color: bool,
    text: String,
}

impl Page {
    pub fn new(style: &Style) -> Page {
        Page {
            width: style.width.map(usize::from),
            color: style.color,
            text: String::new(),
        }
    }

    pub fn finish(self) -> String {
        self.text
    }

    /// An empty line, except at the top.
    pub fn gap(&mut self) {
        if !self.text.is_empty() {
            self.text.push('\n');
        }
    }

    pub fn title(&mut self, title: &str) {
        self.gap();
        let title = names::cut(&plain(title), self.width.unwrap_or(usize::MAX));
        self.push(&title, AnsiColor::Cyan.on_default().bold());
    }

    /// A line that is never broken, so that a path in it can be copied.
    pub fn line(&mut self, text: &str) {
        self.push(&plain(text), Paint::new());
    }

    pub fn files_of(&mut self, plugin: &PluginReport) {
        for path in &plugin.files {
            self.line(&format!("{} wrote {}", plugin.name, path.display()));
        }
    }

    pub fn headline(&mut self, text: &str) {
        self.painted_paragraph(text, Paint::new().bold());
    }

    pub fn paragraph(&mut self, text: &str) {
        self.painted_paragraph(text, Paint::new());
    }

    pub fn aside(&mut self, text: &str) {
        self.painted_paragraph(text, Paint::new().dimmed());
    }

    fn painted_paragraph(&mut self, text: &str, paint: Paint) {
        for line in self.wrap(text, "") {
            self.push(&line, paint);
        }
    }

    pub fn message(&mut self, severity: Severity, text: &str) {
        let (label, color) = match severity {
            Severity::Info => ("note", AnsiColor::Blue),
            Severity::Warning => ("warning", AnsiColor::Yellow),
            Severity::Error => ("error", AnsiColor::Red),
        };
        self.labelled(label, color, text);
    }

    /// `label: text`, wrapped, with the text's own further lines indented.
    pub fn labelled(&mut self, label: &str, color: AnsiColor, text: &str) {
        let label = format!("{label}:");
        let paint = self.paint(color.on_default().bold());
        let painted_label = format!("{paint}{label}{paint:#}");
        for (index, paragraph) in format!("{label} {text}").lines().enumerate() {
            let first_indent = if index == 0 { "" } else { INDENT };
            // Escape sequences would count as width, so the label is painted after wrapping.
            for mut line in self.wrap(paragraph, first_indent) {
                if line.starts_with(&label) {
                    line.replace_range(..label.len(), &painted_label);
                }
                self.push(&line, Paint::new());
            }
        }
    }

    /// Names and values, as many to an indented line as fit. A long value, such as a remedy, is wrapped.
    pub fn details(&mut self, details: impl Iterator<Item = (String, String)>) {
        let room = match self.width {
            Some(width) => width.saturating_sub(INDENT.len()),
            None => WIDEST_DETAIL,
        };
        let mut lines: Vec<String> = Vec::new();
        for (name, value) in details {
            let label = format!("{name}: ");
            let value_room = room.saturating_sub(label.width());
            let detail = label + &names::shorten_signature(&value, value_room);
            let added_width = DETAIL_SEPARATOR.width() + detail.width();
            match lines.last_mut() {
                Some(line) if line.width() + added_width <= room => {
                    line.extend([DETAIL_SEPARATOR, &detail]);
                }
                _ => lines.push(detail),
            }
        }
        for line in lines {
            for part in self.wrap(&line, INDENT) {
                self.line(&part);
            }
        }
    }

    pub fn grid(&mut self, grid: Grid) {
        if grid.row_count() == 0 {
            self.aside("no rows");
            return;
        }
        let grid = grid.fit(self.width);
        let mut paint = Paint::new().bold();
        for line in lay_out(&grid).lines() {
            self.push(line.trim_end(), paint);
            // Only the headings are bold.
            paint = Paint::new();
        }
        if let Some(omissions) = grid.omissions() {
            self.aside(&omissions);
        }
    }

    /// Breaks lines only at spaces: a path or a command stays whole.
    fn wrap(&self, text: &str, first_indent: &str) -> Vec<String> {
        let options = Options::new(self.width.unwrap_or(usize::MAX))
            .initial_indent(first_indent)
            .subsequent_indent(INDENT)
            .break_words(false)
            .word_splitter(WordSplitter::NoHyphenation);
        textwrap::wrap(&plain(text), options)
            .into_iter()
            .map(String::from)
            .collect()
    }

    fn paint(&self, paint: Paint) -> Paint {
        if self.color { paint } else { Paint::new() }
    }

    fn push(&mut self, line: &str, paint: Paint) {
        let paint = self.paint(paint);
        self.text.push_str(&format!("{paint}{line}{paint:#}\n"));
    }
}

fn lay_out(grid: &Grid) -> comfy_table::Table {
    let mut table = comfy_table::Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(grid.columns.iter().map(|column| &column.heading));
    table.add_rows((0..grid.row_count()).map(|index| grid.row(index)));
    for (layout, column) in table.column_iter_mut().zip(&grid.columns) {
        layout.set_padding((0, GAP as u16));
        if column.numeric {
            layout.set_cell_alignment(CellAlignment::Right);
        }
    }
    table
}
