//! A column's distinct values in ascending order: Pinot's `SegmentDictionaryCreator`.
//!
//! ```text
//! numbers           | big-endian array |
//! fixed width       | one slot for each value; text is padded |
//! variable length   | ".vl;" | version | count | table offset | count + 1 offsets | bytes |
//! ```

use std::ops::Range;
use std::sync::OnceLock;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use bytes::Bytes;

use crate::error::{Result, ensure, error};
use crate::metadata::{ColumnMetadata, Number, PinotType};
use crate::select::{IdSet, Key, Pattern, Rows, ValueSet};
use crate::simd::{self, vectorized};
use crate::values::{self, ByteValues, Numbers, Stored, with_stored};
use crate::wire;

const VAR_LENGTH_MAGIC: &[u8] = b".vl;\0\0\0\x01";

/// Pinot's `VarLengthValueWriter`.
#[derive(Debug)]
pub(crate) struct VarLengthValues {
    data: Bytes,
    offsets: Bytes,
}

impl VarLengthValues {
    pub(crate) fn new(data: &Bytes) -> Result<Self> {
        ensure!(data.starts_with(VAR_LENGTH_MAGIC), "the header of a variable-length dictionary is missing");
        let offsets = wire::section(data, wire::be32(data, 12)?, 4 * (wire::be32(data, 8)? + 1))?;
        Ok(Self { data: data.clone(), offsets })
    }

    pub(crate) fn len(&self) -> usize {
        self.offsets.len() / 4 - 1
    }

    #[inline]
    pub(crate) fn get(&self, id: u32) -> Result<&[u8]> {
        let bounds = u64::from_be_bytes(wire::array(&self.offsets, 4 * id as usize)?);
        wire::between(&self.data, (bounds >> 32) as usize, bounds as u32 as usize)
    }
}

#[derive(Debug)]
enum Entries {
    Numbers(Number),
    /// Text ends at its first padding byte. Other values fill their slot.
    Slots {
        width: usize,
        padding: Option<u8>,
    },
    VarLength(VarLengthValues),
}

#[derive(Debug)]
pub(crate) struct Dictionary {
    data: Bytes,
    entries: Entries,
    data_type: PinotType,
    len: u32,
    longest: usize,
    is_ordered: OnceLock<bool>,
}

impl Dictionary {
    pub(crate) fn new(data: Bytes, column: &ColumnMetadata, padding: u8, docs: u32) -> Result<Self> {
        let (len, data_type) = (column.cardinality, column.data_type);
        ensure!(len > 0, "there are {docs} rows but no entries");
        let (entries, longest) = match data_type.number() {
            None if data.len() >= 20 && data.starts_with(VAR_LENGTH_MAGIC) => {
                let values = VarLengthValues::new(&data)?;
                ensure!(values.len() == len as usize, "there are {} entries, not {len}", values.len());
                // Pinot's own record of the longest entry is unchecked, and batch sizes rest on this.
                let offsets = values.offsets.as_chunks().0;
                let longest = vectorized(
                    #[inline(always)]
                    || {
                        let lengths = offsets
                            .iter()
                            .zip(&offsets[1..])
                            .map(|(start, end)| u32::from_be_bytes(*end).wrapping_sub(u32::from_be_bytes(*start)));
                        lengths.fold(0, u32::max) as usize
                    },
                );
                ensure!(longest <= data.len(), "the entries' offsets are out of order");
                (Entries::VarLength(values), longest)
            }
            number => {
                let width = number.map_or(column.entry_width, Number::width);
                ensure!(
                    data.len() == width * len as usize,
                    "{len} entries of {width} bytes do not make {} bytes",
                    data.len()
                );
                ensure!(width > 0 || len == 1, "{len} distinct entries cannot all be empty");
                (
                    number.map_or(
                        Entries::Slots { width, padding: data_type.is_text().then_some(padding) },
                        Entries::Numbers,
                    ),
                    width,
                )
            }
        };
        if longest > crate::codec::MAX_CHUNK_BYTES {
            return Err(error!(
                Limit,
                "an entry has {longest} bytes, and the limit is {}",
                crate::codec::MAX_CHUNK_BYTES
            ));
        }
        Ok(Self { data, entries, data_type, len, longest, is_ordered: OnceLock::new() })
    }

    pub(crate) fn len(&self) -> u32 {
        self.len
    }

    pub(crate) fn byte_len(&self) -> usize {
        self.data.len()
    }

    /// How many entries are sure to fit one batch.
    pub(crate) fn entries_per_batch(&self) -> usize {
        (values::MAX_BATCH_BYTES / self.longest.max(16)).max(1)
    }

    /// An entry of a dictionary that is not of numbers, or the stored bytes of a number.
    #[inline]
    fn bytes(&self, id: u32) -> Result<&[u8]> {
        match &self.entries {
            Entries::VarLength(values) => values.get(id),
            Entries::Numbers(number) => wire::slice(&self.data, id as usize * number.width(), number.width()),
            &Entries::Slots { width, padding } => {
                let slot = wire::slice(&self.data, id as usize * width, width)?;
                Ok(&slot[..padding.and_then(|padding| memchr::memchr(padding, slot)).unwrap_or(width)])
            }
        }
    }

    fn number_key(&self, number: Number, id: usize) -> i64 {
        with_stored!(number, T => T::decode(T::array(&self.data)[id]).key())
    }

    pub(crate) fn key(&self, id: u32) -> Result<Key> {
        match self.entries {
            Entries::Numbers(number) => Ok(self.number_key(number, id as usize).into()),
            _ => Ok(Key::Bytes(self.bytes(id)?.to_vec())),
        }
    }

    pub(crate) fn check_ids(&self, ids: &[u32]) -> Result<()> {
        let max = simd::max(ids);
        ensure!(max < self.len, "id {max} is past the dictionary's {} entries", self.len);
        Ok(())
    }

    /// The values of `ids`. A list may be in any order.
    pub(crate) fn values(&self, ids: &Rows<'_>, target: &DataType) -> Result<ArrayRef> {
        match ids {
            Rows::List(ids) => self.check_ids(ids)?,
            Rows::Range(ids) => self.check_ids(&[ids.end.saturating_sub(1)])?,
        }
        if let Entries::Numbers(number) = self.entries {
            let mut numbers = Numbers::with_capacity(number, ids.len());
            numbers.push_rows(&self.data, 0, ids);
            return numbers.finish(target);
        }
        let mut out = ByteValues::with_capacity(ids.len());
        out.reserve_bytes(ids.len() * (self.data.len() / self.len as usize).min(64));
        match self.entries {
            Entries::Slots { width: width @ ..=256, padding: Some(padding) } if ids.len() < 1 << 20 => {
                out.push_slots(&self.data, width, padding, ids)
            }
            _ => {
                for id in ids.iter() {
                    out.push(self.bytes(id)?);
                    if out.byte_len() > crate::codec::MAX_CHUNK_BYTES {
                        return Err(error!(
                            Limit,
                            "the values of one row or batch exceed {} bytes",
                            crate::codec::MAX_CHUNK_BYTES
                        ));
                    }
                }
            }
        }
        values::decode(out, self.data_type, target)
    }

    /// Whether ids ascend as their [`Key`]s do. Only the two zeros may be equal neighbours.
    pub(crate) fn is_ordered(&self) -> bool {
        if !self.data_type.is_text() {
            // Bytes that 0.1 padded stay in order, and decimals have no keys.
            return self.data_type.has_keys();
        }
        *self.is_ordered.get_or_init(|| {
            // Pinot sorts by UTF-16, which differs only from the byte EE on. It also sorts half a surrogate pair
            // before storing it as `?`, and once sorted text with its padding.
            let text = match &self.entries {
                Entries::VarLength(values) => {
                    self.data.get(wire::be32(&values.offsets, 0).unwrap_or(0)..).unwrap_or_default()
                }
                Entries::Slots { padding: Some(0), .. } => &self.data,
                _ => b"?",
            };
            let is_plain = vectorized(
                #[inline(always)]
                || {
                    text.chunks(4096)
                        .all(|chunk| chunk.iter().fold(true, |plain, &byte| plain & (byte < 0xEE) & (byte != b'?')))
                },
            );
            is_plain || (0..self.len).map(|id| self.bytes(id).ok()).is_sorted_by(|a, b| a < b)
        })
    }

    /// The ids whose values are in `set`.
    pub(crate) fn ids_in(&self, set: &ValueSet) -> Result<IdSet> {
        if !self.is_ordered() {
            return self.ids_where(|value| set.contains_bytes(value));
        }
        let first_at = |key: &Key| {
            wire::partition_point(self.len as usize, |id| match (key, &self.entries) {
                (Key::Number(key), Entries::Numbers(number)) => i128::from(self.number_key(*number, id)) < *key,
                (Key::Bytes(key), _) => self.bytes(id as u32).is_ok_and(|value| value < key.as_slice()),
                (Key::Number(_), _) => false,
            }) as u32
        };
        let ranges = set.intervals().map(|(start, end)| start.map_or(0, first_at)..end.map_or(self.len, first_at));
        Ok(IdSet::new(ranges, self.len))
    }

    fn ids_where(&self, keep: impl Fn(&[u8]) -> bool) -> Result<IdSet> {
        let kept =
            (0..self.len).filter_map(|id| self.bytes(id).map(|value| keep(value).then_some(id..id + 1)).transpose());
        Ok(IdSet::new(kept.collect::<Result<Vec<Range<u32>>>>()?, self.len))
    }

    /// The ids whose values match, from one search over all the entries' bytes if the pattern has a needle.
    pub(crate) fn ids_matching(&self, pattern: &dyn Pattern) -> Result<IdSet> {
        let Some(needle) = pattern.needle() else { return self.ids_where(|value| pattern.matches(value)) };
        let start_of = |id: u32| match &self.entries {
            Entries::VarLength(values) => wire::be32(&values.offsets, 4 * id as usize).unwrap_or(usize::MAX),
            _ => id as usize * self.longest,
        };
        let (mut ids, mut id) = (Vec::new(), 0);
        while let Some(found) = self.data.get(start_of(id)..).and_then(|rest| needle.find(rest)) {
            let position = start_of(id) + found;
            id += wire::partition_point((self.len - id) as usize, |ahead| start_of(id + ahead as u32 + 1) <= position)
                as u32;
            if id >= self.len {
                break;
            }
            if pattern.matches(self.bytes(id)?) {
                ids.push(id..id + 1);
            }
            id += 1;
        }
        Ok(IdSet::new(ids, self.len))
    }
}

/// The smaller of the layouts that can hold the entries, and the longest entry that is not a number. `put` appends one.
pub(crate) fn encode(
    lengths: impl ExactSizeIterator<Item = usize> + Clone,
    data_type: PinotType,
    put: impl Fn(usize, &mut Vec<u8>),
) -> Result<(Vec<u8>, usize)> {
    let (count, total, longest) = (lengths.len(), lengths.clone().sum::<usize>(), lengths.clone().max().unwrap_or(0));
    let (table, header) = (VAR_LENGTH_MAGIC.len() + 8, VAR_LENGTH_MAGIC.len() + 8 + 4 * (count + 1));
    let slots_are_smaller =
        if data_type.is_text() { count * longest <= header + total } else { count * longest == total };
    let mut out = Vec::with_capacity(if slots_are_smaller { count * longest } else { header + total });
    if slots_are_smaller && longest > 0 {
        for id in 0..count {
            put(id, &mut out);
            out.resize((id + 1) * longest, 0);
        }
        match data_type.number() {
            Some(_) => return Ok((wire::within_2_gib(out)?, 0)),
            None if !out.starts_with(&VAR_LENGTH_MAGIC[..4]) => return Ok((wire::within_2_gib(out)?, longest)),
            None => out.clear(),
        }
    }
    out.extend(VAR_LENGTH_MAGIC);
    let ends = lengths.scan(header, |end, length| {
        *end += length;
        Some(*end)
    });
    [count, table, header].into_iter().chain(ends).for_each(|number| wire::put_be32(&mut out, number));
    (0..count).for_each(|id| put(id, &mut out));
    Ok((wire::within_2_gib(out)?, longest))
}
