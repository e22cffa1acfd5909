//! Runs a plugin natively, for unit tests. `cuhost plugin test` runs the real `.wasm` in the real host.
//!
//! ```
//! # use cuhost_sdk::prelude::*;
//! use cuhost_sdk::testing::{Harness, TestBatch};
//! # #[derive(Default)] struct Longest(u64);
//! # impl Plugin for Longest {
//! #     fn start(&mut self, _: &mut Setup) -> Result { Ok(()) }
//! #     fn on_batch(&mut self, batch: &Batch) -> Result {
//! #         self.0 = batch.kernels().filter_map(|kernel| kernel.duration()).fold(self.0, u64::max);
//! #         Ok(())
//! #     }
//! # }
//!
//! let mut batch = TestBatch::default();
//! batch.push(Kind::Kernel, [("name", "tick".into()), ("start", 100.into()), ("end", 900.into())]);
//! let mut harness = Harness::<Longest>::start(&[]).unwrap();
//! harness.feed(&batch).unwrap();
//! assert_eq!(harness.plugin.0, 800);
//! ```

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use crate::generated::COLUMN_PATHS;
use crate::{Batch, Cell, Manifest, Plugin, Report, Result, Selection, Setup};

thread_local! {
    static TEXTS: RefCell<Vec<String>> = RefCell::new(vec![String::new()]);
    static FILES: RefCell<HashMap<String, Vec<u8>>> = RefCell::default();
}

/// Calls a plugin in the order that the host does.
pub struct Harness<P> {
    pub plugin: P,
    filter: bool,
}

impl<P: Plugin> Harness<P> {
    /// Starts the plugin. For a file option, give the file's text.
    pub fn start(options: &[(&str, &str)]) -> Result<Self> {
        let mut manifest = Manifest::default();
        P::describe(&mut manifest);
        let mut setup = Setup::default();
        for (name, value) in options {
            manifest
                .options
                .iter()
                .find(|option| option.name == *name)
                .ok_or(format!("no option {name}"))?;
            setup
                .values
                .entry(name.to_string())
                .or_default()
                .push(value.to_string());
        }
        for option in manifest.options {
            setup
                .values
                .entry(option.name)
                .or_insert(Vec::from_iter(option.default));
        }
        let mut plugin = P::default();
        plugin.start(&mut setup)?;
        Ok(Harness {
            plugin,
            filter: manifest.filter,
        })
    }

    /// Delivers a batch, and returns what a filter chose from it.
    pub fn feed(&mut self, batch: &TestBatch) -> Result<Selection> {
        let batch = Batch::new(batch.clone());
        let mut keep = Selection::default();
        self.plugin.on_batch(&batch)?;
        if self.filter {
            self.plugin.select(&batch, &mut keep)?;
        }
        Ok(keep)
    }

    pub fn finish(mut self) -> Result<Report> {
        self.plugin.finish()?;
        let mut report = Report::default();
        self.plugin.report(&mut report);
        Ok(report)
    }
}

/// Removes and returns what plugins on this thread have written to an output file.
pub fn take_file(name: &str) -> Option<Vec<u8>> {
    FILES.with_borrow_mut(|files| files.remove(name))
}

/// A batch built by hand. A column that a row doesn't name is null in it.
#[derive(Clone, Default)]
pub struct TestBatch {
    pub watermark: u64,
    rows: Rc<BTreeMap<String, u32>>,
    columns: Rc<HashMap<String, TestColumn>>,
}

#[derive(Clone, Default)]
struct TestColumn {
    values: Vec<u64>,
    validity: Vec<u8>,
}

impl TestBatch {
    /// Adds a row and returns its position, which a `scope` or `parent` column can name.
    /// Give a `bool` or an enumeration as its number. Panics on an unknown column.
    pub fn push<'a>(
        &mut self,
        kind: impl AsRef<str>,
        cells: impl IntoIterator<Item = (&'a str, Cell)>,
    ) -> u32 {
        let rows = Rc::make_mut(&mut self.rows)
            .entry(kind.as_ref().into())
            .or_default();
        for (name, cell) in cells {
            let path = format!("{}.{name}", kind.as_ref());
            assert!(
                COLUMN_PATHS.contains(&path.as_str()),
                "there is no column {path}"
            );
            let bits = match cell {
                Cell::Null => continue,
                Cell::Unsigned(value) => value,
                Cell::Signed(value) => value as u64,
                Cell::Real(value) => value.to_bits(),
                Cell::Text(text) => TEXTS.with_borrow_mut(|texts| intern(texts, text)),
            };
            let column = Rc::make_mut(&mut self.columns).entry(path).or_default();
            column.values.resize(*rows as usize, 0);
            column.validity.resize(*rows as usize, 0);
            column.values.push(bits);
            column.validity.push(1);
        }
        *rows += 1;
        *rows - 1
    }

    pub(crate) fn watermark(&self) -> u64 {
        self.watermark
    }

    pub(crate) fn rows(&self, kind: &str) -> u32 {
        self.rows.get(kind).copied().unwrap_or(0)
    }

    pub(crate) fn kinds(&self) -> Vec<String> {
        self.rows.keys().cloned().collect()
    }

    pub(crate) fn text(&self, id: u32) -> String {
        TEXTS.with_borrow(|texts| texts[id as usize].clone())
    }

    pub(crate) fn raw_values(&self, path: &str) -> Vec<u64> {
        self.typed_values(path)
    }

    pub(crate) fn typed_values<T: FromBits>(&self, path: &str) -> Vec<T> {
        self.padded(path, |column| {
            column
                .values
                .iter()
                .map(|&bits| T::from_bits(bits))
                .collect()
        })
    }

    pub(crate) fn validity(&self, path: &str) -> Vec<u8> {
        let validity = self.padded(path, |column| column.validity.clone());
        if validity.contains(&0) {
            validity
        } else {
            Vec::new()
        }
    }

    fn padded<T: Clone + Default>(
        &self,
        path: &str,
        read: impl Fn(&TestColumn) -> Vec<T>,
    ) -> Vec<T> {
        let mut values = self.columns.get(path).map_or_else(Vec::new, read);
        values.resize(
            self.rows(path.split('.').next().unwrap_or(path)) as usize,
            T::default(),
        );
        values
    }
}

fn intern(texts: &mut Vec<String>, text: String) -> u64 {
    let known = texts.iter().position(|other| *other == text);
    known.unwrap_or_else(|| {
        texts.push(text);
        texts.len() - 1
    }) as u64
}

pub(crate) trait FromBits: Clone + Default {
    fn from_bits(bits: u64) -> Self;
}

macro_rules! integer_from_bits {
    ($($ty:ty)*) => {$(
        impl FromBits for $ty {
            fn from_bits(bits: u64) -> Self {
                bits as $ty
            }
        }
    )*};
}
integer_from_bits!(u8 u32 u64 i64);

impl FromBits for f64 {
    fn from_bits(bits: u64) -> Self {
        f64::from_bits(bits)
    }
}

/// Stands where the host's functions are in a Wasm build.
pub(crate) mod host {
    pub type Source = super::TestBatch;

    const NO_SCHEMA: &str = "the host's schema exists only under cuhost: use `cuhost plugin test`";

    pub fn log(message: &str) {
        eprintln!("{message}");
    }

    pub fn write_file(name: &str, bytes: &[u8]) {
        super::FILES.with_borrow_mut(|files| files.entry(name.into()).or_default().extend(bytes));
    }

    /// The name of every kind.
    pub fn kinds() -> Vec<String> {
        panic!("{NO_SCHEMA}")
    }

    /// A kind's columns, each with its type.
    pub fn columns(_kind: &str) -> Vec<(String, String)> {
        panic!("{NO_SCHEMA}")
    }

    /// The name of one value of an enumeration.
    pub fn enum_name(_enumeration: &str, _value: u32) -> Option<String> {
        panic!("{NO_SCHEMA}")
    }
}
