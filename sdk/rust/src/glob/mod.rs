//! Selecting rows by a name that the user typed. A name that matches nothing is reported, with those near it.

mod near;
#[cfg(test)]
mod tests;

use wildmatch::WildMatch;

use crate::{CallCategory, Report, Severity, Text, TextCache, Unit};
use near::NearNames;

/// The functions that are offered in place of a misspelt one.
const SUGGESTED_CALLS: [CallCategory; 12] = [
    CallCategory::Launch,
    CallCategory::Copy,
    CallCategory::Memset,
    CallCategory::Prefetch,
    CallCategory::Sync,
    CallCategory::StreamWait,
    CallCategory::Query,
    CallCategory::EventRecord,
    CallCategory::Allocation,
    CallCategory::ModuleLoad,
    CallCategory::GraphBuild,
    CallCategory::Context,
];

/// A name in which `*` and `?` are wildcards. It remembers whether it has matched, and what came closest.
#[derive(Clone, Debug, Default)]
pub struct Glob {
    text: String,
    /// A name matches if any of these does.
    forms: Vec<WildMatch>,
    /// Whether each name so far has matched.
    answers: TextCache<bool>,
    has_matched: bool,
    near: NearNames,
}

impl Glob {
    /// A glob that must match a whole name, letter case included.
    pub fn new(text: &str) -> Glob {
        Glob {
            text: text.into(),
            forms: vec![WildMatch::new(text)],
            near: NearNames::new(text),
            ..Glob::default()
        }
    }

    /// A glob that may leave out a kernel's parameters: `scale` also matches `scale(float*, int)`.
    pub fn for_kernels(text: &str) -> Glob {
        let mut glob = Glob::new(text);
        glob.forms.push(WildMatch::new(&format!("{text}(*")));
        glob
    }

    /// A glob for API calls. A plugin gets only the calls that it subscribed to, so near names come from the
    /// functions that have a [`CallCategory`].
    pub fn for_functions(text: &str) -> Glob {
        let mut glob = Glob::new(text);
        for category in SUGGESTED_CALLS {
            for function in category.functions() {
                if !glob.forms[0].matches(function) {
                    glob.near.consider(function);
                }
            }
        }
        glob
    }

    /// The glob as the user typed it.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether a name matches. For all but a name's first row, this is one look-up.
    #[inline]
    pub fn matches(&mut self, name: Text) -> bool {
        match self.answers.get(name) {
            Some(&answer) => answer,
            None => self.compare(name),
        }
    }

    /// Whether any name has matched.
    pub fn has_matched(&self) -> bool {
        self.has_matched
    }

    /// Adds the finding `no_match`: your `sentence`, and after it the names that came closest.
    pub fn report_miss(&self, report: &mut Report, severity: Severity, sentence: &str) {
        let text = match self.near.sentence() {
            Some(near) => format!("{sentence} {near}"),
            None => sentence.into(),
        };
        let finding = report.finding(severity, "no_match", text);
        finding.evidence("glob", &self.text, Unit::None);
    }

    #[cold]
    fn compare(&mut self, name: Text) -> bool {
        let answer = self.forms.iter().any(|form| form.matches(&name));
        self.has_matched |= answer;
        if !self.has_matched {
            self.near.consider(&name);
        }
        self.answers.insert(name, answer);
        answer
    }
}

/// The globs of an option that can be given several times.
///
/// ```
/// # use cuhost_sdk::prelude::*;
/// use cuhost_sdk::{Glob, Globs};
///
/// let functions = Globs::new(&["cudamalloc"], Glob::for_functions);
/// let mut report = Report::default();
/// functions.report_misses(&mut report, "call");
/// assert!(report.findings[0].text.starts_with("No call matched `cudamalloc`. Near names: `cudaMalloc*`"));
/// ```
#[derive(Clone, Debug, Default)]
pub struct Globs(Vec<Glob>);

impl Globs {
    /// Makes a glob of each text with `make`, such as [`Glob::new`].
    pub fn new(texts: &[impl AsRef<str>], make: fn(&str) -> Glob) -> Globs {
        Globs(texts.iter().map(|text| make(text.as_ref())).collect())
    }

    /// Whether the user gave none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether any of the globs matches. Each is asked, so that each knows whether it has matched.
    #[inline]
    pub fn matches(&mut self, name: Text) -> bool {
        let mut is_match = false;
        for glob in &mut self.0 {
            is_match |= glob.matches(name);
        }
        is_match
    }

    /// Adds a warning for each glob that has matched nothing. `noun` says what has the names, such as `range`.
    pub fn report_misses(&self, report: &mut Report, noun: &str) {
        for glob in self.0.iter().filter(|glob| !glob.has_matched()) {
            let sentence = format!("No {noun} matched `{}`.", glob.text());
            glob.report_miss(report, Severity::Warning, &sentence);
        }
    }
}
