//! What files alone cannot settle. Each doubt refuses one table, and says what would settle it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::Segment;

/// Signs that some of the segments replaced others, which only the controller's lineage can confirm.
pub(super) fn sign_of_replacement(segments: &[Arc<Segment>]) -> Option<String> {
    let times = |segment: &Segment| {
        let metadata = segment.metadata().filter(|metadata| metadata.total_docs > 0)?;
        metadata.column(metadata.time_column.as_ref()?)?.integer_bounds().or_else(|| metadata.time_range.clone())
    };
    // One merge task writes `merged_<level>_<time>_<n>_…`, in as many segments as it takes.
    let task = |segment: &Segment| {
        segment.name.starts_with("merged_").then(|| segment.name.splitn(4, '_').take(3).collect::<Vec<_>>().join("_"))
    };
    let mut merges: BTreeMap<String, (RangeInclusive<i64>, &Segment)> = BTreeMap::new();
    for (segment, task, own) in segments.iter().filter_map(|segment| Some((segment, task(segment)?, times(segment)?))) {
        let (all, _) = merges.entry(task).or_insert((own.clone(), segment));
        *all = *all.start().min(own.start())..=*all.end().max(own.end());
    }
    let mut pushes: BTreeMap<(String, i64, i64), &Segment> = BTreeMap::new();
    for segment in segments {
        let Some(own) = times(segment) else { continue };
        // A roll-up rounds times down, and a merge can take only part of a segment, so any overlap counts.
        let overlaps = |range: &RangeInclusive<i64>| range.start() <= own.end() && own.start() <= range.end();
        let is_older = |merged: &Segment| task(segment).is_none() || created(segment) < created(merged);
        let merged = merges.iter().find(|(name, (range, merged))| {
            task(segment).as_ref() != Some(name) && overlaps(range) && is_older(merged)
        });
        if let Some((_, (_, merged))) = merged {
            return Some(format!("the merged segment {} covers the time range of {}", merged.name, segment.name));
        }
        // A consistent push uploads the same segments again, with the time of the push in their names.
        let is_push_time = |part: &&str| part.len() == 13 && part.bytes().all(|byte| byte.is_ascii_digit());
        let stem = segment.name.split('_').filter(|part| !is_push_time(part)).collect::<Vec<_>>().join("_");
        if let Some(twin) = pushes.insert((stem, *own.start(), *own.end()), segment) {
            return Some(format!(
                "the segments {} and {} look like two pushes of the same rows",
                twin.name, segment.name
            ));
        }
    }
    None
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
