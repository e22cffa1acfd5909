//! What cuhost asks the GPUs itself: their attributes, and samples of their counters.

use std::path::PathBuf;
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use cuhost_cupti::metrics::{self, Sampler, Samples};
use cuhost_cupti::{Driver, Search};
use cuhost_events::enums::coverage_state;
use cuhost_events::id;
use cuhost_events::kinds::{device_attribute, metric_sample, metric_value};
use rustc_hash::FxHashMap;

use crate::clock::CuptiClock;
use crate::output::Output;
use crate::plan::Plan;
use crate::windows::Windows;

const POLL_PERIOD: Duration = Duration::from_millis(100);
const DEFAULT_INTERVAL: Duration = Duration::from_millis(10);

/// The longest wait for the sampling thread, once the app runs.
const PATIENCE: Duration = Duration::from_secs(2);

/// Each attribute's number, name and value.
type Attributes = Vec<(u32, String, i32)>;

#[derive(Default)]
pub struct Hardware {
    /// By device id.
    attributes: FxHashMap<u64, Attributes>,
    sampling: Option<Sampling>,
    clock: CuptiClock,
    failures: Vec<String>,
}

struct Sampling {
    orders: Sender<Order>,
    findings: Receiver<Finding>,
    thread: JoinHandle<()>,
}

enum Order {
    /// The libcupti that the app found, for when cuhost finds none.
    Library(PathBuf),
    /// Poll now, and then drop this.
    Poll(Sender<()>),
}

enum Finding {
    Samples { device: u64, samples: Samples },
    Failure(metrics::Error),
}

impl Hardware {
    /// Returns once sampling has begun, so that it covers the app from its start.
    pub fn start(plan: &Plan) -> Hardware {
        let mut hardware = Hardware::default();
        if plan.delivers(device_attribute::KIND)
            && let Ok(driver) = Driver::load()
        {
            let devices = driver.devices().unwrap_or_default().into_iter();
            hardware.attributes = devices
                .map(|gpu| (id::of_device(gpu.uuid), driver.attributes(gpu.ordinal)))
                .collect();
        }
        if !plan.collected.metrics.is_empty() {
            let ((orders, ordered), (found, findings)) = (
                crossbeam_channel::unbounded(),
                crossbeam_channel::unbounded(),
            );
            let search = Search {
                explicit: plan.options.cupti.clone(),
                cuhost: std::env::current_exe().ok(),
            };
            let metrics = Vec::from_iter(plan.collected.metrics.iter().cloned());
            let interval = plan
                .collected
                .metric_interval_ns
                .map_or(DEFAULT_INTERVAL, Duration::from_nanos);
            let thread =
                std::thread::spawn(move || sample(search, &metrics, interval, &ordered, &found));
            hardware.sampling = Some(Sampling {
                orders,
                findings,
                thread,
            });
            hardware.poll_within(Duration::MAX);
        }
        hardware
    }

    pub fn offer_library(&self, path: &str) {
        if let Some(sampling) = &self.sampling {
            let _ = sampling.orders.send(Order::Library(path.into()));
        }
    }

    /// Makes the next [`Hardware::add_samples`] reach the present.
    pub fn catch_up(&self) {
        self.poll_within(PATIENCE);
    }

    fn poll_within(&self, patience: Duration) {
        if let Some(sampling) = &self.sampling {
            let (done, wait) = crossbeam_channel::bounded(0);
            drop(sampling.orders.send(Order::Poll(done)));
            let _ = wait.recv_timeout(patience);
        }
    }

    pub fn add_attributes(&self, process: u64, device: u64, out: &mut Output) {
        use device_attribute::*;
        let Some(attributes) = self.attributes.get(&device) else {
            let reason = "cuhost itself can't see this GPU; check CUDA_VISIBLE_DEVICES";
            return out.coverage(
                Some(process),
                out.now(),
                KIND.name(),
                coverage_state::UNAVAILABLE,
                Some(reason),
            );
        };
        for (number, name, value) in attributes {
            let name = out.intern(name);
            let mut row = out.row(KIND);
            row.set(PROCESS, process)
                .set(DEVICE, device)
                .set(ATTRIBUTE, *number)
                .set(NAME, name);
            row.set(VALUE, (*value).into());
        }
    }

    pub fn add_samples(&mut self, plan: &Plan, windows: &Windows, out: &mut Output) {
        if let Some(findings) = self
            .sampling
            .as_ref()
            .map(|sampling| sampling.findings.clone())
        {
            self.add(&findings, plan, windows, out);
        }
    }

    /// Stops sampling, and adds the last samples.
    pub fn finish(&mut self, plan: &Plan, windows: &Windows, out: &mut Output) {
        if let Some(Sampling {
            orders,
            findings,
            thread,
        }) = self.sampling.take()
        {
            drop(orders);
            let _ = thread.join();
            self.add(&findings, plan, windows, out);
        }
    }

    fn add(
        &mut self,
        findings: &Receiver<Finding>,
        plan: &Plan,
        windows: &Windows,
        out: &mut Output,
    ) {
        let wall_clock = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        self.clock.pair(
            wall_clock.as_nanos() as u64,
            out.timestamp(cuhost_wire::monotonic_ns()),
        );
        for finding in findings.try_iter() {
            match finding {
                Finding::Samples { device, samples } => {
                    self.add_rows(device, samples, plan, windows, out)
                }
                Finding::Failure(cause) => {
                    let reason = cause.to_string();
                    if !self.failures.contains(&reason) {
                        let subject = metric_sample::KIND.name();
                        out.coverage(
                            None,
                            out.now(),
                            subject,
                            coverage_state::UNAVAILABLE,
                            Some(&reason),
                        );
                        self.failures.push(reason);
                    }
                }
            }
        }
    }

    fn add_rows(
        &self,
        device: u64,
        samples: Samples,
        plan: &Plan,
        windows: &Windows,
        out: &mut Output,
    ) {
        if samples.overflowed {
            out.loss(
                None,
                Some(metric_sample::KIND),
                1,
                "the GPU's sample buffer filled; use a longer interval",
            );
        }
        for sample in samples.samples {
            let span = self
                .clock
                .timestamp(sample.start)
                .zip(self.clock.timestamp(sample.end));
            let Some((start, end)) =
                span.filter(|&(start, end)| start <= end && windows.overlaps(start, end))
            else {
                continue;
            };
            let mut row = out.row(metric_sample::KIND);
            row.set(metric_sample::DEVICE, device)
                .set(metric_sample::START, start)
                .set(metric_sample::END, end);
            let parent = row.index();
            for (name, value) in plan.collected.metrics.iter().zip(sample.values) {
                let name = out.intern(name);
                let mut row = out.row(metric_value::KIND);
                row.set(metric_value::PARENT, parent)
                    .set(metric_value::NAME, name)
                    .set(metric_value::VALUE, value);
            }
            out.send_if_full();
        }
    }
}

/// Samples every visible GPU until `orders` is dropped.
fn sample(
    mut search: Search,
    metrics: &[String],
    interval: Duration,
    orders: &Receiver<Order>,
    found: &Sender<Finding>,
) {
    let fail = |cause| drop(found.send(Finding::Failure(cause)));
    let start = |search: &Search| -> Result<Vec<(u64, Sampler)>, metrics::Error> {
        let mut samplers = Vec::new();
        for gpu in Driver::load()?.devices()? {
            match Sampler::start(search, metrics, interval, gpu.uuid) {
                Ok(sampler) => samplers.push((id::of_device(gpu.uuid), sampler)),
                Err(cause @ metrics::Error::Load(_)) => return Err(cause),
                Err(cause) => fail(cause),
            }
        }
        Ok(samplers)
    };
    let mut started = start(&search);
    if matches!(started, Err(metrics::Error::Load(_))) && search.explicit.is_none() {
        search.explicit = orders.iter().find_map(|order| {
            if let Order::Library(path) = order {
                Some(path)
            } else {
                None
            }
        });
        if search.explicit.is_some() {
            started = start(&search);
        }
    }
    let mut samplers = started.map_err(fail).unwrap_or_default();

    let pass_on = |device, polled: Result<Samples, metrics::Error>| {
        polled
            .map(|samples| drop(found.send(Finding::Samples { device, samples })))
            .map_err(fail)
            .is_ok()
    };
    loop {
        let order = orders.recv_timeout(POLL_PERIOD);
        if matches!(order, Err(RecvTimeoutError::Disconnected)) {
            break;
        }
        samplers.retain_mut(|(device, sampler)| pass_on(*device, sampler.poll()));
        if let Ok(Order::Poll(done)) = order {
            drop(done);
        }
    }
    for (device, sampler) in samplers {
        pass_on(device, sampler.stop());
    }
}
