//! Events at rest: the recording format, typed scenarios, merging, views and export.

#[cfg(feature = "export")]
mod export;
mod format;
mod paths;
mod remap;
mod replay;
mod scenario;
mod view;

#[cfg(feature = "export")]
pub use export::{Exported, export};
pub use format::{ReadError, Reader, Writer};
pub use paths::{create_unique, expand_path};
pub use replay::Replay;
pub use scenario::{Recorded, Scenario, ScenarioError};
pub use view::{RenameRule, View, ViewOptions};
