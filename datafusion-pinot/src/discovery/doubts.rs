//! What files alone cannot settle. Each doubt refuses one table, and says what would settle it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::{RealtimeName, Segment};

/// Signs that some of the segments replaced others, which only the controller's lineage can confirm.
pub(super) fn sign_of_replacement(segments: &[Arc<Segment>]) -> Option<String> {
    recorded_replacement(segments).or_else(|| sign_of_merge(segments)).or_else(|| sign_of_second_push(segments))
}

/// The files of a replacement look the same whether it completed, was reverted or is still on its way.
fn recorded_replacement(segments: &[Arc<Segment>]) -> Option<String> {
    let names: foldhash::HashSet<&str> = segments.iter().map(|segment| segment.name.as_str()).collect();
    segments.iter().find_map(|segment| {
        let is_here = |name: &&String| **name != segment.name && names.contains(name.as_str());
        let old = segment.metadata()?.replaces.keys().find(is_here)?;
        Some(format!("the segment {} was uploaded to replace {old}, and both are here", segment.name))
    })
}

fn times(segment: &Segment) -> Option<RangeInclusive<i64>> {
    let metadata = segment.metadata().filter(|metadata| metadata.total_docs > 0)?;
    metadata.column(metadata.time_column.as_ref()?)?.integer_bounds().or_else(|| metadata.time_range.clone())
}

fn sign_of_merge(segments: &[Arc<Segment>]) -> Option<String> {
    // One merge task writes `merged_<level>_<time>_<n>_…`, in as many segments as it takes.
    let task = |segment: &Segment| {
        segment.name.starts_with("merged_").then(|| segment.name.splitn(4, '_').take(3).collect::<Vec<_>>().join("_"))
    };
    let mut merges: BTreeMap<String, (RangeInclusive<i64>, &Segment)> = BTreeMap::new();
    for (segment, task, own) in segments.iter().filter_map(|segment| Some((segment, task(segment)?, times(segment)?))) {
        let (all, _) = merges.entry(task).or_insert((own.clone(), segment));
        *all = *all.start().min(own.start())..=*all.end().max(own.end());
    }
    segments.iter().find_map(|segment| {
        let own = times(segment)?;
        // A roll-up rounds times down, and a merge can take only part of a segment, so any overlap counts.
        let overlaps = |range: &RangeInclusive<i64>| range.start() <= own.end() && own.start() <= range.end();
        let is_older = |merged: &Segment| task(segment).is_none() || created(segment) < created(merged);
        let (_, (_, merged)) = merges.iter().find(|(name, (range, merged))| {
            task(segment).as_ref() != Some(name) && overlaps(range) && is_older(merged)
        })?;
        Some(format!("the merged segment {} covers the time range of {}", merged.name, segment.name))
    })
}

/// A consistent push uploads the whole table again, with the time of the push in each name.
fn sign_of_second_push(segments: &[Arc<Segment>]) -> Option<String> {
    let batches =
        segments.iter().filter(|segment| segment.total_docs > 0 && RealtimeName::parse(&segment.name).is_none());
    let mut pushes: Vec<_> = batches
        .map(|segment| {
            let (start, end) = times(segment).map_or((i64::MIN, i64::MAX), RangeInclusive::into_inner);
            let parts =
                segment.name.split('_').filter(|part| !part.parse().is_ok_and(|time| [start, end].contains(&time)));
            let (push_time, stem): (Vec<&str>, Vec<&str>) =
                parts.partition(|part| part.len() == 13 && part.bytes().all(|byte| byte.is_ascii_digit()));
            (stem, start, end, push_time, &segment.name)
        })
        .collect();
    pushes.sort();
    pushes.windows(2).find_map(|pair| {
        let ((stem, _, end, push_time, first), (next_stem, next_start, _, next_push_time, second)) =
            (&pair[0], &pair[1]);
        (stem == next_stem && next_start <= end && push_time != next_push_time)
            .then(|| format!("the segments {first} and {second} look like two pushes of the same rows"))
    })
}

fn created(segment: &Segment) -> Option<i64> {
    Some(segment.metadata()?.creation?.time_millis)
}

/// Two different tables among the segments of a folder whose name does not vouch for them.
pub(super) fn mixed_tables(segments: &[Arc<Segment>]) -> Option<String> {
    let names = segments
        .iter()
        .filter_map(|segment| segment.metadata())
        .map(|metadata| super::TableName::parse(&metadata.table_name).table);
    let mut names = names.filter(|name| !name.is_empty());
    let first = names.next()?;
    names.find(|name| *name != first).map(|other| format!("its folder holds segments of both {first:?} and {other:?}"))
}
