//! The record of an export. `docs/export.md` gives its format.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::FileFormat;
use crate::PinotError;

pub(super) const MANIFEST_FILE: &str = "_manifest.json";
pub(super) const MANIFEST_VERSION: u64 = 1;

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

/// Some files, and the rows that they were made from. A part is kept or redone as a whole.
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
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
        MANIFEST_VERSION => serde_json::from_slice(bytes).map_err(foreign),
        version => Err(PinotError::Invalid(format!(
            "{location}: it has format version {version}, and this release reads version {MANIFEST_VERSION}"
        ))),
    }
}
