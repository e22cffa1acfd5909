//! One running plugin. After any call fails, it must not be called again.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use cuhost_events::{Batch, ColumnId, Label, Selection};
use cuhost_report::{Finding, Table};
use wasmtime::component::{Resource, TypedFunc};

use crate::draft::Draft;
use crate::failure::ERROR_CHARS;
use crate::link::BatchHandle;
use crate::post::{self, Outbox, Posting};
use crate::requests::{self, RequestList};
use crate::sandbox::{Returned, Sandbox};
use crate::state::{Phase, State};
use crate::{Compiled, Limits, Manifest, OutputFolder, RunLink, Secret, Wants};

/// What the user gives one plugin.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub options: Vec<(String, String)>,
    pub dirs: Vec<DirGrant>,
    /// The environment variables that it may read.
    pub env: Vec<String>,
    /// Whether it may steer a live run.
    pub allow_control: bool,
    /// The address that it may post to. `${NAME}` stands for an environment variable.
    pub post_url: Option<Secret>,
    /// What the host adds to its posts, each as `NAME: VALUE`, where `${NAME}` works too.
    pub post_headers: Vec<Secret>,
    /// It is being tested or inspected, so it needs no grant to control or post. Nothing is sent:
    /// its posts go to the output file `posted.txt`. A live run grants it no control.
    pub rehearsal: bool,
    /// Where relative paths start; empty for the current folder.
    pub folder: PathBuf,
    /// The options come from a file that the user didn't name, so they may not name files.
    pub untrusted: bool,
    /// The report will be an HTML page, so the option `for_page` is on, if the plugin has one.
    pub for_page: bool,
}

impl Settings {
    /// Tells the user where a grant goes: as `flag` on the command line, or as `key` in a configuration.
    pub(crate) fn how_to_grant(&self, flag: &str, key: &str) -> String {
        if self.untrusted {
            format!(
                "a cuhost.toml that was only found grants nothing, so name it with --config and give \
                 the plugin {key} there, or use --plugin with {flag}"
            )
        } else {
            format!("add {flag} after its --plugin")
        }
    }
}

#[derive(Clone, Debug)]
pub struct DirGrant {
    pub path: PathBuf,
    pub writable: bool,
}

type BatchCall = TypedFunc<(Resource<BatchHandle>,), Returned>;

/// What a plugin made of a batch, for the plugins after it.
pub(crate) struct Answer {
    pub labels: Vec<Label>,
    /// What a filter keeps.
    pub selection: Option<Selection>,
}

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
        let state = State::new(compiled, label, settings, output)?;
        let mut sandbox = Sandbox::new(compiled, state);
        let instance = sandbox.enter(|store| compiled.ready.instantiate(store))?;

        let version = &compiled.interface_version;
        let lifecycle = format!("cuhost:plugin/lifecycle@{version}");
        let describe: TypedFunc<(), ()> = sandbox.export(instance, &lifecycle, "describe")?;
        sandbox.enter(|store| describe.call(store, ()))?;
        if let Some(error) = &sandbox.state().load_error {
            return Err(anyhow!("{error:.ERROR_CHARS$}"));
        }

        let mut select = None;
        if sandbox.state().manifest.filter {
            let filter = format!("cuhost:plugin/filter@{version}");
            select = Some(sandbox.export(instance, &filter, "select")?);
        }
        Ok(Plugin {
            settings: settings.clone(),
            imported_columns: compiled.imported_columns().collect(),
            start: sandbox.export(instance, &lifecycle, "start")?,
            on_batch: sandbox.export(instance, &lifecycle, "on-batch")?,
            select,
            finish: sandbox.export(instance, &lifecycle, "finish")?,
            report: sandbox.export(instance, &lifecycle, "report")?,
            sandbox,
        })
    }

    /// Call this before [`Self::start`], with the started plugins that come before it.
    pub fn join(&mut self, run: Arc<RunLink>, earlier: &[Plugin]) {
        let state = self.sandbox.state_mut();
        state.requests.run = run;
        let labels = earlier.iter().flat_map(|plugin| &plugin.manifest().labels);
        state.earlier_labels = labels.cloned().collect();
    }

    /// Checks the plugin's grants, gives it its options, and lets it subscribe.
    pub fn start(&mut self) -> Result<()> {
        self.check_control()?;
        let state = self.sandbox.state_mut();
        state.posting = Posting::open(&state.manifest, &self.settings)?;
        state.options = state.manifest.resolve(&self.settings)?;
        state.phase = Phase::Start;
        self.sandbox.call(&self.start, ())?;
        self.sandbox.state_mut().phase = Phase::Run;

        let Manifest { name, version, .. } = self.manifest();
        tracing::debug!(name, version, wants = ?self.wants().all, "started a plugin");
        for label in &self.manifest().labels {
            let kind = label.kind.name();
            ensure!(
                self.wants().has(label.kind),
                "it gives `{kind}` rows the label `{}`, but did not subscribe to `{kind}`",
                label.name
            );
        }
        Ok(())
    }

    fn check_control(&self) -> Result<()> {
        let state = self.sandbox.state();
        let is_harmless = self.settings.rehearsal && state.requests.run.controller.is_none();
        if let Some(purpose) = &state.manifest.control
            && !self.settings.allow_control
            && !is_harmless
        {
            let remedy = self
                .settings
                .how_to_grant("--allow-control", "allow_control = true");
            bail!("it needs control of the run ({purpose:.200}): {remedy}");
        }
        Ok(())
    }

    pub fn manifest(&self) -> &Manifest {
        &self.sandbox.state().manifest
    }

    pub fn wants(&self) -> &Wants {
        &self.sandbox.state().wants
    }

    /// The columns that it may read.
    pub(crate) fn columns(&self) -> impl Iterator<Item = ColumnId> {
        let wants = self.wants();
        let readable = wants.all.with_probes_on();
        self.imported_columns
            .iter()
            .copied()
            .filter(move |&column| readable.has(column.kind) && wants.may_read(column))
    }

    /// The columns that its report may rest on. A plugin that can read any column, as one in Python
    /// can, shows which it needs only by reading them.
    pub(crate) fn columns_used(&self) -> BTreeSet<ColumnId> {
        let can_read_any = self.imported_columns.len() >= ColumnId::all().count();
        if can_read_any {
            return self.sandbox.state().columns_read.iter().copied().collect();
        }
        self.columns().collect()
    }

    pub(crate) fn limits(&self) -> &Limits {
        &self.sandbox.limits
    }

    pub(crate) fn feed(&mut self, batch: Batch) -> Result<Answer> {
        let loan = || (Resource::new_borrow(0),);
        let state = self.sandbox.state_mut();
        state.requests.watermark = batch.watermark;
        state.batch = Some(batch);
        self.sandbox.call(&self.on_batch, loan())?;
        if let Some(select) = &self.select {
            self.sandbox.state_mut().selection = Some(Selection::default());
            self.sandbox.call(select, loan())?;
        }
        let state = self.sandbox.state_mut();
        state.batch = None;
        Ok(Answer {
            labels: std::mem::take(&mut state.given_labels),
            selection: state.selection.take(),
        })
    }

    pub(crate) fn finish(&mut self) -> Result<()> {
        self.sandbox.call(&self.finish, ())
    }

    pub(crate) fn report(&mut self) -> Result<(Vec<Table>, Vec<Finding>)> {
        let mut empty = Draft::new(self.limits().max_report);
        if self.manifest().control.is_some() {
            empty.reserve_table(requests::TABLE);
        }
        if !self.manifest().posts.is_empty() {
            empty.reserve_table(post::TABLE);
        }
        self.sandbox.state_mut().draft = Some(empty);
        self.sandbox.call(&self.report, ())?;
        let draft = self.sandbox.state_mut().draft.take();
        let finished = draft.expect("it was just set").finish();
        finished.map_err(|error| anyhow!("{error:.ERROR_CHARS$}"))
    }

    /// `None` for a plugin without control.
    pub(crate) fn requests(&self) -> Option<&RequestList> {
        let state = self.sandbox.state();
        state
            .manifest
            .control
            .as_ref()
            .map(|_| &state.requests.list)
    }

    pub(crate) fn outbox(&self) -> Option<&Outbox> {
        match &self.sandbox.state().posting {
            Some(Posting::Sent(outbox)) => Some(outbox),
            Some(Posting::Rehearsed) | None => None,
        }
    }

    /// What the user should know of the mistakes for which it was not stopped.
    pub(crate) fn notes(&self) -> Vec<String> {
        let State {
            manifest, forgiven, ..
        } = self.sandbox.state();
        let note = |deed| format!("the plugin {} {deed}", manifest.name);
        forgiven.iter().map(note).collect()
    }

    /// The files that it has written so far.
    pub fn files(&self) -> Vec<PathBuf> {
        self.sandbox.state().files.paths()
    }

    pub(crate) fn memory_bytes(&self) -> u64 {
        self.sandbox.state().memory.spent()
    }

    /// The time spent in its calls.
    pub(crate) fn busy(&self) -> Duration {
        self.sandbox.busy
    }
}
