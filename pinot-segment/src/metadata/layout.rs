//! Where each index lies: Pinot's `SingleFileIndexDirectory` (v3) and `FilePerIndexDirectory` (v1 and v2).
//!
//! ```text
//! index_map    <column>.<index>.startOffset = 120      columns.psf   … | marker (8) | payload | …
//!              <column>.<index>.size = 48                                ^ startOffset, and size counts the marker
//! ```

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::column::ColumnMetadata;
use super::properties::{decode_text, unescape_key};
use crate::error::{Result, error};

pub(crate) const PACKED_FILE: &str = "columns.psf";
pub(crate) const INDEX_MAP: &str = "index_map";
pub(crate) const MARKER: [u8; 8] = 0xDEAD_BEEF_DEAF_BEAD_u64.to_be_bytes();

/// The indexes that this reader uses. Others never affect stored values and are passed over.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum IndexKind {
    /// The distinct values, in order.
    Dictionary,
    /// The value or dictionary id of each row.
    Forward,
    /// The rows that are null.
    NullVector,
    /// The rows of each dictionary id.
    Inverted,
    /// The rows of ranges of values.
    Range,
    /// A filter that proves a value absent.
    Bloom,
    /// The rows of each path and value in JSON documents.
    Json,
}

impl IndexKind {
    const ALL: [Self; 7] =
        [Self::Dictionary, Self::Forward, Self::NullVector, Self::Inverted, Self::Range, Self::Bloom, Self::Json];

    /// Pinot's id for the index, from `StandardIndexes`.
    pub(crate) fn id(self) -> &'static str {
        match self {
            Self::Dictionary => "dictionary",
            Self::Forward => "forward_index",
            Self::NullVector => "nullvalue_vector",
            Self::Inverted => "inverted_index",
            Self::Range => "range_index",
            Self::Bloom => "bloom_filter",
            Self::Json => "json_index",
        }
    }

    /// The index's file in the v1 layout.
    pub(crate) fn file_name(self, column: &ColumnMetadata) -> String {
        let extension = match self {
            Self::Dictionary => ".dict",
            Self::Forward => match (column.is_single_value, column.is_dictionary_encoded) {
                (true, true) if column.is_sorted => ".sv.sorted.fwd",
                (true, true) => ".sv.unsorted.fwd",
                (true, false) => ".sv.raw.fwd",
                (false, true) => ".mv.fwd",
                (false, false) => ".mv.raw.fwd",
            },
            Self::NullVector => ".bitmap.nullvalue",
            Self::Inverted => ".bitmap.inv",
            Self::Range => ".bitmap.range",
            Self::Bloom => ".bloom",
            Self::Json => ".json.idx",
        };
        format!("{}{extension}", column.name)
    }
}

#[derive(Debug, Clone)]
pub(crate) enum IndexLocation {
    /// A span of `columns.psf` that starts with [`MARKER`].
    Packed { offset: usize, size: usize },
    /// A whole file in the segment's folder.
    File(String),
}

pub(super) fn locate_files<T>(columns: &mut [ColumnMetadata], files: &BTreeMap<String, T>) {
    for column in columns {
        for kind in IndexKind::ALL {
            let name = kind.file_name(column);
            if files.contains_key(&name) {
                column.indexes.push((kind, IndexLocation::File(name)));
            }
        }
    }
}

/// Every line must parse and every span must be whole: a lost line could be a column's null vector.
pub(super) fn locate_packed(columns: &mut [ColumnMetadata], index_map: &[u8]) -> Result<()> {
    let text = decode_text(index_map);
    let mut spans: BTreeMap<&str, [Option<usize>; 2]> = BTreeMap::new();
    for line in text.lines().filter(|line| !line.trim().is_empty()) {
        let entry = line
            .rsplit_once(" = ")
            .and_then(|(key, number)| Some((key.rsplit_once('.')?, number.trim().parse().ok()?)));
        match entry {
            Some(((index, "startOffset"), offset)) => spans.entry(index).or_default()[0] = Some(offset),
            Some(((index, "size"), size)) => spans.entry(index).or_default()[1] = Some(size),
            _ if line.starts_with(['#', '!']) => {}
            _ => return Err(error!(Corrupt, "the line {line:?} is not an offset or a size")),
        }
    }
    let positions: HashMap<String, usize> =
        columns.iter().enumerate().map(|(position, column)| (column.name.clone(), position)).collect();
    for (index, span) in spans {
        let ([Some(offset), Some(size)], Some((name, id))) = (span, index.rsplit_once('.')) else {
            return Err(error!(Corrupt, "{index} lacks its offset or its size"));
        };
        // Keys are escaped since 1.3, and verbatim before.
        let position = positions.get(unescape_key(name).as_ref()).or_else(|| positions.get(name));
        let Some(&position) = position else { continue };
        match IndexKind::ALL.into_iter().find(|kind| kind.id() == id) {
            Some(kind) => columns[position].indexes.push((kind, IndexLocation::Packed { offset, size })),
            None => columns[position].other_indexes.push((id.to_owned(), size as u64)),
        }
    }
    Ok(())
}
