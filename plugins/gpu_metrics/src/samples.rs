//! One GPU's samples of its hardware counters, and their means over time.

use std::collections::VecDeque;

use cuhost_sdk::prelude::*;

pub struct Metric {
    pub column: &'static str,
    /// NVIDIA's name for it. Its value is a percentage.
    pub name: &'static str,
}

/// Together these fit in one pass of the counters, which sampling needs.
pub const METRICS: [Metric; 3] = [
    Metric {
        column: "sm_active",
        name: "sm__cycles_active.avg.pct_of_peak_sustained_elapsed",
    },
    Metric {
        column: "tensor_active",
        name: "sm__pipe_tensor_cycles_active_realtime.avg.pct_of_peak_sustained_elapsed",
    },
    Metric {
        column: "dram_throughput",
        name: "dram__throughput.avg.pct_of_peak_sustained_elapsed",
    },
];

/// How many of a GPU's latest samples are kept for kernels to overlap.
const MAX_SAMPLES: usize = 1 << 17;

pub struct Sample {
    pub start: u64,
    pub end: u64,
    /// A fraction of the peak for each of [`METRICS`]. One that is missing is NaN, and makes its mean null.
    pub fractions: [f64; METRICS.len()],
}

/// The mean of each metric, weighted by time.
#[derive(Default)]
pub struct Mean {
    sampled_ns: u64,
    weighted_sums: [f64; METRICS.len()],
}

impl Mean {
    /// Counts `ns` nanoseconds of a sample.
    pub fn add(&mut self, sample: &Sample, ns: u64) {
        self.sampled_ns += ns;
        for (sum, fraction) in self.weighted_sums.iter_mut().zip(sample.fractions) {
            *sum += fraction * ns as f64;
        }
    }

    pub fn columns() -> Vec<Column> {
        let mut columns = vec![Column::total("sampled_ns", Unit::Nanoseconds)];
        for metric in METRICS {
            columns.push(Column::measure(metric.column, Unit::Ratio));
        }
        columns
    }

    pub fn cells(&self) -> Vec<Cell> {
        let mut cells = vec![Cell::from(self.sampled_ns)];
        for sum in self.weighted_sums {
            cells.push(Cell::from(sum / self.sampled_ns as f64));
        }
        cells
    }
}

#[derive(Default)]
pub struct Samples {
    pub overall: Mean,
    /// In order of time.
    latest: VecDeque<Sample>,
}

impl Samples {
    pub fn add(&mut self, sample: Sample) {
        let length = sample.end.saturating_sub(sample.start);
        self.overall.add(&sample, length);

        let is_earlier = |other: &Sample| other.start <= sample.start;
        let place = self.latest.partition_point(is_earlier);
        self.latest.insert(place, sample);
        if self.latest.len() > MAX_SAMPLES {
            self.latest.pop_front();
        }
    }

    /// The samples that overlap a span of time, each with the nanoseconds that the two share.
    pub fn during(&self, start: u64, end: u64) -> impl Iterator<Item = (&Sample, u64)> {
        let first = self.latest.partition_point(|sample| sample.end <= start);
        let from_first = self.latest.range(first..);
        let overlapping = from_first.take_while(move |sample| sample.start < end);
        overlapping.map(move |sample| {
            let shared_ns = sample.end.min(end).saturating_sub(sample.start.max(start));
            (sample, shared_ns)
        })
    }
}
