//! The workarounds that need both the logical plan and the physical one.

use std::borrow::Cow;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DataFusionError, Result};
use datafusion::datasource::sink::DataSinkExec;
use datafusion::execution::SessionState;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::sanity_checker::SanityCheckPlan;

use super::constants::check_limits;
use super::copy::StagedCopy;
use super::correlation::explain_failure;
use super::failed_writes::guarded;
use super::files::{check_csv_tables, find_every_spelling, listing_tables};
use super::orderings::{sort_by_columns, windows_by_columns, with_unknown_input};
use super::row_changes;
use super::rules::Plan;
use super::spilling_joins::keep_loops_in_memory;

#[derive(Debug)]
pub(super) struct GuardedPlanner(pub(super) Arc<dyn QueryPlanner + Send + Sync>);

/// Whether running `plan` changes something, as `INSERT` does even under `EXPLAIN ANALYZE`.
pub(crate) fn writes(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Analyze(analyze) => writes(&analyze.input),
        other => matches!(other, LogicalPlan::Dml(_) | LogicalPlan::Copy(_)),
    }
}

/// The memory limit holds on this machine alone.
#[cfg_attr(not(feature = "distributed"), allow(unused_variables))]
fn runs_here(plan: &Plan) -> bool {
    #[cfg(feature = "distributed")]
    if crate::distributed::has_tasks(plan) {
        return false;
    }
    true
}

impl GuardedPlanner {
    /// DataFusion rejects its own plan when it cannot prove an order that it has arranged. The second try leaves it
    /// nothing to prove: keys are columns of which nothing is known, and there is one partition, so none are merged.
    async fn plan(&self, logical: &LogicalPlan, session: &dyn Session) -> Result<Plan> {
        let planned = self.0.create_physical_plan(logical, session).await;
        let is_rejected =
            matches!(&planned, Err(DataFusionError::Context(rule, _)) if rule == SanityCheckPlan::new().name());
        if !is_rejected {
            return planned;
        }
        if let Some(state) = session.as_any().downcast_ref::<SessionState>() {
            let mut state = state.clone();
            state.config_mut().options_mut().execution.target_partitions = 1;
            let mut plain = logical.clone();
            for rewrite in [sort_by_columns, windows_by_columns, with_unknown_input] {
                plain = plain.transform_up_with_subqueries(rewrite)?.data;
            }
            if let Ok(plan) = self.0.create_physical_plan(&plain, &state).await {
                return Ok(plan);
            }
        }
        planned
    }
}

#[async_trait]
impl QueryPlanner for GuardedPlanner {
    async fn create_physical_plan(&self, logical: &LogicalPlan, session: &dyn Session) -> Result<Plan> {
        let tables = listing_tables(logical)?;
        let mut logical = row_changes::mend(logical)?.map_or(Cow::Borrowed(logical), Cow::Owned);
        if tables.iter().any(|table| !table.options().table_partition_cols.is_empty()) {
            logical = Cow::Owned(logical.into_owned().transform_up_with_subqueries(find_every_spelling)?.data);
        }
        let logical = logical.as_ref();
        let (redirected, mut copy) = StagedCopy::redirect(logical, session)?.unzip();
        if let Some(copy) = &copy {
            copy.undo_killed_writes(session).await?;
        }
        check_csv_tables(&tables, session).await?;
        let planned = self.plan(redirected.as_ref().unwrap_or(logical), session).await;
        let mut plan =
            planned.map_err(|error| check_limits(logical).err().unwrap_or_else(|| explain_failure(error, logical)))?;
        if matches!(session.runtime_env().memory_pool.memory_limit(), MemoryLimit::Finite(_)) && runs_here(&plan) {
            plan = keep_loops_in_memory(plan, session.runtime_env())?;
        }
        if !writes(logical) {
            return Ok(plan);
        }
        plan.transform_up(|node| match node.downcast_ref::<DataSinkExec>() {
            Some(write) => Ok(Transformed::yes(guarded(write, copy.take()))),
            None => Ok(Transformed::no(node)),
        })
        .data()
    }
}
