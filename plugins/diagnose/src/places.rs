//! Says where in the user's program something happened, in small ids that outlast the batch that brought the names.

use std::num::NonZeroU32;

use cuhost_sdk::prelude::*;
use cuhost_sdk::{OTHER_NAMES, fold_all_numbers, is_compiler_range, kernel_class};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::paths::{MAX_PATHS, PathId, PathLink, Paths};

/// The ranges that `--pytorch` puts around the backward pass and the optimizer's step.
pub const BACKWARD_RANGE: &str = "autograd.backward";
pub const OPTIMIZER_RANGE: &str = "optimizer.step";

/// From this many paths or range names on, new names lose their counters, so that `step 9000` takes no more room.
const CROWDED_PATHS: usize = MAX_PATHS / 2;
const CROWDED_NAMES: u32 = 4096;

/// Stands for a name in a [`NameTable`].
pub type NameId = NonZeroU32;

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
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct OutermostRange {
    pub path: PathId,
    /// The range's id, which tells this run from the next.
    pub id: u64,
    pub start: u64,
    pub thread: u32,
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
    #[inline(always)]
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

/// What one row of a batch's scope table stands for.
#[derive(Clone, Copy, Default)]
pub struct ResolvedScope {
    pub path: Option<PathId>,
    pub outermost: Option<OutermostRange>,
}

#[derive(Default)]
pub struct Places {
    pub functions_and_lines: NameTable,
    pub kernels: NameTable,
    /// The class that each name's first kernel was labelled with.
    given_classes: FxHashMap<Option<NameId>, String>,
    pub ranges: NameTable,
    pub paths: Paths,
    /// The folded `optimizer.step` paths that have had a backward pass inside.
    whole_steps: FxHashSet<PathId>,
    highest_range_name: u32,
    /// By row of the current batch's scope table. A row is resolved only when it is needed, because a compiler's
    /// thousands of ranges would fill the tables before the first step.
    scopes: Vec<Option<ResolvedScope>>,
}

impl Places {
    /// Must be called for each batch before any of its scopes is looked up.
    pub fn begin_batch(&mut self, batch: &Batch) {
        self.scopes.clear();
        self.scopes.resize(batch.scopes().len(), None);
    }

    /// Keeps the class that a kernel was `given`, if any, and returns the class of its name.
    pub fn learn_class(&mut self, name: Text, given: Option<&str>) -> &str {
        let id = self.kernels.id(name);
        if let Some(class) = given
            && self.kernels.text(id) != Some(OTHER_NAMES)
        {
            self.given_classes.insert(id, class.into());
        }
        self.class_of(id)
    }

    pub fn class_of(&self, kernel: Option<NameId>) -> &str {
        match self.given_classes.get(&kernel) {
            Some(class) => class,
            None => kernel_class(self.kernels.text(kernel).unwrap_or_default()).name(),
        }
    }

    #[inline(always)]
    pub fn resolve(&mut self, scope: Option<Scope>) -> ResolvedScope {
        let Some(scope) = scope else {
            return ResolvedScope::default();
        };
        if self.scopes[scope.row()].is_none() {
            self.resolve_new(scope);
        }
        self.scopes[scope.row()].unwrap_or_default()
    }

    /// Resolves a scope and those around it, from the outside in. Scopes can nest too deep for recursion.
    #[inline(never)]
    fn resolve_new(&mut self, innermost: Scope) {
        let mut unresolved = Vec::new();
        let mut scope = innermost;
        while let Some(parent) = scope.parent()
            && self.scopes[parent.row()].is_none()
        {
            unresolved.push(parent);
            scope = parent;
        }
        for scope in unresolved.into_iter().rev() {
            self.resolve_inside_known(scope);
        }
        self.resolve_inside_known(innermost);
    }

    #[inline(always)]
    fn resolve_inside_known(&mut self, scope: Scope) {
        let parent = scope.parent();
        let around = parent.and_then(|parent| self.scopes[parent.row()]);
        let mut resolved = around.unwrap_or_default();
        resolved.path = self.path_inside(resolved.path, scope.name());
        if parent.is_none() {
            resolved.outermost = resolved.path.map(|path| OutermostRange {
                path,
                id: scope.range(),
                start: scope.start(),
                thread: scope.thread(),
            });
        }
        self.scopes[scope.row()] = Some(resolved);
    }

    fn range_id(&mut self, name: Text) -> Option<NameId> {
        let is_crowded =
            self.paths.len() >= CROWDED_PATHS || self.highest_range_name >= CROWDED_NAMES;
        let id = if is_crowded && !is_compiler_range(&name) {
            self.ranges.id_of(&fold_all_numbers(&name))
        } else {
            self.ranges.id(name)
        };
        self.highest_range_name = self.highest_range_name.max(id.map_or(0, NameId::get));
        id
    }

    /// The path of a range called `name` that lies directly inside `outer`.
    pub fn path_inside(&mut self, outer: Option<PathId>, name: Text) -> Option<PathId> {
        let link = PathLink {
            outer,
            name: self.range_id(name),
        };
        if let Some(id) = self.paths.find(link) {
            return Some(id);
        }
        let Some(id) = self.paths.add(link, &mut self.ranges) else {
            return outer;
        };
        if name == BACKWARD_RANGE {
            let around = Vec::from_iter(self.outwards(outer));
            for path in around {
                if self.range_name(Some(path)) == Some(OPTIMIZER_RANGE) {
                    self.whole_steps.insert(self.paths.folded(path));
                }
            }
        }
        Some(id)
    }

    #[inline(always)]
    pub fn path(&mut self, scope: Option<Scope>) -> Option<PathId> {
        self.resolve(scope).path
    }

    /// Before the loop, the ranges inside the outermost take no room in the tables, and neither does a compiler's.
    #[inline(never)]
    pub fn outermost_before_loop(&mut self, scope: Option<Scope>) -> Option<OutermostRange> {
        self.resolve(users_outermost(scope?)).outermost
    }

    /// Whether the path is an `optimizer.step` that runs the whole step as its closure, as under Lightning. Naming it
    /// would blame the optimizer for everything.
    pub fn wraps_whole_step(&self, path: PathId) -> bool {
        self.whole_steps.contains(&self.paths.folded(path))
    }

    /// A call that launched no kernel, or whose kernel the caller fills in.
    #[inline(always)]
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
        std::iter::successors(path, |&path| self.paths.link(path).outer)
    }

    /// The name of a path's innermost range.
    pub fn range_name(&self, path: Option<PathId>) -> Option<&str> {
        self.ranges.text(self.paths.link(path?).name)
    }

    /// A kernel's name, as short as a sentence needs it.
    pub fn short_kernel_name(&self, kernel: Option<NameId>) -> Option<&str> {
        self.kernels.text(kernel).map(bare_name)
    }

    /// A call in words, such as ``cuLaunchKernel(tick) in `step` at train.py:12``.
    pub fn describe(&self, call: &CallSite) -> Option<String> {
        let function = self.functions_and_lines.text(call.function);
        let kernel = self.short_kernel_name(call.kernel);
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
}

/// The outermost of a scope's ranges, unless that is a compiler's.
fn users_outermost(scope: Scope) -> Option<Scope> {
    let outermost = scope.outwards().last();
    outermost.filter(|scope| !is_compiler_range(&scope.name()))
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
