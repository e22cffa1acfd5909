//! `cuhost doctor`: checks what tracing and plugin builds need, and gives the fix for each problem.

mod check;
mod probe;

use std::path::PathBuf;

use anyhow::Result;
use cuhost_cupti::{Candidate, Device, Driver, DriverVersion, Search, install_command, uuid_text};
use cuhost_scaffold::{Language, Readiness};
use serde_json::json;

use crate::flags::cupti::CuptiFlags;
use crate::terminal::Stream;
use crate::{exit_status, output};
use check::{Check, Status};

const DRIVER_FIX: &str = "install NVIDIA's driver, 525 or later. \
    A container needs it passed in, as by `docker run --gpus all`";
const GPU_FIX: &str =
    "check that `nvidia-smi` lists a GPU, and that CUDA_VISIBLE_DEVICES doesn't hide it";

#[derive(clap::Args)]
#[command(after_help = "Run it in the environment that the app will run in. \
    The exit status is 3 where tracing can't work.")]
pub struct Args {
    #[command(flatten)]
    cupti: CuptiFlags,

    /// Check this one library, and print the checks as JSON
    #[arg(long, hide = true)]
    probe: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<u8> {
    if let Some(library) = args.probe {
        let probed = probe::in_this_process(library)?;
        output::print(Stream::Stdout, &serde_json::to_string(&probed)?)?;
        return Ok(exit_status::SUCCESS);
    }

    let mut checks = check_tracing(&args.cupti.search());
    checks.extend(Language::ALL.map(check_toolchain));
    let is_ready = checks.iter().all(|check| check.status != Status::Problem);
    let verdict = if is_ready {
        "cuhost can trace CUDA programs here."
    } else {
        "cuhost can't trace GPU work here. NVTX ranges, replays and plugin tests still work."
    };
    let lines: String = checks.iter().map(Check::to_string).collect();
    let json = json!({ "ready": is_ready, "checks": checks });
    args.cupti.print(&format!("{lines}\n{verdict}\n"), &json)?;
    Ok(exit_status::of_check(is_ready))
}

/// The driver, the GPUs and each libcupti. The rest depend on the first that is missing, so it
/// stops there.
fn check_tracing(search: &Search) -> Vec<Check> {
    let driver = match Driver::load() {
        Ok(driver) => driver,
        Err(error) => return vec![Check::problem("driver", error).with_fix(DRIVER_FIX)],
    };
    let version = driver.version;
    if version.major() < 12 {
        let detail = format!("supports only CUDA {version}");
        return vec![Check::problem("driver", detail).with_fix(DRIVER_FIX)];
    }

    let mut checks = vec![Check::ok("driver", format!("supports CUDA {version}"))];
    match driver.devices() {
        Err(error) => checks.push(Check::problem("GPU", error).with_fix(GPU_FIX)),
        Ok(devices) if devices.is_empty() => {
            checks.push(Check::problem("GPU", "the driver sees none").with_fix(GPU_FIX));
        }
        Ok(devices) => {
            checks.extend(devices.iter().map(describe_gpu));
            checks.extend(check_libraries(search, version));
        }
    }
    checks
}

fn describe_gpu(device: &Device) -> Check {
    let Device { ordinal, name, .. } = device;
    let (major, minor) = device.compute_capability;
    let uuid = uuid_text(&device.uuid);
    Check::ok(
        "GPU",
        format!("{ordinal}: {name}, compute capability {major}.{minor}, {uuid}"),
    )
}

fn check_libraries(search: &Search, driver: DriverVersion) -> Vec<Check> {
    let mut checks: Vec<Check> = Vec::new();
    let mut counters = Vec::new();
    for Candidate { path, origin } in search.candidates() {
        let probed = probe::in_a_new_process(&path);
        let mut library = probed.tracing;
        library.detail = format!("{} ({origin}): {}", path.display(), library.detail);
        let is_first_to_fit = library.is_ok() && !checks.iter().any(Check::is_ok);
        if is_first_to_fit {
            library.detail += "; used unless the app has its own";
        }
        checks.push(library);
        counters.extend(probed.counters);
    }

    if !checks.iter().any(Check::is_ok) {
        let detail = if checks.is_empty() {
            "none was found"
        } else {
            "none fits"
        };
        let fix = format!("{}, or pass --cupti PATH", install_command(driver));
        checks.push(Check::problem("libcupti", detail).with_fix(fix));
    }
    // The sampler takes the first library that can sample.
    checks.extend(counters.into_iter().min_by_key(|check| !check.is_ok()));
    checks
}

fn check_toolchain(language: Language) -> Check {
    let subject = language.to_string();
    match cuhost_scaffold::check(language) {
        Readiness::Ready(tools) => Check::ok(&subject, format!("plugins build with {tools}")),
        Readiness::WillDownload(tool) => Check::ok(
            &subject,
            format!("the first `cuhost plugin build` downloads {tool}"),
        ),
        Readiness::Missing(fix) => {
            Check::warning(&subject, "plugins in this language can't be built").with_fix(fix)
        }
    }
}
