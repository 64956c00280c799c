//! Bounds on integer expressions, from the bounds of the table's columns.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{BinaryExpr, CaseExpr, CastExpr, NegativeExpr};

use super::{as_column, as_literal};
use crate::functions::CheckedArithmetic;
use crate::snapshot::Snapshot;

/// Stands for a magnitude of which nothing is known.
const UNBOUNDED: u128 = u128::MAX;

/// The magnitude of the least value of a signed integer type. The greatest is one less.
fn limit_of(expr: &PhysicalExprRef, table: &Snapshot) -> Option<u128> {
    match expr.data_type(&table.schema).ok()? {
        DataType::Int32 => Some(1 << 31),
        DataType::Int64 => Some(1 << 63),
        _ => None,
    }
}

fn literal_magnitude(expr: &PhysicalExprRef) -> Option<u128> {
    match as_literal(expr)? {
        value if value.is_null() => Some(0),
        value => Some(i64::try_from(value.cast_to(&DataType::Int64).ok()?).ok()?.unsigned_abs().into()),
    }
}

/// A bound on the magnitude of an expression. Nothing is known unless it is an INT or a LONG.
pub(crate) fn largest_value(expr: &PhysicalExprRef, table: &Snapshot) -> u128 {
    limit_of(expr, table).map_or(UNBOUNDED, |limit| limit.min(largest_exact_value(expr, table)))
}

/// The same, if its last step had a type without limits.
fn largest_exact_value(expr: &PhysicalExprRef, table: &Snapshot) -> u128 {
    let of = |operand| largest_value(operand, table);
    let of_operation = |left: u128, operator, right| match operator {
        Operator::Plus | Operator::Minus => left.saturating_add(of(right)),
        Operator::Multiply => left.saturating_mul(of(right)),
        Operator::Divide => left / literal_magnitude(right).unwrap_or(1).max(1),
        Operator::Modulo => left.min(of(right)),
        _ => UNBOUNDED,
    };
    if let Some(bounds) = as_column(expr).and_then(|column| table.summary(column).bounds.as_ref()) {
        return bounds.start().unsigned_abs().max(bounds.end().unsigned_abs()).into();
    }
    if let Some(case) = expr.downcast_ref::<CaseExpr>() {
        let results = case.when_then_expr().iter().map(|(_, then)| then).chain(case.else_expr());
        return results.map(of).max().unwrap_or(UNBOUNDED);
    }
    if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
        return of_operation(of(binary.left()), *binary.op(), binary.right());
    }
    if let Some((operation, [first, rest @ ..])) = CheckedArithmetic::called_by(expr) {
        let Some(operator) = operation.operator() else { return of(first) };
        return rest.iter().fold(of(first), |left, right| of_operation(left, operator, right));
    }
    if let Some(cast) = expr.downcast_ref::<CastExpr>() {
        let is_flag = cast.expr().data_type(&table.schema).is_ok_and(|from| from == DataType::Boolean);
        return if is_flag { 1 } else { of(cast.expr()) };
    }
    literal_magnitude(expr).unwrap_or(UNBOUNDED)
}

/// The plain operator for a checked one.
pub(crate) fn unchecked(expr: &PhysicalExprRef) -> Option<PhysicalExprRef> {
    let (operation, operands) = CheckedArithmetic::called_by(expr)?;
    let mut operands = operands.iter().cloned();
    match operation.operator() {
        Some(operator) => operands.reduce(|left, right| Arc::new(BinaryExpr::new(left, operator, right))),
        None => Some(Arc::new(NegativeExpr::new(operands.next()?))),
    }
}

/// `expr` with plain operators, which are faster, wherever the table's bounds prove that they cannot overflow.
pub(crate) fn without_needless_checks(expr: PhysicalExprRef, table: &Snapshot) -> Result<PhysicalExprRef> {
    let fits =
        |node: &PhysicalExprRef| limit_of(node, table).is_some_and(|limit| largest_exact_value(node, table) < limit);
    expr.transform_up(|node| match unchecked(&node) {
        Some(plain) if fits(&node) => Ok(Transformed::yes(plain)),
        _ => Ok(Transformed::no(node)),
    })
    .data()
}
