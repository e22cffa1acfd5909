//! Finds the time that goes to compiling and autotuning.
//!
//! A compiler leaves no trace while it works. What shows is a range with such a name, a tuner's
//! trials, or a long silence that ends with the loading of the code.

use std::ops::Range;

use super::divide::{Content, Piece};
use crate::op::{Op, Traits};

/// Libraries also load a little code when they are first used, but not after so long a silence.
const MIN_SPAN_NS: u64 = 400_000_000;
/// A tuner that shows by no other sign waits for each trial, to time it.
const MIN_TRIAL_WAITS: usize = 16;

struct Span {
    ops: Range<usize>,
    start: u64,
    end: u64,
    has_tuning: bool,
}

/// The spans among `ops`, whose piece starts at `start`.
fn spans(ops: &[Op], start: u64) -> Vec<Span> {
    let mut spans: Vec<Span> = Vec::new();
    let mut host_is_free = start;
    for (place, op) in ops.iter().enumerate() {
        if op.is(Traits::LOAD | Traits::TUNING) {
            let began = if op.is(Traits::LOAD) {
                host_is_free.min(op.time)
            } else {
                op.time
            };
            let has_tuning = op.is(Traits::TUNING);
            match spans.last_mut() {
                // A moment's other work doesn't end it.
                Some(last)
                    if last.ops.end == place
                        || began.saturating_sub(last.end) < MIN_SPAN_NS / 8 =>
                {
                    last.ops.end = place + 1;
                    last.end = last.end.max(op.host_end);
                    last.has_tuning |= has_tuning;
                }
                _ => spans.push(Span {
                    ops: place..place + 1,
                    start: began,
                    end: op.host_end,
                    has_tuning,
                }),
            }
        }
        host_is_free = host_is_free.max(op.host_end);
    }
    spans.retain(|span| span.has_tuning || span.end - span.start >= MIN_SPAN_NS);
    spans
}

/// Splits a piece of start-up around its compiling.
pub(super) fn split(piece: &Piece, end: u64, all_ops: &[Op]) -> Vec<Piece> {
    let first = piece.ops.start;
    let mut pieces = Vec::new();
    let mut rest = piece.clone();
    for span in spans(&all_ops[piece.ops.clone()], piece.start) {
        let ops = first + span.ops.start..first + span.ops.end;
        let start = span.start.clamp(rest.start, end);
        let next_op = all_ops.get(ops.end).map_or(end, |op| op.time.min(end));
        pieces.push(Piece {
            ops: rest.ops.start..ops.start,
            ..rest.clone()
        });
        rest.ops.start = ops.end;
        rest.start = span.end.min(next_op).max(start);
        pieces.push(Piece {
            ops,
            content: Content::Compiling,
            start,
        });
    }
    pieces.push(rest);
    pieces
}

/// Whether compiling explains why a piece took `excess_ns` longer than a step does.
pub(super) fn explains(ops: &[Op], start: u64, excess_ns: u64) -> bool {
    let compiling_ns: u64 = spans(ops, start)
        .iter()
        .map(|span| span.end - span.start)
        .sum();
    compiling_ns > 0 && compiling_ns >= excess_ns / 4
}

/// Whether a first step times trials of its kernels, as cuDNN's benchmark mode does.
pub(super) fn has_trials(first: &[Op], usual: &[Op]) -> bool {
    let waits = |ops: &[Op]| ops.iter().filter(|op| op.is(Traits::WAIT)).count();
    let kernel_ns = |ops: &[Op]| {
        ops.iter()
            .map(|op| op.kernel_ns)
            .fold(0, u64::saturating_add)
    };
    waits(first) >= waits(usual) + MIN_TRIAL_WAITS && kernel_ns(first) / 2 >= kernel_ns(usual)
}
