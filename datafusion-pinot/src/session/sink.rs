//! Keeps a sink from finishing its files when its query fails. DataFusion's take the error for the end of their rows.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan};
use futures::future::{Either, select};
use futures::{StreamExt, stream};

#[derive(Debug)]
pub(super) struct AbandonFailedWrites;

impl PhysicalOptimizerRule for AbandonFailedWrites {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let Some(write) = plan.downcast_ref::<DataSinkExec>() else { return Ok(plan) };
        Ok(Arc::new(DataSinkExec::new(
            Arc::clone(write.input()),
            Arc::new(Abandoning(write.clone())),
            write.sort_order().clone(),
        )))
    }

    fn name(&self) -> &str {
        "abandon_failed_writes"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

#[derive(Debug)]
struct Abandoning(DataSinkExec);

impl DisplayAs for Abandoning {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.sink().fmt_as(format, f)
    }
}

#[async_trait]
impl DataSink for Abandoning {
    fn schema(&self) -> &SchemaRef {
        self.0.sink().schema()
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.0.sink().metrics()
    }

    /// After an error the sink waits for rows that never come, until it is dropped.
    async fn write_all(&self, rows: SendableRecordBatchStream, context: &Arc<TaskContext>) -> Result<u64> {
        let ((failed, failures), schema) = (futures::channel::mpsc::unbounded(), rows.schema());
        let rows = rows.flat_map(move |batch| match batch {
            Ok(batch) => stream::iter([Ok(batch)]).left_stream(),
            Err(error) => {
                let _ = failed.unbounded_send(error);
                stream::pending().right_stream()
            }
        });
        let writing = self.0.sink().write_all(Box::pin(RecordBatchStreamAdapter::new(schema, rows)), context);
        match select(writing, failures.into_future()).await {
            Either::Left((written, _)) => written,
            Either::Right(((Some(error), _), _)) => Err(error),
            Either::Right(((None, _), writing)) => writing.await,
        }
    }
}
