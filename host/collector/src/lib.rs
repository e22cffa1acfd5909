//! The library that is injected into the traced program.
