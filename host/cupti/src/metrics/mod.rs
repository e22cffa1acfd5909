//! Hardware counters: a chip's metrics (Profiler Host), and sampling them at an interval (PM Sampling).
//!
//! This runs in the cuhost process, never in the app. Counters belong to the GPU, so they cover every process on it.

mod calls;
mod catalog;
mod sampler;

use std::ffi::{CString, c_char};
use std::fs;

pub use catalog::{Catalog, Metric, MetricType};
use libloading::os::unix::Library;
pub use sampler::{MAX_INTERVAL, MIN_INTERVAL, Sample, Sampler, Samples};

use crate::{Candidate, Cupti, Device, Driver, DriverError, LoadError, Search};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("hardware metrics need CUPTI 12.6 or later, with its libnvperf_host.so: {0}")]
    Load(#[from] LoadError),
    #[error(
        "there is no NVIDIA driver, and no libcupti that works without one (12.6 to 13.1). Install one with \
         `pip install 'nvidia-cuda-cupti<13.2'`, or name one with --cupti PATH"
    )]
    NoOfflineLibrary,
    #[error(transparent)]
    Driver(#[from] DriverError),
    #[error(
        "cuhost can't see the GPU {0}, so it can't read its counters. Check CUDA_VISIBLE_DEVICES"
    )]
    NoSuchDevice(String),
    #[error("CUPTI knows no chip named {chip} whose counters can be sampled. It knows {}", .known.join(", "))]
    NoSuchChip { chip: String, known: Vec<String> },
    #[error("{chip} has no metric named {name}{}", if .suffix.is_empty() { ". `cuhost metrics` lists them".into() } else { format!(": add a suffix, such as {name}{}", .suffix) })]
    NoSuchMetric {
        chip: String,
        name: String,
        suffix: String,
    },
    #[error(
        "these metrics need {passes} passes on {chip}, and sampling has only one: {}. Choose fewer; \
         `cuhost metrics NAME...` counts the passes of a set", .names.join(", ")
    )]
    TooManyPasses {
        chip: String,
        passes: usize,
        names: Vec<String>,
    },
    #[error("the sampling interval must be between {MIN_INTERVAL:?} and {MAX_INTERVAL:?}")]
    Interval,
    #[error(
        "this user may not read the GPU's performance counters{}. {PERMISSION_REMEDY}",
        setting()
    )]
    NoPermission,
    #[error(
        "another tool is using the GPU's performance counters, such as DCGM, Nsight or another cuhost ({0})"
    )]
    Busy(crate::Error),
    #[error("the GPU's counters can't be sampled: {0}")]
    Cupti(crate::Error),
}

pub const PERMISSION_REMEDY: &str = "Run as root (in a container, with --cap-add SYS_ADMIN), or allow everyone with \
    `echo 'options nvidia NVreg_RestrictProfilingToAdminUsers=0' | sudo tee /etc/modprobe.d/nvidia-profiling.conf` \
    and reboot";

/// The driver's setting, where it can be read.
fn setting() -> String {
    let parameters = fs::read_to_string("/proc/driver/nvidia/params").unwrap_or_default();
    let line = parameters
        .lines()
        .find(|line| line.starts_with("RmProfilingAdminOnly"));
    line.map_or_else(String::new, |line| {
        format!(" (/proc/driver/nvidia/params has {line})")
    })
}

impl From<crate::Error> for Error {
    fn from(error: crate::Error) -> Error {
        match error.code {
            Some(35 | 40) => Error::NoPermission,
            Some(26 | 39) => Error::Busy(error),
            _ => Error::Cupti(error),
        }
    }
}

/// A libcupti that has the profiling functions.
pub struct Profiler {
    cupti: Cupti,
    driver: Option<Driver>,
}

impl Profiler {
    /// Loads a library for the GPUs of this machine.
    pub fn load(search: &Search) -> Result<Profiler, Error> {
        let driver = Driver::load()?;
        driver.devices()?;
        let (cupti, ()) = Cupti::find(search, prepare)?;
        cupti.profile("cuptiProfilerInitialize", &mut calls::Initialize::default())?;
        Ok(Profiler {
            cupti,
            driver: Some(driver),
        })
    }

    /// Loads a library for listing metrics, on a machine that may have no GPU.
    pub fn load_for_listing(search: &Search) -> Result<Profiler, Error> {
        if Driver::load().and_then(|driver| driver.devices()).is_ok() {
            return Profiler::load(search);
        }
        let usable = |candidate: Candidate| {
            Cupti::open(&candidate, None)
                .ok()
                .filter(|cupti| prepare(cupti).is_ok())
        };
        Ok(Profiler {
            cupti: search
                .candidates()
                .find_map(usable)
                .ok_or(Error::NoOfflineLibrary)?,
            driver: None,
        })
    }

    pub fn cupti(&self) -> &Cupti {
        &self.cupti
    }

    /// This machine's GPUs; none where the library was loaded without a driver.
    pub fn devices(&self) -> Result<Vec<Device>, Error> {
        Ok(self
            .driver
            .map_or(Ok(Vec::new()), |driver| driver.devices())?)
    }

    /// The name of a GPU's chip, such as `GH100`.
    pub fn chip_of(&self, device: &Device) -> Result<String, Error> {
        let mut call = calls::ChipName {
            device: device.ordinal as usize,
            ..Default::default()
        };
        self.cupti.profile("cuptiDeviceGetChipName", &mut call)?;
        // SAFETY: the call succeeded, so the name is a C string.
        Ok(unsafe { calls::text(call.name) })
    }

    /// Every chip that the library knows.
    pub fn chips(&self) -> Result<Vec<String>, Error> {
        let mut call = calls::SupportedChips::default();
        self.cupti
            .profile("cuptiProfilerHostGetSupportedChips", &mut call)?;
        // SAFETY: the call succeeded, so these are that many C strings.
        Ok(unsafe { calls::texts(call.names, call.count) })
    }

    /// Fails where this user may not read a GPU's counters.
    pub fn check_access(&self, device: &Device) -> Result<(), Error> {
        self.counter_availability(device).map(drop)
    }

    /// Which counters the GPU really has, in CUPTI's own format.
    fn counter_availability(&self, device: &Device) -> Result<Vec<u8>, Error> {
        const FUNCTION: &str = "cuptiPmSamplingGetCounterAvailability";
        let mut call = calls::Availability {
            device: device.ordinal as usize,
            ..Default::default()
        };
        self.cupti.profile(FUNCTION, &mut call)?;
        let mut image = vec![0; call.size];
        call.image = image.as_mut_ptr();
        self.cupti.profile(FUNCTION, &mut call)?;
        Ok(image)
    }
}

/// Checks that a library can sample, and loads the sibling that it needs. Left to itself it takes any that the loader
/// finds, and crashes with one from another release.
fn prepare(cupti: &Cupti) -> Result<(), crate::Error> {
    cupti.profiling_function("cuptiPmSamplingEnable")?;
    let real_path = fs::canonicalize(cupti.path()).unwrap_or_else(|_| cupti.path().to_owned());
    // SAFETY: its initialisers have no preconditions.
    let sibling = unsafe { Library::new(real_path.with_file_name("libnvperf_host.so")) };
    sibling
        .map(std::mem::forget)
        .map_err(|_| crate::Error::missing("a libnvperf_host.so beside it"))
}

/// Names as an array of C strings.
struct NameList {
    pointers: Vec<*const c_char>,
    _texts: Vec<CString>,
}

impl NameList {
    fn of(names: &[String]) -> NameList {
        let texts: Vec<_> = names.iter().map(|name| c_name(name)).collect();
        NameList {
            pointers: texts.iter().map(|text| text.as_ptr()).collect(),
            _texts: texts,
        }
    }
}

/// A name with a NUL in it names nothing, like an empty one.
fn c_name(name: &str) -> CString {
    CString::new(name).unwrap_or_default()
}

#[test]
fn refused_counters_name_the_remedy() {
    let refusal = crate::Error {
        function: "cuptiPmSamplingEnable",
        code: Some(35),
        code_name: None,
    };
    let message = Error::from(refusal).to_string();
    assert!(
        message.contains("may not read")
            && message.contains("NVreg_RestrictProfilingToAdminUsers=0"),
        "{message}"
    );
}
