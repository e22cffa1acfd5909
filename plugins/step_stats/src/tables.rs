//! The tables `steps`, `phases` and `outliers`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use cuhost_sdk::events::Phase;
use cuhost_sdk::prelude::*;

use crate::busy::Medians;
use crate::process::{Loop, MAX_OUTLIERS, PhaseTotals, ProcessSteps, Turns};

/// [`Durations`] rounds its quantiles once it has more values than this, by up to this part.
const EXACT_VALUES: u64 = 256;
const ROUNDING: u64 = 256;

/// A process that has a loop.
pub struct Looping<'a> {
    pub id: u64,
    pub steps: &'a ProcessSteps,
    main_number: u32,
    main: &'a Loop,
    /// Tells apart processes of the same rank, or of none.
    place_in_rank: usize,
}

/// By rank, but with processes that loop only a little after those that do the job's work.
pub fn in_order(processes: &BTreeMap<u64, ProcessSteps>) -> Vec<Looping<'_>> {
    let mut looping = Vec::new();
    for (&id, steps) in processes {
        if let Some((main_number, main)) = steps.main_loop() {
            looping.push(Looping {
                id,
                steps,
                main_number,
                main,
                place_in_rank: 0,
            });
        }
    }
    let longest_ns = looping
        .iter()
        .map(|process| process.main.total_ns)
        .max()
        .unwrap_or(0);
    looping.sort_by_key(|process| (process.main.total_ns < longest_ns / 2, process.steps.rank));

    let mut counts: BTreeMap<Option<u32>, usize> = BTreeMap::new();
    for process in &mut looping {
        let count = counts.entry(process.steps.rank).or_default();
        process.place_in_rank = *count;
        *count += 1;
    }
    looping
}

struct LoopRow<'a> {
    process: &'a Looping<'a>,
    name: String,
    turns: Turns,
    busy_ns: Option<u64>,
    found_by: String,
}

pub fn steps(report: &mut Report, processes: &[Looping], busy: &Medians) {
    let time = |name| Column::measure(name, Unit::Nanoseconds);
    let columns = [
        Column::key("loop"),
        Column::key("rank"),
        Column::count("steps"),
        Column::count("steady_steps"),
        Column::count("outliers").detail(),
        time("p50_ns").higher_is_worse(),
        time("p95_ns"),
        time("mean_ns"),
        time("gpu_busy_ns"),
        Column::label("found_by"),
        time("p50_low_ns").detail(),
        time("p50_high_ns").detail(),
        time("steady_mean_ns").detail(),
        time("steady_stddev_ns").detail(),
        time("drift_ns").detail(),
        Column::label("pid").detail(),
    ];
    let table = report.table("steps", columns);
    for LoopRow {
        process,
        name,
        turns,
        busy_ns,
        found_by,
    } in loop_rows(processes, busy)
    {
        let name = match process.place_in_rank {
            0 => name,
            place => format!("{name}, process {}", place + 1),
        };
        let steady = &turns.steady;
        let interval = median_interval(steady);
        table.row(cells![
            name,
            process.steps.rank,
            turns.count,
            steady.count(),
            turns.outliers,
            steady.quantile(0.5),
            steady.quantile(0.95),
            turns.mean_ns(),
            busy_ns,
            found_by,
            interval.map(|[low, _]| low),
            interval.map(|[_, high]| high),
            steady.mean(),
            steady.stddev(),
            turns.drift_ns(),
            process.steps.pid,
        ]);
    }
}

/// Every process's main loop, and then their other loops.
fn loop_rows<'a>(processes: &'a [Looping], busy: &Medians) -> Vec<LoopRow<'a>> {
    let row = |process: &'a Looping, name: String, number: u32, found: &Loop| LoopRow {
        process,
        name,
        turns: found.turns.clone(),
        busy_ns: busy.get(&(process.id, number)).copied(),
        found_by: found.found_by.clone(),
    };
    let mut rows = Vec::new();
    for process in processes {
        rows.push(row(
            process,
            "main".into(),
            process.main_number,
            process.main,
        ));
    }
    for process in processes {
        if let Some(turns) = process.main.outer_turns() {
            let found_by = "what recurs between steps".into();
            rows.push(LoopRow {
                process,
                name: "outer".into(),
                turns,
                busy_ns: None,
                found_by,
            });
        }
        let others = process
            .steps
            .loops
            .iter()
            .filter(|(number, _)| **number != process.main_number);
        for (place, (&number, found)) in others.enumerate() {
            rows.push(row(process, format!("other {}", place + 1), number, found));
        }
    }
    rows
}

/// A 95% interval for the median, which assumes nothing of the distribution. How many values lie below
/// the true median is binomial, so the interval runs between two ranks on either side of the middle.
pub fn median_interval(durations: &Durations) -> Option<[u64; 2]> {
    let count = durations.count() as f64;
    let outside = (count / 2.0 - 0.98 * count.sqrt() + 0.5).floor().max(1.0);
    let at_rank = |rank: f64| durations.quantile((rank - 0.5) / count);
    let (low, high) = (at_rank(outside)?, at_rank(count + 1.0 - outside)?);
    if durations.count() <= EXACT_VALUES {
        return Some([low, high]);
    }
    Some([low - low / ROUNDING, high.saturating_add(high / ROUNDING)])
}

/// The processes whose phases are the run's. That is the first one, since the ranks of a job go through them together.
/// But where the processes of its rank follow each other, as in a sweep or after a restart, it is all of those.
/// The host counts `run.steps` by the same rule.
fn making_the_run<'a>(first: &Looping<'a>, processes: &[Looping<'a>]) -> Vec<&'a ProcessSteps> {
    let mut of_rank = Vec::from_iter(processes.iter().map(|process| process.steps));
    of_rank.retain(|process| process.rank == first.steps.rank);
    of_rank.sort_by_key(|process| process.span.start);
    if of_rank.is_sorted_by(|earlier, later| earlier.span.end <= later.span.start) {
        of_rank
    } else {
        vec![first.steps]
    }
}

pub fn phases(report: &mut Report, processes: &[Looping]) {
    let columns = [
        Column::key("phase"),
        Column::count("count"),
        Column::count("steps"),
        Column::total("total_ns", Unit::Nanoseconds),
        Column::measure("share", Unit::Ratio),
    ];
    let table = report.table("phases", columns);
    let Some(first) = processes.first() else {
        return;
    };
    let mut phases = BTreeMap::<u32, PhaseTotals>::new();
    for process in making_the_run(first, processes) {
        for (&phase, &totals) in &process.phases {
            *phases.entry(phase).or_default() += totals;
        }
    }
    let run_ns: f64 = phases.values().map(|totals| totals.total_ns as f64).sum();
    for (&phase, totals) in &phases {
        let share = totals.total_ns as f64 / run_ns.max(1.0);
        table.row(cells![
            Phase(phase).to_string(),
            totals.stretches,
            totals.steps,
            totals.total_ns,
            share
        ]);
    }
    table.chart(ChartStyle::Bar, "phase", &["total_ns"]);
}

pub fn outliers(report: &mut Report, processes: &[Looping]) {
    let columns = [
        Column::key("what"),
        Column::key("rank"),
        Column::label("phase"),
        Column::label("start_ns").unit(Unit::Nanoseconds),
        Column::measure("duration_ns", Unit::Nanoseconds),
        Column::measure("extra_ns", Unit::Nanoseconds),
        Column::label("step").detail(),
    ];
    let table = report.table("outliers", columns);
    let mut worst = Vec::new();
    for process in processes {
        let usual_ns = process.main.turns.steady.quantile(0.5).unwrap_or(0);
        for outlier in &process.steps.outliers {
            let expected_ns = if outlier.step.is_some() { usual_ns } else { 0 };
            worst.push((
                outlier.duration.saturating_sub(expected_ns),
                outlier,
                process,
            ));
        }
    }
    worst.retain(|&(extra_ns, ..)| extra_ns > 0);
    worst.sort_by_key(|&(extra_ns, ..)| Reverse(extra_ns));

    for &(extra_ns, outlier, process) in worst.iter().take(MAX_OUTLIERS) {
        let what = match (outlier.step, outlier.after_step) {
            (Some(step), _) => format!("step {step}"),
            (None, Some(step)) => format!("after step {step}"),
            (None, None) => "between steps".into(),
        };
        let phase = outlier.phase.to_string();
        table.row(cells![
            what,
            process.steps.rank,
            phase,
            outlier.start,
            outlier.duration,
            extra_ns,
            outlier.step
        ]);
    }
}
