//! `--live`: a panel at the foot of the terminal, while the app's output scrolls above it.
//!
//! The terminal's modes and input are never touched, and nothing stands between the app and the terminal.

#[cfg(unix)]
mod panel;
#[cfg(unix)]
mod screen;

#[cfg(unix)]
pub use screen::LiveView;

#[cfg(not(unix))]
pub enum LiveView {}

#[cfg(not(unix))]
impl LiveView {
    pub fn start() -> anyhow::Result<LiveView> {
        anyhow::bail!("--live needs a Unix terminal; use --interval for periodic reports")
    }

    pub fn show(&self, _: &crate::Report) {
        match *self {}
    }
}
