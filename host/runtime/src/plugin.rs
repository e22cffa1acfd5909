//! One running plugin. After any call fails, it must not be called again.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use cuhost_events::{Batch, ColumnId, Selection};
use cuhost_report::{Finding, Table};
use wasmtime::component::{
    ComponentNamedList, Instance, Lift, Lower, Resource, ResourceTableError, TypedFunc,
};
use wasmtime::{Store, Trap, WasmBacktrace};

use crate::compile::TICK;
use crate::draft::Draft;
use crate::link::BatchHandle;
use crate::state::{Phase, State};
use crate::{Compiled, Limits, Manifest, OutputFolder, Wants};

/// The most that a plugin may hand the host in one call.
const HOST_CALL_BYTES: usize = 64 << 20;

/// How much of a plugin's error is kept.
const ERROR_CHARS: usize = 4096;
const BACKTRACE_FRAMES: usize = 12;

/// What the user gives one plugin.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub options: Vec<(String, String)>,
    pub dirs: Vec<DirGrant>,
    /// The environment variables that it may read.
    pub env: Vec<String>,
    /// Where relative paths start; empty for the current folder.
    pub folder: PathBuf,
    /// The options come from a file that the user didn't name, so they may not name files.
    pub untrusted: bool,
}

#[derive(Clone, Debug)]
pub struct DirGrant {
    pub path: PathBuf,
    pub writable: bool,
}

type Returned = (Result<(), String>,);
type BatchCall = TypedFunc<(Resource<BatchHandle>,), Returned>;

pub struct Plugin {
    sandbox: Sandbox,
    settings: Settings,
    imported_columns: Vec<ColumnId>,
    start: TypedFunc<(), Returned>,
    on_batch: BatchCall,
    select: Option<BatchCall>,
    finish: TypedFunc<(), Returned>,
    report: TypedFunc<(), Returned>,
}

impl Plugin {
    /// Instantiates the plugin and reads its manifest.
    pub fn describe(
        compiled: &Compiled,
        label: &str,
        settings: &Settings,
        output: OutputFolder,
    ) -> Result<Plugin> {
        let mut sandbox = Sandbox::new(
            compiled,
            State::new(label, settings, &compiled.limits, output)?,
        );
        let instance = sandbox.enter(|store| compiled.ready.instantiate(store))?;
        let mut exports = Exports {
            sandbox,
            instance,
            version: &compiled.interface_version,
        };
        let describe: TypedFunc<(), ()> = exports.function("lifecycle", "describe")?;
        exports.sandbox.enter(|store| describe.call(store, ()))?;
        let is_filter = exports.sandbox.store.data().manifest.filter;
        Ok(Plugin {
            settings: settings.clone(),
            imported_columns: compiled.imported_columns().collect(),
            start: exports.function("lifecycle", "start")?,
            on_batch: exports.function("lifecycle", "on-batch")?,
            select: is_filter
                .then(|| exports.function("filter", "select"))
                .transpose()?,
            finish: exports.function("lifecycle", "finish")?,
            report: exports.function("lifecycle", "report")?,
            sandbox: exports.sandbox,
        })
    }

    pub fn start(&mut self) -> Result<()> {
        let state = self.sandbox.store.data_mut();
        state.options = state.manifest.resolve(&self.settings)?;
        state.phase = Phase::Start;
        self.sandbox.call(&self.start, ())?;
        self.sandbox.store.data_mut().phase = Phase::Run;
        Ok(())
    }

    pub fn manifest(&self) -> &Manifest {
        &self.sandbox.store.data().manifest
    }

    pub fn wants(&self) -> &Wants {
        &self.sandbox.store.data().wants
    }

    /// The columns that it may read.
    pub(crate) fn columns(&self) -> impl Iterator<Item = ColumnId> {
        let wants = self.wants();
        self.imported_columns
            .iter()
            .copied()
            .filter(|&column| wants.all.has(column.kind) && wants.may_read(column))
    }

    pub(crate) fn limits(&self) -> &Limits {
        &self.sandbox.limits
    }

    /// Delivers a batch. A filter also gives what it keeps.
    pub(crate) fn feed(&mut self, batch: Batch) -> Result<Option<Selection>> {
        self.sandbox.store.data_mut().batch = Some(batch);
        self.sandbox
            .call(&self.on_batch, (Resource::new_borrow(0),))?;
        if let Some(select) = &self.select {
            self.sandbox.store.data_mut().selection = Some(Selection::default());
            self.sandbox.call(select, (Resource::new_borrow(0),))?;
        }
        let state = self.sandbox.store.data_mut();
        state.batch = None;
        Ok(state.selection.take())
    }

    pub(crate) fn finish(&mut self) -> Result<()> {
        self.sandbox.call(&self.finish, ())
    }

    pub(crate) fn report(&mut self) -> Result<(Vec<Table>, Vec<Finding>)> {
        self.sandbox.store.data_mut().draft = Some(Draft::new(self.sandbox.limits.max_report));
        self.sandbox.call(&self.report, ())?;
        let draft = self
            .sandbox
            .store
            .data_mut()
            .draft
            .take()
            .expect("it was just set");
        draft
            .finish()
            .map_err(|error| anyhow!("{error:.ERROR_CHARS$}"))
    }

    pub(crate) fn files(&self) -> Vec<PathBuf> {
        self.sandbox.store.data().files.paths()
    }

    pub(crate) fn memory_bytes(&self) -> u64 {
        self.sandbox.store.data().memory.spent()
    }

    /// The time spent in its calls.
    pub(crate) fn busy(&self) -> Duration {
        self.sandbox.busy
    }
}

struct Exports<'a> {
    sandbox: Sandbox,
    instance: Instance,
    version: &'a str,
}

impl Exports<'_> {
    fn function<P, R>(&mut self, interface: &str, name: &str) -> Result<TypedFunc<P, R>>
    where
        P: ComponentNamedList + Lower,
        R: ComponentNamedList + Lift,
    {
        let store = &mut self.sandbox.store;
        let path = format!("cuhost:plugin/{interface}@{}", self.version);
        let index = self.instance.get_export_index(&mut *store, None, &path);
        let index = index.and_then(|index| {
            self.instance
                .get_export_index(&mut *store, Some(&index), name)
        });
        let index = index.with_context(|| format!("it doesn't export `{name}` from {path}"))?;
        self.instance
            .get_typed_func(store, index)
            .map_err(|error| anyhow!("its `{name}` has the wrong type: {error:#}"))
    }
}

/// A store, with the limits on each call into it.
struct Sandbox {
    store: Store<State>,
    limits: Limits,
    busy: Duration,
}

impl Sandbox {
    fn new(compiled: &Compiled, state: State) -> Self {
        let mut store = Store::new(compiled.ready.engine(), state);
        store.limiter(|state| state);
        store.set_hostcall_fuel(HOST_CALL_BYTES);
        store.set_max_component_handles(compiled.limits.max_handles);
        Sandbox {
            store,
            limits: compiled.limits.clone(),
            busy: Duration::ZERO,
        }
    }

    fn enter<T>(
        &mut self,
        call: impl FnOnce(&mut Store<State>) -> wasmtime::Result<T>,
    ) -> Result<T> {
        let ticks = self
            .limits
            .max_call_time
            .as_millis()
            .div_ceil(TICK.as_millis());
        self.store
            .set_epoch_deadline(ticks.min(u32::MAX.into()) as u64 + 1);
        let began = Instant::now();
        let result = call(&mut self.store);
        self.busy += began.elapsed();
        result.map_err(|error| anyhow!("{:.ERROR_CHARS$}{}", self.cause(&error), backtrace(&error)))
    }

    fn call<P: ComponentNamedList + Lower>(
        &mut self,
        function: &TypedFunc<P, Returned>,
        params: P,
    ) -> Result<()> {
        self.enter(|store| function.call(store, params))?
            .0
            .map_err(|text| anyhow!("{text:.ERROR_CHARS$}"))
    }

    fn cause(&self, error: &wasmtime::Error) -> String {
        let layers = error.chain().skip(usize::from(error.is::<WasmBacktrace>()));
        let text = Vec::from_iter(layers.map(ToString::to_string)).join(": ");
        match (error.downcast_ref::<Trap>(), self.store.data().log.panic()) {
            (Some(Trap::Interrupt), _) => {
                format!(
                    "one call took more than {} (--max-call-time)",
                    humantime::format_duration(self.limits.max_call_time)
                )
            }
            (Some(Trap::StackOverflow), _) => "it recursed too deeply".into(),
            (Some(_), Some(panic)) => format!("it panicked at {panic}"),
            _ if error.is::<ResourceTableError>() || text.contains("handle limit exceeded") => {
                format!(
                    "it holds more than {} host resources (--max-handles)",
                    self.limits.max_handles
                )
            }
            _ if text.contains("borrow handles still remain") => {
                "it kept a batch past the call that lent it".into()
            }
            _ if text.contains("unknown handle") => {
                "it used a batch or other handle that it no longer holds".into()
            }
            _ => text,
        }
    }
}

fn backtrace(error: &wasmtime::Error) -> String {
    let Some(backtrace) = error.downcast_ref::<WasmBacktrace>() else {
        return String::new();
    };
    // Wasmtime's own text has the names demangled; its first line is a heading.
    let text = backtrace.to_string();
    text.lines()
        .skip(1)
        .take(BACKTRACE_FRAMES)
        .map(|frame| format!("\n{:.200}", frame.trim()))
        .collect()
}
