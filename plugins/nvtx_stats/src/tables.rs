//! The table `ranges`, with a row for each name, and `ranges_folded`, in which a pattern stands for its names.

use std::cmp::Reverse;

use cuhost_sdk::Table;
use cuhost_sdk::prelude::*;

use crate::NvtxStats;
use crate::busy::RowTime;
use crate::rows::{Members, Subject};

impl NvtxStats {
    pub fn report_tables(&self, report: &mut Report) {
        let times = self.busy.times(self.rows.all.len());
        let mut rows: Vec<usize> = (0..self.rows.all.len()).collect();
        rows.sort_by_key(|&number| {
            let row = &self.rows.all[number];
            let total_ns = self.totals[number].durations.total();
            (Reverse(total_ns), &row.label.name, self.rows.domain(row))
        });
        let is_folded = |&row: &usize| self.rows.members(row).is_some_and(Members::is_folded);
        let has_folded = self.is_folding && rows.iter().any(is_folded);

        let mut columns = self.columns(&times, Column::higher_is_worse);
        if has_folded {
            // A table of nothing but details is left out of the terminal, where the folded one takes its place.
            columns = columns.into_iter().map(Column::detail).collect();
        }
        let table = report.table("ranges", columns);
        for &row in &rows {
            if self.rows.members(row).is_none() {
                table.row(self.cells(row, times[row]));
            }
        }
        add_chart(table);

        if has_folded {
            self.report_folded(rows, &times, report);
        }
        if times.iter().any(|time| time.is_estimate) {
            let text = "Some kernels were reported long after others of their range, \
                        so `busy_ns` is an estimate.";
            report.finding(Severity::Info, "overlap_estimated", text);
        }
    }

    fn report_folded(&self, mut rows: Vec<usize>, times: &[RowTime], report: &mut Report) {
        rows.retain(|&row| self.is_in_folded_table(row));
        // Compiling takes longer than anything else in a short run, and the user's ranges are what was asked for.
        rows.sort_by_key(|&row| self.rows.all[row].is_compilers);

        // `ranges` has the same numbers, so `cuhost diff` need not judge these too.
        let mut columns = self.columns(times, |column| column);
        columns.push(Column::measure("names", Unit::Count));
        let table = report.table("ranges_folded", columns);
        for row in rows {
            let names = match self.rows.members(row) {
                Some(members) if members.has_unlisted => None,
                Some(members) => Some(members.listed),
                None => Some(1),
            };
            let cells = self.cells(row, times[row]);
            table.row(cells.into_iter().chain(cells![names]));
        }
        add_chart(table);
    }

    fn is_in_folded_table(&self, row: usize) -> bool {
        match &self.rows.all[row].subject {
            Subject::Pattern(members) => members.is_folded(),
            Subject::Name { pattern } => {
                let members = pattern.and_then(|pattern| self.rows.members(pattern));
                !members.is_some_and(Members::is_folded)
            }
        }
    }

    /// `judge` is applied to the columns on which `cuhost diff` could fail.
    fn columns(&self, times: &[RowTime], judge: fn(Column) -> Column) -> Vec<Column> {
        let mut rows = self.totals.iter().zip(times);
        let has_overlap = rows.any(|(totals, time)| time.busy_ns < totals.all_kernels.gpu_ns);
        let has_inherited = self
            .totals
            .iter()
            .any(|totals| totals.inherited_kernels.gpu_ns > 0);
        let time = |name: &str, says_more: bool| {
            let column = Column::total(name, Unit::Nanoseconds);
            if says_more { column } else { column.detail() }
        };
        vec![
            Column::key("name"),
            Column::key("domain"),
            Column::count("calls"),
            Column::total("total_ns", Unit::Nanoseconds),
            Column::measure("mean_ns", Unit::Nanoseconds),
            Column::measure("p50_ns", Unit::Nanoseconds).detail(),
            Column::measure("max_ns", Unit::Nanoseconds).detail(),
            judge(Column::count("kernels")),
            judge(Column::total("gpu_ns", Unit::Nanoseconds)),
            time("busy_ns", has_overlap),
            time("inherited_gpu_ns", has_inherited),
            Column::count("inherited_kernels").detail(),
            Column::count("untimed").detail(),
            Column::count("unfinished").detail(),
        ]
    }

    fn cells(&self, number: usize, time: RowTime) -> [Cell; 14] {
        let row = &self.rows.all[number];
        let totals = &self.totals[number];
        cells![
            &*row.label.name,
            self.rows.domain(row),
            totals.durations.count(),
            totals.durations.total(),
            totals.durations.mean(),
            totals.durations.quantile(0.5),
            totals.durations.max(),
            totals.all_kernels.count,
            totals.all_kernels.gpu_ns,
            time.busy_ns,
            totals.inherited_kernels.gpu_ns,
            totals.inherited_kernels.count,
            totals.all_kernels.untimed,
            totals.unfinished,
        ]
    }
}

fn add_chart(table: &mut Table) {
    table.chart(ChartStyle::Bar, "name", &["gpu_ns"]);
}
