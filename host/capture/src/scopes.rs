//! Which NVTX ranges are open around each thread of one process.
//!
//! A thread's scope is, from the outside in: the main thread's ranges and other threads' start/end ranges, marked as
//! inherited, and then its own, each part in the order of opening.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use cuhost_events::kinds::scope;
use rustc_hash::FxHashMap;

use crate::output::Output;
use crate::text::Text;

/// How many ranges one thread's own scope holds, and how many it can inherit. Past it the older half leaves.
pub const MAX_DEPTH: usize = 256;

/// How many start/end ranges of a process may be open.
pub const MAX_STARTED: usize = 16_384;

static LIVE_LINKS: AtomicUsize = AtomicUsize::new(0);

/// How many scope links are held in memory, for all processes.
pub fn live_links() -> usize {
    LIVE_LINKS.load(Relaxed)
}

#[derive(Debug)]
pub struct Range {
    pub id: u64,
    pub process: u64,
    pub thread: u32,
    pub start: u64,
    pub name: Text,
    pub domain: Text,
}

/// The innermost open range, and through it all the others.
#[derive(Clone, Debug, Default)]
pub struct Scope(Option<Rc<Link>>);

#[derive(Debug)]
struct Link {
    outer: Scope,
    range: Rc<Range>,
    inherited: bool,
    /// Its row, and the batch that has it.
    row: Cell<(u32, u64)>,
}

impl Drop for Link {
    fn drop(&mut self) {
        LIVE_LINKS.fetch_sub(1, Relaxed);
    }
}

impl Scope {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Its row in the batch being built, which is added at first use.
    #[inline]
    pub fn row(&self, out: &mut Output) -> Option<u32> {
        let link = self.0.as_deref()?;
        match link.row.get() {
            (row, batch) if batch == out.batch_number() => Some(row),
            _ => Some(link.add_row(out)),
        }
    }
}

impl Link {
    fn add_row(&self, out: &mut Output) -> u32 {
        let range = &self.range;
        let (parent, name, domain) = (
            self.outer.row(out),
            range.name.id(out),
            range.domain.id(out),
        );
        let mut row = out.row(scope::KIND);
        row.set_some(scope::PARENT, parent)
            .set(scope::RANGE, range.id)
            .set(scope::NAME, name);
        row.set(scope::DOMAIN, domain)
            .set(scope::START, range.start)
            .set(scope::PROCESS, range.process);
        let index = row
            .set(scope::THREAD, range.thread)
            .set(scope::INHERITED, self.inherited.into())
            .index();
        self.row.set((index, out.batch_number()));
        index
    }
}

/// An open range, with what its row will need.
#[derive(Debug)]
pub struct Open<T> {
    pub range: Rc<Range>,
    pub around: Scope,
    /// Null for a start/end range.
    pub depth: Option<u32>,
    pub details: T,
}

#[derive(Debug)]
struct Thread<T> {
    /// Pushed ranges, of all domains.
    pushed: Vec<Open<T>>,
    own: Vec<Rc<Range>>,
    links: Vec<Rc<Link>>,
    /// The version of the shared ranges that `links` reflects; none once `own` has changed.
    linked_at: Option<u64>,
}

impl<T> Default for Thread<T> {
    fn default() -> Self {
        Thread {
            pushed: Vec::new(),
            own: Vec::new(),
            links: Vec::new(),
            linked_at: None,
        }
    }
}

#[derive(Debug)]
pub struct Scopes<T> {
    main_thread: u32,
    threads: FxHashMap<u32, Thread<T>>,
    started: BTreeMap<u64, Open<T>>,
    /// The ranges that other threads inherit.
    shared: Vec<Rc<Range>>,
    shared_version: u64,
    /// Ranges whose ends will not be seen. The caller takes them.
    pub unfinished: Vec<Open<T>>,
    /// How many of those were dropped to bound memory. The caller takes the count.
    pub evicted: u64,
    /// How many open ranges no longer count in some scope. The caller takes the count.
    pub crowded_out: u64,
}

impl<T> Scopes<T> {
    pub fn new(main_thread: u32) -> Self {
        Scopes {
            main_thread,
            threads: FxHashMap::default(),
            started: BTreeMap::new(),
            shared: Vec::new(),
            shared_version: 0,
            unfinished: Vec::new(),
            evicted: 0,
            crowded_out: 0,
        }
    }

    #[inline]
    pub fn of_thread(&mut self, id: u32) -> Scope {
        let thread = self.threads.entry(id).or_default();
        if thread.linked_at != Some(self.shared_version) {
            thread.relink(id, &self.shared);
            thread.linked_at = Some(self.shared_version);
        }
        Scope(thread.links.last().cloned())
    }

    pub fn push(&mut self, depth: u32, range: Range, details: T) {
        let id = range.thread;
        self.cut_stack(id, &range.domain, depth);
        let open = Open {
            depth: Some(depth),
            ..self.open(range, details, id == self.main_thread)
        };
        let pushed = &mut self.threads.entry(id).or_default().pushed;
        pushed.push(open);
        if pushed.len() > MAX_DEPTH {
            for open in Vec::from_iter(pushed.drain(..MAX_DEPTH / 2)) {
                self.leave(&open.range);
                self.evicted += 1;
                self.unfinished.push(open);
            }
        }
    }

    /// The range at `depth`, unless its push was lost or evicted.
    pub fn pop(&mut self, thread: u32, domain: &Text, depth: u32) -> Option<Open<T>> {
        while let Some(open) = self.take_top(thread, domain, depth) {
            if open.depth == Some(depth) {
                return Some(open);
            }
            self.unfinished.push(open);
        }
        None
    }

    /// Gives up on the ranges at `depth` or deeper, whose pops were lost.
    pub fn cut_stack(&mut self, thread: u32, domain: &Text, depth: u32) {
        while let Some(open) = self.take_top(thread, domain, depth) {
            self.unfinished.push(open);
        }
    }

    fn take_top(&mut self, thread: u32, domain: &Text, least_depth: u32) -> Option<Open<T>> {
        let pushed = &mut self.threads.get_mut(&thread)?.pushed;
        let top = pushed
            .iter()
            .rposition(|open| open.range.domain == *domain)?;
        let open = (pushed[top].depth >= Some(least_depth)).then(|| pushed.remove(top))?;
        self.leave(&open.range);
        Some(open)
    }

    /// Opens a start/end range. `key`s rise, so the lowest is the oldest.
    pub fn start(&mut self, key: u64, range: Range, details: T) {
        let open = self.open(range, details, true);
        let replaced = self.started.insert(key, open);
        let oldest = (self.started.len() > MAX_STARTED)
            .then(|| self.started.pop_first())
            .flatten();
        for open in replaced.into_iter().chain(oldest.map(|entry| entry.1)) {
            self.leave(&open.range);
            self.evicted += 1;
            self.unfinished.push(open);
        }
    }

    pub fn end(&mut self, key: u64) -> Option<Open<T>> {
        let open = self.started.remove(&key)?;
        self.leave(&open.range);
        Some(open)
    }

    pub fn end_thread(&mut self, thread: u32) {
        for open in self
            .threads
            .remove(&thread)
            .into_iter()
            .flat_map(|thread| thread.pushed.into_iter().rev())
        {
            self.leave(&open.range);
            self.unfinished.push(open);
        }
    }

    pub fn still_open(&mut self) -> impl Iterator<Item = &mut Open<T>> {
        let pushed = self
            .threads
            .values_mut()
            .flat_map(|thread| thread.pushed.iter_mut().rev());
        pushed.chain(self.started.values_mut())
    }

    fn open(&mut self, range: Range, details: T, shared: bool) -> Open<T> {
        let around = self.of_thread(range.thread);
        let range = Rc::new(range);
        let thread = self.threads.entry(range.thread).or_default();
        thread.linked_at = None;
        let mut crowded_out = join(&mut thread.own, &range);
        if shared {
            self.shared_version += 1;
            crowded_out = crowded_out.max(join(&mut self.shared, &range));
        }
        self.crowded_out += crowded_out;
        Open {
            range,
            around,
            depth: None,
            details,
        }
    }

    fn leave(&mut self, range: &Rc<Range>) {
        let remove = |ranges: &mut Vec<Rc<Range>>| {
            ranges
                .iter()
                .rposition(|other| Rc::ptr_eq(other, range))
                .map(|place| ranges.remove(place))
                .is_some()
        };
        self.shared_version += u64::from(remove(&mut self.shared));
        if let Some(thread) = self.threads.get_mut(&range.thread) {
            remove(&mut thread.own);
            thread.linked_at = None;
        }
    }
}

/// Appends `range`, and says how many older ones made room for it.
fn join(ranges: &mut Vec<Rc<Range>>, range: &Rc<Range>) -> u64 {
    let leaving = if ranges.len() > MAX_DEPTH {
        MAX_DEPTH / 2
    } else {
        0
    };
    ranges.drain(..leaving);
    ranges.push(range.clone());
    leaving as u64
}

impl<T> Thread<T> {
    /// Keeps the outer links that still hold, so that their rows are shared, and makes the rest.
    fn relink(&mut self, id: u32, shared: &[Rc<Range>]) {
        let mut depth = 0;
        for range in shared
            .iter()
            .filter(|range| range.thread != id)
            .chain(&self.own)
        {
            if !self
                .links
                .get(depth)
                .is_some_and(|link| Rc::ptr_eq(&link.range, range))
            {
                self.links.truncate(depth);
                LIVE_LINKS.fetch_add(1, Relaxed);
                let outer = Scope(self.links.last().cloned());
                let link = Link {
                    outer,
                    range: range.clone(),
                    inherited: range.thread != id,
                    row: Cell::new((0, 0)),
                };
                self.links.push(Rc::new(link));
            }
            depth += 1;
        }
        self.links.truncate(depth);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAIN: u32 = 1;

    fn range(thread: u32, name: &str) -> Range {
        Range {
            id: 0,
            process: 0,
            thread,
            start: 0,
            name: Text::new(name),
            domain: Text::new(""),
        }
    }

    /// Innermost first, with inherited ranges in brackets.
    fn names(scope: Scope) -> String {
        let links = std::iter::successors(scope.0.as_deref(), |link| link.outer.0.as_deref());
        let name = |link: &Link| match link.inherited {
            true => format!("({})", link.range.name.as_str()),
            false => link.range.name.as_str().to_owned(),
        };
        Vec::from_iter(links.map(name)).join(" ")
    }

    #[test]
    fn a_worker_inherits_from_the_main_thread_but_not_from_another_worker() {
        let mut scopes = Scopes::new(MAIN);
        scopes.push(0, range(2, "loop"), ());
        scopes.push(0, range(MAIN, "backward"), ());
        scopes.push(0, range(3, "private"), ());
        scopes.start(1, range(3, "request"), ());
        assert_eq!(names(scopes.of_thread(2)), "loop (request) (backward)");
        assert_eq!(names(scopes.of_thread(3)), "request private (backward)");
        let before = scopes.of_thread(MAIN);
        assert!(scopes.end(1).is_some() && scopes.pop(MAIN, &Text::new(""), 0).is_some());
        assert_eq!(
            (names(before), names(scopes.of_thread(2))),
            ("backward (request)".into(), "loop".into())
        );
    }

    #[test]
    fn each_domain_nests_alone() {
        let mut scopes = Scopes::new(MAIN);
        for (domain, depth, name) in [
            ("", 0, "a"),
            ("NCCL", 0, "b"),
            ("", 1, "c"),
            ("NCCL", 1, "d"),
        ] {
            scopes.push(
                depth,
                Range {
                    domain: Text::new(domain),
                    ..range(MAIN, name)
                },
                (),
            );
        }
        let open = scopes.pop(MAIN, &Text::new(""), 1).unwrap();
        assert_eq!(
            (open.range.name.as_str(), names(open.around)),
            ("c", "b a".into())
        );
        assert_eq!(names(scopes.of_thread(MAIN)), "d b a");
    }

    #[test]
    fn a_lost_push_or_pop_does_not_shift_the_stack() {
        let mut scopes = Scopes::new(MAIN);
        for (depth, name) in [(0, "outer"), (1, "pop lost"), (1, "next")] {
            scopes.push(depth, range(MAIN, name), ());
        }
        assert!(scopes.pop(MAIN, &Text::new(""), 2).is_none());
        assert_eq!(names(scopes.of_thread(MAIN)), "next outer");
        assert_eq!(scopes.unfinished[0].range.name.as_str(), "pop lost");
    }

    #[test]
    fn ranges_that_never_close_level_off_and_are_all_accounted_for() {
        let mut scopes = Scopes::new(MAIN);
        for depth in 0..10 * MAX_DEPTH as u32 {
            scopes.push(depth, range(MAIN, "leak"), ());
            scopes.unfinished.clear();
        }
        assert!(names(scopes.of_thread(MAIN)).split(' ').count() <= MAX_DEPTH);
        assert_eq!(
            scopes.evicted as usize + scopes.still_open().count(),
            10 * MAX_DEPTH
        );
    }
}
