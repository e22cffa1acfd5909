//! The data of a report's page.

use serde::Serialize;

use super::finding::PageFinding;
use super::{
    Bounded, FALLBACK_STYLE, Message, NamedTable, PageTable, page, paragraph, shown, tables,
};
use crate::explain::{self, Answer, Breakdown, Part};
use crate::{Explanation, PluginReport, Report, sentences, terminal};

#[derive(Serialize)]
#[serde(tag = "kind", rename = "report", rename_all = "camelCase")]
struct ReportPage {
    title: String,
    extent: String,
    cost: String,
    holds_source: bool,
    answer: Option<PageAnswer>,
    /// What a reader must know before trusting the tables.
    remarks: Bounded<Message>,
    /// The most important first.
    findings: Bounded<PageFinding>,
    plugins: Vec<PagePlugin>,
    tables: Bounded<PageTable>,
}

#[derive(Serialize)]
struct PagePlugin {
    name: String,
    version: String,
    failure: Option<String>,
    files: Bounded<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PageAnswer {
    opening: Option<String>,
    headline: String,
    basis: Vec<String>,
    /// False where the run has a blind spot.
    is_sure: bool,
    /// With the outliers, as savings are reckoned. There is none without steady steps.
    mean_step_ns: Option<f64>,
    breakdown: Option<PageBreakdown>,
    caveats: Bounded<Message>,
    next_purpose: String,
    next_command: String,
}

#[derive(Serialize)]
struct PageBreakdown {
    work: Vec<Part>,
    modules: Vec<Part>,
    idle: Vec<Part>,
}

pub(crate) fn render(report: &Report) -> String {
    let title = match report.run.processes.first() {
        Some(process) if !process.name.is_empty() => format!("cuhost: {}", process.name),
        _ => "cuhost".to_owned(),
    };
    let mut named_tables = Vec::new();
    for (group, plugin) in report.plugins.iter().enumerate() {
        named_tables.extend(
            plugin
                .tables
                .iter()
                .map(|table| NamedTable { group, table }),
        );
    }
    let remarks = sentences::remarks_on_tables(report);
    let findings = explain::ranked_findings(report);
    let explanation = report.explanation.as_ref();
    let page_finding = |ranked| PageFinding::new(ranked, explanation.is_some());
    let data = ReportPage {
        title: shown(&title),
        extent: sentences::extent(&report.run),
        cost: shown(&sentences::cost(&report.run)),
        holds_source: report.holds_source(),
        answer: explanation.map(|explanation| PageAnswer::new(report, explanation)),
        remarks: Bounded::list(remarks.into_iter().map(Message::from)),
        findings: Bounded::list(findings.iter().map(page_finding)),
        plugins: report.plugins.iter().map(PagePlugin::new).collect(),
        tables: tables(&named_tables),
    };
    page(&title, &terminal::render(report, &FALLBACK_STYLE), &data)
}

impl PagePlugin {
    fn new(plugin: &PluginReport) -> PagePlugin {
        let files = plugin
            .files
            .iter()
            .map(|path| shown(&path.to_string_lossy()));
        PagePlugin {
            name: shown(&plugin.name),
            version: shown(&plugin.version),
            failure: sentences::failure(plugin).as_deref().map(paragraph),
            files: Bounded::list(files),
        }
    }
}

impl PageAnswer {
    fn new(report: &Report, explanation: &Explanation) -> PageAnswer {
        let answer = Answer::new(report, explanation);
        let breakdown = Breakdown::of(report).map(|whole| PageBreakdown {
            work: whole.largest(&whole.work),
            modules: whole.largest(&whole.modules),
            idle: whole.largest(&whole.idle),
        });
        PageAnswer {
            opening: answer.opening.as_deref().map(shown),
            headline: answer.headline,
            basis: answer.basis.iter().map(|text| shown(text)).collect(),
            is_sure: report.run.is_beyond_doubt(),
            mean_step_ns: answer.mean_step_ns,
            breakdown,
            caveats: Bounded::list(answer.caveats.into_iter().map(Message::from)),
            next_purpose: explanation.look_deeper.purpose.clone(),
            next_command: shown(&explanation.look_deeper.command),
        }
    }
}
