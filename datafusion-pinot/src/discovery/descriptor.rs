//! What another machine needs to open the very segment that was found here. It holds no credentials.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;

use quick_cache::sync::Cache;
use serde::{Deserialize, Serialize};

use super::opener::Origin;
use super::{ConsumingSegment, Entry, Opener, Place, Segment, TableName, Version};
use crate::PinotError;
use crate::builder::Network;
use crate::config::LiveSegment;
use crate::remote::Address;

/// A segment that is remembered keeps its metadata, and its maps while `open_set` has room for them.
const REMEMBERED_SEGMENTS: usize = 16_384;

#[derive(Serialize, Deserialize)]
enum Descriptor {
    Consuming(ConsumingSegment),
    Committed(Committed),
}

#[derive(Serialize, Deserialize)]
struct Committed {
    record: LiveSegment,
    time_bounds: Option<RangeInclusive<i64>>,
    added_columns: Option<String>,
    copies: Vec<Copy>,
}

#[derive(Serialize, Deserialize)]
enum Copy {
    /// Its inode and time can differ between machines, so only its record vouches for it.
    Local(PathBuf),
    Stored(Address, Option<Version>),
    /// The controller has it, in this half of a table. Its download URL might hold a secret.
    Cluster(String),
}

impl Segment {
    pub(crate) fn descriptor(&self) -> Result<String, PinotError> {
        let copy = |origin: &Origin| match origin {
            Origin::File(Entry { place: Place::Local(path), .. }) => Copy::Local(path.clone()),
            Origin::File(Entry { place: Place::Remote(place), version, .. }) => {
                Copy::Stored(Address::of(place), version.clone())
            }
            Origin::Cluster(segment) => Copy::Cluster(segment.table.to_string()),
        };
        let descriptor = match &self.consuming {
            Some(rows) => Descriptor::Consuming(rows.clone()),
            None => Descriptor::Committed(Committed {
                record: LiveSegment {
                    name: self.name.clone(),
                    crc: self.crc(),
                    data_crc: self.record.as_ref().and_then(|record| record.data_crc),
                    total_docs: Some(self.total_docs),
                    time_range: self.time_range(),
                    arrival_millis: self.arrival_millis(),
                },
                time_bounds: self.time_bounds.clone(),
                added_columns: self.added_columns(),
                copies: self.origins.iter().map(copy).collect(),
            }),
        };
        serde_json::to_string(&descriptor).map_err(|error| PinotError::Invalid(format!("{}: {error}", self.location())))
    }
}

/// Finds described segments with this process's own cache and credentials.
#[derive(Debug)]
pub(crate) struct Finder {
    opener: Arc<Opener>,
    pub(crate) network: Network,
    /// By descriptor.
    known: Cache<String, Arc<Segment>>,
}

impl Finder {
    pub(crate) fn new(opener: Arc<Opener>, network: Network) -> Self {
        Self { opener, network, known: Cache::new(REMEMBERED_SEGMENTS) }
    }

    /// Nothing is downloaded until the segment is read.
    pub(crate) fn find(&self, descriptor: &str) -> Result<Arc<Segment>, PinotError> {
        let invalid = |error| PinotError::Invalid(format!("a segment's descriptor is invalid: {error}"));
        let described = match serde_json::from_str(descriptor).map_err(invalid)? {
            Descriptor::Consuming(rows) => return Ok(Arc::new(Segment::of_consuming(rows, &self.opener))),
            Descriptor::Committed(described) => described,
        };
        let (mut entries, mut failure) = (Vec::new(), None);
        for found in described.copies.iter().filter_map(|copy| self.entry(copy, &described.record.name)) {
            match found {
                Ok(entry) => entries.push(entry),
                Err(error) => failure = Some(error),
            }
        }
        let is_current = |segment: &Arc<Segment>| segment.is_current_among(&entries.iter().collect::<Vec<_>>());
        if let Some(segment) = self.known.get(descriptor).filter(is_current) {
            return Ok(segment);
        }

        let (mut origins, name): (Vec<_>, _) =
            (entries.into_iter().map(Origin::File).collect(), &described.record.name);
        if let Some(Copy::Cluster(table)) = described.copies.last() {
            let lacks_it = || {
                PinotError::Invalid(format!(
                    "only the controller has the segment {name}: give the executor --controller"
                ))
            };
            match self
                .network
                .cluster
                .as_ref()
                .ok_or_else(lacks_it)
                .and_then(|cluster| cluster.segment(TableName::parse(table), name))
            {
                Ok(segment) => origins.push(Origin::Cluster(segment)),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        if let Some(failure) = failure.filter(|_| origins.is_empty()) {
            return Err(failure);
        }
        let changed =
            |cause: &str| PinotError::Invalid(format!("the table is not as it was when the query began: {cause}"));
        let mut segment = Segment::live(&described.record, origins, &self.opener).map_err(|cause| changed(&cause))?;
        if described.added_columns.zip(segment.added_columns()).is_some_and(|(then, now)| then != now) {
            return Err(changed(&format!("{} has been reloaded", segment.location())));
        }
        segment.time_bounds = described.time_bounds;
        let segment = Arc::new(segment);
        self.known.insert(descriptor.to_owned(), Arc::clone(&segment));
        Ok(segment)
    }

    fn entry(&self, copy: &Copy, name: &str) -> Option<Result<Entry, PinotError>> {
        Some(match copy {
            Copy::Local(path) => Place::locate(path),
            Copy::Stored(address, version) => address.find(&self.network.stores).map(|place| Entry {
                name: name.to_owned(),
                place: Place::Remote(place),
                version: version.clone(),
            }),
            Copy::Cluster(_) => return None,
        })
    }
}
