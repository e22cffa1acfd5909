//! The changes that plugins ask for: windows that open and close, and probes that run for a while.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use cuhost_events::control::{Change, Order, Probe};

use super::RunState;

const MAX_WAITING: usize = 64;

/// Each window starts every plugin anew and writes a report, so plugins open one no more often than this.
const WINDOW_PERIOD_NS: u64 = 1_000_000_000;

struct TimedOrder {
    order: Order,
    due: u64,
}

#[derive(Default)]
pub struct Orders {
    /// In the order in which they are due.
    waiting: VecDeque<TimedOrder>,
    next_window_at: u64,
    /// The probes that are on, and when each goes off.
    probes: BTreeMap<Probe, u64>,
}

fn after(now: u64, wait: Duration) -> u64 {
    now.saturating_add(wait.as_nanos().try_into().unwrap_or(u64::MAX))
}

impl Orders {
    pub fn is_on(&self, probe: Probe) -> bool {
        self.probes.contains_key(&probe)
    }

    /// Takes the new orders, and carries out those that are due.
    pub fn follow(&mut self, run: &mut RunState) {
        while let Some(order) = run.out.next_order() {
            self.add(order, run.out.now());
        }
        while let Some(first) = self.waiting.front()
            && self.is_ready(first, run)
        {
            let TimedOrder { order, .. } = self.waiting.pop_front().expect("it has a first");
            match order.change {
                Change::OpenWindow { .. } => self.open_window(&order, run),
                Change::CloseWindow { .. } => close_window(&order, run),
                Change::StartProbe { probe, duration } => {
                    self.start_probe(&order, probe, duration, run);
                }
            }
        }

        let now = run.out.now();
        self.probes
            .retain(|_, until| now < *until && run.windows.is_open());
    }

    fn add(&mut self, order: Order, now: u64) {
        let wait = match order.change {
            Change::OpenWindow { after } | Change::CloseWindow { after } => after,
            Change::StartProbe { .. } => Duration::ZERO,
        };
        if self.waiting.len() == MAX_WAITING {
            return order.receipt.refuse("too many requests wait");
        }
        let due = after(now, wait);
        let place = self.waiting.partition_point(|other| other.due <= due);
        self.waiting.insert(place, TimedOrder { order, due });
    }

    /// A window opens only once the one before it has all its events.
    fn is_ready(&self, timed: &TimedOrder, run: &RunState) -> bool {
        let now = run.out.now();
        let opens = matches!(timed.order.change, Change::OpenWindow { .. });
        let is_too_soon = run.windows.is_closing() || now < self.next_window_at;
        let must_wait = opens && is_too_soon && !run.windows.is_open();
        timed.due <= now && !must_wait
    }

    fn open_window(&mut self, order: &Order, run: &mut RunState) {
        if run.windows.is_open() || run.windows.is_opening() {
            return order.receipt.refuse("a window is already open");
        }
        let now = run.out.now();
        self.next_window_at = now + WINDOW_PERIOD_NS;
        run.windows.begin_opening(&mut run.out);
        order.receipt.done();
    }

    fn start_probe(&mut self, order: &Order, probe: Probe, duration: Duration, run: &mut RunState) {
        if !run.plan.switches(probe) {
            return order.receipt.answer("on throughout the run");
        }
        if probe == Probe::Stacks && run.plan.options.no_stack_probe {
            return order.receipt.refuse("--no-stacks was given");
        }
        if !run.windows.is_open() {
            return order.receipt.refuse("no window is open");
        }
        let now = run.out.now();
        if !self.is_on(probe) {
            // The app is slower meanwhile, and whoever reads the report or the recording must know.
            let name = probe.name();
            let seconds = now as f64 / 1e9;
            let mut text = format!(
                "a plugin turned the probe `{name}` on at {seconds:.1} s, for {duration:?}"
            );
            if probe == Probe::Calls {
                text += ". CUDA calls stay slower after it, since their callbacks can't be turned off safely";
            }
            run.out.notice(None, &text);
        }
        let until = self.probes.entry(probe).or_default();
        *until = after(now, duration).max(*until);
        order.receipt.done();
    }
}

fn close_window(order: &Order, run: &mut RunState) {
    if !run.windows.is_open() {
        return order.receipt.refuse("no window is open");
    }
    run.windows.close(run.out.now());
    order.receipt.done();
}
