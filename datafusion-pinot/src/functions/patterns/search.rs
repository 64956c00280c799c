//! Searches as Java's `Matcher` makes them.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::OnceLock;

use regex::{CaptureLocations, Regex, RegexBuilder};
use regex_syntax::hir::{Hir, HirKind, Look};

use super::Case;
use super::line_ends::{self, LINE_ENDS, MARK};
use super::translate::translate;
use crate::functions::Fallible;

/// A `$` that takes the line end, which serves where it only matters whether there is a match.
const TAKING_END: &str = r"(?:(?:\r\n|[\n\r\x{85}\x{2028}\x{2029}])?\z)";

pub(in crate::functions) struct JavaRegex {
    parsed: Hir,
    regex: Regex,
    /// For the texts that end in each of [`LINE_ENDS`].
    for_marked: [OnceLock<Regex>; LINE_ENDS.len()],
}

/// Where the groups of the last match are.
pub(in crate::functions) struct Places(CaptureLocations);

pub(in crate::functions) enum Piece {
    Text(char),
    Group(usize),
}

/// A text, and the regex that searches it.
struct Search<'r, 't> {
    regex: &'r Regex,
    text: &'t str,
    /// The text, with the mark in place of its last line end if that is needed.
    haystack: Cow<'t, str>,
}

/// A pattern in the syntax of the `regex` crate.
struct Translated {
    text: String,
    parsed: Hir,
}

fn invalid(pattern: &str, cause: &str) -> Box<dyn std::error::Error + Send + Sync> {
    format!("the regular expression {pattern:?}: {cause}").into()
}

fn parse(pattern: &str, case: Case) -> Fallible<Translated> {
    let text = translate(pattern, case, "(?m:$)").map_err(|cause| invalid(pattern, &cause.to_string()))?;
    let parsed = regex_syntax::parse(&text).map_err(|error| {
        invalid(pattern, error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: "))
    })?;
    if !line_ends::line_starts_are_followed(&parsed, false) {
        return Err(invalid(pattern, "a ^ under (?m) that nothing has to follow is not supported"));
    }
    Ok(Translated { text, parsed })
}

fn compile(pattern: &str) -> Fallible<Regex> {
    Ok(RegexBuilder::new(pattern).line_terminator(MARK as u8).build()?)
}

/// Whether it repeats something that can be empty. Java stops such a loop at other places than Rust.
fn has_empty_loop(pattern: &Hir) -> bool {
    let is_empty_loop = matches!(pattern.kind(), HirKind::Repetition(repetition)
        if repetition.max != Some(1) && line_ends::can_be_empty(&repetition.sub));
    is_empty_loop || pattern.kind().subs().iter().any(has_empty_loop)
}

impl JavaRegex {
    fn of(Translated { text, parsed }: Translated) -> Fallible<Self> {
        Ok(Self { regex: compile(&text)?, parsed, for_marked: Default::default() })
    }

    pub(in crate::functions) fn new(pattern: &str, case: Case) -> Fallible<Self> {
        Self::of(parse(pattern, case)?)
    }

    /// It must match the whole text.
    pub(in crate::functions) fn whole(pattern: &str, case: Case) -> Fallible<Self> {
        let Translated { text, parsed } = parse(pattern, case)?;
        let parsed = Hir::concat(vec![Hir::look(Look::Start), parsed, Hir::look(Look::End)]);
        Self::of(Translated { text: format!("^(?:{text})$"), parsed })
    }

    /// For uses in which it matters where a match and its groups are.
    pub(in crate::functions) fn for_groups(pattern: &str) -> Fallible<Self> {
        let translated = parse(pattern, Case::Respected)?;
        if has_empty_loop(&translated.parsed) {
            return Err(invalid(pattern, "repeating a group that can be empty is not supported"));
        }
        Self::of(translated)
    }

    /// A pattern of the `regex` crate that finds the same texts, if there is one. Scans run it on stored bytes.
    pub(in crate::functions) fn plain_search(pattern: &str, case: Case) -> Fallible<Option<String>> {
        let parsed = parse(pattern, case)?.parsed;
        if line_ends::is_multi_line(&parsed) || !line_ends::can_take_line_end(&parsed) {
            return Ok(None);
        }
        translate(pattern, case, TAKING_END).map(Some)
    }

    fn search<'t>(&self, text: &'t str) -> Fallible<Search<'_, 't>> {
        let as_it_is = Search { regex: &self.regex, text, haystack: text.into() };
        let is_multi_line = line_ends::is_multi_line(&self.parsed);
        if is_multi_line && text.contains(&LINE_ENDS[2..]) {
            return Err("(?m) is not supported on a text with U+0085, U+2028 or U+2029".into());
        }
        if !line_ends::has_end(&self.parsed) {
            return Ok(as_it_is);
        }
        if text.contains(MARK) {
            return Err("$ is not supported on a text with a NUL".into());
        }
        let Some(start) = line_ends::last_line_end(text) else { return Ok(as_it_is) };
        if is_multi_line {
            return Err("$ cannot be both inside and outside (?m)".into());
        }
        let kind = LINE_ENDS.iter().position(|&c| text[start..].starts_with(c)).unwrap_or_default();
        let regex = match self.for_marked[kind].get() {
            Some(regex) => regex,
            None => {
                let regex = compile(&line_ends::taking_mark(&self.parsed, LINE_ENDS[kind]))?;
                self.for_marked[kind].get_or_init(|| regex)
            }
        };
        let haystack = format!("{}{MARK}{}", &text[..start], &text[start + LINE_ENDS[kind].len_utf8()..]);
        Ok(Search { regex, text, haystack: haystack.into() })
    }

    pub(in crate::functions) fn is_match(&self, text: &str) -> Fallible<bool> {
        let search = self.search(text)?;
        Ok(search.regex.is_match(&search.haystack))
    }

    pub(in crate::functions) fn places(&self) -> Places {
        Places(self.regex.capture_locations())
    }

    /// A group of the first match.
    pub(in crate::functions) fn extract<'t>(
        &self,
        text: &'t str,
        group: usize,
        places: &mut Places,
    ) -> Fallible<Option<&'t str>> {
        let search = self.search(text)?;
        Ok(search.find(0, places).and_then(|_| search.group(group, places)))
    }

    /// Parses the third argument of `regexpReplace`.
    pub(in crate::functions) fn replacement(&self, text: &str) -> Fallible<Vec<Piece>> {
        let mut pieces = Vec::new();
        let mut chars = text.chars().peekable();
        let no_group = || format!("a $ in {text:?} names no group: write \\$ for the sign itself");
        while let Some(c) = chars.next() {
            pieces.push(match c {
                '\\' => Piece::Text(chars.next().ok_or("the replacement ends in a backslash")?),
                '$' if chars.next_if_eq(&'{').is_some() => {
                    let name: String = chars.by_ref().take_while(|c| *c != '}').collect();
                    Piece::Group(self.regex.capture_names().position(|own| own == Some(&name)).ok_or_else(no_group)?)
                }
                '$' => {
                    // A number takes as many digits as still name a group.
                    let mut group = None;
                    while let Some(digit) = chars.peek().and_then(|c| c.to_digit(10)) {
                        let longer = 10 * group.unwrap_or(0) + digit as usize;
                        if longer >= self.regex.captures_len() {
                            break;
                        }
                        group = Some(longer);
                        chars.next();
                    }
                    Piece::Group(group.ok_or_else(no_group)?)
                }
                _ => Piece::Text(c),
            });
        }
        Ok(pieces)
    }

    /// Unlike Rust, Java also replaces an empty match that directly follows another.
    pub(in crate::functions) fn replace_all<'t>(
        &self,
        text: &'t str,
        replacement: &[Piece],
        places: &mut Places,
    ) -> Fallible<Cow<'t, str>> {
        let search = self.search(text)?;
        let mut replaced = String::new();
        let mut copied = None;
        let mut start = 0;
        while let Some(found) = search.find(start, places) {
            replaced.push_str(search.original(copied.unwrap_or(0)..found.start));
            for piece in replacement {
                match piece {
                    Piece::Text(c) => replaced.push(*c),
                    Piece::Group(group) => replaced.push_str(search.group(*group, places).unwrap_or_default()),
                }
            }
            copied = Some(found.end);
            start = found.end;
            if found.is_empty() {
                let Some(next) = search.haystack[start..].chars().next() else { break };
                if next.len_utf16() > 1 && self.parsed.properties().look_set_prefix().is_empty() {
                    return Err(format!("Pinot would cut {next} in two, since the pattern matches empty text").into());
                }
                start += next.len_utf8();
            }
        }
        Ok(match copied {
            Some(end) => (replaced + search.original(end..search.haystack.len())).into(),
            None => text.into(),
        })
    }
}

impl<'t> Search<'_, 't> {
    fn find(&self, start: usize, places: &mut Places) -> Option<Range<usize>> {
        self.regex.captures_read_at(&mut places.0, &self.haystack, start).map(|found| found.range())
    }

    fn group(&self, group: usize, places: &Places) -> Option<&'t str> {
        places.0.get(group).map(|(start, end)| self.original(start..end))
    }

    /// The part of the text that a range of the haystack stands for. Only its last character can differ in length.
    fn original(&self, range: Range<usize>) -> &'t str {
        let position = |at| if at == self.haystack.len() { self.text.len() } else { at };
        &self.text[position(range.start)..position(range.end)]
    }
}
