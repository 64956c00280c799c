//! Recognises Pinot's folders: which tables a location holds, and which entries of a table's folder are segments.

use std::io::Read;

use pinot_segment::{SegmentMetadata, UNCOMMITTED_FILE};

use super::names::{RealtimeName, TableName};
use super::place::{Entry, Place};
use crate::PinotError;

const QUICKSTART_SERVER: &str = "PinotServerDataDir";
const BACKUP_SUFFIX: &str = ".segment.bak";

/// Folders in a server's table folder that can hold whole segments which are not live.
const SERVER_SCRATCH: [&str; 4] = ["tmp", "_tmp", "consumers", "lost+found"];

/// Folders that a controller keeps in `<host>_<port>/`, beside the tables.
const CONTROLLER_SCRATCH: [&str; 3] = ["fileUploadTemp", "untarredFileTemp", "fileDownloadTemp"];

/// What a location holds.
pub(super) enum Contents {
    /// Folders named after tables, and the folders that were listed to find them.
    Tables { tables: Vec<Entry>, parents: Vec<Place> },
    /// The segments of one table, in a folder whose name says nothing.
    Segments(Entry),
    /// A segment's folder or archive.
    Segment(Entry),
}

fn is_typed(entry: &Entry) -> bool {
    entry.is_folder() && TableName::parse(&entry.name).half.is_some() && !is_segment_folder(entry)
}

fn is_segment_folder(entry: &Entry) -> bool {
    entry.is_folder() && entry.place.as_local().is_some_and(SegmentMetadata::is_segment)
}

fn is_quickstart_server(entry: &Entry) -> bool {
    entry.is_folder() && entry.name.strip_prefix(QUICKSTART_SERVER).is_some_and(|number| number.parse::<u32>().is_ok())
}

pub(super) fn contents(location: &Entry) -> Result<Contents, PinotError> {
    if !location.is_folder() || is_segment_folder(location) {
        let parent = location.place.parent().filter(|_| location.name == "v3");
        return Ok(Contents::Segment(parent.unwrap_or_else(|| location.clone())));
    }
    // A QuickStart spreads each table over several servers, so one of their folders stands for all.
    let root =
        Some(location).filter(|location| is_quickstart_server(location)).and_then(|server| server.place.parent());
    let root = root.as_ref().unwrap_or(location);
    let children = root.place.list()?;
    if children.iter().any(is_quickstart_server) {
        let mut parents: Vec<Place> =
            children.into_iter().filter(is_quickstart_server).map(|server| server.place).collect();
        let tables = parents
            .iter()
            .map(Place::list)
            .collect::<Result<Vec<_>, _>>()?
            .into_iter()
            .flatten()
            .filter(is_typed)
            .collect();
        parents.push(root.place.clone());
        return Ok(Contents::Tables { tables, parents });
    }
    if let Some(quickstart) = children.iter().find(|child| child.is_folder() && child.name == "quickstart")
        && quickstart.place.list()?.iter().any(is_quickstart_server)
    {
        return contents(quickstart);
    }
    let parents = vec![root.place.clone()];
    if children.iter().any(is_typed) {
        return Ok(Contents::Tables { tables: children.into_iter().filter(is_typed).collect(), parents });
    }
    if is_typed(location) {
        return Ok(Contents::Tables { tables: vec![location.clone()], parents });
    }
    // A deep store can have a stray file beside its tables.
    let has_folders = children.iter().any(Entry::is_folder);
    if children.iter().any(|child| {
        is_segment_folder(child)
            || (!child.is_folder() && is_archive(child) && (!has_folders || looks_like_archive(child)))
    }) {
        return Ok(Contents::Segments(location.clone()));
    }
    let mut tables = Vec::new();
    for child in children.into_iter().filter(|child| child.is_folder() && !child.name.starts_with('.')) {
        let could_be_scratch = child.name.rsplit_once('_').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        let is_scratch = could_be_scratch
            && child.place.list()?.iter().any(|entry| CONTROLLER_SCRATCH.contains(&entry.name.as_str()));
        if !is_scratch
            && !CONTROLLER_SCRATCH.contains(&child.name.as_str())
            && !["Deleted_Segments", "lost+found"].contains(&child.name.as_str())
        {
            tables.push(child);
        }
    }
    Ok(Contents::Tables { tables, parents })
}

/// The entries of a table's folder that matter.
#[derive(Default)]
pub(super) struct Listing {
    pub(super) segments: Vec<Entry>,
    /// A file that only a table with upserts has.
    pub(super) upsert_file: Option<Place>,
    /// Segments that a note says have moved to another tier's folder.
    pub(super) tiered: Vec<String>,
    /// Segments that a server is downloading, to add them or to refresh them.
    pub(super) arriving: Vec<String>,
}

impl Listing {
    pub(super) fn has_segments_of(&self, other: &Self) -> bool {
        self.segments.iter().map(|entry| &entry.place).eq(other.segments.iter().map(|entry| &entry.place))
    }
}

/// A folder's entries, without the segments that a writer has moved in and has not committed.
fn committed_entries(folder: &Place) -> Result<Vec<Entry>, PinotError> {
    let mut looks_left = 5;
    loop {
        let mut entries = folder.list()?;
        let Some(marker) = entries.iter().find(|entry| entry.name == UNCOMMITTED_FILE) else { return Ok(entries) };
        let read = |contents| std::io::read_to_string(contents).map_err(PinotError::io(marker.place.to_string()));
        match Place::read(marker).and_then(read) {
            Ok(text) => {
                let uncommitted: foldhash::HashSet<&str> = text.lines().collect();
                entries.retain(|entry| !uncommitted.contains(entry.name.as_str()));
                return Ok(entries);
            }
            Err(error) if looks_left == 0 => return Err(error),
            // The writer has just finished, and this listing may have only some of its segments.
            Err(_) => looks_left -= 1,
        }
    }
}

pub(super) fn list_table(folder: &Place) -> Result<Listing, PinotError> {
    let mut listing = Listing::default();
    let entries = committed_entries(folder)?;
    let has = |name: &str| entries.binary_search_by(|entry| entry.name.as_str().cmp(name)).is_ok();
    for entry in entries.iter().filter(|entry| !entry.name.starts_with('.')) {
        let name = entry.name.as_str();
        if !entry.is_folder() {
            match name.strip_suffix(".tier") {
                Some(segment) => listing.tiered.push(segment.to_owned()),
                None if name.starts_with("ttl.watermark.") && !name.ends_with(".dedup") => {
                    listing.upsert_file = Some(entry.place.clone())
                }
                None if is_archive(entry) => listing.segments.push(entry.clone()),
                None => {}
            }
        } else if let Some(segment) = name.strip_suffix(BACKUP_SUFFIX) {
            // During a reload the backup is whole, while the copy under the live name is being changed.
            listing.segments.push(Entry { name: segment.to_owned(), ..entry.clone() });
        } else if SERVER_SCRATCH.contains(&name) && !is_segment_folder(entry) {
            let downloads = if name == "tmp" { entry.place.list().unwrap_or_default() } else { Vec::new() };
            listing.arriving.extend(
                downloads
                    .iter()
                    .filter_map(|download| without_uuid(download.name.strip_prefix("tmp-")?).map(str::to_owned)),
            );
        } else if !name.ends_with(".segment.tmp") && !has(&format!("{name}{BACKUP_SUFFIX}")) {
            listing.segments.push(entry.clone());
        }
    }
    Ok(listing)
}

/// `name` without a trailing separator and UUID.
fn without_uuid(name: &str) -> Option<&str> {
    let (stem, uuid) = name.split_at_checked(name.len().checked_sub(37)?)?;
    uuid.get(1..)?.split('-').map(str::len).eq([8, 4, 4, 4, 12]).then_some(stem)
}

/// Whether a file in a table's folder is taken for a segment. One that then fails to open is an error, not skipped.
fn is_archive(file: &Entry) -> bool {
    let name = file.name.as_str();
    let is_unfinished = without_uuid(name).is_some_and(|stem| stem.ends_with(".tmp"))
        || name.strip_suffix(".tar.compressed").is_some_and(|stem| RealtimeName::parse(stem).is_some());
    let is_bookkeeping = [".", "segment-stats.ser", "ttl.watermark."].iter().any(|prefix| name.starts_with(prefix));
    if is_unfinished || is_bookkeeping || name.ends_with(".metadata.tar.gz") || name.ends_with("_$folder$") {
        return false;
    }
    // Deep-store names have no extension, but may have dots. A note or a config left beside them has one.
    let extension = name
        .rsplit_once('.')
        .map(|(_, extension)| extension)
        .filter(|extension| extension.chars().all(|c| c.is_ascii_alphabetic()));
    match extension {
        // Batch jobs leave markers such as `_SUCCESS`.
        None if name.starts_with('_') => looks_like_archive(file),
        None | Some("gz" | "tgz" | "zst" | "tar" | "compressed") => true,
        Some(_) => looks_like_archive(file),
    }
}

fn looks_like_archive(file: &Entry) -> bool {
    let mut head = Vec::new();
    // A file that cannot be read might be one, and opening it will say why not.
    !Place::read(file).is_ok_and(|contents| contents.take(4).read_to_end(&mut head).is_ok())
        || pinot_segment::is_archive(&head)
}
