//! MAP values: Pinot's `MapUtils`.
//!
//! ```text
//! | entries (i32) | then for each: key length (i32) | key | value length (i32) | value, as JSON text |
//! ```

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, MapArray, StringArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{CastOptions, cast_with_options, nullif};
use arrow::datatypes::{DataType, Field, FieldRef, Fields};

use super::{ByteValues, wrong_type};
use crate::error::{Result, ensure, error};
use crate::metadata::PinotType;
use crate::wire;

/// Keys are `Utf8`, since DataFusion looks them up with literals of that type.
pub(crate) fn map_type(value: DataType) -> DataType {
    let fields = Fields::from(vec![Field::new("key", DataType::Utf8, false), Field::new("value", value, true)]);
    DataType::Map(Arc::new(Field::new_struct("entries", fields, false)), false)
}

pub(super) fn decode(maps: &ByteValues, entries: &FieldRef) -> Result<ArrayRef> {
    let (fields, value_type) = match entries.data_type() {
        DataType::Struct(fields) if fields.len() == 2 => (fields, fields[1].data_type()),
        other => return Err(wrong_type(PinotType::Map, other)),
    };
    let (mut keys, mut values) = (ByteValues::with_capacity(maps.len()), ByteValues::with_capacity(maps.len()));
    let (mut offsets, mut is_null) = (vec![0], Vec::new());
    for mut rest in maps.iter() {
        let count = wire::be32(rest, 0)?;
        rest = &rest[4..];
        let mut next = || {
            let part = wire::slice(rest, 4, wire::be32(rest, 0)?)?;
            rest = &rest[4 + part.len()..];
            Ok::<_, crate::Error>(part)
        };
        for _ in 0..count {
            keys.push(next()?);
            let json = next()?;
            is_null.push(json == b"null");
            values.push(&unquote(json)?);
        }
        ensure!(rest.is_empty(), "a map has {} bytes after its last entry", rest.len());
        offsets.push(keys.len() as i32);
    }
    let values = match value_type {
        DataType::Utf8 | DataType::Utf8View => {
            nullif(&super::decode(values, PinotType::String, value_type)?, &is_null.into())?
        }
        _ => {
            let (offsets, bytes) = values.into_parts();
            let text =
                StringArray::try_new(offsets, bytes, Some(NullBuffer::from_iter(is_null.iter().map(|null| !null))))?;
            parse(&text, value_type)?
        }
    };
    let pairs = StructArray::try_new(fields.clone(), vec![Arc::new(keys.into_strings()?), values], None)?;
    Ok(Arc::new(MapArray::try_new(Arc::clone(entries), OffsetBuffer::new(offsets.into()), pairs, None, false)?))
}

/// The contents of a JSON string. Any other JSON stays as it is written.
fn unquote(json: &[u8]) -> Result<Cow<'_, [u8]>> {
    match json {
        [b'"', plain @ .., b'"'] if !plain.contains(&b'\\') => Ok(plain.into()),
        [b'"', ..] => match serde_json::from_slice::<String>(json) {
            Ok(text) => Ok(text.into_bytes().into()),
            Err(cause) => Err(error!(Corrupt, "a map value is not valid JSON: {cause}")),
        },
        other => Ok(other.into()),
    }
}

/// Pinot does not check a map's values against their declared type, so a misfit is not damage.
fn parse(text: &StringArray, target: &DataType) -> Result<ArrayRef> {
    let exact = CastOptions { safe: false, ..CastOptions::default() };
    let parsed = match target {
        DataType::Timestamp(..) => cast_with_options(text, &DataType::Int64, &exact)
            .and_then(|millis| cast_with_options(&millis, target, &exact)),
        _ => cast_with_options(text, target, &exact),
    };
    parsed.map_err(|cause| error!(DoesNotFit, "a map value does not fit {target}: {cause}"))
}

pub(crate) fn encode_map(entries: &std::collections::BTreeMap<String, &serde_json::value::RawValue>) -> Vec<u8> {
    let mut out = Vec::new();
    wire::put_be32(&mut out, entries.len());
    for part in entries.iter().flat_map(|(key, value)| [key.as_str(), value.get()]) {
        wire::put_be32(&mut out, part.len());
        out.extend(part.as_bytes());
    }
    out
}
