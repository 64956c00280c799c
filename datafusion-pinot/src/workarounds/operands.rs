//! Operators whose operands must change before the SQL planner settles the type of the result.

use datafusion::arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
use datafusion::arrow::temporal_conversions::{MILLISECONDS, NANOSECONDS, NANOSECONDS_IN_DAY};
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, WindowFrameBound, binary_expr, cast};
use datafusion::sql::sqlparser::ast::BinaryOperator;

use super::constants::constant_value;
use crate::times::is_date;

#[derive(Debug)]
pub(super) struct MendOperands;

impl ExprPlanner for MendOperands {
    fn plan_binary_op(&self, mut given: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let (strict, last) = match given.op {
            BinaryOperator::Plus | BinaryOperator::Minus => {
                // A long sum grows to the left, so that side's type is asked for only when it matters.
                let right = given.right.get_type(schema).unwrap_or(DataType::Null);
                if is_span(&right) {
                    let left = given.left.get_type(schema).unwrap_or(DataType::Null);
                    make_room(&mut given.left, &left, &given.right);
                } else if right.is_temporal() && given.left.get_type(schema).is_ok_and(|left| is_span(&left)) {
                    make_room(&mut given.right, &right, &given.left);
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

/// A time plus an interval keeps its type, and loses what is less than its unit. Unless there is none, it gets a finer one.
fn make_room(time: &mut Expr, own: &DataType, span: &Expr) {
    let (step, zone) = match own {
        DataType::Timestamp(TimeUnit::Second, zone) => (NANOSECONDS, zone.clone()),
        DataType::Timestamp(TimeUnit::Millisecond, zone) => (NANOSECONDS / MILLISECONDS, zone.clone()),
        _ if is_date(own) => (NANOSECONDS_IN_DAY, None),
        _ => return,
    };
    if !constant_value(span).is_some_and(|span| is_multiple_of(&span, step)) {
        *time = cast(std::mem::take(time), DataType::Timestamp(TimeUnit::Microsecond, zone));
    }
}

fn is_multiple_of(span: &ScalarValue, nanoseconds: i64) -> bool {
    let span = span.cast_to(&DataType::Interval(IntervalUnit::MonthDayNano));
    matches!(span, Ok(ScalarValue::IntervalMonthDayNano(span)) if span.is_none_or(|span| span.nanoseconds % nanoseconds == 0))
}

/// Refuses what the planner could not mend, since it had no type yet, as with a parameter, or was not a plain operator.
pub(super) fn refuse_unmended(expr: &Expr, schema: &DFSchema) -> Result<()> {
    let has_type = |value: &Expr, test: fn(&DataType) -> bool| value.get_type(schema).is_ok_and(|own| test(&own));
    let is_row = |value: &Expr| has_type(value, |own| matches!(own, DataType::Struct(_)));
    let cuts = |date: &Expr, span: &ScalarValue| {
        is_span(&span.data_type()) && !is_multiple_of(span, NANOSECONDS_IN_DAY) && has_type(date, is_date)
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
        return plan_err!("a date would lose the hours of an interval: cast it to TIMESTAMP");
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
