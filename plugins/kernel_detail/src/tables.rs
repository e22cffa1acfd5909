//! The plugin's tables. Those for samples and counters appear only in a run that has some.

use std::collections::BTreeSet;

use cuhost_sdk::prelude::*;

use crate::KernelDetail;
use crate::bound::Bound;
use crate::counters::metric;
use crate::problems::Problem;
use crate::samples::KernelSamples;
use crate::stalls;
use crate::subject::Subject;

/// For each kernel.
const MOST_LINES: usize = 5;
const MOST_STALLS: usize = 3;
/// A line or stall with less of its kernel's samples is not listed.
const LEAST_SHARE: f64 = 0.02;
/// The listing has this many lines on each side of a hot one.
const NEIGHBOURS: u32 = 3;
const MOST_PROFILED: usize = 200;

impl KernelDetail {
    pub fn add_tables(&self, report: &mut Report, subjects: &[Subject]) {
        add_kernels(report, subjects);
        let mut sampled = Vec::new();
        for subject in subjects {
            sampled.extend(subject.samples.map(|samples| (subject, samples)));
        }
        self.add_lines(report, &sampled);
        if self.samples.stretches.count > 0 {
            add_stalls(report, &sampled);
            self.add_listing(report, &sampled);
            self.add_sampling(report);
        }
        if !self.profiles.0.is_empty() {
            self.add_counters(report);
            self.add_metrics(report);
        }
    }

    fn add_lines(&self, report: &mut Report, sampled: &[(&Subject, &KernelSamples)]) {
        let columns = [
            Column::key("name"),
            Column::key("line"),
            Column::count("samples"),
            Column::measure("share", Unit::Ratio),
            Column::label("top_stall"),
            Column::label("source"),
        ];
        let table = report.table("lines", columns);
        for &(subject, samples) in distinct_names(sampled) {
            for (line, tally) in samples.hottest_lines().into_iter().take(MOST_LINES) {
                let share = tally.samples / samples.all.samples;
                if share >= LEAST_SHARE {
                    let source = self.samples.sources.get(line).map(|text| text.trim());
                    let count = tally.samples as u64;
                    let top_stall = tally.stalls.top();
                    table.row(cells![subject.name, line, count, share, top_stall, source]);
                }
            }
        }
    }

    fn add_listing(&self, report: &mut Report, sampled: &[(&Subject, &KernelSamples)]) {
        let columns = [
            Column::key("name"),
            Column::key("line"),
            Column::label("source"),
            Column::count("samples"),
            Column::label("top_stall"),
        ];
        let table = report.table("listing", columns.map(Column::detail));
        table.chart(ChartStyle::Source, "line", &["samples"]);
        for &(subject, samples) in distinct_names(sampled) {
            for (file, number) in around_hot_lines(samples) {
                let line = format!("{file}:{number}");
                let source = self.samples.sources.get(&line);
                let tally = samples.lines.get(&line);
                if source.is_some() || tally.is_some() {
                    let count = tally.map_or(0, |tally| tally.samples as u64);
                    let top_stall = tally.and_then(|tally| tally.stalls.top());
                    table.row(cells![subject.name, line, source, count, top_stall]);
                }
            }
        }
    }

    fn add_sampling(&self, report: &mut Report) {
        let columns = [
            Column::count("stretches"),
            Column::count("samples"),
            Column::measure("unattributed", Unit::Ratio),
            Column::measure("dropped", Unit::Ratio),
            Column::total("paused_ns", Unit::Nanoseconds),
        ];
        let totals = &self.samples.stretches;
        let table = report.table("sampling", columns.map(Column::detail));
        table.row(cells![
            totals.count,
            totals.samples as u64,
            totals.unattributed / totals.samples,
            totals.dropped / totals.samples,
            self.paused_ns as u64,
        ]);
    }

    fn add_counters(&self, report: &mut Report) {
        let ratio = |name| Column::measure(name, Unit::Ratio);
        let columns = [
            Column::key("name"),
            Column::key("blocks").detail(),
            Column::key("threads").detail(),
            Column::count("launches").detail(),
            Column::measure("passes", Unit::Count).detail(),
            Column::measure("duration_ns", Unit::Nanoseconds),
            ratio("dram"),
            ratio("compute"),
            ratio("tensor"),
            ratio("achieved_occupancy"),
            Column::measure("sectors_per_request", Unit::None).higher_is_worse(),
            Column::measure("bank_conflicts", Unit::Count).higher_is_worse(),
            Column::measure("active_threads", Unit::None).detail(),
            Column::measure("dram_read_bytes", Unit::Bytes).detail(),
            Column::measure("dram_written_bytes", Unit::Bytes).detail(),
        ];
        let table = report.table("counters", columns);
        for (key, counters) in &self.profiles.0 {
            table.row(cells![
                self.names.text(key.name),
                key.blocks,
                key.threads,
                counters.launches,
                counters.most_passes,
                counters.get(metric::DURATION),
                counters.share(metric::DRAM),
                counters.share(metric::ISSUE),
                counters.share(metric::TENSOR),
                counters.share(metric::OCCUPANCY),
                counters.sectors_per_load(),
                counters.get(metric::CONFLICTS),
                counters.get(metric::ACTIVE_THREADS),
                counters.get(metric::DRAM_READ),
                counters.get(metric::DRAM_WRITTEN),
            ]);
        }
        table.sort_descending("duration_ns");
        table.rows.truncate(MOST_PROFILED);
    }

    /// Every metric by NVIDIA's name, with those that other plugins asked for.
    fn add_metrics(&self, report: &mut Report) {
        let columns = [
            Column::key("name"),
            Column::key("blocks"),
            Column::key("threads"),
            Column::key("metric"),
            Column::measure("value", Unit::None),
        ];
        let table = report.table("metrics", columns.map(Column::detail));
        let mut profiled = Vec::from_iter(&self.profiles.0);
        profiled.sort_by_key(|(_, counters)| {
            std::cmp::Reverse(counters.get(metric::DURATION).unwrap_or(0.0) as u64)
        });
        for (key, counters) in profiled.into_iter().take(MOST_PROFILED) {
            let name = self.names.text(key.name);
            for (metric, value) in counters.all() {
                table.row(cells![name, key.blocks, key.threads, metric, value]);
            }
        }
    }
}

fn add_kernels(report: &mut Report, subjects: &[Subject]) {
    let columns = [
        Column::key("name"),
        Column::key("registers").detail(),
        Column::count("calls").detail(),
        Column::total("total_ns", Unit::Nanoseconds),
        Column::label("bound_by"),
        Column::measure("share_of_limit", Unit::Ratio),
        Column::label("measured_by").detail(),
        Column::measure("occupancy", Unit::Ratio).lower_is_worse(),
        Column::label("occupancy_limit"),
        Column::measure("waves", Unit::None),
        Column::measure("tail", Unit::Ratio).detail(),
        Column::measure("local_bytes", Unit::Bytes).higher_is_worse(),
        Column::label("blocks").detail(),
        Column::label("threads").detail(),
        Column::label("shared_bytes").unit(Unit::Bytes).detail(),
        Column::label("blocks_per_sm").detail(),
        Column::label("top_stall").detail(),
        Column::label("ncu").detail(),
    ];
    let table = report.table("kernels", columns);
    for subject in subjects {
        let bound = Bound::of(subject);
        let of_problem = Problem::of(subject).and_then(|problem| problem.kind.bound());
        let occupancy = subject.occupancy;
        let of_known_grid = occupancy.filter(|occupancy| occupancy.waves > 0.0);
        let demand = subject.shape.map(|shape| shape.demand);
        table.row(cells![
            subject.name,
            Some(subject.key.registers).filter(|&registers| registers > 0),
            subject.times.calls,
            subject.times.total_ns,
            of_problem.or(bound.map(|bound| bound.name)),
            bound.and_then(|bound| bound.share),
            bound.map(|bound| bound.source),
            occupancy.map(|occupancy| occupancy.share),
            occupancy.and_then(|occupancy| occupancy.limit.name()),
            of_known_grid.map(|occupancy| occupancy.waves),
            of_known_grid.map(|occupancy| occupancy.tail()),
            subject.local_bytes(),
            demand
                .map(|demand| demand.blocks)
                .filter(|&blocks| blocks > 0),
            demand.map(|demand| demand.threads),
            demand.map(|demand| demand.shared_bytes),
            occupancy.map(|occupancy| occupancy.blocks),
            subject.samples.and_then(|samples| samples.all.stalls.top()),
            subject.ncu_command(),
        ]);
    }
}

/// The terminal shows it only where some kernel has no lines to speak for it.
fn add_stalls(report: &mut Report, sampled: &[(&Subject, &KernelSamples)]) {
    let mut columns = [
        Column::key("name"),
        Column::key("stall"),
        Column::count("samples"),
        Column::measure("share", Unit::Ratio),
    ];
    if sampled.iter().all(|(_, samples)| !samples.lines.is_empty()) {
        columns = columns.map(Column::detail);
    }
    let table = report.table("stalls", columns);
    for &(subject, samples) in distinct_names(sampled) {
        for (stall, count) in samples.all.stalls.ranked().into_iter().take(MOST_STALLS) {
            let share = count / samples.all.samples;
            if share >= LEAST_SHARE {
                let stall = stalls::in_words(stall);
                table.row(cells![subject.name, stall, count as u64, share]);
            }
        }
    }
}

/// Of the kernels that share a name, only the one with the most time. The others are an autotuner's trials.
fn distinct_names<'a, T>(
    sampled: &'a [(&Subject, T)],
) -> impl Iterator<Item = &'a (&'a Subject<'a>, T)> {
    let mut seen = BTreeSet::new();
    let sampled = sampled.iter();
    sampled.filter(move |(subject, _)| seen.insert(subject.key.name))
}

/// Files and line numbers, in order.
fn around_hot_lines(samples: &KernelSamples) -> BTreeSet<(&str, u32)> {
    let mut lines = BTreeSet::new();
    for (line, _) in samples.hottest_lines().into_iter().take(MOST_LINES) {
        let Some((file, number)) = line.rsplit_once(':') else {
            continue;
        };
        let Ok(number) = number.parse::<u32>() else {
            continue;
        };
        let near = number.saturating_sub(NEIGHBOURS)..=number.saturating_add(NEIGHBOURS);
        lines.extend(near.map(|number| (file, number)));
    }
    lines
}
