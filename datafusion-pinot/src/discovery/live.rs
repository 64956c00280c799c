//! Which segments are live: those that a controller lists, or else those that the files hold, doubts permitting.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::doubts;
use super::files::Listed;
use super::names::{Half, RealtimeName, TableName};
use super::opener::{Opener, Origin};
use super::place::Entry;
use super::segment::{ConsumingSegment, Segment};
use crate::config::{LiveSegment, TableFacts};
use crate::options::Options;
use crate::{PinotError, threads};

pub(super) type Halves = Vec<(Half, Vec<Arc<Segment>>)>;

/// What is known of a table beyond its files.
#[derive(Default)]
pub(crate) struct ClusterTable {
    pub(crate) facts: TableFacts,
    pub(crate) consuming: Vec<ConsumingSegment>,
    #[cfg(feature = "controller")]
    pub(crate) downloads: BTreeMap<(Half, String), crate::remote::ClusterSegment>,
}

pub(super) struct Search<'a> {
    pub(super) table: &'a TableName,
    pub(super) listed: Listed,
    pub(super) has_locations: bool,
    /// The segments of the last snapshot, which are kept if nothing about them has changed.
    pub(super) known: &'a [Arc<Segment>],
    pub(super) opener: &'a Arc<Opener>,
    pub(super) options: &'a Options,
}

impl Search<'_> {
    fn refuse(&self, reason: impl Into<String>) -> PinotError {
        PinotError::refused(&self.table.to_string(), reason)
    }

    fn is_asked(&self, half: Half) -> bool {
        self.table.half.is_none_or(|asked| asked == half)
    }

    /// Starting a thread takes as long as reading the metadata of a few segments, and less than fetching one.
    fn threads(&self) -> usize {
        match self.listed.entries.iter().all(|(_, entry)| entry.is_folder()) {
            true => threads::cores().min(self.listed.entries.len() / 8),
            false => threads::cores().max(8),
        }
    }

    /// The segments that a controller, or its snapshot, lists.
    pub(super) fn of_cluster(&self, cluster: ClusterTable) -> Result<(Halves, TableFacts), PinotError> {
        let mut by_name: foldhash::HashMap<String, Vec<&(Option<Half>, Entry)>> = foldhash::HashMap::default();
        for found in &self.listed.entries {
            found.1.segment_names().into_iter().for_each(|name| by_name.entry(name).or_default().push(found));
        }
        let known: foldhash::HashMap<&str, &Arc<Segment>> =
            self.known.iter().map(|segment| (segment.name.as_str(), segment)).collect();
        let time_format = cluster.facts.time_format().ok().map(|(_, format)| format);
        let find = |half: Half, record: &LiveSegment| {
            let copies = by_name
                .get(&record.name)
                .into_iter()
                .flatten()
                .filter(|(found, _)| found.is_none_or(|found| found == half));
            let mut entries: Vec<&Entry> = copies.map(|(_, entry)| entry).collect();
            entries.sort_by_key(|entry| (!entry.is_folder(), entry.place.as_local().is_none()));
            let is_current = |segment: &&&Arc<Segment>| {
                segment.record.as_ref() == Some(record) && segment.is_current_among(&entries)
            };
            if let Some(segment) = known.get(record.name.as_str()).filter(is_current) {
                return Ok(Arc::clone(segment));
            }
            let origins = entries.iter().map(|&entry| Origin::File(entry.clone()));
            #[cfg(feature = "controller")]
            let origins =
                origins.chain(cluster.downloads.get(&(half, record.name.clone())).cloned().map(Origin::Cluster));
            let mut segment =
                Segment::live(record, origins.collect(), self.opener).map_err(|reason| self.refuse(reason))?;
            segment.time_bounds =
                time_format.as_ref().zip(record.time_range).and_then(|(format, range)| format.bounds(range));
            segment.is_missing_locally =
                self.has_locations && segment.entry().is_none() && segment.metadata().is_none();
            Ok(Arc::new(segment))
        };
        let mut halves = Halves::new();
        for (&half, records) in cluster.facts.segments.iter().flatten().filter(|(half, _)| self.is_asked(**half)) {
            halves.push((half, threads::try_map(records, self.threads(), |record| find(half, record))?));
        }
        if let Some((Half::Realtime, segments)) = halves.last_mut() {
            let consuming = cluster.consuming.into_iter().filter(|consuming| consuming.rows > 0);
            segments.extend(consuming.map(|consuming| Arc::new(Segment::of_consuming(consuming, self.opener))));
        }
        Ok((halves, cluster.facts))
    }

    /// The segments that the files hold.
    pub(super) fn of_files(&self, facts: &TableFacts) -> Result<Halves, PinotError> {
        let known: foldhash::HashMap<_, _> =
            self.known.iter().filter_map(|segment| Some((&segment.entry()?.place, segment))).collect();
        // A stream's name settles the half without unpacking anything.
        let by_name =
            |half: Option<Half>, entry: &Entry| half.or(RealtimeName::parse(&entry.name).map(|_| Half::Realtime));
        let entries: Vec<_> = self.listed.entries.iter().map(|(half, entry)| (by_name(*half, entry), entry)).collect();
        let entries: Vec<_> =
            entries.into_iter().filter(|(half, _)| half.is_none_or(|half| self.is_asked(half))).collect();
        let named = self
            .listed
            .halves
            .iter()
            .copied()
            .chain(entries.iter().filter_map(|(half, _)| *half))
            .chain(facts.configs.keys().copied());
        let mut halves: BTreeSet<Half> = named.filter(|half| self.is_asked(*half)).collect();
        self.check_halves(&halves, facts)?;

        let found = threads::try_map(&entries, self.threads(), |(half, entry)| {
            let segment = match known.get(&entry.place).filter(|segment| segment.is_current(entry)) {
                Some(segment) => Arc::clone(segment),
                None if entry.is_empty_folder() => return Ok(None),
                None => Arc::new(Segment::load(entry, self.opener)?),
            };
            Ok(Some((half.unwrap_or_else(|| half_of(&segment, facts)), segment)))
        })?;
        let found: Vec<_> = found.into_iter().flatten().filter(|(half, _)| self.is_asked(*half)).collect();
        halves.extend(found.iter().map(|(half, _)| *half));
        self.check_halves(&halves, facts)?;

        let of_half = |half: Half| {
            let segments =
                one_copy_of_each(found.iter().filter(|(found, _)| *found == half).map(|(_, segment)| segment));
            let segments =
                segments.map_err(|reason| self.refuse(format!("{reason}. --controller knows which is live")))?;
            self.check_segments(half, &segments, facts)?;
            Ok((half, segments))
        };
        halves.into_iter().map(of_half).collect()
    }

    fn check_halves(&self, halves: &BTreeSet<Half>, facts: &TableFacts) -> Result<(), PinotError> {
        if self.options.as_stored {
            return Ok(());
        }
        if halves.len() == 2 && facts.configs.len() < 2 {
            let table = &self.table.table;
            return Err(self.refuse(format!("its OFFLINE and REALTIME halves overlap. Query {table}_OFFLINE or {table}_REALTIME, or pass both table configs and the schema with --config")));
        }
        if halves.contains(&Half::Realtime) && !self.options.append_only && !facts.configs.contains_key(&Half::Realtime)
        {
            return Err(self.refuse("the files of a REALTIME table cannot show whether it has upserts. Pass --config, or --append-only if it has none, or --as-stored"));
        }
        Ok(())
    }

    fn check_segments(&self, half: Half, segments: &[Arc<Segment>], facts: &TableFacts) -> Result<(), PinotError> {
        if self.options.as_stored {
            return Ok(());
        }
        // A refresh deletes the old copy before it moves the new one in.
        let was_here = |name: &String| {
            self.known.iter().any(|segment| segment.name == *name)
                || self.listed.entries.iter().any(|(_, entry)| entry.name == *name)
        };
        let refreshed = self.listed.arriving.iter().filter(|(_, name)| was_here(name));
        let mut elsewhere =
            self.listed.tiered.iter().chain(refreshed).filter(|(found, _)| found.is_none_or(|found| found == half));
        if let Some((_, name)) = elsewhere.find(|(_, name)| !segments.iter().any(|segment| segment.name == *name)) {
            return Err(self.refuse(format!("its segment {name} is on another tier or is being refreshed. Add that folder with --also, or pass --as-stored")));
        }
        let snapshot =
            segments.iter().find(|segment| segment.metadata().is_some_and(|metadata| metadata.has_upsert_snapshot()));
        let watermark = self.listed.upsert_files.iter().find(|(found, _)| found.is_none_or(|found| found == half));
        let sign = snapshot.map(|segment| segment.location()).or(watermark.map(|(_, place)| place.to_string()));
        if let Some(sign) = sign.filter(|_| facts.configs.get(&half).is_none_or(|config| config.upserts().is_none())) {
            return Err(self.refuse(format!("it has upserts, as {sign} shows. Pass its schema and a table config with upserts with --config, or --as-stored for every version of each row")));
        }
        let is_vouched_for = !self.listed.has_untyped_folder || !facts.configs.is_empty();
        match doubts::sign_of_replacement(segments)
            .or_else(|| doubts::mixed_tables(segments).filter(|_| !is_vouched_for))
        {
            Some(doubt) => Err(self.refuse(format!(
                "{doubt}. Pass --controller to learn which segments are live, or --as-stored to read them all"
            ))),
            None => Ok(()),
        }
    }
}

/// A deep store keeps both halves of a table in one folder.
fn half_of(segment: &Segment, facts: &TableFacts) -> Half {
    let metadata = segment.metadata();
    if metadata.is_some_and(|metadata| metadata.is_from_stream) || RealtimeName::parse(&segment.name).is_some() {
        return Half::Realtime;
    }
    // An upsert table is backfilled by uploads to its REALTIME half, under any name.
    let takes_uploads = !facts.configs.contains_key(&Half::Offline)
        && facts.configs.get(&Half::Realtime).is_some_and(|config| config.upserts().is_some());
    let recorded = metadata.and_then(|metadata| TableName::parse(&metadata.table_name).half);
    recorded.unwrap_or(if takes_uploads { Half::Realtime } else { Half::Offline })
}

/// One copy of each segment, sorted by name, or the reason why copies cannot be told apart.
fn one_copy_of_each<'a>(copies: impl Iterator<Item = &'a Arc<Segment>>) -> Result<Vec<Arc<Segment>>, String> {
    let mut chosen: BTreeMap<&str, &Arc<Segment>> = BTreeMap::new();
    for segment in copies {
        let first = chosen.entry(&segment.name).or_insert(segment);
        let [left, right] = [&**first, segment].map(|copy| copy.metadata().and_then(|metadata| metadata.creation));
        let is_same_data = left.zip(right).is_some_and(|(left, right)| {
            left.crc == right.crc || (left.data_crc.is_some() && left.data_crc == right.data_crc)
        });
        // Each replica of a stream builds the same rows into files of its own.
        let is_same_commit = RealtimeName::parse(&segment.name).is_some_and(|name| name.sequence.is_some())
            && first.total_docs == segment.total_docs;
        if !Arc::ptr_eq(first, segment) && !is_same_data && !is_same_commit && first.location() != segment.location() {
            return Err(format!(
                "{} and {} are different versions of the segment {}",
                first.location(),
                segment.location(),
                segment.name
            ));
        }
        // A server's copy needs no unpacking, and has the indexes and columns that were added since.
        if segment.is_folder() && !first.is_folder() {
            *first = segment;
        }
    }
    Ok(chosen.into_values().cloned().collect())
}
