//! Capture windows: the stretches of a run whose events are kept.

use cuhost_events::enums::coverage_state;
use cuhost_events::kinds::window;

use crate::output::Output;
use crate::plan::Plan;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Open,
    /// Closed, with the window's last events still on their way.
    Closing,
    Closed,
}

#[derive(Clone)]
pub struct Windows<'a> {
    plan: &'a Plan,
    phase: Phase,
    /// How many have opened.
    count: u32,
    opened: u64,
    /// `u64::MAX` while open.
    closed: u64,
    /// When `--delay` ends.
    opens_at: Option<u64>,
    /// The processes whose own triggers hold the window open.
    holders: Vec<u64>,
    triggered: u32,
}

impl<'a> Windows<'a> {
    pub fn new(plan: &'a Plan, out: &mut Output) -> Self {
        let options = &plan.options;
        let opens_at = options
            .delay
            .map(|delay| out.now() + delay.as_nanos() as u64);
        let mut windows = Windows {
            plan,
            phase: Phase::Closed,
            count: 0,
            opened: 0,
            closed: 0,
            opens_at,
            holders: Vec::new(),
            triggered: 0,
        };
        if options.starts_closed() {
            windows.cover(0, coverage_state::STOPPED, out);
        } else if options.duration.is_some() {
            windows.open(out.now(), out);
        } else {
            (windows.phase, windows.count, windows.closed) = (Phase::Open, 1, u64::MAX);
        }
        windows
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    pub fn closed_at(&self) -> u64 {
        self.closed
    }

    #[inline]
    pub fn contains(&self, time: u64) -> bool {
        self.overlaps(time, time)
    }

    #[inline]
    pub fn overlaps(&self, start: u64, end: u64) -> bool {
        self.phase != Phase::Closed && start <= self.closed && end >= self.opened
    }

    /// Whether the app's triggers may open another window.
    pub fn triggers_armed(&self) -> bool {
        self.plan.options.capture_range.is_some()
            && self
                .plan
                .options
                .capture_repeat
                .is_none_or(|most| self.triggered < most)
    }

    pub fn open(&mut self, time: u64, out: &mut Output) {
        if self.phase == Phase::Open {
            return;
        }
        self.finish_closing(out);
        out.send();
        (self.phase, self.opened, self.closed, self.opens_at) = (Phase::Open, time, u64::MAX, None);
        self.count += 1;
        self.mark(time, true, out);
        self.cover(time, coverage_state::COLLECTING, out);
    }

    pub fn close(&mut self, time: u64) {
        if self.phase == Phase::Open {
            (self.phase, self.closed) = (Phase::Closing, time.max(self.opened));
            self.holders.clear();
        }
    }

    /// Ends a closing window, whose events have all come.
    pub fn finish_closing(&mut self, out: &mut Output) {
        if self.phase == Phase::Closing {
            self.phase = Phase::Closed;
            self.cover(self.closed, coverage_state::STOPPED, out);
            self.mark(self.closed, false, out);
            out.send_up_to(self.closed);
        }
    }

    /// The first process to start opens the window, and the last of those that started closes it.
    pub fn trigger(&mut self, process: u64, start: bool, time: u64, out: &mut Output) {
        if self.plan.options.capture_range.is_none() {
            return;
        }
        if start {
            if self.phase != Phase::Open && self.triggers_armed() {
                self.triggered += 1;
                self.open(time, out);
            }
            if self.phase == Phase::Open && !self.holders.contains(&process) {
                self.holders.push(process);
            }
        } else if !self.release(process, time) {
            self.close(time);
        }
    }

    /// Lets go of a process's hold on the window, and says whether it had one.
    pub fn release(&mut self, process: u64, time: u64) -> bool {
        let Some(place) = self.holders.iter().position(|&holder| holder == process) else {
            return false;
        };
        self.holders.swap_remove(place);
        if self.holders.is_empty() {
            self.close(time);
        }
        true
    }

    /// Applies `--delay` and `--duration`.
    pub fn follow_timers(&mut self, out: &mut Output) {
        let now = out.now();
        if self.opens_at.is_some_and(|time| now >= time) {
            self.open(now, out);
        }
        if self
            .plan
            .options
            .duration
            .is_some_and(|most| now.saturating_sub(self.opened) >= most.as_nanos() as u64)
        {
            self.close(now);
        }
    }

    fn mark(&self, time: u64, open: bool, out: &mut Output) {
        out.row(window::KIND)
            .set(window::TIME, time)
            .set(window::INDEX, self.count)
            .set(window::OPEN, open.into());
    }

    fn cover(&self, time: u64, state: u32, out: &mut Output) {
        self.plan
            .subscribed()
            .for_each(|kind| out.coverage(None, time, kind.name(), state, None));
    }
}
