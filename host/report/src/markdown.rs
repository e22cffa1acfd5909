//! `--format markdown`: GitHub's dialect, short enough for a comment on a pull request.

use crate::grid::Grid;
use crate::{Finding, PluginReport, Report, Severity, explain, names, plain, sentences};

pub(crate) const MAX_ROWS: usize = 50;
const WIDEST_SIGNATURE: usize = 100;
/// The characters that have a meaning in Markdown, or in what GitHub adds to it.
const SPECIAL: &str = "\\`*_[]<>|&~$!#@";

pub(crate) fn render(report: &Report) -> String {
    let mut blocks = vec!["## cuhost report".to_owned()];
    blocks.push(prose(&sentences::extent(&report.run)));
    if let Some(explanation) = &report.explanation {
        blocks.extend(explain::render::as_markdown(report, explanation));
    } else {
        for remark in sentences::remarks_on_tables(report) {
            blocks.push(message(remark.severity, &remark.text));
        }
    }
    blocks.extend(report.plugins.iter().flat_map(plugin));
    blocks.push(prose(&format!("cuhost: {}", sentences::cost(&report.run))));
    blocks.join("\n\n") + "\n"
}

fn plugin(plugin: &PluginReport) -> Vec<String> {
    let mut blocks = Vec::new();
    if let Some(failure) = sentences::failure(plugin) {
        blocks.push(message(Severity::Error, &failure));
    }
    if !plugin.findings.is_empty() {
        blocks.push(heading(&plugin.name, "findings"));
    }
    blocks.extend(plugin.findings.iter().map(finding));
    for table in plugin.tables.iter().filter(|table| !table.is_detail()) {
        blocks.push(heading(&plugin.name, &table.name));
        blocks.push(grid(Grid::new(table, MAX_ROWS)));
    }
    for omission in sentences::omitted_tables(plugin) {
        blocks.push(prose(&omission));
    }
    for path in &plugin.files {
        blocks.push(format!("Wrote {}", code(&plain(&path.to_string_lossy()))));
    }
    blocks
}

fn heading(plugin: &str, subject: &str) -> String {
    format!("### {}: {}", prose(plugin), prose(subject))
}

fn finding(finding: &Finding) -> String {
    list_item(
        finding.severity,
        &finding.text,
        sentences::evidence(finding),
    )
}

/// A list item, with names and values as a list within it.
pub(crate) fn list_item(
    severity: Severity,
    text: &str,
    facts: impl Iterator<Item = (String, String)>,
) -> String {
    let mut item = format!("- {}", message(severity, text));
    for (name, value) in facts {
        let value = names::shorten_signature(&value, WIDEST_SIGNATURE);
        item += &format!("\n  - {}: {}", prose(&name), prose(&value));
    }
    item
}

pub(crate) fn message(severity: Severity, text: &str) -> String {
    let lines: Vec<String> = text.lines().map(prose).collect();
    format!("**{}:** {}", severity.name(), lines.join("<br>"))
}

pub(crate) fn grid(grid: Grid) -> String {
    if grid.row_count() == 0 {
        return "No rows.".to_owned();
    }
    let grid = grid.fit(None);
    let mut headings = Vec::new();
    let mut alignments = Vec::new();
    for column in &grid.columns {
        headings.push(prose(&column.heading));
        alignments.push(if column.numeric { "--:" } else { ":--" }.to_owned());
    }

    let mut lines = vec![table_line(&headings), table_line(&alignments)];
    for index in 0..grid.row_count() {
        let mut cells = Vec::new();
        for (column, text) in grid.columns.iter().zip(grid.row(index)) {
            if column.numeric {
                cells.push(prose(text));
            } else {
                // A bar ends a table's cell even inside a code span.
                cells.push(code(text).replace('|', "\\|"));
            }
        }
        lines.push(table_line(&cells));
    }
    if let Some(omissions) = grid.omissions() {
        lines.push(format!("\n{}", prose(&omissions)));
    }
    lines.join("\n")
}

fn table_line(cells: &[String]) -> String {
    format!("| {} |", cells.join(" | "))
}

/// A code span, in which nothing becomes markup, a link or a mention.
pub(crate) fn code(text: &str) -> String {
    if text.is_empty() {
        return String::new();
    }
    // The fence must be longer than any run of backticks inside it.
    let longest_run = text
        .split(|character| character != '`')
        .map(str::len)
        .max()
        .unwrap_or(0);
    let fence = "`".repeat(longest_run + 1);
    let padding = if longest_run > 0 { " " } else { "" };
    format!("{fence}{padding}{text}{padding}{fence}")
}

/// Running text. Words that a site would turn into a link or a mention go in code spans.
pub(crate) fn prose(text: &str) -> String {
    let words: Vec<String> = plain(text).split(' ').map(inert_word).collect();
    words.join(" ")
}

fn inert_word(word: &str) -> String {
    let could_link = word.contains(['@', '#']) || word.contains("://") || word.contains("www.");
    // The word may stand in a table, where a code span doesn't protect a bar.
    if could_link && !word.contains('|') {
        return code(word);
    }
    let mut escaped = String::new();
    for (position, character) in word.char_indices() {
        // Between two letters an underscore means nothing, and names read better without escapes.
        let is_inner_underscore = character == '_'
            && word[..position].ends_with(char::is_alphanumeric)
            && word[position + 1..].starts_with(char::is_alphanumeric);
        if SPECIAL.contains(character) && !is_inner_underscore {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}
