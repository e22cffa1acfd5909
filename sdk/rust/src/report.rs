//! Tables and findings. A plugin gives the data, and the host renders it.

use crate::Text;
use crate::plugin::owned;

#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Report {
    pub tables: Vec<Table>,
    pub findings: Vec<Finding>,
}

impl Report {
    pub fn table(&mut self, name: &str, columns: impl IntoIterator<Item = Column>) -> &mut Table {
        let columns = columns.into_iter().collect();
        self.tables.push_mut(Table {
            name: name.into(),
            columns,
            rows: Vec::new(),
            charts: Vec::new(),
        })
    }

    /// Adds a finding; give the most important first. `code` is a short name for scripts to match.
    pub fn finding(
        &mut self,
        severity: Severity,
        code: &str,
        text: impl Into<String>,
    ) -> &mut Finding {
        self.findings.push_mut(Finding {
            severity,
            code: code.into(),
            text: text.into(),
            evidence: Vec::new(),
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    pub name: String,
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<Cell>>,
    pub(crate) charts: Vec<(ChartStyle, String, Vec<String>)>,
}

impl Table {
    /// Adds a row, such as `cells![name, calls]`. Give the most important first. Panics unless it has a cell a column.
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

    /// Orders the rows by a numeric column, largest first, and equal ones by their text.
    pub fn sort_descending(&mut self, column: &str) {
        let index = self.index(column);
        let number = |row: &[Cell]| row[index].number().unwrap_or(f64::NEG_INFINITY);
        self.rows.sort_by(|a, b| {
            number(b)
                .total_cmp(&number(a))
                .then(a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal))
        });
    }

    /// Asks for a chart of the columns `y` against `x`, in formats that can show one.
    pub fn chart(&mut self, style: ChartStyle, x: &str, y: &[&str]) {
        self.charts.push((style, x.into(), owned(y)));
    }

    /// One cell, for tests.
    pub fn cell(&self, row: usize, column: &str) -> &Cell {
        &self.rows[row][self.index(column)]
    }

    fn index(&self, name: &str) -> usize {
        let index = self.columns.iter().position(|column| column.name == name);
        index.unwrap_or_else(|| panic!("`{}` has no column `{name}`", self.name))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    pub name: String,
    pub(crate) attributes: Vec<(String, String)>,
}

impl Column {
    /// With the other keys, identifies a row, so that `cuhost diff` can match it.
    pub fn key(name: &str) -> Self {
        Self::label(name).with("role", "key")
    }

    /// Neither a key nor a number to compare.
    pub fn label(name: &str) -> Self {
        Column {
            name: name.into(),
            attributes: Vec::new(),
        }
    }

    /// How many times something happened.
    pub fn count(name: &str) -> Self {
        Self::total(name, Unit::Count)
    }

    /// A number that grows with the length of the run.
    pub fn total(name: &str, unit: Unit) -> Self {
        Self::label(name).with("role", "total").unit(unit)
    }

    /// A number that does not, such as a mean, a peak or a share.
    pub fn measure(name: &str, unit: Unit) -> Self {
        Self::label(name).with("role", "measure").unit(unit)
    }

    pub fn unit(self, unit: Unit) -> Self {
        if unit == Unit::None {
            self
        } else {
            self.with("unit", unit.name())
        }
    }

    /// Lets `cuhost diff --fail-above` fail on a rise.
    pub fn higher_is_worse(self) -> Self {
        self.with("worse", "higher")
    }

    /// Lets `cuhost diff --fail-above` fail on a fall.
    pub fn lower_is_worse(self) -> Self {
        self.with("worse", "lower")
    }

    /// Left out first where the terminal is narrow.
    pub fn detail(self) -> Self {
        self.with("detail", "true")
    }

    fn with(mut self, attribute: &str, value: &str) -> Self {
        self.attributes.push((attribute.into(), value.into()));
        self
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unit {
    None,
    Count,
    Nanoseconds,
    Bytes,
    BytesPerSecond,
    /// A fraction of 1, shown as a percentage.
    Ratio,
}

impl Unit {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::None => "",
            Self::Count => "count",
            Self::Nanoseconds => "ns",
            Self::Bytes => "bytes",
            Self::BytesPerSecond => "bytes/s",
            Self::Ratio => "ratio",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ChartStyle {
    /// A bar for each row, with the columns stacked.
    Bar,
    Line,
}

#[derive(Clone, Debug, PartialEq, PartialOrd)]
#[non_exhaustive]
pub enum Cell {
    Null,
    Unsigned(u64),
    Signed(i64),
    Real(f64),
    Text(String),
}

impl Cell {
    pub fn number(&self) -> Option<f64> {
        match *self {
            Cell::Unsigned(value) => Some(value as f64),
            Cell::Signed(value) => Some(value as f64),
            Cell::Real(value) => Some(value),
            Cell::Null | Cell::Text(_) => None,
        }
    }
}

/// A list of [`Cell`]s from numbers, text and options of them.
#[macro_export]
macro_rules! cells {
    ($($value:expr),* $(,)?) => { [$($crate::Cell::from($value)),*] };
}

macro_rules! cell_from {
    ($($ty:ty, $value:ident => $cell:expr;)*) => {$(
        impl From<$ty> for Cell {
            fn from($value: $ty) -> Cell {
                $cell
            }
        }
    )*};
}

cell_from! {
    u64, value => Cell::Unsigned(value);
    u32, value => Cell::Unsigned(value.into());
    usize, value => Cell::Unsigned(value as u64);
    i64, value => Cell::Signed(value);
    i32, value => Cell::Signed(value.into());
    f64, value => if value.is_finite() { Cell::Real(value) } else { Cell::Null };
    String, value => Cell::Text(value);
    &String, value => Cell::Text(value.clone());
    &str, value => Cell::Text(value.into());
    Text<'_>, value => Cell::Text(value.to_string());
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Cell {
        value.map_or(Cell::Null, Into::into)
    }
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Finding {
    pub severity: Severity,
    pub code: String,
    pub text: String,
    pub evidence: Vec<(String, Cell, Unit)>,
}

impl Finding {
    /// Adds a number or text that backs the finding. A null is left out.
    pub fn evidence(&mut self, name: &str, value: impl Into<Cell>, unit: Unit) -> &mut Self {
        self.evidence.push((name.into(), value.into(), unit));
        self
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Severity {
    Info,
    Warning,
    /// A failed check: cuhost exits with 3.
    Error,
}
