//! `cuhost listen`: tells processes that aren't cuhost's children how to join.

use std::io::{self, Write};

use crate::Environment;

/// Prints `export NAME=VALUE` lines for a shell, in one write, so that a reader never sees only some of them.
pub fn announce(environment: &Environment) -> io::Result<()> {
    let mut lines = String::new();
    for (name, value) in environment {
        let value = value.to_string_lossy();
        let quoted = shlex::try_quote(&value).map_err(io::Error::other)?;
        lines += &format!("export {}={quoted}\n", name.display());
    }
    let mut stdout = io::stdout();
    stdout.write_all(lines.as_bytes())?;
    stdout.flush()?;
    let pid = std::process::id();
    writeln!(
        io::stderr(),
        "cuhost {pid}: processes started with these variables join. Ctrl-C or SIGTERM gives the report."
    )
}
