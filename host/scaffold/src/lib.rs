//! Creates and builds plugin projects. The SDKs, the WIT and the templates are embedded here.

mod build;
mod language;
mod project;
mod template;
mod tools;
mod vendor;

pub use build::build;
pub use language::Language;
pub use project::{Project, TestCase};
pub use template::create;
pub use tools::{Readiness, check};
