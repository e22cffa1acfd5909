//! Reads the names of the ranges that PyTorch's profiler and cuhost's hook make.

/// With a range for every operator, this one lies around each node of a backward pass and its hooks.
const EVALUATION: &str = "autograd::engine::evaluate_function: ";

/// The node that adds a gradient to a parameter's. No forward operator made it, so it has no number.
const ACCUMULATION: &str = "torch::autograd::AccumulateGrad";

pub(crate) const BACKWARD: &str = "autograd.backward";

/// The name of a range of PyTorch's profiler, such as `MulBackward0, seq = 7, op_id = 31`.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Operator<'n> {
    pub name: &'n str,
    /// The sequence number of the autograd node that it makes or runs.
    pub node: Option<u64>,
}

impl Operator<'_> {
    pub fn parse(text: &str) -> Option<Operator<'_>> {
        if let Some((name, counters)) = text.split_once(", seq = ") {
            let number = counters.split(',').next()?;
            let node = number.parse().ok();
            return Some(Operator { name, node });
        }
        let (name, _) = text.split_once(", op_id = ")?;
        Some(Operator { name, node: None })
    }

    pub fn is_evaluation(&self) -> bool {
        self.name.starts_with(EVALUATION)
    }

    pub fn is_evaluated_in(&self, outer: &Operator) -> bool {
        outer.name.strip_prefix(EVALUATION) == Some(self.name)
    }

    pub fn is_accumulation(&self) -> bool {
        self.name == ACCUMULATION
    }
}

/// The path in a label such as `Linear: layers.3.up`. A top-level module has none.
fn module_path(label: &str) -> Option<&str> {
    label.split_once(": ").map(|(_, path)| path)
}

/// Whether the module with the label `inner` can be a part of that with the label `outer`.
pub(super) fn is_part_of(inner: &str, outer: &str) -> bool {
    match (module_path(inner), module_path(outer)) {
        (Some(inner), Some(outer)) => inner
            .strip_prefix(outer)
            .is_some_and(|rest| rest.starts_with('.')),
        (Some(_), None) => true,
        (None, _) => false,
    }
}

/// Who opened a range, as far as its name tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Author {
    Hook,
    /// The name is one that a class could have, as a top-level module's is.
    HookOrUser,
    User,
}

/// Whether the name is one of the hook's that a user is not likely to choose too.
pub(crate) fn proves_hook(name: &str) -> bool {
    let is_fixed = matches!(name, BACKWARD | "DataLoader.start" | "DataLoader.next");
    is_fixed || name.starts_with("gc: generation ")
}

/// For a range of an app that has the hook.
pub(crate) fn author_of(name: &str) -> Author {
    if proves_hook(name) || name == "optimizer.step" {
        return Author::Hook;
    }
    let is_word = |character: char| character.is_alphanumeric() || character == '_';
    let (class, path) = name.split_once(": ").unwrap_or((name, ""));
    let is_capitalised = class
        .trim_start_matches('_')
        .starts_with(char::is_uppercase);
    let is_label = is_capitalised && class.chars().all(is_word) && !path.contains(' ');
    if is_label {
        Author::HookOrUser
    } else {
        Author::User
    }
}

/// Whether a label is a submodule's.
pub(crate) fn has_path(label: &str) -> bool {
    module_path(label).is_some()
}
