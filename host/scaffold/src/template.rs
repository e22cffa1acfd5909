//! `cuhost plugin new`: one of `examples/plugins`, renamed, with tests and a CI workflow.

use std::path::Path;

use anyhow::{Result, ensure};
use include_dir::{Dir, include_dir};

use crate::project::check_name;
use crate::{Language, Project, vendor};

/// The name that the examples have.
const EXAMPLE_NAME: &str = "kernel_summary";

static TESTS: Dir = include_dir!("$CARGO_MANIFEST_DIR/template/tests");

/// Each file's path in a project, and its text.
macro_rules! example {
    ($language:literal: $($path:literal)*) => {
        vec![$(($path, include_str!(concat!("../../../examples/plugins/", $language, "/", $path)))),*]
    };
}

fn texts(language: Language) -> Vec<(&'static str, &'static str)> {
    let mut texts = match language {
        Language::Rust => example!("rust": "Cargo.toml" "src/lib.rs" "src/tests.rs"),
        Language::Python => example!("python": "plugin.py" "pyproject.toml"),
        Language::Js => example!("js": "plugin.js" "tsconfig.json"),
        Language::C => example!("c": "plugin.c" "compile_flags.txt"),
    };
    texts.extend([
        ("plugin.toml", include_str!("../template/plugin.toml")),
        ("README.md", include_str!("../template/README.md.in")),
        (".gitignore", include_str!("../template/gitignore")),
        (
            ".github/workflows/test.yml",
            include_str!("../template/workflow.yml"),
        ),
    ]);
    texts
}

/// Makes `folder`, whose last part is the plugin's name.
pub fn create(folder: &Path, language: Language) -> Result<Project> {
    let name = folder
        .file_name()
        .unwrap_or(folder.as_os_str())
        .to_string_lossy();
    check_name(&name)?;
    let is_free = !folder.exists()
        || folder
            .read_dir()
            .is_ok_and(|mut entries| entries.next().is_none());
    ensure!(
        is_free,
        "{} already exists; choose another name",
        folder.display()
    );

    let fill = |text: &str| {
        text.replace("{source}", language.source_file())
            .replace(EXAMPLE_NAME, &name)
    };
    for (path, text) in texts(language) {
        vendor::write(&folder.join(path), fill(text).as_bytes())?;
    }
    for file in TESTS.files() {
        let text = file.contents_utf8().map(fill);
        let contents = text.as_ref().map_or(file.contents(), String::as_bytes);
        vendor::write(&folder.join("tests").join(file.path()), contents)?;
    }
    vendor::ensure(folder, language)?;
    Project::open(folder)
}
