//! From locations, configs and a controller to snapshots.
//!
//! | File | Job |
//! |---|---|
//! | `place`, `layout`, `files` | List folders, and recognise what Pinot keeps in them |
//! | `live` | Decides which segments make up a table |
//! | `doubts` | Finds the signs that files alone would mislead |
//! | `stored` | Tells a writer what the locations alone hold |
//! | `survey` | Says what became of each copy that was found |
//! | `segment`, `opener`, `open_set` | Open segments, and bound how many stay open |
//! | `descriptor` | Tells another machine where a segment is |

#[cfg(feature = "distributed")]
mod descriptor;
mod doubts;
mod files;
mod layout;
mod live;
mod names;
mod open_set;
mod opener;
mod place;
mod segment;
mod stored;
mod survey;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

#[cfg(feature = "distributed")]
pub(crate) use descriptor::Finder;
pub(crate) use files::{Files, Location};
use files::{Stamps, TableFolder};
pub(crate) use live::ClusterTable;
use live::Search;
pub(crate) use names::{DEFAULT_DATABASE, Half, RealtimeName, TableName};
pub(crate) use opener::Opener;
pub(crate) use place::Place;
#[cfg(feature = "object-store")]
pub(crate) use place::{Entry, Version};
#[cfg(feature = "controller")]
pub(crate) use segment::ConsumingSegment;
pub(crate) use segment::{ConsumingColumn, Segment};
pub(crate) use survey::Found;

use crate::config::{Configs, TableFacts};
use crate::options::Options;
use crate::snapshot::{Snapshot, TableSegment};
use crate::{PinotError, semantics};

/// The pauses before looking again at folders that a server was changing.
const RETRY_PAUSES: [Duration; 4] =
    [Duration::from_millis(20), Duration::from_millis(60), Duration::from_millis(200), Duration::from_millis(600)];

/// Finds tables, and keeps the latest snapshot of each for as long as nothing changes.
#[derive(Debug)]
pub(crate) struct Discovery {
    pub(crate) files: Files,
    pub(crate) configs: Configs,
    #[cfg_attr(not(any(feature = "controller", feature = "object-store")), allow(dead_code))]
    pub(crate) network: crate::builder::Network,
    pub(crate) options: Arc<Options>,
    /// By the name that was asked for.
    pub(crate) latest: Mutex<foldhash::HashMap<TableName, Arc<Latest>>>,
}

#[derive(Debug)]
pub(crate) struct Latest {
    pub(crate) snapshot: Arc<Snapshot>,
    /// What the snapshot was made from.
    pub(crate) halves: live::Halves,
    pub(crate) facts: TableFacts,
    stamps: Stamps,
    /// A change inside a segment's folder leaves no stamp, so each segment is looked at again from time to time.
    trusted_until: Instant,
}

fn all_segments(halves: &live::Halves) -> Vec<Arc<Segment>> {
    halves.iter().flat_map(|(_, segments)| segments).cloned().collect()
}

impl Discovery {
    /// Fails early on a location that does not exist, and on configs that would silently apply to nothing.
    pub(crate) fn check(&self) -> Result<(), PinotError> {
        self.files.check()?;
        if self.configs.tables.is_empty() || self.saved_tables().next().is_some() {
            return Ok(());
        }
        let folders = self.files.tables(&mut Stamps::default())?;
        let is_found = |name: &TableName| {
            folders.iter().any(|folder| matches!(folder.name.resolve([name].into_iter()), Ok(Some(_))))
        };
        // Whole configs of other tables do no harm, but a stray schema or table config is probably misnamed.
        let is_any_found = self.configs.tables.keys().any(is_found);
        let is_whole = |facts: &TableFacts| facts.schema.is_some() && !facts.configs.is_empty();
        match self.configs.tables.iter().find(|(name, facts)| !(is_found(name) || is_any_found && is_whole(facts))) {
            Some((name, _)) => Err(PinotError::Invalid(format!(
                "the configs describe the table {name}, which is in none of the locations"
            ))),
            None => Ok(()),
        }
    }

    /// The tables that a controller lists, if there is one to ask.
    fn cluster_tables(&self) -> Result<Option<Vec<TableName>>, PinotError> {
        #[cfg(feature = "controller")]
        if let Some(cluster) = &self.network.cluster {
            return cluster.table_names().map(Some);
        }
        Ok(None)
    }

    fn cluster_table(&self, table: &TableName, folders: &[TableFolder]) -> Result<ClusterTable, PinotError> {
        #[cfg(feature = "controller")]
        if let Some(cluster) = &self.network.cluster {
            return cluster.table(table, !self.options.committed_only && !self.options.as_stored);
        }
        // One folder can go by two names, and its configs hold for both.
        let own = folders.iter().filter(|folder| folder.name.is_same_table(table));
        let aliases = own.flat_map(|own| folders.iter().filter(|other| other.entry.place == own.entry.place));
        let facts = [table].into_iter().chain(aliases.map(|alias| &alias.name)).find_map(|name| self.configs.of(name));
        #[cfg(feature = "controller")]
        if self.network.broker.is_some()
            && !self.options.committed_only
            && folders
                .iter()
                .any(|folder| folder.name.is_same_table(table) && Files::halves(folder).contains(&Half::Realtime))
        {
            let reason =
                "--broker needs --controller, which knows the consuming segments. Pass that, or --committed-only";
            return Err(PinotError::refused(&table.to_string(), reason));
        }
        Ok(ClusterTable { facts: facts.cloned().unwrap_or_default(), ..ClusterTable::default() })
    }

    /// The tables whose segments a snapshot file lists.
    fn saved_tables(&self) -> impl Iterator<Item = &TableName> {
        self.configs.tables.iter().filter(|(_, facts)| facts.segments.is_some()).map(|(name, _)| name)
    }

    /// The name of each table, or of each half where nothing says how to join the two.
    pub(crate) fn table_names(&self) -> Result<Vec<TableName>, PinotError> {
        if let Some(tables) = self.cluster_tables()? {
            return Ok(tables);
        }
        let mut tables: BTreeMap<TableName, BTreeSet<Half>> = BTreeMap::new();
        for folder in self.files.tables(&mut Stamps::default())? {
            tables.entry(folder.name.with_half(None)).or_default().extend(Files::halves(&folder));
        }
        let names = tables.into_iter().flat_map(|(name, halves)| match halves.len() {
            2 if self.configs.of(&name).is_some_and(|facts| facts.configs.len() == 2) => vec![name],
            1 => vec![name],
            _ => halves.into_iter().map(|half| name.with_half(Some(half))).collect(),
        });
        Ok(names.collect())
    }

    /// The name of the one table that the sources hold.
    pub(crate) fn only_table(&self) -> Result<TableName, PinotError> {
        let mut folders = self.files.tables(&mut Stamps::default())?;
        folders.dedup_by(|next, first| next.entry.place == first.entry.place || next.name.is_same_table(&first.name));
        let names = match folders.is_empty() {
            true => self.cluster_tables()?.unwrap_or_default(),
            false => folders.iter().map(|folder| folder.name.with_half(None)).collect(),
        };
        <[TableName; 1]>::try_from(names).map(|[only]| only).map_err(|names| {
            PinotError::Invalid(format!("expected one table, but the location holds {}: name one", names.len()))
        })
    }

    #[cfg(feature = "controller")]
    pub(crate) fn is_realtime(&self, name: &TableName) -> bool {
        name.half != Some(Half::Offline)
            && self.latest(name).is_some_and(|latest| latest.facts.configs.contains_key(&Half::Realtime))
    }

    /// The one local folder of the table's OFFLINE segments, if files alone say which are live.
    pub(crate) fn offline_folder(&self, name: &TableName) -> Result<Option<std::path::PathBuf>, PinotError> {
        let folders = self.files.tables(&mut Stamps::default())?;
        let Some(table) = name.resolve(folders.iter().map(|folder| &folder.name))? else { return Ok(None) };
        let mut own =
            folders.iter().filter(|folder| folder.name == table.with_half(Some(Half::Offline)) && !folder.is_segment);
        let is_listed = self.configs.of(&table).is_some_and(|facts| facts.segments.is_some());
        Ok(own
            .next()
            .filter(|_| own.next().is_none() && !is_listed)
            .and_then(|folder| Some(folder.entry.place.as_local()?.to_owned())))
    }

    /// Makes the next query of each table look at its segments again.
    pub(crate) fn forget(&self) {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }

    fn latest(&self, name: &TableName) -> Option<Arc<Latest>> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner).get(name).cloned()
    }

    /// The table's snapshot, if a glance shows that it still holds. This never blocks for long.
    pub(crate) fn snapshot_if_current(&self, name: &TableName) -> Option<Arc<Snapshot>> {
        self.latest_if_current(name).map(|latest| Arc::clone(&latest.snapshot))
    }

    fn latest_if_current(&self, name: &TableName) -> Option<Arc<Latest>> {
        self.latest(name).filter(|latest| Instant::now() < latest.trusted_until && latest.stamps.are_current())
    }

    /// The table as it is now, or `None` if there is none by that name in any case.
    pub(crate) fn snapshot(&self, name: &TableName) -> Result<Option<Arc<Snapshot>>, PinotError> {
        Ok(self.find(name)?.map(|latest| Arc::clone(&latest.snapshot)))
    }

    /// The same, with what it was made from.
    pub(crate) fn find(&self, name: &TableName) -> Result<Option<Arc<Latest>>, PinotError> {
        if let Some(latest) = self.latest_if_current(name) {
            return Ok(Some(latest));
        }
        let mut pauses = RETRY_PAUSES.into_iter();
        loop {
            let mut stamps = Stamps::default();
            let found = self.look(name, &mut stamps, pauses.len());
            // A listing of a folder that is changing can miss a segment altogether.
            match (stamps.were_disturbed(), pauses.next()) {
                (true, Some(pause)) => std::thread::sleep(pause),
                (true, None) => {
                    return Err(PinotError::refused(
                        &name.to_string(),
                        "its folders kept changing while they were listed. Try again",
                    ));
                }
                (false, _) => {
                    let Some(latest) = found? else { return Ok(None) };
                    let latest = Arc::new(Latest { stamps, ..latest });
                    self.latest
                        .lock()
                        .unwrap_or_else(PoisonError::into_inner)
                        .insert(name.clone(), Arc::clone(&latest));
                    return Ok(Some(latest));
                }
            }
        }
    }

    fn look(&self, name: &TableName, stamps: &mut Stamps, looks_left: usize) -> Result<Option<Latest>, PinotError> {
        let (previous, started) = (self.latest(name), Instant::now());
        let (folders, listed_tables) = (self.files.tables(stamps)?, self.cluster_tables()?);
        let table = match &listed_tables {
            Some(tables) => name.resolve(tables.iter())?,
            None => name.resolve(folders.iter().map(|folder| &folder.name).chain(self.saved_tables()))?,
        };
        let Some(table) = table else { return Ok(None) };
        // The controller goes first, since a server has a segment only after the controller lists it.
        let cluster = self.cluster_table(&table, &folders)?;
        let listed = Files::list(&table, &folders, stamps, looks_left == RETRY_PAUSES.len())?;
        let known = &previous.as_ref().map(|previous| all_segments(&previous.halves)).unwrap_or_default();
        let has_locations = !self.files.locations.is_empty();
        let search =
            Search { table: &table, listed, has_locations, known, opener: &self.files.opener, options: &self.options };
        let is_listed = cluster.facts.segments.is_some() && !(self.options.as_stored && has_locations);
        let (halves, facts) = match is_listed {
            true => search.of_cluster(cluster)?,
            false => (search.of_files(&cluster.facts)?, cluster.facts),
        };
        stamps.settle();
        if halves.is_empty() {
            return Ok(None);
        }

        let live = all_segments(&halves);
        // A segment that stays away for every look is a new one on its way, unless it has left a gap.
        if !is_listed && looks_left > 0 && search.listed.may_lack_a_segment(&live) {
            stamps.disturb();
        }
        if !is_listed && !self.options.as_stored {
            search.listed.refuse_gaps(&table, &live)?;
        }
        // An archive can be overwritten in place, and a cluster changes with no sign here.
        let is_watched = listed_tables.is_none() && live.iter().all(|segment| segment.is_folder());
        let trusted_for = if is_watched {
            (20 * started.elapsed()).clamp(Duration::from_secs(1), Duration::from_secs(10))
        } else {
            Duration::ZERO
        };
        let is_unchanged = |previous: &Arc<Latest>| {
            previous.facts == facts && known.iter().map(Arc::as_ptr).eq(live.iter().map(Arc::as_ptr))
        };
        let snapshot = match previous.filter(is_unchanged) {
            Some(previous) => Arc::clone(&previous.snapshot),
            None => Arc::new(self.assemble(&table.to_string(), halves.clone(), &facts)?),
        };
        Ok(Some(Latest {
            snapshot,
            halves,
            facts,
            stamps: Stamps::default(),
            trusted_until: Instant::now() + trusted_for,
        }))
    }

    fn assemble(&self, table: &str, halves: live::Halves, facts: &TableFacts) -> Result<Snapshot, PinotError> {
        let segments = match self.options.as_stored {
            true => halves
                .into_iter()
                .flat_map(|(_, segments)| segments)
                .map(|segment| TableSegment::new(segment, None))
                .collect(),
            false => semantics::visible_rows(table, halves, facts, &self.options)?,
        };
        Snapshot::new(table, segments, facts, &self.options)
    }
}
