//! Runs typed by hand, in the language that docs/reference/scenarios.md describes.

mod file;
mod output;
mod places;
mod row;
mod run;
mod syntax;
mod timing;
mod values;

use cuhost_events::RunHeader;

pub use file::ScenarioFile;
use syntax::Line;

/// How many lines a scenario may come to, repeats included.
const MAX_LINES_RUN: u64 = 20_000_000;

/// A parsed scenario. [`open`](crate::open) plays one from a file.
pub struct Scenario {
    lines: Vec<Line>,
}

#[derive(Debug, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct ScenarioError {
    line: usize,
    message: String,
}

/// A scenario as a recording, with what is known only at its end.
pub struct Recorded {
    pub header: RunHeader,
    pub recording: Vec<u8>,
    pub watermarks: Vec<u64>,
}

/// A result whose error has yet to be given a line number.
type Checked<T> = Result<T, String>;

impl Scenario {
    pub fn parse(text: &str) -> Result<Scenario, ScenarioError> {
        let lines = syntax::parse(text)?;
        let mut total = 0u64;
        for line in &lines {
            total = total.saturating_add(line.lines_run());
            if total > MAX_LINES_RUN {
                return Err(line.error(format!(
                    "with its repeats, a scenario can have {MAX_LINES_RUN} lines at most"
                )));
            }
        }
        Ok(Scenario { lines })
    }

    /// How many lines it comes to, repeats included.
    pub fn lines_run(&self) -> u64 {
        self.lines.iter().map(Line::lines_run).sum()
    }

    pub fn record(&self) -> Result<Recorded, ScenarioError> {
        run::record(&self.lines)
    }
}

/// Names the choice closest to a mistyped word, or else lists them all.
fn suggest<'a>(word: &str, choices: impl IntoIterator<Item = &'a str>) -> String {
    let choices: Vec<&str> = choices.into_iter().collect();
    let word: String = word.to_lowercase().chars().take(64).collect();
    let scored = choices
        .iter()
        .map(|choice| (strsim::jaro_winkler(&word, choice), choice));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, closest)) if score > 0.85 => format!("did you mean `{closest}`?"),
        _ => format!("use one of: {}", choices.join(", ")),
    }
}

/// The user's text, made short and safe for a message.
fn shown(text: &str) -> String {
    let head: String = text.chars().take(60).collect();
    format!(
        "`{}{}`",
        head.escape_debug(),
        if head.len() < text.len() { "..." } else { "" }
    )
}
