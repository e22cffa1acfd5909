//! The run's two sockets: one for the app's processes, and one for `cuhost ctl`.

use std::io;
use std::time::Duration;

use crossbeam_channel::Sender;
use cuhost_wire::{Connection, Listener};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::net::UnixListener;
use tracing::debug;

use super::{RunFolder, clients};
use crate::ingest::Input;

/// How long to wait before accepting again, after a failure such as running out of descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub struct Sockets {
    processes: Listener,
    control: std::os::unix::net::UnixListener,
}

impl Sockets {
    pub fn bind(folder: &RunFolder) -> io::Result<Sockets> {
        let control = std::os::unix::net::UnixListener::bind(folder.control_socket())?;
        let processes = Listener::bind(folder.event_socket().as_os_str())?;
        Ok(Sockets { processes, control })
    }

    /// Leaves a task for each socket in the present tokio runtime.
    pub(super) fn start_accepting(self, ingest: &Sender<Input>) -> io::Result<()> {
        // SAFETY: a listener owns its descriptor, and never changes it.
        let processes =
            unsafe { AsyncFd::register_with_interest(self.processes, Interest::READABLE) }?;
        tokio::spawn(accept_processes(processes, ingest.clone()));

        self.control.set_nonblocking(true)?;
        let control = UnixListener::from_std(self.control)?;
        tokio::spawn(accept_clients(control, ingest.clone()));
        Ok(())
    }
}

async fn accept_processes(listener: AsyncFd<Listener>, ingest: Sender<Input>) {
    let mut has_told_user = false;
    loop {
        let accepted = listener
            .async_io(Interest::READABLE, Listener::accept)
            .await;
        match accepted {
            Ok(connection) => {
                tokio::spawn(greet(connection, ingest.clone()));
            }
            Err(cause) => {
                debug!(%cause, "cannot accept a process");
                if !has_told_user {
                    has_told_user = true;
                    let text = format!("a process was not accepted: {cause}");
                    let _ = ingest.send(Input::Notice(text));
                }
                tokio::time::sleep(ACCEPT_RETRY).await;
            }
        }
    }
}

/// Hands a process to the ingest thread once it has introduced itself.
async fn greet(connection: Connection, ingest: Sender<Input>) {
    match read_hello(connection).await {
        Ok(process) => {
            let _ = ingest.send(process);
        }
        Err(cause) => debug!(%cause, "a process connected, but did not introduce itself"),
    }
}

async fn read_hello(connection: Connection) -> io::Result<Input> {
    // SAFETY: a connection owns its descriptor, and never changes it.
    let connection = unsafe { AsyncFd::register_with_interest(connection, Interest::READABLE) }?;
    connection.readable().await?.retain_ready();
    let connection = connection.into_inner();
    let hello = connection.hello()?;
    Ok(Input::NewProcess(connection, hello))
}

async fn accept_clients(listener: UnixListener, ingest: Sender<Input>) {
    loop {
        match listener.accept().await {
            Ok((client, _)) => {
                tokio::spawn(clients::serve(client, ingest.clone()));
            }
            Err(cause) => {
                debug!(%cause, "cannot accept a control client");
                tokio::time::sleep(ACCEPT_RETRY).await;
            }
        }
    }
}
