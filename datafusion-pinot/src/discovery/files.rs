//! The segments that some locations hold for one table, with one copy of each.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::layout::{self, Contents, Listing};
use super::names::{Half, RealtimeName, TableName};
use super::place::{Entry, Place};
use super::segment::{Opener, Segment};
use crate::{PinotError, threads};

/// Where some of a table's segments are.
#[derive(Debug, Clone)]
pub(super) struct TableFolder {
    /// It has a half if the folder holds only that one.
    pub(super) name: TableName,
    pub(super) entry: Entry,
    /// Whether `entry` is one segment, not a folder of them.
    is_segment: bool,
}

/// A table's segments as files, before any rule about which of them are live.
#[derive(Default)]
pub(super) struct Found {
    pub(super) segments: Vec<(Half, Arc<Segment>)>,
    /// The halves that have a folder of their own, even an empty one.
    pub(super) halves: Vec<Half>,
    pub(super) upsert_file: Option<Place>,
    /// Segments that belong to the table but are in none of the folders.
    pub(super) missing: Vec<String>,
    /// Whether a folder's name says nothing of what it holds.
    pub(super) has_untyped_folder: bool,
}

/// Folders, and when each last changed. While none changes, no segment has come or gone.
#[derive(Debug, Default)]
pub(super) struct Stamps(Vec<(Place, Option<SystemTime>)>);

impl Stamps {
    fn add(&mut self, folder: &Place) {
        // File times are coarse, so a second change right after this one might leave the same time.
        let is_settled = |time: &SystemTime| time.elapsed().is_ok_and(|age| age > Duration::from_secs(1));
        self.0.push((folder.clone(), folder.modified().filter(is_settled)));
    }

    pub(super) fn are_current(&self) -> bool {
        self.0.iter().all(|(folder, stamp)| stamp.is_some() && folder.modified() == *stamp)
    }
}

#[derive(Debug)]
pub(super) struct Files {
    pub(super) locations: Vec<PathBuf>,
    pub(super) opener: Arc<Opener>,
}

impl Files {
    /// The folders of every table. `stamps` gets the folders that a new table would appear in.
    pub(super) fn tables(&self, stamps: &mut Stamps) -> Result<Vec<TableFolder>, PinotError> {
        let mut folders: Vec<TableFolder> = Vec::new();
        for location in &self.locations {
            let named = |entry: Entry| TableFolder { name: TableName::parse(&entry.name), entry, is_segment: false };
            match layout::contents(&Place::locate(location)?)? {
                Contents::Tables { tables, parents } => {
                    parents.iter().for_each(|parent| stamps.add(parent));
                    folders.extend(tables.into_iter().map(named));
                }
                Contents::Segments(folder) => {
                    let first = layout::list_table(&folder.place)?.segments.first().map(|first| self.table_of(first)).transpose()?;
                    let folder = named(folder);
                    let recorded = first.map(|name| name.with_half(None)).filter(|name| !name.table.is_empty() && *name != folder.name);
                    // The folder goes by the name that its segments record, and by its own.
                    folders.extend(recorded.map(|name| TableFolder { name, ..folder.clone() }));
                    folders.push(folder);
                }
                Contents::Segment(entry) => {
                    let parent = entry.place.parent().map(|parent| TableName::parse(&parent.name)).filter(|parent| parent.half.is_some());
                    let name = parent.map_or_else(|| self.table_of(&entry), Ok)?;
                    folders.push(TableFolder { name, entry, is_segment: true });
                }
            }
        }
        Ok(folders)
    }

    pub(super) fn all_entries(&self) -> Result<Vec<Entry>, PinotError> {
        let mut entries = Vec::new();
        for location in &self.locations {
            let folders = match layout::contents(&Place::locate(location)?)? {
                Contents::Tables { tables, .. } => tables,
                Contents::Segments(folder) => vec![folder],
                Contents::Segment(entry) => {
                    entries.push(entry);
                    continue;
                }
            };
            for folder in folders {
                entries.extend(layout::list_table(&folder.place)?.segments);
            }
        }
        Ok(entries)
    }

    fn table_of(&self, segment: &Entry) -> Result<TableName, PinotError> {
        let segment = Segment::load(segment, &self.opener)?;
        Ok(TableName::parse(segment.metadata().map_or("", |metadata| &metadata.table_name)))
    }

    /// The halves that a folder holds, going by names alone.
    pub(super) fn halves(folder: &TableFolder) -> Vec<Half> {
        let of_entry = |entry: &Entry| if RealtimeName::parse(&entry.name).is_some() { Half::Realtime } else { Half::Offline };
        match folder.name.half {
            Some(half) => vec![half],
            None if folder.is_segment => vec![of_entry(&folder.entry)],
            None => layout::list_table(&folder.entry.place).map_or(vec![Half::Offline], |listing| listing.segments.iter().map(of_entry).collect()),
        }
    }

    /// Lists `folders`, and reads the metadata of the entries that `wanted` accepts and `known` lacks.
    pub(super) fn find(&self, folders: &[TableFolder], known: &[Arc<Segment>], wanted: impl Fn(&Entry) -> bool, stamps: &mut Stamps) -> Result<Found, PinotError> {
        let (mut found, mut entries, mut elsewhere) = (Found::default(), Vec::new(), Vec::new());
        for folder in folders {
            stamps.add(&folder.entry.place);
            let listing = match folder.is_segment {
                true => Listing { segments: vec![folder.entry.clone()], ..Listing::default() },
                false => layout::list_table(&folder.entry.place)?,
            };
            found.halves.extend(folder.name.half);
            found.has_untyped_folder |= folder.name.half.is_none();
            found.upsert_file = found.upsert_file.or(listing.upsert_file);
            elsewhere.extend(listing.tiered);
            // A refresh deletes the old copy before it moves the new one in.
            elsewhere.extend(listing.arriving.into_iter().filter(|name| known.iter().any(|segment| segment.name == *name)));
            entries.extend(listing.segments.into_iter().filter(&wanted).map(|entry| (folder.name.half, entry)));
        }

        let known: foldhash::HashMap<&Place, &Arc<Segment>> = known.iter().map(|segment| (&segment.entry.place, segment)).collect();
        // Starting a thread takes as long as reading the metadata of a few segments, and less than unpacking one.
        let threads = if entries.iter().all(|(_, entry)| entry.is_folder()) { threads::cores().min(entries.len() / 8) } else { threads::cores().max(8) };
        let segments = threads::try_map(&entries, threads, |(half, entry)| {
            let segment = match known.get(&entry.place).filter(|segment| segment.is_current(entry)) {
                Some(segment) => Arc::clone(segment),
                None if entry.is_folder() && entry.place.as_local().is_some_and(is_empty_folder) => return Ok(None),
                None => Arc::new(Segment::load(entry, &self.opener)?),
            };
            Ok(Some((half.unwrap_or_else(|| half_of(&segment)), segment)))
        })?;
        found.segments = segments.into_iter().flatten().collect();
        found.missing = elsewhere.into_iter().filter(|name| !found.segments.iter().any(|(_, segment)| segment.name == *name)).collect();
        Ok(found)
    }
}

fn is_empty_folder(folder: &std::path::Path) -> bool {
    !pinot_segment::SegmentMetadata::is_segment(folder) && std::fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none())
}

/// A deep store keeps both halves of a table in one folder.
fn half_of(segment: &Segment) -> Half {
    let is_realtime = segment.metadata().is_some_and(|metadata| metadata.is_from_stream || TableName::parse(&metadata.table_name).half == Some(Half::Realtime));
    if is_realtime || RealtimeName::parse(&segment.name).is_some() { Half::Realtime } else { Half::Offline }
}

impl Found {
    /// One copy of each segment of `half`, sorted by name, or the reason why copies cannot be told apart.
    pub(super) fn one_copy_of_each(&self, half: Half) -> Result<Vec<Arc<Segment>>, String> {
        let mut chosen: BTreeMap<&str, &Arc<Segment>> = BTreeMap::new();
        for (_, segment) in self.segments.iter().filter(|(found, _)| *found == half) {
            let first = chosen.entry(&segment.name).or_insert(segment);
            let [left, right] = [&**first, segment].map(|copy| copy.metadata().and_then(|metadata| metadata.creation));
            let is_same_data = left.zip(right).is_some_and(|(left, right)| left.crc == right.crc || (left.data_crc.is_some() && left.data_crc == right.data_crc));
            // Each replica of a stream builds the same rows into files of its own.
            let is_same_commit = RealtimeName::parse(&segment.name).is_some_and(|name| name.sequence.is_some()) && first.total_docs == segment.total_docs;
            if !Arc::ptr_eq(first, segment) && first.entry.place != segment.entry.place && !is_same_data && !is_same_commit {
                return Err(format!("{} and {} are different versions of the segment {}", first.entry.place, segment.entry.place, segment.name));
            }
            // A server's copy needs no unpacking, and has the indexes and columns that were added since.
            if segment.entry.is_folder() && !first.entry.is_folder() {
                *first = segment;
            }
        }
        Ok(chosen.into_values().cloned().collect())
    }
}
