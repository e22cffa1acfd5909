use super::*;
use crate::Batch;
use crate::events::Kind;
use crate::testing::TestBatch;

/// The warnings of some globs that have been shown these names.
fn misses(globs: &[&str], names: &[&str]) -> Vec<String> {
    let mut rows = TestBatch::default();
    for &name in names {
        rows.push(Kind::Kernel, [("name", name.into())]);
    }
    let mut globs = Globs::new(globs, Glob::for_kernels);
    for kernel in Batch::new(rows).kernels() {
        globs.matches(kernel.name());
    }
    let mut report = Report::default();
    globs.report_misses(&mut report, "kernel");
    let findings = report.findings.into_iter();
    findings.map(|finding| finding.text).collect()
}

#[test]
fn a_glob_that_misses_lists_what_was_meant() {
    let names = [
        "Forward",
        "forward_hook",
        "Linear: layers.0.attention",
        "void app::scale<float>(float*)",
        "Größe",
    ];
    let cases = [
        ("forward", "`Forward`, `forward_hook`"),
        ("Forward ", "`Forward`, `forward_hook`"),
        ("linear*", "`Linear: layers.0.attention`"),
        ("*atention*", "`Linear: layers.0.attention`"),
        ("scale", "`void app::scale<float>(float*)`"),
        ("GRÖßE", "`Größe`"),
    ];
    for (glob, near) in cases {
        let expected = format!("No kernel matched `{glob}`. Near names: {near}.");
        assert_eq!(misses(&[glob], &names), [expected]);
    }
}

#[test]
fn each_glob_is_judged_by_itself() {
    let expected = "No kernel matched `zip`. The names include: `add(int)`.";
    assert_eq!(misses(&["a*", "add", "zip"], &["add(int)"]), [expected]);
    assert_eq!(misses(&["add"], &[]), ["No kernel matched `add`."]);
}

#[test]
fn the_nearest_is_found_among_many_in_any_order() {
    let numbered: Vec<String> = (0..300).map(|number| format!("step {number}")).collect();
    let mut names: Vec<&str> = numbered.iter().map(String::as_str).collect();
    names.push("Step");
    let forwards = misses(&["step"], &names);
    assert!(forwards[0].contains("Near names: `Step`, `step 0`"));
    names.reverse();
    assert_eq!(misses(&["step"], &names), forwards);
}
