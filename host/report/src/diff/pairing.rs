//! Finds which row of one run is which row of the other.
//!
//! Rows pair up by their keys. But some compilers number their kernels in the order in which they
//! made them, so an unrelated change to a program can rename every kernel. Rows that differ only
//! in the key `variant` are different kernels with one name, and a recompilation can change that key.

use std::borrow::Cow;
use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::sync::LazyLock;

use regex::Regex;

use super::Sides;
use super::spelling::in_any_spelling;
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
        // nvFuser: `nvfuser_pointwise_f3_c1_r0_g0(Tensor<float, 2, 2>)`.
        r"(nvfuser_\w+?)_f\d+_c\d+_r\d+_g\d+",
        // Warp: `integrate_2c1ddbb7_cuda_kernel_forward`, with a hash of the source.
        r"_[0-9a-f]{8}(_cuda_kernel_(?:for|back)ward)$",
    ];
    let compile = |pattern| Regex::new(pattern).expect("the pattern is valid");
    patterns.map(compile).into()
});

/// In any plugin's table, this key tells apart rows whose other keys are the same.
pub(super) const VARIANT: &str = "variant";

/// A position in each run that has one.
pub(super) type Pair = Sides<Option<usize>>;

/// The members of both runs whose keys are the same but for their incidental parts.
type Family = Sides<Vec<Member>>;

/// The rows of one run that have the same key, but for their variant. That is nearly always one row.
#[derive(Default)]
struct Member {
    key: Vec<String>,
    /// In the table's order, as are `variants`.
    rows: Vec<usize>,
    variants: Vec<Option<String>>,
}

/// Takes the key cells of each run's rows, and the position of [`VARIANT`] among them. The pairs
/// come in the order of the run after, and then come the rows that it lacks.
pub(super) fn pair_rows(keys: &Sides<Vec<Vec<Cell>>>, variant: Option<usize>) -> Vec<Pair> {
    let mut families: HashMap<Vec<String>, Family> = HashMap::new();
    for member in members(&keys.before, variant) {
        let family = families.entry(lasting_key(&member.key)).or_default();
        family.before.push(member);
    }
    for member in members(&keys.after, variant) {
        let family = families.entry(lasting_key(&member.key)).or_default();
        family.after.push(member);
    }

    let nobody = Member::default();
    let mut pairs = Vec::new();
    for mut family in families.into_values() {
        for members in pair_members(&mut family) {
            let before = members.before.map_or(&nobody, |at| &family.before[at]);
            let after = members.after.map_or(&nobody, |at| &family.after[at]);
            pairs.extend(pair_variants(before, after));
        }
    }
    let mut pairs = pair_other_spellings(pairs, keys);
    pairs.sort_by_key(|pair| (pair.after.is_none(), pair.after, pair.before));
    pairs
}

/// Pairs the rows that are left over, where each run has just one with a name in whatever spelling.
/// A run that another tool traced has that tool's spelling of C++.
fn pair_other_spellings(pairs: Vec<Pair>, keys: &Sides<Vec<Vec<Cell>>>) -> Vec<Pair> {
    let mut settled = Vec::new();
    let mut left_over: HashMap<Vec<String>, Vec<Pair>> = HashMap::new();
    for pair in pairs {
        let key = match (pair.before, pair.after) {
            (Some(row), None) => &keys.before[row],
            (None, Some(row)) => &keys.after[row],
            _ => {
                settled.push(pair);
                continue;
            }
        };
        let spelled = key.iter().map(|cell| in_any_spelling(&cell.to_string()));
        left_over.entry(spelled.collect()).or_default().push(pair);
    }
    for alike in left_over.into_values() {
        match &alike[..] {
            [one, other] if one.before.is_some() != other.before.is_some() => settled.push(Pair {
                before: one.before.or(other.before),
                after: one.after.or(other.after),
            }),
            _ => settled.extend(alike),
        }
    }
    settled
}

fn members(keys: &[Vec<Cell>], variant: Option<usize>) -> impl Iterator<Item = Member> {
    let mut members: HashMap<Vec<String>, Member> = HashMap::new();
    for (row, cells) in keys.iter().enumerate() {
        let mut key: Vec<String> = cells.iter().map(Cell::to_string).collect();
        let variant = variant.map(|position| key.remove(position));
        let member = members.entry(key).or_default();
        member.rows.push(row);
        member.variants.push(variant);
    }
    members
        .into_iter()
        .map(|(key, member)| Member { key, ..member })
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

fn pair_members(family: &mut Family) -> Vec<Pair> {
    // Where a family gained or lost members, there is no telling which were renamed.
    if family.before.len() != family.after.len() {
        let before = family.before.iter().map(|member| &member.key);
        let after = family.after.iter().map(|member| &member.key);
        return pair_equals(before, after);
    }

    // Counters shift but keep their order, so `_2` and `_3` may have become `_3` and `_4`. Going by
    // length first puts `_9` before `_10`.
    let order = |member: &Member| {
        let length: usize = member.key.iter().map(String::len).sum();
        (length, member.key.clone())
    };
    family.before.sort_by_cached_key(order);
    family.after.sort_by_cached_key(order);
    let in_both = |position| Pair {
        before: Some(position),
        after: Some(position),
    };
    (0..family.after.len()).map(in_both).collect()
}

/// Pairs the rows whose variants are the same, and then the others in the tables' order.
fn pair_variants(before: &Member, after: &Member) -> Vec<Pair> {
    let mut pairs = Vec::new();
    let mut left_before = Vec::new();
    let mut left_after = Vec::new();
    for positions in pair_equals(&before.variants, &after.variants) {
        let pair = Pair {
            before: positions.before.map(|at| before.rows[at]),
            after: positions.after.map(|at| after.rows[at]),
        };
        if pair.before.is_some() && pair.after.is_some() {
            pairs.push(pair);
        } else {
            left_before.extend(pair.before);
            left_after.extend(pair.after);
        }
    }

    left_before.sort_unstable();
    for place in 0..left_before.len().max(left_after.len()) {
        pairs.push(Pair {
            before: left_before.get(place).copied(),
            after: left_after.get(place).copied(),
        });
    }
    pairs
}

/// Pairs the positions of equal items. Repeats, as in a table with no key columns, pair in order.
fn pair_equals<T: Eq + Hash>(
    before: impl IntoIterator<Item = T>,
    after: impl IntoIterator<Item = T>,
) -> Vec<Pair> {
    let mut unpaired: HashMap<T, VecDeque<usize>> = HashMap::new();
    for (position, item) in before.into_iter().enumerate() {
        unpaired.entry(item).or_default().push_back(position);
    }

    let mut pairs = Vec::new();
    for (position, item) in after.into_iter().enumerate() {
        pairs.push(Pair {
            before: unpaired.get_mut(&item).and_then(VecDeque::pop_front),
            after: Some(position),
        });
    }
    for position in unpaired.into_values().flatten() {
        pairs.push(Pair {
            before: Some(position),
            after: None,
        });
    }
    pairs
}
