//! FP64 by accident: a literal or a function of doubles, in code that is meant to use floats.
//!
//! Code that means to use doubles converts only its inputs and results. An accident converts around
//! every statement, which is often for plain arithmetic, and seldom where a statement calls `exp` or `sin`.

use cuhost_sdk::events::GpuOperation as Op;
use cuhost_sdk::prelude::*;

use super::{Kind, Problem};
use crate::bound::{DOUBLES, SATURATED};
use crate::counters::{Counters, metric};
use crate::samples::{KernelSamples, Tally};
use crate::subject::Subject;

/// Conversions for each FP64 instruction, around plain arithmetic.
const AROUND_ARITHMETIC: f64 = 0.25;
/// The same around a function, which takes some tens of instructions.
const AROUND_FUNCTIONS: f64 = 0.03;

pub fn by_counters(subject: &Subject, counters: &Counters, headroom: f64) -> Option<Problem> {
    let code = subject.code.filter(|code| code.fp64_instructions > 0)?;
    let conversions = f64::from(code.fp64_conversions);
    let arithmetic = counters.share(metric::FP64)?;
    // Conversions run on this unit, and so does the first step of a division or a root.
    let special = counters.share(metric::SPECIAL)?;
    let busiest = arithmetic.max(special);

    let is_in_arithmetic = conversions >= AROUND_ARITHMETIC * f64::from(code.fp64_instructions)
        && busiest >= SATURATED
        && arithmetic >= 0.05;
    // No counter has conversions alone, and the code does not say how often its loops run.
    let is_in_functions = stores_only_floats(subject)
        && converts_in_many_places(subject)
        && busiest >= 0.5
        && arithmetic >= 0.3
        && special >= 0.1 * arithmetic;
    let saved_share = match (is_in_arithmetic, is_in_functions) {
        (true, _) => headroom,
        (_, true) => arithmetic,
        _ => return None,
    };
    let problem = Kind::AccidentalFp64.saving(saved_share);
    Some(problem.with("fp64_units_busy", busiest, Unit::Ratio))
}

pub fn by_samples(subject: &Subject, samples: &KernelSamples) -> Option<Problem> {
    /// Fewer may be the inputs and results of a long computation, seen by chance.
    const FEWEST_CONVERSIONS: f64 = 5.0;

    let converts = |code: &Tally, least_for_each: f64, fewest: f64| {
        let conversions = code.issues_of(&[Op::FP64_CONVERSION]);
        conversions >= fewest.max(least_for_each * code.issues_of(&[Op::FP64]))
    };
    // The instruction after a loop gets more than its share of samples, and in a healthy kernel it often converts
    // the result. So rare conversions count only on the line that does most FP64, or where the code has many.
    let converts_now_and_then = |code| converts(code, AROUND_FUNCTIONS, FEWEST_CONVERSIONS);
    let busiest_lines = samples.heaviest_lines(|line| line.issues_of(&[Op::FP64]));
    let is_on_that_line = busiest_lines
        .iter()
        .any(|&line| converts_now_and_then(&samples.lines[line]));
    let is_all_over = converts_in_many_places(subject) && converts_now_and_then(&samples.all);
    let is_in_functions = stores_only_floats(subject) && (is_on_that_line || is_all_over);
    let is_in_arithmetic = converts(&samples.all, AROUND_ARITHMETIC, 1.0);

    let share = samples.all.share_on(&DOUBLES);
    if share < 0.4 || !(is_in_arithmetic || is_in_functions) {
        return None;
    }
    // The cure takes instructions away, so even a kernel that issues in every cycle gains.
    let problem = Kind::AccidentalFp64.saving(share);
    Some(problem.with("share_of_samples", share, Unit::Ratio))
}

fn stores_only_floats(subject: &Subject) -> bool {
    let widest_store = subject.code.and_then(|code| code.widest_store);
    widest_store.is_some_and(|bytes| (bytes as usize) < size_of::<f64>())
}

/// In more than two inputs and a result would need.
fn converts_in_many_places(subject: &Subject) -> bool {
    subject.code.is_some_and(|code| code.fp64_conversions > 3)
}
