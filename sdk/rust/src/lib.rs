//! Write cuhost plugins in Rust: implement [`Plugin`], and call [`export!`].
//!
//! ```
//! use cuhost_sdk::prelude::*;
//!
//! #[derive(Default)]
//! struct Summary(ByName<u64>);
//!
//! impl Plugin for Summary {
//!     fn start(&mut self, setup: &mut Setup) -> Result {
//!         setup.subscribe(Kind::Kernel);
//!         Ok(())
//!     }
//!     fn on_batch(&mut self, batch: &Batch) -> Result {
//!         batch.kernels().for_each(|kernel| *self.0.entry(kernel.name()) += kernel.duration().unwrap_or(0));
//!         Ok(())
//!     }
//!     fn report(&self, report: &mut Report) {
//!         let table = report.table("kernels", [Column::key("name"), Column::total("total_ns", Unit::Nanoseconds)]);
//!         self.0.iter().for_each(|(name, total)| table.row(cells![name, *total]));
//!     }
//! }
//! export!(Summary);
//! ```

#[macro_use]
mod macros;

mod batch;
mod calls;
mod durations;
#[rustfmt::skip]
mod generated;
mod gpus;
mod in_order;
mod kernel_class;
mod names;
mod output;
mod plugin;
mod report;
#[cfg(not(target_arch = "wasm32"))]
pub mod testing;
#[cfg(target_arch = "wasm32")]
#[doc(hidden)]
pub mod wasm;
mod work;

#[cfg(not(target_arch = "wasm32"))]
use testing::host;
#[cfg(target_arch = "wasm32")]
use wasm::host;

pub use batch::{Batch, Rows, Selection, Text, Values};
pub use calls::BLOCKING_CALLS;
pub use durations::Durations;
pub use gpus::Gpus;
pub use in_order::InOrder;
pub use kernel_class::{KernelClass, kernel_class};
pub use names::{ByName, Names, OTHER_NAMES};
pub use output::{OutputFile, log};
pub use plugin::{Manifest, Plugin, Result, Setup};
pub use report::{Cell, ChartStyle, Column, Finding, Report, Severity, Table, Unit};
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
        Batch, ByName, Cell, ChartStyle, Column, Durations, Gpus, InOrder, Manifest, Names,
        OutputFile, Plugin, Report, Result, Selection, Setup, Severity, Text, Unit, cells, export,
        log,
    };
}
