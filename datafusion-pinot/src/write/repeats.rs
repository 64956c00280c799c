//! Knows rows that were written before, by the digests in their segments' names.

use std::collections::BTreeMap;

use pinot_segment::values_digest;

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

/// The total of these segments' digests of values. `None` if one has none.
pub(super) fn values_of<'a>(names: impl IntoIterator<Item = &'a String>) -> Option<u32> {
    names.into_iter().try_fold(0_u32, |sum, name| Some(sum.wrapping_add(values_digest(split_name(name).0)?)))
}

/// What the names of two imports of the same rows have in common, whatever their indexes.
fn without_indexes(name: &str) -> Option<(&str, u32)> {
    let (first_name, _) = split_name(name);
    Some((first_name.rsplit_once('_')?.0, values_digest(first_name)?))
}

/// A segment that has rows of `new` already, though with other indexes, in another order or cut at other places.
pub(super) fn earlier_build<'a>(new: &'a [Outline], kept: &'a [Outline]) -> Option<&'a str> {
    let mut builds: BTreeMap<_, _> =
        kept.iter().filter_map(|kept| Some((without_indexes(&kept.name)?, &kept.name))).collect();
    if let Some(twin) = new.iter().find_map(|new| builds.insert(without_indexes(&new.name)?, &new.name)) {
        return Some(twin);
    }
    let span = totals(new).time_range;
    let is_within = |kept: &&Outline| span.zip(kept.times).is_none_or(|(all, own)| all.0 <= own.0 && own.1 <= all.1);
    let within: Vec<&String> = kept.iter().filter(is_within).map(|kept| &kept.name).collect();
    let first = within.first()?;
    (values_of(within.iter().copied())? == values_of(new.iter().map(|new| &new.name))?).then_some(first)
}
