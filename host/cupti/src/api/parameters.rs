//! Copies a call's parameters in the app, and reads the copy in the host.
//!
//! A copy is a list of blocks, each a 16-bit length and that many bytes. Inputs are the argument struct and then one
//! block for each pointer followed; outputs are one block for each out-parameter.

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
    /// Reads lines of `NAME OFFSET TYPE [in POINTEE] [out POINTEE]`.
    pub fn parse(text: &'static str) -> Parameters {
        let argument = |line: &'static str| {
            let mut words = line.split_whitespace();
            let (name, offset, ty) = (words.next()?, words.next()?, words.next()?);
            let mut argument = Argument {
                member: Member::parse(name.into(), offset, ty)?,
                input: None,
                output: None,
            };
            while let Some((direction, pointee)) = words.next().zip(words.next()) {
                *(if direction == "in" {
                    &mut argument.input
                } else {
                    &mut argument.output
                }) = Pointee::parse(name, pointee);
            }
            Some(argument)
        };
        let arguments: Vec<_> = text.lines().filter_map(argument).collect();
        Parameters {
            size: arguments
                .iter()
                .map(|argument| argument.member.end())
                .max()
                .unwrap_or(0),
            arguments,
        }
    }

    pub fn field(&self, name: &str) -> Option<Field> {
        self.arguments
            .iter()
            .find(|argument| argument.member.name == name)
            .map(|argument| argument.member.field)
    }

    pub unsafe fn capture_inputs(&self, arguments: *const u8, out: &mut Vec<u8>) {
        // SAFETY: the caller's promise; and the table follows only pointers to one object of a known size.
        unsafe {
            let Some(raw) = self.raw(arguments) else {
                return;
            };
            push_block(Some(raw), out);
            for Argument { member, input, .. } in &self.arguments {
                input
                    .iter()
                    .for_each(|pointee| push_block(pointee.bytes(member, raw), out));
            }
        }
    }

    pub unsafe fn capture_outputs(&self, arguments: *const u8, out: &mut Vec<u8>) {
        // SAFETY: the caller's promise; and a call that succeeded has written through its out-parameters.
        unsafe {
            let Some(raw) = self.raw(arguments) else {
                return;
            };
            for Argument { member, output, .. } in &self.arguments {
                output
                    .iter()
                    .for_each(|pointee| push_block(pointee.bytes(member, raw), out));
            }
        }
    }

    unsafe fn raw<'a>(&self, arguments: *const u8) -> Option<&'a [u8]> {
        // SAFETY: CUPTI's struct reaches at least to the end of its last member.
        (!arguments.is_null() && self.size > 0)
            .then(|| unsafe { std::slice::from_raw_parts(arguments, self.size) })
    }

    /// A followed pointer gives its target in place of its address. An out-parameter gives nothing until the exit.
    pub fn decode_inputs(
        &self,
        mut captured: &[u8],
        each: &mut dyn FnMut(&str, Value),
    ) -> Option<()> {
        let raw = take_block(&mut captured)??;
        for Argument {
            member,
            input,
            output,
        } in &self.arguments
        {
            let value = member.value(raw)?;
            match input {
                Some(pointee) => match take_block(&mut captured)? {
                    Some(bytes) => pointee.decode(&member.name, bytes, each)?,
                    None => each(&member.name, value),
                },
                None if output.is_some() && value != Value::Pointer(0) => {}
                None => each(&member.name, value),
            }
        }
        Some(())
    }

    pub fn decode_outputs(
        &self,
        mut captured: &[u8],
        each: &mut dyn FnMut(&str, Value),
    ) -> Option<()> {
        for Argument { member, output, .. } in &self.arguments {
            if let Some(pointee) = output
                && let Some(bytes) = take_block(&mut captured)?
            {
                pointee.decode(&member.name, bytes, each)?;
            }
        }
        Some(())
    }
}

impl Pointee {
    /// `text`, `text@OFFSET` of an `int` that bounds it, `{STRUCT}`, or a plain type.
    fn parse(name: &str, spelling: &'static str) -> Option<Pointee> {
        if let Some(bound) = spelling.strip_prefix("text") {
            let capacity = bound
                .strip_prefix('@')
                .and_then(|offset| Some(Field::scalar(offset.parse().ok()?, 4, true)));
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

    unsafe fn bytes<'a>(&self, pointer: &Member, arguments: &[u8]) -> Option<&'a [u8]> {
        let address = pointer
            .field
            .read(arguments)
            .filter(|&address| address as usize >= FIRST_ADDRESS)?
            as *const u8;
        let size = match self {
            Pointee::Object { size, .. } => *size,
            Pointee::Text { capacity } => {
                let capacity = capacity.map_or(Some(MAX_TEXT), |field| {
                    usize::try_from(field.read(arguments)? as i64).ok()
                })?;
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
    out.extend(
        block
            .map_or(ABSENT, |bytes| bytes.len() as u16)
            .to_le_bytes(),
    );
    out.extend(block.unwrap_or_default());
}

/// The outer `None` means that the bytes ran out; the inner, that the pointer wasn't followed.
fn take_block<'a>(captured: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match u16::from_le_bytes(captured.split_off(..2)?.try_into().ok()?) {
        ABSENT => Some(None),
        length => captured.split_off(..usize::from(length)).map(Some),
    }
}

#[cfg(test)]
impl super::Function {
    /// C assertions that `arguments`, and all that is read through it, is laid out as the tables say.
    pub(crate) fn claims(&self, arguments: &str) -> String {
        use crate::tests::witness::{claim, placed};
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
        for Argument {
            member,
            input,
            output,
        } in &self.parameters().arguments
        {
            source += &place(arguments, &member.name, member.field);
            let target = format!("typeof(*(({arguments} *)0)->{})", member.name);
            match input.as_ref().or(output.as_ref()) {
                None => {}
                Some(Pointee::Text { .. }) => source += &claim(&format!("sizeof({target}) == 1")),
                Some(Pointee::Object { members, size }) => source.extend(members.iter().map(
                    |inner| match inner.name.split_once('.') {
                        Some((_, name)) => place(&target, name, inner.field),
                        None => claim(&format!("sizeof({target}) == {size}")),
                    },
                )),
            }
        }
        source
    }
}
