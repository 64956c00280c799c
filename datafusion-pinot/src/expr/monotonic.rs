//! Recognises time buckets, so that they can be evaluated at their edges only.

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion::functions::datetime::date_bin::DateBinFunc;
use datafusion::functions::datetime::date_trunc::DateTruncFunc;
use datafusion::functions::math::floor::FloorFunc;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr};
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};

use super::{as_column, as_literal};
use crate::functions::ordered_argument;

/// Whether `expr`, a function of one integer or timestamp column, never decreases as the column grows.
///
/// Equal results at two values then prove the same result for everything between them.
pub(crate) fn is_monotonic(expr: &PhysicalExprRef, schema: &Schema) -> bool {
    let Ok(data_type) = expr.data_type(schema) else { return false };
    if as_column(expr).is_some() {
        return data_type.is_signed_integer() || is_utc_time(&data_type);
    }
    if let Some(cast) = expr.downcast_ref::<CastExpr>() {
        // Casts fail on overflow; they never wrap.
        let is_ordered = data_type.is_signed_integer() || data_type.is_floating() || is_utc_time(&data_type);
        let is_from_text = cast.expr().data_type(schema).is_ok_and(|from| from.is_string());
        return is_ordered && !is_from_text && is_monotonic(cast.expr(), schema);
    }
    if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
        let Some(factor) = positive(binary.right()) else { return false };
        // Integer products wrap, except when they only undo a division.
        let undoes_division = binary.left().downcast_ref::<BinaryExpr>().is_some_and(|left| {
            *left.op() == Operator::Divide && positive(left.right()).is_some_and(|divisor| factor <= divisor)
        });
        let keeps_order = match binary.op() {
            Operator::Divide => true,
            Operator::Multiply => data_type.is_floating() || undoes_division,
            _ => false,
        };
        return keeps_order && is_monotonic(binary.left(), schema);
    }
    let Some(call) = expr.downcast_ref::<ScalarFunctionExpr>() else { return false };
    let function = call.fun().inner();
    let argument = match ordered_argument(call) {
        // Its text is in no order, but each covers one interval, which is all that the outermost function needs.
        Some(argument) => argument,
        None if function.is::<FloorFunc>() => 0,
        None if function.is::<DateTruncFunc>() || function.is::<DateBinFunc>() => 1,
        None => return false,
    };
    if call.args().get(argument).is_none_or(|inner| inner.data_type(schema).is_ok_and(|inner| inner.is_string())) {
        return false;
    }
    let is_fine = |(index, arg)| if index == argument { is_monotonic(arg, schema) } else { as_literal(arg).is_some() };
    call.args().iter().enumerate().all(is_fine)
}

/// Local time can go backwards.
fn is_utc_time(data_type: &DataType) -> bool {
    match data_type {
        DataType::Timestamp(_, zone) => zone.as_deref().is_none_or(|zone| zone == "UTC" || zone == "+00:00"),
        other => *other == DataType::Date32,
    }
}

fn positive(expr: &PhysicalExprRef) -> Option<f64> {
    match as_literal(expr)? {
        ScalarValue::Int32(Some(number)) => Some(f64::from(*number)),
        ScalarValue::Int64(Some(number)) if *number < 1 << 53 => Some(*number as f64),
        ScalarValue::Float64(Some(number)) if number.is_finite() => Some(*number),
        _ => None,
    }
    .filter(|number| *number > 0.0)
}
