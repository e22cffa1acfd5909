//! `--format table`: the report for a terminal.

mod page;
mod style;

pub(crate) use page::Page;
pub(crate) use style::is_dumb;
pub use style::{Stream, Style};

use crate::grid::Grid;
use crate::{PluginReport, Report, Severity, summary};

pub(crate) const MAX_ROWS: usize = 25;

pub(crate) fn render(report: &Report, style: &Style) -> String {
    let mut page = Page::new(style);
    for plugin in &report.plugins {
        write_plugin(&mut page, plugin);
    }
    // These come last, where the eye lands and where a long report can't scroll them away.
    page.gap();
    for failure in report.plugins.iter().filter_map(summary::failure) {
        page.message(Severity::Error, &failure);
    }
    for remark in summary::remarks(&report.run) {
        page.message(remark.severity, &remark.text);
    }
    page.aside(&format!(
        "cuhost: {}; {}",
        summary::extent(&report.run),
        summary::cost(&report.run)
    ));
    page.finish()
}

fn write_plugin(page: &mut Page, plugin: &PluginReport) {
    for table in &plugin.tables {
        page.title(&format!("{}: {}", plugin.name, table.name));
        page.grid(Grid::new(table, MAX_ROWS));
    }
    if !plugin.findings.is_empty() {
        page.title(&format!("{}: findings", plugin.name));
    }
    for finding in plugin.findings.iter().take(MAX_ROWS) {
        page.message(finding.severity, &finding.text);
        page.details(summary::evidence(finding));
    }
    if plugin.findings.len() > MAX_ROWS {
        page.aside(&format!(
            "not shown: {} more (see --format json)",
            plugin.findings.len() - MAX_ROWS
        ));
    }
    if !plugin.files.is_empty() {
        page.gap();
    }
    for path in &plugin.files {
        page.line(&format!("{} wrote {}", plugin.name, path.display()));
    }
}
