//! `--metrics-listen`: serves every plugin's numbers to Prometheus.

mod exporter;
mod naming;
mod samples;
mod server;

use std::net::SocketAddr;
use std::thread::{self, JoinHandle};

use anyhow::anyhow;
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use crate::Report;
use exporter::Exporter;
use server::Page;

/// Serves `/metrics` until it is dropped.
pub struct MetricsServer {
    address: SocketAddr,
    /// Dropped to stop the thread.
    running: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl MetricsServer {
    /// Calls `report` for each scrape, or twice a second if they come faster for long.
    pub fn start(
        address: SocketAddr,
        report: impl Fn() -> Report + Send + 'static,
    ) -> anyhow::Result<MetricsServer> {
        let listener = std::net::TcpListener::bind(address)
            .map_err(|error| anyhow!("cannot serve metrics on {address}: {error}"))?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;

        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let in_runtime = runtime.enter();
        let mut exporter = Exporter::default();
        let page = Page::new(move || exporter.scrape(&report()));
        tokio::spawn(server::serve(TcpListener::from_std(listener)?, page));
        drop(in_runtime);

        // Every connection closes with the runtime, so no client holds up the end of the run.
        let (running, stopped) = oneshot::channel();
        let serve = move || drop(runtime.block_on(stopped));
        let thread = thread::Builder::new().name("metrics".into()).spawn(serve)?;
        Ok(MetricsServer {
            address,
            running: Some(running),
            thread: Some(thread),
        })
    }

    /// Where it listens, which tells the port when 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for MetricsServer {
    fn drop(&mut self) {
        self.running = None;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
