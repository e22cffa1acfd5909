//! Reads each run's main loop from a survey of it, and decides whether the two can be compared.

use std::collections::HashSet;

use super::main_loop::is_like;
use super::pairing::lasting_name;
use super::{KERNEL_STATS, MainLoop, Sides};
use crate::{Cell, Report, sentences};

/// The main loops of two runs.
#[derive(Clone, Debug, PartialEq)]
pub enum Loops {
    /// Neither run has steady steps, or none were looked for.
    Absent,
    /// The first run was too short, or never settled. That the second does is no regression.
    OnlyAfter,
    /// Each run has one for each of its processes with steps, and so at least one. Ranks count as one process.
    Comparable(Sides<Vec<MainLoop>>),
    /// The steps can't be compared, for this reason.
    Incomparable(String),
}

impl Loops {
    /// A survey is a report on a run with its outliers, from step_stats and from kernel_stats by name and phase.
    pub fn in_surveys(surveys: Sides<&Report>) -> Loops {
        for (side, survey) in surveys.named() {
            if let Some(failure) = survey.plugins.iter().find_map(sentences::failure) {
                return Loops::Incomparable(format!("in {side}, {failure}"));
            }
        }
        let loops = surveys.map(|survey| MainLoop::of_slowest_ranks(survey));
        match (loops.before.is_empty(), loops.after.is_empty()) {
            (true, true) => return Loops::Absent,
            (false, true) => return Loops::Incomparable("only BEFORE has steady steps".into()),
            (true, false) => return Loops::OnlyAfter,
            (false, false) => {}
        }

        // Such a kernel might be any part of a step, or far longer than the whole loop.
        for (side, survey) in surveys.named() {
            if kernel_sum(survey, "untimed") > 0.0 {
                return Loops::Incomparable(format!("{side} has kernels with no times"));
            }
        }
        if let Some(pair) = pair_up(&loops).find(|pair| are_different_loops(pair, surveys)) {
            let Sides { before, after } = pair.map(MainLoop::describe);
            return Loops::Incomparable(format!(
                "the runs' loops are not the same one, since BEFORE has {before} and AFTER has {after}"
            ));
        }
        Loops::Comparable(loops)
    }

    /// Whether these loops turn once for each of the ranges that the user has named as steps.
    pub fn match_named_steps(&self, surveys: Sides<&Report>) -> bool {
        let Loops::Comparable(loops) = self else {
            return false;
        };
        turn_with_named_steps(&loops.before, surveys.before)
            && turn_with_named_steps(&loops.after, surveys.after)
    }
}

/// A job has as many steps as one of its processes, or as all of them if they follow each other.
fn turn_with_named_steps(loops: &[MainLoop], survey: &Report) -> bool {
    let named = survey.run.steps.unwrap_or(0) as f64;
    let of_all: u64 = loops.iter().map(|found| found.steps).sum();
    let matches_one = loops.iter().any(|found| is_like(found.steps as f64, named));
    matches_one || is_like(of_all as f64, named)
}

/// Nothing tells which process of one run is which of the other, so they pair up in the order of their step times. A
/// pair can then only regress if some process did. Where their numbers differ, only the first ones pair up.
pub(super) fn pair_up(
    loops: &Sides<Vec<MainLoop>>,
) -> impl Iterator<Item = Sides<MainLoop>> + use<> {
    let can_all_pair = loops.before.len() == loops.after.len();
    let in_order = loops.map(|loops| {
        let mut in_order = loops.clone();
        if !can_all_pair {
            in_order.truncate(1);
        }
        in_order.sort_by(|one, other| one.mean_ns.total_cmp(&other.mean_ns));
        in_order
    });
    let pairs = in_order.before.into_iter().zip(in_order.after);
    pairs.map(|(before, after)| Sides { before, after })
}

/// Runs may differ in length, and their steps in any way, since that is what is being judged. But
/// where the same launches were cut into fewer and larger steps, one run's step is several of the
/// other's, as a request is several tokens.
fn are_different_loops(loops: &Sides<MainLoop>, surveys: Sides<&Report>) -> bool {
    if are_alike(loops.map(|found| found.steps as f64)) {
        return false;
    }
    let has_same_launches = are_alike(surveys.map(|survey| kernel_sum(survey, "calls")));
    let has_same_step_work = are_alike(loops.map(|found| found.gpu_busy_ns));
    let names = surveys.map(|survey| kernel_names(survey));
    let shares_no_kernel = !names.before.is_empty() && names.before.is_disjoint(&names.after);
    shares_no_kernel || (has_same_launches && !has_same_step_work)
}

fn are_alike(values: Sides<f64>) -> bool {
    is_like(values.before, values.after)
}

fn kernel_cells<'a>(survey: &'a Report, column: &str) -> Vec<&'a Cell> {
    if let Some(table) = survey.table(KERNEL_STATS, "kernels")
        && let Some(index) = table.column_index(column)
    {
        return table.rows.iter().map(|row| &row[index]).collect();
    }
    Vec::new()
}

fn kernel_sum(survey: &Report, column: &str) -> f64 {
    let cells = kernel_cells(survey, column);
    cells.into_iter().filter_map(Cell::number).sum()
}

fn kernel_names(survey: &Report) -> HashSet<String> {
    let cells = kernel_cells(survey, "name");
    cells
        .iter()
        .map(|name| lasting_name(&name.to_string()))
        .collect()
}
