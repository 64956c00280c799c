//! DataFusion drops the keys of a sort, a `GROUP BY` or a `DISTINCT` that it believes other keys decide, and a projection
//! that it believes another has done. These are the places where it is mistaken.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, Result, plan_err};
use datafusion::logical_expr::builder::add_group_by_exprs_from_dependencies;
use datafusion::logical_expr::{Aggregate, Distinct, Expr, LogicalPlan, Projection};
use datafusion::optimizer::OptimizerConfig;

use super::cast_keys::is_cast;
use super::opaque::opaque;
use crate::expr::map_keeping_names;

/// Those of any node below count: the optimizer can remove what hides them, as when it makes a `FULL JOIN` a `LEFT JOIN`.
fn has_dependencies(plan: &LogicalPlan) -> bool {
    // A `DISTINCT` gets its own once it has become an aggregate.
    let has_own = |node: &LogicalPlan| {
        Ok(matches!(node, LogicalPlan::Distinct(_)) || !node.schema().functional_dependencies().is_empty())
    };
    plan.exists(has_own).unwrap_or(true)
}

/// After a join, a key decides only its own side's columns. Groups above take it to decide all of theirs.
fn has_partial_key(plan: &LogicalPlan) -> bool {
    plan.exists(|node| Ok(matches!(node, LogicalPlan::Join(_)))).unwrap_or(true) && has_dependencies(plan)
}

/// `UNIQUE` allows many nulls, which are equal to a `GROUP BY` (apache/datafusion#26220).
fn has_unique_column(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::TableScan(_)) && plan.schema().functional_dependencies().iter().any(|key| key.nullable)
}

fn misreads_input(plan: &LogicalPlan) -> bool {
    match plan {
        // A key no longer decides a row that has become several (apache/datafusion#25892).
        LogicalPlan::Unnest(unnest) => has_dependencies(&unnest.input),
        LogicalPlan::Sort(sort) => sort.expr.iter().any(|key| is_cast(&key.expr)) && has_dependencies(&sort.input),
        LogicalPlan::Aggregate(groups) if groups.group_expr.iter().any(is_cast) => has_dependencies(&groups.input),
        LogicalPlan::Aggregate(groups) => groups.group_expr.len() > 1 && has_partial_key(&groups.input),
        LogicalPlan::Distinct(Distinct::All(input)) => input.schema().fields().len() > 1 && has_partial_key(input),
        LogicalPlan::Distinct(Distinct::On(on)) => on.on_expr.len() > 1 && has_partial_key(&on.input),
        _ => false,
    }
}

pub(super) fn has_false_dependency(plan: &LogicalPlan) -> bool {
    has_unique_column(plan) || misreads_input(plan)
}

pub(super) fn drop_false_dependencies(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let plan = if has_unique_column(&plan) {
        without_dependencies(plan)?
    } else if misreads_input(&plan) {
        plan.map_children(|input| without_dependencies(input).map(Transformed::yes))?.data
    } else {
        plan
    };
    plan.recompute_schema().map(Transformed::yes)
}

/// Whether the node, as its input's schema now stands, claims a dependency that may not hold.
fn claims_too_much(plan: &LogicalPlan) -> bool {
    let reads_dependencies = plan.inputs().iter().any(|input| !input.schema().functional_dependencies().is_empty());
    has_unique_column(plan) || reads_dependencies && misreads_input(plan)
}

/// `DataFrame::aggregate` ends the keys with every column that it believes they decide. Where that may be false, such a key
/// could split the groups, and nothing shows whether the user gave it. `relations` keeps SQL from this.
pub(super) fn doubtful_key(plan: &LogicalPlan) -> Option<&Expr> {
    let LogicalPlan::Aggregate(Aggregate { group_expr: keys, input, .. }) = plan else { return None };
    if input.schema().functional_dependencies().is_empty() {
        return None;
    }
    let gives_all_keys = |&count: &usize| {
        add_group_by_exprs_from_dependencies(keys[..count].to_vec(), input.schema()).is_ok_and(|all| all == *keys)
    };
    let (given, added) = keys.split_at((1..keys.len()).find(gives_all_keys)?);
    let is_doubtful = given.iter().any(is_cast) || input.exists(|node| Ok(claims_too_much(node))).unwrap_or(true);
    added.first().filter(|_| is_doubtful)
}

pub(super) fn refuse_doubtful_keys(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match doubtful_key(&plan) {
        Some(key) => plan_err!(
            "DataFusion may have added {key} to the keys of these groups, which would split them: write the query as SQL, \
             and run it with PinotSession::sql"
        ),
        None => Ok(Transformed::no(plan)),
    }
}

fn without_dependencies(plan: LogicalPlan) -> Result<LogicalPlan> {
    let hide = |column: Column| opaque(Expr::Column(column.clone())).alias_qualified(column.relation, column.name);
    let outputs: Vec<Expr> = plan.schema().columns().into_iter().map(hide).collect();
    Projection::try_new(outputs, Arc::new(plan)).map(LogicalPlan::Projection)
}

/// Two projections with the same expressions become one, as if `x * 2 AS x` twice were once (apache/datafusion#24686).
pub(super) fn tell_projections_apart(plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
    let is_computed = |output: &Expr| output.try_as_col().is_none();
    let is_repeated = |Projection { expr, input, .. }: &Projection| {
        matches!(&**input, LogicalPlan::Projection(inner) if inner.expr == *expr) && expr.iter().any(is_computed)
    };
    match plan {
        LogicalPlan::Projection(mut projection) if is_repeated(&projection) => {
            let hide = |output: Expr| if is_computed(&output) { opaque(output.unalias()) } else { output };
            let inner = Arc::unwrap_or_clone(projection.input);
            projection.input = Arc::new(map_keeping_names(inner, |output, _| Ok(Transformed::yes(hide(output))))?.data);
            Ok(Transformed::yes(LogicalPlan::Projection(projection)))
        }
        other => Ok(Transformed::no(other)),
    }
}
