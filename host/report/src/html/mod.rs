//! `--format html`: one page that loads nothing else.

mod chart;

use crate::units::{self, counted};
use crate::{Cell, PluginReport, Report, Severity, Table, names, plain, summary};

const MAX_ROWS: usize = 5000;
/// Longer text is shortened, and opens on a click.
const WIDEST_TEXT: usize = 60;
/// Even if escaping were to fail, the page could fetch nothing.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

pub(crate) fn render(report: &Report) -> String {
    let remarks: String = summary::remarks(&report.run)
        .iter()
        .map(|remark| message(remark.severity, &remark.text, ""))
        .collect();
    let program = report
        .run
        .processes
        .first()
        .map(|process| format!(": {}", escape(&process.name)))
        .unwrap_or_default();
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">\n\
         <title>cuhost{program}</title>\n<style>\n{style}</style>\n</head>\n<body>\n\
         <header><h1>cuhost{program}</h1><p class=\"aside\">{extent}</p></header>\n\
         <main>\n{remarks}{plugins}</main>\n<footer class=\"aside\">{cost}</footer>\n\
         <script>\n{script}</script>\n</body>\n</html>\n",
        style = include_str!("page.css"),
        script = include_str!("page.js"),
        extent = escape(&summary::extent(&report.run)),
        plugins = report.plugins.iter().map(plugin).collect::<String>(),
        cost = escape(&summary::cost(&report.run)),
    )
}

/// Safe between tags and in quoted attributes.
fn escape(text: &str) -> String {
    html_escape::encode_quoted_attribute(&plain(text)).into_owned()
}

fn message(severity: Severity, text: &str, evidence: &str) -> String {
    let text = text.lines().map(escape).collect::<Vec<_>>().join("\n");
    format!(
        "<div class=\"message {0}\"><p><b>{0}</b> {text}</p>{evidence}</div>\n",
        severity.name()
    )
}

fn plugin(plugin: &PluginReport) -> String {
    let mut body = String::new();
    body.extend(summary::failure(plugin).map(|failure| message(Severity::Error, &failure, "")));
    for finding in &plugin.findings {
        let evidence: String = summary::evidence(finding)
            .map(|(name, value)| {
                format!(
                    "<div><dt>{}</dt><dd>{}</dd></div>",
                    escape(&name),
                    escape(&value)
                )
            })
            .collect();
        body += &message(
            finding.severity,
            &finding.text,
            &format!("<dl>{evidence}</dl>"),
        );
    }
    body.extend(plugin.tables.iter().map(table));
    body.extend(plugin.files.iter().map(|path| {
        format!(
            "<p>Wrote <code>{}</code></p>\n",
            escape(&path.to_string_lossy())
        )
    }));
    if body.is_empty() {
        return body;
    }
    format!(
        "<section>\n<h2>{} <small>{}</small></h2>\n{body}</section>\n",
        escape(&plugin.name),
        escape(&plugin.version)
    )
}

fn table(table: &Table) -> String {
    let rows = &table.rows[..table.rows.len().min(MAX_ROWS)];
    let count = match counted(table.rows.len() as u64, "row", "rows") {
        all if rows.len() == table.rows.len() => all,
        all => format!("the first {MAX_ROWS} of {all} (see --format json)"),
    };
    let mut html = format!("<h3>{} <small>{count}</small></h3>\n", escape(&table.name));
    if rows.is_empty() {
        return html;
    }
    html.extend(
        table
            .charts
            .iter()
            .filter_map(|request| chart::draw(table, request)),
    );

    let mut lines = vec![String::new(); rows.len()];
    html += "<div class=\"scroll\"><table>\n<thead><tr>";
    for (index, column) in table.columns.iter().enumerate() {
        let is_text = rows.iter().any(|row| matches!(row[index], Cell::Text(_)));
        let class = if is_text { "text" } else { "number" };
        html += &format!(
            "<th class=\"{class}\"><button>{}</button></th>",
            escape(&units::heading(table, column))
        );
        let whole: Vec<String> = rows
            .iter()
            .map(|row| units::cell(&row[index], column.unit))
            .collect();
        let short = names::shorten(
            &whole.iter().map(String::as_str).collect::<Vec<_>>(),
            WIDEST_TEXT,
        );
        for (((line, row), whole), short) in lines.iter_mut().zip(rows).zip(&whole).zip(&short) {
            *line += &cell(&row[index], class, whole, short);
        }
    }
    html += "</tr></thead>\n<tbody>\n";
    html.extend(lines.iter().map(|line| format!("<tr>{line}</tr>\n")));
    html + "</tbody>\n</table></div>\n"
}

fn cell(cell: &Cell, class: &str, whole: &str, short: &str) -> String {
    let exact = cell
        .number()
        .map(|_| format!(" title=\"{cell}\""))
        .unwrap_or_default();
    let content = if whole == short {
        escape(whole)
    } else {
        format!(
            "<details><summary>{}</summary><p>{}</p></details>",
            escape(short),
            escape(whole)
        )
    };
    format!("<td class=\"{class}\"{exact}>{content}</td>")
}
