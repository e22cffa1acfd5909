//! A table of a report, and its charts.

use std::cmp::Ordering;

use super::{Cell, Column};

/// A table, which [`Report::table`](super::Report::table) makes.
#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    pub name: String,
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<Cell>>,
    pub(crate) charts: Vec<Chart>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Chart {
    pub style: ChartStyle,
    pub x: String,
    pub y: Vec<String>,
}

/// How a chart draws its columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ChartStyle {
    /// A bar for each row, with the columns stacked.
    Bar,
    /// A line for each column.
    Line,
}

impl Table {
    /// Adds a row, such as `cells![name, calls]`. Give the most important rows first.
    ///
    /// Panics unless the row has one cell for each column.
    pub fn row(&mut self, cells: impl IntoIterator<Item = Cell>) {
        let cells: Vec<Cell> = cells.into_iter().collect();
        assert_eq!(
            cells.len(),
            self.columns.len(),
            "a row of `{}` needs one cell for each column",
            self.name
        );
        self.rows.push(cells);
    }

    /// Orders the rows by a numeric column, with the largest first and nulls last.
    ///
    /// Rows that tie are ordered by their cells from left to right, so the result does not depend
    /// on the order in which they were added.
    pub fn sort_descending(&mut self, column: &str) {
        let index = self.column_index(column);
        let number = |row: &[Cell]| row[index].number().unwrap_or(f64::NEG_INFINITY);
        self.rows.sort_by(|left, right| {
            let by_number = number(right).total_cmp(&number(left));
            by_number.then_with(|| left.partial_cmp(right).unwrap_or(Ordering::Equal))
        });
    }

    /// Asks for a chart of the columns `y` against `x`, in the formats that can show one.
    pub fn chart(&mut self, style: ChartStyle, x: &str, y: &[&str]) {
        self.charts.push(Chart {
            style,
            x: x.into(),
            y: y.iter().map(|column| column.to_string()).collect(),
        });
    }

    /// Returns one cell, for tests. Panics if there is no such row or column.
    pub fn cell(&self, row: usize, column: &str) -> &Cell {
        &self.rows[row][self.column_index(column)]
    }

    fn column_index(&self, name: &str) -> usize {
        match self.columns.iter().position(|column| column.name == name) {
            Some(index) => index,
            None => panic!("`{}` has no column `{name}`", self.name),
        }
    }
}
