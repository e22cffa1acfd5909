//! Reports while the app runs: the live view, periodic reports and Prometheus.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use crossbeam_channel::{RecvTimeoutError, Sender};
use cuhost_report::{Format, LiveView, MetricsServer, Report, Stream};
use cuhost_runtime::Viewer;

use crate::output::Destination;
use crate::summary::Summary;

const LIVE_PERIOD: Duration = Duration::from_millis(500);
const MIN_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[command(next_help_heading = "Report")]
pub struct WatchArgs {
    /// Show the plugins' tables in the terminal while the app runs
    #[arg(long)]
    live: bool,

    /// Print a report on stderr this often; with --live, refresh this often
    #[arg(long, value_name = "TIME", value_parser = interval)]
    interval: Option<Duration>,

    /// Serve the plugins' numbers to Prometheus at this address, such as 127.0.0.1:9400
    #[arg(long, value_name = "IP:PORT")]
    metrics_listen: Option<SocketAddr>,
}

fn interval(text: &str) -> Result<Duration, String> {
    let period = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    if period < MIN_INTERVAL {
        Err("the shortest interval is 100ms".into())
    } else {
        Ok(period)
    }
}

/// The run so far, for other threads.
#[derive(Clone)]
struct Current(Arc<Mutex<(Summary, Viewer)>>);

impl Current {
    fn report(&self) -> Report {
        let (summary, viewer) = self.0.lock().expect("no holder panics").clone();
        summary.report(viewer.snapshot())
    }
}

/// Dropping this stops them, and gives the terminal back.
pub struct Watchers {
    current: Current,
    ticker: Option<(Sender<()>, JoinHandle<()>)>,
    server: Option<MetricsServer>,
}

impl Watchers {
    pub fn start(args: &WatchArgs, format: Format, summary: &Summary) -> Result<Watchers> {
        let current = Current(Arc::new(Mutex::new((summary.clone(), Viewer::default()))));
        let mut watchers = Watchers {
            current: current.clone(),
            ticker: None,
            server: None,
        };
        if let Some(address) = args.metrics_listen {
            let current = current.clone();
            let server = MetricsServer::start(address, move || current.report())?;
            crate::complain(format_args!(
                "serving metrics at http://{}/metrics",
                server.address()
            ));
            watchers.server = Some(server);
        }
        if let Some(period) = args.interval.or(args.live.then_some(LIVE_PERIOD)) {
            let mut view = args.live.then(LiveView::start).transpose()?;
            let (stop, stopped) = crossbeam_channel::bounded(0);
            let tick = move || {
                while stopped.recv_timeout(period) == Err(RecvTimeoutError::Timeout) {
                    match &mut view {
                        Some(view) => view.show(&current.report()),
                        None => drop(
                            Destination::Stream(Stream::Stderr).write(&current.report(), format),
                        ),
                    }
                }
            };
            watchers.ticker = Some((
                stop,
                thread::Builder::new().name("watch".into()).spawn(tick)?,
            ));
        }
        Ok(watchers)
    }

    pub fn any(&self) -> bool {
        self.ticker.is_some() || self.server.is_some()
    }

    pub fn update(&self, summary: &Summary, viewer: &Viewer) {
        *self.current.0.lock().expect("no holder panics") = (summary.clone(), viewer.clone());
    }
}

impl Drop for Watchers {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.ticker.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
