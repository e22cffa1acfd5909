//! The accounts of a GPU's time, and their split into start-up and steady state.

use rustc_hash::FxHashMap;

use crate::places::{Name, Place};

/// Further sites are counted without their place.
const MAX_SITES: usize = 4096;
pub const LONGEST_GAPS: usize = 5;

/// A stretch is steady with this many kernels and a twentieth of the run's, or with `ALWAYS_STEADY` of them.
const FEWEST_STEADY: u64 = 10;
const ALWAYS_STEADY: u64 = 5000;

/// Why a GPU was idle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cause {
    Launch,
    SyncOrCopy,
    Allocation,
    ModuleLoad,
    StreamDependency,
    Dataloader,
    GarbageCollection,
    #[default]
    Unknown,
}

impl Cause {
    /// In the order of the variants.
    pub const NAMES: [&str; 8] = [
        "launch",
        "sync_or_copy",
        "allocation",
        "module_load",
        "stream_dependency",
        "dataloader",
        "garbage_collection",
        "unknown",
    ];
}

/// Something that the user can change. Where several cover a gap equally, the first is the most specific.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Problem {
    GcPause,
    ModuleLoadInLoop,
    AllocationInLoop,
    PageableCopy,
    SynchronousCopy,
    SlowDataloader,
    SyncInLoop,
    StreamDependency,
    HostGap,
    LaunchBound,
    ShortGraphs,
    SmallGrid,
}

impl Problem {
    pub fn cause(self) -> Cause {
        match self {
            Self::GcPause => Cause::GarbageCollection,
            Self::ModuleLoadInLoop => Cause::ModuleLoad,
            Self::AllocationInLoop => Cause::Allocation,
            Self::PageableCopy | Self::SynchronousCopy | Self::SyncInLoop => Cause::SyncOrCopy,
            Self::SlowDataloader => Cause::Dataloader,
            Self::StreamDependency => Cause::StreamDependency,
            Self::HostGap | Self::LaunchBound | Self::ShortGraphs => Cause::Launch,
            Self::SmallGrid => Cause::Unknown,
        }
    }
}

/// A call by the app, with the kernel that it launched, if any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Call {
    pub function: Name,
    pub kernel: Name,
    pub place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Site {
    pub problem: Problem,
    pub call: Call,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Gap {
    pub start: u64,
    pub ns: u64,
    pub cause: Cause,
    pub before: Call,
    pub after: Call,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub recoverable_ns: u64,
    pub occurrences: u64,
    pub bytes: u64,
    /// The largest grid among small ones.
    pub blocks: u32,
    pub longest: Gap,
}

impl Tally {
    pub fn add(&mut self, other: &Tally) {
        self.recoverable_ns += other.recoverable_ns;
        self.occurrences += other.occurrences;
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.blocks = self.blocks.max(other.blocks);
        if (other.longest.ns, other.longest.start) > (self.longest.ns, self.longest.start) {
            self.longest = other.longest;
        }
    }
}

#[derive(Clone, Default)]
pub struct Ledger {
    /// By [`Class`](crate::input::Class).
    pub busy_ns: [u64; 3],
    /// By [`Cause`].
    pub idle_ns: [u64; 8],
    pub intervals: [u64; 8],
    pub kernels: u64,
    pub operations: u64,
    pub sites: FxHashMap<Site, Tally>,
    /// Longest first.
    pub longest: Vec<Gap>,
}

impl Ledger {
    pub fn idle(&self) -> u64 {
        self.idle_ns.iter().sum()
    }

    pub fn span(&self) -> u64 {
        self.busy_ns.iter().sum::<u64>() + self.idle()
    }

    pub fn tally(&mut self, site: Site) -> &mut Tally {
        let fits = self.sites.len() < MAX_SITES || self.sites.contains_key(&site);
        self.sites
            .entry(if fits {
                site
            } else {
                Site {
                    call: Call::default(),
                    ..site
                }
            })
            .or_default()
    }

    pub fn add_gap(&mut self, gap: Gap) {
        self.idle_ns[gap.cause as usize] += gap.ns;
        self.intervals[gap.cause as usize] += 1;
        self.rank(gap);
    }

    fn rank(&mut self, gap: Gap) {
        if self
            .longest
            .get(LONGEST_GAPS - 1)
            .is_none_or(|shortest| gap.ns > shortest.ns)
        {
            self.longest.insert(
                self.longest.partition_point(|other| other.ns >= gap.ns),
                gap,
            );
            self.longest.truncate(LONGEST_GAPS);
        }
    }

    pub fn add(&mut self, other: &Ledger) {
        let add_all = |sums: &mut [u64], more: &[u64]| {
            sums.iter_mut()
                .zip(more)
                .for_each(|(sum, more)| *sum += more)
        };
        add_all(&mut self.busy_ns, &other.busy_ns);
        add_all(&mut self.idle_ns, &other.idle_ns);
        add_all(&mut self.intervals, &other.intervals);
        self.kernels += other.kernels;
        self.operations += other.operations;
        other
            .sites
            .iter()
            .for_each(|(site, tally)| self.tally(*site).add(tally));
        other.longest.iter().for_each(|gap| self.rank(*gap));
    }
}

/// Cuts a GPU's time into stretches at each kernel that runs for the first time. A program that keeps meeting new
/// kernels is starting up; one that goes a long way without is in a loop.
#[derive(Default)]
pub struct Phases {
    pub start_up: Ledger,
    pub current: Ledger,
    steady: Ledger,
    /// Stretches that are a twentieth of the run so far, so twenty at most.
    undecided: Vec<Ledger>,
}

impl Phases {
    fn fewest_steady(&self) -> u64 {
        let ledgers = [&self.start_up, &self.current, &self.steady]
            .into_iter()
            .chain(&self.undecided);
        (ledgers.map(|ledger| ledger.kernels).sum::<u64>() / 20).clamp(FEWEST_STEADY, ALWAYS_STEADY)
    }

    pub fn cut(&mut self) {
        let fewest = self.fewest_steady();
        self.undecided.push(std::mem::take(&mut self.current));
        for stretch in self.undecided.extract_if(.., |stretch| {
            !(fewest..ALWAYS_STEADY).contains(&stretch.kernels)
        }) {
            if stretch.kernels < fewest {
                &mut self.start_up
            } else {
                &mut self.steady
            }
            .add(&stretch);
        }
    }

    /// Start-up and steady state, as far as the run has come.
    pub fn split(&self) -> [Ledger; 2] {
        let fewest = self.fewest_steady();
        let mut split = [self.start_up.clone(), self.steady.clone()];
        let only_copies = self.start_up.kernels + self.current.kernels + self.steady.kernels == 0;
        for stretch in self.undecided.iter().chain([&self.current]) {
            let size = if only_copies {
                stretch.operations
            } else {
                stretch.kernels
            };
            split[usize::from(size >= fewest)].add(stretch);
        }
        split
    }
}
