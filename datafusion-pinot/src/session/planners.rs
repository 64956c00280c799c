//! Copies of a context's state, kept between statements since making one takes as long as running a small query.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use datafusion::common::{DataFusionError, Result};
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionContext;

use super::PreparedQuery;
use super::install::has_pushdown;
use super::simple::{SimplePlanner, is_simple};
use crate::workarounds::writes;

/// It plans one statement at a time, since its state holds that statement's start time.
pub(super) struct Planner {
    pub(super) state: SessionState,
    task: Arc<TaskContext>,
    simple: Option<SimplePlanner>,
    version: u64,
}

impl Planner {
    fn new(context: &SessionContext, version: u64) -> Self {
        let state = context.state();
        let simple = has_pushdown(&state).then(|| SimplePlanner::new(&state));
        Self { task: Arc::new(TaskContext::from(&state)), simple, state, version }
    }

    /// The name of the analyzer rule that has refused a statement says nothing to its author.
    fn without_rule_name(&self, error: DataFusionError) -> DataFusionError {
        let is_rule = |name: &str| self.state.analyzer().rules.iter().any(|rule| rule.name() == name);
        match error {
            DataFusionError::Context(name, cause) if is_rule(&name) => *cause,
            other => other,
        }
    }

    pub(super) async fn prepare(&self, logical: LogicalPlan) -> Result<PreparedQuery> {
        let is_command = writes(&logical);
        let plan = match &self.simple {
            Some(simple) if is_simple(&logical) => simple.plan(logical, &self.state).await,
            _ => self.state.create_physical_plan(&logical).await,
        };
        let plan = plan.map_err(|error| self.without_rule_name(error))?;
        Ok(PreparedQuery { plan, task: Arc::clone(&self.task), is_command })
    }
}

#[derive(Default)]
pub(super) struct Planners(Mutex<Idle>);

#[derive(Default)]
struct Idle {
    planners: Vec<Planner>,
    /// Counts the times that the context may have changed.
    version: u64,
}

impl Planners {
    fn idle(&self) -> MutexGuard<'_, Idle> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A planner for a statement that starts now.
    pub(super) fn take(&self, context: &SessionContext) -> Planner {
        let mut idle = self.idle();
        let mut planner = idle.planners.pop().unwrap_or_else(|| Planner::new(context, idle.version));
        planner.state.mark_start_execution();
        planner
    }

    pub(super) fn give_back(&self, planner: Planner) {
        let mut idle = self.idle();
        if planner.version == idle.version {
            idle.planners.push(planner);
        }
    }

    pub(super) fn forget(&self) {
        let mut idle = self.idle();
        idle.planners.clear();
        idle.version += 1;
    }
}
