//! A loaded libcupti, and its tracing functions.

use std::ffi::{CStr, c_char, c_void};
use std::path::{Path, PathBuf};
use std::{fmt, ptr};

use libloading::os::unix::Library;

use crate::api::Domain;
use crate::callback::Callback;
use crate::{ActivityKind, DriverVersion, Version};

pub type BufferRequested =
    unsafe extern "C" fn(buffer: *mut *mut u8, size: *mut usize, max_records: *mut usize);
pub type BufferCompleted = unsafe extern "C" fn(
    context: *mut c_void,
    stream_id: u32,
    buffer: *mut u8,
    size: usize,
    valid_size: usize,
);
type Handle = *mut c_void;

macro_rules! functions {
    ($($name:ident($($argument:ty),*);)*) => {
        /// Each is absent from the versions that don't export it.
        #[allow(non_snake_case)]
        struct Functions {
            $($name: Option<unsafe extern "C" fn($($argument),*) -> u32>,)*
        }

        impl Functions {
            fn of(library: &Library) -> Functions {
                // SAFETY: each type is the one that CUPTI's headers declare for that name.
                unsafe { Functions { $($name: library.get(stringify!($name)).ok().map(|symbol| *symbol),)* } }
            }
        }
    };
}

functions! {
    cuptiGetVersion(*mut u32);
    cuptiGetResultString(u32, *mut *const c_char);
    cuptiSubscribe(*mut Handle, Callback, *mut c_void);
    cuptiEnableCallback(u32, Handle, u32, u32);
    cuptiEnableDomain(u32, Handle, u32);
    cuptiActivityRegisterCallbacks(BufferRequested, BufferCompleted);
    cuptiActivitySetAttribute(u32, *mut usize, *mut c_void);
    cuptiActivityEnable(u32);
    cuptiActivityEnableAndDump(u32);
    cuptiActivityDisable(u32);
    cuptiActivityFlushAll(u32);
    cuptiActivityGetNextRecord(*mut u8, usize, *mut *mut u8);
    cuptiActivityGetNumDroppedRecords(Handle, u32, *mut usize);
    cuptiActivityConfigureUnifiedMemoryCounter(*mut [u32; 4], u32);
    cuptiActivityEnableLatencyTimestamps(u8);
    cuptiActivityEnableLaunchAttributes(u8);
    cuptiActivityEnableDeviceGraph(u8);
    cuptiActivityEnableHWTrace(u8);
    cuptiActivityEnableAllocationSource(u8);
    cuptiActivityEnableAllSyncRecords(u8);
    cuptiActivityEnableCudaEventDeviceTimestamps(u8);
    cuptiActivityEnableDriverApi(u32, u8);
    cuptiActivityEnableRuntimeApi(u32, u8);
    cuptiGetTimestamp(*mut u64);
    cuptiSetThreadIdType(u32);
    cuptiGetContextId(Handle, *mut u32);
    cuptiGetStreamIdEx(Handle, Handle, u8, *mut u32);
    cuptiGetGraphId(Handle, *mut u32);
    cuptiGetGraphExecId(Handle, *mut u32);
    cuptiGetGraphNodeId(Handle, *mut u64);
    cuptiComputeCapabilitySupported(i32, i32, *mut i32);
}

/// Calls a function that may be absent. With `=> out`, returns what it wrote through its last argument.
macro_rules! call {
    ($cupti:expr, $name:ident($($argument:expr),*) => out) => {{
        let mut out = Default::default();
        call!($cupti, $name($($argument,)* &raw mut out)).map(|()| out)
    }};
    ($cupti:expr, $name:ident($($argument:expr),*)) => {
        match $cupti.functions.$name {
            // SAFETY: the library stays loaded, and each caller passes what the header asks for.
            Some(function) => $cupti.check(stringify!($name), unsafe { function($($argument),*) }),
            None => Err(Error::missing(stringify!($name))),
        }
    };
}

/// A libcupti that is loaded for the rest of the process's life.
pub struct Cupti {
    pub(crate) library: &'static Library,
    functions: Functions,
    path: PathBuf,
    version: Version,
    driver_version: Option<DriverVersion>,
}

/// A failed call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Error {
    pub function: &'static str,
    /// The `CUptiResult`; `None` where this version lacks the function.
    pub code: Option<u32>,
    pub(crate) code_name: Option<&'static str>,
}

/// The process's one subscription.
#[derive(Clone, Copy, Debug)]
pub struct Subscriber(usize);

/// Optional tracing features. Most must be set before CUDA has initialised.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Switch {
    LatencyTimestamps,
    LaunchAttributes,
    DeviceGraphs,
    HardwareTrace,
    AllocationSource,
    AllSyncRecords,
    EventDeviceTimestamps,
}

impl Cupti {
    pub(crate) fn new(
        library: Library,
        path: &Path,
        driver_version: Option<DriverVersion>,
    ) -> Result<Cupti, Error> {
        let library = Box::leak(Box::new(library));
        let (functions, path) = (Functions::of(library), path.to_owned());
        let cupti = Cupti {
            library,
            functions,
            path,
            version: Version(0),
            driver_version,
        };
        Ok(Cupti {
            version: Version(call!(cupti, cuptiGetVersion() => out)?),
            ..cupti
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn version(&self) -> Version {
        self.version
    }

    /// What `cuDriverGetVersion` returned; 0 for a library opened without a driver.
    pub fn driver_version(&self) -> u32 {
        self.driver_version.map_or(0, |version| version.0)
    }

    pub(crate) fn check(&self, function: &'static str, code: u32) -> Result<(), Error> {
        if code == 0 {
            return Ok(());
        }
        let mut text = ptr::null();
        // SAFETY: on success the function gives a static C string, and the library is never unloaded.
        let code_name = self
            .functions
            .cuptiGetResultString
            .and_then(|describe| unsafe {
                (describe(code, &mut text) == 0 && !text.is_null())
                    .then(|| CStr::from_ptr(text).to_str().ok())?
            });
        Err(Error {
            function,
            code: Some(code),
            code_name,
        })
    }

    pub fn subscribe(&self, callback: Callback) -> Result<Subscriber, Error> {
        let mut handle = ptr::null_mut();
        call!(
            self,
            cuptiSubscribe(&raw mut handle, callback, ptr::null_mut())
        )?;
        Ok(Subscriber(handle as usize))
    }

    pub fn enable_callback(
        &self,
        subscriber: Subscriber,
        domain: u32,
        id: u32,
        on: bool,
    ) -> Result<(), Error> {
        call!(
            self,
            cuptiEnableCallback(on.into(), subscriber.0 as Handle, domain, id)
        )
    }

    pub fn enable_domain(
        &self,
        subscriber: Subscriber,
        domain: u32,
        on: bool,
    ) -> Result<(), Error> {
        call!(
            self,
            cuptiEnableDomain(on.into(), subscriber.0 as Handle, domain)
        )
    }

    /// Promises that every buffer given to CUPTI is zeroed, which spares the launching thread that work.
    pub fn promise_zeroed_buffers(&self) -> Result<(), Error> {
        const ZEROED_OUT_ACTIVITY_BUFFER: u32 = 5;
        let (mut size, mut on) = (1, 1u8);
        call!(
            self,
            cuptiActivitySetAttribute(
                ZEROED_OUT_ACTIVITY_BUFFER,
                &raw mut size,
                (&raw mut on).cast()
            )
        )
    }

    pub fn register_buffers(
        &self,
        requested: BufferRequested,
        completed: BufferCompleted,
    ) -> Result<(), Error> {
        call!(self, cuptiActivityRegisterCallbacks(requested, completed))
    }

    pub fn enable(&self, kind: ActivityKind) -> Result<(), Error> {
        call!(self, cuptiActivityEnable(kind.0))
    }

    /// Also gives records of the devices, contexts or streams that exist already.
    pub fn enable_and_dump(&self, kind: ActivityKind) -> Result<(), Error> {
        call!(self, cuptiActivityEnableAndDump(kind.0))
    }

    pub fn disable(&self, kind: ActivityKind) -> Result<(), Error> {
        call!(self, cuptiActivityDisable(kind.0))
    }

    /// Completes buffers: all of them if `forced`, else those in which every record is finished.
    pub fn flush(&self, forced: bool) -> Result<(), Error> {
        call!(self, cuptiActivityFlushAll(forced.into()))
    }

    /// How many records found no buffer since the previous call.
    pub fn dropped_records(&self) -> Result<usize, Error> {
        call!(self, cuptiActivityGetNumDroppedRecords(ptr::null_mut(), 0) => out)
    }

    /// The records in the valid part of a completed buffer.
    pub fn records<'a>(&'a self, buffer: &'a [u8]) -> Records<'a> {
        let mut records = Records {
            cupti: self,
            buffer,
            next: ptr::null_mut(),
            error: None,
        };
        records.advance();
        records
    }

    pub fn timestamp(&self) -> Result<u64, Error> {
        call!(self, cuptiGetTimestamp() => out)
    }

    /// Makes records hold `gettid` in place of part of `pthread_self`.
    pub fn use_system_thread_ids(&self) -> Result<(), Error> {
        call!(self, cuptiSetThreadIdType(1))
    }

    pub fn switch(&self, switch: Switch, on: bool) -> Result<(), Error> {
        let on = u8::from(on);
        match switch {
            Switch::LatencyTimestamps => call!(self, cuptiActivityEnableLatencyTimestamps(on)),
            Switch::LaunchAttributes => call!(self, cuptiActivityEnableLaunchAttributes(on)),
            Switch::DeviceGraphs => call!(self, cuptiActivityEnableDeviceGraph(on)),
            Switch::HardwareTrace => call!(self, cuptiActivityEnableHWTrace(on)),
            Switch::AllocationSource => call!(self, cuptiActivityEnableAllocationSource(on)),
            Switch::AllSyncRecords => call!(self, cuptiActivityEnableAllSyncRecords(on)),
            Switch::EventDeviceTimestamps => {
                call!(self, cuptiActivityEnableCudaEventDeviceTimestamps(on))
            }
        }
    }

    /// Turns the `DRIVER` or `RUNTIME` records of one function on or off (CUPTI 12.5).
    pub fn enable_api_activity(&self, domain: Domain, id: u32, on: bool) -> Result<(), Error> {
        match domain {
            Domain::Driver => call!(self, cuptiActivityEnableDriverApi(id, on.into())),
            Domain::Runtime => call!(self, cuptiActivityEnableRuntimeApi(id, on.into())),
        }
    }

    /// Chooses unified-memory counters (1 to 8) on all devices. Call it once the driver has initialised, and before
    /// enabling their kind.
    pub fn configure_unified_memory(&self, counters: &[u32]) -> Result<(), Error> {
        const ALL_DEVICES: u32 = 2;
        let mut configs: Vec<[u32; 4]> = counters
            .iter()
            .map(|&counter| [ALL_DEVICES, counter, 0, 1])
            .collect();
        call!(
            self,
            cuptiActivityConfigureUnifiedMemoryCounter(configs.as_mut_ptr(), configs.len() as u32)
        )
    }

    pub fn supports(&self, (major, minor): (u32, u32)) -> Result<bool, Error> {
        call!(self, cuptiComputeCapabilitySupported(major as i32, minor as i32) => out)
            .map(|yes: i32| yes != 0)
    }
}

/// NVIDIA's numbers for handles, as activity records give them.
///
/// # Safety
/// Each handle is null or alive, as those are that a callback receives.
#[allow(clippy::missing_safety_doc)]
impl Cupti {
    pub unsafe fn context_id(&self, context: Handle) -> Result<u32, Error> {
        call!(self, cuptiGetContextId(context) => out)
    }

    pub unsafe fn stream_id(
        &self,
        context: Handle,
        stream: Handle,
        per_thread: bool,
    ) -> Result<u32, Error> {
        call!(self, cuptiGetStreamIdEx(context, stream, per_thread.into()) => out)
    }

    pub unsafe fn graph_id(&self, graph: Handle) -> Result<u32, Error> {
        call!(self, cuptiGetGraphId(graph) => out)
    }

    pub unsafe fn graph_exec_id(&self, graph_exec: Handle) -> Result<u32, Error> {
        call!(self, cuptiGetGraphExecId(graph_exec) => out)
    }

    pub unsafe fn graph_node_id(&self, node: Handle) -> Result<u64, Error> {
        call!(self, cuptiGetGraphNodeId(node) => out)
    }
}

/// Walks a buffer as CUPTI does, so each record has its true length even in a version newer than the tables.
pub struct Records<'a> {
    cupti: &'a Cupti,
    buffer: &'a [u8],
    /// Null at the end.
    next: *mut u8,
    error: Option<Error>,
}

impl Records<'_> {
    /// Why the walk ended before the buffer did.
    pub fn error(&self) -> Option<Error> {
        self.error
    }

    fn advance(&mut self) {
        const MAX_LIMIT_REACHED: u32 = 12;
        let (start, length) = (self.buffer.as_ptr().cast_mut(), self.buffer.len());
        if length > 0
            && let Err(error) = call!(
                self.cupti,
                cuptiActivityGetNextRecord(start, length, &raw mut self.next)
            )
        {
            self.error = Some(error).filter(|error| error.code != Some(MAX_LIMIT_REACHED));
            self.next = ptr::null_mut();
        }
    }

    fn next_offset(&self) -> Option<usize> {
        (self.next as usize).checked_sub(self.buffer.as_ptr() as usize)
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        let start = self.next_offset()?;
        self.advance();
        self.buffer
            .get(start..self.next_offset().unwrap_or(self.buffer.len()))
            .filter(|record| !record.is_empty())
    }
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
        self.code == Some(39)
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
