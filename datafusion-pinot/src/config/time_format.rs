//! How a time column spells an instant: Pinot's `DateTimeFormatSpec`.

use std::ops::RangeInclusive;

use chrono::TimeZone;
use datafusion::arrow::array::timezone::Tz;

const NANOS_PER_MILLI: i128 = 1_000_000;

/// The start of 1971. Under `continueOnError`, Pinot records this start for a segment whose times it cannot convert.
const MADE_UP_START_MILLIS: i64 = 31_536_000_000;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum TimeFormat {
    /// A count of steps since 1970, each of `size` units. A timestamp counts milliseconds.
    Epoch { unit_nanos: i128, size: i128, is_days: bool },
    /// A Joda pattern, and a time zone.
    Pattern { pattern: String, zone: String },
}

impl TimeFormat {
    /// Reads `1:DAYS:EPOCH`, `EPOCH|DAYS|1`, `1:DAYS:SIMPLE_DATE_FORMAT:yyyyMMdd tz(UTC)`, `TIMESTAMP` and their kin.
    pub(crate) fn parse(format: &str) -> Result<Self, String> {
        let epoch = |unit: &str, size: &str| {
            let unit_nanos = i128::from(pinot_segment::to_millis(1_000_000, unit)?);
            let size = i128::from(size.parse::<u32>().ok().filter(|size| *size > 0)?);
            Some(Self::Epoch { unit_nanos, size, is_days: unit.eq_ignore_ascii_case("DAYS") })
        };
        let pattern = |pattern: &str, zone: Option<&str>| {
            let (pattern, own_zone) = pattern
                .split_once("tz(")
                .map_or((pattern, None), |(pattern, rest)| (pattern.trim(), rest.split(')').next()));
            Some(Self::Pattern {
                pattern: pattern.to_owned(),
                zone: zone.or(own_zone).unwrap_or("UTC").trim().to_owned(),
            })
        };
        let parts: Vec<&str> = if format.starts_with(|c: char| c.is_ascii_digit()) {
            format.splitn(4, ':').collect()
        } else {
            format.splitn(3, '|').collect()
        };
        match parts.as_slice() {
            [_, _, "TIMESTAMP", ..] | ["TIMESTAMP", ..] | ["EPOCH"] => epoch("MILLISECONDS", "1"),
            [size, unit, "EPOCH", ..] | ["EPOCH", unit, size] => epoch(unit, size),
            ["EPOCH", unit] => epoch(unit, "1"),
            [_, _, "SIMPLE_DATE_FORMAT", text] | ["SIMPLE_DATE_FORMAT", text] => pattern(text, None),
            ["SIMPLE_DATE_FORMAT", text, zone] => pattern(text, Some(zone)),
            _ => None,
        }
        .ok_or_else(|| format!("the time format {format:?} is not supported"))
    }

    /// The column's value for an instant, as text, rounded down.
    pub(crate) fn format(&self, millis: i64) -> Result<String, String> {
        let (pattern, zone) = match self {
            Self::Epoch { unit_nanos, size, .. } => {
                return Ok((i128::from(millis) * NANOS_PER_MILLI / (unit_nanos * size)).to_string());
            }
            Self::Pattern { pattern, zone } => (pattern, zone.replace("GMT+", "+").replace("GMT-", "-")),
        };
        let time = zone.parse::<Tz>().ok().and_then(|zone| zone.timestamp_millis_opt(millis).single());
        let time = time.ok_or_else(|| format!("the time zone {zone:?} is not supported"))?;
        let mut text = String::new();
        for (index, part) in pattern.split('\'').enumerate() {
            if index % 2 == 1 {
                text.push_str(if part.is_empty() { "'" } else { part });
                continue;
            }
            for run in part.chars().collect::<Vec<_>>().chunk_by(|left, right| left == right).map(String::from_iter) {
                let field = match run.as_str() {
                    "yyyy" | "YYYY" => "%Y",
                    "yy" | "YY" => "%y",
                    "MM" => "%m",
                    "dd" => "%d",
                    "DDD" => "%j",
                    "HH" => "%H",
                    "mm" => "%M",
                    "ss" => "%S",
                    "SSS" => "%3f",
                    "Z" => "%z",
                    "ZZ" => "%:z",
                    _ if run.starts_with(|c: char| c.is_ascii_alphabetic()) => {
                        return Err(format!("{run:?} in the time pattern {pattern:?} is not supported"));
                    }
                    _ => {
                        text.push_str(&run);
                        continue;
                    }
                };
                text.push_str(&time.format(field).to_string());
            }
        }
        Ok(text)
    }

    /// The values that a column of numbers can hold, given the time range that Pinot records for a segment.
    pub(crate) fn bounds(&self, (start, end): (i64, i64)) -> Option<RangeInclusive<i64>> {
        let value = |millis: i64| match self {
            // Unlike the broker's time boundary, the record takes no account of the size of a step.
            Self::Epoch { unit_nanos, .. } => i64::try_from(i128::from(millis) * NANOS_PER_MILLI / unit_nanos).ok(),
            Self::Pattern { .. } => self.format(millis).ok()?.parse().ok(),
        };
        let is_rounded_down = matches!(self, Self::Epoch { unit_nanos, .. } if *unit_nanos < NANOS_PER_MILLI);
        let bounds = value(start)?..=value(end.checked_add(is_rounded_down.into())?)?;
        (start > MADE_UP_START_MILLIS && !bounds.is_empty()).then_some(bounds)
    }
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
        assert!(TimeFormat::parse("SIMPLE_DATE_FORMAT|EEE MMM").unwrap().format(0).unwrap_err().contains("EEE"));
    }
}
