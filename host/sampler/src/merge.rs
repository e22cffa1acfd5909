//! Makes one stack of a thread's Python frames and its native ones.

use std::sync::Arc;

use cuhost_events::{Frame, Stack};

use crate::native::{NativeFrame, Role};
use crate::python::PythonFrame;

/// Both lists have the innermost frame first.
///
/// Each native frame of the interpreter's loop runs one stretch of Python frames, which ends at one that C called. The
/// stretch takes its place, and the interpreter's other frames are left out.
pub fn merge(python: &[PythonFrame], native: &[NativeFrame]) -> Stack {
    let mut stretches = python.split_inclusive(|frame| frame.is_entry);
    let stretch_count = stretches.clone().count();
    let loops = native
        .iter()
        .filter(|frame| frame.role == Role::Evaluation)
        .count();
    let first_with = |roles: &[Role]| native.iter().position(|frame| roles.contains(&frame.role));

    let trusted = if python.is_empty() {
        native.len()
    } else if loops == stretch_count {
        // What lies outside the outermost Python frame is the same in every stack.
        native
            .iter()
            .rposition(|frame| frame.role == Role::Evaluation)
            .map_or(0, |last| last + 1)
    } else if loops > stretch_count {
        // The thread moved on between the two readings.
        0
    } else {
        // The copy of the stack was cut short, or a part of the loop has no symbol. Only what Python called is sure.
        first_with(&[Role::Evaluation])
            .or_else(|| first_with(&[Role::Interpreter]))
            .unwrap_or(native.len())
    };

    let innermost_loop = first_with(&[Role::Evaluation]).unwrap_or(native.len());
    let mut frames = Vec::new();
    for (place, found) in native[..trusted].iter().enumerate() {
        match found.role {
            Role::Evaluation if !python.is_empty() => {
                frames.extend(
                    stretches
                        .next()
                        .into_iter()
                        .flatten()
                        .map(|called| called.frame.clone()),
                );
            }
            Role::Interpreter if !python.is_empty() => {}
            // The collector only passes the calls of modules on, and must not seem to take their time.
            Role::Tracing if place > innermost_loop => {}
            _ => push_unless_repeated(&mut frames, &found.frame),
        }
    }
    frames.extend(stretches.flatten().map(|called| called.frame.clone()));
    frames.into_iter().rev().collect()
}

/// The frames that lead from a launch to the collector are cuhost's doing, not the app's.
pub fn without_tracing(native: &[NativeFrame]) -> &[NativeFrame] {
    let own = native
        .iter()
        .take_while(|frame| frame.role == Role::Tracing);
    &native[own.count()..]
}

/// A stripped library would give many frames that say only its name.
fn push_unless_repeated(frames: &mut Vec<Arc<Frame>>, frame: &Arc<Frame>) {
    if frame.function.is_some() || frames.last() != Some(frame) {
        frames.push(frame.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(name: &str) -> Arc<Frame> {
        Arc::new(Frame {
            function: Some(name.into()).filter(|_| name != "?"),
            ..Frame::default()
        })
    }

    /// Both are written from the inside out. `!` marks a Python frame that C called.
    fn merged(python: &str, native: &str) -> String {
        let python = Vec::from_iter(python.split_whitespace().map(|name| PythonFrame {
            frame: frame(name.trim_end_matches('!')),
            is_entry: name.ends_with('!'),
        }));
        let native = Vec::from_iter(native.split_whitespace().map(|name| NativeFrame {
            frame: frame(name),
            role: match name {
                "loop" => Role::Evaluation,
                "py" => Role::Interpreter,
                "collector" => Role::Tracing,
                _ => Role::Other,
            },
        }));
        let stack = merge(&python, &native);
        Vec::from_iter(
            stack
                .iter()
                .map(|frame| frame.function.as_deref().unwrap_or("?")),
        )
        .join(" ")
    }

    #[test]
    fn python_frames_take_the_place_of_the_loop() {
        let native = "? ? gemm py loop py dispatch py loop py _start";
        assert_eq!(
            merged("forward! step main!", native),
            "main step dispatch forward gemm ?"
        );
        assert_eq!(merged("", "read main"), "main read");
        assert_eq!(merged("step main!", ""), "main step");
    }

    #[test]
    fn the_collector_shows_only_where_it_is_at_work() {
        let native = "collector launch loop py collector py loop";
        assert_eq!(
            merged("forward! main!", native),
            "main forward launch collector"
        );
    }

    #[test]
    fn native_frames_that_do_not_fit_are_left_out() {
        assert_eq!(merged("main!", "gemm loop dispatch loop"), "main");
        assert_eq!(
            merged("forward! main!", "gemm py loop dispatch"),
            "main forward gemm"
        );
        assert_eq!(merged("main!", "malloc py py _start"), "main malloc");
    }
}
