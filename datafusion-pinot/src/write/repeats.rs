//! Knows rows that were written before, by the digests in their segments' names and metadata.

use std::collections::HashMap;

use pinot_segment::{InputSpan, undated_name, values_digest};

use super::change::Outline;

/// A name without what a later try at an upload added, and the checksum in that addition.
pub(super) fn split_name(name: &str) -> (&str, Option<i64>) {
    let split = || {
        let (first_name, suffix) = name.rsplit_once('_')?;
        let (crc, number) = suffix.split_once('r').filter(|(crc, _)| crc.len() == 8)?;
        number.parse::<u32>().ok()?;
        Some((first_name, Some(u32::from_str_radix(crc, 16).ok()?.into())))
    };
    split().unwrap_or((name, None))
}

/// The number in a name whose label has a random part before it, as those of an `INSERT` and a `BufferedWriter` do.
fn number_in_run<'a>(table: &str, name: &'a str) -> Option<&'a str> {
    // The end of `sales_20240101` would pass for the random part.
    let rest = name.strip_prefix(table.trim_end_matches('_')).unwrap_or(name);
    let parts: Vec<&str> = rest.rsplit('_').collect();
    let [_digest, number, random, ..] = parts[..] else { return None };
    (random.len() == 8 && u32::from_str_radix(random, 16).is_ok() && undated_name(name).is_some()).then_some(number)
}

/// A `BufferedWriter`'s numbers have six digits.
#[cfg(feature = "controller")]
pub(super) fn is_inserted_name(table: &str, name: &str) -> bool {
    number_in_run(table, name).is_some_and(|number| number.len() < 6)
}

/// The total of these segments' digests of values. `None` if one has none.
#[cfg(feature = "controller")]
pub(super) fn values_of<'a>(names: impl IntoIterator<Item = &'a String>) -> Option<u32> {
    names.into_iter().try_fold(0_u32, |sum, name| Some(sum.wrapping_add(values_digest(split_name(name).0)?)))
}

/// What the names of two imports of the same rows have in common, whatever their indexes and files. `None` for a segment
/// of another writer, which can rightly add the same rows twice.
fn without_indexes<'a>(table: &str, name: &'a str) -> Option<(&'a str, u32)> {
    let (first_name, _) = split_name(name);
    if number_in_run(table, first_name).is_some() {
        return None;
    }
    Some((first_name.rsplit_once('_')?.0, values_digest(first_name)?))
}

/// A segment that has rows which another import has too.
pub(super) struct Repeat<'a> {
    #[cfg_attr(not(feature = "controller"), allow(dead_code))]
    pub(super) new: &'a str,
    /// The segment that has them already.
    pub(super) other: &'a str,
    /// Those rows, unless only the names show the repeat.
    #[cfg_attr(not(feature = "import"), allow(dead_code))]
    pub(super) input: Option<&'a InputSpan>,
}

/// The segments that have been looked at.
#[derive(Default)]
struct Seen<'a> {
    by_name: HashMap<(&'a str, u32), &'a str>,
    by_input: HashMap<u32, Vec<(&'a InputSpan, &'a str)>>,
}

impl<'a> Seen<'a> {
    fn add(&mut self, table: &str, segment: &'a Outline) {
        self.by_name.extend(without_indexes(table, &segment.name).map(|key| (key, segment.name.as_str())));
        for span in &segment.inputs {
            for key in span.keys() {
                self.by_input.entry(key).or_default().push((span, &segment.name));
            }
        }
    }

    fn repeat_in(&self, table: &str, segment: &'a Outline) -> Option<Repeat<'a>> {
        let by_input = segment.inputs.iter().find_map(|span| {
            let mut candidates = span.keys().filter_map(|key| self.by_input.get(&key)).flatten();
            candidates.find(|(other, _)| span.repeats(other)).map(|(_, name)| (*name, Some(span)))
        });
        let by_name = || Some((*self.by_name.get(&without_indexes(table, &segment.name)?)?, None));
        by_input.or_else(by_name).map(|(other, input)| Repeat { new: &segment.name, other, input })
    }
}

/// The first of `new` that repeats a segment of `kept` or `new`.
pub(super) fn repeated_rows<'a>(table: &str, new: &'a [Outline], kept: &'a [Outline]) -> Option<Repeat<'a>> {
    let mut seen = Seen::default();
    kept.iter().for_each(|segment| seen.add(table, segment));
    for segment in new {
        if let Some(repeat) = seen.repeat_in(table, segment) {
            return Some(repeat);
        }
        seen.add(table, segment);
    }
    None
}
