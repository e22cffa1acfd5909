//! `--python-lines`: the `file:line` of the user's Python code that is calling CUDA.
//!
//! A step asks hundreds of times, mostly from deep inside a model. So each thread remembers the text of each
//! place, and the line outside each call of a module, which stands still until that call returns. It also remembers its
//! latest line, since one operator allocates and launches several times.

use std::sync::RwLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use cuhost_cpython::Owner;
use cuhost_wire::{SentText, TextId, Writer};

use super::interpreter::{Frame, Interpreter};
use super::search::Search;
use super::{Object, interpreter};

const PLACE_BITS: u32 = 9;

/// The line of the backward pass that is running.
static LENT_LINE: RwLock<Vec<u8>> = RwLock::new(Vec::new());
/// Tells that loan from all others. It is [`NO_LOAN`] while no line is lent.
static LOAN: AtomicU64 = AtomicU64::new(NO_LOAN);
const NO_LOAN: u64 = 0;
/// How many backward passes are running.
static LENDERS: AtomicU64 = AtomicU64::new(0);

/// A text that was sent. Its key is that of a place in the code, or the number of a loan.
#[derive(Clone, Copy, Default)]
struct Remembered {
    key: u64,
    text: SentText,
}

#[derive(Clone, Copy)]
struct Line {
    owner: Owner,
    text: SentText,
}

struct ModuleCall {
    /// The frame that makes the call: the hook's wrapper, or the app's own where that is skipped. It is compared and never
    /// read, since Ctrl-C may have ended the call unseen.
    frame: Frame,
    outside: Outside,
}

/// The best line among the frame that makes a call and those outside it.
#[derive(Clone, Copy)]
enum Outside {
    Unknown,
    Known(Option<Line>),
}

/// A line that holds until a frame moves, or a module's call begins or ends.
struct Latest {
    line: Option<Line>,
    /// Says which frames the fingerprint covers. They may be gone by now.
    search: Search,
    fingerprint: u64,
}

/// What one thread remembers.
#[derive(Default)]
pub struct Lines {
    /// Each place has one slot, by its key. This is empty until the first line.
    places: Vec<Remembered>,
    lent: Remembered,
    /// Outermost first.
    calls: Vec<ModuleCall>,
    latest: Option<Latest>,
    scratch: Vec<u8>,
}

/// The queue has no room for a text.
struct NoRoom;

impl Lines {
    /// Call this straight from the frame that makes a module's call.
    pub fn enter_module(&mut self) {
        if let Some(frame) = interpreter().and_then(Interpreter::innermost_frame) {
            self.end_call(frame);
            let outside = Outside::Unknown;
            self.calls.push(ModuleCall { frame, outside });
        }
    }

    /// Call this from the same frame.
    pub fn leave_module(&mut self) {
        if !self.calls.is_empty()
            && let Some(frame) = interpreter().and_then(Interpreter::innermost_frame)
        {
            self.end_call(frame);
        }
    }

    /// Finds the call by its frame, and does not pop the last: with greenlets, a thread's calls don't end in order.
    fn end_call(&mut self, frame: Frame) {
        self.latest = None;
        if let Some(depth) = self.calls.iter().rposition(|call| call.frame == frame) {
            self.calls.truncate(depth);
        }
    }

    /// Returns the calling thread's line, or [`TextId::NONE`]. Gives `None` if there was no room for its text.
    pub fn current(&mut self, writer: &mut Writer) -> Option<TextId> {
        let Some(interpreter) = interpreter() else {
            return Some(TextId::NONE);
        };
        let own = self.own_line(interpreter, writer).ok()?;
        // Inductor launches a compiled backward pass's kernels from nameless code.
        let may_borrow = own.is_none_or(|line| line.owner < Owner::Package);
        let lent = match may_borrow {
            true => self.lent_line(writer).ok()?,
            false => None,
        };
        match lent.or(own.map(|line| line.text)) {
            Some(text) => writer.id_of(text),
            None => Some(TextId::NONE),
        }
    }

    #[inline]
    fn own_line(
        &mut self,
        interpreter: &Interpreter,
        writer: &mut Writer,
    ) -> Result<Option<Line>, NoRoom> {
        let top = interpreter.top_frame();
        if top.is_null() {
            return Ok(None);
        }
        if let Some(latest) = &self.latest
            // SAFETY: that is this thread's frame.
            && unsafe { interpreter.fingerprint(top, &latest.search) } == latest.fingerprint
            && latest.line.is_none_or(|line| line.is_sent(writer))
        {
            return Ok(latest.line);
        }
        // SAFETY: as above.
        unsafe { self.find_own_line(interpreter, top, writer) }
    }

    /// # Safety
    /// `top` is the calling thread's innermost frame.
    #[inline(never)]
    unsafe fn find_own_line(
        &mut self,
        interpreter: &Interpreter,
        top: Object,
        writer: &mut Writer,
    ) -> Result<Option<Line>, NoRoom> {
        let depth = self.calls.len();
        // SAFETY: the caller's promise is the same.
        let search = unsafe { interpreter.best_frame(top, self.innermost_caller(depth)) };
        let line = self.best_line(interpreter, search, depth, writer)?;
        self.latest = None;
        if search.is_lasting {
            self.latest = Some(Latest {
                line,
                search,
                // SAFETY: as above.
                fingerprint: unsafe { interpreter.fingerprint(top, &search) },
            });
        }
        Ok(line)
    }

    /// The frame that made the last of the thread's first `depth` calls.
    fn innermost_caller(&self, depth: usize) -> Option<Frame> {
        self.calls[..depth].last().map(|call| call.frame)
    }

    /// Completes a search that began inside the first `depth` of the thread's calls.
    fn best_line(
        &mut self,
        interpreter: &Interpreter,
        search: Search,
        depth: usize,
        writer: &mut Writer,
    ) -> Result<Option<Line>, NoRoom> {
        if let Some(caller) = search.goes_on_from {
            let outside = self.line_outside(interpreter, caller, depth - 1, writer)?;
            let inner_owner = search.best.map(|frame| frame.owner);
            if outside.map(|line| line.owner) > inner_owner {
                return Ok(outside);
            }
        }
        let Some(frame) = search.best else {
            return Ok(None);
        };
        let text = self.text_of(interpreter, frame, writer)?;
        let owner = frame.owner;
        Ok(Some(Line { owner, text }))
    }

    /// `caller` is the frame that made the call at `depth`, counted from 0.
    fn line_outside(
        &mut self,
        interpreter: &Interpreter,
        caller: Object,
        depth: usize,
        writer: &mut Writer,
    ) -> Result<Option<Line>, NoRoom> {
        if let Outside::Known(line) = self.calls[depth].outside
            && line.is_none_or(|line| line.is_sent(writer))
        {
            return Ok(line);
        }
        // SAFETY: a search has just met that frame on this thread.
        let search = unsafe { interpreter.best_frame(caller, self.innermost_caller(depth)) };
        let line = self.best_line(interpreter, search, depth, writer)?;
        self.calls[depth].outside = Outside::Known(line);
        Ok(line)
    }

    fn text_of(
        &mut self,
        interpreter: &Interpreter,
        frame: Frame,
        writer: &mut Writer,
    ) -> Result<SentText, NoRoom> {
        if self.places.is_empty() {
            self.places.resize(1 << PLACE_BITS, Remembered::default());
        }
        // SAFETY: the frame was found just now, on this thread.
        let key = unsafe { interpreter.place_of(frame) };
        let slot = &mut self.places[key as usize % (1 << PLACE_BITS)];
        if slot.holds(key, writer) && frame.has_a_lasting_place() {
            return Ok(slot.text);
        }
        self.scratch.clear();
        // SAFETY: as above.
        unsafe { interpreter.write_line(frame, &mut self.scratch) };
        let text = writer.text_to_keep(&self.scratch).ok_or(NoRoom)?;
        *slot = Remembered { key, text };
        Ok(text)
    }

    fn lent_line(&mut self, writer: &mut Writer) -> Result<Option<SentText>, NoRoom> {
        let key = LOAN.load(Acquire);
        if key == NO_LOAN {
            return Ok(None);
        }
        if !self.lent.holds(key, writer) {
            let Ok(line) = LENT_LINE.try_read() else {
                return Ok(None);
            };
            let text = writer.text_to_keep(&line).ok_or(NoRoom)?;
            self.lent = Remembered { key, text };
        }
        Ok(Some(self.lent.text))
    }
}

impl Line {
    fn is_sent(self, writer: &Writer) -> bool {
        writer.id_of(self.text).is_some()
    }
}

impl Remembered {
    fn holds(&self, key: u64, writer: &Writer) -> bool {
        self.key == key && writer.id_of(self.text).is_some()
    }
}

/// The hook calls this before a backward pass, whose kernels come from threads that run no Python. Until the last
/// [`take_back`], those threads report the line of the first caller.
pub fn lend() {
    // Readers hold the lock for one short lookup. The bound is for a fork that caught one at it.
    const ATTEMPTS: u32 = 1 << 16;
    static LOANS: AtomicU64 = AtomicU64::new(NO_LOAN + 1);

    // Checkpointing runs one backward pass inside another.
    if LENDERS.fetch_add(1, Relaxed) > 0 {
        return;
    }
    let Some(interpreter) = interpreter() else {
        return;
    };
    let Some(mut line) = (0..ATTEMPTS).find_map(|_| LENT_LINE.try_write().ok()) else {
        return;
    };
    let top = interpreter.top_frame();
    // SAFETY: that is null or this thread's frame.
    let search = unsafe { interpreter.best_frame(top, None) };
    if let Some(frame) = search.best {
        line.clear();
        // SAFETY: the frame was found just now, on this thread.
        unsafe { interpreter.write_line(frame, &mut line) };
        LOAN.store(LOANS.fetch_add(1, Relaxed), Release);
    }
}

pub fn take_back() {
    if LENDERS.fetch_sub(1, Relaxed) == 1 {
        LOAN.store(NO_LOAN, Release);
    }
}
