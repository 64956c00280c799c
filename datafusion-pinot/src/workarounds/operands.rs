//! Operators whose operands must change before the SQL planner settles the type of the result.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, IntervalUnit, TimeUnit};
use datafusion::arrow::temporal_conversions::NANOSECONDS_IN_DAY;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{
    Cast, Expr, ExprSchemable, LogicalPlan, Operator, WindowFrameBound, binary_expr, cast, lit,
};
use datafusion::sql::sqlparser::ast::BinaryOperator;

use super::constants::constant_value;
use super::final_types::{final_schema, final_type};
use crate::expr::{has_expression, map_keeping_names};
use crate::functions::own_call;
use crate::functions::time::{nanos_in, own_name};
use crate::times::is_date;

/// The name that tells the cast of [`keep_hours`] from a user's.
const FOR_HOURS: &str = "for_hours";

#[derive(Debug)]
pub(super) struct MendOperands;

impl ExprPlanner for MendOperands {
    fn plan_binary_op(&self, mut given: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let (strict, last) = match given.op {
            BinaryOperator::Plus | BinaryOperator::Minus => {
                // A long sum grows to the left, so that side's type is asked for only when it matters.
                let right = given.right.get_type(schema).unwrap_or(DataType::Null);
                if is_span(&right) && given.left.get_type(schema).is_ok_and(|left| is_date(&left)) {
                    keep_hours(&mut given.left, &given.right);
                } else if is_date(&right) && given.left.get_type(schema).is_ok_and(|left| is_span(&left)) {
                    keep_hours(&mut given.right, &given.left);
                }
                return Ok(PlannerResult::Original(given));
            }
            BinaryOperator::Lt => (Operator::Lt, Operator::Lt),
            BinaryOperator::LtEq => (Operator::Lt, Operator::LtEq),
            BinaryOperator::Gt => (Operator::Gt, Operator::Gt),
            BinaryOperator::GtEq => (Operator::Gt, Operator::GtEq),
            _ => return Ok(PlannerResult::Original(given)),
        };
        Ok(compare_rows(&given, strict, last).map_or(PlannerResult::Original(given), PlannerResult::Planned))
    }
}

fn is_span(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Interval(_) | DataType::Duration(_))
}

/// A date plus an interval stays a date, and loses what is less than a day. Unless there is none, it becomes a timestamp.
fn keep_hours(date: &mut Expr, span: &Expr) {
    if !constant_value(span).is_some_and(|span| is_multiple_of(&span, NANOSECONDS_IN_DAY)) {
        let target = Field::new(FOR_HOURS, DataType::Timestamp(TimeUnit::Microsecond, None), true);
        *date = Expr::Cast(Cast { expr: Box::new(std::mem::take(date)), field: Arc::new(target) });
    }
}

pub(crate) fn as_cast_for_hours(expr: &Expr) -> Option<&Cast> {
    if let Expr::Cast(cast) = expr { (cast.field.name() == FOR_HOURS).then_some(cast) } else { None }
}

pub(super) fn has_cast_for_hours(plan: &LogicalPlan) -> Result<bool> {
    has_expression(plan, |expr| as_cast_for_hours(expr).is_some())
}

/// Drops the cast of [`keep_hours`] from what turns out to be a timestamp already. It runs before type coercion.
pub(super) fn settle_casts_for_hours(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if !has_cast_for_hours(&plan)? {
        return Ok(Transformed::no(plan));
    }
    let inputs = final_schema(plan.inputs());
    let settle = |expr: Expr| {
        let Some(Cast { expr: value, field }) = as_cast_for_hours(&expr).cloned() else {
            return Ok(Transformed::no(expr));
        };
        let is_timestamp = matches!(final_type(&value, &inputs), Some(DataType::Timestamp(..)));
        Ok(Transformed::yes(if is_timestamp { *value } else { cast(*value, field.data_type().clone()) }))
    };
    map_keeping_names(plan, |expr, _| expr.transform_up(settle))
}

fn is_multiple_of(span: &ScalarValue, nanoseconds: i64) -> bool {
    let span = span.cast_to(&DataType::Interval(IntervalUnit::MonthDayNano));
    matches!(span, Ok(ScalarValue::IntervalMonthDayNano(span)) if span.is_none_or(|span| span.nanoseconds % nanoseconds == 0))
}

/// The nanoseconds in one step of a date or a timestamp.
fn step_of(time: &Expr, schema: &DFSchema) -> Option<i64> {
    match time.get_type(schema).ok()? {
        DataType::Timestamp(unit, _) => Some(nanos_in(unit)),
        other => is_date(&other).then_some(NANOSECONDS_IN_DAY),
    }
}

/// `None` if it is known to have whole steps.
fn checked_span(span: &Expr, step: i64, schema: &DFSchema) -> Result<Option<Expr>> {
    // Coercion casts a difference of timestamps to the unit of the time that it is added to.
    if let Expr::Cast(cast) = span
        && matches!(cast.expr.get_type(schema)?, DataType::Duration(_))
    {
        let checked = checked_span(&cast.expr, step, schema)?;
        return Ok(checked.map(|checked| Expr::Cast(Cast { expr: Box::new(checked), ..cast.clone() })));
    }
    let own_step = match span.get_type(schema)? {
        DataType::Interval(IntervalUnit::MonthDayNano) => 1,
        DataType::Duration(unit) => nanos_in(unit),
        _ => step,
    };
    let is_checked = matches!(span, Expr::ScalarFunction(call) if own_name(&call.func) == Some("wholesteps"));
    if own_step >= step || is_checked || constant_value(span).is_some_and(|span| is_multiple_of(&span, step)) {
        return Ok(None);
    }
    own_call("wholesteps", vec![span.clone(), lit(step)]).map(Some)
}

/// A time plus an interval keeps its unit. This gives the same sum with an interval that fails where it has less.
pub(super) fn with_checked_span(expr: &Expr, schema: &DFSchema) -> Result<Option<Expr>> {
    let Expr::BinaryExpr(sum) = expr else { return Ok(None) };
    let check = |time: &Expr, span: &Expr| {
        let step = span.get_type(schema).is_ok_and(|own| is_span(&own)).then(|| step_of(time, schema)).flatten();
        step.map_or(Ok(None), |step| checked_span(span, step, schema))
    };
    if !matches!(sum.op, Operator::Plus | Operator::Minus) {
        return Ok(None);
    }
    if let Some(span) = check(&sum.left, &sum.right)? {
        return Ok(Some(binary_expr(Expr::clone(&sum.left), sum.op, span)));
    }
    // A long sum grows to the left, so that side's type is asked for only when it matters.
    if step_of(&sum.right, schema).is_none() {
        return Ok(None);
    }
    Ok(check(&sum.right, &sum.left)?.map(|span| binary_expr(span, sum.op, Expr::clone(&sum.right))))
}

/// Refuses what the planner could not mend, since it had no type yet, as with a parameter, or was not a plain operator.
pub(super) fn refuse_unmended(expr: &Expr, schema: &DFSchema) -> Result<()> {
    let has_type = |value: &Expr, test: fn(&DataType) -> bool| value.get_type(schema).is_ok_and(|own| test(&own));
    let is_row = |value: &Expr| has_type(value, |own| matches!(own, DataType::Struct(_)));
    let cuts = |time: &Expr, span: &ScalarValue| {
        is_span(&span.data_type()) && step_of(time, schema).is_some_and(|step| !is_multiple_of(span, step))
    };
    let (orders_rows, loses_hours) = match expr {
        Expr::BinaryExpr(both) => match both.op {
            Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq => (is_row(&both.right), false),
            Operator::Plus | Operator::Minus => {
                (false, both.right.as_literal().is_some_and(|span| cuts(&both.left, span)))
            }
            _ => (false, false),
        },
        Expr::Between(test) => (is_row(&test.low), false),
        Expr::WindowFunction(call) if let [key] = call.params.order_by.as_slice() => {
            let frame = &call.params.window_frame;
            let cuts_key = |bound: &WindowFrameBound| matches!(bound, WindowFrameBound::Preceding(span) | WindowFrameBound::Following(span) if cuts(&key.expr, span));
            (false, cuts_key(&frame.start_bound) || cuts_key(&frame.end_bound))
        }
        _ => (false, false),
    };
    if orders_rows {
        return plan_err!("rows have an order only as in (a, b) < (c, d): compare their fields");
    }
    if loses_hours {
        return plan_err!("a date or a time would lose the finest part of an interval: cast it to TIMESTAMP");
    }
    Ok(())
}

fn fields_of(row: &Expr) -> Option<&[Expr]> {
    let Expr::ScalarFunction(call) = row else { return None };
    (call.name() == "struct").then_some(&call.args)
}

/// `(a, b) < (c, d)` takes a null field for the least value, where the result is unknown. So it is spelt out.
fn compare_rows(given: &RawBinaryExpr, strict: Operator, last: Operator) -> Option<Expr> {
    let left = fields_of(&given.left)?;
    let right = fields_of(&given.right).filter(|right| right.len() == left.len())?;
    let mut pairs = left.iter().cloned().zip(right.iter().cloned()).rev();
    let (left, right) = pairs.next()?;
    Some(pairs.fold(binary_expr(left, last, right), |rest, (left, right)| {
        binary_expr(left.clone(), strict, right.clone()).or(left.eq(right).and(rest))
    }))
}
