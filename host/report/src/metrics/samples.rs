//! Collects the values of one scrape, and encodes them as OpenMetrics text.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use prometheus_client::registry::Registry;

use super::naming::Labels;

/// A metric whose name ends in this is a counter. Any other is a gauge.
const COUNTER_SUFFIX: &str = "_total";

#[derive(Default)]
pub(super) struct Samples {
    metrics: BTreeMap<String, Metric>,
}

struct Metric {
    help: String,
    values: BTreeMap<Labels, f64>,
}

impl Samples {
    /// Counters with the same labels add up. Of gauges with the same labels, the first stands.
    pub fn add(&mut self, name: &str, help: &str, labels: Labels, value: f64) {
        let new_metric = || Metric {
            help: help.to_owned(),
            values: BTreeMap::new(),
        };
        let metric = self
            .metrics
            .entry(name.to_owned())
            .or_insert_with(new_metric);
        if name.ends_with(COUNTER_SUFFIX) {
            *metric.values.entry(labels).or_default() += value;
        } else {
            metric.values.entry(labels).or_insert(value);
        }
    }

    pub fn encode(self) -> String {
        let mut registry = Registry::with_prefix("cuhost");
        for (name, Metric { help, values }) in self.metrics {
            // The encoder puts a counter's suffix back.
            if let Some(name) = name.strip_suffix(COUNTER_SUFFIX) {
                let family = Family::<Labels, Counter<f64, AtomicU64>>::default();
                for (labels, value) in values {
                    family.get_or_create(&labels).inc_by(value);
                }
                registry.register(name, help, family);
            } else {
                let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
                for (labels, value) in values {
                    family.get_or_create(&labels).set(value);
                }
                registry.register(name, help, family);
            }
        }
        let mut text = String::new();
        encode(&mut text, &registry).expect("writing to memory succeeds");
        text
    }
}
