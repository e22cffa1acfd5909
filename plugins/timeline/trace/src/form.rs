//! A packet that is encoded once, and then filled in for each event that is like it.
//!
//! Every step of a program makes the same events again. They differ only in their times and arrows, and in the name of
//! their range where that has a counter.

use std::ops::{Range, RangeInclusive};

use prost::Message;

use crate::proto::{Trace, TracePacket};

/// The bits of a number that each byte of its varint holds. The other bit says that more bytes follow.
const VARINT_BITS: usize = 7;
const VARINT_MASK: u8 = 0x7f;

/// What varies between the packets of one form.
#[derive(Clone, Copy, Debug)]
pub struct Blanks {
    pub time: u64,
    /// The id of an arrow that begins or ends at the event, which has eight bytes whatever its value.
    pub arrow: Option<u64>,
    /// The number of the string that names the event's range.
    pub range: Option<u64>,
}

pub struct Form {
    /// A trace of one packet.
    bytes: Vec<u8>,
    time: VarintPlace,
    arrow_place: Option<usize>,
    range: Option<VarintPlace>,
}

/// Where a packet has a number.
struct VarintPlace {
    bytes: Range<usize>,
    /// The numbers whose varints are that long.
    fitting: RangeInclusive<u64>,
}

#[inline(always)]
pub fn varint_bytes(number: u64) -> usize {
    (number | 1).ilog2() as usize / VARINT_BITS + 1
}

impl VarintPlace {
    fn new(start: usize, number: u64) -> VarintPlace {
        let length = varint_bytes(number);
        let highest = u64::MAX >> (u64::BITS as usize).saturating_sub(VARINT_BITS * length);
        let lowest = match length {
            1 => 0,
            _ => 1 << (VARINT_BITS * (length - 1)),
        };
        VarintPlace {
            bytes: start..start + length,
            fitting: lowest..=highest,
        }
    }

    #[inline(always)]
    fn fill_in(&self, mut number: u64, packet: &mut [u8]) {
        for byte in &mut packet[self.bytes.clone()] {
            *byte = (*byte & !VARINT_MASK) | (number as u8 & VARINT_MASK);
            number >>= VARINT_BITS;
        }
    }
}

impl Form {
    /// The blanks are where the encoding changes with their lowest bits.
    pub fn new(blanks: Blanks, packet_of: impl Fn(Blanks) -> TracePacket) -> Form {
        let encode = |blanks| {
            let packet = vec![packet_of(blanks)];
            Trace { packet }.encode_to_vec()
        };
        let bytes = encode(blanks);
        let first_change = |changed| {
            let mut pairs = bytes.iter().zip(encode(changed));
            let place = pairs.position(|(&old, new)| old != new);
            place.expect("a packet has each of its blanks")
        };
        let time = blanks.time ^ 1;
        let time = VarintPlace::new(first_change(Blanks { time, ..blanks }), blanks.time);
        let arrow_place = blanks.arrow.map(|arrow| {
            let arrow = Some(arrow ^ 1);
            first_change(Blanks { arrow, ..blanks })
        });
        let range = blanks.range.map(|number| {
            let range = Some(number ^ 1);
            VarintPlace::new(first_change(Blanks { range, ..blanks }), number)
        });
        Form {
            bytes,
            time,
            arrow_place,
            range,
        }
    }

    #[inline(always)]
    pub fn fits(&self, blanks: Blanks) -> bool {
        let range_fits = match (&self.range, blanks.range) {
            (Some(place), Some(number)) => place.fitting.contains(&number),
            (place, number) => place.is_none() && number.is_none(),
        };
        range_fits
            && self.time.fitting.contains(&blanks.time)
            && self.arrow_place.is_some() == blanks.arrow.is_some()
    }

    /// Appends the packet. The blanks must [fit](Self::fits).
    #[inline(always)]
    pub fn fill_in(&self, blanks: Blanks, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(&self.bytes);
        let packet = &mut out[start..];
        self.time.fill_in(blanks.time, packet);
        if let (Some(place), Some(arrow)) = (self.arrow_place, blanks.arrow) {
            packet[place..][..size_of::<u64>()].copy_from_slice(&arrow.to_le_bytes());
        }
        if let (Some(place), Some(number)) = (&self.range, blanks.range) {
            place.fill_in(number, packet);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::proto::{DebugAnnotation, TrackEvent};

    /// Times of every length, and numbers of one and two bytes.
    fn any_blanks() -> impl Strategy<Value = Blanks> {
        let time = (any::<u64>(), 0..64u32).prop_map(|(time, shift)| time >> shift);
        let parts = (time, any::<Option<u64>>(), prop::option::of(0..300u64));
        parts.prop_map(|(time, arrow, range)| Blanks { time, arrow, range })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_filled_form_is_what_the_library_encodes(first in any_blanks(), others in prop::collection::vec(any_blanks(), 60), track_uuid: u64) {
            let packet_of = |blanks: Blanks| TracePacket {
                timestamp: Some(blanks.time),
                track_event: Some(TrackEvent {
                    track_uuid,
                    flow_ids: blanks.arrow,
                    debug_annotations: vec![DebugAnnotation { string_value_iid: blanks.range, ..DebugAnnotation::default() }],
                    ..TrackEvent::default()
                }),
                sequence_flags: 2,
                ..TracePacket::default()
            };
            let form = Form::new(first, packet_of);
            prop_assert!(form.fits(first));
            for blanks in others.into_iter().filter(|&blanks| form.fits(blanks)) {
                let mut filled = Vec::new();
                form.fill_in(blanks, &mut filled);
                prop_assert_eq!(filled, Trace { packet: vec![packet_of(blanks)] }.encode_to_vec());
            }
        }
    }
}
