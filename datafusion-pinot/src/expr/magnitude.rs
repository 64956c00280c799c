use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{BinaryExpr, CaseExpr, CastExpr};

use super::{as_column, as_literal};
use crate::snapshot::Snapshot;

/// A bound on the magnitude of an integer expression.
pub(crate) fn largest_value(expr: &PhysicalExprRef, table: &Snapshot) -> f64 {
    let of = |expr| largest_value(expr, table);
    let by_type = match expr.data_type(&table.schema) {
        Ok(DataType::Boolean) => 1.0,
        Ok(DataType::Int32) => -f64::from(i32::MIN),
        _ => i64::MAX as f64,
    };
    let by_form = if let Some(bounds) = as_column(expr).and_then(|column| table.summary(column).bounds.clone()) {
        bounds.start().unsigned_abs().max(bounds.end().unsigned_abs()) as f64
    } else if let Some(value) = as_literal(expr) {
        i64::try_from(value.clone())
            .map_or(if value.is_null() { 0.0 } else { by_type }, |value| value.unsigned_abs() as f64)
    } else if let Some(case) = expr.downcast_ref::<CaseExpr>() {
        case.when_then_expr().iter().map(|(_, then)| then).chain(case.else_expr()).map(of).fold(0.0, f64::max)
    } else if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
        match binary.op() {
            Operator::Plus | Operator::Minus => of(binary.left()) + of(binary.right()),
            Operator::Multiply => of(binary.left()) * of(binary.right()),
            Operator::Divide | Operator::Modulo => of(binary.left()),
            _ => by_type,
        }
    } else {
        expr.downcast_ref::<CastExpr>()
            .filter(|cast| !cast.expr().data_type(&table.schema).is_ok_and(|from| from.is_temporal()))
            .map_or(by_type, |cast| of(cast.expr()))
    };
    by_form.min(by_type)
}
