//! Why a live run failed.

use std::ffi::OsString;
use std::{fmt, io};

#[derive(Debug)]
pub enum Error {
    /// The command could not be started.
    Launch { program: OsString, cause: io::Error },
    /// cuhost itself failed.
    Host(anyhow::Error),
}

impl Error {
    /// 127 for a command that isn't found, 126 for one that can't be run, and 125 for the rest.
    pub fn exit_code(&self) -> i32 {
        match self {
            Error::Launch { cause, .. } if cause.kind() == io::ErrorKind::NotFound => 127,
            Error::Launch { .. } => 126,
            Error::Host(_) => 125,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Error::Launch { program, cause } => write!(f, "cannot run {program:?}: {cause}"),
            Error::Host(cause) => write!(f, "{cause:#}"),
        }
    }
}

impl std::error::Error for Error {}

impl From<anyhow::Error> for Error {
    fn from(cause: anyhow::Error) -> Self {
        Error::Host(cause)
    }
}
