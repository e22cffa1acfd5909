//! A site is one operator with one set of arguments, at one place in the model and on one model of GPU.

use cuhost_sdk::events::{Operator, TrainingPhase};
use rustc_hash::FxHashMap;

use crate::arguments::{Arguments, Tensor};
use crate::cost::{Cost, Stated};

/// Past this many sites, new ones lose their shapes. Past twice as many, they share one.
const MAX_SITES: usize = 1 << 15;

pub const OTHER_OPERATORS: &str = "(other operators)";

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Identity {
    /// Its place among the models of GPU.
    pub gpu: usize,
    /// For work of no known operator, this is its kernel's name.
    pub operator: String,
    pub is_operator: bool,
    pub callers: Option<String>,
    pub shapes: Option<String>,
    pub types: Option<String>,
    pub arguments: Option<String>,
    pub module: Option<String>,
    pub module_class: Option<String>,
    /// The number of a [`TrainingPhase`].
    pub phase: u32,
    pub line: Option<String>,
    pub fused_operators: Option<String>,
    pub fused_modules: Option<String>,
    pub fused_lines: Option<String>,
    pub stated: Stated,
}

impl Identity {
    pub fn of(row: Operator, gpu: usize) -> Identity {
        let owned = |text: Option<cuhost_sdk::Text>| text.map(|text| text.to_string());
        Identity {
            gpu,
            operator: owned(row.name()).unwrap_or_default(),
            is_operator: row.name().is_some(),
            callers: owned(row.callers()),
            shapes: owned(row.shapes()),
            types: owned(row.types()),
            arguments: owned(row.arguments()),
            module: owned(row.module()),
            module_class: owned(row.module_class()),
            phase: row.training_phase().0,
            line: owned(row.line()),
            fused_operators: owned(row.fused_operators()),
            fused_modules: owned(row.fused_modules()),
            fused_lines: owned(row.fused_lines()),
            stated: Stated {
                flops: row.flops(),
                bytes: row.bytes(),
            },
        }
    }

    pub fn phase(&self) -> TrainingPhase {
        TrainingPhase(self.phase)
    }

    pub fn is_called_by(&self, operator: &str) -> bool {
        let mut callers = self.callers.iter().flat_map(|callers| callers.split(';'));
        callers.any(|caller| caller == operator)
    }

    fn without_shapes(self) -> Identity {
        Identity {
            shapes: None,
            types: None,
            arguments: None,
            stated: Stated::default(),
            ..self
        }
    }
}

pub struct Site {
    pub identity: Identity,
    pub cost: Cost,
    /// Its first tensors, which are enough to tell what it works on.
    pub tensors: Vec<Tensor>,
}

#[derive(Default)]
pub struct Sites {
    all: Vec<Site>,
    numbers: FxHashMap<Identity, usize>,
}

impl Sites {
    pub fn all(&self) -> &[Site] {
        &self.all
    }

    pub fn number(&mut self, mut identity: Identity) -> usize {
        if let Some(&number) = self.numbers.get(&identity) {
            return number;
        }
        if self.all.len() >= MAX_SITES {
            identity = identity.without_shapes();
        }
        if self.all.len() >= 2 * MAX_SITES && !self.numbers.contains_key(&identity) {
            identity = Identity {
                gpu: identity.gpu,
                operator: OTHER_OPERATORS.into(),
                ..Identity::default()
            };
        }
        let number = self.numbers.entry(identity).or_insert_with_key(|identity| {
            self.all.push(Site::new(identity.clone()));
            self.all.len() - 1
        });
        *number
    }
}

impl Site {
    fn new(identity: Identity) -> Site {
        let arguments = identity.arguments.as_deref().and_then(Arguments::parse);
        let arguments = arguments.unwrap_or_default();
        let mut tensors = arguments.tensors();
        tensors.truncate(4);
        Site {
            cost: Cost::of(&identity.operator, &arguments, identity.stated),
            tensors,
            identity,
        }
    }
}
