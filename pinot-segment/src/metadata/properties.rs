//! The properties dialect of Apache Commons Configuration, as Pinot's `CommonsConfigurationUtils` sets it up.

use std::borrow::Cow;
use std::str::FromStr;

use foldhash::{HashMap, HashMapExt};

use crate::error::{Result, error};

/// Decodes a file. Releases up to 0.12 write keys in Latin-1, and later ones in UTF-8.
pub(crate) fn decode_text(bytes: &[u8]) -> Cow<'_, str> {
    match std::str::from_utf8(bytes) {
        Ok(text) => Cow::Borrowed(text),
        Err(_) => Cow::Owned(bytes.iter().copied().map(char::from).collect()),
    }
}

/// Keys with their values, which stay escaped until they are asked for.
pub(crate) struct Properties<'a> {
    entries: HashMap<Cow<'a, str>, Values<'a>>,
}

struct Values<'a> {
    first: Cow<'a, str>,
    repeats: Vec<Cow<'a, str>>,
}

impl<'a> Properties<'a> {
    pub(crate) fn parse(text: &'a str) -> Self {
        let mut properties = Self { entries: HashMap::with_capacity(text.len() / 32) };
        let verbatim_keys = text.lines().next().is_some_and(|line| trim(line) == "# version = 2");
        let mut lines = text.lines().map(trim).filter(|line| !line.is_empty() && !line.starts_with(['#', '!']));
        while let Some(line) = lines.next() {
            if !continues(line) {
                let (key, value) = split(line, verbatim_keys);
                properties.insert(key, value.into());
                continue;
            }
            let mut joined = line[..line.len() - 1].to_owned();
            for next in lines.by_ref() {
                joined.push_str(next);
                if !continues(next) {
                    break;
                }
                joined.pop();
            }
            let (key, value) = split(&joined, verbatim_keys);
            properties.insert(key.into_owned().into(), value.to_owned().into());
        }
        properties
    }

    fn insert(&mut self, key: Cow<'a, str>, value: Cow<'a, str>) {
        use std::collections::hash_map::Entry;
        match self.entries.entry(key) {
            Entry::Occupied(entry) => entry.into_mut().repeats.push(value),
            Entry::Vacant(entry) => _ = entry.insert(Values { first: value, repeats: Vec::new() }),
        }
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(AsRef::as_ref)
    }

    /// A scalar value. Its commas stay, though the dialect would split at them.
    pub(crate) fn text(&self, key: &str) -> Option<Cow<'_, str>> {
        let value = unescape(&self.entries.get(key)?.first);
        Some(if value.contains(',') { split_list(&value).join(",").into() } else { value })
    }

    /// The items of a list, written with commas or as a repeated key, without empty ones.
    pub(crate) fn list(&self, key: &str) -> Vec<String> {
        let Some(values) = self.entries.get(key) else { return Vec::new() };
        std::iter::once(&values.first)
            .chain(&values.repeats)
            .map(|value| unescape(value))
            .flat_map(|value| if value.contains(',') { split_list(&value) } else { vec![value.into_owned()] })
            .filter(|item| !item.is_empty())
            .collect()
    }

    pub(crate) fn optional<T: FromStr>(&self, key: &str) -> Result<Option<T>> {
        self.text(key)
            .map(|text| text.parse().map_err(|_| error!(Corrupt, "{key} has the invalid value {text:?}")))
            .transpose()
    }

    pub(crate) fn required<T: FromStr>(&self, key: &str) -> Result<T> {
        self.optional(key)?.ok_or_else(|| error!(Corrupt, "{key} is missing"))
    }
}

/// Java's `trim`, which leaves Unicode spaces alone.
fn trim(text: &str) -> &str {
    text.trim_matches(|c| c <= ' ')
}

fn continues(line: &str) -> bool {
    line.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1
}

fn split(line: &str, verbatim_key: bool) -> (Cow<'_, str>, &str) {
    if verbatim_key {
        let (key, value) = line.split_once(" =").unwrap_or((line, ""));
        return (key.into(), trim(value));
    }
    let mut escaped = false;
    let ends_key = |byte: u8| {
        let ends = !escaped && matches!(byte, b'=' | b':' | b' ' | b'\t' | 0x0C);
        escaped = !escaped && byte == b'\\';
        ends
    };
    let (key, rest) = line.split_at(line.bytes().position(ends_key).unwrap_or(line.len()));
    let rest = rest.trim_ascii_start();
    (unescape_key(key), trim(rest.strip_prefix(['=', ':']).unwrap_or(rest)))
}

pub(crate) fn unescape_key(key: &str) -> Cow<'_, str> {
    unescape_with(key, |c| c.is_whitespace() || c == ',')
}

pub(crate) fn unescape(value: &str) -> Cow<'_, str> {
    unescape_with(value, |_| false)
}

fn unescape_with(text: &str, also_literal: impl Fn(char) -> bool) -> Cow<'_, str> {
    if !text.contains('\\') {
        return text.into();
    }
    let mut units: Vec<u16> = Vec::with_capacity(text.len());
    let mut chars = text.chars();
    while let Some(mut c) = chars.next() {
        if c == '\\' {
            let rest = chars.as_str();
            let unit = rest.strip_prefix('u').and_then(|rest| u16::from_str_radix(rest.get(..4)?, 16).ok());
            if let Some(unit) = unit {
                units.push(unit);
                chars = rest[5..].chars();
                continue;
            }
            c = match chars.next() {
                Some('t') => '\t',
                Some('n') => '\n',
                Some('r') => '\r',
                Some('f') => '\u{C}',
                Some('b') => '\u{8}',
                Some(c) if "\\:#=!'\"".contains(c) || also_literal(c) => c,
                Some(c) => {
                    units.push(b'\\'.into());
                    c
                }
                None => '\\',
            };
        }
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16_lossy(&units).into()
}

fn split_list(value: &str) -> Vec<String> {
    let (mut items, mut item) = (Vec::new(), String::new());
    let mut chars = value.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            ',' => items.push(trim(&std::mem::take(&mut item)).to_owned()),
            '\\' => item.push(chars.next_if(|next| matches!(next, ',' | '\\')).unwrap_or('\\')),
            _ => item.push(c),
        }
    }
    items.push(trim(&item).to_owned());
    items
}

/// Appends a line that both versions of Commons Configuration read as `key` and the list `values`.
pub(crate) fn put_property(out: &mut String, key: &str, values: &[String]) {
    let escaped = |text: &str, special: &str| {
        let escape = |unit: u16| match char::from_u32(unit.into()).filter(|c| (' '..='~').contains(c)) {
            Some(c) if special.contains(c) => format!("\\{c}"),
            Some(c) => c.to_string(),
            None => format!("\\u{unit:04X}"),
        };
        text.encode_utf16().map(escape).collect::<String>()
    };
    let values: Vec<String> = values.iter().map(|value| escaped(value, "\\,")).collect();
    out.extend([&escaped(key, "\\ :="), " = ", &values.join(","), "\n"]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_escapes_in_keys_and_values() {
        let properties = Properties::parse("# note\na\\:b\\ c = \\uD83D\\uDE00\\t\\q\nempty = \nlong = a\\\n  b\n");
        assert_eq!(properties.text("a:b c").unwrap(), "😀\t\\q");
        assert_eq!(properties.text("empty").unwrap(), "");
        assert_eq!(properties.text("long").unwrap(), "ab");
    }

    #[test]
    fn reads_both_spellings_of_a_list() {
        let properties = Properties::parse("l = a, b\\,c,\nl = d\n");
        assert_eq!(properties.list("l"), ["a", "b,c", "d"]);
    }

    #[test]
    fn version_two_keys_are_verbatim() {
        assert_eq!(Properties::parse("# version = 2\na:b c = 1\n").required::<u32>("a:b c").unwrap(), 1);
    }

    #[test]
    fn falls_back_to_latin_1() {
        assert_eq!(decode_text(b"caf\xE9"), "café");
    }
}
