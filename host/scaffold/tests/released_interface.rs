//! The WIT only grows. Each release's frozen `core.wasm` carries the whole world that it was built
//! against, and today's WIT is compared with that.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use wit_parser::{Function, Handle, Resolve, Type, TypeDefKind, WorldId, WorldItem};

/// The signatures of a world's functions, by names such as `import output.log`.
type Functions = BTreeMap<String, String>;

const NO_BREAKS: [&str; 0] = [];

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Spells a type out in full, so that types from two `Resolve`s can be compared as text.
fn spell(resolve: &Resolve, ty: &Type) -> String {
    let Type::Id(id) = ty else {
        return format!("{ty:?}");
    };
    let inner = |ty: &Type| spell(resolve, ty);
    let definition = &resolve.types[*id];
    let shape = match &definition.kind {
        TypeDefKind::Type(ty) => inner(ty),
        TypeDefKind::List(ty) => format!("list<{}>", inner(ty)),
        TypeDefKind::Option(ty) => format!("option<{}>", inner(ty)),
        TypeDefKind::Tuple(tuple) => {
            let members: Vec<_> = tuple.types.iter().map(inner).collect();
            format!("tuple{members:?}")
        }
        TypeDefKind::Result(result) => {
            let ok = result.ok.as_ref().map(inner);
            let error = result.err.as_ref().map(inner);
            format!("result<{ok:?}, {error:?}>")
        }
        TypeDefKind::Handle(Handle::Borrow(id)) => format!("borrow<{}>", inner(&Type::Id(*id))),
        TypeDefKind::Resource => "resource".into(),
        other => panic!(
            "the WIT cannot use a {}: see docs/internals/growing-the-wit.md",
            other.as_str()
        ),
    };
    match &definition.name {
        Some(name) => format!("{name} {shape}"),
        None => shape,
    }
}

fn signature(resolve: &Resolve, function: &Function) -> String {
    let mut parameters = Vec::new();
    for parameter in &function.params {
        parameters.push((&parameter.name, spell(resolve, &parameter.ty)));
    }
    let result = function.result.map(|ty| spell(resolve, &ty));
    format!("{parameters:?} -> {result:?}")
}

fn functions_of(resolve: &Resolve, world: WorldId) -> Functions {
    let world = &resolve.worlds[world];
    let mut functions = Functions::new();
    for (direction, items) in [("import", &world.imports), ("export", &world.exports)] {
        for item in items.values() {
            let WorldItem::Interface { id, .. } = item else {
                continue;
            };
            let interface = &resolve.interfaces[*id];
            let interface_name = interface.name.as_deref().unwrap();
            for (name, function) in &interface.functions {
                let full_name = format!("{direction} {interface_name}.{name}");
                functions.insert(full_name, signature(resolve, function));
            }
        }
    }
    functions
}

/// The text of today's WIT, as one file.
fn present_wit() -> String {
    let read = |name: &str| fs::read_to_string(repository().join("wit").join(name)).unwrap();
    read("plugin.wit") + &read("events.wit")
}

fn functions_in_wit(text: &str) -> Functions {
    let mut resolve = Resolve::default();
    let package = resolve.push_str("all.wit", text).unwrap();
    let world = resolve.select_world(&[package], Some("filter-plugin"));
    functions_of(&resolve, world.unwrap())
}

/// The functions of each release, whose folder in `tests/compat` is named by its version.
fn releases() -> Vec<Functions> {
    let mut releases = Vec::new();
    for entry in fs::read_dir(repository().join("tests/compat")).unwrap() {
        let entry = entry.unwrap();
        let name = entry.file_name().into_string().unwrap();
        if name.starts_with(|letter: char| letter.is_ascii_digit()) {
            let module = fs::read(entry.path().join("rust/core.wasm")).unwrap();
            let (_, bindgen) = wit_component::metadata::decode(&module).unwrap();
            releases.push(functions_of(&bindgen.resolve, bindgen.world));
        }
    }
    releases
}

/// The part of a function's name before the dot, such as `export lifecycle`.
fn interface_of(name: &str) -> &str {
    name.split_once('.').unwrap().0
}

/// Says how `present` would break a plugin that was built against `released`.
fn breaks(released: &Functions, present: &Functions) -> Vec<String> {
    let mut breaks = Vec::new();
    for (name, signature) in released {
        if present.get(name) != Some(signature) {
            breaks.push(format!("{name} has changed or gone"));
        }
    }
    // The host can probe for a new interface, but it needs the whole of one that a plugin exports.
    for name in present.keys() {
        if name.starts_with("export") && !released.contains_key(name) {
            let interface = interface_of(name);
            if released.keys().any(|old| interface_of(old) == interface) {
                breaks.push(format!("{name} is newly required"));
            }
        }
    }
    breaks
}

#[test]
fn released_functions_never_change_or_vanish() {
    let present = functions_in_wit(&present_wit());
    let releases = releases();
    assert!(!releases.is_empty());
    for released in releases {
        assert!(released.len() > 500);
        assert_eq!(breaks(&released, &present), NO_BREAKS);
    }
}

#[test]
fn the_check_sees_each_sort_of_break() {
    let wit = present_wit();
    let before = functions_in_wit(&wit);
    let breaks_after = |from: &str, to: &str| {
        let after = functions_in_wit(&wit.replace(from, to));
        breaks(&before, &after)
    };

    let changed = ["import report.push-signed has changed or gone"];
    assert_eq!(breaks_after("value: s64", "value: s32"), changed);
    assert_eq!(breaks_after("push-signed", "push-negative"), changed);

    let new_export = breaks_after("describe: func();", "describe: func(); reset: func();");
    assert_eq!(new_export, ["export lifecycle.reset is newly required"]);

    let new_import = breaks_after(
        "push-null: func();",
        "push-null: func(); push-true: func();",
    );
    assert_eq!(new_import, NO_BREAKS);
}
