//! Finds the frame whose line is worth reporting, and recognises frames that have not moved.

use std::ffi::c_int;
use std::hash::{BuildHasher, Hasher};

use cuhost_cpython::Owner;
use rustc_hash::{FxBuildHasher, FxHasher};

use super::Object;
use super::interpreter::{Frame, Interpreter, MAX_FRAMES, field, string_identity};

/// What was found in a stretch of frames.
#[derive(Clone, Copy)]
pub(super) struct Search {
    /// The innermost of the frames with the best owner, unless all are machinery.
    pub best: Option<Frame>,
    /// The frame before which the stretch ended, if a better one may lie that way.
    pub goes_on_from: Option<Object>,
    pub frames_read: usize,
    /// Whether all of those have [a lasting place](Frame::has_a_lasting_place).
    pub is_lasting: bool,
}

impl Frame {
    /// What `exec` compiles may be freed at once, and other code take its very addresses.
    pub fn has_a_lasting_place(self) -> bool {
        self.owner != Owner::Nameless
    }
}

impl Interpreter {
    /// Looks for the user's own code, or failing that a package other than PyTorch, from `start` out to just before `end`.
    ///
    /// # Safety
    /// `start` is null or one of the calling thread's frames.
    pub(super) unsafe fn best_frame(&self, start: Object, end: Option<Frame>) -> Search {
        let mut search = Search {
            best: None,
            goes_on_from: None,
            frames_read: 0,
            is_lasting: true,
        };
        let mut best_owner = Owner::Machinery;
        // SAFETY: the caller's promise is the same.
        for address in unsafe { self.frames(start) }.take(MAX_FRAMES) {
            search.frames_read += 1;
            // SAFETY: the thread is inside a C call, so its frames stand still.
            let frame = unsafe { self.read_frame(address) };
            search.is_lasting &= frame.is_none_or(Frame::has_a_lasting_place);
            if frame.is_some() && frame == end {
                search.goes_on_from = Some(address);
                break;
            }
            if let Some(frame) = frame.filter(|frame| frame.owner > best_owner) {
                search.best = Some(frame);
                best_owner = frame.owner;
            }
            if best_owner == Owner::User {
                break;
            }
        }
        search
    }

    /// Returns a hash of where a frame stands, which is far quicker to find than its line.
    ///
    /// New code may get the address of code that was freed, so that alone would not do.
    ///
    /// # Safety
    /// `frame` is one of the calling thread's frames.
    pub(super) unsafe fn place_of(&self, frame: Frame) -> u64 {
        // SAFETY: the frame keeps its code alive, and that its file name and its table of lines.
        unsafe {
            let file = string_identity(field(frame.code, self.layout.code_filename));
            let first_line: c_int = field(frame.code, self.layout.code_first_line);
            let table: Object = field(frame.code, self.layout.code_line_table);
            let instruction = self.instruction_of(frame.address);
            FxBuildHasher.hash_one((frame.code, file, first_line, table, instruction))
        }
    }

    /// Returns a hash of where the frames that `search` read now stand. It reads the code of its best frame alone.
    ///
    /// # Safety
    /// `start` is null or one of the calling thread's frames.
    #[inline]
    pub(super) unsafe fn fingerprint(&self, start: Object, search: &Search) -> u64 {
        let mut hasher = FxHasher::default();
        // SAFETY: each is one of this thread's frames, and the layout is that of the running version.
        unsafe {
            // The search may have stopped for want of another frame, so that one counts too.
            for address in self.frames(start).take(search.frames_read + 1) {
                hasher.write_usize(address.addr());
                hasher.write_usize(field(address, self.layout.frame_code));
                hasher.write_usize(self.instruction_of(address));
                // New code may have taken the addresses of the best frame's, and only its place shows that. The
                // remembered code may be freed, so it is read only where this frame runs it now.
                if let Some(best) = search.best
                    && best.address == address
                    && self.code_of(address) == Some(best.code)
                {
                    hasher.write_u64(self.place_of(best));
                }
            }
        }
        hasher.finish()
    }
}
