//! Names the ranks that the others wait for, and says what the tables leave out.

use cuhost_collectives::{Collectives, Job, Members};
use cuhost_sdk::HostWait;
use cuhost_sdk::prelude::*;

use crate::activity::{Cause, Explanation};
use crate::stragglers::{self, Straggler};
use crate::totals::Totals;
use crate::{Analysis, Period};

/// The stragglers of this many machines get a finding.
const MOST_FINDINGS: usize = 3;

/// A finding names this many ranks, and counts the rest.
const MOST_NAMED: usize = 8;

/// Stragglers of one machine share a finding if each is at least this late, as a share of the worst.
const ALIKE_DELAY: f64 = 0.75;

struct Wording {
    code: &'static str,
    meanwhile: String,
    remedy: &'static str,
}

pub fn add_stragglers(report: &mut Report, analysis: &Analysis, job: &Job) {
    let members = &job.members;
    let period = stragglers::period_to_judge(analysis);
    let mut rest = stragglers::find(analysis, period);
    for _ in 0..MOST_FINDINGS {
        let Some(worst) = rest.first() else {
            return;
        };
        let clock = members.clock(worst.member);
        let least_ns = worst.delay_ns as f64 * ALIKE_DELAY;
        let is_alike = |other: &mut Straggler| {
            members.clock(other.member) == clock && other.delay_ns as f64 >= least_ns
        };
        let alike: Vec<Straggler> = rest.extract_if(.., is_alike).collect();
        add_straggler(report, &alike, period, analysis, members);
    }
    if !rest.is_empty() {
        let text = format!(
            "Less late than those, but late too: {}.",
            names(&rest, members)
        );
        let finding = report.finding(Severity::Info, "more_stragglers", text);
        finding.evidence("ranks", rest.len(), Unit::Count);
    }
}

/// `alike` are the stragglers of one machine, with the worst first.
fn add_straggler(
    report: &mut Report,
    alike: &[Straggler],
    period: Period,
    analysis: &Analysis,
    members: &Members,
) {
    let worst = &alike[0];
    let Explanation { cause, extra_ns } = analysis.activity.explain(worst, period, members);
    let wording = wording_of(&cause);
    let label = members.label(worst.member);
    let host = members.host(worst.member);
    let mut text = format!("The others wait for {}", names(alike, members));
    if alike.len() == 1 {
        text += &format!(". Meanwhile it {}.", wording.meanwhile);
    } else {
        text += &format!(", all on {}", host.unwrap_or("one machine"));
        text += &format!(". Meanwhile {label} {}.", wording.meanwhile);
    }

    let finding = report.finding(Severity::Warning, "straggler", text);
    let steps = analysis
        .activity
        .steps(members.process(worst.member), period);
    if let Some(steps) = steps {
        finding.saving(worst.delay_ns / steps);
    }
    finding.evidence("rank", label, Unit::None);
    finding.evidence("recoverable_ns", worst.delay_ns, Unit::Nanoseconds);
    finding.evidence("host", host, Unit::None);
    finding.evidence("cause", wording.code, Unit::None);
    match cause {
        Cause::Kernel(name) => finding.evidence("kernel", name, Unit::None),
        Cause::Range(name) => finding.evidence("range", name, Unit::None),
        _ => finding,
    };
    finding.evidence("longer_than_a_peer_ns", extra_ns, Unit::Nanoseconds);

    let all = &analysis.totals.members;
    let wait_ns: u64 = all.iter().map(|(_, totals)| totals.times.wait_ns).sum();
    if let Some(totals) = all.get(worst.member) {
        let share = totals.caused_wait_ns as f64 / wait_ns as f64;
        finding.evidence("share_of_waiting", share, Unit::Ratio);
        finding.evidence("arrived_last", totals.arrived_last, Unit::Count);
        finding.evidence("caused_wait_ns", totals.caused_wait_ns, Unit::Nanoseconds);
    }
    finding.evidence("remedy", wording.remedy, Unit::None);
}

fn names(stragglers: &[Straggler], members: &Members) -> String {
    let mut named = Vec::from_iter(stragglers.iter().take(MOST_NAMED).map(|late| late.member));
    named.sort_by_key(|&member| (members.rank(member), member));
    let mut labels = Vec::from_iter(named.iter().map(|&member| members.label(member)));
    if stragglers.len() > MOST_NAMED {
        labels.push(format!("{} more", stragglers.len() - MOST_NAMED));
    }
    let last = labels.pop().unwrap_or_default();
    if labels.is_empty() {
        return last;
    }
    format!("{} and {last}", labels.join(", "))
}

fn wording_of(cause: &Cause) -> Wording {
    const SLOWER_GPU: &str = "Give it the same share of the work as the others. If it has that already, check its \
                              GPU's clocks and temperature with nvidia-smi, or move the job off that GPU.";
    match cause {
        Cause::Kernel(name) => Wording {
            code: "slow_kernel",
            meanwhile: format!("runs the kernel `{name}`, for longer than they do"),
            remedy: SLOWER_GPU,
        },
        Cause::Compute => Wording {
            code: "slow_kernels",
            meanwhile: "runs kernels for longer than they do, and no single one stands out".into(),
            remedy: SLOWER_GPU,
        },
        Cause::Waiting(HostWait::DataLoader) => Wording {
            code: "dataloader",
            meanwhile: "waits for its DataLoader".into(),
            remedy: "Check that rank's storage, CPU cores and share of the data. Raise num_workers or \
                     prefetch_factor, so that a slow batch is ready in time.",
        },
        Cause::Waiting(HostWait::GarbageCollection) => Wording {
            code: "garbage_collection",
            meanwhile: "is in Python's garbage collection".into(),
            remedy: "Call gc.freeze() after set-up, or gc.disable() and then gc.collect() on all ranks in the \
                     same step.",
        },
        Cause::Range(name) => Wording {
            code: "host_range",
            meanwhile: format!("is in `{name}` on the host, for longer than they are"),
            remedy: "Make that code as quick as on the other ranks, or move it to another thread.",
        },
        Cause::Idle => Wording {
            code: "idle",
            meanwhile: "runs no kernel, and no range says why".into(),
            remedy: "Look for work that only this rank does, such as logging, and for other load on its CPU cores. \
                     For a PyTorch program, --pytorch shows the DataLoader and the garbage collector.",
        },
    }
}

pub fn add_limits(report: &mut Report, totals: &Totals, collectives: &Collectives) {
    let missing = collectives.job.communicators.missing_ranks();
    if missing > 0 {
        let text = "Some ranks are not in this run, so waiting for them counts as transfer. \
                    Replay all ranks' recordings together.";
        let finding = report.finding(Severity::Info, "missing_ranks", text);
        finding.evidence("ranks", missing, Unit::Count);
    }

    let rows = totals.collectives.values();
    let calls: u64 = rows.clone().map(|row| row.calls).sum();
    let unmatched: u64 = rows.map(|row| row.unmatched_calls).sum();
    if unmatched > 0 {
        let text = format!(
            "{unmatched} of {calls} communication calls could not be matched across ranks, \
             and are left out of waiting and transfer."
        );
        let finding = report.finding(Severity::Info, "unmatched", text);
        finding.evidence("runs", totals.unmatched_runs, Unit::Count);
        finding.evidence("calls", unmatched, Unit::Count);
    }
    if collectives.untimed() > 0 {
        let text = "Some of NCCL's work has no times, as after a hang or a fault, \
                    and is left out of every time here.";
        let finding = report.finding(Severity::Warning, "untimed", text);
        finding.evidence("runs", collectives.untimed(), Unit::Count);
    }
    if totals.runs_without_calls > 0 {
        let text = "Some NCCL kernels have no call in NCCL's NVTX ranges, so their sizes and \
                    communicators are unknown. They are matched by their names and times.";
        let finding = report.finding(Severity::Info, "unknown_calls", text);
        finding.evidence("kernels", totals.runs_without_calls, Unit::Count);
    }
    if totals.collectives.is_empty() && collectives.untimed() == 0 {
        let text = "No NCCL collective was seen.";
        report.finding(Severity::Info, "no_collectives", text);
    }
}
