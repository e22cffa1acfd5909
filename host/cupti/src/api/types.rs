//! The C types of parameters, and their values.

use std::collections::HashMap;
use std::sync::LazyLock;

use crate::Field;

const TABLE: &str = include_str!("../../tables/types.txt");

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Unsigned(u64),
    Signed(i64),
    Real(f64),
    /// Not always UTF-8.
    Text(&'a [u8]),
    /// A host or device address, or a handle.
    Pointer(u64),
    /// With the enumerator's C name, where the value has one.
    Enumeration(u64, Option<&'static str>),
    /// A UUID, a union or a long array.
    Bytes(&'a [u8]),
}

/// A named value at a fixed place in a struct.
#[derive(Debug)]
pub(super) struct Member {
    pub name: String,
    pub field: Field,
    /// The type's letter in the tables.
    class: u8,
    enumeration: &'static str,
}

impl Member {
    /// `ty` is a letter, a size and perhaps an enumeration's name: `u4`, `e4:CUlimit_enum`.
    pub fn parse(name: String, offset: &str, ty: &'static str) -> Option<Member> {
        let (ty, enumeration) = ty.split_once(':').unwrap_or((ty, ""));
        let class = *ty.as_bytes().first()?;
        let width = ty.get(1..)?.parse().ok()?;
        let mut field = Field::scalar(offset.parse().ok()?, width, class == b'i');
        field.real = class == b'f';
        Some(Member {
            name,
            field,
            class,
            enumeration,
        })
    }

    pub fn end(&self) -> usize {
        self.field.offset + self.field.width
    }

    pub fn value<'a>(&self, bytes: &'a [u8]) -> Option<Value<'a>> {
        let number = || self.field.read(bytes);
        Some(match self.class {
            b'u' => Value::Unsigned(number()?),
            b'i' => Value::Signed(number()? as i64),
            b'p' => Value::Pointer(number()?),
            b'f' => Value::Real(f64::from_bits(number()?)),
            b'e' => Value::Enumeration(number()?, enumerator(self.enumeration, number()?)),
            b't' => Value::Text(self.field.bytes(bytes)?.split(|&byte| byte == 0).next()?),
            _ => Value::Bytes(self.field.bytes(bytes)?),
        })
    }
}

fn lines(name: &str) -> impl Iterator<Item = &'static str> + use<> {
    static BODIES: LazyLock<HashMap<&str, &str>> =
        LazyLock::new(|| super::entries(TABLE).collect());
    BODIES
        .get(name)
        .copied()
        .unwrap_or_default()
        .lines()
        .map(str::trim_start)
}

/// A struct's members, each named `PREFIX.MEMBER`.
pub(super) fn members(name: &str, prefix: &str) -> Vec<Member> {
    let parse = |line: &'static str| {
        let mut words = line.split(' ');
        let member = words.next()?;
        let offset = words.next()?;
        let ty = words.next()?;
        Member::parse(format!("{prefix}.{member}"), offset, ty)
    };
    lines(name).filter_map(parse).collect()
}

/// Returns an enumeration's values, with their C names.
pub(crate) fn enumerators(enumeration: &str) -> impl Iterator<Item = (u64, &'static str)> + use<> {
    lines(enumeration).filter_map(|line| {
        let (value, name) = line.split_once(' ')?;
        Some((value.parse().ok()?, name))
    })
}

pub(super) fn enumerator(enumeration: &str, value: u64) -> Option<&'static str> {
    let (_, name) = enumerators(enumeration).find(|&(number, _)| number == value)?;
    Some(name)
}
