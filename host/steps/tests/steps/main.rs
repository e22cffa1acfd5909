//! Runs the finder on scenarios whose steps are known.

mod generated;
mod programs;
mod streaming;

use std::collections::BTreeMap;

use cuhost_events::enums::phase;
use cuhost_events::kinds::{kernel, step};
use cuhost_events::{Batch, KindId, Row};
use cuhost_steps::{FinderOptions, StepFinder};
use cuhost_test_batches::play;

/// Indents lines under a heading.
fn block(heading: &str, lines: &str) -> String {
    let indented: String = lines.lines().map(|line| format!("  {line}\n")).collect();
    format!("{heading}\n{indented}")
}

fn repeat(count: usize, lines: &str) -> String {
    block(&format!("repeat {count}"), lines)
}

/// One kernel for each word.
fn kernels(names: &str, duration: &str) -> String {
    let line = |name| format!("kernel {name} {duration}\n");
    names.split(' ').map(line).collect()
}

const UPLOAD: &str = "copy host_to_device 1MiB 40us\n";
const READ_RESULT: &str = "copy device_to_host 4B 2us\nsync stream=7\n";

fn forward() -> String {
    let layer = kernels(
        "norm qkv attend project add norm up gelu project add",
        "50us",
    );
    kernels("embed", "50us") + &repeat(4, &layer) + &kernels("norm head", "200us")
}

/// A forward pass, and a backward pass on autograd's thread.
fn both_passes() -> String {
    let layer = kernels("mm_t mm_n d_gelu mm_t mm_n d_norm add d_attend", "70us");
    let backward = kernels("d_loss", "20us") + &repeat(4, &layer) + &kernels("d_embed", "50us");
    forward() + &kernels("softmax loss fill", "20us") + &block("thread 2", &backward)
}

/// Nothing in it has a name that hints at a step.
fn training_step() -> String {
    UPLOAD.to_owned() + &both_passes() + &kernels("axpy axpy scale", "50us")
}

/// What came out of a finder.
struct Run {
    batches: Vec<Batch>,
}

impl Run {
    fn of(scenario: &str) -> Run {
        Run::through(StepFinder::new(FinderOptions::default()), play(scenario))
    }

    /// Checks what the schema promises, whatever the input.
    fn through(mut finder: StepFinder, input: Vec<Batch>) -> Run {
        let mut batches = Vec::new();
        for batch in &input {
            finder.push(batch.clone());
            batches.extend(std::iter::from_fn(|| finder.next_batch()));
        }
        finder.finish();
        batches.extend(std::iter::from_fn(|| finder.next_batch()));

        let run = Run { batches };
        for kind in KindId::all().filter(|&kind| kind != step::KIND) {
            let given: usize = input.iter().map(|batch| batch.rows(kind)).sum();
            assert_eq!(run.rows(kind).count(), given, "rows of {}", kind.name());
        }
        run.check_order();
        run
    }

    /// Stretches follow each other, steps count up, and each comes before the kernels that name it.
    fn check_order(&self) {
        #[derive(Default)]
        struct Seen {
            end: u64,
            finished: u64,
            phases: Vec<u32>,
        }
        let mut processes: BTreeMap<Option<u64>, Seen> = BTreeMap::new();
        for batch in &self.batches {
            for row in batch.each_row(step::KIND) {
                let seen = processes.entry(row.get(step::PROCESS)).or_default();
                let [start, end, finished] =
                    [step::START, step::END, step::FINISHED].map(|time| row.get(time).unwrap());
                assert!(seen.end <= start && start <= end && end.max(seen.finished) <= finished);
                seen.end = end;
                seen.finished = finished;
                if let Some(number) = row.get(step::NUMBER) {
                    assert_eq!(number, seen.phases.len() as u64);
                    seen.phases.push(row.get(step::PHASE).unwrap());
                }
            }
            for row in batch.each_row(kernel::KIND) {
                if let Some(number) = row.get(kernel::STEP) {
                    let phase = processes[&row.get(kernel::PROCESS)].phases[number as usize];
                    assert_eq!(row.get(kernel::PHASE), Some(phase));
                }
            }
        }
    }

    fn rows(&self, kind: KindId) -> impl Iterator<Item = Row<'_>> {
        let batches = self.batches.iter();
        batches.flat_map(move |batch| batch.each_row(kind))
    }

    fn steps(&self) -> Vec<Row<'_>> {
        let rows = self.rows(step::KIND);
        rows.filter(|row| row.get(step::NUMBER).is_some()).collect()
    }

    fn median_steady_ns(&self) -> u64 {
        let rows = self.rows(step::KIND);
        let steady = rows.filter(|row| row.get(step::PHASE) == Some(phase::STEADY));
        let mut durations: Vec<u64> = steady.filter_map(|row| row.get(step::DURATION)).collect();
        durations.sort_unstable();
        durations[durations.len() / 2]
    }

    /// A letter for each stretch: the phase's for a step, its capital for what lies around steps, and
    /// `+` for a lesser loop's turn.
    fn outline(&self) -> String {
        let letter = |row: Row| {
            let letter = ['u', 'c', 's', 'o', 't'][row.get(step::PHASE).unwrap() as usize];
            match (row.get(step::NUMBER), row.get(step::LOOP_NUMBER)) {
                (Some(_), _) => letter,
                (None, Some(_)) => '+',
                (None, None) => letter.to_ascii_uppercase(),
            }
        };
        self.rows(step::KIND).map(letter).collect()
    }
}
