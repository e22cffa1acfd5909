//! All of the calling thread's Python frames, for a launch's stack.

use std::hash::Hasher;
use std::sync::LazyLock;

use cuhost_cpython::layout::{EntryMark, SHIM_OWNER};
use cuhost_wire::PythonFrame;

use super::Object;
use super::interpreter::{Interpreter, MAX_FRAMES, field};

static INTERPRETER: LazyLock<Option<Interpreter>> = LazyLock::new(|| Interpreter::find().ok());

/// Feeds `hasher` with what tells one Python stack from another. It reads no text, and so is quick.
pub fn hash_frames(hasher: &mut impl Hasher) {
    let Some(interpreter) = &*INTERPRETER else {
        return;
    };
    let layout = &interpreter.layout;
    for frame in frames(interpreter) {
        // SAFETY: the frame is one of this thread's, and keeps its code alive.
        unsafe {
            let Some(code) = interpreter.code_of(frame) else {
                continue;
            };
            // New code may get the address of code that was freed, but hardly its table too.
            hasher.write_usize(code.addr());
            hasher.write_usize(field(code, layout.code_line_table));
            hasher.write_usize(interpreter.instruction_of(frame));
        }
    }
}

/// The innermost frame comes first.
pub fn named_frames() -> Vec<PythonFrame> {
    let mut named: Vec<PythonFrame> = Vec::new();
    let Some(interpreter) = &*INTERPRETER else {
        return named;
    };
    let layout = &interpreter.layout;
    for frame in frames(interpreter) {
        // SAFETY: the frame is one of this thread's, and keeps its code and that code's names alive.
        unsafe {
            if let EntryMark::Shim { owner } = layout.entry
                && field::<u8>(frame, owner) >= SHIM_OWNER
            {
                if let Some(called) = named.last_mut() {
                    called.is_entry = true;
                }
                continue;
            }
            let Some(code) = interpreter.code_of(frame) else {
                continue;
            };
            let text_at = |offset| {
                let mut text = Vec::new();
                interpreter.write_string(field(code, offset), &mut text);
                String::from_utf8_lossy(&text).into_owned()
            };
            named.push(PythonFrame {
                function: text_at(layout.code_name),
                file: text_at(layout.code_filename),
                line: interpreter.line_of(frame, code).try_into().ok(),
                is_entry: match layout.entry {
                    EntryMark::EveryFrame => true,
                    EntryMark::Flag { is_entry } => field::<u8>(frame, is_entry) != 0,
                    EntryMark::Shim { .. } => false,
                },
            });
        }
    }
    named
}

fn frames(interpreter: &Interpreter) -> impl Iterator<Item = Object> {
    // SAFETY: that is null or this thread's frame, and the thread is inside a C call.
    unsafe { interpreter.frames(interpreter.top_frame()) }.take(MAX_FRAMES)
}
