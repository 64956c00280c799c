//! Intervals in the one form that each length has.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, IntervalMonthDayNanoArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int64Type, IntervalMonthDayNano, IntervalUnit};

use super::DAY;
use super::zoned::nanos_in;
use crate::functions::Fallible;
use crate::functions::arguments::Arguments;
use crate::functions::scalar::Returns;

const DAY_NANOS: i128 = DAY as i128 * 1_000_000;

/// As DuckDB and PostgreSQL count a month when they compare intervals.
const MONTH_DAYS: i128 = 30;

pub(super) const INTERVAL: Returns = |_| Ok(DataType::Interval(IntervalUnit::MonthDayNano));

/// The length of each interval or duration.
fn nanoseconds(given: &ArrayRef) -> Fallible<Vec<Option<i128>>> {
    if let DataType::Duration(unit) = given.data_type() {
        let counts = cast(given, &DataType::Int64)?;
        let counts = counts.as_primitive::<Int64Type>().iter();
        return Ok(counts.map(|count| Some(i128::from(count?) * i128::from(nanos_in(*unit)))).collect());
    }
    Ok(intervals(given)?.iter().map(|span| span.map(length)).collect())
}

fn intervals(given: &ArrayRef) -> Fallible<IntervalMonthDayNanoArray> {
    Ok(cast(given, &DataType::Interval(IntervalUnit::MonthDayNano))?.as_primitive().clone())
}

fn length(span: IntervalMonthDayNano) -> i128 {
    let days = i128::from(span.months) * MONTH_DAYS + i128::from(span.days);
    days * DAY_NANOS + i128::from(span.nanoseconds)
}

/// Whole days, and a rest of less than a day that has their sign.
pub(super) fn in_days(arguments: &Arguments) -> Fallible<ArrayRef> {
    let split = |nanos: i128| -> Fallible<IntervalMonthDayNano> {
        Ok(IntervalMonthDayNano::new(0, (nanos / DAY_NANOS).try_into()?, (nanos % DAY_NANOS).try_into()?))
    };
    let spans = nanoseconds(&arguments.array(0)?)?.into_iter().map(|nanos| nanos.map(split).transpose());
    Ok(Arc::new(spans.collect::<Fallible<IntervalMonthDayNanoArray>>()?))
}

/// The same for a value that can be a result, so an interval must have that form already.
pub(super) fn kept_in_days(arguments: &Arguments) -> Fallible<ArrayRef> {
    let (given, result) = (arguments.array(0)?, in_days(arguments)?);
    if matches!(given.data_type(), DataType::Interval(_)) && intervals(&given)? != *result.as_primitive() {
        return Err("over a window, intervals must be in days and less than 24 hours: use EXTRACT(epoch FROM …)".into());
    }
    Ok(result)
}

/// `greatest`, `least` or `NULLIF`, by length. Each gives an argument as it was written.
pub(super) fn choose(arguments: &Arguments) -> Fallible<ArrayRef> {
    let columns = (0..arguments.len()).map(|at| intervals(&arguments.array(at)?)).collect::<Fallible<Vec<_>>>()?;
    let chosen = (0..arguments.rows).map(|row| {
        let mut spans = columns.iter().map(|column| column.is_valid(row).then(|| column.value(row)));
        match arguments.name {
            "intervalgreatest" => spans.flatten().min_by_key(|span| -length(*span)),
            "intervalleast" => spans.flatten().min_by_key(|span| length(*span)),
            _ => spans.next()?.filter(|first| spans.flatten().all(|other| length(other) != length(*first))),
        }
    });
    Ok(Arc::new(chosen.collect::<IntervalMonthDayNanoArray>()))
}
