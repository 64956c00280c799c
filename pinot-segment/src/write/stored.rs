//! One column of a whole segment, as Pinot stores and orders its values.

use std::cmp::Ordering;
use std::hash::Hash;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::BigInt;
use roaring::RoaringBitmap;

use super::{ColumnSpec, parse};
use crate::error::{Result, error};
use crate::metadata::{Number, PinotType};
use crate::values::{encode_map, float_key, float_of_key};

/// A stored value: a number as its [`Key`](crate::Key), or else its bytes.
pub(super) trait Value: Copy + Eq + Hash {
    fn order(self, other: Self, data_type: PinotType) -> Ordering;
    /// Eight bytes from `start` on, as a number that orders values whose earlier bytes are equal, unless it ties.
    fn rank(self, start: usize, data_type: PinotType) -> u64;
    fn put(self, data_type: PinotType, out: &mut Vec<u8>);
    /// As Java prints it.
    fn text(self, data_type: PinotType) -> String;
    fn key(self) -> Option<i64>;
}

impl Value for i64 {
    #[inline]
    fn order(self, other: Self, _: PinotType) -> Ordering {
        self.cmp(&other)
    }

    #[inline]
    fn rank(self, _: usize, _: PinotType) -> u64 {
        self.abs_diff(i64::MIN)
    }

    #[inline]
    fn put(self, data_type: PinotType, out: &mut Vec<u8>) {
        match data_type.number() {
            Some(Number::Int) => out.extend((self as i32).to_be_bytes()),
            Some(Number::Float) => out.extend((float_of_key(self) as f32).to_be_bytes()),
            Some(Number::Double) => out.extend(float_of_key(self).to_be_bytes()),
            _ => out.extend(self.to_be_bytes()),
        }
    }

    fn text(self, data_type: PinotType) -> String {
        match data_type {
            PinotType::Float => crate::java_text(float_of_key(self) as f32),
            PinotType::Double => crate::java_text(float_of_key(self)),
            _ => self.to_string(),
        }
    }

    fn key(self) -> Option<i64> {
        Some(self)
    }
}

fn decode_decimal(bytes: &[u8]) -> BigDecimal {
    BigDecimal::new(BigInt::from_signed_bytes_be(&bytes[2..]), i16::from_be_bytes([bytes[0], bytes[1]]).into())
}

fn encode_decimal(number: &BigDecimal) -> Vec<u8> {
    let (unscaled, scale) = number.as_bigint_and_scale();
    [&(scale as i16).to_be_bytes()[..], &unscaled.to_signed_bytes_be()].concat()
}

impl Value for &[u8] {
    #[inline]
    fn order(self, other: Self, data_type: PinotType) -> Ordering {
        match data_type {
            PinotType::BigDecimal => decode_decimal(self).cmp(&decode_decimal(other)),
            // In UTF-16, the characters that start with these two bytes come after those of four bytes.
            _ if data_type.is_text() => match self.iter().zip(other).find(|(own, other)| own != other) {
                Some((own, other)) => (matches!(own, 0xEE | 0xEF), own).cmp(&(matches!(other, 0xEE | 0xEF), other)),
                None => self.len().cmp(&other.len()),
            },
            _ => self.cmp(other),
        }
    }

    #[inline]
    fn rank(self, start: usize, data_type: PinotType) -> u64 {
        let (mut word, rest) =
            ([0; 8], self.get(start..).filter(|_| data_type != PinotType::BigDecimal).unwrap_or_default());
        let length = rest.len().min(8);
        word[..length].copy_from_slice(&rest[..length]);
        u64::from_be_bytes(
            word.map(|byte| if data_type.is_text() && matches!(byte, 0xEE | 0xEF) { byte | 0x10 } else { byte }),
        )
    }

    #[inline]
    fn put(self, _: PinotType, out: &mut Vec<u8>) {
        out.extend_from_slice(self);
    }

    fn text(self, data_type: PinotType) -> String {
        match data_type {
            PinotType::BigDecimal => decode_decimal(self).to_plain_string(),
            PinotType::Bytes => hex::encode(self),
            _ => String::from_utf8_lossy(self).into_owned(),
        }
    }

    fn key(self) -> Option<i64> {
        None
    }
}

/// Checked values as `Int64` keys, or as `Binary`.
pub(super) fn as_stored(values: &ArrayRef, column: &ColumnSpec) -> Result<ArrayRef> {
    let encode = |encode: fn(&str) -> parse::Parsed<Vec<u8>>| {
        let encoded = values.as_string::<i32>().iter().map(|text| text.map(encode).transpose());
        Ok(Arc::new(
            encoded.collect::<parse::Parsed<BinaryArray>>().map_err(|cause| error!(DoesNotFit, "a value {cause}"))?,
        ) as _)
    };
    match column.data_type {
        PinotType::Float | PinotType::Double => Ok(Arc::new(
            cast(values, &DataType::Float64)?.as_primitive::<Float64Type>().unary::<_, Int64Type>(float_key),
        )),
        PinotType::BigDecimal => encode(|text| Ok(encode_decimal(&parse::decimal(text)?))),
        PinotType::Map => encode(|text| Ok(encode_map(&parse::map(text)?))),
        other => Ok(cast(values, if other.is_integer() { &DataType::Int64 } else { &DataType::Binary })?),
    }
}

/// Every element of every row, with the default for each null row.
pub(super) struct Elements<T> {
    pub(super) values: Vec<T>,
    /// For lists: where each row starts, and where the last ends.
    pub(super) offsets: Option<Vec<u32>>,
    pub(super) nulls: RoaringBitmap,
}

impl<T: Value> Elements<T> {
    /// Each of `parts` is some rows, and a way to read their elements.
    pub(super) fn new<'a>(
        parts: impl Iterator<Item = (&'a ArrayRef, impl Fn(usize) -> T)>,
        default: T,
        column: &ColumnSpec,
    ) -> Result<Self> {
        let (mut values, mut offsets, mut nulls, mut docs) = (Vec::new(), vec![0], RoaringBitmap::new(), 0);
        for (rows, element) in parts {
            let valid = rows.logical_nulls();
            nulls.extend(
                valid
                    .iter()
                    .flat_map(|valid| (!valid.inner()).set_indices().map(|row| docs + row as u32).collect::<Vec<_>>()),
            );
            let is_null = |row| valid.as_ref().is_some_and(|valid| valid.is_null(row));
            match rows.as_list_opt::<i32>() {
                None => values.extend((0..rows.len()).map(|row| if is_null(row) { default } else { element(row) })),
                Some(lists) => {
                    for (row, ends) in lists.offsets().windows(2).enumerate() {
                        if is_null(row) {
                            values.push(default)
                        } else {
                            values.extend((ends[0] as usize..ends[1] as usize).map(&element))
                        }
                        offsets.push(values.len() as u32);
                    }
                }
            }
            docs += rows.len() as u32;
            if values.len() > i32::MAX as usize {
                return Err(error!(Limit, "a segment holds at most {} values of a column", i32::MAX));
            }
        }
        Ok(Self { values, offsets: (!column.is_single_value).then_some(offsets), nulls })
    }

    pub(super) fn docs(&self) -> usize {
        self.offsets.as_ref().map_or(self.values.len(), |offsets| offsets.len() - 1)
    }

    /// The positions of a row's elements.
    #[inline]
    pub(super) fn span(&self, doc: usize) -> std::ops::Range<usize> {
        self.offsets.as_ref().map_or(doc..doc + 1, |offsets| offsets[doc] as usize..offsets[doc + 1] as usize)
    }

    /// The distinct values as they first appear, and the place there of each element.
    pub(super) fn intern(&self) -> (Vec<T>, Vec<u32>) {
        let (mut known, mut distinct) = (foldhash::HashMap::default(), Vec::new());
        let are_sorted_numbers =
            self.values.is_sorted_by(|left, right| left.key().is_some_and(|key| Some(key) <= right.key()));
        let mut place = |value: T| {
            if are_sorted_numbers {
                distinct.extend((distinct.last() != Some(&value)).then_some(value));
                return distinct.len() as u32 - 1;
            }
            *known.entry(value).or_insert_with(|| {
                distinct.push(value);
                distinct.len() as u32 - 1
            })
        };
        let places = self.values.iter().map(|&value| place(value)).collect();
        (distinct, places)
    }
}

/// Sorts by eight bytes at a time, since comparing whole values would miss the cache twice for each comparison.
fn sort_from<T: Value>(ranked: &mut [(u64, u32)], entries: &[T], start: usize, data_type: PinotType) {
    const MAX_RANKED_BYTES: usize = 128;
    if ranked.len() < 8 || start == MAX_RANKED_BYTES {
        return ranked
            .sort_unstable_by(|left, right| entries[left.1 as usize].order(entries[right.1 as usize], data_type));
    }
    ranked.iter_mut().for_each(|(rank, id)| *rank = entries[*id as usize].rank(start, data_type));
    ranked.sort_unstable_by_key(|(rank, _)| *rank);
    for tied in ranked.chunk_by_mut(|left, right| left.0 == right.0).filter(|tied| tied.len() > 1) {
        sort_from(tied, entries, start + 8, data_type);
    }
}

/// Puts `entries` in Pinot's order, and renumbers `ids` to match.
pub(super) fn sort_dictionary<T: Value>(entries: &mut Vec<T>, ids: &mut [u32], data_type: PinotType) {
    let mut ranked: Vec<(u64, u32)> = (0..entries.len() as u32).map(|id| (0, id)).collect();
    sort_from(&mut ranked, entries, 0, data_type);
    let mut new_ids = vec![0; entries.len()];
    ranked.iter().zip(0..).for_each(|(&(_, old), id)| new_ids[old as usize] = id);
    *entries = ranked.iter().map(|&(_, old)| entries[old as usize]).collect();
    ids.iter_mut().for_each(|id| *id = new_ids[*id as usize]);
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn a_dictionary_of_text_is_in_javas_order() {
        let mut rng = StdRng::seed_from_u64(1);
        let mut text = |_| {
            let prefix = "shared ".repeat(*[0, 1, 30].choose(&mut rng).unwrap());
            (0..rng.random_range(0..6))
                .fold(prefix, |text, _| text + ["a", "\0", "é", "\u{E000}", "\u{FF5E}", "😀"].choose(&mut rng).unwrap())
        };
        let texts: std::collections::BTreeSet<String> = (0..5000).map(&mut text).collect();
        let (mut entries, mut expected): (Vec<_>, Vec<_>) =
            (texts.iter().map(String::as_bytes).collect(), texts.iter().collect());
        sort_dictionary(&mut entries, &mut [], PinotType::String);
        expected.sort_by_key(|text| text.encode_utf16().collect::<Vec<_>>());
        assert!(entries.into_iter().eq(expected.into_iter().map(String::as_bytes)));
    }
}
