//! From a parsed statement to one that is ready to run.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{ParamValues, Result};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::Statement;

use super::copy::Replacement;
use super::install::is_installed;
use super::simple::{SimplePlanner, is_simple};
use crate::Dialect;

pub(super) struct Planner {
    pub(super) state: SessionState,
    task: Arc<TaskContext>,
    simple: Option<SimplePlanner>,
}

pub(super) enum Planned {
    /// A statement that the context itself carries out.
    Definition(LogicalPlan),
    Query(PreparedQuery),
}

impl Planner {
    pub(super) fn new(context: &SessionContext) -> Self {
        let state = context.state();
        Self { simple: is_installed(&state).then(|| SimplePlanner::new(&state)), task: context.task_ctx(), state }
    }

    pub(super) async fn plan(
        &self,
        statement: Statement,
        dialect: Dialect,
        parameters: Option<ParamValues>,
    ) -> Result<Planned> {
        let mut logical = dialect.plan(&self.state, statement).await?;
        if let Some(parameters) = parameters {
            logical = logical.with_param_values(parameters)?;
        }
        let is_command = matches!(logical, LogicalPlan::Dml(_) | LogicalPlan::Copy(_));
        let replacement = Replacement::redirect(&mut logical)?;
        let plan = match (logical, &self.simple) {
            (logical @ (LogicalPlan::Ddl(_) | LogicalPlan::Statement(_)), _) => {
                return Ok(Planned::Definition(logical));
            }
            (logical, Some(simple)) if is_simple(&logical) => simple.plan(logical, &self.state).await?,
            (logical, _) => self.state.create_physical_plan(&logical).await?,
        };
        Ok(Planned::Query(PreparedQuery { plan, task: Arc::clone(&self.task), is_command, replacement }))
    }
}

/// A statement that is ready to run, on the segments that its tables had when it was planned.
#[derive(Debug)]
pub struct PreparedQuery {
    plan: Arc<dyn ExecutionPlan>,
    task: Arc<TaskContext>,
    is_command: bool,
    replacement: Option<Replacement>,
}

impl PreparedQuery {
    pub(super) fn command(plan: Arc<dyn ExecutionPlan>, task: Arc<TaskContext>) -> Self {
        Self { plan, task, is_command: true, replacement: None }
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
        let rows = execute_stream(self.plan, self.task)?;
        Ok(match self.replacement {
            Some(replacement) => replacement.after(rows),
            None => rows,
        })
    }
}
