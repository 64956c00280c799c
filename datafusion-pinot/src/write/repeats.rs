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

/// One of `others` that was imported with rows of `new`, though with other indexes, in another order or cut at other places.
pub(super) fn other_build<'a>(
    table: &str,
    new: &'a [Outline],
    others: impl Iterator<Item = &'a Outline>,
) -> Option<&'a str> {
    // Other writers can rightly add the same rows twice.
    let is_imported = |segment: &&Outline| number_in_run(table, split_name(&segment.name).0).is_none();
    let others: Vec<&Outline> = others.filter(is_imported).collect();
    let mut builds: BTreeMap<_, _> =
        others.iter().filter_map(|other| Some((without_indexes(&other.name)?, &other.name))).collect();
    if let Some(twin) = new.iter().find_map(|new| builds.insert(without_indexes(&new.name)?, &new.name)) {
        return Some(twin);
    }
    let span = totals(new).time_range;
    let is_within = |other: &&Outline| span.zip(other.times).is_none_or(|(all, own)| all.0 <= own.0 && own.1 <= all.1);
    let within: Vec<&String> = others.into_iter().filter(is_within).map(|other| &other.name).collect();
    let first = within.first()?;
    let has_same_rows = values_of(within.iter().copied())? == values_of(new.iter().map(|new| &new.name))?;
    (has_same_rows && new.iter().all(|new| is_imported(&new))).then_some(first)
}
