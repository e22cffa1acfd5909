//! One thread's ranges, and the rule that makes its scope.
//!
//! Work is often launched by another thread than the one that opened its range: PyTorch runs a backward pass on
//! threads of its own while the caller waits. So a thread's scope holds, from the outside in:
//!
//! 1. the shared ranges of other threads, which are start/end ranges and those that the main thread has pushed;
//! 2. the ranges of a [`Loan`] that is meant for it;
//! 3. its own ranges, less those of other [asyncio tasks](Tasks), and with those that it has [`Borrowed`].
//!
//! Each part is in the order of opening. [`Thread::relink`] is the one place that applies this rule.

use crate::ranges::OpenRange;
use crate::scopes::{LinkKey, RangeKey, ScopeTree};
use crate::tasks::Tasks;

/// All the ranges of a thread that waits for a backward pass, lent to the threads that run it.
#[derive(Debug)]
pub(crate) struct Loan {
    pub lender: u32,
    pub ranges: Vec<RangeKey>,
    /// Set until some node has been seen, since only nodes show which threads are autograd's.
    pub is_for_all: bool,
}

/// The calls of modules whose backward work a thread is doing. Their ranges have mostly ended.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Borrowed {
    pub ranges: Vec<RangeKey>,
    /// The own range that they lie directly inside. Without one they lie outside all own ranges.
    pub inside: Option<RangeKey>,
}

#[derive(Debug)]
pub(crate) struct Thread<D> {
    /// The pushed ranges of all domains, oldest first.
    pub pushed: Vec<OpenRange<D>>,
    /// The pushed and started ranges that count in this thread's scope, oldest first.
    pub own: Vec<RangeKey>,
    pub tasks: Tasks,
    pub is_autograds: bool,
    pub borrowed: Borrowed,
    /// The scope as it was last asked for, outermost first. It is rebuilt only on demand, so a range in which
    /// nothing happens costs no link.
    pub links: Vec<LinkKey>,
    /// The version of the shared ranges that `links` reflects, or `None` once the thread itself has changed.
    pub linked_at: Option<u64>,
}

impl<D> Default for Thread<D> {
    fn default() -> Self {
        Thread {
            pushed: Vec::new(),
            own: Vec::new(),
            tasks: Tasks::default(),
            is_autograds: false,
            borrowed: Borrowed::default(),
            links: Vec::new(),
            linked_at: None,
        }
    }
}

impl<D> Thread<D> {
    /// Rebuilds `links`. The outer links that still hold are kept, so that their rows stay shared.
    pub fn relink(
        &mut self,
        id: u32,
        shared: &[RangeKey],
        loan: Option<&Loan>,
        tree: &mut ScopeTree,
    ) {
        let loan = loan.filter(|loan| loan.lender != id && (loan.is_for_all || self.is_autograds));
        let mut chain = Chain {
            thread: id,
            links: &mut self.links,
            depth: 0,
            tree,
        };
        for &range in shared {
            let owner = chain.tree.range(range).thread;
            let is_lent = loan.is_some_and(|loan| loan.lender == owner);
            if owner != id && !is_lent {
                chain.add(range);
            }
        }
        if let Some(loan) = loan {
            chain.add_missing(&loan.ranges);
        }
        if self.borrowed.inside.is_none() {
            chain.add_missing(&self.borrowed.ranges);
        }
        for &range in &self.own {
            if self.tasks.counts(range) {
                chain.add(range);
            }
            if self.borrowed.inside == Some(range) {
                chain.add_missing(&self.borrowed.ranges);
            }
        }
        chain.links.truncate(chain.depth);
    }
}

/// A thread's links while they are rebuilt. Those before `depth` are done.
struct Chain<'c> {
    thread: u32,
    links: &'c mut Vec<LinkKey>,
    depth: usize,
    tree: &'c mut ScopeTree,
}

impl Chain<'_> {
    /// Makes the next link one of `range`. Where it was not, the deeper links no longer hold, and are dropped.
    #[inline]
    fn add(&mut self, range: RangeKey) {
        let link = self.links.get(self.depth);
        if link.map(|&link| self.tree.range_of(link)) != Some(range) {
            self.links.truncate(self.depth);
            let outer = self.links.last().copied();
            let inherited = self.tree.range(range).thread != self.thread;
            self.links.push(self.tree.add_link(outer, range, inherited));
        }
        self.depth += 1;
    }

    /// A module that calls `backward()` itself is both lent and borrowed, and must count once.
    #[inline]
    fn add_missing(&mut self, ranges: &[RangeKey]) {
        for &range in ranges {
            let done = &self.links[..self.depth];
            if !done.iter().any(|&link| self.tree.range_of(link) == range) {
                self.add(range);
            }
        }
    }
}
