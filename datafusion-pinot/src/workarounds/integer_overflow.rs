//! DataFusion's integers wrap around (apache/datafusion#17539). This gives `+`, `-`, `*` and `SUM` the forms that fail instead.

use std::sync::Arc;

use datafusion::common::{DFSchema, Result};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::{AggregateUDF, Expr, ExprSchemable, LogicalPlan, WindowFunctionDefinition};
use datafusion::optimizer::OptimizerConfig;

use crate::expr::has_expression;
use crate::functions::{CheckedArithmetic, CheckedSum};

fn is_unchecked_sum(function: &AggregateUDF) -> bool {
    function.inner().is::<Sum>()
}

pub(super) fn can_wrap(expr: &Expr, schema: &DFSchema) -> Result<bool> {
    let is_integer = |operand: &Expr| operand.get_type(schema).map(|data_type| data_type.is_integer());
    Ok(match expr {
        Expr::BinaryExpr(binary) => {
            CheckedArithmetic::of(binary.op).is_some() && is_integer(&binary.right)? && is_integer(&binary.left)?
        }
        Expr::Negative(operand) => is_integer(operand)?,
        // SQL finds the checked one by name, but a DataFrame holds DataFusion's own.
        Expr::AggregateFunction(call) => is_unchecked_sum(&call.func),
        Expr::WindowFunction(call) => {
            matches!(&call.fun, WindowFunctionDefinition::AggregateUDF(function) if is_unchecked_sum(function))
        }
        _ => false,
    })
}

/// Runs after type coercion, and before constants are folded.
pub(super) fn checked(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    if !can_wrap(&expr, schema)? {
        return Ok(expr);
    }
    let checked_sum = || Arc::new(AggregateUDF::from(CheckedSum::default()));
    Ok(match expr {
        Expr::BinaryExpr(binary) if let Some(operation) = CheckedArithmetic::of(binary.op) => {
            operation.call(vec![*binary.left, *binary.right])
        }
        Expr::Negative(operand) => CheckedArithmetic::Negate.call(vec![*operand]),
        Expr::AggregateFunction(mut call) => {
            call.func = checked_sum();
            Expr::AggregateFunction(call)
        }
        Expr::WindowFunction(mut call) => {
            call.fun = WindowFunctionDefinition::AggregateUDF(checked_sum());
            Expr::WindowFunction(call)
        }
        other => other,
    })
}

/// For the rule that splits an aggregate with one `DISTINCT` in two. It would add up a `SUM` from totals for each distinct
/// value, which can overflow where the whole does not.
pub(super) fn has_plain_sum(plan: &LogicalPlan, _: &dyn OptimizerConfig) -> bool {
    let is_plain_sum = |expr: &Expr| matches!(expr, Expr::AggregateFunction(call) if !call.params.distinct && call.func.inner().is::<CheckedSum>());
    matches!(plan, LogicalPlan::Aggregate(_)) && has_expression(plan, is_plain_sum).unwrap_or(true)
}
