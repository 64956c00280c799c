//! The latest row of each primary key, found as a restarting server finds it: Pinot's
//! `ConcurrentMapPartitionUpsertMetadataManager`. Snapshot files are never read, since they can be stale.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use datafusion::arrow::array::{ArrayRef, AsArray, StringArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::{Result, internal_datafusion_err};
use pinot_segment::{BLOCK_ROWS, DocSet, Rows};

use crate::config::{TableConfig, TableFacts, UpsertConfig};
use crate::discovery::{RealtimeName, Segment};
use crate::keys::{KeyTable, Keys};
use crate::scan::SegmentColumns;
use crate::snapshot::Snapshot;
use crate::{PinotError, threads, words};

/// A partition with more rows is read in several passes, each of which keeps only its share of the keys in memory.
const ROWS_PER_PASS: usize = 1 << 20;
const MAX_PASSES: usize = 16;

pub(super) struct Rule<'a> {
    keys: Vec<&'a str>,
    comparisons: Vec<&'a str>,
    delete_marker: Option<&'a str>,
}

/// One pass over one partition.
struct Pass<'a> {
    /// The partition's segments by their place in the table, in the order in which they win ties.
    segments: &'a [usize],
    number: usize,
    of: usize,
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

    /// The visible rows of each segment. Both tables have every row: `stored` with placeholders, `nullable` with nulls.
    pub(super) fn winners(&self, stored: &Arc<Snapshot>, nullable: &Arc<Snapshot>) -> Result<Vec<DocSet>, PinotError> {
        let partition_ids =
            threads::try_map(&stored.segments, threads::cores().max(8), |part| self.partition_of(&part.segment))?;
        let mut partitions: BTreeMap<Option<i64>, Vec<usize>> = BTreeMap::new();
        for (index, id) in partition_ids.into_iter().enumerate().filter(|(index, _)| stored.segments[*index].rows > 0) {
            partitions.entry(id).or_default().push(index);
        }
        partitions.values_mut().for_each(|segments| sort_for_ties(segments, stored));
        let passes = partitions.values().flat_map(|segments| {
            let of = segments
                .iter()
                .map(|&index| stored.segments[index].rows)
                .sum::<usize>()
                .div_ceil(ROWS_PER_PASS)
                .min(MAX_PASSES);
            (0..of).map(move |number| Pass { segments, number, of })
        });

        // Only where several columns are compared does Pinot put null below every value.
        let compared = if self.comparisons.len() > 1 { nullable } else { stored };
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
                [] => self.run(pass, stored, compared, |_, rows| Ok(vec![(); rows.len()]))?,
                [only] if words::fits(only) => self.run(pass, stored, compared, |values, rows| {
                    let words =
                        words::ordered(&values[0]).ok_or_else(|| internal_datafusion_err!("{only} is not a word"))?;
                    Ok(rows.iter().map(|&row| words[row as usize]).collect())
                })?,
                _ => {
                    let converter = RowConverter::new(types.iter().cloned().map(SortField::new).collect())
                        .map_err(datafusion::error::DataFusionError::from)?;
                    self.run(pass, stored, compared, |values, rows| {
                        let encoded = converter.convert_columns(values)?;
                        Ok(rows.iter().map(|&row| Box::<[u8]>::from(encoded.row(row as usize).data())).collect())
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

    /// `order` turns some rows of the comparison columns into values that compare as they do.
    fn run<T: Ord>(
        &self,
        pass: &Pass<'_>,
        stored: &Arc<Snapshot>,
        compared: &Arc<Snapshot>,
        order: impl Fn(&[ArrayRef], &[u32]) -> Result<Vec<T>>,
    ) -> Result<Vec<Winner>> {
        let indices =
            |names: &[&str]| names.iter().map(|name| Ok(stored.schema.index_of(name)?)).collect::<Result<Vec<usize>>>();
        let (key_columns, compared_columns, marker) =
            (indices(&self.keys)?, indices(&self.comparisons)?, indices(self.delete_marker.as_slice())?);
        let key_types: Vec<DataType> =
            key_columns.iter().map(|&column| stored.schema.field(column).data_type().clone()).collect();
        let mut table = KeyTable::new(&key_types, None);
        let (mut best, mut winners, mut numbers): (Vec<T>, Vec<Winner>, _) = (Vec::new(), Vec::new(), Vec::new());
        for &segment in pass.segments {
            let mut columns = SegmentColumns::open_blocking(stored, &stored.segments[segment])?;
            let mut comparisons = SegmentColumns::open_blocking(compared, &compared.segments[segment])?;
            let (mut start, docs) = (0, columns.total_docs());
            while start < docs {
                let mut block = columns.block(Rows::Range(start..docs.min(start + BLOCK_ROWS)));
                let keys =
                    key_columns.iter().map(|&column| as_key(block.values(column)?)).collect::<Result<Vec<_>>>()?;
                let is_deleted = marker.first().map(|&column| deletions(&block.values(column)?)).transpose()?;
                let mut block = comparisons.block(block.rows().clone());
                let values = compared_columns.iter().map(|&column| block.values(column)).collect::<Result<Vec<_>>>()?;
                let fit =
                    |arrays: Vec<ArrayRef>| arrays.iter().map(|array| array.slice(0, block.len())).collect::<Vec<_>>();

                let keys = Keys::new(&fit(keys), block.len())?;
                let is_own = |hash: u64| (((hash >> 32) * pass.of as u64) >> 32) as usize == pass.number;
                let rows: Vec<u32> =
                    keys.hashes().iter().zip(0..).filter(|(hash, _)| is_own(**hash)).map(|(_, row)| row).collect();
                table.intern(&keys, &rows, &mut numbers)?;
                let mut late = Vec::new();
                for ((&row, &number), value) in rows.iter().zip(&numbers).zip(order(&fit(values), &rows)?) {
                    let marker = if is_deleted.as_ref().is_some_and(|flags| flags[row as usize]) { DELETED } else { 0 };
                    late.push((
                        number as usize,
                        value,
                        Winner { segment: segment as u32, doc: (start + row) | marker },
                    ));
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
                start += block.len() as u32;
            }
        }
        Ok(winners)
    }
}

/// The rows that a delete marker of any type marks: Pinot's `BooleanUtils.toBoolean`.
fn deletions(markers: &ArrayRef) -> Result<Vec<bool>> {
    let is_true = |text: &str| text.eq_ignore_ascii_case("true") || text == "1";
    Ok(match markers.as_string_view_opt() {
        Some(texts) => texts.iter().map(|text| text.is_some_and(is_true)).collect(),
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
