//! Makes a tree of lines from a scenario's text, by their indentation.

use super::words::{self, Word};
use super::{Checked, ScenarioError, shown};

const MAX_LINE_BYTES: usize = 16 << 10;
const MAX_DEPTH: usize = 64;
const TAB_WIDTH: usize = 4;

#[derive(Debug)]
pub struct Line {
    pub number: usize,
    /// The first word, which is most often a kind of event.
    pub verb: String,
    pub words: Vec<Word>,
    pub repeat: Option<Repeat>,
    /// The lines that are indented under it.
    pub body: Vec<Line>,
}

#[derive(Debug)]
pub struct Repeat {
    pub count: u64,
    /// What stands for the count so far, such as `{i}`.
    pub placeholder: String,
}

impl Line {
    pub fn error(&self, message: String) -> ScenarioError {
        let line = self.number;
        ScenarioError { line, message }
    }

    /// How many lines it comes to, with its body and its repeats.
    pub fn lines_run(&self) -> u64 {
        let mut once = 1u64;
        for line in &self.body {
            once = once.saturating_add(line.lines_run());
        }
        let times = self.repeat.as_ref().map_or(1, |repeat| repeat.count);
        once.saturating_mul(times)
    }
}

pub fn parse(text: &str) -> Result<Vec<Line>, ScenarioError> {
    let text = text.trim_start_matches('\u{feff}');
    // A carriage return ends a line on its own too.
    let line_texts = text.lines().flat_map(|line| line.split('\r'));

    let mut open = OpenBlocks::default();
    for (number, text) in (1..).zip(line_texts) {
        let on_this_line = |message| ScenarioError {
            line: number,
            message,
        };
        if let Some(line) = parse_line(number, text).map_err(on_this_line)? {
            open.add(line, indentation(text)).map_err(on_this_line)?;
        }
    }
    open.finish().ok_or_else(|| ScenarioError {
        line: 1,
        message: "there are no events; try a line such as `kernel gemm 2ms`".into(),
    })
}

/// The width of a line's leading space, in columns.
fn indentation(text: &str) -> usize {
    let mut width = 0;
    for space in text.chars().take_while(|next| next.is_whitespace()) {
        width += match space {
            '\t' => TAB_WIDTH - width % TAB_WIDTH,
            _ => 1,
        };
    }
    width
}

/// Lines that have the same indentation.
struct Block {
    indentation: usize,
    lines: Vec<Line>,
}

/// The blocks that can still get lines, outermost first.
#[derive(Default)]
struct OpenBlocks(Vec<Block>);

impl OpenBlocks {
    fn add(&mut self, line: Line, indentation: usize) -> Checked<()> {
        if self
            .0
            .last()
            .is_none_or(|block| indentation > block.indentation)
        {
            let lines = Vec::new();
            self.0.push(Block { indentation, lines });
        }
        if self.0.len() > MAX_DEPTH {
            return Err(format!("blocks can nest {MAX_DEPTH} deep at most"));
        }
        self.close_deeper_than(indentation);
        match self.0.last_mut() {
            Some(block) if block.indentation == indentation => {
                block.lines.push(line);
                Ok(())
            }
            _ => Err(
                "its indentation matches no block above; line it up with the lines beside it"
                    .into(),
            ),
        }
    }

    /// Makes each such block the body of the line above it. The outermost has none, and stays open.
    fn close_deeper_than(&mut self, indentation: usize) {
        while let [.., outer, inner] = &mut self.0[..]
            && inner.indentation > indentation
        {
            if let Some(owner) = outer.lines.last_mut() {
                owner.body = std::mem::take(&mut inner.lines);
            }
            self.0.pop();
        }
    }

    /// The outermost lines, or `None` if there was no line at all.
    fn finish(mut self) -> Option<Vec<Line>> {
        self.close_deeper_than(0);
        self.0.pop().map(|block| block.lines)
    }
}

/// Returns `None` for a line that is empty, or only a comment.
fn parse_line(number: usize, text: &str) -> Checked<Option<Line>> {
    if text.len() > MAX_LINE_BYTES {
        return Err(format!("a line can have {MAX_LINE_BYTES} bytes at most"));
    }
    let mut words = words::split(text)?;
    if words.is_empty() {
        return Ok(None);
    }
    let first = words.remove(0);
    let Some(verb) = first.plain() else {
        return Err("a line starts with a kind of event, as in `kernel gemm 2ms`".into());
    };
    let repeat = if verb == "repeat" {
        let repeat = parse_repeat(&words)?;
        words.clear();
        Some(repeat)
    } else {
        take_times(&mut words)
    };
    Ok(Some(Line {
        number,
        verb: verb.into(),
        words,
        repeat,
        body: Vec::new(),
    }))
}

/// Reads the words after `repeat`.
fn parse_repeat(words: &[Word]) -> Checked<Repeat> {
    let words: Vec<_> = words.iter().map(Word::plain).collect();
    let (count, counter) = match words[..] {
        [Some(count)] => (count, "i"),
        [Some(count), Some("as"), Some(counter)] => (count, counter),
        _ => return Err("write `repeat 10`, or `repeat 10 as step` to count in `{step}`".into()),
    };
    let Ok(count) = count.replace('_', "").parse() else {
        return Err(format!("{} is not a count, such as 10", shown(count)));
    };
    let placeholder = format!("{{{counter}}}");
    Ok(Repeat { count, placeholder })
}

/// Removes the last word such as `x10`. An earlier one may be a name.
fn take_times(words: &mut Vec<Word>) -> Option<Repeat> {
    let place = words.iter().rposition(|word| times(word).is_some())?;
    let count = times(&words.remove(place))?;
    let placeholder = "{i}".into();
    Some(Repeat { count, placeholder })
}

fn times(word: &Word) -> Option<u64> {
    let digits = word.plain()?.strip_prefix('x')?.replace('_', "");
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    // A count that overflows is still a count, and the limit on lines then refuses it.
    Some(digits.parse().unwrap_or(u64::MAX))
}
