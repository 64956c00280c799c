//! Joda-Time's patterns, in English.

use std::fmt::Write;

use chrono::{Datelike, NaiveDate, TimeDelta, Timelike, Weekday};

use super::zone::{Zone, civil, millis, parse_offset};
use super::{DAY, HOUR, MINUTE};
use crate::functions::Fallible;

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const WEEKDAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

#[derive(Debug, Clone, PartialEq)]
enum Item {
    Text(char),
    /// A letter, and how often it is repeated.
    Field(char, usize),
}

impl Item {
    fn is_number(&self) -> bool {
        matches!(*self, Self::Field(letter, count) if "yYxweDdKhHkmsS".contains(letter) || (letter == 'M' && count < 3))
    }

    fn has_digits(&self) -> bool {
        match self {
            Self::Text(text) => text.is_ascii_digit(),
            Self::Field(letter, _) => self.is_number() || *letter == 'Z',
        }
    }

    /// Whether it prints more digits at some times than at others. A full year does, from 10000 on.
    fn varies_in_width(&self) -> bool {
        match *self {
            Self::Field('y' | 'Y' | 'x', count) => count != 2,
            Self::Field('D', count) => count < 3,
            Self::Field('S' | 'e', _) => false,
            Self::Field(_, count) => self.is_number() && count < 2,
            Self::Text(_) => false,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Pattern(Vec<Item>);

/// The values that a text gave, by letter.
#[derive(Default)]
struct Fields {
    /// Each with its item's place in the pattern, counted from 1, since the last to give a field decides.
    values: [(u32, i32); LETTERS.len()],
}

const LETTERS: &[u8] = b"yYxweEDMdaKhHkmsSZ";

/// The place of each letter among [`LETTERS`].
const PLACES: [u8; 128] = {
    let (mut places, mut at) = ([0; 128], 0);
    while at < LETTERS.len() {
        places[LETTERS[at] as usize] = at as u8;
        at += 1;
    }
    places
};

impl Fields {
    #[inline(always)]
    fn get(&self, letters: &str) -> Option<i64> {
        let given = letters.bytes().map(|letter| self.values[usize::from(PLACES[usize::from(letter)])]);
        given.max().filter(|(item, _)| *item > 0).map(|(_, value)| value.into())
    }

    /// Joda sets the year and then the week, and then both again, since a week can lie in the year before or after.
    /// So `2025-01` under `yyyy-ww` is 29 December 2025.
    fn week_of_calendar_year(&self, year: i32, week: u32) -> Option<NaiveDate> {
        let in_week = |date: NaiveDate, weekday| NaiveDate::from_isoywd_opt(date.iso_week().year(), week, weekday);
        let weekday = Weekday::try_from(u8::try_from(self.get("eE").unwrap_or(1) - 1).ok()?).ok()?;
        let first = in_week(NaiveDate::from_yo_opt(year, 1)?, weekday)?;
        let second = first.with_year(year).or_else(|| first.pred_opt()?.with_year(year))?;
        let has_time = self.get("aKhHkmsS").is_some();
        in_week(second, if has_time { second.weekday() } else { Weekday::Mon })
    }

    fn local(&self) -> Option<i64> {
        // A date with no year is in 2000, so that February 29 exists.
        let year = self.get("yYx").unwrap_or(if self.get("MdDweE").is_some() { 2000 } else { 1970 }).try_into().ok()?;
        let number = |letters| u32::try_from(self.get(letters).unwrap_or(1)).ok();
        let mut date = match (self.get("D"), self.get("xw")) {
            (Some(_), _) => NaiveDate::from_yo_opt(year, number("D")?)?,
            (_, Some(_)) if self.get("Md").is_none() => match self.get("x") {
                Some(_) => NaiveDate::from_isoywd_opt(year, number("w")?, Weekday::Mon)?,
                None => self.week_of_calendar_year(year, number("w")?)?,
            },
            _ => NaiveDate::from_ymd_opt(year, number("M")?, number("d")?)?,
        };
        if let Some(weekday) = self.get("eE") {
            (1..=7).contains(&weekday).then_some(())?;
            date =
                date.checked_add_signed(TimeDelta::days(weekday - i64::from(date.weekday().number_from_monday())))?;
        }
        // Joda makes no sense of a weekday with no week or day, or of a week that the day is not in.
        let has_day = self.get("dD").is_some();
        let lacks_week = self.get("eE").is_some() && self.get("xw").is_none() && !has_day;
        let has_other_week =
            self.get("MdD").and(self.get("w")).is_some_and(|week| week != i64::from(date.iso_week().week()));
        if lacks_week || has_other_week {
            return None;
        }
        let within = |letters, range: std::ops::RangeInclusive<i64>| match self.get(letters) {
            Some(value) => range.contains(&value).then_some(value),
            None => Some(0),
        };
        let hour = match self.get("Hk") {
            Some(_) => within("H", 0..=23)? + within("k", 1..=24)? % 24,
            None => within("K", 0..=11)? + within("h", 1..=12)? % 12 + 12 * within("a", 0..=1)?,
        };
        Some(
            millis(date)
                + hour * HOUR
                + within("m", 0..=59)? * MINUTE
                + within("s", 0..=59)? * 1000
                + within("S", 0..=999)?,
        )
    }
}

fn strip_ignoring_case<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    text.split_at_checked(prefix.len()).filter(|(head, _)| head.eq_ignore_ascii_case(prefix)).map(|(_, rest)| rest)
}

/// The number, counted from 1, of the name or its first three letters that `text` starts with.
fn parse_name<'a>(text: &'a str, names: &[&str]) -> Option<(i64, &'a str)> {
    names.iter().zip(1..).find_map(|(name, number)| {
        Some((number, strip_ignoring_case(text, name).or_else(|| strip_ignoring_case(text, name.get(..3)?))?))
    })
}

fn split_digits(text: &str, most: usize) -> Option<(&str, &str)> {
    let count = text.bytes().take(most).take_while(u8::is_ascii_digit).count();
    (count > 0).then(|| text.split_at(count))
}

impl Pattern {
    pub(crate) fn new(pattern: &str) -> Fallible<Self> {
        let (mut items, mut rest, mut is_quoted) = (Vec::new(), pattern, false);
        while let Some(first) = rest.chars().next() {
            let mut length = first.len_utf8();
            match first {
                '\'' if rest.starts_with("''") => {
                    items.push(Item::Text('\''));
                    length = 2;
                }
                '\'' => is_quoted = !is_quoted,
                _ if is_quoted || !first.is_ascii_alphabetic() => items.push(Item::Text(first)),
                _ if LETTERS.contains(&(first as u8)) => {
                    length = rest.len() - rest.trim_start_matches(first).len();
                    items.push(Item::Field(first, length));
                }
                _ => return Err(format!("the letter {first} in the time pattern {pattern:?} is not supported").into()),
            }
            rest = &rest[length..];
        }
        Ok(Self(items))
    }

    fn has(&self, letters: &str) -> bool {
        self.0.iter().any(|item| matches!(item, Item::Field(letter, _) if letters.contains(*letter)))
    }

    /// Whether it gives the full year and each smaller field down to some point, so that no text ever comes back.
    pub(super) fn never_repeats(&self) -> bool {
        let has_full_year = self.0.iter().any(|item| matches!(item, Item::Field('y', count) if *count != 2));
        let present = ["M", "d", "H", "m", "s", "S"].map(|letter| self.has(letter));
        // Under `yyyyMd`, both 11 January and 1 November are 2024111.
        let mut digit_runs = self.0.split(|item| !item.has_digits());
        let splits_one_way = digit_runs.all(|run| run.iter().filter(|item| item.varies_in_width()).count() <= 1);
        has_full_year && splits_one_way && !self.has("xweEDaKhk") && present.is_sorted_by(|coarse, fine| coarse >= fine)
    }

    /// Whether it has only digits, in fields of fixed width from the year down, so that its numbers sort as their times.
    pub(super) fn sorts_as_number(&self) -> bool {
        let order = [('y', 4), ('M', 2), ('d', 2), ('H', 2), ('m', 2), ('s', 2), ('S', 3)];
        let fields = self.0.iter().filter_map(|item| match *item {
            Item::Field(letter, count) => Some((letter, count)),
            Item::Text(_) => None,
        });
        let starts_with_field = matches!(self.0.first(), Some(Item::Field(..)));
        starts_with_field && order.starts_with(&fields.collect::<Vec<_>>()) && self.0.iter().all(Item::is_number)
    }

    /// The stretch of local time within which its text cannot change.
    pub(super) fn resolution(&self) -> i64 {
        let finest =
            [("SZ", 1), ("s", 1000), ("m", MINUTE), ("aKhHk", HOUR)].into_iter().find(|(letters, _)| self.has(letters));
        finest.map_or(DAY, |(_, millis)| millis)
    }

    pub(crate) fn print(&self, instant: i64, zone: &Zone) -> Fallible<String> {
        let mut text = String::new();
        self.print_to(instant, zone, &mut text).map(|()| text)
    }

    pub(super) fn print_to(&self, instant: i64, zone: &Zone, out: &mut String) -> Fallible<()> {
        let offset = zone.offset_at(instant)?;
        let time = civil(instant.saturating_add(offset))?;
        for item in &self.0 {
            let (letter, count) = match item {
                Item::Text(text) => {
                    out.push(*text);
                    continue;
                }
                Item::Field(letter, count) => (*letter, *count),
            };
            let name = |name: &'static str| if count >= 4 { name } else { &name[..3] };
            let fraction = time.nanosecond() / 1_000_000;
            let number: i64 = match letter {
                'y' => time.year().into(),
                'Y' => time.year_ce().1.into(),
                'x' => time.iso_week().year().into(),
                'w' => time.iso_week().week().into(),
                'e' => time.weekday().number_from_monday().into(),
                'D' => time.ordinal().into(),
                'M' if count < 3 => time.month().into(),
                'd' => time.day().into(),
                'K' => (time.hour() % 12).into(),
                'h' => time.hour12().1.into(),
                'H' => time.hour().into(),
                'k' => ((time.hour() + 23) % 24 + 1).into(),
                'm' => time.minute().into(),
                's' => time.second().into(),
                _ => {
                    let (sign, hours, minutes) =
                        (if offset < 0 { '-' } else { '+' }, offset.abs() / HOUR, offset.abs() / MINUTE % 60);
                    match (letter, count, zone) {
                        ('M', ..) => out.push_str(name(MONTHS[time.month0() as usize])),
                        ('E', ..) => out.push_str(name(WEEKDAYS[time.weekday() as usize])),
                        ('a', ..) => out.push_str(if time.hour() < 12 { "AM" } else { "PM" }),
                        ('S', ..) => write!(out, "{:0<count$.count$}", format!("{fraction:03}"))?,
                        (_, 1, _) => write!(out, "{sign}{hours:02}{minutes:02}")?,
                        (_, 3.., Zone::Region(region, _)) => out.push_str(region.name()),
                        (_, 3.., Zone::Fixed(0)) => out.push_str("UTC"),
                        _ => write!(out, "{sign}{hours:02}:{minutes:02}")?,
                    }
                    continue;
                }
            };
            let number = if count == 2 && matches!(letter, 'y' | 'Y' | 'x') { number.abs() % 100 } else { number };
            let mut push_pair =
                |pair: i64| out.extend([pair / 10, pair % 10].map(|digit| char::from(b'0' + digit as u8)));
            match (count, number) {
                (2, 0..100) => push_pair(number),
                (4, 0..10_000) => [number / 100, number % 100].into_iter().for_each(push_pair),
                _ => write!(out, "{}{:0count$}", if number < 0 { "-" } else { "" }, number.abs())?,
            }
        }
        Ok(())
    }

    /// The fields of `text`, and the zone that it names.
    fn read(&self, mut text: &str) -> Option<(Fields, Option<Zone>)> {
        let (mut fields, mut zone) = (Fields::default(), None);
        for (at, item) in self.0.iter().enumerate() {
            let (letter, count) = match item {
                Item::Text(expected) => {
                    text = text.strip_prefix(|found: char| found.eq_ignore_ascii_case(expected))?;
                    continue;
                }
                Item::Field(letter, count) => (*letter, *count),
            };
            let value;
            (value, text) = match letter {
                'Z' => {
                    let is_inside = |c: char| {
                        c.is_ascii_digit() || "+-:Z".contains(c) || count > 2 && (c.is_alphabetic() || "/_".contains(c))
                    };
                    let (name, rest) = text.split_at(text.find(|c| !is_inside(c)).unwrap_or(text.len()));
                    zone = Some(parse_offset(name).map(Zone::Fixed).or_else(|| Zone::parse(name).ok())?);
                    (0, rest)
                }
                'E' => parse_name(text, &WEEKDAYS)?,
                'M' if count >= 3 => parse_name(text, &MONTHS)?,
                'a' => parse_name(text, &["AM", "PM"]).map(|(half, rest)| (half - 1, rest))?,
                'S' => split_digits(text, count)
                    .and_then(|(digits, rest)| Some((format!("{digits:0<3.3}").parse().ok()?, rest)))?,
                'y' | 'Y' | 'x' => {
                    let unsigned = text.strip_prefix('-').unwrap_or(text);
                    let (digits, rest) = split_digits(
                        unsigned,
                        if self.0.get(at + 1).is_some_and(Item::is_number) { count } else { 9 },
                    )?;
                    let year: i64 = text[..text.len() - rest.len()].parse().ok()?;
                    // Two digits mean a year from 80 before this one to 19 after.
                    let earliest = || i64::from(chrono::Utc::now().year()) - 80;
                    (
                        if count == 2 && digits.len() == 2 {
                            earliest() + (year - earliest()).rem_euclid(100)
                        } else {
                            year
                        },
                        rest,
                    )
                }
                _ => {
                    let (digits, rest) = split_digits(
                        text,
                        match letter {
                            'D' => 3,
                            'e' => 1,
                            _ => 2,
                        },
                    )?;
                    (digits.parse().ok()?, rest)
                }
            };
            fields.values[usize::from(PLACES[letter as usize])] = (at as u32 + 1, value.try_into().ok()?);
        }
        text.is_empty().then_some((fields, zone))
    }

    pub(crate) fn parse(&self, text: &str, zone: &Zone) -> Fallible<i64> {
        let read = self.read(text).and_then(|(fields, named)| Some((fields.local()?, named)));
        let (local, named) = read.ok_or_else(|| format!("{text:?} does not fit the time pattern"))?;
        Ok(named.as_ref().unwrap_or(zone).instant_of(local)?.ok_or_else(|| format!("the clocks skipped {text:?}"))?)
    }
}
