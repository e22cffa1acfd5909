//! Turns sightings of processes that the collector is not in into blind spots and notes.

use cuhost_cupti::uuid_text;
use cuhost_events::enums::blindness;

use super::RunState;
use super::processes::Processes;
use crate::probes::{Sighting, Uuid};

/// How many strays a blind spot names. It counts the rest.
const MAX_NAMED: usize = 5;

/// Apps often run this with an environment of their own. It starts CUDA, but gives the GPU no work.
const MONITOR: &str = "nvidia-smi";

#[derive(Default)]
pub struct Sightings {
    named_strays: Vec<String>,
    stray_count: usize,
}

impl Sightings {
    /// Call this after a poll, so that `processes` knows who has started CUDA with the collector.
    pub fn add(&mut self, sighting: Sighting, processes: &Processes, run: &mut RunState) {
        match sighting {
            Sighting::Stray { pid, program } => {
                let is_left_alone = run.plan.leaves_alone(&program.name, &program.command_line);
                let only_asks = program.name == MONITOR;
                if !is_left_alone && !only_asks && !processes.accounts_for(pid, &program) {
                    self.add_stray(format!("{} (pid {pid})", program.name), run);
                }
            }
            Sighting::IdleNeighbours { gpu, count } => {
                let text = format!(
                    "{} had a context on {}. No work of theirs has been seen so far, but any would \
                     add to this run's times",
                    others(count),
                    name_of(&gpu),
                );
                run.out.notice(None, &text);
            }
            Sighting::BusyNeighbours { gpu, count } => {
                let text = format!(
                    "{} computed on {}, so kernel times and gaps include their turns. Run again \
                     with the GPU to yourself",
                    others(count),
                    name_of(&gpu),
                );
                let effect = blindness::SHARED;
                run.out.blind_spot(None, "shared_gpu", effect, &text);
            }
        }
    }

    pub fn has_strays(&self) -> bool {
        self.stray_count > 0
    }

    /// A later row takes the place of an earlier one, so each tells of all the strays so far.
    fn add_stray(&mut self, name: String, run: &mut RunState) {
        self.stray_count += 1;
        if self.named_strays.len() < MAX_NAMED {
            self.named_strays.push(name);
        }
        let mut names = self.named_strays.join(", ");
        if self.stray_count > MAX_NAMED {
            names += &format!(" and {} more", self.stray_count - MAX_NAMED);
        }
        let text = format!(
            "{names} started CUDA untraced, as a child does whose environment was cleared. Pass \
             CUDA_INJECTION64_PATH, NVTX_INJECTION64_PATH and CUHOST_SOCKET on to it, or name it \
             in --leave-alone"
        );
        let effect = blindness::UNSEEN;
        run.out.blind_spot(None, "untraced_process", effect, &text);
    }
}

fn others(count: usize) -> String {
    match count {
        1 => "1 process outside this run".into(),
        _ => format!("{count} processes outside this run"),
    }
}

fn name_of(gpu: &Uuid) -> String {
    format!("GPU-{}", uuid_text(gpu))
}
