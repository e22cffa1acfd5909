//! The programs that build plugins. Compilers from PyPI and npm are installed into a folder of cuhost's own;
//! Python, Node.js and Rust are the user's to install.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, io};

use anyhow::{Context, Result, bail, ensure};

use crate::Language;

pub(crate) const RUST_TARGET: &str = "wasm32-unknown-unknown";

const INSTALL_RUST: &str = "install Rust from https://rustup.rs";
const INSTALL_PYTHON: &str =
    "install Python 3 with pip: `sudo apt install python3-pip` or `brew install python`";
const INSTALL_NODE: &str =
    "install Node.js 20 or later: `sudo apt install nodejs npm` or `brew install node`";

/// Whether `cuhost plugin build` would work for a language.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Readiness {
    /// It would, with these tools.
    Ready(String),
    /// It would, after downloading this tool.
    WillDownload(String),
    /// It would not: what is missing, and how to install it.
    Missing(String),
}

#[derive(Clone, Copy)]
enum Registry {
    PyPi,
    Npm,
}

/// A package at the version that the SDKs are tested with.
#[derive(Clone, Copy)]
pub(crate) struct Package {
    registry: Registry,
    name: &'static str,
    version: &'static str,
}

pub(crate) const COMPONENTIZE_PY: Package = Package {
    registry: Registry::PyPi,
    name: "componentize-py",
    version: "0.25.1",
};
pub(crate) const ZIG: Package = Package {
    registry: Registry::PyPi,
    name: "ziglang",
    version: "0.15.2",
};
pub(crate) const JCO: Package = Package {
    registry: Registry::Npm,
    name: "@bytecodealliance/jco",
    version: "1.42.0",
};

/// Looks for a language's tools, and installs nothing.
pub fn check(language: Language) -> Readiness {
    let readiness = match language {
        Language::Rust => {
            cargo(Path::new(".")).map(|_| Readiness::Ready(format!("cargo, with {RUST_TARGET}")))
        }
        Language::Python => python().and_then(|_| COMPONENTIZE_PY.readiness()),
        Language::Js => node().and_then(|_| JCO.readiness()),
        Language::C => ZIG.readiness(),
    };
    readiness.unwrap_or_else(|error| Readiness::Missing(format!("{error:#}")))
}

fn program(names: &[&str], remedy: &str) -> Result<Command> {
    let path = names.iter().find_map(|name| which::which(name).ok());
    Ok(Command::new(path.with_context(|| {
        format!("{} is not on PATH; {remedy}", names[0])
    })?))
}

pub(crate) fn python() -> Result<Command> {
    program(&["python3", "python"], INSTALL_PYTHON)
}

pub(crate) fn node() -> Result<Command> {
    program(&["node"], INSTALL_NODE)
}

/// Cargo, where the toolchain that `folder` selects has the Wasm target.
pub(crate) fn cargo(folder: &Path) -> Result<Command> {
    let cargo = program(&["cargo"], INSTALL_RUST)?;
    let mut rustc = program(&["rustc"], INSTALL_RUST)?;
    let asked = rustc
        .args(["--print", "target-libdir", "--target", RUST_TARGET])
        .current_dir(folder)
        .output()?;
    ensure!(
        asked.status.success(),
        "rustc does not run: {}",
        String::from_utf8_lossy(&asked.stderr).trim()
    );
    let has_target = Path::new(String::from_utf8_lossy(&asked.stdout).trim()).is_dir();
    ensure!(
        has_target,
        "Rust has no {RUST_TARGET} target; run `rustup target add {RUST_TARGET}`"
    );
    Ok(cargo)
}

/// Runs a tool, with all that it prints going to stderr.
pub(crate) fn run(what: &str, command: &mut Command) -> Result<()> {
    let status = command.stdin(Stdio::null()).stdout(io::stderr()).status();
    let status = status.with_context(|| format!("cannot run {what}"))?;
    ensure!(
        status.success(),
        "{what} failed ({status}); its messages are above"
    );
    Ok(())
}

fn tools_folder() -> Result<PathBuf> {
    match env::var_os("CUHOST_TOOLS").filter(|folder| !folder.is_empty()) {
        Some(folder) => Ok(std::path::absolute(folder)?),
        None => Ok(dirs::cache_dir()
            .context("there is no cache folder; set CUHOST_TOOLS")?
            .join("cuhost-tools")),
    }
}

impl Package {
    fn title(self) -> String {
        format!("{} {}", self.name, self.version)
    }

    fn folder(self) -> Result<PathBuf> {
        let name = self.name.rsplit('/').next().unwrap_or(self.name);
        Ok(tools_folder()?.join(format!("{name}-{}", self.version)))
    }

    fn readiness(self) -> Result<Readiness> {
        if self.folder()?.is_dir() {
            return Ok(Readiness::Ready(self.title()));
        }
        self.installer(&self.folder()?)
            .map(|_| Readiness::WillDownload(self.title()))
    }

    /// A command that installs only into `folder`, and runs none of the package's scripts.
    fn installer(self, folder: &Path) -> Result<Command> {
        let Package {
            registry,
            name,
            version,
        } = self;
        let mut command;
        match registry {
            Registry::PyPi => {
                let has_pip = python()?
                    .args(["-c", "import pip"])
                    .output()?
                    .status
                    .success();
                ensure!(has_pip, "Python has no pip; {INSTALL_PYTHON}");
                command = python()?;
                command.args([
                    "-m",
                    "pip",
                    "install",
                    "--quiet",
                    "--no-compile",
                    "--only-binary=:all:",
                ]);
                command
                    .env("PIP_DISABLE_PIP_VERSION_CHECK", "1")
                    .env("PIP_ROOT_USER_ACTION", "ignore");
                command.arg(format!("{name}=={version}")).arg("--target");
            }
            Registry::Npm => {
                command = program(&["npm"], INSTALL_NODE)?;
                command.args([
                    "install",
                    "--ignore-scripts",
                    "--no-audit",
                    "--no-fund",
                    "--loglevel=error",
                ]);
                command.arg(format!("{name}@{version}")).arg("--prefix");
            }
        }
        command.arg(folder);
        Ok(command)
    }

    /// The package's folder. It appears by a rename, so an interrupted or concurrent install never leaves half of one.
    pub(crate) fn install(self) -> Result<PathBuf> {
        let (tools, folder) = (tools_folder()?, self.folder()?);
        if folder.is_dir() {
            return Ok(folder);
        }
        let staging = fs::create_dir_all(&tools).and_then(|()| tempfile::tempdir_in(&tools));
        let staging = staging
            .with_context(|| format!("cannot write to {}; set CUHOST_TOOLS", tools.display()))?;
        let mut installer = self.installer(staging.path())?;
        eprintln!(
            "Installing {} into {}, once",
            self.title(),
            folder.display()
        );
        run(&format!("the download of {}", self.title()), &mut installer)?;
        if let Err(error) = fs::rename(staging.path(), &folder)
            && !folder.is_dir()
        {
            bail!("cannot create {}: {error}", folder.display());
        }
        Ok(folder)
    }
}
