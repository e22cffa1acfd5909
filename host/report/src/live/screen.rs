//! Keeps the foot of the terminal for the panel, by a scrolling region, and gives it back.

use std::io::{self, IsTerminal, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use anyhow::{Context, ensure};
use ratatui::backend::{Backend, CrosstermBackend};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use signal_hook::consts::{SIGTSTP, SIGWINCH};
use signal_hook::iterator::Signals;
use terminal_size::terminal_size_of;

use super::panel;
use crate::{Report, Stream, Style, terminal};

const SAVE_CURSOR: &str = "\x1b7";
const RESTORE_CURSOR: &str = "\x1b8";
/// Moves down a line in the same column, and scrolls at the bottom.
const INDEX: &str = "\x1bD";
/// Lets the whole screen scroll again, and erases what lies after the app's cursor.
const RELEASE: &str = "\x1b7\x1b[r\x1b8\x1b[J";
/// Prints its argument once its input closes, unless it was sent a line first.
const GUARD: &str = r#"trap '' INT TERM HUP QUIT TTOU; read -r _ || printf %s "$1" >&2"#;
/// A terminal with fewer lines is left to the app.
const FEWEST_LINES: u16 = 6;

/// Shows reports on stderr's terminal until it is dropped.
pub struct LiveView {
    screen: Arc<Mutex<Screen>>,
    /// A shell that releases the terminal if this process ends without dropping the view, even by SIGKILL.
    guard: Child,
}

struct Screen {
    /// `None` before the first report and after the view has ended.
    report: Option<Report>,
    /// Where the panel is, while the terminal has one.
    area: Option<Rect>,
    color: bool,
}

impl LiveView {
    pub fn start() -> anyhow::Result<LiveView> {
        ensure!(
            io::stderr().is_terminal() && !terminal::is_dumb(),
            "--live needs a terminal on stderr; use --interval for periodic reports"
        );
        let color = Style::for_stream(Stream::Stderr).color;
        let screen = Arc::new(Mutex::new(Screen {
            report: None,
            area: None,
            color,
        }));
        follow_signals(Arc::clone(&screen)).context("cannot watch the terminal for --live")?;
        let guard = Command::new("/bin/sh")
            .args(["-c", GUARD, "cuhost-live-guard", RELEASE])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .process_group(0)
            .spawn()
            .context("cannot start /bin/sh, which --live needs to restore the terminal")?;
        Ok(LiveView { screen, guard })
    }

    pub fn show(&self, report: &Report) {
        let mut screen = lock(&self.screen);
        screen.report = Some(report.clone());
        screen.draw();
    }
}

impl Drop for LiveView {
    fn drop(&mut self) {
        let mut screen = lock(&self.screen);
        screen.report = None;
        screen.release();
        if let Some(mut input) = self.guard.stdin.take() {
            let _ = input.write_all(b"\n");
        }
        let _ = self.guard.wait();
    }
}

/// Redraws on a resize, and releases the terminal on Ctrl-Z. The thread outlives the view, as its handlers do.
fn follow_signals(screen: Arc<Mutex<Screen>>) -> io::Result<()> {
    let mut signals = Signals::new([SIGTSTP, SIGWINCH])?;
    thread::Builder::new()
        .name("live view".to_owned())
        .spawn(move || {
            for signal in &mut signals {
                let mut screen = lock(&screen);
                screen.release();
                if signal == SIGTSTP {
                    let _ = signal_hook::low_level::emulate_default_handler(SIGTSTP);
                }
                screen.draw();
            }
        })?;
    Ok(())
}

fn lock(screen: &Mutex<Screen>) -> MutexGuard<'_, Screen> {
    screen.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Screen {
    fn draw(&mut self) {
        let Some(report) = &self.report else { return };
        let size = terminal_size_of(io::stderr())
            .filter(|(_, lines)| lines.0 >= FEWEST_LINES && !in_background());
        let Some((width, lines)) = size.map(|(width, lines)| (width.0, lines.0)) else {
            return self.release();
        };
        // The panel only grows, so that the app's output doesn't jump about.
        let wanted =
            panel::wanted_height(report).max(self.area.map_or(0, |area| area.height.into()));
        let height = wanted.min(usize::from(lines / 2)) as u16;
        let area = Rect::new(0, lines - height, width, height);

        let mut frame = String::new();
        if self.area.replace(area) != Some(area) {
            frame += &format!("{RELEASE}{}\x1b[{height}A", INDEX.repeat(height.into()));
        }
        frame += &format!(
            "{SAVE_CURSOR}\x1b[1;{}r\x1b[{};1H\x1b[m\x1b[J",
            area.y,
            area.y + 1
        );
        let mut frame = frame.into_bytes();
        let (blank, drawn) = (Buffer::empty(area), panel::draw(report, area, self.color));
        CrosstermBackend::new(&mut frame)
            .draw(blank.diff(&drawn).into_iter())
            .expect("writing to memory succeeds");
        frame.extend(RESTORE_CURSOR.bytes());
        send(&frame);
    }

    fn release(&mut self) {
        if self.area.take().is_some() {
            send(RELEASE.as_bytes());
        }
    }
}

fn in_background() -> bool {
    rustix::termios::tcgetpgrp(io::stderr())
        .is_ok_and(|foreground| foreground != rustix::process::getpgrp())
}

/// One write, which the terminal driver doesn't interleave with the app's. A closed terminal must not end the run.
fn send(bytes: &[u8]) {
    let _ = io::stderr().write_all(bytes);
}
