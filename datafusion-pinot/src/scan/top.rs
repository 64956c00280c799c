//! Drops the rows that cannot be among the first of an order, by its first key alone.

use datafusion::arrow::array::Array;
use datafusion::arrow::compute::SortOptions;
use datafusion::common::Result;
use pinot_segment::Rows;

use crate::block::SegmentColumns;
use crate::words;

#[derive(Debug, Clone, Copy)]
pub(crate) struct TopRows {
    /// The first sort key.
    pub(crate) column: usize,
    pub(crate) options: SortOptions,
    /// How many rows the sort keeps, if known.
    pub(crate) limit: Option<usize>,
}

impl TopRows {
    /// The positions in `keys` of the first `limit` rows and of all that tie with them, or `None` to keep every row.
    pub(crate) fn leaders(&self, keys: &dyn Array) -> Option<Vec<u32>> {
        self.leaders_by_rank(keys, keys.data_type().is_floating())
    }

    /// `keys` can be ids that stand for the values. Those of `-0.0` and `0.0` are neighbours, as are their words, and tie.
    fn leaders_by_rank(&self, keys: &dyn Array, are_floats: bool) -> Option<Vec<u32>> {
        let limit = self.limit.filter(|limit| (1..keys.len() / 2).contains(limit))?;
        let flip = if self.options.descending { -1 } else { 0 };
        let mut ranks: Vec<i64> = words::ordered(keys)?.iter().map(|word| word ^ flip).collect();
        if let Some(valid) = keys.nulls() {
            // A value that equals the extreme merely ties with NULL, and ties are kept.
            let null_rank = if self.options.nulls_first { i64::MIN } else { i64::MAX };
            (!valid.inner()).set_indices().for_each(|row| ranks[row] = null_rank);
        }
        let worst = nth_least(&ranks, limit).saturating_add(are_floats.into());
        Some((0..).zip(&ranks).filter(|(_, rank)| **rank <= worst).map(|(row, _)| row).collect())
    }

    /// The rows worth decoding, if those are fewer than `rows`.
    pub(super) fn narrow(&self, rows: &Rows<'_>, columns: &mut SegmentColumns) -> Result<Option<Vec<u32>>> {
        if self.limit.is_none_or(|limit| rows.len() <= limit.saturating_mul(2)) {
            return Ok(None);
        }
        let keys = match columns.codes(self.column)? {
            Some(codes) if codes.column.ids_are_ordered() => {
                let mut block = columns.block(rows.clone());
                let ids = block
                    .codes(self.column)?
                    .iter()
                    .map(|&code| (code != codes.cardinality).then_some(i64::from(code)));
                std::sync::Arc::new(ids.collect::<datafusion::arrow::array::Int64Array>())
            }
            _ if words::fits(columns.snapshot().schema.field(self.column).data_type()) => {
                columns.block(rows.clone()).values(self.column)?
            }
            _ => return Ok(None),
        };
        let are_floats = columns.snapshot().schema.field(self.column).data_type().is_floating();
        Ok(self.leaders_by_rank(&keys, are_floats).map(|positions| match rows {
            Rows::Range(range) => positions.iter().map(|position| range.start + position).collect(),
            Rows::List(docs) => positions.iter().map(|&position| docs[position as usize]).collect(),
        }))
    }
}

/// The `n`th least of more than `n` ranks.
fn nth_least(ranks: &[i64], n: usize) -> i64 {
    // The least of each of `n` or more chunks bounds the answer from above, which leaves few ranks to select among.
    let chunk = (ranks.len() / (4 * n)).max(1);
    let mut minima: Vec<i64> = ranks
        .chunks(chunk)
        .map(|chunk| {
            pinot_segment::vectorized(
                #[inline(always)]
                || chunk.iter().copied().fold(i64::MAX, i64::min),
            )
        })
        .collect();
    let bound = *minima.select_nth_unstable(n - 1).1;
    let mut few: Vec<i64> = ranks.iter().copied().filter(|rank| *rank <= bound).collect();
    *few.select_nth_unstable(n - 1).1
}
