//! Says where in the user's program something happened, in small ids that outlast the batch that brought the names.

use std::num::NonZeroU32;

use cuhost_sdk::prelude::*;
use rustc_hash::FxHashMap;

/// Further paths count as the range around them.
const MAX_PATHS: usize = 1 << 16;

/// Stands for a name in a [`NameTable`].
pub type NameId = NonZeroU32;

/// Stands for a list of range names, from the outermost inwards. A path's id is larger than those of the paths around it.
pub type PathId = NonZeroU32;

/// The ranges and the source line at which a call was made, where they are known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub path: Option<PathId>,
    pub line: Option<NameId>,
}

/// A call in the user's program, with the kernel that it launched, if any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallSite {
    pub function: Option<NameId>,
    pub kernel: Option<NameId>,
    pub place: Place,
}

/// One run of an outermost range.
#[derive(Clone, Copy, Debug)]
pub struct OutermostRange {
    pub path: PathId,
    /// The range's id, which tells this run from the next.
    pub id: u64,
}

/// Gives names their ids. An empty name has none.
pub struct NameTable(Names);

impl Default for NameTable {
    fn default() -> Self {
        // The empty name takes the number 0, which is no id.
        let mut names = Names::default();
        names.number_of("");
        NameTable(names)
    }
}

impl NameTable {
    pub fn id(&mut self, text: Text) -> Option<NameId> {
        NameId::new(self.0.number(text) as u32)
    }

    /// The id of a name that does not come from a batch.
    pub fn id_of(&mut self, text: &str) -> Option<NameId> {
        NameId::new(self.0.number_of(text) as u32)
    }

    pub fn text(&self, id: Option<NameId>) -> Option<&str> {
        Some(self.0.text(id?.get() as usize))
    }
}

/// A path, as its innermost range's name and the path around that.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct PathLink {
    outer: Option<PathId>,
    name: Option<NameId>,
}

/// What one row of a batch's scope table stands for.
#[derive(Clone, Copy)]
struct ResolvedScope {
    path: Option<PathId>,
    outermost: Option<OutermostRange>,
}

#[derive(Default)]
pub struct Places {
    pub functions_and_lines: NameTable,
    pub kernels: NameTable,
    pub ranges: NameTable,
    /// Paths in the order of their ids, which start at 1.
    paths: Vec<PathLink>,
    path_ids: FxHashMap<PathLink, PathId>,
    /// By row of the current batch's scope table.
    scopes: Vec<ResolvedScope>,
}

impl Places {
    /// Must be called for each batch before any of its scopes is looked up.
    pub fn read_scopes(&mut self, batch: &Batch) {
        self.scopes.clear();
        for scope in batch.scopes() {
            let name = self.ranges.id(scope.name());
            let path = self.path_inside(self.path(scope.parent()), name);
            let outermost = match scope.parent() {
                Some(parent) => self.scopes[parent.row()].outermost,
                None => path.map(|path| OutermostRange {
                    path,
                    id: scope.range(),
                }),
            };
            self.scopes.push(ResolvedScope { path, outermost });
        }
    }

    /// The path of a range called `name` that lies directly inside `outer`.
    pub fn path_inside(&mut self, outer: Option<PathId>, name: Option<NameId>) -> Option<PathId> {
        let link = PathLink { outer, name };
        if let Some(&id) = self.path_ids.get(&link) {
            return Some(id);
        }
        if self.paths.len() == MAX_PATHS {
            return outer;
        }
        self.paths.push(link);
        let id = PathId::new(self.paths.len() as u32)?;
        self.path_ids.insert(link, id);
        Some(id)
    }

    pub fn path(&self, scope: Option<Scope>) -> Option<PathId> {
        self.scopes[scope?.row()].path
    }

    pub fn outermost_range(&self, scope: Option<Scope>) -> Option<OutermostRange> {
        self.scopes[scope?.row()].outermost
    }

    /// A call that launched no kernel, or whose kernel the caller fills in.
    pub fn call_site(
        &mut self,
        function: Option<Text>,
        scope: Option<Scope>,
        line: Option<Text>,
    ) -> CallSite {
        let function = function.and_then(|name| self.functions_and_lines.id(name));
        let line = line.and_then(|line| self.functions_and_lines.id(line));
        let path = self.path(scope);
        CallSite {
            function,
            kernel: None,
            place: Place { path, line },
        }
    }

    /// This path and those around it, innermost first.
    pub fn outwards(&self, path: Option<PathId>) -> impl Iterator<Item = PathId> {
        std::iter::successors(path, |&path| self.link(path).outer)
    }

    /// The name of a path's innermost range.
    pub fn range_name(&self, path: Option<PathId>) -> Option<&str> {
        self.ranges.text(self.link(path?).name)
    }

    /// A call in words, such as ``cuLaunchKernel(tick) in `step` at train.py:12``.
    pub fn describe(&self, call: &CallSite) -> Option<String> {
        let function = self.functions_and_lines.text(call.function);
        let kernel = self.kernels.text(call.kernel).map(bare_name);
        let mut text = match (function, kernel) {
            (Some(function), Some(kernel)) => format!("{function}({kernel})"),
            (Some(name), None) | (None, Some(name)) => name.to_string(),
            (None, None) => return None,
        };
        if let Some(range) = self.range_name(call.place.path) {
            text += &format!(" in `{range}`");
        }
        if let Some(line) = self.functions_and_lines.text(call.place.line) {
            text += &format!(" at {line}");
        }
        Some(text)
    }

    fn link(&self, path: PathId) -> PathLink {
        self.paths[path.get() as usize - 1]
    }
}

/// A kernel's name without its return type, namespaces, template arguments and parameters.
fn bare_name(kernel: &str) -> &str {
    let mut name = kernel.trim_start_matches("void ");
    if let Some((function, _template_arguments)) = name.split_once('<') {
        name = function;
    }
    // This must go first, or its parenthesis would be taken for the start of the parameters.
    if let Some((_, inner)) = name.split_once("(anonymous namespace)::") {
        name = inner;
    }
    if let Some((function, _parameters)) = name.split_once('(') {
        name = function;
    }
    if let Some((_namespaces, function)) = name.rsplit_once("::") {
        name = function;
    }
    if name.is_empty() { kernel } else { name }
}
