//! What a run collects: from the subscription and the flags to the collector's configuration.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cuhost_cupti::ActivityKind;
use cuhost_events::kinds::*;
use cuhost_events::{KindId, Projection, Subscription};
use cuhost_wire::{Config, DEFAULT_FLUSH_PERIOD, FunctionFilter, Hello, Switches, Trigger};
use wildmatch::WildMatch;

use crate::options::{CaptureOptions, Graphs};

/// Graph replay costs less the fewer buffers CUPTI completes, and a busy app has three at once.
const LARGE_BUFFER_BYTES: usize = 4 << 20;

/// How far the watermark trails, on top of the flush period.
const WATERMARK_LAG: Duration = Duration::from_millis(900);

/// CUPTI leaks and loses the records of graphs unless these are collected together.
const WORK: [KindId; 4] = [kernel::KIND, copy::KIND, memset::KIND, graph_trace::KIND];

const LAUNCH_ATTRIBUTES: &[&str] = &[
    "kernel.access_window_address",
    "kernel.access_window_bytes",
    "kernel.access_window_hit_ratio",
    "kernel.access_window_hit",
    "kernel.access_window_miss",
];

pub struct Plan {
    pub options: CaptureOptions,
    pub collected: Subscription,
    pub projection: Projection,
    pub config: Config,
    /// Whether kernels, copies and memsets are collected.
    pub traces_work: bool,
    delivered: [bool; KindId::COUNT],
}

impl Plan {
    pub fn new(
        mut options: CaptureOptions,
        mut collected: Subscription,
        projection: Projection,
    ) -> Result<Plan> {
        ensure!(
            !options.device_graphs || options.graphs == Graphs::Graph,
            "--device-graphs needs --graphs graph"
        );
        if options.late_attach {
            ensure!(
                options.starts_closed(),
                "--late-attach needs --paused, --delay or --capture-range nvtx:GLOB"
            );
            let refusal = |flag| {
                format!("--late-attach can't be used with {flag}, which needs CUPTI from the start")
            };
            ensure!(
                options.capture_range != Some(Trigger::ProfilerApi),
                refusal("--capture-range cuda")
            );
            ensure!(options.graphs == Graphs::Node, refusal("--graphs graph"));
        }
        if let Some(path) = &mut options.cupti {
            // The app may change its working folder before it starts CUDA.
            *path = std::path::absolute(&*path).with_context(|| format!("--cupti {path:?}"))?;
        }
        let needs_kernels = options.stall_timeout.is_some() || collected.has(kernel_function::KIND);
        let traces_work = needs_kernels || WORK.iter().any(|&kind| collected.has(kind));
        if traces_work && options.graphs == Graphs::Graph {
            collected.add(graph_trace::KIND, &[]);
        }
        let mut delivered = [false; KindId::COUNT];
        KindId::all().for_each(|kind| delivered[kind.index()] = collected.has(kind));
        let mut plan = Plan {
            options,
            collected,
            projection,
            config: Config::default(),
            traces_work,
            delivered,
        };
        plan.config = plan.configure();
        Ok(plan)
    }

    #[inline]
    pub fn delivers(&self, kind: KindId) -> bool {
        self.delivered[kind.index()]
    }

    /// The kinds that somebody asked for.
    pub fn subscribed(&self) -> impl Iterator<Item = KindId> {
        KindId::all().filter(|&kind| self.delivers(kind) && !kind.always_passes())
    }

    pub fn watermark_lag(&self) -> Duration {
        WATERMARK_LAG + self.options.flush_period.unwrap_or(DEFAULT_FLUSH_PERIOD)
    }

    pub fn leaves_alone(&self, hello: &Hello) -> bool {
        let mut globs = self
            .options
            .leave_alone
            .iter()
            .map(|glob| WildMatch::new(glob));
        globs.any(|glob| glob.matches(&hello.name) || glob.matches(&hello.command_line))
    }

    /// The activity kinds that feed `kind` in this run.
    pub fn activities_of(&self, kind: KindId) -> impl Iterator<Item = ActivityKind> {
        let unused = if self.options.serialize_kernels {
            ActivityKind::CONCURRENT_KERNEL
        } else {
            ActivityKind::KERNEL
        };
        let named = kind
            .schema()
            .cupti
            .iter()
            .filter_map(|name| ActivityKind::named(name));
        named
            .filter(move |&activity| activity != unused && self.missing_flag(kind.name()).is_none())
    }

    /// The kinds and columns that hold values only under a switch: the switch's name on the wire, its flag, whether
    /// it is on, and what it fills.
    pub fn switches(&self) -> [(&'static str, &'static str, bool, &'static [&'static str]); 6] {
        let options = &self.options;
        [
            (
                "",
                "--graphs graph",
                options.graphs == Graphs::Graph,
                &["graph_trace"],
            ),
            (
                "device_graphs",
                "--graphs graph --device-graphs",
                options.device_graphs,
                &["device_graph_trace"],
            ),
            (
                "latency_timestamps",
                "--queued-times",
                options.queued_times,
                &["kernel.queued", "kernel.submitted"],
            ),
            (
                "launch_attributes",
                "--launch-attributes",
                options.launch_attributes,
                LAUNCH_ATTRIBUTES,
            ),
            (
                "event_device_timestamps",
                "--event-times",
                options.event_times,
                &["cuda_event.device_time"],
            ),
            (
                "allocation_source",
                "--allocation-source",
                options.allocation_source,
                &["allocation.source"],
            ),
        ]
    }

    /// The flag without which `subject`, a kind or a column, stays empty.
    pub fn missing_flag(&self, subject: &str) -> Option<&'static str> {
        self.switches()
            .into_iter()
            .find(|(_, _, on, fills)| !on && fills.contains(&subject))
            .map(|switch| switch.1)
    }

    /// The globs of a kind's functions; none where it isn't collected.
    fn functions(&self, kind: KindId) -> Vec<String> {
        match self.collected.kinds.get(kind.name()) {
            Some(globs) if globs.is_empty() => vec!["*".into()],
            globs => globs.into_iter().flatten().cloned().collect(),
        }
    }

    fn configure(&self) -> Config {
        let options = &self.options;
        let kinds = KindId::all()
            .filter(|kind| self.delivers(*kind) || (self.traces_work && WORK.contains(kind)));
        let modules = self
            .delivers(code_module::KIND)
            .then_some(ActivityKind::MODULE);
        let activities = kinds
            .flat_map(|kind| self.activities_of(kind))
            .chain(modules);
        let has_launch = |kind: KindId| kind == launch::KIND || kind.column("launch").is_some();
        Config {
            cupti: options.cupti.clone(),
            activities: activities.map(|activity| activity.0).collect(),
            switches: Switches {
                latency_timestamps: options.queued_times,
                launch_attributes: options.launch_attributes,
                event_device_timestamps: options.event_times,
                all_sync_records: options.all_syncs,
                allocation_source: options.allocation_source,
                device_graphs: options.device_graphs,
                hardware_trace: options.hardware_trace,
                unified_memory_counters: options
                    .unified_memory_counters
                    .iter()
                    .map(|&counter| counter as u32)
                    .collect(),
            },
            api_activity_functions: self
                .collected
                .kinds
                .get(api_activity::KIND.name())
                .into_iter()
                .flatten()
                .cloned()
                .collect(),
            launches: self.traces_work || self.subscribed().any(has_launch),
            launch_symbols: self.delivers(launch::KIND) && self.projection.has(launch::NAME.id),
            nvtx: true,
            nvtx_payloads: self.delivers(range_field::KIND) || self.delivers(mark_field::KIND),
            graph_nodes: self.traces_work && options.graphs == Graphs::Node,
            api_calls: FunctionFilter {
                functions: self.functions(api_call::KIND),
                parameters: self.functions(api_parameter::KIND),
            },
            resource_callbacks: self.delivers(resource_callback::KIND),
            sync_callbacks: self.delivers(sync_callback::KIND),
            python_lines: options.pytorch.python_lines,
            trigger: options.capture_range.clone(),
            late_attach: options.late_attach,
            buffer_bytes: options
                .buffer_size
                .unwrap_or(LARGE_BUFFER_BYTES.min(options.queue_bytes() / 16)),
            flush_period_ms: Some(
                options
                    .flush_period
                    .unwrap_or(DEFAULT_FLUSH_PERIOD)
                    .as_millis() as u64,
            ),
        }
    }
}
