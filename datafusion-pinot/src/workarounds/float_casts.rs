//! A float beside a decimal becomes a decimal of its binary value, with 15 digits after the point. So `1234567.89` differs
//! from that decimal, and `1e-20` equals 0. No report of this is known upstream.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::{InSubquery, SetComparison};
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, LogicalPlan, Operator, Subquery, TryCast, cast, lit};

use super::final_types::{final_schema, final_type};
use super::mixed_types::converted;
use crate::expr::{has_expression, holds, map_keeping_names};
use crate::functions::float_decimals::{Usage, scale_of};
use crate::functions::own_call;

/// A quick test, which holds wherever a node reads a decimal column or casts to a decimal.
pub(super) fn has_decimals(plan: &LogicalPlan) -> Result<bool> {
    let is_decimal = |field: &FieldRef| holds(field.data_type(), DataType::is_decimal);
    Ok(plan.inputs().into_iter().any(|rows| rows.schema().fields().iter().any(is_decimal)) || casts_to_decimal(plan)?)
}

pub(super) fn casts_to_decimal(plan: &LogicalPlan) -> Result<bool> {
    has_expression(plan, |expr| as_cast(expr).is_some_and(|(_, target)| holds(target, DataType::is_decimal)))
}

pub(super) fn as_cast(expr: &Expr) -> Option<(&Expr, &DataType)> {
    match expr {
        Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field }) => Some((expr, field.data_type())),
        _ => None,
    }
}

/// Whether this casts a float to as many digits as coercion would: 15 after the point for a DOUBLE, and 7 for a FLOAT.
fn shows_binary_digits(source: &DataType, target: &DataType) -> bool {
    matches!((source, scale_of(target)), (DataType::Float64, Some(15..)) | (DataType::Float32, Some(7..)))
}

/// `source`, with the decimal of `target` for each float that such a cast would reach, also in lists and structs.
fn with_decimals(source: &DataType, target: &DataType) -> DataType {
    use DataType::{FixedSizeList, LargeList, List, Map, Struct};
    let part = |own: &FieldRef, wanted: &FieldRef| {
        Arc::new(own.as_ref().clone().with_data_type(with_decimals(own.data_type(), wanted.data_type())))
    };
    match (source, target) {
        (List(own), List(wanted) | LargeList(wanted) | FixedSizeList(wanted, _)) => List(part(own, wanted)),
        (LargeList(own), List(wanted) | LargeList(wanted) | FixedSizeList(wanted, _)) => LargeList(part(own, wanted)),
        (FixedSizeList(own, size), List(wanted) | LargeList(wanted) | FixedSizeList(wanted, _)) => {
            FixedSizeList(part(own, wanted), *size)
        }
        (Map(own, is_sorted), Map(wanted, _)) => Map(part(own, wanted), *is_sorted),
        (Struct(own), Struct(wanted)) => {
            // A cast pairs the fields by name, if they share any.
            let has_names = own.iter().any(|field| wanted.find(field.name()).is_some());
            let pair = |(at, field): (usize, &FieldRef)| {
                let other = if has_names { wanted.find(field.name()).map(|(_, other)| other) } else { wanted.get(at) };
                other.map_or(Arc::clone(field), |other| part(field, other))
            };
            Struct(own.iter().enumerate().map(pair).collect())
        }
        _ if shows_binary_digits(source, target) => target.clone(),
        _ => source.clone(),
    }
}

/// Mends `expr` if it is such a cast.
fn with_shortest_digits(expr: Expr, usage: Usage, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let Some((value, target)) = as_cast(&expr) else { return Ok(Transformed::no(expr)) };
    let Ok(source) = value.get_type(schema) else { return Ok(Transformed::no(expr)) };
    let decimals = with_decimals(&source, target);
    if decimals == source {
        return Ok(Transformed::no(expr));
    }
    // Coercion adds no `TRY_CAST`, so that one is the user's own.
    let (name, usage) = if matches!(expr, Expr::TryCast(_)) {
        ("tryfloatasdecimal", Usage::Written)
    } else {
        ("floatasdecimal", usage)
    };
    let mended = own_call(name, vec![value.clone(), lit(decimals.to_string()), lit(usage as i64)])?;
    if decimals == *target {
        return Ok(Transformed::yes(mended));
    }
    expr.map_children(|_| Ok(Transformed::yes(mended.clone())))
}

/// Only text is sure to give the nearest float.
fn as_float(decimal: Expr, float: &DataType) -> Expr {
    cast(cast(decimal, DataType::Utf8), float.clone())
}

/// The operands of `IN`, `ANY` or `ALL`.
pub(super) fn value_and_subquery(expr: &mut Expr) -> Option<(&mut Expr, &mut Subquery)> {
    match expr {
        Expr::InSubquery(test) => Some((&mut test.expr, &mut test.subquery)),
        Expr::SetComparison(test) => Some((&mut test.expr, &mut test.subquery)),
        _ => None,
    }
}

/// [`compared_as`], for a subquery. Coercion would hide its type.
fn with_float_subquery(mut expr: Expr, inputs: &DFSchema) -> Result<Transformed<Expr>> {
    let Some((value, rows)) = value_and_subquery(&mut expr) else { return Ok(Transformed::no(expr)) };
    let column = final_schema([rows.subquery.as_ref()]).fields().first().map(|field| field.data_type().clone());
    match final_type(value, inputs).zip(column) {
        Some((own, DataType::Float32)) if own.is_decimal() => *value = as_float(value.clone(), &DataType::Float32),
        Some((DataType::Float32, other)) if other.is_decimal() => {
            rows.subquery = converted(&rows.subquery, |_, column| Ok(as_float(column, &DataType::Float32)))?;
        }
        _ => return Ok(Transformed::no(expr)),
    }
    Ok(Transformed::yes(expr))
}

/// The user's own casts may round. This runs before type coercion, so that any cast that is left afterwards is its.
pub(super) fn mend_written_casts(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    // The planner has already given the rows of `VALUES` one type.
    if matches!(plan, LogicalPlan::Values(_)) || !casts_to_decimal(&plan)? {
        return Ok(Transformed::no(plan));
    }
    map_keeping_names(plan, |expr, schema| expr.transform_up(|expr| with_shortest_digits(expr, Usage::Written, schema)))
}

/// A quick test, which holds wherever a node compares a value with a subquery's FLOATs or decimals.
pub(super) fn has_subquery_of_fractions(plan: &LogicalPlan) -> Result<bool> {
    let is_fraction = |field: &FieldRef| *field.data_type() == DataType::Float32 || field.data_type().is_decimal();
    has_expression(plan, |expr| match expr {
        Expr::InSubquery(InSubquery { subquery, .. }) | Expr::SetComparison(SetComparison { subquery, .. }) => {
            subquery.subquery.schema().fields().iter().any(is_fraction)
        }
        _ => false,
    })
}

/// Runs before type coercion.
pub(super) fn mend_float_subqueries(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if !has_subquery_of_fractions(&plan)? {
        return Ok(Transformed::no(plan));
    }
    let inputs = final_schema(plan.inputs());
    map_keeping_names(plan, |expr, _| expr.transform_up(|expr| with_float_subquery(expr, &inputs)))
}

pub(super) fn is_comparison(expr: &Expr) -> bool {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    match expr {
        Expr::BinaryExpr(test) => {
            matches!(test.op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
        }
        other => matches!(other, Expr::Between(_) | Expr::InList(_) | Expr::InSubquery(_)),
    }
}

/// What coercion has made a decimal of, if `operand` is a float.
fn float_in<'a>(operand: &'a Expr, schema: &DFSchema) -> Option<(&'a Expr, DataType)> {
    let Expr::Cast(Cast { expr: value, field }) = operand else { return None };
    let source = value.get_type(schema).ok()?;
    shows_binary_digits(&source, field.data_type()).then_some((value, source))
}

/// Whether `operand` could be as small as its type's last place, for which a tiny float would then be taken.
fn may_be_tiny(operand: &Expr, schema: &DFSchema) -> bool {
    let Some((value, target)) = as_cast(operand) else { return true };
    let Some(scale) = scale_of(target) else { return true };
    match (value.as_literal(), value.get_type(schema)) {
        (Some(&ScalarValue::Float64(Some(number))), _) => {
            number != 0.0 && number.abs() < 10_f64.powi(1 - i32::from(scale))
        }
        (_, Ok(source)) => {
            !source.is_integer() && !source.is_null() && scale_of(&source).is_none_or(|own| own >= scale)
        }
        _ => true,
    }
}

/// A FLOAT has so few digits that it stands for several decimals. As in DuckDB, the decimal becomes a float.
fn compared_as(float: &DataType, comparison: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    comparison.map_children(|operand| {
        Ok(Transformed::yes(match float_in(&operand, schema) {
            Some((value, _)) => cast(value.clone(), float.clone()),
            None => as_float(operand, float),
        }))
    })
}

fn mend_comparison(comparison: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let (mut floats, mut tiny) = (Vec::new(), Vec::new());
    comparison.apply_children(|operand| {
        floats.extend(float_in(operand, schema).map(|(_, source)| source));
        tiny.push(may_be_tiny(operand, schema));
        Ok(TreeNodeRecursion::Continue)
    })?;
    if floats.contains(&DataType::Float32) && !matches!(comparison, Expr::InSubquery(_)) {
        let widest = if floats.contains(&DataType::Float64) { DataType::Float64 } else { DataType::Float32 };
        return compared_as(&widest, comparison, schema);
    }
    if let Expr::InSubquery(test) = &comparison {
        tiny.push(match &*test.subquery.subquery {
            LogicalPlan::Projection(rows) => {
                rows.expr.iter().any(|value| may_be_tiny(&value.clone().unalias(), rows.input.schema()))
            }
            _ => true,
        });
    }
    // The first operand is compared with each of the others.
    let may_meet = tiny[0] && tiny[1..].contains(&true);
    let usage = if may_meet { Usage::Compared } else { Usage::ComparedWithCoarser };
    comparison.map_children(|operand| with_shortest_digits(operand, usage, schema))
}

/// Runs after type coercion.
pub(super) fn mend_added_casts(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if !casts_to_decimal(&plan)? {
        return Ok(Transformed::no(plan));
    }
    map_keeping_names(plan, |expr, schema| {
        expr.transform_down(|expr| {
            if is_comparison(&expr) {
                mend_comparison(expr, schema)
            } else {
                with_shortest_digits(expr, Usage::Unknown, schema)
            }
        })
    })
}
