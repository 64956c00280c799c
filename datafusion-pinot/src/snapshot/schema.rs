//! A table's columns and their Arrow types.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType, Field, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use pinot_segment::{ColumnMetadata, DecimalShape, PinotType};

use super::TableSegment;
use super::column::{Absent, TableColumn};
use crate::PinotError;
use crate::options::{Nulls, Options};

/// The sample that a decimal column's type is chosen from.
const SAMPLED_SEGMENTS: usize = 8;
const SAMPLED_VALUES: u32 = 4096;

/// Digits allowed, on each side of the point, for the values that a sample missed.
const DECIMAL_HEADROOM: usize = 4;

/// The union of the segments' columns, sorted by name as Pinot's `SELECT *` has them. The newest segment decides types.
pub(super) fn of(segments: &[TableSegment], options: &Options) -> Result<(SchemaRef, Vec<TableColumn>), PinotError> {
    let mut known: Vec<_> = segments.iter().filter_map(|part| part.segment.metadata()).collect();
    known.sort_by_key(|metadata| std::cmp::Reverse((metadata.total_docs > 0, metadata.creation.map(|creation| creation.time_millis))));
    let mut stored: BTreeMap<&str, &ColumnMetadata> = BTreeMap::new();
    for column in known.iter().flat_map(|metadata| &metadata.columns).filter(|column| options.virtual_columns || !column.name.starts_with('$')) {
        let chosen = stored.entry(&column.name).or_insert(column);
        if chosen.fault.is_some() {
            *chosen = column;
        }
    }

    let text = if options.utf8 { DataType::Utf8 } else { DataType::Utf8View };
    let (mut fields, mut columns) = (Vec::new(), Vec::new());
    let mut add = |name: &str, data_type, is_single_value, arrow_type, absent| {
        let shows_nulls = options.nulls == Nulls::Null;
        fields.push(Field::new(name, arrow_type, true));
        columns.push(TableColumn { name: name.to_owned(), data_type, is_single_value, shows_nulls, absent, summary: OnceLock::new() });
    };
    for (name, column) in stored {
        let value_type = match column.data_type {
            PinotType::BigDecimal => options.decimal_types.get(name).cloned().unwrap_or_else(|| decimal_type(name, segments)),
            _ => column.value_type(),
        };
        let arrow_type = column.arrow_type_with(if value_type.is_string() { text.clone() } else { value_type });
        let absent = match (options.nulls, ScalarValue::try_from(&arrow_type)) {
            (Nulls::Null, Ok(null)) => Absent::Value(null),
            _ => Absent::Unknown("only the table's schema has its default value: pass that with --config"),
        };
        add(name, column.data_type, column.is_single_value, arrow_type, absent);
    }
    if options.virtual_columns {
        add("$docId", PinotType::Int, true, DataType::Int32, Absent::DocId);
        add("$segmentName", PinotType::String, true, text.clone(), Absent::SegmentName(text));
    }
    Ok((Arc::new(Schema::new(fields)), columns))
}

/// A decimal wide enough for a bounded sample. A segment that cannot be sampled reports its fault when it is read.
fn decimal_type(name: &str, segments: &[TableSegment]) -> DataType {
    let holders: Vec<_> = segments.iter().filter(|part| part.rows > 0 && part.segment.metadata().is_none_or(|metadata| metadata.column(name).is_some())).collect();
    let (mut shape, mut saw_all) = (DecimalShape::default(), holders.len() <= SAMPLED_SEGMENTS);
    for part in holders.iter().rev().step_by(holders.len().div_ceil(SAMPLED_SEGMENTS).max(1)) {
        let sample = part.segment.open().ok().and_then(|reader| reader.sample_decimals(name, SAMPLED_VALUES).ok());
        saw_all &= sample.is_some_and(|(_, is_complete)| is_complete);
        shape = sample.map_or(shape, |(sampled, _)| shape.widen(sampled));
    }
    let headroom = if saw_all { 0 } else { DECIMAL_HEADROOM };
    let scale = shape.scale + headroom;
    match shape.integer_digits + headroom + scale {
        digits if digits <= DECIMAL128_MAX_PRECISION.into() => DataType::Decimal128(DECIMAL128_MAX_PRECISION, scale as i8),
        _ => {
            let room = usize::from(DECIMAL256_MAX_PRECISION);
            DataType::Decimal256(DECIMAL256_MAX_PRECISION, scale.min(room.saturating_sub(shape.integer_digits)) as i8)
        }
    }
}
