//! Time per kernel.
