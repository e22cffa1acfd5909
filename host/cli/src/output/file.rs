//! A file that is opened early and emptied late.
//!
//! Opening it before the app starts shows at once whether it can be written. Emptying it only at
//! the first write means that a mistyped command doesn't cost the user an earlier run's file.

use std::fs::{self, File, TryLockError};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::paths::{is_stream, with_tag};
use super::{Content, tell};

pub struct OutputFile {
    file: File,
    path: PathBuf,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// A pipe, a device or an inherited descriptor. It is never emptied or removed.
    Stream,
    /// Made by us, and removed again if nothing is written.
    Created,
    /// It still has what it had before.
    Untouched,
    Written,
}

impl OutputFile {
    /// Opens `path`, and makes its folder. Where another cuhost is writing that file, this opens a
    /// new one beside it, such as `run.2.cuhost`.
    pub fn open(path: &Path, content: Content) -> Result<OutputFile> {
        let file =
            Self::claim(path).with_context(|| format!("cannot create {}", path.display()))?;
        if file.state == State::Untouched {
            content.ensure_may_replace(path)?;
        }
        if file.path != path {
            tell(format_args!(
                "{} is in use; writing {}",
                path.display(),
                file.path.display()
            ));
        }
        tracing::debug!(path = ?file.path, "opened an output");
        Ok(file)
    }

    fn claim(path: &Path) -> io::Result<OutputFile> {
        if let Some(folder) = path.parent() {
            fs::create_dir_all(folder)?;
        }
        let state = if is_stream(path) {
            State::Stream
        } else if path.symlink_metadata().is_ok() {
            State::Untouched
        } else {
            State::Created
        };
        // An inherited descriptor may be a file that the shell has begun, or that the app writes.
        let file = File::options()
            .write(true)
            .append(state == State::Stream)
            .create(true)
            .truncate(false)
            .open(path)?;
        if state == State::Stream || lock(&file) {
            return Ok(OutputFile {
                file,
                path: path.into(),
                state,
            });
        }

        let mut number = 2u64;
        loop {
            let path = with_tag(path, &number.to_string());
            match File::create_new(&path) {
                Ok(file) if lock(&file) => {
                    return Ok(OutputFile {
                        file,
                        path,
                        state: State::Created,
                    });
                }
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                _ => number += 1,
            }
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_regular(&self) -> bool {
        self.state != State::Stream
    }

    /// Writes `text` in place of what the file has. A stream just gets it next.
    pub fn replace(&mut self, text: &str) -> Result<()> {
        self.empty()
            .and_then(|()| self.file.write_all(text.as_bytes()))
            .with_context(|| format!("cannot write {}", self.path.display()))
    }

    fn empty(&mut self) -> io::Result<()> {
        if self.is_regular() {
            self.file.set_len(0)?;
            self.file.rewind()?;
            self.state = State::Written;
        }
        Ok(())
    }
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.state != State::Written {
            self.empty()?;
        }
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Drop for OutputFile {
    fn drop(&mut self) {
        if self.state == State::Created {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// Some cluster file systems have no locks. There, only the rank in the name keeps files apart.
fn lock(file: &File) -> bool {
    !matches!(file.try_lock(), Err(TryLockError::WouldBlock))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_being_written_is_left_to_its_writer() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("run.cuhost");
        let mut first = OutputFile::open(&path, Content::Report).unwrap();
        first.write_all(b"first").unwrap();

        let second = OutputFile::open(&path, Content::Report).unwrap();
        let third = OutputFile::open(&path, Content::Report).unwrap();
        assert_eq!(second.path, folder.path().join("run.2.cuhost"));
        assert_eq!(third.path, folder.path().join("run.3.cuhost"));
        assert_eq!(fs::read(&path).unwrap(), b"first");
    }

    #[test]
    fn nothing_changes_until_the_first_write() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("run.cuhost");
        drop(OutputFile::open(&path, Content::Report).unwrap());
        assert!(!path.exists());

        fs::write(&path, "cuhost: an earlier run").unwrap();
        drop(OutputFile::open(&path, Content::Report).unwrap());
        assert_eq!(fs::read(&path).unwrap(), b"cuhost: an earlier run");

        OutputFile::open(&path, Content::Report)
            .unwrap()
            .write_all(b"new")
            .unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"new");
    }
}
