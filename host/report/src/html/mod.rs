//! `--format html`: one page that loads nothing else.

mod bars;
mod chart;
mod lines;

use crate::units::{self, counted};
use crate::{
    Cell, Finding, PluginReport, Report, Severity, Style, Table, explain, names, plain, sentences,
};

const MAX_ROWS: usize = 5000;
/// Longer text is shortened, and opens on a click.
const WIDEST_TEXT: usize = 60;
const PREFORMATTED_WIDTH: u16 = 110;
/// Even if escaping were to fail, the page could fetch nothing.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

/// What a page holds. Only `main` is HTML already.
pub(crate) struct Parts<'a> {
    pub title: &'a str,
    pub subtitle: &'a str,
    pub main: &'a str,
    pub footer: &'a str,
}

pub(crate) fn render(report: &Report) -> String {
    let title = match report.run.processes.first() {
        Some(process) => format!("cuhost: {}", process.name),
        None => "cuhost".to_owned(),
    };
    let mut main = opening(report);
    main.extend(report.plugins.iter().map(plugin));
    page(&Parts {
        title: &title,
        subtitle: &sentences::extent(&report.run),
        main: &main,
        footer: &sentences::cost(&report.run),
    })
}

pub(crate) fn page(parts: &Parts) -> String {
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">\n\
         <title>{title}</title>\n<style>\n{style}</style>\n</head>\n<body>\n\
         <header><h1>{title}</h1><p class=\"aside\">{subtitle}</p></header>\n\
         <main>\n{main}</main>\n<footer class=\"aside\">{footer}</footer>\n\
         <script>\n{script}</script>\n</body>\n</html>\n",
        style = include_str!("page.css"),
        script = include_str!("page.js"),
        title = escape(parts.title),
        subtitle = escape(parts.subtitle),
        main = parts.main,
        footer = escape(parts.footer),
    )
}

/// Shows text that was laid out for a terminal.
pub(crate) fn preformatted(lay_out: impl FnOnce(&Style) -> String) -> String {
    let text = lay_out(&Style {
        width: Some(PREFORMATTED_WIDTH),
        color: false,
    });
    let lines = Vec::from_iter(text.lines().map(escape));
    format!(
        "<div class=\"scroll\"><pre>{}</pre></div>\n",
        lines.join("\n")
    )
}

/// The explanation, which has the remarks on the run, or else those alone.
fn opening(report: &Report) -> String {
    if let Some(explanation) = &report.explanation {
        return preformatted(|style| explain::render::for_terminal(report, explanation, style));
    }
    let mut remarks = String::new();
    for remark in sentences::remarks_on_tables(report) {
        remarks += &message(remark.severity, &remark.text, "");
    }
    remarks
}

/// Safe between tags and in quoted attributes.
fn escape(text: &str) -> String {
    html_escape::encode_quoted_attribute(&plain(text)).into_owned()
}

/// `evidence` is HTML already.
fn message(severity: Severity, text: &str, evidence: &str) -> String {
    let severity = severity.name();
    let text = Vec::from_iter(text.lines().map(escape)).join("\n");
    format!("<div class=\"message {severity}\"><p><b>{severity}</b> {text}</p>{evidence}</div>\n")
}

fn plugin(plugin: &PluginReport) -> String {
    let mut body = String::new();
    if let Some(failure) = sentences::failure(plugin) {
        body += &message(Severity::Error, &failure, "");
    }
    body.extend(plugin.findings.iter().map(finding));
    body.extend(plugin.tables.iter().map(table));
    for path in &plugin.files {
        let path = escape(&path.to_string_lossy());
        body += &format!("<p>Wrote <code>{path}</code></p>\n");
    }
    if body.is_empty() {
        return body;
    }
    let name = escape(&plugin.name);
    let version = escape(&plugin.version);
    format!("<section>\n<h2>{name} <small>{version}</small></h2>\n{body}</section>\n")
}

fn finding(finding: &Finding) -> String {
    let mut evidence = "<dl>".to_owned();
    for (name, value) in sentences::evidence(finding) {
        let name = escape(&name);
        let value = escape(&value);
        evidence += &format!("<div><dt>{name}</dt><dd>{value}</dd></div>");
    }
    evidence += "</dl>";
    message(finding.severity, &finding.text, &evidence)
}

fn table(table: &Table) -> String {
    let mut count = counted(table.rows.len() as u64, "row", "rows");
    if table.rows.len() > MAX_ROWS {
        count = format!("the first {MAX_ROWS} of {count} (see --format json)");
    }
    let mut html = format!("<h3>{} <small>{count}</small></h3>\n", escape(&table.name));
    if table.rows.is_empty() {
        return html;
    }
    for request in &table.charts {
        html.extend(chart::draw(table, request));
    }
    html + &sortable_table(table)
}

/// It is built a column at a time, because how a name is shortened depends on the others in its column.
fn sortable_table(table: &Table) -> String {
    let rows = table.first_rows(MAX_ROWS);
    let mut headings = String::new();
    let mut lines = vec![String::new(); rows.len()];
    for (index, column) in table.columns.iter().enumerate() {
        let cells: Vec<&Cell> = rows.iter().map(|row| &row[index]).collect();
        let is_text = cells.iter().any(|cell| matches!(cell, Cell::Text(_)));
        let class = if is_text { "text" } else { "number" };
        let heading = escape(&units::heading(table, column));
        headings += &format!("<th class=\"{class}\"><button>{heading}</button></th>");

        let whole = Vec::from_iter(cells.iter().map(|cell| units::cell(cell, column.unit)));
        let short = names::shorten(&whole, WIDEST_TEXT);
        for (row, line) in lines.iter_mut().enumerate() {
            *line += &cell(cells[row], class, &whole[row], &short[row]);
        }
    }

    let mut html =
        format!("<div class=\"scroll\"><table>\n<thead><tr>{headings}</tr></thead>\n<tbody>\n");
    for line in lines {
        html += &format!("<tr>{line}</tr>\n");
    }
    html + "</tbody>\n</table></div>\n"
}

/// A number's exact value is its title, which is also what the page sorts by.
fn cell(cell: &Cell, class: &str, whole: &str, short: &str) -> String {
    let title = match cell.number() {
        Some(_) => format!(" title=\"{cell}\""),
        None => String::new(),
    };
    let mut content = escape(whole);
    if whole != short {
        let summary = escape(short);
        content = format!("<details><summary>{summary}</summary><p>{content}</p></details>");
    }
    format!("<td class=\"{class}\"{title}>{content}</td>")
}
