//! Checks launches, syncs, bytes and kernel times against a TOML file. A check that can't be made fails.

mod file;
mod ranges;

use std::collections::BTreeSet;

use cuhost_sdk::events::{CoverageState, ProcessStatus, SyncType};
use cuhost_sdk::prelude::*;
use wildmatch::WildMatch;

use file::{BudgetFile, KernelBudget};
use ranges::{Measure, RangeCheck};

#[derive(Default)]
struct Budget {
    ranges: Vec<RangeCheck>,
    kernel_budgets: Vec<KernelBudget>,
    kernels: ByName<Durations>,
    kinds: Vec<Kind>,
    /// Why the events are not whole.
    gaps: BTreeSet<&'static str>,
}

/// One limit, and the worst that was seen, if anything matched.
struct Check<'a> {
    subject: String,
    measure: &'a str,
    unit: Unit,
    limit: u64,
    worst: Option<u64>,
}

impl Budget {
    fn note_gaps(&mut self, batch: &Batch) {
        let uses = |subject: Text| self.kinds.iter().any(|kind| subject == kind.as_ref());
        let whole = [ProcessStatus::RUNNING, ProcessStatus::COMPLETE];
        let gaps = [
            (batch.losses().len() > 0, "events were lost"),
            (
                batch
                    .processes()
                    .any(|process| !whole.contains(&process.status())),
                "a process was not wholly collected",
            ),
            (
                batch
                    .coverage()
                    .any(|row| row.state() == CoverageState::UNAVAILABLE && uses(row.subject())),
                "a kind is unavailable",
            ),
        ];
        self.gaps.extend(
            gaps.into_iter()
                .filter(|(found, _)| *found)
                .map(|(_, gap)| gap),
        );
    }

    fn checks(&self) -> Vec<Check<'_>> {
        let mut checks = Vec::new();
        for range in &self.ranges {
            checks.extend(range.results().map(|(measure, unit, limit, worst)| Check {
                subject: format!("range {}", range.budget.name),
                measure,
                unit,
                limit,
                worst: range.matched().then_some(worst),
            }));
        }
        for KernelBudget { name, p99 } in &self.kernel_budgets {
            let check = |name: &str, worst| Check {
                subject: format!("kernel {name}"),
                measure: "p99_ns",
                unit: Unit::Nanoseconds,
                limit: p99.as_nanos() as u64,
                worst,
            };
            // `scale` matches `scale(float*, int)`.
            let globs = [WildMatch::new(name), WildMatch::new(&format!("{name}(*"))];
            let matching = self
                .kernels
                .iter()
                .filter(|(kernel, _)| globs.iter().any(|glob| glob.matches(kernel)));
            let found: Vec<_> = matching
                .map(|(kernel, durations)| check(kernel, durations.quantile(0.99)))
                .collect();
            checks.extend(if found.is_empty() {
                vec![check(name, None)]
            } else {
                found
            });
        }
        checks
    }
}

impl Plugin for Budget {
    fn describe(manifest: &mut Manifest) {
        manifest.file_option(
            "file",
            "the budget: [[range]] and [[kernel]] tables, in TOML",
        );
    }

    fn start(&mut self, setup: &mut Setup) -> Result {
        let file: BudgetFile = toml::from_str(&setup.option::<String>("file")?)?;
        self.ranges = file.range.into_iter().map(RangeCheck::new).collect();
        self.kernel_budgets = file.kernel;
        if let Some(empty) = self
            .ranges
            .iter()
            .find(|range| range.results().next().is_none())
        {
            return Err(format!(
                "the range `{}` has no limit: give launches, kernels, syncs or bytes",
                empty.budget.name
            )
            .into());
        }
        let any = |limit: fn(&RangeCheck) -> Option<u64>| {
            self.ranges.iter().any(|range| limit(range).is_some())
        };
        let needs = [
            (Kind::Range, !self.ranges.is_empty()),
            (Kind::Launch, any(|range| range.budget.launches)),
            (
                Kind::Kernel,
                any(|range| range.budget.kernels) || !self.kernel_budgets.is_empty(),
            ),
            (Kind::Synchronization, any(|range| range.budget.syncs)),
            (Kind::Copy, any(|range| range.budget.bytes)),
        ];
        self.kinds = needs
            .into_iter()
            .filter(|(_, needed)| *needed)
            .map(|(kind, _)| kind)
            .collect();
        for kind in &self.kinds {
            setup.subscribe(kind);
        }
        if self.kinds.is_empty() {
            Err("the file has no [[range]] or [[kernel]]".into())
        } else {
            Ok(())
        }
    }

    fn on_batch(&mut self, batch: &Batch) -> Result {
        self.note_gaps(batch);
        for kernel in batch.kernels() {
            kernel
                .duration()
                .into_iter()
                .for_each(|ns| self.kernels.entry(kernel.name()).add(ns));
        }
        for range in &mut self.ranges {
            range.begin_batch(batch);
            batch
                .launches()
                .filter(|launch| !launch.captured())
                .for_each(|launch| range.add(launch.scope(), Measure::Launches, 1));
            batch
                .kernels()
                .for_each(|kernel| range.add(kernel.scope(), Measure::Kernels, 1));
            batch
                .copies()
                .for_each(|copy| range.add(copy.scope(), Measure::Bytes, copy.bytes()));
            for sync in batch.synchronizations() {
                let is_query = sync
                    .launch_call()
                    .is_some_and(|call| call.ends_with("Query"));
                range.add(
                    sync.scope(),
                    Measure::Syncs,
                    u64::from(sync.sync_type() != SyncType::STREAM_WAIT_EVENT && !is_query),
                );
            }
        }
        Ok(())
    }

    fn report(&self, report: &mut Report) {
        let checks = self.checks();
        let limit = Column::measure("limit", Unit::Count);
        let worst = Column::measure("worst", Unit::Count).higher_is_worse();
        let table = report.table(
            "checks",
            [
                Column::key("name"),
                Column::key("measure"),
                limit,
                worst,
                Column::label("result"),
            ],
        );
        for Check {
            subject,
            measure,
            limit,
            worst,
            ..
        } in &checks
        {
            let result = match worst {
                Some(worst) if worst > limit => "over",
                Some(_) if self.gaps.is_empty() => "ok",
                _ => "unknown",
            };
            table.row(cells![subject, *measure, *limit, *worst, result]);
        }
        for Check {
            subject,
            measure,
            unit,
            limit,
            worst,
        } in checks
        {
            match worst {
                None => drop(report.finding(
                    Severity::Error,
                    "no_match",
                    format!("No {subject} ran, so its {measure} can't be checked."),
                )),
                Some(worst) if worst > limit => {
                    let finding = report.finding(
                        Severity::Error,
                        "over_budget",
                        format!("The {subject} is over its budget of {measure}."),
                    );
                    finding
                        .evidence("worst", worst, unit)
                        .evidence("limit", limit, unit);
                }
                Some(_) => {}
            }
        }
        for gap in &self.gaps {
            report.finding(
                Severity::Error,
                "incomplete",
                format!("The budget can't be confirmed: {gap}."),
            );
        }
    }
}

export!(Budget);
