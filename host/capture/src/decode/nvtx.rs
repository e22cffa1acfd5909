//! NVTX ranges, marks and names of one process.
//!
//! The join keeps the stacks of open ranges. This adds what only NVTX has: categories, colours and
//! payloads. Ranges are followed outside windows too, since one that opened there may be the scope
//! of work inside a window.

use std::iter::repeat_n;

use cuhost_events::StringId;
use cuhost_events::kinds::{mark, mark_field, outside_range, range, range_field, resource_name};
use cuhost_join::{Range, RangeEnd, RangeInScope, Text};
use cuhost_wire::TextId;
use cuhost_wire::message::{self, ABSENT, Annotation, EmptyRange};
use rustc_hash::FxHashMap;

use super::outside_ranges::OutsideRanges;
use super::values::{MARK_FIELDS, PayloadField, RANGE_FIELDS};
use super::{Envelope, ProcessJoin};
use crate::ingest::{Output, RunState};

const MAX_CATEGORY_NAMES: usize = 65_536;

/// What a range or a mark has besides its name.
#[derive(Debug)]
pub struct RangeDetails {
    category: Option<u32>,
    color: Option<u32>,
    fields: Vec<PayloadField>,
    /// Whether the range got its row already, as unfinished, when a window closed.
    has_row: bool,
}

impl RangeDetails {
    #[inline]
    fn new(at: Envelope, annotation: &Annotation, fields: &[message::Field]) -> RangeDetails {
        RangeDetails {
            category: Some(annotation.category).filter(|&category| category != 0),
            color: Some(annotation.color).filter(|_| annotation.has_color != 0),
            fields: PayloadField::keep_all(fields, at.texts),
            has_row: false,
        }
    }
}

/// A category's number holds within its domain.
#[derive(PartialEq, Eq, Hash)]
struct Category {
    domain: Option<Text>,
    number: u32,
}

#[derive(Default)]
pub struct NvtxDecoder {
    pub(super) outside: OutsideRanges,
    category_names: FxHashMap<Category, Text>,
    /// How many pops and ends had no range to close.
    stray_pops: u64,
}

impl NvtxDecoder {
    pub fn take_stray_pops(&mut self) -> u64 {
        std::mem::take(&mut self.stray_pops)
    }

    pub(super) fn push(
        &mut self,
        at: Envelope,
        push: &message::Push,
        fields: &[message::Field],
        join: &mut ProcessJoin,
        run: &mut RunState,
    ) {
        let range = new_range(at, &push.annotation, &mut run.out);
        let details = RangeDetails::new(at, &push.annotation, fields);
        join.push_at(push.depth, range, details);
        self.add_abandoned(at.time, join, run);
    }

    pub(super) fn pop(
        &mut self,
        at: Envelope,
        pop: &message::Pop,
        fields: &[message::Field],
        join: &mut ProcessJoin,
        run: &mut RunState,
    ) {
        if pop.depth == ABSENT {
            self.stray_pops += 1;
            return;
        }
        let popped = join.pop_at(pop.depth, at.thread, domain_of(at, pop.domain));
        if let Some(popped) = popped {
            self.add_closed(at, popped, fields, run);
        }
        self.add_abandoned(at.time, join, run);
    }

    pub(super) fn start(
        &mut self,
        at: Envelope,
        start: &message::RangeStart,
        fields: &[message::Field],
        join: &mut ProcessJoin,
        run: &mut RunState,
    ) {
        let range = new_range(at, &start.annotation, &mut run.out);
        let details = RangeDetails::new(at, &start.annotation, fields);
        join.start(start.id, range, details);
        self.add_abandoned(at.time, join, run);
    }

    pub(super) fn end(
        &mut self,
        at: Envelope,
        end: &message::RangeEnd,
        fields: &[message::Field],
        join: &mut ProcessJoin,
        run: &mut RunState,
    ) {
        match join.end(end.id) {
            Some(ended) => self.add_closed(at, ended, fields, run),
            None => self.stray_pops += 1,
        }
    }

    pub(super) fn end_thread(&mut self, at: Envelope, join: &mut ProcessJoin, run: &mut RunState) {
        join.end_thread(at.thread);
        self.add_abandoned(at.time, join, run);
    }

    /// Adds ranges of the default domain in which nothing happened.
    ///
    /// They are in no event's scope, so they need no place on the stacks, and can be written a
    /// column at a time.
    pub(super) fn add_empty_ranges(
        &mut self,
        at: Envelope,
        depth: u32,
        ranges: &[EmptyRange],
        join: &mut ProcessJoin,
        run: &mut RunState,
    ) {
        if join.is_in_backward() {
            self.add_one_by_one(at, depth, ranges, join, run);
            return;
        }
        join.abandon_from(depth, at.thread, None);
        self.add_abandoned(at.time, join, run);
        if !run.plan.delivers(range::KIND) {
            return;
        }

        let out = &mut run.out;
        let mut kept = Vec::with_capacity(ranges.len());
        for range in ranges {
            let start = out.timestamp(range.start);
            let end = out.timestamp(range.end);
            if run.windows.overlaps(start, end) {
                kept.push(EmptyRange {
                    start,
                    end,
                    ..*range
                });
            }
        }
        if kept.is_empty() {
            return;
        }

        let count = kept.len();
        let names = Vec::from_iter(kept.iter().map(|range| string_id(at, range.name, out)));
        let scope = join.thread_scope_row(at.thread, out);
        let ids = out.next_ids(count as u64);
        let first = out.add_rows(range::KIND, count);
        let table = out.table(range::KIND);
        table
            .fill(range::ID, first, ids)
            .fill(range::NAME, first, names)
            .fill(range::START, first, kept.iter().map(|range| range.start))
            .fill(range::END, first, kept.iter().map(|range| range.end))
            .fill(range::PROCESS, first, repeat_n(at.process, count))
            .fill(range::THREAD, first, repeat_n(at.thread, count))
            .fill(range::DOMAIN, first, repeat_n(0, count))
            .fill(range::DEPTH, first, repeat_n(depth, count))
            .fill(range::UNFINISHED, first, repeat_n(0, count));
        if let Some(scope) = scope {
            table.fill(range::SCOPE, first, repeat_n(scope, count));
        }
    }

    /// The range of an autograd node says whose work follows it, so the join must see even an empty one.
    fn add_one_by_one(
        &mut self,
        at: Envelope,
        depth: u32,
        ranges: &[EmptyRange],
        join: &mut ProcessJoin,
        run: &mut RunState,
    ) {
        let domain = TextId::NONE;
        for range in ranges {
            let annotation = Annotation {
                name: range.name,
                ..Annotation::default()
            };
            let [start, end] = [range.start, range.end].map(|time| Envelope {
                time: run.out.timestamp(time),
                ..at
            });
            self.push(start, &message::Push { annotation, depth }, &[], join, run);
            self.pop(end, &message::Pop { domain, depth }, &[], join, run);
        }
    }

    /// Gives each open range its row, marked unfinished, as the process or a window ends.
    pub(super) fn add_open(&self, time: u64, join: &mut ProcessJoin, run: &mut RunState) {
        let end = RangeEnd::Unfinished { time };
        for open in join.open_ranges() {
            if is_row_due(open.range, open.details, end, run) {
                self.add_row(&open, open.details, end, run);
                open.details.has_row = true;
                run.out.send_if_full();
            }
        }
    }

    #[inline]
    fn add_closed(
        &mut self,
        at: Envelope,
        mut closed: RangeInScope<RangeDetails>,
        more_fields: &[message::Field],
        run: &mut RunState,
    ) {
        let end = RangeEnd::Closed {
            time: at.time,
            thread: at.thread,
        };
        let more_fields = PayloadField::keep_all(more_fields, at.texts);
        closed.details.fields.extend(more_fields);
        if is_row_due(closed.range, &closed.details, end, run) {
            self.add_row(&closed, &closed.details, end, run);
        }
        if closed.range.domain.is_some() && run.plan.delivers(outside_range::KIND) {
            let fields = closed.details.fields;
            self.outside.note_range(closed.range, at.time, fields);
        }
    }

    #[inline]
    fn add_abandoned(&self, time: u64, join: &mut ProcessJoin, run: &mut RunState) {
        let end = RangeEnd::Unfinished { time };
        for abandoned in join.take_abandoned() {
            if is_row_due(abandoned.range, &abandoned.details, end, run) {
                self.add_row(&abandoned, &abandoned.details, end, run);
            }
        }
    }

    fn add_row<D>(
        &self,
        placed: &RangeInScope<D>,
        details: &RangeDetails,
        end: RangeEnd,
        run: &mut RunState,
    ) {
        let out = &mut run.out;
        let category_name = self.category_name(placed.range.domain.as_ref(), details, out);
        let row = placed
            .add_row(end, out)
            .set_some(range::CATEGORY, details.category)
            .set_some(range::CATEGORY_NAME, category_name)
            .set_some(range::COLOR, details.color)
            .index();
        if run.plan.delivers(range_field::KIND) {
            RANGE_FIELDS.add_fields(row, &details.fields, out);
        }
    }

    pub(super) fn mark(
        &self,
        at: Envelope,
        annotation: &Annotation,
        fields: &[message::Field],
        join: &mut ProcessJoin,
        run: &mut RunState,
    ) {
        if !run.keeps(mark::KIND, at.time) {
            return;
        }
        let out = &mut run.out;
        let details = RangeDetails::new(at, annotation, fields);
        let category_name = self.category_name(domain_of(at, annotation.domain), &details, out);
        let name = string_id(at, annotation.name, out);
        let domain = string_id(at, annotation.domain, out);
        let scope = join.thread_scope_row(at.thread, out);
        let row = out
            .row(mark::KIND)
            .set(mark::PROCESS, at.process)
            .set(mark::THREAD, at.thread)
            .set_some(mark::SCOPE, scope)
            .set(mark::NAME, name)
            .set(mark::DOMAIN, domain)
            .set(mark::TIME, at.time)
            .set_some(mark::CATEGORY, details.category)
            .set_some(mark::CATEGORY_NAME, category_name)
            .set_some(mark::COLOR, details.color)
            .index();
        if run.plan.delivers(mark_field::KIND) {
            MARK_FIELDS.add_fields(row, &details.fields, out);
        }
    }

    pub(super) fn name_category(&mut self, at: Envelope, naming: &message::CategoryName) {
        if self.category_names.len() >= MAX_CATEGORY_NAMES {
            return;
        }
        let category = Category {
            domain: domain_of(at, naming.domain).cloned(),
            number: naming.category,
        };
        self.category_names
            .insert(category, owned_text(at, naming.name));
    }

    #[inline]
    fn category_name(
        &self,
        domain: Option<&Text>,
        details: &RangeDetails,
        out: &mut Output,
    ) -> Option<StringId> {
        let number = details.category?;
        let domain = domain.cloned();
        let name = self.category_names.get(&Category { domain, number })?;
        Some(name.id(out))
    }
}

pub(super) fn add_resource_name(at: Envelope, naming: &message::ResourceName, out: &mut Output) {
    let object = string_id(at, naming.object, out);
    let domain = string_id(at, naming.domain, out);
    let name = string_id(at, naming.name, out);
    out.row(resource_name::KIND)
        .set(resource_name::PROCESS, at.process)
        .set(resource_name::TIME, at.time)
        .set(resource_name::OBJECT, object)
        .set(resource_name::HANDLE, naming.handle)
        .set_some(resource_name::STREAM, at.id_of(naming.stream_id))
        .set(resource_name::DOMAIN, domain)
        .set(resource_name::NAME, name);
}

#[inline]
fn new_range(at: Envelope, annotation: &Annotation, out: &mut Output) -> Range {
    Range {
        id: out.next_id(),
        thread: at.thread,
        start: at.time,
        name: owned_text(at, annotation.name),
        domain: domain_of(at, annotation.domain).cloned(),
    }
}

/// A range gets one row, in the first window that it overlaps.
#[inline]
fn is_row_due(range: &Range, details: &RangeDetails, end: RangeEnd, run: &RunState) -> bool {
    let end = end.time().max(range.start);
    !details.has_row && run.plan.delivers(range::KIND) && run.windows.overlaps(range.start, end)
}

/// `None` for the default domain, which a domain without a name also is.
#[inline]
fn domain_of<'e>(at: Envelope<'e>, id: TextId) -> Option<&'e Text> {
    at.text(id).filter(|name| !name.as_str().is_empty())
}

/// A missing text reads as empty.
#[inline]
fn owned_text(at: Envelope, id: TextId) -> Text {
    at.text(id).cloned().unwrap_or_else(|| Text::new(""))
}

/// A missing text reads as the empty string, whose id is 0.
#[inline]
fn string_id(at: Envelope, id: TextId, out: &mut Output) -> StringId {
    at.text(id).map_or(0, |text| text.id(out))
}
