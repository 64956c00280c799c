//! The plans that `eliminate_cross_join` must leave in their order. No report of these is known upstream.

use datafusion::common::{JoinType, NullEquality};
use datafusion::logical_expr::{Expr, Join, LogicalPlan};
use datafusion::optimizer::OptimizerConfig;

use super::rules::has_node;

/// The rule takes the inner joins apart and builds them again. It gives them all the top one's setting for null keys. And
/// it drops a key such as `a.x + b.x = c.x` if it joins `c` before `b`.
pub(super) fn would_change_rows(plan: &LogicalPlan, _: &dyn OptimizerConfig) -> bool {
    let is_at_risk = |join: &Join| {
        join.null_equality == NullEquality::NullEqualsNull
            || join.on.iter().any(|(left, right)| may_span_tables(left) || may_span_tables(right))
    };
    has_node(plan, |node| {
        Ok(matches!(node, LogicalPlan::Join(join) if join.join_type == JoinType::Inner && is_at_risk(join)))
    })
    .unwrap_or(true)
}

fn may_span_tables(key: &Expr) -> bool {
    let mut tables = key.column_refs().into_iter().map(|column| &column.relation);
    let Some(first) = tables.next() else { return false };
    tables.any(|other| other != first || other.is_none())
}
