//! The table `timeline`: what the threads and streams did in a typical step and in the worst ones.
//!
//! A step's row comes before its events, and gives its duration. So each process [chooses](choice) its stretches first,
//! and then keeps only the slices that fall into one. Which process is worth showing is known only at the end, so all
//! are followed, in room that they share. A stretch that outgrows its room is [thinned](stretch).

mod choice;
mod slice;
mod stretch;
mod table;

use std::collections::BTreeMap;
use std::rc::Rc;

use cuhost_sdk::prelude::*;
use rustc_hash::FxHashMap;

use crate::gpu::ExplainedGap;
use crate::work::Work;
use choice::Choice;
use slice::{Content, Slice, Track};
pub use table::Shown;

/// The processes of a run share this many slices, within these bounds for each.
const SLICES_OF_RUN: usize = 1 << 20;
const MOST_SLICES: usize = 40_000;
const FEWEST_SLICES: usize = 256;

/// Further threads and streams go by their numbers or ids.
const MOST_TRACK_NAMES: usize = 1 << 14;

const MOST_TEXTS: usize = 1 << 16;

/// Longer names are cut, so that the table stays within the host's limit on a report.
const LONGEST_NAME: usize = 100;

#[derive(Default)]
pub struct Timeline {
    /// By process id.
    choices: BTreeMap<u64, Choice>,
    /// By process and thread.
    thread_names: FxHashMap<(u64, u64), Rc<str>>,
    /// By stream id.
    stream_names: FxHashMap<u64, Rc<str>>,
    /// By stable id. It is emptied when it is full, as in a run that numbers its ranges.
    texts: FxHashMap<u32, Rc<str>>,
}

impl Timeline {
    /// Takes a batch's steps, ranges and calls. Its work comes later and in order, through [`Timeline::add_work`].
    pub fn read(&mut self, batch: &Batch) {
        self.learn_names(batch);
        for step in batch.steps() {
            let choice = self.choices.entry(step.process()).or_default();
            choice.consider(step);
        }
        for range in batch.ranges() {
            let slice = Slice {
                start: range.start(),
                end: range.end(),
                track: Track::Thread(range.thread()),
                content: Content::Range(self.text(range.name())),
            };
            self.add(range.process(), slice);
        }
        for call in batch.api_calls() {
            let Some(end) = call.end() else {
                continue;
            };
            let name = self.text(call.name());
            let line = call.line().map(|line| self.text(line));
            let slice = Slice {
                start: call.start(),
                end,
                track: Track::Thread(call.thread()),
                content: Content::Call { name, line },
            };
            self.add(call.process(), slice);
        }
    }

    /// `next` is the work that ended the gap.
    pub fn add_gap(&mut self, next: &Work, gap: &ExplainedGap) {
        self.add(next.origin.process, Slice::of_gap(next, gap));
    }

    pub fn add_work(&mut self, work: &Work) {
        self.add(work.origin.process, Slice::of_work(work));
    }

    fn add(&mut self, process: u64, slice: Slice) {
        let share = SLICES_OF_RUN / self.choices.len().next_power_of_two();
        let room = share.clamp(FEWEST_SLICES, MOST_SLICES);
        self.choices.entry(process).or_default().add(slice, room);
    }

    fn learn_names(&mut self, batch: &Batch) {
        for named in batch.resource_names() {
            if self.thread_names.len() + self.stream_names.len() >= MOST_TRACK_NAMES {
                return;
            }
            let name = self.text(named.name());
            if let Some(stream) = named.stream() {
                self.stream_names.insert(stream, name);
            } else if named.object() == "thread" {
                let thread = (named.process(), named.handle());
                self.thread_names.insert(thread, name);
            }
        }
    }

    /// A name that outlasts its batch.
    fn text(&mut self, text: Text) -> Rc<str> {
        if self.texts.len() >= MOST_TEXTS {
            self.texts.clear();
        }
        let copy = || Rc::from(cut(&text));
        match text.stable_id() {
            Some(id) => self.texts.entry(id).or_insert_with(copy).clone(),
            None => copy(),
        }
    }
}

/// Keeps both ends of a long name, since a path is told by its end and a function by its start.
fn cut(name: &str) -> String {
    if name.len() <= LONGEST_NAME {
        return name.to_owned();
    }
    let head = name.floor_char_boundary(LONGEST_NAME / 2);
    let tail = name.ceil_char_boundary(name.len() - LONGEST_NAME / 2);
    format!("{}…{}", &name[..head], &name[tail..])
}
