//! A failed call to CUPTI.

use std::fmt;

/// The values of `CUptiResult` that cuhost tells apart.
pub(crate) mod code {
    pub const INVALID_DEVICE: u32 = 2;
    pub const OUT_OF_MEMORY: u32 = 8;
    pub const MAX_LIMIT_REACHED: u32 = 12;
    pub const NOT_INITIALIZED: u32 = 15;
    pub const HARDWARE_BUSY: u32 = 26;
    pub const INSUFFICIENT_PRIVILEGES: u32 = 35;
    pub const MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED: u32 = 39;
    pub const VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES: u32 = 40;
}

/// A failed call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Error {
    pub function: &'static str,
    /// The `CUptiResult`; `None` where this version lacks the function.
    pub code: Option<u32>,
    pub(crate) code_name: Option<&'static str>,
}

impl Error {
    pub(crate) fn missing(function: &'static str) -> Error {
        Error {
            function,
            code: None,
            code_name: None,
        }
    }

    /// Whether another tool holds the process's subscription.
    pub fn is_subscribed_already(&self) -> bool {
        self.code == Some(code::MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.code, self.code_name) {
            (None, _) => write!(f, "this CUPTI lacks {}", self.function),
            (Some(code), Some(name)) => write!(f, "{} failed with {name} ({code})", self.function),
            (Some(code), None) => write!(f, "{} failed with error {code}", self.function),
        }
    }
}

impl std::error::Error for Error {}
