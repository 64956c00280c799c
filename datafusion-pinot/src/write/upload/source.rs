//! The segments to send, and how to know one of them in a cluster.
//!
//! A name that a failed try has left in the lineage cannot be used again: Pinot would hide the segment and then delete
//! it. So a later try sends it as `<name>_<checksum>r<number>`.

use std::path::{Path, PathBuf};

use pinot_segment::{SegmentMetadata, undated_name};

use crate::PinotError;
use crate::config::LiveSegment;
use crate::discovery::{Discovery, Half, TableName};
use crate::write::change::Outline;
use crate::write::repeats::split_name;

pub(super) struct Source {
    pub(super) folder: PathBuf,
    pub(super) metadata: SegmentMetadata,
}

/// What the names of all tries at one segment have in common, whichever release made them.
pub(super) fn stem(name: &str) -> String {
    let (first_name, _) = split_name(name);
    undated_name(first_name).unwrap_or_else(|| first_name.to_owned())
}

impl Source {
    pub(super) fn read(folder: &Path) -> Result<Self, PinotError> {
        Ok(Self { folder: folder.to_owned(), metadata: SegmentMetadata::read(folder)? })
    }

    pub(super) fn stem(&self) -> String {
        stem(&self.metadata.name)
    }

    pub(super) fn crc(&self) -> Option<i64> {
        self.metadata.creation.map(|creation| creation.crc)
    }

    pub(super) fn outline(&self) -> Outline {
        Outline::of_stored(&self.metadata)
    }

    /// Its own name if that is free. The numbers go up in order, so that Pinot refuses the second of two runs at once.
    pub(super) fn free_name(&self, is_taken: impl Fn(&str) -> bool) -> String {
        let (first_name, _) = split_name(&self.metadata.name);
        let mut name = self.metadata.name.clone();
        let mut number = 1;
        while is_taken(&name) {
            number += 1;
            name = format!("{first_name}_{:08x}r{number}", self.crc().unwrap_or(0) as u32);
        }
        name
    }

    /// Whether `live`, which has the same stem, has the same rows by a digest or a checksum.
    pub(super) fn is_copied_in(&self, live: &LiveSegment) -> bool {
        let (first_name, first_crc) = split_name(&live.name);
        let has_digest = undated_name(first_name).is_some();
        let has_same_crc = self.crc().is_some() && [live.crc, first_crc].contains(&self.crc());
        (has_digest || has_same_crc) && live.total_docs.is_none_or(|docs| docs == self.metadata.total_docs)
    }
}

/// The folders that `query` would read for `table`, if it had no controller.
pub(super) fn find_folders(discovery: &Discovery, table: &TableName) -> Result<Vec<PathBuf>, PinotError> {
    let segments_of = |half| match discovery.stored_segments(table, half) {
        Err(PinotError::Refused { table, reason }) => Err(PinotError::Invalid(format!(
            "a query of these files of {table} would be refused, and so is their upload: {reason}. Of those flags, an upload takes only --append-only and --as-stored for its files"
        ))),
        found => found,
    };
    let mut segments = segments_of(Half::Offline)?;
    // The halves of a hybrid table overlap, so the REALTIME one goes only where it is all that was named.
    if segments.is_empty() {
        segments = segments_of(Half::Realtime)?;
    }
    if segments.is_empty() {
        return Err(PinotError::Invalid(format!("no segment of the table {:?} was found", table.table)));
    }
    let mut folders = Vec::new();
    for segment in segments {
        let not_a_folder =
            || PinotError::Invalid(format!("{}: only a segment's local folder can be uploaded", segment.location()));
        folders.push(segment.local_folder().ok_or_else(not_a_folder)?.to_owned());
    }
    Ok(folders)
}
