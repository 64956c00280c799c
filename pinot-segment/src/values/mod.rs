//! From stored bytes to Arrow arrays. Nothing here knows which index the bytes came from.

mod byte_values;
mod decimal;
mod gather;
mod map;
mod numbers;

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, ListArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, FieldRef};
pub(crate) use byte_values::ByteValues;
pub use decimal::DecimalShape;
pub use gather::gather;
pub(crate) use map::encode_map;
pub(crate) use map::map_type;
pub(crate) use numbers::float_of_key;
pub(crate) use numbers::{Numbers, Stored, float_key, with_stored};

use crate::error::{Result, ensure, error};
use crate::metadata::PinotType;
use crate::select::Rows;
use crate::wire;

/// One read stops taking rows once a column's values reach this size.
pub(crate) const MAX_BATCH_BYTES: usize = 8 << 20;

pub(crate) fn wrong_type(stored: PinotType, target: &DataType) -> crate::Error {
    error!(InvalidRequest, "{stored} values cannot be read as {target}")
}

/// Decodes values that are not stored as numbers.
pub(crate) fn decode(values: ByteValues, stored: PinotType, target: &DataType) -> Result<ArrayRef> {
    let text = match (stored, target) {
        (PinotType::Bytes, DataType::Binary) => {
            let (offsets, bytes) = values.into_parts();
            return Ok(Arc::new(BinaryArray::try_new(offsets, bytes, None)?));
        }
        (PinotType::BigDecimal, DataType::Decimal128(..) | DataType::Decimal256(..)) => {
            return decimal::decode(&values, target);
        }
        (PinotType::BigDecimal, _) => decimal::to_text(&values)?,
        (PinotType::Uuid, _) => uuid_text(&values)?,
        (PinotType::String | PinotType::Json, _) => values,
        _ => return Err(wrong_type(stored, target)),
    };
    match target {
        DataType::Utf8View => Ok(Arc::new(text.into_string_views()?)),
        DataType::Utf8 => Ok(Arc::new(text.into_strings()?)),
        DataType::LargeUtf8 => Ok(arrow::compute::cast(&text.into_strings()?, target)?),
        _ => Err(wrong_type(stored, target)),
    }
}

fn uuid_text(values: &ByteValues) -> Result<ByteValues> {
    let mut text = ByteValues::with_capacity(values.len());
    for value in values.iter() {
        ensure!(value.len() == 16, "a UUID has {} bytes", value.len());
        let digits = hex::encode(value);
        text.push([&digits[..8], &digits[8..12], &digits[12..16], &digits[16..20], &digits[20..]].join("-").as_bytes());
    }
    Ok(text)
}

/// The bare array inside a raw list of numbers: Pinot's `ArraySerDeUtils`.
#[inline]
pub(crate) fn number_list(value: &[u8], width: usize, has_count: bool) -> Result<&[u8]> {
    let count = if has_count { wire::be32(value, 0)? } else { value.len() / width };
    let array = &value[if has_count { 4 } else { 0 }..];
    ensure!(array.len() == count * width, "a list of {count} numbers has {} bytes", array.len());
    Ok(array)
}

/// Decodes the values of a raw var-byte column, which may be lists or maps.
pub(crate) fn decode_raw(
    values: ByteValues,
    stored: PinotType,
    target: &DataType,
    has_counts: bool,
) -> Result<ArrayRef> {
    let element = match target {
        DataType::Map(entries, _) if stored == PinotType::Map => return map::decode(&values, entries),
        DataType::List(element) => element,
        _ => return decode(values, stored, target),
    };
    let mut elements = ByteValues::with_capacity(values.len());
    let mut offsets = Vec::with_capacity(values.len() + 1);
    offsets.push(0);
    if let Some(number) = stored.number() {
        let (mut array, width) = (Vec::with_capacity(values.byte_len()), number.width());
        for value in values.iter() {
            array.extend_from_slice(number_list(value, width, has_counts)?);
            offsets.push((array.len() >> width.trailing_zeros()) as u32);
        }
        let mut numbers = Numbers::with_capacity(number, array.len() / width);
        numbers.push_rows(&array, 0, &Rows::Range(0..(array.len() / width) as u32));
        return list(element, &offsets, numbers.finish(element.data_type())?);
    }
    // A count, that many lengths, then the bytes.
    for value in values.iter() {
        let lengths = wire::slice(value, 4, 4 * wire::be32(value, 0)?)?;
        let mut start = 4 + lengths.len();
        for length in lengths.as_chunks().0.iter().map(|length| u32::from_be_bytes(*length) as usize) {
            elements.push(wire::slice(value, start, length)?);
            start += length;
        }
        ensure!(start == value.len(), "a list's elements do not fill its {} bytes", value.len());
        offsets.push(elements.len() as u32);
    }
    list(element, &offsets, decode(elements, stored, element.data_type())?)
}

/// Appends one row of a raw multi-value column, as [`decode_raw`] reads it. `put` appends an element.
pub(crate) fn encode_list(count: usize, has_lengths: bool, out: &mut Vec<u8>, put: impl Fn(usize, &mut Vec<u8>)) {
    wire::put_be32(out, count);
    let lengths = out.len();
    out.resize(lengths + if has_lengths { 4 * count } else { 0 }, 0);
    for at in 0..count {
        let start = out.len();
        put(at, out);
        if has_lengths {
            let length = out.len() - start;
            wire::set_be32(out, lengths + 4 * at, length);
        }
    }
}

pub(crate) fn list(element: &FieldRef, offsets: &[u32], values: ArrayRef) -> Result<ArrayRef> {
    let offsets = OffsetBuffer::new(offsets.iter().map(|&offset| offset as i32).collect());
    Ok(Arc::new(ListArray::try_new(Arc::clone(element), offsets, values, None)?))
}

#[cfg(test)]
mod tests {
    use arrow::array::AsArray;

    use super::*;

    #[test]
    fn a_uuid_reads_as_dashed_text() {
        let mut values = ByteValues::with_capacity(1);
        values.push(&0x550e8400_e29b_41d4_a716_446655440000_u128.to_be_bytes());
        let array = decode(values, PinotType::Uuid, &DataType::Utf8).unwrap();
        assert_eq!(array.as_string::<i32>().value(0), "550e8400-e29b-41d4-a716-446655440000");
    }
}
