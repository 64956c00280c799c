//! A float as the shortest decimal that reads back as it. Arrow's cast gives the digits of its binary value.

use datafusion::arrow::array::{ArrayRef, AsArray, StringArray};
use datafusion::arrow::compute::{CastOptions, cast, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Float64Type};

use super::Fallible;
use super::arguments::Arguments;

/// A float that would keep fewer of its digits is tiny.
const DIGITS_TO_KEEP: i32 = 4;

/// What becomes of a float so small that the decimal has no room for most of its digits.
#[derive(Debug, Clone, Copy)]
pub(crate) enum TinyFloats {
    Round,
    /// It never becomes zero, which is all that a comparison needs.
    KeepSign,
    Refuse,
}

/// The arguments are the floats, the decimal's type, and a [`TinyFloats`] as a number.
pub(super) fn float_as_decimal(arguments: &Arguments) -> Fallible<ArrayRef> {
    let (floats, target) = (arguments.array(0)?, arguments.returns.data_type());
    let (DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale)) = *target else {
        return Err("it gives decimals".into());
    };
    let is_single = *floats.data_type() == DataType::Float32;
    let step = 10_f64.powi(-i32::from(scale));
    let least_whole = step * 10_f64.powi(DIGITS_TO_KEEP - 1);

    let (doubles, modes) = (cast(&floats, &DataType::Float64)?, arguments.longs_or(2, 0)?);
    let to_text = |value: f64, mode: i64| {
        let text = match value {
            // The shortest digits of a large whole number would end in zeros that it does not have.
            _ if value.fract() == 0.0 => format!("{value:.0}"),
            // A FLOAT has so few digits that its shortest ones would change a large value with a quarter or an eighth.
            _ if is_single && (value * 8.0).fract() != 0.0 => (value as f32).to_string(),
            _ => value.to_string(),
        };
        let is_cut = value.abs() < least_whole
            && text.split_once('.').is_some_and(|(_, fraction)| fraction.len() > scale.unsigned_abs().into());
        if is_cut && mode == TinyFloats::Refuse as i64 {
            Err(format!("{value:e} would lose its digits as {target}: round it, or cast the decimal to DOUBLE"))
        } else if is_cut && mode == TinyFloats::KeepSign as i64 && value.abs() < step {
            Ok(step.copysign(value).to_string())
        } else if value.abs() < step / 10.0 {
            // Arrow cannot parse the hundreds of digits that such a value can have.
            Ok("0".to_owned())
        } else {
            Ok(text)
        }
    };
    let rows = doubles.as_primitive::<Float64Type>().iter().zip(&modes);
    let texts: Result<StringArray, String> =
        rows.map(|(value, mode)| value.zip(mode).map(|(value, mode)| to_text(value, mode)).transpose()).collect();
    let safe = arguments.name.starts_with("try");
    Ok(cast_with_options(&texts?, target, &CastOptions { safe, ..Default::default() })?)
}
