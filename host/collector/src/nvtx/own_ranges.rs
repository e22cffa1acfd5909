//! Ranges of cuhost's own, in the default domain.

use std::borrow::Cow;

use cuhost_wire::SentText;

use super::description::Description;
use super::types::DEFAULT;
use super::{ranges, short_path};
use crate::process::thread::Thread;

#[inline(never)]
pub fn push_range(thread: &mut Thread, name: &[u8]) {
    let name = Some(Cow::Borrowed(name));
    ranges::push(thread, DEFAULT, name.into());
}

/// For a name that comes again and again. The caller keeps `sent` with it.
#[inline]
pub fn push_kept_name(thread: &mut Thread, name: &[u8], sent: &mut SentText) {
    let outbox = thread.outbox.as_mut();
    let pushed = outbox.and_then(|outbox| {
        let collector = outbox.collector;
        if !collector.config.nvtx || collector.nvtx.trigger.is_some() {
            return None;
        }
        let name = outbox.writer.kept_text(sent, name)?;
        short_path::send_push(&mut outbox.writer, &mut thread.ranges.default, name)
    });
    if pushed.is_none() {
        push_range(thread, name);
    }
}

pub fn pop_range(thread: &mut Thread) {
    ranges::pop(thread, DEFAULT, Description::default());
}
