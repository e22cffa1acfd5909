//! Says what PyTorch knows of a collective in the words of NCCL's own NVTX ranges, which plugins read.

use std::hash::{Hash, Hasher};

use cuhost_join::Text;
use rustc_hash::{FxHashMap, FxHasher};

use super::{Field, Name, Names, Value};

/// The memory for all of a file's NCCL kernels, which is enough for about half a million.
const MAX_BYTES: usize = 64 << 20;
const ENTRY_BYTES: usize = 64;

/// By a part of PyTorch's name for an operation, in lower case and without underscores. The first
/// that matches holds.
const OPERATIONS: [(&str, &str); 12] = [
    ("allreduce", "ncclAllReduce"),
    ("barrier", "ncclAllReduce"),
    ("allgather", "ncclAllGather"),
    ("reducescatter", "ncclReduceScatter"),
    ("alltoall", "ncclAlltoAll"),
    ("broadcast", "ncclBroadcast"),
    ("reduce", "ncclReduce"),
    ("gather", "ncclGather"),
    ("scatter", "ncclScatter"),
    ("sendrecv", "ncclSendRecv"),
    ("send", "ncclSend"),
    ("recv", "ncclRecv"),
];

/// The NCCL kernels of a file, by correlation id. A kernel states its collective, but the range for
/// that must open earlier, at its launch.
#[derive(Default)]
pub struct Collectives {
    encoded: FxHashMap<u32, Box<[u8]>>,
    used_bytes: usize,
    /// How many kernels found no room.
    pub forgotten: u64,
}

impl Collectives {
    pub fn add(&mut self, correlation_id: u32, kernel: &Name, fields: &[Field<Name>]) {
        let encoded = postcard::to_stdvec(&(kernel, fields)).expect("a vector has room");
        let used_bytes = self.used_bytes + encoded.len() + ENTRY_BYTES;
        if used_bytes > MAX_BYTES {
            self.forgotten += 1;
            return;
        }
        self.used_bytes = used_bytes;
        self.encoded.insert(correlation_id, encoded.into());
    }

    /// What the kernel of this launch says, if it is NCCL's.
    pub fn take(&mut self, correlation_id: u32, names: &Names) -> Option<Statement> {
        let encoded = self.encoded.remove(&correlation_id)?;
        let (kernel, fields): (Name, Vec<Field<Name>>) = postcard::from_bytes(&encoded).ok()?;
        Some(Statement {
            name: names.text(&kernel),
            fields: names.fields(&fields),
        })
    }
}

/// What a kernel, an operator or an annotation says of a collective.
#[derive(Clone)]
pub struct Statement {
    pub name: Text,
    pub fields: Vec<Field<Text>>,
}

impl Statement {
    /// Whether a range with this name describes the collective that is launched inside it.
    pub fn is_made_by(range: &str) -> bool {
        range == "record_param_comms" || range.starts_with("nccl:")
    }

    /// A group of one rank copies where others run a kernel.
    pub fn is_of_one_rank(&self) -> bool {
        self.number("Group size") == Some(1)
    }

    fn value(&self, name: &str) -> Option<&Value<Text>> {
        let field = self.fields.iter().find(|field| field.name.as_str() == name);
        field.map(|field| &field.value)
    }

    fn number(&self, name: &str) -> Option<u64> {
        match self.value(name)? {
            Value::Unsigned(number) => Some(*number),
            _ => None,
        }
    }

    fn text(&self, name: &str) -> Option<&str> {
        match self.value(name)? {
            Value::Text(text) => Some(text.as_str()),
            _ => None,
        }
    }

    /// The same on every rank of a group. Groups with the same name may still differ in their ranks.
    fn communicator(&self) -> Option<u64> {
        let mut hasher = FxHasher::default();
        self.text("Process Group Name")?.hash(&mut hasher);
        self.text("Process Group Ranks").hash(&mut hasher);
        // Plugins take 0 for an unknown communicator.
        Some(hasher.finish().max(1))
    }

    /// The size as NCCL states it, which is one rank's share where a buffer is divided among ranks.
    fn message_bytes(&self, operation: &str, ranks: Option<u64>) -> Option<u64> {
        let bytes = self.stated_bytes().or_else(|| self.first_input_bytes())?;
        match operation {
            "ncclReduceScatter" | "ncclAlltoAll" => bytes.checked_div(ranks?),
            _ => Some(bytes),
        }
    }

    fn stated_bytes(&self) -> Option<u64> {
        let elements = match self.number("In msg nelems")? {
            0 => self.number("Out msg nelems")?,
            elements => elements,
        };
        elements.checked_mul(element_bytes(self.text("dtype")?)?)
    }

    /// Before 2024, only the shapes of the annotation's inputs give the size.
    fn first_input_bytes(&self) -> Option<u64> {
        let shapes: Vec<Vec<u64>> = serde_json::from_str(self.text("Input Dims")?).ok()?;
        let types: Vec<&str> = serde_json::from_str(self.text("Input type")?).ok()?;
        let mut bytes = element_bytes(types.first()?)?;
        for &length in shapes.first()? {
            bytes = bytes.checked_mul(length)?;
        }
        Some(bytes)
    }
}

/// The range that NCCL would have made, from all that is said of one launch. Earlier statements
/// count for more. `None` where nothing but a kernel's name is known.
pub fn nccl_range(statements: &[&Statement], job_size: Option<u32>) -> Option<Statement> {
    let (first, others) = statements.split_first()?;
    if others.is_empty() && first.fields.is_empty() {
        return None;
    }
    let mut range = (*first).clone();
    for field in others.iter().flat_map(|statement| &statement.fields) {
        if range.value(field.name.as_str()).is_none() {
            range.fields.push(field.clone());
        }
    }

    // A kernel's name comes last, since NCCL runs an all-to-all as `SendRecv`.
    let mut names = Vec::from_iter(range.text("Collective name"));
    names.extend(others.iter().map(|statement| statement.name.as_str()));
    names.push(first.name.as_str());
    let operation = names.into_iter().find_map(operation_named)?;

    let group_size = range.number("Group size");
    let ranks = group_size.or(job_size.map(u64::from));
    let peer = range.number("Dst Rank").or(range.number("Src Rank"));
    let payload = [
        ("NCCL communicator ID", range.communicator()),
        (
            "Message size [bytes]",
            range.message_bytes(operation, ranks),
        ),
        ("No. of ranks", group_size),
        ("Peer rank", peer),
    ];
    for (name, number) in payload {
        range.fields.extend(number.map(|number| Field {
            name: Text::new(name),
            value: Value::Unsigned(number),
        }));
    }
    range.name = Text::new(operation);
    Some(range)
}

fn operation_named(name: &str) -> Option<&'static str> {
    let name = name.to_ascii_lowercase().replace('_', "");
    let known = OPERATIONS.iter().find(|(part, _)| name.contains(part));
    known.map(|&(_, operation)| operation)
}

/// Takes both of PyTorch's spellings: a scalar type's, such as `Long`, and C++'s, such as `long int`.
fn element_bytes(type_name: &str) -> Option<u64> {
    let name = type_name.trim_start_matches("c10::").to_ascii_lowercase();
    match name.as_str() {
        "bool" | "byte" | "char" | "signed char" | "unsigned char" => Some(1),
        "half" | "bfloat16" | "short" | "short int" | "uint16" => Some(2),
        "float" | "int" | "uint32" | "complexhalf" => Some(4),
        "double" | "long" | "long int" | "uint64" | "complexfloat" | "complex<float>" => Some(8),
        "complexdouble" | "complex<double>" => Some(16),
        _ if name.starts_with("float8") || name.starts_with("float4") => Some(1),
        _ => None,
    }
}
