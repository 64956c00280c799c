//! Units of time, and rounding down to them.

use chrono::{Datelike, Months, NaiveDate};

use super::zone::{Zone, civil, millis};
use super::{DAY, HOUR, MINUTE};
use crate::functions::Fallible;

/// One of Java's `TimeUnit`s, in nanoseconds.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub(crate) struct Unit(i64);

impl Unit {
    pub(crate) const MILLIS: Self = Self(1_000_000);
    pub(crate) const DAYS: Self = Self(DAY * 1_000_000);

    pub(crate) fn parse(name: &str) -> Fallible<Self> {
        Ok(Self(pinot_segment::to_millis(1_000_000, name).ok_or_else(|| format!("{name:?} is not a unit of time"))?))
    }

    pub(super) fn nanos(self) -> i64 {
        self.0
    }

    /// Rounds towards zero, and saturates.
    #[inline]
    pub(crate) fn convert(self, count: i64, to: Self) -> i64 {
        match self.0.cmp(&to.0) {
            std::cmp::Ordering::Equal => count,
            std::cmp::Ordering::Greater => count.saturating_mul(self.0 / to.0),
            std::cmp::Ordering::Less => count / (to.0 / self.0),
        }
    }
}

/// A unit that a result can be counted in.
#[derive(Debug, Clone, Copy)]
pub(super) enum OutputUnit {
    Even(Unit),
    Months(i64),
}

impl OutputUnit {
    pub(super) fn parse(name: &str) -> Fallible<Self> {
        Ok(match name.to_uppercase().as_str() {
            "WEEKS" => Self::Even(Unit(7 * Unit::DAYS.0)),
            "MONTHS" => Self::Months(1),
            "YEARS" => Self::Months(12),
            _ => Self::Even(Unit::parse(name)?),
        })
    }

    pub(super) fn count(self, value: i64, from: Unit) -> Fallible<i64> {
        match self {
            Self::Even(unit) => Ok(from.convert(value, unit)),
            Self::Months(months) => Ok(months_between(0, from.convert(value, Unit::MILLIS))? / months),
        }
    }
}

fn add_months(instant: i64, months: i64) -> Fallible<i64> {
    let (time, count) = (civil(instant)?, Months::new(months.unsigned_abs().try_into()?));
    let moved = if months < 0 { time.checked_sub_months(count) } else { time.checked_add_months(count) };
    Ok(millis(moved.ok_or("the time is out of range")?))
}

/// The whole months from `start` to `end`.
fn months_between(start: i64, end: i64) -> Fallible<i64> {
    if end < start {
        return Ok(-months_between(end, start)?);
    }
    let number = |instant| civil(instant).map(|time| i64::from(time.year()) * 12 + i64::from(time.month0()));
    let months = number(end)? - number(start)?;
    Ok(months - i64::from(add_months(start, months)? > end))
}

/// What local time can be rounded down to.
#[derive(Debug, Clone, Copy)]
pub(super) enum Period {
    /// Steps of the first length, which start again with each stretch of the second.
    Within(i64, i64),
    Week,
    /// Steps of days that start again with each month.
    Days(u32),
    Months(u32),
}

impl Period {
    /// One of the units of `DATETRUNC`.
    pub(super) fn named(name: &str) -> Fallible<Self> {
        let single = |millis| Self::Within(millis, millis);
        Ok(match name.to_lowercase().as_str() {
            "millisecond" => single(1),
            "second" => single(1000),
            "minute" => single(MINUTE),
            "hour" => single(HOUR),
            "day" => single(DAY),
            "week" => Self::Week,
            "month" => Self::Months(1),
            "quarter" => Self::Months(3),
            "year" => Self::Months(12),
            _ => return Err(format!("{name:?} is not a unit from millisecond to year").into()),
        })
    }

    /// The buckets of `DATETIMECONVERT` in local time.
    pub(super) fn of_granularity(size: i64, unit: Unit) -> Fallible<Self> {
        let step = unit.convert(size, Unit::MILLIS);
        Ok(match unit.convert(1, Unit::MILLIS) {
            0 => Self::Within(1, 1),
            DAY => Self::Days(size.try_into()?),
            HOUR => Self::Within(step, DAY),
            MINUTE => Self::Within(step, HOUR),
            1000 => Self::Within(step, MINUTE),
            _ => Self::Within(step, 1000),
        })
    }

    #[inline]
    pub(super) fn floor(self, instant: i64, zone: &Zone) -> Fallible<i64> {
        let offset = zone.offset_at(instant)?;
        let local = instant.saturating_add(offset);
        let on_day = |month0: u32, day0: u32, time: chrono::NaiveDateTime| {
            NaiveDate::from_ymd_opt(time.year(), month0 + 1, day0 + 1).map(millis)
        };
        let floor = match self {
            Self::Within(step, cycle) if step == cycle => local.checked_sub(local.rem_euclid(step)),
            Self::Within(step, cycle) => local.checked_sub(local.rem_euclid(cycle) % step),
            // 1970 began on a Thursday.
            Self::Week => local.checked_sub((local.rem_euclid(7 * DAY) + 3 * DAY) % (7 * DAY)),
            Self::Days(1) => local.checked_sub(local.rem_euclid(DAY)),
            Self::Days(days) => civil(local).map(|time| on_day(time.month0(), time.day0() / days * days, time))?,
            Self::Months(months) => civil(local).map(|time| on_day(time.month0() / months * months, 0, time))?,
        };
        let floor = floor.ok_or_else(|| format!("the time {instant} is out of range"))?;
        match self {
            Self::Within(step, cycle) if step == cycle && step < DAY => Ok(floor.saturating_sub(offset)),
            _ if zone.is_fixed() => Ok(floor.saturating_sub(offset)),
            _ => zone.instant_near(floor, offset),
        }
    }

    fn length(self) -> Result<i64, i64> {
        match self {
            Self::Within(step, _) => Ok(step),
            Self::Week => Ok(7 * DAY),
            Self::Days(days) => Ok(i64::from(days) * DAY),
            Self::Months(months) => Err(months.into()),
        }
    }

    pub(super) fn add(self, instant: i64, count: i64) -> Fallible<i64> {
        match self.length() {
            Ok(millis) => Ok(count
                .checked_mul(millis)
                .and_then(|span| instant.checked_add(span))
                .ok_or("the time is out of range")?),
            Err(months) => add_months(instant, count.saturating_mul(months)),
        }
    }

    pub(super) fn between(self, start: i64, end: i64) -> Fallible<i64> {
        match self.length() {
            Ok(millis) => Ok(end.checked_sub(start).ok_or("the time is out of range")? / millis),
            Err(months) => Ok(months_between(start, end)? / months),
        }
    }
}
