//! The host's side of a live run: launches the app, accepts its processes, and decodes and joins their events.
//!
//! The calling thread waits for the app, its signals and new connections ([`server`]). A second thread ([`ingest`])
//! polls each process's shared memory, and hands batches to the [`Sink`].
#![cfg(target_os = "linux")]

mod activity;
mod calls;
mod captures;
mod clock;
pub mod control;
mod error;
mod folder;
mod hardware;
mod ingest;
mod lanes;
mod launcher;
mod launches;
mod layouts;
mod listen;
mod nvtx;
mod options;
mod output;
mod peer;
mod plan;
mod process;
pub mod pytorch;
mod scopes;
mod server;
mod status;
#[cfg(test)]
mod tests;
mod text;
mod values;
mod windows;

use std::ffi::OsString;
use std::os::unix::net::UnixListener;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow};
use cuhost_events::{Projection, RunHeader, Sink, Subscription};
use cuhost_wire::Listener;

pub use error::Error;
pub use options::{CaptureOptions, Graphs, UnifiedMemoryCounter};

use crate::folder::RunFolder;
use crate::hardware::Hardware;
use crate::ingest::Command;
use crate::plan::Plan;
use crate::server::Sockets;

pub struct Request {
    /// The app and its arguments; empty for `cuhost listen`.
    pub command: Vec<OsString>,
    pub options: CaptureOptions,
    pub collected: Subscription,
    /// The columns to decode.
    pub projection: Projection,
    /// The collector's shared library.
    pub collector: &'static [u8],
}

/// A run that is ready to start.
pub struct Capture {
    command: Vec<OsString>,
    environment: Vec<(OsString, OsString)>,
    plan: Plan,
    header: RunHeader,
    /// `CLOCK_MONOTONIC` at timestamp 0.
    origin: u64,
    sockets: Sockets,
    folder: RunFolder,
}

impl Capture {
    /// Does all that can fail before the app starts.
    pub fn prepare(request: Request) -> Result<Capture> {
        let plan = Plan::new(request.options, request.collected, request.projection)?;
        let mut folder = RunFolder::create()?;
        let collector = folder.unpack_collector(request.collector)?;
        let socket = folder.path().join("events");
        let bind = || -> std::io::Result<Sockets> {
            let control = UnixListener::bind(control::socket_in(folder.path()))?;
            Ok(Sockets {
                processes: Listener::bind(socket.as_os_str())?,
                control,
            })
        };
        let sockets = bind()
            .with_context(|| format!("cannot make a socket in {}", folder.path().display()))?;

        let joining = cuhost_wire::environment(&collector, socket.as_os_str());
        let mut environment = Vec::from(joining.map(|(name, value)| (name.into(), value)));
        environment.extend(
            pytorch::environment(&plan.options.pytorch, folder.path())
                .context("cannot set up the Python hook")?,
        );

        let (origin, wall_clock) = (cuhost_wire::monotonic_ns(), SystemTime::now());
        let header = RunHeader {
            cuhost_version: env!("CARGO_PKG_VERSION").into(),
            host: cuhost_wire::host_name(),
            start_unix_ns: wall_clock
                .duration_since(UNIX_EPOCH)
                .unwrap_or_default()
                .as_nanos() as u64,
            collected: plan.collected.clone(),
        };
        Ok(Capture {
            command: request.command,
            environment,
            plan,
            header,
            origin,
            sockets,
            folder,
        })
    }

    pub fn header(&self) -> &RunHeader {
        &self.header
    }

    /// Runs the app to its end, and gives its exit status. It takes over this process's signals, and reaps all of
    /// its children.
    pub fn run(self, sink: &mut (dyn Sink + Send)) -> Result<i32, Error> {
        let Capture {
            command,
            environment,
            plan,
            origin,
            sockets,
            folder: _folder,
            ..
        } = self;
        let hardware = Hardware::start(&plan);
        std::thread::scope(|threads| {
            let (commands, received) = crossbeam_channel::unbounded();
            let ingest = std::thread::Builder::new().name("ingest".into());
            let ingest = ingest.spawn_scoped(threads, || {
                ingest::run(&plan, hardware, origin, received, sink)
            });
            let ingest = ingest.context("cannot start a thread")?;
            let ending = server::serve(&command, &environment, sockets, &commands)?;
            let _ = commands.send(Command::Finish(ending));
            ingest.join().map_err(|_| {
                anyhow!(
                    "reading the app's events failed; the app ended with {}",
                    ending.exit_code()
                )
            })?;
            Ok(ending.exit_code())
        })
    }
}
