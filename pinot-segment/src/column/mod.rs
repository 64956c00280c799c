//! One column of a mapped segment.
//!
//! A [`Column`] is shared and immutable: it answers questions from the dictionary and the indexes (`search`).
//! A [`ColumnCursor`] holds one reader's buffers: it decodes blocks of rows (`cursor`) and filters them (`scan`).

mod cursor;
mod scan;
mod search;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::DataType;
use bytes::Bytes;
pub use cursor::ColumnCursor;

use crate::dictionary::Dictionary;
use crate::error::{Context, Result, ensure, error};
use crate::files::Storage;
use crate::forward::ForwardIndex;
use crate::index::{Bitmap, BloomFilter, InvertedIndex, JsonIndex, RangeIndex};
use crate::metadata::{ColumnMetadata, IndexKind, PinotType, SegmentMetadata};
use crate::reader::get_or_open;
use crate::select::{DocSet, Rows};

/// A column's dictionary, forward index and other indexes.
#[derive(Debug)]
pub struct Column {
    metadata: ColumnMetadata,
    storage: Arc<Storage>,
    /// The file of the forward index.
    file: PathBuf,
    docs: u32,
    stored_docs: u32,
    /// Present if the forward index holds ids.
    dictionary: Option<Arc<Dictionary>>,
    nulls: Option<Bitmap>,
    forward: OnceLock<ForwardIndex>,
    inverted: OnceLock<Option<InvertedIndex>>,
    range: OnceLock<Option<RangeIndex>>,
    bloom: OnceLock<Option<BloomFilter>>,
    json: OnceLock<Option<JsonIndex>>,
}

impl Column {
    pub(crate) fn open(segment: &SegmentMetadata, metadata: &ColumnMetadata, storage: &Arc<Storage>) -> Result<Self> {
        if let Some(fault) = &metadata.fault {
            return Err(fault.clone())
                .in_column(&metadata.name)
                .in_file(&segment.path().join(crate::metadata::METADATA_FILE));
        }
        let file = storage.path_of(metadata.index(IndexKind::Forward));
        let mut column = Self::new(metadata.clone(), storage, file, segment.total_docs, segment.stored_docs);
        column.nulls = column.parse_index(IndexKind::NullVector, Bitmap::new)?;
        if metadata.is_dictionary_encoded {
            let parse = |data| Dictionary::new(data, metadata, segment.padding, segment.stored_docs);
            let dictionary = column.parse_index(IndexKind::Dictionary, parse)?;
            column.dictionary =
                Some(Arc::new(column.locate(dictionary.ok_or_else(|| error!(Corrupt, "the dictionary is missing")))?));
        }
        Ok(column)
    }

    fn new(metadata: ColumnMetadata, storage: &Arc<Storage>, file: PathBuf, docs: u32, stored_docs: u32) -> Self {
        Self {
            metadata,
            storage: Arc::clone(storage),
            file,
            docs,
            stored_docs,
            dictionary: None,
            nulls: None,
            forward: OnceLock::new(),
            inverted: OnceLock::new(),
            range: OnceLock::new(),
            bloom: OnceLock::new(),
            json: OnceLock::new(),
        }
    }

    /// A column over a star-tree's records: this one's ids, or else the named `aggregate`.
    pub(crate) fn with_records(
        &self,
        aggregate: Option<(&str, PinotType)>,
        forward: ForwardIndex,
        records: u32,
        file: &Path,
    ) -> Result<Self> {
        ensure!(
            self.metadata.is_single_value && self.dictionary.is_some(),
            "{:?} cannot be a dimension",
            self.metadata.name
        );
        let mut column =
            Self::new(self.metadata.for_records(aggregate), &self.storage, file.to_owned(), records, records);
        column.dictionary = self.dictionary.clone().filter(|_| aggregate.is_none());
        column.forward = OnceLock::from(forward);
        Ok(column)
    }

    fn parse_index<T>(&self, kind: IndexKind, parse: impl FnOnce(Bytes) -> Result<T>) -> Result<Option<T>> {
        let parsed = self.metadata.index(kind).map(|location| self.storage.payload(location).and_then(parse));
        self.locate_in(kind, parsed.transpose())
    }

    /// Names this column and the file of one of its indexes in an error.
    pub(crate) fn locate_in<T>(&self, kind: IndexKind, result: Result<T>) -> Result<T> {
        result.or_else(|error| {
            let file = self
                .metadata
                .index(kind)
                .map_or_else(|| self.file.clone(), |location| self.storage.path_of(Some(location)));
            Err(error).in_part(kind.id()).in_column(&self.metadata.name).in_file(&file)
        })
    }

    /// Names this column and the file of its forward index in an error.
    pub(crate) fn locate<T>(&self, result: Result<T>) -> Result<T> {
        result.in_column(&self.metadata.name).in_file(&self.file)
    }

    pub(crate) fn forward(&self) -> Result<&ForwardIndex> {
        let open = || {
            if let Some(index) =
                self.parse_index(IndexKind::Forward, |data| ForwardIndex::new(&data, &self.metadata, self.stored_docs))?
            {
                return Ok(index);
            }
            let cause = || {
                error!(Unsupported, "the forward index is disabled, and there is no inverted index to rebuild it from")
            };
            let inverted = self.locate(self.inverted()?.ok_or_else(cause))?;
            self.locate_in(IndexKind::Inverted, ForwardIndex::rebuild(inverted, &self.metadata, self.stored_docs))
        };
        get_or_open(&self.forward, open)
    }

    /// What the segment's metadata says of the column.
    pub fn metadata(&self) -> &ColumnMetadata {
        &self.metadata
    }

    /// How the rows are stored: the layout of their dictionary ids, or else Pinot's name for the codec of their values.
    pub fn encoding(&self) -> Result<&'static str> {
        Ok(match self.forward()? {
            ForwardIndex::Ids(_) | ForwardIndex::IdLists(_) => "dictionary",
            ForwardIndex::Sorted(_) => "sorted dictionary",
            ForwardIndex::Numbers(index, _) => index.chunks.codec.name(),
            ForwardIndex::Bytes(index) => index.chunks.codec.name(),
            ForwardIndex::Clp(_) => "CLP",
        })
    }

    /// The number of rows.
    pub fn total_docs(&self) -> u32 {
        self.docs
    }

    /// The number of dictionary entries, if rows hold dictionary ids.
    pub fn cardinality(&self) -> Option<u32> {
        self.dictionary.as_ref().map(|dictionary| dictionary.len())
    }

    pub(crate) fn dictionary(&self) -> Result<&Dictionary> {
        self.locate(self.dictionary.as_deref().ok_or_else(|| error!(InvalidRequest, "the column has no dictionary")))
    }

    /// The dictionary's entries at `ids`, as `value_type`. A list may be in any order.
    pub fn entries(&self, ids: &Rows<'_>, value_type: &DataType) -> Result<ArrayRef> {
        self.locate_in(IndexKind::Dictionary, self.dictionary()?.values(ids, value_type))
    }

    /// How many dictionary entries are sure to fit the size of one batch.
    pub fn entries_per_batch(&self) -> usize {
        self.dictionary.as_ref().map_or(usize::MAX, |dictionary| dictionary.entries_per_batch())
    }

    /// The number of null rows.
    pub fn null_count(&self) -> usize {
        self.nulls.as_ref().map_or(0, Bitmap::len)
    }

    /// The null rows of `window`, or `None` if the column has no null vector.
    pub fn null_docs(&self, window: std::ops::Range<u32>) -> Result<Option<DocSet>> {
        let Some(nulls) = &self.nulls else { return Ok(None) };
        let mut docs = DocSet::empty(window);
        self.locate_in(IndexKind::NullVector, nulls.insert_into(&mut docs))?;
        Ok(Some(docs))
    }

    /// For each of `rows`, whether it is null; or `None` if none is.
    pub fn nulls(&self, rows: &Rows<'_>) -> Result<Option<BooleanBuffer>> {
        Ok(self.null_docs(rows.span())?.filter(|docs| !docs.is_empty()).map(|docs| match rows {
            Rows::Range(_) => docs.into_bits(),
            Rows::List(list) => BooleanBuffer::collect_bool(list.len(), |row| docs.contains(list[row])),
        }))
    }

    pub(crate) fn null_vector(&self) -> Option<&Bitmap> {
        self.nulls.as_ref()
    }
}
