//! Copies a call's parameters in the app, and reads the copy in the host.
//!
//! A copy is a list of blocks, each a 16-bit length and that many bytes. Inputs are the argument
//! struct and then one block for each pointer followed; outputs are one block for each
//! out-parameter.

use super::types::{self, Member, Value};
use crate::Field;

/// The most that one capture appends.
pub const MAX_CAPTURE: usize = 8 << 10;
/// Longer strings are cut. No function has more than two.
const MAX_TEXT: usize = 2 << 10;
/// The length that stands for a pointer that wasn't followed.
const ABSENT: u16 = u16::MAX;
/// No object lies in the first page. Apps pass such values as null, or to provoke an error.
const FIRST_ADDRESS: usize = 4096;

#[derive(Debug, Default)]
pub(super) struct Parameters {
    arguments: Vec<Argument>,
    size: usize,
}

#[derive(Debug)]
struct Argument {
    member: Member,
    input: Option<Pointee>,
    output: Option<Pointee>,
}

#[derive(Debug)]
enum Pointee {
    /// A C string, and the argument that gives the size of its buffer.
    Text {
        capacity: Option<Field>,
    },
    Object {
        members: Vec<Member>,
        size: usize,
    },
}

impl Parameters {
    pub fn parse(text: &'static str) -> Parameters {
        let arguments: Vec<Argument> = text.lines().filter_map(Argument::parse).collect();
        let ends = arguments.iter().map(|argument| argument.member.end());
        let size = ends.max().unwrap_or(0);
        Parameters { arguments, size }
    }

    pub fn field(&self, name: &str) -> Option<Field> {
        let mut members = self.arguments.iter().map(|argument| &argument.member);
        Some(members.find(|member| member.name == name)?.field)
    }

    /// # Safety
    /// As for [`Function::capture_inputs`](super::Function::capture_inputs).
    pub unsafe fn capture_inputs(&self, arguments: *const u8, out: &mut Vec<u8>) {
        // SAFETY: the caller's promise is the same.
        let Some(raw) = (unsafe { self.raw(arguments) }) else {
            return;
        };
        push_block(Some(raw), out);
        for argument in &self.arguments {
            if let Some(pointee) = &argument.input {
                // SAFETY: the table follows only pointers to one object that the function reads.
                push_block(unsafe { pointee.bytes(&argument.member, raw) }, out);
            }
        }
    }

    /// # Safety
    /// As for [`Function::capture_outputs`](super::Function::capture_outputs).
    pub unsafe fn capture_outputs(&self, arguments: *const u8, out: &mut Vec<u8>) {
        // SAFETY: the caller's promise is the same.
        let Some(raw) = (unsafe { self.raw(arguments) }) else {
            return;
        };
        for argument in &self.arguments {
            if let Some(pointee) = &argument.output {
                // SAFETY: a call that succeeded has written through its out-parameters.
                push_block(unsafe { pointee.bytes(&argument.member, raw) }, out);
            }
        }
    }

    /// # Safety
    /// `arguments` is null, or this function's argument struct.
    unsafe fn raw<'a>(&self, arguments: *const u8) -> Option<&'a [u8]> {
        if arguments.is_null() || self.size == 0 {
            return None;
        }
        // SAFETY: CUPTI's struct reaches at least to the end of its last member.
        Some(unsafe { std::slice::from_raw_parts(arguments, self.size) })
    }

    /// A followed pointer gives its target in place of its address. An out-parameter gives nothing
    /// until the exit.
    pub fn decode_inputs(
        &self,
        mut captured: &[u8],
        each: &mut dyn FnMut(&str, Value),
    ) -> Option<()> {
        let raw = take_block(&mut captured)??;
        for argument in &self.arguments {
            let name = &argument.member.name;
            let value = argument.member.value(raw)?;
            match &argument.input {
                Some(pointee) => match take_block(&mut captured)? {
                    Some(bytes) => pointee.decode(name, bytes, each)?,
                    None => each(name, value),
                },
                None if argument.output.is_some() && value != Value::Pointer(0) => {}
                None => each(name, value),
            }
        }
        Some(())
    }

    pub fn decode_outputs(
        &self,
        mut captured: &[u8],
        each: &mut dyn FnMut(&str, Value),
    ) -> Option<()> {
        for argument in &self.arguments {
            let Some(pointee) = &argument.output else {
                continue;
            };
            let block = take_block(&mut captured)?;
            if let Some(bytes) = block {
                pointee.decode(&argument.member.name, bytes, each)?;
            }
        }
        Some(())
    }
}

impl Argument {
    /// Reads `NAME OFFSET TYPE [in POINTEE] [out POINTEE]`.
    fn parse(line: &'static str) -> Option<Argument> {
        let words: Vec<&str> = line.split_whitespace().collect();
        let [name, offset, ty, ref rest @ ..] = words[..] else {
            return None;
        };
        let mut argument = Argument {
            member: Member::parse(name.into(), offset, ty)?,
            input: None,
            output: None,
        };
        let (pairs, _) = rest.as_chunks();
        for &[direction, spelling] in pairs {
            let pointee = Pointee::parse(name, spelling);
            match direction {
                "in" => argument.input = pointee,
                _ => argument.output = pointee,
            }
        }
        Some(argument)
    }
}

impl Pointee {
    /// `text`, `text@OFFSET` of an `int` that bounds it, `{STRUCT}`, or a plain type.
    fn parse(name: &str, spelling: &'static str) -> Option<Pointee> {
        if let Some(bound) = spelling.strip_prefix("text") {
            let offset = bound
                .strip_prefix('@')
                .and_then(|offset| offset.parse().ok());
            let capacity = offset.map(|offset| Field::scalar(offset, size_of::<i32>(), true));
            return Some(Pointee::Text { capacity });
        }
        let members = match spelling.strip_prefix('{') {
            Some(name_and_brace) => types::members(name_and_brace.trim_end_matches('}'), name),
            None => vec![Member::parse(name.into(), "0", spelling)?],
        };
        Some(Pointee::Object {
            size: members.iter().map(Member::end).max()?,
            members,
        })
    }

    /// Returns `None` for a pointer that can't lead anywhere.
    ///
    /// # Safety
    /// `arguments` are those of a running call, which reads or has written what `pointer` leads to.
    unsafe fn bytes<'a>(&self, pointer: &Member, arguments: &[u8]) -> Option<&'a [u8]> {
        let address = pointer.field.read(arguments)? as *const u8;
        if address.addr() < FIRST_ADDRESS {
            return None;
        }
        let size = match self {
            Pointee::Object { size, .. } => *size,
            Pointee::Text { capacity } => {
                let capacity = match capacity {
                    Some(field) => usize::try_from(field.read(arguments)? as i64).ok()?,
                    None => MAX_TEXT,
                };
                // SAFETY: the string ends within its buffer, or the buffer holds `capacity` bytes.
                unsafe { libc::strnlen(address.cast(), capacity.min(MAX_TEXT)) }
            }
        };
        // SAFETY: the function itself reads or writes these bytes.
        Some(unsafe { std::slice::from_raw_parts(address, size) })
    }

    fn decode(&self, name: &str, bytes: &[u8], each: &mut dyn FnMut(&str, Value)) -> Option<()> {
        match self {
            Pointee::Text { .. } => each(name, Value::Text(bytes)),
            Pointee::Object { members, .. } => {
                for member in members {
                    each(&member.name, member.value(bytes)?);
                }
            }
        }
        Some(())
    }
}

fn push_block(block: Option<&[u8]>, out: &mut Vec<u8>) {
    let length = block.map_or(ABSENT, |bytes| bytes.len() as u16);
    out.extend(length.to_le_bytes());
    out.extend(block.unwrap_or_default());
}

/// The outer `None` means that the bytes ran out; the inner, that the pointer wasn't followed.
fn take_block<'a>(captured: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let length = captured.split_off(..size_of::<u16>())?;
    match u16::from_le_bytes(length.try_into().ok()?) {
        ABSENT => Some(None),
        length => captured.split_off(..usize::from(length)).map(Some),
    }
}

#[cfg(test)]
impl super::Function {
    /// C assertions that `arguments`, and all that is read through it, is laid out as the tables
    /// say.
    pub(crate) fn claims(&self, arguments: &str) -> String {
        use crate::tests::compiler::{claim, placed};
        let place = |ty: &str, name: &str, field: Field| match name.rsplit_once('.') {
            _ if name.ends_with("union") => {
                claim(&format!("sizeof({ty}) >= {}", field.offset + field.width))
            }
            Some((array, index)) if index.parse::<u8>().is_ok() => {
                placed(ty, &format!("{array}[{index}]"), field.offset, field.width)
            }
            _ => placed(ty, name, field.offset, field.width),
        };
        let mut source = String::new();
        for argument in &self.parameters().arguments {
            let member = &argument.member;
            source += &place(arguments, &member.name, member.field);
            let target = format!("typeof(*(({arguments} *)0)->{})", member.name);
            match argument.input.as_ref().or(argument.output.as_ref()) {
                None => {}
                Some(Pointee::Text { .. }) => source += &claim(&format!("sizeof({target}) == 1")),
                Some(Pointee::Object { members, size }) => {
                    for inner in members {
                        source += &match inner.name.split_once('.') {
                            Some((_, name)) => place(&target, name, inner.field),
                            None => claim(&format!("sizeof({target}) == {size}")),
                        };
                    }
                }
            }
        }
        source
    }
}
