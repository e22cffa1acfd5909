//! Takes counters out of range names, so that the ranges of every step group together.

use std::borrow::Cow;
use std::sync::LazyLock;

use cuhost_events::kinds::{range, scope};
use cuhost_events::{
    Batch, ColumnId, ColumnType, Interner, Projection, Remap, StringCache, Strings, Values,
};
use regex::Regex;

use super::near::NearNames;

const RANGE_NAMES: [ColumnId; 2] = [range::NAME.id, scope::NAME.id];

/// What `torch.autograd.profiler.emit_nvtx` and `torch.profiler` add to a name.
static PYTORCH_COUNTERS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r", (?:stashed seq|seq|op_id) = -?[0-9]+|, input_op_ids = .*|^(ProfilerStep)#[0-9]+$",
    )
    .expect("the pattern is valid")
});

/// One `--range-name REGEX=>NAME`.
#[derive(Clone, Debug)]
pub struct RenameRule {
    pattern: Regex,
    name: String,
}

impl RenameRule {
    pub fn parse(rule: &str) -> Result<RenameRule, String> {
        let (pattern, name) = rule
            .rsplit_once("=>")
            .ok_or(r"expected REGEX=>NAME, such as '^step \d+=>step'")?;
        let pattern = Regex::new(pattern)
            .map_err(|error| format!("{error}\nwrite \\[ or \\( to match a bracket"))?;
        Ok(RenameRule {
            pattern,
            name: name.into(),
        })
    }
}

/// A rule that no name has matched so far.
struct Unmatched {
    pattern: Regex,
    near: NearNames,
}

struct Rules {
    rules: Vec<RenameRule>,
    unmatched: Vec<Unmatched>,
    strip_counters: bool,
}

impl Rules {
    fn rename<'a>(&mut self, name: &'a str) -> Cow<'a, str> {
        // The quick test spares most runs the compiling of the pattern.
        let may_have_counter =
            self.strip_counters && (name.contains(" = ") || name.starts_with("ProfilerStep#"));
        let name = if may_have_counter {
            PYTORCH_COUNTERS.replace_all(name, "$1")
        } else {
            name.into()
        };
        self.unmatched.retain(|rule| !rule.pattern.is_match(&name));
        for rule in &mut self.unmatched {
            rule.near.offer(&name);
        }
        let renamed = self.rules.iter().find_map(|rule| {
            let groups = rule.pattern.captures(&name)?;
            let mut renamed = String::new();
            groups.expand(&rule.name, &mut renamed);
            Some(renamed)
        });
        renamed.map_or(name, Cow::Owned)
    }
}

pub struct Renamer {
    rules: Rules,
    state: State,
}

enum State {
    Watching(Watching),
    Renaming(Box<Renaming>),
}

/// No name has needed a change yet, so batches pass as they are, with no copy.
#[derive(Default)]
struct Watching {
    needs_a_change: StringCache<bool>,
    /// How many stable strings the batches that passed could name.
    strings_passed: u32,
}

/// New names need ids, so every string is numbered anew.
#[derive(Default)]
struct Renaming {
    interner: Interner,
    range_names: Remap,
    others: Remap,
}

impl Renamer {
    pub fn new(rules: Vec<RenameRule>, strip_counters: bool) -> Self {
        let unmatched = |rule: &RenameRule| Unmatched {
            pattern: rule.pattern.clone(),
            near: NearNames::to_regex(rule.pattern.as_str()),
        };
        Renamer {
            rules: Rules {
                unmatched: rules.iter().map(unmatched).collect(),
                rules,
                strip_counters,
            },
            state: State::Watching(Watching::default()),
        }
    }

    /// To say that a rule matches no range, it must see those that no plugin reads.
    pub fn needs(&self, projection: &mut Projection) {
        if !self.rules.rules.is_empty() {
            projection.add(range::NAME.id);
        }
    }

    pub fn notes(&self) -> Vec<String> {
        let note = |Unmatched { pattern, near }: &Unmatched| {
            format!(
                "no range matches --range-name '{pattern}'; {}",
                near.advice()
            )
        };
        self.rules.unmatched.iter().map(note).collect()
    }

    pub fn apply(&mut self, batch: &mut Batch) {
        if let State::Watching(watching) = &mut self.state {
            if !watching.finds_a_change(batch, &mut self.rules) {
                watching.strings_passed = watching.strings_passed.max(batch.strings.stable_count());
                return;
            }
            let renaming = Renaming::after(watching.strings_passed, &batch.strings);
            self.state = State::Renaming(Box::new(renaming));
        }
        if let State::Renaming(renaming) = &mut self.state {
            renaming.apply(batch, &mut self.rules);
        }
    }
}

impl Watching {
    fn finds_a_change(&mut self, batch: &Batch, rules: &mut Rules) -> bool {
        self.needs_a_change.begin_batch(&batch.strings);
        for column in RANGE_NAMES {
            for same_ids in string_ids(batch, column).chunk_by(PartialEq::eq) {
                let is_changed = |name: &str| rules.rename(name) != name;
                let known = &mut self.needs_a_change;
                if *known.get(&batch.strings, same_ids[0], is_changed) {
                    return true;
                }
            }
        }
        false
    }
}

impl Renaming {
    /// Plugins have grouped by the ids that have already passed, so those keep their numbers.
    fn after(strings_passed: u32, strings: &Strings) -> Renaming {
        let mut renaming = Renaming::default();
        for text in (0..strings_passed).filter_map(|id| strings.get(id)) {
            renaming.interner.intern(&text);
        }
        renaming
    }

    fn apply(&mut self, batch: &mut Batch, rules: &mut Rules) {
        let Renaming {
            interner,
            range_names,
            others,
        } = self;
        let strings = batch.strings.clone();
        range_names.begin_batch(&strings);
        others.begin_batch(&strings);
        for (column, data) in batch.tables_mut().flat_map(|table| table.columns_mut()) {
            if RANGE_NAMES.contains(&column) {
                range_names.column(data, &strings, |name| interner.intern(&rules.rename(name)));
            } else if column.schema().ty == ColumnType::String {
                others.column(data, &strings, |text| interner.intern(text));
            }
        }
        batch.strings = interner.finish_batch();
    }
}

fn string_ids(batch: &Batch, column: ColumnId) -> &[u32] {
    let data = batch
        .table(column.kind)
        .and_then(|table| table.column(column));
    match data.map(|data| &data.values) {
        Some(Values::W32(ids)) => ids,
        _ => &[],
    }
}
