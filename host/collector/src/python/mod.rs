//! Reads the calling thread's Python frames, and serves the start-up hook.
//!
//! PyTorch releases the GIL around its operators, and taking it inside a CUPTI callback can
//! deadlock. But only a thread itself changes its frames, and they keep their code alive, so it can
//! read them with no lock at all.

mod builtins;
mod hook;
mod interpreter;
mod lines;
mod modules;
mod ranges;
mod search;
mod shortcut;
mod stack;
mod watch;

use std::sync::OnceLock;

use crate::process;
pub use hook::check_hook;
pub use interpreter::Interpreter;
use interpreter::NoInterpreter;
pub use lines::Lines;
pub use stack::{hash_frames, named_frames};
pub use watch::{hook_rests, note_window};

/// The address of one of CPython's structs.
type Object = *const u8;

/// Gives `find` the file and line of the calling thread's innermost frames, until it gives a value.
pub fn find_frame<T>(most: usize, find: impl FnMut(&[u8], u32) -> Option<T>) -> Option<T> {
    interpreter()?.find_frame(most, find)
}

/// The interpreter, in a run that has lines.
#[inline]
fn interpreter() -> Option<&'static Interpreter> {
    static INTERPRETER: OnceLock<Option<Interpreter>> = OnceLock::new();
    INTERPRETER.get_or_init(find_interpreter).as_ref()
}

fn find_interpreter() -> Option<Interpreter> {
    let was_running = process::joined().is_some_and(|collector| collector.config.was_running);
    if !was_running {
        std::env::var_os("CUHOST_PYTHON_LINES")?;
    }
    match Interpreter::find() {
        Ok(interpreter) => Some(interpreter),
        Err(NoInterpreter::Absent) => None,
        Err(NoInterpreter::Unsupported(name)) => {
            process::joined()?.send_notice(&format!(
                "--python-lines can't read the frames of {name}, so its launches have no lines"
            ));
            None
        }
    }
}
