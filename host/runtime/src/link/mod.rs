//! Defines what a plugin imports. Linking follows the plugin's own imports, so that a newer one still loads.

mod events;
mod report;
mod setup;
pub(crate) mod wasi;

use wasmtime::component::types::ComponentItem;
use wasmtime::component::{Component, InstancePre, Linker, LinkerInstance, ResourceType};
use wasmtime::error::Context;
use wasmtime::{Engine, Result, bail};

pub(crate) use events::{BatchHandle, columns_read_by};

use crate::INTERFACE_VERSION;
use crate::state::State;

type Interface<'a> = LinkerInstance<'a, State>;

/// An interface that a plugin imports.
#[derive(Clone, Debug)]
pub struct Import {
    pub interface: String,
    pub functions: Vec<String>,
}

/// Stands for a resource of a newer interface, which this host never hands out.
struct NewerResource;

pub(crate) fn link(
    engine: &Engine,
    component: &Component,
) -> Result<(InstancePre<State>, Vec<Import>)> {
    let mut linker = Linker::new(engine);
    linker.allow_shadowing(true);
    let component_type = component.component_type();
    if component_type
        .imports(engine)
        .any(|(name, _)| name.starts_with("wasi:"))
    {
        wasmtime_wasi::p2::add_to_linker_sync(&mut linker)?;
    }
    let mut imports = Vec::new();
    for (name, import) in component_type.imports(engine) {
        let ComponentItem::ComponentInstance(instance) = import.ty else {
            continue;
        };
        let items: Vec<_> = instance
            .exports(engine)
            .map(|(name, item)| (name, item.ty))
            .collect();
        match name
            .split_once('@')
            .map_or(name, |(unversioned, _)| unversioned)
        {
            "wasi:clocks/monotonic-clock" => wasi::define_clock(&mut linker.instance(name)?)?,
            ours if ours.starts_with("cuhost:") => {
                define(&mut linker.instance(name)?, ours, &items)?
            }
            _ => {}
        }
        let functions = items
            .iter()
            .filter(|(_, item)| matches!(item, ComponentItem::ComponentFunc(_)));
        imports.push(Import {
            interface: name.into(),
            functions: functions.map(|(name, _)| name.to_string()).collect(),
        });
    }
    Ok((
        linker
            .instantiate_pre(component)
            .context("it imports something that cuhost does not provide")?,
        imports,
    ))
}

fn define(
    interface: &mut Interface,
    interface_name: &str,
    items: &[(&str, ComponentItem)],
) -> Result<()> {
    for (name, item) in items {
        match item {
            ComponentItem::Resource(_) if *name == "batch" => {
                interface.resource(name, ResourceType::host::<BatchHandle>(), |_, _| Ok(()))?;
            }
            ComponentItem::Resource(_) => {
                interface.resource(name, ResourceType::host::<NewerResource>(), |_, _| Ok(()))?
            }
            ComponentItem::ComponentFunc(_) => {
                let missing = format!(
                    "it called `{name}`, which interface {INTERFACE_VERSION} lacks: upgrade cuhost"
                );
                interface.func_new(name, move |_, _, _, _| bail!("{missing}"))?;
                if let Some(column) =
                    events::column_of(name).filter(|_| interface_name == "cuhost:plugin/events")
                {
                    events::define_column(interface, name, column)?;
                }
            }
            _ => {}
        }
    }
    match interface_name {
        "cuhost:plugin/events" => events::define_batch(interface),
        "cuhost:plugin/schema" => events::define_schema(interface),
        "cuhost:plugin/manifest" => setup::define_manifest(interface),
        "cuhost:plugin/setup" => setup::define_setup(interface),
        "cuhost:plugin/output" => report::define_output(interface),
        "cuhost:plugin/report" => report::define_report(interface),
        _ => Ok(()),
    }
}

/// Defines functions as `"name" |state, argument: Type| result;`, where `result` may fail.
macro_rules! functions {
    ($interface:ident; $($name:literal |$state:pat_param $(, $argument:tt: $ty:ty)*| $body:expr;)*) => {{
        $($interface.func_wrap($name, |mut store, ($($argument,)*): ($($ty,)*)| {
            let $state: &mut crate::state::State = store.data_mut();
            $body
        })?;)*
        Ok(())
    }};
}
use functions;
