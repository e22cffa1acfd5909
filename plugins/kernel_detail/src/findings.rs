//! Puts problems in words, and says what the measurements could not show.

use cuhost_sdk::prelude::*;

use crate::KernelDetail;
use crate::bound::{Bound, MEMORY_OR_CACHES};
use crate::occupancy::{Limit, WARP_THREADS};
use crate::problems::{Kind, Problem};
use crate::subject::Subject;

/// A kernel with less of all kernels' time gets no note for lacking lines.
const NOTABLE_SHARE: f64 = 0.1;

struct Judged<'a> {
    subject: &'a Subject<'a>,
    problem: Problem,
    /// In each steady step, or in the whole run where it has none.
    saving_ns: f64,
}

impl KernelDetail {
    pub fn add_findings(&self, report: &mut Report, subjects: &[Subject]) {
        let mut judged = Vec::new();
        for subject in subjects {
            judged.extend(Problem::of(subject).map(|problem| Judged {
                subject,
                saving_ns: self.time_of(subject) * problem.saved_share,
                problem,
            }));
        }
        judged.retain(|judged| judged.saving_ns >= 1.0);
        judged.sort_by(|one, other| other.saving_ns.total_cmp(&one.saving_ns));

        let kernels_ns: f64 = subjects.iter().map(|subject| self.time_of(subject)).sum();
        let mut step_ns = match self.steady_steps {
            0 => kernels_ns,
            steps => self.steady_ns / steps as f64,
        };
        let mut first_warned = None;
        for judged in &judged {
            // One very slow kernel must not hide the next, so each is set against what the larger savings leave.
            let is_warning = judged.subject.is_own && judged.saving_ns >= self.min_share * step_ns;
            if is_warning {
                step_ns -= judged.saving_ns;
                first_warned.get_or_insert(judged.subject);
            }
            self.add_problem(report, judged, is_warning);
        }

        self.note_sampling(report);
        for subject in subjects {
            if self.time_of(subject) >= NOTABLE_SHARE * kernels_ns {
                note_lack_of_lines(report, subject);
            }
            if self.time_of(subject) >= self.min_share * step_ns {
                note_need_of_counters(report, subject);
            }
        }
        self.note_graphs(report);
        let is_measured =
            |subject: &&Subject| subject.samples.is_some() || subject.counters.is_some();
        if let Some(subject) = first_warned.or(subjects.iter().find(is_measured)) {
            note_next_tool(report, subject);
        }
    }

    fn time_of(&self, subject: &Subject) -> f64 {
        match self.steady_steps {
            0 => subject.times.total_ns as f64,
            steps => subject.times.steady_ns as f64 / steps as f64,
        }
    }

    fn add_problem(&self, report: &mut Report, judged: &Judged, is_warning: bool) {
        let Judged {
            subject, problem, ..
        } = judged;
        let name = subject.short_name();
        let lines = subject
            .samples
            .map(|samples| samples.heaviest_lines(|line| problem.kind.blame(line)));
        let lines = lines.unwrap_or_default();
        let place = match lines[..] {
            [] => String::new(),
            [only] => format!(" at {}", file_name(only)),
            [first, second, ..] => format!(" at {} or {}", file_name(first), file_name(second)),
        };
        let (code, what) = describe(problem.kind, subject);
        let severity = if is_warning {
            Severity::Warning
        } else {
            Severity::Info
        };

        let finding = report.finding(severity, code, format!("`{name}` {what}{place}."));
        finding.saving(judged.saving_ns as u64);
        finding.evidence("kernel", name, Unit::None);
        let start = subject.code.and_then(|code| code.line.as_deref());
        finding.evidence("line", lines.first().copied().or(start), Unit::None);
        let source = lines
            .first()
            .and_then(|&line| self.samples.sources.get(line));
        finding.evidence("source", source.map(|text| text.trim()), Unit::None);
        for fact in &problem.facts {
            finding.evidence(fact.name, fact.value, fact.unit);
        }
        if problem.kind == Kind::Spills {
            finding.evidence("local_bytes", subject.local_bytes(), Unit::Bytes);
        }
        let remedy = if subject.is_own {
            remedy(problem.kind, subject)
        } else {
            "It is a library's kernel, so only another shape, layout or data type can change that."
                .into()
        };
        finding.evidence("remedy", remedy, Unit::None);
    }

    fn note_sampling(&self, report: &mut Report) {
        let totals = &self.samples.stretches;
        if totals.samples == 0.0 {
            return;
        }
        let share = (totals.unattributed + totals.dropped) / totals.samples;
        let mut text = format!(
            "{:.1}% of the PC samples could not be attributed to a kernel.",
            100.0 * share
        );
        if totals.any_while_tracing {
            text += " They were taken while tracing, which adds code to each block, so rates that rest on them are rough.";
        }
        if share >= 0.5 {
            text += " The kernels of a graph get samples only under --pc-sampling from the program's start.";
        }
        let finding = report.finding(Severity::Info, "unattributed_samples", text);
        finding.evidence("unattributed", share, Unit::Ratio);
        finding.evidence("samples", totals.samples, Unit::Count);
    }

    fn note_graphs(&self, report: &mut Report) {
        let graphs = self
            .profiles
            .0
            .values()
            .filter(|counters| counters.is_whole_graph);
        let count = graphs.count();
        if count > 0 {
            let text = "The counters of a graph are the totals of all its work: CUPTI can't give those of one node. \
                        Launch a kernel outside the graph to get its own, or use --pc-sampling.";
            let finding = report.finding(Severity::Info, "whole_graph_counters", text);
            finding.evidence("graphs", count, Unit::Count);
        }
    }
}

fn note_lack_of_lines(report: &mut Report, subject: &Subject) {
    let Some(samples) = subject.samples.filter(|samples| samples.lines.is_empty()) else {
        return;
    };
    if subject.code.is_none() {
        return;
    }
    let name = subject.short_name();
    let stall = samples.all.stalls.top().unwrap_or_default();
    let text = format!(
        "`{name}` was compiled without source lines. Its most frequent state is: {stall}. To see where, add -lineinfo \
         to nvcc's or NVRTC's options, or lineinfo=True in Numba."
    );
    let finding = report.finding(Severity::Info, "no_lines", text);
    finding.evidence("kernel", name, Unit::None);
}

/// A few scattered loads among many of one address look, in samples, like many healthy ones.
fn note_need_of_counters(report: &mut Report, subject: &Subject) {
    let is_unclear = Bound::of(subject).is_some_and(|bound| bound.name == MEMORY_OR_CACHES);
    let has_long_queue = subject
        .samples
        .is_some_and(|samples| samples.all.share_in(&["lg_throttle"]) >= 0.4);
    if !subject.is_own || !is_unclear || !has_long_queue || Problem::of(subject).is_some() {
        return;
    }
    let name = subject.short_name();
    let text = format!(
        "The loads of `{name}` queue for the L1 cache. Samples can't tell whether some are uncoalesced; \
         --kernel-counters can."
    );
    let finding = report.finding(Severity::Info, "needs_counters", text);
    finding.evidence("kernel", name, Unit::None);
}

fn note_next_tool(report: &mut Report, subject: &Subject) {
    let Some(command) = subject.ncu_command() else {
        return;
    };
    let name = subject.short_name();
    let text = format!(
        "For every metric of `{name}`, put this Nsight Compute command before your program's."
    );
    let finding = report.finding(Severity::Info, "go_deeper", text);
    finding.evidence("kernel", name, Unit::None);
    finding.evidence("command", command, Unit::None);
}

fn file_name(line: &str) -> &str {
    line.rsplit('/').next().unwrap_or(line)
}

/// The finding's code, and what the kernel does wrong.
fn describe(kind: Kind, subject: &Subject) -> (&'static str, String) {
    let (code, what) = match kind {
        Kind::ContendedAtomics => (
            "contended_atomics",
            "has many threads wait for atomics on the same addresses",
        ),
        Kind::Spills => ("spills", "spills registers or arrays to local memory"),
        Kind::AccidentalFp64 => ("accidental_fp64", "converts floats to FP64 and back"),
        Kind::BankConflicts => ("bank_conflicts", "has bank conflicts in shared memory"),
        Kind::UncoalescedLoads => ("uncoalesced_access", "has uncoalesced loads"),
        Kind::UncoalescedStores => ("uncoalesced_access", "has uncoalesced stores"),
        Kind::Divergence => (
            "divergence",
            "diverges: most of a warp's threads sit out each instruction",
        ),
        Kind::LowOccupancy => {
            let share = subject.occupancy.map_or(0.0, |occupancy| occupancy.share);
            let limit = subject
                .occupancy
                .and_then(|occupancy| occupancy.limit.name());
            let limit = limit.unwrap_or_default();
            return (
                "low_occupancy",
                format!(
                    "has {:.0}% occupancy, limited by its {limit}",
                    100.0 * share
                ),
            );
        }
    };
    (code, what.into())
}

fn remedy(kind: Kind, subject: &Subject) -> String {
    let text = match kind {
        Kind::ContendedAtomics => {
            "Combine the values in each warp or block first, and then make one atomic; or spread them over several copies."
        }
        Kind::Spills => {
            "Allow more registers (__launch_bounds__, --maxrregcount, or more warps or smaller blocks in Triton), keep \
             fewer values alive, and index local arrays only by constants."
        }
        Kind::AccidentalFp64 => {
            "Unless you need the precision, write literals as 0.5f, and call the float functions, such as sqrtf and powf."
        }
        Kind::BankConflicts => {
            "Pad each row of the shared array by one element, or let neighbouring threads use neighbouring words."
        }
        Kind::UncoalescedLoads | Kind::UncoalescedStores => {
            "Let neighbouring threads use neighbouring addresses: swap the indices, change the layout, or work on tiles."
        }
        Kind::Divergence => {
            "Group the work so that the 32 threads of a warp take the same branches and loop equally often."
        }
        Kind::LowOccupancy => return occupancy_remedy(subject).unwrap_or_default(),
    };
    text.into()
}

/// Says what it takes to fill half of an SM.
fn occupancy_remedy(subject: &Subject) -> Option<String> {
    let hardware = subject.hardware?;
    let demand = subject.shape?.demand;
    let wanted_warps = hardware.warps / 2;
    let block_warps = demand.threads.div_ceil(WARP_THREADS);
    let wanted_blocks = wanted_warps.div_ceil(block_warps);
    Some(match subject.occupancy?.limit {
        Limit::SharedMemory if demand.shared_bytes <= hardware.shared_bytes_for(wanted_blocks) => {
            "Raise the kernel's preferred shared memory carveout, or drop its preference for the L1 cache.".into()
        }
        Limit::SharedMemory => format!(
            "Each block of {} threads asks for {} KiB of shared memory. With {} KiB, or with more threads to share it, \
             occupancy would be 50%.",
            demand.threads,
            demand.shared_bytes.div_ceil(1024),
            hardware.shared_bytes_for(wanted_blocks) / 1024,
        ),
        Limit::Registers => format!(
            "Each thread has {} registers. With {}, as __launch_bounds__ or smaller tiles can give, occupancy would be 50%.",
            demand.registers,
            hardware.registers_for(wanted_blocks * block_warps),
        ),
        Limit::BlockSize | Limit::Nothing => "Use blocks of 128 or 256 threads.".into(),
    })
}
