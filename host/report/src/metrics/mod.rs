//! `--metrics-listen`: serves every plugin's numbers to Prometheus.

mod exporter;
mod naming;
mod samples;

use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use anyhow::anyhow;
use tiny_http::{Header, Response, Server};

use crate::Report;
use exporter::Exporter;

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Serves `/metrics` until it is dropped.
pub struct MetricsServer {
    server: Arc<Server>,
    thread: Option<JoinHandle<()>>,
}

impl MetricsServer {
    /// Calls `report` once for each scrape.
    pub fn start(
        address: SocketAddr,
        report: impl Fn() -> Report + Send + 'static,
    ) -> anyhow::Result<MetricsServer> {
        let server = Server::http(address)
            .map_err(|error| anyhow!("cannot serve metrics on {address}: {error}"))?;
        let server = Arc::new(server);
        let shared = Arc::clone(&server);
        let thread = thread::Builder::new()
            .name("metrics".to_owned())
            .spawn(move || serve(&shared, report))?;
        Ok(MetricsServer {
            server,
            thread: Some(thread),
        })
    }

    /// Where it listens, which tells the port when 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        let address = self.server.server_addr();
        address.to_ip().expect("the server listens on TCP")
    }
}

impl Drop for MetricsServer {
    fn drop(&mut self) {
        self.server.unblock();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn serve(server: &Server, report: impl Fn() -> Report) {
    let mut exporter = Exporter::default();
    for request in server.incoming_requests() {
        tracing::debug!(url = request.url(), "answering a request for metrics");
        let path = request.url().split('?').next();
        let response = if path == Some("/metrics") {
            let content_type =
                Header::from_bytes("Content-Type", CONTENT_TYPE).expect("the header is ASCII");
            Response::from_string(exporter.scrape(&report())).with_header(content_type)
        } else {
            Response::from_string("cuhost serves /metrics\n").with_status_code(404)
        };
        // A client that stops reading must hold up neither other scrapes nor the end of the run.
        thread::spawn(move || request.respond(response));
    }
}
