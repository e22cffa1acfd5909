//! What the host keeps for one running plugin.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytesize::ByteSize;
use cuhost_events::{Batch, ColumnId, Label, LabelName, MaskError, Selection};
use rustc_hash::FxHashSet;
use wasmtime::component::ResourceTable;
use wasmtime::error::Context;
use wasmtime::{ResourceLimiter, Result, bail, format_err};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

use crate::draft::Draft;
use crate::files::Files;
use crate::limits::Allowance;
use crate::log::Log;
use crate::post::Posting;
use crate::requests::Requests;
use crate::{Compiled, Manifest, OutputFolder, Script, Settings, Wants, link};

/// How far a plugin has come. It may declare things only up to some phase.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Phase {
    Describe,
    Start,
    Run,
}

pub(crate) struct State {
    pub phase: Phase,
    pub manifest: Manifest,
    pub wants: Wants,
    pub declarations: Allowance,
    pub options: BTreeMap<String, Vec<String>>,
    /// Set during `on-batch` and `select`.
    pub batch: Option<Batch>,
    /// The labels that it has given to that batch.
    pub given_labels: Vec<Label>,
    /// The labels that the plugins before it give.
    pub earlier_labels: BTreeSet<LabelName>,
    /// Set during `select`.
    pub selection: Option<Selection>,
    /// Set during `report`.
    pub draft: Option<Draft>,
    /// The version of the interface that it was built against.
    pub interface_version: String,
    /// The [mistakes](crate::mistakes) for which it was not stopped.
    pub forgiven: Vec<String>,
    pub requests: Requests,
    /// Set from `start` on, for a plugin that posts.
    pub posting: Option<Posting>,
    pub log: Log,
    pub files: Files,
    pub memory: Allowance,
    /// The plugin's own clock, which moves only when it is read.
    pub clock_ns: u64,
    /// The columns that it has read so far.
    pub columns_read: FxHashSet<ColumnId>,
    /// Set where the plugin is the Python interpreter.
    pub script: Option<Arc<Script>>,
    /// Why the interpreter could not load its script.
    pub load_error: Option<String>,
    wasi: WasiCtx,
    resources: ResourceTable,
}

impl State {
    /// `label` names the plugin until it names itself.
    pub fn new(
        compiled: &Compiled,
        label: &str,
        settings: &Settings,
        output: OutputFolder,
    ) -> anyhow::Result<State> {
        let limits = &compiled.limits;
        let log = Log::new(label, limits.max_log, compiled.on_log.clone());
        let mut resources = ResourceTable::new();
        resources.set_max_capacity(limits.max_handles);
        Ok(State {
            phase: Phase::Describe,
            manifest: Manifest {
                name: label.into(),
                ..Manifest::default()
            },
            wants: Wants::default(),
            declarations: Allowance::new(ByteSize::mib(1), "its manifest and subscriptions"),
            options: BTreeMap::new(),
            batch: None,
            given_labels: Vec::new(),
            earlier_labels: BTreeSet::new(),
            interface_version: compiled.interface_version.clone(),
            forgiven: Vec::new(),
            requests: Requests::default(),
            posting: None,
            selection: None,
            draft: None,
            files: Files::new(output, limits),
            memory: Allowance::new(limits.max_memory, "its memory (--max-memory)"),
            clock_ns: 0,
            columns_read: FxHashSet::default(),
            script: compiled.script.clone(),
            load_error: None,
            wasi: link::wasi::context(settings, &log)?,
            log,
            resources,
        })
    }

    pub fn batch(&self) -> Result<&Batch> {
        self.batch
            .as_ref()
            .context("it used a batch after the call that lent it")
    }

    pub fn draft(&mut self) -> Result<&mut Draft> {
        self.draft
            .as_mut()
            .context("it built a report outside `report`")
    }

    pub fn select(
        &mut self,
        keep: impl FnOnce(&mut Selection, &Batch) -> Result<(), MaskError>,
    ) -> Result<()> {
        let (Some(selection), Some(batch)) = (&mut self.selection, &self.batch) else {
            bail!("it filtered outside `select`");
        };
        keep(selection, batch).map_err(|error| format_err!("it gave {error}"))
    }
}

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView {
            ctx: &mut self.wasi,
            table: &mut self.resources,
        }
    }
}

/// All of a plugin's memories and tables share one limit. Refusing by an error, not `false`, lets the user see why.
impl ResourceLimiter for State {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> Result<bool> {
        self.memory.spend(desired - current)?;
        Ok(true)
    }

    fn table_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> Result<bool> {
        let bytes = (desired - current).saturating_mul(size_of::<usize>());
        self.memory.spend(bytes)?;
        Ok(true)
    }

    /// Each memory reserves gigabytes of address space.
    fn memories(&self) -> usize {
        16
    }
}
