//! Cuts a batch down to one plugin's subscription, so that what it sees doesn't depend on its neighbours.

use cuhost_events::{Batch, ColumnId, KindId, Projection, Selection, Subscription, Table};
use rustc_hash::FxHashMap;
use wildmatch::WildMatch;

pub(crate) struct Narrower {
    subscription: Subscription,
    /// The kinds that are limited to some names.
    limited: Vec<(KindId, Vec<WildMatch>)>,
}

/// The column that holds the function or metric that a row of `kind` is about; for a parameter, its call's.
fn name_column(kind: KindId) -> Option<ColumnId> {
    match kind.name() {
        "api_parameter" => name_column(kind.parent()?.1),
        "api_call" | "api_activity" | "metric_value" => kind.column("name"),
        _ => None,
    }
}

impl Narrower {
    pub fn new(subscription: &Subscription) -> Self {
        let limited = subscription.known_kinds().filter_map(|(kind, functions)| {
            let names = if kind.name() == "metric_value" {
                &subscription.metrics
            } else {
                functions
            };
            let globs: Vec<_> = names.iter().map(|glob| WildMatch::new(glob)).collect();
            (name_column(kind).is_some() && !globs.is_empty()).then_some((kind, globs))
        });
        Narrower {
            subscription: subscription.clone(),
            limited: limited.collect(),
        }
    }

    pub fn add_columns(projection: &mut Projection) {
        KindId::all()
            .filter_map(name_column)
            .for_each(|column| projection.add(column));
    }

    /// The plugin's view of `batch`.
    pub fn view(&self, batch: &Batch) -> Batch {
        let mut view = batch.clone();
        view.retain(|kind| self.subscription.has(kind));
        if self.limited.is_empty() {
            view
        } else {
            self.selection(&view).apply(&view)
        }
    }

    /// The rows that the plugin sees, of the kinds that are limited to some names.
    pub fn selection(&self, batch: &Batch) -> Selection {
        let mut selection = Selection::default();
        for (kind, globs) in &self.limited {
            if let Some(mask) = batch
                .table(*kind)
                .and_then(|table| matching(batch, table, globs))
            {
                selection
                    .keep_rows(batch, *kind, mask)
                    .expect("the mask has an entry a row");
            }
        }
        selection
    }
}

fn matching(batch: &Batch, table: &Table, globs: &[WildMatch]) -> Option<Vec<u8>> {
    let column = name_column(table.kind())?;
    let names = &batch.table(column.kind)?.column(column)?.values;
    let parents = table
        .kind()
        .parent()
        .filter(|_| column.kind != table.kind())
        .and_then(|(link, _)| table.column(link));
    let mut known = FxHashMap::default();
    let matches = |row: usize| {
        let id =
            names.bits(parents.map_or(row, |parents| parents.values.bits(row) as usize)) as u32;
        let test = || {
            batch
                .strings
                .get(id)
                .is_some_and(|name| globs.iter().any(|glob| glob.matches(&name)))
        };
        u8::from(*known.entry(id).or_insert_with(test))
    };
    Some((0..table.rows()).map(matches).collect())
}
