//! Shows that slow work is going on.

use std::any::Any;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use cuhost_events::{Batch, Progress, Projection, RunHeader, Source, SourceError};
use cuhost_report::plain;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use crate::output::tell;

/// Reading shows its progress only once it has taken this long.
const QUIET_TIME: Duration = Duration::from_millis(500);

/// A plugin of this size takes long enough to compile that the user should be told.
const SLOW_TO_COMPILE_BYTES: usize = 1 << 20;

/// Opens files as sources that share one progress bar. It is cleared when they are dropped.
pub fn open(files: &[PathBuf]) -> Result<Vec<Box<dyn Source>>> {
    let sources = cuhost_engine::open(files)?;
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
