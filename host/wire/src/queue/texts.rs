//! The host's copy of the texts that one writer has sent.

use std::mem;

use super::writer::MAX_TEXT_ID;
use crate::message::TextPart;
use crate::{MAX_TEXT_BYTES, TextId, Visitor};

/// The most text that one process can make the host hold.
const MAX_HELD_BYTES: usize = 256 << 20;
/// What a text is taken to cost beyond its bytes, so that empty ones count too.
const OVERHEAD_BYTES: usize = 64;

struct Slot<T> {
    text: T,
    cost: usize,
}

/// The texts that an event may refer to.
pub struct Texts<T> {
    /// The text with id N is in slot N - 1.
    slots: Vec<Slot<T>>,
    /// The parts so far of a text that takes several messages.
    unfinished: Vec<u8>,
}

impl<T> Texts<T> {
    pub(super) fn new() -> Self {
        Self {
            slots: Vec::new(),
            unfinished: Vec::new(),
        }
    }

    /// Returns `None` for [`TextId::NONE`], and for an id that was never defined.
    #[inline]
    pub fn get(&self, id: TextId) -> Option<&T> {
        let slot = self.slots.get((id.0 as usize).wrapping_sub(1))?;
        Some(&slot.text)
    }

    /// Takes one part of a text. `held_bytes` is the cost of all of the process's texts. Returns
    /// `None` for a part that is out of order or over a limit.
    pub(super) fn define(
        &mut self,
        part: &TextPart,
        bytes: &[u8],
        held_bytes: &mut usize,
        visitor: &mut impl Visitor<Text = T>,
    ) -> Option<()> {
        let offset = (part.offset & !TextPart::MORE) as usize;
        let is_first = offset == 0;
        let is_last = part.offset & TextPart::MORE == 0;
        let slot = (part.id.0 as usize).checked_sub(1)?;
        if slot >= MAX_TEXT_ID {
            return None;
        }
        if is_first {
            // Ids rise from 1, so one that comes again means that the writer forgot its texts.
            *held_bytes -= self.forget_from(slot);
        }
        let is_next = slot == self.slots.len() && offset == self.unfinished.len();
        if !is_next || offset + bytes.len() > MAX_TEXT_BYTES || *held_bytes > MAX_HELD_BYTES {
            return None;
        }

        *held_bytes += bytes.len();
        // The usual text has one part, and needs no copy here.
        if !(is_first && is_last) {
            self.unfinished.extend_from_slice(bytes);
        }
        if is_last {
            let joined = mem::take(&mut self.unfinished);
            let whole = if is_first { bytes } else { &joined };
            self.slots.push(Slot {
                text: visitor.text(whole),
                cost: whole.len() + OVERHEAD_BYTES,
            });
            *held_bytes += OVERHEAD_BYTES;
        }
        Some(())
    }

    /// Drops any unfinished text and those from `first_slot` on, and returns what they cost.
    fn forget_from(&mut self, first_slot: usize) -> usize {
        let mut cost = mem::take(&mut self.unfinished).len();
        for slot in self.slots.drain(first_slot.min(self.slots.len())..) {
            cost += slot.cost;
        }
        cost
    }

    pub(super) fn cost(&self) -> usize {
        let finished: usize = self.slots.iter().map(|slot| slot.cost).sum();
        finished + self.unfinished.len()
    }
}
