//! What a run has done, or would do.

use std::sync::Arc;

use serde::Serialize;

use super::change::Change;
use super::folders::Folders;
use super::manifest::{Check, Part};
use super::part::Advance;
use super::pieces::Piece;
use super::plan::Plan;
use crate::{PinotError, threads};

/// What the destination holds after a run.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ExportSummary {
    /// The rows in all its files.
    pub rows: u64,
    /// Those of them that this run wrote.
    pub rows_written: u64,
    /// Those of them that are kept for segments which have gone.
    pub rows_expired: u64,
    /// The rows of the files that were removed. Some may have been written again.
    pub rows_removed: u64,
    /// The number of its files.
    pub files: usize,
    /// Those of them that this run wrote. A dry run does not see where `with_file_size` would cut a file.
    pub files_written: usize,
    /// Their total size. A dry run counts only the files that exist.
    pub bytes: u64,
    /// The number of files of earlier runs that were out of date.
    pub files_removed: usize,
    /// Those files, by their paths from the destination.
    pub paths_removed: Vec<String>,
    /// What vouches for the rows: `broker`, `controller`, or only the `files` that were seen.
    pub checked_against: &'static str,
    /// Whether nothing was changed, and these are the figures that a run would have.
    pub is_dry_run: bool,
}

/// The rows and the files of some new parts.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Written {
    rows: u64,
    files: usize,
    bytes: u64,
}

impl Written {
    pub(super) fn of<'a>(parts: impl IntoIterator<Item = &'a Part>) -> Self {
        let files = parts.into_iter().flat_map(|part| &part.files);
        files.map(|file| Self { rows: file.rows, files: 1, bytes: file.bytes }).fold(Self::default(), Self::and)
    }

    fn and(self, other: Self) -> Self {
        Self { rows: self.rows + other.rows, files: self.files + other.files, bytes: self.bytes + other.bytes }
    }

    /// What writing each group of pieces as a part would give.
    pub(super) fn foreseen(plan: &Plan, groups: &[Vec<Piece>], advance: Advance<'_>) -> Result<Self, PinotError> {
        let parts = threads::try_map(groups, threads::cores(), |pieces| {
            let part = Self::foreseen_part(plan, pieces)?;
            advance(pieces.iter().map(Piece::visible_rows).sum()).map(|()| part)
        })?;
        Ok(parts.into_iter().fold(Self::default(), Self::and))
    }

    fn foreseen_part(plan: &Plan, pieces: &[Piece]) -> Result<Self, PinotError> {
        let keys = &plan.schema.fields()[plan.file_columns..];
        if keys.is_empty() && !plan.is_filtered() {
            return Ok(Self { rows: pieces.iter().map(Piece::visible_rows).sum(), files: 1, bytes: 0 });
        }
        let mut folders = Folders::new(keys.iter().map(Arc::clone).collect())?;
        let mut rows = 0;
        for piece in pieces {
            for batch in plan.scan(piece.rows())?.read_blocking() {
                let batch = batch?;
                rows += batch.num_rows() as u64;
                if !keys.is_empty() {
                    folders.place(&batch.columns()[plan.file_columns..])?;
                }
            }
        }
        Ok(Self { rows, files: folders.len().max(usize::from(rows > 0)), bytes: 0 })
    }
}

impl ExportSummary {
    pub(super) fn new(change: &Change<'_>, written: Written, check: Check) -> Self {
        let all = Written::of(change.kept.iter().chain(&change.archived)).and(written);
        let removed = Written::of(&change.stale);
        let removed_files = change.stale.iter().flat_map(|part| &part.files);
        Self {
            rows: all.rows,
            rows_written: written.rows,
            rows_expired: change.rows_expired,
            rows_removed: removed.rows,
            files: all.files,
            files_written: written.files,
            bytes: all.bytes,
            files_removed: removed.files,
            paths_removed: removed_files.map(|file| file.path.clone()).collect(),
            checked_against: match check {
                Check::Files => "files",
                Check::Controller { .. } => "controller",
                Check::Broker { .. } => "broker",
            },
            is_dry_run: false,
        }
    }
}
