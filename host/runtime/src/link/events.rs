//! The `events` and `schema` interfaces.

use std::collections::HashMap;
use std::sync::LazyLock;

use cuhost_events::{ColumnData, ColumnId, ColumnType, Enumeration, KindId, Scalar, Width};
use wasmtime::component::{Lower, Resource};
use wasmtime::{Result, bail, ensure};

use super::{Interface, functions};
use crate::failure::refusal;
use crate::mistakes::needs_steps;
use crate::state::State;

/// The `batch` resource. Only one batch is ever lent, so a handle carries nothing.
pub(crate) struct BatchHandle;

type Handle = Resource<BatchHandle>;

const RAW_VALUES: &str = "[method]batch.raw-values";

/// Each column by the name of its function: `kernel.grid_x` has `[method]batch.kernel-grid-x`.
static COLUMNS: LazyLock<HashMap<String, ColumnId>> = LazyLock::new(|| {
    let mut columns = HashMap::new();
    for column in ColumnId::all() {
        let method = column.to_string().replace(['.', '_'], "-");
        columns.insert(format!("[method]batch.{method}"), column);
    }
    columns
});

/// The columns that a plugin can read by importing `function`.
pub(crate) fn columns_read_by(function: &str) -> Vec<ColumnId> {
    if function == RAW_VALUES {
        return ColumnId::all().collect();
    }
    Vec::from_iter(COLUMNS.get(function).copied())
}

/// Defines those of the imported functions that read a column.
pub(super) fn define_columns(interface: &mut Interface, imported: &[String]) -> Result<()> {
    for function in imported {
        let Some(&column) = COLUMNS.get(function) else {
            continue;
        };
        let define = match column.schema().ty {
            ColumnType::I64 => define_column::<i64>,
            ColumnType::F64 => define_column::<f64>,
            other => match other.width() {
                Width::W8 => define_column::<u8>,
                Width::W32 => define_column::<u32>,
                Width::W64 => define_column::<u64>,
            },
        };
        define(interface, function, column)?;
    }
    Ok(())
}

fn define_column<T: Scalar + Lower + Send + Sync>(
    interface: &mut Interface,
    function: &str,
    column: ColumnId,
) -> Result<()> {
    let needs_steps = needs_steps(column);
    interface.func_wrap(function, move |mut store, _: (Handle,)| {
        let state = store.data_mut();
        if needs_steps {
            state.check_has_steps(column).map_err(refusal)?;
        }
        let copy = |data: &ColumnData| T::view(&data.values).to_vec();
        let values = values(state, column, copy).map_err(refusal)?;
        Ok((values,))
    })
}

/// What `read` makes of a column, or a zero for each row where the batch lacks it.
fn values<T: Scalar>(
    state: &mut State,
    column: ColumnId,
    read: impl Fn(&ColumnData) -> Vec<T>,
) -> Result<Vec<T>> {
    // What a plugin may read is settled before its first batch, so one check lasts.
    if !state.columns_read.contains(&column) {
        ensure!(
            state.wants.may_read(column),
            "it read {column}, which it left out when it limited its columns"
        );
        state.check_subscribed(column.kind)?;
        state.columns_read.insert(column);
    }
    let batch = state.batch()?;
    let data = batch
        .table(column.kind)
        .and_then(|table| table.column(column));
    Ok(data.map_or_else(|| vec![T::zeroed(); batch.rows(column.kind)], read))
}

/// As [`values`], by name. A column that this host doesn't know is null throughout.
fn named_values<T: Scalar>(
    state: &mut State,
    path: &str,
    read: impl Fn(&ColumnData) -> Vec<T>,
) -> Result<Vec<T>> {
    if let Some(column) = ColumnId::named(path) {
        return values(state, column, read);
    }
    let kind = path.split('.').next().unwrap_or(path);
    Ok(vec![T::zeroed(); rows(state, kind)?])
}

/// A kind that this host doesn't know has no rows.
fn rows(state: &mut State, kind: &str) -> Result<usize> {
    let batch = state.batch()?;
    if let Some(table) = batch.tables().find(|table| table.kind().name() == kind) {
        return Ok(table.rows());
    }
    if let Some(known) = KindId::named(kind) {
        state.check_subscribed(known)?;
    }
    Ok(0)
}

pub(super) fn define_batch(interface: &mut Interface) -> Result<()> {
    functions! { interface;
        "[method]batch.rows" |state, _: Handle, kind: String| Ok((rows(state, &kind)? as u32,));
        "[method]batch.kinds" |state, _: Handle| {
            let kinds = state.batch()?.tables().map(|table| table.kind().name());
            Ok((Vec::from_iter(kinds),))
        };
        "[method]batch.watermark" |state, _: Handle| Ok((state.batch()?.watermark,));
        "[method]batch.validity" |state, _: Handle, path: String| {
            Ok((named_values(state, &path, |data| data.validity.clone())?,))
        };
        "[method]batch.raw-values" |state, _: Handle, path: String| {
            let widen = |data: &ColumnData| (0..data.values.len()).map(|row| data.values.bits(row)).collect();
            Ok((named_values::<u64>(state, &path, widen)?,))
        };
        "[method]batch.text" |state, _: Handle, id: u32| {
            let Some(text) = state.batch()?.strings.get(id) else {
                bail!("it asked for string {id}, which this batch lacks");
            };
            Ok((text,))
        };
        "[method]batch.local-text" |state, _: Handle, index: u32| {
            let Some(text) = state.batch()?.strings.local().get(index as usize) else {
                bail!("it asked for local string {index}, which this batch lacks");
            };
            Ok((text.clone(),))
        };
        "[method]batch.keep-rows" |state, _: Handle, kind: String, mask: Vec<u8>| {
            let Some(known) = KindId::named(&kind) else {
                // A kind that this host doesn't know has no rows.
                ensure!(mask.is_empty(), "it gave a mask for `{kind}`, which is not a kind");
                return Ok(());
            };
            state.select(|selection, batch| selection.keep_rows(batch, known, mask))
        };
        "[method]batch.keep-scopes" |state, _: Handle, mask: Vec<u8>| {
            state.select(|selection, batch| selection.keep_scopes(batch, mask))
        };
        "[method]batch.start-unix-ns" |state, _: Handle| {
            Ok((state.requests.run.start_unix_ns.get().copied().unwrap_or(0),))
        };
        "[method]batch.set-label" |state, _: Handle, kind: String, name: String, texts: Vec<String>, rows: Vec<u32>| {
            state.set_label(&kind, &name, texts, rows)
        };
        "[method]batch.label-texts" |state, _: Handle, kind: String, name: String| {
            Ok((state.label_texts(&kind, &name)?,))
        };
        "[method]batch.label-rows" |state, _: Handle, kind: String, name: String| {
            Ok((state.label_rows(&kind, &name)?,))
        };
    }
}

pub(super) fn define_schema(interface: &mut Interface) -> Result<()> {
    functions! { interface;
        "kinds" |_| Ok((Vec::from_iter(KindId::all().map(KindId::name)),));
        "columns" |_, kind: String| {
            let columns = KindId::named(&kind).into_iter().flat_map(KindId::columns);
            let described = columns.map(|column| (column.name(), column.schema().ty.to_string()));
            Ok((Vec::from_iter(described),))
        };
        "enum-name" |_, name: String, value: u32| {
            let enumeration = Enumeration::named(&name);
            Ok((enumeration.and_then(|known| known.name_of(value)),))
        };
    }
}
