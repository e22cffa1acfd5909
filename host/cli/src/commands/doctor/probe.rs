//! Tries one libcupti.
//!
//! A process takes one CUPTI subscription, and a library that doesn't fit may crash. So each is
//! tried by a cuhost of its own, which answers in JSON.

use std::ffi::c_void;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use cuhost_cupti::metrics::{self, Profiler};
use cuhost_cupti::{
    Candidate, Cupti, Device, Driver, DriverVersion, Origin, Rejection, Search, install_command,
};
use serde::{Deserialize, Serialize};

use super::check::Check;

#[derive(Serialize, Deserialize)]
pub struct Probed {
    /// Whether the library can trace every GPU.
    pub tracing: Check,
    /// If so, whether it can read their counters.
    pub counters: Option<Check>,
}

impl Probed {
    fn unfit(why: impl ToString) -> Probed {
        Probed {
            tracing: Check::warning("libcupti", why),
            counters: None,
        }
    }
}

pub fn in_a_new_process(library: &Path) -> Probed {
    ask_a_new_process(library)
        .unwrap_or_else(|cause| Probed::unfit(format!("checking it failed ({cause})")))
}

fn ask_a_new_process(library: &Path) -> Result<Probed> {
    let output = Command::new(std::env::current_exe()?)
        .args(["doctor", "--probe"])
        .arg(library)
        .stdin(Stdio::null())
        .output()?;
    serde_json::from_slice(&output.stdout).context(output.status)
}

pub fn in_this_process(library: PathBuf) -> Result<Probed> {
    let driver = Driver::load()?;
    let devices = driver.devices()?;
    let cupti = match subscribe(&library, driver.version) {
        Ok(cupti) => cupti,
        Err(rejection) => return Ok(Probed::unfit(rejection)),
    };
    let version = cupti.version();
    for device in &devices {
        if cupti.supports(device.compute_capability) == Ok(false) {
            return Ok(Probed::unfit(format!(
                "CUPTI {version} doesn't support {}",
                device.name
            )));
        }
    }
    let detail = version
        .warning()
        .unwrap_or_else(|| format!("CUPTI {version} fits"));
    Ok(Probed {
        tracing: Check::ok("libcupti", detail),
        counters: Some(check_counters(library, &devices, driver.version)),
    })
}

fn subscribe(library: &Path, driver: DriverVersion) -> Result<Cupti, Rejection> {
    unsafe extern "C" fn ignore(_: *mut c_void, _: u32, _: u32, _: *const c_void) {}

    let candidate = Candidate {
        path: library.into(),
        origin: Origin::Explicit,
    };
    let cupti = Cupti::open(&candidate, Some(driver))?;
    match cupti.subscribe(ignore) {
        Ok(_) => Ok(cupti),
        Err(error) => Err(Rejection::Refused {
            version: cupti.version(),
            error,
        }),
    }
}

fn check_counters(library: PathBuf, devices: &[Device], driver: DriverVersion) -> Check {
    match access_counters(library, devices) {
        Ok(()) => Check::ok("counters", "hardware metrics can be sampled"),
        Err(metrics::Error::Load(_)) => {
            let detail = "no libcupti here can sample hardware metrics, which takes 12.6 or later";
            Check::warning("counters", detail).with_fix(install_command(driver))
        }
        Err(error @ metrics::Error::NoPermission) => {
            // The error's text ends with its remedy, which gets a line of its own here.
            let text = error.to_string();
            let cause = text
                .trim_end_matches(metrics::PERMISSION_REMEDY)
                .trim_end_matches(". ");
            Check::warning("counters", cause).with_fix(metrics::PERMISSION_REMEDY)
        }
        Err(error) => Check::warning("counters", error),
    }
}

fn access_counters(library: PathBuf, devices: &[Device]) -> Result<(), metrics::Error> {
    let profiler = Profiler::load(&Search {
        explicit: Some(library),
        cuhost: None,
    })?;
    for device in devices {
        profiler.check_access(device)?;
    }
    Ok(())
}
