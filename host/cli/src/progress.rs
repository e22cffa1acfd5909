//! Shows that slow work is going on.

use std::any::Any;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use cuhost_engine::OpenListener;
use cuhost_events::{Batch, Progress, Projection, RunHeader, Source, SourceError};
use cuhost_report::plain;
use indicatif::{HumanBytes, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use crate::output::tell;

/// Reading shows its progress only once it has taken this long.
const QUIET_TIME: Duration = Duration::from_millis(500);

/// A log gets a line on an import this often.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// A message names this many of the files that were left out.
const NAMED_FILES: usize = 8;

/// A plugin of this size takes long enough to compile that the user should be told.
const SLOW_TO_COMPILE_BYTES: usize = 1 << 20;

/// Opens files as sources that share one progress bar. It is cleared when they are dropped.
pub fn open(files: &[PathBuf]) -> Result<Vec<Box<dyn Source>>> {
    let sources = cuhost_engine::open_with(files, &Opening::new())?;
    let total_bytes = sources
        .iter()
        .map(|source| source.progress().total_bytes)
        .sum();
    let style =
        ProgressStyle::with_template("reading {wide_bar} {bytes} of {total_bytes}, {eta} left");
    let bar = ProgressBar::with_draw_target(Some(total_bytes), ProgressDrawTarget::hidden())
        .with_style(style.expect("the template is valid"))
        .with_finish(ProgressFinish::AndClear);

    let mut shown: Vec<Box<dyn Source>> = Vec::new();
    for source in sources {
        shown.push(Box::new(WithBar {
            source,
            bar: bar.clone(),
        }));
    }
    Ok(shown)
}

/// Shows how far the import of other tools' traces has got.
struct Opening {
    bar: ProgressBar,
    next_log_line: Mutex<Duration>,
}

impl Opening {
    fn new() -> Opening {
        let style = ProgressStyle::with_template(
            "importing {wide_bar} {percent}% of {total_bytes}, {eta} left",
        );
        let bar = ProgressBar::with_draw_target(None, ProgressDrawTarget::hidden())
            .with_style(style.expect("the template is valid"))
            .with_finish(ProgressFinish::AndClear);
        Opening {
            bar,
            next_log_line: Mutex::new(LOG_INTERVAL),
        }
    }
}

impl OpenListener for Opening {
    fn importing(&self, total_bytes: u64) {
        self.bar.set_length(total_bytes);
    }

    fn imported(&self, bytes: u64) {
        self.bar.inc(bytes);
        let elapsed = self.bar.elapsed();
        if !self.bar.is_hidden() || elapsed < QUIET_TIME {
            return;
        }
        if io::stderr().is_terminal() {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
            return;
        }
        let mut next_log_line = self.next_log_line.lock().expect("no holder panics");
        if let Some(total_bytes @ 1..) = self.bar.length()
            && elapsed >= *next_log_line
        {
            *next_log_line = elapsed + LOG_INTERVAL;
            let percent = self.bar.position() * 100 / total_bytes;
            tell(format_args!(
                "importing: {percent}% of {}",
                HumanBytes(total_bytes)
            ));
        }
    }

    fn left_out(&self, paths: &[PathBuf]) {
        let named = paths.iter().take(NAMED_FILES);
        let mut names = Vec::from_iter(named.map(|path| path.display().to_string())).join(", ");
        if paths.len() > NAMED_FILES {
            names += &format!(" and {} more", paths.len() - NAMED_FILES);
        }
        self.bar.finish_and_clear();
        tell(format_args!(
            "left out, as neither trace nor recording: {names}"
        ));
    }
}

struct WithBar {
    source: Box<dyn Source>,
    bar: ProgressBar,
}

impl Source for WithBar {
    fn name(&self) -> &str {
        self.source.name()
    }

    fn header(&self) -> &RunHeader {
        self.source.header()
    }

    fn next_batch(&mut self, projection: &Projection) -> Result<Option<Batch>, SourceError> {
        // Compiling plugins comes between opening and reading, and doesn't count.
        if self.bar.position() == 0 {
            self.bar.reset_elapsed();
        }
        let read_before = self.source.progress().read_bytes;
        let batch = self.source.next_batch(projection);
        self.bar.inc(
            self.source
                .progress()
                .read_bytes
                .saturating_sub(read_before),
        );
        if self.bar.is_hidden() && self.bar.elapsed() > QUIET_TIME && io::stderr().is_terminal() {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        batch
    }

    fn progress(&self) -> Progress {
        self.source.progress()
    }
}

/// Says that a large plugin is being compiled, until the result is dropped.
pub fn compiling(name: &str, wasm_bytes: usize) -> Box<dyn Any> {
    if wasm_bytes < SLOW_TO_COMPILE_BYTES {
        return Box::new(());
    }
    let message = format!("compiling {}; later runs will use the cache", plain(name));
    if !io::stderr().is_terminal() {
        tell(&message);
    }
    let spinner = ProgressBar::new_spinner()
        .with_message(message)
        .with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(Duration::from_millis(100));
    Box::new(spinner)
}
