use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What ZooKeeper records of a segment: Pinot's `SegmentZKMetadata`, in the controller's own keys.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SegmentRecord(BTreeMap<String, Option<String>>);

/// A download URL can hold a signature, so only the keys are shown.
impl std::fmt::Debug for SegmentRecord {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

impl SegmentRecord {
    /// The value of `key`, such as `segment.crc`, unless it is empty.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.as_deref().filter(|value| !value.is_empty())
    }

    /// The value of `key` as a number. Pinot writes -1 for one that it does not know.
    pub fn number(&self, key: &str) -> Option<i64> {
        self.get(key)?.parse().ok().filter(|number| *number >= 0)
    }

    /// Whether the rows are still only in a server's memory.
    pub fn is_consuming(&self) -> bool {
        matches!(self.get("segment.realtime.status"), Some("IN_PROGRESS" | "COMMITTING"))
    }

    /// Where the archive is. It can name any host or file system.
    pub fn download_url(&self) -> Option<&str> {
        ["segment.download.url", "segment.offline.download.url", "segment.realtime.download.url"]
            .iter()
            .find_map(|key| self.get(key))
    }
}
