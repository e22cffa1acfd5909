//! Suggests range names for a pattern that matches none.

const MAX_SUGGESTIONS: usize = 3;
/// On Jaro and Winkler's scale, from 0 to 1.
const MIN_SIMILARITY: f64 = 0.75;
/// A name that has the pattern's text in it ranks above most misspellings.
const SIMILARITY_OF_A_PART: f64 = 0.9;
/// Only so many letters of a name are compared and shown.
const MAX_LETTERS: usize = 120;

struct Suggestion {
    name: String,
    similarity: f64,
}

/// Keeps the few names that are most like a pattern, out of any number.
pub(super) struct NearNames {
    /// The pattern's plain text, in lower case.
    wanted: String,
    /// The best first.
    nearest: Vec<Suggestion>,
    has_seen_a_name: bool,
}

impl NearNames {
    pub fn to_glob(glob: &str) -> NearNames {
        NearNames::to_text(&glob.replace(['*', '?'], ""))
    }

    pub fn to_regex(regex: &str) -> NearNames {
        let mut text = String::new();
        let mut letters = regex.chars();
        while let Some(letter) = letters.next() {
            match letter {
                // An escaped letter is a class, such as `\d`. Any other sign stands for itself.
                '\\' => text.extend(letters.next().filter(|next| !next.is_alphanumeric())),
                '^' | '$' | '.' | '*' | '+' | '?' | '(' | ')' | '[' | ']' | '|' => {}
                plain => text.push(plain),
            }
        }
        NearNames::to_text(&text)
    }

    fn to_text(text: &str) -> NearNames {
        NearNames {
            wanted: text.trim().to_lowercase(),
            nearest: Vec::new(),
            has_seen_a_name: false,
        }
    }

    pub fn offer(&mut self, name: &str) {
        self.has_seen_a_name = true;
        let name: String = name.chars().take(MAX_LETTERS).collect();
        let in_lower_case = name.to_lowercase();
        let mut similarity = strsim::jaro_winkler(&self.wanted, &in_lower_case);
        if in_lower_case.contains(&self.wanted) {
            similarity = similarity.max(SIMILARITY_OF_A_PART);
        }
        let is_known = self.nearest.iter().any(|known| known.name == name);
        if similarity < MIN_SIMILARITY || is_known {
            return;
        }
        let is_as_near = |known: &Suggestion| known.similarity >= similarity;
        let place = self.nearest.partition_point(is_as_near);
        self.nearest.insert(place, Suggestion { name, similarity });
        self.nearest.truncate(MAX_SUGGESTIONS);
    }

    /// What to tell the user after "no range matches".
    pub fn advice(&self) -> String {
        let quoted = |near: &Suggestion| format!("'{}'", near.name.escape_debug());
        let names: Vec<String> = self.nearest.iter().map(quoted).collect();
        match names.as_slice() {
            [] if !self.has_seen_a_name => "no ranges were seen".into(),
            [] => "--plugin nvtx_stats on the whole run lists the names".into(),
            [only] => format!("the nearest name is {only}"),
            several => format!("the nearest names are {}", several.join(", ")),
        }
    }
}
