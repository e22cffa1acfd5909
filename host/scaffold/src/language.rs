//! The languages that have an SDK.

use std::fmt;
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Rust,
    Python,
    /// JavaScript; rename plugin.js to plugin.ts for TypeScript
    Js,
    C,
}

impl Language {
    pub const ALL: [Language; 4] = [Self::Rust, Self::Python, Self::Js, Self::C];

    /// The files that mark a project in this language.
    pub(crate) fn main_files(self) -> &'static [&'static str] {
        match self {
            Self::Rust => &["Cargo.toml"],
            Self::Python => &["plugin.py"],
            Self::Js => &["plugin.js", "plugin.ts"],
            Self::C => &["plugin.c"],
        }
    }

    pub(crate) fn of_project(folder: &Path) -> Option<Language> {
        Self::ALL.into_iter().find(|language| {
            language
                .main_files()
                .iter()
                .any(|file| folder.join(file).is_file())
        })
    }

    /// The file that an author edits first.
    pub fn source_file(self) -> &'static str {
        if self == Self::Rust {
            "src/lib.rs"
        } else {
            self.main_files()[0]
        }
    }

    /// Its name after `--lang`, and its folder under `sdk/`.
    pub fn id(self) -> &'static str {
        match self {
            Self::Rust => "rust",
            Self::Python => "python",
            Self::Js => "js",
            Self::C => "c",
        }
    }
}

impl fmt::Display for Language {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Rust => "Rust",
            Self::Python => "Python",
            Self::Js => "JavaScript",
            Self::C => "C",
        })
    }
}
