//! A table's record of which segments take the place of which: Pinot's `SegmentLineage`.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::connection::{Request, escape};
use crate::controller::{Controller, unless_not_found};
use crate::error::{Error, Result};

/// How far a replacement has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum LineageState {
    /// It has started. Its writer may have been killed since.
    InProgress,
    /// Queries see the new segments.
    Completed,
    /// It was given up.
    Reverted,
}

/// One replacement. It stays in the lineage until the controller's retention task has deleted its losing side.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct LineageEntry {
    /// How far it has come.
    pub state: LineageState,
    /// The old segments.
    pub segments_from: Vec<String>,
    /// The new segments.
    pub segments_to: Vec<String>,
}

impl LineageEntry {
    /// The names that it hides from queries, and that Pinot will delete, even if a later upload has one of them.
    pub fn hidden(&self) -> &[String] {
        if self.state == LineageState::Completed { &self.segments_from } else { &self.segments_to }
    }

    /// The names on both sides. A new segment can have none of them.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.segments_from.iter().chain(&self.segments_to)
    }
}

impl Controller {
    /// The replacements in the table's OFFLINE half, by their ids.
    pub async fn lineage(&self, table: &str) -> Result<BTreeMap<String, LineageEntry>> {
        self.lineage_of_half(table, "OFFLINE").await
    }

    /// The same for `OFFLINE` or `REALTIME`.
    pub async fn lineage_of_half(&self, table: &str, half: &str) -> Result<BTreeMap<String, LineageEntry>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Reply {
            lineage_entries: BTreeMap<String, LineageEntry>,
        }
        let path = format!("/segments/{}/lineage?type={}", escape(table)?, escape(half)?);
        let reply = unless_not_found(self.connection_for(table)?.send(Request::get(&path)).await)?.unwrap_or_default();
        // A table with none gets an empty reply.
        if reply.trim_ascii().is_empty() {
            return Ok(BTreeMap::new());
        }
        let reply: Option<Reply> = serde_json::from_slice(&reply).map_err(|_| Error::Reply {
            url: self.connection().to_string(),
            cause: format!("not the segment lineage of {table}"),
        })?;
        Ok(reply.map(|reply| reply.lineage_entries).unwrap_or_default())
    }
}
