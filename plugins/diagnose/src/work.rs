//! Work on a GPU, reduced to what the analysis needs.

use std::ops::{Index, IndexMut};
use std::rc::Rc;

use crate::partition::Partition;
use crate::paths::PathId;
use crate::places::{CallSite, NameId, OutermostRange};
use crate::problem::Problem;
use crate::steps::Phase;

/// What a GPU's busy time is spent on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WorkClass {
    Compute,
    Communication,
    Copy,
}

impl WorkClass {
    /// Where classes overlap, the time goes to the first of these. A copy that is hidden behind a kernel costs nothing.
    pub const BY_PRIORITY: [WorkClass; 3] = [Self::Compute, Self::Communication, Self::Copy];
}

/// A time or a duration for each class of work.
#[derive(Clone, Copy, Default)]
pub struct ByClass(pub [u64; 3]);

impl Index<WorkClass> for ByClass {
    type Output = u64;

    fn index(&self, class: WorkClass) -> &u64 {
        &self.0[class as usize]
    }
}

impl IndexMut<WorkClass> for ByClass {
    fn index_mut(&mut self, class: WorkClass) -> &mut u64 {
        &mut self.0[class as usize]
    }
}

/// What a piece of work does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Task {
    /// A kernel or a whole graph, by name.
    Kernel(Option<NameId>),
    /// A copy to or from the host.
    HostCopy,
    /// A copy within the GPU, or a memset.
    DeviceCopy,
    PeerCopy,
}

/// What busy time is counted under.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Owner {
    pub task: Task,
    /// The ranges closest to the work, which in a graph are those of its capture.
    pub path: Option<PathId>,
}

/// What neighbouring work has in common, and therefore shares.
#[derive(Clone, Copy, PartialEq)]
pub struct Origin {
    pub process: u64,
    pub launch_thread: u32,
    pub outermost_range: Option<OutermostRange>,
    /// There are none where no loop has been found.
    pub step: Option<u64>,
    pub phase: Option<Phase>,
    pub device: u64,
    /// The number by which the app knows the device. Only a page needs it.
    pub device_index: u32,
    pub partition: Partition,
}

/// A [`Task`] without its kernel's name.
#[derive(Clone, Copy, PartialEq)]
pub enum WorkSort {
    Kernel,
    ToHost,
    FromHost,
    DeviceCopy,
    PeerCopy,
}

/// A kernel, copy, memset or whole graph run that has its times.
///
/// Half a second of work waits for its turn, which is more than the processor's cache holds. So each byte here costs time.
pub struct Work {
    pub origin: Rc<Origin>,
    pub class: WorkClass,
    pub sort: WorkSort,
    pub stream: u64,
    /// The number by which the app knows the stream. Only a page needs it.
    pub stream_number: u32,
    pub start: u64,
    pub end: u64,

    /// Whether the launching call was seen, and if so when it was entered. Otherwise the time is 0.
    pub has_launch: bool,
    pub launched_at: u64,
    /// The same as that of the launching call.
    pub correlation_id: u32,
    pub call: CallSite,
    /// The ranges closest to it, which in a graph are those of its capture.
    pub path: Option<PathId>,
    pub in_graph: bool,

    /// Read it by [`Work::blocks`] or [`Work::bytes`]. No work has both, so they share their room.
    pub size: u64,
    /// How a copy holds up the thread that asked for it.
    pub blocking: Option<Problem>,
}

impl Work {
    /// The size of a kernel's grid.
    pub fn blocks(&self) -> u32 {
        self.size as u32
    }

    /// The size of a copy.
    pub fn bytes(&self) -> u64 {
        self.size
    }

    pub fn launch_time(&self) -> Option<u64> {
        self.has_launch.then_some(self.launched_at)
    }

    #[inline(always)]
    pub fn owner(&self) -> Owner {
        // Nearly all work is a kernel, and a comparison is quicker than a jump by the sort.
        let task = if self.sort == WorkSort::Kernel {
            Task::Kernel(self.call.kernel)
        } else {
            self.copy_task()
        };
        let path = self.path;
        Owner { task, path }
    }

    #[inline(never)]
    fn copy_task(&self) -> Task {
        match self.sort {
            WorkSort::ToHost | WorkSort::FromHost => Task::HostCopy,
            WorkSort::PeerCopy => Task::PeerCopy,
            WorkSort::DeviceCopy | WorkSort::Kernel => Task::DeviceCopy,
        }
    }
}
