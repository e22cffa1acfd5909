//! Loads the first libcupti that fits.

use std::fmt;

use libloading::os::unix::{Library, RTLD_LAZY, RTLD_LOCAL};

use crate::driver::loader_message;
use crate::{Candidate, Cupti, Driver, DriverError, DriverVersion, Error, Search, Version, search};

/// Why no libcupti could be used. Its text is the whole story, remedy included.
#[derive(Debug)]
pub enum LoadError {
    Driver(DriverError),
    /// Another tool holds the process's subscription.
    Subscribed,
    NoneFits {
        driver: DriverVersion,
        tried: Vec<(Candidate, Rejection)>,
    },
}

/// Why one library was passed over.
#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    #[error("it can't be loaded: {0}")]
    Unloadable(String),
    #[error("CUPTI {major} is too new for a driver that supports CUDA {driver}")]
    TooNew { major: u32, driver: DriverVersion },
    #[error("it is older than CUPTI 12.0")]
    TooOld,
    #[error("{0}")]
    Broken(Error),
    #[error("CUPTI {version}: {error}{}", hint(.error))]
    Refused { version: Version, error: Error },
}

fn hint(error: &Error) -> &'static str {
    match error.code {
        Some(2) => ", so it doesn't know this GPU",
        Some(15) => ", so it doesn't work with this driver",
        _ => "",
    }
}

/// The command that installs a CUPTI for this driver.
pub fn install_command(driver: DriverVersion) -> &'static str {
    if driver.major() >= 13 {
        "pip install 'nvidia-cuda-cupti==13.*'"
    } else {
        "pip install nvidia-cuda-cupti-cu12"
    }
}

impl Cupti {
    /// Tries each candidate until `accept` succeeds with one. The driver is checked first, since some versions of
    /// CUPTI crash without it.
    pub fn find<T>(
        search: &Search,
        mut accept: impl FnMut(&Cupti) -> Result<T, Error>,
    ) -> Result<(Cupti, T), LoadError> {
        let driver = Driver::load().map_err(LoadError::Driver)?.version;
        let mut tried = Vec::new();
        for candidate in search.candidates() {
            let rejection = match Cupti::open(&candidate, Some(driver)) {
                Err(rejection) => rejection,
                Ok(cupti) => match accept(&cupti) {
                    Ok(value) => return Ok((cupti, value)),
                    Err(error) if error.is_subscribed_already() => {
                        return Err(LoadError::Subscribed);
                    }
                    Err(error) => Rejection::Refused {
                        version: cupti.version(),
                        error,
                    },
                },
            };
            tried.push((candidate, rejection));
        }
        Err(LoadError::NoneFits { driver, tried })
    }

    /// Loads one library. Without a driver, only versions before 13.2 work, and only for listing metrics.
    pub fn open(candidate: &Candidate, driver: Option<DriverVersion>) -> Result<Cupti, Rejection> {
        let fits = |major: u32| match driver {
            _ if major < 12 => Err(Rejection::TooOld),
            Some(driver) if major > driver.major() => Err(Rejection::TooNew { major, driver }),
            _ => Ok(()),
        };
        // A library that is loaded takes its soname for good, so refuse by name where that is possible.
        search::major(&candidate.path).map_or(Ok(()), fits)?;
        // SAFETY: CUPTI's initialisers have no preconditions.
        let library = unsafe { Library::open(Some(&candidate.path), RTLD_LAZY | RTLD_LOCAL) };
        let library = library.map_err(|error| Rejection::Unloadable(loader_message(&error)))?;
        // SAFETY: the symbol is only looked up. It first appeared in 13.2, whose calls crash without a driver.
        if driver.is_none()
            && unsafe { library.get::<*const ()>("cuptiActivityGetStructSize") }.is_ok()
        {
            return Err(Rejection::Unloadable(
                "CUPTI 13.2 and later need an NVIDIA driver".into(),
            ));
        }
        let cupti = Cupti::new(library, &candidate.path, driver).map_err(Rejection::Broken)?;
        fits(cupti.version().release().0)?;
        Ok(cupti)
    }
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            LoadError::Driver(error) => error.fmt(f),
            LoadError::Subscribed => f.write_str(
                "another tool already holds this process's one CUPTI subscription, such as torch.profiler, Nsight or \
                 cuda-gdb. Turn it off, or pass --leave-alone for this program",
            ),
            LoadError::NoneFits { driver, tried } => {
                write!(f, "no usable libcupti for this driver (CUDA {driver}). ")?;
                if tried.is_empty() {
                    f.write_str(
                        "None is loaded, nor in the app's or cuhost's Python or conda environment, LD_LIBRARY_PATH, \
                         CUDA_HOME, /usr/local/cuda*, /opt/cuda or /usr/lib. ",
                    )?;
                }
                for (Candidate { path, origin }, rejection) in tried {
                    write!(f, "Tried {} ({origin}): {rejection}. ", path.display())?;
                }
                write!(f, "Install one with `{}`, or name one with --cupti PATH", install_command(*driver))
            }
        }
    }
}

impl std::error::Error for LoadError {}
