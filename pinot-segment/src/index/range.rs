//! Range indexes. On a dictionary column they index ids, not values.
//!
//! ```text
//! RangeIndexCreator            | 1 | type name | buckets | lower bounds, maximum | offsets (i64) | Roaring bitmaps |
//! BitSlicedRangeIndexCreator   | 2 | minimum (i64) | RangeBitmap |
//! RangeBitmap (little-endian)  | F00D | 2 (u8) | slices (u8) | blocks (u16) | rows | slice masks | containers |
//! ```

use std::ops::RangeInclusive;

use bytes::Bytes;

use super::Bitmap;
use super::bitmap::{Container, WORDS_BYTES};
use crate::error::{Result, ensure, error};
use crate::metadata::Number;
use crate::select::DocSet;
use crate::values::{Stored, float_key, float_of_key, with_stored};
use crate::wire;

const BLOCK_ROWS: u32 = 1 << 16;
const SLICES_MAGIC: [u8; 3] = [0x0D, 0xF0, 2];

/// The rows that an index finds.
#[derive(Debug)]
pub struct Candidates {
    /// Every row that matches, null placeholders included.
    pub docs: DocSet,
    /// False if some of the rows may not match.
    pub is_exact: bool,
}

#[derive(Debug)]
pub(crate) struct RangeIndex {
    data: Bytes,
    number: Number,
    docs: u32,
    layout: Layout,
}

#[derive(Debug)]
enum Layout {
    /// `bounds` has the least key of each bucket, then the greatest of all.
    Buckets {
        bounds: Vec<i64>,
        offsets_at: usize,
    },
    Slices {
        min: i64,
        slices: u32,
    },
}

impl RangeIndex {
    /// `None` for a version that this reader does not know.
    pub(crate) fn new(data: &Bytes, number: Number, docs: u32) -> Result<Option<Self>> {
        let layout = match wire::be32(data, 0)? {
            1 => {
                let count_at = 8 + wire::be32(data, 4)?;
                let bounds = wire::slice(data, count_at + 4, (wire::be32(data, count_at)? + 1) * number.width())?;
                let offsets_at = count_at + 4 + bounds.len();
                let bounds: Vec<i64> =
                    with_stored!(number, T => T::array(bounds).iter().map(|bound| T::decode(*bound).key()).collect());
                ensure!(bounds.is_sorted(), "the buckets are out of order");
                Layout::Buckets { bounds, offsets_at }
            }
            2 => {
                ensure!(wire::slice(data, 12, 3)? == SLICES_MAGIC, "the header of the bit slices is missing");
                let (slices, rows) = (wire::byte(data, 15)?.into(), wire::le32(data, 18)?);
                ensure!(
                    (1..=64).contains(&slices) && rows == docs as usize,
                    "{slices} slices of {rows} rows do not fit the column"
                );
                Layout::Slices { min: i64::from_be_bytes(wire::array(data, 4)?), slices }
            }
            _ => return Ok(None),
        };
        Ok(Some(Self { data: data.clone(), number, docs, layout }))
    }

    /// Roughly the nanoseconds that looking up `keys` takes.
    pub(crate) fn cost(&self, keys: &RangeInclusive<i64>) -> usize {
        match &self.layout {
            Layout::Slices { .. } => self.data.len() / 5,
            Layout::Buckets { bounds, .. } => self.data.len() / bounds.len() * buckets(bounds, keys).count() * 3 / 4,
        }
    }

    pub(crate) fn find(&self, keys: &RangeInclusive<i64>) -> Result<Candidates> {
        let mut found = Candidates { docs: DocSet::empty(0..self.docs), is_exact: true };
        match self.layout {
            Layout::Buckets { ref bounds, offsets_at } => {
                for bucket in buckets(bounds, keys) {
                    let [start, end] = [bucket, bucket + 1].map(|index| wire::be64(&self.data, offsets_at + 8 * index));
                    let (start, end) = (start?, end?);
                    Bitmap::new(wire::section(&self.data, start, end.wrapping_sub(start))?)?
                        .insert_into(&mut found.docs)?;
                    found.is_exact &= keys.contains(&bounds[bucket]) && keys.contains(&bounds[bucket + 1]);
                }
            }
            Layout::Slices { min, slices } if self.number.is_integer() => {
                if let Ok(high) = u64::try_from(i128::from(*keys.end()) - i128::from(min)) {
                    let low = u64::try_from(i128::from(*keys.start()) - i128::from(min)).unwrap_or(0);
                    self.insert_between(slices, low, high, &mut found.docs)?;
                }
            }
            Layout::Slices { slices, .. } => {
                // Rounding a bound to a float can let in a neighbour, and NaN shares the lowest key with -infinity.
                let [low, high] = [keys.start(), keys.end()].map(|key| float_ordinal(self.number, *key));
                self.insert_between(slices, low, high, &mut found.docs)?;
                if keys.contains(&float_key(f64::NAN)) {
                    self.insert_between(slices, 0, 0, &mut found.docs)?;
                }
                found.is_exact = false;
            }
        }
        Ok(found)
    }

    /// Slice `s` holds the rows whose key has bit `s` clear. Both comparisons share one pass over the slices.
    fn insert_between(&self, slices: u32, low: u64, high: u64, docs: &mut DocSet) -> Result<()> {
        let max = u64::MAX >> (64 - slices);
        if low > max {
            return Ok(());
        }
        let (blocks, mask_width) = (wire::le16(&self.data, 16)?, slices.div_ceil(8) as usize);
        ensure!(blocks == self.docs.div_ceil(BLOCK_ROWS) as usize, "{blocks} blocks do not make {} rows", self.docs);
        let masks = wire::slice(&self.data, 22, blocks * mask_width)?;
        let mut offset = 22 + masks.len();
        for (mask, base) in masks.chunks(mask_width).zip((0..self.docs).step_by(BLOCK_ROWS as usize)) {
            let window = base..self.docs.min(base + BLOCK_ROWS);
            let mut at_most =
                [(high.min(max), DocSet::full(window.clone())), (low.wrapping_sub(1), DocSet::full(window.clone()))];
            let compared = if low == 0 { &mut at_most[..1] } else { &mut at_most[..] };
            for slice in 0..slices as usize {
                let mut clear = DocSet::empty(window.clone());
                if mask[slice / 8] >> (slice % 8) & 1 == 1 {
                    self.next_container(&mut offset)?.insert_into(base, &mut clear);
                }
                for (threshold, rows) in compared.iter_mut() {
                    if *threshold >> slice & 1 == 1 { rows.unite(&clear) } else { rows.intersect(&clear) }
                }
            }
            let [(_, mut rows), (_, too_low)] = at_most;
            if low > 0 {
                rows.subtract(&too_low);
            }
            docs.unite(&rows);
        }
        Ok(())
    }

    fn next_container(&self, offset: &mut usize) -> Result<Container<'_>> {
        let (kind, size) = (wire::byte(&self.data, *offset)?, wire::le16(&self.data, *offset + 1)?);
        let mut body = |length: usize| {
            *offset += 3 + length;
            wire::slice(&self.data, *offset - length, length)
        };
        match kind {
            0 => Ok(Container::Words(body(WORDS_BYTES)?.as_chunks().0)),
            1 => Ok(Container::Runs(body(4 * size)?.as_chunks().0)),
            2 => Ok(Container::Array(body(2 * size)?.as_chunks().0)),
            _ => Err(error!(Corrupt, "a slice has the unknown container type {kind}")),
        }
    }
}

/// The buckets that can hold any of `keys`.
fn buckets(bounds: &[i64], keys: &RangeInclusive<i64>) -> impl Iterator<Item = usize> {
    (0..bounds.len() - 1).filter(move |&bucket| bounds[bucket] <= *keys.end() && *keys.start() <= bounds[bucket + 1])
}

/// Pinot's `FPOrdering` of the float nearest to `key`.
fn float_ordinal(number: Number, key: i64) -> u64 {
    let key = key.clamp(float_key(f64::NEG_INFINITY), float_key(f64::INFINITY));
    let value = float_of_key(key);
    let (value, bits, width) = match number {
        Number::Float => (f64::from(value as f32), u64::from((value as f32).to_bits()), 32),
        _ => (value, value.to_bits(), 64),
    };
    let (sign, all) = (1 << (width - 1), u64::MAX >> (64 - width));
    match value {
        f64::INFINITY => all,
        f64::NEG_INFINITY => 0,
        0.0 => sign,
        ..0.0 => !bits & all,
        _ => bits | sign,
    }
}

/// What the keys of a range index are.
#[derive(Clone, Copy)]
pub(crate) enum RangeKeys {
    Ids,
    Values(Number),
}

/// Version 2, from the key of each row.
pub(crate) fn encode(keys: &[i64], kind: RangeKeys) -> Vec<u8> {
    let (least, greatest) = (keys.iter().copied().min().unwrap_or(0), keys.iter().copied().max().unwrap_or(0));
    let (min, slices, ordinals): (i64, u32, Vec<u64>) = match kind {
        RangeKeys::Values(number) if !number.is_integer() => {
            (0, 8 * number.width() as u32, keys.iter().map(|&key| float_ordinal(number, key)).collect())
        }
        _ => (
            least,
            u64::BITS - (greatest.abs_diff(least) | 1).leading_zeros(),
            keys.iter().map(|key| key.abs_diff(least)).collect(),
        ),
    };
    let (blocks, mask_width) = (ordinals.chunks(BLOCK_ROWS as usize), slices.div_ceil(8) as usize);
    let header = [
        &2_u32.to_be_bytes()[..],
        &min.to_be_bytes(),
        &SLICES_MAGIC,
        &[slices as u8],
        &(blocks.len() as u16).to_le_bytes(),
    ];
    let mut out = [&header.concat()[..], &(keys.len() as u32).to_le_bytes()].concat();
    let masks = out.len();
    out.resize(masks + blocks.len() * mask_width, 0);
    for (index, block) in blocks.enumerate() {
        for slice in 0..slices as usize {
            let mut words = [0_u64; WORDS_BYTES / 8];
            for (word, ordinals) in words.iter_mut().zip(block.chunks(64)) {
                *word =
                    ordinals.iter().enumerate().fold(0, |word, (bit, ordinal)| word | (!ordinal >> slice & 1) << bit);
            }
            if words.iter().any(|word| *word != 0) {
                out[masks + index * mask_width + slice / 8] |= 1 << (slice % 8);
                put_container(&words, &mut out);
            }
        }
    }
    out
}

/// Appends the smallest of the containers that [`RangeIndex::next_container`] reads.
fn put_container(words: &[u64], out: &mut Vec<u8>) {
    let count: usize = words.iter().map(|word| word.count_ones() as usize).sum();
    let previous = [0].iter().chain(words).map(|word| word >> 63);
    let runs: usize =
        words.iter().zip(previous).map(|(word, carry)| (word & !(word << 1 | carry)).count_ones() as usize).sum();
    let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
    let bits = arrow::buffer::BooleanBuffer::new(bytes.as_slice().into(), 0, 8 * bytes.len());
    let (kind, size, numbers): (u8, usize, Vec<usize>) = match (4 * runs).min(2 * count) {
        WORDS_BYTES.. => (0, count, Vec::new()),
        smallest if smallest == 4 * runs => {
            (1, runs, bits.set_slices().flat_map(|(start, end)| [start, end - start - 1]).collect())
        }
        _ => (2, count, bits.set_indices().collect()),
    };
    out.push(kind);
    out.extend([size].into_iter().chain(numbers).flat_map(|number| (number as u16).to_le_bytes()));
    out.extend(bytes.iter().filter(|_| kind == 0));
}
