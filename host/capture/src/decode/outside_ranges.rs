//! Keeps the ranges that a later capture window needs, to tell what its work means.
//!
//! A library describes some things only once. NCCL gives a communicator's size as it creates it, and
//! the size of a graph's collective as that is captured. So two sorts of range are kept, of the
//! domains that have payloads: the first of each name, and those that led up to a graph's node.

use std::collections::VecDeque;

use cuhost_events::kinds::{outside_range, outside_range_field};
use cuhost_join::{Range, Text};
use rustc_hash::{FxHashMap, FxHashSet};

use super::values::{OUTSIDE_RANGE_FIELDS, PayloadField};
use crate::ingest::RunState;

/// A process keeps no more than this many.
const MAX_KEPT: usize = 1 << 16;

const FIRST_OF_A_NAME: u32 = 256;
const MAX_NAMES: usize = 256;

/// How many ranges before a node may belong to it, as the calls of an NCCL group do.
const MAX_LEADING_UP: usize = 1024;

struct EndedRange {
    range: Range,
    end: u64,
    fields: Vec<PayloadField>,
}

#[derive(Default)]
pub struct OutsideRanges {
    domains_with_payloads: FxHashSet<Text>,
    kept_of_name: FxHashMap<Text, u32>,
    /// The latest ranges that are not kept so far, oldest first.
    recent: VecDeque<EndedRange>,
    kept: Vec<EndedRange>,
    latest_node: Option<u64>,
    /// The number of the latest window, and how many of `kept` it has had.
    window: u32,
    delivered: usize,
}

impl OutsideRanges {
    pub fn note_graph_node(&mut self, time: u64) {
        self.latest_node = Some(time);
    }

    pub fn note_range(&mut self, range: &Range, end: u64, fields: Vec<PayloadField>) {
        let Some(domain) = &range.domain else {
            return;
        };
        let has_payload = !fields.is_empty();
        if !self.domains_with_payloads.contains(domain) {
            if !has_payload || self.domains_with_payloads.len() == MAX_NAMES {
                return;
            }
            self.domains_with_payloads.insert(domain.clone());
        }

        let ended = EndedRange {
            range: range.clone(),
            end,
            fields,
        };
        if self.latest_node >= Some(range.start) {
            self.kept.extend(self.recent.drain(..));
            self.kept.push(ended);
        } else if has_payload && self.count_name(&range.name) <= FIRST_OF_A_NAME {
            self.kept.push(ended);
        } else {
            if self.recent.len() == MAX_LEADING_UP {
                self.recent.pop_front();
            }
            self.recent.push_back(ended);
        }
        self.kept.truncate(MAX_KEPT);
    }

    /// Returns how many ranges have had this name, this one among them.
    fn count_name(&mut self, name: &Text) -> u32 {
        if self.kept_of_name.len() < MAX_NAMES {
            self.kept_of_name.entry(name.clone()).or_default();
        }
        let Some(count) = self.kept_of_name.get_mut(name) else {
            return u32::MAX;
        };
        *count = count.saturating_add(1);
        *count
    }

    /// Gives the open window the rows that it has not had yet.
    pub fn add_rows(&mut self, process: u64, run: &mut RunState) {
        if !run.windows.takes_events() {
            return;
        }
        if self.window != run.windows.count() {
            self.window = run.windows.count();
            self.delivered = 0;
            self.kept.sort_by_key(|ended| ended.range.id);
        }
        for ended in &self.kept[self.delivered..] {
            if !run.windows.overlaps(ended.range.start, ended.end) {
                ended.add_row(process, run);
                run.out.send_if_full();
            }
        }
        self.delivered = self.kept.len();
    }
}

impl EndedRange {
    fn add_row(&self, process: u64, run: &mut RunState) {
        let out = &mut run.out;
        let range = &self.range;
        let name = range.name.id(out);
        let domain = range.domain.as_ref().map_or(0, |domain| domain.id(out));
        let row = out
            .row(outside_range::KIND)
            .set(outside_range::ID, range.id)
            .set(outside_range::PROCESS, process)
            .set(outside_range::THREAD, range.thread)
            .set(outside_range::NAME, name)
            .set(outside_range::DOMAIN, domain)
            .set(outside_range::START, range.start)
            .index();
        if run.plan.delivers(outside_range_field::KIND) {
            OUTSIDE_RANGE_FIELDS.add_fields(row, &self.fields, out);
        }
    }
}
