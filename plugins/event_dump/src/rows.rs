//! Turns the rows of any kind into JSON objects.

use cuhost_sdk::prelude::*;
use cuhost_sdk::schema;
use serde_json::{Map, Value};

pub type Row = Map<String, Value>;

#[derive(Clone)]
pub struct Layout {
    pub kind: String,
    /// Each column's name and type.
    columns: Vec<(String, String)>,
}

impl Layout {
    pub fn of(kind: String) -> Layout {
        Layout {
            columns: schema::columns(&kind),
            kind,
        }
    }

    /// For a child table, the kind that its rows belong to.
    pub fn parent(&self) -> Option<&str> {
        let (_, ty) = self.columns.iter().find(|(name, _)| name == "parent")?;
        ty.strip_prefix("row:")
            .filter(|parent| *parent != self.kind)
    }

    /// Each row has a list of its children, under the name of their kind.
    pub fn rows_with_children(&self, batch: &Batch, children: &[Layout]) -> Vec<Row> {
        let mut rows = self.rows(batch);
        for child in children {
            let mut lists = vec![Vec::new(); rows.len()];
            for (mut row, &parent) in child
                .rows(batch)
                .into_iter()
                .zip(batch.raw_values(&format!("{}.parent", child.kind)).iter())
            {
                row.shift_remove("parent");
                lists[parent as usize].push(Value::Object(row));
            }
            rows.iter_mut()
                .zip(lists)
                .for_each(|(row, list)| drop(row.insert(child.kind.clone(), list.into())));
        }
        rows
    }

    fn rows(&self, batch: &Batch) -> Vec<Row> {
        let mut rows = vec![Row::new(); batch.rows(&self.kind)];
        for (name, ty) in &self.columns {
            let values = batch.raw_values(&format!("{}.{name}", self.kind));
            for (index, row) in rows.iter_mut().enumerate() {
                row.insert(
                    name.clone(),
                    values
                        .at(index)
                        .map_or(Value::Null, |bits| value(batch, ty, bits)),
                );
            }
        }
        for row in rows
            .iter_mut()
            .filter(|row| row.get("value_type").is_some_and(|ty| ty == "signed"))
        {
            row["integer"] = row["integer"].as_u64().map(|bits| bits as i64).into();
        }
        rows
    }
}

fn value(batch: &Batch, ty: &str, bits: u64) -> Value {
    match ty.split_once(':').unwrap_or((ty, "")) {
        ("bool", _) => (bits != 0).into(),
        ("i64", _) => (bits as i64).into(),
        ("f64", _) => f64::from_bits(bits).into(),
        ("string", _) => batch.text(bits as u32).as_str().into(),
        ("enum", name) => schema::enum_name(name, bits as u32).map_or(bits.into(), Value::from),
        ("row", "scope") => {
            let ranges = batch
                .scopes()
                .get(bits as usize)
                .into_iter()
                .flat_map(Scope::outwards);
            let names: Vec<&str> = ranges.map(|scope| scope.name().as_str()).collect();
            names.into_iter().rev().collect()
        }
        _ => bits.into(),
    }
}
