//! Finds which row of one run is which row of the other.
//!
//! Rows pair up by their keys. But some compilers number their kernels in the order in which they
//! made them, so an unrelated change to a program can rename every kernel.

use std::borrow::Cow;
use std::collections::{HashMap, VecDeque};
use std::sync::LazyLock;

use regex::Regex;

use super::Sides;
use crate::Cell;

/// Each pattern matches a part of a name that says nothing about what the kernel does. What it
/// captures is kept.
static INCIDENTAL_PARTS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let patterns = [
        // numba: `smooth[abi:v3][abi:cw51cXTL]`, with a counter and the compiler's flags.
        r"()\[abi:[^\]]*\]",
        // Inductor: `triton_poi_fused_mul_silu_9`.
        r"^(triton_\w*?)_\d+$",
        // XLA: `loop_add_fusion_3`, `gemm_fusion_dot.12`.
        r"^(\w*fusion\w*?)(?:[_.]\d+)+$",
    ];
    let compile = |pattern| Regex::new(pattern).expect("the pattern is valid");
    patterns.map(compile).into()
});

/// A row's position in each run that has it.
pub(super) type Pair = Sides<Option<usize>>;

/// The rows of both runs whose keys are the same but for their incidental parts.
type Family = Sides<Vec<Member>>;

struct Member {
    row: usize,
    key: Vec<String>,
}

/// Takes the key cells of each run's rows. The pairs come in the order of the run after, and then
/// come the rows that it lacks.
pub(super) fn pair_rows(keys: &Sides<Vec<Vec<Cell>>>) -> Vec<Pair> {
    let mut families: HashMap<Vec<String>, Family> = HashMap::new();
    for member in members(&keys.before) {
        let family = families.entry(lasting_key(&member.key)).or_default();
        family.before.push(member);
    }
    for member in members(&keys.after) {
        let family = families.entry(lasting_key(&member.key)).or_default();
        family.after.push(member);
    }

    let mut pairs = Vec::new();
    for family in families.into_values() {
        if family.before.len() == family.after.len() {
            pairs.extend(pair_by_counter(family));
        } else {
            pairs.extend(pair_by_whole_key(&family));
        }
    }
    pairs.sort_by_key(|pair| (pair.after.is_none(), pair.after, pair.before));
    pairs
}

fn members(keys: &[Vec<Cell>]) -> impl Iterator<Item = Member> {
    keys.iter().enumerate().map(|(row, cells)| Member {
        row,
        key: cells.iter().map(Cell::to_string).collect(),
    })
}

fn lasting_key(key: &[String]) -> Vec<String> {
    key.iter().map(|text| lasting_name(text)).collect()
}

/// The name without its incidental parts.
pub(super) fn lasting_name(name: &str) -> String {
    let mut name = name.to_owned();
    for pattern in INCIDENTAL_PARTS.iter() {
        if let Cow::Owned(shorter) = pattern.replace_all(&name, "$1") {
            name = shorter;
        }
    }
    name
}

/// Counters shift but keep their order, so `_2` and `_3` may have become `_3` and `_4`. Rows with
/// equal keys, as in a table with no key columns, stay in the table's order.
fn pair_by_counter(mut family: Family) -> Vec<Pair> {
    // Going by length first puts `_9` before `_10`.
    let order = |member: &Member| {
        let length: usize = member.key.iter().map(String::len).sum();
        (length, member.key.clone())
    };
    family.before.sort_by_cached_key(order);
    family.after.sort_by_cached_key(order);

    let mut pairs = Vec::new();
    for (before, after) in family.before.iter().zip(&family.after) {
        pairs.push(Pair {
            before: Some(before.row),
            after: Some(after.row),
        });
    }
    pairs
}

/// Where a family gained or lost members, there is no telling which were renamed.
fn pair_by_whole_key(family: &Family) -> Vec<Pair> {
    let mut unpaired: HashMap<&[String], VecDeque<usize>> = HashMap::new();
    for member in &family.before {
        unpaired
            .entry(&member.key)
            .or_default()
            .push_back(member.row);
    }

    let mut pairs = Vec::new();
    for member in &family.after {
        let candidates = unpaired.get_mut(member.key.as_slice());
        pairs.push(Pair {
            before: candidates.and_then(VecDeque::pop_front),
            after: Some(member.row),
        });
    }
    for row in unpaired.into_values().flatten() {
        pairs.push(Pair {
            before: Some(row),
            after: None,
        });
    }
    pairs
}
