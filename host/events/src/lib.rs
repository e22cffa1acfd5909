//! The event model: one schema of kinds and columns, batches and strings.
