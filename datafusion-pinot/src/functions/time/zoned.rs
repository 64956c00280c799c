//! Brings SQL's time zones to Pinot's functions, and to times that have none.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int64Type, TimeUnit};
use datafusion::logical_expr::{Expr, ScalarUDF, lit};

use super::format::TimeFormat;
use super::units::{OutputUnit, Unit};
use super::zone::Zone;
use crate::functions::Fallible;
use crate::functions::arguments::{Arguments, Call};
use crate::functions::convert::literal_text;
use crate::functions::scalar::PinotScalar;

/// The name that Pinot has for `function`, if it is one of Pinot's.
pub(crate) fn own_name(function: &ScalarUDF) -> Option<&'static str> {
    function.inner().downcast_ref::<PinotScalar>().map(|scalar| scalar.own_name)
}

pub(crate) fn nanos_in(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1000,
        TimeUnit::Nanosecond => 1,
    }
}

/// Milliseconds, or the type's own unit if that is finer.
fn unit_for(data_type: &DataType) -> TimeUnit {
    match data_type {
        DataType::Timestamp(unit, _) => TimeUnit::Millisecond.max(*unit),
        _ => TimeUnit::Millisecond,
    }
}

/// Dates or timestamps as numbers, and their unit.
pub(super) fn counts_of(times: &ArrayRef) -> Fallible<(Int64Array, TimeUnit)> {
    let unit = unit_for(times.data_type());
    let counts = cast(&cast(times, &DataType::Timestamp(unit, None))?, &DataType::Int64)?;
    if counts.null_count() > times.logical_null_count() {
        return Err("a time is out of range".into());
    }
    Ok((counts.as_primitive::<Int64Type>().clone(), unit))
}

pub(super) fn instant_type(call: &Call) -> Fallible<DataType> {
    Ok(DataType::Timestamp(unit_for(&call.types[0]), Some(call.fixed(1)?.into())))
}

/// The instant at which a zone's clocks show a date or a timestamp. Unlike Arrow's cast, it takes a time that they
/// skip or repeat, and DataFusion does not drop it from a comparison.
pub(super) fn instant_of(arguments: &Arguments) -> Fallible<ArrayRef> {
    let times = arguments.array(0)?;
    let (mut counts, unit) = counts_of(&times)?;
    let zone = super::zone_at(arguments, 1)?;
    if zone != Zone::UTC && !matches!(times.data_type(), DataType::Timestamp(_, Some(_))) {
        let per_milli = Unit::MILLIS.nanos() / nanos_in(unit);
        counts = counts.try_unary(|count| {
            let local = count.div_euclid(per_milli);
            let offset = local - zone.instant_in_sql(local)?;
            Fallible::Ok(count.checked_sub(offset * per_milli).ok_or("a time is out of range")?)
        })?;
    }
    Ok(cast(&counts, arguments.returns.data_type())?)
}

/// The place of the time among the arguments of a function whose result depends on a zone's clock.
pub(crate) fn shows_a_clock(name: &str) -> Option<usize> {
    match name {
        "todatetime" | "fromdatetime" | "date_time_convert" => Some(0),
        "datetrunc" => Some(1),
        "dateadd" | "timestampadd" | "datediff" | "timestampdiff" => Some(2),
        _ => super::FIELDS.contains(&name).then_some(0),
    }
}

/// Gives `zone` to a call that [shows a clock](shows_a_clock) and names no zone, and says whether that changed it.
pub(crate) fn in_zone(name: &str, arguments: &mut Vec<Expr>, zone: &str) -> Fallible<bool> {
    let text = |at: usize| arguments.get(at).and_then(Expr::as_literal).and_then(literal_text).unwrap_or_default();
    let place = match name {
        "todatetime" | "fromdatetime" => 2,
        "datetrunc" => 3,
        "date_time_convert" => {
            let output = text(2);
            let names_zone = match TimeFormat::parse_with(&output, OutputUnit::parse)? {
                TimeFormat::Text { .. } => output.contains(" tz(") || output.split('|').count() == 3,
                TimeFormat::Epoch { .. } => arguments.len() > 4,
            };
            if names_zone {
                return Ok(false);
            }
            return Err(format!(
                "it would work in UTC, and not in {zone}: put tz({zone}) in an output pattern, or pass the zone of an \
                 epoch's buckets as a fifth argument"
            )
            .into());
        }
        "dateadd" | "timestampadd" | "datediff" | "timestampdiff" => {
            if ["millisecond", "second", "minute", "hour"].contains(&text(0).to_lowercase().as_str()) {
                return Ok(false);
            }
            return Err(format!("it counts days and months in UTC, and not in {zone}: use an INTERVAL").into());
        }
        _ => 1,
    };
    if name == "datetrunc" && arguments.len() == 2 {
        arguments.push(lit("MILLISECONDS"));
    }
    let lacks_zone = arguments.len() == place;
    if lacks_zone {
        // As a region, a zone such as EST means the same to each function.
        arguments.push(lit(match zone {
            "EST" => "America/Panama",
            "MST" => "America/Phoenix",
            "HST" => "Pacific/Honolulu",
            other => other,
        }));
    }
    Ok(lacks_zone)
}
