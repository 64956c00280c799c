//! Values of any fixed width up to 8 bytes as `i64` words in the same order, so that one kernel serves every type.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayData, ArrayRef, AsArray, BooleanArray, make_array};
use datafusion::arrow::buffer::{Buffer, NullBuffer, ScalarBuffer};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use pinot_segment::vectorized;

#[derive(Clone, Copy)]
enum Form {
    Boolean,
    Signed32,
    Signed64,
    Float32,
    Float64,
}

fn form(data_type: &DataType) -> Option<Form> {
    Some(match data_type {
        DataType::Boolean => Form::Boolean,
        DataType::Int32 | DataType::Date32 => Form::Signed32,
        DataType::Int64 | DataType::Date64 | DataType::Timestamp(..) => Form::Signed64,
        DataType::Float32 => Form::Float32,
        DataType::Float64 => Form::Float64,
        _ => return None,
    })
}

pub(crate) fn fits(data_type: &DataType) -> bool {
    form(data_type).is_some()
}

/// Flipping a negative float's other bits puts floats in IEEE's total order. Doing it again undoes it.
#[inline(always)]
fn flip(bits: i64) -> i64 {
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}

#[inline(always)]
fn convert<T: Copy, U: Copy + Default>(values: &[T], convert: impl Fn(T) -> U) -> Vec<U> {
    let mut out = vec![U::default(); values.len()];
    vectorized(
        #[inline(always)]
        || out.iter_mut().zip(values).for_each(|(out, value)| *out = convert(*value)),
    );
    out
}

/// The words of `array`, in the order that DataFusion sorts by. Null rows give any word.
pub(crate) fn ordered(array: &dyn Array) -> Option<ScalarBuffer<i64>> {
    let (form, data) = (form(array.data_type())?, array.to_data());
    let rows = ..array.len();
    Some(match form {
        Form::Boolean => array.as_boolean().values().iter().map(i64::from).collect(),
        Form::Signed32 => convert(&data.buffer::<i32>(0)[rows], i64::from).into(),
        Form::Signed64 => ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len()),
        Form::Float32 => convert(&data.buffer::<f32>(0)[rows], |value| flip(f64::from(value).to_bits() as i64)).into(),
        Form::Float64 => convert(&data.buffer::<i64>(0)[rows], flip).into(),
    })
}

/// Words that are equal for the values that `GROUP BY` puts together: the two zeros, and all null rows.
pub(crate) fn for_grouping(array: &dyn Array) -> Option<ScalarBuffer<i64>> {
    let mut words = ordered(array)?;
    if array.data_type().is_floating() {
        let negative_zero = flip((-0.0_f64).to_bits() as i64);
        words = convert(&words, |word| if word == negative_zero { 0 } else { word }).into();
    }
    if let Some(valid) = array.nulls().filter(|valid| valid.null_count() > 0) {
        words = words.iter().zip(valid).map(|(&word, valid)| if valid { word } else { 0 }).collect();
    }
    Some(words)
}

/// The inverse of [`ordered`].
pub(crate) fn to_array(words: Vec<i64>, nulls: Option<NullBuffer>, data_type: &DataType) -> Result<ArrayRef> {
    let rows = words.len();
    let values = match form(data_type) {
        Some(Form::Boolean) => {
            return Ok(Arc::new(BooleanArray::new(words.iter().map(|&word| word == 1).collect(), nulls)));
        }
        Some(Form::Signed32) => Buffer::from_vec(convert(&words, |word| word as i32)),
        Some(Form::Float32) => Buffer::from_vec(convert(&words, |word| f64::from_bits(flip(word) as u64) as f32)),
        Some(Form::Float64) => Buffer::from_vec(convert(&words, flip)),
        Some(Form::Signed64) => Buffer::from_vec(words),
        None => return datafusion::common::internal_err!("{data_type} does not fit a word"),
    };
    Ok(make_array(ArrayData::builder(data_type.clone()).len(rows).add_buffer(values).nulls(nulls).build()?))
}
