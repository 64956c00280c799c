//! Keeps the old local file when `COPY … TO` cannot encode a row. DataFusion would leave the rows so far in its place.

use std::path::PathBuf;

use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{TryStreamExt, stream};
use tempfile::TempPath;

use crate::PinotError;

#[derive(Debug)]
pub(super) struct Replacement {
    staged: TempPath,
    target: PathBuf,
}

impl Replacement {
    /// Points a `COPY` to a local file at a hidden file beside it.
    pub(super) fn redirect(plan: &mut LogicalPlan) -> Result<Option<Self>> {
        let LogicalPlan::Copy(copy) = plan else { return Ok(None) };
        let path = match copy.output_url.split_once("://") {
            Some(("file", path)) => percent_encoding::percent_decode_str(path).decode_utf8_lossy(),
            Some(_) => return Ok(None),
            None => copy.output_url.as_str().into(),
        };
        let target = PathBuf::from(&*path);
        // With partitions or with no extension, DataFusion takes the path for a folder.
        let is_file = copy.partition_by.is_empty()
            && target.extension().is_some()
            && !path.ends_with('/')
            && (target.is_file() || !target.exists());
        let Some(name) = target.file_name().filter(|_| is_file) else { return Ok(None) };

        let staged = target.with_file_name(format!(".{}-{}", uuid::Uuid::new_v4().simple(), name.display()));
        copy.output_url = staged.display().to_string();
        Ok(Some(Self { staged: TempPath::try_from_path(staged)?, target }))
    }

    /// Moves the file into place once `counts`, the statement's result, has ended well.
    pub(super) fn after(self, counts: SendableRecordBatchStream) -> SendableRecordBatchStream {
        let schema = counts.schema();
        let finish = async move {
            let counts: Vec<_> = counts.try_collect().await?;
            // With no rows, DataFusion may write no file.
            if self.staged.exists() || self.target.exists() {
                self.staged.persist(&self.target).map_err(|failure| PinotError::io(&self.target)(failure.error))?;
            }
            Result::<_>::Ok(stream::iter(counts.into_iter().map(Ok)))
        };
        Box::pin(RecordBatchStreamAdapter::new(schema, stream::once(finish).try_flatten()))
    }
}
