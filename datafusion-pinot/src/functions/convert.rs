//! Conversions between types as Pinot, and so Java, makes them.

use std::sync::Arc;

use bigdecimal::BigDecimal;
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Float32Array, Float64Array, Int32Array, Int64Array, ListArray,
    StringViewArray, new_null_array,
};
use datafusion::arrow::compute::kernels::cmp::distinct;
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Field, Float32Type, Float64Type, Int32Type, Int64Type, TimeUnit};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::ScalarValue;
use pinot_segment::{DecimalShape, PinotType, java_hash, java_text};

use super::Fallible;
use super::time::{parse_timestamp, print_timestamp};

pub(crate) fn timestamp_type() -> DataType {
    PinotType::Timestamp.value_type(PinotType::Timestamp)
}

/// The type that `CAST` knows by `name`.
pub(super) fn named_type(name: &str) -> Fallible<DataType> {
    let upper = name.to_uppercase();
    if let Some(element) = upper.strip_suffix("_ARRAY") {
        return Ok(DataType::new_list(named_type(element)?, true));
    }
    let own = match upper.split('(').next().unwrap_or_default().trim() {
        "INTEGER" => "INT",
        "BIGINT" => "LONG",
        "BOOL" => "BOOLEAN",
        "VARCHAR" => "STRING",
        "VARBINARY" => "BYTES",
        "DECIMAL" | "BIGDECIMAL" | "BIG_DECIMAL" => return Ok(DataType::Decimal256(76, 30)),
        other => other,
    };
    let known = PinotType::from_name(own).filter(|known| !matches!(known, PinotType::Map | PinotType::Uuid));
    Ok(known.map(|known| known.value_type(known)).ok_or_else(|| format!("Pinot has no type {name}"))?)
}

/// A literal as Pinot writes it down, which is what gets parsed as the type that it is compared with.
pub(super) fn literal_text(value: &ScalarValue) -> Option<String> {
    match value {
        _ if value.is_null() => None,
        ScalarValue::Boolean(Some(value)) => Some(value.to_string()),
        ScalarValue::Int64(Some(value)) => Some(value.to_string()),
        _ => match value.try_as_str() {
            Some(text) => text.map(str::to_owned),
            None => {
                Some(to_stored(&value.to_array().ok()?, &DataType::Utf8View).ok()?.as_string_view().value(0).to_owned())
            }
        },
    }
}

pub(crate) fn parse_boolean(text: &str) -> bool {
    text == "1" || text.eq_ignore_ascii_case("true")
}

/// Unlike Rust, Java takes `Infinity` and `NaN` in that spelling alone.
pub(crate) fn parse_float<T: std::str::FromStr>(text: &str) -> Fallible<T> {
    let trimmed = text.trim();
    let unsigned = trimmed.trim_start_matches(['+', '-']);
    let is_java = !unsigned.starts_with(char::is_alphabetic) || ["Infinity", "NaN"].contains(&unsigned);
    Ok(trimmed.parse().ok().filter(|_| is_java).ok_or_else(|| format!("{text:?} is not a number"))?)
}

pub(super) fn parse_decimal(text: &str) -> Fallible<BigDecimal> {
    let number = text.trim().parse::<BigDecimal>().ok().filter(|number| number.fractional_digit_count().abs() < 10_000);
    Ok(number.ok_or_else(|| format!("{text:?} is not a number"))?)
}

/// As Java's `BigDecimal` prints it.
pub(crate) fn decimal_text(number: &BigDecimal) -> String {
    let (unscaled, scale) = number.as_bigint_and_scale();
    let digits = unscaled.magnitude().to_string();
    let (exponent, (first, rest)) = (digits.len() as i64 - 1 - scale, digits.split_at(1));
    if scale >= 0 && exponent >= -6 {
        return number.to_plain_string();
    }
    let (sign, point) = (if *number < 0 { "-" } else { "" }, if rest.is_empty() { "" } else { "." });
    format!("{sign}{first}{point}{rest}E{exponent:+}")
}

/// Java's hash code of each value, or of each element.
pub(super) fn hash_codes(values: &ArrayRef) -> Fallible<ArrayRef> {
    let halves = |bits: i64| (bits ^ (bits >> 32)) as i32;
    let codes: Int32Array = match values.data_type() {
        DataType::List(_) => return map_elements(values, hash_codes),
        DataType::Float32 => values.as_primitive::<Float32Type>().unary(|value| value.to_bits() as i32),
        DataType::Float64 => values.as_primitive::<Float64Type>().unary(|value| halves(value.to_bits() as i64)),
        text if text.is_string() => {
            let code = |text: &str| java_hash(0, text.encode_utf16().map(i32::from));
            to_stored(values, &DataType::Utf8View)?.as_string_view().iter().map(|text| text.map(code)).collect()
        }
        other if other.is_binary() || other.is_decimal() => return Err(format!("{other} is not supported").into()),
        _ => to_stored(values, &DataType::Int64)?.as_primitive::<Int64Type>().unary(halves),
    };
    Ok(Arc::new(codes))
}

fn map_elements(lists: &ArrayRef, map: impl FnOnce(&ArrayRef) -> Fallible<ArrayRef>) -> Fallible<ArrayRef> {
    let (_, offsets, elements, nulls) = lists.as_list::<i32>().clone().into_parts();
    let elements = map(&elements)?;
    Ok(Arc::new(ListArray::try_new(
        Arc::new(Field::new_list_field(elements.data_type().clone(), true)),
        offsets,
        elements,
        nulls,
    )?))
}

/// A fraction is cut off.
pub(super) fn parse_long(text: &str) -> Fallible<i64> {
    text.parse().or_else(|_| {
        let whole = parse_decimal(text)?.with_scale(0).to_plain_string();
        Ok(whole.parse().map_err(|_| format!("{text} does not fit a LONG"))?)
    })
}

fn cast(values: &dyn Array, target: &DataType) -> Fallible<ArrayRef> {
    Ok(cast_with_options(values, target, &CastOptions { safe: false, ..CastOptions::default() })?)
}

fn parse_each<A: Array + FromIterator<Option<T>> + 'static, T>(
    values: &ArrayRef,
    parse: impl Fn(&str) -> Fallible<T>,
) -> Fallible<ArrayRef> {
    let texts = to_stored(values, &DataType::Utf8View)?;
    let parsed =
        texts.as_string_view().iter().map(|text| text.map(&parse).transpose()).collect::<Fallible<Vec<_>>>()?;
    Ok(Arc::new(parsed.into_iter().collect::<A>()))
}

fn print_each<T>(values: impl Iterator<Item = Option<T>>, print: impl Fn(T) -> String) -> ArrayRef {
    Arc::new(values.map(|value| value.map(&print)).collect::<StringViewArray>())
}

/// Converts as a function's argument is: a BOOLEAN is 0 or 1, and a TIMESTAMP its milliseconds.
pub(super) fn to_stored(values: &ArrayRef, target: &DataType) -> Fallible<ArrayRef> {
    use DataType::*;
    Ok(match (values.data_type(), target) {
        (from, to) if from == to => Arc::clone(values),
        (Null, _) => new_null_array(target, values.len()),
        (from, _) if from.is_nested() => return Err("it takes single values, not a multi-value column".into()),
        (Boolean, _) => to_stored(&cast(values, &Int32)?, target)?,
        (from, _) if from.is_temporal() => {
            let zone = if let Timestamp(_, zone) = from { zone.clone() } else { None };
            to_stored(&cast(&cast(values, &Timestamp(TimeUnit::Millisecond, zone))?, &Int64)?, target)?
        }
        (Dictionary(_, inner), _) => to_stored(&cast(values, inner)?, target)?,
        (from, Utf8View) if from.is_binary() => {
            print_each(cast(values, &Binary)?.as_binary::<i32>().iter(), hex::encode)
        }
        (Float32, Utf8View) => print_each(values.as_primitive::<Float32Type>().iter(), java_text),
        (Float64, Utf8View) => print_each(values.as_primitive::<Float64Type>().iter(), java_text),
        (from, Utf8View) if from.is_decimal() => {
            let plain = |text: &str| {
                if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }.to_owned()
            };
            print_each(cast(values, &Utf8View)?.as_string_view().iter(), plain)
        }
        (_, Utf8View) => cast(values, target)?,
        (Int64, Int32) => Arc::new(values.as_primitive::<Int64Type>().unary::<_, Int32Type>(|value| value as i32)),
        (Float64, Int32) => Arc::new(values.as_primitive::<Float64Type>().unary::<_, Int32Type>(|value| value as i32)),
        (Float64, Int64) => Arc::new(values.as_primitive::<Float64Type>().unary::<_, Int64Type>(|value| value as i64)),
        (Float32, Int32 | Int64) => to_stored(&cast(values, &Float64)?, target)?,
        (from, Int32 | Int64 | Float32 | Float64 | Boolean) if from.is_integer() || from.is_floating() => {
            cast(values, target)?
        }
        (_, Int64) => parse_each::<Int64Array, _>(values, parse_long)?,
        (_, Int32) => to_stored(&to_stored(values, &Int64)?, target)?,
        (_, Float32) => parse_each::<Float32Array, _>(values, parse_float::<f32>)?,
        (_, Float64) => parse_each::<Float64Array, _>(values, parse_float::<f64>)?,
        (from, Boolean) if from.is_string() => parse_each::<BooleanArray, _>(values, |text| Ok(parse_boolean(text)))?,
        (from, Timestamp(..)) if from.is_string() => {
            cast(&parse_each::<Int64Array, _>(values, parse_timestamp)?, target)?
        }
        (_, Timestamp(..)) => cast(&to_stored(values, &Int64)?, target)?,
        (from, Binary) if from.is_string() => parse_each::<BinaryArray, _>(values, |text| Ok(hex::decode(text)?))?,
        (_, Decimal128(_, scale) | Decimal256(_, scale)) => {
            let exact = |text: &str| match DecimalShape::of_text(text).scale as i64 <= i64::from(*scale) {
                true => Ok(parse_decimal(text)?.to_plain_string()),
                false => Err(format!("{text} has more than {scale} decimal places").into()),
            };
            cast(&parse_each::<StringViewArray, _>(values, exact)?, target)?
        }
        _ => cast(values, target)?,
    })
}

/// Whether the text of a time has more than whole microseconds.
pub(crate) fn is_finer_than_microseconds(time: &str) -> bool {
    let Some((_, fraction)) = time.split_once('.') else { return false };
    fraction.bytes().take_while(u8::is_ascii_digit).skip(6).any(|digit| digit != b'0')
}

/// The first of `texts` that is finer than its time in `converted`.
fn first_row_cut(texts: &ArrayRef, converted: &ArrayRef) -> Fallible<Option<usize>> {
    let zone = match converted.data_type() {
        DataType::Timestamp(TimeUnit::Nanosecond, _) => return Ok(None),
        DataType::Timestamp(_, zone) => zone.clone(),
        _ => None,
    };
    // Nanoseconds hold only six centuries, so their digits are looked at in the text.
    let witness = DataType::Timestamp(TimeUnit::Microsecond, zone);
    // Some spellings of a date are no timestamp. They become nulls here, and have no time to lose.
    let times = cast_with_options(texts, &witness, &CastOptions::default())?;
    let kept = cast_with_options(converted, &witness, &CastOptions::default())?;
    let have_changed = distinct(&times, &kept)?;
    let texts = cast(texts, &DataType::Utf8View)?;
    let is_cut = |row| have_changed.value(row) || is_finer_than_microseconds(texts.as_string_view().value(row));
    Ok((0..texts.len()).find(|&row| times.is_valid(row) && is_cut(row)))
}

/// DataFusion's cast, unless that would round or cut a value, or take a time for a number.
pub(super) fn exact_cast(values: &ArrayRef, target: &DataType) -> Fallible<ArrayRef> {
    let (converted, from) = (cast(values, target)?, values.data_type());
    let is_counted = target.is_integer() || target.is_decimal();
    let would_change = |row| {
        let hint = if target.is_decimal() { "widen the column with --decimal-type" } else { "round it first" };
        Err(format!("{} would change as {target}: {hint}", array_value_to_string(values, row)?).into())
    };
    let witness = match (from, target) {
        (DataType::List(_), DataType::List(element)) => {
            return exact_cast(values.as_list::<i32>().values(), element.data_type()).map(|_| converted);
        }
        (DataType::Map(..), DataType::Map(..)) => {
            return exact_cast(values.as_map().values(), converted.as_map().value_type()).map(|_| converted);
        }
        _ if from.is_temporal() && target.is_numeric() => {
            return Err("a time has no unit as a number: convert it first".into());
        }
        _ if from.is_floating() && (is_counted || *target == DataType::Float32) => {
            // Past this, a DOUBLE has lost digits of the number that was written.
            let largest = if is_counted { (1_u64 << f64::MANTISSA_DIGITS) as f64 } else { f32::MAX.into() };
            let wide = cast(values, &DataType::Float64)?;
            match wide
                .as_primitive::<Float64Type>()
                .iter()
                .flatten()
                .find(|value| value.is_finite() && value.abs() > largest)
            {
                Some(value) if is_counted => {
                    return Err(format!("{value:e} is too large to be exact: give it as text").into());
                }
                Some(value) => return Err(format!("{value:e} is too large for a FLOAT").into()),
                None if is_counted => from.clone(),
                None => return Ok(converted),
            }
        }
        _ if from.is_string() && target.is_decimal() => DataType::Decimal256(76, 38),
        (_, DataType::Timestamp(..) | DataType::Date32) if from.is_string() => {
            return first_row_cut(values, &converted)?.map_or(Ok(converted), would_change);
        }
        (DataType::Timestamp(..), _) if target.is_temporal() => from.clone(),
        _ if from.is_numeric() && is_counted => from.clone(),
        _ => return Ok(converted),
    };
    let changed = distinct(&cast(values, &witness)?, &cast(&converted, &witness)?)?.values().set_indices().next();
    changed.map_or(Ok(converted), would_change)
}

/// Converts as `CAST` does, element by element in a list.
pub(super) fn to_type(values: &ArrayRef, target: &DataType) -> Fallible<ArrayRef> {
    match (values.data_type(), target) {
        (DataType::List(_), _) => map_elements(values, |elements| to_type(elements, target)),
        (DataType::Boolean, DataType::Utf8View) => cast(values, target),
        (DataType::Timestamp(..), DataType::Utf8View) => {
            parse_each::<StringViewArray, _>(values, |millis| print_timestamp(millis.parse()?))
        }
        _ => to_stored(values, target),
    }
}
