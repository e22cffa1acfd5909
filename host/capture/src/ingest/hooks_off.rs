//! The Python hooks that are off or missing in one process.
//!
//! Most fail as PyTorch is imported, when nobody knows yet whether the process will use the GPU. If
//! it does, its work lacks ranges, which is a blind spot. If it doesn't, nothing is missing.

use cuhost_events::enums::blindness;

use super::Output;

/// There are fewer hooks than this, so more can only be damage.
const MAX_TEXTS: usize = 16;

#[derive(Default)]
pub struct HooksOff {
    texts: Vec<String>,
    /// How many of them have been stated.
    stated: usize,
}

impl HooksOff {
    pub fn add(&mut self, text: &str) {
        let is_new = !self.texts.iter().any(|known| known == text);
        if is_new && self.texts.len() < MAX_TEXTS {
            self.texts.push(text.into());
        }
    }

    /// Call this once the process has launched work.
    pub fn state_as_blind_spot(&mut self, process: u64, out: &mut Output) {
        if self.stated < self.texts.len() {
            self.stated = self.texts.len();
            // A later row takes the place of an earlier one, so it tells of them all.
            let text = self.texts.join("; ");
            out.blind_spot(Some(process), "hook_off", blindness::UNJOINED, &text);
        }
    }

    /// Call this as the process ends.
    pub fn note_the_unstated(&self, process: u64, out: &mut Output) {
        for text in &self.texts[self.stated..] {
            out.notice(Some(process), text);
        }
    }
}
