//! A float as the shortest decimal that reads back as it. Arrow's cast gives the digits of its binary value.

use datafusion::arrow::array::{ArrayRef, AsArray, StringArray, make_array};
use datafusion::arrow::compute::{CastOptions, cast, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Float64Type};

use super::Fallible;
use super::arguments::Arguments;

/// A float that would keep fewer of its digits is tiny.
const DIGITS_TO_KEEP: i32 = 4;

/// What the decimal is for. That decides what becomes of a tiny float, for most of whose digits it has no room, and of a
/// large FLOAT, which could stand for two decimals.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Usage {
    /// The user asked for the cast, which may round.
    Written,
    /// A tiny float never becomes zero, which is all that this needs. A large FLOAT is an error.
    ComparedWithCoarser,
    /// A float that has no digit left is an error, and so is a large FLOAT.
    Compared,
    /// Both are errors, since even a result may be compared later.
    Unknown,
}

pub(crate) fn scale_of(data_type: &DataType) -> Option<i8> {
    match data_type {
        DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale) => Some(*scale),
        _ => None,
    }
}

/// The arguments are values that are or hold floats, the same type with decimals, and a [`Usage`] as a number.
pub(super) fn float_as_decimal(arguments: &Arguments) -> Fallible<ArrayRef> {
    let usage = arguments.longs_or(2, 0)?.iter().flatten().next().unwrap_or(0);
    convert(arguments.array(0)?, arguments.returns.data_type(), usage, arguments.name.starts_with("try"))
}

fn convert(values: ArrayRef, target: &DataType, usage: i64, safe: bool) -> Fallible<ArrayRef> {
    let parts = match target {
        _ if values.data_type() == target => return Ok(values),
        DataType::Struct(fields) => fields,
        DataType::List(part)
        | DataType::LargeList(part)
        | DataType::FixedSizeList(part, _)
        | DataType::Map(part, _) => std::slice::from_ref(part),
        _ => return convert_floats(&values, target, usage, safe),
    };
    let (data, mut children) = (values.to_data(), Vec::new());
    for (child, part) in data.child_data().iter().zip(parts) {
        children.push(convert(make_array(child.clone()), part.data_type(), usage, safe)?.to_data());
    }
    Ok(make_array(data.into_builder().data_type(target.clone()).child_data(children).build()?))
}

fn convert_floats(floats: &ArrayRef, target: &DataType, usage: i64, safe: bool) -> Fallible<ArrayRef> {
    let scale = scale_of(target).ok_or("it gives decimals")?;
    let is_single = *floats.data_type() == DataType::Float32;
    let step = 10_f64.powi(-i32::from(scale));
    let least_whole = step * 10_f64.powi(DIGITS_TO_KEEP - 1);

    let is_for = |wanted: Usage| usage == wanted as i64;
    let to_text = |value: f64| {
        let text = match value {
            // The shortest digits of a large whole number would end in zeros that it does not have.
            _ if value.fract() == 0.0 => format!("{value:.0}"),
            // A FLOAT has so few digits that its shortest ones would change a large value with a quarter or an eighth.
            _ if is_single && (value * 8.0).fract() != 0.0 => (value as f32).to_string(),
            _ => value.to_string(),
        };
        let is_cut = value.abs() < least_whole
            && text.split_once('.').is_some_and(|(_, fraction)| fraction.len() > scale.unsigned_abs().into());
        let is_refused = is_for(Usage::Unknown) || is_for(Usage::Compared) && value.abs() < step;
        let is_unclear =
            is_single && !is_for(Usage::Written) && value.fract() != 0.0 && text != (value as f32).to_string();
        if is_unclear {
            Err(format!(
                "the FLOAT {text} could also stand for {}: cast it, or cast the decimal to FLOAT",
                value as f32
            ))
        } else if is_cut && is_refused {
            Err(format!("{value:e} would lose its digits as {target}: round it, or cast the decimal to DOUBLE"))
        } else if is_cut && is_for(Usage::ComparedWithCoarser) && value.abs() < step {
            Ok(step.copysign(value).to_string())
        } else if value.abs() < step / 10.0 {
            // Arrow cannot parse the hundreds of digits that such a value can have.
            Ok("0".to_owned())
        } else {
            Ok(text)
        }
    };
    let doubles = cast(floats, &DataType::Float64)?;
    let texts: Result<StringArray, String> =
        doubles.as_primitive::<Float64Type>().iter().map(|value| value.map(to_text).transpose()).collect();
    Ok(cast_with_options(&texts?, target, &CastOptions { safe, ..Default::default() })?)
}
