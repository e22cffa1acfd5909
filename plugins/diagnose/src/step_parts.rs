//! The table `step_parts`: where the mean step's time goes, in parts that sum to it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use cuhost_sdk::prelude::*;
use cuhost_sdk::{KernelClass, short_kernel_names};

use crate::ledger::Ledger;
use crate::places::{NameId, Places};
use crate::problem::{Problem, Reason};
use crate::wording;
use crate::work::Task;

/// At most this many kernels get a row of their own.
const MOST_NAMED_KERNELS: usize = 6;

/// A kernel of no known class gets a row if it does one part in this many of the work.
const NAMED_KERNEL_DIVISOR: u64 = 20;

/// The time that a table of a step divides.
pub struct StepTime {
    /// The steady steps or, with no loop, the span of the GPU's work.
    pub ledger: Ledger,
    /// How many steps that is. With no loop it is one.
    pub steps: u64,
    /// The rank whose GPU this is.
    pub rank: Option<u32>,
}

impl StepTime {
    pub fn columns() -> [Column; 2] {
        [
            Column::measure("step_ns", Unit::Nanoseconds),
            Column::measure("share", Unit::Ratio),
        ]
    }

    /// The cells of those columns for a part's total time.
    pub fn cells(&self, total_ns: u64) -> [Cell; 2] {
        let step_ns = (total_ns + self.steps / 2) / self.steps;
        cells![step_ns, total_ns as f64 / self.ledger.span_ns() as f64]
    }
}

/// Total times by the name of their row.
#[derive(Default)]
pub struct Parts(BTreeMap<String, u64>);

impl Parts {
    pub fn add(&mut self, name: &str, ns: u64) {
        if ns > 0 {
            *self.0.entry(name.to_string()).or_default() += ns;
        }
    }

    pub fn longest_first(self) -> Vec<(String, u64)> {
        let mut parts = Vec::from_iter(self.0);
        parts.sort_by_key(|(_, ns)| Reverse(*ns));
        parts
    }
}

pub fn add_table(report: &mut Report, time: &StepTime, places: &Places) {
    let [step_ns, share] = StepTime::columns();
    let rank = Column::label("rank").detail();
    let columns = [
        Column::key("kind"),
        Column::key("part"),
        step_ns,
        share,
        rank,
    ];
    let table = report.table("step_parts", columns);
    let kinds = [
        ("work", work_parts(&time.ledger, places)),
        ("idle", idle_parts(&time.ledger)),
    ];
    for (kind, parts) in kinds {
        for (name, ns) in parts.longest_first() {
            let [step_ns, share] = time.cells(ns);
            table.row(cells![kind, name, step_ns, share, time.rank]);
        }
    }
    table.chart(ChartStyle::Bar, "part", &["step_ns"]);
}

struct KernelTime<'a> {
    name: &'a str,
    class: &'a str,
    ns: u64,
}

impl KernelTime<'_> {
    fn is_unclassified(&self) -> bool {
        self.class == KernelClass::Other.name()
    }
}

fn work_parts(ledger: &Ledger, places: &Places) -> Parts {
    let mut parts = Parts::default();
    let mut kernel_ns = BTreeMap::<Option<NameId>, u64>::new();
    for (owner, &ns) in ledger.busy_by_owner.iter() {
        match owner.task {
            Task::Kernel(name) => *kernel_ns.entry(name).or_default() += ns,
            Task::HostCopy => parts.add("copy to or from the host", ns),
            Task::DeviceCopy => parts.add(KernelClass::Copy.name(), ns),
            Task::PeerCopy => parts.add(KernelClass::Communication.name(), ns),
        }
    }

    let mut kernels = Vec::new();
    for (id, ns) in kernel_ns {
        let name = places.kernels.text(id).unwrap_or_default();
        let class = places.class_of(id);
        kernels.push(KernelTime { name, class, ns });
    }
    kernels.sort_by_key(|kernel| Reverse(kernel.ns));
    add_kernels(&mut parts, &kernels);
    parts
}

/// Adds kernels by class, or by name where classes would say little. `kernels` has the longest first.
fn add_kernels(parts: &mut Parts, kernels: &[KernelTime]) {
    let total_ns: u64 = kernels.iter().map(|kernel| kernel.ns).sum();
    let unclassified = kernels.iter().filter(|kernel| kernel.is_unclassified());
    let unclassified_ns: u64 = unclassified.map(|kernel| kernel.ns).sum();
    // These are the user's own kernels, whose names mean more to them than a class that a word in one suggests.
    let is_mostly_unclassified = unclassified_ns > total_ns / 2;

    let mut named = Vec::new();
    for kernel in kernels {
        let stands_out = kernel.is_unclassified() && kernel.ns >= total_ns / NAMED_KERNEL_DIVISOR;
        let deserves_row = (is_mostly_unclassified || stands_out) && !kernel.name.is_empty();
        if deserves_row && named.len() < MOST_NAMED_KERNELS {
            named.push(kernel);
        } else {
            parts.add(kernel.class, kernel.ns);
        }
    }

    let names = Vec::from_iter(named.iter().map(|kernel| kernel.name));
    for (kernel, short_name) in named.iter().zip(short_kernel_names(&names)) {
        parts.add(&short_name, kernel.ns);
    }
}

fn idle_parts(ledger: &Ledger) -> Parts {
    let mut parts = Parts::default();
    for (reason, idle) in ledger.idle.by_reason() {
        let name = match reason {
            Reason::Problem(Problem::LaunchBound) if ledger.launch_pace.launches_block() => {
                wording::of(Problem::BlockingLaunches).idle_part
            }
            _ => idle_part(reason),
        };
        parts.add(name, idle.ns);
    }
    parts
}

/// What idle time with this reason is called.
pub fn idle_part(reason: Reason) -> &'static str {
    match reason {
        Reason::Problem(problem) => wording::of(problem).idle_part,
        Reason::Turnaround => "between queued kernels",
        Reason::GraphLaunch => "inside a graph's launch",
        Reason::OtherProcesses => "taken by other processes",
        Reason::UnseenWork => "unknown: may be unseen work",
        Reason::Unknown => "unexplained",
    }
}
