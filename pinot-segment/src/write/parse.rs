//! Reads a value of each type from text, exactly or not at all.

use std::borrow::Cow;
use std::collections::BTreeMap;

use arrow::array::timezone::Tz;
use arrow::compute::kernels::cast_utils::string_to_datetime;
use bigdecimal::BigDecimal;
use serde_json::value::RawValue;

use crate::metadata::PinotType;

/// A failure says what is wrong with the value.
pub(super) type Parsed<T> = Result<T, &'static str>;

/// Its scale must fit 16 bits, and printing it must be quick.
const MAX_DECIMAL_DIGITS: usize = 10_000;

pub(super) fn decimal(text: &str) -> Parsed<BigDecimal> {
    let number = Some(text.trim())
        .filter(|text| text.len() <= MAX_DECIMAL_DIGITS && !text.contains('_'))
        .and_then(|text| text.parse().ok());
    let number: BigDecimal = number.ok_or("is not a number")?;
    (number.fractional_digit_count().unsigned_abs() <= MAX_DECIMAL_DIGITS as u64)
        .then(|| number.normalized())
        .ok_or("has too many digits")
}

#[inline]
pub(super) fn integer<T: std::str::FromStr>(text: &str) -> Parsed<T> {
    text.parse().or_else(|_| match decimal(text)? {
        // With three digits after it, the point may be there to group thousands.
        _ if text.trim().rsplit_once('.').is_some_and(|(_, zeros)| zeros == "000") => {
            Err("is ambiguous: write it with no separator")
        }
        number if number.is_integer() => {
            number.to_plain_string().parse().map_err(|_| "is out of range for the column's type")
        }
        _ => Err("has a fraction, which Pinot would cut"),
    })
}

#[inline]
pub(super) fn float<T: std::str::FromStr + Copy + Into<f64>>(text: &str) -> Parsed<T> {
    let value: T = text.trim().parse().map_err(|_| "is not a number")?;
    match value.into().is_infinite() && text.contains(|c: char| c.is_ascii_digit()) {
        true => Err("is out of range for the column's type"),
        false => Ok(value),
    }
}

pub(super) fn boolean(text: &str) -> Parsed<bool> {
    match text.trim() {
        "1" => Ok(true),
        "0" => Ok(false),
        word if word.eq_ignore_ascii_case("true") => Ok(true),
        word if word.eq_ignore_ascii_case("false") => Ok(false),
        _ => Err("is not true, false, 1 or 0"),
    }
}

pub(super) const TOO_FINE: &str = "is finer than a millisecond, which Pinot would cut";

/// Milliseconds, or a date and time that is in UTC unless it has an offset.
pub(super) fn timestamp(text: &str, utc: &Tz) -> Parsed<i64> {
    text.trim().parse().or_else(|_| {
        let time = string_to_datetime(utc, text.trim())
            .map_err(|_| "is neither milliseconds nor a time such as 2024-01-31 23:59:00")?;
        if time.timestamp_subsec_nanos() % 1_000_000 == 0 { Ok(time.timestamp_millis()) } else { Err(TOO_FINE) }
    })
}

/// The document with no space between its tokens, as Pinot stores it.
pub(super) fn json(text: &str) -> Parsed<Cow<'_, str>> {
    serde_json::from_str::<&RawValue>(text).map_err(|_| "is not JSON")?;
    if !text.contains([' ', '\n', '\r', '\t']) {
        return Ok(text.into());
    }
    let (mut is_in_string, mut is_escaped) = (false, false);
    let is_kept = |c: &char| {
        is_in_string ^= *c == '"' && !is_escaped;
        is_escaped = *c == '\\' && !is_escaped;
        is_in_string || !c.is_ascii_whitespace()
    };
    Ok(text.chars().filter(is_kept).collect::<String>().into())
}

pub(super) fn map(text: &str) -> Parsed<BTreeMap<String, &RawValue>> {
    serde_json::from_str(text).map_err(|_| "is not a JSON object")
}

/// Pinot stores any value in a map, and fails only when a query reads it.
pub(super) fn check_map(text: &str, value_type: PinotType) -> Parsed<()> {
    let check = |value: &str| match value_type {
        PinotType::Int => value.parse::<i32>().map(drop).map_err(drop),
        PinotType::Long | PinotType::Timestamp => value.parse::<i64>().map(drop).map_err(drop),
        PinotType::Float | PinotType::Double => value.parse::<f64>().map(drop).map_err(drop),
        _ => Ok(()),
    };
    map(text)?
        .values()
        .filter(|value| value.get() != "null")
        .try_for_each(|value| check(value.get().trim_matches('"')))
        .map_err(|()| "has a value that is not of the map's type")
}
