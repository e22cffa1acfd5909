//! One number in both runs, and the verdict on it.

use cuhost_sdk::OTHER_NAMES;
use serde::{Serialize, Serializer};

use crate::{Cell, Unit, Worse};

/// Something that each of the two runs has.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sides<T> {
    pub before: T,
    pub after: T,
}

impl<T> Sides<T> {
    pub fn as_ref(&self) -> Sides<&T> {
        self.map(|side| side)
    }

    pub fn map<'a, U>(&'a self, mut convert: impl FnMut(&'a T) -> U) -> Sides<U> {
        Sides {
            before: convert(&self.before),
            after: convert(&self.after),
        }
    }

    /// Each side, after the name by which messages call it.
    pub(super) fn named(&self) -> [(&'static str, &T); 2] {
        [("BEFORE", &self.before), ("AFTER", &self.after)]
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    /// The row's key cells, or `None` for the sum of all rows.
    pub key: Option<Vec<Cell>>,
    /// The row's key cells in the run before, where a counter or a tag in them was different.
    pub key_before: Option<Vec<Cell>>,
    pub column: String,
    pub unit: Unit,
    pub before: Option<f64>,
    pub after: Option<f64>,
    pub verdict: Verdict,
}

/// Changes are listed in this order. Only a regression fails a check by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Regressed,
    /// It is a time and some of its work has no times, or its row stands for many names.
    Unknown,
    /// A kernel or the median step got worse, but the steps as a whole got faster.
    Outweighed,
    /// A kernel lasts longer, but only by time that it shares with other kernels.
    Overlapped,
    /// A kernel got slower, but it runs only before the first steady step.
    WarmUp,
    /// It moved by more than the threshold, but a rerun might too.
    Noisy,
    Improved,
    Added,
    Removed,
    /// It changed, appeared or went, but the row is too small a part of its table, or the time too
    /// short, to count.
    Minor,
    Unchanged,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Verdict::Regressed => "regressed",
            Verdict::Unknown => "unknown",
            Verdict::Outweighed => "outweighed",
            Verdict::Overlapped => "overlapped",
            Verdict::WarmUp => "warm_up",
            Verdict::Noisy => "noisy",
            Verdict::Improved => "improved",
            Verdict::Added => "added",
            Verdict::Removed => "removed",
            Verdict::Minor => "minor",
            Verdict::Unchanged => "unchanged",
        }
    }

    /// The verdict on a change of `size`, by the threshold alone. Both are fractions.
    pub(super) fn of_size(size: f64, worse: Worse, threshold: f64) -> Verdict {
        let got_worse = (size > 0.0) == (worse == Worse::Higher);
        if size.abs() <= threshold {
            Verdict::Unchanged
        } else if got_worse {
            Verdict::Regressed
        } else {
            Verdict::Improved
        }
    }
}

impl Serialize for Verdict {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(self.name())
    }
}

impl Change {
    /// Whether its row is the one in which a plugin counts all that is past its limit of rows.
    pub(super) fn is_of_many_names(&self) -> bool {
        let is_overflow = |cell: &Cell| matches!(cell, Cell::Text(text) if [OTHER_NAMES, "(other groups)"].contains(&&**text));
        self.key.iter().flatten().any(is_overflow)
    }

    /// The change as a fraction of the value before, which is infinite where that was zero.
    ///
    /// A ratio is a fraction already, so its change is the plain difference: a share that goes from
    /// 2% to 3% has barely moved.
    pub fn size(&self) -> Option<f64> {
        let (before, after) = self.before.zip(self.after)?;
        if self.unit == Unit::Ratio {
            return Some(after - before);
        }
        Some(relative_change(before, after))
    }
}

pub(super) fn relative_change(before: f64, after: f64) -> f64 {
    if before == after {
        return 0.0;
    }
    (after - before) / before.abs()
}
