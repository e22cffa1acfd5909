//! `--format table`: the report for a terminal.

mod page;

pub(crate) use page::Page;

use crate::grid::Grid;
use crate::{PluginReport, Report, Severity, explain, sentences};

pub(crate) const MAX_ROWS: usize = 25;

/// The default suits a file: no limit on width, and no colour.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Style {
    pub width: Option<u16>,
    pub color: bool,
}

pub(crate) fn render(report: &Report, style: &Style) -> String {
    if let Some(explanation) = &report.explanation {
        return explain::render::for_terminal(report, explanation, style);
    }
    let mut page = Page::new(style);
    for plugin in &report.plugins {
        write_plugin(&mut page, plugin);
    }
    // These come last, where the eye lands and where a long report can't scroll them away.
    page.gap();
    for failure in report.plugins.iter().filter_map(sentences::failure) {
        page.message(Severity::Error, &failure);
    }
    for remark in sentences::remarks_on_tables(report) {
        page.message(remark.severity, &remark.text);
    }
    page.aside(&sentences::last_line(&report.run));
    page.finish()
}

fn write_plugin(page: &mut Page, plugin: &PluginReport) {
    for table in plugin.tables.iter().filter(|table| !table.is_detail()) {
        page.title(&format!("{}: {}", plugin.name, table.name));
        page.grid(Grid::new(table, MAX_ROWS));
    }
    for omission in sentences::omitted_tables(plugin) {
        page.aside(&omission);
    }
    if !plugin.findings.is_empty() {
        page.title(&format!("{}: findings", plugin.name));
    }
    for finding in plugin.findings.iter().take(MAX_ROWS) {
        page.message(finding.severity, &finding.text);
        page.details(sentences::evidence(finding));
    }
    if plugin.findings.len() > MAX_ROWS {
        let more = plugin.findings.len() - MAX_ROWS;
        page.aside(&format!("not shown: {more} more (see --format json)"));
    }
    if !plugin.files.is_empty() {
        page.gap();
    }
    page.files_of(plugin);
}
