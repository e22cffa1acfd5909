//! Reads NCCL's own NVTX ranges and their payloads, as its releases since 2.18 write them.

use cuhost_sdk::prelude::*;

use crate::call::Message;
use crate::communicators::Seat;
use crate::{Call, Communicators, Operation, signed};

/// The NVTX domain of NCCL's ranges.
pub const NCCL_DOMAIN: &str = "NCCL";

/// What one of NCCL's functions does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Function {
    GroupStart,
    GroupEnd,
    Collective(Operation),
    Send,
    Receive,
    Create,
    /// Makes a communicator from another. The size and rank in its payload are the parent's.
    Derive,
    /// Anything else, such as destroying a communicator.
    Other,
}

impl Function {
    fn named(name: &str) -> Function {
        match name.strip_prefix("nccl").unwrap_or(name) {
            "GroupStart" => Function::GroupStart,
            "GroupEnd" => Function::GroupEnd,
            "Send" => Function::Send,
            "Recv" => Function::Receive,
            "CommSplit" | "CommShrink" | "CommGrow" => Function::Derive,
            name if name.starts_with("CommInit") => Function::Create,
            name => Operation::named_in(name).map_or(Function::Other, Function::Collective),
        }
    }

    pub fn operation(self) -> Option<Operation> {
        match self {
            Function::Collective(operation) => Some(operation),
            Function::Send | Function::Receive => Some(Operation::SendRecv),
            _ => None,
        }
    }

    pub fn launches_work(self) -> bool {
        self == Function::GroupEnd || self.operation().is_some()
    }
}

#[derive(Clone, Copy)]
enum Field {
    Communicator,
    Bytes,
    Ranks,
    Rank,
    GpuIndex,
    Key,
    Root,
    Peer,
    Other,
}

impl Field {
    fn named(name: &str) -> Field {
        match name {
            "NCCL communicator ID" => Field::Communicator,
            // Before 2.25, broadcasts, sends and receives have the shorter name.
            "Message size [bytes]" | "Bytes" => Field::Bytes,
            "No. of ranks" | "No. of devices" => Field::Ranks,
            "Rank" => Field::Rank,
            "CUDA device" => Field::GpuIndex,
            "Key" => Field::Key,
            "Root" => Field::Root,
            "Peer rank" => Field::Peer,
            _ => Field::Other,
        }
    }
}

/// A value for each [`Field`].
#[derive(Clone, Copy, Default)]
struct Payload([Option<u64>; Field::Other as usize + 1]);

impl Payload {
    fn get(&self, field: Field) -> Option<u64> {
        self.0[field as usize]
    }

    fn small(&self, field: Field) -> Option<u32> {
        self.get(field)?.try_into().ok()
    }
}

/// Names a range of one process. These sort by when they began.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RangeKey {
    pub start: i64,
    pub id: u64,
}

pub(super) struct NcclRange {
    pub key: RangeKey,
    pub process: u64,
    pub thread: u32,
    pub function: Function,
    /// False for a range outside the chosen steps, times or window.
    pub is_in_view: bool,
    payload: Payload,
}

impl NcclRange {
    /// The call that it stands for, if it moves data.
    pub fn call(&self, communicators: &mut Communicators) -> Option<Call> {
        let payload = &self.payload;
        let operation = self.function.operation()?;
        let communicator = communicators.id_of(payload.get(Field::Communicator));
        let mut call = Call::new(communicator, operation);
        call.bytes = payload.get(Field::Bytes);
        call.root = payload.small(Field::Root);
        if matches!(self.function, Function::Send | Function::Receive) {
            call.messages.push(Message {
                is_send: self.function == Function::Send,
                peer: payload.small(Field::Peer),
                bytes: call.bytes.unwrap_or(0),
            });
        }
        Some(call)
    }

    /// Notes whatever it says of a communicator.
    pub fn describe_communicator(&self, communicators: &mut Communicators) {
        let payload = &self.payload;
        let size = payload.small(Field::Ranks);
        let is_derived = self.function == Function::Derive;
        if size.is_none() && !is_derived {
            return;
        }
        let id = communicators.id_of(payload.get(Field::Communicator));
        let communicator = communicators.entry(id);
        if is_derived {
            communicator.is_derived = true;
        } else {
            communicator.sizes.extend(size);
        }

        if is_derived || self.function == Function::Create {
            let seat = Seat {
                is_in_view: self.is_in_view,
                gpu_index: payload.small(Field::GpuIndex),
                rank: payload.small(Field::Rank).filter(|_| !is_derived),
                key: payload.get(Field::Key).unwrap_or(0) as i64,
            };
            communicator.add_seat(self.process, seat);
        }
    }
}

/// What each name has turned out to mean, so that its text is read only once.
#[derive(Default)]
pub(super) struct Functions {
    domains: ByName<Option<bool>>,
    functions: ByName<Option<Function>>,
    fields: ByName<Option<Field>>,
}

/// Reads one kind of range. `range` and `outside_range` have the same columns, but not the same type.
macro_rules! read_ranges {
    ($functions:ident, $rows:expr, $fields:expr, $is_in_view:expr, $ranges:ident) => {
        let mut places = Vec::new();
        for row in $rows {
            if let Some(function) = $functions.of(row.domain(), || row.name()) {
                places.resize(row.row(), None);
                places.push(Some($ranges.len()));
                $ranges.push(NcclRange {
                    key: RangeKey {
                        start: signed(row.start()),
                        id: row.id(),
                    },
                    process: row.process(),
                    thread: row.thread(),
                    function,
                    is_in_view: $is_in_view,
                    payload: Payload::default(),
                });
            }
        }
        if !places.is_empty() {
            for field in $fields {
                if let Some(&Some(place)) = places.get(field.parent().row()) {
                    let name = $functions.field(field.name());
                    $ranges[place].payload.0[name as usize] = field.integer();
                }
            }
        }
    };
}

impl Functions {
    /// NCCL's ranges in a batch, in order. Only that order tells which calls are inside a group.
    pub fn read(&mut self, batch: &Batch) -> Vec<NcclRange> {
        let mut ranges = Vec::new();
        read_ranges!(self, batch.ranges(), batch.range_fields(), true, ranges);
        let outside_fields = batch.outside_range_fields();
        read_ranges!(self, batch.outside_ranges(), outside_fields, false, ranges);
        ranges.sort_by_key(|range| range.key);
        ranges
    }

    /// The function of a range, if it is NCCL's. Only then is its name asked for.
    pub fn of<'a>(&mut self, domain: Text, name: impl FnOnce() -> Text<'a>) -> Option<Function> {
        let known = self.domains.entry(domain);
        let is_nccl = *known.get_or_insert_with(|| domain == NCCL_DOMAIN);
        if !is_nccl {
            return None;
        }
        let name = name();
        let known = self.functions.entry(name);
        Some(*known.get_or_insert_with(|| Function::named(&name)))
    }

    fn field(&mut self, name: Text) -> Field {
        let known = self.fields.entry(name);
        *known.get_or_insert_with(|| Field::named(&name))
    }
}
