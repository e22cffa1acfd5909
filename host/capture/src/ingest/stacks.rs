//! `--stacks`: keeps the sampler in step with the run's windows and processes, and makes rows of what it finds.

use cuhost_events::kinds::{launch_stack, stack_sample};
use cuhost_join::StackRows;
use cuhost_sampler::{Harvest, Launch, LaunchNamer, Sample, Sampler};
use cuhost_wire::Program;
use rustc_hash::FxHashMap;

use super::processes::Processes;
use super::{Output, RunState};
use crate::options::StackOptions;
use crate::plan::Plan;

/// A process's samples come within this time of its end.
const REMEMBERED_NS: u64 = 30_000_000_000;

/// The watermark waits for the sampler, but never falls further behind than this.
const LONGEST_HOLD_NS: u64 = 10_000_000_000;

pub struct Stacks<'a> {
    sampler: Sampler,
    /// Samples in a second; `None` while the sampler is stopped.
    rate: Option<u32>,
    /// The processes that have joined the run, by their pids in cuhost's namespace.
    joined: FxHashMap<u32, Joined>,
    /// The most launches that one process has made, and what that was as sampling was last asked for.
    most_launches: u64,
    launches_before: u64,
    rows: StackRows,
    watched: Option<WatchedStacks<'a>>,
}

/// The batches in which a watched run's plugins get every sample, from inside a window or not.
struct WatchedStacks<'a> {
    out: Output<'a>,
    rows: StackRows,
}

struct Joined {
    id: u64,
    uses_cuda: bool,
    has_launched: bool,
    last_seen: u64,
}

impl<'a> Stacks<'a> {
    /// Gives `None` where nobody asked for stacks, or after a notice of why there are none.
    pub fn new(plan: &Plan, out: &mut Output<'a>) -> Option<Self> {
        let is_watched = plan.options.watched_stack_rate().is_some();
        if !is_watched && !plan.delivers(stack_sample::KIND) && !plan.delivers(launch_stack::KIND) {
            return None;
        }
        let options = plan.options.clone();
        let leaves_alone =
            move |program: &Program| options.leaves_alone(&program.name, &program.command_line);
        let started = Sampler::new(cuhost_sampler::Options {
            rate: plan.options.stacks.unwrap_or_default().rate,
            leaves_alone: Box::new(leaves_alone),
        });
        let tell = |cause: &_| out.notice(None, &format!("no stacks are sampled: {cause}"));
        Some(Stacks {
            sampler: started.inspect_err(tell).ok()?,
            rate: None,
            joined: FxHashMap::default(),
            most_launches: 0,
            launches_before: 0,
            rows: StackRows::default(),
            watched: is_watched.then(|| WatchedStacks {
                out: out.branch(),
                rows: StackRows::default(),
            }),
        })
    }

    pub fn launch_namer(&self) -> LaunchNamer {
        self.sampler.launch_namer()
    }

    /// Samples a process and its descendants, whether or not any of them joins the run.
    pub fn follow(&self, pid: u32) {
        self.sampler.follow(pid);
    }

    /// Samples for those who asked. Call it again as the run goes on.
    pub fn sample(&mut self, options: StackOptions) {
        let launches = self.most_launches - self.launches_before;
        self.set_rate(Some(options.rate_after(launches)));
    }

    /// Samples only for a watched run's signs, if that has a rate.
    pub fn rest(&mut self, watched_rate: Option<u32>) {
        self.launches_before = self.most_launches;
        self.set_rate(watched_rate);
    }

    /// `None` stops the sampler, which then touches no thread.
    fn set_rate(&mut self, rate: Option<u32>) {
        if rate == self.rate {
            return;
        }
        // This ends the rows so far, so that none reaches across the edge of a window.
        if self.rate.is_some() {
            self.sampler.stop();
        }
        if let Some(rate) = rate {
            self.sampler.set_rate(rate);
            self.sampler.start();
        }
        self.rate = rate;
    }

    pub fn note_processes(&mut self, processes: &Processes, now: u64) {
        for peer in &processes.peers {
            let status = &peer.decoder.status;
            self.most_launches = self.most_launches.max(status.launches);
            let joined = Joined {
                id: status.id,
                uses_cuda: status.uses_cuda(),
                has_launched: status.has_launched,
                last_seen: now,
            };
            let earlier = self.joined.insert(status.local_pid, joined);
            // A process outside cuhost's pid namespace has the pid 0.
            if status.local_pid != 0 && earlier.is_none_or(|earlier| earlier.id != status.id) {
                self.sampler.follow(status.local_pid);
            }
        }
        self.joined
            .retain(|_, joined| now - joined.last_seen < REMEMBERED_NS);
    }

    pub fn add_rows(&mut self, run: &mut RunState) {
        let harvest = self.sampler.take();
        self.add(harvest, run);
        let earliest = run.out.now().saturating_sub(LONGEST_HOLD_NS);
        let complete_until = run.out.timestamp(self.sampler.complete_until());
        run.out.hold_watermark(complete_until.max(earliest));
    }

    /// Whether all samples up to `time` have their rows. If not, they are asked for.
    pub fn catch_up_with(&self, time: u64, out: &Output) -> bool {
        let has_caught_up = out.timestamp(self.sampler.complete_until()) >= time;
        if !has_caught_up {
            self.sampler.hurry();
        }
        has_caught_up
    }

    /// Stops the sampler, and waits for all that it has.
    pub fn drain(&mut self, run: &mut RunState) {
        self.rate = None;
        let harvest = self.sampler.finish();
        self.add(harvest, run);
    }

    fn add(&mut self, harvest: Harvest, run: &mut RunState) {
        for note in &harvest.notes {
            run.out.notice(None, note);
        }
        for sample in &harvest.samples {
            self.add_sample(sample, run);
            run.out.send_if_full();
        }
        if let Some(watched) = &mut self.watched {
            watched.out.send_as_watched_stacks();
        }
        for launch in &harvest.launches {
            self.add_launch(launch, run);
            run.out.send_if_full();
        }
    }

    fn add_sample(&mut self, sample: &Sample, run: &mut RunState) {
        let process = self.works_for(&sample.lineage);
        if run.keeps(stack_sample::KIND, run.out.timestamp(sample.start)) {
            add_sample_row(sample, process, &mut self.rows, &mut run.out);
        }
        if let Some(WatchedStacks { out, rows }) = &mut self.watched {
            add_sample_row(sample, process, rows, out);
            if out.is_full() {
                out.send_as_watched_stacks();
            }
        }
    }

    /// A worker may start CUDA for its own reasons, as those of torch.compile do, and still serve its parent.
    fn works_for(&self, lineage: &[u32]) -> Option<u64> {
        let mut joined = lineage.iter().filter_map(|pid| self.joined.get(pid));
        let launching = joined.clone().find(|joined| joined.has_launched);
        let served = launching.or_else(|| joined.find(|joined| joined.uses_cuda))?;
        Some(served.id)
    }

    fn add_launch(&mut self, launch: &Launch, run: &mut RunState) {
        if !run.windows.contains(launch.time) {
            return;
        }
        let stack = self.rows.row(&launch.stack, &mut run.out);
        run.out
            .row(launch_stack::KIND)
            .set(launch_stack::PROCESS, launch.process)
            .set(launch_stack::THREAD, launch.thread)
            .set(launch_stack::LAUNCH, launch.id)
            .set(launch_stack::TIME, launch.time)
            .set_some(launch_stack::STACK, stack);
    }
}

fn add_sample_row(sample: &Sample, process: Option<u64>, rows: &mut StackRows, out: &mut Output) {
    let (start, end) = (out.timestamp(sample.start), out.timestamp(sample.end));
    let stack = rows.row(&sample.stack, out);
    out.row(stack_sample::KIND)
        .set_some(stack_sample::PROCESS, process)
        .set(stack_sample::PID, sample.pid)
        .set(stack_sample::THREAD, sample.thread)
        .set(stack_sample::START, start)
        .set(stack_sample::END, end)
        .set(stack_sample::SAMPLES, sample.count)
        .set(stack_sample::STATE, sample.state)
        .set_some(stack_sample::AWAITED_THREAD, sample.awaited_thread)
        .set_some(stack_sample::STACK, stack);
}
