//! Write cuhost plugins in Rust: implement [`Plugin`], and call [`export!`].
//!
//! ```
//! use cuhost_sdk::prelude::*;
//!
//! #[derive(Default)]
//! struct Summary {
//!     total_ns: ByName<u64>,
//! }
//!
//! impl Plugin for Summary {
//!     fn start(&mut self, setup: &mut Setup) -> Result {
//!         setup.subscribe(Kind::Kernel);
//!         Ok(())
//!     }
//!
//!     fn on_batch(&mut self, batch: &Batch) -> Result {
//!         for kernel in batch.kernels() {
//!             *self.total_ns.entry(kernel.name()) += kernel.duration().unwrap_or(0);
//!         }
//!         Ok(())
//!     }
//!
//!     fn report(&self, report: &mut Report) {
//!         let columns = [Column::key("name"), Column::total("total_ns", Unit::Nanoseconds)];
//!         let table = report.table("kernels", columns);
//!         for (name, &total_ns) in self.total_ns.iter() {
//!             table.row(cells![name, total_ns]);
//!         }
//!     }
//! }
//!
//! export!(Summary);
//! ```
//!
//! The crate builds for two targets. For Wasm, the module `wasm` connects it to cuhost. For any
//! other, `testing` plays cuhost's part, so that `cargo test` can run a plugin.

#[macro_use]
mod macros;

mod batch;
mod by_step;
#[rustfmt::skip]
mod calls;
pub mod control;
mod durations;
#[rustfmt::skip]
mod generated;
mod glob;
mod gpus;
mod host_wait;
mod identity;
mod in_order;
mod kernel_class;
mod label;
mod manifest;
mod names;
mod output;
mod overlap;
mod pace;
mod plugin;
mod readable;
mod recurring;
mod report;
mod selection;
mod setup;
mod sorted_runs;
mod stacks;
#[cfg(not(target_arch = "wasm32"))]
pub mod testing;
mod text;
mod text_cache;
mod time_queue;
mod values;
#[cfg(target_arch = "wasm32")]
#[doc(hidden)]
pub mod wasm;
mod work;

// Both modules have the same items, so the rest of the crate need not know its target.
#[cfg(not(target_arch = "wasm32"))]
use testing::host;
#[cfg(target_arch = "wasm32")]
use wasm::host;

pub use batch::{Batch, Rows};
pub use by_step::{ByStep, StepBucket};
pub use calls::{BLOCKING_CALLS, CallCategory};
pub use durations::Durations;
pub use glob::{Glob, Globs};
pub use gpus::Gpus;
pub use host_wait::HostWait;
pub use identity::{KernelIdentities, KernelIdentity, KernelVariant};
pub use in_order::InOrder;
pub use kernel_class::{CLASS_LABEL, KernelClass, kernel_class};
pub use label::Label;
pub use manifest::Manifest;
pub use names::{ByName, Names, OTHER_NAMES};
pub use output::{OutputFile, log, post};
pub use overlap::{BusyTime, ExposedTime, ExposedTotals, GpuOrder, Timed};
pub use pace::Pace;
pub use plugin::{Plugin, Result};
pub use readable::{
    NameStack, fold_all_numbers, fold_name, is_compiler_range, plain_signature, short_kernel_name,
    short_kernel_names, xla_detail,
};
pub use recurring::Recurring;
pub use report::{Cell, ChartStyle, Column, Finding, Report, Severity, Table, Unit};
pub use selection::Selection;
pub use setup::Setup;
pub use text::Text;
pub use text_cache::TextCache;
pub use time_queue::TimeQueue;
pub use values::Values;
pub use work::{EnclosingRanges, GpuWork};

/// A row type for each kind of event, and NVIDIA's enumerations.
pub mod events {
    pub use crate::generated::*;
}

/// The host's own schema, for plugins that handle kinds they were not built with.
pub mod schema {
    pub use crate::host::{columns, enum_name, kinds};
}

/// What most plugins need.
pub mod prelude {
    pub use crate::events::{Kind, Scope};
    pub use crate::{
        Batch, ByName, CallCategory, Cell, ChartStyle, Column, Durations, Gpus, InOrder, Manifest,
        Names, OutputFile, Plugin, Report, Result, Selection, Setup, Severity, Text, Unit, cells,
        export, log,
    };
}
