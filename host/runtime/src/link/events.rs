//! The `events` and `schema` interfaces.

use std::collections::HashMap;
use std::sync::LazyLock;

use cuhost_events::{Batch, ColumnData, ColumnId, ColumnType, Enumeration, KindId, Scalar, Width};
use wasmtime::component::{Lower, Resource};
use wasmtime::{Result, ensure, format_err};

use super::{Interface, functions};
use crate::state::State;

/// The `batch` resource. Only one batch is ever lent, so a handle carries nothing.
pub(crate) struct BatchHandle;

type Handle = Resource<BatchHandle>;

const RAW_VALUES: &str = "[method]batch.raw-values";

static COLUMNS: LazyLock<HashMap<String, ColumnId>> = LazyLock::new(|| {
    let function = |column: ColumnId| {
        format!(
            "[method]batch.{}",
            column.to_string().replace(['.', '_'], "-")
        )
    };
    ColumnId::all()
        .map(|column| (function(column), column))
        .collect()
});

pub(super) fn column_of(function: &str) -> Option<ColumnId> {
    COLUMNS.get(function).copied()
}

pub(crate) fn columns_read_by(function: &str) -> impl Iterator<Item = ColumnId> {
    (function == RAW_VALUES)
        .then(ColumnId::all)
        .into_iter()
        .flatten()
        .chain(column_of(function))
}

pub(super) fn define_column(
    interface: &mut Interface,
    function: &str,
    column: ColumnId,
) -> Result<()> {
    fn typed<T: Scalar + Lower + Send + Sync>(
        interface: &mut Interface,
        function: &str,
        column: ColumnId,
    ) -> Result<()> {
        interface.func_wrap(function, move |store, _: (Handle,)| {
            Ok((values(store.data(), column, |data| {
                T::view(&data.values).to_vec()
            })?,))
        })
    }
    match column.schema().ty {
        ColumnType::I64 => typed::<i64>(interface, function, column),
        ColumnType::F64 => typed::<f64>(interface, function, column),
        other => match other.width() {
            Width::W8 => typed::<u8>(interface, function, column),
            Width::W32 => typed::<u32>(interface, function, column),
            Width::W64 => typed::<u64>(interface, function, column),
        },
    }
}

/// What `read` makes of a column, or a zero for each row where the batch lacks it.
fn values<T: Scalar>(
    state: &State,
    column: ColumnId,
    read: impl Fn(&ColumnData) -> Vec<T>,
) -> Result<Vec<T>> {
    ensure!(
        state.wants.may_read(column),
        "it read {column}, which it left out when it limited its columns"
    );
    let batch = state.batch()?;
    let data = batch
        .table(column.kind)
        .and_then(|table| table.column(column));
    Ok(data.map_or_else(|| vec![T::zeroed(); batch.rows(column.kind)], read))
}

/// As [`values`], by name. A column that this host doesn't know is null throughout.
fn named_values<T: Scalar>(
    state: &State,
    path: &str,
    read: impl Fn(&ColumnData) -> Vec<T>,
) -> Result<Vec<T>> {
    match ColumnId::named(path) {
        Some(column) => values(state, column, read),
        None => Ok(vec![
            T::zeroed();
            rows(
                state.batch()?,
                path.split('.').next().unwrap_or(path)
            )
        ]),
    }
}

fn rows(batch: &Batch, kind: &str) -> usize {
    batch
        .tables()
        .find(|table| table.kind().name() == kind)
        .map_or(0, |table| table.rows())
}

pub(super) fn define_batch(interface: &mut Interface) -> Result<()> {
    functions! { interface;
        "[method]batch.rows" |state, _: Handle, kind: String| Ok((rows(state.batch()?, &kind) as u32,));
        "[method]batch.kinds" |state, _: Handle| Ok((Vec::from_iter(state.batch()?.tables().map(|t| t.kind().name())),));
        "[method]batch.watermark" |state, _: Handle| Ok((state.batch()?.watermark,));
        "[method]batch.validity" |state, _: Handle, path: String| {
            Ok((named_values(state, &path, |data| data.validity.clone())?,))
        };
        "[method]batch.raw-values" |state, _: Handle, path: String| {
            let widen = |data: &ColumnData| (0..data.values.len()).map(|row| data.values.bits(row)).collect();
            Ok((named_values::<u64>(state, &path, widen)?,))
        };
        "[method]batch.text" |state, _: Handle, id: u32| {
            Ok((state.batch()?.strings.get(id).ok_or_else(|| format_err!("it asked for string {id}, which this batch lacks"))?,))
        };
        "[method]batch.local-text" |state, _: Handle, index: u32| {
            let text = state.batch()?.strings.local().get(index as usize).cloned();
            Ok((text.ok_or_else(|| format_err!("it asked for local string {index}, which this batch lacks"))?,))
        };
        "[method]batch.keep-rows" |state, _: Handle, kind: String, mask: Vec<u8>| {
            // A kind that this host doesn't know has no rows.
            match KindId::named(&kind) {
                None if mask.is_empty() => Ok(()),
                None => Err(format_err!("it gave a mask for `{kind}`, which is not a kind")),
                Some(kind) => state.select(|selection, batch| selection.keep_rows(batch, kind, mask)),
            }
        };
        "[method]batch.keep-scopes" |state, _: Handle, mask: Vec<u8>| {
            state.select(|selection, batch| selection.keep_scopes(batch, mask))
        };
    }
}

pub(super) fn define_schema(interface: &mut Interface) -> Result<()> {
    functions! { interface;
        "kinds" |_| Ok((Vec::from_iter(KindId::all().map(KindId::name)),));
        "columns" |_, kind: String| {
            let columns = KindId::named(&kind).into_iter().flat_map(KindId::columns);
            Ok((Vec::from_iter(columns.map(|column| (column.name(), column.schema().ty.to_string()))),))
        };
        "enum-name" |_, name: String, value: u32| Ok((Enumeration::named(&name).and_then(|found| found.name_of(value)),));
    }
}
