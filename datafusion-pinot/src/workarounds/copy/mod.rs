//! Makes `COPY … TO`, and `INSERT` into an external table, write the path that was named, once their rows are complete.
//!
//! DataFusion takes a path for a glob or a URL, finishes its files after it has failed to encode a row, and hides why a
//! write failed. So it only encodes: into a store of ours, whose files are staged and then committed.
//!
//! | File | Job |
//! |---|---|
//! | `format` | Decides the format and the compression from the statement and the extension |
//! | `target` | Reads the path, and commits files to it |
//! | `pending` | Takes back what a killed run has left in a store's folder |
//! | `store` | Takes DataFusion's writes |

mod format;
mod pending;
mod store;
mod target;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::catalog::Session;
use datafusion::common::{Result, exec_err, plan_err};
use datafusion::datasource::listing::{ListingTable, ListingTableUrl};
use datafusion::datasource::sink::DataSink;
use datafusion::datasource::source_as_provider;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::dml::CopyTo;
use datafusion::logical_expr::{Analyze, DmlStatement, LogicalPlan, WriteOp};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
pub(crate) use format::choose_copy_format;
use futures::{StreamExt, TryStreamExt, stream};
use store::{Naming, StagedFiles};
use target::Target;

use super::failed_writes::write_unless_failed;
use crate::Compression;

/// DataFusion's option that says whether the path is a file or a folder.
const SINGLE_FILE: &str = "single_file_output";

/// The files that a statement was asked to write.
#[derive(Debug)]
pub(super) struct StagedCopy {
    target: Target,
    naming: Naming,
    compression: Option<Compression>,
    partition_by: Vec<String>,
    /// Whether no rows still give a file, which shows the columns.
    needs_a_file: bool,
}

impl StagedCopy {
    /// If `plan` writes files, gives the plan to run in its place.
    pub(super) fn redirect(plan: &LogicalPlan, session: &dyn Session) -> Result<Option<(LogicalPlan, Self)>> {
        match plan {
            LogicalPlan::Analyze(analyze) => {
                let Some((input, staged)) = Self::redirect(&analyze.input, session)? else { return Ok(None) };
                Ok(Some((LogicalPlan::Analyze(Analyze { input: Arc::new(input), ..analyze.clone() }), staged)))
            }
            LogicalPlan::Copy(copy) => Self::of_copy(copy, session).map(Some),
            LogicalPlan::Dml(insert) => Ok(Self::of_insert(insert, session)?.map(|staged| (plan.clone(), staged))),
            _ => Ok(None),
        }
    }

    /// `None` unless it is an `INSERT` into a table of files.
    fn of_insert(insert: &DmlStatement, session: &dyn Session) -> Result<Option<Self>> {
        let provider = source_as_provider(&insert.target).ok().filter(|_| matches!(insert.op, WriteOp::Insert(_)));
        let Some(table) = provider.as_ref().and_then(|provider| provider.downcast_ref::<ListingTable>()) else {
            return Ok(None);
        };
        // DataFusion refuses to write to one file.
        let Some(location) = table.table_paths().first().filter(|path| path.is_collection()) else { return Ok(None) };
        let Some(ending) = format::ending_in_table(table.options(), location)? else {
            let name = &insert.table_name;
            return plan_err!("{name} would not read new files, since it has a pattern or another extension: use COPY");
        };
        Ok(Some(Self {
            target: Target::of_table(location, session.runtime_env())?,
            naming: Naming { sink_url: location.clone(), ending },
            compression: None,
            partition_by: table.options().table_partition_cols.iter().map(|(name, _)| name.clone()).collect(),
            needs_a_file: false,
        }))
    }

    /// The same statement with the staging store as its target.
    fn of_copy(copy: &CopyTo, session: &dyn Session) -> Result<(LogicalPlan, Self)> {
        let mut copy = copy.clone();
        let is_single_file = match copy.options.remove(SINGLE_FILE) {
            _ if !copy.partition_by.is_empty() => Some(false),
            Some(given) => Some(given.trim() == "true"),
            None => None,
        };
        let target = Target::parse(&copy.output_url, is_single_file, session.runtime_env())?;
        let compression = format::take_compression(&mut copy, target.is_folder, session)?;
        copy.options.insert(SINGLE_FILE.to_owned(), (!target.is_folder).to_string());
        copy.output_url = store::URL.to_owned();
        let ending = compression.map(|compression| format!(".{}", compression.extension())).unwrap_or_default();
        let naming = Naming { sink_url: ListingTableUrl::parse(store::URL)?, ending };
        let staged = Self { target, naming, compression, partition_by: copy.partition_by.clone(), needs_a_file: true };
        Ok((LogicalPlan::Copy(copy), staged))
    }

    /// This must come before any listing of the statement's tables, or it could count rows that then go.
    pub(super) async fn undo_killed_writes(&self, session: &dyn Session) -> Result<()> {
        if self.target.is_folder {
            self.target.undo_killed_writes().await?;
            if let Some(listings) = session.runtime_env().cache_manager.get_list_files_cache() {
                listings.clear();
            }
        }
        Ok(())
    }

    /// Has `sink` encode `rows`, and commits its files if all went well.
    pub(super) async fn write(
        &self,
        sink: &dyn DataSink,
        rows: SendableRecordBatchStream,
        context: &TaskContext,
    ) -> Result<u64> {
        let (folder, name) = self.target.staging_folder()?;
        let files = StagedFiles::new(self.naming.clone(), Arc::clone(&folder), name, self.compression);
        let written = write_unless_failed(sink, self.checked(rows).await?, &files.context_like(context)?).await;
        files.check()?;
        let count = written?;
        self.target.commit(&folder, files.finish()?).await?;
        Ok(count)
    }

    /// The same rows. DataFusion makes a folder's first file only for a batch, so an empty one may be added.
    async fn checked(&self, rows: SendableRecordBatchStream) -> Result<SendableRecordBatchStream> {
        let schema = rows.schema();
        let mut rows = rows.fuse();
        let empty = || self.needs_a_file.then(|| RecordBatch::new_empty(Arc::clone(&schema)));
        let first = rows.try_next().await?.or_else(empty);
        let partition_by = self.partition_by.clone();
        let rows = stream::iter(first.map(Ok)).chain(rows);
        let rows = rows.map(move |batch| refuse_null_partitions(batch?, &partition_by));
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, rows)))
    }
}

/// DataFusion would put such rows in the folder of 0, or of empty text.
fn refuse_null_partitions(batch: RecordBatch, partition_by: &[String]) -> Result<RecordBatch> {
    let has_null = |name: &&String| batch.column_by_name(name).is_some_and(|column| column.logical_null_count() > 0);
    match partition_by.iter().find(has_null) {
        Some(name) => exec_err!("files cannot be partitioned by {name:?}, which has a NULL: use COALESCE, or export"),
        None => Ok(batch),
    }
}
