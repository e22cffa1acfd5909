//! The driver and runtime functions of every supported version, and their parameters.
//!
//! A function is keyed by domain and callback id, which NVIDIA has never renumbered.

mod parameters;
mod types;

use std::ffi::c_void;
use std::sync::{LazyLock, OnceLock};

pub use parameters::MAX_CAPTURE;
use parameters::Parameters;
pub use types::Value;
pub(crate) use types::enumerators;

const TABLE: &str = include_str!("../../tables/functions.txt");

/// Numbered as CUPTI's callback domains.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Domain {
    Driver = 1,
    Runtime = 2,
}

/// What a function gives the GPU, numbered as the schema's `WorkType`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    Kernel = 0,
    Copy = 1,
    Memset = 2,
    Graph = 3,
    Other = 4,
}

#[derive(Debug)]
pub struct Function {
    pub domain: Domain,
    pub id: u32,
    /// Without version or per-thread suffix: `cuMemcpyHtoD`.
    pub name: &'static str,
    /// As CUPTI's id names it: `cuMemcpyHtoD_v2_ptds`.
    pub symbol: &'static str,
    pub work: Option<Work>,
    /// Whether a null stream means the thread's own default stream.
    pub per_thread_stream: bool,
    returns_status: bool,
    /// Its lines of the table, parsed at first use.
    text: &'static str,
    parameters: OnceLock<Parameters>,
}

/// Every function, in order of domain and id.
pub fn functions() -> &'static [Function] {
    static FUNCTIONS: LazyLock<Vec<Function>> =
        LazyLock::new(|| entries(TABLE).filter_map(Function::parse).collect());
    &FUNCTIONS
}

pub fn function(domain: Domain, id: u32) -> Option<&'static Function> {
    let all = functions();
    let index = all.binary_search_by_key(&(domain, id), |function| (function.domain, function.id));
    Some(&all[index.ok()?])
}

/// Returns the name of a `CUresult`, such as `CUDA_ERROR_NO_DEVICE`.
pub fn driver_error_name(code: u32) -> Option<&'static str> {
    types::enumerator("cudaError_enum", code.into())
}

/// A table's entries, which blank lines separate, as heading and body. The first is the legend.
fn entries(table: &'static str) -> impl Iterator<Item = (&'static str, &'static str)> {
    table
        .split("\n\n")
        .skip(1)
        .map(|entry| entry.split_once('\n').unwrap_or((entry, "")))
}

impl Domain {
    pub fn of(callback_domain: u32) -> Option<Domain> {
        [Domain::Driver, Domain::Runtime]
            .into_iter()
            .find(|&domain| domain as u32 == callback_domain)
    }
}

impl Function {
    /// Reads an entry whose heading is `DOMAIN ID NAME SYMBOL WORK RETURNS`.
    fn parse((heading, text): (&'static str, &'static str)) -> Option<Function> {
        let mut words = heading.split(' ');
        let domain = match words.next()? {
            "driver" => Domain::Driver,
            _ => Domain::Runtime,
        };
        let id = words.next()?.parse().ok()?;
        let name = words.next()?;
        let symbol = words.next()?;
        let work = match words.next()? {
            "kernel" => Some(Work::Kernel),
            "copy" => Some(Work::Copy),
            "memset" => Some(Work::Memset),
            "graph" => Some(Work::Graph),
            "other" => Some(Work::Other),
            _ => None,
        };
        let returns_status = words.next()? == "status";
        // The suffix is `_ptds` or `_ptsz`.
        let per_thread_stream = symbol.contains("_pt");
        Some(Function {
            domain,
            id,
            name,
            symbol,
            work,
            per_thread_stream,
            returns_status,
            text,
            parameters: OnceLock::new(),
        })
    }

    fn parameters(&self) -> &Parameters {
        self.parameters.get_or_init(|| Parameters::parse(self.text))
    }

    /// Where a parameter lies in `functionParams`. Members of one passed by value are dotted:
    /// `gridDim.x`.
    pub fn parameter(&self, name: &str) -> Option<crate::Field> {
        self.parameters().field(name)
    }

    /// The error code, for a function that returns one.
    ///
    /// # Safety
    /// `return_value` is null, or what CUPTI gave this function's exit callback, which is still
    /// running.
    pub unsafe fn result(&self, return_value: *const c_void) -> Option<u32> {
        if !self.returns_status || return_value.is_null() {
            return None;
        }
        // SAFETY: CUresult and cudaError_t are both 32 bits.
        Some(unsafe { return_value.cast::<u32>().read() })
    }

    /// Appends the arguments, and the strings and structs that they point to, for
    /// [`decode_inputs`](Self::decode_inputs).
    ///
    /// # Safety
    /// `arguments` is null, or what CUPTI gave this function's callback, which is still running.
    pub unsafe fn capture_inputs(&self, arguments: *const c_void, out: &mut Vec<u8>) {
        // SAFETY: the caller's promise is the same.
        unsafe { self.parameters().capture_inputs(arguments.cast(), out) }
    }

    /// Appends what the call wrote through its arguments, for
    /// [`decode_outputs`](Self::decode_outputs).
    ///
    /// # Safety
    /// As for [`capture_inputs`](Self::capture_inputs), at exit, and only where the call returned
    /// success.
    pub unsafe fn capture_outputs(&self, arguments: *const c_void, out: &mut Vec<u8>) {
        // SAFETY: the caller's promise is the same.
        unsafe { self.parameters().capture_outputs(arguments.cast(), out) }
    }

    /// Gives each captured input by name. Damaged bytes end the list early.
    pub fn decode_inputs(&self, captured: &[u8], mut each: impl FnMut(&str, Value)) {
        self.parameters().decode_inputs(captured, &mut each);
    }

    /// Gives each captured output under its parameter's name. Damaged bytes end the list early.
    pub fn decode_outputs(&self, captured: &[u8], mut each: impl FnMut(&str, Value)) {
        self.parameters().decode_outputs(captured, &mut each);
    }
}
