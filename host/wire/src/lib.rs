//! The protocol between the collector, inside the app, and the host.
//!
//! A process connects to the host's socket and says [`Hello`]. The host answers with a [`Config`]
//! and a [`SharedMemory`]. From then on the socket only shows that both sides are alive: events,
//! loss counts and commands all go through the shared [`Region`].
//!
//! Each thread of the app has a [`Writer`], which fills chunks taken from one pool and never
//! waits. The host's [`Reader`] merges the threads by time and trusts nothing that it reads.
//!
//! The protocol has no version, because the collector is embedded in the binary that reads it.
#![cfg(target_os = "linux")]

mod clock;
pub mod fuzz;
mod handshake;
mod launch_stack;
pub mod message;
pub mod payload;
mod queue;
mod threads;

pub use clock::{Clock, monotonic_ns};
pub use handshake::attach_folder::AttachFolder;
pub use handshake::config::{Config, DEFAULT_FLUSH_PERIOD, FunctionFilter, Switches, Trigger};
pub use handshake::config::{Inspection, PcSampling, RecordForm};
pub use handshake::identity::{Hello, Program, host_name, rank, stat_field};
pub use handshake::socket::{Connection, Listener};
pub use handshake::{INJECTION_VARIABLE, SOCKET_VARIABLE, environment};
pub use launch_stack::{LaunchFrames, LaunchStacks, MAX_THREAD_STACKS, PythonFrame};
pub use message::{Event, PointerTarget, TextId};
pub use queue::commands::Commands;
pub use queue::loss::Lost;
pub use queue::memory::SharedMemory;
pub use queue::reader::{Origin, Reader, Visitor};
pub use queue::region::{DEFAULT_BYTES, MAX_BYTES, MIN_BYTES, Region};
pub use queue::texts::Texts;
pub use queue::writer::{MAX_TAIL_BYTES, MAX_TEXT_BYTES, SentText, Writer, prefetch_to_write};
pub use threads::with_signals_blocked;
