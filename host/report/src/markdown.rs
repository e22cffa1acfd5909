//! `--format markdown`: GitHub's dialect, short enough for a comment on a pull request.

use crate::grid::Grid;
use crate::{PluginReport, Report, Severity, names, plain, summary};

pub(crate) const MAX_ROWS: usize = 50;
const WIDEST_SIGNATURE: usize = 100;

pub(crate) fn render(report: &Report) -> String {
    let mut blocks = vec![
        "## cuhost report".to_owned(),
        prose(&summary::extent(&report.run)),
    ];
    blocks.extend(
        summary::remarks(&report.run)
            .iter()
            .map(|remark| message(remark.severity, &remark.text)),
    );
    blocks.extend(report.plugins.iter().flat_map(plugin));
    blocks.push(prose(&format!("cuhost: {}", summary::cost(&report.run))));
    blocks.join("\n\n") + "\n"
}

fn plugin(plugin: &PluginReport) -> Vec<String> {
    let mut blocks = Vec::new();
    blocks.extend(summary::failure(plugin).map(|failure| message(Severity::Error, &failure)));
    if !plugin.findings.is_empty() {
        blocks.push(format!("### {}: findings", prose(&plugin.name)));
    }
    for finding in &plugin.findings {
        let evidence = summary::evidence(finding).map(|(name, value)| {
            format!(
                "\n  - {}: {}",
                prose(&name),
                prose(&names::shorten_signature(&value, WIDEST_SIGNATURE))
            )
        });
        blocks.push(format!(
            "- {}{}",
            message(finding.severity, &finding.text),
            evidence.collect::<String>()
        ));
    }
    for table in &plugin.tables {
        blocks.push(format!(
            "### {}: {}",
            prose(&plugin.name),
            prose(&table.name)
        ));
        blocks.push(grid(Grid::new(table, MAX_ROWS)));
    }
    blocks.extend(
        plugin
            .files
            .iter()
            .map(|path| format!("Wrote {}", code(&plain(&path.to_string_lossy())))),
    );
    blocks
}

pub(crate) fn message(severity: Severity, text: &str) -> String {
    format!(
        "**{}:** {}",
        severity.name(),
        text.lines().map(prose).collect::<Vec<_>>().join("<br>")
    )
}

pub(crate) fn grid(grid: Grid) -> String {
    if grid.row_count() == 0 {
        return "No rows.".to_owned();
    }
    let grid = grid.fit(None);
    let line = |cells: Vec<String>| format!("| {} |", cells.join(" | "));
    let mut lines = vec![
        line(
            grid.columns
                .iter()
                .map(|column| prose(&column.heading))
                .collect(),
        ),
        line(
            grid.columns
                .iter()
                .map(|column| if column.numeric { "--:" } else { ":--" }.to_owned())
                .collect(),
        ),
    ];
    for index in 0..grid.row_count() {
        let cells = grid.columns.iter().zip(grid.row(index));
        let cells = cells.map(|(column, text)| {
            if column.numeric {
                prose(text)
            } else {
                code(text).replace('|', "\\|")
            }
        });
        lines.push(line(cells.collect()));
    }
    lines.extend(
        grid.omissions()
            .map(|omissions| format!("\n{}", prose(&omissions))),
    );
    lines.join("\n")
}

/// A code span, in which nothing becomes markup, a link or a mention.
fn code(text: &str) -> String {
    if text.is_empty() {
        return String::new();
    }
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
    let word = |word: &str| {
        if (word.contains(['@', '#']) || word.contains("://") || word.contains("www."))
            && !word.contains('|')
        {
            return code(word);
        }
        let mut escaped = String::new();
        let characters: Vec<char> = word.chars().collect();
        for (index, &character) in characters.iter().enumerate() {
            let is_letter = |at: usize| {
                characters
                    .get(at)
                    .is_some_and(|neighbour| neighbour.is_alphanumeric())
            };
            let inside_word =
                character == '_' && index > 0 && is_letter(index - 1) && is_letter(index + 1);
            if "\\`*_[]<>|&~$!#@".contains(character) && !inside_word {
                escaped.push('\\');
            }
            escaped.push(character);
        }
        escaped
    };
    plain(text)
        .split(' ')
        .map(word)
        .collect::<Vec<_>>()
        .join(" ")
}
