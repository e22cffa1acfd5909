//! Several sources as one stream of batches, on one time axis.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use anyhow::{Context, Result, ensure};
use cuhost_events::{
    Batch, ColumnData, ColumnType, Interner, Projection, Remap, RunHeader, Source, Values, id,
};
use cuhost_join::Repaired;

use crate::identity::{self, JobCheck, MergedRun, RunFacts};
use crate::windows::{Passage, Span, WindowGate, Windows};

/// Reads sources together. It holds no batch back, so its memory doesn't depend on their length.
pub struct Merge {
    header: RunHeader,
    reported: Windows,
    inputs: Vec<Input>,
    /// The inputs that have more to give, with the one that is furthest behind on top.
    unfinished: BinaryHeap<Reverse<Reached>>,
    projection: Projection,
    strings: Interner,
    damage: Vec<String>,
}

/// How far one input has got, on the merge's time axis.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Reached {
    watermark: u64,
    input: usize,
}

struct Input {
    source: Box<dyn Source>,
    gate: WindowGate,
    has_ended: bool,
    facts: RunFacts,
    /// How long after the earliest source this one's time axis starts.
    delay: u64,
    strings: Remap,
}

impl Merge {
    pub fn new(sources: Vec<Box<dyn Source>>, reported: Windows) -> Result<Merge> {
        ensure!(
            sources.len() <= id::MAX_SOURCES,
            "at most {} sources merge",
            id::MAX_SOURCES
        );
        identity::refuse_copies(&sources)?;
        let headers = sources.iter().map(|source| source.header().clone());
        let header = headers
            .reduce(merge_headers)
            .context("no recording was given")?;

        let mut inputs = Vec::new();
        let mut unfinished = BinaryHeap::new();
        for source in sources {
            let delay = source.header().start_unix_ns - header.start_unix_ns;
            unfinished.push(Reverse(Reached {
                watermark: delay,
                input: inputs.len(),
            }));
            inputs.push(Input {
                source: Repaired::wrap(source),
                gate: WindowGate::new(reported),
                has_ended: false,
                facts: RunFacts::default(),
                delay,
                strings: Remap::default(),
            });
        }
        Ok(Merge {
            header,
            reported,
            inputs,
            unfinished,
            projection: Projection::everything(),
            strings: Interner::default(),
            damage: Vec::new(),
        })
    }

    /// The earliest start, and what every source collected.
    pub fn header(&self) -> &RunHeader {
        &self.header
    }

    /// Limits later batches to these columns. The others need not be decoded.
    pub fn set_projection(&mut self, projection: Projection) {
        self.projection = projection;
    }

    /// The sources, to be replaced by others with the same events before any is read.
    #[cfg(feature = "plugins")]
    pub(crate) fn sources_mut(&mut self) -> impl ExactSizeIterator<Item = &mut Box<dyn Source>> {
        self.inputs.iter_mut().map(|input| &mut input.source)
    }

    /// The next of what passes the gate of the source that is furthest behind.
    pub fn next_passage(&mut self) -> Option<Passage> {
        loop {
            let Reverse(reached) = self.unfinished.pop()?;
            let Some(mut passage) = self.next_passage_of(reached.input) else {
                continue;
            };
            let Passage::Batch(batch) = &mut passage else {
                self.unfinished.push(Reverse(reached));
                return Some(passage);
            };
            let watermark = batch.watermark.max(reached.watermark);
            self.unfinished.push(Reverse(Reached {
                watermark,
                ..reached
            }));
            // A watermark is a promise about all later batches, so the slowest source sets it.
            if let Some(Reverse(slowest)) = self.unfinished.peek() {
                batch.watermark = slowest.watermark;
            }
            return Some(passage);
        }
    }

    /// The next of what passes one source's gate, with the merge's times, ids and strings.
    pub(crate) fn next_passage_of(&mut self, number: usize) -> Option<Passage> {
        let is_alone = self.inputs.len() == 1;
        let input = &mut self.inputs[number];
        let mut passage = input.next_passage(&self.projection, &mut self.damage)?;
        if !is_alone && let Passage::Batch(batch) | Passage::Epilogue(batch) = &mut passage {
            input.translate(batch, number, &mut self.strings);
        }
        Some(passage)
    }

    /// One sentence for each source that has ended early, before all that is reported was read.
    pub fn damage(&self) -> &[String] {
        &self.damage
    }

    /// Whether the sources are one whole job. Ask once all have been read.
    pub fn check_job(&self) -> JobCheck {
        let mut runs = Vec::new();
        for input in &self.inputs {
            runs.push(MergedRun {
                name: input.source.name(),
                header: input.source.header(),
                facts: &input.facts,
                has_the_window: self.has_the_window(input),
            });
        }
        JobCheck::of(&runs)
    }

    /// The most windows that a source has had.
    pub fn window_count(&self) -> u32 {
        self.inputs
            .iter()
            .map(|input| input.gate.count())
            .max()
            .unwrap_or(0)
    }

    /// The names of the sources that have ended before the window that is reported.
    pub fn sources_without_the_window(&self) -> Vec<&str> {
        let lacking = self
            .inputs
            .iter()
            .filter(|input| !self.has_the_window(input));
        lacking.map(|input| input.source.name()).collect()
    }

    /// From the earliest start of what is reported to its latest end.
    pub fn span(&self) -> Span {
        let mut start = u64::MAX;
        let mut end = 0;
        for input in self
            .inputs
            .iter()
            .filter(|input| self.has_the_window(input))
        {
            let span = input.gate.span();
            start = start.min(span.start.saturating_add(input.delay));
            end = end.max(span.end.saturating_add(input.delay));
        }
        let window = match self.reported {
            Windows::Only(wanted) => Some(wanted),
            _ if self.window_count() == 1 => Some(1),
            _ => None,
        };
        Span { window, start, end }
    }

    fn has_the_window(&self, input: &Input) -> bool {
        match self.reported {
            // A source with no `window` rows is all one window.
            Windows::Only(wanted) => input.gate.count().max(1) >= wanted,
            Windows::Together | Windows::EachApart => true,
        }
    }
}

impl Input {
    /// Reads until something passes the gate. A damaged source ends at its damage.
    fn next_passage(
        &mut self,
        projection: &Projection,
        damage: &mut Vec<String>,
    ) -> Option<Passage> {
        loop {
            let passage = self.gate.next_passage();
            if passage.is_some() || self.has_ended {
                return passage;
            }
            match self.source.next_batch(projection) {
                Ok(Some(batch)) => {
                    self.facts.observe(&batch);
                    self.gate.admit(batch);
                }
                Ok(None) => self.end(),
                Err(error) => {
                    let name = self.source.name();
                    tracing::warn!(source = name, %error, "a source ends early");
                    if !self.gate.is_past_the_report() {
                        damage.push(format!("{name}: {error}; the events before that were read"));
                    }
                    self.end();
                }
            }
        }
    }

    fn end(&mut self) {
        self.has_ended = true;
        self.gate.end();
    }

    /// Moves a batch onto the merge's time axis, and keeps its ids apart from other sources'.
    fn translate(&mut self, batch: &mut Batch, number: usize, interner: &mut Interner) {
        let strings = batch.strings.clone();
        self.strings.begin_batch(&strings);
        for (column, data) in batch.tables_mut().flat_map(|table| table.columns_mut()) {
            match column.schema().ty {
                ColumnType::Timestamp => map_valid(data, |time| time.saturating_add(self.delay)),
                ColumnType::Id(id::DEVICE) => {}
                ColumnType::Id(_) => map_valid(data, |own| id::in_merge(own, number)),
                ColumnType::String => {
                    self.strings
                        .column(data, &strings, |text| interner.intern(text));
                }
                _ => {}
            }
        }
        batch.strings = interner.finish_batch();
        batch.watermark = batch.watermark.saturating_add(self.delay);
    }
}

/// Changes the values of a 64-bit column, and leaves its null rows at 0.
fn map_valid(data: &mut ColumnData, change: impl Fn(u64) -> u64) {
    let Values::W64(values) = &mut data.values else {
        return;
    };
    // Two passes with no branch are faster than one with a branch, and most columns have no nulls.
    for value in values.iter_mut() {
        *value = change(*value);
    }
    for (value, &is_valid) in values.iter_mut().zip(&data.validity) {
        *value *= u64::from(is_valid);
    }
}

fn merge_headers(first: RunHeader, second: RunHeader) -> RunHeader {
    let collected = first.collected.intersection(&second.collected);
    let earlier = std::cmp::min_by_key(first, second, |header| header.start_unix_ns);
    RunHeader {
        collected,
        ..earlier
    }
}
