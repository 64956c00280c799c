//! DataFusion's integers wrap around (apache/datafusion#17539). This gives `+`, `-`, `*` and `SUM` the forms that fail instead.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::{
    AggregateUDF, Expr, ExprSchemable, LogicalPlan, Operator, WindowFunctionDefinition, cast,
};
use datafusion::optimizer::OptimizerConfig;

use super::final_types::{final_schema, final_type};
use crate::expr::{has_expression, input_schema, map_keeping_names};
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
            operation.call(*binary.left, *binary.right)
        }
        Expr::Negative(operand) => CheckedArithmetic::negate(*operand),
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

fn is_unsigned_difference(expr: &Expr, schema: &DFSchema) -> bool {
    let is_unsigned = |operand: &Expr| operand.get_type(schema).is_ok_and(|data_type| data_type == DataType::UInt64);
    matches!(expr, Expr::BinaryExpr(both) if both.op == Operator::Minus && is_unsigned(&both.right) && is_unsigned(&both.left))
}

pub(super) fn has_unsigned_difference(plan: &LogicalPlan) -> Result<bool> {
    let schema = input_schema(plan)?;
    has_expression(plan, |expr| is_unsigned_difference(expr, &schema))
}

/// Ranks and row numbers are unsigned, but one can be taken from a smaller one. This runs before type coercion.
pub(super) fn sign_differences(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if !has_unsigned_difference(&plan)? {
        return Ok(Transformed::no(plan));
    }
    let inputs = final_schema(plan.inputs());
    let signed = |operand: Expr| {
        let is_integer = final_type(&operand, &inputs).is_none_or(|data_type| data_type.is_integer());
        Ok(if is_integer { Transformed::yes(cast(operand, DataType::Int64)) } else { Transformed::no(operand) })
    };
    map_keeping_names(plan, |expr, schema| {
        expr.transform_up(|expr| {
            if is_unsigned_difference(&expr, schema) { expr.map_children(signed) } else { Ok(Transformed::no(expr)) }
        })
    })
}

/// For the rule that splits an aggregate with one `DISTINCT` in two. It would add up a `SUM` from totals for each distinct
/// value, which can overflow where the whole does not.
pub(super) fn has_plain_sum(plan: &LogicalPlan, _: &dyn OptimizerConfig) -> bool {
    let is_plain_sum = |expr: &Expr| matches!(expr, Expr::AggregateFunction(call) if !call.params.distinct && call.func.inner().is::<CheckedSum>());
    matches!(plan, LogicalPlan::Aggregate(_)) && has_expression(plan, is_plain_sum).unwrap_or(true)
}
