//! How a column or an argument spells an instant: Pinot's `DateTimeFormatSpec`.

use std::ops::RangeInclusive;

use chrono::{NaiveDate, NaiveDateTime};

use super::DAY;
use super::joda::Pattern;
use super::units::Unit;
use super::zone::{Zone, civil, millis, parse_offset};
use crate::functions::Fallible;

/// The start of 1971. Under `continueOnError`, Pinot records this start for a segment whose times it cannot convert.
const MADE_UP_START_MILLIS: i64 = 31_536_000_000;

/// `U` is the unit of an epoch, which results can have more of than inputs.
#[derive(Debug, PartialEq)]
pub(crate) enum TimeFormat<U = Unit> {
    /// A count of steps since 1970, each of `size` units. A timestamp counts milliseconds.
    Epoch { unit: U, size: i64 },
    /// With no pattern, ISO 8601.
    Text { pattern: Option<Pattern>, zone: Zone },
}

impl<U> TimeFormat<U> {
    pub(super) fn parse_with(format: &str, parse_unit: fn(&str) -> Fallible<U>) -> Fallible<Self> {
        let epoch = |unit: &str, size: &str| {
            let size = size.parse::<u32>().ok().filter(|size| *size > 0).ok_or("its size is not a positive number")?;
            Ok(Self::Epoch { unit: parse_unit(unit)?, size: size.into() })
        };
        let text = |pattern: &str, zone: Option<&str>| {
            let (pattern, own_zone) = pattern
                .split_once(" tz(")
                .map_or((pattern, None), |(pattern, rest)| (pattern.trim(), rest.split(')').next()));
            let pattern = (!pattern.is_empty()).then(|| Pattern::new(pattern)).transpose()?;
            Ok(Self::Text { pattern, zone: Zone::of_format(zone.or(own_zone).unwrap_or("UTC").trim())? })
        };
        let parts: Vec<&str> = match format.starts_with(|c: char| c.is_ascii_digit()) {
            true => format.splitn(4, ':').collect(),
            false => format.splitn(3, '|').collect(),
        };
        let parsed: Fallible<Self> = match parts.as_slice() {
            [_, _, "TIMESTAMP", ..] | ["TIMESTAMP", ..] | ["EPOCH"] => epoch("MILLISECONDS", "1"),
            [size, unit, "EPOCH", ..] | ["EPOCH", unit, size] => epoch(unit, size),
            ["EPOCH", unit] => epoch(unit, "1"),
            [_, _, "SIMPLE_DATE_FORMAT"] | ["SIMPLE_DATE_FORMAT"] => text("", None),
            [_, _, "SIMPLE_DATE_FORMAT", pattern] | ["SIMPLE_DATE_FORMAT", pattern] => text(pattern, None),
            ["SIMPLE_DATE_FORMAT", pattern, zone] => text(pattern, Some(zone)),
            _ => Err("it is not EPOCH, TIMESTAMP or SIMPLE_DATE_FORMAT".into()),
        };
        parsed.map_err(|cause| format!("the time format {format:?}: {cause}").into())
    }
}

impl TimeFormat {
    /// Reads `1:DAYS:EPOCH`, `EPOCH|DAYS|1`, `1:DAYS:SIMPLE_DATE_FORMAT:yyyyMMdd tz(UTC)`, `TIMESTAMP` and their kin.
    pub(crate) fn parse(format: &str) -> Fallible<Self> {
        Self::parse_with(format, Unit::parse)
    }

    pub(crate) fn is_days(&self) -> bool {
        matches!(self, Self::Epoch { unit: Unit::DAYS, .. })
    }

    /// Whether each value names a day of the calendar, and no time of day.
    pub(crate) fn has_whole_days(&self) -> bool {
        match self {
            Self::Epoch { .. } => self.is_days(),
            Self::Text { pattern, .. } => pattern.as_ref().is_some_and(|pattern| pattern.resolution() == DAY),
        }
    }

    /// Whether each value names a day, and the format no zone. Like a `DATE`, it starts at midnight on any clock.
    pub(crate) fn has_local_days(&self) -> bool {
        let names_zone = matches!(self, Self::Text { zone, .. } if *zone != Zone::UTC);
        self.has_whole_days() && !names_zone
    }

    /// Whether values that are stored as integers are in the order of their times.
    pub(crate) fn is_in_order(&self) -> bool {
        match self {
            Self::Epoch { .. } => true,
            Self::Text { pattern, .. } => pattern.as_ref().is_some_and(|pattern| pattern.sorts_as_number()),
        }
    }

    /// Whether its clock never goes back or skips.
    pub(crate) fn is_steady(&self) -> bool {
        match self {
            Self::Epoch { .. } => true,
            Self::Text { zone, .. } => zone.is_fixed(),
        }
    }

    /// The same format on the clock of UTC.
    pub(super) fn in_utc(self) -> Self {
        match self {
            Self::Epoch { .. } => self,
            Self::Text { pattern, .. } => Self::Text { pattern, zone: Zone::UTC },
        }
    }

    /// The column's value for an instant, as text, rounded down.
    pub(crate) fn format(&self, millis: i64) -> Fallible<String> {
        match self {
            Self::Epoch { unit, size } => Ok((Unit::MILLIS.convert(millis, *unit) / size).to_string()),
            Self::Text { pattern, zone } => {
                pattern.as_ref().ok_or("the time format has no pattern")?.print(millis, zone)
            }
        }
    }

    /// The instant that a value of the column means.
    pub(crate) fn instant(&self, value: &str) -> Fallible<i64> {
        match self {
            Self::Epoch { unit, size } => {
                Ok(unit.convert(crate::functions::convert::parse_long(value)?.wrapping_mul(*size), Unit::MILLIS))
            }
            Self::Text { pattern: Some(pattern), zone } => pattern.parse(value, zone),
            Self::Text { pattern: None, zone } => parse_iso(value, zone),
        }
    }

    /// The values that a column of numbers can hold, given the time range that Pinot records for a segment.
    pub(crate) fn bounds(&self, (start, end): (i64, i64)) -> Option<RangeInclusive<i64>> {
        let value = |millis: i64| match self {
            // Unlike the broker's time boundary, the record takes no account of the size of a step.
            Self::Epoch { unit, .. } => Some(Unit::MILLIS.convert(millis, *unit)),
            Self::Text { .. } => self.format(millis).ok()?.parse().ok(),
        };
        let is_rounded_down = matches!(self, Self::Epoch { unit, .. } if *unit < Unit::MILLIS);
        let bounds = value(start)?..=value(end.checked_add(is_rounded_down.into())?)?;
        (start > MADE_UP_START_MILLIS && !bounds.is_empty() && self.is_in_order()).then_some(bounds)
    }
}

/// A date, with an optional time and an optional offset.
fn parse_iso(text: &str, zone: &Zone) -> Fallible<i64> {
    let read = || {
        let (date, rest) = NaiveDate::parse_and_remainder(text, "%Y-%m-%d").ok()?;
        let (time, rest) = match rest.strip_prefix(['T', ' ']) {
            Some(time) => ["%H:%M:%S%.f", "%H:%M"]
                .iter()
                .find_map(|format| chrono::NaiveTime::parse_and_remainder(time, format).ok())?,
            None => (chrono::NaiveTime::MIN, rest),
        };
        let local = millis(NaiveDateTime::new(date, time));
        match rest {
            "" => zone.instant_of(local).ok()?,
            "Z" => Some(local),
            offset => Some(local - parse_offset(offset)?),
        }
    };
    Ok(read().ok_or_else(|| format!("{text:?} is not a date or a time"))?)
}

/// Milliseconds, or a date and time. With no offset it is in UTC.
pub(crate) fn parse_timestamp(text: &str) -> Fallible<i64> {
    text.parse().or_else(|_| parse_iso(text.trim(), &Zone::UTC))
}

/// As `java.sql.Timestamp` does, in UTC.
pub(crate) fn print_timestamp(instant: i64) -> Fallible<String> {
    let text = civil(instant)?.format("%Y-%m-%d %H:%M:%S%.3f").to_string();
    let (whole, last_digits) = text.split_at(text.len() - 2);
    Ok(format!("{whole}{}", last_digits.trim_end_matches('0')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bounds_undo_what_pinot_records() {
        let bounds = |format, range| TimeFormat::parse(format).unwrap().bounds(range);
        assert_eq!(bounds("5:MINUTES:EPOCH", (5_680_000 * 60_000, 5_680_799 * 60_000)), Some(5_680_000..=5_680_799));
        assert_eq!(bounds("EPOCH|MICROSECONDS", (1 << 40, 1 << 40)), Some(1000 << 40..=(1000 << 40) + 1000));
        assert_eq!(bounds("EPOCH|DAYS", (MADE_UP_START_MILLIS, 1_704_239_999_983)), None);
        let year = (1_704_067_200_000, 1_735_776_000_000);
        assert_eq!(bounds("SIMPLE_DATE_FORMAT|yyyyMMdd", year), Some(20_240_101..=20_250_102));
        assert_eq!(bounds("SIMPLE_DATE_FORMAT|MMddyyyy", year), None);
    }

    #[test]
    fn spells_an_instant_in_each_format() {
        for (format, expected) in [
            ("1:MILLISECONDS:EPOCH", "1704239999983"),
            ("1:MILLISECONDS:TIMESTAMP", "1704239999983"),
            ("5:MINUTES:EPOCH", "5680799"),
            ("EPOCH|DAYS", "19724"),
            ("EPOCH|MICROSECONDS|1", "1704239999983000"),
            ("1:DAYS:SIMPLE_DATE_FORMAT:yyyyMMdd", "20240102"),
            ("1:HOURS:SIMPLE_DATE_FORMAT:yyyy-MM-dd'T'HH:mm:ss.SSS tz(Asia/Tokyo)", "2024-01-03T08:59:59.983"),
            ("SIMPLE_DATE_FORMAT|yyyyMMddHH|GMT-0800", "2024010215"),
        ] {
            assert_eq!(TimeFormat::parse(format).unwrap().format(1_704_239_999_983).unwrap(), expected, "{format}");
        }
        assert!(TimeFormat::parse("SIMPLE_DATE_FORMAT|yyyy G").unwrap_err().to_string().contains("letter G"));
    }
}
