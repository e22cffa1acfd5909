//! Reads, from the ranges around a piece of work, which pass of training and which modules it belongs to.

use std::collections::BTreeMap;

use cuhost_sdk::{KernelClass, NameStack, is_compiler_range, xla_detail};

use crate::paths::PathId;
use crate::places::{BACKWARD_RANGE, OPTIMIZER_RANGE, Places};

/// Ranges that lie deeper than this count as the one around them.
const MAX_DEPTH: usize = 32;

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    /// Also all work of a program that does not train.
    Forward,
    Backward,
    Optimizer,
}

const BACKWARD: &str = "backward";
const OPTIMIZER: &str = "optimizer";

pub struct ModulePath {
    pass: Pass,
    /// From the outermost inwards.
    modules: Vec<String>,
}

impl ModulePath {
    pub fn of(path: Option<PathId>, class: KernelClass, places: &Places) -> ModulePath {
        let mut ranges = Vec::from_iter(places.outwards(path));
        ranges.reverse();
        ranges.truncate(MAX_DEPTH);

        let mut found = ModulePath {
            pass: Pass::Forward,
            modules: Vec::new(),
        };
        for range in ranges {
            let name = places.range_name(Some(range)).unwrap_or_default();
            // Where the optimizer runs the whole step as its closure, only a kernel's name tells its own work apart.
            if places.wraps_whole_step(range) && class != KernelClass::Optimizer {
                continue;
            }
            found.enter(name);
        }
        found
    }

    /// Whether a label stands for a whole pass.
    pub fn is_pass(label: &str) -> bool {
        label == BACKWARD || label == OPTIMIZER
    }

    fn enter(&mut self, range: &str) {
        if range == BACKWARD_RANGE || range.starts_with("autograd::engine::") {
            self.begin_pass(Pass::Backward);
        } else if range == OPTIMIZER_RANGE || range.starts_with("Optimizer.step#") {
            self.begin_pass(Pass::Optimizer);
        } else if let Some(function) = xla_detail(range, "XlaModule", "hlo_module") {
            self.modules.push(function.to_string());
        } else if let Some(operation) = xla_detail(range, "Thunk", "name") {
            self.enter_xla_operation(operation);
        } else if !range.is_empty() && !is_compiler_range(range) && !is_operator(range) {
            self.modules.push(range.to_string());
        }
    }

    /// The ranges around a pass are dropped, so that it is one node wherever it is run.
    fn begin_pass(&mut self, pass: Pass) {
        if self.pass != pass {
            self.pass = pass;
            self.modules.clear();
        }
    }

    fn enter_xla_operation(&mut self, operation: &str) {
        let stack = NameStack::parse(operation);
        if stack.is_backward {
            self.begin_pass(Pass::Backward);
        }
        let mut path = String::new();
        for part in stack.modules.into_iter().take(MAX_DEPTH) {
            if !path.is_empty() {
                path.push('/');
            }
            path.push_str(part);
            self.modules.push(path.clone());
        }
    }
}

/// The modules of the forward pass, with which their backward work is counted.
#[derive(Default)]
pub struct ForwardModules {
    /// For each module, those from the outermost to itself.
    chains: BTreeMap<String, Vec<String>>,
}

impl ForwardModules {
    pub fn learn(&mut self, path: &ModulePath) {
        if path.pass != Pass::Forward {
            return;
        }
        for (depth, module) in path.modules.iter().enumerate() {
            let chain = &path.modules[..=depth];
            // Of several ways to reach a module, the choice must not depend on the order in which they come.
            if self
                .chains
                .get(module)
                .is_none_or(|known| chain < known.as_slice())
            {
                self.chains.insert(module.clone(), chain.to_vec());
            }
        }
    }

    /// The labels of the nodes from a tree's root to some work. Each makes sense on its own, as a row's name.
    pub fn labels(&self, path: ModulePath) -> Vec<String> {
        let pass = match path.pass {
            Pass::Forward => return path.modules,
            Pass::Backward => BACKWARD,
            Pass::Optimizer => OPTIMIZER,
        };
        let chain = path
            .modules
            .iter()
            .rev()
            .find_map(|module| self.chains.get(module));
        if let (Pass::Backward, Some(chain)) = (path.pass, chain) {
            return chain.clone();
        }
        let mut labels = vec![pass.to_string()];
        for module in path.modules {
            labels.push(format!("{pass}: {module}"));
        }
        labels
    }
}

/// Whether the range is around one of PyTorch's operators, or a library's function, rather than a module.
fn is_operator(range: &str) -> bool {
    ["aten::", "cub::", "thrust::"]
        .iter()
        .any(|prefix| range.starts_with(prefix))
}
