//! Turns the ranges around GPU work into ops.
//!
//! They come from scopes, not from `range` rows: a row comes only when its range ends, which may be
//! long after the work inside it.

use std::sync::Arc;

use cuhost_events::kinds::scope;
use cuhost_events::{Batch, StringCache};
use rustc_hash::{FxHashMap, FxHashSet};
use wildmatch::WildMatch;

use super::hints;
use crate::cells::Cells;
use crate::op::{Op, Traits, symbol_of};

/// A range with this many around it is a detail of a step, unless its name says otherwise.
const MAX_DEPTH: u8 = 3;
const MAX_TITLES: usize = 1 << 14;
/// At least this many ranges are remembered as having become ops.
const RECENT_RANGES: usize = 1 << 13;

/// What a range passes on to the work and the ranges inside it.
const INHERITED: Traits = Traits::TUNING
    .union(Traits::IN_NAMED)
    .union(Traits::IN_MODULE);
const WORTH_AN_OP: Traits = Traits::STEP
    .union(Traits::OPTIMIZER)
    .union(Traits::OPENS_NAMED);

/// What the ranges around a launch say of it.
#[derive(Clone, Copy, Default)]
pub(super) struct Surroundings {
    pub traits: Traits,
    /// Tells numbered modules apart. It goes into the symbols of their work, so that a model's layers
    /// don't look like turns of a loop.
    pub module: u32,
}

#[derive(Clone, Copy)]
struct Name {
    symbol: u32,
    traits: Traits,
    module: Option<u32>,
}

/// One row of the current batch's scopes.
struct OpenRange {
    id: u64,
    process: u64,
    parent: Option<usize>,
    name_symbol: u32,
    /// `None` for a range that makes no op.
    op: Option<Op>,
    depth: u8,
    inside: Surroundings,
    is_visited: bool,
}

/// The names of ranges by their symbols, for saying how a loop was found.
#[derive(Default)]
pub(crate) struct Titles(FxHashMap<u32, Arc<str>>);

impl Titles {
    pub fn get(&self, symbol: u32) -> Option<&str> {
        self.0.get(&symbol).map(Arc::as_ref)
    }

    fn learn(&mut self, symbol: u32, name: &str, without_counters: &str) {
        let has_room = self.0.len() < MAX_TITLES;
        match self.0.get_mut(&symbol) {
            Some(title) if **title != *name && **title != *without_counters => {
                *title = without_counters.into();
            }
            None if has_room => {
                self.0.insert(symbol, name.into());
            }
            _ => {}
        }
    }
}

#[derive(Default)]
pub(super) struct RangeReader {
    pub titles: Titles,
    named: Option<WildMatch>,
    names: StringCache<Name>,
    scopes: Vec<OpenRange>,
    recent: FxHashSet<u64>,
    older: FxHashSet<u64>,
}

impl RangeReader {
    pub fn new(named: Option<&str>) -> Self {
        RangeReader {
            named: named.map(WildMatch::new),
            ..Self::default()
        }
    }

    pub fn begin_batch(&mut self, batch: &Batch) {
        self.scopes.clear();
        let Some(table) = batch.table(scope::KIND) else {
            return;
        };
        self.names.begin_batch(&batch.strings);
        let [ids, processes, starts] =
            [scope::RANGE, scope::PROCESS, scope::START].map(|column| Cells::of(table, column));
        let [parents, names, threads] =
            [scope::PARENT, scope::NAME, scope::THREAD].map(|column| Cells::of(table, column));

        for row in 0..table.rows() {
            let name = *self.names.get(&batch.strings, names.or_zero(row), |text| {
                read_name(text, self.named.as_ref(), &mut self.titles)
            });
            let parent = parents.get(row).map(|parent| parent as usize);
            let outer = parent.and_then(|parent| self.scopes.get(parent));
            let around = outer.map(|outer| outer.inside).unwrap_or_default();
            let depth = outer.map_or(0, |outer| outer.depth.saturating_add(1));

            let mut traits = Traits::RANGE | name.traits | around.traits;
            if name.traits.contains(Traits::IN_NAMED) && !around.traits.contains(Traits::IN_NAMED) {
                traits |= Traits::OPENS_NAMED;
            }
            let module = match name.module {
                Some(own) => around.module.wrapping_add(own),
                None => around.module,
            };
            let is_in_itself = outer.is_some_and(|outer| outer.name_symbol == name.symbol);
            let makes_op = !is_in_itself && (depth < MAX_DEPTH || traits.intersects(WORTH_AN_OP));
            let symbol = name.symbol.wrapping_add(module);
            let op = Op::new(starts.or_zero(row), threads.or_zero(row), symbol, traits);
            self.scopes.push(OpenRange {
                id: ids.or_zero(row),
                process: processes.or_zero(row),
                parent: parent.filter(|&parent| parent < row),
                name_symbol: name.symbol,
                op: makes_op.then_some(Op { depth, ..op }),
                depth,
                inside: Surroundings {
                    traits: traits & INHERITED,
                    module,
                },
                is_visited: false,
            });
        }
    }

    /// Describes the scope of some work of `process`. Its ranges that are new are added to `ops`.
    #[inline(always)]
    pub fn enter(&mut self, scope: Option<u32>, process: u64, ops: &mut Vec<Op>) -> Surroundings {
        let Some(range) = scope.and_then(|row| self.scopes.get(row as usize)) else {
            return Surroundings::default();
        };
        let inside = range.inside;
        if !range.is_visited && range.process == process {
            self.add_new_ranges(scope.map(|row| row as usize), ops);
        }
        inside
    }

    #[inline(never)]
    fn add_new_ranges(&mut self, innermost: Option<usize>, ops: &mut Vec<Op>) {
        let first_added = ops.len();
        let mut next = innermost;
        while let Some(row) = next.filter(|&row| !self.scopes[row].is_visited) {
            let range = &mut self.scopes[row];
            range.is_visited = true;
            next = range.parent;
            if let Some(op) = range.op {
                let id = range.id;
                let is_new = self.remember(id);
                if is_new {
                    ops.push(op);
                }
            }
        }
        // Ranges that open at one instant are to come outermost first.
        ops[first_added..].reverse();
    }

    /// Returns whether the range is new. A long one is in the scopes of many batches.
    fn remember(&mut self, id: u64) -> bool {
        if self.recent.len() >= RECENT_RANGES {
            std::mem::swap(&mut self.recent, &mut self.older);
            self.recent.clear();
        }
        let is_new_here = self.recent.insert(id);
        is_new_here && !self.older.contains(&id)
    }
}

fn read_name(text: &str, named: Option<&WildMatch>, titles: &mut Titles) -> Name {
    let without_counters = hints::without_counters(text);
    let symbol = symbol_of(("range", &without_counters));
    let mut traits = hints::of_range(text);
    // A compiler's thousands of names would take the room of the program's own.
    if !traits.contains(Traits::TUNING) {
        titles.learn(symbol, text, &without_counters);
    }
    traits.set(
        Traits::IN_NAMED,
        named.is_some_and(|glob| glob.matches(text)),
    );
    let module = hints::is_numbered_module(text).then(|| symbol_of(text));
    traits.set(Traits::IN_MODULE, module.is_some());
    Name {
        symbol,
        traits,
        module,
    }
}
