//! The event model: one schema of kinds and columns, batches and strings. It does no I/O.
//!
//! The kinds are stated in `wit/schema`; [`kinds`] has a typed constant for each column.

mod batch;
#[rustfmt::skip]
pub mod calls;
mod column;
pub mod control;
mod frame;
#[rustfmt::skip]
mod generated;
pub mod id;
mod label;
mod run;
mod schema;
mod select;
mod source;
mod string_cache;
mod strings;
mod table;
mod text;
mod vectors;

pub use batch::{BATCH_ROWS, Batch, BatchBuilder, Row};
pub use column::{ColumnData, Scalar, Values};
pub use frame::{Frame, Stack};
pub use generated::{enums, kinds};
pub use label::{Label, LabelName};
pub use run::{RunHeader, Subscription};
pub use schema::{
    Col, Collected, Column, ColumnId, ColumnType, Enumeration, Kind, KindId, Projection, Role,
    Width,
};
pub use select::{MaskError, Selection};
pub use source::{PendingReport, Progress, Sink, Source, SourceError};
pub use string_cache::{Remap, StringCache};
pub use strings::{Interner, LOCAL_STRING, STABLE_STRING_BYTES, StringId, StringLog, Strings};
pub use table::{RowWriter, Table};
pub use text::{NotText, decode_text};
pub use vectors::vectorised;
