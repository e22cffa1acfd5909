//! The first frame: the run, and the names and types of the kinds and columns that the file numbers.

use std::io;

use cuhost_events::{ColumnId, KindId, RunHeader};
use serde::{Deserialize, Serialize};

use super::block::{Packer, Unpacker};
use super::varint::{self, Input};
use super::{MAX_HEADER_BYTES, Malformed, Parsed};

#[derive(Serialize, Deserialize)]
struct Header {
    run: RunHeader,
    kinds: Vec<KindEntry>,
}

#[derive(Serialize, Deserialize)]
struct KindEntry {
    name: String,
    /// Names with their types.
    columns: Vec<(String, String)>,
}

/// A kind of the file, as this build knows it. A column whose name or type is unknown is `None`.
pub struct KnownKind {
    pub kind: KindId,
    pub columns: Vec<Option<ColumnId>>,
}

pub fn put(out: &mut Vec<u8>, packer: &mut Packer, run: &RunHeader) -> io::Result<()> {
    let entry = |kind: KindId| KindEntry {
        name: kind.name().into(),
        columns: kind
            .schema()
            .columns
            .iter()
            .map(|column| (column.name.into(), column.ty.to_string()))
            .collect(),
    };
    let json = serde_json::to_vec(&Header {
        run: run.clone(),
        kinds: KindId::all().map(entry).collect(),
    })?;
    varint::put_size(out, json.len());
    packer.put(out, &json)
}

pub fn get(
    mut input: Input,
    unpacker: &mut Unpacker,
) -> Parsed<(RunHeader, Vec<Option<KnownKind>>)> {
    let length = input.size(MAX_HEADER_BYTES)?;
    let json = unpacker.get(&mut input, length)?;
    let header: Header = serde_json::from_slice(json)
        .map_err(|_| Malformed("the header is not the JSON expected"))?;
    Ok((header.run, header.kinds.iter().map(recognize).collect()))
}

fn recognize(entry: &KindEntry) -> Option<KnownKind> {
    let kind = KindId::named(&entry.name)?;
    let column = |(name, ty): &(String, String)| {
        kind.column(name)
            .filter(|id| id.schema().ty.to_string() == *ty)
    };
    Some(KnownKind {
        kind,
        columns: entry.columns.iter().map(column).collect(),
    })
}
