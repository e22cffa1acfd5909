//! The sums for each collective and each member, over the whole run.

use cuhost_collectives::{Call, CommunicatorId, Exchange, Meeting, Member, Operation, Run};
use rustc_hash::FxHashMap;

use crate::ByMember;
use crate::blame::Charges;

/// One operation on one communicator: a row of the table `collectives`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Collective {
    pub communicator: CommunicatorId,
    pub operation: Operation,
}

#[derive(Default)]
pub struct Times {
    pub gpu_ns: u64,
    pub wait_ns: u64,
    /// When nothing else ran on the same GPU.
    pub exposed_ns: u64,
}

/// Bytes, and the time of the transfers that moved them.
#[derive(Default)]
pub struct Rate {
    bytes: f64,
    ns: u64,
}

impl Rate {
    fn add(&mut self, bytes: Option<f64>, ns: u64) {
        if let Some(bytes) = bytes {
            self.bytes += bytes;
            self.ns += ns;
        }
    }

    pub fn per_second(&self) -> Option<f64> {
        (self.ns > 0).then(|| self.bytes * 1e9 / self.ns as f64)
    }
}

#[derive(Default)]
pub struct CollectiveTotals {
    pub calls: u64,
    /// `None` where no call stated its size.
    pub bytes: Option<u64>,
    pub times: Times,
    pub unmatched_calls: u64,
    /// The rest is of the runs that were matched. This is `None` while there are none.
    pub transfer_ns: Option<u64>,
    pub rate: Rate,
    pub bus_rate: Rate,
    /// The size of its largest meeting, for a communicator that is not named.
    pub ranks: Option<u32>,
    /// The waiting that each member began.
    pub caused_wait_ns: FxHashMap<Member, u64>,
}

#[derive(Default)]
pub struct MemberTotals {
    pub runs: u64,
    pub times: Times,
    pub arrived_last: u64,
    /// The others' waiting that it began.
    pub caused_wait_ns: u64,
    /// The others' waiting for it, where it had itself been kept waiting.
    pub passed_on_wait_ns: u64,
    /// The start of the run for which `arrived_last` was last raised. Several peers may wait for one run.
    latest_late_start: Option<i64>,
}

#[derive(Default)]
pub struct Totals {
    pub collectives: FxHashMap<Collective, CollectiveTotals>,
    pub members: ByMember<MemberTotals>,
    pub unmatched_runs: u64,
    /// How many of NCCL's runs have no known call.
    pub runs_without_calls: u64,
}

impl Totals {
    pub fn add_call(&mut self, call: &Call) {
        self.collective(call).add_call(call);
    }

    pub fn add_run(&mut self, run: &Run) {
        self.runs_without_calls += u64::from(run.lacks_call);
        let member = self.members.entry(run.member);
        member.runs += 1;
        member.times.add_run(run);

        let collective = self.collective(&run.call);
        collective.times.add_run(run);
        if !run.is_counted {
            collective.add_call(&run.call);
        }
    }

    pub fn add_unmatched(&mut self, run: &Run) {
        self.unmatched_runs += 1;
        self.collective(&run.call).unmatched_calls += run.call.count;
    }

    pub fn add_meeting(&mut self, meeting: &Meeting, charges: Option<Charges>) {
        let key = Collective::of(&meeting.last.call);
        let collective = self.collectives.entry(key).or_default();
        for run in meeting.runs {
            let wait_ns = meeting.wait_ns(run);
            self.members.entry(run.member).times.wait_ns += wait_ns;
            collective.add_matched(run, wait_ns, meeting.shortest.gpu_ns, meeting.ranks);
        }
        if let Some(charges) = charges {
            self.charge(&meeting.last.call, charges, meeting.last.start);
        }
    }

    pub fn add_exchange(&mut self, exchange: &Exchange, charges: Option<Charges>) {
        let run = exchange.run;
        let wait_ns = exchange.late_peer.map_or(0, |peer| peer.wait_ns);
        let transfer_ns = run.gpu_ns.min(run.duration() - wait_ns);
        self.members.entry(run.member).times.wait_ns += wait_ns;
        let collective = self.collective(&run.call);
        collective.add_matched(run, wait_ns, transfer_ns, exchange.ranks);
        if let Some((charges, peer)) = charges.zip(exchange.late_peer) {
            self.charge(&run.call, charges, peer.start);
        }
    }

    /// `start` is that of the run that was waited for.
    fn charge(&mut self, call: &Call, charges: Charges, start: i64) {
        let last = self.members.entry(charges.last);
        if last.latest_late_start != Some(start) {
            last.latest_late_start = Some(start);
            last.arrived_last += 1;
        }
        if charges.origin != charges.last {
            last.passed_on_wait_ns += charges.inherited_ns;
        }

        let parts = [
            (charges.last, charges.own_ns),
            (charges.origin, charges.inherited_ns),
        ];
        for (member, ns) in parts {
            if ns > 0 {
                self.members.entry(member).caused_wait_ns += ns;
                let caused = &mut self.collective(call).caused_wait_ns;
                *caused.entry(member).or_default() += ns;
            }
        }
    }

    fn collective(&mut self, call: &Call) -> &mut CollectiveTotals {
        self.collectives.entry(Collective::of(call)).or_default()
    }
}

impl Collective {
    fn of(call: &Call) -> Collective {
        Collective {
            communicator: call.communicator,
            operation: call.operation,
        }
    }
}

impl Times {
    fn add_run(&mut self, run: &Run) {
        self.gpu_ns += run.gpu_ns;
        self.exposed_ns += run.exposed_ns;
    }
}

impl CollectiveTotals {
    fn add_call(&mut self, call: &Call) {
        self.calls += call.count;
        if let Some(bytes) = call.bytes {
            self.bytes = Some(self.bytes.unwrap_or(0).saturating_add(bytes));
        }
    }

    fn add_matched(&mut self, run: &Run, wait_ns: u64, transfer_ns: u64, ranks: Option<u32>) {
        self.times.wait_ns += wait_ns;
        *self.transfer_ns.get_or_insert(0) += transfer_ns;
        self.ranks = self.ranks.max(ranks);
        let bytes = run.call.bytes.map(|bytes| bytes as f64);
        self.rate.add(bytes, transfer_ns);
        let bus_bytes = ranks.and_then(|ranks| run.call.bus_bytes(ranks));
        self.bus_rate.add(bus_bytes, transfer_ns);
    }
}
