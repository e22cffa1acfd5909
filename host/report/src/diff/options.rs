//! What counts as a regression.

use std::fmt;
use std::str::FromStr;

use wildmatch::WildMatch;

use crate::{Column, Worse};

/// The change that is worth showing when no check is asked for.
const DEFAULT_THRESHOLD: Percent = Percent(5.0);

#[derive(Clone, Debug)]
pub struct DiffOptions {
    /// Asks for a check, which fails if anything got worse by more than this or the data is incomplete.
    pub fail_above: Option<Percent>,
    /// A row that is less than this part of its table in both runs counts only through the table's sum.
    pub ignore_below: Percent,
    /// Globs of the columns to compare, as `NAME` or `PLUGIN.TABLE.NAME`. Without any, those that say
    /// which way is worse are compared.
    pub columns: Vec<String>,
}

impl DiffOptions {
    pub(super) fn threshold(&self) -> Percent {
        self.fail_above.unwrap_or(DEFAULT_THRESHOLD)
    }

    /// Which way the column gets worse, if it is compared at all.
    pub(super) fn direction(&self, plugin: &str, table: &str, column: &Column) -> Option<Worse> {
        if self.columns.is_empty() {
            return column.worse.filter(|_| column.role.is_number());
        }
        let is_named = self
            .columns
            .iter()
            .any(|pattern| names_column(pattern, plugin, table, column));
        is_named.then_some(column.worse.unwrap_or(Worse::Higher))
    }
}

pub(super) fn names_column(pattern: &str, plugin: &str, table: &str, column: &Column) -> bool {
    let glob = WildMatch::new(pattern);
    let full_name = format!("{plugin}.{table}.{}", column.name);
    column.role.is_number() && (glob.matches(&column.name) || glob.matches(&full_name))
}

/// A percentage of zero or more. The sign is required, since `0.05` could mean two things.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Percent(pub f64);

impl Percent {
    pub fn fraction(self) -> f64 {
        self.0 / 100.0
    }
}

impl FromStr for Percent {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Percent, Self::Err> {
        let digits = text.strip_suffix('%').unwrap_or_default();
        match digits.trim().parse::<f64>() {
            Ok(number) if number.is_finite() && number >= 0.0 => Ok(Percent(number)),
            _ => Err("expected a percentage of zero or more, with its sign, such as 5%"),
        }
    }
}

impl fmt::Display for Percent {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}%", self.0)
    }
}
