//! Matches the sends and receives of one communicator. Between two ranks, they pair up in order.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, VecDeque};

use rustc_hash::{FxHashMap, FxHashSet};

use super::PATIENCE_NS;
use crate::call::Message;
use crate::{Job, Member, Observer, Run};

/// A larger message does not fit in NCCL's buffers, so its send can't end before its receive begins.
const BUFFERED_BYTES: u64 = 16 << 20;

/// One run of sends and receives.
pub struct Exchange<'a> {
    pub run: &'a Run,
    /// The peer that it waited for longest, if it waited.
    pub late_peer: Option<Peer>,
    pub ranks: Option<u32>,
}

#[derive(Clone, Copy)]
pub struct Peer {
    pub member: Member,
    pub wait_ns: u64,
    /// These two are of the peer's own run.
    pub start: i64,
    pub busy_before_ns: u64,
}

/// A run whose peers have not all been seen.
struct Open {
    run: Run,
    open_messages: usize,
    lacks_a_peer: bool,
    late_peer: Option<Peer>,
}

/// The messages from one rank to another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Channel {
    from: u32,
    to: u32,
}

/// One side of a message, which waits for the other.
#[derive(Clone, Copy)]
struct Half {
    /// Its run's key in [`ByPeer::open`].
    run: u64,
    message: Message,
}

#[derive(Default)]
pub(super) struct ByPeer {
    seating: FxHashMap<Member, u32>,
    ranks_present: FxHashSet<u32>,
    /// In the order in which they were fed.
    open: BTreeMap<u64, Open>,
    fed: u64,
    /// A channel holds only sends or only receives, and is never empty.
    channels: FxHashMap<Channel, VecDeque<Half>>,
}

/// Whether its payloads name its peers, or there is only one that they can be.
pub(super) fn has_known_peers(run: &Run, job: &Job) -> bool {
    let ranks = job.communicators.ranks(run.call.communicator);
    let has_one_peer = ranks == Some(2) && !run.call.messages.is_empty();
    run.call.has_peers() || has_one_peer || ranks == Some(1)
}

impl ByPeer {
    pub fn feed(&mut self, run: Run, job: &Job, observer: &mut impl Observer) {
        let communicator = job.communicators.get(run.call.communicator);
        if self.seating.len() < communicator.users.len() {
            self.seating = communicator.seating(&job.members);
            self.ranks_present = self.seating.values().copied().collect();
        }
        let rank = self.seating[&run.member];
        let is_alone = job.communicators.ranks(run.call.communicator) == Some(1);

        self.fed += 1;
        let call = run.call.clone();
        let mut open = Open {
            run,
            open_messages: 0,
            lacks_a_peer: false,
            late_peer: None,
        };
        let (mut present, mut absent) = (0, 0);
        for &message in &call.messages {
            let peer = message.peer.unwrap_or(u32::from(rank == 0));
            if peer == rank || is_alone {
                continue;
            }
            if !self.ranks_present.contains(&peer) {
                absent += 1;
                continue;
            }
            present += 1;
            let (from, to) = if message.is_send {
                (rank, peer)
            } else {
                (peer, rank)
            };
            self.pair_up(&mut open, message, Channel { from, to }, job, observer);
        }

        open.lacks_a_peer = present == 0 && absent > 0;
        if open.open_messages == 0 {
            open.tell(job, observer);
        } else {
            self.open.insert(self.fed, open);
        }
    }

    /// Gives up on the runs whose peers would have been fed by `aligned_horizon`.
    pub fn give_up_until(&mut self, aligned_horizon: i64, job: &Job, observer: &mut impl Observer) {
        let before = self.open.len();
        while let Some(oldest) = self.open.first_entry() {
            let run = &oldest.get().run;
            if job.aligned(run.member, run.end) + 2 * PATIENCE_NS >= aligned_horizon {
                break;
            }
            observer.unmatched(&oldest.remove().run);
        }
        if self.open.len() < before {
            self.channels.retain(|_, halves| {
                halves.retain(|half| self.open.contains_key(&half.run));
                !halves.is_empty()
            });
        }
    }

    /// Finds the other side of a message, or leaves the message to be found.
    fn pair_up(
        &mut self,
        open: &mut Open,
        message: Message,
        channel: Channel,
        job: &Job,
        observer: &mut impl Observer,
    ) {
        while let Some(half) = self.take_other_side(channel, message) {
            let other = self.open.get_mut(&half.run).expect("its halves go with it");
            let must_overlap = !half.message.is_send || half.message.bytes > BUFFERED_BYTES;
            let is_apart = must_overlap && job.are_apart(&other.run, &open.run);
            let is_stray = is_apart || half.message.bytes != message.bytes;
            if is_stray {
                other.lacks_a_peer = true;
            } else {
                other.note_peer(&open.run, job);
                open.note_peer(&other.run, job);
            }

            other.open_messages -= 1;
            if other.open_messages == 0
                && let Some(done) = self.open.remove(&half.run)
            {
                done.tell(job, observer);
            }
            if !is_stray {
                return;
            }
        }
        let run = self.fed;
        let halves = self.channels.entry(channel).or_default();
        halves.push_back(Half { run, message });
        open.open_messages += 1;
    }

    fn take_other_side(&mut self, channel: Channel, message: Message) -> Option<Half> {
        let Entry::Occupied(mut halves) = self.channels.entry(channel) else {
            return None;
        };
        let is_other_side =
            |half: &mut Half| half.message.is_send != message.is_send && half.run != self.fed;
        let half = halves.get_mut().pop_front_if(is_other_side)?;
        if halves.get().is_empty() {
            halves.remove();
        }
        Some(half)
    }
}

impl Open {
    fn note_peer(&mut self, peer: &Run, job: &Job) {
        let run = &self.run;
        let wait_ns = if !job.can_compare(run.member, peer.member) {
            run.duration().saturating_sub(peer.duration())
        } else {
            let lead = job.aligned(peer.member, peer.start) - job.aligned(run.member, run.start);
            // A small send is done once it is in the buffer, however late its receiver is.
            let lead = u64::try_from(lead).unwrap_or(0);
            if lead <= run.duration() { lead } else { 0 }
        };
        if wait_ns > self.late_peer.map_or(0, |late| late.wait_ns) {
            self.late_peer = Some(Peer {
                member: peer.member,
                wait_ns,
                start: peer.start,
                busy_before_ns: peer.busy_before_ns,
            });
        }
    }

    fn tell(self, job: &Job, observer: &mut impl Observer) {
        if self.lacks_a_peer {
            observer.unmatched(&self.run);
            return;
        }
        observer.exchanged(&Exchange {
            run: &self.run,
            late_peer: self.late_peer,
            ranks: job.communicators.ranks(self.run.call.communicator),
        });
    }
}
