//! Takes counters out of range names, so that the ranges of every step group together.

use std::borrow::Cow;
use std::sync::LazyLock;

use cuhost_events::kinds::{range, scope};
use cuhost_events::{Batch, ColumnId, ColumnType, Interner, Values};
use regex::Regex;

use crate::remap::{Remap, StringCache};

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

struct Rules {
    rules: Vec<RenameRule>,
    strip_counters: bool,
}

impl Rules {
    fn rename<'a>(&self, name: &'a str) -> Cow<'a, str> {
        // The quick test spares most runs the compiling of the pattern.
        let may_have_counter =
            self.strip_counters && (name.contains(" = ") || name.starts_with("ProfilerStep#"));
        let name = if may_have_counter {
            PYTORCH_COUNTERS.replace_all(name, "$1")
        } else {
            name.into()
        };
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
    /// No name has needed a change, so batches pass as they are.
    Watching {
        changes: StringCache<bool>,
        strings_passed: u32,
    },
    /// New names need ids, so every string is numbered here. Ids that have already passed stay as they were.
    Renaming {
        interner: Interner,
        range_names: Remap,
        others: Remap,
    },
}

impl Renamer {
    pub fn new(rules: Vec<RenameRule>, strip_counters: bool) -> Self {
        let state = State::Watching {
            changes: StringCache::default(),
            strings_passed: 0,
        };
        Renamer {
            rules: Rules {
                rules,
                strip_counters,
            },
            state,
        }
    }

    pub fn apply(&mut self, batch: &mut Batch) {
        let strings = batch.strings.clone();
        if let State::Watching {
            changes,
            strings_passed,
        } = &mut self.state
        {
            changes.begin_batch(&strings);
            let mut runs = RANGE_NAMES
                .iter()
                .flat_map(|&column| string_ids(batch, column).chunk_by(PartialEq::eq));
            if !runs
                .any(|same| *changes.get(&strings, same[0], |name| self.rules.rename(name) != name))
            {
                *strings_passed = strings.stable_count().max(*strings_passed);
                return;
            }
            let mut interner = Interner::default();
            for text in (0..*strings_passed).filter_map(|id| strings.get(id)) {
                interner.intern(&text);
            }
            self.state = State::Renaming {
                interner,
                range_names: Remap::default(),
                others: Remap::default(),
            };
        }
        if let State::Renaming {
            interner,
            range_names,
            others,
        } = &mut self.state
        {
            range_names.begin_batch(&strings);
            others.begin_batch(&strings);
            for (column, data) in batch.tables_mut().flat_map(|table| table.columns_mut()) {
                if RANGE_NAMES.contains(&column) {
                    range_names.column(data, &strings, |name| {
                        interner.intern(&self.rules.rename(name))
                    });
                } else if column.schema().ty == ColumnType::String {
                    others.column(data, &strings, |text| interner.intern(text));
                }
            }
            batch.strings = interner.finish_batch();
        }
    }
}

fn string_ids(batch: &Batch, column: ColumnId) -> &[u32] {
    match batch
        .table(column.kind)
        .and_then(|table| table.column(column))
        .map(|data| &data.values)
    {
        Some(Values::W32(ids)) => ids,
        _ => &[],
    }
}
