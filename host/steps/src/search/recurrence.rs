//! Lists the places at which each marker recurs.

use rustc_hash::FxHashMap;

use super::sequence::Sequence;
use crate::op::Op;
use crate::pattern::{DEPTHS, context_mask};

/// Among thousands of contexts, some recur at regular distances by chance, but not this often.
const MANY_TIMES: usize = 20;

/// It has a copy of all that a marker is made of, since going back to the op would miss the cache.
#[derive(Clone, Copy)]
struct Occurrence {
    place: u32,
    symbol: u32,
    context: u64,
}

pub(super) struct Recurrence {
    /// How much context the marker has.
    pub depth: usize,
    pub places: Vec<u32>,
}

/// The markers that recur among the ops that `counts` accepts. A context counts only where it picks
/// out fewer ops than a shorter one does.
pub(super) fn find(sequence: &Sequence, counts: impl Fn(&Op) -> bool) -> Vec<Recurrence> {
    let mut all = Vec::with_capacity(sequence.ops.len());
    for (place, op) in (0..).zip(sequence.ops).filter(|(_, op)| counts(op)) {
        all.push(Occurrence {
            place,
            symbol: op.symbol,
            context: op.context,
        });
    }

    let mut recurrences = Vec::new();
    // Each depth splits the groups of the one before, so a rare op is not looked at again.
    let mut groups = vec![all];
    for depth in DEPTHS {
        let mut finer_groups = Vec::new();
        for group in groups {
            for part in split(&group, depth) {
                let is_new = part.len() < group.len();
                if depth == 0 || (is_new && is_more_than_chance(&part, sequence)) {
                    let places = part.iter().map(|occurrence| occurrence.place).collect();
                    recurrences.push(Recurrence { depth, places });
                }
                // A smaller group has no part that comes three times.
                if part.len() > 3 {
                    finer_groups.push(part);
                }
            }
        }
        groups = finer_groups;
    }
    recurrences
}

/// Whether a context comes often, or else half of its laps have just the kernels of the one before.
fn is_more_than_chance(part: &[Occurrence], sequence: &Sequence) -> bool {
    if part.len() >= MANY_TIMES {
        return true;
    }
    let kernels = |from: Occurrence, to: Occurrence| {
        let lap = from.place as usize..to.place as usize;
        sequence.totals(lap).fingerprint
    };
    let is_exact =
        |three: &&[Occurrence]| kernels(three[0], three[1]) == kernels(three[1], three[2]);
    let exact = part.windows(3).filter(is_exact).count();
    exact > 0 && exact * 2 >= part.len() - 2
}

/// Groups occurrences by their marker, in order of their second. Groups of one are left out.
fn split(group: &[Occurrence], depth: usize) -> Vec<Vec<Occurrence>> {
    /// A marker that has come once needs no part yet.
    enum Seen {
        OnceAt(usize),
        InPart(usize),
    }
    let mask = context_mask(depth);
    let mut seen: FxHashMap<(u32, u64), Seen> = FxHashMap::default();
    let mut parts: Vec<Vec<Occurrence>> = Vec::new();
    for (index, &occurrence) in group.iter().enumerate() {
        let marker = (occurrence.symbol, occurrence.context & mask);
        let entry = seen.entry(marker).or_insert(Seen::OnceAt(index));
        match *entry {
            Seen::InPart(part) => parts[part].push(occurrence),
            Seen::OnceAt(first) if first != index => {
                *entry = Seen::InPart(parts.len());
                parts.push(vec![group[first], occurrence]);
            }
            Seen::OnceAt(_) => {}
        }
    }
    parts
}
