//! What the run lacks, and in which measures that could hide a miss.

use std::collections::{BTreeMap, BTreeSet};

use cuhost_sdk::events::{Blindness, CoverageState, ProcessStatus};
use cuhost_sdk::prelude::*;

use crate::measure::Measure::{self, Bytes, Kernels, Launches, P99, Syncs};

const EVERY_MEASURE: &[Measure] = &[Launches, Kernels, Syncs, Bytes, P99];

pub struct Gap {
    pub reason: String,
    pub hides: &'static [Measure],
}

#[derive(Default)]
pub struct Gaps {
    /// The kinds of event that the checks need.
    needed: Vec<Kind>,
    /// Why events of any kind may be missing.
    missing_events: BTreeSet<&'static str>,
    /// The text of the first blind spot that has each effect.
    blind_spots: BTreeMap<Blindness, String>,
    has_whole_graphs: bool,
    /// How much work has no launch, and how much of that has reached this plugin.
    unjoined: u64,
    unjoined_delivered: u64,
}

impl Gaps {
    /// Subscribes to a kind that a check needs.
    pub fn need(&mut self, kind: Kind, setup: &mut Setup) {
        if !self.needed.contains(&kind) {
            self.needed.push(kind);
            setup.subscribe(kind);
        }
    }

    pub fn read(&mut self, batch: &Batch) {
        self.read_missing_events(batch);
        for spot in batch.blind_spots() {
            let known = self.blind_spots.entry(spot.effect());
            known.or_insert_with(|| spot.text().trim_end_matches('.').into());
            if spot.effect() == Blindness::UNJOINED {
                self.unjoined += spot.count().unwrap_or(0);
            }
        }
        let kernels = batch.kernels().map(|kernel| kernel.launch());
        let copies = batch.copies().map(|copy| copy.launch());
        self.unjoined_delivered += kernels.chain(copies).filter(Option::is_none).count() as u64;
        self.has_whole_graphs |= batch.graph_traces().len() > 0;
    }

    pub fn list(&self) -> Vec<Gap> {
        let mut gaps = Vec::new();
        let mut add = |reason: String, hides| gaps.push(Gap { reason, hides });
        for &reason in &self.missing_events {
            add(reason.into(), EVERY_MEASURE);
        }
        if self.has_whole_graphs {
            let reason = "under --graphs graph, the work inside graphs is not listed";
            add(reason.into(), &[Kernels, Bytes, P99]);
        }
        for (&effect, text) in &self.blind_spots {
            add(text.clone(), self.hidden_by(effect));
        }
        gaps
    }

    fn read_missing_events(&mut self, batch: &Batch) {
        if batch.losses().len() > 0 {
            self.missing_events.insert("events were lost");
        }
        for process in batch.processes() {
            if ![ProcessStatus::RUNNING, ProcessStatus::COMPLETE].contains(&process.status()) {
                self.missing_events
                    .insert("a process was not wholly collected");
            }
        }
        for change in batch.coverage() {
            let is_subject = |kind: &Kind| change.subject() == kind.as_ref();
            if change.state() == CoverageState::UNAVAILABLE && self.needed.iter().any(is_subject) {
                self.missing_events.insert("a kind is unavailable");
            }
        }
    }

    fn hidden_by(&self, effect: Blindness) -> &'static [Measure] {
        match effect {
            // An untimed kernel still has its row, so the check that matches it knows, and no count changes.
            Blindness::UNTIMED => &[],
            // Other processes can only make a kernel look slower.
            Blindness::SHARED => &[],
            // --step and filters drop work that has no range, and a slow kernel may have been among it.
            Blindness::UNJOINED if self.unjoined > self.unjoined_delivered => {
                &[Kernels, Bytes, P99]
            }
            // Launches and syncs are not GPU work, and keep their ranges.
            Blindness::UNJOINED => &[Kernels, Bytes],
            Blindness::AMBIGUOUS => &[Launches, Kernels, Syncs, Bytes],
            _ => EVERY_MEASURE,
        }
    }
}
