//! Calls, time and errors for each CUDA function.

use cuhost_sdk::events::ApiDomain;
use cuhost_sdk::prelude::*;
use cuhost_sdk::{Glob, Globs};

const EVERY_FUNCTION: &str = "cu*";

const SUCCESS: u32 = 0;

/// What a query returns while work is still running. It is an answer, not an error.
const NOT_READY: u32 = 600;

#[derive(Default)]
struct ApiStats {
    /// The functions that the user named.
    chosen: Globs,
    functions: ByName<Function>,
}

#[derive(Default)]
struct Function {
    domain: Option<ApiDomain>,
    calls: u64,
    errors: u64,
    /// Of the calls that returned.
    durations: Durations,
}

impl Plugin for ApiStats {
    fn describe(manifest: &mut Manifest) {
        manifest.option(
            "function",
            Some(EVERY_FUNCTION),
            "the functions to count: names or globs, joined by commas",
        );
    }

    fn start(&mut self, setup: &mut Setup) -> Result {
        let globs = setup.list("function");
        setup.subscribe_functions(Kind::ApiCall, &globs, true);
        if globs != [EVERY_FUNCTION] {
            self.chosen = Globs::new(&globs, Glob::for_functions);
        }
        Ok(())
    }

    fn on_batch(&mut self, batch: &Batch) -> Result {
        for call in batch.api_calls() {
            self.chosen.matches(call.name());
            let function = self.functions.entry(call.name());
            function.domain = Some(call.domain());
            function.calls += 1;
            if !matches!(call.result(), None | Some(SUCCESS | NOT_READY)) {
                function.errors += 1;
            }
            if let Some(ns) = call.duration() {
                function.durations.add(ns);
            }
        }
        Ok(())
    }

    fn report(&self, report: &mut Report) {
        let columns = [
            Column::key("name"),
            Column::label("domain").detail(),
            Column::count("calls").higher_is_worse(),
            Column::total("total_ns", Unit::Nanoseconds),
            Column::measure("mean_ns", Unit::Nanoseconds),
            Column::measure("p99_ns", Unit::Nanoseconds).detail(),
            Column::measure("max_ns", Unit::Nanoseconds).detail(),
            Column::count("errors").higher_is_worse(),
        ];
        let table = report.table("calls", columns);
        for (name, function) in self.functions.iter() {
            table.row(cells![
                name,
                function.domain.map(|domain| domain.to_string()),
                function.calls,
                function.durations.total(),
                function.durations.mean(),
                function.durations.quantile(0.99),
                function.durations.max(),
                function.errors,
            ]);
        }
        table.sort_descending("total_ns");
        table.chart(ChartStyle::Bar, "name", &["total_ns"]);
        self.chosen.report_misses(report, "call");
    }
}

export!(ApiStats);
