//! An explanation in the formats that people read.

use super::answer::Answer;
use crate::terminal::Page;
use crate::{Explanation, Report, Style, markdown, plain, sentences};

const ADVICE: &str = "What to change";
const CAVEATS: &str = "What could not be seen";

/// The whole of the terminal's report: the plugins' tables would push the answer off the screen.
pub fn for_terminal(report: &Report, explanation: &Explanation, style: &Style) -> String {
    let answer = Answer::new(report, explanation);
    let mut page = Page::new(style);
    for text in answer.opening.iter().chain([&answer.headline]) {
        page.headline(text);
    }
    for sentence in &answer.basis {
        page.aside(sentence);
    }
    if let Some(grid) = answer.breakdown {
        page.gap();
        page.grid(grid);
    }

    if !answer.advice.is_empty() || answer.about_advice.is_some() {
        page.title(ADVICE);
    }
    for advice in answer.advice {
        page.message(advice.severity, &advice.text);
        page.details(advice.facts.into_iter());
        page.details(
            advice
                .remedy
                .into_iter()
                .map(|remedy| ("change".into(), remedy)),
        );
    }
    if let Some(text) = &answer.about_advice {
        page.paragraph(text);
    }

    if !answer.caveats.is_empty() {
        page.title(CAVEATS);
    }
    for caveat in &answer.caveats {
        page.message(caveat.severity, &caveat.text);
    }

    page.gap();
    for plugin in &report.plugins {
        page.files_of(plugin);
    }
    let next = &explanation.look_deeper;
    page.line(&format!("Next, {}: {}", next.purpose, next.command));
    page.aside(&sentences::last_line(&report.run));
    page.finish()
}

/// The blocks that go above the plugins' tables.
pub fn as_markdown(report: &Report, explanation: &Explanation) -> Vec<String> {
    let answer = Answer::new(report, explanation);
    let mut blocks = Vec::new();
    for text in answer.opening.iter().chain([&answer.headline]) {
        blocks.push(format!("**{}**", markdown::prose(text)));
    }
    blocks.extend(
        answer
            .basis
            .iter()
            .map(|sentence| markdown::prose(sentence)),
    );
    blocks.extend(answer.breakdown.map(markdown::grid));

    if !answer.advice.is_empty() || answer.about_advice.is_some() {
        blocks.push(format!("### {ADVICE}"));
    }
    for advice in answer.advice {
        let remedy = advice.remedy.map(|remedy| ("change".into(), remedy));
        let facts = advice.facts.into_iter().chain(remedy);
        blocks.push(markdown::list_item(advice.severity, &advice.text, facts));
    }
    blocks.extend(answer.about_advice.as_deref().map(markdown::prose));

    if !answer.caveats.is_empty() {
        blocks.push(format!("### {CAVEATS}"));
    }
    for caveat in &answer.caveats {
        blocks.push(markdown::message(caveat.severity, &caveat.text));
    }
    let next = &explanation.look_deeper;
    let command = markdown::code(&plain(&next.command));
    blocks.push(format!("Next, {}: {command}", next.purpose));
    blocks
}
