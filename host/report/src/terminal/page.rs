//! Builds terminal text. All that goes in is escaped and fitted to the width.

use anstyle::{AnsiColor, Style as Paint};
use comfy_table::{CellAlignment, presets};
use textwrap::{Options, WordSplitter};
use unicode_width::UnicodeWidthStr;

use super::Style;
use crate::grid::{GAP, Grid};
use crate::{Severity, names, plain};

const INDENT: &str = "  ";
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

    pub fn aside(&mut self, text: &str) {
        for line in self.wrap(text, "") {
            self.push(&line, Paint::new().dimmed());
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
        for (index, paragraph) in format!("{label} {text}").lines().enumerate() {
            for line in self.wrap(paragraph, if index == 0 { "" } else { INDENT }) {
                match line.strip_prefix(&label) {
                    Some(rest) => {
                        self.push(&format!("{paint}{label}{paint:#}{rest}"), Paint::new())
                    }
                    None => self.push(&line, Paint::new()),
                }
            }
        }
    }

    /// Names and values, as many to an indented line as fit. A long value, such as a remedy, is wrapped.
    pub fn details(&mut self, details: impl Iterator<Item = (String, String)>) {
        let room = self
            .width
            .map_or(WIDEST_DETAIL, |width| width.saturating_sub(INDENT.len()));
        let mut lines: Vec<String> = Vec::new();
        for (name, value) in details {
            let detail = format!(
                "{name}: {}",
                names::shorten_signature(&value, room.saturating_sub(name.width() + 2))
            );
            match lines.last_mut() {
                Some(line) if line.width() + 3 + detail.width() <= room => {
                    line.extend([" · ", &detail])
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
            return self.aside("no rows");
        }
        let grid = grid.fit(self.width);
        let mut table = comfy_table::Table::new();
        table
            .load_style(presets::NOTHING)
            .set_header(grid.columns.iter().map(|column| &column.heading));
        table.add_rows((0..grid.row_count()).map(|index| grid.row(index)));
        for (layout, column) in table.column_iter_mut().zip(&grid.columns) {
            layout.set_padding((0, GAP as u16));
            layout.set_cell_alignment(if column.numeric {
                CellAlignment::Right
            } else {
                CellAlignment::Left
            });
        }
        for (index, line) in table.lines().enumerate() {
            self.push(
                line.trim_end(),
                if index == 0 {
                    Paint::new().bold()
                } else {
                    Paint::new()
                },
            );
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
