//! The broker's reply, which has HTTP status 200 even when it is a failure.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, ListArray, RecordBatch, RecordBatchOptions, StringBuilder};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::error::{Error, Result};

type Fallible<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// A complete result. Cells stay JSON text, so that no long or decimal is rounded.
#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct QueryResult {
    /// The cells of each row.
    pub rows: Vec<Vec<Box<RawValue>>>,
    #[serde(default)]
    data_schema: DataSchema,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct DataSchema {
    column_names: Vec<String>,
    column_data_types: Vec<String>,
}

/// The counters of a reply, by Pinot's names, such as `timeUsedMs`, `numDocsScanned` and `stageStats`.
#[derive(Debug, Clone, Default)]
pub struct Statistics(BTreeMap<String, Value>);

impl Statistics {
    /// Any field of the reply but its rows.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name)
    }

    /// A field that is a count.
    pub fn count(&self, name: &str) -> Option<u64> {
        self.get(name)?.as_u64()
    }

    /// Why the rows are not all that the query asked for, if they are not.
    pub fn shortfall(&self) -> Option<String> {
        if let Some(exception) = self.get("exceptions").and_then(|exceptions| exceptions.get(0)) {
            let message =
                exception["message"].as_str().unwrap_or_default().lines().take(2).collect::<Vec<_>>().join(" ");
            return Some(format!("code {}: {message}", exception["errorCode"]));
        }
        let flags = [
            "numGroupsLimitReached",
            "groupsTrimmed",
            "maxRowsInJoinReached",
            "maxRowsInWindowReached",
            "partialResult",
        ];
        let flag = flags.into_iter().find(|flag| self.get(flag) == Some(&Value::Bool(true)));
        let is_silent = self.count("numServersResponded").unwrap_or(0) < self.count("numServersQueried").unwrap_or(0);
        flag.or(is_silent.then_some("a server did not answer"))
            .map(|cause| format!("the result is incomplete ({cause})"))
    }
}

pub(super) struct Reply {
    pub(super) table: Option<QueryResult>,
    pub(super) statistics: Statistics,
}

impl<'de> Deserialize<'de> for Reply {
    fn deserialize<D: serde::Deserializer<'de>>(json: D) -> std::result::Result<Self, D::Error> {
        use serde::de::Error;
        let mut fields = BTreeMap::<String, Box<RawValue>>::deserialize(json)?;
        let table = fields
            .remove("resultTable")
            .map_or(Ok(None), |table| serde_json::from_str(table.get()))
            .map_err(D::Error::custom)?;
        if !fields.contains_key("exceptions") {
            return Err(D::Error::missing_field("exceptions"));
        }
        let statistics =
            fields.into_iter().filter_map(|(name, value)| Some((name, serde_json::from_str(value.get()).ok()?)));
        Ok(Self { table, statistics: Statistics(statistics.collect()) })
    }
}

/// Decimals have no declared width, so they are text, as are JSON and maps.
fn arrow_type(name: &str) -> DataType {
    match name {
        _ if let Some(element) = name.strip_suffix("_ARRAY") => DataType::new_list(arrow_type(element), true),
        "INT" => DataType::Int32,
        "LONG" => DataType::Int64,
        "FLOAT" => DataType::Float32,
        "DOUBLE" => DataType::Float64,
        "BOOLEAN" => DataType::Boolean,
        "TIMESTAMP" => DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into())),
        "BYTES" => DataType::Binary,
        _ => DataType::Utf8,
    }
}

/// A JSON string, copied only if it has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// `zone` is the one that the broker prints timestamps in.
pub(super) fn to_array(cells: &[&RawValue], data_type: &DataType, zone: &str) -> Fallible<ArrayRef> {
    if let DataType::List(element) = data_type {
        let lists = cells
            .iter()
            .map(|list| serde_json::from_str(list.get()))
            .collect::<serde_json::Result<Vec<Option<Vec<&RawValue>>>>>()?;
        let offsets = OffsetBuffer::from_lengths(lists.iter().map(|list| list.as_ref().map_or(0, Vec::len)));
        let nulls = NullBuffer::from_iter(lists.iter().map(Option::is_some));
        let elements = to_array(&lists.into_iter().flatten().flatten().collect::<Vec<_>>(), element.data_type(), zone)?;
        return Ok(Arc::new(ListArray::try_new(Arc::clone(element), offsets, elements, Some(nulls))?));
    }
    let mut texts = StringBuilder::with_capacity(cells.len(), cells.iter().map(|cell| cell.get().len()).sum());
    for cell in cells {
        match cell.get() {
            "null" => texts.append_null(),
            quoted if quoted.starts_with('"') => texts.append_value(serde_json::from_str::<Text>(quoted)?.0),
            other => texts.append_value(other),
        }
    }
    let texts = texts.finish();
    let cast = |values: &dyn arrow::array::Array, target| {
        cast_with_options(values, target, &CastOptions { safe: false, ..CastOptions::default() })
    };
    Ok(match data_type {
        DataType::Binary => Arc::new(
            texts
                .iter()
                .map(|text| text.map(hex::decode).transpose())
                .collect::<std::result::Result<BinaryArray, _>>()?,
        ),
        DataType::Timestamp(..) => {
            let local = DataType::Timestamp(TimeUnit::Millisecond, Some(zone.into()));
            cast(&cast(&texts, &DataType::Int64).or_else(|_| cast(&texts, &local))?, data_type)?
        }
        _ => cast(&texts, data_type)?,
    })
}

impl QueryResult {
    pub(super) fn schema(&self) -> SchemaRef {
        let DataSchema { column_names, column_data_types } = &self.data_schema;
        let fields = column_names
            .iter()
            .zip(column_data_types)
            .map(|(name, data_type)| Field::new(name, arrow_type(data_type), true));
        Arc::new(Schema::new(fields.collect::<Vec<_>>()))
    }

    pub(super) fn has_timestamps(&self) -> bool {
        !self.rows.is_empty() && self.data_schema.column_data_types.iter().any(|name| name.starts_with("TIMESTAMP"))
    }
}

pub(super) fn to_batch(rows: &[Vec<Box<RawValue>>], schema: &SchemaRef, zone: &str) -> Result<RecordBatch> {
    if rows.iter().any(|row| row.len() != schema.fields().len()) {
        return Err(Error::Query("a row does not have the result's columns".into()));
    }
    let columns = schema.fields().iter().enumerate().map(|(at, field)| {
        to_array(&rows.iter().map(|row| &*row[at]).collect::<Vec<_>>(), field.data_type(), zone)
            .map_err(|cause| Error::Query(format!("the column {:?} cannot be read: {cause}", field.name())))
    });
    let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
    RecordBatch::try_new_with_options(Arc::clone(schema), columns.collect::<Result<_>>()?, &options)
        .map_err(|cause| Error::Query(cause.to_string()))
}
