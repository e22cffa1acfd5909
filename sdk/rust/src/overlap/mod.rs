//! Elapsed time on a GPU: where work overlaps, each moment counts once.
//!
//! [`GpuOrder`] puts each GPU's work in order of its start, and [`BusyTime`] measures what ordered work covers.
//! [`ExposedTime`] joins the two, to divide the GPUs' busy time among the rows of a table.

mod busy;
mod exposed;
mod order;
#[cfg(test)]
mod tests;

pub use busy::BusyTime;
pub use exposed::{ExposedTime, ExposedTotals};
pub use order::{GpuOrder, Timed};
