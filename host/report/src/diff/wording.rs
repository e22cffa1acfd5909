//! The sentences about a comparison that every format shares. They are safe for a terminal.

use super::{Change, Diff, Sides, StepChange, StepDiff, TableDiff, Verdict};
use crate::units::{self, counted};
use crate::{Unit, names, plain, sentences};

/// A sentence names this many changes.
const NAMED: usize = 3;
const WIDEST_NAME: usize = 60;

impl Diff {
    /// One line that names the largest regressions.
    pub fn conclusion(&self) -> String {
        let threshold = self.options.threshold();
        let count = self.regression_count();
        if count > 0 {
            let mut named = Vec::from_iter(self.slower_step().map(name_slower_step));
            named.extend(self.name_changes(Verdict::Regressed));
            let count = counted(count as u64, "regression", "regressions");
            let regressions = format!("{count} above {threshold}: {}", named.join("; "));
            if self.problems.is_empty() {
                return regressions;
            }
            return format!("incomplete data, and {regressions}");
        }

        if !self.problems.is_empty() {
            return "the data is incomplete, so a regression could be hidden".to_owned();
        }
        let has_outweighed_kernels = self.with_verdict(Verdict::Outweighed).next().is_some();
        if has_outweighed_kernels || self.outweighed_median().is_some() {
            return "the steps got faster, which outweighs what got worse".to_owned();
        }
        if self.noisy_slowdown().is_some() {
            return format!("nothing got worse by more than {threshold} and the noise");
        }
        format!("nothing got worse by more than {threshold}")
    }

    /// What got worse without failing the check and why it didn't, and what else bears on the result.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some((figure, slowdown)) = self.noisy_slowdown() {
            notes.push(format!(
                "the {figure} step time changed by {}, which may be noise; \
                 longer runs on a quieter machine would narrow the interval",
                with_interval(slowdown)
            ));
        }
        if let Some(median) = self.outweighed_median() {
            notes.push(format!(
                "the median step got slower by {}, but the mean got faster",
                with_interval(median)
            ));
        }
        if self.gained_steps {
            notes.push("only AFTER has steady steps, so the runs were compared whole".to_owned());
        }
        notes.extend(self.note_on_processes());
        let excuses = [
            (
                Verdict::Noisy,
                "these got worse in the steady steps, but not with the outliers included",
            ),
            (
                Verdict::WarmUp,
                "these got slower, but run only in the warm-up, which counts only with --whole-run",
            ),
            (
                Verdict::Outweighed,
                "these got worse, but the step got faster",
            ),
            (
                Verdict::Overlapped,
                "these last longer, but only while other kernels run too",
            ),
        ];
        for (verdict, excuse) in excuses {
            let named = self.name_changes(verdict);
            if !named.is_empty() {
                notes.push(format!("{excuse}: {}", named.join("; ")));
            }
        }
        notes
    }

    /// Whose step time is given, where that is not plain.
    fn note_on_processes(&self) -> Option<String> {
        let Sides { before, after } = self.loops.map(Vec::len);
        if before != after {
            let before = counted(before as u64, "process", "processes");
            Some(format!(
                "BEFORE has {before} with steps and AFTER has {after}, so only the step time of the first was compared"
            ))
        } else if self.has_one_kind_of_step() {
            None
        } else {
            Some(format!(
                "the steps of {before} processes were compared, and the step time is of the one with the worst verdict"
            ))
        }
    }

    /// What was compared.
    pub(super) fn basis(&self) -> String {
        let before = sentences::extent(&self.before);
        let after = sentences::extent(&self.after);
        let scope = match (self.step.is_some(), self.per_step) {
            (true, true) => " Totals are per step, and only steady steps count.",
            (true, false) => {
                " The plugins' tables cover the whole runs; --step auto keeps steady steps."
            }
            (false, true) => " Totals are per step.",
            (false, false) => "",
        };
        format!("Before: {before}. After: {after}.{scope}")
    }

    fn outweighed_median(&self) -> Option<&StepChange> {
        let median = &self.step.as_ref()?.median;
        (median.verdict == Verdict::Outweighed).then_some(median)
    }

    fn noisy_slowdown(&self) -> Option<(&'static str, &StepChange)> {
        if self.slower_step().is_some() {
            return None;
        }
        let mut figures = self.step.as_ref()?.figures().into_iter();
        figures.find(|(_, figure)| figure.verdict == Verdict::Noisy && figure.change > 0.0)
    }

    /// The first few changes with this verdict, as `gemm total_ns +9.9%`, and how many more there are.
    fn name_changes(&self, verdict: Verdict) -> Vec<String> {
        let first = Vec::from_iter(self.with_verdict(verdict).take(NAMED));
        let rows = Vec::from_iter(first.iter().map(|(table, change)| table.row_name(change)));

        let mut named = Vec::new();
        for (row, (_, change)) in names::shorten(&rows, WIDEST_NAME).iter().zip(first) {
            named.push(format!(
                "{row} {} {}",
                plain(&change.column),
                percentage(change)
            ));
        }
        let more = self.with_verdict(verdict).count() - named.len();
        if more > 0 {
            named.push(format!("and {more} more"));
        }
        named
    }
}

impl StepDiff {
    /// The judged figures, each after its name.
    pub(super) fn figures(&self) -> [(&'static str, &StepChange); 2] {
        [("median", &self.median), ("mean", &self.mean)]
    }

    /// How the steps were found, and how many count.
    pub(super) fn origin(&self) -> String {
        let StepDiff { before, after, .. } = self;
        let mut found_by = before.found_by.clone();
        if after.found_by != before.found_by {
            found_by += &format!(", then by {}", after.found_by);
        }
        format!(
            "steps: {} and {} steady, {} and {} outliers; found by {found_by}",
            before.steady_steps, after.steady_steps, before.outliers, after.outliers
        )
    }
}

impl TableDiff {
    pub(super) fn row_name(&self, change: &Change) -> String {
        match change.key.as_deref() {
            None => format!("all {}", plain(&self.name)),
            Some([]) => plain(&self.name).into_owned(),
            Some(key) => {
                let cells = key.iter().map(|cell| units::cell(cell, Unit::None));
                Vec::from_iter(cells).join(" / ")
            }
        }
    }

    pub(super) fn short_row_name(&self, change: &Change) -> String {
        names::shorten(&[self.row_name(change)], WIDEST_NAME).remove(0)
    }
}

fn name_slower_step(step: &StepDiff) -> String {
    if step.median.verdict == Verdict::Regressed {
        format!("step time {}", with_interval(&step.median))
    } else {
        format!("mean step time {}", with_interval(&step.mean))
    }
}

fn with_interval(figure: &StepChange) -> String {
    format!("{} ({})", signed_percent(figure.change), interval(figure))
}

pub(super) fn interval(figure: &StepChange) -> String {
    format!(
        "{} to {}",
        signed_percent(figure.low),
        signed_percent(figure.high)
    )
}

pub(super) fn percentage(change: &Change) -> String {
    match change.size() {
        Some(_) if change.verdict == Verdict::Unknown => "?".to_owned(),
        Some(size) if change.unit == Unit::Ratio => format!("{:+.1} pt", size * 100.0),
        Some(size) => signed_percent(size),
        None => "-".to_owned(),
    }
}

pub(super) fn signed_percent(fraction: f64) -> String {
    if fraction.is_infinite() {
        return "from 0".to_owned();
    }
    format!("{:+.1}%", fraction * 100.0)
}
