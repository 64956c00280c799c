//! The segments that stay open between queries, bounded for the whole process.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use pinot_segment::SegmentReader;
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{DefaultHashBuilder, OptionsBuilder, Weighter};

use crate::PinotError;

/// Linux allows a process 65,530 maps.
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

static OPEN: LazyLock<Cache<u64, (Arc<SegmentReader>, u64), ByWeight>> = LazyLock::new(|| {
    // Each shard has only its share of the capacity, and one archive can need most of it.
    match OptionsBuilder::new().shards(1).estimated_items_capacity(64).weight_capacity(MAX_OPEN_SEGMENTS).build() {
        Ok(options) => {
            Cache::with_options(options, ByWeight, DefaultHashBuilder::default(), DefaultLifecycle::default())
        }
        Err(_) => Cache::with_weighter(64, MAX_OPEN_SEGMENTS, ByWeight),
    }
});

/// A segment's place in the set, which it gives up when dropped.
#[derive(Debug)]
pub(super) struct SegmentId(u64);

impl SegmentId {
    pub(super) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

impl Drop for SegmentId {
    fn drop(&mut self) {
        OPEN.remove(&self.0);
    }
}

pub(super) fn get(id: &SegmentId) -> Option<Arc<SegmentReader>> {
    OPEN.get(&id.0).map(|(reader, _)| reader)
}

pub(super) fn get_or_open(
    id: &SegmentId,
    holds_data: bool,
    open: impl FnOnce() -> Result<SegmentReader, PinotError>,
) -> Result<Arc<SegmentReader>, PinotError> {
    let weighed = || {
        let reader = open()?;
        let held = if holds_data { reader.metadata().size_in_bytes() / HELD_BYTES_PER_SEGMENT } else { 0 };
        // The v1 layout has a map for each index.
        let weight = held.max(reader.metadata().file_count() as u64 / 8).max(1);
        Ok::<_, PinotError>((Arc::new(reader), weight))
    };
    Ok(OPEN.get_or_insert_with(&id.0, weighed)?.0)
}
