//! A join has one setting for whether null keys match, and DataFusion adds the keys of `=` to joins that were made from
//! `IS NOT DISTINCT FROM`, and the reverse. No report of this is known upstream.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{NullEquality, Result};
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Operator, binary_expr};
use datafusion::optimizer::OptimizerConfig;

fn matches_nulls(join: &Join) -> bool {
    join.null_equality == NullEquality::NullEqualsNull
}

/// Turns the keys that match nulls back into conditions once an `=` has come to stand beside them. The next rule then
/// makes keys of the `=` alone.
pub(super) fn keep_keys_apart(plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
    let is_equality = |expr: &&Expr| matches!(expr, Expr::BinaryExpr(test) if test.op == Operator::Eq);
    let has_equality = |join: &Join| join.filter.iter().flat_map(split_conjunction).any(|expr| is_equality(&expr));
    match plan {
        LogicalPlan::Join(join) if matches_nulls(&join) && has_equality(&join) => {
            let keys = join.on.into_iter().map(|(left, right)| binary_expr(left, Operator::IsNotDistinctFrom, right));
            Ok(Transformed::yes(LogicalPlan::Join(Join {
                on: Vec::new(),
                filter: conjunction(keys.chain(join.filter)),
                null_equality: NullEquality::NullEqualsNothing,
                ..join
            })))
        }
        other => Ok(Transformed::no(other)),
    }
}
