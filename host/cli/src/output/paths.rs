//! The names of output files.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

/// Fills in `{host}`, `{rank}` and `{pid}` for this process.
#[cfg(capture)]
pub fn fill_in(template: &Path) -> PathBuf {
    let host = cuhost_wire::host_name();
    fill_in_with(
        template,
        &host,
        cuhost_wire::rank().unwrap_or(0),
        std::process::id(),
    )
}

/// Where the template would give every rank the same path, ranks after 0 get their number:
/// `run.cuhost` becomes `run.rank3.cuhost`.
#[cfg(capture)]
fn fill_in_with(template: &Path, host: &str, rank: u32, pid: u32) -> PathBuf {
    let mut path = template.to_owned();
    let mut differs_by_rank = false;
    if let Some(text) = template.to_str() {
        path = text
            .replace("{rank}", &rank.to_string())
            .replace("{pid}", &pid.to_string())
            .replace("{host}", &host.replace(std::path::is_separator, "_"))
            .into();
        let names_the_process = text.contains("{pid}") && text.contains("{host}");
        differs_by_rank = text.contains("{rank}") || names_the_process;
    }
    if rank == 0 || differs_by_rank || is_stream(&path) {
        return path;
    }
    with_tag(&path, &format!("rank{rank}"))
}

/// Puts `tag` before the extension: `run.cuhost` becomes `run.TAG.cuhost`.
pub fn with_tag(path: &Path, tag: &str) -> PathBuf {
    let mut name = OsString::from(path.file_stem().unwrap_or_default());
    name.push(".");
    name.push(tag);
    if let Some(extension) = path.extension() {
        name.push(".");
        name.push(extension);
    }
    path.with_file_name(name)
}

/// Whether `path` is a pipe, a device or an inherited descriptor, which writers share.
pub(super) fn is_stream(path: &Path) -> bool {
    const DESCRIPTORS: [&str; 4] = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"];
    let is_descriptor = DESCRIPTORS
        .iter()
        .any(|descriptor| path.starts_with(descriptor));
    is_descriptor || path.metadata().is_ok_and(|metadata| !metadata.is_file())
}

/// Refuses an output that is one of `inputs`, by whatever path or link. `role` says what they are,
/// as in `being replayed`.
pub fn ensure_not_an_input(
    output: Option<&Path>,
    inputs: &[impl AsRef<Path>],
    role: &str,
) -> Result<()> {
    let Some(output) = output.filter(|output| !is_stream(output)) else {
        return Ok(());
    };
    for input in inputs {
        // Opening a named pipe would wait for its writer.
        let is_same =
            input.as_ref().is_file() && same_file::is_same_file(output, input).unwrap_or(false);
        ensure!(
            !is_same,
            "writing {} would overwrite a file that is {role}",
            output.display()
        );
    }
    Ok(())
}

#[cfg(capture)]
#[test]
fn every_rank_gets_a_path_of_its_own() {
    let cases = [
        (
            "out/{host}-{rank}-{pid}.cuhost",
            3,
            "out/node_1-3-41.cuhost",
        ),
        ("rank-{rank}.cuhost", 0, "rank-0.cuhost"),
        ("run.cuhost", 0, "run.cuhost"),
        ("run.cuhost", 3, "run.rank3.cuhost"),
        ("{host}", 3, "node_1.rank3"),
        ("/dev/stdout", 3, "/dev/stdout"),
    ];
    for (template, rank, expected) in cases {
        let path = fill_in_with(template.as_ref(), "node/1", rank, 41);
        assert_eq!(path, Path::new(expected));
    }
}
