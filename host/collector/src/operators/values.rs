//! Writes an operator's arguments as JSON, from PyTorch's own memory.
//!
//! PyTorch's accessors may throw, or call Python for a tensor's subclass. Plain reads do neither.

use std::io::Write;

use bytemuck::Pod;

/// Where a version of PyTorch keeps things. `cuhost_shapes.py` restates the fields, and has their values.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Layout {
    /// The offset of a `RecordFunction`'s inputs.
    pub inputs: usize,
    /// The offsets of a `TensorImpl`'s sizes and of its type.
    pub sizes: usize,
    pub data_type: usize,
    /// The offset of a `ListImpl`'s vector.
    pub list: usize,
    /// The type of a tensor that is absent.
    pub undefined_type: usize,
    pub tensor_tag: usize,
    pub double_tag: usize,
    pub int_tag: usize,
    pub bool_tag: usize,
    pub list_tag: usize,
    /// The offset of a `Node`'s sequence number.
    pub node_number: usize,
    /// The length of the smart pointer that holds a `Node`: 2 for a `shared_ptr`, 1 for an `intrusive_ptr`,
    /// and 0 where that is not known.
    pub node_pointer_words: usize,
}

impl Layout {
    /// The offset of a `RecordFunction`'s sequence number, which lies just before its inputs.
    pub fn sequence_number(&self) -> usize {
        self.inputs - size_of::<i64>()
    }
}

const WORD: usize = size_of::<usize>();
/// An `IValue` is a word of payload, and then its tag.
const VALUE_BYTES: usize = 2 * WORD;
/// A tensor with more dimensions keeps its sizes and strides on the heap.
const INLINE_DIMENSIONS: usize = 5;

const MAX_DIMENSIONS: usize = 64;
const MAX_ARGUMENTS: usize = 64;
/// A longer list of tensors is summed up, and a longer one of anything else is left out.
const MAX_LISTED: usize = 16;
const MAX_SUMMED: usize = 1 << 16;

/// The names of `c10::ScalarType`, by number. Those that no operator computes with are empty.
const TYPES: [&str; 30] = [
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "float32",
    "float64",
    "complex32",
    "complex64",
    "complex128",
    "bool",
    "qint8",
    "quint8",
    "qint32",
    "bfloat16",
    "",
    "",
    "",
    "",
    "",
    "",
    "",
    "float8_e5m2",
    "float8_e4m3fn",
    "float8_e5m2fnuz",
    "float8_e4m3fnuz",
    "uint16",
    "uint32",
    "uint64",
];

pub trait Memory {
    fn read<T: Pod>(&self, address: usize) -> Option<T>;
}

pub struct Arguments<'a, M> {
    pub layout: &'a Layout,
    pub memory: &'a M,
}

/// A run of `IValue`s.
#[derive(Clone, Copy)]
struct Values {
    first: usize,
    count: usize,
}

impl Values {
    fn addresses(self) -> impl Iterator<Item = usize> {
        (0..self.count).map(move |place| self.first.wrapping_add(place * VALUE_BYTES))
    }
}

/// A run of `int64_t`s.
#[derive(Clone, Copy)]
struct Numbers {
    first: usize,
    count: usize,
}

struct Tensor {
    data_type: usize,
    sizes: Numbers,
    strides: Numbers,
}

impl<M: Memory> Arguments<'_, M> {
    /// Writes the inputs of the `RecordFunction` at `record`. Gives `None` where memory can't be read.
    pub fn write(&self, record: usize, out: &mut Vec<u8>) -> Option<()> {
        let [first, count]: [usize; 2] = self.memory.read(record + self.layout.inputs)?;
        let count = count.min(MAX_ARGUMENTS);
        let values = Values { first, count }.addresses();
        write_list(values, out, |value, out| self.write_value(value, true, out))
    }

    fn tag(&self, value: usize) -> Option<usize> {
        let tag: u32 = self.memory.read(value.wrapping_add(WORD))?;
        Some(tag as usize)
    }

    fn write_value(&self, value: usize, may_be_list: bool, out: &mut Vec<u8>) -> Option<()> {
        let layout = self.layout;
        let tag = self.tag(value)?;
        if tag == layout.tensor_tag {
            self.write_tensor(&self.tensor(value)?, out)?;
        } else if tag == layout.int_tag {
            write_integer(self.memory.read::<i64>(value)?, out);
        } else if tag == layout.bool_tag {
            let is_true = self.memory.read::<u8>(value)? != 0;
            out.extend_from_slice(if is_true { b"true" } else { b"false" });
        } else if tag == layout.double_tag {
            // A learning rate or a step's correction changes in every step, and the operator would never
            // be the same twice. Only whether it is zero bears on the work, as with dropout.
            let is_zero = self.memory.read::<f64>(value)? == 0.0;
            out.extend_from_slice(if is_zero { b"0.0" } else { b"null" });
        } else if tag == layout.list_tag && may_be_list {
            self.write_list_value(value, out)?;
        } else {
            out.extend_from_slice(b"null");
        }
        Some(())
    }

    fn write_list_value(&self, value: usize, out: &mut Vec<u8>) -> Option<()> {
        let list: usize = self.memory.read(value)?;
        let [first, end]: [usize; 2] = self.memory.read(list.wrapping_add(self.layout.list))?;
        let count = end.checked_sub(first)? / VALUE_BYTES;
        let items = Values { first, count };
        if count <= MAX_LISTED {
            return write_list(items.addresses(), out, |item, out| {
                self.write_value(item, false, out)
            });
        }
        if count <= MAX_SUMMED && self.tag(first)? == self.layout.tensor_tag {
            return self.write_sum(items, out);
        }
        out.extend_from_slice(b"null");
        Some(())
    }

    fn write_sum(&self, tensors: Values, out: &mut Vec<u8>) -> Option<()> {
        let mut elements: i64 = 0;
        for value in tensors.addresses() {
            if self.tag(value)? == self.layout.tensor_tag {
                let mut product: i64 = 1;
                for size in self.numbers(self.tensor(value)?.sizes) {
                    product = product.saturating_mul(size?);
                }
                elements = elements.saturating_add(product);
            }
        }
        let data_type = type_name(self.tensor(tensors.first)?.data_type);
        let count = tensors.count;
        write!(
            out,
            r#"{{"type":"{data_type}","tensors":{count},"elements":{elements}}}"#
        )
        .ok()
    }

    fn tensor(&self, value: usize) -> Option<Tensor> {
        let tensor: usize = self.memory.read(value)?;
        let data_type: u16 = self
            .memory
            .read(tensor.wrapping_add(self.layout.data_type))?;
        let storage = tensor.wrapping_add(self.layout.sizes);
        let count = self.memory.read::<usize>(storage)?;
        let (first, room) = match count {
            ..=INLINE_DIMENSIONS => (storage + WORD, INLINE_DIMENSIONS),
            _ => (self.memory.read(storage + WORD)?, count),
        };
        let count = count.min(MAX_DIMENSIONS);
        Some(Tensor {
            data_type: data_type.into(),
            sizes: Numbers { first, count },
            strides: Numbers {
                first: first.wrapping_add(room.wrapping_mul(WORD)),
                count,
            },
        })
    }

    fn numbers(&self, numbers: Numbers) -> impl Iterator<Item = Option<i64>> {
        let addresses =
            (0..numbers.count).map(move |place| numbers.first.wrapping_add(place * WORD));
        addresses.map(|address| self.memory.read(address))
    }

    fn write_tensor(&self, tensor: &Tensor, out: &mut Vec<u8>) -> Option<()> {
        if tensor.data_type == self.layout.undefined_type {
            out.extend_from_slice(b"null");
            return Some(());
        }
        let write_number = |number: Option<i64>, out: &mut Vec<u8>| {
            write_integer(number?, out);
            Some(())
        };
        out.extend_from_slice(b"{\"type\":\"");
        out.extend_from_slice(type_name(tensor.data_type).as_bytes());
        out.extend_from_slice(b"\",\"shape\":");
        write_list(self.numbers(tensor.sizes), out, write_number)?;
        out.extend_from_slice(b",\"strides\":");
        write_list(self.numbers(tensor.strides), out, write_number)?;
        out.push(b'}');
        Some(())
    }
}

fn type_name(number: usize) -> &'static str {
    let known = TYPES.get(number).filter(|name| !name.is_empty());
    known.unwrap_or(&"other")
}

fn write_integer(number: i64, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

fn write_list<T>(
    items: impl Iterator<Item = T>,
    out: &mut Vec<u8>,
    mut write_item: impl FnMut(T, &mut Vec<u8>) -> Option<()>,
) -> Option<()> {
    out.push(b'[');
    for (place, item) in items.enumerate() {
        if place > 0 {
            out.push(b',');
        }
        write_item(item, out)?;
    }
    out.push(b']');
    Some(())
}
