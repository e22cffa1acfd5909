//! Writes events as a Perfetto trace: a [`Reader`] takes them out of batches, and a [`Writer`] streams them to a file.

mod lanes;
mod proto;
mod reader;
mod writer;

use std::rc::Rc;

pub use reader::{Reader, subscribe};
pub use writer::Writer;

/// A row of the trace, within a process.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Track {
    /// Ranges and marks of the default domain.
    Thread(u32),
    /// Those of a named one.
    Domain(u32, Rc<str>),
    Calls(u32),
    Stream {
        id: u64,
        device: u32,
        number: u32,
    },
    Named(&'static str),
    Counter(Rc<str>),
}

#[derive(Clone, Debug)]
pub enum Shape {
    /// With a depth, it may hold other slices of its track.
    Slice {
        depth: Option<u32>,
    },
    Instant,
    Value(f64),
}

#[derive(Clone, Debug)]
pub enum Size {
    None,
    Kernel { grid: [u32; 3], block: [u32; 3] },
    Bytes(u64),
    Error(u32),
}

/// The call from which an arrow leads to GPU work.
#[derive(Clone, Debug)]
pub struct Launch {
    pub id: u64,
    pub thread: u32,
    pub time: u64,
    pub call: Rc<str>,
}

#[derive(Clone, Debug)]
pub struct Event {
    /// None for what belongs to a whole GPU.
    pub process: Option<u64>,
    pub track: Track,
    pub name: Rc<str>,
    pub start: u64,
    pub end: u64,
    pub shape: Shape,
    pub size: Size,
    pub range: Option<Rc<str>>,
    pub line: Option<Rc<str>>,
    pub launch: Option<Launch>,
}

impl Event {
    pub fn new(
        process: Option<u64>,
        track: Track,
        name: Rc<str>,
        start: u64,
        end: u64,
        shape: Shape,
    ) -> Event {
        let end = end.max(start);
        Event {
            process,
            track,
            name,
            start,
            end,
            shape,
            size: Size::None,
            range: None,
            line: None,
            launch: None,
        }
    }
}
