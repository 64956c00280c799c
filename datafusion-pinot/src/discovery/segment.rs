//! A segment that has been found, and the bounded set of those that are open.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use pinot_segment::{Access, ArchiveCache, SegmentMetadata, SegmentReader};
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{DefaultHashBuilder, OptionsBuilder, Weighter};

use super::place::{Entry, Place};
use crate::PinotError;
use crate::threads::unblock;

/// The segments that stay mapped between queries, in the whole process. Linux allows a process 65,530 maps.
const MAX_OPEN_SEGMENTS: u64 = 4096;

/// A segment that holds memory, or disk that the archive cache may have given up, counts once for each this many bytes.
const HELD_BYTES_PER_SEGMENT: u64 = 256 << 10;

#[derive(Clone)]
struct ByWeight;

impl Weighter<u64, (Arc<SegmentReader>, u64)> for ByWeight {
    fn weight(&self, _: &u64, (_, weight): &(Arc<SegmentReader>, u64)) -> u64 {
        *weight
    }
}

type OpenSegments = Cache<u64, (Arc<SegmentReader>, u64), ByWeight>;

static OPEN: LazyLock<OpenSegments> = LazyLock::new(|| {
    // Each shard has only its share of the capacity, and one archive can need most of it.
    match OptionsBuilder::new().shards(1).estimated_items_capacity(64).weight_capacity(MAX_OPEN_SEGMENTS).build() {
        Ok(options) => Cache::with_options(options, ByWeight, DefaultHashBuilder::default(), DefaultLifecycle::default()),
        Err(_) => Cache::with_weighter(64, MAX_OPEN_SEGMENTS, ByWeight),
    }
});

/// How segments are opened.
#[derive(Debug)]
pub(crate) struct Opener {
    pub(crate) access: Access,
    pub(crate) archives: ArchiveCache,
}

#[derive(Debug)]
pub(crate) struct Segment {
    pub(crate) name: String,
    pub(crate) total_docs: u32,
    pub(crate) entry: Entry,
    metadata: Option<Arc<SegmentMetadata>>,
    opener: Arc<Opener>,
    id: u64,
}

impl Drop for Segment {
    fn drop(&mut self) {
        OPEN.remove(&self.id);
    }
}

impl Segment {
    /// Reads the metadata of a segment's folder or archive. An archive is unpacked unless its metadata is remembered.
    pub(crate) fn load(entry: &Entry, opener: &Arc<Opener>) -> Result<Self, PinotError> {
        let (name, metadata) = match entry.place.as_local().filter(|_| entry.is_folder()) {
            // A server knows a segment by its folder, whereas an archive's name can be spelt in several ways.
            Some(folder) => (entry.name.clone(), Arc::new(SegmentMetadata::read(folder)?)),
            None => {
                let metadata = match opener.archives.metadata(&entry.identity()) {
                    Some(metadata) => Arc::new(metadata),
                    None => Arc::clone(opener.unpack(entry)?.metadata()),
                };
                (metadata.name.clone(), metadata)
            }
        };
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (id, total_docs) = (NEXT_ID.fetch_add(1, Ordering::Relaxed), metadata.total_docs);
        Ok(Self { name, total_docs, entry: entry.clone(), metadata: Some(metadata), opener: Arc::clone(opener), id })
    }

    /// `None` if the segment is yet to be downloaded.
    pub(crate) fn metadata(&self) -> Option<&SegmentMetadata> {
        self.metadata.as_deref()
    }

    /// Whether `entry`, as listed just now, is still this very segment.
    pub(crate) fn is_current(&self, entry: &Entry) -> bool {
        self.entry.version == entry.version && (!entry.is_folder() || self.metadata().is_some_and(SegmentMetadata::is_current))
    }

    /// Whether opening it copies its data, as opposed to mapping it.
    pub(crate) fn is_slow_to_open(&self) -> bool {
        !self.entry.is_folder() || self.opener.access == Access::Read
    }

    pub(crate) fn open(&self) -> Result<Arc<SegmentReader>, PinotError> {
        let open = || {
            let reader = match &self.metadata {
                Some(metadata) if self.entry.is_folder() => SegmentReader::new(Arc::clone(metadata), self.opener.access),
                _ => self.opener.unpack(&self.entry)?,
            };
            if self.opener.access == Access::Map {
                // With every file mapped now, a reload can no longer disturb this reader.
                reader.load()?;
            }
            let held = if self.is_slow_to_open() { reader.metadata().size_in_bytes() / HELD_BYTES_PER_SEGMENT } else { 0 };
            let weight = held.max(reader.metadata().file_count() as u64 / 8).max(1);
            Ok::<_, PinotError>((Arc::new(reader), weight))
        };
        Ok(OPEN.get_or_insert_with(&self.id, open)?.0)
    }

    pub(crate) async fn open_async(self: &Arc<Self>) -> Result<Arc<SegmentReader>, PinotError> {
        match OPEN.get(&self.id) {
            Some((reader, _)) => Ok(reader),
            None if self.entry.is_folder() => self.open(),
            None => {
                let segment = Arc::clone(self);
                unblock(move || segment.open()).await
            }
        }
    }
}

impl Opener {
    /// Opens a segment without trusting anything that the cache holds.
    pub(crate) fn open_afresh(&self, entry: &Entry) -> Result<SegmentReader, PinotError> {
        match entry.place.as_local().filter(|_| entry.is_folder()) {
            Some(folder) => Ok(SegmentReader::new(Arc::new(SegmentMetadata::read(folder)?), self.access)),
            None => {
                self.archives.forget(&entry.identity());
                self.unpack(entry)
            }
        }
    }

    fn unpack(&self, entry: &Entry) -> Result<SegmentReader, PinotError> {
        if entry.is_folder() {
            return Err(PinotError::Invalid(format!("{}: segments in an object store must be archives, not folders", entry.place)));
        }
        Ok(self.archives.open(&entry.identity(), Path::new(&entry.place.to_string()), self.access, || Place::read(entry))?)
    }
}
