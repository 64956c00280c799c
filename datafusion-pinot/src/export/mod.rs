//! Copies a table to files, so that a killed run resumes and a later run redoes only what has changed.
//!
//! | File | Job |
//! |---|---|
//! | `pin`, `census`, `plan`, `decimals` | Fix the rows and the columns |
//! | `pieces` | Cuts the rows into stretches |
//! | `change`, `gone`, `summary` | Decide what of earlier runs stays, and say so |
//! | `part`, `folders`, `format`, `encode` | Write one group of stretches |
//! | `run`, `manifest`, `destination` | Keep the destination's record true at every moment |
//! | `tasks` | Has other machines write the parts |

mod census;
mod change;
mod decimals;
mod destination;
mod encode;
mod folders;
mod format;
mod gone;
mod manifest;
mod part;
mod pieces;
mod pin;
mod plan;
mod run;
mod summary;
#[cfg(feature = "distributed")]
mod tasks;

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use change::Change;
use destination::Destination;
#[cfg(feature = "distributed")]
pub(crate) use encode::without_unused_text;
pub use format::{BatchWriter, FileFormat};
pub use gone::Expired;
use gone::Policy;
use manifest::{Part, Request};
use part::PartWriter;
use pieces::{Grain, Piece};
use pin::Pinned;
use plan::Plan;
use run::Run;
pub use summary::ExportSummary;
use summary::Written;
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

type Listener = Arc<dyn Fn(ExportProgress) -> ControlFlow<()> + Send + Sync>;

/// Makes a folder, or a prefix in an object store, hold the rows of a table.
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
    policy: Policy,
    skips_broker_check: bool,
    is_dry_run: bool,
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

    /// Says what becomes of the exported rows of a segment that has gone. Without this, such a run is refused.
    pub fn with_expired(mut self, expired: Expired) -> Self {
        self.policy.expired = expired;
        self
    }

    /// Lets [`Expired::Mirror`] delete the rows of any missing segment, and [`Expired::Keep`] forget a missing file.
    pub fn with_allow_missing(mut self, allows_missing: bool) -> Self {
        self.policy.allows_missing = allows_missing;
        self
    }

    /// Lets [`Expired::Keep`] take a new segment that has the times of one which has gone, and keep both.
    pub fn with_allow_overlap(mut self, allows_overlap: bool) -> Self {
        self.policy.allows_overlap = allows_overlap;
        self
    }

    /// Vouches that other segments have taken over the rows of these, as after a merge that the controller has forgotten.
    pub fn with_replaced(mut self, segments: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.policy.replaced = segments.into_iter().map(Into::into).collect();
        self
    }

    /// Relies on the controller's list of segments, and asks no broker to count the rows.
    pub fn with_skip_broker_check(mut self, skips_check: bool) -> Self {
        self.skips_broker_check = skips_check;
        self
    }

    /// Makes every check and gives the summary, but changes nothing.
    pub fn with_dry_run(mut self, is_dry_run: bool) -> Self {
        self.is_dry_run = is_dry_run;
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
        let table = Pinned::new(table, self.skips_broker_check)?;
        let decimal_types = decimals::choose(&table.snapshot, &self.request, &destination)?;
        let plan = Plan::new(&self.request, &table.snapshot, decimal_types, chrono::Utc::now())?;
        let file_bytes = self.file_bytes.unwrap_or(DEFAULT_FILE_BYTES);
        let writer =
            PartWriter { plan, destination, format: self.request.format, file_bytes, lease: Destination::new_lease() };

        let _lock = if self.is_dry_run { None } else { writer.destination.lock()? };
        let mut change = Change::new(&writer.destination, &self.request, &writer.plan, &table, &self.policy)?;
        if self.is_dry_run {
            let todo = change.resume()?;
            let advance = self.progress(&todo);
            let groups = pieces::group(todo, file_bytes, threads::cores(), Grain::Part);
            let written = Written::foreseen(&writer.plan, &groups, &advance)?;
            return Ok(ExportSummary { is_dry_run: true, ..ExportSummary::new(&change, written, table.check) });
        }

        let _lease = writer.destination.guard_lease(&writer.lease);
        let mut run = Run { writer: &writer, request: &self.request, table: &table, change };
        let todo = run.start()?;
        let advance = self.progress(&todo);
        #[cfg(feature = "distributed")]
        if let Some(runner) = &self.runner {
            return run.finish(runner.write(&writer, &self.request, &table.snapshot, todo, &advance)?);
        }
        run.finish(write_on_all_cores(&writer, todo, &advance)?)
    }

    /// Tells the listener of each stretch of `todo` that has been read, and fails once that breaks.
    fn progress(&self, todo: &[Piece]) -> impl Fn(u64) -> Result<(), PinotError> + Sync + use<'_> {
        let (rows_read, rows_to_read) = (AtomicU64::new(0), todo.iter().map(Piece::visible_rows).sum());
        move |rows| {
            let progress =
                ExportProgress { rows_read: rows_read.fetch_add(rows, Ordering::Relaxed) + rows, rows_to_read };
            let is_cancelled = self.listener.as_ref().is_some_and(|listener| listener(progress).is_break());
            if is_cancelled { Err(PinotError::Cancelled) } else { Ok(()) }
        }
    }
}

fn write_on_all_cores(
    writer: &PartWriter,
    todo: Vec<Piece>,
    advance: part::Advance<'_>,
) -> Result<Vec<Part>, PinotError> {
    let has_failed = AtomicBool::new(false);
    let advance = |rows| if has_failed.load(Ordering::Relaxed) { Err(PinotError::Cancelled) } else { advance(rows) };
    let groups = pieces::group(todo, writer.file_bytes, threads::cores(), Grain::Part);
    let written = threads::try_map(&groups, threads::cores(), |pieces| match writer.write(pieces, &advance) {
        // Another worker's failure is the one to report.
        Err(PinotError::Cancelled) if has_failed.load(Ordering::Relaxed) => Ok(None),
        result => result.map(Some).inspect_err(|_| has_failed.store(true, Ordering::Relaxed)),
    })?;
    Ok(written.into_iter().flatten().collect())
}
