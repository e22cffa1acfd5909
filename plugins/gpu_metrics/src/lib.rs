//! SM, tensor and DRAM utilisation, overall and for each NVTX range.
//!
//! A range's figure is the mean of the samples taken while its kernels ran, weighted by how long they overlap.

mod samples;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use cuhost_sdk::EnclosingRanges;
use cuhost_sdk::prelude::*;

use samples::{METRICS, Mean, Sample, Samples};

#[derive(Default)]
struct GpuMetrics {
    gpus: Gpus,
    /// By device id.
    samples: BTreeMap<u64, Samples>,
    range_names: Names,
    /// By the number of the range's name.
    ranges: BTreeMap<usize, Mean>,
    waiting: InOrder<WaitingKernel>,
}

/// A kernel whose samples may still be on their way.
struct WaitingKernel {
    device: u64,
    start: u64,
    end: u64,
    /// The numbers of its ranges' names, each once.
    ranges: Rc<BTreeSet<usize>>,
}

impl GpuMetrics {
    fn add_samples(&mut self, batch: &Batch) {
        let mut fractions = vec![[f64::NAN; METRICS.len()]; batch.metric_samples().len()];
        for value in batch.metric_values() {
            let name = value.name();
            if let Some(metric) = METRICS.iter().position(|metric| name == metric.name) {
                fractions[value.parent().row()][metric] = value.value() / 100.0;
            }
        }
        for (row, fractions) in batch.metric_samples().zip(fractions) {
            let sample = Sample {
                start: row.start(),
                end: row.end(),
                fractions,
            };
            self.samples.entry(row.device()).or_default().add(sample);
        }
    }

    fn add_kernels(&mut self, batch: &Batch) {
        // Many kernels share their ranges, which need numbering only once.
        let mut numbered = HashMap::new();
        for kernel in batch.kernels() {
            let enclosing = kernel.enclosing_ranges();
            let ranges = numbered
                .entry(enclosing.key())
                .or_insert_with(|| Rc::new(self.number_ranges(enclosing)));
            if let Some((start, end)) = kernel.start().zip(kernel.end())
                && !ranges.is_empty()
            {
                let waiting = WaitingKernel {
                    device: kernel.device(),
                    start,
                    end,
                    ranges: Rc::clone(ranges),
                };
                // It waits by its end, so that its last sample has come when it leaves.
                self.waiting.push(end, waiting);
            }
        }
    }

    fn number_ranges(&mut self, ranges: EnclosingRanges) -> BTreeSet<usize> {
        let names = ranges.iter().map(|range| range.name());
        names.map(|name| self.range_names.number(name)).collect()
    }

    /// Gives their samples to the ranges of the kernels that the watermark has passed.
    fn settle(&mut self, watermark: u64) {
        for kernel in self.waiting.release(watermark) {
            let Some(samples) = self.samples.get(&kernel.device) else {
                continue;
            };
            for (sample, shared_ns) in samples.during(kernel.start, kernel.end) {
                for &range in kernel.ranges.iter() {
                    self.ranges.entry(range).or_default().add(sample, shared_ns);
                }
            }
        }
    }
}

impl Plugin for GpuMetrics {
    fn describe(manifest: &mut Manifest) {
        manifest.option(
            "interval",
            Some("1ms"),
            "how often to sample, from 100us to 1s",
        );
    }

    fn start(&mut self, setup: &mut Setup) -> Result {
        let interval: humantime::Duration = setup.option("interval")?;
        let interval_ns = interval.as_nanos().try_into()?;
        setup.subscribe(Kind::Kernel);
        setup.subscribe_metrics(&METRICS.map(|metric| metric.name), interval_ns);
        Ok(())
    }

    fn on_batch(&mut self, batch: &Batch) -> Result {
        self.gpus.learn(batch);
        self.add_samples(batch);
        self.add_kernels(batch);
        self.settle(batch.watermark());
        Ok(())
    }

    fn finish(&mut self) -> Result {
        self.settle(u64::MAX);
        Ok(())
    }

    fn report(&self, report: &mut Report) {
        let mut columns = Vec::from(Gpus::columns());
        columns.extend(Mean::columns());
        columns.push(Column::label("host"));
        let table = report.table("devices", columns);
        let mut devices = Vec::from_iter(&self.samples);
        devices.sort_by_cached_key(|&(&device, _)| {
            let [number, ..] = self.gpus.cells(Some(device));
            number.number().map(|number| number as u64)
        });
        for (&device, samples) in devices {
            let mut row = Vec::from(self.gpus.cells(Some(device)));
            row.extend(samples.overall.cells());
            row.push(self.gpus.host(device).into());
            table.row(row);
        }

        let keys = [Column::key("name")];
        let table = report.table("ranges", keys.into_iter().chain(Mean::columns()));
        for (&name, mean) in &self.ranges {
            let key = cells![self.range_names.text(name)];
            table.row(key.into_iter().chain(mean.cells()));
        }
        table.sort_descending("sampled_ns");
        for metric in METRICS {
            table.chart(ChartStyle::Bar, "name", &[metric.column]);
        }

        if self.samples.is_empty() {
            let text = "No hardware counters were sampled; `cuhost doctor` checks why.";
            report.finding(Severity::Warning, "no_samples", text);
        }
    }
}

export!(GpuMetrics);
