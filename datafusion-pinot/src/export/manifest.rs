//! The record of an export. `docs/export.md` gives its format.

use std::fmt;
use std::ops::Range;

use chrono::DateTime;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::FileFormat;
use super::destination::Destination;
use crate::PinotError;
use crate::discovery::{Half, RealtimeName, Segment};

pub(super) const MANIFEST_FILE: &str = "_manifest.json";
pub(super) const MANIFEST_VERSION: u64 = 1;

/// The same format, for an export with rows that the table no longer has. A release that knows only version 1 would
/// delete them, and so refuses this.
const ARCHIVE_VERSION: u64 = 2;

/// What the user asked for. A folder holds one export, so a later run must ask for the same.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Request {
    pub(super) format: FileFormat,
    /// Empty for all.
    pub(super) columns: Vec<String>,
    #[serde(rename = "where")]
    pub(super) filter: Option<String>,
    pub(super) partition_by: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Manifest {
    pub(super) manifest_version: u64,
    pub(super) table: String,
    #[serde(flatten)]
    pub(super) request: Request,
    pub(super) finished_at: String,
    pub(super) rows: u64,
    #[serde(flatten)]
    pub(super) check: Check,
    pub(super) schema: Vec<Column>,
    pub(super) parts: Vec<Part>,
}

impl FileFormat {
    /// Whether its files record each column's type.
    pub(super) fn has_types(self) -> bool {
        matches!(self, Self::Parquet | Self::Arrow)
    }
}

impl Manifest {
    pub(super) fn version(has_expired_rows: bool) -> u64 {
        if has_expired_rows { ARCHIVE_VERSION } else { MANIFEST_VERSION }
    }

    /// `None` if no run has finished there.
    pub(super) fn read(destination: &Destination) -> Result<Option<Self>, PinotError> {
        let Some(bytes) = destination.read(MANIFEST_FILE)? else { return Ok(None) };
        let location = destination.describe(MANIFEST_FILE);
        let manifest: Self = parse(&bytes, &location)?;
        manifest.parts.iter().try_for_each(|part| part.check(&location))?;
        Ok(Some(manifest))
    }

    pub(super) fn check_is_of(
        &self,
        table: &str,
        asked: &Request,
        destination: &Destination,
    ) -> Result<(), PinotError> {
        let differences = [
            ("table", self.table != table),
            ("--format", asked.format != self.request.format),
            ("--columns", asked.columns != self.request.columns),
            ("--where", asked.filter != self.request.filter),
            ("--partition-by", asked.partition_by != self.request.partition_by),
        ];
        match differences.into_iter().find(|(_, differs)| *differs) {
            Some((what, _)) => Err(PinotError::Invalid(format!(
                "{}: the folder holds an export with another {what}, which this one would replace. Export to another folder",
                destination.describe(MANIFEST_FILE)
            ))),
            None => Ok(()),
        }
    }
}

/// What vouches for the table's rows.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(tag = "checkedAgainst", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(super) enum Check {
    /// Only the files were seen, so nothing shows that no segment is missing.
    Files,
    /// The controller's list of segments, and its row count for each.
    Controller { cluster_rows: u64 },
    /// That, and the broker's count of the table.
    Broker { cluster_rows: u64 },
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Column {
    pub(super) name: String,
    #[serde(rename = "type")]
    pub(super) data_type: String,
}

/// Some files, and the rows that they were made from. A part is kept or redone as a whole. It has the rows of one
/// segment, unless an early release wrote it.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Part {
    pub(super) id: String,
    /// A digest of the columns, their types and defaults, and the expressions.
    pub(super) plan: String,
    pub(super) segments: Vec<Source>,
    pub(super) files: Vec<DataFile>,
}

/// A stretch of one version of a segment.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Source {
    pub(super) name: String,
    /// `None` if it is consuming or has no checksum. Every run exports such a segment again.
    pub(super) crc: Option<i64>,
    pub(super) first_doc: u32,
    pub(super) docs: u32,
    pub(super) visible_rows: u32,
    /// A digest of what can change while the checksum stays: the visible rows, and the columns that a server added.
    pub(super) state: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) half: Option<Half>,
    /// Those of the whole segment's visible rows.
    #[serde(flatten)]
    pub(super) times: Times,
    /// Whether the segment has left the table for good, as a run has found or the user has said.
    #[serde(rename = "expired", default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_expired: bool,
}

/// Two sources with the same one have the same rows, if it has a checksum.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Stretch {
    name: String,
    crc: Option<i64>,
    docs: Range<u32>,
    visible_rows: u32,
    state: String,
}

impl Source {
    pub(super) fn docs(&self) -> Range<u32> {
        self.first_doc..self.first_doc.saturating_add(self.docs)
    }

    pub(super) fn stretch(&self) -> Stretch {
        let (name, state) = (self.name.clone(), self.state.clone());
        Stretch { name, crc: self.crc, docs: self.docs(), visible_rows: self.visible_rows, state }
    }

    /// Early releases recorded none.
    pub(super) fn half(&self) -> Half {
        self.half.unwrap_or(if RealtimeName::parse(&self.name).is_some() { Half::Realtime } else { Half::Offline })
    }
}

/// The first and the last time of some rows, in milliseconds. One that is unknown could be any.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Times {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) start_time: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) end_time: Option<i64>,
}

impl Times {
    pub(super) fn of(segment: &Segment) -> Self {
        let (start_time, end_time) = segment.time_range().unzip();
        Self { start_time, end_time }
    }

    pub(super) fn start(self) -> i64 {
        self.start_time.unwrap_or(i64::MIN)
    }

    pub(super) fn end(self) -> i64 {
        self.end_time.unwrap_or(i64::MAX)
    }

    pub(super) fn range(self) -> (i64, i64) {
        (self.start(), self.end())
    }

    pub(super) fn overlap(self, other: Self) -> bool {
        self.start() <= other.end() && other.start() <= self.end()
    }

    /// From the earlier start to the later end, of those that are known.
    pub(super) fn span(self, other: Self) -> Self {
        Self {
            start_time: self.start_time.into_iter().chain(other.start_time).min(),
            end_time: self.end_time.max(other.end_time),
        }
    }
}

impl fmt::Display for Times {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let date = |millis: Option<i64>| Some(DateTime::from_timestamp_millis(millis?)?.date_naive());
        match (date(self.start_time), date(self.end_time)) {
            (Some(first), Some(last)) if first == last => write!(f, "of {first}"),
            (Some(first), Some(last)) => write!(f, "of {first} to {last}"),
            _ => f.write_str("of unknown dates"),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct DataFile {
    /// From the destination, with `/` between its parts.
    pub(super) path: String,
    pub(super) rows: u64,
    pub(super) bytes: u64,
}

/// A part that may have files in the destination which the manifest does not list.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct JournalEntry {
    pub(super) manifest_version: u64,
    #[serde(flatten)]
    pub(super) part: Part,
}

pub(super) fn digest(bytes: &[u8]) -> String {
    format!("{:032x}", murmur3::murmur3_x64_128_of_slice(bytes, 0))
}

pub(super) fn is_part_id(text: &str) -> bool {
    text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl Part {
    pub(super) fn rows(&self) -> u64 {
        self.files.iter().map(|file| file.rows).sum()
    }

    pub(super) fn mixes_segments(&self) -> bool {
        self.segments.windows(2).any(|pair| pair[0].name != pair[1].name)
    }

    /// These files get deleted one day, so an edited record must not be able to name any other.
    pub(super) fn check(&self, location: &str) -> Result<(), PinotError> {
        let is_own = |path: &str| {
            let mut names = path.rsplit('/');
            !path.contains(['\\', ':'])
                && names.next().is_some_and(|name| name.starts_with(&format!("part-{}-", self.id)))
                && names.all(|folder| folder.contains('='))
        };
        match is_part_id(&self.id) && self.files.iter().all(|file| is_own(&file.path)) {
            true => Ok(()),
            false => Err(PinotError::Invalid(format!("{location}: it lists a file that no export would write"))),
        }
    }
}

/// Reads a manifest or a journal entry.
pub(super) fn parse<T: DeserializeOwned>(bytes: &[u8], location: &str) -> Result<T, PinotError> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Versioned {
        manifest_version: u64,
    }
    let foreign = |error| {
        PinotError::Invalid(format!("{location}: this is not an export's record ({error}). Export to another folder"))
    };
    match serde_json::from_slice::<Versioned>(bytes).map_err(foreign)?.manifest_version {
        MANIFEST_VERSION | ARCHIVE_VERSION => serde_json::from_slice(bytes).map_err(foreign),
        version => Err(PinotError::Invalid(format!(
            "{location}: it has format version {version}, and this release reads up to version {ARCHIVE_VERSION}"
        ))),
    }
}
