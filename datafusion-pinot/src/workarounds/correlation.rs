//! Refuses the correlated subqueries that DataFusion would answer wrongly.
//!
//! It turns a subquery into a join by lifting each condition on the outer row to the top, past operators that such a
//! condition may not pass (apache/datafusion#25284, #25529, #25764, #25808, #25838, #26640).

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DataFusionError, JoinType, Result, plan_datafusion_err, plan_err};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Aggregate, Distinct, Expr, Join, LogicalPlan, Operator, SkipType, Subquery};

use super::sampling::is_random;
use crate::expr::has_expression;

pub(super) fn is_correlated(plan: &LogicalPlan) -> bool {
    plan.exists(|node| Ok(node.contains_outer_reference())).unwrap_or(true)
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Use {
    Exists,
    In,
    Scalar,
    Lateral,
}

/// What stands between an operator and the top of its subquery.
#[derive(Clone, Copy)]
struct Above {
    used_as: Use,
    /// Nothing that tells one row from many.
    only_projections: bool,
    /// Only operators that take one row at a time.
    only_row_by_row: bool,
    /// Grouping, which will take the inner side of each condition as one more key.
    groups: bool,
    /// An inner lateral join, which keeps an aggregate's row as nulls where a filter has dropped it.
    pads_dropped_row: bool,
}

fn refusal(place: &str) -> DataFusionError {
    plan_datafusion_err!("a subquery cannot refer to the outer query {place}: write it as a join")
}

pub(super) fn lateral_subquery(plan: &LogicalPlan) -> Option<&Subquery> {
    let LogicalPlan::Join(join) = plan else { return None };
    let right = if let LogicalPlan::SubqueryAlias(alias) = &*join.right { &alias.input } else { &join.right };
    if let LogicalPlan::Subquery(subquery) = &**right { Some(subquery) } else { None }
}

pub(super) fn as_subquery(expr: &Expr) -> Option<(&Subquery, Use)> {
    match expr {
        Expr::Exists(test) => Some((&test.subquery, Use::Exists)),
        Expr::InSubquery(test) => Some((&test.subquery, Use::In)),
        Expr::SetComparison(test) => Some((&test.subquery, Use::In)),
        Expr::ScalarSubquery(subquery) => Some((subquery, Use::Scalar)),
        _ => None,
    }
}

pub(super) fn has_subquery(plan: &LogicalPlan) -> Result<bool> {
    Ok(lateral_subquery(plan).is_some() || has_expression(plan, |expr| as_subquery(expr).is_some())?)
}

/// Checks the subqueries of one node. It runs after type coercion.
pub(super) fn check_subqueries(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let check_subquery = |subquery: &Subquery, used_as| {
        let is_inner = matches!(&plan, LogicalPlan::Join(join) if join.join_type == JoinType::Inner);
        let pads_dropped_row = is_inner && used_as == Use::Lateral;
        let top = Above { used_as, only_projections: true, only_row_by_row: true, groups: false, pads_dropped_row };
        check(&subquery.subquery, top)
    };
    if let Some(subquery) = lateral_subquery(&plan) {
        check_subquery(subquery, Use::Lateral)?;
    }
    plan.apply_expressions(|expr| {
        expr.apply(|expr| {
            if let Some((subquery, used_as)) = as_subquery(expr) {
                check_subquery(subquery, used_as)?;
            }
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    Ok(Transformed::no(plan))
}

fn check(plan: &LogicalPlan, above: Above) -> Result<()> {
    if !is_correlated(plan) {
        return Ok(());
    }
    let other = Above { only_projections: false, only_row_by_row: false, ..above };
    // Whether a row comes twice matters only to a subquery whose rows are kept, or counted.
    let distinct = Above { groups: above.groups || matches!(above.used_as, Use::Scalar | Use::Lateral), ..other };
    let below = match plan {
        LogicalPlan::Projection(projection) => {
            let has_constant = projection.expr.iter().any(|expr| !expr.any_column_refs());
            // For an outer row with no match, an aggregate's row is rebuilt from what reads the aggregates alone.
            let keeps_empty_row = above.used_as != Use::Lateral || !has_constant;
            Above { only_row_by_row: above.only_row_by_row && keeps_empty_row, ..above }
        }
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Sort(_) => above,
        LogicalPlan::Filter(filter) => {
            if is_random(&filter.predicate) {
                return plan_err!(
                    "a random condition in a correlated subquery would not be drawn for each outer row: use a join"
                );
            }
            if above.groups {
                check_keys(&filter.predicate)?;
            }
            Above {
                only_projections: false,
                only_row_by_row: above.only_row_by_row && !above.pads_dropped_row,
                ..above
            }
        }
        LogicalPlan::Limit(limit) => {
            let is_ignored = above.used_as == Use::Exists && above.only_projections;
            if !is_ignored || !matches!(limit.get_skip_type()?, SkipType::Literal(0)) {
                return Err(refusal("under LIMIT or OFFSET"));
            }
            above
        }
        LogicalPlan::Distinct(Distinct::All(_)) => distinct,
        LogicalPlan::Aggregate(aggregate) => {
            check_aggregate(aggregate, above)?;
            if aggregate.aggr_expr.is_empty() { distinct } else { Above { groups: true, ..other } }
        }
        LogicalPlan::Join(join) => {
            check_join(join)?;
            other
        }
        LogicalPlan::Window(_) | LogicalPlan::Distinct(Distinct::On(_)) => {
            return Err(refusal("under a window function or DISTINCT ON"));
        }
        // It is checked by itself.
        LogicalPlan::Subquery(_) => return Ok(()),
        _ => other,
    };
    plan.inputs().into_iter().try_for_each(|input| check(input, below))
}

fn check_aggregate(aggregate: &Aggregate, above: Above) -> Result<()> {
    if matches!(aggregate.group_expr.first(), Some(Expr::GroupingSet(_))) {
        return Err(refusal("under ROLLUP, CUBE or GROUPING SETS"));
    }
    let keeps_empty_row = above.only_row_by_row && matches!(above.used_as, Use::Scalar | Use::Lateral);
    if aggregate.group_expr.is_empty() && !keeps_empty_row {
        return Err(refusal("under this aggregate with no GROUP BY"));
    }
    Ok(())
}

fn check_join(join: &Join) -> Result<()> {
    use JoinType::{Inner, Left, LeftAnti, LeftMark, LeftSemi, Right, RightAnti, RightMark, RightSemi};
    let may_filter_left = matches!(join.join_type, Inner | Left | LeftSemi | LeftAnti | LeftMark);
    let may_filter_right = matches!(join.join_type, Inner | Right | RightSemi | RightAnti | RightMark);
    let is_lateral = lateral_subquery(&LogicalPlan::Join(join.clone())).is_some();
    if !may_filter_left && is_correlated(&join.left) || !may_filter_right && !is_lateral && is_correlated(&join.right) {
        return Err(refusal("on the optional side of a join"));
    }
    Ok(())
}

/// Each outer row must pick out one value of each inner column, or it would meet several groups.
fn check_keys(predicate: &Expr) -> Result<()> {
    for condition in split_conjunction(predicate).into_iter().filter(|condition| condition.contains_outer()) {
        let is_key = |inner: &Expr, outer: &Expr| inner.try_as_col().is_some() && !outer.any_column_refs();
        let picks_one = match condition {
            _ if !condition.any_column_refs() => true,
            Expr::BinaryExpr(test) if test.op == Operator::Eq => {
                is_key(&test.left, &test.right) || is_key(&test.right, &test.left)
            }
            _ => false,
        };
        if !picks_one {
            return Err(refusal("under an aggregate or DISTINCT, except by `=` with a column"));
        }
    }
    Ok(())
}

/// DataFusion says of a subquery which it could not turn into a join only that it does not support it, and prints its plan.
pub(super) fn explain_failure(error: DataFusionError, plan: &LogicalPlan) -> DataFusionError {
    let is_left_over = |expr: &Expr| {
        as_subquery(expr).is_some_and(|(subquery, used_as)| used_as != Use::Scalar || is_correlated(&subquery.subquery))
    };
    let is_unplanned = |node: &LogicalPlan| Ok(lateral_subquery(node).is_some() || has_expression(node, is_left_over)?);
    if matches!(error.find_root(), DataFusionError::NotImplemented(_))
        && super::rules::has_node(plan, is_unplanned).unwrap_or(false)
    {
        return plan_datafusion_err!("a subquery of this form, or in this place, is not supported: write it as a join");
    }
    error
}
