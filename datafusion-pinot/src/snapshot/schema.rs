//! A table's columns and their Arrow types.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::datatypes::{
    DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType, Field, Schema, SchemaRef,
};
use datafusion::common::ScalarValue;
use pinot_segment::{ColumnMetadata, ColumnRole, DecimalShape, PinotType};

use super::column::{Absent, TableColumn, UNKNOWN_DEFAULT};
use super::{TableSegment, json};
use crate::PinotError;
use crate::config::{FieldSpec, TableFacts};
use crate::options::{Nulls, Options};

/// The sample that a decimal column's type is chosen from.
const SAMPLED_SEGMENTS: usize = 8;
const SAMPLED_VALUES: u32 = 4096;

/// Digits allowed, on each side of the point, for the values that a sample missed.
const DECIMAL_HEADROOM: usize = 4;

/// What a column is, before its Arrow type is chosen.
struct Declared<'a> {
    data_type: PinotType,
    is_single_value: bool,
    map_value_type: PinotType,
    /// Its entry in the table's schema.
    field: Option<&'a FieldSpec>,
    default: Option<serde_json::Value>,
    time_formats: Vec<String>,
}

/// The columns of the table's schema, or else of all its segments, where the newest decides types. They are sorted
/// by name, as Pinot's `SELECT *` has them.
fn declared<'a>(
    segments: &'a [TableSegment],
    facts: &'a TableFacts,
    options: &Options,
) -> BTreeMap<&'a str, Declared<'a>> {
    let mut known: Vec<_> = segments.iter().filter_map(|part| part.segment.metadata()).collect();
    known.sort_by_key(|metadata| {
        std::cmp::Reverse((metadata.total_docs > 0, metadata.creation.map(|creation| creation.time_millis)))
    });
    let schema = facts.schema.as_ref().filter(|_| !options.as_stored || known.len() < segments.len());
    let is_shown = |name: &str| {
        if name.starts_with('$') {
            options.virtual_columns
        } else {
            schema.is_none_or(|schema| schema.has_struct_key(name))
        }
    };
    let mut stored: BTreeMap<&str, &ColumnMetadata> = BTreeMap::new();
    let mut formats: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    let unlisted = known.iter().find_map(|metadata| metadata.unlisted_time_column.as_ref());
    let columns = known.iter().flat_map(|metadata| &metadata.columns).chain(unlisted);
    for column in columns.filter(|column| is_shown(&column.name)) {
        let chosen = stored.entry(&column.name).or_insert(column);
        if chosen.fault.is_some() {
            *chosen = column;
        }
        if let ColumnRole::DateTime { format, .. } = &column.role {
            let seen = formats.entry(&column.name).or_default();
            if !format.is_empty() && !seen.contains(format) {
                seen.push(format.clone());
            }
        }
    }
    let stored = stored.into_iter().map(|(name, column)| {
        (
            name,
            Declared {
                data_type: column.data_type,
                is_single_value: column.is_single_value,
                map_value_type: column.map_value_type,
                field: None,
                default: unlisted
                    .filter(|column| column.name == name)
                    .and_then(|column| Some(column.default.clone()?.into())),
                time_formats: formats.remove(name).unwrap_or_default(),
            },
        )
    });
    let listed = schema.into_iter().flat_map(|schema| schema.fields()).map(|(field, is_metric)| {
        let (data_type, is_single_value) = (field.pinot_type().unwrap_or(PinotType::String), field.single_value_field);
        (
            field.name.as_str(),
            Declared {
                data_type,
                is_single_value,
                map_value_type: field.map_value_type(),
                field: Some(field),
                default: Some(field.default_value(is_metric)),
                time_formats: field.format.iter().cloned().collect(),
            },
        )
    });
    stored.chain(listed).collect()
}

pub(super) fn of(
    segments: &[TableSegment],
    facts: &TableFacts,
    options: &Options,
) -> Result<(SchemaRef, Vec<TableColumn>), PinotError> {
    let text = if options.utf8 { DataType::Utf8 } else { DataType::Utf8View };
    let (mut fields, mut columns) = (Vec::new(), Vec::new());
    let mut add = |name: &str, data_type, is_single_value, arrow_type, is_nullable, absent, time_formats| {
        let (shows_nulls, is_time) = (options.nulls == Nulls::Null && is_nullable, facts.time_column() == Some(name));
        fields.push(Field::new(name, arrow_type, true));
        columns.push(TableColumn {
            name: name.to_owned(),
            needs_json_index: facts.has_selective_json_index(name),
            data_type,
            is_single_value,
            is_nullable,
            shows_nulls,
            is_time,
            time_formats,
            absent,
            summary: OnceLock::new(),
        });
    };
    for (name, column) in declared(segments, facts, options) {
        let (field, default) = (column.field, column.default);
        let value_type = match column.data_type {
            PinotType::BigDecimal => options
                .decimal_types
                .get(name)
                .cloned()
                .unwrap_or_else(|| decimal_type(name, default.as_ref(), segments)),
            other => other.value_type(column.map_value_type),
        };
        let arrow_type = column
            .data_type
            .column_type(column.is_single_value, if value_type.is_string() { text.clone() } else { value_type });
        let absent = match (default, options.nulls) {
            _ if field.is_some_and(|field| facts.is_derived(field)) => {
                Absent::Unknown("a server computes it from other columns on reload: read that server's copy".into())
            }
            (Some(default), _) => default_value(&default, &arrow_type)
                .map_or_else(|cause| Absent::Unknown(format!("its default is invalid: {cause}")), Absent::Value),
            (None, Nulls::Null) => Absent::Value(ScalarValue::try_from(&arrow_type)?),
            (None, Nulls::Defaults) => Absent::Unknown(UNKNOWN_DEFAULT.into()),
        };
        add(
            name,
            column.data_type,
            column.is_single_value,
            arrow_type,
            options.as_stored || facts.is_nullable(field),
            absent,
            column.time_formats,
        );
    }
    if options.virtual_columns {
        add("$docId", PinotType::Int, true, DataType::Int32, false, Absent::DocId, Vec::new());
        add("$segmentName", PinotType::String, true, text.clone(), false, Absent::SegmentName(text), Vec::new());
    }
    Ok((Arc::new(Schema::new(fields)), columns))
}

fn default_value(default: &serde_json::Value, data_type: &DataType) -> json::Result<ScalarValue> {
    Ok(ScalarValue::try_from_array(&json::to_array(&[&serde_json::value::to_raw_value(default)?], data_type)?, 0)?)
}

/// The shape of the numbers in some JSON: one, or a list of them.
fn shape_of_json(json: &str) -> DecimalShape {
    json.split(['[', ']', ',', '"'])
        .map(|text| DecimalShape::of_text(text.trim()))
        .fold(DecimalShape::default(), DecimalShape::widen)
}

/// The digits of a bounded sample of a column, and whether that was all of it. A segment that cannot be sampled reports its
/// fault when it is read.
pub(super) fn sample_shape<'a>(
    name: &str,
    segments: impl Iterator<Item = &'a TableSegment> + Clone,
) -> (DecimalShape, bool) {
    let consuming =
        segments.clone().filter_map(|part| part.segment.consuming_column(name)).flat_map(|column| &column.values);
    let mut shape =
        consuming.map(|value| shape_of_json(value.get())).fold(DecimalShape::default(), DecimalShape::widen);
    let holders = segments.filter(|part| part.rows > 0 && part.segment.consuming_column(name).is_none());
    let holders: Vec<_> =
        holders.filter(|part| part.segment.metadata().is_none_or(|metadata| metadata.column(name).is_some())).collect();
    let mut saw_all = holders.len() <= SAMPLED_SEGMENTS;
    for part in holders.iter().rev().step_by(holders.len().div_ceil(SAMPLED_SEGMENTS).max(1)) {
        let sample =
            part.segment.open().ok().flatten().and_then(|reader| reader.sample_decimals(name, SAMPLED_VALUES).ok());
        saw_all &= sample.is_some_and(|(_, is_complete)| is_complete);
        shape = sample.map_or(shape, |(sampled, _)| shape.widen(sampled));
    }
    (shape, saw_all)
}

/// A decimal that is wide enough for the sample.
fn decimal_type(name: &str, default: Option<&serde_json::Value>, segments: &[TableSegment]) -> DataType {
    let (sampled, saw_all) = sample_shape(name, segments.iter());
    let shape = sampled.widen(shape_of_json(&default.map(ToString::to_string).unwrap_or_default()));
    let headroom = if saw_all { 0 } else { DECIMAL_HEADROOM };
    let scale = shape.scale + headroom;
    match shape.integer_digits + headroom + scale {
        digits if digits <= DECIMAL128_MAX_PRECISION.into() => {
            DataType::Decimal128(DECIMAL128_MAX_PRECISION, scale as i8)
        }
        _ => {
            let room = usize::from(DECIMAL256_MAX_PRECISION);
            DataType::Decimal256(DECIMAL256_MAX_PRECISION, scale.min(room.saturating_sub(shape.integer_digits)) as i8)
        }
    }
}
