//! Decides which rows a range counts in: that of its whole name, and that of the pattern that its name folds to.

use std::borrow::Cow;
use std::rc::Rc;

use cuhost_sdk::prelude::*;
use cuhost_sdk::{OTHER_NAMES, fold_all_numbers, fold_name, is_compiler_range};
use rustc_hash::FxHashMap;

/// Up to this many names get a row, whatever they are. As many again are reserved for names that are not in a crowd.
const FREE_ROWS: usize = 8192;

/// A pattern that has this many rows is a crowd, such as a compiler's passes or `request 1` to `request 9000`.
const CROWD: usize = 64;

const MAX_PATTERNS: usize = 8192;
const MAX_TEXT_BYTES: usize = 64 << 20;
const MAX_REMEMBERED_IDS: usize = 1 << 16;

/// A pattern stands for its names once it has this many. `layers.0` to `layers.2` are likely to be alike.
const NAMES_TO_FOLD: usize = 3;

/// `conv1` to `conv3` are not, so it takes more names where the number is part of a word.
const NAMES_TO_FOLD_WORDS: usize = 5;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Label {
    pub name: Rc<str>,
    /// A number in `Rows::domains`.
    domain: usize,
}

pub struct Row {
    pub label: Label,
    pub subject: Subject,
    /// Whether it is for a compiler's own ranges.
    pub is_compilers: bool,
}

pub enum Subject {
    /// One name or, under [`OTHER_NAMES`], all that got no row. It has the row of its pattern, if any.
    Name {
        pattern: Option<usize>,
    },
    Pattern(Members),
}

pub struct Members {
    /// How many of its names have their own rows.
    pub listed: usize,
    /// Whether others have not.
    pub has_unlisted: bool,
    needed_to_fold: usize,
}

impl Members {
    /// Whether the pattern is shown in place of its names.
    pub fn is_folded(&self) -> bool {
        self.has_unlisted || self.listed >= self.needed_to_fold
    }
}

/// The numbers of the rows in which a range counts.
#[derive(Clone, Copy)]
pub struct RangeRows {
    name: usize,
    pattern: Option<usize>,
}

impl RangeRows {
    pub fn iter(self) -> impl Iterator<Item = usize> {
        [self.name].into_iter().chain(self.pattern)
    }
}

#[derive(Default)]
pub struct Rows {
    /// By number.
    pub all: Vec<Row>,
    domains: Names,
    names: FxHashMap<Label, RangeRows>,
    patterns: FxHashMap<Label, usize>,
    text_bytes: usize,
    /// By the id of a name's text and the number of its domain, so that a known name's text is not read again.
    by_id: FxHashMap<(u32, usize), RangeRows>,
}

impl Rows {
    pub fn of(&mut self, name: Text, domain: Text) -> RangeRows {
        let domain = self.domains.number(domain);
        let id = name.stable_id().map(|id| (id, domain));
        if let Some(&rows) = id.and_then(|id| self.by_id.get(&id)) {
            return rows;
        }

        let rows = self.find_or_add(&name, domain);
        if self.by_id.len() == MAX_REMEMBERED_IDS {
            self.by_id.clear();
        }
        if let Some(id) = id {
            self.by_id.insert(id, rows);
        }
        rows
    }

    pub fn domain(&self, row: &Row) -> &str {
        self.domains.text(row.label.domain)
    }

    /// The names of a row, if it is a pattern's.
    pub fn members(&self, row: usize) -> Option<&Members> {
        match &self.all[row].subject {
            Subject::Pattern(members) => Some(members),
            Subject::Name { .. } => None,
        }
    }

    fn find_or_add(&mut self, name: &str, domain: usize) -> RangeRows {
        let label = Label {
            name: name.into(),
            domain,
        };
        if let Some(&rows) = self.names.get(&label) {
            return rows;
        }

        let pattern = self.pattern_row(name, domain);
        let listed = pattern.map_or(0, |row| self.members_mut(row).listed);
        let limit = if listed < CROWD {
            2 * FREE_ROWS
        } else {
            FREE_ROWS
        };
        if self.names.len() >= limit || !self.has_room_for(name) {
            return self.unlisted(pattern, domain);
        }
        if let Some(row) = pattern {
            self.members_mut(row).listed += 1;
            self.all[row].is_compilers = is_compiler_range(name);
        }
        self.add_name(label, pattern)
    }

    /// The rows for a name that gets none of its own.
    fn unlisted(&mut self, pattern: Option<usize>, domain: usize) -> RangeRows {
        let label = Label {
            name: OTHER_NAMES.into(),
            domain,
        };
        // Among the patterns, the other names are only those that have no pattern.
        let pattern = match pattern.or(self.patterns.get(&label).copied()) {
            Some(row) => row,
            None => self.add_pattern(label.clone(), NAMES_TO_FOLD),
        };
        self.members_mut(pattern).has_unlisted = true;

        let shared = match self.names.get(&label) {
            Some(&rows) => rows,
            None => self.add_name(label, Some(pattern)),
        };
        RangeRows {
            name: shared.name,
            pattern: Some(pattern),
        }
    }

    /// The row of the name's pattern, if anything in the name varies and there is room.
    fn pattern_row(&mut self, name: &str, domain: usize) -> Option<usize> {
        let (pattern, needed_to_fold) = pattern_of(name)?;
        let label = Label {
            name: pattern.into(),
            domain,
        };
        if let Some(&row) = self.patterns.get(&label) {
            return Some(row);
        }
        if self.patterns.len() >= MAX_PATTERNS || !self.has_room_for(&label.name) {
            return None;
        }
        Some(self.add_pattern(label, needed_to_fold))
    }

    fn add_name(&mut self, label: Label, pattern: Option<usize>) -> RangeRows {
        let name = self.add_row(label.clone(), Subject::Name { pattern });
        let rows = RangeRows { name, pattern };
        self.names.insert(label, rows);
        rows
    }

    fn add_pattern(&mut self, label: Label, needed_to_fold: usize) -> usize {
        let members = Members {
            listed: 0,
            has_unlisted: false,
            needed_to_fold,
        };
        let row = self.add_row(label.clone(), Subject::Pattern(members));
        self.patterns.insert(label, row);
        row
    }

    fn add_row(&mut self, label: Label, subject: Subject) -> usize {
        self.text_bytes += label.name.len();
        let is_compilers = is_compiler_range(&label.name);
        self.all.push(Row {
            label,
            subject,
            is_compilers,
        });
        self.all.len() - 1
    }

    fn has_room_for(&self, text: &str) -> bool {
        self.text_bytes + text.len() <= MAX_TEXT_BYTES
    }

    fn members_mut(&mut self, pattern: usize) -> &mut Members {
        match &mut self.all[pattern].subject {
            Subject::Pattern(members) => members,
            Subject::Name { .. } => unreachable!("the row is a pattern's"),
        }
    }
}

/// A name's pattern, and how many names must share it to be shown as one.
fn pattern_of(name: &str) -> Option<(Cow<'_, str>, usize)> {
    let pattern = fold_name(name);
    if pattern != name {
        return Some((pattern, NAMES_TO_FOLD));
    }
    let pattern = fold_all_numbers(name);
    (pattern != name).then_some((pattern, NAMES_TO_FOLD_WORDS))
}
