//! Copies a table to files, so that a killed run resumes and a later run redoes only what has changed.
//!
//! | File | Job |
//! |---|---|
//! | `pin`, `plan` | Fix the rows and the columns |
//! | `pieces` | Cuts the rows into stretches, and finds those that earlier runs have covered |
//! | `part`, `folders`, `format`, `encode` | Write one group of stretches |
//! | `run`, `manifest`, `destination` | Keep the destination's record true at every moment |
//! | `tasks` | Has other machines write the parts |

mod destination;
mod encode;
mod folders;
mod format;
mod manifest;
mod part;
mod pieces;
mod pin;
mod plan;
mod run;
#[cfg(feature = "distributed")]
mod tasks;

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use destination::Destination;
#[cfg(feature = "distributed")]
pub(crate) use encode::without_unused_text;
pub use format::{BatchWriter, FileFormat};
use manifest::{Part, Request};
use part::PartWriter;
use pieces::{Grain, Piece};
use plan::Plan;
use run::Run;
use serde::Serialize;
#[cfg(feature = "distributed")]
pub(crate) use tasks::ExportTask;

use crate::{PinotError, PinotTable, threads};

const DEFAULT_FILE_BYTES: u64 = 256 << 20;

/// How far a run has come.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct ExportProgress {
    /// The rows that it has read, before any filter.
    pub rows_read: u64,
    /// The rows that it has to read in all.
    pub rows_to_read: u64,
}

/// What the destination holds after a run.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ExportSummary {
    /// The rows in all its files.
    pub rows: u64,
    /// Those of them that this run wrote.
    pub rows_written: u64,
    /// The number of its files.
    pub files: usize,
    /// Their total size.
    pub bytes: u64,
    /// The files of earlier runs that were out of date.
    pub files_removed: usize,
    /// What vouches for the rows: `broker`, `controller`, or only the `files` that were seen.
    pub checked_against: &'static str,
}

type Listener = Arc<dyn Fn(ExportProgress) -> ControlFlow<()> + Send + Sync>;

/// Makes a folder, or a prefix in an object store, hold exactly the rows of a table.
///
/// ```
/// # use datafusion_pinot::{Export, PinotCatalog};
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let (directory, folder) = (concat!(env!("CARGO_MANIFEST_DIR"), "/../testdata"), tempfile::tempdir()?);
/// let table = PinotCatalog::new(directory)?.table("baseballStats")?;
/// let export = Export::default().with_filter("yearID >= 2000").with_partition_by("league");
/// assert!(export.run(&table, &folder)?.rows_written > 0);
/// assert_eq!(export.run(&table, &folder)?.rows_written, 0);
/// # Ok(()) }
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Export {
    request: Request,
    file_bytes: Option<u64>,
    listener: Option<Listener>,
    #[cfg(feature = "distributed")]
    runner: Option<tasks::Runner>,
}

impl Export {
    /// Writes this format in place of Parquet.
    pub fn with_format(mut self, format: FileFormat) -> Self {
        self.request.format = format;
        self
    }

    /// Writes only these columns, in this order. Their case does not matter.
    pub fn with_columns(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.request.columns = names.into_iter().map(Into::into).collect();
        self
    }

    /// Writes only the rows that meet a SQL condition.
    pub fn with_filter(mut self, condition: impl Into<String>) -> Self {
        self.request.filter = Some(condition.into());
        self
    }

    /// Adds a level of `key=value` folders for a column, or for an expression such as `CAST(ts AS DATE) AS day`.
    pub fn with_partition_by(mut self, expression: impl Into<String>) -> Self {
        self.request.partition_by.push(expression.into());
        self
    }

    /// Starts a new file at about this size, in place of 256 MiB.
    pub fn with_file_size(mut self, bytes: u64) -> Self {
        self.file_bytes = Some(bytes);
        self
    }

    /// Calls `listener` from each worker as it goes. If that breaks, the run stops with [`PinotError::Cancelled`].
    pub fn with_listener(
        mut self,
        listener: impl Fn(ExportProgress) -> ControlFlow<()> + Send + Sync + 'static,
    ) -> Self {
        self.listener = Some(Arc::new(listener));
        self
    }

    /// Exports `table` as it is now, on all cores. It blocks. After a failure, run it again: finished files are kept.
    pub fn run(&self, table: &PinotTable, destination: impl AsRef<Path>) -> Result<ExportSummary, PinotError> {
        // DataFusion's planner and the scan are driven by a private executor, which cannot nest in a caller's.
        let destination = destination.as_ref();
        threads::apart(|| self.run_here(table, destination))
    }

    fn run_here(&self, table: &PinotTable, destination: &Path) -> Result<ExportSummary, PinotError> {
        let destination = Destination(table.discovery.network.place(destination)?);
        pin::check_is_apart(table, &destination.0)?;
        let (snapshot, check) = pin::pin(table)?;
        let plan = Plan::new(&self.request, &snapshot, chrono::Utc::now())?;
        let file_bytes = self.file_bytes.unwrap_or(DEFAULT_FILE_BYTES);
        let writer =
            PartWriter { plan, destination, format: self.request.format, file_bytes, lease: Destination::new_lease() };
        let _lease = writer.destination.guard_lease(&writer.lease);
        let (run, todo) = Run::start(&writer, &self.request, &snapshot, &check)?;

        let (rows_read, rows_to_read) = (AtomicU64::new(0), todo.iter().map(Piece::visible_rows).sum());
        let advance = |rows| {
            let progress =
                ExportProgress { rows_read: rows_read.fetch_add(rows, Ordering::Relaxed) + rows, rows_to_read };
            let is_cancelled = self.listener.as_ref().is_some_and(|listener| listener(progress).is_break());
            if is_cancelled { Err(PinotError::Cancelled) } else { Ok(()) }
        };
        #[cfg(feature = "distributed")]
        if let Some(runner) = &self.runner {
            return run.finish(runner.write(&writer, &self.request, &snapshot, todo, &advance)?, check);
        }
        run.finish(write_on_all_cores(&writer, todo, &advance)?, check)
    }
}

fn write_on_all_cores(
    writer: &PartWriter,
    todo: Vec<Piece>,
    advance: part::Advance<'_>,
) -> Result<Vec<Part>, PinotError> {
    let has_failed = AtomicBool::new(false);
    let advance = |rows| if has_failed.load(Ordering::Relaxed) { Err(PinotError::Cancelled) } else { advance(rows) };
    let groups = pieces::group(todo, writer.file_bytes, threads::cores(), Grain::Piece);
    let written = threads::try_map(&groups, threads::cores(), |pieces| match writer.write(pieces, &advance) {
        // Another worker's failure is the one to report.
        Err(PinotError::Cancelled) if has_failed.load(Ordering::Relaxed) => Ok(None),
        result => result.map(Some).inspect_err(|_| has_failed.store(true, Ordering::Relaxed)),
    })?;
    Ok(written.into_iter().flatten().collect())
}
