//! Columns of group keys, in the form in which they are hashed, compared and stored.

use std::cell::OnceCell;
use std::hash::BuildHasher;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, LargeStringArray};
use datafusion::arrow::buffer::{Buffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use foldhash::fast::RandomState;

use crate::words;

static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);

/// Rows of keys. A null key's word is 0 and its text is empty.
pub(crate) struct Keys {
    columns: Vec<(Values, Option<NullBuffer>)>,
    hashes: OnceCell<Vec<u64>>,
    len: usize,
}

enum Values {
    Words(ScalarBuffer<i64>),
    Text(Text<ScalarBuffer<i64>, Buffer>),
}

/// Values end to end, with the start of each and the end of the last.
struct Text<Offsets, Bytes> {
    offsets: Offsets,
    bytes: Bytes,
}

impl<Offsets: AsRef<[i64]>, Bytes: std::ops::Deref<Target = [u8]>> Text<Offsets, Bytes> {
    #[inline(always)]
    fn get(&self, row: usize) -> &[u8] {
        let offsets = self.offsets.as_ref();
        &self.bytes[offsets[row] as usize..offsets[row + 1] as usize]
    }
}

#[inline(always)]
fn mix(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word) * 0x9E37_79B9_7F4A_7C15;
    (product >> 64) as u64 ^ product as u64
}

impl Keys {
    pub(crate) fn new(arrays: &[ArrayRef], len: usize) -> Result<Self> {
        let column = |array: &ArrayRef| {
            let valid = array.nulls().filter(|valid| valid.null_count() > 0).cloned();
            if let Some(words) = words::for_grouping(array) {
                return Ok((Values::Words(words), valid));
            }
            let mut text = cast(array, &DataType::LargeUtf8)?.as_string::<i64>().clone();
            if valid.is_some() {
                text = LargeStringArray::from_iter_values(text.iter().map(Option::unwrap_or_default));
            }
            let (offsets, bytes, _) = text.into_parts();
            Ok((Values::Text(Text { offsets: offsets.into_inner(), bytes }), valid))
        };
        Ok(Self { columns: arrays.iter().map(column).collect::<Result<_>>()?, hashes: OnceCell::new(), len })
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The key's word if it is one column of them, and which rows are not null.
    pub(crate) fn as_words(&self) -> Option<(&[i64], Option<&NullBuffer>)> {
        match self.columns.as_slice() {
            [(Values::Words(words), valid)] => Some((words, valid.as_ref())),
            _ => None,
        }
    }

    /// A table uses the low half of each hash, which leaves the high half for picking a table.
    pub(crate) fn hashes(&self) -> &[u64] {
        self.hashes.get_or_init(|| {
            let hasher = &*HASHER;
            let mut hashes = vec![hasher.hash_one(0); self.len];
            for (values, _) in &self.columns {
                match values {
                    // One multiplication would leave evenly spaced keys in clusters.
                    Values::Words(words) => {
                        hashes.iter_mut().zip(words).for_each(|(hash, word)| *hash = mix(mix(*hash, *word as u64), 0))
                    }
                    Values::Text(text) => hashes
                        .iter_mut()
                        .enumerate()
                        .for_each(|(row, hash)| *hash = mix(*hash, hasher.hash_one(text.get(row)))),
                }
            }
            hashes
        })
    }

    pub(crate) fn with_hashes(self, hashes: Vec<u64>) -> Self {
        Self { hashes: hashes.into(), ..self }
    }
}

/// Keys that can be appended to.
pub(crate) struct StoredKeys {
    columns: Vec<StoredColumn>,
    len: usize,
}

struct StoredColumn {
    data_type: DataType,
    values: StoredValues,
    /// As long as the column once any key is null, and empty until then.
    is_null: Vec<bool>,
}

enum StoredValues {
    Words(Vec<i64>),
    Text(Text<Vec<i64>, Vec<u8>>),
}

impl StoredKeys {
    pub(crate) fn new<'a>(types: impl IntoIterator<Item = &'a DataType>) -> Self {
        let column = |data_type: &DataType| StoredColumn {
            data_type: data_type.clone(),
            values: match words::fits(data_type) {
                true => StoredValues::Words(Vec::new()),
                false => StoredValues::Text(Text { offsets: vec![0], bytes: Vec::new() }),
            },
            is_null: Vec::new(),
        };
        Self { columns: types.into_iter().map(column).collect(), len: 0 }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// No keys, of the same types.
    pub(crate) fn emptied(&self) -> Self {
        Self::new(self.columns.iter().map(|column| &column.data_type))
    }

    pub(crate) fn byte_size(&self) -> usize {
        let values = |column: &StoredColumn| match &column.values {
            StoredValues::Words(words) => 8 * words.capacity(),
            StoredValues::Text(text) => 8 * text.offsets.capacity() + text.bytes.capacity(),
        };
        self.columns.iter().map(|column| column.is_null.capacity() + values(column)).sum()
    }

    pub(crate) fn append(&mut self, keys: &Keys, rows: &[u32]) {
        for (stored, (values, valid)) in self.columns.iter_mut().zip(&keys.columns) {
            match (&mut stored.values, values) {
                (StoredValues::Words(stored), Values::Words(words)) => {
                    let words = words.as_ref();
                    stored.extend(rows.iter().map(|&row| words[row as usize]));
                }
                (StoredValues::Text(Text { offsets, bytes }), Values::Text(text)) => {
                    offsets.extend(rows.iter().map(|&row| {
                        bytes.extend_from_slice(text.get(row as usize));
                        bytes.len() as i64
                    }))
                }
                _ => unreachable!("a key column keeps its type"),
            }
            if valid.is_some() || !stored.is_null.is_empty() {
                stored.is_null.resize(self.len, false);
                stored
                    .is_null
                    .extend(rows.iter().map(|&row| valid.as_ref().is_some_and(|valid| valid.is_null(row as usize))));
            }
        }
        self.len += rows.len();
    }

    /// Appends the positions in `rows` whose keys differ from the stored keys with their `numbers`.
    pub(crate) fn find_differing(&self, keys: &Keys, rows: &[u32], numbers: &[u32], differing: &mut Vec<usize>) {
        #[inline(always)]
        fn find(rows: &[u32], numbers: &[u32], differing: &mut Vec<usize>, differs: impl Fn(usize, usize) -> bool) {
            for (position, (&row, &number)) in rows.iter().zip(numbers).enumerate() {
                if differs(row as usize, number as usize) {
                    differing.push(position);
                }
            }
        }
        for (stored, (values, valid)) in self.columns.iter().zip(&keys.columns) {
            match (&stored.values, values) {
                (StoredValues::Words(stored), Values::Words(words)) => {
                    let (stored, words) = (stored.as_slice(), words.as_ref());
                    find(rows, numbers, differing, |row, number| words[row] != stored[number]);
                }
                (StoredValues::Text(stored), Values::Text(text)) => {
                    find(rows, numbers, differing, |row, number| text.get(row) != stored.get(number))
                }
                _ => unreachable!("a key column keeps its type"),
            }
            if valid.is_some() || !stored.is_null.is_empty() {
                let is_null = |row| valid.as_ref().is_some_and(|valid| valid.is_null(row));
                find(rows, numbers, differing, |row, number| {
                    is_null(row) != (stored.is_null.get(number) == Some(&true))
                });
            }
        }
    }

    /// The words of one column.
    pub(crate) fn words(&self, column: usize) -> &[i64] {
        match &self.columns[column].values {
            StoredValues::Words(words) => words,
            StoredValues::Text(_) => &[],
        }
    }

    /// For each key, whether one of its columns is null. It may be shorter than the keys.
    pub(crate) fn nulls(&self, column: usize) -> &[bool] {
        &self.columns[column].is_null
    }

    pub(crate) fn into_keys(self) -> Keys {
        let columns = self.columns.into_iter().map(|column| {
            let values = match column.values {
                StoredValues::Words(words) => Values::Words(words.into()),
                StoredValues::Text(text) => {
                    Values::Text(Text { offsets: text.offsets.into(), bytes: Buffer::from_vec(text.bytes) })
                }
            };
            (values, validity(&column.is_null))
        });
        Keys { columns: columns.collect(), hashes: OnceCell::new(), len: self.len }
    }

    /// A copy of the keys as arrays. Text is `LargeUtf8`, whatever it was.
    pub(crate) fn to_arrays(&self) -> Result<Vec<ArrayRef>> {
        let array = |column: &StoredColumn| match &column.values {
            StoredValues::Words(words) => words::to_array(words.clone(), validity(&column.is_null), &column.data_type),
            StoredValues::Text(text) => {
                let offsets = OffsetBuffer::new(text.offsets.clone().into());
                Ok(Arc::new(LargeStringArray::try_new(
                    offsets,
                    Buffer::from_vec(text.bytes.clone()),
                    validity(&column.is_null),
                )?) as _)
            }
        };
        self.columns.iter().map(array).collect()
    }
}

fn validity(is_null: &[bool]) -> Option<NullBuffer> {
    is_null.contains(&true).then(|| is_null.iter().map(|null| !null).collect())
}
