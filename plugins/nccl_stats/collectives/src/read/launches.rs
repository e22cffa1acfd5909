//! The calls that each of a process's ranges launches.
//!
//! A lone call launches its own work. The calls of a group are launched together, by the outermost
//! `ncclGroupEnd`, with one kernel for each communicator and GPU.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::pieces::{Engine, Piece, Role};
use super::ranges::{NcclRange, RangeKey};
use crate::{Call, CommunicatorId, Member, Operation};

/// How many launches may wait for their work, in all and in one process. Those in graphs wait for ever.
const MAX_WAITING: usize = 1 << 22;
const MAX_WAITING_IN_A_PROCESS: usize = 1 << 17;

/// A group is taken to have lost its end once it has this many calls.
const MAX_GROUP_CALLS: u64 = 1 << 20;

/// The work of NCCL's own thread is looked for among this many launches before it.
const LOOK_BACK: usize = 64;

/// About how much memory the distinct calls may take, counted in messages.
const MAX_SHARED: usize = 1 << 18;

/// Keeps one copy of each distinct call, since a job repeats a few of them on all its ranks.
#[derive(Default)]
pub(super) struct SharedCalls {
    calls: FxHashSet<Rc<Call>>,
    weight: usize,
}

impl SharedCalls {
    pub fn share(&mut self, call: Call) -> Rc<Call> {
        if let Some(shared) = self.calls.get(&call) {
            return shared.clone();
        }
        if self.weight > MAX_SHARED {
            *self = SharedCalls::default();
        }
        self.weight += 4 + call.messages.len();
        let shared = Rc::new(call);
        self.calls.insert(shared.clone());
        shared
    }
}

pub(super) struct Launch {
    /// One for each communicator, in the order in which the app first used them.
    pub calls: Box<[Rc<Call>]>,
    /// Whether the observer has been told of these calls, and no run has stood for them yet.
    pub is_counted: bool,
    /// Whether work was launched or captured inside its range.
    has_own_work: bool,
}

#[derive(Default)]
struct Group {
    depth: u32,
    calls: Vec<Call>,
}

#[derive(Default)]
pub(super) struct Launches {
    /// By thread.
    groups: FxHashMap<u32, Group>,
    by_range: BTreeMap<RangeKey, Launch>,
    /// How many of those were kept the last time that any were forgotten.
    kept: usize,
}

impl Launches {
    pub fn start_group(&mut self, range: &NcclRange) {
        self.groups.entry(range.thread).or_default().depth += 1;
    }

    pub fn end_group(&mut self, range: &NcclRange, shared: &mut SharedCalls) {
        let Some(mut group) = self.groups.remove(&range.thread) else {
            return;
        };
        group.depth -= 1;
        if group.depth > 0 {
            self.groups.insert(range.thread, group);
        } else if !group.calls.is_empty() {
            let calls = group.calls.into_iter().map(|call| shared.share(call));
            self.insert(range, calls.collect());
        }
    }

    pub fn forget_groups(&mut self) {
        self.groups.clear();
    }

    /// `ranks` is the size of the call's communicator.
    pub fn add_call(
        &mut self,
        range: &NcclRange,
        call: Call,
        ranks: Option<u32>,
        shared: &mut SharedCalls,
    ) {
        if let Some(group) = self.groups.get_mut(&range.thread) {
            let count = group.add(&call);
            if count > MAX_GROUP_CALLS {
                self.groups.remove(&range.thread);
            }
            // Only a collective of one rank is carried out at once, even inside a group.
            if call.operation == Operation::SendRecv || ranks > Some(1) {
                return;
            }
        }
        self.insert(range, Box::new([shared.share(call)]));
    }

    fn insert(&mut self, range: &NcclRange, calls: Box<[Rc<Call>]>) {
        let launch = Launch {
            calls,
            is_counted: range.is_in_view,
            has_own_work: false,
        };
        self.by_range.insert(range.key, launch);
    }

    pub fn get(&self, range: RangeKey) -> Option<&Launch> {
        self.by_range.get(&range)
    }

    /// Notes that a launch's work has been seen. That of a graph may come again.
    pub fn mark_done(&mut self, range: RangeKey, is_captured: bool) {
        if !is_captured {
            self.by_range.remove(&range);
        } else if let Some(launch) = self.by_range.get_mut(&range) {
            launch.is_counted = false;
            launch.has_own_work = true;
        }
    }

    /// Bounds the launches whose work never comes, as on one rank or outside the chosen steps.
    pub fn forget_unused(&mut self, horizon: i64, members: usize) {
        let limit = (MAX_WAITING / members.max(1)).min(MAX_WAITING_IN_A_PROCESS);
        if self.by_range.len() <= limit.max(2 * self.kept) {
            return;
        }
        let mut excess = self.by_range.len() - limit / 2;
        let mut in_graphs = 0;
        self.by_range.retain(|range, launch| {
            in_graphs += usize::from(launch.has_own_work);
            let is_in_graph = launch.has_own_work && in_graphs <= MAX_WAITING_IN_A_PROCESS;
            let is_kept = excess == 0 || is_in_graph || range.start >= horizon;
            excess -= usize::from(!is_kept);
            is_kept
        });
        self.kept = self.by_range.len();
    }

    /// Finds the calls of the kernels that NCCL's own thread launched, outside any of its ranges.
    ///
    /// A non-blocking communicator starts that thread for each call. So a kernel belongs to the latest
    /// call before it that has no work, and the latest kernel chooses first.
    pub fn adopt_orphans(&mut self, pieces: &mut [Piece], horizon: i64) {
        let is_orphan = |piece: &Piece| {
            matches!(piece.engine, Engine::Kernel(Role::Nccl(_)))
                && piece.place.range.is_none()
                && piece.graph_node.is_none()
                && piece.launch_time.is_some()
        };
        let is_due = |piece: &Piece| is_orphan(piece) && piece.end < horizon;
        if self.by_range.is_empty() || !pieces.iter().any(is_due) {
            return;
        }

        let mut taken: BTreeMap<RangeKey, Vec<Member>> = BTreeMap::new();
        for piece in pieces.iter() {
            if let Some(range) = piece.place.range {
                taken.entry(range).or_default().push(piece.member);
            }
        }
        pieces.sort_by_key(|piece| Reverse((piece.launch_time, piece.correlation_id)));
        for piece in pieces.iter_mut().filter(|piece| is_orphan(piece)) {
            let launched = RangeKey {
                start: piece.launch_time.unwrap_or(0),
                id: u64::MAX,
            };
            for (&range, launch) in self.by_range.range(..=launched).rev().take(LOOK_BACK) {
                let gpus = taken.entry(range).or_default();
                if launch.has_room(gpus, piece.member) {
                    gpus.push(piece.member);
                    piece.place.range = Some(range);
                    break;
                }
            }
        }
    }
}

impl Launch {
    /// Whether it may have launched a kernel on `member`, besides one on each of `taken`.
    fn has_room(&self, taken: &[Member], member: Member) -> bool {
        let calls: u64 = self.calls.iter().map(|call| call.count).sum();
        let on_member = taken.iter().filter(|&&other| other == member).count();
        !self.has_own_work && (taken.len() as u64) < calls && on_member < self.calls.len()
    }
}

impl Group {
    /// Returns how many calls now share a kernel with this one.
    fn add(&mut self, call: &Call) -> u64 {
        // Where calls don't name their communicator, a different operation is the only sign of another.
        let is_unnamed = call.communicator == CommunicatorId::Unnamed;
        for earlier in &mut self.calls {
            let looks_different = is_unnamed && earlier.operation != call.operation;
            if earlier.communicator == call.communicator && !looks_different {
                earlier.absorb(call);
                return earlier.count;
            }
        }
        self.calls.push(call.clone());
        1
    }
}
