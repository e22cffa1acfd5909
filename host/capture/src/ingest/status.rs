//! What is known of how well a process was collected, and the rows that say so.

use cuhost_cupti::ActivityKind;
use cuhost_events::KindId;
use cuhost_events::enums::{coverage_state, process_status};
use cuhost_events::kinds::{api_call, launch, mark, process, range};
use cuhost_wire::{Hello, Lost, RecordForm};
use tracing::debug;

use super::hooks_off::HooksOff;
use super::{Output, RunState};
use crate::decode::{Versions, gaps};
use crate::plan::Plan;
use crate::switches;

/// Later messages of a process are only counted.
const MAX_NOTICES: u32 = 100;

const QUEUE_FULL: &str = "the process's queue was full; raise --queue-size";
const DAMAGED: &str = "the process overwrote the memory that it shares with cuhost";

/// How far a process has come with CUPTI.
#[derive(Clone, Copy, Debug)]
enum Cupti {
    NotLoaded,
    /// It has started CUDA, and will load CUPTI as a window opens, under `--late-attach`.
    Deferred,
    Attached(Versions),
}

/// Why a process will not end as complete.
struct Fault {
    /// One of [`process_status`].
    status: u32,
    reason: String,
}

pub struct ProcessStatus {
    pub id: u64,
    pub hello: Hello,
    /// Its pid in cuhost's pid namespace, or 0 if it has none there.
    pub local_pid: u32,
    /// Whether it has flushed for its exit or `exec`.
    pub has_finished: bool,
    /// Whether it has given the GPU anything to do.
    pub has_launched: bool,
    /// How many of its launches have been seen.
    pub launches: u64,
    /// Whether a process that was already running has done all that attaching takes.
    pub is_ready: bool,
    pub hooks_off: HooksOff,
    start: u64,
    cupti: Cupti,
    fault: Option<Fault>,
    notice_count: u32,
}

impl ProcessStatus {
    pub fn new(id: u64, hello: Hello, start: u64) -> ProcessStatus {
        ProcessStatus {
            id,
            local_pid: hello.pid,
            hello,
            has_finished: false,
            has_launched: false,
            launches: 0,
            is_ready: false,
            hooks_off: HooksOff::default(),
            start,
            cupti: Cupti::NotLoaded,
            fault: None,
            notice_count: 0,
        }
    }

    /// The new program starts afresh, but what was missed of the old one stays missed.
    pub fn after_exec(self, hello: Hello) -> ProcessStatus {
        ProcessStatus {
            fault: self.fault,
            ..ProcessStatus::new(self.id, hello, self.start)
        }
    }

    /// Whether `hello` comes from this process. A pid alone may have been used again.
    pub fn is_of(&self, hello: &Hello) -> bool {
        let own = &self.hello;
        own.pid == hello.pid && own.start_ticks == hello.start_ticks && own.host == hello.host
    }

    /// `None` until CUPTI is attached.
    #[inline]
    pub fn versions(&self) -> Option<Versions> {
        match self.cupti {
            Cupti::Attached(versions) => Some(versions),
            Cupti::NotLoaded | Cupti::Deferred => None,
        }
    }

    pub fn uses_cuda(&self) -> bool {
        !matches!(self.cupti, Cupti::NotLoaded) || self.fault.is_some()
    }

    /// Why it will not end as complete, if that is known by now.
    pub fn fault_reason(&self) -> Option<&str> {
        self.fault.as_ref().map(|fault| fault.reason.as_str())
    }

    /// Whether CUPTI may have records that the process has yet to hand over.
    pub fn may_hold_records(&self) -> bool {
        !matches!(self.cupti, Cupti::NotLoaded) && !self.has_finished
    }

    /// Adds the first rows of a process that has been let in.
    pub fn announce(&self, run: &mut RunState) {
        let hello = &self.hello;
        debug!(
            process = self.id,
            pid = hello.pid,
            name = hello.name,
            "a process joined"
        );
        self.add_row(None, &mut run.out);
        if run.windows.is_open() {
            let now = run.out.now();
            let state = coverage_state::COLLECTING;
            for kind in run.plan.subscribed() {
                run.out
                    .coverage(Some(self.id), now, kind.name(), state, None);
            }
        }
    }

    pub fn defer(&mut self) {
        if let Cupti::NotLoaded = self.cupti {
            self.cupti = Cupti::Deferred;
        }
    }

    pub fn attach(&mut self, versions: Versions, run: &mut RunState) {
        let was_deferred = matches!(self.cupti, Cupti::Deferred);
        self.cupti = Cupti::Attached(versions);
        self.add_row(None, &mut run.out);

        if let Some(warning) = versions.cupti.warning() {
            self.notice(&warning, &mut run.out);
        }
        if was_deferred && run.plan.config.graph_nodes {
            let flag = run.plan.options.late_attach_flag();
            let text = format!(
                "under {flag}, graphs captured before the first window have no capture ranges"
            );
            self.notice(&text, &mut run.out);
        }
        let plan = run.plan;
        for gap in gaps(versions, plan).iter().chain(&plan.gaps_without_flags) {
            run.out
                .unavailable(Some(self.id), &gap.subject, &gap.reason);
        }
    }

    /// Only a user who asked for the other form is told, since the events are the same.
    pub fn note_fixed_records(&mut self, reason: &str, run: &mut RunState) {
        debug!(process = self.id, reason, "CUPTI writes fixed records");
        if run.plan.options.cupti_records == RecordForm::UserDefined {
            let text = format!("--cupti-records user-defined has no effect: {reason}");
            self.notice(&text, &mut run.out);
        }
        if let Cupti::Attached(versions) = &mut self.cupti {
            versions.user_defined = false;
            // A window may end before the process does.
            self.add_row(None, &mut run.out);
        }
    }

    /// The process's work is not collected, or no longer. Its NVTX events still come.
    pub fn not_collected(&mut self, reason: &str, run: &mut RunState) {
        debug!(
            process = self.id,
            reason, "a process's work is not collected"
        );
        let status = match self.versions() {
            Some(_) => process_status::PARTIAL,
            None => process_status::NOT_COLLECTED,
        };
        let is_first_fault = self.fault.is_none();
        self.fault = Some(Fault {
            status,
            reason: reason.into(),
        });
        if !is_first_fault {
            return;
        }
        self.add_row(None, &mut run.out);
        for kind in run.plan.subscribed() {
            if needs_cupti(kind) {
                run.out.unavailable(Some(self.id), kind.name(), reason);
            }
        }
    }

    pub fn activity_refused(&self, activity: ActivityKind, reason: &str, run: &mut RunState) {
        debug!(
            process = self.id,
            ?activity,
            reason,
            "CUPTI refused an activity kind"
        );
        if let Some(kind) = delivered_kind(activity, run.plan) {
            run.out.unavailable(Some(self.id), kind.name(), reason);
        }
    }

    /// `switch` is a field's name in [`cuhost_wire::Switches`].
    pub fn switch_refused(&mut self, switch: &str, reason: &str, out: &mut Output) {
        for subject in switches::filled_by(switch) {
            out.unavailable(Some(self.id), subject, reason);
        }
        let switch = switch.replace('_', " ");
        self.notice(
            &format!("the switch for {switch} has no effect: {reason}"),
            out,
        );
    }

    pub fn notice(&mut self, text: &str, out: &mut Output) {
        self.notice_count = self.notice_count.saturating_add(1);
        if self.notice_count <= MAX_NOTICES {
            out.notice(Some(self.id), text);
        }
    }

    pub fn state_hooks_off(&mut self, run: &mut RunState) {
        // A run that doesn't trace work can't tell whether there was any.
        let may_have_launched = self.uses_cuda() && !run.plan.traces_work;
        if self.has_launched || may_have_launched {
            self.hooks_off.state_as_blind_spot(self.id, &mut run.out);
        }
    }

    /// Keeps the first reason.
    pub fn make_partial(&mut self, reason: &str) {
        if self.fault.is_none() {
            self.fault = Some(Fault {
                status: process_status::PARTIAL,
                reason: reason.into(),
            });
        }
    }

    pub fn lost(&mut self, what: Lost, count: u64, run: &mut RunState) {
        debug!(process = self.id, ?what, count, "events were lost");
        if what == Lost::Damaged {
            self.make_partial(DAMAGED);
        }
        match LossEffect::of(what, run.plan) {
            LossEffect::Loss { kind, cause } => run.out.loss(Some(self.id), kind, count, cause),
            LossEffect::Anomaly(name) => run.out.anomaly(self.id, name, count),
            LossEffect::Harmless => {}
        }
    }

    /// Adds the process's last row.
    pub fn end(&mut self, out: &mut Output) {
        if self.versions().is_some() && !self.has_finished {
            self.make_partial("it ended without a last flush, as after a crash or a fatal signal");
        }
        let fault = self.fault.as_ref().map(|fault| &fault.reason);
        debug!(process = self.id, fault, "a process left");

        // torch.compile's workers start CUDA without the hook, and only compile.
        if !self.uses_cuda() {
            self.hooks_off.note_the_unstated(self.id, out);
        }
        let left_out = self.notice_count.saturating_sub(MAX_NOTICES);
        out.anomaly(self.id, "notices_left_out", left_out.into());
        self.add_row(Some(out.now()), out);
    }

    fn add_row(&self, end: Option<u64>, out: &mut Output) {
        let status = match &self.fault {
            Some(fault) => fault.status,
            None if end.is_some() => process_status::COMPLETE,
            None => process_status::RUNNING,
        };
        let reason = self.fault.as_ref().map(|fault| out.intern(&fault.reason));
        let host = out.intern(&self.hello.host);
        let name = out.intern(&self.hello.name);
        let parent_pid = Some(self.hello.parent_pid).filter(|&pid| pid != 0);
        let cupti_version = self.versions().map(|versions| versions.cupti.0);
        let driver_version = self.versions().map(|versions| versions.driver);
        let driver_version = driver_version.filter(|&version| version != 0);
        let user_defined = self.versions().map(|versions| versions.user_defined.into());
        out.row(process::KIND)
            .set(process::ID, self.id)
            .set(process::PID, self.hello.pid)
            .set(process::HOST, host)
            .set(process::NAME, name)
            .set_some(process::PARENT_PID, parent_pid)
            .set_some(process::RANK, self.hello.rank)
            .set(process::START, self.start)
            .set_some(process::END, end)
            .set(process::STATUS, status)
            .set_some(process::REASON, reason)
            .set_some(process::CUPTI_VERSION, cupti_version)
            .set_some(process::DRIVER_VERSION, driver_version)
            .set_some(process::USER_DEFINED_RECORDS, user_defined);
    }
}

/// What a lost event means for the run.
enum LossEffect {
    /// Rows that somebody wanted are missing. Their kind is not always known.
    Loss {
        kind: Option<KindId>,
        cause: &'static str,
    },
    /// No row is missing, but a join or an end may be, so it is counted under this name.
    Anomaly(&'static str),
    Harmless,
}

impl LossEffect {
    fn of(what: Lost, plan: &Plan) -> LossEffect {
        let queue_full = |kind| LossEffect::Loss {
            kind,
            cause: QUEUE_FULL,
        };
        let of_any_kind = |cause| LossEffect::Loss { kind: None, cause };

        // Work without its launch has no scope, so whoever wants ranges needs launches too.
        let wants_ranges = plan.delivers(range::KIND);
        let wants_launches = wants_ranges || plan.delivers(launch::KIND);
        match what {
            Lost::Launch if wants_launches => queue_full(Some(launch::KIND)),
            Lost::Launch => LossEffect::Anomaly("lost_launches"),
            Lost::Range if wants_ranges => queue_full(Some(range::KIND)),
            Lost::Range => LossEffect::Anomaly("lost_ranges"),
            Lost::RangeEnd => LossEffect::Anomaly("lost_range_ends"),
            Lost::ApiCall => queue_full(Some(api_call::KIND)),
            Lost::ApiExit => LossEffect::Anomaly("lost_call_returns"),
            Lost::Mark if plan.delivers(mark::KIND) => queue_full(Some(mark::KIND)),
            Lost::Mark => LossEffect::Harmless,
            Lost::Activity(activity) => match delivered_kind(ActivityKind(activity), plan) {
                Some(kind) => queue_full(Some(kind)),
                None => LossEffect::Harmless,
            },
            Lost::Other => of_any_kind(QUEUE_FULL),
            Lost::InCupti => of_any_kind("CUPTI dropped records"),
            Lost::Damaged => of_any_kind(DAMAGED),
        }
    }
}

/// The kind that `activity` feeds, unless it is collected only for the sake of others.
fn delivered_kind(activity: ActivityKind, plan: &Plan) -> Option<KindId> {
    plan.kind_of(activity).filter(|&kind| plan.delivers(kind))
}

fn needs_cupti(kind: KindId) -> bool {
    let owner = kind.parent().map_or(kind, |(_, parent)| parent);
    !owner.schema().without_cupti
}
