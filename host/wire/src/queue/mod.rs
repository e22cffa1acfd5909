//! The queue in shared memory, from the threads of one process to the host.
//!
//! The region is a pool of chunks, and not a ring for each thread. One busy thread can so use all
//! of it, and a thousand quiet ones cost a chunk each. Nobody ever waits: a writer that finds no
//! free chunk drops its event.
//!
//! A chunk goes through four steps. In each, a release on one side pairs with an acquire on the
//! other:
//!
//! 1. **Taken.** A writer sets the chunk's bit in the header's bitmap. That acquires what step 4
//!    released, so the reader has finished with the old contents.
//! 2. **Published.** The writer fills in the chunk's header, and stores its `sequence` last. The
//!    reader ignores a chunk whose sequence is 0, so it never sees the previous owner's header.
//! 3. **Filled.** After each message the writer stores the new length in `committed`. The reader
//!    reads only that far, so it sees whole messages even if the app is killed while writing one.
//! 4. **Freed.** When the writer has closed the chunk and the reader has copied it, the reader
//!    zeroes its sequence and then clears its bit.
//!
//! A stray pointer in the app can overwrite any of this. The reader therefore keeps its own record
//! of the chunks that it holds, copies messages out before it parses them, and bounds every length.

pub mod commands;
mod inbox;
pub mod loss;
pub mod memory;
pub mod reader;
pub mod region;
pub mod texts;
pub mod writer;
