//! Chooses functions by name.

use wildmatch::WildMatch;

pub struct Globs(Vec<WildMatch>);

impl Globs {
    pub fn new(patterns: &[impl AsRef<str>]) -> Self {
        let patterns = patterns.iter().map(AsRef::as_ref);
        Self(patterns.map(WildMatch::new).collect())
    }

    /// Returns whether any of the patterns matches.
    pub fn matches(&self, name: &str) -> bool {
        self.0.iter().any(|glob| glob.matches(name))
    }
}
