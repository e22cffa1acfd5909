//! The types in which the generated schema is stated.

use std::fmt;
use std::marker::PhantomData;
use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use crate::generated::{ENUMERATIONS, KINDS};

/// A kind of event. Its number may change between builds; files hold its name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KindId(pub(crate) u16);

#[derive(Debug)]
pub struct Kind {
    pub name: &'static str,
    pub role: Role,
    pub collected: Collected,
    /// Whether a subscription can be limited to some API functions. They are matched against the
    /// `name` column: the kind's own, or its parent's for a child.
    pub by_function: bool,
    /// The columns that identify something lasting, such as a process, for which the latest row
    /// holds. Empty for every other kind.
    pub key: &'static [&'static str],
    /// The CUPTI activity kinds that feed it, without their `CUPTI_ACTIVITY_KIND_` prefix.
    pub cupti: &'static [&'static str],
    /// Whether a process in which CUPTI fails still gives its rows. A child goes by its parent.
    pub without_cupti: bool,
    /// For what runs on the GPU, its value in the enumeration `WorkType`.
    pub work: Option<u32>,
    pub columns: &'static [Column],
}

/// How the host treats a kind's rows. Code asks for this, and never tests a kind's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Something that happened, such as a kernel. It needs a subscription, and filters choose
    /// among its rows.
    Event,
    /// A fact about the run itself, such as a process or a loss. Every plugin gets it.
    Run,
    /// A part of an event, such as a call's parameter. It goes wherever its parent row goes.
    Child,
    /// A table that other rows of the same batch point into, such as the scopes.
    Lookup,
}

/// When the rows of an event or child kind are collected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Collected {
    /// Where a plugin or `--collect` asks for it.
    OnRequest,
    /// On request, and also in every recording that doesn't say otherwise.
    ByDefault,
    /// By default, where CUPTI has it. An older CUPTI gives the same facts in another kind, so a run
    /// without it has missed nothing.
    WhereKnown,
    /// Only in a mode that the user turns on, so a run without it has missed nothing.
    InAMode,
    /// Where a plugin names hardware metrics.
    AsMetrics,
    /// Never. The engine works the rows out from those of other kinds, in any run or recording.
    Derived,
    /// Under `--watch`, in and between windows. A plugin that subscribes to it runs for the whole run.
    WhileWatching,
}

#[derive(Debug)]
pub struct Column {
    pub name: &'static str,
    pub ty: ColumnType,
    /// Whether a value may be null.
    pub optional: bool,
    /// The field of CUPTI's record that feeds it.
    pub cupti: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnType {
    Bool,
    U32,
    U64,
    I64,
    F64,
    /// Nanoseconds since the run began, on a clock that never steps.
    Timestamp,
    /// A [`StringId`](crate::StringId).
    String,
    /// A 64-bit id of the named entity; see [`id`](crate::id).
    Id(&'static str),
    /// A row of another table in the same batch.
    Row(KindId),
    /// A value of the named [`Enumeration`].
    Enum(&'static str),
}

/// How many bits a column's values take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    W8,
    W32,
    W64,
}

#[derive(Debug)]
pub struct Enumeration {
    pub name: &'static str,
    pub values: &'static [(u32, &'static str)],
}

/// A column of any type.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ColumnId {
    pub kind: KindId,
    pub(crate) index: u16,
}

/// A column whose values are `T`.
#[derive(Clone, Copy, Debug)]
pub struct Col<T> {
    pub id: ColumnId,
    values: PhantomData<T>,
}

impl KindId {
    pub const COUNT: usize = crate::generated::KIND_COUNT;

    pub fn all() -> impl Iterator<Item = KindId> {
        (0..Self::COUNT as u16).map(KindId)
    }

    pub fn named(name: &str) -> Option<KindId> {
        static KINDS_BY_NAME: LazyLock<FxHashMap<&str, KindId>> =
            LazyLock::new(|| KindId::all().map(|kind| (kind.name(), kind)).collect());
        KINDS_BY_NAME.get(name).copied()
    }

    pub fn index(self) -> usize {
        self.0.into()
    }

    pub fn schema(self) -> &'static Kind {
        &KINDS[self.index()]
    }

    pub fn name(self) -> &'static str {
        self.schema().name
    }

    pub fn role(self) -> Role {
        self.schema().role
    }

    /// Whether the kind needs no subscription, and passes every view and filter.
    pub fn always_passes(self) -> bool {
        matches!(self.role(), Role::Run | Role::Lookup)
    }

    /// The kinds whose rows are work that ran on a GPU.
    pub fn of_work() -> impl Iterator<Item = KindId> {
        Self::all().filter(|kind| kind.schema().work.is_some())
    }

    pub fn columns(self) -> impl Iterator<Item = ColumnId> {
        (0..self.schema().columns.len() as u16).map(move |index| ColumnId { kind: self, index })
    }

    pub fn column(self, name: &str) -> Option<ColumnId> {
        static COLUMNS_BY_NAME: LazyLock<Vec<FxHashMap<&str, ColumnId>>> = LazyLock::new(|| {
            let with_name = |column: ColumnId| (column.name(), column);
            let columns_of = |kind: KindId| kind.columns().map(with_name).collect();
            KindId::all().map(columns_of).collect()
        });
        COLUMNS_BY_NAME[self.index()].get(name).copied()
    }

    /// For a child table, its `parent` column and the kind that the column points into.
    pub fn parent(self) -> Option<(ColumnId, KindId)> {
        static PARENTS: LazyLock<Vec<Option<(ColumnId, KindId)>>> = LazyLock::new(|| {
            let parent_of = |kind: KindId| {
                let column = kind.column("parent")?;
                match column.schema().ty {
                    ColumnType::Row(parent) if kind.role() == Role::Child => Some((column, parent)),
                    _ => None,
                }
            };
            KindId::all().map(parent_of).collect()
        });
        PARENTS[self.index()]
    }

    /// The child table whose rows belong to this kind's, if there is one.
    pub fn child(self) -> Option<KindId> {
        Self::all().find(|kind| kind.parent().is_some_and(|(_, parent)| parent == self))
    }
}

impl ColumnId {
    pub fn all() -> impl Iterator<Item = ColumnId> {
        KindId::all().flat_map(KindId::columns)
    }

    /// Finds a column by its full name, such as `kernel.start`.
    pub fn named(path: &str) -> Option<ColumnId> {
        let (kind, column) = path.split_once('.')?;
        KindId::named(kind)?.column(column)
    }

    pub fn index(self) -> usize {
        self.index.into()
    }

    pub fn schema(self) -> &'static Column {
        &self.kind.schema().columns[self.index()]
    }

    pub fn name(self) -> &'static str {
        self.schema().name
    }

    pub fn links_to_a_scope(self) -> bool {
        self.schema().ty == ColumnType::Row(crate::kinds::scope::KIND)
    }
}

impl<T> Col<T> {
    pub(crate) const fn new(kind: KindId, index: u16) -> Self {
        Col {
            id: ColumnId { kind, index },
            values: PhantomData,
        }
    }

    /// The column of `kind` that has the same name and type as this one.
    pub fn in_kind(self, kind: KindId) -> Option<Self> {
        let id = kind.column(self.id.name())?;
        let is_alike = id.schema().ty == self.id.schema().ty;
        is_alike.then_some(Col::new(kind, id.index))
    }
}

impl ColumnType {
    pub fn width(self) -> Width {
        match self {
            Self::Bool => Width::W8,
            Self::U32 | Self::String | Self::Row(_) | Self::Enum(_) => Width::W32,
            Self::U64 | Self::I64 | Self::F64 | Self::Timestamp | Self::Id(_) => Width::W64,
        }
    }
}

impl Enumeration {
    pub fn named(name: &str) -> Option<&'static Enumeration> {
        ENUMERATIONS
            .iter()
            .find(|enumeration| enumeration.name == name)
    }

    pub fn name_of(&self, value: u32) -> Option<&'static str> {
        let (_, name) = self.values.iter().find(|(known, _)| *known == value)?;
        Some(name)
    }

    pub fn value_of(&self, name: &str) -> Option<u32> {
        let (value, _) = self.values.iter().find(|(_, known)| *known == name)?;
        Some(*value)
    }
}

/// The columns that somebody will read. A source may leave out the others.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Projection {
    wanted: Vec<Vec<bool>>,
}

impl Projection {
    pub fn everything() -> Self {
        Self::of(|_| true)
    }

    /// What the host itself reads: the kinds that always pass, and the links from children to their parents.
    pub fn minimal() -> Self {
        let mut projection = Self::of(|column| column.kind.always_passes());
        for (link, _) in KindId::all().filter_map(KindId::parent) {
            projection.add(link);
        }
        projection
    }

    /// Adds what it takes to select rows by their scopes.
    pub fn add_scope_links(&mut self) {
        for link in ColumnId::all().filter(|column| column.links_to_a_scope()) {
            self.add(link);
        }
    }

    fn of(wanted: impl Fn(ColumnId) -> bool) -> Self {
        Projection {
            wanted: KindId::all()
                .map(|kind| kind.columns().map(&wanted).collect())
                .collect(),
        }
    }

    pub fn add(&mut self, column: ColumnId) {
        self.wanted[column.kind.index()][column.index()] = true;
    }

    pub fn has(&self, column: ColumnId) -> bool {
        self.wanted[column.kind.index()][column.index()]
    }
}

/// Writes the type as the schema spells it: `u32`, `id:process`, `enum:MemoryKind`.
impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Bool => f.write_str("bool"),
            Self::U32 => f.write_str("u32"),
            Self::U64 => f.write_str("u64"),
            Self::I64 => f.write_str("i64"),
            Self::F64 => f.write_str("f64"),
            Self::Timestamp => f.write_str("timestamp"),
            Self::String => f.write_str("string"),
            Self::Id(entity) => write!(f, "id:{entity}"),
            Self::Row(kind) => write!(f, "row:{}", kind.name()),
            Self::Enum(name) => write!(f, "enum:{name}"),
        }
    }
}

impl fmt::Debug for KindId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Display for ColumnId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.kind.name(), self.name())
    }
}

impl fmt::Debug for ColumnId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
