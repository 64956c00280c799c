//! A random condition is moved below joins, groups, windows and `UNNEST` like any other. There it keeps or drops many
//! rows of the result at once, or changes their values. And two that are spelt alike become one. No report of this is
//! known upstream.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::projection::ProjectionExec;

use super::opaque::is_hidden;
use super::rules::{LogicalRule, Plan};

pub(super) fn is_random_call(expr: &Expr) -> bool {
    expr.is_volatile_node() && !is_hidden(expr)
}

pub(super) fn is_random(condition: &Expr) -> bool {
    condition.exists(|part| Ok(is_random_call(part))).unwrap_or(true)
}

/// `push_down_filter`, which is shown only the conditions that may move.
#[derive(Debug)]
pub(super) struct KeepSamples(pub(super) LogicalRule);

impl OptimizerRule for KeepSamples {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        if !has_random_condition(&plan) {
            return self.0.rewrite(plan, config);
        }
        let (conditions, mut input) = without_filters(plan);
        let of_join = take_join_conditions(&mut input);
        let must_stay = changes_rows(&input);
        let (staying, moving) = conditions.into_iter().partition(|condition| must_stay && is_random(condition));
        let moved = self.0.rewrite(filtered(input, moving)?, config)?.data;
        filtered(with_join_conditions(moved, of_join)?, staying).map(Transformed::yes)
    }
}

/// The conditions of the filters at the top of `plan`, and what is below them. The lowest come first, since they may guard
/// the others from errors. The rule would merge the filters too, but keep only one of two conditions that are spelt alike.
fn without_filters(mut plan: LogicalPlan) -> (Vec<Expr>, LogicalPlan) {
    let mut conditions = Vec::new();
    while let LogicalPlan::Filter(filter) = plan {
        conditions.splice(0..0, split_conjunction_owned(filter.predicate));
        plan = Arc::unwrap_or_clone(filter.input);
    }
    (conditions, plan)
}

/// Takes the random conditions out of `plan`, if it is a join.
fn take_join_conditions(plan: &mut LogicalPlan) -> Vec<Expr> {
    let LogicalPlan::Join(join) = plan else { return Vec::new() };
    let (random, other): (_, Vec<Expr>) =
        join.filter.take().into_iter().flat_map(split_conjunction_owned).partition(is_random);
    join.filter = conjunction(other);
    random
}

/// The physical `FilterPushdown` puts a projection's expression in the place of its column, which draws the value again.
pub(super) fn draws_values(node: &Plan) -> bool {
    let outputs = node.downcast_ref().map(ProjectionExec::expr).unwrap_or_default();
    outputs.iter().any(|output| is_volatile(&output.expr))
}

/// The rule takes several filters, and a join below them, as one.
fn has_random_condition(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Filter(filter) => is_random(&filter.predicate) || has_random_condition(&filter.input),
        LogicalPlan::Join(join) => join.filter.as_ref().is_some_and(is_random),
        _ => false,
    }
}

/// Whether a row of its input can become several, or bear on others.
fn changes_rows(plan: &LogicalPlan) -> bool {
    use LogicalPlan::{Aggregate, Distinct, Join, Unnest, Window};
    matches!(plan, Aggregate(_) | Distinct(_) | Join(_) | Unnest(_) | Window(_))
}

fn filtered(input: LogicalPlan, conditions: Vec<Expr>) -> Result<LogicalPlan> {
    match conjunction(conditions) {
        Some(condition) => Filter::try_new(condition, Arc::new(input)).map(LogicalPlan::Filter),
        None => Ok(input),
    }
}

/// Gives conditions back to the join that is at the top of `plan`, or below a filter there.
fn with_join_conditions(plan: LogicalPlan, mut conditions: Vec<Expr>) -> Result<LogicalPlan> {
    if conditions.is_empty() {
        return Ok(plan);
    }
    let restored = plan.transform_down(|node| match node {
        LogicalPlan::Join(mut join) => {
            join.filter = conjunction(join.filter.into_iter().chain(conditions.drain(..)));
            Ok(Transformed::new(LogicalPlan::Join(join), true, TreeNodeRecursion::Stop))
        }
        other => Ok(Transformed::no(other)),
    })?;
    Ok(restored.data)
}
