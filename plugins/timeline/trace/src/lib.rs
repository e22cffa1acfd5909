//! Writes events as a Perfetto trace: a [`Reader`] takes them out of batches, and a [`Writer`] streams them to a file.

mod event;
mod lanes;
mod packets;
mod proto;
mod reader;
mod tracks;
mod writer;

use cuhost_sdk::BLOCKING_CALLS;
use cuhost_sdk::prelude::*;

pub use event::{Detail, Event, Origin, Shape, Track};
pub use reader::Reader;
pub use writer::Writer;

/// Subscribes to all that a trace shows, with the API calls that the option `functions` names beyond the blocking ones.
pub fn subscribe(setup: &mut Setup) {
    let kinds = [
        Kind::Kernel,
        Kind::Copy,
        Kind::Memset,
        Kind::GraphTrace,
        Kind::Range,
        Kind::Mark,
        Kind::Allocation,
        Kind::MetricSample,
        Kind::MetricValue,
    ];
    for kind in kinds {
        setup.subscribe_optional(kind);
    }
    let more = setup.list("functions");
    let mut functions = BLOCKING_CALLS.to_vec();
    functions.extend(more.iter().map(String::as_str));
    setup.subscribe_functions(Kind::ApiCall, &functions, false);
}

/// Reads an option that gives the name of an output file, or its start.
pub fn file_name_option(setup: &Setup, option: &str) -> Result<String> {
    let name: String = setup.option(option)?;
    if name.contains('/') {
        let advice = "choose the folder with --output-dir";
        return Err(format!("--opt {option}={name} has a folder part; {advice}").into());
    }
    Ok(name)
}
