//! How long the GPU works during each steady step, with overlap counted once.
//!
//! All of a process's work counts, whichever step launched it. So where one step's upload hides behind
//! another's kernel, the time is still no longer than the step.

use std::collections::{BTreeMap, VecDeque};

use cuhost_sdk::events::Step;
use cuhost_sdk::prelude::*;
use cuhost_sdk::{GpuOrder, GpuWork, Timed};

use crate::process::MAX_LOOPS;

/// Steps pile up only where a filter has taken away their work.
const MAX_OPEN_STEPS: usize = 1 << 20;

/// The median busy time, by process and loop.
pub type Medians = BTreeMap<(u64, u32), u64>;

#[derive(Clone)]
struct OpenStep {
    from: u64,
    to: u64,
    loop_number: u32,
    busy_ns: u64,
}

/// One process's work, swept in order of time.
#[derive(Clone, Default)]
struct Sweep {
    covered_until: u64,
    open: VecDeque<OpenStep>,
    by_loop: BTreeMap<u32, Durations>,
}

impl Sweep {
    fn add(&mut self, in_order: &[Timed<()>]) {
        for work in in_order {
            let start = work.start.max(self.covered_until);
            if start >= work.end {
                continue;
            }
            self.covered_until = work.end;
            while let Some(step) = self.open.front_mut() {
                step.busy_ns += work.end.min(step.to).saturating_sub(start.max(step.from));
                if step.to > work.end {
                    break;
                }
                self.close_oldest();
            }
        }
    }

    fn close_oldest(&mut self) {
        let Some(step) = self.open.pop_front() else {
            return;
        };
        if self.by_loop.len() >= MAX_LOOPS && !self.by_loop.contains_key(&step.loop_number) {
            let lightest = self.by_loop.iter().min_by_key(|(_, busy)| busy.total());
            if let Some((&number, _)) = lightest {
                self.by_loop.remove(&number);
            }
        }
        let busy = self.by_loop.entry(step.loop_number).or_default();
        busy.add(step.busy_ns);
    }
}

#[derive(Default)]
pub struct BusySteps {
    /// It takes each process for one GPU, and numbers them as `with_work` does.
    order: GpuOrder<()>,
    with_work: Vec<u64>,
    sweeps: BTreeMap<u64, Sweep>,
}

impl BusySteps {
    pub fn has_work(&self) -> bool {
        !self.with_work.is_empty()
    }

    pub fn add_step(&mut self, step: Step, loop_number: u32) {
        let sweep = self.sweeps.entry(step.process()).or_default();
        if sweep.open.len() >= MAX_OPEN_STEPS {
            sweep.close_oldest();
        }
        sweep.open.push_back(OpenStep {
            from: step.finished().saturating_sub(step.duration()),
            to: step.finished(),
            loop_number,
            busy_ns: 0,
        });
    }

    pub fn add_work<'a>(&mut self, rows: impl Iterator<Item = impl GpuWork<'a>>) {
        let mut rows = rows.peekable();
        while let Some(process) = rows.peek().map(|row| row.process()) {
            let run = std::iter::from_fn(|| rows.next_if(|row| row.process() == process));
            let timed = run.filter_map(|row| {
                Some(Timed {
                    start: row.start()?,
                    end: row.end()?,
                    item: (),
                })
            });
            self.order.extend(process, timed);
            if self.order.gpus() > self.with_work.len() {
                self.with_work.push(process);
            }
        }
    }

    pub fn settle(&mut self, watermark: u64) {
        self.order.release(watermark, |number, work| {
            self.sweeps
                .entry(self.with_work[number])
                .or_default()
                .add(work);
        });
    }

    pub fn medians(&self) -> Medians {
        let mut medians = Medians::new();
        self.order.peek(|number, work| {
            let process = self.with_work[number];
            let mut sweep = self.sweeps.get(&process).cloned().unwrap_or_default();
            sweep.add(work);
            while !sweep.open.is_empty() {
                sweep.close_oldest();
            }
            for (loop_number, busy) in sweep.by_loop {
                medians.insert((process, loop_number), busy.quantile(0.5).unwrap_or(0));
            }
        });
        medians
    }
}
