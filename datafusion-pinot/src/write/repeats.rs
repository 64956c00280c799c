//! Knows rows that were written before, by the digests in their segments' names.

use std::collections::BTreeMap;

use pinot_segment::{undated_name, values_digest};

use super::change::{Outline, totals};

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
pub(super) fn values_of<'a>(names: impl IntoIterator<Item = &'a String>) -> Option<u32> {
    names.into_iter().try_fold(0_u32, |sum, name| Some(sum.wrapping_add(values_digest(split_name(name).0)?)))
}

/// What the names of two imports of the same rows have in common, whatever their indexes.
fn without_indexes(name: &str) -> Option<(&str, u32)> {
    let (first_name, _) = split_name(name);
    Some((first_name.rsplit_once('_')?.0, values_digest(first_name)?))
}

/// Other writers can rightly add the same rows twice.
fn is_imported(table: &str, segment: &Outline) -> bool {
    number_in_run(table, split_name(&segment.name).0).is_none()
}

/// One of `others` that was imported with rows of `new`, though with other indexes, in another order or cut at other places.
pub(super) fn other_build<'a>(
    table: &str,
    new: &'a [Outline],
    others: impl Iterator<Item = &'a Outline>,
) -> Option<&'a str> {
    let others: Vec<&Outline> = others.filter(|other| is_imported(table, other)).collect();
    let mut builds: BTreeMap<_, _> =
        others.iter().filter_map(|other| Some((without_indexes(&other.name)?, &other.name))).collect();
    if let Some(twin) = new.iter().find_map(|new| builds.insert(without_indexes(&new.name)?, &new.name)) {
        return Some(twin);
    }
    let mut all: Vec<Part> = new.iter().map(|segment| Part { segment, is_new: true }).collect();
    all.extend(others.into_iter().map(|segment| Part { segment, is_new: false }));
    // All together, since some may have no times, and then one import at a time, as far as times tell them apart.
    with_same_values(table, &all)
        .or_else(|| with_touching_times(all).iter().find_map(|parts| with_same_values(table, parts)))
}

struct Part<'a> {
    segment: &'a Outline,
    is_new: bool,
}

/// Groups the segments so that no two groups share a moment. Those with no times make one group.
fn with_touching_times(mut parts: Vec<Part<'_>>) -> Vec<Vec<Part<'_>>> {
    parts.sort_by_key(|part| part.segment.times);
    let (mut groups, mut last_end) = (Vec::<Vec<Part>>::new(), None);
    for part in parts {
        let (start, end) = part.segment.times.unzip();
        match groups.last_mut() {
            Some(group) if start <= last_end => group.push(part),
            _ => groups.push(vec![part]),
        }
        last_end = last_end.max(end);
    }
    groups
}

/// The first of the other segments that lie within the times of the new ones, if together they have the same rows.
fn with_same_values<'a>(table: &str, parts: &[Part<'a>]) -> Option<&'a str> {
    let new: Vec<Outline> = parts.iter().filter(|part| part.is_new).map(|part| part.segment.clone()).collect();
    if new.is_empty() || !new.iter().all(|segment| is_imported(table, segment)) {
        return None;
    }
    let span = totals(&new).time_range;
    let is_within = |other: &&Outline| span.zip(other.times).is_none_or(|(all, own)| all.0 <= own.0 && own.1 <= all.1);
    let others = parts.iter().filter(|part| !part.is_new).map(|part| part.segment);
    let within: Vec<&'a String> = others.filter(is_within).map(|other| &other.name).collect();
    let first = *within.first()?;
    (values_of(within)? == values_of(new.iter().map(|segment| &segment.name))?).then_some(first)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn segment(number: u32, values: u32, times: Option<(i64, i64)>) -> Outline {
        Outline::new(&format!("t_{number:04}_{number:016x}-{values:08x}"), 1, times)
    }

    #[test]
    fn the_same_rows_are_found_beside_other_times_and_with_none() {
        let new = [segment(0, 1, Some((0, 1))), segment(1, 2, Some((2, 3))), segment(0, 9, Some((7, 8)))];
        let [whole, timeless, different] =
            [segment(0, 3, Some((0, 3))), segment(0, 3, None), segment(0, 4, Some((0, 3)))];
        assert_eq!(other_build("t", &new, [&whole].into_iter()), Some(whole.name.as_str()));
        assert_eq!(other_build("t", &new[..2], [&timeless].into_iter()), Some(timeless.name.as_str()));
        assert_eq!(other_build("t", &new, [&different].into_iter()), None);
    }
}
