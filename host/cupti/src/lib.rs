//! Everything that knows CUPTI: finding and calling the library, record layouts by version, the driver and runtime
//! functions with their parameters, and hardware metrics.
//!
//! Nothing here links against NVIDIA's libraries or is built from their headers. The facts come from `tables/`, which
//! `make cupti-tables` generates.

mod activity;
pub mod api;
pub mod callback;
mod driver;
mod field;
mod layout;
mod library;
mod load;
pub mod metrics;
mod search;
#[cfg(test)]
mod tests;
mod version;

pub use activity::ActivityKind;
pub use driver::{Device, Driver, DriverError, DriverVersion, device_attribute_names};
pub use field::{Condition, Field, uuid_text};
pub use layout::{Layout, Pointer, Target};
pub use library::{BufferCompleted, BufferRequested, Cupti, Error, Records, Subscriber, Switch};
pub use load::{LoadError, Rejection, install_command};
pub use search::{Candidate, Origin, Search};
pub use version::Version;
