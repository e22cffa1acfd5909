//! The `manifest` and `setup` interfaces.

use cuhost_events::KindId;
use wasmtime::{Result, ensure, format_err};

use super::{Interface, functions};
use crate::state::{Phase, State};
use crate::{INTERFACE_VERSION, OptionDeclaration};

impl State {
    /// Checks that the plugin may still declare things, and counts their size.
    fn declare<'a>(
        &mut self,
        last: Phase,
        texts: impl IntoIterator<Item = &'a String>,
    ) -> Result<()> {
        ensure!(
            self.phase <= last,
            "it described itself or subscribed too late: see wit/plugin.wit"
        );
        self.declarations.spend(
            texts
                .into_iter()
                .map(|text| text.len() + size_of::<String>())
                .sum(),
        )
    }

    fn declare_option(
        &mut self,
        name: String,
        help: String,
        default: Option<String>,
        file: bool,
    ) -> Result<()> {
        self.declare(Phase::Describe, [&name, &help].into_iter().chain(&default))?;
        self.manifest.options.push(OptionDeclaration {
            name,
            help,
            default,
            file,
        });
        Ok(())
    }
}

pub(super) fn define_manifest(interface: &mut Interface) -> Result<()> {
    functions! { interface;
        "identify" |state, name: String, version: String, about: String| {
            state.declare(Phase::Describe, [&name, &version, &about])?;
            let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
            ensure!(plain && (1..=64).contains(&name.len()), "its name must be 1 to 64 letters, digits, `_` or `-`");
            state.log.rename(&name);
            (state.manifest.name, state.manifest.version, state.manifest.about) = (name, version, about);
            Ok(())
        };
        "need-interface" |state, version: String| {
            state.declare(Phase::Describe, [&version])?;
            let numbers = |version: &str| version.split('.').map(str::parse).collect::<Result<Vec<u32>, _>>();
            let needed = numbers(&version).map_err(|_| format_err!("`{version}` is not an interface version"))?;
            ensure!(
                needed <= numbers(INTERFACE_VERSION)?,
                "it needs interface {version}, and this cuhost has {INTERFACE_VERSION}: upgrade cuhost"
            );
            state.manifest.needs_interface = Some(version);
            Ok(())
        };
        "declare-option" |state, name: String, help: String, default: Option<String>| state.declare_option(name, help, default, false);
        "declare-file-option" |state, name: String, help: String| state.declare_option(name, help, None, true);
        "declare-filter" |state| {
            state.declare(Phase::Describe, [])?;
            state.manifest.filter = true;
            Ok(())
        };
    }
}

pub(super) fn define_setup(interface: &mut Interface) -> Result<()> {
    functions! { interface;
        "option-values" |state, name: String| Ok((state.options.get(&name).cloned().unwrap_or_default(),));
        "subscribe" |state, name: String, functions: Vec<String>, required: bool| {
            state.declare(Phase::Start, functions.iter().chain([&name]))?;
            let Some(kind) = KindId::named(&name) else {
                ensure!(!required, "it needs `{name}` events, which this cuhost doesn't have: check the name, or upgrade");
                return Ok(());
            };
            state.wants.all.add(kind, &functions);
            if required {
                state.wants.required.add(kind, &functions);
            }
            Ok(())
        };
        "limit-columns" |state, kind: String, columns: Vec<String>| {
            state.declare(Phase::Start, columns.iter().chain([&kind]))?;
            if let Some(kind) = KindId::named(&kind) {
                state.wants.columns.entry(kind).or_default().extend(columns.iter().filter_map(|name| kind.column(name)));
            }
            Ok(())
        };
        "subscribe-metrics" |state, metrics: Vec<String>, interval_ns: u64| {
            state.declare(Phase::Start, &metrics)?;
            state.wants.all.add_metrics(metrics.clone(), interval_ns);
            state.wants.required.add_metrics(metrics, interval_ns);
            Ok(())
        };
    }
}
