//! The table `kernels`.

use std::collections::{HashMap, HashSet};

use cuhost_sdk::ExposedTotals;
use cuhost_sdk::prelude::*;

use crate::grouping::Key;
use crate::groups::{Group, Groups};

pub fn report(groups: &Groups, exposed: &ExposedTotals, report: &mut Report) {
    let totals = groups.all.iter().map(|group| group.durations.total());
    let all_ns = totals.fold(0, u64::saturating_add);
    let has_overlap = exposed.busy_ns() < all_ns;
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
            None => vec!["(other groups)".into(); key_count],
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
}

/// The numbers of the names that more than one compiled kernel has.
fn names_of_several_kernels(groups: &Groups) -> HashSet<usize> {
    let mut first_registers = HashMap::new();
    let mut shared = HashSet::new();
    for key in groups.all.iter().filter_map(|group| group.key) {
        let first = *first_registers.entry(key.name).or_insert(key.registers);
        if first != key.registers {
            shared.insert(key.name);
        }
    }
    shared
}

/// A name that stands for one kernel has no variant, so `cuhost diff` still pairs it after a recompilation.
fn variant(key: Option<Key>, shared_names: &HashSet<usize>) -> Option<String> {
    let key = key.filter(|key| shared_names.contains(&key.name))?;
    Some(format!("{} registers", key.registers?))
}

fn number_columns(has_overlap: bool) -> [Column; 12] {
    let time = |name| Column::measure(name, Unit::Nanoseconds);
    let mut exposed = Column::total("exposed_ns", Unit::Nanoseconds);
    if !has_overlap {
        // It only repeats `total_ns`.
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
        durations.count() + group.untimed,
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
