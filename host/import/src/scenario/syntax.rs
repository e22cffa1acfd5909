//! Text into a tree of lines, by indentation, and lines into words.

use super::{Checked, ScenarioError, shown};

const MAX_LINE_BYTES: usize = 16 << 10;
const MAX_DEPTH: usize = 64;
const TAB_WIDTH: usize = 4;

#[derive(Debug)]
pub struct Line {
    pub number: usize,
    pub verb: String,
    pub words: Vec<Word>,
    pub repeat: Option<Repeat>,
    pub body: Vec<Line>,
}

#[derive(Debug)]
pub struct Repeat {
    pub count: u64,
    /// What stands for the count so far, such as `{i}`.
    pub placeholder: String,
}

/// `text`, or `key=text`.
#[derive(Clone, Debug)]
pub struct Word {
    pub key: Option<String>,
    pub text: String,
    pub quoted: bool,
}

impl Word {
    /// The text, unless quotes have made it nothing but text.
    pub fn bare(&self) -> Option<&str> {
        (!self.quoted).then_some(&self.text)
    }

    pub fn is_null(&self) -> bool {
        self.bare() == Some("null")
    }

    fn positional(&self) -> Option<&str> {
        self.bare().filter(|_| self.key.is_none())
    }
}

impl Line {
    pub fn error(&self, message: String) -> ScenarioError {
        ScenarioError {
            line: self.number,
            message,
        }
    }

    pub fn lines_run(&self) -> u64 {
        let once = self
            .body
            .iter()
            .map(Line::lines_run)
            .fold(1, u64::saturating_add);
        once.saturating_mul(self.repeat.as_ref().map_or(1, |repeat| repeat.count))
    }
}

pub fn parse(text: &str) -> Result<Vec<Line>, ScenarioError> {
    // The lines of each block that is still open, outermost first, with their indentation.
    let mut open: Vec<(usize, Vec<Line>)> = Vec::new();
    for (number, text) in (1..).zip(
        text.trim_start_matches('\u{feff}')
            .lines()
            .flat_map(|line| line.split('\r')),
    ) {
        let fail = |message: &str| ScenarioError {
            line: number,
            message: message.into(),
        };
        let Some(line) = parse_line(number, text).map_err(|message| fail(&message))? else {
            continue;
        };
        let margin = text
            .chars()
            .take_while(|character| character.is_whitespace());
        let indent = margin.fold(0, |width, space| {
            width
                + if space == '\t' {
                    TAB_WIDTH - width % TAB_WIDTH
                } else {
                    1
                }
        });
        if open.last().is_none_or(|(outer, _)| indent > *outer) {
            open.push((indent, Vec::new()));
        }
        if open.len() > MAX_DEPTH {
            return Err(fail(&format!("blocks can nest {MAX_DEPTH} deep at most")));
        }
        while open.len() > 1 && indent < open[open.len() - 1].0 {
            close_block(&mut open);
        }
        match open.last_mut() {
            Some((level, lines)) if *level == indent => lines.push(line),
            _ => {
                return Err(fail(
                    "its indentation matches no block above; line it up with the lines beside it",
                ));
            }
        }
    }
    while open.len() > 1 {
        close_block(&mut open);
    }
    let message = "there are no events; try a line such as `kernel gemm 2ms`".into();
    open.pop()
        .map(|(_, lines)| lines)
        .ok_or(ScenarioError { line: 1, message })
}

fn close_block(open: &mut Vec<(usize, Vec<Line>)>) {
    if let (Some((_, body)), Some(owner)) = (
        open.pop(),
        open.last_mut().and_then(|(_, lines)| lines.last_mut()),
    ) {
        owner.body = body;
    }
}

fn parse_line(number: usize, text: &str) -> Checked<Option<Line>> {
    if text.len() > MAX_LINE_BYTES {
        return Err(format!("a line can have {MAX_LINE_BYTES} bytes at most"));
    }
    let mut words = split_words(text)?;
    if words.is_empty() {
        return Ok(None);
    }
    let first = words.remove(0);
    let verb = first
        .positional()
        .ok_or("a line starts with a kind of event, as in `kernel gemm 2ms`")?
        .to_owned();
    let repeat = if verb == "repeat" {
        Some(repeat_block(&std::mem::take(&mut words))?)
    } else {
        take_times(&mut words)
    };
    Ok(Some(Line {
        number,
        verb,
        words,
        repeat,
        body: Vec::new(),
    }))
}

fn repeat_block(words: &[Word]) -> Checked<Repeat> {
    let (count, counter) = match words.iter().map(Word::positional).collect::<Vec<_>>()[..] {
        [Some(count)] => (count, "i"),
        [Some(count), Some("as"), Some(counter)] => (count, counter),
        _ => return Err("write `repeat 10`, or `repeat 10 as step` to count in `{step}`".into()),
    };
    let count = count
        .replace('_', "")
        .parse()
        .map_err(|_| format!("{} is not a count, such as 10", shown(count)))?;
    Ok(Repeat {
        count,
        placeholder: format!("{{{counter}}}"),
    })
}

/// Removes a word such as `x10`.
fn take_times(words: &mut Vec<Word>) -> Option<Repeat> {
    let count = |word: &Word| {
        let digits = word.positional()?.strip_prefix('x')?.replace('_', "");
        let is_count = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
        is_count.then(|| digits.parse().unwrap_or(u64::MAX))
    };
    let (place, count) = words
        .iter()
        .enumerate()
        .rev()
        .find_map(|(place, word)| Some((place, count(word)?)))?;
    words.remove(place);
    Some(Repeat {
        count,
        placeholder: "{i}".into(),
    })
}

fn split_words(mut rest: &str) -> Checked<Vec<Word>> {
    let mut words = Vec::new();
    loop {
        rest = rest.trim_start();
        if rest.is_empty() || rest.starts_with('#') {
            return Ok(words);
        }
        let mut word = take_text(&mut rest, |character| character == '=')?;
        if let Some(after) = rest.strip_prefix('=') {
            rest = after;
            word = Word {
                key: Some(word.text),
                ..take_text(&mut rest, |_| false)?
            };
        }
        if word.bare() == Some("") || word.key.as_deref() == Some("") {
            return Err(
                "write `column=value` with no space around the `=`, and put a name that has one in quotes".into()
            );
        }
        if rest.starts_with(|next: char| !next.is_whitespace()) {
            return Err(format!(
                "put a space after the closing quote, before {}",
                shown(rest)
            ));
        }
        words.push(word);
    }
}

fn take_text(rest: &mut &str, also_ends: fn(char) -> bool) -> Checked<Word> {
    let (text, length, quoted) = match rest.chars().next() {
        Some('"') => {
            let mut strings = serde_json::Deserializer::from_str(rest).into_iter::<String>();
            let text = strings.next().and_then(Result::ok);
            let text =
                text.ok_or(r#"text in "..." needs a closing quote, and takes JSON's escapes; '...' takes none"#)?;
            (text, strings.byte_offset(), true)
        }
        Some('\'') => {
            let (text, _) = rest[1..]
                .split_once('\'')
                .ok_or("text in '...' needs a closing quote")?;
            (text.into(), text.len() + 2, true)
        }
        Some('“' | '”' | '„' | '‘' | '’') => {
            return Err("use straight quotes (\"), not curly ones".into());
        }
        _ => {
            let length = rest
                .find(|next: char| next.is_whitespace() || also_ends(next))
                .unwrap_or(rest.len());
            (rest[..length].into(), length, false)
        }
    };
    *rest = &rest[length..];
    Ok(Word {
        key: None,
        text,
        quoted,
    })
}
