//! From the bytes of a `.wasm` file to a component that is ready to instantiate.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use cuhost_events::ColumnId;
use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER,
};
use wasmtime::component::{Component, InstancePre};
use wasmtime::{Config, Engine};

use crate::cache::Cache;
use crate::link::{self, Import};
use crate::state::State;
use crate::{INTERFACE_VERSION, Limits};

/// How often running plugins check their deadline.
pub(crate) const TICK: Duration = Duration::from_millis(50);

/// How deep a plugin's calls may go.
pub(crate) const WASM_STACK_BYTES: usize = 1 << 20;

pub struct Runtime {
    engine: Engine,
    cache: Option<Cache>,
    limits: Limits,
}

#[derive(Clone)]
pub struct Compiled {
    pub(crate) ready: InstancePre<State>,
    pub(crate) limits: Limits,
    /// The version of the interface that it was built against.
    pub interface_version: String,
    pub imports: Vec<Import>,
}

impl Runtime {
    /// Compiled plugins are kept in `cache_folder`, where that can be written.
    pub fn new(limits: Limits, cache_folder: Option<PathBuf>) -> Result<Runtime> {
        let mut config = Config::new();
        config
            .epoch_interruption(true)
            .max_wasm_stack(WASM_STACK_BYTES);
        let engine = Engine::new(&config).map_err(|error| anyhow!("{error:#}"))?;
        let ticking = engine.weak();
        std::thread::Builder::new()
            .name("epoch".into())
            .spawn(move || {
                while let Some(()) = ticking.upgrade().map(|engine| engine.increment_epoch()) {
                    std::thread::sleep(TICK);
                }
            })?;
        let cache = cache_folder.and_then(|folder| match Cache::open(folder.clone()) {
            Err(error) if error.kind() == ErrorKind::Other => {
                eprintln!(
                    "cuhost: not using the compile cache {}: {error}",
                    folder.display()
                );
                None
            }
            opened => opened.ok(),
        });
        Ok(Runtime {
            engine,
            cache,
            limits,
        })
    }

    /// Compiles a component or a core module. What `on_compile` returns lives while the compiler runs.
    pub fn compile<Progress>(
        &self,
        wasm: &[u8],
        on_compile: impl FnOnce() -> Progress,
    ) -> Result<Compiled> {
        let limit = self.limits.max_plugin_size;
        ensure!(
            wasm.len() as u64 <= limit.as_u64(),
            "it is larger than {limit} (--max-plugin-size)"
        );
        ensure!(
            wasm.starts_with(b"\0asm"),
            "it is not a WebAssembly file; `cuhost plugin build` makes one"
        );
        let entry = self
            .cache
            .as_ref()
            .map(|cache| cache.entry(&self.engine, wasm));
        let component = match entry.as_ref().and_then(|entry| entry.load(&self.engine)) {
            Some(component) => component,
            None => {
                let _progress = on_compile();
                let component = self.compile_anew(wasm)?;
                if let (Some(entry), Ok(code)) = (entry, component.serialize()) {
                    // A cache that can't be written costs only time.
                    let _ = entry.store(&code);
                }
                component
            }
        };
        let interface_version = self.interface_version(&component)?;
        let (ready, imports) =
            link::link(&self.engine, &component).map_err(|error| anyhow!("{error:#}"))?;
        Ok(Compiled {
            ready,
            limits: self.limits.clone(),
            interface_version,
            imports,
        })
    }

    fn compile_anew(&self, wasm: &[u8]) -> Result<Component> {
        let component = if wasmparser::Parser::is_core_wasm(wasm) {
            // The encoder panics on a module that is cut short.
            wasmparser::validate(wasm).context("it is not valid WebAssembly")?;
            Component::new(
                &self.engine,
                into_component(wasm).context("it is WebAssembly, but not a cuhost plugin")?,
            )
        } else {
            Component::new(&self.engine, wasm)
        };
        component.map_err(|error| anyhow!("it is not valid WebAssembly: {error:#}"))
    }

    fn interface_version(&self, component: &Component) -> Result<String> {
        let component = component.component_type();
        let version = component
            .exports(&self.engine)
            .find_map(|(name, _)| name.strip_prefix("cuhost:plugin/lifecycle@"));
        let version = version.context(
            "it is WebAssembly, but not a cuhost plugin: it exports no cuhost:plugin/lifecycle",
        )?;
        ensure!(
            version.starts_with("0.1."),
            "it was built for interface {version}, and this cuhost has {INTERFACE_VERSION}: upgrade cuhost"
        );
        Ok(version.into())
    }
}

fn into_component(module: &[u8]) -> Result<Vec<u8>> {
    wit_component::ComponentEncoder::default()
        .validate(true)
        .module(module)?
        .adapter(
            WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME,
            WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER,
        )?
        .encode()
}

impl Compiled {
    /// The columns that the plugin can read: it can call only the functions that it imports.
    pub(crate) fn imported_columns(&self) -> impl Iterator<Item = ColumnId> {
        self.imports
            .iter()
            .flat_map(|import| &import.functions)
            .flat_map(|function| link::columns_read_by(function))
    }
}
