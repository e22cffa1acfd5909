//! Creates and builds plugin projects.
