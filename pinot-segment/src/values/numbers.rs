use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Float32Array, Float64Array, Int32Array, Int64Array, TimestampMillisecondArray,
};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, TimeUnit};

use crate::error::{Result, error};
use crate::metadata::Number;
use crate::select::Rows;
use crate::simd::{prefetch_beyond, vectorized};

/// Maps floats to integers in DataFusion's order of comparison: the zeros are equal, and NaN is greatest.
#[inline(always)]
pub(crate) fn float_key(value: f64) -> i64 {
    let bits = if value.is_nan() { f64::NAN } else { value + 0.0 }.to_bits() as i64;
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}

/// A number as Pinot stores it: big-endian, and unaligned.
pub(crate) trait Stored: Copy {
    type Bytes: Copy;

    fn array(bytes: &[u8]) -> &[Self::Bytes];
    fn decode(bytes: Self::Bytes) -> Self;
    /// The value as a [`Key`](crate::Key).
    fn key(self) -> i64;
}

macro_rules! stored {
    ($type:ty, $value:ident => $canonical:expr, $key:expr) => {
        impl Stored for $type {
            type Bytes = [u8; size_of::<$type>()];

            #[inline(always)]
            fn array(bytes: &[u8]) -> &[Self::Bytes] {
                bytes.as_chunks().0
            }

            #[inline(always)]
            fn decode(bytes: Self::Bytes) -> Self {
                let $value = Self::from_be_bytes(bytes);
                $canonical
            }

            #[inline(always)]
            fn key(self) -> i64 {
                let $value = self;
                $key
            }
        }
    };
}

stored!(i32, value => value, value.into());
stored!(i64, value => value, value);
// Java has one NaN, whereas Arrow would order a NaN with its sign bit set below everything.
stored!(f32, value => if value.is_nan() { f32::NAN } else { value }, float_key(value.into()));
stored!(f64, value => if value.is_nan() { f64::NAN } else { value }, float_key(value));

/// Evaluates `$body` with `$type` naming the Rust type of a [`Number`].
macro_rules! with_stored {
    ($number:expr, $type:ident => $body:expr) => {
        match $number {
            $crate::metadata::Number::Int => {
                type $type = i32;
                $body
            }
            $crate::metadata::Number::Long => {
                type $type = i64;
                $body
            }
            $crate::metadata::Number::Float => {
                type $type = f32;
                $body
            }
            $crate::metadata::Number::Double => {
                type $type = f64;
                $body
            }
        }
    };
}
pub(crate) use with_stored;

/// Numbers on their way to an array.
pub(crate) enum Numbers {
    Int(Vec<i32>),
    Long(Vec<i64>),
    Float(Vec<f32>),
    Double(Vec<f64>),
}

impl Numbers {
    pub(crate) fn with_capacity(number: Number, capacity: usize) -> Self {
        match number {
            Number::Int => Self::Int(Vec::with_capacity(capacity)),
            Number::Long => Self::Long(Vec::with_capacity(capacity)),
            Number::Float => Self::Float(Vec::with_capacity(capacity)),
            Number::Double => Self::Double(Vec::with_capacity(capacity)),
        }
    }

    /// Appends the elements of `array` at the positions `rows - first`. A list may be in any order.
    pub(crate) fn push_rows(&mut self, array: &[u8], first: u32, rows: &Rows<'_>) {
        match self {
            Self::Int(out) => push_rows(out, array, first, rows),
            Self::Long(out) => push_rows(out, array, first, rows),
            Self::Float(out) => push_rows(out, array, first, rows),
            Self::Double(out) => push_rows(out, array, first, rows),
        }
    }

    pub(crate) fn finish(self, target: &DataType) -> Result<ArrayRef> {
        Ok(match (self, target) {
            (Self::Int(values), DataType::Int32) => Arc::new(Int32Array::from(values)),
            (Self::Int(values), DataType::Boolean) => {
                Arc::new(BooleanArray::from(BooleanBuffer::collect_bool(values.len(), |row| values[row] == 1)))
            }
            (Self::Long(values), DataType::Int64) => Arc::new(Int64Array::from(values)),
            (Self::Long(values), DataType::Timestamp(TimeUnit::Millisecond, zone)) => {
                Arc::new(TimestampMillisecondArray::from(values).with_timezone_opt(zone.clone()))
            }
            (Self::Float(values), DataType::Float32) => Arc::new(Float32Array::from(values)),
            (Self::Double(values), DataType::Float64) => Arc::new(Float64Array::from(values)),
            _ => return Err(error!(InvalidRequest, "the stored numbers cannot be read as {target}")),
        })
    }
}

fn push_rows<T: Stored + Default>(out: &mut Vec<T>, array: &[u8], first: u32, rows: &Rows<'_>) {
    let array = T::array(array);
    // `extend` would not be inlined into the vectorized closure.
    let filled = out.len();
    out.resize(filled + rows.len(), T::default());
    let out = &mut out[filled..];
    vectorized(
        #[inline(always)]
        || match rows {
            Rows::Range(range) => {
                let (vectors, rest) = array[(range.start - first) as usize..][..out.len()].as_chunks::<16>();
                let (out, out_rest) = out.as_chunks_mut::<16>();
                for (values, vector) in out.iter_mut().zip(vectors) {
                    vector.iter().step_by(64 / size_of::<T>()).for_each(prefetch_beyond);
                    let vector = *vector;
                    for (value, bytes) in values.iter_mut().zip(vector) {
                        *value = T::decode(bytes);
                    }
                }
                out_rest.iter_mut().zip(rest).for_each(|(value, bytes)| *value = T::decode(*bytes));
            }
            Rows::List(docs) => {
                let is_dense = rows.span().len() < 16 * docs.len();
                for (value, doc) in out.iter_mut().zip(*docs) {
                    let bytes = &array[(doc - first) as usize];
                    if is_dense {
                        prefetch_beyond(bytes);
                    }
                    *value = T::decode(*bytes);
                }
            }
        },
    );
}

/// The inverse of [`float_key`].
#[inline]
pub(crate) fn float_of_key(key: i64) -> f64 {
    f64::from_bits((key ^ ((key >> 63) as u64 >> 1) as i64) as u64)
}
