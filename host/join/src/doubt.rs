//! The cases in which work can't be given to one range with certainty.

use cuhost_events::enums::blindness;
use cuhost_events::kinds::blind_spot;

use crate::BatchWriter;

/// A reason why some work may belong to another range than its scope says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    /// Two start/end ranges of one thread overlapped, and neither was inside the other.
    InterleavedRanges,
    /// A backward pass ran nodes whose numbers don't tell which module made them.
    BackwardModules,
    /// A recording does not say whether a range that other threads inherited was a module's.
    InheritedModules,
}

impl Doubt {
    fn code(self) -> &'static str {
        match self {
            Doubt::InterleavedRanges => "interleaved_ranges",
            Doubt::BackwardModules => "backward_modules",
            Doubt::InheritedModules => "inherited_modules",
        }
    }

    fn text(self) -> &'static str {
        match self {
            Doubt::InterleavedRanges => {
                "Start/end ranges overlapped on one thread without nesting, as those of asyncio \
                 tasks do. Work that was launched while several were open counts in each of them. \
                 With --pytorch, each asyncio task gets only its own."
            }
            Doubt::BackwardModules => {
                "Some backward work could not be traced to the module that made it, because \
                 several threads built or ran graphs at once, or after create_graph=True. The \
                 ranges of modules lack that work."
            }
            Doubt::InheritedModules => {
                "Other threads launched work while the main thread was in a range that may be a \
                 module's. This recording does not say whether the work belongs there. Record the \
                 program again to find out."
            }
        }
    }

    /// Adds the `blind_spot` row that states it.
    pub fn add_row(self, process: u64, time: u64, out: &mut impl BatchWriter) {
        let code = out.intern(self.code());
        let text = out.intern(self.text());
        out.row(blind_spot::KIND)
            .set(blind_spot::PROCESS, process)
            .set(blind_spot::TIME, time)
            .set(blind_spot::CODE, code)
            .set(blind_spot::EFFECT, blindness::AMBIGUOUS)
            .set(blind_spot::TEXT, text);
    }
}
