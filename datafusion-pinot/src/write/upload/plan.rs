//! What to send under which names, given what earlier tries have left in the table and its lineage.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use pinot_client::{LineageEntry, LineageState};
use pinot_segment::values_digest;

use super::source::{Source, stem};
use super::target::Target;
use super::{Replace, Request};
use crate::PinotError;
use crate::config::LiveSegment;
use crate::write::change::{Change, Outline};
use crate::write::repeats::{is_inserted_name, other_build, values_of};

/// One segment on its way.
pub(super) struct Parcel<'a> {
    pub(super) source: &'a Source,
    pub(super) name: String,
    /// What it records as replaced, each with the number of parcels that do.
    pub(super) replaces: BTreeMap<String, usize>,
}

pub(super) struct Plan<'a> {
    pub(super) change: Change,
    pub(super) parcels: Vec<Parcel<'a>>,
    /// The names of the sources that are live already, and are not sent again.
    pub(super) present: Vec<String>,
    /// The ids of the lineage entries that killed tries at this same write have left unfinished.
    pub(super) abandoned: Vec<String>,
}

/// A live segment, and the source whose stem it has.
type Namesake<'a> = (&'a LiveSegment, &'a Source);

struct Planner<'a> {
    request: &'a Request,
    target: &'a Target,
    /// By their stems.
    sources: BTreeMap<String, &'a Source>,
    namesakes: Vec<Namesake<'a>>,
}

fn outline(segment: &LiveSegment) -> Outline {
    Outline::new(&segment.name, segment.total_docs.unwrap_or(0).into(), segment.time_range)
}

/// One directory can hold several imports, but `import` lets no two of them have the same rows.
fn by_directory<'a>(sources: impl Iterator<Item = &'a Source>) -> BTreeMap<&'a Path, Vec<Outline>> {
    let mut directories: BTreeMap<&Path, Vec<Outline>> = BTreeMap::new();
    for source in sources {
        directories.entry(source.folder.parent().unwrap_or(&source.folder)).or_default().push(source.outline());
    }
    directories
}

pub(super) fn plan<'a>(
    request: &'a Request,
    sources: &'a [Source],
    target: &'a Target,
) -> Result<Plan<'a>, PinotError> {
    let mut by_stem = BTreeMap::new();
    for source in sources {
        if let Some(first) = by_stem.insert(source.stem(), source) {
            let (first, second) = (first.folder.display(), source.folder.display());
            return Err(PinotError::Invalid(format!("{first} and {second} hold the same segment: name only one")));
        }
    }
    let namesakes = target.live.iter().filter_map(|live| Some((live, *by_stem.get(&stem(&live.name))?))).collect();
    Planner { request, target, sources: by_stem, namesakes }
        .plan()
        .map_err(|why| PinotError::refused(&target.name, why))
}

impl<'a> Planner<'a> {
    fn plan(&self) -> Result<Plan<'a>, String> {
        let mut change = Change::default();
        let (old, present) =
            if self.has_been_done() { (BTreeSet::new(), self.namesakes.clone()) } else { self.old_and_present()? };
        for live in &self.target.live {
            let side = if old.contains(live.name.as_str()) { &mut change.old } else { &mut change.kept };
            side.push(outline(live));
        }
        let present_stems: BTreeSet<String> = present.iter().map(|(_, source)| source.stem()).collect();
        let missing = self.sources.iter().filter(|(stem, _)| !present_stems.contains(*stem));
        let missing: Vec<&Source> = missing.map(|(_, source)| *source).collect();
        change.new = missing.iter().map(|source| source.outline()).collect();

        let present: Vec<String> = present.iter().map(|(live, _)| live.name.clone()).collect();
        if !present.is_empty() {
            change.notices.push(format!(
                "the table already has {} of the {} segments",
                present_stems.len(),
                self.sources.len()
            ));
        }
        if old.is_empty() {
            self.guard_against_return(&present, &mut change);
        }
        let repeats =
            self.repeated_in_sources(&missing).or_else(|| self.repeated_in_table(&missing, &present, &change));
        change.objections.extend(repeats);
        let abandoned = self.abandoned_entries(&old)?;
        Ok(Plan { parcels: self.parcels(&missing, &change), change, present, abandoned })
    }

    /// Whether this is a repeat of a replacement that succeeded.
    fn has_been_done(&self) -> bool {
        let covers_sources =
            self.namesakes.iter().map(|(_, source)| source.stem()).collect::<BTreeSet<_>>().len() == self.sources.len();
        let all = |holds: &dyn Fn(&LiveSegment, &Source) -> bool| {
            covers_sources && self.namesakes.iter().all(|(live, source)| holds(live, source))
        };
        match &self.request.replace {
            Replace::Segments(named) if !named.is_empty() => {
                // The record of what it replaced has changed a segment's checksum, but not its creation time.
                let is_same_build = |live: &LiveSegment, source: &Source| {
                    let created = source.metadata.creation.map(|creation| creation.time_millis);
                    created.is_some() && self.target.creation_times.get(&live.name).copied() == created
                };
                named.iter().all(|name| self.live(name).is_none() && self.target.replaced.contains(name))
                    && all(&|live, source| source.is_copied_in(live) || is_same_build(live, source))
            }
            Replace::All => {
                self.target.live.len() == self.sources.len() && all(&|live, source| source.is_copied_in(live))
            }
            _ => false,
        }
    }

    fn live(&self, name: &str) -> Option<&'a LiveSegment> {
        let live = &self.target.live;
        live.binary_search_by(|segment| segment.name.as_str().cmp(name)).ok().map(|at| &live[at])
    }

    /// The names of the segments that go, and the copies of sources that stay.
    fn old_and_present(&self) -> Result<(BTreeSet<&'a str>, Vec<Namesake<'a>>), String> {
        let mut old = self.named_segments()?;
        let is_replacement = !old.is_empty();
        let mut present = Vec::new();
        for &(live, source) in &self.namesakes {
            if old.contains(live.name.as_str()) {
                continue;
            }
            if !source.is_copied_in(live) {
                let (name, folder) = (&live.name, source.folder.display());
                return Err(format!(
                    "it already has the segment {name}, which differs from {folder}. --replace {name} swaps them"
                ));
            }
            // Pinot needs a replacement to have new segments, so one sends them all and swaps out the copies too.
            if is_replacement {
                old.insert(&live.name);
            } else {
                present.push((live, source));
            }
        }
        Ok((old, present))
    }

    fn named_segments(&self) -> Result<BTreeSet<&'a str>, String> {
        let named = match &self.request.replace {
            Replace::Nothing => return Ok(BTreeSet::new()),
            Replace::All => return Ok(self.target.live.iter().map(|live| live.name.as_str()).collect()),
            Replace::Segments(named) => named,
        };
        let mut old = BTreeSet::new();
        // A name that was never there is the one to report.
        let (replaced, others): (Vec<_>, Vec<_>) = named.iter().partition(|name| self.target.replaced.contains(*name));
        for name in others.into_iter().chain(replaced) {
            let live = self.live(name).ok_or_else(|| format!("it has no live OFFLINE segment {name} to replace"))?;
            let read_crc = self.request.statement.as_ref().and_then(|statement| statement.read_crcs.get(name));
            if read_crc.zip(live.crc).is_some_and(|(read, now)| *read != now) {
                return Err(format!("its segment {name} was refreshed while the statement ran. Run it again"));
            }
            old.insert(live.name.as_str());
        }
        Ok(old)
    }

    /// A source that is not live may have been sent before, and replaced or merged since.
    fn guard_against_return(&self, present: &[String], change: &mut Change) {
        let replaced: BTreeSet<String> = self.target.replaced.iter().map(|name| stem(name)).collect();
        let present: BTreeSet<&String> = present.iter().collect();
        for new in &change.new {
            if replaced.contains(&stem(&new.name)) {
                change
                    .objections
                    .push(format!("the segment {} has been replaced, so its rows could be doubled", new.name));
                return;
            }
            let could_have_its_rows =
                |kept: &&Outline| !present.contains(&kept.name) && (new.times.is_none() || kept.overlaps(new));
            if !present.is_empty()
                && let Some(kept) = change.kept.iter().find(could_have_its_rows)
            {
                change.objections.push(format!(
                    "some of these segments were uploaded before. If {} was too, {} may have replaced it, and its rows would be doubled",
                    new.name, kept.name
                ));
                return;
            }
        }
    }

    /// An objection, if a directory with segments to send has the same rows as another.
    fn repeated_in_sources(&self, missing: &[&'a Source]) -> Option<String> {
        let all = by_directory(self.sources.values().copied());
        by_directory(missing.iter().copied()).into_keys().find_map(|directory| {
            let others = all.iter().filter(|(other, _)| **other != directory).flat_map(|(_, segments)| segments);
            let twin = other_build(&self.target.name, &all[directory], others)?;
            Some(format!("{twin} has rows of {}, which would be doubled: name only one", directory.display()))
        })
    }

    /// An objection, if the segments to send, or those of one directory, have the same rows as an import in the table.
    fn repeated_in_table(&self, missing: &[&'a Source], present: &[String], change: &Change) -> Option<String> {
        let present: BTreeSet<&String> = present.iter().collect();
        let directories = by_directory(missing.iter().copied());
        // The sources that are live already may be part of that import, or have nothing to do with it.
        let repeated_by = |new| {
            let foreign = change.kept.iter().filter(|kept| !present.contains(&kept.name));
            let table = &self.target.name;
            other_build(table, new, change.kept.iter()).or_else(|| other_build(table, new, foreign))
        };
        let earlier = repeated_by(&change.new).or_else(|| directories.values().find_map(|new| repeated_by(new)))?;
        Some(format!(
            "{earlier} has some of these rows already, which would be doubled. --replace swaps out a live segment"
        ))
    }

    /// Whether `entry` is another run of this `INSERT`. Each gives its segments other names, and can order its rows otherwise.
    fn is_same_statement(&self, entry: &LineageEntry) -> bool {
        let own = || values_of(self.sources.values().map(|source| &source.metadata.name));
        self.request.statement.is_some()
            && entry.segments_to.iter().all(|name| is_inserted_name(&self.target.name, name))
            && values_of(&entry.segments_to).is_some_and(|values| Some(values) == own())
    }

    /// Any other unfinished entry that is in the way may belong to a job that still runs, so that is an error.
    fn abandoned_entries(&self, old: &BTreeSet<&str>) -> Result<Vec<String>, String> {
        let mut abandoned = Vec::new();
        for (id, entry) in self.target.lineage.iter().filter(|(_, entry)| entry.state == LineageState::InProgress) {
            let own = entry.segments_to.iter().filter(|name| self.sources.contains_key(&stem(name))).count();
            let is_in_the_way = own > 0 || entry.segments_from.iter().any(|name| old.contains(name.as_str()));
            if !is_in_the_way {
                continue;
            }
            if entry.segments_to.is_empty() || own < entry.segments_to.len() && !self.is_same_statement(entry) {
                return Err(format!(
                    "the unfinished replacement {id} has some of the same segments. If its job has ended, revert it: POST /segments/{}/revertReplaceSegments?type=OFFLINE&segmentLineageEntryId={id}&forceRevert=true",
                    self.target.name
                ));
            }
            abandoned.push(id.clone());
        }
        Ok(abandoned)
    }

    fn parcels(&self, sources: &[&'a Source], change: &Change) -> Vec<Parcel<'a>> {
        let in_lineage: BTreeSet<&str> =
            self.target.lineage.values().flat_map(LineageEntry::names).map(String::as_str).collect();
        // A full list in each segment would grow with the square of their number, so each names those of its own days.
        let mut for_all = self.leftovers(&change.old);
        let unmatched = change.old.iter().filter(|old| !change.new.iter().any(|new| new.shares_a_day(old)));
        for_all.extend(unmatched.map(|old| old.name.as_str()));
        // A run of the same `INSERT INTO` may still be going, so it is not reverted.
        let unfinished = self.target.lineage.values().filter(|entry| entry.state != LineageState::Completed);
        let other_runs = unfinished.filter(|entry| self.is_same_statement(entry));
        for_all.extend(other_runs.flat_map(LineageEntry::hidden).map(String::as_str));
        let mut earlier_tries: BTreeMap<String, Vec<&str>> = BTreeMap::new();
        for name in self.target.lineage.values().flat_map(LineageEntry::hidden) {
            earlier_tries.entry(stem(name)).or_default().push(name);
        }

        let (mut parcels, mut shares) = (Vec::new(), BTreeMap::<&str, usize>::new());
        for (&source, new) in sources.iter().zip(&change.new) {
            let mut replaces = for_all.clone();
            replaces.extend(change.old.iter().filter(|old| old.shares_a_day(new)).map(|old| old.name.as_str()));
            replaces.extend(earlier_tries.get(&source.stem()).into_iter().flatten());
            let name = source.free_name(|name| in_lineage.contains(name) || self.live(name).is_some());
            replaces.iter().for_each(|old| *shares.entry(old).or_default() += 1);
            parcels.push((source, name, replaces));
        }
        let counted = |names: BTreeSet<&str>| names.into_iter().map(|old| (old.to_owned(), shares[old])).collect();
        parcels
            .into_iter()
            .map(|(source, name, replaces)| Parcel { source, name, replaces: counted(replaces) })
            .collect()
    }

    /// Hidden segments with other versions of the rows of `old`. Their files can outlast those of `old`.
    fn leftovers(&self, old: &[Outline]) -> BTreeSet<&'a str> {
        // The runs of one `INSERT` have only their values in common.
        let identity = |name: &str| match values_digest(name).filter(|_| is_inserted_name(&self.target.name, name)) {
            Some(values) => values.to_string(),
            None => name.to_owned(),
        };
        let mut related: BTreeSet<String> = old.iter().map(|old| identity(&old.name)).collect();
        let mut leftovers: BTreeSet<&str> = BTreeSet::new();
        loop {
            let count = leftovers.len();
            for entry in self.target.lineage.values() {
                if entry.names().any(|name| related.contains(&identity(name))) {
                    leftovers.extend(entry.hidden().iter().map(String::as_str));
                    related.extend(entry.hidden().iter().map(|name| identity(name)));
                }
            }
            if leftovers.len() == count {
                return leftovers;
            }
        }
    }
}
