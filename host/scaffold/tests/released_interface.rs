//! The WIT only grows. Each release's frozen `core.wasm` carries the whole world that it was built against.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use wit_parser::{Handle, Resolve, Type, TypeDefKind, WorldId, WorldItem};

/// Signatures by name, such as `import output.log`.
type Functions = BTreeMap<String, String>;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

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
        TypeDefKind::Tuple(tuple) => format!(
            "tuple{:?}",
            tuple.types.iter().map(inner).collect::<Vec<_>>()
        ),
        TypeDefKind::Result(result) => format!(
            "result{:?}",
            [result.ok, result.err].map(|ty| ty.as_ref().map(inner))
        ),
        TypeDefKind::Handle(Handle::Borrow(id)) => format!("borrow<{}>", inner(&Type::Id(*id))),
        TypeDefKind::Resource => "resource".into(),
        other => panic!(
            "the WIT cannot use a {}: see docs/internals/growing-the-wit.md",
            other.as_str()
        ),
    };
    format!("{} {shape}", definition.name.as_deref().unwrap_or(""))
        .trim()
        .into()
}

fn functions(resolve: &Resolve, world: WorldId) -> Functions {
    let world = &resolve.worlds[world];
    let mut functions = Functions::new();
    for (direction, items) in [("import", &world.imports), ("export", &world.exports)] {
        for item in items.values() {
            let WorldItem::Interface { id, .. } = item else {
                continue;
            };
            let interface = &resolve.interfaces[*id];
            for (name, function) in &interface.functions {
                let parameters: Vec<_> = function
                    .params
                    .iter()
                    .map(|p| (&p.name, spell(resolve, &p.ty)))
                    .collect();
                let signature = format!(
                    "{parameters:?} -> {:?}",
                    function.result.map(|ty| spell(resolve, &ty))
                );
                functions.insert(
                    format!("{direction} {}.{name}", interface.name.as_deref().unwrap()),
                    signature,
                );
            }
        }
    }
    functions
}

/// The present WIT's functions, after `edit` has been through its text.
fn present(edit: impl Fn(String) -> String) -> Functions {
    let text = ["plugin.wit", "events.wit"]
        .map(|name| fs::read_to_string(root().join("wit").join(name)).unwrap());
    let mut resolve = Resolve::default();
    let package = resolve.push_str("all.wit", &edit(text.concat())).unwrap();
    functions(
        &resolve,
        resolve
            .select_world(&[package], Some("filter-plugin"))
            .unwrap(),
    )
}

fn releases() -> Vec<Functions> {
    let folders = fs::read_dir(root().join("tests/compat"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let release = |folder: PathBuf| {
        let (_, bindgen) =
            wit_component::metadata::decode(&fs::read(folder.join("rust/core.wasm")).unwrap())
                .unwrap();
        functions(&bindgen.resolve, bindgen.world)
    };
    folders.filter(|path| path.is_dir()).map(release).collect()
}

fn breaks(released: &Functions, present: &Functions) -> Vec<String> {
    let interface = |name: &str| name.split('.').next().map(String::from);
    let is_required = |name: &str| {
        name.starts_with("export") && released.keys().any(|old| interface(old) == interface(name))
    };
    let changed = released
        .iter()
        .filter(|(name, signature)| present.get(*name) != Some(signature));
    let added = present
        .keys()
        .filter(|name| !released.contains_key(*name) && is_required(name));
    let changed = changed.map(|(name, _)| format!("{name} has changed or gone"));
    changed
        .chain(added.map(|name| format!("{name} is newly required")))
        .collect()
}

#[test]
fn released_functions_never_change_or_vanish() {
    let releases = releases();
    assert!(
        releases
            .iter()
            .map(Functions::len)
            .min()
            .is_some_and(|fewest| fewest > 500)
    );
    for released in releases {
        assert_eq!(breaks(&released, &present(|text| text)), [""; 0]);
    }
}

#[test]
fn the_check_sees_each_sort_of_break() {
    let before = present(|text| text);
    let after = |from: &str, to: &str| breaks(&before, &present(|text| text.replace(from, to)));
    let changed = ["import report.push-signed has changed or gone"];
    assert_eq!(after("value: s64", "value: s32"), changed);
    assert_eq!(after("push-signed", "push-negative"), changed);
    assert_eq!(
        after("describe: func();", "describe: func(); reset: func();"),
        ["export lifecycle.reset is newly required"]
    );
    assert_eq!(
        after(
            "push-null: func();",
            "push-null: func(); push-true: func();"
        ),
        [""; 0]
    );
}
