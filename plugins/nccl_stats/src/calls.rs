//! Reads NCCL's own NVTX ranges: which calls were made, and which of them a launch inside a range belongs to.

use std::collections::{HashMap, VecDeque};

use cuhost_sdk::events::Range;
use cuhost_sdk::prelude::*;

pub const DOMAIN: &str = "NCCL";

/// Calls are remembered for this many of the latest ranges, and for as many that were captured into graphs.
const MAX_RANGES: usize = 1 << 17;

/// One call, or all of a group's calls on one communicator.
#[derive(Clone, Copy, PartialEq)]
pub struct Call {
    pub communicator: u64,
    /// The number of its name in [`Calls::operations`].
    pub operation: usize,
    pub calls: u64,
    pub bytes: u64,
}

/// The calls that a range launches, and how much of their work has been seen.
struct Launcher {
    calls: Vec<Call>,
    seen: usize,
}

#[derive(Default)]
struct Group {
    depth: u32,
    calls: Vec<Call>,
}

#[derive(Clone, Copy, Default)]
struct Payload {
    communicator: Option<u64>,
    bytes: Option<u64>,
    ranks: Option<u64>,
}

#[derive(Default)]
pub struct Calls {
    pub operations: Names,
    /// How many ranks each communicator has, where its creation was seen.
    pub sizes: HashMap<u64, u64>,
    /// By process and thread.
    groups: HashMap<(u64, u32), Group>,
    launchers: HashMap<u64, Launcher>,
    oldest_first: VecDeque<u64>,
    captured: HashMap<u64, Launcher>,
}

impl Calls {
    /// Gives the batch's calls.
    pub fn read(&mut self, batch: &Batch) -> Vec<Call> {
        let mut payloads = vec![Payload::default(); batch.ranges().len()];
        for field in batch.range_fields() {
            let payload = &mut payloads[field.parent().row()];
            match field.name().as_str() {
                "NCCL communicator ID" => payload.communicator = field.integer(),
                "Message size [bytes]" => payload.bytes = field.integer(),
                "No. of ranks" | "No. of devices" => payload.ranks = field.integer(),
                _ => {}
            }
        }
        let mut ranges: Vec<_> = batch
            .ranges()
            .zip(payloads)
            .filter(|(range, _)| range.domain() == DOMAIN)
            .collect();
        ranges.sort_by_key(|(range, _)| range.start());
        ranges
            .into_iter()
            .filter_map(|(range, payload)| self.add(range, payload))
            .collect()
    }

    fn add(&mut self, range: Range, payload: Payload) -> Option<Call> {
        self.sizes.extend(payload.communicator.zip(payload.ranks));
        let (name, thread) = (range.name().as_str(), (range.process(), range.thread()));
        if name == "ncclGroupStart" {
            self.groups.entry(thread).or_default().depth += 1;
        } else if name == "ncclGroupEnd" {
            let group = self.groups.get_mut(&thread)?;
            group.depth -= 1;
            if group.depth == 0 {
                let calls = self.groups.remove(&thread)?.calls;
                self.remember(range.id(), calls);
            }
        }
        let operation = match name.trim_start_matches("nccl") {
            "Send" | "Recv" => "SendRecv",
            other => other,
        };
        // An older NCCL's payloads don't name the communicator.
        let (bytes, communicator) = (payload.bytes?, payload.communicator.unwrap_or(0));
        let call = Call {
            communicator,
            operation: self.operations.number_of(operation),
            calls: 1,
            bytes,
        };
        self.remember(range.id(), vec![call]);
        if let Some(group) = self.groups.get_mut(&thread) {
            match group
                .calls
                .iter_mut()
                .find(|other| other.communicator == communicator)
            {
                Some(joined) => {
                    (joined.calls, joined.bytes) = (joined.calls + 1, joined.bytes + bytes)
                }
                None => group.calls.push(call),
            }
        }
        Some(call)
    }

    fn remember(&mut self, range: u64, calls: Vec<Call>) {
        if !calls.is_empty() {
            self.launchers.insert(range, Launcher { calls, seen: 0 });
            self.oldest_first.push_back(range);
        }
        if self.oldest_first.len() > MAX_RANGES {
            self.oldest_first
                .pop_front()
                .map(|oldest| self.launchers.remove(&oldest));
        }
    }

    /// The call behind the next work from `range`, and whether that work repeats earlier work, as a graph's does.
    /// A group launches once for each of its communicators, in order.
    pub fn behind(&mut self, range: u64, from_graph: bool) -> Option<(Call, bool)> {
        if from_graph && self.captured.len() < MAX_RANGES {
            self.captured.extend(self.launchers.remove_entry(&range));
        }
        let launcher = self
            .captured
            .get_mut(&range)
            .or(self.launchers.get_mut(&range))?;
        launcher.seen += 1;
        Some((
            launcher.calls[(launcher.seen - 1) % launcher.calls.len()],
            launcher.seen > launcher.calls.len(),
        ))
    }
}
