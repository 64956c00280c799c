//! Answers from a column's dictionary and indexes, without reading its rows. Null placeholders count as values.

use std::ops::{Range, RangeInclusive};
use std::sync::{Arc, OnceLock};

use super::{Column, ColumnCursor};
use crate::error::Result;
use crate::forward::ForwardIndex;
use crate::index::{BloomFilter, Candidates, InvertedIndex, JsonIndex, JsonValues, RangeIndex};
use crate::metadata::{IndexKind, Number};
use crate::reader::get_or_open;
use crate::select::{DocSet, IdSet, Pattern, ValueSet};

fn cached<T>(slot: &OnceLock<Option<T>>, open: impl FnOnce() -> Result<Option<T>>) -> Result<Option<&T>> {
    get_or_open(slot, open).map(Option::as_ref)
}

impl Column {
    /// On a raw column the same index id holds another layout, which is never needed.
    pub(crate) fn inverted(&self) -> Result<Option<&InvertedIndex>> {
        cached(&self.inverted, || match self.cardinality() {
            Some(cardinality) => self.parse_index(IndexKind::Inverted, |data| InvertedIndex::new(&data, cardinality)),
            None => Ok(None),
        })
    }

    pub(crate) fn range_index(&self) -> Result<Option<&RangeIndex>> {
        cached(&self.range, || {
            let number = match (self.metadata.has_dictionary, self.metadata.is_dictionary_encoded) {
                (true, true) => Some(Number::Int),
                (false, _) => self.metadata.data_type.number(),
                (true, false) => None,
            };
            let Some(number) = number.filter(|_| self.metadata.is_single_value) else { return Ok(None) };
            Ok(self.parse_index(IndexKind::Range, |data| RangeIndex::new(&data, number, self.stored_docs))?.flatten())
        })
    }

    pub(crate) fn bloom_filter(&self) -> Result<Option<&BloomFilter>> {
        cached(&self.bloom, || Ok(self.parse_index(IndexKind::Bloom, |data| BloomFilter::new(&data))?.flatten()))
    }

    fn json_index(&self) -> Result<Option<&JsonIndex>> {
        cached(&self.json, || Ok(self.parse_index(IndexKind::Json, |data| JsonIndex::new(&data, self.docs))?.flatten()))
    }

    /// The records of the JSON index, if there is one, in which `key` has such a value. A document has a record for each
    /// element of its arrays. The key of `a.b[0].c` is `.a.b..c`, in a record where `.a.b.$index` is 0.
    pub fn json_records(&self, key: &str, values: JsonValues<'_>) -> Result<Option<DocSet>> {
        self.locate_in(IndexKind::Json, self.json_index()?.map(|index| index.records(key, values)).transpose())
    }

    /// The rows that some [records](Self::json_records) belong to.
    pub fn docs_of_json_records(&self, records: DocSet) -> Result<Option<DocSet>> {
        self.locate_in(IndexKind::Json, self.json_index()?.map(|index| index.docs(records, self.docs)).transpose())
    }

    /// Whether ids ascend as the values that they stand for do, in DataFusion's order.
    pub fn ids_are_ordered(&self) -> bool {
        self.dictionary.as_ref().is_some_and(|dictionary| dictionary.is_ordered())
    }

    /// The ids whose values are in `set`. The column's type must [have keys](crate::PinotType::has_keys).
    pub fn ids_in(&self, set: &ValueSet) -> Result<IdSet> {
        self.locate_in(IndexKind::Dictionary, self.dictionary()?.ids_in(set))
    }

    /// The ids whose text or bytes match `pattern`.
    pub fn ids_matching(&self, pattern: &dyn Pattern) -> Result<IdSet> {
        self.locate_in(IndexKind::Dictionary, self.dictionary()?.ids_matching(pattern))
    }

    /// False if the bloom filter proves that no value is in `set`.
    pub fn bloom_may_hold(self: &Arc<Self>, set: &ValueSet) -> Result<bool> {
        let (Some(filter), Some(points)) = (self.bloom_filter()?, set.points()) else { return Ok(true) };
        if points.iter().any(|key| filter.may_hold(self.metadata.data_type, key)) {
            return Ok(true);
        }
        if self.dictionary.is_some() || !self.metadata.data_type.is_text() || !self.metadata.is_single_value {
            return Ok(false);
        }
        // A text index can replace every raw value with a placeholder that the filter never saw.
        let mut first = DocSet::full(0..self.docs.min(1));
        ColumnCursor::new(Arc::clone(self)).keep_values(set, &mut first)?;
        Ok(!first.is_empty())
    }

    /// The rows that have one of `ids`, if the column is sorted and they are consecutive.
    pub fn sorted_range(&self, ids: &IdSet) -> Result<Option<Range<u32>>> {
        let ([ids], true) = (ids.ranges(), self.has_sorted_index()) else { return Ok(None) };
        Ok(match self.forward()? {
            ForwardIndex::Sorted(runs) => {
                runs.rows_of(ids).map(|rows| rows.start.min(self.docs)..rows.end.min(self.docs))
            }
            _ => None,
        })
    }

    /// Whether the forward index is a run of rows for each id.
    pub fn has_sorted_index(&self) -> bool {
        self.metadata.is_sorted && self.metadata.is_single_value && self.dictionary.is_some()
    }

    /// The rows that have any of `ids`, from the sorted or inverted index.
    ///
    /// `None` if there is neither, or if comparing the ids of `rows_to_scan` rows would be quicker.
    pub fn indexed_docs(&self, ids: &IdSet, rows_to_scan: usize) -> Result<Option<DocSet>> {
        if self.has_sorted_index()
            && let ForwardIndex::Sorted(runs) = self.forward()?
        {
            let mut docs = DocSet::empty(0..self.docs);
            runs.insert_matches(ids, &mut docs);
            return Ok(Some(docs));
        }
        let Some(index) = self.inverted()? else { return Ok(None) };
        // Nanoseconds, from the `kernels` benchmark. The floor stands for starting a scan at all.
        let scan_cost = 500
            + match (self.metadata.is_single_value, ids.is_vectorized()) {
                _ if !self.metadata.has_index(IndexKind::Forward) => usize::MAX / 2,
                (true, true) => rows_to_scan / 10,
                (true, false) => rows_to_scan / 2,
                (false, _) => rows_to_scan * 3,
            };
        let find = || {
            let cost = index.cost(ids, self.docs, scan_cost)?;
            // Each row of a single-value column has one id, so the other ids' rows give the answer too.
            let others = self.metadata.is_single_value.then(|| ids.complement());
            let invert = match &others {
                Some(others) => index.cost(others, self.docs, cost.unwrap_or(scan_cost))?.is_some(),
                None => false,
            };
            if !invert && cost.is_none() {
                return Ok(None);
            }
            let mut docs = DocSet::empty(0..self.docs);
            index.insert_matches(others.as_ref().filter(|_| invert).unwrap_or(ids), &mut docs)?;
            if invert {
                docs.invert();
            }
            Ok(Some(docs))
        };
        self.locate_in(IndexKind::Inverted, find())
    }

    /// The rows of a raw column whose values may be in `set`, from the range index.
    ///
    /// `None` if there is none, or if scanning `rows_to_scan` rows would be quicker. Packed ids are no larger than
    /// their range index and are compared as fast, so dictionary columns are always scanned.
    pub fn range_candidates(&self, set: &ValueSet, rows_to_scan: usize) -> Result<Option<Candidates>> {
        if self.dictionary.is_some() || !self.metadata.has_index(IndexKind::Range) {
            return Ok(None);
        }
        let (Some(index), Ok([keys])) =
            (self.range_index()?, <[RangeInclusive<i64>; 1]>::try_from(set.number_ranges()))
        else {
            return Ok(None);
        };
        let is_compressed = matches!(self.forward()?, ForwardIndex::Numbers(values, _) if values.is_compressed());
        if index.cost(&keys) > if is_compressed { rows_to_scan * 4 } else { rows_to_scan / 5 } {
            return Ok(None);
        }
        self.locate_in(IndexKind::Range, index.find(&keys)).map(Some)
    }
}
