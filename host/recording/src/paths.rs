//! Output paths that the ranks of a job can share.

use std::ffi::OsString;
use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

/// Fills in `{host}`, `{rank}` and `{pid}`. A process with no rank counts as rank 0.
///
/// Where the template would give every rank the same path, ranks after 0 get their number:
/// `run.cuhost` becomes `run.rank3.cuhost`.
pub fn expand_path(template: &Path, host: &str, rank: Option<u32>, pid: u32) -> PathBuf {
    let rank = rank.unwrap_or(0);
    let text = template.to_str();
    let path = text.map_or(template.into(), |text| {
        let text = text
            .replace("{rank}", &rank.to_string())
            .replace("{pid}", &pid.to_string());
        PathBuf::from(text.replace("{host}", &host.replace(std::path::is_separator, "_")))
    });
    let is_own = text.is_some_and(|text| {
        text.contains("{rank}") || text.contains("{pid}") && text.contains("{host}")
    });
    if rank == 0 || is_own || is_stream(&path) {
        path
    } else {
        with_tag(&path, &format!("rank{rank}"))
    }
}

/// Creates or empties `path`, unless another cuhost is writing it: then it creates a new file beside it,
/// such as `run.2.cuhost`. Returns the path used, which is held until the file is closed.
pub fn create_unique(path: &Path) -> io::Result<(File, PathBuf)> {
    let file = File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)?;
    if is_stream(path) {
        return Ok((file, path.into()));
    }
    if claim(&file) {
        file.set_len(0)?;
        return Ok((file, path.into()));
    }
    let mut number = 2u64;
    loop {
        let beside = with_tag(path, &number.to_string());
        match File::create_new(&beside) {
            Ok(file) if claim(&file) => return Ok((file, beside)),
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => number += 1,
        }
    }
}

/// Some cluster file systems have no locks. There, only the rank in the name keeps files apart.
fn claim(file: &File) -> bool {
    !matches!(file.try_lock(), Err(TryLockError::WouldBlock))
}

/// Whether `path` is a pipe, a device or an inherited descriptor, which writers share.
fn is_stream(path: &Path) -> bool {
    ["/dev/stdout", "/dev/stderr", "/dev/fd"]
        .iter()
        .any(|stream| path.starts_with(stream))
        || path.metadata().is_ok_and(|metadata| !metadata.is_file())
}

fn with_tag(path: &Path, tag: &str) -> PathBuf {
    let mut name = OsString::from(path.file_stem().unwrap_or_default());
    for part in [Some(tag.as_ref()), path.extension()].into_iter().flatten() {
        name.push(".");
        name.push(part);
    }
    path.with_file_name(name)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Write;

    use super::*;

    #[test]
    fn every_rank_gets_a_path_of_its_own() {
        let expand = |template: &str, rank| expand_path(template.as_ref(), "node/1", rank, 41);
        assert_eq!(
            expand("out/{host}-{rank}-{pid}.cuhost", Some(3)),
            Path::new("out/node_1-3-41.cuhost")
        );
        assert_eq!(
            expand("rank-{rank}.cuhost", None),
            Path::new("rank-0.cuhost")
        );
        assert_eq!(expand("run.cuhost", Some(0)), Path::new("run.cuhost"));
        assert_eq!(expand("run.cuhost", Some(3)), Path::new("run.rank3.cuhost"));
        assert_eq!(expand("{host}", Some(3)), Path::new("node_1.rank3"));
        assert_eq!(expand("/dev/stdout", Some(3)), Path::new("/dev/stdout"));
    }

    #[test]
    fn a_file_is_replaced_only_once_its_writer_has_closed_it() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("run.cuhost");
        let (mut first, _) = create_unique(&path).unwrap();
        first.write_all(b"first").unwrap();
        let others = [(); 2].map(|()| create_unique(&path).unwrap().1);
        assert_eq!(
            others,
            ["run.2.cuhost", "run.3.cuhost"].map(|name| folder.path().join(name))
        );
        assert_eq!(fs::read(&path).unwrap(), b"first");

        drop(first);
        assert_eq!(create_unique(&path).unwrap().1, path);
        assert_eq!(fs::read(&path).unwrap(), b"");
    }
}
