//! Events at rest: the recording format, typed scenarios, merging, views and export.

mod format;
mod paths;
mod remap;
mod replay;
mod scenario;
mod view;

pub use format::{ReadError, Reader, Writer};
pub use paths::{create_unique, expand_path};
pub use replay::Replay;
pub use scenario::{Scenario, ScenarioError};
pub use view::{View, ViewOptions};
