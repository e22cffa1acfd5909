//! The protocol between the collector, inside the app, and the host.
//!
//! A process connects to the host's socket and says [`Hello`]. The host answers with a [`Config`]
//! and a sealed memory file. From then on the socket only shows that both sides are alive: events,
//! loss counts and commands all go through the shared [`Region`].
//!
//! Each thread of the app has a [`Writer`], which fills chunks taken from one pool and never
//! waits. The host's [`Reader`] merges the threads by time and trusts nothing that it reads.
#![cfg(target_os = "linux")]

mod clock;
mod config;
pub mod fuzz;
pub mod message;
pub mod payload;
mod reader;
mod region;
mod socket;
mod writer;

pub use clock::{Clock, monotonic_ns};
pub use config::{
    Config, DEFAULT_FLUSH_PERIOD, FunctionFilter, Hello, Switches, Trigger, environment, host_name,
    rank,
};
pub use message::{Event, TextId};
pub use reader::{Origin, Reader, Texts, Visitor};
pub use region::{Commands, DEFAULT_BYTES, Lost, MAX_BYTES, MIN_BYTES, Region};
pub use socket::{Connection, Listener, SOCKET_VARIABLE};
pub use writer::{MAX_TAIL_BYTES, MAX_TEXT_BYTES, Writer};
