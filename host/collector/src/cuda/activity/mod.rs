//! Activity records: which kinds CUPTI writes, the buffers that it writes them to, and their way to
//! the host.

mod buffers;
mod clock;
mod form;
mod kinds;
mod namesakes;
pub mod pool;
pub mod recycling;
mod set_up;
mod switches;

pub use buffers::{Buffers, CompletedBuffer};
pub use form::Form;
pub use kinds::Kinds;
pub use set_up::{SetUp, set_up};
