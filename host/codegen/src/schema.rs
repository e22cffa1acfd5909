//! Reads and checks `wit/schema/*.toml`.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use heck::{ToKebabCase, ToUpperCamelCase};
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// The batch's own functions whose names a column's could take.
const BATCH_FUNCTIONS: [&str; 4] = ["local-text", "raw-values", "keep-rows", "keep-scopes"];

/// Types that the SDKs export beside the generated ones.
const SDK_TYPES: [&str; 9] = [
    "Batch", "Cell", "Column", "Option", "Plugin", "Report", "Row", "Table", "Text",
];

pub struct Schema {
    pub kinds: Vec<Kind>,
    pub enums: Vec<Enum>,
}

pub struct Kind {
    pub name: String,
    pub plural: String,
    pub doc: String,
    pub role: Role,
    pub collected: Collected,
    pub by_function: bool,
    pub key: Vec<String>,
    pub cupti: Vec<String>,
    pub columns: Vec<Column>,
}

/// The variants are named as those of `cuhost_events::Role`, which explains them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    #[default]
    Event,
    Run,
    Child,
    Lookup,
}

/// The variants are named as those of `cuhost_events::Collected`, which explains them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Collected {
    #[default]
    OnRequest,
    ByDefault,
    InAMode,
    AsMetrics,
    Derived,
}

#[derive(Clone)]
pub struct Column {
    pub name: String,
    pub doc: String,
    pub ty: Type,
    /// The type as the schema spells it, without the `?`.
    pub spelling: String,
    pub optional: bool,
    pub cupti: Option<String>,
}

#[derive(Clone, PartialEq)]
pub enum Type {
    Bool,
    U32,
    U64,
    I64,
    F64,
    Timestamp,
    String,
    Id(String),
    Row(String),
    Enum(String),
}

pub struct Enum {
    pub name: String,
    pub doc: String,
    pub values: Vec<(String, u32)>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct FileText {
    groups: toml::Table,
    kinds: toml::Table,
    enums: toml::Table,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct KindText {
    doc: String,
    plural: Option<String>,
    #[serde(default)]
    role: Role,
    #[serde(default)]
    collected: Collected,
    #[serde(default)]
    by_function: bool,
    #[serde(default)]
    key: Vec<String>,
    #[serde(default)]
    cupti: Vec<String>,
    #[serde(default)]
    include: Vec<String>,
    #[serde(default)]
    columns: toml::Table,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ColumnText {
    r#type: String,
    doc: String,
    cupti: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct EnumText {
    doc: String,
    values: toml::Table,
}

/// A table's entries, in the file's order.
fn entries<T: DeserializeOwned>(table: toml::Table) -> Result<Vec<(String, T)>> {
    table
        .into_iter()
        .map(|(name, value)| Ok((name.clone(), value.try_into().context(name)?)))
        .collect()
}

fn columns(table: toml::Table) -> Result<Vec<Column>> {
    let column = |(name, text): (String, ColumnText)| {
        let spelling = text.r#type.trim_end_matches('?');
        let ty = Type::parse(spelling).with_context(|| name.clone())?;
        let optional = text.r#type.ends_with('?');
        Ok(Column {
            name,
            doc: text.doc,
            ty,
            spelling: spelling.into(),
            optional,
            cupti: text.cupti,
        })
    };
    entries(table)?.into_iter().map(column).collect()
}

impl Schema {
    pub fn read(folder: &Path) -> Result<Schema> {
        let mut paths = fs::read_dir(folder)?
            .map(|entry| Ok(entry?.path()))
            .collect::<Result<Vec<_>>>()?;
        paths.sort();
        let mut all = FileText::default();
        for path in paths {
            let file: FileText =
                toml::from_str(&fs::read_to_string(&path)?).context(path.display().to_string())?;
            let sections = [
                (&mut all.groups, file.groups),
                (&mut all.kinds, file.kinds),
                (&mut all.enums, file.enums),
            ];
            for (known, new) in sections {
                for (name, entry) in new {
                    ensure!(
                        !known.contains_key(&name),
                        "{} defines {name} a second time",
                        path.display()
                    );
                    known.insert(name, entry);
                }
            }
        }
        let kind = |(name, text): (String, KindText)| {
            let mut own = columns(text.columns).with_context(|| name.clone())?;
            for group in &text.include {
                let group = all
                    .groups
                    .get(group)
                    .with_context(|| format!("{name} includes no such group: {group}"))?;
                own.extend(columns(group.clone().try_into()?)?);
            }
            let plural = text.plural.unwrap_or_else(|| format!("{name}s"));
            Ok(Kind {
                name,
                plural,
                doc: text.doc,
                role: text.role,
                collected: text.collected,
                by_function: text.by_function,
                key: text.key,
                cupti: text.cupti,
                columns: own,
            })
        };
        let enumeration = |(name, text): (String, EnumText)| {
            Ok(Enum {
                name,
                doc: text.doc,
                values: entries(text.values)?,
            })
        };
        let schema = Schema {
            kinds: entries(all.kinds)?
                .into_iter()
                .map(kind)
                .collect::<Result<_>>()?,
            enums: entries(all.enums)?
                .into_iter()
                .map(enumeration)
                .collect::<Result<_>>()?,
        };
        schema.check()?;
        Ok(schema)
    }

    /// The child tables of `parent`, each with the name that a row gives it: `parameters` for `api_parameters`.
    pub fn children<'a>(&'a self, parent: &'a Kind) -> impl Iterator<Item = (&'a str, &'a Kind)> {
        let link = Type::Row(parent.name.clone());
        let is_child = move |kind: &&Kind| kind.role == Role::Child && kind.has("parent", &link);
        self.kinds
            .iter()
            .filter(is_child)
            .map(|kind| (kind.plural.rsplit('_').next().unwrap_or(&kind.plural), kind))
    }

    /// What the SDKs put on a row beside its columns.
    fn row_members<'a>(&'a self, kind: &'a Kind) -> impl Iterator<Item = &'a str> {
        let members = [
            ("duration", kind.has_span()),
            ("scopes", kind.has_scope()),
            ("value", kind.has_value()),
        ];
        let members = members
            .into_iter()
            .filter_map(|(name, present)| present.then_some(name));
        members
            .chain(["to_dict"])
            .chain(self.children(kind).map(|(name, _)| name))
    }

    fn check(&self) -> Result<()> {
        let mut functions = HashSet::from(BATCH_FUNCTIONS.map(String::from));
        let mut types = HashSet::from(SDK_TYPES.map(String::from));
        let kind_types = self.kinds.iter().map(|kind| row_type(&kind.name));
        for name in kind_types.chain(
            self.enums
                .iter()
                .map(|enumeration| enumeration.name.clone()),
        ) {
            ensure!(
                types.insert(name.clone()),
                "the SDKs would have two types named {name}"
            );
        }
        for kind in &self.kinds {
            kind.check_role()?;
            let mut members = HashSet::new();
            for name in kind
                .columns
                .iter()
                .map(|column| column.name.as_str())
                .chain(self.row_members(kind))
            {
                ensure!(
                    members.insert(name),
                    "a row of {} would have two members named {name}",
                    kind.name
                );
            }
            for column in &kind.columns {
                let function = kind.function(column);
                ensure!(
                    functions.insert(function.clone()),
                    "two columns would both be the function {function}"
                );
                let exists = match &column.ty {
                    Type::Row(target) => self.kinds.iter().any(|kind| kind.name == *target),
                    Type::Enum(target) => self
                        .enums
                        .iter()
                        .any(|enumeration| enumeration.name == *target),
                    _ => true,
                };
                ensure!(
                    exists,
                    "{}.{} has the unknown type {}",
                    kind.name,
                    column.name,
                    column.spelling
                );
            }
        }
        Ok(())
    }
}

impl Kind {
    fn check_role(&self) -> Result<()> {
        let name = &self.name;
        let has_parent = self.columns.iter().any(|column| {
            column.name == "parent" && matches!(&column.ty, Type::Row(target) if target != name)
        });
        ensure!(
            has_parent == (self.role == Role::Child),
            "{name} must have the role `child` if, and only if, its `parent` is a row of another kind"
        );
        ensure!(
            self.key.is_empty() || self.role == Role::Run,
            "{name} has a key, which only the role `run` can have"
        );
        for key in &self.key {
            let is_column = self.columns.iter().any(|column| column.name == *key);
            ensure!(is_column, "the key of {name} names no column: {key}");
        }
        Ok(())
    }

    /// The WIT function that returns `column`.
    pub fn function(&self, column: &Column) -> String {
        format!("{}-{}", self.name, column.name).to_kebab_case()
    }

    /// Whether rows have a start and an end, and so a duration, unless a column gives another.
    pub fn has_span(&self) -> bool {
        let has_ends = self.has("start", &Type::Timestamp) && self.has("end", &Type::Timestamp);
        has_ends && !self.has("duration", &Type::U64)
    }

    /// Whether a row's duration may be null.
    pub fn has_optional_span(&self) -> bool {
        self.columns
            .iter()
            .any(|column| ["start", "end"].contains(&column.name.as_str()) && column.optional)
    }

    /// Whether rows name the NVTX ranges around them.
    pub fn has_scope(&self) -> bool {
        self.has("scope", &Type::Row("scope".into()))
    }

    /// Whether each row is a parameter or payload field, whose type varies.
    pub fn has_value(&self) -> bool {
        self.has("value_type", &Type::Enum("ValueType".into())) && self.has("integer", &Type::U64)
    }

    fn has(&self, name: &str, ty: &Type) -> bool {
        self.columns
            .iter()
            .any(|column| column.name == name && column.ty == *ty)
    }
}

/// The type of a kind's rows in the SDKs. `Copy` would hide Rust's trait of that name.
pub fn row_type(kind: &str) -> String {
    if kind == "copy" {
        "MemoryCopy".into()
    } else {
        kind.to_upper_camel_case()
    }
}

impl Type {
    fn parse(spelling: &str) -> Result<Type> {
        Ok(match spelling.split_once(':').unwrap_or((spelling, "")) {
            ("bool", "") => Type::Bool,
            ("u32", "") => Type::U32,
            ("u64", "") => Type::U64,
            ("i64", "") => Type::I64,
            ("f64", "") => Type::F64,
            ("timestamp", "") => Type::Timestamp,
            ("string", "") => Type::String,
            ("id", entity) => Type::Id(entity.into()),
            ("row", kind) => Type::Row(kind.into()),
            ("enum", name) => Type::Enum(name.into()),
            _ => bail!("unknown type {spelling}"),
        })
    }

    /// The Rust type in which values travel.
    pub fn scalar(&self) -> &'static str {
        match self {
            Type::Bool => "u8",
            Type::U32 | Type::String | Type::Row(_) | Type::Enum(_) => "u32",
            Type::U64 | Type::Timestamp | Type::Id(_) => "u64",
            Type::I64 => "i64",
            Type::F64 => "f64",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The manual's example, followed by a second file.
    fn read(more: &str) -> Result<Schema> {
        let manual = include_str!("../../../docs/internals/growing-the-wit.md");
        let folder = tempfile::tempdir()?;
        fs::write(
            folder.path().join("1.toml"),
            manual
                .split("```")
                .find_map(|text| text.strip_prefix("toml"))
                .unwrap(),
        )?;
        fs::write(folder.path().join("2.toml"), more)?;
        Schema::read(folder.path())
    }

    #[test]
    fn the_manuals_example_reads() {
        let kind = &read("").unwrap().kinds[0];
        assert_eq!(
            (kind.function(&kind.columns[0]).as_str(), kind.has_span()),
            ("prefetch-bytes", true)
        );
    }

    #[test]
    fn names_that_collide_are_refused() {
        let error = |kind: &str, column: &str| {
            let text = format!(
                "[kinds.{kind}]\ndoc = ''\ninclude = ['timed']\ncolumns.{column} = {{ type = 'u32', doc = '' }}"
            );
            read(&text).err().unwrap().to_string()
        };
        assert!(error("prefetch", "other").contains("defines prefetch a second time"));
        assert!(error("prefetch_cause", "other").contains("two types named PrefetchCause"));
        assert!(error("wait", "duration").contains("two members named duration"));
        assert!(error("raw", "values").contains("the function raw-values"));
    }
}
