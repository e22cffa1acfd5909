//! Encodes a column of texts or integers as a dictionary, and one page of positions in it.
//!
//! Given strings, the library would hash and compare a kernel's long name for every row. Here a text
//! is only its number until the dictionary is written. Integers gain too, since a column has so few
//! distinct ones that a small cache finds nearly all of them.

use std::hash::BuildHasher;

use anyhow::Result;
use parquet::basic::{
    Compression, Encoding, EncodingMask, PageType, Type as PhysicalType, ZstdLevel,
};
use parquet::column::page::{CompressedPage, Page, PageWriteSpec, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::data_type::ByteArray;
use parquet::file::metadata::{ColumnChunkMetaData, OffsetIndexBuilder, PageEncodingStats};
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::schema::types::ColumnDescPtr;
use rustc_hash::{FxBuildHasher, FxHashMap};
use zstd::bulk::Compressor;

use crate::cells::Levelled;
use crate::hybrid;
use crate::texts::Texts;

/// A file's footer has the least and greatest text of each chunk. Longer ones are left out, to keep it small.
const LONGEST_BOUND_BYTES: usize = 512;

const CACHE_SLOTS: usize = 4096;

/// A column's values, without their repeats.
struct Dictionary {
    /// In order of arrival.
    entries: Vec<i64>,
    /// For each value, the position of its entry.
    positions: Vec<u32>,
}

impl Dictionary {
    fn of(values: &[i64]) -> Dictionary {
        let mut entries = Vec::new();
        let mut known = FxHashMap::default();
        // By a value's hash, the position that the last value with that hash had.
        let mut cache = [0u32; CACHE_SLOTS];
        let mut positions = vec![0; values.len()];
        for (position, &value) in positions.iter_mut().zip(values) {
            let guess = &mut cache[FxBuildHasher.hash_one(value) as usize % CACHE_SLOTS];
            if entries.get(*guess as usize) != Some(&value) {
                *guess = *known.entry(value).or_insert(entries.len() as u32);
                if *guess as usize == entries.len() {
                    entries.push(value);
                }
            }
            *position = *guess;
        }
        Dictionary { entries, positions }
    }

    /// How many bits a position takes.
    fn width(&self) -> u32 {
        self.entries.len().max(2).next_power_of_two().ilog2()
    }
}

/// What a dictionary's page holds, in the encoding PLAIN, and the bounds of its entries.
struct Entries {
    bytes: Vec<u8>,
    statistics: Statistics,
}

impl Entries {
    fn of_texts(numbers: &[i64], texts: &Texts, nulls: u64) -> Entries {
        let texts = Vec::from_iter(numbers.iter().map(|&number| texts.text(number as usize)));
        let mut bytes = Vec::new();
        for text in &texts {
            bytes.extend((text.len() as u32).to_le_bytes());
            bytes.extend(text.as_bytes());
        }
        let bounds = texts.iter().min().zip(texts.iter().max());
        let (least, greatest) = bounds
            .filter(|(least, greatest)| least.len().max(greatest.len()) <= LONGEST_BOUND_BYTES)
            .map(|(&least, &greatest)| (ByteArray::from(least), ByteArray::from(greatest)))
            .unzip();
        let statistics = Statistics::byte_array(least, greatest, None, Some(nulls), false);
        Entries { bytes, statistics }
    }

    fn of_integers(integers: &[i64], is_signed: bool, nulls: u64) -> Entries {
        let bytes = Vec::from_iter(integers.iter().flat_map(|integer| integer.to_le_bytes()));
        let size = |&integer: &i64| {
            if is_signed {
                i128::from(integer)
            } else {
                i128::from(integer.cast_unsigned())
            }
        };
        let least = integers.iter().copied().min_by_key(size);
        let greatest = integers.iter().copied().max_by_key(size);
        let statistics = ValueStatistics::new(least, greatest, None, Some(nulls), false)
            .with_backwards_compatible_min_max(is_signed)
            .into();
        Entries { bytes, statistics }
    }
}

/// Writes a column chunk whose physical type is `BYTE_ARRAY` or `INT64`.
pub fn write(
    cells: &Levelled,
    column: ColumnDescPtr,
    texts: &Texts,
    pages: &mut dyn PageWriter,
) -> Result<ColumnCloseResult> {
    let dictionary = Dictionary::of(&cells.values);
    let levels = cells.definitions.len();
    let nulls = (levels - cells.values.len()) as u64;
    let entries = if column.physical_type() == PhysicalType::BYTE_ARRAY {
        Entries::of_texts(&dictionary.entries, texts, nulls)
    } else {
        Entries::of_integers(&dictionary.entries, column.sort_order().is_signed(), nulls)
    };

    let mut data = Vec::new();
    if column.max_rep_level() > 0 {
        put_levels(&mut data, &cells.repetitions);
    }
    put_levels(&mut data, &cells.definitions);
    data.push(dictionary.width() as u8);
    hybrid::put(&mut data, &dictionary.positions, dictionary.width());

    let mut compressor = Compressor::new(ZstdLevel::default().compression_level())?;
    let dictionary_page = Page::DictionaryPage {
        buf: compressor.compress(&entries.bytes)?.into(),
        num_values: dictionary.entries.len() as u32,
        encoding: Encoding::PLAIN,
        is_sorted: false,
    };
    let data_page = Page::DataPage {
        buf: compressor.compress(&data)?.into(),
        num_values: levels as u32,
        encoding: Encoding::RLE_DICTIONARY,
        def_level_encoding: Encoding::RLE,
        rep_level_encoding: Encoding::RLE,
        statistics: None,
    };
    let written = Written {
        dictionary: pages.write_page(CompressedPage::new(dictionary_page, entries.bytes.len()))?,
        data: pages.write_page(CompressedPage::new(data_page, data.len()))?,
        rows: levels - cells.repetitions.iter().filter(|&&level| level > 0).count(),
    };
    pages.close()?;
    written.describe(column, entries.statistics)
}

/// Levels follow their length in bytes.
fn put_levels(out: &mut Vec<u8>, levels: &[i16]) {
    let mut encoded = Vec::new();
    hybrid::put(&mut encoded, levels, 1);
    out.extend((encoded.len() as u32).to_le_bytes());
    out.extend(encoded);
}

/// The two pages of a chunk.
struct Written {
    dictionary: PageWriteSpec,
    data: PageWriteSpec,
    rows: usize,
}

impl Written {
    /// What the file's footer says of the chunk.
    fn describe(&self, column: ColumnDescPtr, statistics: Statistics) -> Result<ColumnCloseResult> {
        let Written {
            dictionary, data, ..
        } = self;
        let one_page = |page_type, encoding| PageEncodingStats {
            page_type,
            encoding,
            count: 1,
        };
        let encodings = [Encoding::PLAIN, Encoding::RLE, Encoding::RLE_DICTIONARY];
        let compressed_size = dictionary.compressed_size + data.compressed_size;
        let uncompressed_size = dictionary.uncompressed_size + data.uncompressed_size;
        let metadata = ColumnChunkMetaData::builder(column)
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_encodings_mask(EncodingMask::new_from_encodings(encodings.iter()))
            .set_page_encoding_stats(vec![
                one_page(PageType::DICTIONARY_PAGE, Encoding::PLAIN),
                one_page(PageType::DATA_PAGE, Encoding::RLE_DICTIONARY),
            ])
            .set_total_compressed_size(compressed_size as i64)
            .set_total_uncompressed_size(uncompressed_size as i64)
            .set_num_values(data.num_values.into())
            .set_dictionary_page_offset(Some(dictionary.offset as i64))
            .set_data_page_offset(data.offset as i64)
            .set_statistics(statistics);

        let mut offsets = OffsetIndexBuilder::new();
        offsets.append_row_count(self.rows as i64);
        offsets.append_offset_and_size(data.offset as i64, data.compressed_size as i32);
        Ok(ColumnCloseResult {
            bytes_written: dictionary.bytes_written + data.bytes_written,
            rows_written: self.rows as u64,
            metadata: metadata.build()?,
            bloom_filter: None,
            column_index: None,
            offset_index: Some(offsets.build()),
        })
    }
}
