//! Time zones, and local times as milliseconds since a local 1970.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use chrono::{DateTime, NaiveDateTime, Offset, TimeZone};
use chrono_tz::Tz;

use super::{DAY, HOUR, MINUTE};
use crate::functions::Fallible;

/// What abbreviations mean in a date-time format. Elsewhere `EST`, `MST` and `HST` are fixed offsets, or unknown.
const SHORT_IDS: [(&str, &str); 28] = [
    ("ACT", "Australia/Darwin"),
    ("AET", "Australia/Sydney"),
    ("AGT", "America/Argentina/Buenos_Aires"),
    ("ART", "Africa/Cairo"),
    ("AST", "America/Anchorage"),
    ("BET", "America/Sao_Paulo"),
    ("BST", "Asia/Dhaka"),
    ("CAT", "Africa/Harare"),
    ("CNT", "America/St_Johns"),
    ("CST", "America/Chicago"),
    ("CTT", "Asia/Shanghai"),
    ("EAT", "Africa/Addis_Ababa"),
    ("ECT", "CET"),
    ("EST", "America/New_York"),
    ("HST", "Pacific/Honolulu"),
    ("IET", "America/Indiana/Indianapolis"),
    ("IST", "Asia/Kolkata"),
    ("JST", "Asia/Tokyo"),
    ("MIT", "Pacific/Apia"),
    ("MST", "America/Denver"),
    ("NET", "Asia/Yerevan"),
    ("NST", "Pacific/Auckland"),
    ("PLT", "Asia/Karachi"),
    ("PNT", "America/Phoenix"),
    ("PRT", "America/Puerto_Rico"),
    ("PST", "America/Los_Angeles"),
    ("SST", "Pacific/Guadalcanal"),
    ("VST", "Asia/Ho_Chi_Minh"),
];

const REMEMBERED_DAYS: usize = 512;

#[derive(Debug)]
pub(crate) enum Zone {
    Fixed(i64),
    /// With some days that had one offset throughout, each in the high half of a word whose low half is that offset.
    Region(Tz, Box<[AtomicI64; REMEMBERED_DAYS]>),
}

impl PartialEq for Zone {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Fixed(offset), Self::Fixed(other)) => offset == other,
            (Self::Region(region, _), Self::Region(other, _)) => region == other,
            _ => false,
        }
    }
}

pub(super) fn civil(local: i64) -> Fallible<NaiveDateTime> {
    Ok(DateTime::from_timestamp_millis(local).ok_or_else(|| format!("the time {local} is out of range"))?.naive_utc())
}

pub(super) fn millis(time: impl Into<NaiveDateTime>) -> i64 {
    time.into().and_utc().timestamp_millis()
}

/// Reads `+5`, `+05`, `+0530` or `+05:30`.
pub(super) fn parse_offset(text: &str) -> Option<i64> {
    let (sign, digits) =
        text.strip_prefix('+').map(|rest| (1, rest)).or_else(|| Some((-1, text.strip_prefix('-')?)))?;
    let (hours, minutes) = digits
        .split_once(':')
        .or_else(|| digits.split_at_checked(digits.len().checked_sub(2).filter(|at| *at > 0)?))
        .unwrap_or((digits, "0"));
    let (hours, minutes) = (hours.parse::<u8>().ok()?, minutes.parse::<u8>().ok()?);
    (hours < 24 && minutes < 60).then(|| sign * (i64::from(hours) * HOUR + i64::from(minutes) * MINUTE))
}

impl Zone {
    pub(crate) const UTC: Self = Self::Fixed(0);

    /// Reads a region such as `Europe/Paris`, or an offset such as `+05:30` or `GMT+05:30`.
    pub(crate) fn parse(name: &str) -> Fallible<Self> {
        let offset = ["GMT", "UTC", ""].iter().find_map(|prefix| parse_offset(name.strip_prefix(prefix)?));
        match (name, offset) {
            ("UTC" | "GMT" | "Z" | "Etc/UTC", _) => Ok(Self::UTC),
            (_, Some(offset)) => Ok(Self::Fixed(offset)),
            _ => Ok(Self::Region(
                name.parse().map_err(|_| format!("there is no time zone {name:?}"))?,
                Box::new([const { AtomicI64::new(i64::MIN) }; REMEMBERED_DAYS]),
            )),
        }
    }

    /// The zone of a date-time format. Pinot takes one that Java does not know, a bare offset included, for UTC.
    pub(crate) fn of_format(name: &str) -> Fallible<Self> {
        if name.starts_with(['+', '-']) || name.starts_with("UTC+") || name.starts_with("UTC-") {
            return Err(format!("Pinot would take the time zone {name:?} for UTC: write an offset as GMT+05:30").into());
        }
        Self::parse(SHORT_IDS.iter().find(|(short, _)| *short == name).map_or(name, |(_, region)| region))
    }

    /// The zone of `DATETRUNC` or of `DATETIMECONVERT`'s buckets, where Pinot knows no abbreviation.
    pub(super) fn of_buckets(name: &str) -> Fallible<Self> {
        match SHORT_IDS.iter().find(|(short, _)| *short == name) {
            Some((_, region)) => Err(format!("Pinot has no time zone {name:?} here: name one such as {region}").into()),
            None => Self::parse(name),
        }
    }

    pub(crate) fn is_fixed(&self) -> bool {
        matches!(self, Self::Fixed(_))
    }

    #[inline]
    pub(super) fn offset_at(&self, instant: i64) -> Fallible<i64> {
        let (region, days) = match self {
            Self::Fixed(offset) => return Ok(*offset),
            Self::Region(region, days) => (region, days),
        };
        let day = instant.div_euclid(DAY);
        let slot = &days[day as usize % REMEMBERED_DAYS];
        let known = slot.load(Relaxed);
        if known >> 32 == day && known != i64::MIN {
            return Ok((known as i32).into());
        }
        let look_up = |instant| {
            Fallible::Ok(i64::from(region.offset_from_utc_datetime(&civil(instant)?).fix().local_minus_utc()) * 1000)
        };
        let offset = look_up(instant)?;
        if [day * DAY, day * DAY + DAY - 1].into_iter().all(|end| look_up(end).is_ok_and(|other| other == offset)) {
            slot.store(day << 32 | i64::from(offset as u32), Relaxed);
        }
        Ok(offset)
    }

    /// The earlier instant that shows `local`, or `None` if the clocks skipped it.
    pub(super) fn instant_of(&self, local: i64) -> Fallible<Option<i64>> {
        for nearby in [local - DAY, local + DAY] {
            let offset = self.offset_at(nearby)?;
            if self.offset_at(local - offset)? == offset {
                return Ok(Some(local - offset));
            }
        }
        Ok(None)
    }

    /// The instant that SQL means by `local`: the later if the clocks showed it twice, and just after a gap if never.
    pub(super) fn instant_in_sql(&self, local: i64) -> Fallible<i64> {
        civil(local)?;
        self.instant_near(local, self.offset_at(local + DAY)?)
    }

    /// The instant that shows `local`: at `offset` if that is possible, and just after a gap if none does.
    pub(super) fn instant_near(&self, local: i64, offset: i64) -> Fallible<i64> {
        if self.offset_at(local - offset)? == offset {
            return Ok(local - offset);
        }
        self.instant_of(local)?.map_or_else(|| Ok(local - self.offset_at(local - DAY)?), Ok)
    }
}
