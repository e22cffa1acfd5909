//! Groups what was blamed in steady state into findings, and words them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use cuhost_sdk::prelude::*;

use crate::host::LONG_GAP_NS;
use crate::ledger::{Call, Ledger, Problem, Site, Tally};
use crate::places::{Name, Nest, Place, Places};

/// Fewer occurrences are not a loop.
const FEWEST_IN_LOOP: u64 = 5;
const MOST_OF_A_KIND: usize = 3;

struct Wording {
    code: &'static str,
    claim: &'static str,
    remedy: &'static str,
}

fn wording(problem: Problem) -> Wording {
    let (code, claim, remedy) = match problem {
        Problem::LaunchBound => (
            "launch_bound",
            "The code is launch-bound: the GPU finishes kernels faster than the host launches them",
            "Replay the launches as a CUDA graph (torch.compile with mode=\"reduce-overhead\"), fuse small kernels, \
             or raise the batch size.",
        ),
        Problem::ShortGraphs => (
            "short_graphs",
            "The GPU finishes graphs faster than the host launches them",
            "Capture more of the step in each graph, or do less on the host between launches. Tracing each node \
             slows graph launches, so confirm this with --graphs graph.",
        ),
        Problem::HostGap => (
            "host_gap",
            "The GPU waits while the host is busy outside CUDA",
            "Look at the code between the two calls: move it to another thread, or out of the loop. In PyTorch, \
             --pytorch and --python-lines narrow it down.",
        ),
        Problem::SyncInLoop => (
            "sync_in_loop",
            "A sync in a loop lets the GPU's queue run empty",
            "Keep results on the GPU and read them less often (.item(), .cpu(), print and `if tensor` all wait), \
             or wait on an event from the step before.",
        ),
        Problem::PageableCopy => (
            "pageable_copy",
            "Copies of pageable memory block the host and overlap no kernel",
            "Pin the host memory (cudaMallocHost, pin_memory=True), and copy asynchronously (non_blocking=True) \
             on a stream of its own.",
        ),
        Problem::SynchronousCopy => (
            "synchronous_copy",
            "Synchronous copies block the host and overlap no kernel",
            "Use cudaMemcpyAsync on a stream of its own, and wait only where the data is needed.",
        ),
        Problem::AllocationInLoop => (
            "allocation_in_loop",
            "Memory is allocated or freed in a loop",
            "Allocate once and reuse the buffer, or use a pool (cudaMallocAsync). In PyTorch, remove empty_cache() \
             and keep shapes stable.",
        ),
        Problem::ModuleLoadInLoop => (
            "module_load_in_loop",
            "Modules are loaded, or code or graphs are compiled, in a loop",
            "Load, compile or instantiate once and keep the handle. Pad shapes that cause recompilation.",
        ),
        Problem::SmallGrid => (
            "small_grid",
            "A kernel has too few blocks to fill the GPU, and runs alone",
            "Split the work into at least as many blocks as the GPU has SMs, or run other kernels beside it.",
        ),
        Problem::StreamDependency => (
            "stream_dependency",
            "Queued work waits for an event while nothing runs",
            "Find what the event stands for (another GPU, a host function), then drop the wait or queue \
             independent work ahead of it.",
        ),
        Problem::SlowDataloader => (
            "slow_dataloader",
            "The GPU waits for the DataLoader",
            "Raise num_workers, set persistent_workers=True and pin_memory=True, or make each sample cheaper.",
        ),
        Problem::GcPause => (
            "gc_pause",
            "The GPU waits for Python's garbage collector",
            "Call gc.freeze() after set-up, raise gc.set_threshold(), or collect only where the GPU has a long queue.",
        ),
    };
    Wording {
        code,
        claim,
        remedy,
    }
}

/// Sites share a finding where one change would cure them all.
fn group_of(site: &Site) -> (Problem, Name, Place) {
    let Call { kernel, place, .. } = site.call;
    let place = if place.line == 0 {
        place
    } else {
        Place { nest: 0, ..place }
    };
    match site.problem {
        Problem::SmallGrid => (site.problem, kernel, Place::default()),
        Problem::SyncInLoop
        | Problem::PageableCopy
        | Problem::SynchronousCopy
        | Problem::StreamDependency
        | Problem::HostGap => (site.problem, 0, place),
        _ => (site.problem, 0, Place::default()),
    }
}

#[derive(Default)]
struct Group {
    total: Tally,
    calls: Vec<(Call, u64)>,
}

impl Group {
    /// The key that the most recoverable time falls under, with that time.
    fn heaviest<K: Ord + Copy, Keys: IntoIterator<Item = K>>(
        &self,
        keys: impl Fn(&Call) -> Keys,
    ) -> Vec<(K, u64)> {
        let mut weights = BTreeMap::new();
        for (call, weight) in &self.calls {
            keys(call)
                .into_iter()
                .for_each(|key| *weights.entry(key).or_default() += weight);
        }
        let mut weights = Vec::from_iter(weights);
        weights.sort_by_key(|&(_, weight)| Reverse(weight));
        weights
    }

    fn top(&self, key: impl Fn(&Call) -> Name) -> (Name, u64) {
        self.heaviest(|call| [key(call)])[0]
    }

    /// The innermost range that holds nearly all of what the heaviest range holds.
    fn range(&self, places: &Places) -> (Nest, u64) {
        let nests = self.heaviest(|call| places.outwards(call.place.nest));
        let most = nests.first().map_or(0, |(_, weight)| *weight);
        // An inner nest is numbered after those around it.
        let inner = nests
            .into_iter()
            .filter(|(_, weight)| *weight >= most - most / 5)
            .max_by_key(|(nest, _)| *nest);
        inner
            .filter(|(_, weight)| *weight >= self.weight() / 5)
            .unwrap_or_default()
    }

    fn weight(&self) -> u64 {
        self.calls.iter().map(|(_, weight)| weight).sum()
    }
}

pub struct Findings<'a> {
    pub places: &'a Places,
    /// Of all GPUs together.
    pub steady: &'a Ledger,
    pub multiprocessors: u32,
    pub min_share: f64,
}

impl Findings<'_> {
    pub fn add_to(&self, report: &mut Report) {
        let mut groups = BTreeMap::<_, Group>::new();
        for (site, tally) in &self.steady.sites {
            let group = groups.entry(group_of(site)).or_default();
            group.total.add(tally);
            group
                .calls
                .push((site.call, tally.recoverable_ns + tally.occurrences + 1));
        }
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_key(|(_, group)| {
            Reverse((group.total.recoverable_ns, group.total.occurrences))
        });
        let mut shown = BTreeMap::<Problem, usize>::new();
        for ((problem, ..), group) in groups {
            let Some(severity) = self.severity(problem, &group.total) else {
                continue;
            };
            let shown = shown.entry(problem).or_default();
            *shown += 1;
            if *shown <= MOST_OF_A_KIND {
                self.add(report, severity, problem, &group);
            }
        }
    }

    fn share(&self, tally: &Tally) -> f64 {
        tally.recoverable_ns as f64 / self.steady.span().max(1) as f64
    }

    fn severity(&self, problem: Problem, total: &Tally) -> Option<Severity> {
        let repeats = total.occurrences >= FEWEST_IN_LOOP;
        let once_is_enough = matches!(
            problem,
            Problem::HostGap | Problem::GcPause | Problem::SlowDataloader
        );
        if self.share(total) >= self.min_share && (repeats || once_is_enough) {
            return Some(Severity::Warning);
        }
        // A sync costs little while the host is the bottleneck, but it bars graphs and bites once that is cured.
        (problem == Problem::SyncInLoop && repeats).then_some(Severity::Info)
    }

    fn add(&self, report: &mut Report, severity: Severity, problem: Problem, group: &Group) {
        let (places, total, wording) = (self.places, &group.total, wording(problem));
        let (nest, in_range) = group.range(places);
        let (line, at_line) = group.top(|call| call.place.line);
        let (range, line) = (places.range(nest), places.names.text(line));
        let part = |weight: u64| match weight as f64 / group.weight() as f64 {
            0.8.. => String::new(),
            part => format!("{:.0}% of it ", part * 100.0),
        };
        let mut text = wording.claim.to_string();
        text.extend(range.map(|range| format!(", {}in `{range}`", part(in_range))));
        text.extend(line.map(|line| format!(", {}at {line}", part(at_line))));
        text.push('.');

        let finding = report.finding(severity, wording.code, text);
        finding
            .evidence("recoverable_ns", total.recoverable_ns, Unit::Nanoseconds)
            .evidence("share", self.share(total), Unit::Ratio)
            .evidence("occurrences", total.occurrences, Unit::Count)
            .evidence("range", range, Unit::None)
            .evidence("line", line, Unit::None);
        let kernel = places.kernels.text(group.top(|call| call.kernel).0);
        let call = places.names.text(group.top(|call| call.function).0);
        match problem {
            Problem::SmallGrid => finding
                .evidence("kernel", kernel, Unit::None)
                .evidence("blocks", total.blocks, Unit::Count)
                .evidence("multiprocessors", self.multiprocessors, Unit::Count),
            Problem::LaunchBound | Problem::ShortGraphs => {
                let mean_kernel_ns = self.steady.busy_ns[0] / self.steady.kernels.max(1);
                finding
                    .evidence(
                        "mean_wait_ns",
                        total.recoverable_ns / total.occurrences.max(1),
                        Unit::Nanoseconds,
                    )
                    .evidence("mean_kernel_ns", mean_kernel_ns, Unit::Nanoseconds)
            }
            Problem::PageableCopy | Problem::SynchronousCopy => finding
                .evidence("call", call, Unit::None)
                .evidence("bytes", total.bytes, Unit::Bytes),
            Problem::StreamDependency => finding.evidence("kernel", kernel, Unit::None),
            Problem::HostGap => finding,
            _ => finding.evidence("call", call, Unit::None),
        };
        if total.longest.ns >= LONG_GAP_NS
            && !matches!(problem, Problem::LaunchBound | Problem::ShortGraphs)
        {
            finding
                .evidence("longest_gap_ns", total.longest.ns, Unit::Nanoseconds)
                .evidence(
                    "before",
                    describe(places, &total.longest.before),
                    Unit::None,
                )
                .evidence("after", describe(places, &total.longest.after), Unit::None);
        }
        finding.evidence("remedy", wording.remedy, Unit::None);
    }
}

/// Such as ``cuLaunchKernel(tick) in `step` at train.py:12``.
pub fn describe(places: &Places, call: &Call) -> Option<String> {
    let (function, kernel) = (
        places.names.text(call.function),
        places.kernels.text(call.kernel).map(bare_name),
    );
    let mut text = match (function, kernel) {
        (Some(function), Some(kernel)) => format!("{function}({kernel})"),
        _ => function.or(kernel)?.to_string(),
    };
    text.extend(
        places
            .range(call.place.nest)
            .map(|range| format!(" in `{range}`")),
    );
    text.extend(
        places
            .names
            .text(call.place.line)
            .map(|line| format!(" at {line}")),
    );
    Some(text)
}

/// A kernel's name without its return type, namespaces, template arguments and parameters.
fn bare_name(kernel: &str) -> &str {
    let name = kernel.trim_start_matches("void ");
    let name = name.split('<').next().unwrap_or(name);
    let name = name
        .split_once("(anonymous namespace)::")
        .map_or(name, |(_, inner)| inner);
    let name = name.split('(').next().unwrap_or(name);
    name.rsplit("::")
        .next()
        .filter(|name| !name.is_empty())
        .unwrap_or(kernel)
}
