//! What ZooKeeper records of where a live segment came from.
//!
//! Pinot copies each `custom.` key of a segment's metadata to that record's custom map. It lasts as long as the segment,
//! while the lineage forgets a replacement within days.

use std::collections::{BTreeMap, BTreeSet};

use pinot_client::SegmentRecord;
use pinot_segment::{INPUTS_KEY, InputSpan};

use super::source::stem;
use crate::write::change::{Change, Outline};

/// It has the [`digests`] of segments that this one has replaced, directly or through others.
const REPLACED_KEY: &str = "datafusion-pinot.replaced";

/// A record lists no more than this, since every broker reads it.
const MAX_REPLACED: usize = 2000;

/// Pinot's `MergeRollupTask` sets this for the segments that it makes.
const MERGE_LEVEL_KEY: &str = "MergeRollupTask.mergeLevel";

#[derive(Debug, Default)]
pub(super) struct Origin {
    /// When it was built.
    pub(super) creation_millis: Option<i64>,
    pub(super) inputs: Vec<InputSpan>,
    /// The latest come first.
    pub(super) replaced: Vec<u32>,
    pub(super) is_merged: bool,
}

impl Origin {
    pub(super) fn new(record: &SegmentRecord) -> Self {
        let custom: BTreeMap<String, Option<String>> =
            record.get("custom.map").and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        let text = |key: &str| custom.get(key).and_then(Option::as_deref).unwrap_or_default();
        Self {
            creation_millis: record.number("segment.creation.time"),
            inputs: InputSpan::parse_all(text(INPUTS_KEY)),
            replaced: text(REPLACED_KEY).split(' ').filter_map(|item| u32::from_str_radix(item, 16).ok()).collect(),
            is_merged: custom.contains_key(MERGE_LEVEL_KEY),
        }
    }
}

/// Segments keep it, so it must stay the same in every release.
pub(super) fn stem_digest(name: &str) -> u32 {
    murmur3::murmur3_32_of_slice(stem(name).as_bytes(), 0)
}

/// What a segment is known by once it has gone: its name, and the files that it was imported from.
pub(super) fn digests(segment: &Outline) -> impl Iterator<Item = u32> {
    std::iter::once(stem_digest(&segment.name)).chain(segment.inputs.iter().flat_map(InputSpan::file_digests))
}

/// The digests of the files that `segments` have all the rows of.
fn whole_files(segments: &[Outline]) -> BTreeSet<u32> {
    let mut missing_rows = BTreeMap::new();
    for span in segments.iter().flat_map(|segment| &segment.inputs) {
        for digest in span.file_digests().collect::<BTreeSet<_>>() {
            let missing = missing_rows.entry(digest).or_insert(span.file_rows());
            *missing = missing.saturating_sub(span.rows());
        }
    }
    missing_rows.into_iter().filter(|(_, missing)| *missing == 0).map(|(digest, _)| digest).collect()
}

/// For each new segment, its share of the old ones and then of those that they had replaced.
pub(super) fn remembered(change: &Change, origins: &BTreeMap<String, Origin>) -> Vec<Vec<u32>> {
    let mut shares: Vec<Vec<&Outline>> = vec![Vec::new(); change.new.len()];
    for (number, old) in change.old.iter().enumerate() {
        // Of those with the same days, retention keeps the one that ends last for longest.
        let overlapping = change.new.iter().enumerate().filter(|(_, new)| new.shares_a_day(old));
        let heir = overlapping.max_by_key(|(_, new)| new.times.map(|(_, end)| end)).map(|(at, _)| at);
        if let Some(heir) = heir.or(number.checked_rem(shares.len())) {
            shares[heir].push(old);
        }
    }
    // Any entry shows that a segment came by a replacement.
    shares.iter_mut().filter(|share| share.is_empty()).for_each(|share| share.extend(change.old.first()));
    // A file whose rows all stay in the table has not been replaced.
    let staying = whole_files(&change.new);
    let list = |share: Vec<&Outline>| {
        let names = share.iter().map(|old| stem_digest(&old.name));
        let files = share.iter().flat_map(|old| &old.inputs).flat_map(InputSpan::file_digests);
        let earlier = share.iter().flat_map(|old| &origins[&old.name].replaced).copied();
        let mut seen = BTreeSet::new();
        names.chain(files).chain(earlier).filter(|digest| !staying.contains(digest) && seen.insert(*digest)).collect()
    };
    shares.into_iter().map(list).collect()
}

/// What a new segment adds to its custom map.
pub(super) fn custom_map(replaced: &[u32]) -> BTreeMap<String, String> {
    if replaced.is_empty() {
        return BTreeMap::new();
    }
    let items: Vec<String> = replaced.iter().take(MAX_REPLACED).map(|digest| format!("{digest:x}")).collect();
    [(REPLACED_KEY.to_owned(), items.join(" "))].into()
}
