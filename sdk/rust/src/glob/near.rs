//! Keeps the few names that are most like a glob, out of any number.

use wildmatch::WildMatch;

use crate::short_kernel_name;

const MAX_NAMES: usize = 5;

/// A longer name is cut to this many characters.
const LONGEST_SHOWN: usize = 100;

/// Comparing spellings takes the product of their lengths, so only the first characters and words count.
const LONGEST_COMPARED: usize = 64;
const MAX_WORDS: usize = 16;

/// Spellings score from 0 to 1 by Jaro and Winkler's measure. From here up, one looks like a slip for the other.
const NEAR: f64 = 0.8;

/// Added for a name that the glob matches in part, and again for one that it matches but for letter case.
const BONUS: f64 = 1.0;

#[derive(Clone, Debug, Default)]
pub struct NearNames {
    /// The glob in lower case: as it is, between stars, and with no wildcards.
    whole: WildMatch,
    anywhere: WildMatch,
    spelling: String,
    /// The nearest first.
    nearest: Vec<Candidate>,
}

#[derive(Clone, Debug)]
struct Candidate {
    score: f64,
    name: String,
}

impl NearNames {
    pub fn new(glob: &str) -> NearNames {
        let glob = glob.to_lowercase();
        NearNames {
            whole: WildMatch::new(&glob),
            anywhere: WildMatch::new(&format!("*{}*", glob.trim())),
            spelling: start_of(&glob.replace(['*', '?'], ""), LONGEST_COMPARED).into(),
            nearest: Vec::new(),
        }
    }

    pub fn consider(&mut self, name: &str) {
        let start = start_of(name, LONGEST_SHOWN);
        let ellipsis = if start == name { "" } else { "…" };
        let shown = format!("{start}{ellipsis}");
        if self.nearest.iter().any(|known| known.name == shown) {
            return;
        }

        self.nearest.push(Candidate {
            score: self.score(name),
            name: shown,
        });
        // Ties go by name, so that the order of the events does not matter.
        self.nearest.sort_by(|one, other| {
            let by_score = other.score.total_cmp(&one.score);
            by_score.then_with(|| one.name.cmp(&other.name))
        });
        self.nearest.truncate(MAX_NAMES);
    }

    /// Lists the near names or, with none, some of those that there are.
    pub fn sentence(&self) -> Option<String> {
        let has_near = self.nearest.first()?.score >= NEAR;
        let mut listed = Vec::new();
        for candidate in &self.nearest {
            if candidate.score >= NEAR || !has_near {
                listed.push(format!("`{}`", candidate.name));
            }
        }
        let opening = if has_near {
            "Near names"
        } else {
            "The names include"
        };
        Some(format!("{opening}: {}.", listed.join(", ")))
    }

    fn score(&self, name: &str) -> f64 {
        let lower = name.to_lowercase();
        let short = short_kernel_name(name).to_lowercase();
        let mut score = self.likeness(&short);
        if self.anywhere.matches(&lower) {
            score += BONUS;
        }
        if self.whole.matches(&lower) {
            score += BONUS;
        }
        // People also mistype the one word that they remember of a long name.
        let words = short.split(|character: char| !character.is_alphanumeric());
        for word in words.take(MAX_WORDS) {
            score = score.max(self.likeness(word));
        }
        score
    }

    fn likeness(&self, text: &str) -> f64 {
        strsim::jaro_winkler(&self.spelling, start_of(text, LONGEST_COMPARED))
    }
}

fn start_of(text: &str, characters: usize) -> &str {
    match text.char_indices().nth(characters) {
        Some((end, _)) => &text[..end],
        None => text,
    }
}
