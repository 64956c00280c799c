//! What a caller can set for `INSERT` and uploads, and what it is told of each.

use std::fmt;
use std::sync::Arc;

use chrono::{DateTime, SecondsFormat};

use crate::printable::counted;

type Listener = Arc<dyn Fn(&WriteSummary) + Send + Sync>;

/// The settings of a catalog's `INSERT` statements and uploads.
#[derive(Clone, Default)]
#[must_use]
pub struct WriteOptions {
    pub(super) force: bool,
    pub(super) dry_run: bool,
    pub(super) listener: Option<Listener>,
}

impl WriteOptions {
    /// Lets a write pass the guards on time ranges, on a hybrid table's time boundary, on partitions and on columns
    /// that the schema lacks. The summary has a notice for each guard that it passed.
    pub fn with_force(self, force: bool) -> Self {
        Self { force, ..self }
    }

    /// Plans and checks each write, and then leaves the table as it is.
    pub fn with_dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    /// Calls `listener` when a write has passed its checks, before anything changes.
    pub fn with_listener(self, listener: impl Fn(&WriteSummary) + Send + Sync + 'static) -> Self {
        Self { listener: Some(Arc::new(listener)), ..self }
    }
}

impl fmt::Debug for WriteOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WriteOptions")
            .field("force", &self.force)
            .field("dry_run", &self.dry_run)
            .finish_non_exhaustive()
    }
}

/// What a write is about to do.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct WriteSummary {
    /// The segments that it replaces.
    pub old: SegmentTotals,
    /// The segments that it adds.
    pub new: SegmentTotals,
    /// What else its user should know.
    pub notices: Vec<String>,
}

/// The size of some segments.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SegmentTotals {
    /// Their number.
    pub segments: usize,
    /// Their rows.
    pub rows: u64,
    /// Their first and last time in milliseconds, if they record any.
    pub time_range: Option<(i64, i64)>,
}

pub(super) fn show_time(millis: i64) -> String {
    match DateTime::from_timestamp_millis(millis) {
        Some(time) => time.to_rfc3339_opts(SecondsFormat::AutoSi, true),
        None => format!("{millis} ms"),
    }
}

impl fmt::Display for SegmentTotals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}", counted(self.rows, "row"), counted(self.segments as u64, "segment"))?;
        match self.time_range {
            Some((start, end)) => write!(f, ", from {} to {}", show_time(start), show_time(end)),
            None => Ok(()),
        }
    }
}
