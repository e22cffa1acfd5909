//! NVTX ranges, marks and names of one process.

use std::iter::repeat_n;

use cuhost_events::id;
use cuhost_events::kinds::{mark, range, resource_name};
use cuhost_wire::message::{self, ABSENT, Annotation, EmptyRange};
use cuhost_wire::{Origin, TextId};
use rustc_hash::FxHashMap;

use crate::process::Run;
use crate::scopes::{Open, Range, Scopes};
use crate::text::{Text, Texts};
use crate::values::{Field, MARK_FIELDS, RANGE_FIELDS};

const MAX_CATEGORY_NAMES: usize = 65_536;

/// By domain and category.
#[derive(Default)]
struct CategoryNames(FxHashMap<(Text, u32), Text>);

impl CategoryNames {
    fn of(&self, domain: &Text, details: &Details) -> Option<&Text> {
        details
            .category
            .and_then(|category| self.0.get(&(domain.clone(), category)))
    }
}

#[derive(Debug)]
pub struct Details {
    category: Option<u32>,
    color: Option<u32>,
    fields: Vec<Field>,
    /// Whether it got its row already, as unfinished, when a window closed.
    has_row: bool,
}

pub struct Nvtx {
    process: u64,
    pub scopes: Scopes<Details>,
    category_names: CategoryNames,
    empty: Text,
    /// The caller takes the count.
    pub stray_pops: u64,
}

impl Details {
    fn new(annotation: &Annotation, fields: &[message::Field], texts: &Texts) -> Details {
        Details {
            category: Some(annotation.category).filter(|&category| category != 0),
            color: (annotation.has_color != 0).then_some(annotation.color),
            fields: Field::all(fields, texts),
            has_row: false,
        }
    }
}

impl Nvtx {
    pub fn new(process: u64, main_thread: u32) -> Nvtx {
        let (scopes, category_names) = (Scopes::new(main_thread), CategoryNames::default());
        Nvtx {
            process,
            scopes,
            category_names,
            empty: Text::new(""),
            stray_pops: 0,
        }
    }

    /// A text, or the empty one in place of none.
    fn text(&self, id: TextId, texts: &Texts) -> Text {
        texts.get(id).unwrap_or(&self.empty).clone()
    }

    fn range(&self, at: Origin, annotation: &Annotation, texts: &Texts, run: &mut Run) -> Range {
        let (name, domain) = (
            self.text(annotation.name, texts),
            self.text(annotation.domain, texts),
        );
        Range {
            id: run.out.next_id(),
            process: self.process,
            thread: at.thread,
            start: at.time,
            name,
            domain,
        }
    }

    pub fn push(
        &mut self,
        at: Origin,
        push: &message::Push,
        fields: &[message::Field],
        texts: &Texts,
        run: &mut Run,
    ) {
        let range = self.range(at, &push.annotation, texts, run);
        self.scopes.push(
            push.depth,
            range,
            Details::new(&push.annotation, fields, texts),
        );
        self.add_abandoned(at.time, run);
    }

    pub fn pop(
        &mut self,
        at: Origin,
        pop: &message::Pop,
        fields: &[message::Field],
        texts: &Texts,
        run: &mut Run,
    ) {
        if pop.depth == ABSENT {
            self.stray_pops += 1;
            return;
        }
        if let Some(open) = self.scopes.pop(
            at.thread,
            texts.get(pop.domain).unwrap_or(&self.empty),
            pop.depth,
        ) {
            self.finish(open, at, Field::all(fields, texts), run);
        }
        self.add_abandoned(at.time, run);
    }

    /// Nothing has these ranges in its scope, so they need no place on the stacks, and are written a column at a time.
    pub fn add_empty(
        &mut self,
        at: Origin,
        depth: u32,
        ranges: &[EmptyRange],
        texts: &Texts,
        run: &mut Run,
    ) {
        self.scopes.cut_stack(at.thread, &self.empty, depth);
        self.add_abandoned(at.time, run);
        let Run {
            plan, windows, out, ..
        } = run;
        let on_axis = |range: &EmptyRange| EmptyRange {
            start: out.timestamp(range.start),
            end: out.timestamp(range.end),
            ..*range
        };
        let mut ranges = Vec::from_iter(ranges.iter().map(on_axis));
        ranges.retain(|range| windows.overlaps(range.start, range.end));
        if ranges.is_empty() || !plan.delivers(range::KIND) {
            return;
        }
        let names = Vec::from_iter(
            ranges
                .iter()
                .map(|range| texts.get(range.name).unwrap_or(&self.empty).id(out)),
        );
        let (count, domain, scope) = (
            ranges.len(),
            self.empty.id(out),
            self.scopes.of_thread(at.thread).row(out),
        );
        let (ids, first) = (out.next_ids(count as u64), out.add_rows(range::KIND, count));
        let table = out.table(range::KIND);
        table
            .fill(range::ID, first, ids)
            .fill(range::NAME, first, names);
        table.fill(range::START, first, ranges.iter().map(|range| range.start));
        table.fill(range::END, first, ranges.iter().map(|range| range.end));
        table.fill(range::PROCESS, first, repeat_n(self.process, count));
        table.fill(range::UNFINISHED, first, repeat_n(0, count));
        let alike = [
            (range::THREAD, at.thread),
            (range::DOMAIN, domain),
            (range::DEPTH, depth),
        ];
        for (column, value) in alike
            .into_iter()
            .chain(scope.map(|scope| (range::SCOPE, scope)))
        {
            table.fill(column, first, repeat_n(value, count));
        }
    }

    pub fn start(
        &mut self,
        at: Origin,
        start: &message::RangeStart,
        fields: &[message::Field],
        texts: &Texts,
        run: &mut Run,
    ) {
        let range = self.range(at, &start.annotation, texts, run);
        self.scopes.start(
            start.id,
            range,
            Details::new(&start.annotation, fields, texts),
        );
        self.add_abandoned(at.time, run);
    }

    pub fn end(
        &mut self,
        at: Origin,
        end: &message::RangeEnd,
        fields: &[message::Field],
        texts: &Texts,
        run: &mut Run,
    ) {
        match self.scopes.end(end.id) {
            Some(open) => self.finish(open, at, Field::all(fields, texts), run),
            None => self.stray_pops += 1,
        }
    }

    fn finish(&self, mut open: Open<Details>, at: Origin, more_fields: Vec<Field>, run: &mut Run) {
        open.details.fields.extend(more_fields);
        add_range(
            &mut open,
            at.time,
            Some(at.thread),
            &self.category_names,
            run,
        );
    }

    pub fn end_thread(&mut self, at: Origin, run: &mut Run) {
        self.scopes.end_thread(at.thread);
        self.add_abandoned(at.time, run);
    }

    #[inline]
    fn add_abandoned(&mut self, time: u64, run: &mut Run) {
        for mut open in self.scopes.unfinished.drain(..) {
            add_range(&mut open, time, None, &self.category_names, run);
        }
    }

    /// Gives each open range its row, marked unfinished, as the process or a window ends.
    pub fn add_open(&mut self, time: u64, run: &mut Run) {
        for open in self.scopes.still_open() {
            add_range(open, time, None, &self.category_names, run);
            run.out.send_if_full();
        }
    }

    pub fn mark(
        &mut self,
        at: Origin,
        annotation: &Annotation,
        fields: &[message::Field],
        texts: &Texts,
        run: &mut Run,
    ) {
        if !run.keeps(mark::KIND, at.time) {
            return;
        }
        let (details, domain) = (
            Details::new(annotation, fields, texts),
            self.text(annotation.domain, texts),
        );
        let out = &mut run.out;
        let category_name = self
            .category_names
            .of(&domain, &details)
            .map(|name| name.id(out));
        let (name, domain) = (self.text(annotation.name, texts).id(out), domain.id(out));
        let scope = self.scopes.of_thread(at.thread).row(out);
        let mut row = out.row(mark::KIND);
        row.set(mark::PROCESS, self.process)
            .set(mark::THREAD, at.thread)
            .set_some(mark::SCOPE, scope);
        row.set(mark::NAME, name)
            .set(mark::DOMAIN, domain)
            .set(mark::TIME, at.time);
        row.set_some(mark::CATEGORY, details.category)
            .set_some(mark::CATEGORY_NAME, category_name);
        let row = row.set_some(mark::COLOR, details.color).index();
        if run.plan.delivers(cuhost_events::kinds::mark_field::KIND) {
            MARK_FIELDS.add_fields(row, &details.fields, out);
        }
    }

    pub fn name_category(&mut self, naming: &message::CategoryName, texts: &Texts) {
        if self.category_names.0.len() < MAX_CATEGORY_NAMES {
            self.category_names.0.insert(
                (self.text(naming.domain, texts), naming.category),
                self.text(naming.name, texts),
            );
        }
    }

    pub fn name_resource(
        &self,
        at: Origin,
        naming: &message::ResourceName,
        texts: &Texts,
        run: &mut Run,
    ) {
        let [object, domain, name] = [naming.object, naming.domain, naming.name]
            .map(|id| self.text(id, texts).id(&mut run.out));
        let stream = (naming.stream_id != ABSENT)
            .then(|| id::within_process(self.process, naming.stream_id));
        let mut row = run.out.row(resource_name::KIND);
        row.set(resource_name::PROCESS, self.process)
            .set(resource_name::TIME, at.time);
        row.set(resource_name::OBJECT, object)
            .set(resource_name::HANDLE, naming.handle);
        row.set_some(resource_name::STREAM, stream)
            .set(resource_name::DOMAIN, domain)
            .set(resource_name::NAME, name);
    }
}

/// `closer` is the thread that ended the range, where one did.
fn add_range(
    open: &mut Open<Details>,
    end: u64,
    closer: Option<u32>,
    category_names: &CategoryNames,
    run: &mut Run,
) {
    let Open {
        range,
        around,
        depth,
        details,
    } = open;
    let end = end.max(range.start);
    if details.has_row || !run.plan.delivers(range::KIND) || !run.windows.overlaps(range.start, end)
    {
        return;
    }
    details.has_row = true;
    let out = &mut run.out;
    let category_name = category_names
        .of(&range.domain, details)
        .map(|name| name.id(out));
    let (name, domain, scope) = (range.name.id(out), range.domain.id(out), around.row(out));
    let mut row = out.row(range::KIND);
    row.set(range::PROCESS, range.process)
        .set(range::THREAD, range.thread)
        .set_some(range::SCOPE, scope);
    row.set(range::NAME, name)
        .set(range::DOMAIN, domain)
        .set(range::ID, range.id);
    row.set_some(range::CATEGORY, details.category)
        .set_some(range::CATEGORY_NAME, category_name);
    row.set_some(range::COLOR, details.color)
        .set(range::START, range.start)
        .set(range::END, end);
    row.set(range::UNFINISHED, closer.is_none().into())
        .set_some(range::DEPTH, *depth);
    let row = row
        .set_some(range::END_THREAD, closer.filter(|_| depth.is_none()))
        .index();
    if run.plan.delivers(cuhost_events::kinds::range_field::KIND) {
        RANGE_FIELDS.add_fields(row, &details.fields, out);
    }
}
