//! A GPU's idle time, by its reasons.

use std::collections::BTreeMap;

use crate::doubt::{ByDoubt, Doubt};
use crate::gap::Gap;
use crate::problem::{Cause, Reason};

/// Some gaps, and their time.
#[derive(Clone, Copy, Default)]
pub struct IdleTotal {
    pub gaps: u64,
    pub ns: u64,
}

impl IdleTotal {
    #[inline(always)]
    fn merge(&mut self, other: IdleTotal) {
        self.gaps += other.gaps;
        self.ns += other.ns;
    }
}

/// The gaps that have one reason.
#[derive(Clone, Copy, Default)]
struct Account {
    reason: Reason,
    total: IdleTotal,
    /// The part of that which a blind spot could explain. A gap is counted there if most of it could be.
    doubtful: ByDoubt<IdleTotal>,
}

#[derive(Clone, Default)]
pub struct IdleTime {
    /// Nearly all gaps of a busy GPU are turnarounds, which no blind spot explains.
    turnarounds: IdleTotal,
    /// A run has few reasons, so a search of these is quicker than a map.
    others: Vec<Account>,
}

impl IdleTime {
    #[inline(always)]
    pub fn add_turnaround(&mut self, ns: u64) {
        self.turnarounds.merge(IdleTotal { gaps: 1, ns });
    }

    #[inline(always)]
    pub fn add(&mut self, gap: &Gap) {
        if gap.reason == Reason::Turnaround {
            return self.add_turnaround(gap.ns);
        }
        let account = self.account(gap.reason);
        account.total.merge(IdleTotal {
            gaps: 1,
            ns: gap.ns,
        });
        for doubt in Doubt::ALL {
            account.doubtful[doubt].merge(IdleTotal {
                gaps: gap.is_mostly_doubtful(doubt).into(),
                ns: gap.ns - gap.certain_ns[doubt],
            });
        }
    }

    #[inline(always)]
    fn account(&mut self, reason: Reason) -> &mut Account {
        match self.others.iter().position(|known| known.reason == reason) {
            Some(place) => &mut self.others[place],
            None => self.others.push_mut(Account {
                reason,
                ..Account::default()
            }),
        }
    }

    /// Gives the time that a blind spot could explain a reason of its own.
    pub fn discount(&mut self, doubt: Doubt) {
        if self.others.is_empty() {
            return;
        }
        let mut moved = IdleTotal::default();
        for account in &mut self.others {
            let doubtful = std::mem::take(&mut account.doubtful)[doubt];
            account.total.gaps -= doubtful.gaps;
            account.total.ns -= doubtful.ns;
            moved.merge(doubtful);
        }
        self.account(doubt.reason()).total.merge(moved);
    }

    pub fn merge(&mut self, other: &IdleTime) {
        self.turnarounds.merge(other.turnarounds);
        for theirs in &other.others {
            let ours = self.account(theirs.reason);
            ours.total.merge(theirs.total);
            for doubt in Doubt::ALL {
                ours.doubtful[doubt].merge(theirs.doubtful[doubt]);
            }
        }
    }

    /// Each reason that has had a gap, in the order of the reasons.
    pub fn by_reason(&self) -> BTreeMap<Reason, IdleTotal> {
        let others = self.others.iter();
        let mut by_reason = BTreeMap::from_iter(others.map(|each| (each.reason, each.total)));
        if self.turnarounds.gaps > 0 {
            by_reason.insert(Reason::Turnaround, self.turnarounds);
        }
        by_reason
    }

    pub fn of_cause(&self, cause: Cause) -> IdleTotal {
        let mut total = IdleTotal::default();
        for (reason, idle) in self.by_reason() {
            if reason.cause() == cause {
                total.merge(idle);
            }
        }
        total
    }

    pub fn ns_for(&self, reason: Reason) -> u64 {
        self.by_reason().get(&reason).map_or(0, |idle| idle.ns)
    }

    pub fn ns(&self) -> u64 {
        let other_ns: u64 = self.others.iter().map(|account| account.total.ns).sum();
        self.turnarounds.ns + other_ns
    }
}
