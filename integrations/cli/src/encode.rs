//! Fills the gaps between Arrow's writers and Pinot's values.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringBuilder, make_array};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Float32Type, Float64Type};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};

/// Writes NaN and the infinities as the text that Pinot's broker uses. Arrow would write them as null.
#[derive(Debug)]
pub struct JsonEncoders;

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
pub fn nested_as_json(array: &ArrayRef) -> crate::Result<ArrayRef> {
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

/// Batches share their dictionary's text, all of which the IPC writer would repeat for each, unselected values too.
pub fn without_unused_text(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    if let Some(views) = array.as_string_view_opt() {
        return Ok(Arc::new(views.gc()));
    }
    if !array.data_type().is_nested() {
        return Ok(Arc::clone(array));
    }
    let data = array.to_data();
    let children = data.child_data().iter().map(|child| Ok(without_unused_text(&make_array(child.clone()))?.to_data()));
    let children = children.collect::<Result<_, ArrowError>>()?;
    Ok(make_array(data.into_builder().child_data(children).build()?))
}
