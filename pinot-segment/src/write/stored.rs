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

use super::intern::{by_hashing, by_sorting};
use super::{ColumnSpec, parse};
use crate::error::{Result, error};
use crate::metadata::{Number, PinotType};
use crate::values::{encode_map, float_key, float_of_key};

/// A stored value: a number as its [`Key`](crate::Key), or else its bytes.
pub(super) trait Value: Copy + Eq + Hash {
    fn order(self, other: Self, data_type: PinotType) -> Ordering;
    /// Eight bytes from `start` on, as a number that orders values whose earlier bytes are equal, unless it ties.
    fn rank(self, start: usize, data_type: PinotType) -> u64;
    fn size(self, data_type: PinotType) -> usize;
    fn put(self, data_type: PinotType, out: &mut Vec<u8>);
    /// As Java prints it.
    fn text(self, data_type: PinotType) -> String;
    fn key(self) -> Option<i64>;
    /// The same in every release and on every machine.
    fn digest(self, seed: u32) -> u32;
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

    fn size(self, data_type: PinotType) -> usize {
        data_type.number().map_or(0, Number::width)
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

    fn digest(self, seed: u32) -> u32 {
        self.to_le_bytes().as_slice().digest(seed)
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

    fn size(self, _: PinotType) -> usize {
        self.len()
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

    #[inline]
    fn digest(self, seed: u32) -> u32 {
        murmur3::murmur3_32_of_slice(self, seed)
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
        parts: impl Iterator<Item = (&'a ArrayRef, impl Fn(usize) -> T)> + Clone,
        default: T,
        column: &ColumnSpec,
    ) -> Result<Self> {
        let rows = parts.clone().map(|(rows, _)| rows.len()).sum();
        let (mut values, mut offsets, mut nulls, mut docs) =
            (Vec::with_capacity(rows), vec![0], RoaringBitmap::new(), 0);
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

    /// The distinct values, and the place there of each element. They are in Pinot's order if `is_ordered`.
    pub(super) fn intern(&self, data_type: PinotType, is_ordered: bool) -> (Vec<T>, Vec<u32>) {
        let Some((mut entries, mut ids)) = by_hashing(&self.values, data_type) else {
            return by_sorting(&self.values, data_type);
        };
        if is_ordered {
            let new_ids;
            (entries, new_ids) = by_sorting(&entries, data_type);
            ids.iter_mut().for_each(|id| *id = new_ids[*id as usize]);
        }
        (entries, ids)
    }
}
