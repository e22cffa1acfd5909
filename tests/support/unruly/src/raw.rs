//! Imports that the SDK doesn't offer: WASI, and the WIT without its guard rails.

/// The first folder that the user grants.
const GRANTED: u32 = 3;

#[link(wasm_import_module = "wasi_snapshot_preview1")]
unsafe extern "C" {
    safe fn fd_write(fd: u32, pieces: &[usize; 2], count: u32, written: &mut u32) -> u32;
    safe fn poll_oneoff(
        subscription: &[u64; 6],
        event: &mut [u64; 4],
        count: u32,
        events: &mut u32,
    ) -> u32;
    safe fn clock_time_get(clock: u32, precision: u64, time: &mut u64) -> u32;
    safe fn random_get(bytes: &mut u64, length: u32) -> u32;
    safe fn environ_sizes_get(count: &mut u32, bytes: &mut u32) -> u32;
    safe fn path_open(
        fd: u32,
        lookup: u32,
        path: usize,
        length: usize,
        open: u32,
        rights: u64,
        inherited: u64,
        flags: u32,
        opened: &mut u32,
    ) -> u32;
}

#[link(wasm_import_module = "cuhost:plugin/report@0.1.1")]
unsafe extern "C" {
    #[link_name = "push-null"]
    pub safe fn push_null();
    #[link_name = "set-saving"]
    pub safe fn set_saving(ns: u64);
}

#[link(wasm_import_module = "cuhost:plugin/events@0.1.1")]
unsafe extern "C" {
    #[link_name = "[method]batch.watermark"]
    safe fn watermark(batch: u32) -> u64;
}

pub fn use_old_batch() {
    watermark(1);
}

pub fn print(text: &str) {
    fd_write(1, &[text.as_ptr() as usize, text.len()], 1, &mut 0);
}

/// Waits an hour on the monotonic clock.
pub fn sleep() {
    poll_oneoff(&[0, 0, 1, 3_600_000_000_000, 0, 0], &mut [0; 4], 1, &mut 0);
}

pub fn open(path: &str, create: bool) -> bool {
    let (read, write) = (1 << 1, 1 << 6);
    let rights = if create { write } else { read };
    path_open(
        GRANTED,
        1,
        path.as_ptr() as usize,
        path.len(),
        create.into(),
        rights,
        0,
        0,
        &mut 0,
    ) == 0
}

/// What the plugin can see of the world.
pub fn probe() -> Vec<(&'static str, String)> {
    let (mut now, mut random, mut variables) = (1, 0, 0);
    clock_time_get(0, 0, &mut now);
    random_get(&mut random, 8);
    environ_sizes_get(&mut variables, &mut 0);
    vec![
        ("now", now.to_string()),
        ("random", random.to_string()),
        ("variables", variables.to_string()),
        ("reads", open("note.txt", false).to_string()),
        ("writes", open("new.txt", true).to_string()),
        ("leaves", open("../run.scenario", false).to_string()),
    ]
}
