//! Completes each stated row as a real run would, with its times, launch and scope.

use std::rc::Rc;

use cuhost_events::enums::{api_domain, work_type};
use cuhost_events::kinds::{api_call, app_exit, context, device, launch, range, stream, window};
use cuhost_events::{ColumnType, KindId};

use super::{Around, Graph, Outcome, Run, no_body};
use crate::scenario::Checked;
use crate::scenario::row::{OpenRange, Row, Value};
use crate::scenario::syntax::{Line, Word};
use crate::scenario::timing::{self, TICK};

impl Run {
    pub(super) fn event(&mut self, line: &Line, mut row: Row, around: Around) -> Outcome {
        match row.kind {
            kind if kind.parent().is_some() => self.adopt(row)?,
            device::KIND | context::KIND | stream::KIND => {
                let process = self.process(&around)?;
                self.processes[process].announce(row, around.place, &mut self.output)?;
            }
            launch::KIND => {
                let (call, work) = timing::fill_usual(&mut row);
                row.fill("call", call).fill("work", work);
                self.launch(&mut row, &around)?;
                self.clock += TICK;
            }
            app_exit::KIND => {
                self.has_exited = true;
                let signal = row.bits("signal").map(|signal| 128 + signal % 128);
                row.fill("time", self.clock.max(self.output.latest_time))
                    .fill("code", signal.unwrap_or(0));
                self.output.add(&row, 0)?;
            }
            window::KIND => {
                let opens = row
                    .fill("open", u32::from(self.windows.is_multiple_of(2)))
                    .bits("open")
                    == Some(1);
                self.windows = self.windows / 2 * 2 + if opens { 1 } else { 2 };
                self.output.add(
                    row.fill("time", self.clock)
                        .fill("index", self.windows.div_ceil(2)),
                    0,
                )?;
                self.output.end_batch()?;
            }
            range::KIND if around.graph.is_some() => return self.captured_range(line, row, around),
            _ if row.has("launch") => self.work(row, &around)?,
            _ => return self.on_the_cpu(line, row, around),
        }
        no_body(line)
    }

    /// Fills in the row's process, place and scope. Returns the process's number.
    fn locate(&mut self, row: &mut Row, around: &Around) -> Checked<usize> {
        let number = self.process(around)?;
        let process = &mut self.processes[number];
        process.locate(row, around.place, &mut self.output)?;
        row.fill(
            "scope",
            timing::scope(&around.ranges, process.thread(around.place)),
        );
        Ok(number)
    }

    fn correlation_id(&mut self, process: usize, around: &Around) -> u64 {
        let latest = &mut self.processes[process].correlation_id;
        *latest += u32::from(around.correlation_id.is_none());
        around.correlation_id.unwrap_or((*latest).into())
    }

    fn identify(&mut self, launch: &mut Row, around: &Around) -> Checked<usize> {
        let process = self.locate(launch, around)?;
        launch.fill("id", self.next_id()).fill("time", self.clock);
        launch.fill("correlation_id", self.correlation_id(process, around));
        Ok(process)
    }

    fn launch(&mut self, launch: &mut Row, around: &Around) -> Checked<()> {
        let process = self.identify(launch, around)?;
        self.output.add(launch, self.processes[process].skew)
    }

    /// A row that comes from a launch: a kernel, a copy, an allocation, a wait.
    fn work(&mut self, mut row: Row, around: &Around) -> Checked<()> {
        let is_joined = !row.is_null("launch");
        if !is_joined {
            row.fill("scope", Value::Null);
        }
        let process = self.locate(&mut row, around)?;
        let (call, work) = timing::fill_usual(&mut row);
        let place = around.place;
        if let Some(graph) = &around.graph {
            let thread = self.processes[process].thread(place);
            row.fill("graph_id", graph.id).fill(
                "graph_node_id",
                u64::from(graph.id) << 32 | self.graph_nodes,
            );
            row.fill("capture_scope", timing::scope(&graph.captured_in, thread));
            self.graph_nodes += 1;
            timing::join(&mut row, &graph.launch);
            timing::schedule(&mut row, &mut self.processes[process], place, self.clock);
        } else {
            let stated = row.bits("launch_time").or(row.bits("time"));
            let called = stated.unwrap_or(
                row.bits("start")
                    .map_or(self.clock, |start| start.min(self.clock)),
            );
            let returned = timing::schedule(&mut row, &mut self.processes[process], place, called);
            if is_joined {
                let mut launch = timing::launch_of(&row);
                launch
                    .fill("call", call)
                    .fill("work", work)
                    .fill("time", called);
                self.identify(&mut launch, around)?;
                timing::join(&mut row, &launch);
                let skew = self.processes[process].skew;
                if !timing::is_only_a_call(&row) {
                    self.output.add(&launch, skew)?;
                }
                let is_typed_already = around.correlation_id.is_some();
                if let Some(mut call) =
                    timing::blocking_call(&row, &launch, returned).filter(|_| !is_typed_already)
                {
                    self.locate(&mut call, around)?;
                    self.output.add(&call, skew)?;
                }
            }
            self.clock = self.clock.max(returned);
        }
        self.output.add(&row, self.processes[process].skew)
    }

    pub(super) fn graph(&mut self, line: &Line, words: Vec<Word>, mut around: Around) -> Outcome {
        let mut launch = self.state(launch::KIND, words, &mut around)?;
        self.launch(
            launch
                .fill("call", "cuGraphLaunch")
                .fill("work", work_type::GRAPH),
            &around,
        )?;
        let process = self.process(&around)?;
        let graphs = &mut self.processes[process].graphs;
        let next = graphs.len() as u32 + 1;
        let id = *graphs.entry(line.number).or_insert(next);
        around.graph = Some(Graph {
            id,
            launch: Rc::new(launch),
            captured_in: None,
        });
        self.graph_nodes = 0;
        self.body(line, &around)?;
        self.clock += TICK;
        Ok(())
    }

    /// A range inside a graph, which was open once, during the capture.
    fn captured_range(&mut self, line: &Line, mut row: Row, mut around: Around) -> Outcome {
        let outer = around
            .graph
            .as_ref()
            .and_then(|graph| graph.captured_in.clone());
        let process = self.process(&around)?;
        let key = (
            line.number,
            outer.as_ref().map(|range| range.id),
            row.text("name").unwrap_or_default().into(),
        );
        let range = match self.processes[process].captures.get(&key) {
            Some(range) => range.clone(),
            None => {
                let capture = Around {
                    ranges: outer,
                    ..around.clone()
                };
                self.locate(&mut row, &capture)?;
                let range = self.open_range(row.fill("start", self.clock), &capture);
                self.output
                    .add(row.fill("end", range.start), self.processes[process].skew)?;
                self.processes[process]
                    .captures
                    .entry(key)
                    .or_insert(range)
                    .clone()
            }
        };
        around.graph = around.graph.map(|graph| Graph {
            captured_in: Some(range),
            ..graph
        });
        self.body(line, &around)
    }

    fn open_range(&mut self, row: &mut Row, around: &Around) -> Rc<OpenRange> {
        row.fill("id", self.next_id());
        let number = |name| row.bits(name).unwrap_or(0);
        let text = |name| row.text(name).unwrap_or_default().to_owned();
        let range = OpenRange {
            outer: around.ranges.clone(),
            id: number("id"),
            name: text("name"),
            domain: text("domain"),
            start: number("start"),
            process: number("process"),
            thread: number("thread") as u32,
        };
        let outer = std::iter::successors(range.outer.as_deref(), |range| range.outer.as_deref());
        let depth = outer
            .filter(|outer| outer.thread == range.thread && outer.domain == range.domain)
            .count();
        row.fill("depth", depth as u32);
        Rc::new(range)
    }

    /// A range, a call, or any other row that happens at the clock's time. Its block runs within it.
    fn on_the_cpu(&mut self, line: &Line, mut row: Row, mut around: Around) -> Outcome {
        let process = self.locate(&mut row, &around)?;
        let is_span = row.has("start") && row.has("end");
        let from_end = row
            .bits("end")
            .zip(row.duration)
            .map(|(end, duration)| end.saturating_sub(duration));
        let start = row.bits("start").or(from_end).unwrap_or(self.clock);
        self.clock = start;
        row.fill("start", start).fill("time", start);
        match row.kind {
            range::KIND => around.ranges = Some(self.open_range(&mut row, &around)),
            api_call::KIND => {
                let name = row.text("name").unwrap_or_default();
                let prefixes = [
                    ("cuda", api_domain::RUNTIME),
                    ("nvtx", api_domain::NVTX),
                    ("", api_domain::DRIVER),
                ];
                let domain = prefixes
                    .iter()
                    .find(|(prefix, _)| name.starts_with(prefix))
                    .map(|entry| entry.1);
                row.fill("domain", domain)
                    .fill("nested", u32::from(around.correlation_id.is_some()));
                row.fill("result", (!row.is_null("end")).then_some(0u32));
                around.correlation_id = row
                    .fill("correlation_id", self.correlation_id(process, &around))
                    .bits("correlation_id");
            }
            kind if !KindId::all()
                .any(|child| child.parent().is_some_and(|(_, parent)| parent == kind)) =>
            {
                no_body(line)?
            }
            _ => {}
        }

        self.parents.push((row.kind, Vec::new()));
        self.block(&line.body, &around)?;
        row.children = self
            .parents
            .pop()
            .map(|(_, children)| children)
            .unwrap_or_default();
        if is_span {
            let stated = row
                .bits("end")
                .or(row.duration.map(|duration| start + duration));
            let needed = self.clock.max(start);
            self.clock = stated.unwrap_or(if needed == start {
                start + TICK
            } else {
                needed
            });
            if self.clock < needed {
                let needed = std::time::Duration::from_nanos(needed - start);
                return Err(format!(
                    "it ends too soon: with the lines inside it, it lasts {needed:?} or more"
                )
                .into());
            }
            row.fill("end", self.clock);
        }
        for column in row
            .kind
            .schema()
            .columns
            .iter()
            .filter(|column| column.ty == ColumnType::Timestamp && !column.optional)
        {
            row.fill(column.name, start);
        }
        Ok(self.output.add(&row, self.processes[process].skew)?)
    }
}
