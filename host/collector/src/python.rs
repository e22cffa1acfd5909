//! `--python-lines`: the `file:line` of the user's Python code that is calling CUDA.
//!
//! PyTorch releases the GIL around its operators, and taking it inside a CUPTI callback can deadlock. But only a
//! thread itself changes its frames, and they keep their code alive, so it can read them with no lock at all.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::io::Write;
use std::os::unix::ffi::OsStringExt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

type Object = *const u8;

/// Frames examined for one call, which bounds the time spent in deep recursion.
const MAX_FRAMES: usize = 256;

/// Replaces `text` with the calling thread's line. Returns false where it has none, or lines are not wanted.
pub fn current_line(text: &mut Vec<u8>) -> bool {
    let Some(interpreter) = interpreter() else {
        return false;
    };
    text.clear();
    // Inductor launches a compiled backward pass's kernels from nameless code.
    if interpreter.write_line(text) < Origin::Package {
        LENT.replace_if_lent(text);
    }
    !text.is_empty()
}

/// Called by the start-up hook around a backward pass, whose kernels come from threads that run no Python.
/// While `lend` is non-zero, those threads report the caller's line.
#[unsafe(no_mangle)]
pub extern "C" fn cuhost_lend_python_line(lend: c_int) {
    let mut text = Vec::new();
    if let Some(interpreter) = interpreter().filter(|_| lend != 0) {
        interpreter.write_line(&mut text);
    }
    // Readers hold the lock for one short copy. The bound covers a fork that caught one in the middle.
    if let Some(mut lent) = (0..1 << 16).find_map(|_| LENT.0.try_write().ok()) {
        *lent = text;
    }
}

struct LentLine(std::sync::RwLock<Vec<u8>>);

static LENT: LentLine = LentLine(std::sync::RwLock::new(Vec::new()));

impl LentLine {
    fn replace_if_lent(&self, text: &mut Vec<u8>) {
        if let Some(lent) = self.0.try_read().ok().filter(|lent| !lent.is_empty()) {
            text.clone_from(&lent);
        }
    }
}

fn interpreter() -> Option<&'static Interpreter> {
    static INTERPRETER: OnceLock<Option<Interpreter>> = OnceLock::new();
    INTERPRETER
        .get_or_init(|| std::env::var_os("CUHOST_PYTHON_LINES").and_then(|_| Interpreter::find()))
        .as_ref()
}

/// Byte offsets in CPython's structs on 64-bit Linux, which are fixed within a minor version.
struct Layout {
    /// The pointers to follow from a thread state to its innermost frame.
    top_frame: &'static [usize],
    previous_frame: usize,
    frame_code: usize,
    code_filename: usize,
    /// Where a code object's instructions begin. None where frames are objects that know their line.
    code_instructions: Option<usize>,
    ascii_data: usize,
    unicode_data: usize,
}

const OBJECT_TYPE: usize = 8;
const STRING_LENGTH: usize = 16;
const STRING_HASH: usize = 24;
const STRING_STATE: usize = 32;
const FRAME_INSTRUCTION: usize = 56;

impl Layout {
    fn of(minor_version: u32) -> Option<Layout> {
        let (top_frame, previous_frame, frame_code, code_filename, code_instructions): (
            &[usize],
            _,
            _,
            _,
            _,
        ) = match minor_version {
            9 | 10 => (&[24], 24, 32, 104, None),
            11 => (&[56, 8], 48, 32, 112, Some(184)),
            12 => (&[56, 0], 8, 0, 112, Some(192)),
            13 => (&[72], 8, 0, 112, Some(200)),
            14 => (&[72], 8, 0, 112, Some(208)),
            _ => return None,
        };
        let (ascii_data, unicode_data) = if minor_version < 12 {
            (48, 72)
        } else {
            (40, 56)
        };
        Some(Layout {
            top_frame,
            previous_frame,
            frame_code,
            code_filename,
            code_instructions,
            ascii_data,
            unicode_data,
        })
    }
}

/// The process's CPython. None of these functions needs the GIL: each only reads.
struct Interpreter {
    layout: Layout,
    code_type: usize,
    is_initialized: unsafe extern "C" fn() -> c_int,
    thread_state: unsafe extern "C" fn() -> Object,
    frame_line: unsafe extern "C" fn(Object) -> c_int,
    instruction_line: unsafe extern "C" fn(Object, c_int) -> c_int,
    /// The working folder, with its last slash, which is left off file names.
    folder: Vec<u8>,
}

/// Finds a symbol of the process.
///
/// # Safety
/// `T` must be the pointer type that the symbol has.
unsafe fn symbol<T: Copy>(name: &CStr) -> Option<T> {
    // SAFETY: `name` is a C string, and the caller vouches for `T`.
    unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        (!address.is_null()).then(|| std::mem::transmute_copy::<*mut c_void, T>(&address))
    }
}

/// # Safety
/// `object` must be live, with an aligned `T` at `offset`.
unsafe fn field<T: Copy>(object: Object, offset: usize) -> T {
    // SAFETY: as the caller promises.
    unsafe { object.add(offset).cast::<T>().read() }
}

impl Interpreter {
    fn find() -> Option<Interpreter> {
        // SAFETY: each type is the one that CPython declares, and `Py_GetVersion` returns a static C string.
        unsafe {
            let version = CStr::from_ptr(symbol::<unsafe extern "C" fn() -> *const c_char>(
                c"Py_GetVersion",
            )?());
            let minor = version
                .to_str()
                .ok()?
                .strip_prefix("3.")?
                .split('.')
                .next()?
                .parse()
                .ok()?;
            // Free-threaded builds give objects a longer header, as reference-tracing ones did before 3.13.
            let mark = if minor < 13 {
                c"_Py_ForgetReference"
            } else {
                c"_Py_DecRefShared"
            };
            if symbol::<usize>(mark).is_some() {
                return None;
            }
            Some(Interpreter {
                layout: Layout::of(minor)?,
                code_type: symbol(c"PyCode_Type")?,
                is_initialized: symbol(c"Py_IsInitialized")?,
                thread_state: symbol(c"PyGILState_GetThisThreadState")?,
                frame_line: symbol(c"PyFrame_GetLineNumber")?,
                instruction_line: symbol(c"PyCode_Addr2Line")?,
                folder: std::env::current_dir()
                    .unwrap_or_default()
                    .join("")
                    .into_os_string()
                    .into_vec(),
            })
        }
    }

    /// Writes the innermost line of the user's own files; failing that, of a package other than PyTorch.
    /// Returns whose it is. For machinery it writes nothing.
    fn write_line(&self, text: &mut Vec<u8>) -> Origin {
        let layout = &self.layout;
        // SAFETY: the thread is inside a C call, so its state and frames stand still, and they keep their code objects
        // and file names alive. `layout` is that of the running version.
        unsafe {
            if (self.is_initialized)() == 0 {
                return Origin::Machinery;
            }
            let follow = |object: Object, &offset| {
                if object.is_null() {
                    object
                } else {
                    field(object, offset)
                }
            };
            let mut frame = layout.top_frame.iter().fold((self.thread_state)(), follow);
            let mut best: Option<(Origin, Object, Object)> = None;
            for _ in 0..MAX_FRAMES {
                if frame.is_null() {
                    break;
                }
                // From 3.14 the reference is tagged in its low bits. An entry frame holds None instead of code.
                let code =
                    field::<Object>(frame, layout.frame_code).map_addr(|address| address & !3);
                if !code.is_null() && field::<usize>(code, OBJECT_TYPE) == self.code_type {
                    let origin = self.origin(field(code, layout.code_filename), text);
                    if best.is_none_or(|(best, ..)| origin > best) {
                        best = Some((origin, frame, code));
                    }
                    if origin == Origin::User {
                        break;
                    }
                }
                frame = field(frame, layout.previous_frame);
            }
            let Some((origin, frame, code)) =
                best.filter(|(origin, ..)| *origin > Origin::Machinery)
            else {
                return Origin::Machinery;
            };
            let line = match layout.code_instructions {
                Some(first) => {
                    let offset =
                        field::<usize>(frame, FRAME_INSTRUCTION).wrapping_sub(code.addr() + first);
                    (self.instruction_line)(code, offset as c_int)
                }
                None => (self.frame_line)(frame),
            };
            self.write_string(field(code, layout.code_filename), text);
            if self.folder.len() > 1 && text.starts_with(&self.folder) {
                text.drain(..self.folder.len());
            }
            _ = write!(text, ":{}", line.max(0));
            origin
        }
    }

    /// Classifies a file, through a cache that all threads share. Leaves `scratch` empty.
    ///
    /// # Safety
    /// `filename` must be a live `str`.
    unsafe fn origin(&self, filename: Object, scratch: &mut Vec<u8>) -> Origin {
        static CACHE: [AtomicU64; 1024] = [const { AtomicU64::new(0) }; 1024];
        // SAFETY: every `str` has these fields.
        let (length, hash) = unsafe {
            (
                field::<u64>(filename, STRING_LENGTH),
                field::<u64>(filename, STRING_HASH),
            )
        };
        let key = (filename.addr() as u64 ^ hash ^ (length << 48))
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
            & !3;
        let slot = &CACHE[(key >> 54) as usize];
        let cached = slot.load(Ordering::Relaxed);
        if cached & !3 == key {
            return [
                Origin::Machinery,
                Origin::Nameless,
                Origin::Package,
                Origin::User,
            ][(cached & 3) as usize];
        }
        // SAFETY: as the caller promises.
        unsafe { self.write_string(filename, scratch) };
        let origin = Origin::of(&String::from_utf8_lossy(scratch));
        scratch.clear();
        slot.store(key | origin as u64, Ordering::Relaxed);
        origin
    }

    /// Appends a `str` as UTF-8. CPython's own conversion may allocate, which needs the GIL.
    ///
    /// # Safety
    /// `string` must be a live `str`.
    unsafe fn write_string(&self, string: Object, text: &mut Vec<u8>) {
        // SAFETY: a compact string keeps `length` characters of `width` bytes right after its header.
        unsafe {
            let (length, state) = (
                field::<usize>(string, STRING_LENGTH),
                field::<u32>(string, STRING_STATE),
            );
            let (width, compact, ascii) = ((state >> 2) & 7, state & 0x20 != 0, state & 0x40 != 0);
            if !compact {
                return;
            }
            if ascii {
                return text.extend_from_slice(std::slice::from_raw_parts(
                    string.add(self.layout.ascii_data),
                    length,
                ));
            }
            let data = string.add(self.layout.unicode_data);
            for index in 0..length {
                let point = match width {
                    1 => field::<u8>(data, index).into(),
                    2 => field::<u16>(data, index * 2).into(),
                    _ => field::<u32>(data, index * 4),
                };
                let character = char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER);
                text.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            }
        }
    }
}

/// Whose code a file is, from least to most worth reporting.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Origin {
    /// The standard library, PyTorch, code that it generated, and cuhost's hook.
    Machinery,
    /// `python -c`, a prompt or `exec`.
    Nameless,
    Package,
    User,
}

impl Origin {
    fn of(path: &str) -> Origin {
        let file = path.rsplit('/').next().unwrap_or(path);
        let inductor_output = file.len() == 55 && file.starts_with('c') && !file.contains('_');
        if matches!(path, "<string>" | "<stdin>") {
            Origin::Nameless
        } else if path.starts_with('<') || inductor_output || path.contains("/cuhost_hook/") {
            Origin::Machinery
        } else if let Some((_, inside)) = path
            .split_once("/site-packages/")
            .or(path.split_once("/dist-packages/"))
        {
            if inside.starts_with("torch/") || inside.starts_with("triton/") {
                Origin::Machinery
            } else {
                Origin::Package
            }
        } else if path.contains("/lib/python3") || path.contains("/lib64/python3") {
            Origin::Machinery
        } else {
            Origin::User
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_told_apart_by_their_path() {
        let generated = format!(
            "/tmp/torchinductor_me/ab/c{}.py",
            "a2".repeat(26).split_at(51).0
        );
        for (path, origin) in [
            ("/home/me/torch/train.py", Origin::User),
            (
                "/env/lib/python3.12/site-packages/transformers/generation/utils.py",
                Origin::Package,
            ),
            (
                "/usr/local/lib/python3.10/dist-packages/torch/nn/modules/linear.py",
                Origin::Machinery,
            ),
            ("/usr/lib64/python3.11/contextlib.py", Origin::Machinery),
            ("<frozen runpy>", Origin::Machinery),
            ("<string>", Origin::Nameless),
            (
                "/run/cuhost-1/cuhost_hook/cuhost_pytorch.py",
                Origin::Machinery,
            ),
            (&generated, Origin::Machinery),
        ] {
            assert_eq!(Origin::of(path), origin, "{path}");
        }
    }

    #[test]
    fn a_process_without_python_has_no_line() {
        assert!(Interpreter::find().is_none());
    }
}
