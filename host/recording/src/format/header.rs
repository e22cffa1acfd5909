//! The first frame: the run, and the names and types of the kinds and columns that the file numbers.

use std::io;

use cuhost_events::{ColumnId, KindId, RunHeader};
use serde::{Deserialize, Serialize};

use super::block::{Packer, Unpacker};
use super::varint::{self, Input};
use super::{MAX_HEADER_BYTES, Malformed, Parsed};

#[derive(Serialize, Deserialize)]
struct HeaderJson {
    run: RunHeader,
    kinds: Vec<KindJson>,
}

#[derive(Serialize, Deserialize)]
struct KindJson {
    name: String,
    /// Names with their types.
    columns: Vec<(String, String)>,
}

pub struct Header {
    pub run: RunHeader,
    /// The file's kinds, by their numbers in it. One that this build lacks is `None`.
    pub kinds: Vec<Option<KnownKind>>,
}

/// A kind of the file, as this build knows it.
pub struct KnownKind {
    pub kind: KindId,
    /// Its columns, by their numbers in the file. One whose name or type is unknown is `None`.
    pub columns: Vec<Option<ColumnId>>,
}

pub fn put(out: &mut Vec<u8>, packer: &mut Packer, run: &RunHeader) -> io::Result<()> {
    let header = HeaderJson {
        run: run.clone(),
        kinds: KindId::all().map(describe).collect(),
    };
    let json = serde_json::to_vec(&header)?;
    varint::put_size(out, json.len());
    packer.put(out, &json)
}

fn describe(kind: KindId) -> KindJson {
    let mut columns = Vec::new();
    for column in kind.schema().columns {
        columns.push((column.name.into(), column.ty.to_string()));
    }
    let name = kind.name().into();
    KindJson { name, columns }
}

pub fn get(mut input: Input, unpacker: &mut Unpacker) -> Parsed<Header> {
    let length = input.size(MAX_HEADER_BYTES)?;
    let json = unpacker.get(&mut input, length)?;
    let header: HeaderJson = serde_json::from_slice(json)
        .map_err(|_| Malformed("the header is not the JSON expected"))?;
    Ok(Header {
        run: header.run,
        kinds: header.kinds.iter().map(recognize).collect(),
    })
}

fn recognize(described: &KindJson) -> Option<KnownKind> {
    let kind = KindId::named(&described.name)?;
    let mut columns = Vec::new();
    for (name, ty) in &described.columns {
        let named = kind.column(name);
        columns.push(named.filter(|column| column.schema().ty.to_string() == *ty));
    }
    Some(KnownKind { kind, columns })
}
