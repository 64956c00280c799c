//! Intervals in the one form that each length has.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, IntervalMonthDayNanoArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit};

use super::DAY;
use crate::functions::Fallible;
use crate::functions::arguments::Arguments;
use crate::functions::scalar::Returns;

const DAY_NANOS: i128 = DAY as i128 * 1_000_000;

/// As DuckDB and PostgreSQL count a month when they compare intervals.
const MONTH_DAYS: i128 = 30;

pub(super) const INTERVAL: Returns = |_| Ok(DataType::Interval(IntervalUnit::MonthDayNano));

/// Whole days, and a rest of less than a day that has their sign.
pub(super) fn in_days(arguments: &Arguments) -> Fallible<ArrayRef> {
    let given = arguments.array(0)?;
    let spans = cast(&given, arguments.returns.data_type())?;
    if spans.null_count() > given.logical_null_count() {
        return Err("a difference of times is longer than an interval can be".into());
    }
    let convert = |span: IntervalMonthDayNano| -> Fallible<IntervalMonthDayNano> {
        let days = i128::from(span.months) * MONTH_DAYS + i128::from(span.days);
        let nanos = days * DAY_NANOS + i128::from(span.nanoseconds);
        Ok(IntervalMonthDayNano::new(0, (nanos / DAY_NANOS).try_into()?, (nanos % DAY_NANOS).try_into()?))
    };
    let converted: IntervalMonthDayNanoArray = spans.as_primitive::<IntervalMonthDayNanoType>().try_unary(convert)?;
    Ok(Arc::new(converted))
}
