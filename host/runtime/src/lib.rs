//! Loads, sandboxes and feeds plugins.
