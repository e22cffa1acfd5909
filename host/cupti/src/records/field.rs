//! One member of a C struct.

/// Where a member lies in its struct, and how to read it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    pub offset: usize,
    /// The size in bytes of the value, or of one element of an array.
    pub width: usize,
    /// How many elements it has; 1 unless it is an array.
    pub count: usize,
    pub signed: bool,
    /// Whether it is a `float` or `double`.
    pub real: bool,
    /// For a bit field, its lowest bit and its length.
    pub bits: Option<(u8, u8)>,
    /// The value that stands for "none".
    pub null: Option<u64>,
    /// The records in which the member means something, where that is not all of them.
    pub only_when: Option<Condition>,
}

/// A test of another member of the same record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Condition {
    pub offset: usize,
    pub width: usize,
    /// Bit N is set where the value N passes. Bit 63 stands for every larger value too.
    pub values: u64,
}

impl Field {
    pub(crate) const fn scalar(offset: usize, width: usize, signed: bool) -> Field {
        Field {
            offset,
            width,
            count: 1,
            signed,
            real: false,
            bits: None,
            null: None,
            only_when: None,
        }
    }

    /// Returns the value, sign-extended, or for a real number the bits of an `f64`. It is `None`
    /// for a sentinel, for a member that this record doesn't use, and for a short record.
    #[inline]
    pub fn read(&self, record: &[u8]) -> Option<u64> {
        let mut value = unsigned(record, self.offset, self.width)?;
        if let Some((lowest, length)) = self.bits {
            value = value >> lowest & ((1 << length) - 1);
        }
        if self.null == Some(value) || !self.applies(record) {
            return None;
        }
        if self.real && self.width == 4 {
            return Some(f64::from(f32::from_bits(value as u32)).to_bits());
        }
        if self.signed {
            let unused_bits = 64 - 8 * self.width;
            return Some(((value << unused_bits) as i64 >> unused_bits) as u64);
        }
        Some(value)
    }

    /// Returns all of the member's bytes.
    pub fn bytes<'a>(&self, record: &'a [u8]) -> Option<&'a [u8]> {
        if !self.applies(record) {
            return None;
        }
        record.get(self.offset..self.offset + self.width * self.count)
    }

    /// Returns an array as text. A UUID takes its usual form. Any other array gives its numbers up
    /// to the last that isn't zero, joined by commas.
    pub fn text(&self, record: &[u8]) -> Option<String> {
        let bytes = self.bytes(record)?;
        if self.width == 1
            && let Ok(uuid) = bytes.try_into()
        {
            return Some(uuid_text(uuid));
        }
        let elements = bytes.chunks(self.width);
        let mut values: Vec<u64> = elements
            .filter_map(|element| unsigned(element, 0, self.width))
            .collect();
        let last_used = values.iter().rposition(|&value| value != 0).unwrap_or(0);
        values.truncate(last_used + 1);
        let numbers: Vec<String> = values.iter().map(u64::to_string).collect();
        Some(numbers.join(","))
    }

    #[inline]
    fn applies(&self, record: &[u8]) -> bool {
        self.only_when.is_none_or(|test| test.holds_for(record))
    }
}

impl Condition {
    #[inline]
    fn holds_for(&self, record: &[u8]) -> bool {
        let value = unsigned(record, self.offset, self.width);
        value.is_some_and(|value| self.values >> value.min(63) & 1 == 1)
    }
}

#[inline]
pub(super) fn unsigned(bytes: &[u8], offset: usize, width: usize) -> Option<u64> {
    let bytes = bytes.get(offset..)?;
    Some(match width {
        1 => u64::from(*bytes.first()?),
        2 => u16::from_ne_bytes(*bytes.first_chunk()?).into(),
        4 => u32::from_ne_bytes(*bytes.first_chunk()?).into(),
        8 => u64::from_ne_bytes(*bytes.first_chunk()?),
        _ => return None,
    })
}

/// A GPU's UUID as `nvidia-smi` writes it, without the `GPU-` prefix.
pub fn uuid_text(uuid: &[u8; 16]) -> String {
    let digits = format!("{:032x}", u128::from_be_bytes(*uuid));
    [
        &digits[..8],
        &digits[8..12],
        &digits[12..16],
        &digits[16..20],
        &digits[20..],
    ]
    .join("-")
}
