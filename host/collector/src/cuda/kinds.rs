//! Which activity kinds and switches are on, and when.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use cuhost_cupti::api::{self, Domain, Work};
use cuhost_cupti::{ActivityKind as Kind, Error, Layout, Switch, Version};
use cuhost_wire::Config;
use cuhost_wire::message::{ABSENT, Unavailable};

use super::Tracer;
use crate::session::matcher;

/// These describe what other records refer to, so they are on from the start.
const DESCRIPTIONS: [Kind; 4] = [
    Kind::DEVICE,
    Kind::CONTEXT,
    Kind::STREAM,
    Kind::GREEN_CONTEXT,
];
/// These come from callbacks, queries or the collector's own NVTX, or with another kind.
const NEVER_ENABLED: [Kind; 8] = [
    Kind::FUNCTION,
    Kind::MODULE,
    Kind::DEVICE_ATTRIBUTE,
    Kind::NAME,
    Kind::MARKER,
    Kind::MARKER_DATA,
    Kind::MEMCPY2,
    Kind::DEVICE_GRAPH_TRACE,
];
/// A kind, and one that must be on with it. Without copies and memsets, graphs that hold them leak GPU memory and then
/// lose kernel records.
const NEEDS: [(Kind, Kind); 8] = [
    (Kind::CONCURRENT_KERNEL, Kind::MEMCPY),
    (Kind::CONCURRENT_KERNEL, Kind::MEMSET),
    (Kind::KERNEL, Kind::MEMCPY),
    (Kind::KERNEL, Kind::MEMSET),
    (Kind::MEMCPY2, Kind::MEMCPY),
    (Kind::DEVICE_GRAPH_TRACE, Kind::GRAPH_TRACE),
    (Kind::EXTERNAL_CORRELATION, Kind::DRIVER),
    (Kind::EXTERNAL_CORRELATION, Kind::RUNTIME),
];

pub struct Kinds {
    /// On for the life of the process.
    lasting: Vec<Kind>,
    /// On while a window is open.
    windowed: Vec<Kind>,
    /// A bit for each kind that has been reported as unavailable.
    refused: AtomicU64,
    /// Unified-memory counters cannot be enabled before they are configured.
    counters_ready: AtomicBool,
    /// Nor can environment readings before the driver has started.
    driver_ready: AtomicBool,
}

impl Kinds {
    /// Whether this sort of work gets records even outside a window.
    pub fn always_traces(&self, work: Work) -> bool {
        let kernels = self.lasting.contains(&Kind::CONCURRENT_KERNEL);
        match work {
            Work::Kernel => kernels,
            Work::Graph => kernels || self.lasting.contains(&Kind::GRAPH_TRACE),
            _ => false,
        }
    }

    pub fn new(config: &Config, version: Version) -> Self {
        let mut kinds: Vec<Kind> = config.activities.iter().map(|&kind| Kind(kind)).collect();
        let asked = |kind: Kind| config.activities.contains(&kind.0);
        kinds.extend(
            NEEDS
                .iter()
                .filter(|(kind, _)| asked(*kind))
                .map(|(_, needed)| needed),
        );
        kinds.extend(DESCRIPTIONS.iter().filter(|&&kind| exists(kind, version)));
        kinds.retain(|kind| {
            !NEVER_ENABLED.contains(kind)
                && (*kind != Kind::CONCURRENT_KERNEL || !asked(Kind::KERNEL))
        });
        kinds.sort();
        kinds.dedup();
        // Graphs are traced whole only if that was on when they were instantiated, and CUPTI 13.0.48 can deadlock while
        // disabling kernels. These stay on, with their launches, by which the host leaves out what is outside a window.
        let lasts = |kind: &Kind| {
            DESCRIPTIONS.contains(kind)
                || *kind == Kind::GRAPH_TRACE
                || (*kind == Kind::CONCURRENT_KERNEL && version == Version::V13_0)
        };
        let (lasting, windowed) = kinds.into_iter().partition(lasts);
        Self {
            lasting,
            windowed,
            refused: AtomicU64::new(0),
            counters_ready: AtomicBool::new(false),
            driver_ready: AtomicBool::new(false),
        }
    }
}

fn exists(kind: Kind, version: Version) -> bool {
    kind.first_version().is_some_and(|first| first <= version)
}

fn names_thread(kind: Kind, version: Version) -> bool {
    let has = |name| Layout::of(kind, version).is_some_and(|layout| layout.field(name).is_some());
    has("threadId") || has("objectId.pt.threadId")
}

impl Tracer {
    fn asked_for(&self, kind: Kind) -> bool {
        self.session.config.activities.contains(&kind.0)
    }

    /// Does what must precede CUDA's start, or else catches up with it.
    pub(super) fn prepare_kinds(&self, late: bool) {
        if self
            .kinds
            .windowed
            .iter()
            .any(|&kind| names_thread(kind, self.cupti.version()))
        {
            // The records are still of use with other ids.
            let _ = self.cupti.use_system_thread_ids();
        }
        let switches = &self.session.config.switches;
        let device_graphs = switches.device_graphs || self.asked_for(Kind::DEVICE_GRAPH_TRACE);
        for (on, switch, name) in [
            (
                switches.latency_timestamps,
                Switch::LatencyTimestamps,
                "latency_timestamps",
            ),
            (
                switches.launch_attributes,
                Switch::LaunchAttributes,
                "launch_attributes",
            ),
            (
                switches.event_device_timestamps,
                Switch::EventDeviceTimestamps,
                "event_device_timestamps",
            ),
            (
                switches.all_sync_records,
                Switch::AllSyncRecords,
                "all_sync_records",
            ),
            (
                switches.allocation_source,
                Switch::AllocationSource,
                "allocation_source",
            ),
            (device_graphs, Switch::DeviceGraphs, "device_graphs"),
        ] {
            if on {
                self.check_switch(name, self.cupti.switch(switch, true));
            }
        }
        for kind in self
            .session
            .config
            .activities
            .iter()
            .map(|&kind| Kind(kind))
        {
            if let Some(first) = kind
                .first_version()
                .filter(|&first| first > self.cupti.version())
            {
                self.refuse(
                    kind,
                    &format!(
                        "it needs CUPTI {first} or later, and this is {}",
                        self.cupti.version()
                    ),
                );
            } else if matches!(kind, Kind::GRAPH_HOST_NODE | Kind::HOST_LAUNCH)
                && self.cupti.driver_version() < 13010
            {
                // CUPTI enables these without complaint, and then gives no records.
                self.refuse(kind, "it needs a driver that supports CUDA 13.1");
            }
        }
        for &kind in &self.kinds.lasting {
            if !late || !DESCRIPTIONS.contains(&kind) || self.cupti.enable_and_dump(kind).is_err() {
                self.enable_kind(kind);
            }
        }
        if late {
            self.prepare_kinds_after_init(false);
        }
    }

    pub(super) fn waits_for_driver(&self) -> bool {
        self.session.config.switches.hardware_trace
            || self.asked_for(Kind::UNIFIED_MEMORY_COUNTER)
            || self.asked_for(Kind::ENVIRONMENT)
    }

    /// Does what must come between the driver's start and the first context.
    pub(super) fn prepare_kinds_after_init(&self, window_is_open: bool) {
        let switches = &self.session.config.switches;
        if switches.hardware_trace {
            self.check_switch(
                "hardware_trace",
                self.cupti.switch(Switch::HardwareTrace, true),
            );
        }
        self.kinds.driver_ready.store(true, Relaxed);
        if window_is_open && self.asked_for(Kind::ENVIRONMENT) {
            self.enable_kind(Kind::ENVIRONMENT);
        }
        if self.asked_for(Kind::UNIFIED_MEMORY_COUNTER) {
            let chosen = &switches.unified_memory_counters;
            let counters = if chosen.is_empty() {
                &(1..=8).collect()
            } else {
                chosen
            };
            if let Err(error) = self.cupti.configure_unified_memory(counters) {
                return self.refuse(Kind::UNIFIED_MEMORY_COUNTER, &error.to_string());
            }
            self.kinds.counters_ready.store(true, Relaxed);
            if window_is_open {
                self.enable_kind(Kind::UNIFIED_MEMORY_COUNTER);
            }
        }
    }

    pub(super) fn enable_window_kinds(&self, on: bool) {
        let ready = |kind: &&Kind| match **kind {
            Kind::UNIFIED_MEMORY_COUNTER => self.kinds.counters_ready.load(Relaxed),
            Kind::ENVIRONMENT => self.kinds.driver_ready.load(Relaxed),
            _ => true,
        };
        for &kind in self.kinds.windowed.iter().filter(ready) {
            match (self.filter_functions(kind, on), on) {
                (true, _) => {}
                (false, true) => self.enable_kind(kind),
                (false, false) => self.disable_kind(kind),
            }
        }
    }

    pub(super) fn disable_lasting_kinds(&self) {
        let safe = |kind: &&Kind| **kind != Kind::CONCURRENT_KERNEL;
        self.kinds
            .lasting
            .iter()
            .filter(safe)
            .for_each(|&kind| self.disable_kind(kind));
    }

    /// Switches the chosen functions of an API kind. Returns false where the whole kind must be switched instead.
    fn filter_functions(&self, kind: Kind, on: bool) -> bool {
        let globs = &self.session.config.api_activity_functions;
        let domain = match kind {
            Kind::DRIVER if !globs.is_empty() => Domain::Driver,
            Kind::RUNTIME if !globs.is_empty() => Domain::Runtime,
            _ => return false,
        };
        let chosen = matcher(globs);
        for function in api::functions()
            .iter()
            .filter(|function| function.domain == domain && chosen(function.name))
        {
            // Any other error means a function that is newer than this CUPTI.
            if let Err(error @ Error { code: None, .. }) =
                self.cupti.enable_api_activity(domain, function.id, on)
            {
                if on {
                    self.check_switch("api_activity_functions", Err(error));
                }
                return false;
            }
        }
        true
    }

    fn is_refused(&self, kind: Kind) -> bool {
        self.kinds.refused.load(Relaxed) & 1u64.wrapping_shl(kind.0) != 0
    }

    fn enable_kind(&self, kind: Kind) {
        if !self.is_refused(kind)
            && let Err(error) = self.cupti.enable(kind)
        {
            self.refuse(kind, &error.to_string());
        }
    }

    fn disable_kind(&self, kind: Kind) {
        if !self.is_refused(kind) {
            // Should it stay on, the host leaves its records out.
            let _ = self.cupti.disable(kind);
        }
    }

    fn refuse(&self, kind: Kind, reason: &str) {
        self.kinds
            .refused
            .fetch_or(1u64.wrapping_shl(kind.0), Relaxed);
        self.unavailable(kind.0, None, reason);
    }

    fn check_switch(&self, name: &str, result: Result<(), Error>) {
        if let Err(error) = result {
            self.unavailable(ABSENT, Some(name), &error.to_string());
        }
    }

    fn unavailable(&self, activity: u32, switch: Option<&str>, reason: &str) {
        self.session.report(|writer| {
            let switch = writer.optional_text(switch.map(str::as_bytes))?;
            Some(Unavailable {
                activity,
                switch,
                reason: writer.text(reason.as_bytes())?,
            })
        });
    }
}
