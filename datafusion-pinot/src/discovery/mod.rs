//! From locations to snapshots.
//!
//! | File | Job |
//! |---|---|
//! | `place`, `layout` | List folders, and recognise what Pinot keeps in them |
//! | `files` | Finds a table's segments, with one copy of each |
//! | `doubts` | Refuses what files alone cannot settle |
//! | `segment` | Opens segments, and bounds how many stay open |

mod doubts;
mod files;
mod layout;
mod names;
mod place;
mod segment;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use files::{Files, Found, Stamps};
pub(crate) use names::{DEFAULT_DATABASE, Half, TableName};
pub(crate) use segment::{Opener, Segment};

use crate::PinotError;
use crate::options::Options;
use crate::snapshot::{Snapshot, TableSegment};

/// Finds tables, and keeps the latest snapshot of each for as long as nothing changes.
#[derive(Debug)]
pub(crate) struct Discovery {
    files: Files,
    options: Arc<Options>,
    /// By the name that was asked for.
    latest: Mutex<foldhash::HashMap<TableName, Arc<Latest>>>,
}

#[derive(Debug)]
struct Latest {
    snapshot: Arc<Snapshot>,
    /// Every segment that was found, live or not.
    found: Vec<Arc<Segment>>,
    stamps: Stamps,
    /// A change inside a segment's folder leaves no stamp, so each segment is looked at again from time to time.
    trusted_until: Instant,
}

impl Discovery {
    pub(crate) fn new(locations: Vec<PathBuf>, opener: Opener, options: Options) -> Result<Self, PinotError> {
        locations.iter().try_for_each(|location| place::Place::locate(location).map(drop))?;
        Ok(Self { files: Files { locations, opener: Arc::new(opener) }, options: Arc::new(options), latest: Mutex::default() })
    }

    /// The name of each table, or of each half where a table has two.
    pub(crate) fn table_names(&self) -> Result<Vec<TableName>, PinotError> {
        let mut tables: BTreeMap<TableName, BTreeSet<Half>> = BTreeMap::new();
        for folder in self.files.tables(&mut Stamps::default())? {
            tables.entry(folder.name.with_half(None)).or_default().extend(Files::halves(&folder));
        }
        let names = tables.into_iter().flat_map(|(name, halves)| match halves.len() {
            1 => vec![name],
            _ => halves.into_iter().map(|half| name.with_half(Some(half))).collect(),
        });
        Ok(names.collect())
    }

    /// The name of the one table that the locations hold.
    pub(crate) fn only_table(&self) -> Result<TableName, PinotError> {
        let mut folders = self.files.tables(&mut Stamps::default())?;
        folders.dedup_by(|next, first| next.entry.place == first.entry.place || next.name.is_same_table(&first.name));
        match folders.as_slice() {
            [only] => Ok(only.name.with_half(None)),
            several => Err(PinotError::Invalid(format!("expected one table in {:?}, but found {}", self.files.locations, several.len()))),
        }
    }

    /// Every segment's folder or archive, and how to open them.
    pub(crate) fn all_entries(&self) -> Result<(Vec<place::Entry>, &Opener), PinotError> {
        Ok((self.files.all_entries()?, &self.files.opener))
    }

    fn latest(&self, name: &TableName) -> Option<Arc<Latest>> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner).get(name).cloned()
    }

    /// The table's snapshot, if a glance shows that it still holds. This never blocks for long.
    pub(crate) fn snapshot_if_current(&self, name: &TableName) -> Option<Arc<Snapshot>> {
        self.latest(name).filter(|latest| Instant::now() < latest.trusted_until && latest.stamps.are_current()).map(|latest| Arc::clone(&latest.snapshot))
    }

    /// The table as it is now, or `None` if there is none by that name in any case.
    pub(crate) fn snapshot(&self, name: &TableName) -> Result<Option<Arc<Snapshot>>, PinotError> {
        if let Some(snapshot) = self.snapshot_if_current(name) {
            return Ok(Some(snapshot));
        }
        let (previous, started) = (self.latest(name), Instant::now());
        let mut stamps = Stamps::default();
        let mut folders = self.files.tables(&mut stamps)?;
        let Some(table) = name.resolve(folders.iter().map(|folder| &folder.name))? else { return Ok(None) };
        folders.retain(|folder| folder.name.is_same_table(&table) && (table.half.is_none() || folder.name.half.is_none_or(|half| Some(half) == table.half)));
        let known = previous.as_ref().map_or(&[][..], |previous| &previous.found);
        let found = self.files.find(&folders, known, |_| true, &mut stamps)?;
        let Some(live) = self.live_segments(&table, &found)? else { return Ok(None) };

        let is_unchanged = |previous: &&Arc<Latest>| previous.snapshot.segments.iter().map(|part| Arc::as_ptr(&part.segment)).eq(live.iter().map(Arc::as_ptr));
        let snapshot = match previous.as_ref().filter(is_unchanged) {
            Some(previous) => Arc::clone(&previous.snapshot),
            None => Arc::new(Snapshot::new(&table.to_string(), live.into_iter().map(|segment| TableSegment::new(segment, None)).collect(), &self.options)?),
        };
        let found: Vec<_> = found.segments.into_iter().map(|(_, segment)| segment).collect();
        // An archive can be overwritten in place, and listing it again costs little beside opening it.
        let trusted_for = if found.iter().all(|segment| segment.entry.is_folder()) { (20 * started.elapsed()).clamp(Duration::from_secs(1), Duration::from_secs(10)) } else { Duration::ZERO };
        let latest = Latest { snapshot: Arc::clone(&snapshot), found, stamps, trusted_until: Instant::now() + trusted_for };
        self.latest.lock().unwrap_or_else(PoisonError::into_inner).insert(name.clone(), Arc::new(latest));
        Ok(Some(snapshot))
    }

    fn live_segments(&self, table: &TableName, found: &Found) -> Result<Option<Vec<Arc<Segment>>>, PinotError> {
        let refuse = |reason: String| PinotError::refused(&table.to_string(), reason);
        let halves: BTreeSet<Half> = found.segments.iter().map(|(half, _)| *half).chain(found.halves.iter().copied()).filter(|half| table.half.is_none_or(|asked| asked == *half)).collect();
        if halves.is_empty() {
            return Ok(None);
        }
        let copies = halves.iter().map(|&half| found.one_copy_of_each(half));
        let segments = copies.collect::<Result<Vec<_>, _>>().map_err(|reason| refuse(format!("{reason}. --controller knows which is live")))?.concat();
        if self.options.as_stored {
            return Ok(Some(segments));
        }
        if halves.len() == 2 {
            return Err(refuse(format!("its OFFLINE and REALTIME halves overlap. Query {0}_OFFLINE or {0}_REALTIME, or pass --config or --controller", table.table)));
        }
        if let Some(missing) = found.missing.first() {
            return Err(refuse(format!("its segment {missing} is on another tier or is being replaced. Add that folder with --also, or pass --as-stored")));
        }
        let upsert_snapshot = segments.iter().find(|segment| segment.metadata().is_some_and(|metadata| metadata.has_upsert_snapshot()));
        if let Some(place) = upsert_snapshot.map(|segment| &segment.entry.place).or(found.upsert_file.as_ref()) {
            return Err(refuse(format!("it has upserts, as {place} shows. Pass its schema and table config with --config, or --as-stored for every version of each row")));
        }
        if halves.contains(&Half::Realtime) && !self.options.append_only {
            return Err(refuse("the files of a REALTIME table cannot show whether it has upserts. Pass --config, or --append-only if it has none, or --as-stored".into()));
        }
        let doubt = doubts::sign_of_replacement(&segments).or_else(|| doubts::mixed_tables(&segments).filter(|_| found.has_untyped_folder));
        doubt.map_or(Ok(Some(segments)), |doubt| Err(refuse(format!("{doubt}. Pass --controller to learn which segments are live, or --as-stored to read them all"))))
    }
}
