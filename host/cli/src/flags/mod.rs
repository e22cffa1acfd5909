//! Groups of flags. Each turns into the plain options that a library takes.

#[cfg(capture)]
pub mod capture;
pub mod diff;
pub mod format;
pub mod language;
pub mod limits;
pub mod view;
