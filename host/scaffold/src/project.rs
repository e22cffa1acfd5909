//! A plugin's folder: its name, language and tests.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::Language;

const SETTINGS_FILE: &str = "plugin.toml";
const TESTS_FOLDER: &str = "tests";
const INPUT_EXTENSIONS: [&str; 2] = ["cuhost", "scenario"];
const SOURCE_EXTENSIONS: [&str; 6] = ["rs", "py", "js", "ts", "c", "h"];

#[derive(Debug)]
pub struct Project {
    /// An absolute path.
    pub folder: PathBuf,
    pub name: String,
    tests: BTreeMap<String, TestSettings>,
}

/// One replay, and the file that holds its saved report. Paths start from the project's folder.
#[derive(Debug, PartialEq)]
pub struct TestCase {
    pub name: String,
    pub inputs: Vec<PathBuf>,
    /// What follows `--plugin NAME.wasm` on the command line.
    pub args: Vec<String>,
    pub expected: PathBuf,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    name: Option<String>,
    tests: BTreeMap<String, TestSettings>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct TestSettings {
    inputs: Vec<PathBuf>,
    args: Vec<String>,
}

/// A name has to suit the WIT's `identify`, a crate and a file.
pub(crate) fn check_name(name: &str) -> Result<()> {
    let is_plain = name
        .chars()
        .all(|letter| letter.is_ascii_alphanumeric() || "_-".contains(letter));
    ensure!(
        is_plain
            && name.len() <= 64
            && name.starts_with(|letter: char| letter.is_ascii_alphabetic()),
        "{name:?} cannot be a name: use up to 64 letters, digits, `_` or `-`, starting with a letter"
    );
    Ok(())
}

/// The files directly in `folder` that have one of `extensions`, sorted. A missing folder has none.
pub(crate) fn files_in(folder: &Path, extensions: &[&str]) -> Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        other => other.with_context(|| format!("cannot list {}", folder.display()))?,
    };
    let mut paths = entries
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<Vec<_>>>()?;
    paths.retain(|path| {
        path.extension()
            .is_some_and(|found| extensions.iter().any(|wanted| found == *wanted))
    });
    paths.sort();
    Ok(paths)
}

impl Project {
    /// Without a name in `plugin.toml`, the plugin is named after its folder.
    pub fn open(folder: &Path) -> Result<Project> {
        ensure!(folder.is_dir(), "{} is not a folder", folder.display());
        let path = folder.join(SETTINGS_FILE);
        let settings: Settings = match fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Settings::default(),
            text => {
                let text = text.with_context(|| format!("cannot read {}", path.display()))?;
                toml::from_str(&text).with_context(|| path.display().to_string())?
            }
        };
        let folder_name = folder
            .canonicalize()?
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        let name = settings.name.unwrap_or(folder_name);
        check_name(&name).with_context(|| format!("set `name` in {}", path.display()))?;
        Ok(Project {
            folder: std::path::absolute(folder)?,
            name,
            tests: settings.tests,
        })
    }

    pub fn language(&self) -> Result<Language> {
        Language::of_project(&self.folder).with_context(|| {
            let files = Language::ALL
                .map(|language| language.main_files().join(", "))
                .join(", ");
            format!(
                "{} has none of {files}; `cuhost plugin new NAME` makes a plugin",
                self.folder.display()
            )
        })
    }

    pub fn wasm(&self) -> PathBuf {
        self.folder.join(format!("{}.wasm", self.name))
    }

    /// A source file that has changed since the plugin was built.
    pub fn newer_source(&self) -> Result<Option<PathBuf>> {
        let changed = |path: &Path| {
            fs::metadata(path)
                .and_then(|metadata| metadata.modified())
                .ok()
        };
        let mut sources = files_in(&self.folder, &SOURCE_EXTENSIONS)?;
        sources.extend(files_in(&self.folder.join("src"), &SOURCE_EXTENSIONS)?);
        Ok(sources
            .into_iter()
            .find(|source| changed(source) > changed(&self.wasm())))
    }

    /// A test for each recording and scenario in `tests/`, and for each `[tests.NAME]` of `plugin.toml`.
    pub fn tests(&self) -> Result<Vec<TestCase>> {
        let mut inputs: BTreeMap<String, Vec<PathBuf>> = BTreeMap::new();
        for path in files_in(&self.folder.join(TESTS_FOLDER), &INPUT_EXTENSIONS)? {
            let name = path
                .file_stem()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned();
            let earlier =
                inputs.insert(name.clone(), vec![path.strip_prefix(&self.folder)?.into()]);
            ensure!(
                earlier.is_none(),
                "{TESTS_FOLDER}/ has both a recording and a scenario named {name}"
            );
        }
        for (name, settings) in &self.tests {
            check_name(name).context("a test in plugin.toml")?;
            if !settings.inputs.is_empty() {
                inputs.insert(name.clone(), settings.inputs.clone());
            }
            ensure!(
                inputs.contains_key(name),
                "[tests.{name}] in {SETTINGS_FILE} needs `inputs`"
            );
        }
        let case = |(name, inputs): (String, _)| TestCase {
            args: self
                .tests
                .get(&name)
                .map(|settings| settings.args.clone())
                .unwrap_or_default(),
            expected: Path::new(TESTS_FOLDER).join(format!("{name}.expected.json")),
            name,
            inputs,
        };
        Ok(inputs.into_iter().map(case).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tests_of(settings: &str) -> Result<Vec<TestCase>> {
        let folder = tempfile::tempdir()?;
        fs::create_dir(folder.path().join("tests"))?;
        for file in [
            "tests/b.scenario",
            "tests/a.cuhost",
            "tests/a.expected.json",
        ] {
            fs::write(folder.path().join(file), "")?;
        }
        fs::write(
            folder.path().join(SETTINGS_FILE),
            format!("\u{feff}name = 'mine'\r\n{settings}"),
        )?;
        Project::open(folder.path())?.tests()
    }

    #[test]
    fn tests_come_from_files_and_settings() {
        let tests =
            tests_of("[tests.b]\nargs = ['--opt', 'top=1']\n[tests.c]\ninputs = ['x', 'y']")
                .unwrap();
        let summary: Vec<_> = tests
            .iter()
            .map(|test| (&*test.name, test.inputs.len(), test.args.len()))
            .collect();
        assert_eq!(summary, [("a", 1, 0), ("b", 1, 2), ("c", 2, 0)]);
        assert_eq!(tests[2].expected, Path::new("tests/c.expected.json"));
    }

    #[test]
    fn bad_settings_are_named() {
        let error = |settings| format!("{:#}", tests_of(settings).unwrap_err());
        assert!(error("[tests.c]\nargs = []").contains("[tests.c] in plugin.toml needs `inputs`"));
        assert!(error("[tests.a]\narg = []").contains("unknown field `arg`"));
        assert!(error("[tests.'../a']\ninputs = ['x']").contains("cannot be a name"));
    }
}
