//! Every live segment of the pinned table, also those that show no rows, and what the cluster says of those that left.

use std::sync::Arc;

use super::manifest::Times;
use crate::discovery::{Half, Segment};

#[derive(Debug)]
pub(super) struct Census {
    live: foldhash::HashMap<String, (Half, Arc<Segment>)>,
    /// A hybrid table's time boundary, in milliseconds.
    pub(super) boundary: Option<i64>,
    pub(super) has_upserts: bool,
}

/// Some segments whose rows others have taken over.
#[derive(Debug)]
pub(super) struct Replacement {
    pub(super) old: Vec<String>,
    pub(super) new: Vec<String>,
}

impl Census {
    pub(super) fn new(halves: &[(Half, Vec<Arc<Segment>>)], boundary: Option<i64>, has_upserts: bool) -> Self {
        let mut live = foldhash::HashMap::default();
        for (half, segments) in halves {
            live.extend(segments.iter().map(|segment| (segment.name.clone(), (*half, Arc::clone(segment)))));
        }
        Self { live, boundary, has_upserts }
    }

    pub(super) fn find(&self, name: &str) -> Option<&Segment> {
        self.live.get(name).map(|(_, segment)| &**segment)
    }

    pub(super) fn half_of(&self, name: &str) -> Option<Half> {
        self.live.get(name).map(|(half, _)| *half)
    }

    /// The committed segments of one half that have rows.
    pub(super) fn segments_of(&self, half: Half) -> impl Iterator<Item = &Segment> {
        let own = self.live.values().filter(move |(own, _)| *own == half).map(|(_, segment)| &**segment);
        own.filter(|segment| segment.total_docs > 0 && !segment.is_consuming())
    }

    /// The times of the rows that `segment` shows.
    pub(super) fn visible_times(&self, segment: &Segment) -> Times {
        let mut times = Times::of(segment);
        match (self.boundary, self.half_of(&segment.name)) {
            (Some(boundary), Some(Half::Offline)) => times.end_time = Some(times.end().min(boundary)),
            (Some(boundary), _) => times.start_time = Some(times.start().max(boundary.saturating_add(1))),
            (None, _) => {}
        }
        times
    }
}
