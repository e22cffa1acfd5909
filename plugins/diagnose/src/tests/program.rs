//! A model of one host thread and one stream, on which tests play programs. Times are in microseconds.

use cuhost_sdk::events::{CopyDirection, MemoryKind, Phase};
use cuhost_sdk::prelude::*;
use cuhost_sdk::testing::{Harness, TestBatch};

use crate::Diagnose;

pub struct Program {
    pub batch: TestBatch,
    /// The time that the host thread has reached.
    pub host: u64,
    /// When the GPU will have finished all that has been launched.
    pub gpu: u64,
    /// How many calls have been made, which is also the next one's correlation id.
    calls: u32,
    line: &'static str,
    scope: Option<u32>,
    /// The labels that work gets.
    step: Option<u64>,
    phase: Option<Phase>,
    steps_made: u64,
    /// Those of the steps and the work that follow. Calls are always of process 0.
    pub process: u64,
    pub loop_number: Option<u32>,
}

pub fn ns(microseconds: u64) -> Cell {
    (microseconds * 1000).into()
}

impl Program {
    pub fn new() -> Program {
        let mut batch = TestBatch::default();
        batch.push(Kind::Device, [("multiprocessors", 132.into())]);
        Program {
            batch,
            host: 0,
            gpu: 0,
            calls: 0,
            line: "train.py:1",
            scope: None,
            step: None,
            phase: None,
            steps_made: 0,
            process: 0,
            loop_number: None,
        }
    }

    pub fn steps(mut self, count: u64, step: impl Fn(&mut Program)) -> Program {
        for _ in 0..count {
            let scope = [("name", "step".into()), ("range", self.host.into())];
            self.scope = Some(self.batch.push(Kind::Scope, scope));
            step(&mut self);
        }
        self
    }

    /// Plays one stretch of a run with a loop. It is a numbered step unless it is start-up or teardown.
    pub fn labelled(
        &mut self,
        phase: Phase,
        play: impl Fn(&mut Program) -> &mut Program,
    ) -> &mut Self {
        self.phase = Some(phase);
        self.step = None;
        if phase != Phase::START_UP && phase != Phase::TEARDOWN {
            self.step = Some(self.steps_made);
            self.steps_made += 1;
        }
        let start = self.host;
        let previous_finish = self.host.max(self.gpu);
        play(self);
        let finish = self.host.max(self.gpu);
        let cells = [
            ("process", self.process.into()),
            ("loop_number", self.loop_number.into()),
            ("number", self.step.into()),
            ("phase", phase.0.into()),
            ("start", ns(start)),
            ("end", ns(self.host)),
            ("finished", ns(finish)),
            ("duration", ns(finish - previous_finish)),
        ];
        self.batch.push(Kind::Step, cells);
        self
    }

    /// Puts what follows inside these ranges, the outermost first.
    pub fn inside(&mut self, ranges: &[&str]) -> &mut Self {
        self.scope = None;
        for &name in ranges {
            let cells = [
                ("name", name.into()),
                ("parent", self.scope.into()),
                ("start", ns(self.host)),
            ];
            self.scope = Some(self.batch.push(Kind::Scope, cells));
        }
        self
    }

    pub fn at(&mut self, line: &'static str) -> &mut Self {
        self.line = line;
        self
    }

    /// Spends time on the host, outside CUDA.
    pub fn compute(&mut self, time: u64) -> &mut Self {
        self.host += time;
        self
    }

    /// Queues work, which starts 8 us after its launch or 1 us after the work ahead of it.
    pub fn work(&mut self, kind: Kind, call: &str, time: u64, more: Vec<(&str, Cell)>) {
        let start = (self.host + 8).max(self.gpu + 1);
        self.gpu = start + time;
        let cells = [
            ("process", self.process.into()),
            ("start", ns(start)),
            ("end", ns(self.gpu)),
            ("launch_time", ns(self.host)),
            ("launch_call", call.into()),
            ("correlation_id", self.calls.into()),
            ("line", self.line.into()),
            ("scope", self.scope.into()),
            ("step", self.step.into()),
            ("phase", self.phase.map(|phase| phase.0).into()),
        ];
        self.batch.push(kind, cells.into_iter().chain(more));
    }

    pub fn launch_grid(&mut self, name: &str, time: u64, blocks: u32) -> &mut Self {
        let shape = vec![
            ("name", name.into()),
            ("grid_x", blocks.into()),
            ("grid_y", 1.into()),
            ("grid_z", 1.into()),
        ];
        self.work(Kind::Kernel, "cuLaunchKernel", time, shape);
        self.calls += 1;
        self.compute(4)
    }

    pub fn launch(&mut self, time: u64) -> &mut Self {
        self.launch_grid("void ns::tick<4>(int)", time, 1024)
    }

    pub fn call(&mut self, name: &str, time: u64) -> &mut Self {
        let times = [
            ("start", ns(self.host)),
            ("end", ns(self.host + time)),
            ("correlation_id", self.calls.into()),
        ];
        let place = [
            ("name", name.into()),
            ("line", self.line.into()),
            ("scope", self.scope.into()),
        ];
        self.batch
            .push(Kind::ApiCall, times.into_iter().chain(place));
        self.calls += 1;
        self.compute(time)
    }

    /// Makes a call that returns once the GPU has finished.
    pub fn drain(&mut self, name: &str) -> &mut Self {
        self.call(name, self.gpu.saturating_sub(self.host) + 3)
    }

    pub fn copy_to_host(&mut self, name: &str, bytes: u64, memory: MemoryKind) -> &mut Self {
        let direction = CopyDirection::DEVICE_TO_HOST.0;
        let cells = vec![
            ("bytes", bytes.into()),
            ("direction", direction.into()),
            ("destination_memory", memory.0.into()),
        ];
        self.work(Kind::Copy, name, 2 + bytes / 20_000, cells);
        self.drain(name)
    }

    pub fn upload_pageable(&mut self, bytes: u64) -> &mut Self {
        let cells = vec![
            ("bytes", bytes.into()),
            ("direction", CopyDirection::HOST_TO_DEVICE.0.into()),
            ("source_memory", MemoryKind::PAGEABLE.0.into()),
        ];
        self.work(Kind::Copy, "cuMemcpyHtoDAsync", 2 + bytes / 20_000, cells);
        self.drain("cuMemcpyHtoDAsync")
    }

    pub fn range(&mut self, name: &str, time: u64) -> &mut Self {
        self.batch.push(
            Kind::Range,
            [
                ("name", name.into()),
                ("start", ns(self.host)),
                ("end", ns(self.host + time)),
            ],
        );
        self.compute(time)
    }

    pub fn report(&self) -> Report {
        let mut harness = Harness::<Diagnose>::start(&[]).unwrap();
        harness.feed(&self.batch).unwrap();
        harness.finish().unwrap()
    }
}
