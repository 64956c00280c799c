//! Operators whose operands must change before the SQL planner settles the type of the result.

use datafusion::arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, binary_expr, cast};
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
    let value = constant_value(span).map(|value| value.cast_to(&DataType::Interval(IntervalUnit::MonthDayNano)));
    if !matches!(value, Some(Ok(ScalarValue::IntervalMonthDayNano(Some(span)))) if span.nanoseconds == 0) {
        *date = cast(std::mem::take(date), DataType::Timestamp(TimeUnit::Microsecond, None));
    }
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
