//! Carries out a scenario's lines, in order, on a clock for each process.

mod events;
mod stating;

use std::rc::Rc;

use cuhost_events::kinds::{app_exit, process, scope, synchronization};
use cuhost_events::{ColumnId, KindId};

use super::output::Output;
use super::places::{Place, Process};
use super::row::{OpenRange, Row};
use super::syntax::{Line, Word};
use super::{Checked, Recorded, ScenarioError, shown, suggest, values};

const BLOCK_VERBS: [&str; 7] = ["repeat", "with", "thread", "graph", "wait", "batch", "sync"];
const CHILD_VERBS: [&str; 4] = ["field", "parameter", "output", "metric"];

struct Run {
    output: Output,
    processes: Vec<Process>,
    /// The process of lines that are in no `process` block.
    implicit_process: Option<usize>,
    clock: u64,
    last_id: u64,
    graph_nodes: u64,
    windows: u32,
    has_exited: bool,
    /// The placeholders of the repeats under way, innermost last.
    counters: Vec<(String, u64)>,
    /// For each row whose block is running, its kind and the children stated so far.
    parents: Vec<(KindId, Vec<Row>)>,
}

/// What a line takes from the blocks around it.
#[derive(Clone, Default)]
struct Around {
    process: Option<usize>,
    place: Place,
    /// The words of `with` lines, innermost last.
    defaults: Vec<Word>,
    ranges: Option<Rc<OpenRange>>,
    /// That of the API call under way.
    correlation_id: Option<u64>,
    graph: Option<Graph>,
}

#[derive(Clone)]
struct Graph {
    id: u32,
    launch: Rc<Row>,
    captured_in: Option<Rc<OpenRange>>,
}

/// An error on the line being run, or one from further in that has its line already.
enum Failure {
    Here(String),
    Within(ScenarioError),
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Failure::Here(message)
    }
}

impl From<ScenarioError> for Failure {
    fn from(error: ScenarioError) -> Self {
        Failure::Within(error)
    }
}

type Outcome = Result<(), Failure>;

pub fn record(lines: &[Line]) -> Result<Recorded, ScenarioError> {
    let at_end = |message| ScenarioError {
        line: lines.last().map_or(1, |line| line.number),
        message,
    };
    let mut run = Run {
        output: Output::new().map_err(at_end)?,
        processes: Vec::new(),
        implicit_process: None,
        clock: 0,
        last_id: 0,
        graph_nodes: 0,
        windows: 0,
        has_exited: false,
        counters: Vec::new(),
        parents: Vec::new(),
    };
    run.block(lines, &Around::default())?;
    run.finish().map_err(at_end)
}

impl Run {
    fn finish(mut self) -> Checked<Recorded> {
        let end = self
            .processes
            .iter()
            .map(|process| process.clock)
            .fold(self.clock, u64::max);
        let end = end.max(self.output.latest_time);
        for process in self.processes {
            process.end(end, &mut self.output)?;
        }
        if !self.has_exited {
            self.output
                .add(Row::new(app_exit::KIND).fill("time", end), 0)?;
        }
        self.output.finish()
    }

    fn block(&mut self, lines: &[Line], around: &Around) -> Result<(), ScenarioError> {
        for line in lines {
            for count in 0..line.repeat.as_ref().map_or(1, |repeat| repeat.count) {
                let depth = self.counters.len();
                self.counters.extend(
                    line.repeat
                        .as_ref()
                        .map(|repeat| (repeat.placeholder.clone(), count)),
                );
                self.line(line, around.clone())
                    .map_err(|failure| match failure {
                        Failure::Here(message) => line.error(message),
                        Failure::Within(error) => error,
                    })?;
                self.counters.truncate(depth);
            }
        }
        Ok(())
    }

    fn line(&mut self, line: &Line, mut around: Around) -> Outcome {
        if self.clock.max(self.output.latest_time) > values::MAX_TIME {
            return Err(String::from("the scenario lasts over 30 years; shorten it").into());
        }
        let mut words: Vec<Word> = line.words.iter().map(|word| self.counted(word)).collect();
        match (line.verb.as_str(), &words[..]) {
            ("repeat", _) => self.body(line, &around),
            ("wait", [word]) if word.key.is_none() && values::duration(&word.text).is_some() => {
                self.clock += values::time(word, 0)?;
                no_body(line)
            }
            ("wait", _) => {
                Err(String::from("write `wait` with one duration, as in `wait 5ms`").into())
            }
            ("batch", []) => {
                self.output.end_batch()?;
                no_body(line)
            }
            ("batch", _) => Err(String::from("`batch` stands alone on its line").into()),
            ("thread", [first, ..]) if first.key.is_none() => {
                words[0].key = Some("thread".into());
                self.with(line, words, around)
            }
            ("thread", _) => {
                Err(String::from("write `thread` with its id, as in `thread 2`").into())
            }
            ("with", _) => self.with(line, words, around),
            ("graph", _) => self.graph(line, words, around),
            ("process", _) => self.process_block(line, words, around),
            (verb, _) if CHILD_VERBS.contains(&verb) => self.children(line, &words),
            (verb, _) => {
                let row = self.state(kind_named(verb)?, words, &mut around)?;
                self.event(line, row, around)
            }
        }
    }

    /// `word` with the counts of the repeats around it filled in.
    fn counted(&self, word: &Word) -> Word {
        let mut word = word.clone();
        for (placeholder, count) in self.counters.iter().rev() {
            for text in word
                .key
                .iter_mut()
                .chain([&mut word.text])
                .filter(|text| text.contains(placeholder))
            {
                *text = text.replace(placeholder, &count.to_string());
            }
        }
        word
    }

    fn body(&mut self, line: &Line, around: &Around) -> Outcome {
        if line.body.is_empty() {
            return Err(format!(
                "`{}` applies to the lines indented under it, and there are none",
                line.verb
            )
            .into());
        }
        Ok(self.block(&line.body, around)?)
    }

    fn with(&mut self, line: &Line, mut words: Vec<Word>, mut around: Around) -> Outcome {
        self.take_place(None, &mut words, &mut around.place)?;
        for word in &words {
            let key = word
                .key
                .as_deref()
                .ok_or_else(|| format!("write {} as `column=value`", shown(&word.text)))?;
            let columns = || ColumnId::all().map(ColumnId::name);
            if !columns().any(|name| name == key || name.strip_suffix("_x") == Some(key)) {
                let hint = suggest(key, columns().collect::<std::collections::BTreeSet<_>>());
                return Err(format!("no kind has a column {}; {hint}", shown(key)).into());
            }
        }
        around.defaults.extend(words);
        self.body(line, &around)
    }

    fn process_block(&mut self, line: &Line, mut words: Vec<Word>, outer: Around) -> Outcome {
        let skew = words
            .extract_if(.., |word| word.key.as_deref() == Some("skew"))
            .last();
        let skew = skew.map_or(Ok(0), |word| values::time(&word, 0))?;
        let at: Vec<Word> = words
            .extract_if(.., |word| word.key.as_deref() == Some("at"))
            .collect();
        let mut around = Around {
            place: outer.place,
            defaults: outer.defaults,
            ..Around::default()
        };
        let row = self.state(process::KIND, words, &mut around)?;
        let known = row.bits("pid").and_then(|_| {
            self.processes
                .iter()
                .position(|process| process.is_named_by(&row))
        });
        let number = known.map_or_else(|| self.start_process(row, skew), Ok)?;
        around.process = Some(number);
        let outer_clock = std::mem::replace(&mut self.clock, self.processes[number].clock);
        self.take_place(None, &mut { at }, &mut around.place)?;
        self.block(&line.body, &around)?;
        self.processes[number].clock = std::mem::replace(&mut self.clock, outer_clock);
        Ok(())
    }

    fn start_process(&mut self, row: Row, skew: u64) -> Checked<usize> {
        self.processes.push(Process::start(
            row,
            self.processes.len(),
            skew,
            &mut self.output,
        )?);
        Ok(self.processes.len() - 1)
    }

    /// The number of the process that a line belongs to.
    fn process(&mut self, around: &Around) -> Checked<usize> {
        if let Some(number) = around.process.or(self.implicit_process) {
            return Ok(number);
        }
        let number = self.start_process(Row::new(process::KIND), 0)?;
        Ok(*self.implicit_process.insert(number))
    }

    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}

fn kind_named(verb: &str) -> Checked<KindId> {
    match KindId::named(verb).or((verb == "sync").then_some(synchronization::KIND)) {
        Some(scope::KIND) => {
            Err("scopes come from indentation: put lines under a `range` line".into())
        }
        Some(kind) => Ok(kind),
        None => {
            let verbs = KindId::all()
                .map(KindId::name)
                .chain(BLOCK_VERBS)
                .chain(CHILD_VERBS);
            Err(format!(
                "{} is not a kind of event; {}",
                shown(verb),
                suggest(verb, verbs)
            ))
        }
    }
}

fn no_body(line: &Line) -> Outcome {
    let message = || {
        format!(
            "nothing can be indented under the `{}` on line {}; move it left",
            line.verb, line.number
        )
    };
    line.body
        .first()
        .map_or(Ok(()), |inner| Err(inner.error(message()).into()))
}
