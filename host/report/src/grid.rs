//! A table as text in human units, and how it gives way to a narrow terminal.

use unicode_width::UnicodeWidthStr;

use crate::{Cell, Role, Table, names, units};

/// Cells between two columns.
pub(crate) const GAP: usize = 2;
/// Detail columns go before a text column shrinks below this.
const COMFORTABLE_TEXT: usize = 48;
/// Other columns go before a text column shrinks below this.
const READABLE_TEXT: usize = 22;
const NARROWEST_TEXT: usize = 8;
/// Text is shortened to this even where there is no limit on width.
const WIDEST_TEXT: usize = 100;

pub(crate) struct Grid {
    pub columns: Vec<GridColumn>,
    pub more_rows: usize,
    /// The headings of columns that did not fit.
    pub hidden: Vec<String>,
}

pub(crate) struct GridColumn {
    pub heading: String,
    /// Safe for a terminal.
    pub cells: Vec<String>,
    /// Numbers align right and are never shortened.
    pub numeric: bool,
    pub priority: Priority,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Priority {
    Detail,
    Normal,
    Key,
}

impl GridColumn {
    pub fn width(&self) -> usize {
        self.cells
            .iter()
            .chain([&self.heading])
            .map(|text| text.width())
            .max()
            .unwrap_or(0)
    }

    fn width_within(&self, text_limit: usize) -> usize {
        if self.numeric {
            self.width()
        } else {
            self.width().min(text_limit)
        }
    }
}

impl Grid {
    /// The table's first rows, without the detail columns that are zero or null throughout.
    pub fn new(table: &Table, max_rows: usize) -> Grid {
        let rows = &table.rows[..table.rows.len().min(max_rows)];
        let columns = table
            .columns
            .iter()
            .enumerate()
            .filter_map(|(index, column)| {
                let is_blank =
                    |row: &Vec<Cell>| row[index] == Cell::Null || row[index].number() == Some(0.0);
                if column.detail && column.role != Role::Key && table.rows.iter().all(is_blank) {
                    return None;
                }
                Some(GridColumn {
                    heading: units::heading(table, column),
                    cells: rows
                        .iter()
                        .map(|row| units::cell(&row[index], column.unit))
                        .collect(),
                    numeric: !rows.iter().any(|row| matches!(row[index], Cell::Text(_))),
                    priority: match column.role {
                        Role::Key => Priority::Key,
                        _ if column.detail => Priority::Detail,
                        _ => Priority::Normal,
                    },
                })
            });
        Grid {
            columns: columns.collect(),
            more_rows: table.rows.len() - rows.len(),
            hidden: Vec::new(),
        }
    }

    pub fn row_count(&self) -> usize {
        self.columns.first().map_or(0, |column| column.cells.len())
    }

    pub fn row(&self, index: usize) -> impl Iterator<Item = &str> {
        self.columns
            .iter()
            .map(move |column| column.cells[index].as_str())
    }

    /// Leaves out columns, from the right, and shortens text until a row takes at most `width` cells.
    pub fn fit(mut self, width: Option<usize>) -> Grid {
        let width = width.unwrap_or(usize::MAX);
        let stages = [
            (Priority::Detail, COMFORTABLE_TEXT),
            (Priority::Normal, READABLE_TEXT),
            (Priority::Key, NARROWEST_TEXT),
        ];
        for (priority, text_limit) in stages {
            while self.width_within(text_limit) > width && self.columns.len() > 1 {
                let Some(last) = self
                    .columns
                    .iter()
                    .rposition(|column| column.priority == priority)
                else {
                    break;
                };
                self.hidden.insert(0, self.columns.remove(last).heading);
            }
        }
        let limit = (NARROWEST_TEXT..=WIDEST_TEXT)
            .rfind(|&limit| self.width_within(limit) <= width)
            .unwrap_or(NARROWEST_TEXT);
        for column in self.columns.iter_mut().filter(|column| !column.numeric) {
            column.cells = names::shorten(
                &column.cells.iter().map(String::as_str).collect::<Vec<_>>(),
                limit,
            );
            column.heading = names::cut(&column.heading, limit);
        }
        self
    }

    /// Says what was left out, if anything was.
    pub fn omissions(&self) -> Option<String> {
        let rows = (self.more_rows > 0)
            .then(|| units::counted(self.more_rows as u64, "more row", "more rows"));
        let columns = (!self.hidden.is_empty()).then(|| self.hidden.join(", "));
        let parts: Vec<String> = rows.into_iter().chain(columns).collect();
        (!parts.is_empty()).then(|| format!("not shown: {} (see --format json)", parts.join("; ")))
    }

    fn width_within(&self, text_limit: usize) -> usize {
        self.columns
            .iter()
            .map(|column| column.width_within(text_limit) + GAP)
            .sum::<usize>()
            .saturating_sub(GAP)
    }
}
