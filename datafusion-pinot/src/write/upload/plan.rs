//! What to send under which names, given what earlier tries have left in the table and its lineage.

use std::collections::{BTreeMap, BTreeSet};

use pinot_client::{LineageEntry, LineageState};
use pinot_segment::values_digest;

use super::doubling::{may_have_been_replaced, would_bring_back, would_double_rows};
use super::records::remembered;
use super::rivals::how_to_revert;
use super::source::{Source, stem};
use super::target::Target;
use super::{Replace, Request};
use crate::PinotError;
use crate::config::LiveSegment;
use crate::write::change::{Change, Outline};
use crate::write::repeats::{is_inserted_name, values_of};

/// One segment on its way.
pub(super) struct Parcel<'a> {
    pub(super) source: &'a Source,
    pub(super) name: String,
    /// What it records as replaced, each with the number of parcels that do.
    pub(super) replaces: BTreeMap<String, usize>,
    /// The replaced segments that it lists in ZooKeeper.
    pub(super) remembers: Vec<u32>,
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
            side.push(self.outline(live));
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
        change.objections.extend(would_bring_back(self.target, &change));
        if old.is_empty() {
            change.objections.extend(may_have_been_replaced(
                self.target,
                self.request,
                &missing,
                &present,
                &change.kept,
            ));
        }
        change.objections.extend(would_double_rows(self.target, &change));
        let abandoned = self.abandoned_entries(&old)?;
        Ok(Plan { parcels: self.parcels(&missing, &change), change, present, abandoned })
    }

    fn outline(&self, live: &LiveSegment) -> Outline {
        let outline = Outline::new(&live.name, live.total_docs.unwrap_or(0).into(), live.time_range);
        outline.with_inputs(&self.target.origins[&live.name].inputs)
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
                    created.is_some() && self.target.origins[&live.name].creation_millis == created
                };
                let live_stems: BTreeSet<String> = self.target.live.iter().map(|live| stem(&live.name)).collect();
                let is_gone = |name: &String| {
                    let stem = stem(name);
                    self.target.live_named(name).is_none()
                        && (!live_stems.contains(&stem) || self.sources.contains_key(&stem))
                };
                named.iter().all(|name| is_gone(name) && self.target.has_replaced(name))
                    && all(&|live, source| source.is_copied_in(live) || is_same_build(live, source))
            }
            Replace::All => {
                self.target.live.len() == self.sources.len() && all(&|live, source| source.is_copied_in(live))
            }
            _ => false,
        }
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
        let (replaced, others): (Vec<_>, Vec<_>) = named.iter().partition(|name| self.target.has_replaced(name));
        for name in others.into_iter().chain(replaced) {
            let live = self.target.live_named(name).ok_or_else(|| {
                let hint =
                    self.target.live_copy(name).map(|copy| format!(", but has {}", copy.name)).unwrap_or_default();
                format!("it has no live OFFLINE segment {name} to replace{hint}")
            })?;
            let read_crc = self.request.statement.as_ref().and_then(|statement| statement.read_crcs.get(name));
            if read_crc.zip(live.crc).is_some_and(|(read, now)| *read != now) {
                return Err(format!("its segment {name} was refreshed while the statement ran. Run it again"));
            }
            old.insert(live.name.as_str());
        }
        Ok(old)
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
            let is_in_the_way = own > 0
                || self.request.replaces_all() && self.is_same_statement(entry)
                || entry.segments_from.iter().any(|name| old.contains(name.as_str()));
            if !is_in_the_way {
                continue;
            }
            if entry.segments_to.is_empty() || own < entry.segments_to.len() && !self.is_same_statement(entry) {
                let advice = how_to_revert(&self.target.name, id);
                return Err(format!("the unfinished replacement {id} has some of the same segments. {advice}"));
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
            let name = source.free_name(|name| in_lineage.contains(name) || self.target.live_named(name).is_some());
            replaces.iter().for_each(|old| *shares.entry(old).or_default() += 1);
            parcels.push((source, name, replaces));
        }
        let counted = |names: BTreeSet<&str>| names.into_iter().map(|old| (old.to_owned(), shares[old])).collect();
        parcels
            .into_iter()
            .zip(remembered(change, &self.target.origins))
            .map(|((source, name, replaces), remembers)| Parcel {
                source,
                name,
                replaces: counted(replaces),
                remembers,
            })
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
