//! Rows from `serde` structs.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, ListBuilder, RecordBatch, StringArray, StringBuilder};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::json::ReaderBuilder;
use serde::Serialize;
use serde_json::Value;

use super::{CheckedRows, ColumnSpec, SegmentSpec};
use crate::error::{Context, Result, error};
use crate::metadata::PinotType;

fn text_of(value: &Value, column: &ColumnSpec) -> Result<Option<String>> {
    let as_bytes =
        |items: &[Value]| items.iter().map(|item| item.as_u64()?.try_into().ok()).collect::<Option<Vec<u8>>>();
    Ok(Some(match (value, column.data_type) {
        (Value::Null, _) => return Ok(None),
        (Value::String(text), _) => text.clone(),
        (_, PinotType::Json | PinotType::Map) | (Value::Number(_) | Value::Bool(_), _) => value.to_string(),
        (Value::Array(items), PinotType::Bytes) if let Some(bytes) = as_bytes(items) => hex::encode(bytes),
        _ => return Err(error!(DoesNotFit, "a list or a struct is not one {} value", column.data_type)),
    }))
}

fn column_of<'a>(values: impl Iterator<Item = &'a Value>, column: &ColumnSpec) -> Result<ArrayRef> {
    if column.is_single_value {
        return Ok(Arc::new(values.map(|value| text_of(value, column)).collect::<Result<StringArray>>()?));
    }
    let mut lists = ListBuilder::new(StringBuilder::new());
    for value in values {
        let items =
            value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().filter(|_| !value.is_null());
        lists.append_value(items.map(|item| text_of(item, column)).collect::<Result<Vec<_>>>()?);
    }
    Ok(Arc::new(lists.finish()))
}

/// JSON values would turn NaN and the infinities into nulls, so Arrow's own serializer takes these.
fn float_column<T: Serialize>(rows: &[T], field: &str, column: &ColumnSpec) -> Result<ArrayRef> {
    let schema = Schema::new(vec![Field::new(
        field,
        PinotType::Double.column_type(column.is_single_value, DataType::Utf8),
        true,
    )]);
    let mut decoder = ReaderBuilder::new(Arc::new(schema)).with_coerce_primitive(true).build_decoder()?;
    let batch =
        decoder.serialize(rows).and_then(|()| decoder.flush()).map_err(|cause| error!(DoesNotFit, "{cause}"))?;
    batch.map(|batch| Arc::clone(batch.column(0))).ok_or_else(|| error!(InvalidRequest, "there are no rows"))
}

impl SegmentSpec {
    /// As [`check`](Self::check), for one or more structs or maps whose fields are named as the columns are.
    pub fn check_structs<T: Serialize>(&self, rows: &[T]) -> Result<CheckedRows> {
        let values = rows.iter().map(serde_json::to_value).collect::<serde_json::Result<Vec<_>>>();
        let values = values.map_err(|cause| error!(DoesNotFit, "{cause}"))?;
        let objects = values.iter().map(Value::as_object).collect::<Option<Vec<_>>>();
        let objects = objects.ok_or_else(|| error!(InvalidRequest, "a row must be a struct or a map"))?;
        let fields: BTreeSet<&String> = objects.iter().flat_map(|object| object.keys()).collect();
        let array = |field: &String| {
            let column = &self.columns
                [self.column_for(field).ok_or_else(|| error!(InvalidRequest, "the table has no such column"))?];
            match column.data_type {
                PinotType::Float | PinotType::Double => float_column(rows, field, column),
                _ => column_of(values.iter().map(|row| &row[field]), column),
            }
        };
        let columns = fields
            .into_iter()
            .map(|field| Ok((field, array(field).in_column(field)?, true)))
            .collect::<Result<Vec<_>>>()?;
        self.check(
            &RecordBatch::try_from_iter_with_nullable(columns)
                .map_err(|_| error!(InvalidRequest, "the rows have no fields"))?,
        )
    }
}
