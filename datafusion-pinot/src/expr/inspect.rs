use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Expr, Operator};
use datafusion::physical_expr::async_scalar_function::AsyncFuncExpr;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CastExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, LambdaExpr, LikeExpr, Literal, NotExpr,
};
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};

use crate::functions::RESERVED_PREFIX;
use crate::functions::json::IndexedMatch;

pub(crate) fn as_column(expr: &PhysicalExprRef) -> Option<usize> {
    expr.downcast_ref::<Column>().map(Column::index)
}

pub(crate) fn as_literal(expr: &PhysicalExprRef) -> Option<&ScalarValue> {
    expr.downcast_ref::<Literal>().map(Literal::value)
}

pub(crate) fn is_subquery(expr: &Expr) -> bool {
    matches!(expr, Expr::Exists(_) | Expr::InSubquery(_) | Expr::ScalarSubquery(_) | Expr::SetComparison(_))
}

/// The operand of a cast, or else the expression itself.
pub(crate) fn unwrap_cast(expr: &PhysicalExprRef) -> &PhysicalExprRef {
    expr.downcast_ref::<CastExpr>().map_or(expr, CastExpr::expr)
}

/// Adds the columns that `expr` reads to `columns`, each once.
pub(crate) fn collect_columns(expr: &PhysicalExprRef, columns: &mut Vec<usize>) {
    match as_column(expr) {
        Some(column) if !columns.contains(&column) => columns.push(column),
        _ => expr.children().into_iter().for_each(|child| collect_columns(child, columns)),
    }
}

/// The column that `expr` reads, if there is exactly one.
pub(crate) fn only_column(expr: &PhysicalExprRef) -> Option<usize> {
    let mut columns = Vec::new();
    collect_columns(expr, &mut columns);
    <[usize; 1]>::try_from(columns).ok().map(|[column]| column)
}

/// Whether a number in a column says how long the call's result is, so that one value can take any time and memory.
fn can_grow(call: &ScalarFunctionExpr) -> bool {
    let arguments = call.args();
    let sizes = match call.name().trim_start_matches(RESERVED_PREFIX) {
        "repeat" | "array_repeat" => arguments.last().map(std::slice::from_ref),
        "lpad" | "rpad" | "array_resize" => arguments.get(1..2),
        "range" | "generate_series" => Some(arguments),
        _ => None,
    };
    sizes.unwrap_or_default().iter().any(|size| as_literal(size).is_none())
}

/// The only column that `expr` reads, if `expr` may run on each entry of its dictionary in place of the rows.
///
/// Entries that a filter excludes must cost little, and an index knows rows, not entries.
pub(crate) fn dictionary_column(expr: &PhysicalExprRef) -> Option<usize> {
    let needs_rows = |node: &PhysicalExprRef| {
        Ok(node.downcast_ref::<ScalarFunctionExpr>().is_some_and(can_grow) || IndexedMatch::of(node).is_some())
    };
    only_column(expr).filter(|_| !expr.exists(needs_rows).unwrap_or(true))
}

/// Whether a scan may evaluate `expr`: on other rows, in another order, and over renumbered columns.
pub(crate) fn is_movable(expr: &PhysicalExprRef) -> bool {
    let is_async = expr.is::<AsyncFuncExpr>()
        || expr.downcast_ref::<ScalarFunctionExpr>().is_some_and(|call| call.fun().as_async().is_some());
    !expr.is_volatile_node() && !is_async && !expr.is::<LambdaExpr>() && expr.children().into_iter().all(is_movable)
}

/// False only if no input can make `expr` raise an error.
pub(crate) fn can_fail(expr: &PhysicalExprRef, schema: &Schema) -> bool {
    use Operator::*;
    let is_float = || expr.data_type(schema).is_ok_and(|data_type| data_type.is_floating());
    let is_safe = if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
        match binary.op() {
            Eq | NotEq | Lt | LtEq | Gt | GtEq | And | Or | IsDistinctFrom | IsNotDistinctFrom => true,
            Plus | Minus | Multiply | Divide => is_float(),
            _ => false,
        }
    } else if let Some(cast) = expr.downcast_ref::<CastExpr>() {
        cast.expr().data_type(schema).is_ok_and(|from| cast.is_bigger_cast(&from) || (from.is_numeric() && is_float()))
    } else {
        expr.is::<Column>()
            || expr.is::<Literal>()
            || expr.is::<NotExpr>()
            || expr.is::<IsNullExpr>()
            || expr.is::<IsNotNullExpr>()
            || expr.is::<InListExpr>()
            || expr.is::<LikeExpr>()
    };
    !is_safe || expr.children().into_iter().any(|child| can_fail(child, schema))
}

/// Replaces each column of `expr` with the expression that `replacement` gives for its index.
pub(crate) fn substitute(
    expr: &PhysicalExprRef,
    replacement: impl Fn(usize) -> PhysicalExprRef,
) -> Result<PhysicalExprRef> {
    let replace = |node: PhysicalExprRef| {
        Ok(as_column(&node).map_or(Transformed::no(node), |index| Transformed::yes(replacement(index))))
    };
    Ok(Arc::clone(expr).transform_up(replace)?.data)
}

/// Whether `test` holds for a type, or for any type inside it.
pub(crate) fn holds(data_type: &DataType, test: fn(&DataType) -> bool) -> bool {
    test(data_type)
        || match data_type {
            DataType::List(part)
            | DataType::LargeList(part)
            | DataType::ListView(part)
            | DataType::LargeListView(part)
            | DataType::FixedSizeList(part, _)
            | DataType::Map(part, _)
            | DataType::RunEndEncoded(_, part) => holds(part.data_type(), test),
            DataType::Struct(fields) => fields.iter().any(|field| holds(field.data_type(), test)),
            DataType::Dictionary(_, values) => holds(values, test),
            _ => false,
        }
}
