//! `cuhost plugin test`: replays a project's recordings and scenarios, and compares with its saved reports.

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Parser;
use cuhost_report::{Format, Report, Status, Style, plain};
use cuhost_scaffold::{Project, TestCase};
use serde_json::{Map, Value, json};
use similar::TextDiff;

use crate::analysis::{self, AnalysisArgs};

/// A larger output file is saved as its size and hash.
const MAX_SAVED_TEXT_BYTES: usize = 16 << 10;

#[derive(clap::Args)]
pub struct Args {
    /// The plugin's folder
    #[arg(default_value = ".", value_hint = clap::ValueHint::DirPath)]
    dir: PathBuf,

    /// Save the present reports as the right ones
    #[arg(long)]
    update: bool,
}

/// A test's `args`.
#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
struct TestArgs {
    #[command(flatten)]
    analysis: AnalysisArgs,
}

pub fn run(args: Args) -> Result<u8> {
    let project = Project::open(&args.dir)?;
    let tests = project.tests()?;
    ensure!(
        !tests.is_empty(),
        "there are no tests: put a .cuhost or .scenario file in {}",
        args.dir.join("tests").display()
    );
    ensure!(
        project.wasm().is_file(),
        "there is no {}: run `cuhost plugin build` first",
        project.wasm().display()
    );
    if let Some(source) = project.newer_source()? {
        crate::complain(format_args!(
            "{} changed after the last `cuhost plugin build`",
            source.display()
        ));
    }
    env::set_current_dir(&project.folder)?;

    let mut out = io::stdout();
    let mut failed = 0;
    for test in &tests {
        let verdict = check(&project, test, args.update).unwrap_or_else(|error| {
            failed += 1;
            format!("FAILED: {error:#}")
        });
        format!("{}: {verdict}", test.name)
            .lines()
            .try_for_each(|line| writeln!(out, "{}", plain(line)))?;
    }
    writeln!(out, "{} passed, {failed} failed", tests.len() - failed)?;
    Ok(if failed == 0 { 0 } else { crate::CHECK_FAILED })
}

/// Gives the verdict of a test that passes.
fn check(project: &Project, test: &TestCase, update: bool) -> Result<String> {
    let output = tempfile::tempdir()?;
    let report = analysis::replay(&test.inputs, &analysis_args(project, test, output.path())?)?;
    let actual = saved_form(&report, output.path())?;
    let expected = read_saved(&test.expected);
    if matches!(&expected, Ok(Some(expected)) if *expected == actual) {
        return Ok("ok".into());
    }
    let failures = report
        .plugins
        .iter()
        .filter(|plugin| plugin.status == Status::Failed);
    let failures: String = failures
        .map(|plugin| {
            format!(
                "\n{} stopped: {}",
                plugin.name,
                plugin.error.as_deref().unwrap_or("")
            )
        })
        .collect();
    let (path, actual) = (
        test.expected.display().to_string(),
        layout(&actual, "") + "\n",
    );
    if update {
        let written = fs::create_dir_all(test.expected.with_file_name(""))
            .and_then(|()| fs::write(&path, actual));
        written.with_context(|| format!("cannot write {path}"))?;
        return Ok(format!("saved {path}{failures}"));
    }
    let Some(expected) = expected? else {
        bail!("there is no {path}; --update saves this as it:\n{actual}{failures}")
    };
    let expected = layout(&expected, "") + "\n";
    let diff = TextDiff::from_lines(&expected, &actual)
        .unified_diff()
        .header(&path, "this run")
        .to_string();
    bail!(
        "the report differs; --update accepts it\n{}{failures}",
        diff.trim_end()
    )
}

fn analysis_args(project: &Project, test: &TestCase, output: &Path) -> Result<AnalysisArgs> {
    let words = ["--plugin".into(), project.wasm().into()]
        .into_iter()
        .chain(test.args.iter().map(OsString::from));
    let parsed = TestArgs::try_parse_from(words).map_err(|error| {
        anyhow!(
            "`args` in plugin.toml: {}",
            error
                .to_string()
                .lines()
                .next()
                .unwrap_or("")
                .trim_start_matches("error: ")
        )
    })?;
    // Testing someone else's plugin must not let it change files.
    let mut grants = parsed
        .analysis
        .plugins
        .0
        .iter()
        .flat_map(|plugin| &plugin.settings.dirs);
    let may_write = grants.any(|grant| grant.writable) || parsed.analysis.config.is_some();
    ensure!(
        !may_write,
        "`args` in plugin.toml cannot use --config, or --allow-dir with :rw"
    );
    Ok(AnalysisArgs {
        output_dir: output.into(),
        ..parsed.analysis
    })
}

fn read_saved(path: &Path) -> Result<Option<Value>> {
    let text = match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        text => text.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let saved = serde_json::from_str(text.trim_start_matches('\u{feff}'));
    saved
        .map(Some)
        .with_context(|| format!("{} is not JSON; --update replaces it", path.display()))
}

/// What the plugins gave, without backtraces or versions. Its keys are fixed, so that a saved report still
/// matches when a later cuhost adds to `--format json`.
fn saved_form(report: &Report, output: &Path) -> Result<Value> {
    let style = Style {
        width: None,
        color: false,
    };
    let whole: Value = serde_json::from_str(&cuhost_report::render(report, Format::Json, &style))?;
    let each = |list: &Value, convert: &dyn Fn(&Value) -> Value| -> Value {
        list.as_array().into_iter().flatten().map(convert).collect()
    };
    let pick = |list: &Value, keys: &[&str]| {
        each(list, &|item| {
            keys.iter().map(|&key| (key, item[key].clone())).collect()
        })
    };
    let plugins = each(&whole["plugins"], &|plugin| {
        json!({
            "name": plugin["name"],
            "status": plugin["status"],
            "tables": each(&plugin["tables"], &|table| json!({
                "name": table["name"],
                "columns": pick(&table["columns"], &["name", "role", "unit", "worse"]),
                "rows": table["rows"],
            })),
            "findings": each(&plugin["findings"], &|finding| json!({
                "severity": finding["severity"],
                "code": finding["code"],
                "text": finding["text"],
                "evidence": pick(&finding["evidence"], &["name", "value", "unit"]),
            })),
        })
    });
    let mut paths: Vec<_> = report
        .plugins
        .iter()
        .flat_map(|plugin| &plugin.files)
        .collect();
    paths.sort();
    let file = |path: &PathBuf| {
        Ok((
            path.strip_prefix(output)?.display().to_string(),
            saved_file(&fs::read(path)?),
        ))
    };
    Ok(
        json!({"plugins": plugins, "files": paths.into_iter().map(file).collect::<Result<Map<_, _>>>()?}),
    )
}

fn saved_file(bytes: &[u8]) -> Value {
    match std::str::from_utf8(bytes) {
        Ok(text) if text.len() <= MAX_SAVED_TEXT_BYTES => text.split_inclusive('\n').collect(),
        _ => json!({"bytes": bytes.len(), "blake3": blake3::hash(bytes).to_string()}),
    }
}

/// Indented JSON with each row on one line, which makes for short diffs.
fn layout(value: &Value, indent: &str) -> String {
    let inner = format!("{indent}  ");
    let (open, items, close): (_, Vec<_>, _) = match value {
        Value::Array(items) if !items.is_empty() => (
            '[',
            items.iter().map(|item| layout(item, &inner)).collect(),
            ']',
        ),
        Value::Object(fields) => {
            let items: Vec<_> = fields
                .iter()
                .map(|(key, item)| format!("{}: {}", json!(key), layout(item, &inner)))
                .collect();
            if !fields
                .values()
                .any(|item| item.is_array() || item.is_object())
            {
                return format!("{{{}}}", items.join(", "));
            }
            ('{', items, '}')
        }
        _ => return value.to_string(),
    };
    format!(
        "{open}\n{inner}{}\n{indent}{close}",
        items.join(&format!(",\n{inner}"))
    )
}
