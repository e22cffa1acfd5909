//! The main thread of a live run: it waits for the app, and accepts processes and `cuhost ctl`.

use std::ffi::OsString;
use std::io;
use std::time::Duration;

use anyhow::Context;
use crossbeam_channel::Sender;
use cuhost_wire::{Connection, Listener};
use rustix::process::{Resource, Rlimit};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::ingest::Command;
use crate::launcher::{Ending, Launcher};
use crate::{Error, control};

/// How long to wait before accepting again, after a failure such as running out of descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub struct Sockets {
    pub processes: Listener,
    pub control: std::os::unix::net::UnixListener,
}

/// Starts `command`, or prints `environment` where it is empty, and serves until the run is over.
pub fn serve(
    command: &[OsString],
    environment: &[(OsString, OsString)],
    sockets: Sockets,
    commands: &Sender<Command>,
) -> Result<Ending, Error> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context("cannot start tokio")?;
    runtime.block_on(async {
        let mut launcher = Launcher::new().context("cannot handle signals")?;
        start_accepting(sockets, commands).context("cannot listen for processes")?;
        match command.split_first() {
            Some((program, arguments)) => launcher.start(program, arguments, environment)?,
            None => crate::listen::announce(environment).context("cannot print the environment")?,
        }
        // Each process takes two descriptors. The app has started, so it keeps the limit that it would have had.
        let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
        let _ = rustix::process::setrlimit(
            Resource::Nofile,
            Rlimit {
                current: maximum,
                maximum,
            },
        );
        let ending = launcher.wait().await;
        launcher.release();
        Ok(ending)
    })
}

fn start_accepting(sockets: Sockets, commands: &Sender<Command>) -> io::Result<()> {
    // SAFETY: a listener owns its descriptor, and never changes it.
    let processes =
        unsafe { AsyncFd::register_with_interest(sockets.processes, Interest::READABLE) }?;
    tokio::spawn(accept_processes(processes, commands.clone()));
    sockets.control.set_nonblocking(true)?;
    let (listener, commands) = (
        tokio::net::UnixListener::from_std(sockets.control)?,
        commands.clone(),
    );
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => drop(tokio::spawn(control::serve(stream, commands.clone()))),
                Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
            }
        }
    });
    Ok(())
}

async fn accept_processes(listener: AsyncFd<Listener>, commands: Sender<Command>) {
    let mut has_failed = false;
    loop {
        match listener
            .async_io(Interest::READABLE, Listener::accept)
            .await
        {
            Ok(connection) => drop(tokio::spawn(greet(connection, commands.clone()))),
            Err(cause) => {
                if !std::mem::replace(&mut has_failed, true) {
                    let _ = commands.send(Command::Notice(format!(
                        "a process was not accepted: {cause}"
                    )));
                }
                tokio::time::sleep(ACCEPT_RETRY).await;
            }
        }
    }
}

async fn greet(connection: Connection, commands: Sender<Command>) -> io::Result<()> {
    // SAFETY: a connection owns its descriptor, and never changes it.
    let connection = unsafe { AsyncFd::register_with_interest(connection, Interest::READABLE) }?;
    connection.readable().await?.retain_ready();
    let connection = connection.into_inner();
    let hello = connection.hello()?;
    let _ = commands.send(Command::Join(connection, hello));
    Ok(())
}
