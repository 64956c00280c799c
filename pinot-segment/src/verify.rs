//! Decodes a whole segment, checks its indexes against its values, and recomputes its checksums.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Float32Type, Float64Type, Int32Type, Int64Type, TimestampMillisecondType};

use crate::checksum;
use crate::column::{Column, ColumnCursor};
use crate::error::{Context, Error, ErrorKind, Result, ensure, error};
use crate::index::{DimensionUse, StarTree, StarTreeFunction};
use crate::metadata::IndexKind;
use crate::reader::{BLOCK_ROWS, SegmentReader};
use crate::select::{DocSet, IdSet, Key, Rows, ValueSet};

/// The state of a segment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Health {
    /// Everything decodes, and Pinot's checksum matches.
    Intact,
    /// Everything decodes, and the segment records no checksum.
    NoChecksum,
    /// Everything decodes, but the checksum differs. A server that adds an index leaves no other sign.
    ChangedSinceBuilt,
    /// Nothing is known to be damaged, but some column cannot be read.
    Unreadable,
    /// Something does not decode, an index contradicts the values, or an archive's checksum differs.
    Damaged,
}

/// What [`SegmentReader::verify`] found.
#[derive(Debug)]
pub struct Verification {
    /// The verdict.
    pub health: Health,
    /// The first fault of each column and star-tree, and of the checksum.
    pub faults: Vec<Error>,
}

impl SegmentReader {
    /// Checks everything that this reader can read.
    pub fn verify(&self) -> Verification {
        let metadata = self.metadata();
        let mut faults = Vec::new();
        for column in metadata.columns.iter().filter(|_| metadata.total_docs > 0) {
            faults.extend(self.column(&column.name).and_then(|column| self.verify_column(&column)).err());
        }
        for position in 0..metadata.star_trees.len() {
            faults.extend(self.star_tree(position).and_then(|tree| self.verify_star_tree(&tree)).err());
        }
        let health = self.verify_checksum().in_file(metadata.path()).unwrap_or_else(|fault| {
            faults.push(fault);
            Health::Damaged
        });
        let health = match faults.iter().any(|fault| fault.kind() == ErrorKind::Corrupt) {
            true => Health::Damaged,
            false if faults.is_empty() => health,
            false => Health::Unreadable,
        };
        Verification { health, faults }
    }

    fn verify_checksum(&self) -> Result<Health> {
        let Some(creation) = self.metadata().creation else { return Ok(Health::NoChecksum) };
        let found = checksum::of_files(self)?;
        if found == creation.crc {
            return Ok(Health::Intact);
        }
        // No server has had an archive, so nothing explains a difference.
        ensure!(
            !self.metadata().folder.is_unpacked_archive(),
            "the checksum is {found}, but Pinot recorded {}",
            creation.crc
        );
        Ok(match creation.data_crc {
            Some(recorded) if checksum::of_data(self).is_ok_and(|found| found == recorded) => Health::Intact,
            _ => Health::ChangedSinceBuilt,
        })
    }

    fn verify_column(&self, column: &Arc<Column>) -> Result<()> {
        let metadata = column.metadata();
        if let Some(nulls) = column.null_vector() {
            column.locate_in(IndexKind::NullVector, nulls.for_each(self.metadata().stored_docs, |_| {}))?;
        }
        let mut samples = Vec::new();
        self.visit_stored(&metadata.name, &metadata.arrow_type(), |array| {
            let keys = if metadata.data_type.has_keys() {
                keys_of(array.as_list_opt::<i32>().map_or(&array, |lists| lists.values()))
            } else {
                Vec::new()
            };
            samples.extend(keys.get(keys.len() / 2).filter(|_| samples.len() < 8).cloned());
            verify_keys(column, keys)
        })?;
        if let Some(cardinality) = column.cardinality() {
            column.locate_in(IndexKind::Dictionary, verify_dictionary(column, cardinality))?;
            column.locate_in(IndexKind::Inverted, self.verify_inverted(column, cardinality))?;
        }
        column.locate_in(IndexKind::Range, verify_range(column, samples))
    }

    /// Each row must be in the bitmap of each of its ids, and the bitmaps must hold nothing else.
    fn verify_inverted(&self, column: &Arc<Column>, cardinality: u32) -> Result<()> {
        let Some(index) = column.inverted()? else { return Ok(()) };
        // Summing a hash of each (row, id) pair compares the two sides without sorting either.
        let mix = |doc: u32, id: u32| {
            murmur3::murmur3_x64_128_of_slice(&(u64::from(doc) << 32 | u64::from(id)).to_le_bytes(), 0) as u64
        };
        let (mut indexed, mut stored) = (0_u64, 0_u64);
        for id in 0..cardinality {
            let add = |doc| indexed = indexed.wrapping_add(if doc < column.total_docs() { mix(doc, id) } else { 0 });
            index.bitmap(id)?.for_each(self.metadata().stored_docs, add)?;
        }
        let (mut cursor, mut offsets, mut ids, mut next) =
            (ColumnCursor::new(Arc::clone(column)), Vec::new(), Vec::new(), 0);
        while next < column.total_docs() {
            cursor.read_id_lists(
                &Rows::Range(next..column.total_docs().min(next + BLOCK_ROWS)),
                &mut offsets,
                &mut ids,
            )?;
            for &[start, end] in offsets.array_windows() {
                let row = &mut ids[start as usize..end as usize];
                row.sort_unstable();
                stored =
                    row.chunk_by(|a, b| a == b).fold(stored, |sum, repeats| sum.wrapping_add(mix(next, repeats[0])));
                next += 1;
            }
        }
        // A sorted index cannot say which of two equal values a row had.
        ensure!(indexed == stored || column.has_sorted_index(), "the bitmaps contradict the forward index");
        Ok(())
    }

    /// Walks to every depth, decodes what it finds, and checks that the records count each row once.
    fn verify_star_tree(&self, tree: &StarTree) -> Result<()> {
        let dimensions = &tree.metadata().dimensions;
        for (depth, name) in dimensions.iter().enumerate() {
            let uses: Vec<_> =
                (0..dimensions.len()).map(|other| DimensionUse { ids: None, is_needed: other == depth }).collect();
            let mut listed = Vec::new();
            let records = tree.records(&uses)?.rows(&mut listed);
            if let Some(dimension) = tree.dimension(name) {
                ColumnCursor::new(Arc::clone(dimension)).read_ids(&records, &mut Vec::new())?;
            }
            if let Some(counts) = tree.aggregate(StarTreeFunction::Count, "*") {
                let rows = ColumnCursor::new(Arc::clone(counts)).read(&records, &DataType::Int64)?;
                let rows = rows
                    .as_primitive::<Int64Type>()
                    .values()
                    .iter()
                    .fold(0, |sum: i64, count| sum.saturating_add(*count));
                if rows != i64::from(self.metadata().total_docs) {
                    return counts.locate(Err(error!(Corrupt, "the star-tree counts {rows} rows by {name:?}")));
                }
            }
        }
        Ok(())
    }
}

fn keys_of(values: &ArrayRef) -> Vec<Key> {
    match values.data_type() {
        DataType::Int32 => {
            values.as_primitive::<Int32Type>().values().iter().map(|&value| i64::from(value).into()).collect()
        }
        DataType::Int64 => values.as_primitive::<Int64Type>().values().iter().map(|&value| value.into()).collect(),
        DataType::Timestamp(..) => {
            values.as_primitive::<TimestampMillisecondType>().values().iter().map(|&value| value.into()).collect()
        }
        DataType::Float32 => {
            values.as_primitive::<Float32Type>().values().iter().map(|&value| f64::from(value).into()).collect()
        }
        DataType::Float64 => values.as_primitive::<Float64Type>().values().iter().map(|&value| value.into()).collect(),
        DataType::Boolean => values.as_boolean().values().iter().map(|value| i64::from(value).into()).collect(),
        DataType::Utf8View => values.as_string_view().bytes_iter().map(|value| Key::Bytes(value.into())).collect(),
        _ => values.as_binary::<i32>().iter().flatten().map(|value| Key::Bytes(value.into())).collect(),
    }
}

/// Nothing that prunes segments may rule out a value that is there.
fn verify_keys(column: &Arc<Column>, mut keys: Vec<Key>) -> Result<()> {
    if !column.metadata().has_index(IndexKind::Bloom) && column.metadata().partition_ids.is_empty() {
        // Only the bounds are left to check.
        keys = keys.iter().min().into_iter().chain(keys.iter().max()).cloned().collect();
    }
    keys.sort_unstable();
    keys.dedup();
    for set in keys.into_iter().map(|key| ValueSet::of([key])) {
        if !column.metadata().may_hold(&set) {
            return column
                .locate(Err(error!(Corrupt, "a value contradicts the bounds or the partitions in the metadata")));
        }
        if !column.bloom_may_hold(&set)? {
            return column.locate_in(IndexKind::Bloom, Err(error!(Corrupt, "a value is missing from the filter")));
        }
    }
    Ok(())
}

fn verify_dictionary(column: &Column, cardinality: u32) -> Result<()> {
    let dictionary = column.dictionary()?;
    if dictionary.is_ordered() {
        ensure!((0..cardinality).map(|id| dictionary.key(id).ok()).is_sorted(), "the entries are out of order");
    }
    Ok(())
}

/// Compares the index with a scan, on each side of some of the column's values.
fn verify_range(column: &Arc<Column>, samples: Vec<Key>) -> Result<()> {
    let Some(index) = column.range_index()? else { return Ok(()) };
    let mut cursor = ColumnCursor::new(Arc::clone(column));
    for set in samples.into_iter().map(ValueSet::at_least).flat_map(|set| [set.clone(), set.complement()]) {
        let ids = column.cardinality().map(|_| column.ids_in(&set)).transpose()?;
        let keys = match ids.as_ref().map(IdSet::ranges) {
            Some([ids]) => Some(i64::from(ids.start)..=i64::from(ids.end) - 1),
            Some(_) => None,
            None => set.number_ranges().pop(),
        };
        let Some(keys) = keys else { continue };
        let found = index.find(&keys)?;
        for start in (0..column.total_docs()).step_by(BLOCK_ROWS as usize) {
            let mut scanned = DocSet::full(start..column.total_docs().min(start + BLOCK_ROWS));
            let mut indexed = scanned.clone();
            match &ids {
                Some(ids) => cursor.keep_ids(ids, &mut scanned)?,
                None => cursor.keep_values(&set, &mut scanned)?,
            }
            indexed.intersect(&found.docs);
            if !found.is_exact {
                indexed.intersect(&scanned);
            }
            ensure!(indexed == scanned, "the index contradicts the forward index");
        }
    }
    Ok(())
}
