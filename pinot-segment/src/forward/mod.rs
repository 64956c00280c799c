//! Forward indexes: from a doc id to the row's dictionary ids or raw bytes. One file for each layout.

mod chunks;
mod clp;
mod fixed_byte;
mod id_lists;
mod packed;
mod sorted;
mod var_byte;

use bytes::Bytes;
pub(crate) use chunks::LoadedChunk;
pub(crate) use clp::{ClpChunks, ClpIndex};
pub(crate) use fixed_byte::{FixedByteIndex, encode as encode_fixed_byte};
pub(crate) use id_lists::{IdLists, encode as encode_id_lists};
pub use packed::PackedInts;
pub(crate) use packed::{SPARSE_STRIDE, bits_for, pack};
pub(crate) use sorted::{SortedRuns, encode as encode_sorted};
pub(crate) use var_byte::{Stretch, VarByteIndex, encode as encode_var_byte};

use crate::error::{Result, ensure};
use crate::index::InvertedIndex;
use crate::metadata::{ColumnMetadata, Number};

#[derive(Debug)]
pub(crate) enum ForwardIndex {
    Ids(PackedInts),
    Sorted(SortedRuns),
    IdLists(IdLists),
    Numbers(FixedByteIndex, Number),
    Bytes(VarByteIndex),
    Clp(Box<ClpIndex>),
}

impl ForwardIndex {
    /// Picks the layout as Pinot's `ForwardIndexReaderFactory` does.
    pub(crate) fn new(data: &Bytes, column: &ColumnMetadata, docs: u32) -> Result<Self> {
        if column.is_dictionary_encoded {
            return Ok(match column.is_single_value {
                true if column.is_sorted => Self::Sorted(SortedRuns::new(data, column.cardinality, docs)?),
                true => {
                    let ids = PackedInts::new(data, 0, docs as usize, id_width(column))?;
                    ensure!(
                        ids.byte_len() == data.len(),
                        "{docs} ids of {} bits do not fill {} bytes",
                        ids.width(),
                        data.len()
                    );
                    Self::Ids(ids)
                }
                false => Self::IdLists(IdLists::new(data, docs, column.total_entries, id_width(column))?),
            });
        }
        if data.starts_with(b"CLP.") {
            ensure!(
                column.is_single_value && column.data_type.is_text(),
                "a log encoding on a column that is not text"
            );
            return Ok(match ClpIndex::plain_messages(data)? {
                Some(messages) => Self::Bytes(VarByteIndex::new(&messages, docs)?),
                None => Self::Clp(Box::new(ClpIndex::new(data, docs)?)),
            });
        }
        Ok(match column.data_type.number().filter(|_| column.is_single_value) {
            Some(number) => Self::Numbers(FixedByteIndex::new(data, docs, number.width())?, number),
            None => Self::Bytes(VarByteIndex::new(data, docs)?),
        })
    }

    /// Stands in for a disabled forward index, as Pinot's `InvertedIndexAndDictionaryBasedForwardIndexCreator` does.
    /// The elements of a multi-value row come back in dictionary order, each once.
    pub(crate) fn rebuild(inverted: &InvertedIndex, column: &ColumnMetadata, docs: u32) -> Result<Self> {
        let bitmaps = || (0..column.cardinality).map(|id| inverted.bitmap(id));
        let entries = bitmaps().try_fold(0, |entries, bitmap| Ok::<_, crate::Error>(entries + bitmap?.len()))?;
        let expected = if column.is_single_value { docs as usize } else { column.total_entries };
        ensure!((docs as usize..=expected).contains(&entries), "the bitmaps hold {entries} entries for {docs} rows");

        let mut offsets = vec![0_u32; docs as usize + 1];
        let mut visited = 0;
        for bitmap in bitmaps() {
            bitmap?.for_each(docs, |doc| {
                offsets[doc as usize + 1] = offsets[doc as usize + 1].wrapping_add(1);
                visited += 1;
            })?;
        }
        ensure!(visited == entries && !offsets[1..].contains(&0), "the bitmaps do not give each row a value");
        (1..offsets.len()).for_each(|row| offsets[row] += offsets[row - 1]);
        let (mut ids, mut next) = (vec![0; entries], offsets.clone());
        for (bitmap, id) in bitmaps().zip(0..) {
            bitmap?.for_each(docs, |doc| {
                ids[next[doc as usize] as usize] = id;
                next[doc as usize] += 1;
            })?;
        }
        Ok(match column.is_single_value {
            true => Self::Ids(PackedInts::from_values(&ids)),
            false => Self::IdLists(IdLists::from_offsets(&offsets, &ids)),
        })
    }
}

/// The bits that one packed id of the column takes.
pub(crate) fn id_width(column: &ColumnMetadata) -> u32 {
    column.bits_per_id.unwrap_or_else(|| bits_for(column.cardinality.saturating_sub(1) as usize))
}
