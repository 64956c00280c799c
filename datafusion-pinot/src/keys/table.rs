//! Numbers distinct keys 0, 1, 2… in order of arrival.

use std::hint::select_unpredictable;
use std::ops::RangeInclusive;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, resources_err};
use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u32x8};

use super::{Keys, StoredKeys};

/// The rows that are probed before their keys are compared.
const CHUNK_ROWS: usize = 512;

/// Half of a bucket's places, so that few overflow into the next.
const KEYS_PER_BUCKET: usize = 4;

/// One cache line. Places fill from the first, and a tag of 0 is a free place.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Bucket {
    tags: [u32; 8],
    numbers: [u32; 8],
}

fn tag_of(hash: u64) -> u32 {
    hash as u32 | 1 << 31
}

pub(crate) struct KeyTable {
    keys: StoredKeys,
    /// A power of two of them, and a spare one that takes the writes of keys which are not new.
    buckets: Vec<Bucket>,
    hashed: usize,
    direct: Option<Direct>,
}

/// A key of one integer in a known range finds its number by position, with no hashing.
struct Direct {
    range: RangeInclusive<i64>,
    /// Each key's number plus 1, or 0. Empty until first used.
    numbers: Vec<u32>,
}

impl KeyTable {
    /// Keys outside the `direct` range, which wrong metadata could cause, are hashed like any other.
    pub(crate) fn new<'a>(types: impl IntoIterator<Item = &'a DataType>, direct: Option<RangeInclusive<i64>>) -> Self {
        Self::of(StoredKeys::new(types), direct)
    }

    fn of(keys: StoredKeys, direct: Option<RangeInclusive<i64>>) -> Self {
        Self { keys, buckets: Vec::new(), hashed: 0, direct: direct.map(|range| Direct { range, numbers: Vec::new() }) }
    }

    pub(crate) fn len(&self) -> usize {
        self.keys.len()
    }

    /// The keys, by number.
    pub(crate) fn keys(&self) -> &StoredKeys {
        &self.keys
    }

    /// Forgets every key, and keeps the room for as many.
    pub(crate) fn clear(&mut self) {
        let mut buckets = std::mem::take(&mut self.buckets);
        buckets.fill(Bucket::default());
        *self = Self { buckets, ..Self::of(self.keys.emptied(), self.direct.take().map(|direct| direct.range)) };
    }

    pub(crate) fn byte_size(&self) -> usize {
        self.keys.byte_size()
            + size_of_val(self.buckets.as_slice())
            + self.direct.as_ref().map_or(0, |direct| 4 * direct.numbers.len())
    }

    /// Makes room for `more` keys, so that the table need not be rebuilt as they arrive.
    pub(crate) fn expect(&mut self, more: usize) {
        if self.direct.is_none() {
            self.reserve(more);
        }
    }

    /// The number of every row of `arrays`.
    pub(crate) fn intern_all(&mut self, arrays: &[ArrayRef], numbers: &mut Vec<u32>) -> Result<()> {
        let rows: Vec<u32> = (0..arrays.first().map_or(0, |array| array.len() as u32)).collect();
        self.intern(&Keys::new(arrays, rows.len())?, &rows, numbers)
    }

    /// Replaces the contents of `numbers` with the number of each of `rows`.
    pub(crate) fn intern(&mut self, keys: &Keys, rows: &[u32], numbers: &mut Vec<u32>) -> Result<()> {
        if self.len() + rows.len() >= 1 << 31 {
            return resources_err!("too many groups for one table");
        }
        numbers.resize(rows.len(), 0);
        let (Some(direct), Some((words, valid))) = (&mut self.direct, keys.as_words()) else {
            self.intern_hashed(keys, rows, numbers);
            return Ok(());
        };
        if direct.numbers.is_empty() {
            direct.numbers = vec![0; direct.range.end().abs_diff(*direct.range.start()) as usize + 1];
        }
        let (start, table, known) = (*direct.range.start(), direct.numbers.as_mut_slice(), self.keys.len());
        let (mut new_rows, mut others) = (Vec::new(), Vec::new());
        for (position, (&row, number)) in rows.iter().zip(numbers.iter_mut()).enumerate() {
            let offset = words[row as usize].wrapping_sub(start) as usize;
            match table.get_mut(offset).filter(|_| valid.is_none_or(|valid| valid.is_valid(row as usize))) {
                Some(entry) => {
                    if *entry == 0 {
                        new_rows.push(row);
                        *entry = (known + new_rows.len()) as u32;
                    }
                    *number = *entry - 1;
                }
                None => others.push(position),
            }
        }
        self.keys.append(keys, &new_rows);
        if !others.is_empty() {
            let mut found = vec![0; others.len()];
            self.intern_hashed(keys, &others.iter().map(|&position| rows[position]).collect::<Vec<_>>(), &mut found);
            others.into_iter().zip(found).for_each(|(position, number)| numbers[position] = number);
        }
        Ok(())
    }

    /// Matches tags first and compares keys afterwards, column by column, which keeps every loop simple.
    fn intern_hashed(&mut self, keys: &Keys, rows: &[u32], numbers: &mut [u32]) {
        let (hashes, mut new_rows, mut differing) = (keys.hashes(), [0; CHUNK_ROWS], Vec::new());
        for (rows, numbers) in rows.chunks(CHUNK_ROWS).zip(numbers.chunks_mut(CHUNK_ROWS)) {
            self.reserve(rows.len());
            let (buckets, known) = (self.buckets.as_mut_slice(), self.keys.len() as u32);
            let new =
                dispatch!(Level::new(), simd => probe(simd, buckets, hashes, rows, known, numbers, &mut new_rows));
            self.hashed += new;
            self.keys.append(keys, &new_rows[..new]);
            self.keys.find_differing(keys, rows, numbers, &mut differing);
            for position in differing.drain(..) {
                numbers[position] = self.intern_after_collision(keys, rows[position]);
            }
        }
    }

    #[cold]
    fn intern_after_collision(&mut self, keys: &Keys, row: u32) -> u32 {
        let (tag, mask) = (tag_of(keys.hashes()[row as usize]), self.buckets.len() - 2);
        let mut at = 8 * (tag as usize & mask);
        loop {
            let (bucket, place) = (&mut self.buckets[(at / 8) & mask], at % 8);
            if bucket.tags[place] == 0 {
                (bucket.tags[place], bucket.numbers[place]) = (tag, self.keys.len() as u32);
                self.keys.append(keys, &[row]);
                self.hashed += 1;
            }
            if bucket.tags[place] == tag {
                let mut differing = Vec::new();
                self.keys.find_differing(keys, &[row], &[bucket.numbers[place]], &mut differing);
                if differing.is_empty() {
                    return bucket.numbers[place];
                }
            }
            at += 1;
        }
    }

    fn reserve(&mut self, more: usize) {
        let needed = (self.hashed + more).div_ceil(KEYS_PER_BUCKET).next_power_of_two();
        if needed < self.buckets.len() {
            return;
        }
        // Small tables grow in large steps, since moving keys costs as much as inserting them.
        let size = if self.hashed > 0 && needed <= 1 << 12 { 2 * needed } else { needed };
        let (mut buckets, mut filled) = (vec![Bucket::default(); size + 1], vec![0_u8; size]);
        for bucket in &self.buckets[..self.buckets.len().saturating_sub(1)] {
            for (&tag, &number) in bucket.tags.iter().zip(&bucket.numbers).take_while(|(tag, _)| **tag != 0) {
                let mut at = tag as usize & (size - 1);
                while filled[at] == 8 {
                    at = (at + 1) & (size - 1);
                }
                let place = usize::from(filled[at]);
                (buckets[at].tags[place], buckets[at].numbers[place]) = (tag, number);
                filled[at] += 1;
            }
        }
        self.buckets = buckets;
    }
}

/// Gives each row the number of the first key with its tag, adding the tag if it is new. Returns how many were.
///
/// Whether a key is new is as good as random, so nothing here branches on it.
#[inline(always)]
fn probe<S: Simd>(
    simd: S,
    buckets: &mut [Bucket],
    hashes: &[u64],
    rows: &[u32],
    known: u32,
    numbers: &mut [u32],
    new_rows: &mut [u32; CHUNK_ROWS],
) -> usize {
    let (spare, mut new) = (buckets.len() - 1, 0);
    let mask = spare - 1;
    let mut tags = [0; CHUNK_ROWS + 16];
    tags.iter_mut().zip(rows).for_each(|(tag, &row)| *tag = tag_of(hashes[row as usize]));
    for (((&row, number), &tag), &later) in rows.iter().zip(numbers).zip(&tags).zip(&tags[16..]) {
        pinot_segment::prefetch(&buckets[later as usize & mask]);
        let mut at = tag as usize & mask;
        let (places, free) = loop {
            let found = u32x8::from_slice(simd, &buckets[at].tags);
            let free = found.simd_eq(0).to_bitmask();
            match free | found.simd_eq(tag).to_bitmask() {
                0 => at = (at + 1) & mask,
                places => break (places, free),
            }
        };
        let place = places.trailing_zeros() as usize % 8;
        let is_new = places == free;
        *number = select_unpredictable(is_new, known + new as u32, buckets[at].numbers[place]);
        let written = &mut buckets[select_unpredictable(is_new, at, spare)];
        (written.tags[place], written.numbers[place]) = (tag, *number);
        new_rows[new % CHUNK_ROWS] = row;
        new += usize::from(is_new);
    }
    new
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::sync::Arc;

    use datafusion::arrow::array::{Int64Array, StringViewArray};
    use rand::prelude::*;

    use super::*;

    #[test]
    fn agrees_with_a_hash_map_even_when_hashes_collide_or_bounds_are_wrong() {
        let mut rng = StdRng::seed_from_u64(6);
        for (columns, direct) in [(1, None), (1, Some(5..=20)), (2, None)] {
            let mut table = KeyTable::new(&[DataType::Int64, DataType::Utf8View][..columns], direct);
            let mut expected = HashMap::new();
            for round in 0..6 {
                let mut value = || (round < 2 || rng.random_bool(0.9)).then(|| rng.random_range(0..40_i64));
                let rows: Vec<_> = (0..700)
                    .map(|_| (value(), value().filter(|_| columns == 2).map(|n| "x".repeat(n as usize))))
                    .collect();
                let arrays: [ArrayRef; 2] = [
                    Arc::new(Int64Array::from_iter(rows.iter().map(|row| row.0))),
                    Arc::new(StringViewArray::from_iter(rows.iter().map(|row| row.1.clone()))),
                ];
                let keys = Keys::new(&arrays[..columns], rows.len()).unwrap();
                let hashes = keys.hashes().iter().map(|hash| hash % 13).collect();
                let keys = keys.with_hashes(hashes);
                let mut numbers = Vec::new();
                table.intern(&keys, &(0..700).collect::<Vec<_>>(), &mut numbers).unwrap();
                for (row, number) in rows.into_iter().zip(numbers) {
                    assert_eq!(*expected.entry(row).or_insert(number), number);
                }
                assert_eq!(table.len(), expected.len());
            }
        }
    }
}
