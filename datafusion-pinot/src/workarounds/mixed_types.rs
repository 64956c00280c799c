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
use datafusion::logical_expr::{
    Cast, Expr, ExprSchemable, LogicalPlan, Operator, Projection, TryCast, Union, cast, lit,
};

use crate::expr::{has_expression, holds, map_keeping_names};
use crate::functions::float_decimals::TinyFloats;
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

/// A quick test, which holds wherever a node reads a decimal column or casts to a decimal.
pub(super) fn has_decimals(plan: &LogicalPlan) -> Result<bool> {
    let has_decimal = |rows: &LogicalPlan| rows.schema().fields().iter().any(|field| field.data_type().is_decimal());
    Ok(plan.inputs().into_iter().any(has_decimal) || casts_to_decimal(plan)?)
}

pub(super) fn casts_to_decimal(plan: &LogicalPlan) -> Result<bool> {
    has_expression(plan, |expr| as_cast(expr).is_some_and(|(_, target)| holds(target, DataType::is_decimal)))
}

fn as_cast(expr: &Expr) -> Option<(&Expr, &DataType)> {
    match expr {
        Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field }) => Some((expr, field.data_type())),
        _ => None,
    }
}

/// Mends `expr` if it casts a float to as many digits as coercion would: 15 after the point for a DOUBLE, and 7 for a FLOAT.
fn with_shortest_digits(expr: Expr, tiny: TinyFloats, schema: &DFSchema) -> Result<Transformed<Expr>> {
    if let Expr::Cast(Cast { expr: row, field }) = &expr
        && let (Expr::ScalarFunction(call), DataType::Struct(targets)) = (&**row, field.data_type())
        && call.name() == "struct"
    {
        // Rows are compared in one type, as in `(a, b) IN ((1.5, 2))`.
        let mut call = call.clone();
        for (value, target) in call.args.iter_mut().zip(targets) {
            let mended = with_shortest_digits(cast(value.clone(), target.data_type().clone()), tiny, schema)?;
            if mended.transformed {
                *value = mended.data;
            }
        }
        let row = Box::new(Expr::ScalarFunction(call));
        return Ok(Transformed::yes(Expr::Cast(Cast { expr: row, field: Arc::clone(field) })));
    }
    let Some((value, target @ (DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale)))) = as_cast(&expr)
    else {
        return Ok(Transformed::no(expr));
    };
    if !matches!((value.get_type(schema), scale), (Ok(DataType::Float64), 15..) | (Ok(DataType::Float32), 7..)) {
        return Ok(Transformed::no(expr));
    }
    let name = if matches!(expr, Expr::TryCast(_)) { "tryfloatasdecimal" } else { "floatasdecimal" };
    own_call(name, vec![value.clone(), lit(target.to_string()), lit(tiny as i64)]).map(Transformed::yes)
}

/// The user's own casts may round. This runs before type coercion, so that any cast that is left afterwards is its.
pub(super) fn mend_written_casts(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    // The planner has already given the rows of `VALUES` one type.
    if matches!(plan, LogicalPlan::Values(_)) || !casts_to_decimal(&plan)? {
        return Ok(Transformed::no(plan));
    }
    map_keeping_names(plan, |expr, schema| {
        expr.transform_up(|expr| with_shortest_digits(expr, TinyFloats::Round, schema))
    })
}

fn is_comparison(expr: &Expr) -> bool {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    match expr {
        Expr::BinaryExpr(test) => {
            matches!(test.op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
        }
        other => matches!(other, Expr::Between(_) | Expr::InList(_) | Expr::InSubquery(_)),
    }
}

/// Runs after type coercion.
pub(super) fn mend_added_casts(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if !casts_to_decimal(&plan)? {
        return Ok(Transformed::no(plan));
    }
    map_keeping_names(plan, |expr, schema| {
        expr.transform_down(|expr| {
            if is_comparison(&expr) {
                expr.map_children(|operand| with_shortest_digits(operand, TinyFloats::KeepSign, schema))
            } else {
                with_shortest_digits(expr, TinyFloats::Refuse, schema)
            }
        })
    })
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
