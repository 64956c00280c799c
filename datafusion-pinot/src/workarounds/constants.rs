//! Expressions that are computed while a statement is planned.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::Schema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::create_physical_expr;

use super::integer_overflow;
use crate::expr::is_subquery;

/// Whether it has one value for the whole query.
pub(crate) fn is_constant(expr: &Expr) -> bool {
    let varies = |node: &Expr| {
        let reads_rows = matches!(
            node,
            Expr::Column(_) | Expr::OuterReferenceColumn(..) | Expr::LambdaVariable(_) | Expr::Placeholder(_)
        );
        Ok(reads_rows || is_subquery(node) || node.is_volatile_node())
    };
    !expr.exists(varies).unwrap_or(true)
}

/// `None` also for a value that is known only once the query starts.
pub(crate) fn constant_value(expr: &Expr) -> Option<ScalarValue> {
    if let Some(value) = expr.as_literal() {
        return Some(value.clone());
    }
    if !is_constant(expr) {
        return None;
    }
    ExprSimplifier::new(SimplifyContext::default()).simplify(expr.clone()).ok()?.as_literal().cloned()
}

/// The value of a constant that has been simplified. The simplifier leaves one that fails as it is, and this says why.
pub(crate) fn evaluate(constant: &Expr) -> Result<ScalarValue> {
    let physical = create_physical_expr(constant, &DFSchema::empty(), &Default::default(), &Default::default())?;
    let one_row = RecordBatchOptions::new().with_row_count(Some(1));
    let batch = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &one_row)?;
    ScalarValue::try_from_array(&physical.evaluate(&batch)?.into_array(1)?, 0)
}

/// For an argument of a table function, which DataFusion computes before any rule can check its arithmetic.
pub(super) fn refuse_overflow(argument: Expr) -> Result<()> {
    let schema = DFSchema::empty();
    let simplifier = ExprSimplifier::new(SimplifyContext::builder().with_current_time().build());
    let coerced = simplifier.coerce(argument, &schema)?;
    if !is_constant(&coerced) || !coerced.exists(|part| integer_overflow::can_wrap(part, &schema))? {
        return Ok(());
    }
    let checked = coerced.transform_up(|part| integer_overflow::checked(part, &schema).map(Transformed::yes))?;
    evaluate(&simplifier.simplify(checked.data)?).map(drop)
}

/// Of a `LIMIT` or an `OFFSET` that it could not compute, DataFusion prints the structure and not the cause.
pub(super) fn check_limits(plan: &LogicalPlan) -> Result<()> {
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::Limit(limit) = node {
            for count in limit.skip.iter().chain(&limit.fetch).filter(|count| is_constant(count)) {
                evaluate(count)?;
            }
        }
        Ok(TreeNodeRecursion::Continue)
    })
    .map(drop)
}
