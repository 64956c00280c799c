//! The groups of a whole query. Workers merge into shards under separate locks, so each group exists once and no
//! final merge is left to do.

use std::ops::RangeInclusive;
use std::sync::{Mutex, MutexGuard, PoisonError};

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;

use super::key_table::{KeyTable, Keys};
use super::plan::Measure;
use super::totals::Totals;

/// Fewer groups than this are merged so quickly that workers seldom meet at one lock.
const MIN_SHARDED_GROUPS: usize = 1 << 14;

/// The widest range of integer keys that is indexed by position: 4 bytes for each value.
const MAX_DIRECT_RANGE: u64 = 1 << 25;

pub(super) struct Shard {
    pub(super) keys: KeyTable,
    pub(super) totals: Totals,
    pub(super) reservation: MemoryReservation,
}

pub(super) struct SharedGroups {
    shards: Vec<Mutex<Shard>>,
    /// For a key of one integer: its range, of which each shard has `1 << shift` consecutive values.
    direct: Option<(RangeInclusive<i64>, u32)>,
}

/// What is known of a grouping before it runs.
pub(super) struct Shape<'a> {
    pub(super) types: Vec<&'a DataType>,
    /// Bounds on the key, if it is one integer.
    pub(super) bounds: Option<RangeInclusive<i64>>,
    pub(super) expected_groups: usize,
}

/// Identifies a group: its shard in the high half, and its number there in the low half.
pub(super) fn split_group_id(id: i64) -> (usize, usize) {
    ((id >> 32) as usize, id as u32 as usize)
}

impl SharedGroups {
    pub(super) fn new(shape: Shape<'_>, measures: &[Measure], threads: usize, memory: &MemoryReservation) -> Result<Self> {
        let count = if shape.expected_groups < MIN_SHARDED_GROUPS { 1 } else { (4 * threads).next_power_of_two().clamp(16, 256) };
        let width = |bounds: &RangeInclusive<i64>| bounds.end().abs_diff(*bounds.start());
        let direct = shape.bounds.filter(|bounds| width(bounds) < MAX_DIRECT_RANGE.min(16 * shape.expected_groups as u64)).map(|bounds| {
            let shift = (width(&bounds) + 1).div_ceil(count as u64).next_power_of_two().trailing_zeros();
            (bounds, shift)
        });
        let shard = |number: usize| {
            let range = direct.as_ref().and_then(|(bounds, shift)| {
                let start = bounds.start().checked_add((number as i64) << shift).filter(|start| start <= bounds.end())?;
                Some(start..=start.saturating_add((1 << shift) - 1).min(*bounds.end()))
            });
            let keys = KeyTable::new(shape.types.iter().copied(), range);
            Ok(Mutex::new(Shard { keys, totals: Totals::new(measures)?, reservation: memory.new_empty() }))
        };
        Ok(Self { shards: (0..count).map(shard).collect::<Result<_>>()?, direct })
    }

    /// The rows of `keys` that belong to each shard.
    fn route(&self, keys: &Keys) -> Vec<Vec<u32>> {
        let count = self.shards.len();
        if count == 1 {
            return vec![(0..keys.len() as u32).collect()];
        }
        let mut rows: Vec<Vec<u32>> = (0..count).map(|_| Vec::with_capacity(keys.len() / count * 5 / 4)).collect();
        if let (Some((bounds, shift)), Some((words, _))) = (&self.direct, keys.as_words()) {
            let shard_of = |word: &i64| (word.wrapping_sub(*bounds.start()) as u64 >> shift) as usize & (count - 1);
            let mut start = 0;
            // Keys from a dictionary come in order, so they fall into long stretches.
            for stretch in words.chunk_by(|left, right| shard_of(left) == shard_of(right)) {
                rows[shard_of(&stretch[0])].extend(start..start + stretch.len() as u32);
                start += stretch.len() as u32;
            }
        } else {
            keys.hashes().iter().zip(0..).for_each(|(hash, row)| rows[(hash >> 32) as usize & (count - 1)].push(row));
        }
        rows
    }

    /// Makes sure that each of `rows` keys has a group. With `totals`, adds slot `slots[row]` of those to it.
    /// With `ids`, notes each row's group id there.
    pub(super) fn merge(&self, keys: &[ArrayRef], rows: usize, totals: Option<(&Totals, &[u32])>, mut ids: Option<&mut [i64]>) -> Result<()> {
        let keys = Keys::new(keys, rows)?;
        let mut waiting: Vec<(usize, Vec<u32>)> = self.route(&keys).into_iter().enumerate().filter(|(_, rows)| !rows.is_empty()).collect();
        let mut groups = Vec::new();
        while !waiting.is_empty() {
            // Any free shard will do. Only if all are busy is there reason to wait.
            let free = waiting.iter().enumerate().rev().find_map(|(at, (shard, _))| Some((at, self.shards[*shard].try_lock().ok()?)));
            let (at, mut shard) = free.unwrap_or_else(|| (0, lock(&self.shards[waiting[0].0])));
            let (number, rows) = waiting.swap_remove(at);
            shard.keys.intern(&keys, &rows, &mut groups)?;
            if let Some((totals, slots)) = totals {
                let count = shard.keys.len();
                shard.totals.grow(count);
                shard.totals.absorb(totals, &rows.iter().map(|&row| slots[row as usize]).collect::<Vec<_>>(), &groups)?;
            }
            if let Some(ids) = &mut ids {
                rows.iter().zip(&groups).for_each(|(&row, &group)| ids[row as usize] = (number as i64) << 32 | i64::from(group));
            }
            shard.reservation.try_resize(shard.keys.byte_size() + shard.totals.byte_size())?;
        }
        Ok(())
    }

    pub(super) fn into_shards(self) -> impl Iterator<Item = Shard> {
        self.shards.into_iter().map(|shard| shard.into_inner().unwrap_or_else(PoisonError::into_inner))
    }
}

/// A worker that panics fails the query by itself, so what it leaves behind is never read.
fn lock(shard: &Mutex<Shard>) -> MutexGuard<'_, Shard> {
    shard.lock().unwrap_or_else(PoisonError::into_inner)
}
