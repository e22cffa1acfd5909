//! Which NVTX ranges are open around each thread of one process.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::Text;
use crate::scopes::{LinkKey, Marks, Range, RangeKey, ScopeTree};
use crate::thread::{Borrowed, Loan, Thread};

/// How many ranges a thread can own, and how many it can inherit. Past it, the older half leaves the scope.
pub(crate) const MAX_DEPTH: usize = 256;

/// How many start/end ranges of a process may be open.
const MAX_STARTED: usize = 16_384;

#[derive(Debug)]
pub(crate) struct OpenRange<D> {
    pub range: RangeKey,
    /// The thread's scope just before the range opened.
    pub around: Option<LinkKey>,
    /// The place on its domain's stack, from 0. A start/end range has none.
    pub depth: Option<u32>,
    pub details: D,
}

#[derive(Debug)]
pub(crate) struct Ranges<D> {
    pub tree: ScopeTree,
    main_thread: u32,
    threads: FxHashMap<u32, Thread<D>>,
    /// The open start/end ranges, by the source's handle.
    started: BTreeMap<u64, OpenRange<D>>,
    /// The ranges that other threads inherit, oldest first.
    shared: Vec<RangeKey>,
    loan: Option<Loan>,
    /// Rises with each change of `shared` or `loan`, so that one comparison tells a thread whether its scope still holds.
    shared_version: u64,
    /// Ranges whose ends will not be seen, until the source takes them.
    pub abandoned: Vec<OpenRange<D>>,
    /// How many ranges were abandoned to bound memory.
    pub evicted: u64,
    /// How many open ranges no longer count in some scope, because it was too deep.
    pub out_of_scope: u64,
}

impl<D> Ranges<D> {
    pub fn new(process: u64, main_thread: u32) -> Self {
        Ranges {
            tree: ScopeTree::new(process),
            main_thread,
            threads: FxHashMap::default(),
            started: BTreeMap::new(),
            shared: Vec::new(),
            loan: None,
            shared_version: 0,
            abandoned: Vec::new(),
            evicted: 0,
            out_of_scope: 0,
        }
    }

    #[inline]
    pub fn scope_of(&mut self, id: u32) -> Option<LinkKey> {
        let thread = self.threads.entry(id).or_default();
        if thread.linked_at != Some(self.shared_version) {
            thread.relink(id, &self.shared, self.loan.as_ref(), &mut self.tree);
            thread.linked_at = Some(self.shared_version);
        }
        thread.links.last().copied()
    }

    /// The depth of the innermost range that `thread` has pushed in `domain`.
    pub fn top_depth(&self, thread: u32, domain: Option<&Text>) -> Option<u32> {
        let pushed = &self.threads.get(&thread)?.pushed;
        pushed[top_of(pushed, domain, &self.tree)?].depth
    }

    /// Other threads don't inherit a private range, even from the main thread.
    pub fn push(&mut self, depth: u32, range: Range, is_private: bool, details: D) -> RangeKey {
        let id = range.thread;
        self.abandon_from(id, range.domain.as_ref(), depth);
        let is_shared = id == self.main_thread && !is_private;
        let open = self.open(range, Some(depth), is_shared, details);
        let key = open.range;
        let pushed = &mut self.threads.entry(id).or_default().pushed;
        pushed.push(open);
        if pushed.len() > MAX_DEPTH {
            let older_half = Vec::from_iter(pushed.drain(..MAX_DEPTH / 2));
            for open in older_half {
                self.evict(open);
            }
        }
        key
    }

    /// Closes the range at `depth`, unless its push was lost or evicted. Deeper ranges have lost their pops.
    pub fn pop(&mut self, thread: u32, domain: Option<&Text>, depth: u32) -> Option<OpenRange<D>> {
        let popper = self.threads.get_mut(&thread)?;
        if popper.tasks.running.is_some() {
            raise_running_tasks_range(popper, domain, &self.tree);
        }
        while let Some(open) = self.take_top(thread, domain, depth) {
            if open.depth == Some(depth) {
                return Some(open);
            }
            self.abandoned.push(open);
        }
        None
    }

    /// Gives up on the ranges at `depth` or deeper, whose pops were lost.
    pub fn abandon_from(&mut self, thread: u32, domain: Option<&Text>, depth: u32) {
        while let Some(open) = self.take_top(thread, domain, depth) {
            self.abandoned.push(open);
        }
    }

    /// Takes the innermost range of a domain off its stack, if it is at `least_depth` or deeper.
    fn take_top(
        &mut self,
        thread: u32,
        domain: Option<&Text>,
        least_depth: u32,
    ) -> Option<OpenRange<D>> {
        let pushed = &mut self.threads.get_mut(&thread)?.pushed;
        let top = top_of(pushed, domain, &self.tree)?;
        if pushed[top].depth < Some(least_depth) {
            return None;
        }
        let open = pushed.remove(top);
        self.leave_scopes(open.range);
        Some(open)
    }

    pub fn start(&mut self, handle: u64, range: Range, details: D) {
        let open = self.open(range, None, true, details);
        let replaced = self.started.insert(handle, open);
        if let Some(replaced) = replaced {
            self.evict(replaced);
        }
        if self.started.len() > MAX_STARTED {
            // Handles rise, so the lowest is the oldest.
            let (_, oldest) = self.started.pop_first().expect("the map is full");
            self.evict(oldest);
        }
    }

    pub fn end(&mut self, handle: u64) -> Option<OpenRange<D>> {
        let open = self.started.remove(&handle)?;
        self.leave_scopes(open.range);
        Some(open)
    }

    /// Abandons a thread's pushed ranges. Its start/end ranges stay open, since any thread may end them.
    pub fn end_thread(&mut self, id: u32) {
        let Some(thread) = self.threads.remove(&id) else {
            return;
        };
        for open in thread.pushed.into_iter().rev() {
            self.leave_scopes(open.range);
            self.abandoned.push(open);
        }
    }

    /// The ranges that are open, each thread's innermost first, and the tree that they point into.
    pub fn all_open(&mut self) -> (impl Iterator<Item = &mut OpenRange<D>>, &ScopeTree) {
        let threads = self.threads.values_mut();
        let pushed = threads.flat_map(|thread| thread.pushed.iter_mut().rev());
        (pushed.chain(self.started.values_mut()), &self.tree)
    }

    /// Marks all that the open and abandoned ranges need.
    pub fn mark(&self, marks: &mut Marks) {
        let pushed = self.threads.values().flat_map(|thread| &thread.pushed);
        // `own` and `shared` hold only open ranges, so this covers them too.
        for open in pushed.chain(self.started.values()).chain(&self.abandoned) {
            self.tree.mark_range(open.range, marks);
            self.tree.mark_scope(open.around, marks);
        }
        for thread in self.threads.values() {
            self.tree.mark_scope(thread.links.last().copied(), marks);
            for &range in &thread.borrowed.ranges {
                self.tree.mark_range(range, marks);
            }
        }
        for &range in self.loan.iter().flat_map(|loan| &loan.ranges) {
            self.tree.mark_range(range, marks);
        }
    }

    /// Adds a range to the scopes in which it counts.
    fn open(
        &mut self,
        range: Range,
        depth: Option<u32>,
        is_shared: bool,
        details: D,
    ) -> OpenRange<D> {
        let id = range.thread;
        let around = self.scope_of(id);
        let range = self.tree.add_range(range);

        let thread = self.threads.entry(id).or_default();
        thread.linked_at = None;
        thread.tasks.open(range);
        let mut out_of_scope = append_bounded(&mut thread.own, range);

        if is_shared {
            self.shared_version += 1;
            // The two lists mostly lose the same ranges, which should count once.
            out_of_scope = out_of_scope.max(append_bounded(&mut self.shared, range));
        }
        self.out_of_scope += out_of_scope as u64;
        OpenRange {
            range,
            around,
            depth,
            details,
        }
    }

    fn evict(&mut self, open: OpenRange<D>) {
        self.leave_scopes(open.range);
        self.evicted += 1;
        self.abandoned.push(open);
    }

    fn leave_scopes(&mut self, range: RangeKey) {
        if let Some(place) = place_of(&self.shared, range) {
            self.shared.remove(place);
            self.shared_version += 1;
        }
        let owner = self.tree.range(range).thread;
        let Some(thread) = self.threads.get_mut(&owner) else {
            return;
        };
        thread.tasks.close(range);
        if let Some(place) = place_of(&thread.own, range) {
            thread.own.remove(place);
            thread.linked_at = None;
        }
    }
}

/// # Whose work a thread does
impl<D> Ranges<D> {
    pub fn is_pushed(&self, thread: u32, range: RangeKey) -> bool {
        let thread = self.threads.get(&thread);
        thread.is_some_and(|thread| thread.pushed.iter().rev().any(|open| open.range == range))
    }

    pub fn innermost_name(&self, thread: u32) -> Option<&str> {
        let open = self.threads.get(&thread)?.pushed.last()?;
        Some(self.tree.range(open.range).name.as_str())
    }

    /// The ranges of its own that count for what a thread does now.
    pub fn counted_on(&self, thread: u32) -> Vec<RangeKey> {
        let Some(thread) = self.threads.get(&thread) else {
            return Vec::new();
        };
        let own = thread.own.iter().copied();
        own.filter(|&range| thread.tasks.counts(range)).collect()
    }

    pub fn set_loan(&mut self, loan: Option<Loan>) {
        self.loan = loan;
        self.shared_version += 1;
    }

    pub fn note_autograd_thread(&mut self, id: u32) {
        let thread = self.threads.entry(id).or_default();
        if !thread.is_autograds {
            thread.is_autograds = true;
            thread.linked_at = None;
        }
    }

    pub fn set_borrowed(&mut self, id: u32, borrowed: Borrowed) {
        if let Some(thread) = self.threads.get_mut(&id)
            && thread.borrowed != borrowed
        {
            thread.borrowed = borrowed;
            thread.linked_at = None;
        }
    }

    pub fn run_task(&mut self, id: u32, task: Option<u64>) {
        let thread = self.threads.entry(id).or_default();
        thread.tasks.running = task;
        thread.linked_at = None;
    }

    pub fn create_task(&mut self, id: u32, task: u64) {
        self.threads.entry(id).or_default().tasks.create(task);
    }

    /// When the next start/end range opened that will outlast this one on its thread, and share its work.
    pub fn crossed_at(&self, handle: u64) -> Option<u64> {
        let ending = self.started.get(&handle)?.range;
        let id = self.tree.range(ending).thread;
        let thread = self.threads.get(&id)?;
        let later = &thread.own[place_of(&thread.own, ending)? + 1..];
        let crossing = later.iter().find(|&&range| {
            let [first, second] = [ending, range].map(|range| thread.tasks.opener_of(range));
            let are_kept_apart = first.is_some() && second.is_some() && first != second;
            !are_kept_apart && !self.is_pushed(id, range)
        })?;
        Some(self.tree.range(*crossing).start)
    }
}

/// NVTX has one stack for all of a thread's tasks, but a task means to pop the range that it has pushed itself.
fn raise_running_tasks_range<D>(thread: &mut Thread<D>, domain: Option<&Text>, tree: &ScopeTree) {
    let is_of_domain = |open: &OpenRange<D>| tree.range(open.range).domain.as_ref() == domain;
    let tasks = &thread.tasks;
    let is_meant = |open: &_| is_of_domain(open) && tasks.opener_of(open.range) == tasks.running;
    let pushed = &mut thread.pushed;
    let Some(mut place) = pushed.iter().rposition(is_meant) else {
        return;
    };
    for above in place + 1..pushed.len() {
        if is_of_domain(&pushed[above]) {
            // The ranges change places, and the depths stay.
            (pushed[place].depth, pushed[above].depth) = (pushed[above].depth, pushed[place].depth);
            pushed.swap(place, above);
            place = above;
        }
    }
}

/// The place of the innermost range of `domain`. Each domain nests alone.
fn top_of<D>(pushed: &[OpenRange<D>], domain: Option<&Text>, tree: &ScopeTree) -> Option<usize> {
    let is_of_domain = |open: &OpenRange<D>| tree.range(open.range).domain.as_ref() == domain;
    pushed.iter().rposition(is_of_domain)
}

/// Searches from the end, since the newest range is nearly always the one that closes.
#[inline]
fn place_of(ranges: &[RangeKey], range: RangeKey) -> Option<usize> {
    ranges.iter().rposition(|&other| other == range)
}

/// Appends `range`, and returns how many older ones were dropped to make room for it.
#[inline]
fn append_bounded(ranges: &mut Vec<RangeKey>, range: RangeKey) -> usize {
    let mut dropped = 0;
    if ranges.len() > MAX_DEPTH {
        dropped = MAX_DEPTH / 2;
        ranges.drain(..dropped);
    }
    ranges.push(range);
    dropped
}
