//! Keeps a sink from finishing its files when its query fails. DataFusion's take the error for the end of their rows.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan};
use futures::future::{Either, select};
use futures::{StreamExt, stream};

use super::copy::StagedCopy;

/// `write`, which stages its files if it has a `copy`.
pub(super) fn guarded(write: &DataSinkExec, copy: Option<StagedCopy>) -> Arc<dyn ExecutionPlan> {
    let sink = GuardedSink { write: write.clone(), copy };
    Arc::new(DataSinkExec::new(Arc::clone(write.input()), Arc::new(sink), write.sort_order().clone()))
}

#[derive(Debug)]
struct GuardedSink {
    write: DataSinkExec,
    copy: Option<StagedCopy>,
}

impl DisplayAs for GuardedSink {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write.sink().fmt_as(format, f)
    }
}

#[async_trait]
impl DataSink for GuardedSink {
    fn schema(&self) -> &SchemaRef {
        self.write.sink().schema()
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.write.sink().metrics()
    }

    async fn write_all(&self, rows: SendableRecordBatchStream, context: &Arc<TaskContext>) -> Result<u64> {
        match &self.copy {
            Some(copy) => copy.write(self.write.sink(), rows, context).await,
            None => write_unless_failed(self.write.sink(), rows, context).await,
        }
    }
}

/// After an error the sink waits for rows that never come, until it is dropped.
pub(super) async fn write_unless_failed(
    sink: &dyn DataSink,
    rows: SendableRecordBatchStream,
    context: &Arc<TaskContext>,
) -> Result<u64> {
    let ((failed, failures), schema) = (futures::channel::mpsc::unbounded(), rows.schema());
    let rows = rows.flat_map(move |batch| match batch {
        Ok(batch) => stream::iter([Ok(batch)]).left_stream(),
        Err(error) => {
            let _ = failed.unbounded_send(error);
            stream::pending().right_stream()
        }
    });
    let writing = sink.write_all(Box::pin(RecordBatchStreamAdapter::new(schema, rows)), context);
    match select(writing, failures.into_future()).await {
        Either::Left((written, _)) => written,
        Either::Right(((Some(error), _), _)) => Err(error),
        Either::Right(((None, _), writing)) => writing.await,
    }
}
