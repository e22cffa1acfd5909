//! Has the C compiler check claims against NVIDIA's real headers, which `tools/setup.sh` fetches.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Version;

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../.tools/cupti")
}

/// Every fetched release, with its `CUPTI_API_VERSION`, oldest first.
pub fn releases() -> Vec<(Version, String)> {
    let entries =
        fs::read_dir(folder()).expect("no headers: run `python3 host/cupti/tools/headers.py`");
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let version = |name: &str| {
        let text = header(name, "cupti_version.h");
        let mut lines = text.lines();
        let number = lines.find_map(|line| line.strip_prefix("#define CUPTI_API_VERSION "));
        Version(number.unwrap().parse().unwrap())
    };
    let mut releases: Vec<_> = names
        .filter(|name| name.starts_with('1'))
        .map(|name| (version(&name), name))
        .collect();
    releases.sort();
    releases
}

pub fn header(release: &str, name: &str) -> String {
    String::from_utf8_lossy(&fs::read(folder().join(release).join("include").join(name)).unwrap())
        .into_owned()
}

pub fn claim(expression: &str) -> String {
    format!("_Static_assert({expression}, \"\");\n")
}

/// The claim that a member has this offset and size.
pub fn placed(ty: &str, member: &str, offset: usize, size: usize) -> String {
    claim(&format!(
        "offsetof({ty}, {member}) == {offset} && sizeof((({ty} *)0)->{member}) == {size}"
    ))
}

/// The compiler's complaints, if it has any. It optimises, so a call to `wrong()` that it can't
/// rule out is one.
pub fn complaints(release: &str, source: &str) -> Option<String> {
    let scratch = tempfile::tempdir().unwrap();
    let prelude = "#include <stddef.h>\nvoid wrong(void) __attribute__((error(\"wrong\")));\n";
    fs::write(scratch.path().join("claims.c"), [prelude, source].concat()).unwrap();
    let includes = [release, "crt"].map(|name| format!("-I{}/{name}/include", folder().display()));
    let mut compiler = Command::new("cc");
    compiler
        .current_dir(&scratch)
        .args(["-w", "-O1", "-S", "-fmax-errors=20", "claims.c"])
        .args(includes);
    let output = compiler.output().expect("a C compiler");
    (!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into_owned())
}

pub fn compile(release: &str, source: &str) {
    if let Some(complaints) = complaints(release, source) {
        panic!("CUPTI {release} disagrees:\n{complaints}");
    }
}
