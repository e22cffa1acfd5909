//! The table `kernels`.

use std::collections::{HashMap, HashSet};

use cuhost_sdk::prelude::*;
use cuhost_sdk::{ExposedTotals, OTHER_NAMES};

use crate::grouping::Key;
use crate::groups::{Group, Groups};

const OTHER_GROUPS: &str = "(other groups)";

/// Where overlap hides less than this part of all kernel time, `exposed_ns` says no more than `total_ns`.
const NOTABLE_OVERLAP: f64 = 0.01;

pub fn report(groups: &Groups, exposed: &ExposedTotals, report: &mut Report) {
    let totals = groups.all.iter().map(|group| group.durations.total());
    let all_ns = totals.fold(0, u64::saturating_add);
    let has_overlap = (exposed.busy_ns() as f64) < all_ns as f64 * (1.0 - NOTABLE_OVERLAP);
    let shared_names = names_of_several_kernels(groups);

    let mut columns = groups.grouping.columns();
    let key_count = columns.len();
    let first_key = columns[0].name.clone();
    if !shared_names.is_empty() {
        columns.push(Column::key("variant"));
    }
    columns.extend(number_columns(has_overlap));

    let table = report.table("kernels", columns);
    for (number, group) in groups.all.iter().enumerate() {
        let mut row = match &group.key {
            Some(key) => groups.grouping.cells(key),
            None => vec![OTHER_GROUPS.into(); key_count],
        };
        if !shared_names.is_empty() {
            row.push(variant(group.key, &shared_names).into());
        }
        row.extend(number_cells(group, exposed.of_row(number), all_ns));
        table.row(row);
    }

    // By its total, a kernel that only waits for another could come first. Streams and ranges overlap by design.
    let ranks_by_exposure = has_overlap && groups.grouping.includes_name();
    let ranking = if ranks_by_exposure {
        "exposed_ns"
    } else {
        "total_ns"
    };
    table.sort_descending(ranking);
    table.chart(ChartStyle::Bar, &first_key, &[ranking]);
    warn_of_shared_rows(groups, report);
}

/// The numbers of the names that more than one compiled kernel has.
fn names_of_several_kernels(groups: &Groups) -> HashSet<usize> {
    let mut first_variants = HashMap::new();
    let mut shared = HashSet::new();
    for Key { kernel, .. } in groups.all.iter().filter_map(|group| group.key) {
        let first = *first_variants.entry(kernel.name).or_insert(kernel.variant);
        if first != kernel.variant {
            shared.insert(kernel.name);
        }
    }
    shared
}

/// A name that stands for one kernel needs no variant.
fn variant(key: Option<Key>, shared_names: &HashSet<usize>) -> Option<String> {
    let key = key.filter(|key| shared_names.contains(&key.kernel.name))?;
    Some(key.kernel.variant.to_string())
}

/// Warns of a row that stands for many, since its quantiles describe no one kernel.
fn warn_of_shared_rows(groups: &Groups, report: &mut Report) {
    let other_names = Cell::from(OTHER_NAMES);
    let mut calls = 0;
    for group in &groups.all {
        let keys = group.key.map(|key| groups.grouping.cells(&key));
        if keys.is_none_or(|keys| keys.contains(&other_names)) {
            calls += group.calls();
        }
    }
    if calls > 0 {
        let text = format!(
            "There are too many names or groups to keep apart, so the later ones are counted as {OTHER_NAMES} \
             or {OTHER_GROUPS}. Narrow the run with --step or nvtx_filter."
        );
        let finding = report.finding(Severity::Warning, "too_many_names", text);
        finding.evidence("calls", calls, Unit::Count);
    }
}

fn number_columns(has_overlap: bool) -> [Column; 12] {
    let time = |name| Column::measure(name, Unit::Nanoseconds);
    let mut exposed = Column::total("exposed_ns", Unit::Nanoseconds);
    if !has_overlap {
        exposed = exposed.detail();
    }
    [
        Column::count("calls").higher_is_worse(),
        Column::count("untimed").detail(),
        Column::total("total_ns", Unit::Nanoseconds).higher_is_worse(),
        exposed,
        time("mean_ns"),
        time("min_ns").detail(),
        time("p50_ns").higher_is_worse(),
        time("p95_ns").detail(),
        time("p99_ns"),
        time("max_ns").detail(),
        time("stddev_ns").detail(),
        Column::measure("share", Unit::Ratio),
    ]
}

fn number_cells(group: &Group, exposed_ns: u64, all_ns: u64) -> [Cell; 12] {
    let durations = &group.durations;
    cells![
        group.calls(),
        group.untimed,
        durations.total(),
        exposed_ns,
        durations.mean(),
        durations.min(),
        durations.quantile(0.5),
        durations.quantile(0.95),
        durations.quantile(0.99),
        durations.max(),
        durations.stddev(),
        durations.total() as f64 / all_ns.max(1) as f64,
    ]
}
