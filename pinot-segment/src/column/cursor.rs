//! Decodes blocks of rows into ids or Arrow arrays.

use std::sync::Arc;

use arrow::array::{ArrayRef, new_empty_array};
use arrow::datatypes::DataType;

use super::Column;
use crate::error::{Result, error};
use crate::forward::{ClpChunks, ForwardIndex, LoadedChunk};
use crate::select::Rows;
use crate::values::{self, ByteValues, Numbers};

/// A dictionary up to this size is decoded whole, once enough rows are read. Its strings are then shared by every
/// batch, so the limit also bounds what DataFusion charges a batch for them.
const MAX_DECODED_DICTIONARY_BYTES: usize = 4 << 20;

/// One reader's position and buffers in a column. Reading rows in ascending order is fastest.
pub struct ColumnCursor {
    pub(super) column: Arc<Column>,
    pub(super) chunk: LoadedChunk,
    clp_chunks: Option<Box<ClpChunks>>,
    pub(super) ids: Vec<u32>,
    pub(super) offsets: Vec<u32>,
    pub(super) scratch: Vec<u32>,
    ids_resolved: usize,
    /// `Some(None)` if decoding failed, perhaps on an entry that no selected row uses.
    decoded_dictionary: Option<Option<ArrayRef>>,
}

impl ColumnCursor {
    /// A cursor with empty buffers.
    pub fn new(column: Arc<Column>) -> Self {
        Self {
            column,
            chunk: LoadedChunk::default(),
            clp_chunks: None,
            ids: Vec::new(),
            offsets: Vec::new(),
            scratch: Vec::new(),
            ids_resolved: 0,
            decoded_dictionary: None,
        }
    }

    /// The column that it reads.
    pub fn column(&self) -> &Arc<Column> {
        &self.column
    }

    pub(super) fn check_rows(&self, rows: &Rows<'_>) -> Result<()> {
        debug_assert!(rows.iter().is_sorted_by(|a, b| a < b));
        match rows.span().end {
            end if end > self.column.docs => {
                Err(error!(InvalidRequest, "row {} is past the {} rows", end - 1, self.column.docs))
            }
            _ => Ok(()),
        }
    }

    /// Replaces the contents of `ids` with the dictionary id of each row of a single-value column.
    pub fn read_ids(&mut self, rows: &Rows<'_>, ids: &mut Vec<u32>) -> Result<()> {
        let result = self.check_rows(rows).and_then(|()| {
            match self.column.forward()? {
                ForwardIndex::Sorted(runs) => runs.read(rows, ids),
                ForwardIndex::Ids(packed) => {
                    packed.read(rows, ids, &mut self.scratch);
                    self.column.dictionary()?.check_ids(ids)?;
                }
                _ => return Err(error!(InvalidRequest, "the rows do not hold single dictionary ids")),
            }
            Ok(())
        });
        self.column.locate(result)
    }

    /// Reads the ids of leading `rows`, at least one. Row `i` then holds `ids[offsets[i]..offsets[i + 1]]`.
    pub fn read_id_lists(&mut self, rows: &Rows<'_>, offsets: &mut Vec<u32>, ids: &mut Vec<u32>) -> Result<()> {
        if let ForwardIndex::IdLists(lists) = self.column.forward()? {
            return self.column.locate(lists.read(rows, 1 << 20, offsets, ids));
        }
        *offsets = (0..=rows.len() as u32).collect();
        self.read_ids(rows, ids)
    }

    /// The values of dictionary `ids`, as `value_type`.
    pub fn resolve(&mut self, ids: &[u32], value_type: &DataType) -> Result<ArrayRef> {
        let dictionary = self.column.dictionary()?;
        self.ids_resolved += ids.len();
        let is_small = dictionary.byte_len() + 16 * dictionary.len() as usize <= MAX_DECODED_DICTIONARY_BYTES;
        if self.decoded_dictionary.is_none() && is_small && 2 * self.ids_resolved >= dictionary.len() as usize {
            self.decoded_dictionary = Some(dictionary.values(&Rows::Range(0..dictionary.len()), value_type).ok());
        }
        match &self.decoded_dictionary {
            Some(Some(entries)) if entries.data_type() == value_type => {
                self.column.locate(values::gather(entries, ids))
            }
            _ => self.column.entries(&Rows::List(ids), value_type),
        }
    }

    /// Decodes `rows` as `target`, with NULL for the rows of the null vector.
    ///
    /// Large values end a batch early: the array may hold only the leading rows, though at least one.
    pub fn read(&mut self, rows: &Rows<'_>, target: &DataType) -> Result<ArrayRef> {
        let array = self.read_stored(rows, target)?;
        match self.column.nulls(&rows.split_at(array.len()).0)? {
            Some(nulls) => Ok(arrow::compute::nullif(&array, &nulls.into())?),
            None => Ok(array),
        }
    }

    /// As [`read`](Self::read), but null rows show the placeholder that Pinot stored for them.
    pub fn read_stored(&mut self, rows: &Rows<'_>, target: &DataType) -> Result<ArrayRef> {
        if rows.is_empty() {
            return Ok(new_empty_array(target));
        }
        let column = Arc::clone(&self.column);
        column.locate(self.check_rows(rows).and_then(|()| self.decode(&column, rows, target)))
    }

    fn decode(&mut self, column: &Column, rows: &Rows<'_>, target: &DataType) -> Result<ArrayRef> {
        let stored = column.metadata.data_type;
        if matches!(target, DataType::List(_)) == column.metadata.is_single_value {
            return Err(values::wrong_type(stored, target));
        }
        match (column.forward()?, target) {
            (ForwardIndex::IdLists(lists), DataType::List(element)) => {
                let mut ids = std::mem::take(&mut self.ids);
                lists.read(rows, column.entries_per_batch(), &mut self.offsets, &mut ids)?;
                let elements = self.resolve(&ids, element.data_type())?;
                self.ids = ids;
                values::list(element, &self.offsets, elements)
            }
            (ForwardIndex::Numbers(index, number), _) => {
                let mut numbers = Numbers::with_capacity(*number, rows.len());
                index.visit(rows, &mut self.chunk, |array, first, rows| numbers.push_rows(array, first, &rows))?;
                numbers.finish(target)
            }
            (ForwardIndex::Bytes(index), _) => {
                let mut out = ByteValues::with_capacity(rows.len());
                index.read(rows, &mut self.chunk, &mut out)?;
                values::decode_raw(out, stored, target, index.number_lists_have_counts())
            }
            (ForwardIndex::Clp(index), _) => values::decode(self.read_messages(index, rows)?, stored, target),
            _ => {
                let mut ids = std::mem::take(&mut self.ids);
                self.read_ids(&rows.split_at(column.entries_per_batch()).0, &mut ids)?;
                let array = self.resolve(&ids, target);
                self.ids = ids;
                array
            }
        }
    }

    pub(super) fn read_messages(&mut self, index: &crate::forward::ClpIndex, rows: &Rows<'_>) -> Result<ByteValues> {
        let mut out = ByteValues::with_capacity(rows.len());
        index.read(rows, self.clp_chunks.get_or_insert_default(), &mut out)?;
        Ok(out)
    }
}
