//! Parquet's encoding of levels and of positions in a dictionary: runs of one value, with packed bits between them.

/// Values are packed this many at a time, and a shorter run is not worth its header.
const GROUP: usize = 8;

/// Appends `values`, none of which is negative or has more than `width` bits. The width is 32 at most.
pub fn put<T: Copy + PartialEq + Into<i64>>(out: &mut Vec<u8>, values: &[T], width: u32) {
    let mut written = 0;
    let mut next = 0;
    while let Some(group) = values[next..].first_chunk::<GROUP>() {
        let value = group[0];
        if *group != [value; GROUP] {
            next += GROUP;
            continue;
        }
        put_packed(out, &values[written..next], width);
        let length = run_length(&values[next..], value);
        put_header(out, length << 1);
        let bytes = value.into().to_le_bytes();
        out.extend_from_slice(&bytes[..width.div_ceil(8) as usize]);
        next += length;
        written = next;
    }
    put_packed(out, &values[written..], width);
}

/// How many of the first values are `value`.
fn run_length<T: Copy + PartialEq>(values: &[T], value: T) -> usize {
    let groups = values.as_chunks::<GROUP>().0.iter();
    let in_groups = GROUP * groups.take_while(|&&group| group == [value; GROUP]).count();
    let rest = values[in_groups..].iter();
    in_groups + rest.take_while(|&&other| other == value).count()
}

/// The last group is filled up with zeros, so only the last values of a page may be part of one.
fn put_packed<T: Copy + Into<i64>>(out: &mut Vec<u8>, values: &[T], width: u32) {
    if values.is_empty() {
        return;
    }
    let groups = values.len().div_ceil(GROUP);
    put_header(out, groups << 1 | 1);
    let end = out.len() + groups * width as usize;
    let mut bits = 0u64;
    let mut bit_count = 0;
    for &value in values {
        bits |= value.into().cast_unsigned() << bit_count;
        bit_count += width;
        if bit_count >= u32::BITS {
            out.extend_from_slice(&(bits as u32).to_le_bytes());
            bits >>= u32::BITS;
            bit_count -= u32::BITS;
        }
    }
    out.extend_from_slice(&(bits as u32).to_le_bytes());
    out.resize(end, 0);
}

/// A header is in LEB128. Its lowest bit is 1 before a count of groups, and 0 before the length of a run.
fn put_header(out: &mut Vec<u8>, mut header: usize) {
    while header >= 0x80 {
        out.push(header as u8 | 0x80);
        header >>= 7;
    }
    out.push(header as u8);
}
