//! What an app asks of NCCL, and how much data that moves.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Operation {
    AllReduce,
    AllGather,
    ReduceScatter,
    AllToAll,
    Broadcast,
    Scatter,
    Reduce,
    Gather,
    /// Sends and receives, which NCCL runs in the same kernel.
    SendRecv,
    Other,
}

/// Who can be kept waiting by whom.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    /// No rank can finish before all have started, and they finish together.
    EveryRank,
    /// All ranks take part, but one that only sends may finish before the others start.
    Rooted,
    /// A rank waits only for its peers.
    Pairs,
}

impl Operation {
    /// Each word comes before those that are part of it.
    const WORDS: [(&str, Operation); 11] = [
        ("allreduce", Self::AllReduce),
        ("allgather", Self::AllGather),
        ("reducescatter", Self::ReduceScatter),
        ("alltoall", Self::AllToAll),
        ("broadcast", Self::Broadcast),
        ("bcast", Self::Broadcast),
        ("scatter", Self::Scatter),
        ("reduce", Self::Reduce),
        ("gather", Self::Gather),
        ("send", Self::SendRecv),
        ("recv", Self::SendRecv),
    ];

    /// The operation that a function, kernel or annotation is named after, however it is spelled.
    pub(crate) fn named_in(name: &str) -> Option<Operation> {
        let name = name.replace('_', "").to_ascii_lowercase();
        let (_, operation) = Self::WORDS.iter().find(|(word, _)| name.contains(word))?;
        Some(*operation)
    }

    /// NCCL's own spelling.
    pub fn name(self) -> &'static str {
        match self {
            Self::AllReduce => "AllReduce",
            Self::AllGather => "AllGather",
            Self::ReduceScatter => "ReduceScatter",
            Self::AllToAll => "AlltoAll",
            Self::Broadcast => "Broadcast",
            Self::Scatter => "Scatter",
            Self::Reduce => "Reduce",
            Self::Gather => "Gather",
            Self::SendRecv => "SendRecv",
            Self::Other => "Other",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CommunicatorId {
    /// NCCL's hash, which is the same on all ranks.
    Hash(u64),
    /// Any communicator whose calls don't name it, as before NCCL 2.25.
    Unnamed,
    /// The kernels that communicate without NCCL.
    Custom,
}

impl fmt::Display for CommunicatorId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Hash(hash) => write!(f, "{hash:#x}"),
            Self::Unnamed => f.write_str("0x0"),
            Self::Custom => f.write_str("custom"),
        }
    }
}

/// One send or receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Message {
    pub is_send: bool,
    /// The other side's rank in the communicator.
    pub peer: Option<u32>,
    pub bytes: u64,
}

/// One call, or all of a group's calls on one communicator.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    pub communicator: CommunicatorId,
    pub operation: Operation,
    pub count: u64,
    /// As NCCL states it: for an all-gather, a reduce-scatter or an all-to-all, one rank's share.
    pub bytes: Option<u64>,
    pub(crate) root: Option<u32>,
    pub(crate) messages: Vec<Message>,
}

/// What all ranks' calls of one collective have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Signature {
    operation: Operation,
    bytes: Option<u64>,
}

impl Call {
    /// A call of which nothing more is known.
    pub(crate) fn new(communicator: CommunicatorId, operation: Operation) -> Call {
        Call {
            communicator,
            operation,
            count: 1,
            bytes: None,
            root: None,
            messages: Vec::new(),
        }
    }

    pub fn pattern(&self) -> Pattern {
        use Operation::*;
        match self.operation {
            AllReduce | AllGather | ReduceScatter | AllToAll => Pattern::EveryRank,
            Broadcast | Scatter | Reduce | Gather | Other => Pattern::Rooted,
            // Where the peers are not stated, several of each can only be taken for an all-to-all.
            SendRecv if !self.has_peers() && self.two_way_messages() > 1 => Pattern::EveryRank,
            SendRecv => Pattern::Pairs,
        }
    }

    /// The bytes that nccl-tests divides by the time to get its bus bandwidth. A lone rank uses no bus.
    pub fn bus_bytes(&self, ranks: u32) -> Option<f64> {
        use Operation::*;
        let bytes = self.bytes? as f64;
        if ranks < 2 {
            return None;
        }
        let others = f64::from(ranks - 1);
        let share_of_others = others / f64::from(ranks);
        match self.operation {
            AllReduce => Some(bytes * 2.0 * share_of_others),
            AllGather | ReduceScatter | AllToAll | Scatter | Gather => Some(bytes * others),
            Broadcast | Reduce => Some(bytes),
            SendRecv if self.messages.is_empty() => Some(bytes),
            // What a rank sends to itself crosses no link.
            SendRecv if self.sends_to_all(ranks) => Some(self.one_way_bytes() * share_of_others),
            SendRecv => Some(self.one_way_bytes()),
            Other => None,
        }
    }

    pub(crate) fn signature(&self) -> Signature {
        let sizes_may_differ = matches!(self.operation, Operation::AllToAll | Operation::SendRecv);
        Signature {
            operation: self.operation,
            bytes: self.bytes.filter(|_| !sizes_may_differ),
        }
    }

    pub(crate) fn has_peers(&self) -> bool {
        let first = self.messages.first();
        first.is_some_and(|message| message.peer.is_some())
    }

    /// The lesser of the numbers of sends and of receives.
    pub(crate) fn two_way_messages(&self) -> usize {
        let sends = self.one_way(true).count();
        sends.min(self.messages.len() - sends)
    }

    /// One kernel does all of a group's calls on a communicator, so they count under the first.
    pub(crate) fn absorb(&mut self, later: &Call) {
        self.count += later.count;
        if let Some(bytes) = later.bytes {
            self.bytes = Some(self.bytes.unwrap_or(0).saturating_add(bytes));
        }
        self.messages.extend(&later.messages);
    }

    /// One GPU's part, where one thread made the calls of several. No payload says which were whose.
    pub(crate) fn share_of(&self, gpus: usize) -> Call {
        let mut messages = Vec::new();
        for is_send in [true, false] {
            for &message in self.one_way(is_send).step_by(gpus) {
                let peer = None;
                messages.push(Message { peer, ..message });
            }
        }
        Call {
            count: self.count.div_ceil(gpus as u64),
            bytes: self.bytes.map(|bytes| bytes / gpus as u64),
            messages,
            ..*self
        }
    }

    fn one_way(&self, is_send: bool) -> impl Iterator<Item = &Message> {
        let messages = self.messages.iter();
        messages.filter(move |message| message.is_send == is_send)
    }

    /// A link carries both directions at once, so only the fuller one counts.
    fn one_way_bytes(&self) -> f64 {
        let bytes = |is_send| self.one_way(is_send).map(|message| message.bytes as f64);
        f64::max(bytes(true).sum(), bytes(false).sum())
    }

    fn sends_to_all(&self, ranks: u32) -> bool {
        let mut peers: Vec<_> = self.one_way(true).map(|message| message.peer).collect();
        if self.has_peers() {
            peers.sort_unstable();
            peers.dedup();
        }
        peers.len() == ranks as usize
    }
}
