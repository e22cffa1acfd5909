//! Calls, time and errors for each CUDA function.

use cuhost_sdk::events::ApiDomain;
use cuhost_sdk::prelude::*;

/// What a query returns while work is still running. It is an answer, not an error.
const NOT_READY: u32 = 600;

#[derive(Default)]
struct ApiStats(ByName<Function>);

#[derive(Default)]
struct Function {
    domain: Option<ApiDomain>,
    calls: u64,
    errors: u64,
    durations: Durations,
}

impl Plugin for ApiStats {
    fn describe(manifest: &mut Manifest) {
        manifest.option(
            "function",
            Some("cu*"),
            "the functions to count: names or globs, joined by commas",
        );
    }

    fn start(&mut self, setup: &mut Setup) -> Result {
        let globs = setup.list("function");
        setup.subscribe_functions(Kind::ApiCall, &globs, true);
        Ok(())
    }

    fn on_batch(&mut self, batch: &Batch) -> Result {
        for call in batch.api_calls() {
            let function = self.0.entry(call.name());
            function.domain = Some(call.domain());
            function.calls += 1;
            function.errors += u64::from(!matches!(call.result(), None | Some(0 | NOT_READY)));
            call.duration()
                .into_iter()
                .for_each(|ns| function.durations.add(ns));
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
        for (
            name,
            Function {
                domain,
                calls,
                errors,
                durations,
            },
        ) in self.0.iter()
        {
            let domain = domain.map(|domain| domain.to_string());
            let (mean, p99) = (durations.mean(), durations.quantile(0.99));
            table.row(cells![
                name,
                domain,
                *calls,
                durations.total(),
                mean,
                p99,
                durations.max(),
                *errors
            ]);
        }
        table.sort_descending("total_ns");
        table.chart(ChartStyle::Bar, "name", &["total_ns"]);
    }
}

export!(ApiStats);
