//! The recording format, merging, scenarios and export.
