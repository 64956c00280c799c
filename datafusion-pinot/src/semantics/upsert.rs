//! The latest row of each primary key, found as a restarting server finds it: Pinot's
//! `ConcurrentMapPartitionUpsertMetadataManager`. Snapshot files are never read, since they can be stale.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, StringArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::{Result, internal_datafusion_err};
use pinot_segment::{BLOCK_ROWS, DocSet, Rows};

use crate::block::{Block, SegmentColumns};
use crate::config::{TableConfig, TableFacts, UpsertConfig};
use crate::discovery::{RealtimeName, Segment};
use crate::functions::convert::parse_boolean;
use crate::keys::{KeyTable, Keys};
use crate::snapshot::Snapshot;
use crate::{PinotError, threads, words};

/// A partition with more rows is read in several passes, each of which keeps only its share of the keys in memory.
const ROWS_PER_PASS: usize = 1 << 20;
const MAX_PASSES: usize = 16;

pub(super) struct Rule<'a> {
    pub(super) keys: Vec<&'a str>,
    comparisons: Vec<&'a str>,
    delete_marker: Option<&'a str>,
}

/// One pass over one partition.
struct Pass<'a> {
    /// The partition's segments by their place in the table, in the order in which they win ties.
    segments: &'a [usize],
    number: u8,
    /// For each segment of the table, the pass that takes each row. Empty if there is only one pass.
    shares: &'a [Vec<u8>],
}

#[derive(Clone, Copy)]
struct Winner {
    segment: u32,
    /// Doc ids have 31 bits, which leaves the top one to mark a deletion.
    doc: u32,
}

const DELETED: u32 = 1 << 31;

impl<'a> Rule<'a> {
    pub(super) fn new(
        upserts: &'a UpsertConfig,
        config: &'a TableConfig,
        facts: &'a TableFacts,
    ) -> Result<Self, String> {
        if let Some(setting) = upserts.depends_on_history() {
            return Err(format!(
                "with {setting}, its rows depend on the order in which they arrived, which files do not record. --as-stored reads every version"
            ));
        }
        let schema = facts
            .schema
            .as_ref()
            .ok_or("it has upserts, and only its schema has the primary key: pass that with --config too")?;
        let keys: Vec<&str> = schema.primary_key_columns.iter().map(String::as_str).collect();
        if keys.is_empty() {
            return Err("it has upserts, but its schema has no primaryKeyColumns".into());
        }
        let rule = Self {
            keys,
            comparisons: upserts.comparison_columns(config),
            delete_marker: upserts.delete_record_column.as_deref(),
        };
        for name in rule.keys.iter().chain(&rule.comparisons).chain(&rule.delete_marker) {
            schema
                .field(name)?
                .single_value_field
                .then_some(())
                .ok_or_else(|| format!("its upserts use the multi-value column {name:?}"))?;
        }
        Ok(rule)
    }

    /// Only where several columns are compared does Pinot put null below every value.
    pub(super) fn ranks_nulls(&self) -> bool {
        self.comparisons.len() > 1
    }

    /// The visible rows of each segment. Both tables have every row: `stored` with placeholders, and `compared` with
    /// nulls if the rule ranks those.
    pub(super) fn winners(&self, stored: &Arc<Snapshot>, compared: &Arc<Snapshot>) -> Result<Vec<DocSet>, PinotError> {
        let partition_ids =
            threads::try_map(&stored.segments, threads::cores().max(8), |part| self.partition_of(&part.segment))?;
        let mut partitions: BTreeMap<Option<i64>, Vec<usize>> = BTreeMap::new();
        for (index, id) in partition_ids.into_iter().enumerate().filter(|(index, _)| stored.segments[*index].rows > 0) {
            partitions.entry(id).or_default().push(index);
        }
        partitions.values_mut().for_each(|segments| sort_for_ties(segments, stored));
        let passes_over = |segments: &[usize]| {
            let rows: usize = segments.iter().map(|&index| stored.segments[index].rows).sum();
            rows.div_ceil(ROWS_PER_PASS).min(MAX_PASSES) as u8
        };
        let mut passes_by_segment: Vec<_> = stored.segments.iter().map(|part| (part, 1)).collect();
        for segments in partitions.values() {
            let passes = passes_over(segments);
            segments.iter().for_each(|&index| passes_by_segment[index].1 = passes);
        }
        let shares = &threads::try_map(&passes_by_segment, threads::cores(), |&(part, passes)| match passes {
            1 => Ok(Vec::new()),
            _ => Ok(self.share_out(SegmentColumns::open_blocking(stored, part)?, passes)?),
        })?;
        let passes = partitions
            .values()
            .flat_map(|segments| (0..passes_over(segments)).map(move |number| Pass { segments, number, shares }));

        let types = self
            .comparisons
            .iter()
            .map(|name| Ok(compared.schema.field_with_name(name)?.data_type().clone()))
            .collect::<Result<Vec<_>>>()?;
        let visible = Mutex::new(
            stored.segments.iter().map(|part| DocSet::empty(0..part.segment.total_docs)).collect::<Vec<_>>(),
        );
        threads::try_map(&passes.collect::<Vec<_>>(), threads::cores().min(4), |pass| {
            let winners = match types.as_slice() {
                [] => self.run(pass, stored, compared, |_, rows| Ok(vec![(); rows]))?,
                [only] if words::fits(only) => self.run(pass, stored, compared, |values, _| {
                    let words =
                        words::ordered(&values[0]).ok_or_else(|| internal_datafusion_err!("{only} is not a word"))?;
                    Ok(words.to_vec())
                })?,
                _ => {
                    let converter = RowConverter::new(types.iter().cloned().map(SortField::new).collect())
                        .map_err(datafusion::error::DataFusionError::from)?;
                    self.run(pass, stored, compared, |values, _| {
                        let encoded = converter.convert_columns(values)?;
                        Ok(encoded.iter().map(|row| Box::<[u8]>::from(row.data())).collect())
                    })?
                }
            };
            let mut visible = visible.lock().unwrap_or_else(PoisonError::into_inner);
            // A deletion hides the older rows of its key, and itself.
            winners
                .iter()
                .filter(|winner| winner.doc & DELETED == 0)
                .for_each(|winner| visible[winner.segment as usize].insert(winner.doc));
            Ok(())
        })?;
        Ok(visible.into_inner().unwrap_or_else(PoisonError::into_inner))
    }

    /// Keys compete only within a partition. Segments with none form one.
    fn partition_of(&self, segment: &Segment) -> Result<Option<i64>, PinotError> {
        if let Some(name) = RealtimeName::parse(&segment.name) {
            return Ok(Some(name.partition.into()));
        }
        let of = |metadata: &pinot_segment::SegmentMetadata| {
            let mut partitioned: Vec<_> =
                metadata.columns.iter().filter(|column| !column.partition_ids.is_empty()).collect();
            if partitioned.len() > 1 {
                partitioned.retain(|column| self.keys.contains(&column.name.as_str()));
            }
            match partitioned.first()?.partition_ids.as_slice() {
                [only] if only.start() == only.end() => Some(*only.start()),
                _ => None,
            }
        };
        Ok(match segment.metadata() {
            Some(metadata) => of(metadata),
            None => segment.open()?.and_then(|reader| of(reader.metadata())),
        })
    }

    fn read_keys(&self, block: &mut Block<'_, '_>) -> Result<Vec<ArrayRef>> {
        read(block, &self.keys)?.into_iter().map(as_key).collect()
    }

    /// The pass that takes each row of a segment, by the hash of its key.
    fn share_out(&self, mut columns: SegmentColumns, passes: u8) -> Result<Vec<u8>> {
        let docs = columns.total_docs();
        let mut shares = Vec::with_capacity(docs as usize);
        while shares.len() < docs as usize {
            let start = shares.len() as u32;
            let mut block = columns.block(Rows::Range(start..docs.min(start + BLOCK_ROWS)));
            let keys = Keys::new(&self.read_keys(&mut block)?, block.len())?;
            shares.extend(keys.hashes().iter().map(|hash| (((hash >> 32) * u64::from(passes)) >> 32) as u8));
        }
        Ok(shares)
    }

    /// `order` turns some number of rows of the comparison columns into values that compare as they do.
    fn run<T: Ord>(
        &self,
        pass: &Pass<'_>,
        stored: &Arc<Snapshot>,
        compared: &Arc<Snapshot>,
        order: impl Fn(&[ArrayRef], usize) -> Result<Vec<T>>,
    ) -> Result<Vec<Winner>> {
        let key_types = self.keys.iter().map(|name| Ok(stored.schema.field_with_name(name)?.data_type()));
        let mut table = KeyTable::new(key_types.collect::<Result<Vec<_>>>()?, None);
        let (mut best, mut winners, mut numbers): (Vec<T>, Vec<Winner>, _) = (Vec::new(), Vec::new(), Vec::new());
        for &segment in pass.segments {
            let mut columns = SegmentColumns::open_blocking(stored, &stored.segments[segment])?;
            let mut comparisons = SegmentColumns::open_blocking(compared, &compared.segments[segment])?;
            let is_own = |doc: &u32| pass.shares[segment].get(*doc as usize).is_none_or(|share| *share == pass.number);
            let own: Vec<u32> = (0..columns.total_docs()).filter(is_own).collect();
            let mut docs = own.as_slice();
            while !docs.is_empty() {
                let mut block = columns.block(Rows::List(&docs[..docs.len().min(BLOCK_ROWS as usize)]));
                let keys = self.read_keys(&mut block)?;
                let is_deleted = read(&mut block, self.delete_marker.as_slice())?.first().map(deletions).transpose()?;
                let mut block = comparisons.block(block.rows().clone());
                let values = order(&read(&mut block, &self.comparisons)?, block.len())?;
                table
                    .intern_all(&keys.iter().map(|key| key.slice(0, block.len())).collect::<Vec<_>>(), &mut numbers)?;
                let mut late = Vec::with_capacity(block.len());
                for (row, (&number, value)) in numbers.iter().zip(values).enumerate() {
                    let marker = if is_deleted.as_ref().is_some_and(|flags| flags[row]) { DELETED } else { 0 };
                    late.push((number as usize, value, Winner { segment: segment as u32, doc: docs[row] | marker }));
                }
                // Keys that collided are numbered after the others, so numbers need not first appear in order.
                if late
                    .iter()
                    .try_fold(best.len(), |next, (number, ..)| (*number <= next).then(|| next.max(number + 1)))
                    .is_none()
                {
                    late.sort_by_key(|(number, ..)| *number);
                }
                for (number, value, winner) in late {
                    if number == best.len() {
                        best.push(value);
                        winners.push(winner);
                    } else if value >= best[number] {
                        (best[number], winners[number]) = (value, winner);
                    }
                }
                docs = &docs[block.len()..];
            }
        }
        Ok(winners)
    }
}

/// The named columns, cut to the rows that the block still has after all are read.
fn read(block: &mut Block<'_, '_>, names: &[&str]) -> Result<Vec<ArrayRef>> {
    let schema = Arc::clone(&block.columns().snapshot().schema);
    let arrays = names.iter().map(|name| block.values(schema.index_of(name)?)).collect::<Result<Vec<_>>>()?;
    Ok(arrays.iter().map(|array| array.slice(0, block.len())).collect())
}

/// The rows that a delete marker of any type marks: Pinot's `BooleanUtils.toBoolean`.
fn deletions(markers: &ArrayRef) -> Result<Vec<bool>> {
    Ok(match markers.as_string_view_opt() {
        Some(texts) => texts.iter().map(|text| text.is_some_and(parse_boolean)).collect(),
        None => {
            let numbers = cast(markers, &DataType::Int64)?;
            numbers.as_primitive::<Int64Type>().iter().map(|number| number.is_some_and(|n| n as i32 == 1)).collect()
        }
    })
}

/// A key of any type in a form that the key table holds.
fn as_key(values: ArrayRef) -> Result<ArrayRef> {
    Ok(match values.as_binary_opt::<i32>() {
        Some(bytes) => Arc::new(bytes.iter().map(|value| value.map(hex::encode)).collect::<StringArray>()),
        // To Java, -0.0 and 0.0 are two keys.
        None if values.data_type().is_floating() => {
            words::ordered(&values).map_or(values, |bits| Arc::new(Int64Array::new(bits, None)))
        }
        None => values,
    })
}

/// Puts last the segment that wins a tie: the later in a stream, or else the later to arrive, or else one with an
/// uploaded segment's name, or else the first by name, which a server loads first.
fn sort_for_ties(segments: &mut [usize], table: &Snapshot) {
    let name = |index: usize| RealtimeName::parse(&table.segments[index].segment.name);
    let sequence = |index: usize| name(index).and_then(|name| name.sequence);
    segments.sort_by_key(|&index| sequence(index));
    let mut latest_in_stream = None;
    let mut ranked: Vec<_> = (segments.iter())
        .map(|&index| {
            let segment = &table.segments[index].segment;
            let mut time = segment.arrival_millis();
            if sequence(index).is_some() {
                // Clocks must not overrule the order of a stream.
                latest_in_stream = latest_in_stream.max(time);
                time = latest_in_stream;
            }
            (
                time,
                name(index).is_some_and(|name| name.sequence.is_none()),
                sequence(index),
                std::cmp::Reverse(&segment.name),
                index,
            )
        })
        .collect();
    ranked.sort();
    segments.iter_mut().zip(ranked).for_each(|(segment, (.., index))| *segment = index);
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{BooleanArray, Float64Array, Int32Array, StringViewArray};

    use super::*;

    #[test]
    fn only_true_and_one_mark_a_deletion() {
        let markers: [ArrayRef; 4] = [
            Arc::new(BooleanArray::from(vec![true, true, false, false])),
            Arc::new(Int32Array::from(vec![1, 1, 2, i32::MIN])),
            Arc::new(Float64Array::from(vec![1.0, 1.9, 0.5, f64::NEG_INFINITY])),
            Arc::new(StringViewArray::from(vec!["1", "True", "yes", "null"])),
        ];
        markers.iter().for_each(|markers| assert_eq!(deletions(markers).unwrap(), [true, true, false, false]));
    }
}
