//! Finds the process's CPython, and reads the calling thread's frames.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStringExt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::{env, iter, mem, slice};

use cuhost_cpython::Owner;
use cuhost_cpython::layout::{self, Layout, LineSource, REFERENCE_TAG, TopFrame, string_state};

use super::Object;

/// The most frames that are examined for one call, which bounds the time spent in deep recursion.
pub(super) const MAX_FRAMES: usize = 256;

/// The process's CPython. None of these functions needs the GIL, since each only reads.
pub struct Interpreter {
    pub(super) layout: Layout,
    code_type: usize,
    is_initialized: unsafe extern "C" fn() -> c_int,
    thread_state: unsafe extern "C" fn() -> Object,
    line_of_frame: unsafe extern "C" fn(frame: Object) -> c_int,
    line_of_instruction: unsafe extern "C" fn(code: Object, offset: c_int) -> c_int,
    /// The working folder, with its last slash. It is left off file names.
    folder: Vec<u8>,
}

pub enum NoInterpreter {
    Absent,
    /// It holds the interpreter's name, for the user.
    Unsupported(String),
}

/// A frame that runs Python code.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Frame {
    pub address: Object,
    pub code: Object,
    pub owner: Owner,
}

impl Interpreter {
    pub fn find() -> Result<Interpreter, NoInterpreter> {
        let minor = minor_version().ok_or(NoInterpreter::Absent)?;
        // Two builds give objects a longer header. Each is known by a function that only it has.
        let (build, own_function) = if minor < 13 {
            ("reference-tracing", c"_Py_ForgetReference")
        } else {
            ("free-threaded", c"_Py_DecRefShared")
        };
        // SAFETY: any address is a `usize`.
        if unsafe { symbol::<usize>(own_function) }.is_some() {
            return Err(NoInterpreter::Unsupported(format!(
                "{build} Python 3.{minor}"
            )));
        }
        let interpreter = Layout::of(minor).and_then(Self::with_layout);
        interpreter.ok_or_else(|| NoInterpreter::Unsupported(format!("Python 3.{minor}")))
    }

    fn with_layout(layout: Layout) -> Option<Interpreter> {
        let folder = env::current_dir().unwrap_or_default().join("");
        // SAFETY: each type is the one that CPython declares.
        unsafe {
            Some(Interpreter {
                layout,
                code_type: symbol(c"PyCode_Type")?,
                is_initialized: symbol(c"Py_IsInitialized")?,
                thread_state: symbol(c"PyGILState_GetThisThreadState")?,
                line_of_frame: symbol(c"PyFrame_GetLineNumber")?,
                line_of_instruction: symbol(c"PyCode_Addr2Line")?,
                folder: folder.into_os_string().into_vec(),
            })
        }
    }

    /// Writes a frame's `file:line` to the empty `text`.
    ///
    /// # Safety
    /// `frame` is one of the calling thread's frames.
    pub(super) unsafe fn write_line(&self, frame: Frame, text: &mut Vec<u8>) {
        // SAFETY: the frame keeps its code and file name alive.
        let line = unsafe {
            self.write_string(field(frame.code, self.layout.code_filename), text);
            self.line_of(frame.address, frame.code)
        };
        if self.folder.len() > 1 && text.starts_with(&self.folder) {
            text.drain(..self.folder.len());
        }
        text.push(b':');
        push_digits(text, line.max(0).unsigned_abs());
    }

    /// Gives `find` the file and line of each of the innermost frames, until it gives a value.
    pub fn find_frame<T>(
        &self,
        most: usize,
        mut find: impl FnMut(&[u8], u32) -> Option<T>,
    ) -> Option<T> {
        let mut file = Vec::new();
        // SAFETY: that is null or this thread's frame, and `find` runs no Python.
        for address in unsafe { self.frames(self.top_frame()) }.take(most) {
            file.clear();
            // SAFETY: the thread is inside a C call, so its frames stand still and keep their code alive.
            unsafe {
                if let Some(frame) = self.read_frame(address) {
                    self.write_string(field(frame.code, self.layout.code_filename), &mut file);
                    let found = find(&file, self.line_of(address, frame.code).max(0) as u32);
                    if found.is_some() {
                        return found;
                    }
                }
            }
        }
        None
    }

    /// Tells the instructions of a frame's code apart.
    ///
    /// # Safety
    /// `frame` is one of the calling thread's frames.
    pub(super) unsafe fn instruction_of(&self, frame: Object) -> usize {
        // SAFETY: the layout is that of the running version.
        unsafe {
            match self.layout.line {
                LineSource::FrameObject { last_instruction } => {
                    field::<u32>(frame, last_instruction) as usize
                }
                LineSource::Bytecode {
                    frame_instruction, ..
                } => field(frame, frame_instruction),
            }
        }
    }

    /// Goes from `start` outwards.
    ///
    /// # Safety
    /// `start` is null or one of the calling thread's frames, and the thread runs no Python while the result is in use.
    #[inline]
    pub(super) unsafe fn frames(&self, start: Object) -> impl Iterator<Item = Object> {
        let non_null = |address: Object| Some(address).filter(|address| !address.is_null());
        iter::successors(non_null(start), move |&address| {
            // SAFETY: the frame is still there, and the layout is that of the running version.
            non_null(unsafe { field(address, self.layout.frame_caller) })
        })
    }

    /// Identifies the asyncio task that the calling thread runs, if any.
    ///
    /// Every event loop runs each task inside a `contextvars.Context` of its own.
    pub fn running_task(&self) -> Option<usize> {
        // SAFETY: only this thread changes its state, which keeps its context alive.
        unsafe {
            let context = follow(self.state(), self.layout.thread_context);
            let is_entered =
                !context.is_null() && field::<c_int>(context, layout::CONTEXT_ENTERED) != 0;
            is_entered.then_some(context.addr())
        }
    }

    /// Returns null on a thread that runs no Python, and while the interpreter starts or ends.
    fn state(&self) -> Object {
        // SAFETY: these functions need no GIL.
        unsafe {
            if (self.is_initialized)() == 0 {
                return std::ptr::null();
            }
            (self.thread_state)()
        }
    }

    pub(super) fn innermost_frame(&self) -> Option<Frame> {
        let address = self.top_frame();
        if address.is_null() {
            return None;
        }
        // SAFETY: that is this thread's frame.
        unsafe { self.read_frame(address) }
    }

    pub(super) fn top_frame(&self) -> Object {
        let state = self.state();
        // SAFETY: only this thread frees its state, and the layout is that of the running version.
        unsafe {
            match self.layout.top_frame {
                TopFrame::Direct { frame } => follow(state, frame),
                TopFrame::InCFrame { cframe, frame } => follow(follow(state, cframe), frame),
            }
        }
    }

    /// Returns `None` for a frame that only marks an entry from C, which holds no code.
    ///
    /// # Safety
    /// `address` is one of the calling thread's frames.
    #[inline(always)]
    pub(super) unsafe fn read_frame(&self, address: Object) -> Option<Frame> {
        // SAFETY: a frame keeps its code alive, and that its file name.
        unsafe {
            let code = self.code_of(address)?;
            let owner = self.owner_of(field(code, self.layout.code_filename));
            Some(Frame {
                address,
                code,
                owner,
            })
        }
    }

    /// # Safety
    /// `frame` is one of the calling thread's frames.
    pub(super) unsafe fn code_of(&self, frame: Object) -> Option<Object> {
        // SAFETY: a frame keeps what it runs alive, and every object has a type.
        unsafe {
            let reference: Object = field(frame, self.layout.frame_code);
            let code = reference.map_addr(|tagged| tagged & !REFERENCE_TAG);
            if code.is_null() || field::<usize>(code, layout::OBJECT_TYPE) != self.code_type {
                return None;
            }
            Some(code)
        }
    }

    /// # Safety
    /// `frame` is one of the calling thread's frames, and runs `code`.
    pub(super) unsafe fn line_of(&self, frame: Object, code: Object) -> c_int {
        match self.layout.line {
            // SAFETY: in this version, a frame is the object that the function takes.
            LineSource::FrameObject { .. } => unsafe { (self.line_of_frame)(frame) },
            LineSource::Bytecode {
                frame_instruction,
                code_start,
            } => {
                // SAFETY: the frame is alive, and the function takes any offset.
                unsafe {
                    let instruction: usize = field(frame, frame_instruction);
                    let offset = instruction.wrapping_sub(code.addr() + code_start);
                    (self.line_of_instruction)(code, offset as c_int)
                }
            }
        }
    }

    /// Classifies a file.
    ///
    /// A launch under PyTorch passes dozens of frames, so answers are cached for all threads. An
    /// entry is one word, which needs no lock: a digest of the string, with the answer in its low
    /// bits.
    ///
    /// # Safety
    /// `filename` is a live `str`.
    #[inline(always)]
    unsafe fn owner_of(&self, filename: Object) -> Owner {
        const INDEX_BITS: u32 = 10;
        const ANSWER: u64 = 0b11;
        /// Multiplying by this spreads any change to the upper bits, which give the index.
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        static CACHE: [AtomicU64; 1 << INDEX_BITS] = [const { AtomicU64::new(0) }; 1 << INDEX_BITS];

        // SAFETY: the caller's promise is the same.
        let identity = unsafe { string_identity(filename) };
        let digest = identity.wrapping_mul(GOLDEN_RATIO) & !ANSWER;
        let entry = &CACHE[(digest >> (u64::BITS - INDEX_BITS)) as usize];
        let cached = entry.load(Relaxed);
        if cached & !ANSWER == digest {
            return Owner::ALL[(cached & ANSWER) as usize];
        }

        // SAFETY: the caller's promise is the same.
        let owner = unsafe { self.owner_by_path(filename) };
        entry.store(digest | owner as u64, Relaxed);
        owner
    }

    /// # Safety
    /// `filename` is a live `str`.
    #[cold]
    unsafe fn owner_by_path(&self, filename: Object) -> Owner {
        let mut path = Vec::new();
        // SAFETY: the caller's promise is the same.
        unsafe { self.write_string(filename, &mut path) };
        Owner::of(&String::from_utf8_lossy(&path))
    }

    /// Appends a `str` as UTF-8. CPython's own conversion may allocate, which needs the GIL.
    ///
    /// # Safety
    /// `string` is a live `str`.
    pub(super) unsafe fn write_string(&self, string: Object, text: &mut Vec<u8>) {
        // SAFETY: a compact string keeps `length` characters of `width` bytes after its header.
        unsafe {
            let length: usize = field(string, layout::STRING_LENGTH);
            let state: u32 = field(string, layout::STRING_STATE);
            if state & string_state::COMPACT == 0 {
                return;
            }
            if state & string_state::ASCII != 0 {
                let characters = string.add(self.layout.ascii_header);
                text.extend_from_slice(slice::from_raw_parts(characters, length));
                return;
            }
            let width = (state & string_state::WIDTH) >> string_state::WIDTH_SHIFT;
            let characters = string.add(self.layout.unicode_header);
            for index in 0..length {
                let code_point = match width {
                    1 => field::<u8>(characters, index).into(),
                    2 => field::<u16>(characters, index * 2).into(),
                    _ => field::<u32>(characters, index * 4),
                };
                let character = char::from_u32(code_point).unwrap_or(char::REPLACEMENT_CHARACTER);
                text.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            }
        }
    }
}

/// It covers the hash and the length, since a freed string's address may be reused.
///
/// # Safety
/// `string` is a live `str`.
#[inline(always)]
pub(super) unsafe fn string_identity(string: Object) -> u64 {
    // SAFETY: every `str` has a length.
    let length: u64 = unsafe { field(string, layout::STRING_LENGTH) };
    // SAFETY: every `str` has a hash, which is -1 until it is worked out.
    let hash: u64 = unsafe { field(string, layout::STRING_HASH) };
    string.addr() as u64 ^ hash ^ (length << 48)
}

/// `write!` takes several times as long.
fn push_digits(text: &mut Vec<u8>, number: u32) {
    if number >= 10 {
        push_digits(text, number / 10);
    }
    text.push(b'0' + (number % 10) as u8);
}

/// Returns N for CPython 3.N, or `None` in a process without it.
fn minor_version() -> Option<u32> {
    // SAFETY: this is the function's type, and it returns a static C string.
    let version = unsafe {
        let get_version: unsafe extern "C" fn() -> *const c_char = symbol(c"Py_GetVersion")?;
        CStr::from_ptr(get_version())
    };
    let from_minor = version.to_str().ok()?.strip_prefix("3.")?;
    from_minor.split('.').next()?.parse().ok()
}

/// Finds a symbol of the process.
///
/// # Safety
/// `T` is `usize`, or the pointer type that the symbol has.
pub(super) unsafe fn symbol<T: Copy>(name: &CStr) -> Option<T> {
    // SAFETY: `name` is a C string.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    if address.is_null() {
        return None;
    }
    // SAFETY: the caller vouches for `T`.
    Some(unsafe { mem::transmute_copy::<*mut c_void, T>(&address) })
}

/// # Safety
/// `object` is alive, with an aligned `T` at `offset`.
pub(super) unsafe fn field<T: Copy>(object: Object, offset: usize) -> T {
    // SAFETY: the caller promises that.
    unsafe { object.add(offset).cast::<T>().read() }
}

/// Reads a pointer from an object that may be null, and then gives null.
///
/// # Safety
/// `object` is null, or as for [`field`].
unsafe fn follow(object: Object, offset: usize) -> Object {
    if object.is_null() {
        return object;
    }
    // SAFETY: the object is not null, so the caller promises a pointer there.
    unsafe { field(object, offset) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_without_python_has_no_interpreter() {
        assert!(matches!(Interpreter::find(), Err(NoInterpreter::Absent)));
    }
}
