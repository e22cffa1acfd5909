//! The words of an explanation, which every format shares. They are not yet escaped.

use super::breakdown::Breakdown;
use super::next_command::GO_DEEPER;
use super::step_time::StepTime;
use super::{STEP_STATS, ranks};
use crate::grid::Grid;
use crate::sentences::{self, Remark};
use crate::units::{self, counted, duration};
use crate::{Cell, Explanation, RankedFinding, Report, Severity, Unit};

/// More than this many would not fit on the screen.
const MOST_FINDINGS: usize = 3;
const MOST_NOTES: usize = 3;
const MOST_FACTS: usize = 5;

/// The evidence that says what to change.
const REMEDY: &str = "remedy";

/// Evidence that a saving stands in for.
const COVERED_BY_THE_SAVING: [&str; 2] = ["recoverable_ns", "share"];

/// Built-in plugins' notes that say only what the headline or the next command does, or that a
/// program has no NCCL, no operators or no tensors.
const NOT_WORTH_A_LINE: &[&str] = &[
    "no_samples",
    "no_steps",
    "no_steady_state",
    "no_work",
    "no_collectives",
    "no_tensors",
    "tensors_without_lines",
    "out_of_memory_caught",
    "no_operators",
    GO_DEEPER,
];

pub(crate) struct Answer {
    /// For a job of several ranks, which of them lags.
    pub opening: Option<String>,
    pub headline: String,
    /// What a saving is a share of.
    pub mean_step_ns: Option<f64>,
    /// How the steps were found, and what else the run's time went to.
    pub basis: Vec<String>,
    pub breakdown: Option<Grid>,
    pub advice: Vec<Advice>,
    /// What stands in place of advice, or after it.
    pub about_advice: Option<String>,
    pub caveats: Vec<Remark>,
}

/// One finding that asks for a change.
pub(crate) struct Advice {
    pub severity: Severity,
    pub text: String,
    /// Names and values: the saving, and then the evidence.
    pub facts: Vec<(String, String)>,
    pub remedy: Option<String>,
}

impl Answer {
    pub fn new(report: &Report, explanation: &Explanation) -> Answer {
        let breakdown = Breakdown::of(report);
        let step_time = StepTime::of(report, breakdown.as_ref());
        let mean_step_ns = step_time.as_ref().map(|time| time.mean_ns);

        let notes_begin = explanation
            .findings
            .partition_point(|ranked| ranked.finding.severity > Severity::Info);
        let (warnings, notes) = explanation.findings.split_at(notes_begin);
        let mut warnings = Vec::from_iter(warnings);
        warnings.retain(|ranked| !ranks::only_repeats(ranked, &explanation.findings));
        let advice = warnings.iter().take(MOST_FINDINGS);
        let is_sure = report.run.is_beyond_doubt();
        let title = if step_time.is_some() {
            "Where the mean step goes"
        } else {
            "Where the time goes"
        };
        Answer {
            opening: ranks::opening(report, &explanation.findings, is_sure),
            headline: headline(step_time.as_ref(), breakdown.as_ref(), is_sure),
            mean_step_ns,
            basis: basis(report, step_time),
            advice: advice
                .map(|ranked| Advice::new(ranked, mean_step_ns))
                .collect(),
            about_advice: about_advice(warnings.len(), notes, breakdown.as_ref(), is_sure),
            breakdown: breakdown.map(|breakdown| breakdown.grid(title, is_sure)),
            caveats: caveats(report, notes),
        }
    }
}

fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

fn headline(step_time: Option<&StepTime>, breakdown: Option<&Breakdown>, is_sure: bool) -> String {
    let caveat = if is_sure {
        ""
    } else {
        ", as far as could be seen"
    };
    match (step_time, breakdown) {
        (Some(step_time), Some(breakdown)) => format!(
            "A step takes {}, and the GPU{} works for {} of it{caveat}.",
            step_time.text,
            breakdown.on_rank(),
            percent(1.0 - breakdown.idle_share())
        ),
        (Some(step_time), None) => format!("A step takes {}.", step_time.text),
        (None, Some(breakdown)) => format!(
            "No steady steps were found. The GPU's work spans {}{}, and it is busy for {} of that{caveat}.",
            duration(breakdown.total_ns()),
            breakdown.on_rank(),
            percent(1.0 - breakdown.idle_share())
        ),
        (None, None) => "No timed GPU work was seen.".into(),
    }
}

fn basis(report: &Report, step_time: Option<StepTime>) -> Vec<String> {
    let Some(step_time) = step_time else {
        return Vec::new();
    };
    let mut basis = vec![step_time.basis];
    basis.extend(phases(report));
    basis
}

/// `The run: start-up 1.20 s, steady 540 ms, teardown 3.10 ms.`
fn phases(report: &Report) -> Option<String> {
    let mut phases = Vec::new();
    for row in report.table(STEP_STATS, "phases")?.named_rows() {
        let total_ns = row.number("total_ns")?;
        if total_ns > 0.0 {
            let phase = row.cell("phase")?.to_string().replace('_', "-");
            phases.push(format!("{phase} {}", duration(total_ns)));
        }
    }
    (!phases.is_empty()).then(|| format!("The run: {}.", phases.join(", ")))
}

impl Advice {
    pub fn new(ranked: &RankedFinding, step_ns: Option<f64>) -> Advice {
        let finding = &ranked.finding;
        let mut advice = Advice {
            severity: finding.severity,
            text: with_author(ranked),
            facts: Vec::new(),
            remedy: None,
        };
        if let Some(saving_ns) = finding.saving_ns {
            advice
                .facts
                .push(("saves".into(), saving(saving_ns as f64, step_ns)));
        }
        for evidence in &finding.evidence {
            let name = evidence.name.as_str();
            let value = units::cell(&evidence.value, evidence.unit);
            let is_said_already = match &evidence.value {
                Cell::Null => true,
                Cell::Text(text) => finding.text.contains(text),
                _ => finding.saving_ns.is_some() && COVERED_BY_THE_SAVING.contains(&name),
            };
            if name == REMEDY {
                advice.remedy = Some(value);
            } else if !is_said_already && advice.facts.len() < MOST_FACTS {
                let name = units::without_unit(name, evidence.unit).replace('_', " ");
                advice.facts.push((name, value));
            }
        }
        advice
    }
}

/// A finding's text, with its plugin's name if that is one which the user added.
fn with_author(ranked: &RankedFinding) -> String {
    if is_built_in(ranked) {
        ranked.finding.text.clone()
    } else {
        format!("{} ({})", ranked.finding.text, ranked.plugin)
    }
}

fn is_built_in(ranked: &RankedFinding) -> bool {
    super::PLUGINS.contains(&ranked.plugin.as_str())
}

fn saving(saving_ns: f64, step_ns: Option<f64>) -> String {
    let saving = duration(saving_ns);
    match step_ns {
        // Pauses to compile are in no step, so what their end would save can exceed a step's time.
        Some(step_ns) if saving_ns > step_ns => format!("about {saving} for each step"),
        Some(step_ns) => format!("about {saving} a step ({})", percent(saving_ns / step_ns)),
        None => format!("about {saving}"),
    }
}

fn about_advice(
    warnings: usize,
    notes: &[RankedFinding],
    breakdown: Option<&Breakdown>,
    is_sure: bool,
) -> Option<String> {
    if warnings > MOST_FINDINGS {
        let more = counted(
            (warnings - MOST_FINDINGS) as u64,
            "more warning is",
            "more warnings are",
        );
        return Some(format!("{more} in --format json."));
    }
    if warnings > 0 || breakdown.is_none() {
        return None;
    }
    if !is_sure {
        return Some("Nothing stands out in what could be seen.".into());
    }
    let mut text = "Nothing stands out.".to_owned();
    if let Some(saving_ns) = notes.iter().find_map(|ranked| ranked.finding.saving_ns) {
        let saving = units::number(saving_ns as f64, Unit::Nanoseconds);
        text += &format!(" The largest finding would save {saving} a step; --format json has it.");
    }
    Some(text)
}

/// What could not be seen. The run's own remarks are never cut short, since trust depends on them.
fn caveats(report: &Report, notes: &[RankedFinding]) -> Vec<Remark> {
    let mut caveats = Vec::new();
    for text in report.plugins.iter().filter_map(sentences::failure) {
        caveats.push(Remark {
            severity: Severity::Error,
            text,
        });
    }
    caveats.extend(sentences::remarks(&report.run));

    let is_worth_a_line = |ranked: &&RankedFinding| {
        let is_empty_news =
            is_built_in(ranked) && NOT_WORTH_A_LINE.contains(&ranked.finding.code.as_str());
        ranked.finding.saving_ns.is_none() && !is_empty_news
    };
    let mut texts = Vec::from_iter(notes.iter().filter(is_worth_a_line).map(with_author));
    if texts.len() > MOST_NOTES {
        let more = texts.len() - (MOST_NOTES - 1);
        texts.truncate(MOST_NOTES - 1);
        texts.push(format!("{more} more notes are in --format json."));
    }
    for text in texts {
        caveats.push(Remark {
            severity: Severity::Info,
            text,
        });
    }
    caveats
}
