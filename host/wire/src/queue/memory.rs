//! Memory that the host makes, and that one process of the app maps too.
//!
//! It has no name, so nothing is left behind after a crash, and it takes no room in a container's
//! small `/dev/shm`.

use std::io;
use std::os::fd::OwnedFd;

use memmap2::{MmapMut, MmapRaw};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, ftruncate, memfd_create};
use rustix::process::{Resource, getrlimit};

/// What a process needs in order to map the memory.
pub enum SharedMemory {
    File(OwnedFd),
    /// A System V segment. `ulimit -f` counts a file in memory as a file, but not this.
    /// It serves only then, since a process in another IPC namespace can't reach it.
    Segment {
        id: i32,
        /// The host's pid, as the process that maps the segment numbers it.
        creator: u32,
    },
}

impl SharedMemory {
    pub(super) fn create(bytes: usize) -> io::Result<(SharedMemory, MmapRaw)> {
        let largest_file = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
        if bytes as u64 > largest_file {
            return create_segment(bytes);
        }
        let file = memfd_create("cuhost", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        ftruncate(&file, bytes as u64)?;
        // If the app could shrink the file, the host's next read would raise SIGBUS.
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        let map = MmapRaw::map_raw(&file)?;
        Ok((SharedMemory::File(file), map))
    }

    pub(super) fn map(&self) -> io::Result<MmapRaw> {
        match self {
            SharedMemory::File(file) => MmapRaw::map_raw(file),
            SharedMemory::Segment { id, creator } => map_segment(*id, *creator),
        }
    }
}

fn create_segment(bytes: usize) -> io::Result<(SharedMemory, MmapRaw)> {
    const OWNER_ONLY: i32 = 0o600;
    // SAFETY: the call takes no pointer.
    let id = unsafe { libc::shmget(libc::IPC_PRIVATE, bytes, OWNER_ONLY | libc::SHM_NORESERVE) };
    if id < 0 {
        return Err(io::Error::last_os_error());
    }
    let creator = std::process::id();
    let map = map_segment(id, creator);
    // The segment now goes with its last mapping. Until then, Linux still lets it be mapped.
    // SAFETY: this command reads no argument.
    unsafe { libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut()) };
    Ok((SharedMemory::Segment { id, creator }, map?))
}

fn map_segment(id: i32, creator: u32) -> io::Result<MmapRaw> {
    // SAFETY: all zeros is a valid `shmid_ds`.
    let mut segment: libc::shmid_ds = unsafe { std::mem::zeroed() };
    // SAFETY: `segment` is valid to write.
    let status = unsafe { libc::shmctl(id, libc::IPC_STAT, &mut segment) };
    if status != 0 {
        return Err(io::Error::last_os_error());
    }
    // In another IPC namespace, the same id may be that of somebody else's segment.
    if segment.shm_cpid as u32 != creator {
        return Err(io::ErrorKind::NotFound.into());
    }
    // The segment takes the place of this mapping, whose owner then unmaps it as any other.
    let map = MmapRaw::from(MmapMut::map_anon(segment.shm_segsz)?);
    // SAFETY: the addresses belong to `map`, which has the segment's size and is not in use yet.
    let start = unsafe { libc::shmat(id, map.as_ptr().cast(), libc::SHM_REMAP) };
    if start as isize == -1 {
        return Err(io::Error::last_os_error());
    }
    Ok(map)
}
