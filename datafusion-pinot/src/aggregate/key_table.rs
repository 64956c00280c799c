//! Numbers distinct keys 0, 1, 2… in order of arrival.

use std::cell::OnceCell;
use std::hash::BuildHasher;
use std::ops::RangeInclusive;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringViewArray, StringViewBuilder};
use datafusion::arrow::buffer::{NullBuffer, ScalarBuffer};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, resources_err};
use foldhash::fast::RandomState;

use crate::words;

static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);

/// Rows of keys, ready to be hashed and compared.
pub(super) struct Keys {
    columns: Vec<(Values, Option<NullBuffer>)>,
    hashes: OnceCell<Vec<u64>>,
    len: usize,
}

enum Values {
    Words(ScalarBuffer<i64>),
    Text(StringViewArray),
}

#[inline(always)]
fn mix(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word) * 0x9E37_79B9_7F4A_7C15;
    (product >> 64) as u64 ^ product as u64
}

impl Keys {
    pub(super) fn new(arrays: &[ArrayRef], len: usize) -> Result<Self> {
        let column = |array: &ArrayRef| {
            let values = match words::for_grouping(array) {
                Some(words) => Values::Words(words),
                None => Values::Text(cast(array, &DataType::Utf8View)?.as_string_view().clone()),
            };
            Ok((values, array.nulls().filter(|valid| valid.null_count() > 0).cloned()))
        };
        Ok(Self { columns: arrays.iter().map(column).collect::<Result<_>>()?, hashes: OnceCell::new(), len })
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// The key's word if it is one column of them, and which rows are not null.
    pub(super) fn as_words(&self) -> Option<(&[i64], Option<&NullBuffer>)> {
        match self.columns.as_slice() {
            [(Values::Words(words), valid)] => Some((words, valid.as_ref())),
            _ => None,
        }
    }

    /// A table uses the low half of each hash, which leaves the high half for picking a table.
    pub(super) fn hashes(&self) -> &[u64] {
        self.hashes.get_or_init(|| {
            let hasher = &*HASHER;
            let mut hashes = vec![hasher.hash_one(0); self.len];
            for (values, valid) in &self.columns {
                match values {
                    Values::Words(words) => hashes.iter_mut().zip(words).for_each(|(hash, word)| *hash = mix(*hash, *word as u64)),
                    Values::Text(text) => {
                        for (row, (hash, &view)) in hashes.iter_mut().zip(text.views()).enumerate() {
                            *hash = match view as u32 {
                                _ if valid.as_ref().is_some_and(|valid| valid.is_null(row)) => *hash,
                                ..=12 => mix(mix(*hash, view as u64), (view >> 64) as u64),
                                _ => mix(*hash, hasher.hash_one(text.value(row))),
                            };
                        }
                    }
                }
            }
            // One multiplication leaves evenly spaced keys in clusters.
            hashes.iter_mut().for_each(|hash| *hash = mix(*hash, 0));
            hashes
        })
    }
}

struct StoredColumn {
    data_type: DataType,
    values: StoredValues,
    /// As long as the table once any key is null, and empty until then.
    is_null: Vec<bool>,
}

enum StoredValues {
    Words(Vec<i64>),
    Text(Box<StringViewBuilder>),
}

pub(super) struct KeyTable {
    columns: Vec<StoredColumn>,
    len: usize,
    /// Open addressing. An entry is the low half of a hash, then the key's number plus 1; or 0 if free.
    entries: Vec<u64>,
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
    pub(super) fn new<'a>(types: impl IntoIterator<Item = &'a DataType>, direct: Option<RangeInclusive<i64>>) -> Self {
        let column = |data_type: &DataType| StoredColumn {
            data_type: data_type.clone(),
            values: match words::fits(data_type) {
                true => StoredValues::Words(Vec::new()),
                false => StoredValues::Text(Box::new(StringViewBuilder::with_capacity(0))),
            },
            is_null: Vec::new(),
        };
        let direct = direct.map(|range| Direct { range, numbers: Vec::new() });
        Self { columns: types.into_iter().map(column).collect(), len: 0, entries: Vec::new(), hashed: 0, direct }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// An empty table for the same keys.
    pub(super) fn emptied(&self) -> Self {
        Self::new(self.columns.iter().map(|column| &column.data_type), self.direct.as_ref().map(|direct| direct.range.clone()))
    }

    pub(super) fn byte_size(&self) -> usize {
        let columns = self.columns.iter().map(|column| {
            column.is_null.capacity()
                + match &column.values {
                    StoredValues::Words(words) => 8 * words.capacity(),
                    StoredValues::Text(text) => text.allocated_size(),
                }
        });
        columns.sum::<usize>() + 8 * self.entries.capacity() + self.direct.as_ref().map_or(0, |direct| 4 * direct.numbers.capacity())
    }

    /// The number of every row of `arrays`.
    pub(super) fn intern_all(&mut self, arrays: &[ArrayRef], numbers: &mut Vec<u32>) -> Result<()> {
        let rows: Vec<u32> = (0..arrays.first().map_or(0, |array| array.len() as u32)).collect();
        self.intern(&Keys::new(arrays, rows.len())?, &rows, numbers)
    }

    /// Replaces the contents of `numbers` with the number of each of `rows`.
    pub(super) fn intern(&mut self, keys: &Keys, rows: &[u32], numbers: &mut Vec<u32>) -> Result<()> {
        if self.len + rows.len() >= 1 << 31 {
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
        let (start, table) = (*direct.range.start(), direct.numbers.as_mut_slice());
        let (mut new_rows, mut others) = (Vec::new(), Vec::new());
        for (position, (&row, number)) in rows.iter().zip(numbers.iter_mut()).enumerate() {
            let offset = words[row as usize].wrapping_sub(start) as usize;
            match table.get_mut(offset).filter(|_| valid.is_none_or(|valid| valid.is_valid(row as usize))) {
                Some(entry) => {
                    if *entry == 0 {
                        new_rows.push(row);
                        *entry = (self.len + new_rows.len()) as u32;
                    }
                    *number = *entry - 1;
                }
                None => others.push(position),
            }
        }
        self.append(keys, &new_rows);
        if !others.is_empty() {
            let mut found = vec![0; others.len()];
            self.intern_hashed(keys, &others.iter().map(|&position| rows[position]).collect::<Vec<_>>(), &mut found);
            others.into_iter().zip(found).for_each(|(position, number)| numbers[position] = number);
        }
        Ok(())
    }

    /// Matches hashes first and compares keys afterwards, column by column. Each loop's memory accesses are then
    /// independent, so the processor overlaps their cache misses.
    fn intern_hashed(&mut self, keys: &Keys, rows: &[u32], numbers: &mut [u32]) {
        const CHUNK_ROWS: usize = 512;
        let hashes = keys.hashes();
        let (mut new_rows, mut differing) = (Vec::with_capacity(CHUNK_ROWS.min(rows.len())), Vec::new());
        for (rows, numbers) in rows.chunks(CHUNK_ROWS).zip(numbers.chunks_mut(CHUNK_ROWS)) {
            self.reserve(rows.len());
            let (mask, entries) = (self.entries.len() - 1, self.entries.as_mut_slice());
            if mask >= 1 << 14 {
                // Reading each first entry ahead of the branches below brings them all into the cache at once.
                std::hint::black_box(rows.iter().fold(0, |bits, &row| bits | entries[hashes[row as usize] as usize & mask]));
            }
            new_rows.clear();
            for (&row, number) in rows.iter().zip(numbers.iter_mut()) {
                let tag = hashes[row as usize] as u32;
                let mut at = tag as usize & mask;
                while entries[at] != 0 && (entries[at] >> 32) as u32 != tag {
                    at = (at + 1) & mask;
                }
                if entries[at] == 0 {
                    new_rows.push(row);
                    entries[at] = u64::from(tag) << 32 | (self.len + new_rows.len()) as u64;
                }
                *number = entries[at] as u32 - 1;
            }
            self.hashed += new_rows.len();
            self.append(keys, &new_rows);
            self.find_differing(keys, rows, numbers, &mut differing);
            for position in differing.drain(..) {
                numbers[position] = self.intern_after_collision(keys, rows[position]);
            }
        }
    }

    #[cold]
    fn intern_after_collision(&mut self, keys: &Keys, row: u32) -> u32 {
        let (tag, mask) = (keys.hashes()[row as usize] as u32, self.entries.len() - 1);
        let mut at = tag as usize & mask;
        while self.entries[at] != 0 {
            if (self.entries[at] >> 32) as u32 == tag {
                let (number, mut differing) = (self.entries[at] as u32 - 1, Vec::new());
                self.find_differing(keys, &[row], &[number], &mut differing);
                if differing.is_empty() {
                    return number;
                }
            }
            at = (at + 1) & mask;
        }
        self.append(keys, &[row]);
        self.hashed += 1;
        self.entries[at] = u64::from(tag) << 32 | self.len as u64;
        self.len as u32 - 1
    }

    /// Keeps the table at most half full.
    fn reserve(&mut self, more: usize) {
        let size = (2 * (self.hashed + more)).next_power_of_two().max(16);
        if size <= self.entries.len() {
            return;
        }
        let mut entries = vec![0; size];
        for &entry in self.entries.iter().filter(|entry| **entry != 0) {
            let mut at = (entry >> 32) as usize & (size - 1);
            while entries[at] != 0 {
                at = (at + 1) & (size - 1);
            }
            entries[at] = entry;
        }
        self.entries = entries;
    }

    fn append(&mut self, keys: &Keys, rows: &[u32]) {
        for (stored, (values, valid)) in self.columns.iter_mut().zip(&keys.columns) {
            let is_null = |row: u32| valid.as_ref().is_some_and(|valid| valid.is_null(row as usize));
            match (&mut stored.values, values) {
                (StoredValues::Words(stored), Values::Words(words)) => stored.extend(rows.iter().map(|&row| words[row as usize])),
                (StoredValues::Text(stored), Values::Text(text)) => {
                    rows.iter().for_each(|&row| stored.append_value(if is_null(row) { "" } else { text.value(row as usize) }));
                }
                _ => unreachable!("a key column keeps its type"),
            }
            if valid.is_some() || !stored.is_null.is_empty() {
                stored.is_null.resize(self.len, false);
                stored.is_null.extend(rows.iter().map(|&row| is_null(row)));
            }
        }
        self.len += rows.len();
    }

    /// Appends the positions in `rows` whose keys differ from the stored keys with their `numbers`.
    fn find_differing(&self, keys: &Keys, rows: &[u32], numbers: &[u32], differing: &mut Vec<usize>) {
        let pairs = || rows.iter().zip(numbers).map(|(&row, &number)| (row as usize, number as usize)).enumerate();
        for (stored, (values, valid)) in self.columns.iter().zip(&keys.columns) {
            let is_null = |row: usize| valid.as_ref().is_some_and(|valid| valid.is_null(row));
            match (&stored.values, values) {
                (StoredValues::Words(stored), Values::Words(words)) => {
                    differing.extend(pairs().filter(|&(_, (row, number))| words[row] != stored[number]).map(|(at, _)| at));
                }
                (StoredValues::Text(stored), Values::Text(text)) => {
                    let differs = |row, number| !is_null(row) && text.value(row).as_bytes() != stored.get_value(number);
                    differing.extend(pairs().filter(|&(_, (row, number))| differs(row, number)).map(|(at, _)| at));
                }
                _ => unreachable!("a key column keeps its type"),
            }
            if valid.is_some() || !stored.is_null.is_empty() {
                let differs = |row, number: usize| is_null(row) != (stored.is_null.get(number) == Some(&true));
                differing.extend(pairs().filter(|&(_, (row, number))| differs(row, number)).map(|(at, _)| at));
            }
        }
    }

    /// The words of one column, by number.
    pub(super) fn words(&self, column: usize) -> &[i64] {
        match &self.columns[column].values {
            StoredValues::Words(words) => words,
            StoredValues::Text(_) => &[],
        }
    }

    /// For each key, whether one of its columns is null. It may be shorter than the table.
    pub(super) fn nulls(&self, column: usize) -> &[bool] {
        &self.columns[column].is_null
    }

    /// The keys, by number, leaving the table empty.
    pub(super) fn take(&mut self) -> Result<Vec<ArrayRef>> {
        let table = std::mem::replace(self, self.emptied());
        table.columns.into_iter().map(|column| match column.values {
            StoredValues::Words(words) => finish(words, &column.is_null, &column.data_type),
            StoredValues::Text(mut text) => finish_text(text.finish(), &column.is_null, &column.data_type),
        }).collect()
    }

    /// A copy of the first column of the keys, by number.
    pub(super) fn first_column(&self) -> Result<ArrayRef> {
        let column = &self.columns[0];
        match &column.values {
            StoredValues::Words(words) => finish(words.clone(), &column.is_null, &column.data_type),
            StoredValues::Text(text) => finish_text(text.finish_cloned(), &column.is_null, &DataType::Utf8View),
        }
    }
}

fn finish(words: Vec<i64>, is_null: &[bool], data_type: &DataType) -> Result<ArrayRef> {
    words::to_array(words, is_null.contains(&true).then(|| is_null.iter().map(|null| !null).collect()), data_type)
}

fn finish_text(text: StringViewArray, is_null: &[bool], data_type: &DataType) -> Result<ArrayRef> {
    let mut text: ArrayRef = Arc::new(text);
    if is_null.contains(&true) {
        text = datafusion::arrow::compute::nullif(&text, &is_null.to_vec().into())?;
    }
    Ok(cast(&text, data_type)?)
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use datafusion::arrow::array::Int64Array;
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
                let rows: Vec<_> = (0..700).map(|_| (value(), value().filter(|_| columns == 2).map(|n| "x".repeat(n as usize)))).collect();
                let arrays: [ArrayRef; 2] =
                    [Arc::new(Int64Array::from_iter(rows.iter().map(|row| row.0))), Arc::new(StringViewArray::from_iter(rows.iter().map(|row| row.1.clone())))];
                let mut keys = Keys::new(&arrays[..columns], rows.len()).unwrap();
                keys.hashes = keys.hashes().iter().map(|hash| hash % 13).collect::<Vec<_>>().into();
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
