use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::DataFrame;

/// A statement that is ready to run, on the segments that its tables had when it was planned.
#[derive(Debug)]
pub struct PreparedQuery {
    pub(super) plan: Arc<dyn ExecutionPlan>,
    pub(super) task: Arc<TaskContext>,
    pub(super) is_command: bool,
}

impl PreparedQuery {
    /// For the `result` of a statement that the context has carried out.
    pub(super) async fn of_definition(result: DataFrame) -> Result<Self> {
        Ok(Self { plan: result.create_physical_plan().await?, task: Arc::new(result.task_ctx()), is_command: true })
    }

    /// The columns of its result.
    pub fn schema(&self) -> SchemaRef {
        self.plan.schema()
    }

    /// Whether it changes something, as `COPY` and `CREATE VIEW` do, so that it should run exactly once.
    pub fn is_command(&self) -> bool {
        self.is_command
    }

    /// Starts it. Dropping the stream cancels it.
    pub fn execute(self) -> Result<SendableRecordBatchStream> {
        execute_stream(self.plan, self.task)
    }
}
