//! Between the values of a time column and SQL's dates and timestamps.
//!
//! Each function takes a value, the column's format and the session's zone.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Date32Array, Int64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, TimeUnit};

use super::format::TimeFormat;
use super::units::Unit;
use super::zone::Zone;
use super::zoned::{counts_of, nanos_in};
use super::{DAY, buckets};
use crate::functions::Fallible;
use crate::functions::arguments::{Arguments, Call};
use crate::functions::scalar::Returns;

const MILLI: i128 = 1_000_000;

/// The first and the last millisecond of the years that have four digits.
const YEAR_0: i64 = -62_167_219_200_000;
const END_OF_9999: i64 = 253_402_300_799_999;

pub(super) const DATE: Returns = |_| Ok(DataType::Date32);

/// The coarsest unit, from milliseconds down, that loses nothing of the format's values.
fn unit_of(format: &TimeFormat) -> TimeUnit {
    match format {
        TimeFormat::Epoch { unit, .. } if unit.nanos() == 1 => TimeUnit::Nanosecond,
        TimeFormat::Epoch { unit, .. } if *unit < Unit::MILLIS => TimeUnit::Microsecond,
        _ => TimeUnit::Millisecond,
    }
}

pub(super) fn time_type(call: &Call) -> Fallible<DataType> {
    Ok(DataType::Timestamp(unit_of(&TimeFormat::parse(&call.fixed(1)?)?), Some(call.fixed(2)?.into())))
}

pub(super) fn is_ordered(literals: &[Option<String>]) -> Option<usize> {
    let is_epoch = matches!(TimeFormat::parse(literals[1].as_ref()?).ok()?, TimeFormat::Epoch { .. });
    (is_epoch && buckets::is_steady(literals.get(2))).then_some(0)
}

/// Maps each value. One that fails is NULL for `TRY_CAST`, and otherwise an error.
fn map_each<T, U, A: FromIterator<Option<U>>>(
    arguments: &Arguments,
    values: impl Iterator<Item = Option<T>>,
    map: impl Fn(T) -> Fallible<U>,
) -> Fallible<A> {
    if arguments.name.starts_with("try") {
        Ok(values.map(|value| map(value?).ok()).collect())
    } else {
        values.map(|value| value.map(&map).transpose()).collect()
    }
}

fn out_of_range(value: i64) -> Box<dyn std::error::Error + Send + Sync> {
    format!("the time {value} is out of range").into()
}

/// The instants, in the [unit of the format](unit_of).
fn instants(arguments: &Arguments, format: &TimeFormat) -> Fallible<Int64Array> {
    let TimeFormat::Epoch { unit, size } = format else {
        // Pinot's placeholder for missing text is no time.
        let texts = arguments.texts(0)?;
        let times = texts.iter().map(|text| text.filter(|text| *text != "null"));
        return map_each(arguments, times, |text| format.instant(text));
    };
    let values = arguments.longs(0)?;
    match unit.nanos() / nanos_in(unit_of(format)) * size {
        1 => Ok(values),
        step => map_each(arguments, values.iter(), |value| value.checked_mul(step).ok_or_else(|| out_of_range(value))),
    }
}

/// The zone in which the format's days start, if that is the call's and not UTC.
fn zone_of_days(arguments: &Arguments, format: &TimeFormat) -> Fallible<Option<Zone>> {
    if !format.has_local_days() {
        return Ok(None);
    }
    Ok(Some(super::zone_at(arguments, 2)?).filter(|zone| *zone != Zone::UTC))
}

pub(super) fn read_time(arguments: &Arguments) -> Fallible<ArrayRef> {
    let format = TimeFormat::parse(&arguments.fixed(1)?)?;
    let mut times = instants(arguments, &format)?;
    if let Some(zone) = zone_of_days(arguments, &format)? {
        times = map_each(arguments, times.iter(), |midnight| zone.instant_in_sql(midnight))?;
    }
    Ok(cast(&times, arguments.returns.data_type())?)
}

/// The format, and the zone whose days count. A value that names a day means that day in any zone.
fn for_days(arguments: &Arguments) -> Fallible<(TimeFormat, Zone)> {
    let format = TimeFormat::parse(&arguments.fixed(1)?)?;
    if format.has_whole_days() { Ok((format.in_utc(), Zone::UTC)) } else { Ok((format, super::zone_at(arguments, 2)?)) }
}

pub(super) fn read_date(arguments: &Arguments) -> Fallible<ArrayRef> {
    let (format, zone) = for_days(arguments)?;
    let per_milli = Unit::MILLIS.nanos() / nanos_in(unit_of(&format));
    let dates: Date32Array = map_each(arguments, instants(arguments, &format)?.iter(), |instant| {
        let millis = instant.div_euclid(per_milli);
        let day = millis.saturating_add(zone.offset_at(millis)?).div_euclid(DAY);
        i32::try_from(day).map_err(|_| out_of_range(instant))
    })?;
    Ok(Arc::new(dates))
}

/// Midnight in UTC of the first day that starts in `zone` from an instant on, or of the last that starts up to it.
fn nearest_day(nanos: i128, zone: &Zone, is_first: bool) -> Fallible<i128> {
    let millis = i64::try_from(nanos.div_euclid(MILLI))?;
    let midnight = millis.saturating_add(zone.offset_at(millis)?).div_euclid(DAY) * DAY;
    let start = i128::from(zone.instant_in_sql(midnight)?) * MILLI;
    let days = if is_first { i64::from(start < nanos) } else { -i64::from(start > nanos) };
    Ok(i128::from(midnight + days * DAY) * MILLI)
}

/// The bound of a column's values from an instant on (`firstat`) or up to it (`lastat`), or likewise for a whole day
/// (`firston`, `laston`). The values must be in the order of their times, and the zones fixed.
pub(super) fn bound(arguments: &Arguments) -> Fallible<ArrayRef> {
    let is_first = arguments.name.starts_with("first");
    let (counts, unit) = counts_of(&arguments.array(0)?)?;
    let (format, shift) = if arguments.name.ends_with("on") {
        let (format, zone) = for_days(arguments)?;
        let into_day = if is_first { 0 } else { i128::from(DAY) * MILLI - 1 };
        (format, into_day - i128::from(zone.offset_at(0)?) * MILLI)
    } else {
        (TimeFormat::parse(&arguments.fixed(1)?)?, 0)
    };
    let nanos = counts.iter().map(|count| Some(i128::from(count?) * i128::from(nanos_in(unit)) + shift));
    let mut nanos: Vec<Option<i128>> = nanos.collect();
    if arguments.name.ends_with("at")
        && let Some(zone) = zone_of_days(arguments, &format)?
    {
        for instant in nanos.iter_mut().flatten() {
            *instant = nearest_day(*instant, &zone, is_first)?;
        }
    }
    let nanos = nanos.into_iter();
    if let TimeFormat::Epoch { unit, size } = format {
        let step = i128::from(unit.nanos()) * i128::from(size);
        let steps = |nanos: i128| (nanos + if is_first { step - 1 } else { 0 }).div_euclid(step);
        let saturated = |nanos| steps(nanos).clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        return Ok(Arc::new(nanos.map(|nanos| nanos.map(saturated)).collect::<Int64Array>()));
    }
    let numbers = nanos.map(|nanos| nanos.map(|nanos| printed_bound(nanos, &format, is_first)).transpose());
    Ok(Arc::new(numbers.collect::<Fallible<Int64Array>>()?))
}

/// The first number of a pattern from an instant on, or the last up to it.
fn printed_bound(nanos: i128, format: &TimeFormat, is_first: bool) -> Fallible<i64> {
    let offset = match format {
        TimeFormat::Text { zone, .. } => zone.offset_at(0)?,
        TimeFormat::Epoch { .. } => 0,
    };
    let millis = nanos.div_euclid(MILLI).min((END_OF_9999 - offset).into());
    if millis < i128::from(YEAR_0 - offset) {
        return Ok(if is_first { 0 } else { -1 });
    }
    let text = format.format(millis.try_into()?)?;
    let is_exact = i128::from(format.instant(&text)?) * MILLI == nanos;
    Ok(text.parse::<i64>()? + i64::from(is_first && !is_exact))
}
