//! The collector-to-host protocol and its shared memory.
