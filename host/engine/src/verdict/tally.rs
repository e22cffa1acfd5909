//! Sums a run's `blind_spot` rows, with one entry for each code.

use std::collections::BTreeMap;

use cuhost_events::Batch;
use cuhost_events::enums::blindness;
use cuhost_events::kinds::blind_spot;
use cuhost_report::{BlindSpot, Blindness, ProcessSummary};

/// A file can hold any number of codes. No more than this are kept.
const MAX_CODES: usize = 64;

#[derive(Clone, Default)]
pub(crate) struct BlindSpots {
    by_code: BTreeMap<String, Entry>,
}

#[derive(Clone)]
struct Entry {
    effect: Blindness,
    count: Option<u64>,
    /// The latest text of each process. The report gives the first process's.
    texts: BTreeMap<Option<u64>, String>,
}

impl BlindSpots {
    pub fn observe(&mut self, batch: &Batch) {
        for row in batch.each_row(blind_spot::KIND) {
            let code = row.text(blind_spot::CODE).unwrap_or_default();
            if self.by_code.len() >= MAX_CODES && !self.by_code.contains_key(&*code) {
                continue;
            }
            let entry = self.by_code.entry(code.to_string()).or_insert(Entry {
                effect: effect(row.get(blind_spot::EFFECT)),
                count: None,
                texts: BTreeMap::new(),
            });
            if let Some(count) = row.get(blind_spot::COUNT) {
                entry.count = Some(entry.count.unwrap_or(0).saturating_add(count));
            }
            let text = row.text(blind_spot::TEXT).unwrap_or_default();
            entry
                .texts
                .insert(row.get(blind_spot::PROCESS), text.to_string());
        }
    }

    /// `processes` has the run's processes by their ids.
    pub fn list(&self, processes: &BTreeMap<u64, ProcessSummary>) -> Vec<BlindSpot> {
        let mut list = Vec::new();
        for (code, entry) in &self.by_code {
            let mut concerned = Vec::new();
            for (place, &id) in processes.keys().enumerate() {
                if entry.texts.contains_key(&Some(id)) {
                    concerned.push(place);
                }
            }
            list.push(BlindSpot {
                code: code.clone(),
                effect: entry.effect,
                count: entry.count,
                processes: concerned,
                text: entry.texts.values().next().cloned().unwrap_or_default(),
            });
        }
        list
    }
}

fn effect(value: Option<u32>) -> Blindness {
    match value {
        Some(blindness::UNTIMED) => Blindness::Untimed,
        Some(blindness::UNJOINED) => Blindness::Unjoined,
        Some(blindness::SHARED) => Blindness::Shared,
        Some(blindness::AMBIGUOUS) => Blindness::Ambiguous,
        // An effect from a later release is taken at its worst.
        _ => Blindness::Unseen,
    }
}
