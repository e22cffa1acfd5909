//! A plugin's messages and prints, which go to a listener a line at a time.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use bytesize::ByteSize;
use cuhost_report::plain;
use wasmtime::Result;
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamError, StreamResult};

use crate::limits::Allowance;

/// The most that a plugin may print in one write.
const WRITE_BYTES: usize = 1 << 16;

/// A line for the user. It is safe for a terminal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogLine<'a> {
    /// The plugin that logged or printed it. It is `None` for a warning from the runtime itself.
    pub plugin: Option<&'a str>,
    pub text: &'a str,
}

/// Is given every line, on the thread of the plugin that wrote it.
pub type LogListener = Arc<dyn Fn(LogLine) + Send + Sync>;

impl fmt::Display for LogLine<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.plugin {
            Some(plugin) => write!(out, "[{plugin}] {}", self.text),
            None => write!(out, "cuhost: {}", self.text),
        }
    }
}

/// One plugin's log. Its stdout and its stderr are clones of this.
#[derive(Clone)]
pub(crate) struct Log(Arc<Mutex<Lines>>);

struct Lines {
    name: String,
    listener: LogListener,
    allowance: Allowance,
    /// What has been printed since the last newline.
    unended: Vec<u8>,
    panic: Option<String>,
}

impl Log {
    pub fn new(name: &str, limit: ByteSize, listener: LogListener) -> Log {
        let lines = Lines {
            name: plain(name).into(),
            listener,
            allowance: Allowance::new(limit, "its log (--max-log)"),
            unended: Vec::new(),
            panic: None,
        };
        Log(Arc::new(Mutex::new(lines)))
    }

    fn lines(&self) -> MutexGuard<'_, Lines> {
        self.0.lock().expect("logging does not panic")
    }

    pub fn rename(&self, name: &str) {
        self.lines().name = name.into();
    }

    pub fn message(&self, text: &str) -> Result<()> {
        let mut lines = self.lines();
        // The Rust SDK's panic hook logs this, just before the plugin traps.
        if let Some(panic) = text.strip_prefix("panicked at ") {
            lines.panic = Some(panic.replace('\n', " "));
        }
        for line in text.split('\n') {
            lines.show(line)?;
        }
        Ok(())
    }

    fn print(&self, bytes: &[u8]) -> Result<()> {
        let mut lines = self.lines();
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            lines.unended.extend(piece);
            if piece.ends_with(b"\n") || lines.unended.len() >= WRITE_BYTES {
                lines.end_line()?;
            }
        }
        Ok(())
    }

    /// Where and why a Rust plugin panicked, which its trap doesn't say.
    pub fn panic(&self) -> Option<String> {
        self.lines().panic.clone()
    }
}

impl Lines {
    fn show(&mut self, text: &str) -> Result<()> {
        let line = LogLine {
            plugin: Some(&self.name),
            text: &plain(text),
        };
        // The name and the newline count too, or else empty lines would be free.
        self.allowance.spend(line.to_string().len() + 1)?;
        (self.listener)(line);
        Ok(())
    }

    fn end_line(&mut self) -> Result<()> {
        let bytes = std::mem::take(&mut self.unended);
        self.show(String::from_utf8_lossy(&bytes).trim_end_matches(['\n', '\r']))
    }
}

impl Drop for Lines {
    fn drop(&mut self) {
        if !self.unended.is_empty() {
            let _ = self.end_line();
        }
    }
}

impl IsTerminal for Log {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Log {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }

    /// Only WASI 0.3 uses this, and it isn't linked.
    fn async_stream(&self) -> Box<dyn tokio::io::AsyncWrite + Send + Sync> {
        Box::new(tokio::io::sink())
    }
}

impl OutputStream for Log {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.print(&bytes).map_err(StreamError::Trap)
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(WRITE_BYTES)
    }
}

#[wasmtime_wasi::async_trait]
impl Pollable for Log {
    async fn ready(&mut self) {}
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_listener_gets_whole_lines_up_to_the_limit() {
        let heard = Arc::new(Mutex::new(Vec::new()));
        let shared = Arc::clone(&heard);
        let listener = move |line: LogLine| shared.lock().unwrap().push(line.to_string());
        let log = Log::new("mine", ByteSize(48), Arc::new(listener));

        log.print(b"one \x1b").unwrap();
        log.print(b"line\r\nunended").unwrap();
        let refused = log.message(&"long ".repeat(10)).unwrap_err();
        drop(log);

        assert!(refused.to_string().contains("--max-log"));
        assert_eq!(
            *heard.lock().unwrap(),
            ["[mine] one \\u{1b}line", "[mine] unended"]
        );
    }
}
