//! Gives CUPTI back the small blocks that it has freed, so that it stops churning the app's heap.
//!
//! For each launch CUPTI allocates a few blocks on the launching thread, and it frees them much later on its own. With
//! glibc's allocator it so takes the blocks that the app had in its cache, and leaves the app's thread to merge thousands
//! that are cold. That is about a tenth of what tracing costs.
//!
//! In a virtual machine, finding a block's page costs more than reading the block. So the first blocks are made side by
//! side, and they are given out in the order of their addresses.
//!
//! Every block still comes from `malloc`. So any code may free or resize one, and recycling can begin at any moment.

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use cuhost_wire::prefetch_to_write;

use crate::ffi::guarded;
use crate::hooks::image::{self, PinnedImage};
use crate::process::thread;

/// The usable bytes of glibc's three smallest blocks. An index into this is a *class*.
const SIZES: [usize; 3] = [24, 40, 56];

/// A thread takes this many blocks at once.
const BATCH: usize = 128;

/// A thread that has freed this many of one class sorts them, and hands them over.
const MAX_OWN: usize = 2048;

/// How many of each class are made at the start. That covers two flush periods at 40,000 launches a second.
const STOCK: usize = 8192;

/// Past this many of one class, blocks are really freed. A busy app's flush period needs about as many.
const MAX_SHARED: usize = 1 << 17;

/// How many blocks ahead of its use one is fetched from the core that freed it.
const PREFETCH_DISTANCE: usize = 3;

/// The blocks on their way from the threads that free to those that allocate. A fork may leave this locked, and a
/// launch must not sleep, so nobody waits for it.
static SHARED: Mutex<[Vec<Block>; SIZES.len()]> = Mutex::new([const { Vec::new() }; _]);

/// Stays false under another allocator, where a stock would never be used.
static HAS_BEGUN: AtomicBool = AtomicBool::new(false);

/// Memory from `malloc` that nobody uses.
struct Block(NonNull<c_void>);

// SAFETY: any thread may use or free such memory.
unsafe impl Send for Block {}

impl Block {
    /// There are fewer than `count` if memory runs out.
    fn make(class: usize, count: usize) -> impl Iterator<Item = Block> {
        // SAFETY: `malloc` has no preconditions.
        let new_block = move |_| NonNull::new(unsafe { libc::malloc(SIZES[class]) }).map(Block);
        (0..count).map_while(new_block)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: it is from `malloc`, and this is its only owner.
        unsafe { libc::free(self.0.as_ptr()) };
    }
}

/// One thread's blocks, by class.
#[derive(Default)]
pub struct SpareBlocks([Vec<Block>; SIZES.len()]);

impl SpareBlocks {
    #[inline]
    fn take(&mut self, class: usize) -> Option<Block> {
        if self.0[class].is_empty() {
            self.refill(class);
        }
        let own = &mut self.0[class];
        if let Some(later) = own.iter().nth_back(PREFETCH_DISTANCE) {
            prefetch_to_write(later.0.as_ptr());
        }
        own.pop()
    }

    #[inline]
    fn give(&mut self, class: usize, block: Block) {
        self.0[class].push(block);
        if self.0[class].len() > MAX_OWN {
            self.hand_over(class);
        }
    }

    #[cold]
    fn refill(&mut self, class: usize) {
        let own = &mut self.0[class];
        if let Ok(mut shared) = SHARED.try_lock() {
            let left = shared[class].len().saturating_sub(BATCH);
            own.extend(shared[class].drain(left..));
        }
        if own.is_empty() {
            own.extend(Block::make(class, BATCH));
        }
    }

    /// The blocks that find no room are freed.
    #[cold]
    fn hand_over(&mut self, class: usize) {
        self.0[class].sort_unstable_by_key(|block| block.0);
        let surplus = self.0[class].drain(BATCH..);
        if let Ok(mut shared) = SHARED.try_lock()
            && shared[class].len() < MAX_SHARED
        {
            shared[class].extend(surplus);
        }
    }
}

/// Steps into the calls of each CUPTI that is loaded. Doing so again changes nothing.
pub fn begin() {
    for image in image::loaded() {
        if image.file_name().starts_with(b"libcupti")
            && let Some(image) = image.pin()
        {
            redirect(&image);
        }
    }
}

/// Call this on a thread of the collector's. On one of the app's, `malloc` would fill holes all over the heap.
pub fn stock_up() {
    if !HAS_BEGUN.load(Relaxed) {
        return;
    }
    for class in 0..SIZES.len() {
        let blocks = Vec::from_iter(Block::make(class, STOCK));
        if let Ok(mut shared) = SHARED.try_lock() {
            shared[class].extend(blocks);
        }
    }
}

pub fn free_spares() {
    let _spares = SHARED
        .try_lock()
        .map(|mut shared| std::mem::take(&mut *shared));
}

/// Does nothing where the process has another allocator, which may have other sizes or be a sanitizer's.
fn redirect(cupti: &PinnedImage) -> Option<()> {
    let imports = cupti.imports();
    let import = |name: &[u8]| imports.iter().find(|import| import.name == name);
    let (malloc, free) = (import(b"malloc")?, import(b"free")?);
    // SAFETY: the handle is open. It searches only CUPTI and what that needs, so it finds libc's function.
    let libcs_malloc = unsafe { libc::dlsym(cupti.handle(), c"malloc".as_ptr()) };
    if malloc.target() != libcs_malloc.addr() {
        return None;
    }
    // SAFETY: each replacement has its function's type, and keeps its promises.
    unsafe {
        cupti.redirect(free, release as *const () as usize);
        cupti.redirect(malloc, allocate as *const () as usize);
    }
    HAS_BEGUN.store(true, Relaxed);
    Some(())
}

extern "C" fn allocate(bytes: usize) -> *mut c_void {
    let spare = guarded(|| {
        let class = SIZES.iter().position(|&size| bytes <= size)?;
        thread::with_spare_blocks(|spares| spares.take(class))?
    });
    match spare {
        Some(block) => ManuallyDrop::new(block).0.as_ptr(),
        // SAFETY: `malloc` has no preconditions.
        None => unsafe { libc::malloc(bytes) },
    }
}

/// # Safety
/// As for `free`.
unsafe extern "C" fn release(address: *mut c_void) {
    let Some(block) = NonNull::new(address).map(Block) else {
        return;
    };
    // SAFETY: the block is in use, and from glibc's allocator.
    let bytes = unsafe { libc::malloc_usable_size(address) };
    // On every other way out, dropping the block frees it.
    if let Some(class) = SIZES.iter().position(|&size| bytes == size) {
        guarded(|| thread::with_spare_blocks(|spares| spares.give(class, block)));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn blocks_that_another_thread_frees_come_back_and_none_is_given_out_twice() {
        const ROUNDS: usize = 200;
        const BLOCKS: usize = 1000;
        let (to_free, in_use) = mpsc::sync_channel::<Vec<(usize, usize)>>(0);
        let freer = std::thread::spawn(move || {
            for (address, bytes) in in_use.into_iter().flatten() {
                let address = std::ptr::with_exposed_provenance_mut::<u8>(address);
                // SAFETY: the block has that many bytes, and is freed once.
                unsafe {
                    let contents = std::slice::from_raw_parts(address, bytes);
                    assert!(contents.iter().all(|&byte| byte == bytes as u8));
                    release(address.cast());
                }
            }
        });

        let mut small_addresses = BTreeSet::new();
        for round in 0..ROUNDS {
            let blocks = (0..BLOCKS).map(|place| {
                let bytes = (place * 7 + round) % 90;
                let address = allocate(bytes);
                // SAFETY: the block has that many bytes.
                unsafe { address.cast::<u8>().write_bytes(bytes as u8, bytes) };
                if bytes <= SIZES[2] {
                    small_addresses.insert(address);
                }
                (address.expose_provenance(), bytes)
            });
            to_free.send(blocks.collect()).unwrap();
        }
        drop(to_free);
        freer.join().unwrap();
        assert!(small_addresses.len() < ROUNDS * BLOCKS / 10);
    }

    #[test]
    fn a_thread_keeps_few_blocks_however_many_it_frees() {
        let mut spares = SpareBlocks::default();
        let blocks = Vec::from_iter((0..3 * MAX_OWN).map_while(|_| spares.take(0)));
        assert_eq!(blocks.len(), 3 * MAX_OWN);
        for block in blocks {
            spares.give(0, block);
            assert!(spares.0[0].len() <= MAX_OWN);
        }
    }
}
