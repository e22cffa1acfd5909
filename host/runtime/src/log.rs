//! A plugin's messages and prints, which go to stderr under its name.

use std::io::Write;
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

#[derive(Clone)]
pub(crate) struct Log(Arc<Mutex<Lines>>);

struct Lines {
    name: String,
    allowance: Allowance,
    unended: Vec<u8>,
    panic: Option<String>,
}

impl Log {
    pub fn new(name: &str, limit: ByteSize) -> Log {
        let allowance = Allowance::new(limit, "its log (--max-log)");
        Log(Arc::new(Mutex::new(Lines {
            name: plain(name).into(),
            allowance,
            unended: Vec::new(),
            panic: None,
        })))
    }

    fn lines(&self) -> MutexGuard<'_, Lines> {
        self.0.lock().expect("logging does not panic")
    }

    pub fn rename(&self, name: &str) {
        self.lines().name = name.into();
    }

    pub fn message(&self, text: &str) -> Result<()> {
        let mut lines = self.lines();
        if let Some(panic) = text.strip_prefix("panicked at ") {
            lines.panic = Some(panic.replace('\n', " "));
        }
        text.split('\n').try_for_each(|line| lines.show(line))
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
    fn show(&mut self, line: &str) -> Result<()> {
        let line = format!("[{}] {}\n", self.name, plain(line));
        self.allowance.spend(line.len())?;
        // A closed stderr is no reason to stop a plugin.
        let _ = std::io::stderr().write_all(line.as_bytes());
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
