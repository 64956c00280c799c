//! Functions of time, which Pinot keeps as numbers.
//!
//! | File | Job |
//! |---|---|
//! | `format`, `joda`, `units`, `zone` | Pinot's date-time formats, and their parts |
//! | `buckets`, `recent` | `DATETIMECONVERT` and `DATETRUNC` |
//! | `columns`, `zoned` | What the rule in `times` calls, for time columns and for time zones |
//! | `spans` | Intervals in a form that compares by their length |

mod buckets;
mod columns;
mod format;
mod joda;
mod recent;
mod spans;
mod units;
mod zone;
mod zoned;

use std::sync::Arc;

use chrono::Datelike;
use datafusion::arrow::array::{ArrayRef, Int64Array};
use datafusion::arrow::datatypes::{DataType, Int32Type, Int64Type};
use datafusion::functions::datetime;
use datafusion::logical_expr::{Expr, cast, lit};
pub(crate) use format::{TimeFormat, parse_timestamp, print_timestamp};
use joda::Pattern;
use recent::Recent;
use units::{OutputUnit, Period, Unit};
pub(crate) use zone::Zone;
use zone::civil;
pub(crate) use zoned::{in_zone, nanos_in, own_name, shows_a_clock};

use super::arguments::{Arguments, Call};
use super::convert::timestamp_type;
use super::scalar::{INT, LONG, TEXT};
use super::{Fallible, Function, call};

const MINUTE: i64 = 60_000;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;

/// The functions that give one field of a time.
const FIELDS: &[&str] = &[
    "year",
    "yearofweek",
    "yow",
    "quarter",
    "month",
    "monthofyear",
    "week",
    "weekofyear",
    "dayofyear",
    "doy",
    "day",
    "dayofmonth",
    "dayofweek",
    "dow",
    "hour",
    "minute",
    "second",
    "millisecond",
];

pub(super) const FREE: &[Function] = &[
    Function::kernel(&["date_time_convert"], 4..=5, buckets::converted_type, buckets::convert)
        .ordered_in(buckets::convert_is_ordered),
    Function::kernel(&["time_convert"], 3..=3, LONG, |arguments| {
        let (from, to) = (Unit::parse(&arguments.fixed(1)?)?, OutputUnit::parse(&arguments.fixed(2)?)?);
        arguments.map_longs::<Int64Type>(0, |value| to.count(value, from))
    })
    .ordered_in(|_| Some(0)),
    Function::kernel(&["toepochseconds", "toepochminutes", "toepochhours", "toepochdays"], 1..=1, LONG, epoch)
        .ordered_in(|_| Some(0)),
    Function::kernel(&["fromepochseconds", "fromepochminutes", "fromepochhours", "fromepochdays"], 1..=1, LONG, epoch)
        .ordered_in(|_| Some(0)),
    Function::kernel(
        &["toepochsecondsrounded", "toepochminutesrounded", "toepochhoursrounded", "toepochdaysrounded"],
        2..=2,
        LONG,
        epoch,
    )
    .ordered_in(|_| Some(0)),
    Function::kernel(
        &["toepochsecondsbucket", "toepochminutesbucket", "toepochhoursbucket", "toepochdaysbucket"],
        2..=2,
        LONG,
        epoch,
    )
    .ordered_in(|_| Some(0)),
    Function::kernel(
        &["fromepochsecondsbucket", "fromepochminutesbucket", "fromepochhoursbucket", "fromepochdaysbucket"],
        2..=2,
        LONG,
        epoch,
    ),
    Function::kernel(&["todatetime"], 2..=3, TEXT, |arguments| {
        buckets::print_all(&arguments.longs(0)?, &Pattern::new(&arguments.fixed(1)?)?, &zone_at(arguments, 2)?)
    })
    .ordered_in(buckets::print_is_ordered),
    Function::kernel(&["fromdatetime"], 2..=4, LONG, from_date_time),
    Function::kernel(FIELDS, 1..=2, INT, field),
    Function::kernel(&["dateadd", "timestampadd", "datediff", "timestampdiff"], 3..=3, LONG, |arguments| {
        let (period, first, second) = (Period::named(&arguments.fixed(0)?)?, arguments.longs(1)?, arguments.longs(2)?);
        arguments.map_rows::<Int64Array, _>(|row| match arguments.name.ends_with("add") {
            true => period.add(second.value(row), first.value(row)),
            false => period.between(first.value(row), second.value(row)),
        })
    }),
    Function::rewrite(&["ago"], 1..=1, |call| Ok(now() - lit(duration(&call.fixed(0)?)?))),
    Function::rewrite(&["fromtimestamp"], 1..=1, |call| {
        Ok(cast(call.converted(0, &timestamp_type())?, DataType::Int64))
    }),
];

pub(super) const RESERVED: &[Function] = &[
    Function::kernel(&["datetrunc"], 2..=5, LONG, buckets::truncate).ordered_in(buckets::truncate_is_ordered),
    Function::rewrite(&["now"], 0..=0, |_| Ok(now())),
    Function::rewrite(&["totimestamp"], 1..=1, |call| call.converted(0, &timestamp_type())),
    Function::kernel(&["readtime"], 3..=3, columns::time_type, columns::read_time).ordered_in(columns::is_ordered),
    Function::kernel(&["readdate"], 3..=3, columns::DATE, columns::read_date).ordered_in(columns::is_ordered),
    Function::kernel(&["tryreadtime"], 3..=3, columns::time_type, columns::read_time),
    Function::kernel(&["tryreaddate"], 3..=3, columns::DATE, columns::read_date),
    Function::kernel(&["firstat", "lastat", "firston", "laston"], 3..=3, LONG, columns::bound),
    Function::kernel(&["intervaltocompare"], 1..=1, spans::INTERVAL, spans::in_days),
    Function::kernel(&["intervalindays"], 1..=1, spans::INTERVAL, spans::kept_in_days),
    Function::kernel(
        &["intervalgreatest", "intervalleast", "intervalnullif"],
        1..=usize::MAX,
        spans::INTERVAL,
        spans::choose,
    ),
    Function::kernel(&["instantof"], 2..=2, zoned::instant_type, zoned::instant_of),
];

/// DataFusion has `datetrunc` as another name of `date_trunc`, but only for two arguments and a time.
pub(super) static EITHER_DATETRUNC: Function =
    Function::rewrite(&["datetrunc"], 2..=5, |given: &Call| match given.types.as_slice() {
        [_, time] if !time.is_numeric() => Ok(datetime::date_trunc().call(given.exprs.clone())),
        _ => call("datetrunc", given.exprs.clone()),
    });

fn now() -> Expr {
    cast(cast(datetime::expr_fn::now(), timestamp_type()), DataType::Int64)
}

fn zone_at(arguments: &Arguments, at: usize) -> Fallible<Zone> {
    arguments.optional(at)?.map_or(Ok(Zone::UTC), |name| Zone::parse(&name))
}

/// `toEpochHours`, `fromEpochDaysBucket` and their kin, which differ only as their names say.
fn epoch(arguments: &Arguments) -> Fallible<ArrayRef> {
    let (name, values, sizes) = (arguments.name, arguments.longs(0)?, arguments.longs_or(1, 1)?);
    let unit = name
        .trim_start_matches("toepoch")
        .trim_start_matches("fromepoch")
        .trim_end_matches("rounded")
        .trim_end_matches("bucket");
    let (unit, is_from, is_rounded) = (Unit::parse(unit)?, name.starts_with("from"), name.ends_with("rounded"));
    if arguments.len() == 1 {
        let (from, to) = if is_from { (unit, Unit::MILLIS) } else { (Unit::MILLIS, unit) };
        return Ok(Arc::new(values.unary::<_, Int64Type>(|value| from.convert(value, to))));
    }
    arguments.map_rows::<Int64Array, _>(|row| {
        let (value, size) = (values.value(row), sizes.value(row));
        if is_from {
            return Ok(unit.convert(value.wrapping_mul(size), Unit::MILLIS));
        }
        let buckets = Unit::MILLIS.convert(value, unit).checked_div(size).ok_or("division by zero")?;
        Ok(if is_rounded { buckets * size } else { buckets })
    })
}

fn from_date_time(arguments: &Arguments) -> Fallible<ArrayRef> {
    let (texts, pattern, zone) = (arguments.texts(0)?, Pattern::new(&arguments.fixed(1)?)?, zone_at(arguments, 2)?);
    let defaults = (arguments.len() > 3).then(|| arguments.longs(3)).transpose()?;
    arguments.map_rows::<Int64Array, _>(|row| {
        pattern
            .parse(texts.value(row), &zone)
            .or_else(|error| defaults.as_ref().map(|defaults| defaults.value(row)).ok_or(error))
    })
}

fn field(arguments: &Arguments) -> Fallible<ArrayRef> {
    let zone = zone_at(arguments, 1)?;
    let local = |instant: i64| Fallible::Ok(instant.saturating_add(zone.offset_at(instant)?));
    macro_rules! of_clock {
        ($unit:expr, $cycle:expr) => {
            return arguments
                .map_longs::<Int32Type>(0, |instant| Ok((local(instant)?.rem_euclid($cycle) / $unit) as i32))
        };
    }
    let read: fn(chrono::NaiveDateTime) -> i32 = match arguments.name {
        "hour" => of_clock!(HOUR, DAY),
        "minute" => of_clock!(MINUTE, HOUR),
        "second" => of_clock!(1000, MINUTE),
        "millisecond" => of_clock!(1, 1000),
        "year" => |time| time.year(),
        "yearofweek" | "yow" => |time| time.iso_week().year(),
        "quarter" => |time| time.quarter() as i32,
        "month" | "monthofyear" => |time| time.month() as i32,
        "week" | "weekofyear" => |time| time.iso_week().week() as i32,
        "dayofyear" | "doy" => |time| time.ordinal() as i32,
        "day" | "dayofmonth" => |time| time.day() as i32,
        _ => |time| time.weekday().number_from_monday() as i32,
    };
    let days = Recent::default();
    arguments.map_longs::<Int32Type>(0, |instant| {
        let local = local(instant)?;
        days.get_or(local.div_euclid(DAY), || Ok(read(civil(local)?)))
    })
}

/// The milliseconds of an ISO 8601 duration of days and smaller units, such as `P1DT2H`.
fn duration(text: &str) -> Fallible<i64> {
    let read = || {
        let upper = text.to_uppercase();
        let (sign, unsigned) =
            upper.strip_prefix('-').map_or((1.0, upper.trim_start_matches('+')), |rest| (-1.0, rest));
        let body = unsigned.strip_prefix('P').filter(|body| !body.is_empty() && !body.ends_with('T'))?;
        let (days, time) = body.split_once('T').unwrap_or((body, ""));
        let mut total = 0.0;
        for (mut rest, units) in [(days, &[('D', DAY)][..]), (time, &[('H', HOUR), ('M', MINUTE), ('S', 1000)])] {
            for &(letter, millis) in units {
                if let Some((count, after)) = rest.split_once(letter) {
                    total +=
                        count.parse::<f64>().ok().filter(|_| letter == 'S' || !count.contains('.'))? * millis as f64;
                    rest = after;
                }
            }
            rest.is_empty().then_some(())?;
        }
        Some((sign * total).round() as i64)
    };
    Ok(read().ok_or_else(|| format!("{text:?} is not a duration such as PT1H or P2D"))?)
}
