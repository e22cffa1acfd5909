//! Numbers for names, source lines and nests of ranges, which outlast the batch that brought them.

use cuhost_sdk::prelude::*;
use rustc_hash::FxHashMap;

/// Further nests count as the range around them.
const MAX_NESTS: usize = 1 << 16;

/// A number in [`Places::names`], or in [`Places::kernels`]; 0 is no name.
pub type Name = u32;
/// A path of range names from the outermost inwards; 0 is outside every range.
pub type Nest = u32;

/// Where in the program a call was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub nest: Nest,
    pub line: Name,
}

/// One run of an outermost range.
#[derive(Clone, Copy, Debug, Default)]
pub struct Run {
    pub nest: Nest,
    pub range: u64,
}

#[derive(Clone)]
pub struct Numbered(Names);

impl Default for Numbered {
    fn default() -> Self {
        let mut names = Names::default();
        names.number_of("");
        Numbered(names)
    }
}

impl Numbered {
    pub fn number<'a>(&mut self, text: impl Into<Option<Text<'a>>>) -> Name {
        text.into().map_or(0, |text| self.0.number(text) as Name)
    }

    pub fn number_of(&mut self, text: &str) -> Name {
        self.0.number_of(text) as Name
    }

    pub fn text(&self, name: Name) -> Option<&str> {
        (name != 0).then(|| self.0.text(name as usize))
    }
}

#[derive(Default)]
pub struct Places {
    /// Functions and source lines.
    pub names: Numbered,
    pub kernels: Numbered,
    pub ranges: Numbered,
    /// The nest around each nest, and its own range name, from nest 1 on.
    nests: Vec<(Nest, Name)>,
    nest_numbers: FxHashMap<(Nest, Name), Nest>,
    /// By row of the current batch's scopes.
    scopes: Vec<(Nest, Run)>,
}

impl Places {
    pub fn read_scopes(&mut self, batch: &Batch) {
        self.scopes.clear();
        for scope in batch.scopes() {
            let outer = scope.parent().map(|parent| self.scopes[parent.row()]);
            let name = self.ranges.number(scope.name());
            let nest = self.nest_in(outer.map_or(0, |(nest, _)| nest), name);
            self.scopes.push((
                nest,
                outer.map_or(
                    Run {
                        nest,
                        range: scope.range(),
                    },
                    |(_, run)| run,
                ),
            ));
        }
    }

    pub fn nest_in(&mut self, outer: Nest, name: Name) -> Nest {
        if let Some(&nest) = self.nest_numbers.get(&(outer, name)) {
            return nest;
        }
        if self.nests.len() == MAX_NESTS {
            return outer;
        }
        self.nests.push((outer, name));
        self.nest_numbers
            .insert((outer, name), self.nests.len() as Nest);
        self.nests.len() as Nest
    }

    pub fn place(&mut self, scope: Option<Scope>, line: Option<Text>) -> Place {
        Place {
            nest: scope.map_or(0, |scope| self.scopes[scope.row()].0),
            line: self.names.number(line),
        }
    }

    pub fn run(&self, scope: Option<Scope>) -> Run {
        scope
            .map(|scope| self.scopes[scope.row()].1)
            .unwrap_or_default()
    }

    /// This nest and those around it, innermost first.
    pub fn outwards(&self, nest: Nest) -> impl Iterator<Item = Nest> {
        std::iter::successors(Some(nest), |&nest| {
            Some(self.nests[nest.checked_sub(1)? as usize].0)
        })
        .take_while(|&nest| nest != 0)
    }

    /// The name of a nest's innermost range.
    pub fn range(&self, nest: Nest) -> Option<&str> {
        self.ranges
            .text(self.nests[nest.checked_sub(1)? as usize].1)
    }
}
