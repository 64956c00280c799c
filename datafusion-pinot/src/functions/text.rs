//! Functions of text. Positions count UTF-16 units from 0, as Java's do.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Int32Array, ListBuilder, StringViewArray, StringViewBuilder,
};
use datafusion::arrow::datatypes::DataType;

use super::arguments::Arguments;
use super::patterns::JavaRegex;
use super::scalar::{BOOLEAN, INT, TEXT, TEXTS};
use super::{Fallible, Function};

/// A function refuses to build a longer value than Java can.
const MAX_LENGTH: usize = i32::MAX as usize;

pub(super) const FREE: &[Function] = &[
    Function::kernel(&["split"], 2..=3, TEXTS, split_all),
    Function::kernel(&["regexp_extract"], 2..=4, TEXT, |arguments| {
        let regex = JavaRegex::for_groups(&arguments.fixed(1)?)?;
        let groups = arguments.longs_or(2, 0)?;
        let default = arguments.optional(3)?.unwrap_or_default();
        let mut places = regex.places();
        map_text(arguments, |text, row| {
            let found = regex.extract(text, groups.value(row).try_into()?, &mut places)?;
            Ok(found.map_or_else(|| default.clone().into(), Cow::Borrowed))
        })
    }),
];

pub(super) const RESERVED: &[Function] = &[
    Function::kernel(&["length"], 1..=1, INT, |arguments| {
        let texts = arguments.texts(0)?;
        arguments.map_rows::<Int32Array, _>(|row| Ok(length(texts.value(row)) as i32))
    }),
    // Bytes that are in the order that Java gives the texts.
    Function::kernel(
        &["utf16"],
        1..=1,
        |_| Ok(DataType::Binary),
        |arguments| {
            let texts = arguments.texts(0)?;
            let units = |row| texts.value(row).encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<u8>>();
            arguments.map_rows::<BinaryArray, _>(|row| Ok(units(row)))
        },
    ),
    Function::kernel(&["substr"], 2..=3, TEXT, |arguments| {
        let (starts, ends) = (arguments.longs(1)?, arguments.longs_or(2, -1)?);
        map_text(arguments, |text, row| {
            Ok(slice(text, starts.value(row), Some(ends.value(row)).filter(|end| *end != -1)))
        })
    }),
    Function::kernel(&["substring"], 2..=3, TEXT, |arguments| {
        let (positions, counts) = (arguments.longs(1)?, arguments.longs_or(2, 0)?);
        map_text(arguments, |text, row| {
            let start = positions.value(row).saturating_sub(1);
            Ok(slice(text, start, (arguments.len() > 2).then(|| start.saturating_add(counts.value(row)))))
        })
    }),
    Function::kernel(&["left", "right"], 2..=2, TEXT, |arguments| {
        let counts = arguments.longs(1)?;
        map_text(arguments, |text, row| {
            Ok(match (counts.value(row), arguments.name) {
                (..=0, _) => "".into(),
                (count, "left") => slice(text, 0, Some(count)),
                (count, _) => slice(text, -count, None),
            })
        })
    }),
    Function::kernel(&["strpos"], 2..=3, INT, |arguments| {
        let (texts, needles, ordinals) = (arguments.texts(0)?, arguments.texts(1)?, arguments.longs_or(2, 1)?);
        arguments.map_rows::<Int32Array, _>(|row| {
            let (text, needle) = (texts.value(row), needles.value(row));
            let mut starts = (0..=text.len()).filter(|&at| text.get(at..).is_some_and(|rest| rest.starts_with(needle)));
            let found = match ordinals.value(row) {
                ..=0 => None,
                ordinal if ordinal == 1 || needle.is_empty() => text.find(needle),
                ordinal => starts.nth(ordinal as usize - 1),
            };
            Ok(found.map_or(-1, |at| length(&text[..at]) as i32))
        })
    }),
    Function::kernel(&["concat", "concat_ws"], 2..=3, TEXT, |arguments| {
        let [left, right, between] = if arguments.name == "concat" { [0, 1, 2] } else { [1, 2, 0] };
        let (left, right) = (arguments.texts(left)?, arguments.texts(right.min(arguments.len() - 1))?);
        let between = match arguments.len() {
            3 => Some(arguments.texts(between)?),
            _ if arguments.name == "concat" => None,
            _ => return Err("it takes 3 arguments".into()),
        };
        let between = |row| between.as_ref().map_or("", |between| between.value(row));
        arguments.map_rows::<StringViewArray, _>(|row| Ok([left.value(row), between(row), right.value(row)].concat()))
    }),
    Function::kernel(&["stringtoarray"], 2..=3, TEXTS, split_all),
    Function::kernel(&["splitpart"], 3..=4, TEXT, |arguments| {
        let (delimiters, indexes) = (arguments.texts(1)?, arguments.longs(arguments.len() - 1)?);
        let limits = arguments.longs_or(if arguments.len() == 4 { 2 } else { usize::MAX }, 0)?;
        map_text(arguments, |text, row| {
            let (parts, index) = (split(text, delimiters.value(row), limits.value(row)), indexes.value(row));
            let at = usize::try_from(if index < 0 { parts.len() as i64 + index } else { index }).ok();
            Ok(at.and_then(|at| parts.get(at)).map_or("null", |part| part).into())
        })
    }),
    Function::kernel(&["ltrim", "rtrim"], 1..=1, TEXT, |arguments| {
        let is_space = |c: char| c.is_ascii_whitespace() || c == '\x0b';
        map_text(arguments, |text, _| {
            Ok(if arguments.name == "ltrim" {
                text.trim_start_matches(is_space)
            } else {
                text.trim_end_matches(is_space)
            }
            .into())
        })
    }),
    Function::kernel(&["lpad", "rpad"], 3..=3, TEXT, |arguments| {
        let (widths, pads) = (arguments.longs(1)?, arguments.texts(2)?);
        map_text(arguments, |text, row| {
            let missing = i32::try_from(widths.value(row).saturating_sub(length(text)).max(0))? as usize;
            let pad = Some(pads.value(row)).filter(|pad| !pad.is_empty()).unwrap_or(" ");
            let padding = match pad.len() {
                1 => pad.repeat(missing),
                _ => from_units(pad.encode_utf16().cycle().take(missing)),
            };
            Ok(if arguments.name == "lpad" { [&padding, text] } else { [text, &padding] }.concat().into())
        })
    }),
    Function::kernel(&["repeat"], 2..=3, TEXT, |arguments| {
        let (counts, separators) = (arguments.longs(arguments.len() - 1)?, arguments.texts(1)?);
        map_text(arguments, |text, row| {
            let (count, between) =
                (counts.value(row).max(0) as usize, if arguments.len() == 3 { separators.value(row) } else { "" });
            if count.saturating_mul(text.len() + between.len()) > MAX_LENGTH {
                return Err("the result is too long".into());
            }
            let mut repeated = [text, between].concat().repeat(count);
            repeated.truncate(repeated.len().saturating_sub(between.len()));
            Ok(repeated.into())
        })
    }),
    Function::kernel(&["replace"], 3..=3, TEXT, |arguments| {
        let (olds, news) = (arguments.texts(1)?, arguments.texts(2)?);
        map_text(arguments, |text, row| {
            Ok(if olds.value(row).is_empty() {
                text.into()
            } else {
                text.replace(olds.value(row), news.value(row)).into()
            })
        })
    }),
    Function::kernel(&["regexpreplace"], 3..=3, TEXT, |arguments| {
        let regex = JavaRegex::for_groups(&arguments.fixed(1)?)?;
        let replacement = regex.replacement(&arguments.fixed(2)?)?;
        let mut places = regex.places();
        map_text(arguments, |text, _| regex.replace_all(text, &replacement, &mut places))
    }),
    Function::kernel(&["startswith", "endswith", "contains"], 2..=2, BOOLEAN, |arguments| {
        use datafusion::arrow::compute::kernels::comparison::{contains, ends_with, starts_with};
        let test = match arguments.name {
            "startswith" => starts_with,
            "endswith" => ends_with,
            _ => contains,
        };
        let result: BooleanArray = test(&arguments.texts(0)?, &arguments.texts(1)?)?;
        Ok(Arc::new(result))
    }),
    Function::kernel(&["lower", "upper", "reverse"], 1..=1, TEXT, |arguments| {
        let change: fn(&str) -> String = match arguments.name {
            "lower" => str::to_lowercase,
            "upper" => str::to_uppercase,
            _ => |text| text.chars().rev().collect(),
        };
        map_text(arguments, |text, _| Ok(change(text).into()))
    }),
];

fn map_text(arguments: &Arguments, mut map: impl FnMut(&str, usize) -> Fallible<Cow<'_, str>>) -> Fallible<ArrayRef> {
    let (texts, nulls) = (arguments.texts(0)?, arguments.nulls()?);
    let mut results = StringViewBuilder::with_capacity(texts.len());
    for row in 0..texts.len() {
        match nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            true => results.append_null(),
            false => results.try_append_value(map(texts.value(row), row)?)?,
        }
    }
    Ok(Arc::new(results.finish()))
}

fn length(text: &str) -> i64 {
    (if text.is_ascii() { text.len() } else { text.encode_utf16().count() }) as i64
}

/// Java writes half a surrogate pair as `?`.
fn from_units(units: impl Iterator<Item = u16>) -> String {
    char::decode_utf16(units).map(|c| c.unwrap_or('?')).collect()
}

/// Negative positions count from the end.
fn slice(text: &str, start: i64, end: Option<i64>) -> Cow<'_, str> {
    let length = length(text);
    let position = |at: i64| (if at < 0 { at.saturating_add(length) } else { at }).clamp(0, length) as usize;
    let (start, end) = (position(start), position(end.unwrap_or(length)));
    match text.get(start..end).filter(|_| length as usize == text.len()) {
        Some(part) => part.into(),
        None => from_units(text.encode_utf16().take(end).skip(start)).into(),
    }
}

/// Empty parts are dropped, but for a last one. With a positive `limit`, the last part holds the rest.
fn split<'a>(mut text: &'a str, delimiter: &str, limit: i64) -> Vec<&'a str> {
    if text.is_empty() {
        return Vec::new();
    }
    let mut parts = Vec::new();
    while let Some((part, rest)) = match delimiter.as_bytes() {
        [] => text.split_once(char::is_whitespace),
        &[only] => text.split_once(char::from(only)),
        _ => text.split_once(delimiter),
    } {
        if !part.is_empty() && parts.len() as i64 + 1 == limit {
            break;
        }
        parts.extend(Some(part).filter(|part| !part.is_empty()));
        text = rest;
    }
    parts.extend(Some(text).filter(|last| !last.is_empty() || !delimiter.is_empty()));
    parts
}

fn split_all(arguments: &Arguments) -> Fallible<ArrayRef> {
    let (texts, delimiters, limits) = (arguments.texts(0)?, arguments.texts(1)?, arguments.longs_or(2, 0)?);
    let mut lists = ListBuilder::new(StringViewBuilder::new());
    for ((text, delimiter), limit) in texts.iter().zip(&delimiters).zip(&limits) {
        let parts = || Some(split(text?, delimiter?, limit?).into_iter().map(Some));
        lists.append_option(parts());
    }
    Ok(Arc::new(lists.finish()))
}
