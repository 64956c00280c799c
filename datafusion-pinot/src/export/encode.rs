//! Fills the gaps between Arrow's writers and Pinot's values.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StringBuilder, make_array};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Float32Type, Float64Type};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};

/// Writes NaN and the infinities as the text that Pinot's broker uses. Arrow would write them as null.
#[derive(Debug)]
pub(super) struct JsonEncoders;

struct Floats<'a> {
    finite: NullableEncoder<'a>,
    value: Box<dyn Fn(usize) -> f64 + 'a>,
}

impl Encoder for Floats<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        match (self.value)(row) {
            f64::INFINITY => out.extend_from_slice(b"\"Infinity\""),
            f64::NEG_INFINITY => out.extend_from_slice(b"\"-Infinity\""),
            value if value.is_nan() => out.extend_from_slice(b"\"NaN\""),
            _ => self.finite.encode(row, out),
        }
    }
}

impl EncoderFactory for JsonEncoders {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        static PLAIN: std::sync::LazyLock<EncoderOptions> = std::sync::LazyLock::new(EncoderOptions::default);
        let value: Box<dyn Fn(usize) -> f64> = match array.data_type() {
            DataType::Float32 => Box::new(|row| array.as_primitive::<Float32Type>().value(row).into()),
            DataType::Float64 => Box::new(|row| array.as_primitive::<Float64Type>().value(row)),
            _ => return Ok(None),
        };
        let encoder = Floats { finite: make_encoder(field, array, &PLAIN)?, value };
        Ok(Some(NullableEncoder::new(Box::new(encoder), array.nulls().cloned())))
    }
}

/// Lists and maps as JSON text, since CSV has no form for them.
fn nested_as_json(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    if !array.data_type().is_nested() {
        return Ok(Arc::clone(array));
    }
    let field = Arc::new(Field::new("", array.data_type().clone(), true));
    let options = EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(JsonEncoders));
    let (mut encoder, mut texts, mut json) = (make_encoder(&field, array, &options)?, StringBuilder::new(), Vec::new());
    for row in 0..array.len() {
        json.clear();
        if array.is_valid(row) {
            encoder.encode(row, &mut json);
        }
        texts.append_option(array.is_valid(row).then_some(std::str::from_utf8(&json)?));
    }
    Ok(Arc::new(texts.finish()))
}

/// Appends one CSV field. Empty text is quoted, which tells it from NULL: Arrow's own writer cannot do that.
pub(super) fn push_csv_field(text: &str, separator: u8, out: &mut Vec<u8>) {
    let is_special = |byte: u8| (byte == separator) | matches!(byte, b'"' | b'\n' | b'\r');
    if !text.is_empty() && !text.bytes().fold(false, |found, byte| found | is_special(byte)) {
        return out.extend_from_slice(text.as_bytes());
    }
    for part in text.split('"') {
        out.push(b'"');
        out.extend_from_slice(part.as_bytes());
        out.push(b'"');
    }
}

pub(super) fn push_csv_rows(batch: &RecordBatch, separator: u8, out: &mut Vec<u8>) -> Result<(), ArrowError> {
    let columns = batch.columns().iter().map(nested_as_json).collect::<Result<Vec<_>, _>>()?;
    let (options, mut text) = (FormatOptions::new(), String::new());
    let formatters = columns.iter().map(|column| {
        Ok((ArrayFormatter::try_new(column, &options)?, column.as_string_view_opt(), column.logical_nulls()))
    });
    let formatters = formatters.collect::<Result<Vec<_>, ArrowError>>()?;
    for row in 0..batch.num_rows() {
        for (formatter, views, nulls) in &formatters {
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                // Many readers skip a blank line.
                out.extend_from_slice(if columns.len() == 1 { b"\"\"" } else { b"" });
            } else if let Some(views) = views {
                push_csv_field(views.value(row), separator, out);
            } else {
                text.clear();
                formatter.value(row).write(&mut text)?;
                push_csv_field(&text, separator, out);
            }
            out.push(separator);
        }
        out.pop();
        out.push(b'\n');
    }
    Ok(())
}

/// Batches share their dictionary's text, all of which the IPC writer would repeat for each, unselected values too.
pub(crate) fn without_unused_text(batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    let columns = batch.columns().iter().map(compacted).collect::<Result<_, _>>()?;
    RecordBatch::try_new_with_options(
        batch.schema(),
        columns,
        &RecordBatchOptions::new().with_row_count(Some(batch.num_rows())),
    )
}

fn compacted(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    if let Some(views) = array.as_string_view_opt() {
        return Ok(Arc::new(views.gc()));
    }
    if !array.data_type().is_nested() {
        return Ok(Arc::clone(array));
    }
    let data = array.to_data();
    let children = data.child_data().iter().map(|child| Ok(compacted(&make_array(child.clone()))?.to_data()));
    let children = children.collect::<Result<_, ArrowError>>()?;
    Ok(make_array(data.into_builder().child_data(children).build()?))
}
