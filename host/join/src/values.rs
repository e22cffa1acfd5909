//! The child tables of typed values, which live runs and importers both fill.

use cuhost_events::kinds::{api_parameter, mark_field, outside_range_field, range_field};
use cuhost_events::{Col, KindId, StringId};

/// The columns that the schema's `value` group gives a kind.
pub struct ValueColumns {
    pub kind: KindId,
    pub parent: Col<u32>,
    pub name: Col<StringId>,
    pub value_type: Col<u32>,
    pub integer: Col<u64>,
    pub real: Col<f64>,
    pub text: Col<StringId>,
}

macro_rules! value_columns {
    ($kind:ident) => {
        ValueColumns {
            kind: $kind::KIND,
            parent: $kind::PARENT,
            name: $kind::NAME,
            value_type: $kind::VALUE_TYPE,
            integer: $kind::INTEGER,
            real: $kind::REAL,
            text: $kind::TEXT,
        }
    };
}

impl ValueColumns {
    pub const RANGE_FIELDS: Self = value_columns!(range_field);
    pub const OUTSIDE_RANGE_FIELDS: Self = value_columns!(outside_range_field);
    pub const MARK_FIELDS: Self = value_columns!(mark_field);
    pub const PARAMETERS: Self = value_columns!(api_parameter);
}
