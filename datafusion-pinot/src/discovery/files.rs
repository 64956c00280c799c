//! The tables in some locations, and the entries of a table's folders.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use pinot_segment::SegmentMetadata;

use super::layout::{self, Contents, Listing};
use super::names::{Half, RealtimeName, TableName};
use super::opener::Opener;
use super::place::{Entry, Place};
use super::segment::Segment;
use crate::PinotError;

/// Where some of a table's segments are.
#[derive(Debug, Clone)]
pub(super) struct TableFolder {
    /// It has a half if the folder holds only that one.
    pub(super) name: TableName,
    pub(super) entry: Entry,
    /// Whether `entry` is one segment, not a folder of them.
    pub(super) is_segment: bool,
}

/// What a table's folders hold, each item with its folder's half, if that has one.
#[derive(Default)]
pub(super) struct Listed {
    pub(super) entries: Vec<(Option<Half>, Entry)>,
    pub(super) upsert_files: Vec<(Option<Half>, Place)>,
    pub(super) tiered: Vec<(Option<Half>, String)>,
    pub(super) arriving: Vec<(Option<Half>, String)>,
    /// Segments whose new copy is unpacked, and whose old one seems to have been removed since.
    swapped: Vec<String>,
    /// The halves that have a folder of their own, even an empty one.
    pub(super) halves: Vec<Half>,
    /// Whether a folder's name says nothing of what it holds.
    pub(super) has_untyped_folder: bool,
    pub(super) has_just_changed: bool,
}

impl Listed {
    /// Whether a segment that is not among those `found` may be between two steps of a refresh or a reload. A server
    /// empties and removes the old copy before the new one is in its place.
    pub(super) fn may_lack_a_segment(&self, found: &[Arc<Segment>]) -> bool {
        let names: foldhash::HashSet<&str> = found.iter().map(|segment| segment.name.as_str()).collect();
        let is_emptied = |entry: &Entry| !names.contains(entry.name.as_str()) && entry.place.has_just_changed();
        self.entries.iter().any(|(_, entry)| entry.is_folder() && is_emptied(entry))
            || self.has_just_changed && self.arriving.iter().any(|(_, name)| !names.contains(name.as_str()))
    }

    /// Fails if the folders show that there is a segment besides those `found`.
    pub(super) fn refuse_gaps(&self, table: &TableName, found: &[Arc<Segment>]) -> Result<(), PinotError> {
        let names: foldhash::HashSet<&str> = found.iter().map(|segment| segment.name.as_str()).collect();
        let refuse = |reason: String| Err(PinotError::refused(&table.to_string(), reason));
        if let Some(name) = self.swapped.iter().find(|name| !names.contains(name.as_str())) {
            return refuse(format!("its segment {name} is being refreshed. Try again, or pass --as-stored"));
        }
        let read: foldhash::HashSet<&Place> =
            found.iter().filter_map(|segment| Some(&segment.entry()?.place)).collect();
        let is_unread = |entry: &Entry| !read.contains(&entry.place) && !names.contains(entry.name.as_str());
        match self.entries.iter().find(|(_, entry)| is_unread(entry) && entry.is_empty_folder()) {
            Some((_, entry)) => refuse(format!(
                "the segment folder {} is empty. Try again if a server is refreshing it. Otherwise restore it, remove \
                 it, or pass --as-stored",
                entry.place
            )),
            None => Ok(()),
        }
    }
}

/// Whether a server seems to be refreshing the segment `name` in the `table`'s folder, and not fetching a new one: it
/// removes an old copy, which changes that folder, only after it has unpacked the new one.
fn is_being_swapped(table: &Place, name: &str) -> bool {
    let Some(scratch) = table.as_local().map(|table| Place::Local(table.join("tmp"))) else { return false };
    let is_unpacked =
        |download: &Path| [download.join(name), download.join(name).join(name)].iter().any(SegmentMetadata::is_segment);
    scratch.list().unwrap_or_default().iter().any(|download| {
        download.name.starts_with(&format!("tmp-{name}-"))
            && download.place.as_local().is_some_and(is_unpacked)
            && download.place.modified() < table.modified()
    })
}

/// Folders, and when each last changed. While none changes, no segment has come or gone.
#[derive(Debug, Default)]
pub(super) struct Stamps {
    folders: Vec<(Place, Option<SystemTime>)>,
    /// File times are coarse, so a second change right after a recent one might leave the same time.
    is_recent: bool,
    /// Whether the segments were found while the folders were changing, once that is known.
    was_disturbed: Option<bool>,
}

impl Stamps {
    fn add(&mut self, folder: &Place) {
        let modified = folder.modified();
        self.is_recent |= modified.is_none_or(|time| time > SystemTime::now()) || folder.has_just_changed();
        self.folders.push((folder.clone(), modified));
    }

    /// Asks for another look, though no folder's time may show why.
    pub(super) fn disturb(&mut self) {
        self.was_disturbed = Some(true);
    }

    fn are_unchanged(&self) -> bool {
        self.folders.iter().all(|(folder, stamp)| folder.modified() == *stamp)
    }

    /// Marks the end of the search. What changes later is for the next query.
    pub(super) fn settle(&mut self) {
        self.was_disturbed = Some(self.were_disturbed());
    }

    pub(super) fn were_disturbed(&self) -> bool {
        self.was_disturbed.unwrap_or_else(|| !self.are_unchanged())
    }

    pub(super) fn are_current(&self) -> bool {
        !self.is_recent && self.are_unchanged()
    }
}

#[derive(Debug)]
pub(crate) struct Files {
    pub(crate) locations: Vec<Location>,
    pub(crate) opener: Arc<Opener>,
}

/// A path or a URL that the user gave.
#[derive(Debug)]
pub(crate) enum Location {
    Local(PathBuf),
    /// Found once, since that takes several requests. What lies below it is listed for each query.
    #[cfg(feature = "object-store")]
    Remote(Entry),
}

impl Location {
    fn entry(&self) -> Result<Entry, PinotError> {
        match self {
            Self::Local(path) => Place::locate(path),
            #[cfg(feature = "object-store")]
            Self::Remote(entry) => Ok(entry.clone()),
        }
    }
}

impl Files {
    pub(super) fn check(&self) -> Result<(), PinotError> {
        for location in &self.locations {
            location.entry()?;
            if self.needs_every_location() {
                self.contents(location)?;
            }
        }
        Ok(())
    }

    /// Whether a location that is empty, as the place of a missing mount is, would make the others pass for the whole.
    fn needs_every_location(&self) -> bool {
        self.locations.len() > 1
    }

    fn contents(&self, location: &Location) -> Result<Contents, PinotError> {
        let entry = location.entry()?;
        let contents = layout::contents(&entry)?;
        // Whatever cannot be listed will fail the queries of its own table.
        let is_empty =
            |table: &Entry| layout::list_table(&table.place).is_ok_and(|listing| listing.segments.is_empty());
        if self.needs_every_location()
            && let Contents::Tables { tables, .. } = &contents
            && tables.iter().all(is_empty)
        {
            let place = entry.place;
            return Err(PinotError::Invalid(format!("{place}: it holds no segment. Mount it, or leave it out")));
        }
        Ok(contents)
    }

    /// The folders of every table. `stamps` gets the folders that a new table would appear in.
    pub(super) fn tables(&self, stamps: &mut Stamps) -> Result<Vec<TableFolder>, PinotError> {
        let mut folders: Vec<TableFolder> = Vec::new();
        for location in &self.locations {
            let named = |entry: Entry| TableFolder { name: TableName::parse(&entry.name), entry, is_segment: false };
            match self.contents(location)? {
                Contents::Tables { tables, parents } => {
                    parents.iter().for_each(|parent| stamps.add(parent));
                    folders.extend(tables.into_iter().map(named));
                }
                Contents::Segments(folder) => {
                    let first = layout::list_table(&folder.place)?
                        .segments
                        .first()
                        .map(|first| self.table_of(first))
                        .transpose()?;
                    let folder = named(folder);
                    let recorded = first
                        .map(|name| name.with_half(None))
                        .filter(|name| !name.table.is_empty() && *name != folder.name);
                    // The folder goes by the name that its segments record, and by its own.
                    folders.extend(recorded.map(|name| TableFolder { name, ..folder.clone() }));
                    folders.push(folder);
                }
                Contents::Segment(entry) => {
                    let parent = entry
                        .place
                        .parent()
                        .map(|parent| TableName::parse(&parent.name))
                        .filter(|parent| parent.half.is_some());
                    let name = parent.map_or_else(|| self.table_of(&entry), Ok)?;
                    folders.push(TableFolder { name, entry, is_segment: true });
                }
            }
        }
        Ok(folders)
    }

    /// Every segment's folder or archive, live or not.
    pub(crate) fn all_entries(&self) -> Result<Vec<Entry>, PinotError> {
        let mut entries = Vec::new();
        for location in &self.locations {
            let folders = match self.contents(location)? {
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
        let of_entry =
            |entry: &Entry| if RealtimeName::parse(&entry.name).is_some() { Half::Realtime } else { Half::Offline };
        match folder.name.half {
            Some(half) => vec![half],
            None if folder.is_segment => vec![of_entry(&folder.entry)],
            None => layout::list_table(&folder.entry.place)
                .map_or(vec![Half::Offline], |listing| listing.segments.iter().map(of_entry).collect()),
        }
    }

    /// Lists the folders of `table`. On a first look, a segment that may be in mid-refresh counts as a disturbance.
    pub(super) fn list(
        table: &TableName,
        folders: &[TableFolder],
        stamps: &mut Stamps,
        is_first_look: bool,
    ) -> Result<Listed, PinotError> {
        let mut listed = Listed::default();
        for folder in folders.iter().filter(|folder| folder.name.is_same_table(table)) {
            let half = folder.name.half;
            if half.zip(table.half).is_some_and(|(own, asked)| own != asked) {
                continue;
            }
            stamps.add(&folder.entry.place);
            let listing = match folder.is_segment {
                true => Listing { segments: vec![folder.entry.clone()], ..Listing::default() },
                false => layout::list_table(&folder.entry.place)?,
            };
            if is_first_look
                && listing.arriving.iter().any(|name| !listing.segments.iter().any(|entry| entry.name == *name))
            {
                stamps.disturb();
            }
            if !folder.is_segment && folder.entry.place.has_just_changed() {
                listed.has_just_changed = true;
                // Its time may not show a second change, such as a segment that came back while it was listed.
                if !listing.has_segments_of(&layout::list_table(&folder.entry.place)?) {
                    stamps.disturb();
                }
            }
            let swapped = listing.arriving.iter().filter(|name| is_being_swapped(&folder.entry.place, name));
            listed.swapped.extend(swapped.cloned());
            listed.halves.extend(half);
            listed.has_untyped_folder |= half.is_none();
            listed.entries.extend(listing.segments.into_iter().map(|entry| (half, entry)));
            listed.upsert_files.extend(listing.upsert_file.map(|place| (half, place)));
            listed.tiered.extend(listing.tiered.into_iter().map(|name| (half, name)));
            listed.arriving.extend(listing.arriving.into_iter().map(|name| (half, name)));
        }
        Ok(listed)
    }
}
