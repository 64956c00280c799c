//! Recognises time buckets, so that they can be evaluated at their edges only.

use std::ops::RangeInclusive;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::functions::datetime::date_bin::DateBinFunc;
use datafusion::functions::datetime::date_trunc::DateTruncFunc;
use datafusion::functions::math::floor::FloorFunc;
use datafusion::logical_expr::{Operator, ScalarUDF};
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr};
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};

use super::{Function, as_column, as_literal, only_column};
use crate::functions::ordered_argument;
use crate::times::unwrapped;

/// Whether equal results of `expr` at two values of its one column prove the same result for everything between them.
///
/// `bounds` are those of the column, if they are known.
pub(crate) fn is_monotonic(expr: &PhysicalExprRef, schema: &Schema, bounds: Option<&RangeInclusive<i64>>) -> bool {
    // `date_bin` gives NULL both for very early and for very late times, so at most one kind may be there.
    let is_bin =
        |node: &PhysicalExprRef| Ok(function_of(node).is_some_and(|function| function.inner().is::<DateBinFunc>()));
    let has_one_stretch_of_nulls = || {
        expr.exists(is_bin).is_ok_and(|found| !found)
            || bounds
                .is_some_and(|bounds| [bounds.start(), bounds.end()].iter().any(|end| has_result(expr, schema, **end)))
    };
    keeps_order(expr, schema) && has_one_stretch_of_nulls()
}

fn function_of(expr: &PhysicalExprRef) -> Option<&ScalarUDF> {
    expr.downcast_ref::<ScalarFunctionExpr>().map(|call| unwrapped(call.fun()))
}

/// Whether `expr` gives neither NULL nor an error where its column has this value.
fn has_result(expr: &PhysicalExprRef, schema: &Schema, value: i64) -> bool {
    let Some(field) = only_column(expr).map(|column| &schema.fields()[column]) else { return false };
    let argument = ScalarValue::from(value).cast_to(field.data_type()).and_then(|value| value.to_array());
    let result = argument.and_then(|argument| Function::of_column(expr, field)?.apply(argument));
    result.is_ok_and(|result| result.is_valid(0))
}

/// Whether `expr`, a function of one integer or timestamp column, never changes direction as the column grows.
fn keeps_order(expr: &PhysicalExprRef, schema: &Schema) -> bool {
    let Ok(data_type) = expr.data_type(schema) else { return false };
    if as_column(expr).is_some() {
        return data_type.is_signed_integer() || is_utc_time(&data_type);
    }
    if let Some(cast) = expr.downcast_ref::<CastExpr>() {
        // Casts never wrap. They fail on overflow, unless they are "safe" and give NULL at both ends.
        let is_ordered = data_type.is_signed_integer() || data_type.is_floating() || is_utc_time(&data_type);
        let is_from_text = cast.expr().data_type(schema).is_ok_and(|from| from.is_string());
        return is_ordered && !is_from_text && !cast.cast_options().safe && keeps_order(cast.expr(), schema);
    }
    if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
        let Some(factor) = positive(binary.right()) else { return false };
        // Integer products can overflow, except when they only undo a division.
        let undoes_division = binary.left().downcast_ref::<BinaryExpr>().is_some_and(|left| {
            *left.op() == Operator::Divide && positive(left.right()).is_some_and(|divisor| factor <= divisor)
        });
        let is_ordered = match binary.op() {
            Operator::Divide => true,
            Operator::Multiply => data_type.is_floating() || undoes_division,
            _ => false,
        };
        return is_ordered && keeps_order(binary.left(), schema);
    }
    let Some(call) = expr.downcast_ref::<ScalarFunctionExpr>() else { return false };
    if data_type.is_temporal() && !is_utc_time(&data_type) {
        return false;
    }
    let function = unwrapped(call.fun()).inner();
    let argument = match ordered_argument(call) {
        // Its text is in no order, but each covers one interval, which is all that the outermost function needs.
        Some(argument) => argument,
        None if function.is::<FloorFunc>() => 0,
        None if function.is::<DateTruncFunc>() => 1,
        None if function.is::<DateBinFunc>() && !call.args().first().is_some_and(has_negative_months) => 1,
        None => return false,
    };
    if call.args().get(argument).is_none_or(|inner| inner.data_type(schema).is_ok_and(|inner| inner.is_string())) {
        return false;
    }
    let is_fine = |(index, arg)| if index == argument { keeps_order(arg, schema) } else { as_literal(arg).is_some() };
    call.args().iter().enumerate().all(is_fine)
}

/// Bins of such a width go back and forth.
fn has_negative_months(width: &PhysicalExprRef) -> bool {
    matches!(as_literal(width), Some(ScalarValue::IntervalMonthDayNano(Some(width))) if width.months < 0)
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
