//! Reads NCCL's own NVTX ranges: which calls were made, and which of them the work launched in a range belongs to.

use std::collections::{HashMap, VecDeque};

use cuhost_sdk::events::Range;
use cuhost_sdk::prelude::*;

/// The NVTX domain of NCCL's ranges.
pub const DOMAIN: &str = "NCCL";

/// The one name for sends and receives, which NCCL runs in the same kernel.
pub const SEND_OR_RECEIVE: &str = "SendRecv";

/// Calls are remembered for this many of the latest ranges, and for as many that were captured into graphs.
const MAX_RANGES: usize = 1 << 17;

/// One operation on one communicator: a row of the table `collectives`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Collective {
    pub communicator: u64,
    /// The number of its name in [`Calls::operations`].
    pub operation: usize,
}

/// One call, or all of a group's calls on one communicator.
#[derive(Clone, Copy, PartialEq)]
pub struct Call {
    pub collective: Collective,
    pub count: u64,
    pub bytes: u64,
}

/// The NCCL range from which a kernel or copy came.
#[derive(Clone, Copy)]
pub struct Origin {
    pub range: u64,
    /// Whether the range captured it into a graph, which may run it many times.
    pub is_captured: bool,
}

/// The call that a kernel or copy carries out.
pub enum Cause {
    /// This is the call's first work.
    First(Call),
    /// A graph runs the call again.
    Replay(Call),
    /// The call needs more than one piece of work, and this is a later one.
    Continuation(Call),
}

/// The calls whose work a range launches, and how many pieces of that work have been seen.
struct RangeCalls {
    calls: Vec<Call>,
    work_seen: usize,
}

/// What a thread has called since `ncclGroupStart`. The work is launched by the outermost `ncclGroupEnd`.
#[derive(Default)]
struct Group {
    depth: u32,
    calls: Vec<Call>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Thread {
    process: u64,
    id: u32,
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
    sizes: HashMap<u64, u64>,
    open_groups: HashMap<Thread, Group>,
    /// By range id.
    recent: HashMap<u64, RangeCalls>,
    recent_oldest_first: VecDeque<u64>,
    /// By range id. These stay, since their graphs may be replayed at any time.
    captured: HashMap<u64, RangeCalls>,
}

impl Calls {
    /// Returns the batch's calls.
    pub fn read(&mut self, batch: &Batch) -> Vec<Call> {
        let payloads = read_payloads(batch);
        let is_nccl = |range: &Range| range.domain() == DOMAIN;
        let mut ranges: Vec<Range> = batch.ranges().filter(is_nccl).collect();
        // Only their order tells which calls are inside a group.
        ranges.sort_by_key(|range| range.start());

        let mut calls = Vec::new();
        for range in ranges {
            if let Some(call) = self.read_range(range, payloads[range.row()]) {
                calls.push(call);
            }
        }
        calls
    }

    /// How many ranks a communicator has, where its creation was seen.
    pub fn size_of(&self, communicator: u64) -> Option<u64> {
        self.sizes.get(&communicator).copied()
    }

    /// The call behind the next work from a range. A group launches once for each of its communicators, in order.
    pub fn next_cause(&mut self, origin: Origin) -> Option<Cause> {
        if origin.is_captured && self.captured.len() < MAX_RANGES {
            let moved = self.recent.remove_entry(&origin.range);
            self.captured.extend(moved);
        }
        let captured = self.captured.get_mut(&origin.range);
        let range = captured.or(self.recent.get_mut(&origin.range))?;

        let position = range.work_seen;
        range.work_seen += 1;
        let call = range.calls[position % range.calls.len()];
        if position < range.calls.len() {
            Some(Cause::First(call))
        } else if origin.is_captured {
            Some(Cause::Replay(call))
        } else {
            Some(Cause::Continuation(call))
        }
    }

    /// Returns the call that the range stands for, if it moves data.
    fn read_range(&mut self, range: Range, payload: Payload) -> Option<Call> {
        if let Some((communicator, ranks)) = payload.communicator.zip(payload.ranks) {
            self.sizes.insert(communicator, ranks);
        }
        let thread = Thread {
            process: range.process(),
            id: range.thread(),
        };
        let name = range.name().as_str();
        match name {
            "ncclGroupStart" => self.open_groups.entry(thread).or_default().depth += 1,
            "ncclGroupEnd" => self.end_group(thread, range.id()),
            _ => {}
        }

        let bytes = payload.bytes?;
        let operation = match name.trim_start_matches("nccl") {
            "Send" | "Recv" => SEND_OR_RECEIVE,
            other => other,
        };
        let collective = Collective {
            // An older NCCL's payloads don't name the communicator.
            communicator: payload.communicator.unwrap_or(0),
            operation: self.operations.number_of(operation),
        };
        let call = Call {
            collective,
            count: 1,
            bytes,
        };
        self.remember(range.id(), vec![call]);
        if let Some(group) = self.open_groups.get_mut(&thread) {
            group.add(call);
        }
        Some(call)
    }

    fn end_group(&mut self, thread: Thread, range: u64) {
        let Some(mut group) = self.open_groups.remove(&thread) else {
            return;
        };
        group.depth -= 1;
        if group.depth > 0 {
            self.open_groups.insert(thread, group);
        } else if !group.calls.is_empty() {
            self.remember(range, group.calls);
        }
    }

    fn remember(&mut self, range: u64, calls: Vec<Call>) {
        let work_seen = 0;
        self.recent.insert(range, RangeCalls { calls, work_seen });
        self.recent_oldest_first.push_back(range);
        if self.recent_oldest_first.len() > MAX_RANGES {
            let oldest = self.recent_oldest_first.pop_front();
            self.recent.remove(&oldest.expect("the queue is not empty"));
        }
    }
}

impl Group {
    /// One kernel does all of a group's calls on a communicator, so they count under the first.
    fn add(&mut self, call: Call) {
        for earlier in &mut self.calls {
            if earlier.collective.communicator == call.collective.communicator {
                earlier.count += call.count;
                earlier.bytes += call.bytes;
                return;
            }
        }
        self.calls.push(call);
    }
}

impl Origin {
    /// The innermost of NCCL's ranges in which work was captured, or else launched.
    pub fn of(captured_in: Option<Scope>, launched_in: Option<Scope>) -> Option<Origin> {
        let captured = innermost_nccl_range(captured_in);
        Some(Origin {
            range: captured.or_else(|| innermost_nccl_range(launched_in))?,
            is_captured: captured.is_some(),
        })
    }
}

/// A range that another thread holds only happened to be open, so it does not count.
fn innermost_nccl_range(scope: Option<Scope>) -> Option<u64> {
    let is_own_call = |scope: &Scope| scope.domain() == DOMAIN && !scope.inherited();
    scope?.outwards().find(is_own_call).map(Scope::range)
}

/// The payload of each range in the batch, by its row.
fn read_payloads(batch: &Batch) -> Vec<Payload> {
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
    payloads
}
