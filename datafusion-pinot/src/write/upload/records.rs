//! What ZooKeeper records of where a live segment came from.
//!
//! Pinot copies each `custom.` key of a segment's metadata to that record's custom map. It lasts as long as the segment,
//! while the lineage forgets a replacement within days.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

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

/// The parts of files that some segments have, by the digests of those files.
struct Coverage<'a>(BTreeMap<u32, Vec<&'a InputSpan>>);

impl<'a> Coverage<'a> {
    fn of(segments: &'a [Outline]) -> Self {
        let mut spans = BTreeMap::<u32, Vec<_>>::new();
        for span in segments.iter().flat_map(|segment| &segment.inputs) {
            for digest in span.file_digests().collect::<BTreeSet<_>>() {
                spans.entry(digest).or_default().push(span);
            }
        }
        Self(spans)
    }

    fn has_rows(&self, digest: u32, places: Range<u64>) -> bool {
        let shared = |own: Range<u64>| own.end.min(places.end).saturating_sub(own.start.max(places.start));
        let spans = self.0.get(&digest).into_iter().flatten();
        spans.map(|span| shared(span.places())).fold(0, u64::saturating_add) >= shared(places.clone())
    }

    fn has_file(&self, digest: u32) -> bool {
        self.0.get(&digest).is_some_and(|spans| self.has_rows(digest, 0..spans[0].file_rows()))
    }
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
    // Rows that stay in the table, or come back to it, have not been replaced.
    let sent = Coverage::of(&change.new);
    let lost_files = |span: &InputSpan| -> Vec<u32> {
        span.file_digests().filter(|&digest| !sent.has_rows(digest, span.places())).collect()
    };
    let list = |share: Vec<&Outline>| {
        let names = share.iter().map(|old| stem_digest(&old.name));
        let files = share.iter().flat_map(|old| &old.inputs).flat_map(lost_files);
        let earlier = share.iter().flat_map(|old| &origins[&old.name].replaced).copied();
        let mut seen = BTreeSet::new();
        let all = names.chain(files).chain(earlier.filter(|&digest| !sent.has_file(digest)));
        all.filter(|digest| seen.insert(*digest)).collect()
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
