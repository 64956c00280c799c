//! Quicker planning for queries on one table. Planning takes most of the time of a selective query.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan};
use datafusion::optimizer::{Optimizer, OptimizerContext};
use datafusion::physical_plan::ExecutionPlan;

use crate::PinotTable;
use crate::expr::is_subquery;
use crate::workarounds::RULES_FOR_JOINS;

/// DataFusion's rules for the joins, unions and subqueries that such a query does not have, and for
/// the common subexpressions that the scan finds by itself.
const NEEDLESS_RULES: [&str; 12] = [
    "rewrite_set_comparison",
    "optimize_unions",
    "unions_to_filter",
    "eliminate_join",
    "decorrelate_predicate_subquery",
    "scalar_subquery_to_join",
    "decorrelate_lateral_join",
    "extract_equijoin_predicate",
    "eliminate_cross_join",
    "filter_null_join_keys",
    "eliminate_outer_join",
    "common_sub_expression_eliminate",
];

/// Optimizes in one pass with the rules that can apply, where DataFusion repeats all until nothing changes.
pub(super) struct SimplePlanner {
    optimizer: Optimizer,
    options: Arc<datafusion::config::ConfigOptions>,
}

/// Whether `plan` is one `SELECT` from one Pinot table, and nothing more.
pub(super) fn is_simple(plan: &LogicalPlan) -> bool {
    let has_no_subquery =
        |exprs: &[Expr]| exprs.iter().all(|expr| !expr.exists(|node| Ok(is_subquery(node))).unwrap_or(true));
    let is_plain = match plan {
        LogicalPlan::TableScan(scan) => {
            return source_as_provider(&scan.source).is_ok_and(|table| table.is::<PinotTable>());
        }
        LogicalPlan::SubqueryAlias(alias) => matches!(*alias.input, LogicalPlan::TableScan(_)),
        LogicalPlan::Projection(projection) => has_no_subquery(&projection.expr),
        LogicalPlan::Filter(filter) => has_no_subquery(std::slice::from_ref(&filter.predicate)),
        LogicalPlan::Aggregate(_)
        | LogicalPlan::Unnest(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Distinct(Distinct::All(_)) => has_no_subquery(&plan.expressions()),
        _ => false,
    };
    is_plain && plan.inputs().into_iter().all(is_simple)
}

impl SimplePlanner {
    pub(super) fn new(state: &SessionState) -> Self {
        let is_needless = |name: &str| NEEDLESS_RULES.contains(&name) || RULES_FOR_JOINS.contains(&name);
        let rules = state.optimizers().iter().filter(|rule| !is_needless(rule.name()));
        let mut options = Arc::clone(state.config_options());
        Arc::make_mut(&mut options).optimizer.max_passes = state.config_options().optimizer.max_passes.min(1);
        Self { optimizer: Optimizer::with_rules(rules.cloned().collect()), options }
    }

    pub(super) async fn plan(&self, plan: LogicalPlan, state: &SessionState) -> Result<Arc<dyn ExecutionPlan>> {
        let start = state.execution_props().query_execution_start_time;
        let config = start.into_iter().fold(
            OptimizerContext::new_with_config_options(Arc::clone(&self.options)),
            OptimizerContext::with_query_execution_start_time,
        );
        let analyzed = state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {})?;
        state.query_planner().create_physical_plan(&self.optimizer.optimize(analyzed, &config, |_, _| {})?, state).await
    }
}
