//! One thing on a timeline, and the track that it lies on.

use std::rc::Rc;

use crate::doubt::{ByDoubt, Doubt};
use crate::gpu::ExplainedGap;
use crate::places::{NameId, Place};
use crate::problem::{Problem, Reason};
use crate::work::{Task, Work, WorkClass, WorkSort};

/// In the order in which they are shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Track {
    Thread(u32),
    Idle { gpu: u32 },
    Stream { gpu: u32, number: u32, id: u64 },
}

#[derive(Clone)]
pub struct Slice {
    pub start: u64,
    pub end: u64,
    pub track: Track,
    pub content: Content,
}

#[derive(Clone)]
pub enum Content {
    Range(Rc<str>),
    Call {
        name: Rc<str>,
        line: Option<Rc<str>>,
    },
    Work(WorkSlice),
    Gap(GapSlice),
    /// Short neighbours on one track, for which there was no room.
    Many(Many),
}

#[derive(Clone, Copy)]
pub struct Launch {
    pub thread: u32,
    pub time: u64,
    pub function: Option<NameId>,
}

#[derive(Clone, Copy)]
pub struct WorkSlice {
    pub class: WorkClass,
    pub task: Task,
    pub is_to_host: bool,
    pub place: Place,
    pub launch: Option<Launch>,
}

#[derive(Clone, Copy)]
pub struct GapSlice {
    reason: Reason,
    /// The problem that its time is charged to, which may be an earlier sync.
    problem: Option<Problem>,
    is_doubtful: ByDoubt<bool>,
    pub place: Place,
}

#[derive(Clone, Copy)]
pub struct Many {
    pub count: u64,
    /// The sum of their durations.
    pub ns: u64,
    /// Among gaps, the longest.
    pub longest_gap: Option<(u64, GapSlice)>,
}

impl GapSlice {
    /// Its reason and its problem, in a run with this doubt.
    pub fn verdict(&self, doubt: Option<Doubt>) -> (Reason, Option<Problem>) {
        match doubt {
            Some(doubt) if self.is_doubtful[doubt] => (doubt.reason(), None),
            _ => (self.reason, self.problem),
        }
    }
}

impl Slice {
    pub fn of_work(work: &Work) -> Slice {
        let launch = work.launch_time().map(|time| Launch {
            thread: work.origin.launch_thread,
            time,
            function: work.call.function,
        });
        Slice {
            start: work.start,
            end: work.end,
            track: Track::Stream {
                gpu: work.origin.device_index,
                number: work.stream_number,
                id: work.stream,
            },
            content: Content::Work(WorkSlice {
                class: work.class,
                task: work.owner().task,
                is_to_host: work.sort == WorkSort::ToHost,
                place: Place {
                    path: work.path,
                    line: work.call.place.line,
                },
                launch,
            }),
        }
    }

    /// `next` is the work that ended the gap.
    pub fn of_gap(next: &Work, explained: &ExplainedGap) -> Slice {
        let ExplainedGap { gap, culprit, .. } = explained;
        let mut is_doubtful = ByDoubt::default();
        for doubt in Doubt::ALL {
            is_doubtful[doubt] = gap.is_mostly_doubtful(doubt);
        }
        let blamed_place = culprit
            .map(|culprit| culprit.call.place)
            .unwrap_or_default();
        Slice {
            start: gap.start,
            end: gap.start + gap.ns,
            track: Track::Idle {
                gpu: next.origin.device_index,
            },
            content: Content::Gap(GapSlice {
                reason: gap.reason,
                problem: culprit.map(|culprit| culprit.problem),
                is_doubtful,
                place: Place {
                    path: blamed_place.path,
                    line: blamed_place.line.or(gap.after.place.line),
                },
            }),
        }
    }

    pub fn ns(&self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    /// Becomes one slice that stands for itself and for `next`, which begins no earlier.
    pub fn absorb(&mut self, next: &Slice) {
        let (one, other) = (self.as_many(), next.as_many());
        let gaps = one.longest_gap.into_iter().chain(other.longest_gap);
        self.end = self.end.max(next.end);
        self.content = Content::Many(Many {
            count: one.count + other.count,
            ns: one.ns.saturating_add(other.ns),
            longest_gap: gaps.max_by_key(|(ns, _)| *ns),
        });
    }

    fn as_many(&self) -> Many {
        let longest_gap = match self.content {
            Content::Many(many) => return many,
            Content::Gap(gap) => Some((self.ns(), gap)),
            _ => None,
        };
        Many {
            count: 1,
            ns: self.ns(),
            longest_gap,
        }
    }
}
