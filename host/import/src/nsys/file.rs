//! Gets a database on disk, from a gzipped export, a pipe or a report.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use tempfile::{NamedTempFile, TempDir};

use crate::MAX_UNPACKED_BYTES;
use crate::spool::with_remedy;

/// Real exports unpack to about ten times their size.
const MAX_PACKING_RATIO: u64 = 200;

/// Any file may unpack to this much.
const ALWAYS_UNPACKED_BYTES: u64 = 64 << 20;

/// Without `--include-json`, an export lacks NVTX's payloads, and with them NCCL's sizes.
const EXPORT_WORDS: [&str; 4] = ["export", "--type=sqlite", "--include-json=true", "--output"];

/// A copy that only its owner can read, and that is removed when dropped.
pub struct Unpacked {
    pub file: NamedTempFile,
    pub damage: Option<String>,
}

/// `packed_bytes` is 0 where the input's size is unknown.
pub fn unpack(mut input: impl Read, packed_bytes: u64) -> Result<Unpacked> {
    let most_bytes = match packed_bytes.saturating_mul(MAX_PACKING_RATIO) {
        0 => MAX_UNPACKED_BYTES,
        bytes => bytes.clamp(ALWAYS_UNPACKED_BYTES, MAX_UNPACKED_BYTES),
    };
    let mut file = NamedTempFile::new().map_err(with_remedy)?;
    let mut buffer = vec![0; 256 << 10];
    let mut written = 0;
    let damage = loop {
        let count = match input.read(&mut buffer) {
            Ok(0) => break None,
            Ok(count) => count,
            Err(error) => break Some(error.to_string()),
        };
        written += count as u64;
        ensure!(
            written <= most_bytes,
            "it unpacks to over {}, which is the limit for a file of its size; unpack it first",
            bytesize::ByteSize(most_bytes)
        );
        file.write_all(&buffer[..count]).map_err(with_remedy)?;
    };
    Ok(Unpacked { file, damage })
}

/// Whether a database is shorter than its header says.
pub fn is_cut_off(path: &Path) -> io::Result<bool> {
    let mut file = std::fs::File::open(path)?;
    let mut header = [0; 32];
    file.read_exact(&mut header)?;
    let page_bytes = match u16::from_be_bytes([header[16], header[17]]) {
        1 => 1 << 16,
        bytes => u64::from(bytes),
    };
    let pages = u32::from_be_bytes([header[28], header[29], header[30], header[31]]);
    Ok(file.metadata()?.len() < page_bytes * u64::from(pages))
}

/// Has `nsys` export a report, to [`EXPORT_NAME`] in a temporary folder.
pub fn export(report: &Path) -> Result<TempDir> {
    let folder = tempfile::tempdir().map_err(with_remedy)?;
    let outcome = Command::new("nsys")
        .args(EXPORT_WORDS)
        .arg(folder.path().join(EXPORT_NAME))
        // An absolute path can't be taken for an option.
        .arg(std::path::absolute(report)?)
        .stdin(Stdio::null())
        .output();
    let command = export_command(report);
    let output = match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => bail!(
            "only Nsight Systems can read its own reports, and nsys is not on PATH. \
             Where it is installed, run this, and give cuhost the result:\n  {command}"
        ),
        outcome => outcome.context("cannot run nsys")?,
    };
    let said = [output.stdout, output.stderr].concat();
    let said = String::from_utf8_lossy(&said);
    let last_line = said.trim().rsplit(['\n', '\r']).next().unwrap_or_default();
    ensure!(
        output.status.success() && folder.path().join(EXPORT_NAME).is_file(),
        "nsys could not export it ({}): {last_line}\n\
         It needs an nsys at least as new as the one that made the report:\n  {command}",
        output.status
    );
    Ok(folder)
}

pub const EXPORT_NAME: &str = "export.sqlite";

fn export_command(report: &Path) -> String {
    let output = report.with_extension("sqlite");
    let paths = [output.as_os_str(), report.as_os_str()].map(OsStr::to_string_lossy);
    let paths = shlex::try_join(paths.iter().map(AsRef::as_ref)).unwrap_or_default();
    format!("nsys {} {paths}", EXPORT_WORDS.join(" "))
}
