//! Where CPython keeps what cuhost reads: byte offsets in its structs, on 64-bit Linux.
//!
//! They are fixed within a minor version. The test below holds them to each version's own headers.

/// `PyObject.ob_type`.
pub const OBJECT_TYPE: usize = 8;
/// `PyTypeObject.tp_vectorcall_offset`: where an object of the type has the function that calls it.
pub const TYPE_ENTRY_OFFSET: usize = 56;
/// `PyASCIIObject.length`, in characters.
pub const STRING_LENGTH: usize = 16;
/// `PyASCIIObject.hash`.
pub const STRING_HASH: usize = 24;
/// `PyASCIIObject.state`, whose bits are in [`string_state`].
pub const STRING_STATE: usize = 32;
/// `PyContext.ctx_entered`, an `int` that is not 0 during `Context.run`.
pub const CONTEXT_ENTERED: usize = 40;
/// `PyBytesObject.ob_size`.
pub const BYTES_LENGTH: usize = 16;
/// `PyBytesObject.ob_sval`, the first byte.
pub const BYTES_START: usize = 32;
/// `PyThreadState.next`.
pub const THREAD_NEXT: usize = 8;
/// `_gil_runtime_state.last_holder`, a thread state.
pub const GIL_HOLDER: usize = 8;
/// `_gil_runtime_state.cond`. The rest of the struct is two conditions and two mutexes.
pub const GIL_CONDITION: usize = 32;

/// From 3.14, a frame's reference to its code has a tag in these bits.
pub const REFERENCE_TAG: usize = 0b11;

pub mod string_state {
    /// These three bits hold the bytes in each character.
    pub const WIDTH: u32 = 0b111 << WIDTH_SHIFT;
    pub const WIDTH_SHIFT: u32 = 2;
    /// The characters follow the header.
    pub const COMPACT: u32 = 1 << 5;
    pub const ASCII: u32 = 1 << 6;
}

#[derive(Clone, Copy)]
pub struct Layout {
    pub top_frame: TopFrame,
    /// `PyThreadState.context`, which holds the context variables.
    pub thread_context: usize,
    /// A frame's `f_back`, or from 3.11 its `previous`.
    pub frame_caller: usize,
    /// A frame's `f_code`, or from 3.13 its `f_executable`.
    pub frame_code: usize,
    /// `PyCodeObject.co_filename`.
    pub code_filename: usize,
    pub line: LineSource,
    /// The size of a `PyASCIIObject`, which the characters of an ASCII string follow.
    pub ascii_header: usize,
    /// The size of a `PyCompactUnicodeObject`, which the characters of other strings follow.
    pub unicode_header: usize,
    /// `PyInterpreterState.tstate_head`, or from 3.11 its `threads.head`.
    pub first_thread: usize,
    /// `PyThreadState.thread_id`, a `pthread_t`.
    pub thread_handle: usize,
    pub entry: EntryMark,
    /// `PyCodeObject.co_name`, or from 3.11 its `co_qualname`.
    pub code_name: usize,
    /// `PyCodeObject.co_firstlineno`.
    pub code_first_line: usize,
    /// `PyCodeObject.co_lnotab`, or from 3.10 its `co_linetable`.
    pub code_line_table: usize,
    pub line_table: LineTable,
}

/// How to tell the frames that C called, each of which has a native frame of the interpreter's loop.
#[derive(Clone, Copy)]
pub enum EntryMark {
    EveryFrame,
    /// The frame's `is_entry`.
    Flag {
        is_entry: usize,
    },
    /// Its caller is a frame that runs no code, whose `owner` is at least [`SHIM_OWNER`].
    Shim {
        owner: usize,
    },
}

pub const SHIM_OWNER: u8 = 3;

/// The formats of a code object's table of lines, which CPython's `Objects` folder describes.
#[derive(Clone, Copy)]
pub enum LineTable {
    /// Pairs of steps, in `lnotab_notes.txt` of 3.9.
    Steps,
    /// Pairs of a length and a step, in that file of 3.10.
    Ranges,
    /// Entries with columns, in `locations.md`.
    Locations,
}

/// The way from a `PyThreadState` to its innermost frame.
#[derive(Clone, Copy)]
pub enum TopFrame {
    /// Its `frame`, or from 3.13 its `current_frame`.
    Direct { frame: usize },
    /// Its `cframe`, and then that struct's `current_frame`.
    InCFrame { cframe: usize, frame: usize },
}

/// The way from a frame to its line.
#[derive(Clone, Copy)]
pub enum LineSource {
    /// The frame is an object that `PyFrame_GetLineNumber` takes.
    FrameObject {
        /// Its `f_lasti`.
        last_instruction: usize,
    },
    /// Making a frame object would need the GIL, so the line comes from the place in the bytecode.
    Bytecode {
        /// A frame's `prev_instr`, or from 3.13 its `instr_ptr`.
        frame_instruction: usize,
        /// `PyCodeObject.co_code_adaptive`, the first instruction.
        code_start: usize,
    },
}

const V3_9: Layout = Layout {
    top_frame: TopFrame::Direct { frame: 24 },
    thread_context: 240,
    frame_caller: 24,
    frame_code: 32,
    code_filename: 104,
    line: LineSource::FrameObject {
        last_instruction: 104,
    },
    ascii_header: 48,
    unicode_header: 72,
    first_thread: 8,
    thread_handle: 176,
    entry: EntryMark::EveryFrame,
    code_name: 112,
    code_first_line: 40,
    code_line_table: 120,
    line_table: LineTable::Steps,
};

const V3_10: Layout = Layout {
    line: LineSource::FrameObject {
        last_instruction: 96,
    },
    line_table: LineTable::Ranges,
    ..V3_9
};

const V3_11: Layout = Layout {
    top_frame: TopFrame::InCFrame {
        cframe: 56,
        frame: 8,
    },
    thread_context: 224,
    frame_caller: 48,
    code_filename: 112,
    line: LineSource::Bytecode {
        frame_instruction: 56,
        code_start: 184,
    },
    first_thread: 16,
    thread_handle: 152,
    entry: EntryMark::Flag { is_entry: 68 },
    code_name: 128,
    code_first_line: 72,
    code_line_table: 136,
    line_table: LineTable::Locations,
    ..V3_9
};

const V3_12: Layout = Layout {
    top_frame: TopFrame::InCFrame {
        cframe: 56,
        frame: 0,
    },
    thread_context: 208,
    frame_caller: 8,
    frame_code: 0,
    line: LineSource::Bytecode {
        frame_instruction: 56,
        code_start: 192,
    },
    ascii_header: 40,
    unicode_header: 56,
    first_thread: 72,
    thread_handle: 136,
    entry: EntryMark::Shim { owner: 70 },
    code_first_line: 68,
    ..V3_11
};

const V3_13: Layout = Layout {
    top_frame: TopFrame::Direct { frame: 72 },
    line: LineSource::Bytecode {
        frame_instruction: 56,
        code_start: 200,
    },
    first_thread: 7344,
    thread_handle: 152,
    ..V3_12
};

const V3_14: Layout = Layout {
    line: LineSource::Bytecode {
        frame_instruction: 56,
        code_start: 208,
    },
    entry: EntryMark::Shim { owner: 74 },
    ..V3_13
};

impl Layout {
    /// Returns the layout of CPython 3.`minor`, in its usual build.
    pub fn of(minor: u32) -> Option<Layout> {
        match minor {
            9 => Some(V3_9),
            10 => Some(V3_10),
            11 => Some(V3_11),
            12 => Some(V3_12),
            13 => Some(V3_13),
            14 => Some(V3_14),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fmt::Write;
    use std::fs;
    use std::path::Path;
    use std::process::Command;

    use super::*;

    /// Returns C expressions, each with the value that `layout` gives it.
    fn claims(layout: Layout, minor: u32) -> Vec<(&'static str, usize)> {
        let mut claims = vec![
            ("offsetof(PyObject, ob_type)", OBJECT_TYPE),
            (
                "offsetof(PyTypeObject, tp_vectorcall_offset)",
                TYPE_ENTRY_OFFSET,
            ),
            ("offsetof(PyASCIIObject, length)", STRING_LENGTH),
            ("offsetof(PyASCIIObject, hash)", STRING_HASH),
            ("offsetof(PyASCIIObject, state)", STRING_STATE),
            ("sizeof(PyASCIIObject)", layout.ascii_header),
            ("sizeof(PyCompactUnicodeObject)", layout.unicode_header),
            ("offsetof(PyCodeObject, co_filename)", layout.code_filename),
            ("offsetof(PyThreadState, context)", layout.thread_context),
            ("offsetof(PyContext, ctx_entered)", CONTEXT_ENTERED),
            (
                "offsetof(PyCodeObject, co_firstlineno)",
                layout.code_first_line,
            ),
            ("offsetof(PyCodeObject, NAME)", layout.code_name),
            ("offsetof(PyCodeObject, LINE_TABLE)", layout.code_line_table),
            ("offsetof(PyVarObject, ob_size)", BYTES_LENGTH),
            ("offsetof(PyBytesObject, ob_sval)", BYTES_START),
            ("offsetof(PyInterpreterState, THREADS)", layout.first_thread),
            ("offsetof(PyThreadState, next)", THREAD_NEXT),
            ("offsetof(PyThreadState, thread_id)", layout.thread_handle),
            (
                "offsetof(struct _gil_runtime_state, last_holder)",
                GIL_HOLDER,
            ),
            ("offsetof(struct _gil_runtime_state, cond)", GIL_CONDITION),
        ];
        match layout.entry {
            EntryMark::EveryFrame => {}
            EntryMark::Flag { is_entry } => claims.push(("offsetof(Frame, is_entry)", is_entry)),
            EntryMark::Shim { owner } => {
                claims.push(("offsetof(Frame, owner)", owner));
                claims.push(("FRAME_OWNED_BY_FRAME_OBJECT + 1", SHIM_OWNER.into()));
            }
        }
        if let LineSource::FrameObject { last_instruction } = layout.line {
            claims.push(("offsetof(PyFrameObject, f_lasti)", last_instruction));
        }
        match layout.top_frame {
            TopFrame::Direct { frame } if minor < 13 => {
                claims.push(("offsetof(PyThreadState, frame)", frame));
            }
            TopFrame::Direct { frame } => {
                claims.push(("offsetof(PyThreadState, current_frame)", frame));
            }
            TopFrame::InCFrame { cframe, frame } => {
                claims.push(("offsetof(PyThreadState, cframe)", cframe));
                claims.push(("offsetof(_PyCFrame, current_frame)", frame));
            }
        }
        let LineSource::Bytecode {
            frame_instruction,
            code_start,
        } = layout.line
        else {
            claims.push(("offsetof(PyFrameObject, f_back)", layout.frame_caller));
            claims.push(("offsetof(PyFrameObject, f_code)", layout.frame_code));
            return claims;
        };
        claims.push(("offsetof(PyCodeObject, co_code_adaptive)", code_start));
        claims.push(("offsetof(Frame, previous)", layout.frame_caller));
        if minor < 13 {
            claims.push(("offsetof(Frame, f_code)", layout.frame_code));
            claims.push(("offsetof(Frame, prev_instr)", frame_instruction));
        } else {
            claims.push(("offsetof(Frame, f_executable)", layout.frame_code));
            claims.push(("offsetof(Frame, instr_ptr)", frame_instruction));
        }
        claims
    }

    const PRELUDE: &str = "
        #define Py_BUILD_CORE
        #include <Python.h>
        #include <internal/pycore_context.h>
        #include <stddef.h>
        #include <internal/pycore_interp.h>
        #if PY_MINOR_VERSION < 11
        #define NAME co_name
        #define THREADS tstate_head
        #else
        #define NAME co_qualname
        #define THREADS threads.head
        #endif
        #if PY_MINOR_VERSION < 10
        #define LINE_TABLE co_lnotab
        #else
        #define LINE_TABLE co_linetable
        #endif
        #if PY_MINOR_VERSION < 11
        #include <frameobject.h>
        #elif PY_MINOR_VERSION < 14
        #include <internal/pycore_frame.h>
        #else
        #include <internal/pycore_interpframe_structs.h>
        #endif
        typedef struct _PyInterpreterFrame Frame;
    ";

    /// `tools/setup.sh` installs the interpreters where micromamba is available.
    #[test]
    fn each_layout_agrees_with_the_headers_of_its_version() {
        let interpreters = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../.tools/python");
        if !interpreters.exists() {
            eprintln!("skipped, since {} is absent", interpreters.display());
            return;
        }
        let scratch = tempfile::tempdir().unwrap();
        let file = scratch.path().join("claims.c");
        for minor in 0..100 {
            let Some(layout) = Layout::of(minor) else {
                continue;
            };
            let mut source = PRELUDE.to_owned();
            for (expression, value) in claims(layout, minor) {
                writeln!(source, "_Static_assert({expression} == {value}, \"\");").unwrap();
            }
            fs::write(&file, source).unwrap();
            let headers = interpreters.join(format!("3.{minor}/include/python3.{minor}"));
            let mut compiler = Command::new("cc");
            compiler
                .args(["-fsyntax-only", "-I"])
                .arg(headers)
                .arg(&file);
            let output = compiler.output().expect("there is a C compiler");
            let complaints = String::from_utf8_lossy(&output.stderr);
            assert!(output.status.success(), "CPython 3.{minor}:\n{complaints}");
        }
    }
}
