//! Keeps the foot of the terminal for the panel, and gives it back.
//!
//! A scrolling region confines the app's output to the lines above the panel. The app's cursor is
//! saved before each frame and restored after it, so the app never notices the drawing.

use std::io::{self, Write};

use cuhost_report::Report;
use ratatui::backend::{Backend, CrosstermBackend};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use terminal_size::{Height, Width, terminal_size_of};

use super::panel::Panel;

const SAVE_CURSOR: &str = "\x1b7";
const RESTORE_CURSOR: &str = "\x1b8";
/// Moves down a line in the same column, and scrolls at the bottom.
const INDEX: &str = "\x1bD";
const RESET_COLORS: &str = "\x1b[m";
const ERASE_BELOW: &str = "\x1b[J";
/// Lets the whole screen scroll again, and erases what lies after the app's cursor.
pub(super) const RELEASE: &str = "\x1b7\x1b[r\x1b8\x1b[J";

/// A terminal with fewer lines is left to the app.
const FEWEST_LINES: u16 = 6;

pub(super) struct Screen {
    /// This is `None` before the first report, and after the view has ended.
    report: Option<Report>,
    /// Where the panel is, while the terminal has one.
    area: Option<Rect>,
    color: bool,
}

impl Screen {
    pub fn new(color: bool) -> Screen {
        Screen {
            report: None,
            area: None,
            color,
        }
    }

    pub fn show(&mut self, report: Report) {
        self.report = Some(report);
        self.draw();
    }

    /// Removes the panel for good.
    pub fn close(&mut self) {
        self.report = None;
        self.release();
    }

    /// Removes the panel until the next [`Screen::draw`].
    pub fn release(&mut self) {
        if self.area.is_some() {
            self.area = None;
            send(RELEASE.as_bytes());
        }
    }

    pub fn draw(&mut self) {
        let Some(report) = &self.report else {
            return;
        };
        let panel = Panel::new(report, self.color);
        let Some(area) = self.place(panel.wanted_height()) else {
            self.release();
            return;
        };

        let mut frame = Vec::new();
        if self.area != Some(area) {
            frame.extend(make_room(area.height).bytes());
        }
        frame.extend(SAVE_CURSOR.bytes());
        frame.extend(enter(area).bytes());
        let blank = Buffer::empty(area);
        let drawn = panel.draw(area);
        CrosstermBackend::new(&mut frame)
            .draw(blank.diff(&drawn).into_iter())
            .expect("writing to memory succeeds");
        frame.extend(RESTORE_CURSOR.bytes());

        self.area = Some(area);
        send(&frame);
    }

    /// Where the panel goes, or `None` if the terminal has no place for it now.
    fn place(&self, wanted_height: usize) -> Option<Rect> {
        let (Width(width), Height(lines)) = terminal_size_of(io::stderr())?;
        if lines < FEWEST_LINES || in_background() {
            return None;
        }
        // The panel only grows, so that the app's output doesn't jump about.
        let current_height = self.area.map_or(0, |area| usize::from(area.height));
        let half_screen = usize::from(lines / 2);
        let height = wanted_height.max(current_height).min(half_screen) as u16;
        Some(Rect::new(0, lines - height, width, height))
    }
}

/// Scrolls the app's output up until `height` empty lines lie below its cursor.
fn make_room(height: u16) -> String {
    let down = INDEX.repeat(height.into());
    let back_up = format!("\x1b[{height}A");
    format!("{RELEASE}{down}{back_up}")
}

/// Sets the scrolling region, and clears the panel. The region is set for every frame, because the
/// app may have reset it.
fn enter(area: Rect) -> String {
    let scroll_above = format!("\x1b[1;{}r", area.y);
    let go_to_panel = format!("\x1b[{};1H", area.y + 1);
    format!("{scroll_above}{go_to_panel}{RESET_COLORS}{ERASE_BELOW}")
}

fn in_background() -> bool {
    rustix::termios::tcgetpgrp(io::stderr())
        .is_ok_and(|foreground| foreground != rustix::process::getpgrp())
}

/// A frame is one write, which the terminal's driver doesn't interleave with the app's. An error is
/// ignored, because a closed terminal must not end the run.
fn send(bytes: &[u8]) {
    let _ = io::stderr().write_all(bytes);
}
