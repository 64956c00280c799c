//! Makes `COPY … TO` write the path that was named, and only once its rows are complete.
//!
//! DataFusion takes a path for a glob or a URL, finishes its files after it has failed to encode a row, and hides why a
//! write failed. So it only encodes: into a store of ours, whose files are staged and then committed.
//!
//! | File | Job |
//! |---|---|
//! | `format` | Decides the format and the compression from the statement and the extension |
//! | `target` | Reads the path, and commits files to it |
//! | `store` | Takes DataFusion's writes |

mod format;
mod store;
mod target;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::catalog::Session;
use datafusion::common::{Result, exec_err};
use datafusion::datasource::sink::DataSink;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Analyze, LogicalPlan};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
pub(crate) use format::choose_copy_format;
use futures::{StreamExt, TryStreamExt, stream};
use store::StagedFiles;
use target::Target;

use super::failed_writes::write_unless_failed;
use crate::Compression;

/// DataFusion's option that says whether the path is a file or a folder.
const SINGLE_FILE: &str = "single_file_output";

/// What a `COPY` was asked to write.
#[derive(Debug)]
pub(super) struct StagedCopy {
    target: Target,
    compression: Option<Compression>,
    partition_by: Vec<String>,
}

impl StagedCopy {
    /// If `plan` runs a `COPY`, gives the same plan with the staging store as its target.
    pub(super) fn redirect(plan: &LogicalPlan, session: &dyn Session) -> Result<Option<(LogicalPlan, Self)>> {
        if let LogicalPlan::Analyze(analyze) = plan {
            let Some((input, staged)) = Self::redirect(&analyze.input, session)? else { return Ok(None) };
            return Ok(Some((LogicalPlan::Analyze(Analyze { input: Arc::new(input), ..analyze.clone() }), staged)));
        }
        let LogicalPlan::Copy(copy) = plan else { return Ok(None) };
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
        let staged = Self { target, compression, partition_by: copy.partition_by.clone() };
        Ok(Some((LogicalPlan::Copy(copy), staged)))
    }

    /// Has `sink` encode `rows`, and commits its files if all went well.
    pub(super) async fn write(
        &self,
        sink: &dyn DataSink,
        rows: SendableRecordBatchStream,
        context: &TaskContext,
    ) -> Result<u64> {
        let (folder, name) = self.target.staging_folder()?;
        let files = StagedFiles::new(Arc::clone(&folder), name, self.compression);
        let written = write_unless_failed(sink, self.checked(rows).await?, &files.context_like(context)?).await;
        files.check()?;
        let count = written?;
        self.target.commit(&folder, files.finish()?).await?;
        Ok(count)
    }

    /// The same rows in at least one batch, since a folder would otherwise get no file to show the columns.
    async fn checked(&self, rows: SendableRecordBatchStream) -> Result<SendableRecordBatchStream> {
        let schema = rows.schema();
        let mut rows = rows.fuse();
        let first = rows.try_next().await?.unwrap_or_else(|| RecordBatch::new_empty(Arc::clone(&schema)));
        let partition_by = self.partition_by.clone();
        let rows = stream::iter([Ok(first)]).chain(rows);
        let rows = rows.map(move |batch| refuse_null_partitions(batch?, &partition_by));
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, rows)))
    }
}

/// DataFusion would put such rows in the folder of 0, or of empty text.
fn refuse_null_partitions(batch: RecordBatch, partition_by: &[String]) -> Result<RecordBatch> {
    let has_null = |name: &&String| batch.column_by_name(name).is_some_and(|column| column.logical_null_count() > 0);
    match partition_by.iter().find(has_null) {
        Some(name) => exec_err!("COPY cannot partition by {name:?}, which has a NULL: use COALESCE, or export"),
        None => Ok(batch),
    }
}
