//! Turns a line's words into the values that it states.

use cuhost_events::kinds::{context, device, stream};
use cuhost_events::{ColumnId, ColumnType, KindId};

use super::{Around, Outcome, Run, no_body};
use crate::scenario::places::Place;
use crate::scenario::row::{Row, Value, columns_for};
use crate::scenario::syntax::{Line, Word};
use crate::scenario::{Checked, values};

/// How many fields, parameters or metric values one row may have.
const MAX_CHILDREN: usize = 4096;

impl Run {
    /// Acts on the words that say when and where, and removes them.
    pub(super) fn take_place(
        &mut self,
        kind: Option<KindId>,
        words: &mut Vec<Word>,
        place: &mut Place,
    ) -> Checked<()> {
        for word in std::mem::take(words) {
            let number = || values::number(&word).map(Some);
            match (word.key.as_deref().filter(|_| !word.is_null()), kind) {
                (Some("at"), _) => self.clock = values::time(&word, self.clock)?,
                (Some("thread"), _) => place.thread = number()?,
                (Some("device"), _) | (Some("index"), Some(device::KIND)) => {
                    place.device = number()?
                }
                (Some("stream"), _) | (Some("stream_id"), Some(stream::KIND)) => {
                    place.stream = number()?
                }
                _ => words.push(word),
            }
        }
        Ok(())
    }

    /// A row with what its line says, and then what the `with` lines around it say.
    pub(super) fn state(
        &mut self,
        kind: KindId,
        mut words: Vec<Word>,
        around: &mut Around,
    ) -> Checked<Row> {
        self.take_place(Some(kind), &mut words, &mut around.place)?;
        let mut row = Row::new(kind);
        for word in &words {
            match word.key.as_deref() {
                None => row.state_bare(word)?,
                Some("duration") if !row.has("duration") => {
                    row.state_duration(values::time(word, 0)?)?
                }
                Some(key) => {
                    for (column, word) in columns_for(kind, key, word)? {
                        row.state(column, self.value(column, &word, around)?)?;
                    }
                }
            }
        }
        for word in around.defaults.iter().rev() {
            let key = word.key.as_deref().unwrap_or_default();
            if row.has(key) || row.has(&format!("{key}_x")) {
                for (column, word) in columns_for(kind, key, word)? {
                    row.fill(column.name(), self.value(column, &word, around)?);
                }
            }
        }
        match (row.bits("start"), row.bits("end")) {
            (Some(start), Some(end)) if end < start => {
                Err("its `end` comes before its `start`".into())
            }
            (Some(_), Some(_)) if row.duration.is_some() => {
                Err("give two of start, end and duration".into())
            }
            _ => Ok(row),
        }
    }

    fn value(&mut self, column: ColumnId, word: &Word, around: &Around) -> Checked<Value> {
        let (name, schema) = (column.name(), column.schema());
        if word.is_null() {
            return if schema.optional {
                Ok(Value::Null)
            } else {
                Err(format!("`{column}` is never null"))
            };
        }
        let bits = || {
            values::bits(word, schema.ty, self.clock)
                .map_err(|problem| format!("{name}: {problem}"))
        };
        let (kind, place) = match schema.ty {
            ColumnType::String => return Ok(word.text[..].into()),
            ColumnType::Row(_) => {
                return Err(format!(
                    "`{name}` comes from indentation: put the line under its owner"
                ));
            }
            ColumnType::Id("process") => {
                return Err(format!(
                    "leave `{name}` out, and put lines under a `process` line"
                ));
            }
            ColumnType::Id("device") if name != "id" => (
                device::KIND,
                Place {
                    device: Some(values::number(word)?),
                    ..around.place
                },
            ),
            ColumnType::Id("context") if name != "id" => (
                context::KIND,
                Place {
                    device: Some(values::number(word)?.saturating_sub(1)),
                    ..around.place
                },
            ),
            ColumnType::Id("stream") if name != "id" => (
                stream::KIND,
                Place {
                    stream: Some(values::number(word)?),
                    ..around.place
                },
            ),
            ColumnType::Id(_) => return values::number(word).map(Value::from),
            _ => return bits().map(Value::from),
        };
        let process = self.process(around)?;
        self.processes[process]
            .refer_to(kind, place, &mut self.output)
            .map(Value::from)
    }

    /// A `field`, `parameter`, `output` or `metric` line.
    pub(super) fn children(&mut self, line: &Line, words: &[Word]) -> Outcome {
        let parent = self.parents.last().map(|(kind, _)| *kind);
        let kind = KindId::all()
            .find(|kind| parent.is_some() && kind.parent().map(|(_, kind)| kind) == parent);
        let kind = kind.ok_or_else(|| {
            format!(
                "indent `{}` under a range, mark, api_call or metric_sample",
                line.verb
            )
        })?;
        for word in words {
            let mut row = Row::child(kind, word)?;
            row.fill("output", u32::from(line.verb == "output"));
            self.adopt(row)?;
        }
        no_body(line)
    }

    pub(super) fn adopt(&mut self, child: Row) -> Checked<()> {
        let parent = child.kind.parent().map_or(child.kind, |(_, parent)| parent);
        match self.parents.last_mut() {
            Some((_, children)) if children.len() == MAX_CHILDREN => Err(format!(
                "a {} can have {MAX_CHILDREN} values at most",
                parent.name()
            )),
            Some((kind, children)) if *kind == parent => {
                children.push(child);
                Ok(())
            }
            _ => Err(format!(
                "indent `{}` under a `{}` line",
                child.kind.name(),
                parent.name()
            )),
        }
    }
}
