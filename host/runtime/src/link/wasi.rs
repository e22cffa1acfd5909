//! WASI with nothing behind it but the user's grants: no network, no real clock, seeded random numbers.

use std::time::Duration;

use anyhow::{Context, anyhow};
use rand::SeedableRng;
use rand::rngs::StdRng;
use wasmtime_wasi::{FsPerms, HostWallClock, WasiCtx};

use super::{Interface, functions};
use crate::Settings;
use crate::failure::refusal;
use crate::log::Log;

/// How far the plugin's clock moves each time it is read.
const CLOCK_STEP_NS: u64 = 1000;

struct StoppedClock;

impl HostWallClock for StoppedClock {
    fn resolution(&self) -> Duration {
        Duration::from_secs(1)
    }

    fn now(&self) -> Duration {
        Duration::ZERO
    }
}

pub(crate) fn context(settings: &Settings, log: &Log) -> anyhow::Result<WasiCtx> {
    let mut wasi = WasiCtx::builder();
    wasi.stdout(log.clone())
        .stderr(log.clone())
        .wall_clock(StoppedClock)
        .allow_blocking_current_thread(true);
    wasi.allow_tcp(false)
        .allow_udp(false)
        .allow_ip_name_lookup(false);
    // Fixed seeds make a plugin's report the same on every replay.
    wasi.secure_random(StdRng::seed_from_u64(1))
        .insecure_random(StdRng::seed_from_u64(2))
        .insecure_random_seed(3);
    for name in &settings.env {
        if let Ok(value) = std::env::var(name) {
            wasi.env(name, value);
        }
    }
    for grant in &settings.dirs {
        let access = if grant.writable {
            FsPerms::ReadWrite
        } else {
            FsPerms::ReadOnly
        };
        let host_path = settings.folder.join(&grant.path);
        wasi.preopened_dir(host_path, grant.path.to_string_lossy(), access)
            .map_err(|error| anyhow!("{error:#}"))
            .with_context(|| format!("--allow-dir {}", grant.path.display()))?;
    }
    Ok(wasi.build())
}

/// A deadline can't interrupt a host call, so waiting on the clock is refused.
pub(super) fn define_clock(interface: &mut Interface) -> wasmtime::Result<()> {
    for wait in ["subscribe-instant", "subscribe-duration"] {
        interface.func_new(wait, |_, _, _, _| {
            Err(refusal("it tried to sleep, which a plugin may not do"))
        })?;
    }
    functions! { interface;
        "resolution" |_| Ok((CLOCK_STEP_NS,));
        "now" |state| {
            state.clock_ns += CLOCK_STEP_NS;
            Ok((state.clock_ns,))
        };
    }
}
