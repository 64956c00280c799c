//! What becomes of the rows of segments that have left the table. Absence is never an order to delete.
//!
//! Rows are replaced only on evidence: a live segment of the same name, lineage, or the time boundary. Any other segment
//! has merely gone, whether to retention or with a disk that is not mounted, and the user says which it is.

use std::collections::BTreeSet;

use foldhash::HashSet;

use super::census::{Census, Replacement};
use super::manifest::{Part, Source, Times};
use super::pieces::Piece;
use crate::discovery::{Half, RealtimeName, Segment};
use crate::printable::counted;
use crate::semantics::days;

/// What an export does with the rows of a segment that has gone, with no sign that others replaced it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Expired {
    /// The run fails, and changes nothing.
    #[default]
    Refuse,
    /// They stay, so the export outlives Pinot's retention.
    Keep,
    /// They go. With files alone, only if the segment was older than all that remain.
    Mirror,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Policy {
    pub(super) expired: Expired,
    pub(super) allows_missing: bool,
    pub(super) allows_overlap: bool,
    /// The segments whose rows, by the user's word, live on in others.
    pub(super) replaced: Vec<String>,
}

/// All that bears on an exported segment which is no longer live.
pub(super) struct Evidence<'a> {
    pub(super) census: &'a Census,
    /// Whether a controller, or its snapshot, vouches for the census.
    pub(super) is_listed: bool,
    pub(super) replacements: Vec<Replacement>,
    /// The parts that the manifest lists.
    pub(super) exported: &'a [Part],
    /// The table's pieces that none of them holds.
    pub(super) fresh: Vec<&'a Piece>,
}

/// Whether the segment is live, in any version. Another of its name need not be a refresh, once it has expired, or if an
/// archive finds that it has moved to other times.
pub(super) fn is_live(source: &Source, census: &Census, expired: Expired) -> bool {
    let Some(live) = census.find(&source.name) else { return false };
    let may_be_another = source.is_expired || expired == Expired::Keep && has_moved(source.times, Times::of(live));
    !may_be_another || source.crc.is_none() || live.crc() == source.crc
}

/// A refresh can gain or lose rows at either end, but is still of the same period.
fn has_moved(old: Times, new: Times) -> bool {
    let ((old_first, old_last), (new_first, new_last)) = (days(old.range()), days(new.range()));
    let is_shifted = old_first < new_first && old_last < new_last || new_first < old_first && new_last < old_last;
    let is_apart = match (old.start() < old.end(), new.start() < new.end()) {
        (true, true) => old.end() <= new.start() || new.end() <= old.start(),
        // Two instants say too little of the periods that they are in.
        (false, false) => false,
        _ => !old.overlap(new),
    };
    is_shifted || is_apart
}

fn is_from_stream(name: &str) -> bool {
    RealtimeName::parse(name).is_some_and(|name| name.sequence.is_some())
}

/// Whether `new` has the very first and last time of several `old` segments, and no fewer rows. Late rows rarely do.
fn is_concatenation<'a>(new: &Segment, old: impl Iterator<Item = &'a Source>) -> bool {
    let (start, end) = Times::of(new).range();
    let within: Vec<&Source> = old.filter(|old| start <= old.times.start() && old.times.end() <= end).collect();
    let span = within.iter().map(|old| old.times).reduce(Times::span).map(Times::range);
    let rows: u64 = within.iter().map(|old| u64::from(old.visible_rows)).sum();
    new.time_range().is_some()
        && span == Some((start, end))
        && names_of(&within).len() > 1
        && rows <= new.total_docs.into()
}

impl Evidence<'_> {
    fn sources(&self) -> impl Iterator<Item = &Source> {
        self.exported.iter().flat_map(|part| &part.segments)
    }

    /// The names that replacements have taken out, whose rows all live on. A replacement can itself have been replaced.
    fn replaced_names(&self) -> HashSet<&str> {
        let mut replaced = HashSet::default();
        loop {
            let known = replaced.len();
            for Replacement { old, new } in &self.replacements {
                if new.iter().all(|name| self.census.find(name).is_some() || replaced.contains(name.as_str())) {
                    replaced.extend(old.iter().map(String::as_str));
                }
            }
            if replaced.len() == known {
                return replaced;
            }
        }
    }

    /// Whether the OFFLINE half now answers for this REALTIME segment, and has rows on each of its days.
    fn is_behind_boundary(&self, source: &Source) -> bool {
        if source.half() != Half::Realtime || self.census.boundary.is_none_or(|boundary| source.times.end() > boundary)
        {
            return false;
        }
        let mut offline: Vec<_> =
            self.census.segments_of(Half::Offline).filter_map(Segment::time_range).map(days).collect();
        offline.sort_unstable();
        let (mut first_uncovered, last) = days(source.times.range());
        for (start, end) in offline {
            if start <= first_uncovered {
                first_uncovered = first_uncovered.max(end + 1);
            }
        }
        first_uncovered > last
    }

    /// The sources that have rows in the export and have merely gone. `replaced` has names, which can be used again.
    fn gone(&self, replaced: &HashSet<&str>, policy: &Policy) -> Vec<&Source> {
        let unexpired: HashSet<&str> =
            self.sources().filter(|source| !source.is_expired).map(|source| source.name.as_str()).collect();
        let is_replaced = |source: &Source| {
            let is_last_of_its_name = !source.is_expired || !unexpired.contains(source.name.as_str());
            let can_be_meant =
                !source.is_expired || self.fresh.iter().any(|new| new.source.times.overlap(source.times));
            is_last_of_its_name
                && (policy.replaced.contains(&source.name) || replaced.contains(source.name.as_str()) && can_be_meant)
        };
        let with_rows = self.exported.iter().filter(|part| part.rows() > 0).flat_map(|part| &part.segments);
        with_rows
            .filter(|source| {
                !is_live(source, self.census, policy.expired)
                    && !is_replaced(source)
                    && !self.is_behind_boundary(source)
            })
            .collect()
    }

    /// Whether the segment surely left the table. With files alone, that needs the mark of retention, which takes the
    /// oldest first.
    fn has_surely_left(&self, source: &Source) -> bool {
        let mut ends = self.census.segments_of(source.half()).map(|segment| Times::of(segment).end_time).peekable();
        let is_oldest = ends.peek().is_some() && ends.all(|end| end.is_some_and(|end| source.times.end() < end));
        self.is_listed || source.is_expired || is_oldest
    }

    /// Whether `piece` is of a segment that can hold rows which the export has under another segment's name.
    fn may_be_merged(&self, piece: &Piece, replaced: &HashSet<&str>) -> bool {
        let new = &piece.source;
        if is_from_stream(&new.name) {
            return false;
        }
        let unexpired = || self.sources().filter(|source| !source.is_expired);
        let last_stretch = unexpired().filter(|old| old.name == new.name).max_by_key(|old| old.first_doc);
        if let Some(old) = last_stretch {
            let has_more_times = new.times.start() < old.times.start() || new.times.end() > old.times.end();
            return old.crc != new.crc && (has_more_times || piece.segment.segment.total_docs > old.docs().end);
        }
        let is_accounted_for =
            |name: &String| replaced.contains(name.as_str()) && unexpired().any(|old| old.name == *name);
        let mut origins = self.replacements.iter().filter(|replacement| replacement.new.contains(&new.name)).peekable();
        origins.peek().is_none() || !origins.all(|replacement| replacement.old.iter().all(is_accounted_for))
    }

    /// Each of `gone` whose rows may have come back in a fresh piece, with that piece's source.
    fn doubts<'a>(&'a self, gone: &[&'a Source], replaced: &HashSet<&str>) -> Vec<(&'a Source, &'a Source)> {
        let mut doubts = Vec::new();
        for piece in &self.fresh {
            let new = &piece.source;
            let mut overlapping = gone.iter().filter(|old| old.times.overlap(new.times)).peekable();
            let may_be_merged = overlapping.peek().is_some() && self.may_be_merged(piece, replaced);
            let looks_merged = may_be_merged && is_concatenation(&piece.segment.segment, overlapping.clone().copied());
            for &old in overlapping {
                let is_doubtful = if old.half() != new.half() {
                    // The halves of a hybrid table hold the same rows.
                    !old.is_expired || old.times.end_time.is_some()
                } else {
                    // A merge is live before its inputs go, unless it was on a disk that was not mounted.
                    may_be_merged
                        && (!old.is_expired || looks_merged || new.name.starts_with("merged_") || new.name == old.name)
                };
                if is_doubtful {
                    doubts.push((old, new));
                }
            }
        }
        doubts
    }

    /// How much the export holds of these sources.
    fn describe(&self, sources: &[&Source]) -> String {
        let names = names_of(sources);
        let stretches: HashSet<_> = sources.iter().map(|source| source.stretch()).collect();
        let at_stake = |part: &Part| {
            let own = part.segments.iter().filter(|source| stretches.contains(&source.stretch()));
            part.rows().min(own.map(|source| u64::from(source.visible_rows)).sum())
        };
        let rows: u64 = self.exported.iter().map(at_stake).sum();
        let times = sources.iter().map(|source| source.times).reduce(Times::span).unwrap_or_default();
        format!("{} {times}, from {}", counted(rows, "row"), abridged(&names))
    }

    /// The sources whose rows are to stay although their segments have gone, or the reason to change nothing.
    pub(super) fn judge(&self, policy: &Policy) -> Result<Vec<Source>, String> {
        let is_exported = |name: &&String| self.sources().any(|source| source.name == **name);
        if let Some(unknown) = policy.replaced.iter().find(|name| !is_exported(name)) {
            return Err(format!("--replaced: the export has no segment {unknown:?}"));
        }
        let replaced = self.replaced_names();
        let gone = self.gone(&replaced, policy);
        match policy.expired {
            Expired::Keep => self.keep(gone, &replaced, policy.allows_overlap),
            _ if gone.is_empty() => Ok(Vec::new()),
            Expired::Refuse => Err(format!(
                "the export holds rows whose segments have gone from the table: {}. Pass --keep-expired to keep them, or --mirror to delete them, with any that earlier runs have kept",
                self.describe(&gone)
            )),
            Expired::Mirror => {
                let holes: Vec<&Source> = gone.into_iter().filter(|source| !self.has_surely_left(source)).collect();
                if holes.is_empty() || policy.allows_missing {
                    return Ok(Vec::new());
                }
                Err(format!(
                    "segments are missing that are not known to be older than all that remain, so retention may not be the cause: {}. Check that every location is whole. Then pass --controller, or --allow-missing to delete those rows",
                    self.describe(&holes)
                ))
            }
        }
    }

    fn keep(&self, gone: Vec<&Source>, replaced: &HashSet<&str>, allows_overlap: bool) -> Result<Vec<Source>, String> {
        if self.census.has_upserts {
            return Err("--keep-expired cannot follow upserts: a later version of a kept row would stand beside it. Pass --mirror, or --as-stored for every version of each row".into());
        }
        let (old, new): (Vec<&Source>, Vec<&Source>) = self.doubts(&gone, replaced).into_iter().unzip();
        if !old.is_empty() && !allows_overlap {
            let straddles = |source: &&Source| {
                source.half() == Half::Realtime
                    && self.census.boundary.is_some_and(|boundary| boundary < source.times.end())
            };
            if old.iter().any(straddles) {
                return Err(format!(
                    "the OFFLINE half now has some of the times of REALTIME segments that have gone: {}. Run it again once the time boundary has passed them",
                    self.describe(&old)
                ));
            }
            return Err(format!(
                "new segments ({}) have the times of some that have gone, and may have their rows too: {}. Name those that were merged with --replaced, and pass --allow-overlap to keep the others. The whole list is {}",
                abridged(&names_of(&new)),
                self.describe(&old),
                names_of(&old).join(",")
            ));
        }
        let name_is_reused = |source: &&Source| !source.is_expired && self.census.find(&source.name).is_some();
        let reused: Vec<&Source> = gone.iter().copied().filter(name_is_reused).collect();
        if !reused.is_empty() && !allows_overlap {
            return Err(format!(
                "live segments have the names of exported ones, but other times: {}. Name those that were corrected with --replaced, and pass --allow-overlap to keep the others. The whole list is {}",
                self.describe(&reused),
                names_of(&reused).join(",")
            ));
        }
        let vouched_for = names_of(&[old, reused].concat());
        let kept = |source: &Source| {
            let is_expired = self.has_surely_left(source) || vouched_for.contains(&source.name.as_str());
            Source { is_expired, ..source.clone() }
        };
        Ok(gone.into_iter().map(kept).collect())
    }
}

/// Sorted, and each once.
fn names_of<'a>(sources: &[&'a Source]) -> Vec<&'a str> {
    let names: BTreeSet<&str> = sources.iter().map(|source| source.name.as_str()).collect();
    names.into_iter().collect()
}

fn abridged(names: &[&str]) -> String {
    match names.split_at_checked(3) {
        Some((first, others @ [_, ..])) => format!("{} and {} more", first.join(", "), others.len()),
        _ => names.join(", "),
    }
}
