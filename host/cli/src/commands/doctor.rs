//! `cuhost doctor`: checks what tracing and plugin builds need, and gives the fix for each problem.

use std::ffi::c_void;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Result;
use cuhost_cupti::metrics::{self, Profiler};
use cuhost_cupti::{
    Candidate, Cupti, Device, Driver, DriverVersion, Origin, Rejection, Search, install_command,
    uuid_text,
};
use cuhost_report::{Stream, plain};
use cuhost_scaffold::{Language, Readiness};
use serde::{Deserialize, Serialize};

use super::metrics::CommonArgs;

#[derive(clap::Args)]
#[command(
    after_help = "Run it in the environment that the app will run in. The exit status is 3 where tracing can't work."
)]
pub struct Args {
    #[command(flatten)]
    common: CommonArgs,

    /// Check this one library, and print the checks as JSON
    #[arg(long, hide = true)]
    probe: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
struct Check {
    subject: String,
    status: Status,
    detail: String,
    fix: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    /// Tracing works, but something else won't.
    Warning,
    Problem,
}

impl Check {
    fn ok(subject: &str, detail: impl ToString) -> Check {
        Check {
            subject: subject.into(),
            status: Status::Ok,
            detail: detail.to_string(),
            fix: None,
        }
    }

    fn warning(subject: &str, detail: impl ToString, fix: Option<String>) -> Check {
        Check {
            status: Status::Warning,
            fix,
            ..Check::ok(subject, detail)
        }
    }

    fn problem(subject: &str, detail: impl ToString, fix: impl ToString) -> Check {
        Check {
            status: Status::Problem,
            fix: Some(fix.to_string()),
            ..Check::ok(subject, detail)
        }
    }

    fn line(&self) -> String {
        let status = ["ok", "warning", "problem"][self.status as usize];
        let fix = self
            .fix
            .as_ref()
            .map_or_else(String::new, |fix| format!("{:21}fix: {}\n", "", plain(fix)));
        format!(
            "{status:9}{:12}{}\n{fix}",
            self.subject,
            plain(&self.detail)
        )
    }
}

pub fn run(args: Args) -> Result<u8> {
    if let Some(path) = args.probe {
        crate::output::print(Stream::Stdout, &serde_json::to_string(&probe(path)?)?)?;
        return Ok(0);
    }
    let mut checks = tracing(&args.common.search());
    checks.extend(Language::ALL.map(toolchain));
    let ready = checks.iter().all(|check| check.status != Status::Problem);
    let verdict = match ready {
        true => "cuhost can trace CUDA programs here.",
        false => {
            "cuhost can't trace GPU work here. NVTX ranges, replays and plugin tests still work."
        }
    };
    let lines: String = checks.iter().map(Check::line).collect();
    args.common.print(
        &format!("{lines}\n{verdict}\n"),
        &serde_json::json!({ "ready": ready, "checks": checks }),
    )?;
    Ok(if ready { 0 } else { crate::CHECK_FAILED })
}

/// The driver, the GPUs and each libcupti. It stops at the first that is missing, as the rest depend on it.
fn tracing(search: &Search) -> Vec<Check> {
    const UPDATE: &str = "install NVIDIA's driver, 525 or later. A container needs it passed in, as by `docker run --gpus all`";
    let driver = match Driver::load() {
        Ok(driver) if driver.version.major() >= 12 => driver,
        Ok(old) => {
            return vec![Check::problem(
                "driver",
                format!("supports only CUDA {}", old.version),
                UPDATE,
            )];
        }
        Err(error) => return vec![Check::problem("driver", error, UPDATE)],
    };
    let mut checks = vec![Check::ok(
        "driver",
        format!("supports CUDA {}", driver.version),
    )];
    let advice =
        "check that `nvidia-smi` lists a GPU, and that CUDA_VISIBLE_DEVICES doesn't hide it";
    match driver.devices() {
        Err(error) => checks.push(Check::problem("GPU", error, advice)),
        Ok(devices) if devices.is_empty() => {
            checks.push(Check::problem("GPU", "the driver sees none", advice))
        }
        Ok(devices) => checks.extend(
            devices
                .iter()
                .map(gpu)
                .chain(libraries(search, driver.version)),
        ),
    }
    checks
}

fn gpu(
    Device {
        ordinal,
        name,
        uuid,
        compute_capability: (major, minor),
    }: &Device,
) -> Check {
    Check::ok(
        "GPU",
        format!(
            "{ordinal}: {name}, compute capability {major}.{minor}, {}",
            uuid_text(uuid)
        ),
    )
}

fn libraries(search: &Search, driver: DriverVersion) -> Vec<Check> {
    let (mut checks, mut counters) = (Vec::new(), Vec::new());
    for Candidate { path, origin } in search.candidates() {
        let mut found = probe_apart(&path);
        let Some(mut library) = (!found.is_empty()).then(|| found.remove(0)) else {
            continue;
        };
        let first = library.status == Status::Ok
            && checks
                .iter()
                .all(|check: &Check| check.status != Status::Ok);
        let choice = if first {
            "; used unless the app has its own"
        } else {
            ""
        };
        library.detail = format!("{} ({origin}): {}{choice}", path.display(), library.detail);
        checks.push(library);
        counters.append(&mut found);
    }
    if checks.iter().all(|check| check.status != Status::Ok) {
        let detail = if checks.is_empty() {
            "none was found"
        } else {
            "none fits"
        };
        checks.push(Check::problem(
            "libcupti",
            detail,
            format!("{}, or pass --cupti PATH", install_command(driver)),
        ));
    }
    // The sampler takes the first library that can sample.
    counters.sort_by_key(|check| check.status != Status::Ok);
    checks.extend(counters.into_iter().next());
    checks
}

/// A process takes one CUPTI subscription, and a library that doesn't fit may crash, so each gets a process of its own.
fn probe_apart(library: &Path) -> Vec<Check> {
    let output = std::env::current_exe().and_then(|cuhost| {
        Command::new(cuhost)
            .args(["doctor", "--probe"])
            .arg(library)
            .stdin(Stdio::null())
            .output()
    });
    let failure = |cause: String| {
        vec![Check::warning(
            "libcupti",
            format!("checking it failed ({cause})"),
            None,
        )]
    };
    match output {
        Ok(output) => serde_json::from_slice(&output.stdout)
            .unwrap_or_else(|_| failure(output.status.to_string())),
        Err(error) => failure(error.to_string()),
    }
}

/// Whether a library can trace every GPU; and if so, whether it can read their counters.
fn probe(path: PathBuf) -> Result<Vec<Check>> {
    unsafe extern "C" fn ignore(_: *mut c_void, _: u32, _: u32, _: *const c_void) {}
    let driver = Driver::load()?;
    let devices = driver.devices()?;
    let subscribed = Cupti::open(
        &Candidate {
            path: path.clone(),
            origin: Origin::Explicit,
        },
        Some(driver.version),
    )
    .and_then(|cupti| match cupti.subscribe(ignore) {
        Ok(_) => Ok(cupti),
        Err(error) => Err(Rejection::Refused {
            version: cupti.version(),
            error,
        }),
    });
    let cupti = match subscribed {
        Ok(cupti) => cupti,
        Err(rejection) => return Ok(vec![Check::warning("libcupti", rejection, None)]),
    };
    let version = cupti.version();
    if let Some(device) = devices
        .iter()
        .find(|device| cupti.supports(device.compute_capability) == Ok(false))
    {
        return Ok(vec![Check::warning(
            "libcupti",
            format!("CUPTI {version} doesn't support {}", device.name),
            None,
        )]);
    }
    let fits = version
        .warning()
        .unwrap_or_else(|| format!("CUPTI {version} fits"));
    Ok(vec![
        Check::ok("libcupti", fits),
        counters(path, &devices, driver.version),
    ])
}

fn counters(library: PathBuf, devices: &[Device], driver: DriverVersion) -> Check {
    let profiler = Profiler::load(&Search {
        explicit: Some(library),
        cuhost: None,
    });
    match profiler.and_then(|profiler| {
        devices
            .iter()
            .try_for_each(|device| profiler.check_access(device))
    }) {
        Ok(()) => Check::ok("counters", "hardware metrics can be sampled"),
        Err(metrics::Error::Load(_)) => {
            let detail = "no libcupti here can sample hardware metrics, which takes 12.6 or later";
            Check::warning("counters", detail, Some(install_command(driver).into()))
        }
        Err(error @ metrics::Error::NoPermission) => {
            let text = error.to_string();
            let cause = text
                .trim_end_matches(metrics::PERMISSION_REMEDY)
                .trim_end_matches(". ");
            Check::warning("counters", cause, Some(metrics::PERMISSION_REMEDY.into()))
        }
        Err(error) => Check::warning("counters", error, None),
    }
}

fn toolchain(language: Language) -> Check {
    let subject = language.to_string();
    match cuhost_scaffold::check(language) {
        Readiness::Ready(tools) => Check::ok(&subject, format!("plugins build with {tools}")),
        Readiness::WillDownload(tool) => Check::ok(
            &subject,
            format!("the first `cuhost plugin build` downloads {tool}"),
        ),
        Readiness::Missing(fix) => Check::warning(
            &subject,
            "plugins in this language can't be built",
            Some(fix),
        ),
    }
}
