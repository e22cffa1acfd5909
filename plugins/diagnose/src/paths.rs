//! Gives each list of nested ranges an id, and knows which of them differ only by a counter.
//!
//! `step 7` and `step 8` are one place in a program, and so are `layers.0` and `layers.1`. Were they kept apart, a problem
//! in each would be many small ones, of which none gets a finding.
//!
//! So each path has two more forms, which are paths too:
//!
//! | Form | The outer ranges | The innermost range | `step 7/phase 1` becomes |
//! |---|---|---|---|
//! | *folded* | Lose their numbers | Loses its numbers | `step */phase *` |
//! | *general* | Lose their numbers | Loses them only if they were known to be a counter when the path came | `step */phase 1` |

use std::num::NonZeroU32;

use cuhost_sdk::{Recurring, fold_all_numbers, fold_name};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::places::{NameId, NameTable};

/// Further paths count as the range around them.
pub const MAX_PATHS: usize = u16::MAX as usize;

/// A path, and its folded and general forms.
const FORMS: usize = 3;

/// Fewer names with one pattern may well be different code, as `phase 1` and `phase 2` are.
const FEWEST_COUNTED: u32 = 3;
/// The same, where a number is part of a word, as in `fc1`.
const FEWEST_COUNTED_IN_WORDS: u32 = 5;

/// Stands for a list of range names, from the outermost inwards.
///
/// The upper half is its number, and the lower half that of its general form. The accounts need that form while work
/// is added, when they have no [`Paths`] at hand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PathId(NonZeroU32);

impl PathId {
    fn new(number: u16, general_number: u16) -> PathId {
        let both = u32::from(number) << u16::BITS | u32::from(general_number);
        PathId(NonZeroU32::new(both).expect("numbers start at 1"))
    }

    fn number(self) -> u16 {
        (self.0.get() >> u16::BITS) as u16
    }

    /// `step 1` comes before anything shows that it has a counter. So a report asks [`Paths::without_counters`] instead.
    pub fn general(self) -> PathId {
        let general_number = self.0.get() as u16;
        PathId::new(general_number, general_number)
    }
}

/// A path, as its innermost range's name and the path around that.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct PathLink {
    pub outer: Option<PathId>,
    pub name: Option<NameId>,
}

struct Path {
    link: PathLink,
    folded: PathId,
}

#[derive(Clone, Copy)]
struct Pattern {
    name: Option<NameId>,
    /// From this many names on, their numbers are taken for a counter.
    fewest_names: u32,
}

#[derive(Default)]
pub struct Paths {
    /// In the order of their numbers.
    paths: Vec<Path>,
    ids: Recurring<PathLink, Option<PathId>, FxBuildHasher>,
    /// By the name of a range.
    patterns: FxHashMap<Option<NameId>, Pattern>,
    /// How many names have each pattern.
    name_counts: FxHashMap<Option<NameId>, u32>,
}

impl Paths {
    pub fn len(&self) -> usize {
        self.paths.len()
    }

    #[inline(always)]
    pub fn find(&mut self, link: PathLink) -> Option<PathId> {
        *self.ids.get_mut(link)?
    }

    /// Adds a path that is new, unless there is no room for all of its forms.
    pub fn add(&mut self, link: PathLink, names: &mut NameTable) -> Option<PathId> {
        if self.paths.len() + FORMS > MAX_PATHS {
            return None;
        }
        let pattern = self.learn_pattern(link.name, names);
        let folded_link = PathLink {
            outer: link.outer.map(|outer| self.folded(outer)),
            name: pattern.name,
        };
        let mut general_link = folded_link;
        if !self.has_counter(link.name) {
            general_link.name = link.name;
        }
        let folded = self.find_or_push(folded_link, None, None);
        let general = self.find_or_push(general_link, Some(folded), None);
        Some(self.find_or_push(link, Some(folded), Some(general)))
    }

    /// A form that is not given is the path itself.
    fn find_or_push(
        &mut self,
        link: PathLink,
        folded: Option<PathId>,
        general: Option<PathId>,
    ) -> PathId {
        *self.ids.entry(link).get_or_insert_with(|| {
            let number = self.paths.len() as u16 + 1;
            let id = PathId::new(number, general.map_or(number, PathId::number));
            let folded = folded.unwrap_or(id);
            self.paths.push(Path { link, folded });
            id
        })
    }

    fn learn_pattern(&mut self, name: Option<NameId>, names: &mut NameTable) -> Pattern {
        *self.patterns.entry(name).or_insert_with(|| {
            let text = names.text(name).unwrap_or_default().to_owned();
            let folded = fold_all_numbers(&text);
            let pattern = Pattern {
                name: names.id_of(&folded),
                fewest_names: if folded == fold_name(&text) {
                    FEWEST_COUNTED
                } else {
                    FEWEST_COUNTED_IN_WORDS
                },
            };
            *self.name_counts.entry(pattern.name).or_default() += 1;
            pattern
        })
    }

    fn has_counter(&self, name: Option<NameId>) -> bool {
        let pattern = self.patterns.get(&name);
        pattern.is_some_and(|pattern| self.name_counts[&pattern.name] >= pattern.fewest_names)
    }

    /// The same for all paths that are one place. Only the innermost name is ever shown, so the numbers of the ranges
    /// around it never tell two places apart.
    pub fn without_counters(&self, path: PathId) -> PathId {
        if self.has_counter(self.link(path).name) {
            self.folded(path)
        } else {
            path.general()
        }
    }

    pub fn folded(&self, path: PathId) -> PathId {
        self.path(path).folded
    }

    pub fn link(&self, path: PathId) -> PathLink {
        self.path(path).link
    }

    fn path(&self, id: PathId) -> &Path {
        &self.paths[usize::from(id.number()) - 1]
    }
}
