use std::fs;

use anyhow::Result;

use super::Schema;
use crate::repository;

/// Reads the manual's TOML examples as one file, followed by a second file.
fn read(second_file: &str) -> Result<Schema> {
    let manual = include_str!("../../../../docs/internals/growing-the-wit.md");
    let blocks = manual.split("```");
    let examples: String = blocks
        .filter_map(|block| block.strip_prefix("toml"))
        .collect();
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("1.toml"), examples)?;
    fs::write(folder.path().join("2.toml"), second_file)?;
    Schema::read(folder.path())
}

fn error_of(second_file: &str) -> String {
    format!("{:#}", read(second_file).err().unwrap())
}

#[test]
fn the_manuals_example_reads() {
    let schema = read("").unwrap();
    let kind = &schema.kinds[0];
    assert_eq!(kind.function(&kind.columns[0]), "prefetch-bytes");
    assert!(kind.span().is_some());
    assert!(schema.call_categories[0].functions[0].matches("cuMemsetD8"));
}

#[test]
fn names_that_collide_are_refused() {
    let error = |kind: &str, column: &str| {
        error_of(&format!(
            "[kinds.{kind}]
            doc = ''
            include = ['timed']
            columns.{column} = {{ type = 'u32', doc = '' }}"
        ))
    };
    assert!(error("prefetch", "other").contains("defines prefetch a second time"));
    assert!(error("prefetch_cause", "other").contains("two types named PrefetchCause"));
    assert!(error("wait", "duration").contains("two members named duration"));
    assert!(error("raw", "values").contains("the function raw-values"));
}

#[test]
fn a_role_must_agree_with_the_columns() {
    let error = |keys: &str| error_of(&format!("[kinds.part]\ndoc = ''\n{keys}"));
    let parent = "columns.parent = { type = 'row:prefetch', doc = '' }";
    assert!(error(parent).contains("must have the role `child`"));
    assert!(error("role = 'child'").contains("must have the role `child`"));
    assert!(error("key = ['id']").contains("only the role `run`"));
    assert!(error("role = 'run'\nkey = ['id']").contains("names no column: id"));
}

#[test]
fn ambiguous_call_categories_are_refused() {
    let error = |name: &str, pattern: &str| {
        error_of(&format!(
            "[call_categories.{name}]\ndoc = ''\nfunctions = ['{pattern}']"
        ))
    };
    assert!(error("fill", "cuMemsetD8").contains("cuMemset* and cuMemsetD8 overlap"));
    assert!(error("memory", "cuMem*").contains("cuMemset* and cuMem* overlap"));
    assert!(error("wait", "cu*Synchronize").contains("must be a function's name"));
    assert!(error("other", "cuInit").contains("two call categories named other"));
}

/// A function that CUPTI has a callback for.
struct ApiFunction {
    name: &'static str,
    /// What it gives the GPU, such as `kernel`, or `-` for nothing.
    work: &'static str,
}

fn api_functions() -> Vec<ApiFunction> {
    let mut functions = Vec::new();
    for line in include_str!("../../../cupti/tables/functions.txt").lines() {
        let words: Vec<_> = line.split(' ').collect();
        if let ["driver" | "runtime", _id, name, _symbol, work, ..] = words[..] {
            functions.push(ApiFunction { name, work });
        }
    }
    assert!(functions.len() > 1000);
    functions
}

fn real_schema() -> Schema {
    Schema::read(&repository().join("wit/schema")).unwrap()
}

/// The names of the categories with a pattern that matches `function`.
fn categories_of<'a>(schema: &'a Schema, function: &str) -> Vec<&'a str> {
    let mut names = Vec::new();
    for category in &schema.call_categories {
        let patterns = &category.functions;
        if patterns.iter().any(|pattern| pattern.matches(function)) {
            names.push(category.name.as_str());
        }
    }
    names
}

#[test]
fn every_call_pattern_matches_a_real_function() {
    let schema = real_schema();
    let functions = api_functions();
    let categories = schema.call_categories.iter();
    let patterns = categories.flat_map(|category| &category.functions);
    for pattern in patterns.chain(&schema.blocking_calls) {
        let is_used = functions
            .iter()
            .any(|function| pattern.matches(function.name));
        assert!(is_used, "{pattern} matches no function");
    }
}

#[test]
fn each_real_function_has_at_most_one_category_and_it_suits_its_work() {
    let schema = real_schema();
    for ApiFunction { name, work } in api_functions() {
        let categories = categories_of(&schema, name);
        assert!(categories.len() <= 1, "{name} is in {categories:?}");
        match work {
            "kernel" | "graph" => assert_eq!(categories, ["launch"], "{name}"),
            "copy" | "memset" => assert_eq!(categories, [work], "{name}"),
            _ => {}
        }
        if name.ends_with("Synchronize") {
            assert_eq!(categories, ["sync"], "{name}");
        }
        let blocking = &schema.blocking_calls;
        if blocking.iter().any(|pattern| pattern.matches(name)) {
            assert_eq!(categories.len(), 1, "{name} can block, but has no category");
        }
    }
}

/// A plugin that subscribes to the blocking calls must run on every default recording of 0.1.0,
/// and one built for 0.1.0 must run on every default recording of today.
#[test]
fn the_blocking_calls_are_those_of_the_first_release() {
    let released = "cuCtxSynchronize cuStreamSynchronize cuEventSynchronize cuStreamWaitEvent \
        cuMemcpy* cuMemAlloc* cuMemFree* cuMemHostAlloc cuMemHostRegister cuMemHostUnregister \
        cuMemCreate cuMemRelease cuMemMap cuMemUnmap cuMemSetAccess cuModuleLoad* \
        cuModuleGetFunction cuLibraryLoad* cuLibraryGetModule cuLink* cuGraphInstantiate* \
        cuGraphLaunch cuCtxCreate cuDevicePrimaryCtxRetain";
    let blocking = real_schema().blocking_calls;
    let patterns: Vec<_> = blocking.iter().map(ToString::to_string).collect();
    assert_eq!(patterns.join(" "), released);
}
