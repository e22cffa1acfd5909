//! Takes a demangled C++ signature apart, as far as shortening it needs. Any text is accepted.

/// Words that say nothing about what a kernel does.
const FILLER: [&str; 10] = [
    "void",
    "const",
    "volatile",
    "signed",
    "unsigned",
    "lambda",
    "operator",
    "array",
    "anonymous",
    "namespace",
];

/// How the names of number types begin, in lower case: `c10::BFloat16`, `__half2`, `cutlass::float_e4m3_t`.
const SCALAR_STEMS: [&str; 13] = [
    "bool", "char", "short", "int", "uint", "long", "half", "float", "bfloat", "tfloat", "fp",
    "double", "complex",
];

/// By convention, a class with one of these in its name only carries a kernel's arguments or settings.
const CARRIERS: [&str; 4] = ["Metadata", "Params", "Traits", "_traits"];

pub struct Signature<'a> {
    /// The function's name, with no namespace.
    pub function: &'a str,
    pub is_template: bool,
    /// The words of its template arguments, in order, with no namespaces.
    pub words: Vec<Word<'a>>,
}

pub struct Word<'a> {
    pub text: &'a str,
    pub meaning: Meaning,
    /// How many `<` are open around it, from 1.
    depth: usize,
    /// Whether it is in a cast, in the parameters of a function, or in the description of a lambda.
    is_aside: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Meaning {
    /// A type of number, such as `float`.
    Scalar,
    /// A class or function, such as `MulFunctor`.
    Name,
    /// A number, `true` or `false`.
    Value,
}

impl<'a> Signature<'a> {
    /// Returns `None` where the text is not a function's signature.
    pub fn parse(text: &'a str) -> Option<Signature<'a>> {
        let head = without_parameters(text)?;
        let (qualified, arguments) = match split_last_bracket(head, '<', '>') {
            Some((qualified, arguments)) => (qualified, Some(arguments)),
            None => (head, None),
        };
        Some(Signature {
            function: function_name(qualified)?,
            is_template: arguments.is_some(),
            words: arguments.map(words).unwrap_or_default(),
        })
    }

    /// The argument that says what the kernel does.
    ///
    /// That is the first class or function. Where it only wraps one other, as `BinaryFunctor<float, MulFunctor>` does,
    /// it is the one inside.
    pub fn subject(&self) -> Option<&'a str> {
        let is_candidate = |word: &&Word| {
            let is_carrier = CARRIERS.iter().any(|carrier| word.text.contains(carrier));
            word.meaning == Meaning::Name && !word.is_aside && !is_carrier
        };
        let candidates: Vec<&Word> = self.words.iter().filter(is_candidate).collect();
        let mut place = candidates.iter().position(|word| word.depth == 1)?;
        loop {
            let depth = candidates[place].depth;
            let later = candidates[place + 1..].iter();
            let inside = later.take_while(|word| word.depth > depth);
            let children = inside.filter(|word| word.depth == depth + 1).count();
            if children != 1 || candidates[place + 1].depth != depth + 1 {
                return Some(candidates[place].text);
            }
            place += 1;
        }
    }
}

/// The signature up to its parameters and any tags such as `[abi:v1]`, or `None` where it is not a signature.
pub fn without_parameters(text: &str) -> Option<&str> {
    let (mut head, _) = split_last_bracket(text, '(', ')')?;
    while let Some((before, tag)) = split_last_bracket(head, '[', ']')
        && tag.starts_with("abi:")
    {
        head = before;
    }
    let ends_as_a_function = head.ends_with(is_word_character) || head.ends_with('>');
    ends_as_a_function.then_some(head)
}

pub fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// For a text that ends with a closing bracket, returns what comes before the opening one, and what is between the two.
fn split_last_bracket(text: &str, open: char, close: char) -> Option<(&str, &str)> {
    let text = text.strip_suffix(close)?;
    let mut depth = 0;
    for (place, character) in text.char_indices().rev() {
        if character == close {
            depth += 1;
        } else if character == open && depth > 0 {
            depth -= 1;
        } else if character == open {
            return Some((&text[..place], &text[place + 1..]));
        }
    }
    None
}

/// The last name in a return type and a qualified name, unless they read as prose, like `load batch`.
fn function_name(qualified: &str) -> Option<&str> {
    let before = qualified.trim_end_matches(is_word_character);
    let name = &qualified[before.len()..];
    let is_code = before.is_empty() || before == "void " || before.contains("::");
    if name.is_empty() || !is_code {
        return None;
    }
    // A function that is called just `kernel` is known by its namespace.
    match before.strip_suffix("::") {
        Some(outer) if name == "kernel" && outer.ends_with(is_word_character) => {
            Some(&qualified[outer.trim_end_matches(is_word_character).len()..])
        }
        _ => Some(name),
    }
}

fn words(arguments: &str) -> Vec<Word<'_>> {
    let mut words = Vec::new();
    let mut depth: usize = 1;
    let mut open_asides: usize = 0;
    let is_punctuation = |character| !is_word_character(character);
    for piece in arguments.split_inclusive(is_punctuation) {
        let text = piece.strip_suffix(is_punctuation).unwrap_or(piece);
        let punctuation = &piece[text.len()..];
        let is_namespace = punctuation == ":";
        if !text.is_empty() && !is_namespace && !FILLER.contains(&text) {
            words.push(Word {
                text,
                meaning: meaning(text),
                depth,
                is_aside: open_asides > 0,
            });
        }
        match punctuation {
            "<" => depth += 1,
            ">" => depth = depth.saturating_sub(1),
            "(" | "{" => open_asides += 1,
            ")" | "}" => open_asides = open_asides.saturating_sub(1),
            _ => {}
        }
    }
    words
}

fn meaning(word: &str) -> Meaning {
    if word.starts_with(|first: char| first.is_ascii_digit()) || word == "true" || word == "false" {
        Meaning::Value
    } else if is_scalar(word) {
        Meaning::Scalar
    } else {
        Meaning::Name
    }
}

fn is_scalar(word: &str) -> bool {
    let word = word.to_ascii_lowercase();
    let word = word.trim_start_matches("__").trim_start_matches("nv_");
    let word = word.trim_end_matches("_t");
    let Some(rest) = SCALAR_STEMS.iter().find_map(|stem| word.strip_prefix(stem)) else {
        return false;
    };
    // A width may follow, and the layout of a small float, as in `Float8_e4m3fn`.
    let layout = rest.trim_start_matches(|next: char| next.is_ascii_digit());
    let exponent = layout.strip_prefix("_e").unwrap_or_default();
    layout.is_empty() || exponent.starts_with(|next: char| next.is_ascii_digit())
}
