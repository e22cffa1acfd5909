//! Turns runs of CUPTI's activity records into rows, a column at a time.

use std::collections::BTreeMap;
use std::rc::Rc;

use cuhost_cupti::{ActivityKind, Field, api};
use cuhost_events::kinds::{device, device_attribute, kernel, kernel_function};
use cuhost_events::{ColumnData, ColumnId, Values, id};
use cuhost_wire::TextId;
use cuhost_wire::message::Activity;

use rustc_hash::FxHashSet;

use crate::captures::Captures;
use crate::clock::CuptiClock;
use crate::launches::{Launch, Launches};
use crate::layouts::{Decoding, Member, Source, Versions};
use crate::output::Output;
use crate::process::Run;
use crate::text::{Text, Texts};
use crate::windows::Phase;

/// Higher device numbers are not remembered.
const MAX_DEVICES: u64 = 1024;

/// Past this many, the kernels seen so far are forgotten, so that their `kernel_function` rows may repeat.
const MAX_FUNCTIONS: usize = 65_536;

/// A record, and the place of its launch.
type Record<'a> = (&'a [u8], Option<usize>);

/// The GPU's side of one process.
#[derive(Default)]
pub struct Gpu {
    pub process: u64,
    pub versions: Option<Versions>,
    pub clock: CuptiClock,
    pub launches: Launches,
    pub captures: Captures,
    decodings: BTreeMap<u32, Option<Rc<Decoding>>>,
    /// Device ids by NVIDIA's number.
    devices: Vec<Option<u64>>,
    /// Each context and kernel symbol that has a `kernel_function` row.
    functions: FxHashSet<(u64, Text)>,
    /// What has come since the caller last took these.
    pub finished_work: bool,
    pub untimed_work: u64,
    pub unjoined_work: u64,
}

impl Gpu {
    pub fn new(process: u64) -> Gpu {
        Gpu {
            process,
            ..Gpu::default()
        }
    }

    /// Adds the rows of a run of records. `None` where the run makes no sense.
    pub fn decode(
        &mut self,
        header: &Activity,
        bytes: &[u8],
        texts: &Texts,
        run: &mut Run,
    ) -> Option<()> {
        let (activity, versions, stride) = (
            ActivityKind(header.kind),
            self.versions?,
            header.stride as usize,
        );
        if !ActivityKind::ALL.contains(&activity) {
            return Some(());
        }
        let decoding = self.decodings.entry(activity.0);
        let decoding =
            decoding.or_insert_with(|| Decoding::new(activity, versions, run.plan).map(Rc::new));
        let Some(decoding) = decoding.clone() else {
            return Some(());
        };
        if stride < decoding.layout.size {
            return None;
        }

        let records = self.join(&decoding, bytes.chunks_exact(stride), run);
        if decoding.is_work && run.plan.options.stall_timeout.is_some() {
            let end = decoding.layout.field("end")?;
            self.untimed_work += records
                .iter()
                .filter(|record| end.read(record.0).is_none())
                .count() as u64;
        }
        if decoding.kind == kernel::KIND && run.plan.delivers(kernel_function::KIND) {
            self.add_functions(&decoding, &records, texts, &mut run.out)?;
        }
        if records.is_empty() || !run.plan.delivers(decoding.kind) {
            return Some(());
        }
        let first = run.out.add_rows(decoding.kind, records.len());
        let mut fill = Filler {
            records: &records,
            first,
            values: Vec::new(),
            validity: Vec::new(),
        };
        if decoding.kind == device::KIND {
            let hardware = run.hardware();
            let (index, uuid) = (decoding.layout.field("id")?, decoding.layout.field("uuid")?);
            fill.column(device::ID.id, &mut run.out, |(record, _), out| {
                let device =
                    self.learn_device(index.read(record)?, uuid.bytes(record)?.try_into().ok());
                if run.plan.delivers(device_attribute::KIND) {
                    hardware.add_attributes(self.process, device, out);
                }
                Some(device)
            });
        }
        for &(column, source) in &decoding.columns {
            self.fill(&mut fill, column, source, texts, &mut run.out);
        }
        Some(())
    }

    /// Finds each record's launch, and leaves out the records that belong to no window.
    fn join<'a>(
        &mut self,
        decoding: &Decoding,
        records: impl Iterator<Item = &'a [u8]>,
        run: &Run,
    ) -> Vec<Record<'a>> {
        let collecting = decoding.kind.always_passes() || run.windows.phase() != Phase::Closed;
        let mut kept = Vec::with_capacity(records.size_hint().0);
        self.finished_work |= decoding.is_work;
        for record in records {
            let place = decoding
                .join
                .and_then(|(id, work)| self.launches.claim(read(&id, record)? as u32, work));
            if place.map_or(collecting, |place| self.launches.at(place).in_window) {
                self.unjoined_work += u64::from(decoding.is_work && place.is_none());
                kept.push((record, place));
            }
        }
        kept
    }

    /// Adds a row for each kernel that runs in a context for the first time.
    fn add_functions(
        &mut self,
        decoding: &Decoding,
        kernels: &[Record],
        texts: &Texts,
        out: &mut Output,
    ) -> Option<()> {
        use kernel_function::*;
        let (name, context) = (
            decoding.layout.field("name")?,
            decoding.layout.field("contextId")?,
        );
        for (record, _) in kernels {
            let Some((symbol, context)) = text(name, record, texts).zip(context.read(record))
            else {
                continue;
            };
            if self.functions.len() >= MAX_FUNCTIONS {
                out.anomaly(
                    self.process,
                    "evicted_kernel_functions",
                    std::mem::take(&mut self.functions).len() as u64,
                );
            }
            if self.functions.insert((context, symbol.clone())) {
                let (name, symbol) = (symbol.demangled().id(out), symbol.id(out));
                let context = id::within_process(self.process, context as u32);
                out.row(KIND)
                    .set(PROCESS, self.process)
                    .set(CONTEXT, context)
                    .set(NAME, name)
                    .set(SYMBOL, symbol);
            }
        }
        Some(())
    }

    /// A device's id is fixed at its first mention, which should be the record with its UUID.
    fn learn_device(&mut self, index: u64, uuid: Option<[u8; 16]>) -> u64 {
        let id = uuid.map_or(
            id::within_process(self.process, index as u32),
            id::of_device,
        );
        if index >= MAX_DEVICES {
            return id;
        }
        self.devices
            .resize(self.devices.len().max(index as usize + 1), None);
        *self.devices[index as usize].get_or_insert(id)
    }

    #[inline]
    fn device(&mut self, index: u64) -> u64 {
        self.devices
            .get(index as usize)
            .copied()
            .flatten()
            .unwrap_or_else(|| self.learn_device(index, None))
    }

    fn fill(
        &mut self,
        fill: &mut Filler,
        column: ColumnId,
        source: Source,
        texts: &Texts,
        out: &mut Output,
    ) {
        let (clock, launches, process) = (&self.clock, &self.launches, self.process);
        let launch = |place: Option<usize>| -> Option<&Launch> { Some(launches.at(place?)) };
        // A missing text reads as the empty string where the column can't be null.
        let no_text = (!column.schema().optional).then_some(0);
        match source {
            Source::Number(member) => {
                fill.column(column, out, |(record, _), _| member.read(record, texts))
            }
            Source::Flag(member) => {
                fill.column(column, out, |(record, _), _| {
                    Some((member.read(record, texts)? != 0).into())
                });
            }
            Source::Time(field) => fill.column(column, out, |(record, _), _| {
                clock.timestamp(read(&field, record)?)
            }),
            Source::Span { start, end, is_end } => fill.column(column, out, |(record, _), _| {
                let (start, end) = (
                    clock.timestamp(read(&start, record)?)?,
                    clock.timestamp(read(&end, record)?)?,
                );
                (start <= end).then_some(if is_end { end } else { start })
            }),
            Source::Text(field) => fill.column(column, out, |(record, _), out| {
                text(field, record, texts)
                    .map(|text| text.id(out).into())
                    .or(no_text)
            }),
            Source::Demangled(field) => fill.column(column, out, |(record, _), out| {
                text(field, record, texts)
                    .map(|text| text.demangled().id(out).into())
                    .or(no_text)
            }),
            Source::Array(field) => fill.column(column, out, |(record, _), out| {
                Some(out.intern(&field.text(record)?).into())
            }),
            Source::Domain(domain) => fill.column(column, out, |_, _| Some(domain as u64)),
            Source::Function(domain, field) => fill.column(column, out, |(record, _), out| {
                let id = read(&field, record)? as u32;
                Some(match api::function(domain, id) {
                    Some(function) => out.intern(function.name).into(),
                    None => out
                        .intern(&format!("{domain:?}_{id}").to_lowercase())
                        .into(),
                })
            }),
            Source::Process => fill.column(column, out, |_, _| Some(process)),
            Source::Device(field) => fill.column(column, out, |(record, _), _| {
                Some(self.device(read(&field, record)?))
            }),
            Source::WithinProcess(field) => {
                fill.column(column, out, |(record, _), _| {
                    Some(id::within_process(process, read(&field, record)? as u32))
                });
            }
            Source::Launch => fill.column(column, out, |(_, place), _| Some(launch(place)?.id)),
            Source::LaunchCall => fill.column(column, out, |(_, place), out| {
                Some(launch(place)?.call.id(out).into())
            }),
            Source::LaunchThread => fill.column(column, out, |(_, place), _| {
                Some(launch(place)?.thread.into())
            }),
            Source::LaunchTime => {
                fill.column(column, out, |(_, place), _| Some(launch(place)?.time))
            }
            Source::Line => fill.column(column, out, |(_, place), out| {
                Some(launch(place)?.line.as_ref()?.id(out).into())
            }),
            Source::Scope => fill.column(column, out, |(_, place), out| {
                Some(launch(place)?.scope.row(out)?.into())
            }),
            Source::CaptureScope(node) => fill.column(column, out, |(record, _), out| {
                Some(
                    self.captures
                        .scope_of(read(&node, record)?)?
                        .row(out)?
                        .into(),
                )
            }),
        }
    }
}

/// [`Field::read`], with a path for plain numbers that is short enough to lie inside each column's loop.
#[inline(always)]
fn read(field: &Field, record: &[u8]) -> Option<u64> {
    let is_plain = !field.signed && field.bits.is_none() && field.only_when.is_none();
    let bytes = record.get(field.offset..)?;
    let value = match field.width {
        4 if is_plain => u32::from_ne_bytes(*bytes.first_chunk()?).into(),
        8 if is_plain => u64::from_ne_bytes(*bytes.first_chunk()?),
        _ => return field.read(record),
    };
    (field.null != Some(value)).then_some(value)
}

#[inline(always)]
fn text<'t>(pointer: Field, record: &[u8], texts: &'t Texts) -> Option<&'t Text> {
    texts.get(TextId(read(&pointer, record)? as u32))
}

impl Member {
    #[inline(always)]
    fn read(&self, record: &[u8], texts: &Texts) -> Option<u64> {
        match self.pointer {
            None => read(&self.field, record),
            Some(pointer) => self.field.read(text(pointer, record, texts)?.bytes()),
        }
    }
}

/// Fills the columns of rows that were just added, one for each record.
struct Filler<'a> {
    records: &'a [Record<'a>],
    first: usize,
    values: Vec<u64>,
    validity: Vec<u8>,
}

impl<'a> Filler<'a> {
    #[inline]
    fn column(
        &mut self,
        column: ColumnId,
        out: &mut Output,
        mut value: impl FnMut(Record<'a>, &mut Output) -> Option<u64>,
    ) {
        self.values.resize(self.records.len(), 0);
        self.validity.resize(self.records.len(), 0);
        for ((&record, slot), valid) in self
            .records
            .iter()
            .zip(&mut self.values)
            .zip(&mut self.validity)
        {
            let value = value(record, out);
            (*slot, *valid) = (value.unwrap_or(0), value.is_some().into());
        }
        if self.validity.contains(&1) {
            self.append(out.table(column.kind).append_to(column, self.first));
        }
    }

    fn append(&self, data: &mut ColumnData) {
        if !data.validity.is_empty() || self.validity.contains(&0) {
            data.validity.resize(self.first, 1);
            data.validity.extend_from_slice(&self.validity);
        }
        match &mut data.values {
            Values::W8(values) => values.extend(self.values.iter().map(|&value| value as u8)),
            Values::W32(values) => values.extend(self.values.iter().map(|&value| value as u32)),
            Values::W64(values) => values.extend_from_slice(&self.values),
        }
    }
}
