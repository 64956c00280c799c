//! Opens a copy of a segment, wherever it is.

use std::fmt;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use pinot_segment::{Access, ArchiveCache, ErrorKind, SegmentMetadata, SegmentReader};

use super::place::{Entry, Place};
use crate::PinotError;

/// A download that breaks off is started again this many times. A store also resumes by itself.
const DOWNLOAD_ATTEMPTS: usize = 3;

#[derive(Debug, Clone)]
pub(super) enum Origin {
    File(Entry),
    #[cfg(feature = "controller")]
    Cluster(crate::remote::ClusterSegment),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(entry) => entry.place.fmt(f),
            #[cfg(feature = "controller")]
            Self::Cluster(segment) => f.write_str(&segment.location()),
        }
    }
}

impl Origin {
    pub(super) fn entry(&self) -> Option<&Entry> {
        match self {
            Self::File(entry) => Some(entry),
            #[cfg(feature = "controller")]
            Self::Cluster(_) => None,
        }
    }

    /// The segment's own folder, unless this is an archive.
    fn folder(&self) -> Result<Option<&Path>, PinotError> {
        let Some(entry) = self.entry().filter(|entry| entry.is_folder()) else { return Ok(None) };
        let remote =
            || PinotError::Invalid(format!("{self}: segments in an object store must be archives, not folders"));
        entry.place.as_local().map(Some).ok_or_else(remote)
    }

    fn identity(&self) -> String {
        match self {
            Self::File(entry) => format!("{} {:?} {}", entry.place, entry.version, entry.place.endpoint()),
            #[cfg(feature = "controller")]
            Self::Cluster(segment) => segment.identity(),
        }
    }

    fn read(&self) -> Result<Box<dyn Read + Send>, PinotError> {
        match self {
            Self::File(entry) => Place::read(entry),
            #[cfg(feature = "controller")]
            Self::Cluster(segment) => segment.read(),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Opener {
    pub(crate) access: Access,
    pub(crate) archives: ArchiveCache,
}

impl Opener {
    pub(super) fn maps_files(&self) -> bool {
        self.access == Access::Map
    }

    /// The metadata, if that takes no unpacking.
    pub(super) fn known_metadata(&self, origin: &Origin) -> Result<Option<Arc<SegmentMetadata>>, PinotError> {
        Ok(match origin.folder()? {
            Some(folder) => Some(Arc::new(SegmentMetadata::read(folder)?)),
            None => self.archives.metadata(&origin.identity()).map(Arc::new),
        })
    }

    /// A folder must still hold the files that `planned` was read from.
    pub(super) fn open(
        &self,
        origin: &Origin,
        planned: Option<&Arc<SegmentMetadata>>,
    ) -> Result<SegmentReader, PinotError> {
        let Some(folder) = origin.folder()? else { return self.unpack(origin) };
        let metadata = planned.cloned().map_or_else(|| SegmentMetadata::read(folder).map(Arc::new), Ok)?;
        let reader = SegmentReader::new(metadata, self.access);
        if self.maps_files() {
            // With every file mapped now, a reload can no longer disturb this reader.
            reader.load()?;
        }
        Ok(reader)
    }

    /// Opens a segment without trusting anything that the cache holds.
    pub(crate) fn open_afresh(&self, entry: &Entry) -> Result<SegmentReader, PinotError> {
        let origin = Origin::File(entry.clone());
        if !entry.is_folder() {
            self.archives.forget(&origin.identity());
        }
        self.open(&origin, None)
    }

    fn unpack(&self, origin: &Origin) -> Result<SegmentReader, PinotError> {
        let (identity, name) = (origin.identity(), origin.to_string());
        let mut attempts =
            if origin.entry().is_some_and(|entry| entry.place.as_local().is_some()) { 1 } else { DOWNLOAD_ATTEMPTS };
        loop {
            attempts -= 1;
            match self.archives.open(&identity, Path::new(&name), self.access, || origin.read()) {
                Err(PinotError::Segment(error)) if error.kind() == ErrorKind::Io && attempts > 0 => {}
                result => return result,
            }
        }
    }
}
