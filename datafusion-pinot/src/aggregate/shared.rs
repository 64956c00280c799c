//! The groups of a whole query. Workers merge into shards under separate locks, so each group exists once and no
//! final merge is left to do.
//!
//! With many groups, a shard's table would have left the processor's cache by the time the next few keys reach it.
//! Keys then wait in the shard's inbox, which is only appended to, and are merged many at a time.

use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_plan::metrics::Count;

use super::plan::{Measure, Operation};
use super::totals::Totals;
use crate::keys::KeyTable;
use crate::keys::{Keys, StoredKeys};
use crate::metrics::AggregateMetrics;
use crate::thresholds::Thresholds;

/// The fewest shards of a table whose merge is deferred.
const DEFERRED_SHARDS: usize = 128;

pub(super) struct Shard {
    pub(super) keys: KeyTable,
    pub(super) totals: Totals,
    inbox: Option<Inbox>,
    measures: Arc<[Measure]>,
    reservation: MemoryReservation,
}

struct Inbox {
    keys: StoredKeys,
    /// Kept only where they are slow to compute again.
    hashes: Option<Vec<u64>>,
    totals: Totals,
    min_keys: usize,
    merges: Count,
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

impl Shard {
    /// Makes sure that each of `rows` has a group, and adds slot `picks[i]` of `totals` to that of `rows[i]`.
    fn merge(&mut self, keys: &Keys, rows: &[u32], totals: Option<(&Totals, &[u32])>) -> Result<Vec<u32>> {
        let mut groups = Vec::new();
        self.keys.intern(keys, rows, &mut groups)?;
        if let Some((totals, picks)) = totals {
            self.totals.grow(self.keys.len());
            self.totals.absorb(totals, picks, &groups)?;
        }
        Ok(groups)
    }

    /// As [`merge`](Self::merge), now or later.
    fn receive(&mut self, keys: &Keys, rows: &[u32], totals: Option<(&Totals, &[u32])>) -> Result<()> {
        let Some(inbox) = &mut self.inbox else { return self.merge(keys, rows, totals).map(drop) };
        inbox.keys.append(keys, rows);
        if let Some(hashes) = &mut inbox.hashes {
            let known = keys.hashes();
            hashes.extend(rows.iter().map(|&row| known[row as usize]));
        }
        totals.into_iter().for_each(|(totals, picks)| inbox.totals.append(totals, picks));
        if inbox.keys.len() >= inbox.min_keys.max(2 * self.keys.len()) { self.merge_inbox() } else { Ok(()) }
    }

    /// Brings the keys and totals up to date.
    pub(super) fn merge_inbox(&mut self) -> Result<()> {
        let Some(inbox) = self.inbox.as_mut().filter(|inbox| inbox.keys.len() > 0) else { return Ok(()) };
        inbox.merges.add(1);
        let (empty, totals) =
            (inbox.keys.emptied(), std::mem::replace(&mut inbox.totals, Totals::new(&self.measures)?));
        let mut keys = std::mem::replace(&mut inbox.keys, empty).into_keys();
        if let Some(hashes) = inbox.hashes.as_mut().map(std::mem::take) {
            keys = keys.with_hashes(hashes);
        }
        let rows: Vec<u32> = (0..keys.len() as u32).collect();
        self.keys.expect(keys.len().saturating_sub(self.keys.len()));
        self.merge(&keys, &rows, Some((&totals, rows.as_slice())).filter(|_| !totals.rows.is_empty())).map(drop)
    }

    fn reserve_memory(&self) -> Result<()> {
        let inbox = self.inbox.as_ref().map_or(0, |inbox| {
            inbox.keys.byte_size()
                + inbox.totals.byte_size()
                + inbox.hashes.as_ref().map_or(0, |hashes| 8 * hashes.capacity())
        });
        self.reservation.try_resize(self.keys.byte_size() + self.totals.byte_size() + inbox)
    }
}

impl SharedGroups {
    pub(super) fn new(
        shape: Shape<'_>,
        measures: &Arc<[Measure]>,
        threads: usize,
        memory: &MemoryReservation,
        thresholds: &Thresholds,
        metrics: &AggregateMetrics,
    ) -> Result<Self> {
        let width = |bounds: &RangeInclusive<i64>| bounds.end().abs_diff(*bounds.start());
        let bounds = shape
            .bounds
            .filter(|bounds| width(bounds) < thresholds.max_direct_range.min(16 * shape.expected_groups as u64));
        let is_native = measures.iter().all(|measure| !matches!(measure.operation, Operation::Foreign(_)));
        let is_deferred = shape.expected_groups >= thresholds.min_deferred_groups && bounds.is_none() && is_native;
        let count = if shape.expected_groups < thresholds.min_sharded_groups {
            1
        } else {
            metrics.sharded_tables.add(1);
            (4 * threads).next_power_of_two().clamp(if is_deferred { DEFERRED_SHARDS } else { 16 }, 256)
        };
        let direct = bounds.map(|bounds| {
            let shift = (width(&bounds) + 1).div_ceil(count as u64).next_power_of_two().trailing_zeros();
            (bounds, shift)
        });
        let shard = |number: usize| {
            let range = direct.as_ref().and_then(|(bounds, shift)| {
                let start =
                    bounds.start().checked_add((number as i64) << shift).filter(|start| start <= bounds.end())?;
                Some(start..=start.saturating_add((1 << shift) - 1).min(*bounds.end()))
            });
            let keys = KeyTable::new(shape.types.iter().copied(), range);
            let mut inbox = None;
            if is_deferred {
                let hashes = shape.types.iter().any(|data_type| data_type.is_string()).then(Vec::new);
                inbox = Some(Inbox {
                    keys: keys.keys().emptied(),
                    hashes,
                    totals: Totals::new(measures)?,
                    min_keys: thresholds.min_inbox_keys,
                    merges: metrics.deferred_merges.clone(),
                });
            }
            Ok(Mutex::new(Shard {
                keys,
                totals: Totals::new(measures)?,
                inbox,
                measures: Arc::clone(measures),
                reservation: memory.new_empty(),
            }))
        };
        Ok(Self { shards: (0..count).map(shard).collect::<Result<_>>()?, direct })
    }

    /// The rows of `keys` that belong to each shard.
    fn route(&self, keys: &Keys) -> Vec<Vec<u32>> {
        let count = self.shards.len();
        if count == 1 {
            return vec![(0..keys.len() as u32).collect()];
        }
        let mut rows: Vec<Vec<u32>> = (0..count).map(|_| Vec::with_capacity(keys.len() / count * 3 / 2)).collect();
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

    /// Calls `visit` with each shard that some of the `count` keys belong to, its number, and those keys' rows.
    fn visit(
        &self,
        keys: &[ArrayRef],
        count: usize,
        mut visit: impl FnMut(&mut Shard, usize, &Keys, &[u32]) -> Result<()>,
    ) -> Result<()> {
        let keys = Keys::new(keys, count)?;
        let mut waiting: Vec<(usize, Vec<u32>)> =
            self.route(&keys).into_iter().enumerate().filter(|(_, rows)| !rows.is_empty()).collect();
        while !waiting.is_empty() {
            // Any free shard will do. Only if all are busy is there reason to wait.
            let free = waiting
                .iter()
                .enumerate()
                .rev()
                .find_map(|(at, (shard, _))| Some((at, self.shards[*shard].try_lock().ok()?)));
            let (at, mut shard) = free.unwrap_or_else(|| (0, lock(&self.shards[waiting[0].0])));
            let (number, rows) = waiting.swap_remove(at);
            visit(&mut shard, number, &keys, &rows)?;
            shard.reserve_memory()?;
        }
        Ok(())
    }

    /// Adds slot `slots[row]` of the sealed `totals` to the group of each row of `keys`.
    pub(super) fn merge(&self, keys: &[ArrayRef], totals: &Totals, slots: &[u32]) -> Result<()> {
        let mut picks = Vec::new();
        self.visit(keys, slots.len(), |shard, _, keys, rows| {
            picks.clear();
            picks.extend(rows.iter().map(|&row| slots[row as usize]));
            shard.receive(keys, rows, Some((totals, &picks)))
        })
    }

    /// Adds `count` keys to groups that have no totals.
    pub(super) fn add_keys(&self, keys: &[ArrayRef], count: usize) -> Result<()> {
        self.visit(keys, count, |shard, _, keys, rows| shard.receive(keys, rows, None))
    }

    /// The id of the group of each of `count` keys, which is created if need be.
    pub(super) fn ids(&self, keys: &[ArrayRef], count: usize) -> Result<Vec<i64>> {
        let mut ids = vec![0; count];
        self.visit(keys, count, |shard, number, keys, rows| {
            let groups = shard.merge(keys, rows, None)?;
            rows.iter()
                .zip(groups)
                .for_each(|(&row, group)| ids[row as usize] = (number as i64) << 32 | i64::from(group));
            Ok(())
        })?;
        Ok(ids)
    }

    pub(super) fn into_shards(self) -> Vec<Shard> {
        self.shards.into_iter().map(|shard| shard.into_inner().unwrap_or_else(PoisonError::into_inner)).collect()
    }
}

/// A worker that panics fails the query by itself, so what it leaves behind is never read.
fn lock(shard: &Mutex<Shard>) -> MutexGuard<'_, Shard> {
    shard.lock().unwrap_or_else(PoisonError::into_inner)
}
