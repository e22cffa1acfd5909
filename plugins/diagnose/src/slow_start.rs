//! Finds start-up that is spent on preparing data on the host, such as a model's weights, and uploading it.
//!
//! The rest of start-up is left alone: every program initialises CUDA, loads code and perhaps compiles. All of those are
//! long gaps too, so time outside CUDA counts only if large uploads follow it, and only as much as their size can explain.

use crate::gap::Gap;
use crate::ledger::Ledger;
use crate::problem::{Culprit, Problem};
use crate::work::Work;

/// The slowest plausible rate of preparing data, which is 50 MB a second. Anything slower was some other work.
const MOST_NS_FOR_A_BYTE: u64 = 20;

/// Before the first work, imports take seconds too. So only the usual rate of drawing random weights is allowed there.
const MOST_LEAD_IN_NS_FOR_A_BYTE: u64 = 4;

#[derive(Default)]
pub struct Preparation {
    /// Time outside CUDA that no upload has claimed yet.
    unclaimed_ns: u64,
    /// The same, from before the GPU's first work.
    unclaimed_lead_in_ns: u64,
    longest_gap: Gap,
}

impl Preparation {
    /// Takes the wait for the GPU's first work.
    pub fn add_lead_in(&mut self, gap: Gap, outside_cuda_ns: u64) {
        self.unclaimed_lead_in_ns = outside_cuda_ns;
        self.longest_gap = gap;
    }

    pub fn add_gap(&mut self, gap: Gap, outside_cuda_ns: u64) {
        self.unclaimed_ns += outside_cuda_ns;
        if gap.ns > self.longest_gap.ns {
            self.longest_gap = gap;
        }
    }

    /// A kernel has run for the first time. The host may have been compiling it, so the time so far is not preparation.
    pub fn forget(&mut self) {
        *self = Preparation::default();
    }

    /// Charges a large upload with its own time, and with the time that it took to prepare.
    pub fn charge(&mut self, upload: &Work, ledger: &mut Ledger) {
        let plausible_ns = upload.bytes().saturating_mul(MOST_NS_FOR_A_BYTE);
        let claimed_ns = self.unclaimed_ns.min(plausible_ns);
        self.unclaimed_ns -= claimed_ns;
        let usual_ns = upload.bytes().saturating_mul(MOST_LEAD_IN_NS_FOR_A_BYTE);
        let lead_in_ns = self
            .unclaimed_lead_in_ns
            .min(usual_ns.saturating_sub(claimed_ns));
        self.unclaimed_lead_in_ns -= lead_in_ns;
        ledger.prepared_in_lead_in_ns += lead_in_ns;

        let cost = ledger.cost(Culprit {
            problem: Problem::SlowStart,
            call: upload.call,
        });
        cost.recoverable_ns += claimed_ns + lead_in_ns + (upload.end - upload.start);
        cost.occurrences += 1;
        cost.bytes = cost.bytes.saturating_add(upload.bytes());
        cost.note_gap(self.longest_gap);
    }
}
