//! What is known of how well a process was collected, and the rows that say so.

use cuhost_cupti::ActivityKind;
use cuhost_events::KindId;
use cuhost_events::enums::{coverage_state, process_status};
use cuhost_events::kinds::{api_call, launch, mark, mark_field, process, range, range_field};
use cuhost_wire::message::{self, ABSENT};
use cuhost_wire::{Hello, Lost};

use crate::layouts::{self, Versions};
use crate::output::Output;
use crate::process::Run;
use crate::windows::Phase;

/// Later messages of a process are only counted.
const MAX_NOTICES: u32 = 100;

const QUEUE_FULL: &str = "the process's queue was full; raise --queue-size";

pub struct Status {
    pub id: u64,
    pub hello: Hello,
    start: u64,
    /// CUPTI's version and the driver's, once CUPTI is attached.
    versions: Option<(u32, u32)>,
    /// The status that the process will end with and the reason, where something has gone wrong.
    fault: Option<(u32, String)>,
    /// Whether it has flushed for its exit or `exec`.
    pub finished: bool,
    /// Whether it started CUDA without CUPTI, under `--late-attach`.
    pub deferred: bool,
    notices: u32,
}

impl Status {
    /// `earlier` is the same process before an `exec`.
    pub fn joined(id: u64, hello: Hello, earlier: Option<Status>, run: &mut Run) -> Status {
        let now = run.out.now();
        let (start, fault) = earlier.map_or((now, None), |earlier| (earlier.start, earlier.fault));
        let status = Status {
            id,
            hello,
            start,
            versions: None,
            fault,
            finished: false,
            deferred: false,
            notices: 0,
        };
        status.add_row(None, &mut run.out);
        if run.windows.phase() == Phase::Open {
            for kind in run.plan.subscribed() {
                run.out
                    .coverage(Some(id), now, kind.name(), coverage_state::COLLECTING, None);
            }
        }
        status
    }

    pub fn uses_cuda(&self) -> bool {
        self.versions.is_some() || self.deferred || self.fault.is_some()
    }

    pub fn attach(&mut self, attached: &message::Attached, run: &mut Run) {
        self.versions = Some((attached.cupti_version, attached.driver_version));
        self.add_row(None, &mut run.out);
        let versions = Versions::of(attached);
        if let Some(warning) = versions.cupti.warning() {
            self.notice(&warning, &mut run.out);
        }
        if self.deferred && run.plan.config.graph_nodes {
            let text = "under --late-attach, graphs captured before the first window have no capture ranges";
            self.notice(text, &mut run.out);
        }
        for (subject, reason) in layouts::gaps(versions, run.plan) {
            self.unavailable(&subject, &reason, &mut run.out);
        }
    }

    pub fn not_collected(&mut self, reason: &str, run: &mut Run) {
        let status = if self.versions.is_some() {
            process_status::PARTIAL
        } else {
            process_status::NOT_COLLECTED
        };
        if self.fault.replace((status, reason.into())).is_none() {
            self.add_row(None, &mut run.out);
            let from_nvtx = [range::KIND, range_field::KIND, mark::KIND, mark_field::KIND];
            for kind in run
                .plan
                .subscribed()
                .filter(|kind| !from_nvtx.contains(kind))
            {
                self.unavailable(kind.name(), reason, &mut run.out);
            }
        }
    }

    /// CUPTI refused an activity kind, or else a switch.
    pub fn refused(&mut self, activity: u32, switch: &str, reason: &str, run: &mut Run) {
        let subjects = match activity {
            ABSENT => Vec::from_iter(
                run.plan
                    .switches()
                    .iter()
                    .filter(|known| known.0 == switch)
                    .flat_map(|known| known.3)
                    .copied(),
            ),
            _ => Vec::from_iter(
                kind_of(activity, run)
                    .filter(|&kind| run.plan.delivers(kind))
                    .map(KindId::name),
            ),
        };
        subjects
            .iter()
            .for_each(|subject| self.unavailable(subject, reason, &mut run.out));
        if activity == ABSENT {
            self.notice(
                &format!(
                    "the switch for {} has no effect: {reason}",
                    switch.replace('_', " ")
                ),
                &mut run.out,
            );
        }
    }

    fn unavailable(&self, subject: &str, reason: &str, out: &mut Output) {
        out.coverage(
            Some(self.id),
            out.now(),
            subject,
            coverage_state::UNAVAILABLE,
            Some(reason),
        );
    }

    pub fn notice(&mut self, text: &str, out: &mut Output) {
        self.notices = self.notices.saturating_add(1);
        if self.notices <= MAX_NOTICES {
            out.notice(Some(self.id), text);
        }
    }

    /// Keeps the first reason.
    pub fn make_partial(&mut self, reason: &str) {
        self.fault
            .get_or_insert_with(|| (process_status::PARTIAL, reason.into()));
    }

    /// A lost event that nobody subscribed to is no loss, but it may have cost a join, so it is still counted.
    pub fn lost(&mut self, what: Lost, count: u64, run: &mut Run) {
        let scopes_matter = run.plan.delivers(range::KIND);
        let (kind, cause) = match what {
            Lost::Launch if scopes_matter || run.plan.delivers(launch::KIND) => {
                (Some(launch::KIND), QUEUE_FULL)
            }
            Lost::Launch => return run.out.anomaly(self.id, "lost_launches", count),
            Lost::Range if scopes_matter => (Some(range::KIND), QUEUE_FULL),
            Lost::Range => return run.out.anomaly(self.id, "lost_ranges", count),
            Lost::RangeEnd => return run.out.anomaly(self.id, "lost_range_ends", count),
            Lost::ApiExit => return run.out.anomaly(self.id, "lost_call_returns", count),
            Lost::Mark if run.plan.delivers(mark::KIND) => (Some(mark::KIND), QUEUE_FULL),
            Lost::Mark => return,
            Lost::ApiCall => (Some(api_call::KIND), QUEUE_FULL),
            Lost::Other => (None, QUEUE_FULL),
            Lost::InCupti => (None, "CUPTI dropped records"),
            Lost::Damaged => {
                let cause = "the process overwrote the memory that it shares with cuhost";
                self.make_partial(cause);
                (None, cause)
            }
            Lost::Activity(activity) => match kind_of(activity, run) {
                Some(kind) if run.plan.delivers(kind) => (Some(kind), QUEUE_FULL),
                _ => return,
            },
        };
        run.out.loss(Some(self.id), kind, count, cause);
    }

    pub fn leave(&mut self, out: &mut Output) {
        if self.versions.is_some() && !self.finished {
            self.make_partial("it ended without a last flush, as after a crash or a fatal signal");
        }
        out.anomaly(
            self.id,
            "notices_left_out",
            self.notices.saturating_sub(MAX_NOTICES).into(),
        );
        self.add_row(Some(out.now()), out);
    }

    fn add_row(&self, end: Option<u64>, out: &mut Output) {
        let hello = &self.hello;
        let (status, reason) = match &self.fault {
            Some((status, reason)) => (*status, Some(out.intern(reason))),
            None if end.is_some() => (process_status::COMPLETE, None),
            None => (process_status::RUNNING, None),
        };
        let (host, name) = (out.intern(&hello.host), out.intern(&hello.name));
        let (cupti, driver) = self.versions.unzip();
        let mut row = out.row(process::KIND);
        row.set(process::ID, self.id)
            .set(process::PID, hello.pid)
            .set(process::HOST, host)
            .set(process::NAME, name);
        row.set_some(
            process::PARENT_PID,
            Some(hello.parent_pid).filter(|&pid| pid != 0),
        );
        row.set_some(process::RANK, hello.rank)
            .set(process::START, self.start)
            .set_some(process::END, end);
        row.set(process::STATUS, status)
            .set_some(process::REASON, reason)
            .set_some(process::CUPTI_VERSION, cupti);
        row.set_some(
            process::DRIVER_VERSION,
            driver.filter(|&version| version != 0),
        );
    }
}

fn kind_of(activity: u32, run: &Run) -> Option<KindId> {
    KindId::all().find(|&kind| {
        run.plan
            .activities_of(kind)
            .any(|other| other == ActivityKind(activity))
    })
}
