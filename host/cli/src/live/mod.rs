//! `--live`: a panel at the foot of the terminal, while the app's output scrolls above it.
//!
//! The app shares the terminal, and must behave as it would without cuhost. So the terminal's modes
//! and input are never touched, and no pseudo-terminal stands between the two.

mod panel;
mod screen;

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use anyhow::{Context, Result, ensure};
use cuhost_report::Report;
use signal_hook::consts::{SIGTSTP, SIGWINCH};
use signal_hook::iterator::Signals;

use crate::terminal::Stream;
use screen::Screen;

/// Shows reports on stderr's terminal until it is dropped.
pub struct LiveView {
    screen: Arc<Mutex<Screen>>,
    _guard: Guard,
}

impl LiveView {
    pub fn start() -> Result<LiveView> {
        ensure!(
            Stream::Stderr.understands_escapes(),
            "--live needs a terminal on stderr; use --interval for periodic reports"
        );
        let color = Stream::Stderr.style().color;
        let screen = Arc::new(Mutex::new(Screen::new(color)));
        follow_signals(Arc::clone(&screen)).context("cannot watch the terminal for --live")?;
        let guard = Guard::start()
            .context("cannot start /bin/sh, which --live needs to restore the terminal")?;
        Ok(LiveView {
            screen,
            _guard: guard,
        })
    }

    pub fn show(&self, report: &Report) {
        lock(&self.screen).show(report.clone());
    }
}

impl Drop for LiveView {
    fn drop(&mut self) {
        lock(&self.screen).close();
    }
}

/// A shell that gives the terminal back if cuhost dies without doing so, even by SIGKILL.
/// Otherwise the user would be left with a terminal of which only the top scrolls.
struct Guard(Child);

impl Guard {
    /// Prints its argument once its input closes, unless it was sent a line first.
    const SCRIPT: &str = r#"trap '' INT TERM HUP QUIT TTOU; read -r _ || printf %s "$1" >&2"#;

    fn start() -> io::Result<Guard> {
        let shell = Command::new("/bin/sh")
            .args(["-c", Guard::SCRIPT, "cuhost-live-guard", screen::RELEASE])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            // In a group of its own, it survives a signal that is sent to the whole job.
            .process_group(0)
            .spawn()?;
        Ok(Guard(shell))
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if let Some(input) = &mut self.0.stdin {
            let _ = input.write_all(b"\n");
        }
        let _ = self.0.wait();
    }
}

/// Redraws on a resize, and gives the terminal back for as long as Ctrl-Z has the job stopped.
///
/// The thread outlives the view. A signal's handler stays installed, so without the thread Ctrl-Z
/// would no longer stop cuhost.
fn follow_signals(screen: Arc<Mutex<Screen>>) -> io::Result<()> {
    let mut signals = Signals::new([SIGTSTP, SIGWINCH])?;
    let follow = move || {
        for signal in &mut signals {
            let mut screen = lock(&screen);
            screen.release();
            if signal == SIGTSTP {
                // This returns once the job is continued.
                let _ = signal_hook::low_level::emulate_default_handler(SIGTSTP);
            }
            screen.draw();
        }
    };
    thread::Builder::new()
        .name("live view".to_owned())
        .spawn(follow)?;
    Ok(())
}

/// The terminal must be given back even after a panic while drawing.
fn lock(screen: &Mutex<Screen>) -> MutexGuard<'_, Screen> {
    screen.lock().unwrap_or_else(PoisonError::into_inner)
}
