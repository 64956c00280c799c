//! The reasons to think that a table has the rows of a new segment already, or what took their place.

use std::collections::BTreeSet;

use super::Request;
use super::records::digests;
use super::source::{Source, stem};
use super::target::Target;
use crate::write::change::{Change, Outline};
use crate::write::repeats::{Repeat, repeated_rows};

/// Rows that have been replaced may come back only in the place of all that could be their successors.
pub(super) fn would_bring_back(target: &Target, change: &Change) -> Option<String> {
    let entries = target.lineage.values().filter(|entry| !entry.segments_from.is_empty());
    let in_lineage: BTreeSet<&String> = entries.flat_map(|entry| &entry.segments_to).collect();
    let is_successor =
        |kept: &&Outline| in_lineage.contains(&kept.name) || !target.origins[&kept.name].replaced.is_empty();
    let successors: Vec<&Outline> = change.kept.iter().filter(is_successor).collect();
    let old_stems: BTreeSet<String> = change.old.iter().map(|old| stem(&old.name)).collect();
    let could_be_doubled = |new: &&Outline| {
        let may_share_rows = |kept: &&Outline| new.times.and(kept.times).is_none() || kept.shares_a_day(new);
        digests(new).any(|digest| target.replaced.contains(&digest))
            && !old_stems.contains(&stem(&new.name))
            && (change.old.is_empty() || successors.iter().any(may_share_rows))
    };
    let new = change.new.iter().find(could_be_doubled)?;
    Some(format!(
        "the segment {}, or one from the same file, has been replaced, so its rows could be doubled",
        new.name
    ))
}

/// A source that is not live may have been sent before, and replaced or merged since.
pub(super) fn may_have_been_replaced(
    target: &Target,
    request: &Request,
    missing: &[&Source],
    present: &[String],
    kept: &[Outline],
) -> Option<String> {
    let present: BTreeSet<&String> = present.iter().collect();
    for source in missing {
        let new = source.outline();
        let mut overlapping =
            kept.iter().filter(|kept| !present.contains(&kept.name) && (new.times.is_none() || kept.overlaps(&new)));
        if !present.is_empty()
            && let Some(kept) = overlapping.next()
        {
            return Some(format!(
                "some of these segments were uploaded before. If {} was too, {} may have replaced it, and its rows would be doubled",
                new.name, kept.name
            ));
        }
        // The segments of an `INSERT` are new, whatever the clocks say.
        if request.statement.is_none()
            && let Some(kept) = overlapping.find(|kept| was_merged_after(target, kept, source))
        {
            return Some(format!(
                "Pinot has merged segments into {} since {} was built. If that was one of them, its rows would be doubled",
                kept.name, new.name
            ));
        }
    }
    None
}

fn was_merged_after(target: &Target, kept: &Outline, source: &Source) -> bool {
    let merged = target.live_named(&kept.name).and_then(|live| live.arrival_millis);
    let built = source.metadata.creation.map(|creation| creation.time_millis);
    target.origins[&kept.name].is_merged && built < merged
}

pub(super) fn would_double_rows(target: &Target, change: &Change) -> Option<String> {
    let Repeat { new, other, .. } = repeated_rows(&target.name, &change.new, &change.kept)?;
    let advice =
        if target.live_named(other).is_some() { "--replace swaps out a live segment" } else { "Send only one import" };
    Some(format!("{new} and {other} were imported from the same rows, which would be doubled. {advice}"))
}
