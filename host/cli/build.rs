//! Builds the collector and the built-in plugins from source, for the binary to embed.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const WASM_TARGET: &str = "wasm32-unknown-unknown";

fn main() {
    let root = Path::new(&variable("CARGO_MANIFEST_DIR"))
        .ancestors()
        .nth(2)
        .expect("host/cli has a root")
        .to_owned();
    let out = PathBuf::from(variable("OUT_DIR"));
    let nested = Nested {
        folder: nested_folder(&out),
        root,
    };
    nested.watch(&["Cargo.toml", "Cargo.lock", "plugins", "sdk/rust", "wit"]);
    fs::write(out.join("plugins.rs"), nested.plugins()).expect("OUT_DIR is writable");

    println!("cargo::rustc-check-cfg=cfg(capture)");
    if env::var_os("CARGO_FEATURE_CAPTURE").is_some() && variable("CARGO_CFG_TARGET_OS") == "linux"
    {
        nested.watch(&["host/collector", "host/cupti", "host/wire"]);
        println!("cargo::rustc-cfg=capture");
        println!(
            "cargo::rustc-env=CUHOST_COLLECTOR={}",
            nested.collector().display()
        );
    }
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}

/// The outer build holds its own folder's lock. This one is beside it, so that builds, tests and lints share it.
fn nested_folder(out: &Path) -> PathBuf {
    let profile = out
        .ancestors()
        .nth(3)
        .expect("OUT_DIR is PROFILE/build/PACKAGE/out");
    profile.with_file_name("embedded")
}

struct Nested {
    root: PathBuf,
    folder: PathBuf,
}

impl Nested {
    fn watch(&self, paths: &[&str]) {
        paths.iter().for_each(|path| {
            println!("cargo::rerun-if-changed={}", self.root.join(path).display())
        });
    }

    fn cargo(&self, profile: &str, target: &str) -> Command {
        let mut cargo = Command::new(variable("CARGO"));
        cargo
            .current_dir(&self.root)
            .args(["build", "--profile", profile, "--target", target]);
        cargo
            .arg("--target-dir")
            .arg(&self.folder)
            .env("CARGO_BUILD_BUILD_DIR", &self.folder);
        // Under `cargo clippy` this would lint them again, and keep plain builds from sharing the result.
        cargo
            .env_remove("RUSTC_WORKSPACE_WRAPPER")
            .env_remove("CLIPPY_ARGS");
        cargo
    }

    /// The source of a list of each plugin's name and bytes.
    fn plugins(&self) -> String {
        require_wasm_target();
        let folders = fs::read_dir(self.root.join("plugins"))
            .expect("the plugins folder exists")
            .flatten();
        let crates = folders.filter(|folder| folder.path().join("Cargo.toml").exists());
        let mut names: Vec<String> = crates
            .map(|folder| folder.file_name().to_string_lossy().into())
            .collect();
        names.sort();
        let mut cargo = self.cargo("plugin", WASM_TARGET);
        cargo.args(names.iter().flat_map(|name| ["--package", name]));
        run(
            cargo.env("CARGO_ENCODED_RUSTFLAGS", ""),
            "the built-in plugins",
        );
        let built = self.folder.join(WASM_TARGET).join("plugin");
        let entry = |name: &String| {
            format!(
                "({name:?}, include_bytes!({:?})),",
                built.join(format!("{name}.wasm"))
            )
        };
        format!("&[{}]", names.iter().map(entry).collect::<String>())
    }

    fn collector(&self) -> PathBuf {
        let target = variable("TARGET");
        let mut cargo = self.cargo("collector", &target);
        if let Some(linker) = env::var_os("RUSTC_LINKER") {
            cargo.env(
                format!(
                    "CARGO_TARGET_{}_LINKER",
                    target.to_uppercase().replace('-', "_")
                ),
                linker,
            );
        }
        run(
            cargo.args(["--package", "cuhost-collector"]),
            "the collector",
        );
        self.folder
            .join(target)
            .join("collector/libcuhost_collector.so")
    }
}

fn require_wasm_target() {
    let query = Command::new(variable("RUSTC"))
        .args(["--print", "target-libdir", "--target", WASM_TARGET])
        .output();
    let folder = String::from_utf8(query.expect("rustc runs").stdout).unwrap_or_default();
    if !Path::new(folder.trim()).is_dir() {
        fail(&format!(
            "the built-in plugins need Rust's {WASM_TARGET} target: run `rustup target add {WASM_TARGET}`, \
             or with conda-forge's Rust, install rust-std-{WASM_TARGET}"
        ));
    }
}

fn run(cargo: &mut Command, what: &str) {
    if !cargo.status().is_ok_and(|status| status.success()) {
        fail(&format!("{what} failed to build"));
    }
}

fn fail(message: &str) -> ! {
    println!("cargo::error={message}");
    std::process::exit(1)
}
