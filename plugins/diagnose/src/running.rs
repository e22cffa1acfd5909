//! Decides which piece of work each busy moment of a GPU belongs to.
//!
//! Compute comes before communication, and that before copies. Within a class, the moment goes to the work that has been
//! running longest. So a kernel that starts early and waits for the one before it gets only the time after that one.

use std::collections::VecDeque;

use crate::problem::Culprit;
use crate::steps::Phase;
use crate::work::{ByClass, Owner, WorkClass};

/// Work that keeps the GPU busy, yet wastes some of that time.
#[derive(Clone, Copy)]
pub struct Waste {
    pub culprit: Culprit,
    pub recoverable_share: f64,
}

/// Work that has begun.
#[derive(Clone, Copy)]
pub struct Begun {
    pub end: u64,
    pub owner: Owner,
    pub phase: Option<Phase>,
}

/// The work of one class that will get any time, in order of both start and end.
#[derive(Default)]
struct Queue {
    /// It is kept apart, because most often it is all there is.
    first: Option<Begun>,
    rest: VecDeque<Begun>,
}

#[derive(Default)]
pub struct Running {
    queues: [Queue; 3],
    busy_until: ByClass,
}

impl Running {
    /// Work must come in order of start.
    #[inline(always)]
    pub fn add(&mut self, class: WorkClass, work: Begun) {
        // Work that ends before earlier work of its class does is hidden for all of its time.
        if work.end <= self.busy_until[class] {
            return;
        }
        self.busy_until[class] = work.end;
        let queue = &mut self.queues[class as usize];
        match queue.first {
            None => queue.first = Some(work),
            Some(_) => queue.rest.push_back(work),
        }
    }

    pub fn busy_until(&self, class: WorkClass) -> u64 {
        self.busy_until[class]
    }

    /// Whether any communication or copy may have time left.
    pub fn has_transfers(&self) -> bool {
        let has_work = |class: WorkClass| self.queues[class as usize].first.is_some();
        has_work(WorkClass::Communication) || has_work(WorkClass::Copy)
    }

    pub fn end_of_all_work(&self) -> u64 {
        self.busy_until.0.into_iter().max().unwrap_or(0)
    }

    /// The work of a class that has the moment `time`, if any. Times must not go back.
    #[inline(always)]
    pub fn at(&mut self, class: WorkClass, time: u64) -> Option<&Begun> {
        let queue = &mut self.queues[class as usize];
        while queue.first.as_ref().is_some_and(|work| work.end <= time) {
            queue.first = queue.rest.pop_front();
        }
        queue.first.as_ref()
    }
}
