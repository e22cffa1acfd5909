//! The host's schema: `host/events/src/generated.rs`.

use heck::ToShoutySnakeCase;

use crate::MARK;
use crate::schema::{Schema, Type};

pub fn schema(schema: &Schema) -> String {
    let mut out = format!(
        "// {MARK}\n\nuse crate::{{Collected, Column, ColumnType, Enumeration, Kind, Role}};\n\n"
    );
    out += &format!(
        "pub(crate) const KIND_COUNT: usize = {};\n\n",
        schema.kinds.len()
    );

    out += "pub(crate) static KINDS: [Kind; KIND_COUNT] = [\n";
    for kind in &schema.kinds {
        out += &format!(
            "    Kind {{ name: {:?}, role: Role::{:?}, collected: Collected::{:?}, by_function: {}, key: &{:?}, cupti: &{:?}, columns: &[\n",
            kind.name, kind.role, kind.collected, kind.by_function, kind.key, kind.cupti
        );
        for column in &kind.columns {
            let (name, ty, optional, cupti) = (
                &column.name,
                column_type(&column.ty),
                column.optional,
                &column.cupti,
            );
            out += &format!(
                "        Column {{ name: {name:?}, ty: ColumnType::{ty}, optional: {optional}, cupti: {cupti:?} }},\n"
            );
        }
        out += "    ] },\n";
    }

    out += "];\n\npub(crate) static ENUMERATIONS: &[Enumeration] = &[\n";
    for enumeration in &schema.enums {
        let values: Vec<_> = enumeration
            .values
            .iter()
            .map(|(name, value)| (value, name))
            .collect();
        out += &format!(
            "    Enumeration {{ name: {:?}, values: &{values:?} }},\n",
            enumeration.name
        );
    }

    out += "];\n\n/// A module for each kind, with a constant for each column.\npub mod kinds {\n";
    for (number, kind) in schema.kinds.iter().enumerate() {
        out += &format!(
            "    pub mod {} {{\n        pub const KIND: crate::KindId = crate::KindId({number});\n",
            kind.name
        );
        for (index, column) in kind.columns.iter().enumerate() {
            let (name, scalar) = (column.name.to_shouty_snake_case(), column.ty.scalar());
            out += &format!(
                "        pub const {name}: crate::Col<{scalar}> = crate::Col::new(KIND, {index});\n"
            );
        }
        out += "    }\n";
    }

    out += "}\n\n/// A module for each enumeration, with a constant for each value.\npub mod enums {\n";
    for enumeration in &schema.enums {
        out += &format!("    pub mod {} {{\n", heck::AsSnakeCase(&enumeration.name));
        for (name, value) in &enumeration.values {
            out += &format!(
                "        pub const {}: u32 = {value};\n",
                name.to_shouty_snake_case()
            );
        }
        out += "    }\n";
    }
    out + "}\n"
}

fn column_type(ty: &Type) -> String {
    match ty {
        Type::Bool => "Bool".into(),
        Type::U32 | Type::U64 | Type::I64 | Type::F64 => ty.scalar().to_uppercase(),
        Type::Timestamp => "Timestamp".into(),
        Type::String => "String".into(),
        Type::Id(entity) => format!("Id({entity:?})"),
        Type::Row(kind) => format!("Row(kinds::{kind}::KIND)"),
        Type::Enum(name) => format!("Enum({name:?})"),
    }
}
