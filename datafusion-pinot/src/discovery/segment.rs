//! A segment that has been found: what is known of it, and where its rows can be had.

use std::ops::RangeInclusive;
use std::sync::Arc;

use pinot_segment::{SegmentMetadata, SegmentReader};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::open_set::{self, SegmentId};
use super::opener::{Opener, Origin};
use super::place::Entry;
use crate::PinotError;
use crate::config::LiveSegment;
use crate::threads::unblock;

/// The rows of a consuming segment, as the broker sent them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ConsumingSegment {
    pub(crate) name: String,
    pub(crate) rows: u32,
    pub(crate) created: Option<i64>,
    pub(crate) columns: Vec<ConsumingColumn>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ConsumingColumn {
    pub(crate) name: String,
    /// Null rows have their placeholder.
    pub(crate) values: Vec<Box<RawValue>>,
    pub(crate) null_docs: Vec<u32>,
}

#[derive(Debug)]
pub(crate) struct Segment {
    pub(crate) name: String,
    pub(crate) total_docs: u32,
    /// The places that may hold it, in the order in which they are tried.
    pub(super) origins: Vec<Origin>,
    /// The controller's record, which a copy must match.
    pub(super) record: Option<LiveSegment>,
    /// What the record's time range means for the time column's values.
    pub(crate) time_bounds: Option<RangeInclusive<i64>>,
    /// Whether it was looked for in a location, and is not there.
    pub(crate) is_missing_locally: bool,
    metadata: Option<Arc<SegmentMetadata>>,
    pub(super) consuming: Option<ConsumingSegment>,
    opener: Arc<Opener>,
    id: SegmentId,
}

impl LiveSegment {
    /// Whether a copy is this version of the segment. A server's own changes leave both checksums as they were.
    pub(super) fn matches(&self, metadata: &SegmentMetadata) -> bool {
        let is_same_build = metadata.creation.is_some_and(|built| {
            Some(built.crc) == self.crc || (self.data_crc.is_some() && built.data_crc == self.data_crc)
        });
        (is_same_build || self.crc.is_none()) && self.total_docs.is_none_or(|docs| docs == metadata.total_docs)
    }
}

impl Segment {
    fn new(name: &str, total_docs: u32, origins: Vec<Origin>, opener: &Arc<Opener>) -> Self {
        let (name, opener, id) = (name.to_owned(), Arc::clone(opener), SegmentId::new());
        Self {
            name,
            total_docs,
            origins,
            record: None,
            time_bounds: None,
            is_missing_locally: false,
            metadata: None,
            consuming: None,
            opener,
            id,
        }
    }

    /// Reads the metadata of a segment's folder or archive. An archive is unpacked unless its metadata is remembered.
    pub(super) fn load(entry: &Entry, opener: &Arc<Opener>) -> Result<Self, PinotError> {
        let origin = Origin::File(entry.clone());
        let metadata = match opener.known_metadata(&origin)? {
            Some(metadata) => metadata,
            None => Arc::clone(opener.open(&origin, None)?.metadata()),
        };
        // A server knows a segment by its folder, whereas an archive's name can be spelt in several ways.
        let name = if entry.is_folder() { &entry.name } else { &metadata.name };
        Ok(Self { metadata: Some(Arc::clone(&metadata)), ..Self::new(name, metadata.total_docs, vec![origin], opener) })
    }

    /// The live segment that `record` describes, from among some `origins`. Nothing is downloaded that can wait.
    pub(super) fn live(record: &LiveSegment, origins: Vec<Origin>, opener: &Arc<Opener>) -> Result<Self, String> {
        let (mut usable, mut metadata, mut cause) = (Vec::new(), None, "is in none of the locations".to_owned());
        for origin in origins {
            match opener.known_metadata(&origin) {
                Ok(Some(known)) if record.matches(&known) => {
                    (usable, metadata) = (vec![origin], Some(known));
                    break;
                }
                Ok(Some(_)) => cause = format!("has only a stale copy at {origin}"),
                Ok(None) => usable.push(origin),
                Err(error) => cause = format!("cannot be read ({error})"),
            }
        }
        if usable.is_empty() && record.total_docs != Some(0) {
            return Err(format!("its live segment {} {cause}", record.name));
        }
        let mut segment = Self { record: Some(record.clone()), metadata, ..Self::new(&record.name, 0, usable, opener) };
        segment.total_docs = match record.total_docs.or(segment.metadata().map(|metadata| metadata.total_docs)) {
            Some(docs) => docs,
            None => segment.open_any().map_err(|error| error.to_string())?.metadata().total_docs,
        };
        Ok(segment)
    }

    pub(super) fn of_consuming(rows: ConsumingSegment, opener: &Arc<Opener>) -> Self {
        let segment = Self::new(&rows.name, rows.rows, Vec::new(), opener);
        Self { consuming: Some(rows), ..segment }
    }

    /// `None` if the segment is consuming, or is yet to be downloaded.
    pub(crate) fn metadata(&self) -> Option<&SegmentMetadata> {
        self.metadata.as_deref()
    }

    pub(crate) fn consuming_column(&self, name: &str) -> Option<&ConsumingColumn> {
        self.consuming.as_ref()?.columns.iter().find(|column| column.name == name)
    }

    pub(crate) fn is_consuming(&self) -> bool {
        self.consuming.is_some()
    }

    /// The checksum that the controller records, or else the one that it was built with.
    pub(crate) fn crc(&self) -> Option<i64> {
        self.record.as_ref().and_then(|record| record.crc).or_else(|| Some(self.metadata()?.creation?.crc))
    }

    /// Describes the columns that a server has added, which can change while the checksum stays.
    #[cfg(feature = "export")]
    pub(crate) fn added_columns(&self) -> Option<String> {
        let added = self.metadata()?.columns.iter().filter(|column| column.is_auto_generated);
        Some(added.map(|column| format!("{} {} {:?};", column.name, column.cardinality, column.key_bounds())).collect())
    }

    /// Where it is, for messages.
    pub(crate) fn location(&self) -> String {
        self.origins.first().map_or_else(|| self.name.clone(), ToString::to_string)
    }

    /// The folder or archive that it is read from first.
    pub(super) fn entry(&self) -> Option<&Entry> {
        self.origins.first()?.entry()
    }

    #[cfg(feature = "controller")]
    pub(crate) fn local_folder(&self) -> Option<&std::path::Path> {
        self.entry().filter(|entry| entry.is_folder())?.place.as_local()
    }

    pub(super) fn is_folder(&self) -> bool {
        self.entry().is_some_and(Entry::is_folder)
    }

    /// Its declared time range, in milliseconds.
    pub(crate) fn time_range(&self) -> Option<(i64, i64)> {
        match &self.record {
            Some(record) => record.time_range,
            None => self.metadata()?.time_range.clone().map(RangeInclusive::into_inner),
        }
    }

    /// When the controller learnt of it, or with no controller, when it was built.
    pub(crate) fn arrival_millis(&self) -> Option<i64> {
        match (&self.record, &self.consuming) {
            (Some(record), _) => record.arrival_millis,
            (_, Some(consuming)) => consuming.created,
            _ => Some(self.metadata()?.creation?.time_millis),
        }
    }

    /// Whether `entry`, as listed just now, is still this very segment.
    pub(super) fn is_current(&self, entry: &Entry) -> bool {
        let is_same = self.entry().is_some_and(|own| own.place == entry.place && own.version == entry.version);
        is_same && (!entry.is_folder() || self.metadata().is_some_and(SegmentMetadata::is_current))
    }

    /// Whether it is still the one to read among the copies in `entries`. One whose metadata was unknown may have been
    /// downloaded since, and would now prune better.
    pub(super) fn is_current_among(&self, entries: &[&Entry]) -> bool {
        self.metadata.is_some()
            && (entries.iter().any(|entry| self.is_current(entry)) || entries.is_empty() && self.entry().is_none())
    }

    /// Whether opening it copies its data, as opposed to mapping it.
    pub(crate) fn is_slow_to_open(&self) -> bool {
        self.consuming.is_none() && (!self.is_folder() || !self.opener.maps_files())
    }

    fn open_any(&self) -> Result<SegmentReader, PinotError> {
        let mut failure = PinotError::Invalid(format!("the segment {} has no copy", self.name));
        for origin in &self.origins {
            match self.opener.open(origin, self.metadata.as_ref()) {
                Ok(reader) if self.record.as_ref().is_none_or(|record| record.matches(reader.metadata())) => {
                    return Ok(reader);
                }
                Ok(_) => {
                    failure =
                        PinotError::Invalid(format!("{origin}: this is not the version of the segment that was listed"))
                }
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// `None` for a consuming segment, which has no files.
    pub(crate) fn open(&self) -> Result<Option<Arc<SegmentReader>>, PinotError> {
        self.consuming
            .is_none()
            .then(|| open_set::get_or_open(&self.id, self.is_slow_to_open(), || self.open_any()))
            .transpose()
    }

    pub(crate) async fn open_async(self: &Arc<Self>) -> Result<Option<Arc<SegmentReader>>, PinotError> {
        match open_set::get(&self.id) {
            Some(reader) => Ok(Some(reader)),
            None if self.is_folder() || self.consuming.is_some() => self.open(),
            None => {
                let segment = Arc::clone(self);
                unblock(move || segment.open()).await
            }
        }
    }
}
