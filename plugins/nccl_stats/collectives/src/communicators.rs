//! What is known of each communicator: its size, its members, and their ranks in it.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{CommunicatorId, Member, Members};

/// The calls of further communicators count as unnamed.
const MAX_COMMUNICATORS: usize = 1 << 16;

/// A process has no more places than this in one communicator.
const MAX_SEATS: usize = 64;

/// What a process says of its place in a communicator, as it creates it.
#[derive(Clone, Copy)]
pub(crate) struct Seat {
    pub gpu_index: Option<u32>,
    pub rank: Option<u32>,
    /// A split numbers its ranks in the order of their keys.
    pub key: i64,
    /// Whether the creation is in the report, and so all of the process's calls are.
    pub is_in_view: bool,
}

#[derive(Default)]
pub(crate) struct Communicator {
    /// The sizes that were stated. Only [`CommunicatorId::Unnamed`] can have several.
    pub sizes: BTreeSet<u32>,
    /// Whether it was made from another one, whose size is all that NCCL states then.
    pub is_derived: bool,
    /// By process id.
    seats: FxHashMap<u64, Vec<Seat>>,
    /// The members that have run its work.
    pub users: FxHashSet<Member>,
}

impl Communicator {
    pub fn add_seat(&mut self, process: u64, seat: Seat) {
        let seats = self.seats.entry(process).or_default();
        if seats.len() < MAX_SEATS {
            seats.push(seat);
        }
    }

    /// Whether the report has all of a process's calls, from the creation on.
    pub fn is_seen_whole_by(&self, process: u64) -> bool {
        let seats = self.seats.get(&process);
        seats.is_some_and(|seats| seats.iter().all(|seat| seat.is_in_view))
    }

    /// Its stated size, if it has one alone.
    pub fn size(&self) -> Option<u32> {
        let is_sure = self.sizes.len() == 1 && !self.is_derived;
        self.sizes.first().copied().filter(|_| is_sure)
    }

    /// How many ranks are in this run, whether or not they have used it.
    fn ranks_seen(&self) -> u32 {
        self.users.len().max(self.seats.len()) as u32
    }

    /// For calls that name no communicator: whether all their members can only be in the same ones.
    pub fn is_one_group(&self) -> bool {
        let users = self.users.len() as u32;
        if self.sizes.is_empty() || users == 1 {
            return users <= 2;
        }
        self.size() == Some(users)
    }

    /// Each user's rank in it.
    pub fn seating(&self, members: &Members) -> FxHashMap<Member, u32> {
        let mut places = Vec::new();
        for &member in &self.users {
            let seat = self.seat_of(member, members);
            let order = (
                seat.map_or(0, |seat| seat.key),
                members.rank(member),
                members.gpu_index(member),
            );
            places.push((order, member, seat.and_then(|seat| seat.rank)));
        }
        places.sort_unstable();

        // Frameworks number a group's ranks in the order of the job's. Counting along fails where some
        // are missing, and then the job's own numbers are the best guess.
        let lacks_ranks = self.size() > Some(places.len() as u32);
        let mut seating = FxHashMap::default();
        for (position, (_, member, stated)) in (0..).zip(places) {
            let in_job = members.rank(member).filter(|_| lacks_ranks);
            seating.insert(member, stated.or(in_job).unwrap_or(position));
        }
        seating
    }

    fn seat_of(&self, member: Member, members: &Members) -> Option<&Seat> {
        let gpu_index = Some(members.gpu_index(member));
        match self.seats.get(&members.process(member))?.as_slice() {
            [only] => Some(only),
            seats => seats.iter().find(|seat| seat.gpu_index == gpu_index),
        }
    }
}

#[derive(Default)]
pub struct Communicators {
    known: FxHashMap<CommunicatorId, Communicator>,
}

impl Communicators {
    /// The id for a payload's hash. That is 0 while a communicator is still being made in the background.
    pub(crate) fn id_of(&mut self, hash: Option<u64>) -> CommunicatorId {
        let Some(hash @ 1..) = hash else {
            return CommunicatorId::Unnamed;
        };
        let id = CommunicatorId::Hash(hash);
        if self.known.len() >= MAX_COMMUNICATORS && !self.known.contains_key(&id) {
            return CommunicatorId::Unnamed;
        }
        self.entry(id);
        id
    }

    pub(crate) fn entry(&mut self, id: CommunicatorId) -> &mut Communicator {
        self.known.entry(id).or_default()
    }

    /// Panics unless a call has named the communicator, or a run has used it.
    pub(crate) fn get(&self, id: CommunicatorId) -> &Communicator {
        &self.known[&id]
    }

    /// A communicator's size or, where that was not stated, how many of its ranks were seen.
    pub fn ranks(&self, id: CommunicatorId) -> Option<u32> {
        let communicator = self.known.get(&id)?;
        let seen = communicator.ranks_seen();
        let is_telling = match id {
            CommunicatorId::Hash(_) => seen > 0,
            _ => seen > 1 && communicator.is_one_group(),
        };
        communicator.size().or(is_telling.then_some(seen))
    }

    /// The most ranks that a communicator in use has beyond those in this run.
    pub fn missing_ranks(&self) -> u32 {
        let mut missing = 0;
        for communicator in self.known.values() {
            if let Some(size) = communicator.sizes.last()
                && !communicator.users.is_empty()
            {
                missing = missing.max(size.saturating_sub(communicator.ranks_seen()));
            }
        }
        missing
    }
}
