//! The rows that describe the run: its processes and GPUs, and what the file lacks.

use std::hash::{Hash, Hasher};

use cuhost_events::enums::{coverage_state, process_status};
use cuhost_events::kinds::{
    anomaly, context, coverage, device, loss, notice, process, resource_name, stream,
};
use cuhost_events::{Collected, KindId, id};
use rustc_hash::FxHasher;

use super::work::set_cells;
use super::{ProcessPlayer, Stage};
use crate::trace::{Device, Place};

/// Past this many, a process's GPUs and streams get their rows again.
const MAX_PLACES: usize = 1 << 16;

const EARLY_WORK: &str = "Some GPU work was launched before the trace began. It counts like any other, \
                          but is in no range or line.";

impl Stage<'_> {
    /// No row says that a kind *is* collected. The engine would then infer unseen work from waits,
    /// which needs every launch and every wait, and no trace vouches for those.
    pub(super) fn add_first_rows(&mut self) {
        let facts = self.facts;
        let no_such_events = format!("not collected, since {} traces have none", facts.tool);
        for kind in KindId::all().filter(|kind| !kind.always_passes()) {
            let is_expected = matches!(
                kind.schema().collected,
                Collected::ByDefault | Collected::OnRequest
            );
            let is_accounted = facts.kinds.contains(&kind) || facts.lacks.contains_key(kind.name());
            if is_expected && !is_accounted {
                self.add_lack(kind.name(), &no_such_events);
            }
        }
        for (subject, reason) in &facts.lacks {
            let has_it = KindId::named(subject).is_some_and(|kind| facts.kinds.contains(&kind));
            if !has_it {
                self.add_lack(subject, &format!("not collected; {reason}"));
            }
        }
        for text in &facts.notices {
            self.add_notice(text);
        }
    }

    pub(super) fn add_last_rows(&mut self) {
        let facts = self.facts;
        if facts.damage.is_some() {
            // Damage loses an unknown number of events.
            self.add_loss("damaged_trace", 0);
        }
        let counted_losses = [
            ("unreadable_events", facts.unreadable_events),
            ("too_many_open_ranges", self.dropped_ranges),
        ];
        for (cause, count) in counted_losses {
            if count > 0 {
                self.add_loss(cause, count);
            }
        }
        self.add_anomaly(None, "shortened_texts", self.names.cut_count);
        self.add_anomaly(None, "forgotten_collectives", self.collectives.forgotten);
    }

    fn add_lack(&mut self, subject: &str, reason: &str) {
        let subject = self.out.intern(subject);
        let reason = self.out.intern(reason);
        self.out
            .row(coverage::KIND)
            .set(coverage::TIME, 0)
            .set(coverage::STATE, coverage_state::UNAVAILABLE)
            .set(coverage::SUBJECT, subject)
            .set(coverage::REASON, reason);
    }

    fn add_notice(&mut self, text: &str) {
        let text = self.out.intern(text);
        self.out
            .row(notice::KIND)
            .set(notice::TIME, self.now)
            .set(notice::TEXT, text);
    }

    fn add_loss(&mut self, cause: &str, count: u64) {
        let cause = self.out.intern(cause);
        self.out
            .row(loss::KIND)
            .set(loss::TIME, self.now)
            .set(loss::COUNT, count)
            .set(loss::CAUSE, cause);
    }

    fn add_anomaly(&mut self, process: Option<u64>, name: &str, count: u64) {
        if count == 0 {
            return;
        }
        let name = self.out.intern(name);
        self.out
            .row(anomaly::KIND)
            .set_some(anomaly::PROCESS, process)
            .set(anomaly::TIME, self.now)
            .set(anomaly::NAME, name)
            .set(anomaly::COUNT, count);
    }
}

impl ProcessPlayer<'_> {
    pub(super) fn add_first_rows(&self, stage: &mut Stage) {
        self.add_process_row(process_status::RUNNING, stage);
        for (&thread, name) in &self.described.thread_names {
            let object = stage.out.intern("thread");
            let name = stage.out.intern(name);
            stage
                .out
                .row(resource_name::KIND)
                .set(resource_name::PROCESS, self.id)
                .set(resource_name::TIME, 0)
                .set(resource_name::OBJECT, object)
                .set(resource_name::HANDLE, thread.into())
                .set(resource_name::DOMAIN, 0)
                .set(resource_name::NAME, name);
        }
    }

    /// The count of early work is in the same batch as that work, where the engine's verdict looks for it.
    pub(super) fn end_batch(&mut self, stage: &mut Stage) {
        self.join.set_time(stage.now);
        for (kind, count) in std::mem::take(&mut self.early_work) {
            stage.add_anomaly(Some(self.id), &crate::early_work_anomaly(kind), count);
            self.has_early_work = true;
        }
    }

    pub(super) fn add_last_rows(&mut self, stage: &mut Stage) {
        if self.has_early_work {
            stage.add_notice(EARLY_WORK);
        }
        let waiting = self.join.stop_waiting();
        stage.add_anomaly(Some(self.id), "launches_without_work", waiting);
        for (name, count) in self.join.take_anomalies() {
            stage.add_anomaly(Some(self.id), name, count);
        }
        for doubt in self.join.take_doubts() {
            doubt.add_row(self.id, stage.now, &mut stage.out);
        }
        let status = match stage.facts.damage {
            Some(_) => process_status::PARTIAL,
            None => process_status::COMPLETE,
        };
        self.add_process_row(status, stage);
    }

    fn add_process_row(&self, status: u32, stage: &mut Stage) {
        let described = self.described;
        let has_ended = status != process_status::RUNNING;
        let damage = stage.facts.damage.as_ref().filter(|_| has_ended);
        let reason = damage.map(|damage| stage.out.intern(damage));
        let host = stage.out.intern(&stage.facts.host);
        let name = stage.out.intern(&described.name);
        stage
            .out
            .row(process::KIND)
            .set(process::ID, self.id)
            .set(process::PID, described.pid)
            .set(process::HOST, host)
            .set_some(process::RANK, described.rank)
            .set(process::NAME, name)
            .set(process::START, 0)
            .set_some(process::END, has_ended.then_some(stage.now))
            .set(process::STATUS, status)
            .set_some(process::REASON, reason)
            .set_some(process::CUPTI_VERSION, described.cupti_version)
            .set_some(process::DRIVER_VERSION, described.driver_version);
    }

    /// Adds the rows that a place still lacks, and gives its GPU's id.
    pub(super) fn add_place_rows(&mut self, place: Place, stage: &mut Stage) -> u64 {
        let device = self.device_id(place.device, stage);
        if self.places.len() >= MAX_PLACES {
            self.places.clear();
            self.contexts.clear();
        }
        let is_new = self.places.insert(place);
        if !is_new {
            return device;
        }
        let context = self.context_id(place);
        let is_new_context = self.contexts.insert(context as u32);
        if is_new_context {
            stage
                .out
                .row(context::KIND)
                .set(context::ID, context)
                .set(context::PROCESS, self.id)
                .set(context::CONTEXT_ID, place.context)
                .set(context::DEVICE, device);
        }
        stage
            .out
            .row(stream::KIND)
            .set(stream::ID, self.stream_id(place))
            .set(stream::PROCESS, self.id)
            .set(stream::STREAM_ID, place.stream)
            .set(stream::CONTEXT, context);
        device
    }

    pub(super) fn context_id(&self, place: Place) -> u64 {
        id::within_process(self.id, place.context ^ place.tag())
    }

    pub(super) fn stream_id(&self, place: Place) -> u64 {
        id::within_process(self.id, place.stream ^ place.tag())
    }

    /// The id of the process's GPU number `index`, which gets its row at its first use.
    pub(super) fn device_id(&mut self, index: u32, stage: &mut Stage) -> u64 {
        let unknown = Device::default();
        let described = self.described.devices.get(&index).unwrap_or(&unknown);
        let id = match described.uuid {
            Some(uuid) => id::of_device(uuid),
            None => self.made_up_device_id(index, stage),
        };
        if self.devices.len() >= MAX_PLACES {
            self.devices.clear();
        }
        let is_new = self.devices.insert(index);
        if is_new {
            let uuid = described.uuid.map(uuid_text).unwrap_or_default();
            let uuid = stage.out.intern(&uuid);
            let name = stage.out.intern(&described.name);
            let mut row = stage.out.row(device::KIND);
            row.set(device::ID, id)
                .set(device::PROCESS, self.id)
                .set(device::INDEX, index)
                .set(device::UUID, uuid)
                .set(device::NAME, name);
            set_cells(&mut row, device::KIND, &described.cells);
        }
        id
    }

    /// Without a UUID, the GPU 0 of two ranks may be two GPUs, on two hosts or through
    /// `CUDA_VISIBLE_DEVICES`. So each process is taken to have GPUs of its own.
    fn made_up_device_id(&self, index: u32, stage: &Stage) -> u64 {
        let mut hasher: FxHasher = stage.facts.checksum.clone();
        let process = self.described;
        (&stage.facts.host, process.pid, process.rank).hash(&mut hasher);
        // The sum keeps a process's GPUs in the order of their numbers.
        let number = (hasher.finish() >> 13).wrapping_add(index.into());
        id::of_device(u128::from(number).to_be_bytes())
    }
}

impl Place {
    /// CUPTI numbers contexts and streams within a process. ROCm has no contexts, and numbers
    /// streams within a GPU, so there the GPU goes into the ids.
    fn tag(self) -> u32 {
        if self.context == 0 {
            self.device << 20
        } else {
            0
        }
    }
}

/// As `nvidia-smi -L` prints it.
fn uuid_text(uuid: [u8; 16]) -> String {
    let digits = format!("{:032x}", u128::from_be_bytes(uuid));
    let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]);
    format!("GPU-{}", groups.join("-"))
}
