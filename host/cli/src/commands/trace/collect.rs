//! The words of `--collect`.

use cuhost_events::kinds::{
    allocation, api_call, copy, kernel, launch, mark_field, memset, range_field, synchronization,
};
use cuhost_events::{KindId, Subscription, calls};

/// What the built-in tracing plugins need, and `--record` therefore adds.
pub fn default() -> Subscription {
    let mut kinds = Subscription::default();
    let work = [
        kernel::KIND,
        copy::KIND,
        memset::KIND,
        launch::KIND,
        allocation::KIND,
        synchronization::KIND,
    ];
    work.into_iter()
        .chain([range_field::KIND, mark_field::KIND])
        .for_each(|kind| kinds.add(kind, &[]));
    kinds.add(
        api_call::KIND,
        &Vec::from_iter(calls::BLOCKING_CALLS.iter().map(|&call| call.into())),
    );
    kinds
}

pub fn parse(word: &str) -> Result<Subscription, String> {
    let mut kinds = Subscription::default();
    match word
        .trim()
        .split_once('=')
        .map_or((word.trim(), None), |(kind, glob)| {
            (kind, Some(glob.to_owned()))
        }) {
        ("default", None) => return Ok(default()),
        ("none", None) => {}
        ("all", None) => KindId::all()
            .filter(|kind| !is_metric(kind.name()))
            .for_each(|kind| kinds.add(kind, &[])),
        (name, _) if is_metric(name) => {
            return Err("metrics are collected for a plugin, such as --plugin gpu_metrics".into());
        }
        (name, Some(_)) if !name.starts_with("api_") => {
            return Err("only the api_ kinds take a function's name".into());
        }
        (name, glob) => {
            let names = || {
                Vec::from_iter(
                    KindId::all()
                        .filter(|kind| !kind.always_passes())
                        .map(KindId::name),
                )
                .join(", ")
            };
            kinds.add(
                KindId::named(name).ok_or_else(|| format!("the kinds are {}", names()))?,
                glob.as_slice(),
            );
        }
    }
    Ok(kinds)
}

fn is_metric(kind: &str) -> bool {
    kind.starts_with("metric_")
}
