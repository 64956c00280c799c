//! Intervals in the one form that each length has.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, IntervalMonthDayNanoArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit};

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
fn nanoseconds(arguments: &Arguments) -> Fallible<Vec<Option<i128>>> {
    let given = arguments.array(0)?;
    if let DataType::Duration(unit) = given.data_type() {
        let counts = cast(&given, &DataType::Int64)?;
        let counts = counts.as_primitive::<Int64Type>().iter();
        return Ok(counts.map(|count| Some(i128::from(count?) * i128::from(nanos_in(*unit)))).collect());
    }
    let length = |span: IntervalMonthDayNano| {
        if span.months != 0 && arguments.name != "intervaltocompare" {
            return Err("an interval of months has no one length: write it in days".into());
        }
        let days = i128::from(span.months) * MONTH_DAYS + i128::from(span.days);
        Ok(days * DAY_NANOS + i128::from(span.nanoseconds))
    };
    let spans = cast(&given, arguments.returns.data_type())?;
    spans.as_primitive::<IntervalMonthDayNanoType>().iter().map(|span| span.map(length).transpose()).collect()
}

/// Whole days, and a rest of less than a day that has their sign.
pub(super) fn in_days(arguments: &Arguments) -> Fallible<ArrayRef> {
    let split = |nanos: i128| -> Fallible<IntervalMonthDayNano> {
        Ok(IntervalMonthDayNano::new(0, (nanos / DAY_NANOS).try_into()?, (nanos % DAY_NANOS).try_into()?))
    };
    let spans = nanoseconds(arguments)?.into_iter().map(|nanos| nanos.map(split).transpose());
    Ok(Arc::new(spans.collect::<Fallible<IntervalMonthDayNanoArray>>()?))
}
