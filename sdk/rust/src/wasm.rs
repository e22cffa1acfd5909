//! Connects a [`Plugin`] to the WIT.

use std::cell::RefCell;
use std::mem::ManuallyDrop;

use crate::{
    Batch, Cell, ChartStyle, Manifest, Plugin, Report, Result, Selection, Setup, Severity,
};

#[allow(clippy::all, clippy::undocumented_unsafe_blocks)]
mod bindings {
    wit_bindgen::generate!({ path: "../../wit", world: "filter-plugin" });

    use super::Exports;
    export!(Exports);
}

use bindings::cuhost::plugin::{events, manifest, report, setup};
use bindings::exports::cuhost::plugin::{filter, lifecycle};

pub(crate) mod host {
    pub use super::bindings::cuhost::plugin::output::{log, write_file};
    pub use super::bindings::cuhost::plugin::schema::{columns, enum_name, kinds};

    pub type Source = std::mem::ManuallyDrop<super::events::Batch>;
}

/// [`Plugin`], as a trait object.
trait Instance {
    fn start(&mut self, setup: &mut Setup) -> Result;
    fn on_batch(&mut self, batch: &Batch) -> Result;
    fn select(&mut self, batch: &Batch, keep: &mut Selection) -> Result;
    fn finish(&mut self) -> Result;
    fn report(&self, report: &mut Report);
}

impl<P: Plugin> Instance for P {
    fn start(&mut self, setup: &mut Setup) -> Result {
        Plugin::start(self, setup)
    }

    fn on_batch(&mut self, batch: &Batch) -> Result {
        Plugin::on_batch(self, batch)
    }

    fn select(&mut self, batch: &Batch, keep: &mut Selection) -> Result {
        Plugin::select(self, batch, keep)
    }

    fn finish(&mut self) -> Result {
        Plugin::finish(self)
    }

    fn report(&self, report: &mut Report) {
        Plugin::report(self, report);
    }
}

pub struct Exported {
    identity: [&'static str; 3],
    manifest: Manifest,
    instance: Box<dyn Instance>,
}

impl Exported {
    pub fn new<P: Plugin>(identity: [&'static str; 3]) -> Self {
        std::panic::set_hook(Box::new(|panic| crate::log(panic)));
        let mut manifest = Manifest::default();
        P::describe(&mut manifest);
        Exported {
            identity,
            manifest,
            instance: Box::new(P::default()),
        }
    }
}

unsafe extern "Rust" {
    /// Defined by `export!`.
    safe fn cuhost_new_plugin() -> Exported;
}

thread_local! {
    static PLUGIN: RefCell<Exported> = RefCell::new(cuhost_new_plugin());
}

fn call(method: impl FnOnce(&mut Exported) -> Result) -> std::result::Result<(), String> {
    PLUGIN
        .with_borrow_mut(method)
        .map_err(|error| error.to_string())
}

fn view(batch: &events::Batch) -> Batch {
    // SAFETY: the copy of the handle is never dropped, and the view ends within the call that lent it.
    Batch::new(ManuallyDrop::new(unsafe {
        events::Batch::from_handle(batch.handle())
    }))
}

struct Exports;

impl lifecycle::Guest for Exports {
    fn describe() {
        PLUGIN.with_borrow(|plugin| {
            let [name, version, about] = plugin.identity;
            manifest::identify(name, version, about);
            for option in &plugin.manifest.options {
                match option.file {
                    true => manifest::declare_file_option(&option.name, &option.help),
                    false => manifest::declare_option(
                        &option.name,
                        &option.help,
                        option.default.as_deref(),
                    ),
                }
            }
            if plugin.manifest.filter {
                manifest::declare_filter();
            }
            if let Some(version) = &plugin.manifest.interface {
                manifest::need_interface(version);
            }
        });
    }

    fn start() -> std::result::Result<(), String> {
        call(|plugin| {
            let names = plugin.manifest.options.iter().map(|option| &option.name);
            let values = names
                .map(|name| (name.clone(), setup::option_values(name)))
                .collect();
            let mut wanted = Setup {
                values,
                ..Setup::default()
            };
            let started = plugin.instance.start(&mut wanted);
            wanted.kinds.iter().for_each(|(kind, functions, required)| {
                setup::subscribe(kind, functions, *required)
            });
            wanted
                .columns
                .iter()
                .for_each(|(kind, columns)| setup::limit_columns(kind, columns));
            wanted
                .metrics
                .iter()
                .for_each(|(metrics, interval_ns)| setup::subscribe_metrics(metrics, *interval_ns));
            started
        })
    }

    fn on_batch(batch: &events::Batch) -> std::result::Result<(), String> {
        call(|plugin| plugin.instance.on_batch(&view(batch)))
    }

    fn finish() -> std::result::Result<(), String> {
        call(|plugin| plugin.instance.finish())
    }

    fn report() -> std::result::Result<(), String> {
        let mut built = Report::default();
        PLUGIN.with_borrow(|plugin| plugin.instance.report(&mut built));
        send(&built);
        Ok(())
    }
}

impl filter::Guest for Exports {
    fn select(batch: &events::Batch) -> std::result::Result<(), String> {
        let mut keep = Selection::default();
        call(|plugin| plugin.instance.select(&view(batch), &mut keep))?;
        keep.rows
            .iter()
            .for_each(|(kind, mask)| batch.keep_rows(kind, mask));
        keep.scopes.iter().for_each(|mask| batch.keep_scopes(mask));
        Ok(())
    }
}

fn send(built: &Report) {
    for table in &built.tables {
        report::begin_table(&table.name);
        table
            .columns
            .iter()
            .for_each(|column| report::add_column(&column.name, &column.attributes));
        for cell in table.rows.iter().flatten() {
            match cell {
                Cell::Null => report::push_null(),
                Cell::Unsigned(value) => report::push_unsigned(*value),
                Cell::Signed(value) => report::push_signed(*value),
                Cell::Real(value) => report::push_real(*value),
                Cell::Text(value) => report::push_text(value),
            }
        }
        for (style, x, y) in &table.charts {
            let style = match style {
                ChartStyle::Bar => "bar",
                ChartStyle::Line => "line",
            };
            report::add_chart(style, x, y);
        }
    }
    for finding in &built.findings {
        let severity = match finding.severity {
            Severity::Info => "info",
            Severity::Warning => "warning",
            Severity::Error => "error",
        };
        report::begin_finding(severity, &finding.code, &finding.text);
        for (name, value, unit) in &finding.evidence {
            match (value, value.number()) {
                (Cell::Text(text), _) => report::add_evidence_text(name, text),
                (_, Some(number)) => report::add_evidence_number(name, number, unit.name()),
                (_, None) => {}
            }
        }
    }
}
