//! A random condition is moved below joins, groups, windows and `UNNEST` like any other. There it keeps or drops many
//! rows of the result at once, or changes their values. No report of this is known upstream.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan};
use datafusion::optimizer::OptimizerConfig;

use super::opaque::is_hidden;

pub(super) fn is_random_call(expr: &Expr) -> bool {
    expr.is_volatile_node() && !is_hidden(expr)
}

fn is_random(condition: &Expr) -> bool {
    condition.exists(|part| Ok(is_random_call(part))).unwrap_or(true)
}

/// For `push_down_filter`, which first makes one filter of several.
pub(super) fn must_stay(mut plan: &LogicalPlan, _: &dyn OptimizerConfig) -> bool {
    let mut is_sampled = false;
    while let LogicalPlan::Filter(filter) = plan {
        is_sampled |= is_random(&filter.predicate);
        plan = &filter.input;
    }
    match plan {
        LogicalPlan::Join(join) => is_sampled || join.filter.as_ref().is_some_and(is_random),
        LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_) | LogicalPlan::Window(_) | LogicalPlan::Unnest(_) => {
            is_sampled
        }
        _ => false,
    }
}

/// Gives the other conditions a filter of their own below the one that must stay, so that they still move.
pub(super) fn free_other_conditions(
    plan: LogicalPlan,
    config: &dyn OptimizerConfig,
) -> Result<Transformed<LogicalPlan>> {
    if let LogicalPlan::Filter(filter) = &plan
        && must_stay(&plan, config)
    {
        let (random, other): (Vec<Expr>, Vec<Expr>) =
            split_conjunction(&filter.predicate).into_iter().cloned().partition(is_random);
        if let Some((random, other)) = conjunction(random).zip(conjunction(other)) {
            let below = LogicalPlan::Filter(Filter::try_new(other, Arc::clone(&filter.input))?);
            return Ok(Transformed::yes(LogicalPlan::Filter(Filter::try_new(random, Arc::new(below))?)));
        }
    }
    Ok(Transformed::no(plan))
}
