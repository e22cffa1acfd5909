//! Synthetic processes that write launches and kernel records as the collector does, at a set rate, with no GPU.
//!
//! `cuhost -- producers --rate 8000000` traces them; `make bench-ingest` tries several rates.

use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use cuhost_cupti::{ActivityKind, Layout, Version};
use cuhost_wire::message::{Annotation, Attached, CuptiClock, Finished, Launch, Pop, Push, work};
use cuhost_wire::{Connection, Hello, Lost, Region, SOCKET_VARIABLE, Writer, monotonic_ns};

const VERSION: Version = Version(130001);
const CU_LAUNCH_KERNEL: u32 = 307;
const KERNEL_NAMES: usize = 64;
/// Each step is one NVTX range.
const KERNELS_PER_STEP: usize = 250;

#[derive(Parser)]
struct Arguments {
    #[arg(long, default_value_t = 8)]
    processes: u32,
    /// Kernels a second, over all processes
    #[arg(long, default_value_t = 8_000_000)]
    rate: u64,
    #[arg(long, default_value_t = 3)]
    seconds: u64,
    /// Be this one of the processes
    #[arg(long, hide = true)]
    rank: Option<u32>,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let steps = arguments.rate * arguments.seconds
        / u64::from(arguments.processes)
        / KERNELS_PER_STEP as u64;
    if let Some(rank) = arguments.rank {
        return produce(rank, steps as u32, Duration::from_secs(arguments.seconds));
    }
    let (program, began) = (std::env::current_exe()?, Instant::now());
    let start = |rank| {
        Command::new(&program)
            .args(std::env::args().skip(1))
            .arg(format!("--rank={rank}"))
            .spawn()
    };
    for mut process in (0..arguments.processes)
        .map(start)
        .collect::<Result<Vec<_>, _>>()?
    {
        ensure!(process.wait()?.success(), "a producer failed");
    }
    let kernels = steps * KERNELS_PER_STEP as u64 * u64::from(arguments.processes);
    println!(
        r#"{{"kernels": {kernels}, "seconds": {}}}"#,
        began.elapsed().as_secs_f64()
    );
    Ok(())
}

fn produce(rank: u32, steps: u32, duration: Duration) -> Result<()> {
    let socket = std::env::var_os(SOCKET_VARIABLE).context("run this under cuhost")?;
    let pid = std::process::id();
    let hello = Hello {
        pid,
        rank: Some(rank),
        name: "producer".into(),
        ..Hello::default()
    };
    let (_connection, _, region) = Connection::join(&socket, &hello)?;
    let mut producer = Producer::new(Arc::new(region), pid)?;
    let began = Instant::now();
    for step in 0..steps {
        producer.launch(step);
        producer.finish(step);
        std::thread::sleep(
            duration
                .mul_f64(f64::from(step) / f64::from(steps))
                .saturating_sub(began.elapsed()),
        );
    }
    producer
        .status
        .send(&Finished { exec: 0 }, &[])
        .context("the status stream is full")
}

struct Producer {
    status: Writer,
    thread: Writer,
    cupti: Writer,
    stride: usize,
    /// The offsets of a record's correlation id, start and end.
    offsets: [usize; 3],
    records: Vec<u8>,
}

impl Producer {
    fn new(region: Arc<Region>, pid: u32) -> Result<Producer> {
        let layout = Layout::of(ActivityKind::CONCURRENT_KERNEL, VERSION).context("no layout")?;
        let offset = |name| {
            layout
                .field(name)
                .expect("every kernel record has it")
                .offset
        };
        let (mut status, mut cupti) = (
            Writer::for_status(region.clone()),
            Writer::new(region.clone(), 0),
        );
        status.send(
            &Attached {
                cupti_version: VERSION.0,
                ..Attached::default()
            },
            &[],
        );
        cupti.send(
            &CuptiClock {
                cupti_ns: monotonic_ns(),
            },
            &[],
        );
        let mut records = vec![0; KERNELS_PER_STEP * layout.size];
        for (index, record) in records.chunks_exact_mut(layout.size).enumerate() {
            // This writer has too few texts to ever forget them, so their ids hold.
            let name = cupti
                .text(format!("_Z9kernel_{:02}Pf", index % KERNEL_NAMES).as_bytes())
                .context("no room")?;
            put(record, offset("name"), u64::from(name.0).to_ne_bytes());
        }
        let offsets = ["correlationId", "start", "end"].map(offset);
        Ok(Producer {
            status,
            thread: Writer::new(region, pid),
            cupti,
            stride: layout.size,
            offsets,
            records,
        })
    }

    fn launch(&mut self, step: u32) {
        let name = self.thread.text(b"step").unwrap_or_default();
        let pushed = self.thread.send(
            &Push {
                annotation: Annotation {
                    name,
                    ..Annotation::default()
                },
                depth: 0,
            },
            &[],
        );
        for index in 0..KERNELS_PER_STEP {
            let launch = Launch {
                correlation_id: correlation_id(step, index),
                function: CU_LAUNCH_KERNEL,
                work: work::KERNEL,
                ..Launch::default()
            };
            if self.thread.send(&launch, &[]).is_none() {
                self.thread.region().count_lost(Lost::Launch, 1);
            }
        }
        if pushed.and(self.thread.send(&Pop::default(), &[])).is_none() {
            self.thread.region().count_lost(Lost::Range, 1);
        }
    }

    fn finish(&mut self, step: u32) {
        let (now, [id, start, end]) = (monotonic_ns(), self.offsets);
        for (index, record) in self.records.chunks_exact_mut(self.stride).enumerate() {
            let number = correlation_id(step, index);
            put(record, id, number.to_ne_bytes());
            put(record, start, (now + index as u64).to_ne_bytes());
            put(
                record,
                end,
                (now + index as u64 + 500 + u64::from(number % 997)).to_ne_bytes(),
            );
        }
        self.cupti.send_records(
            ActivityKind::CONCURRENT_KERNEL.0,
            self.stride,
            &self.records,
        );
    }
}

/// With gaps, as other calls leave them.
fn correlation_id(step: u32, index: usize) -> u32 {
    step.wrapping_mul(KERNELS_PER_STEP as u32)
        .wrapping_add(index as u32)
        .wrapping_mul(3)
        .wrapping_add(1)
}

fn put<const N: usize>(record: &mut [u8], offset: usize, bytes: [u8; N]) {
    record[offset..offset + N].copy_from_slice(&bytes);
}
