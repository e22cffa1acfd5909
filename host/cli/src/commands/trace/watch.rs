//! Reports while the app runs: the live view, periodic reports and Prometheus.

use std::net::SocketAddr;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use crossbeam_channel::{RecvTimeoutError, Sender};
use cuhost_engine::Observer;
use cuhost_report::{Format, MetricsServer, Report};

use crate::live::LiveView;
use crate::output::{Destination, tell};
use crate::terminal::Stream;

const LIVE_PERIOD: Duration = Duration::from_millis(500);
const MIN_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[command(next_help_heading = "Report")]
pub struct WatchFlags {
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

/// Dropping this stops them, and gives the terminal back.
pub struct Watchers {
    _ticker: Option<Ticker>,
    _server: Option<MetricsServer>,
}

impl Watchers {
    pub fn start(flags: &WatchFlags, format: Format, observer: &Observer) -> Result<Watchers> {
        let server = match flags.metrics_listen {
            Some(address) => Some(serve_metrics(address, observer.clone())?),
            None => None,
        };
        let ticker = if flags.live {
            let view = LiveView::start()?;
            let period = flags.interval.unwrap_or(LIVE_PERIOD);
            Some(Ticker::start(period, observer.clone(), move |report| {
                view.show(report)
            })?)
        } else if let Some(period) = flags.interval {
            let print = move |report: &Report| {
                // A failed write must not disturb the run, whose last report will show it again.
                let _ = Destination::Stream(Stream::Stderr).write_report(report, format);
            };
            Some(Ticker::start(period, observer.clone(), print)?)
        } else {
            None
        };
        Ok(Watchers {
            _ticker: ticker,
            _server: server,
        })
    }
}

fn serve_metrics(address: SocketAddr, observer: Observer) -> Result<MetricsServer> {
    let server = MetricsServer::start(address, move || observer.report())?;
    tell(format_args!(
        "serving metrics at http://{}/metrics",
        server.address()
    ));
    Ok(server)
}

/// A thread that shows the report so far, at intervals.
struct Ticker {
    stop: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Ticker {
    fn start(
        period: Duration,
        observer: Observer,
        mut show: impl FnMut(&Report) + Send + 'static,
    ) -> Result<Ticker> {
        let (stop, stopped) = crossbeam_channel::bounded(1);
        let tick = move || {
            while stopped.recv_timeout(period) == Err(RecvTimeoutError::Timeout) {
                show(&observer.report());
            }
        };
        let thread = thread::Builder::new().name("watch".into()).spawn(tick)?;
        Ok(Ticker {
            stop,
            thread: Some(thread),
        })
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
