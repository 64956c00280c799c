//! Where values of two types meet, DataFusion can choose a common type that loses part of one. No report of these is known
//! upstream.
//!
//! A float beside a decimal becomes a decimal of its binary value, with 15 digits after the point. So `1234567.89` differs
//! from that decimal, and `1e-20` equals 0. In a union, text beside a date loses its time of day.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::dml::WriteOp;
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, LogicalPlan, Operator, Projection, Union, cast, lit};

use super::constants::is_constant;
use crate::expr::{has_expression, map_keeping_names};
use crate::functions::own_call;

fn exact_cast(value: Expr, target: &DataType) -> Result<Expr> {
    own_call("exactcast", vec![value, lit(target.to_string())])
}

/// `rows`, with what `convert` makes of each column.
fn converted(rows: &Arc<LogicalPlan>, convert: impl Fn(usize, Expr) -> Result<Expr>) -> Result<Arc<LogicalPlan>> {
    let mut outputs = Vec::new();
    for (at, column) in rows.schema().columns().into_iter().enumerate() {
        outputs.push(match convert(at, column.clone().into())? {
            same @ Expr::Column(_) => same,
            other => other.alias_qualified(column.relation, column.name),
        });
    }
    if outputs.iter().all(|output| output.try_as_col().is_some()) {
        return Ok(Arc::clone(rows));
    }
    Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(outputs, Arc::clone(rows))?)))
}

/// What takes the place of a cast that coercion may have added. Those have at least 15 digits after the point for a DOUBLE,
/// and 7 for a FLOAT.
pub(super) fn mend_cast(given: &Cast, schema: &DFSchema) -> Result<Option<Expr>> {
    let target = given.field.data_type();
    let (DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale)) = target else { return Ok(None) };
    match (given.expr.get_type(schema)?, scale) {
        (DataType::Float64, 15..) | (DataType::Float32, 7..) => {
            own_call("floatasdecimal", vec![Expr::clone(&given.expr), lit(target.to_string())]).map(Some)
        }
        _ => Ok(None),
    }
}

fn compares(operator: Operator) -> bool {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    matches!(operator, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
}

/// A quick test, which holds wherever a node reads a decimal column or casts to a decimal.
pub(super) fn has_decimals(plan: &LogicalPlan) -> Result<bool> {
    let has_decimal = |rows: &LogicalPlan| rows.schema().fields().iter().any(|field| field.data_type().is_decimal());
    let gives_decimal = |expr: &Expr| matches!(expr, Expr::Cast(cast) if cast.field.data_type().is_decimal());
    Ok(plan.inputs().into_iter().any(has_decimal) || has_expression(plan, gives_decimal)?)
}

/// Compares a decimal with a float that varies as floats, as DuckDB does. A constant such as `10.55` is a DOUBLE too, but
/// means that decimal. This runs before type coercion.
pub(super) fn compare_as_floats(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if !has_decimals(&plan)? {
        return Ok(Transformed::no(plan));
    }
    map_keeping_names(plan, |expr, schema| {
        expr.transform_up(|mut expr| {
            let Expr::BinaryExpr(test) = &mut expr else { return Ok(Transformed::no(expr)) };
            let has_changed = compares(test.op)
                && (cast_to_float(&mut test.left, &test.right, schema)
                    || cast_to_float(&mut test.right, &test.left, schema));
            Ok(Transformed::new_transformed(expr, has_changed))
        })
    })
}

fn cast_to_float(decimal: &mut Expr, float: &Expr, schema: &DFSchema) -> bool {
    match (decimal.get_type(schema), float.get_type(schema)) {
        (Ok(own), Ok(target)) if own.is_decimal() && target.is_floating() && !is_constant(float) => {
            *decimal = cast(std::mem::take(decimal), target);
            true
        }
        _ => false,
    }
}

/// Whether one input of `union` has text in a column in which another has dates.
fn has_text_beside_date(union: &Union, column: usize) -> bool {
    let types = || union.inputs.iter().map(|input| input.schema().field(column).data_type());
    types().any(DataType::is_string) && types().any(|own| *own == DataType::Date32)
}

pub(super) fn unites_text_and_dates(plan: &LogicalPlan) -> bool {
    let LogicalPlan::Union(union) = plan else { return false };
    (0..union.schema.fields().len()).any(|column| has_text_beside_date(union, column))
}

/// Runs before type coercion.
pub(super) fn refuse_times_of_day(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let (LogicalPlan::Union(union), true) = (&plan, unites_text_and_dates(&plan)) else {
        return Ok(Transformed::no(plan));
    };
    let with_dates = |input: &Arc<LogicalPlan>| {
        converted(input, |at, column| {
            let is_cast = input.schema().field(at).data_type().is_string() && has_text_beside_date(union, at);
            if is_cast { exact_cast(column, &DataType::Date32) } else { Ok(column) }
        })
    };
    let inputs = union.inputs.iter().map(with_dates).collect::<Result<_>>()?;
    Ok(Transformed::yes(LogicalPlan::Union(Union::try_new_with_loose_types(inputs)?)))
}

/// Whether `plan` is an `INSERT` of rows that do not have its table's types. The planner casts them by the types that they
/// have before coercion, which a union can still change.
pub(super) fn inserts_other_types(plan: &LogicalPlan) -> bool {
    let LogicalPlan::Dml(insert) = plan else { return false };
    let (given, wanted) = (insert.input.schema().fields(), insert.target.schema());
    matches!(insert.op, WriteOp::Insert(_))
        && given.len() == wanted.fields().len()
        && given
            .iter()
            .zip(wanted.fields())
            .any(|(given, wanted)| !given.data_type().equals_datatype(wanted.data_type()))
}

/// Runs after type coercion.
pub(super) fn cast_inserted_rows(mut plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let is_needed = inserts_other_types(&plan);
    let (LogicalPlan::Dml(insert), true) = (&mut plan, is_needed) else { return Ok(Transformed::no(plan)) };
    let (given, wanted) = (Arc::clone(insert.input.schema()), insert.target.schema());
    insert.input = converted(&insert.input, |at, column| {
        let target = wanted.field(at).data_type();
        if given.field(at).data_type().equals_datatype(target) { Ok(column) } else { exact_cast(column, target) }
    })?;
    Ok(Transformed::yes(plan))
}
