//! Values as the broker and schemas write them, into Arrow arrays.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BinaryArray, ListArray, MapArray, StringArray, StructArray};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::DataType;
use pinot_segment::DecimalShape;
use serde_json::value::RawValue;

pub(super) type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The contents of a JSON string, or any other value as it is written.
pub(crate) fn text_of(value: &RawValue) -> Cow<'_, str> {
    serde_json::from_str::<String>(value.get()).map_or(value.get().into(), Cow::Owned)
}

/// Converts exactly, or fails.
pub(crate) fn to_array(values: &[&RawValue], data_type: &DataType) -> Result<ArrayRef> {
    let texts = || values.iter().map(|value| (value.get() != "null").then(|| text_of(value)));
    let cast = |array: ArrayRef, data_type| {
        cast_with_options(&array, data_type, &CastOptions { safe: false, ..CastOptions::default() })
    };
    let strings = || Arc::new(texts().collect::<StringArray>()) as ArrayRef;
    Ok(match data_type {
        DataType::List(element) => {
            let lists = values
                .iter()
                .map(|list| serde_json::from_str(list.get()))
                .collect::<serde_json::Result<Vec<Vec<&RawValue>>>>()?;
            let offsets = OffsetBuffer::from_lengths(lists.iter().map(Vec::len));
            Arc::new(ListArray::try_new(
                Arc::clone(element),
                offsets,
                to_array(&lists.concat(), element.data_type())?,
                None,
            )?)
        }
        DataType::Map(entries, _) => {
            let DataType::Struct(fields) = entries.data_type() else { return Err("not a map".into()) };
            let maps = values
                .iter()
                .map(|map| serde_json::from_str(map.get()))
                .collect::<serde_json::Result<Vec<BTreeMap<String, &RawValue>>>>()?;
            let (keys, values): (Vec<&str>, Vec<&RawValue>) =
                maps.iter().flatten().map(|(key, value)| (key.as_str(), *value)).unzip();
            let pairs = StructArray::try_new(
                fields.clone(),
                vec![Arc::new(StringArray::from(keys)), to_array(&values, fields[1].data_type())?],
                None,
            )?;
            Arc::new(MapArray::try_new(
                Arc::clone(entries),
                OffsetBuffer::from_lengths(maps.iter().map(BTreeMap::len)),
                pairs,
                None,
                false,
            )?)
        }
        DataType::Binary => {
            let bytes = texts().map(|text| text.map(|text| hex::decode(&*text)).transpose());
            Arc::new(bytes.collect::<std::result::Result<BinaryArray, _>>()?)
        }
        // Milliseconds, or else a date and time in UTC.
        DataType::Timestamp(..) => cast(cast(strings(), &DataType::Int64).unwrap_or_else(|_| strings()), data_type)?,
        DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale) => {
            if let Some(text) =
                texts().flatten().find(|text| DecimalShape::of_text(text).scale as i64 > i64::from(*scale))
            {
                return Err(
                    format!("the value {text} does not fit {data_type}: set the type with --decimal-type").into()
                );
            }
            cast(strings(), data_type)?
        }
        _ => cast(strings(), data_type)?,
    })
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::util::display::array_value_to_string;

    use super::*;

    #[test]
    fn converts_what_a_broker_writes() {
        let convert =
            |json: &str, data_type: &str| to_array(&[serde_json::from_str(json).unwrap()], &data_type.parse().unwrap());
        for (json, data_type, expected) in [
            ("9007199254740993", "Int64", "9007199254740993"),
            ("\"-Infinity\"", "Float32", "-inf"),
            ("0", "Boolean", "false"),
            ("\"ab01\"", "Binary", "ab01"),
            ("[\"a\", \"null\"]", "List(Utf8View)", "[a, null]"),
            ("1000", "Timestamp(ms, \"UTC\")", "1970-01-01T00:00:01Z"),
            ("\"2020-01-02 03:04:05.0\"", "Timestamp(ms, \"UTC\")", "2020-01-02T03:04:05Z"),
            ("12345678901234567890.12", "Decimal128(38, 2)", "12345678901234567890.12"),
        ] {
            assert_eq!(array_value_to_string(&convert(json, data_type).unwrap(), 0).unwrap(), expected);
        }
        assert!(convert("0.125", "Decimal128(38, 2)").is_err());
    }
}
