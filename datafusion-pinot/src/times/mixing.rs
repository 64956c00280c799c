//! Operands that DataFusion would coerce to one type.

use std::mem::take;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DataFusionError, Result, plan_datafusion_err, plan_err};
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, Projection, Subquery, Union};

use super::planning::pending;
use super::scope::Scope;
use super::{Times, UTC, instant_of, is_date, is_local, is_time, is_utc, zone_of};
use crate::expr::lineage::outputs_of;

/// The functions whose result is one of their arguments.
pub(super) const CHOOSERS: [&str; 5] = ["coalesce", "nvl", "nullif", "greatest", "least"];

pub(super) struct Operand<'a> {
    pub(super) expr: &'a mut Expr,
    pub(super) scope: &'a Scope<'a>,
}

pub(super) fn not_a_time(expr: &Expr) -> DataFusionError {
    plan_datafusion_err!(
        "{} is a number with no time format, so it cannot stand for a date or a timestamp: convert it, as with \
         to_timestamp_millis, or pass a schema that gives its column a format with --config",
        expr.human_display()
    )
}

pub(crate) fn is_comparison(operator: Operator) -> bool {
    use Operator::*;
    matches!(operator, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
}

/// Whether an integer meets a time somewhere inside lists or structs, where it cannot be converted.
fn clash(left: &DataType, right: &DataType) -> bool {
    match (left, right) {
        (DataType::Struct(left), DataType::Struct(right)) => {
            left.iter().zip(right).any(|(left, right)| clash(left.data_type(), right.data_type()))
        }
        (DataType::List(element), other) | (other, DataType::List(element)) => clash(element.data_type(), other),
        _ => left.is_integer() && is_time(right) || is_time(left) && right.is_integer(),
    }
}

fn refuse_nested(types: &[DataType]) -> Result<()> {
    let Some(nested) = types.iter().find(|data_type| data_type.is_nested()) else { return Ok(()) };
    if types.iter().any(|other| clash(nested, other)) {
        return plan_err!("a number meets a date or a timestamp inside a list or a row: cast the number first");
    }
    Ok(())
}

/// `plan` with other expressions for its columns, under the same names.
pub(super) fn with_outputs(plan: Arc<LogicalPlan>, outputs: Vec<Expr>) -> Result<LogicalPlan> {
    let named = outputs.into_iter().zip(plan.schema().columns()).map(|(output, column)| match output {
        Expr::Column(_) => output,
        _ => output.alias_qualified(column.relation, column.name),
    });
    Projection::try_new(named.collect(), plan).map(LogicalPlan::Projection)
}

impl Times<'_> {
    /// Converts the operands if one is a date or a timestamp, and says whether that changed any.
    pub(super) fn unify(self, operands: &mut [Operand<'_>]) -> Result<bool> {
        let types: Vec<DataType> = operands.iter().map(|operand| operand.scope.type_of(operand.expr)).collect();
        refuse_nested(&types)?;
        let Some(time) = types.iter().find(|data_type| is_time(data_type)) else { return Ok(false) };
        if self.is_view {
            let others = operands.iter_mut().zip(&types).filter(|(_, own)| *own != time && !own.is_null());
            return Ok(others.map(|(operand, _)| *operand.expr = pending(take(operand.expr), time)).count() > 0);
        }
        let only_dates = types.iter().filter(|data_type| is_time(data_type)).all(is_date);
        let zone = types.iter().find_map(zone_of).map_or(self.zone, |zone| if is_utc(zone) { UTC } else { zone });
        let has_read = self.read_time_columns(operands, only_dates, zone)?;
        Ok(place_local_times(operands, has_read)? | has_read)
    }

    /// As a `DATE` does, a whole day starts in `zone_of_days`, which is that of the time that it meets.
    fn read_time_columns(self, operands: &mut [Operand<'_>], only_dates: bool, zone_of_days: &str) -> Result<bool> {
        let mut columns = Vec::new();
        for operand in operands {
            match operand.scope.format_of(operand.expr)? {
                Some(format) => columns.push((&mut *operand.expr, format)),
                None if operand.scope.type_of(operand.expr).is_integer() => return Err(not_a_time(operand.expr)),
                None => {}
            }
        }
        let as_dates = only_dates && columns.iter().all(|(_, format)| format.parsed.has_whole_days());
        for (expr, format) in &mut columns {
            let zone = if format.parsed.has_local_days() { zone_of_days } else { self.zone };
            **expr = format.read(if as_dates { "readdate" } else { "readtime" }, take(*expr), zone)?;
        }
        Ok(!columns.is_empty())
    }

    pub(super) fn unify_all<'e>(self, exprs: impl IntoIterator<Item = &'e mut Expr>, scope: &Scope) -> Result<bool> {
        self.unify(&mut exprs.into_iter().map(|expr| Operand { expr, scope }).collect::<Vec<_>>())
    }

    /// Unifies the operands of one node, and says whether that changed it.
    pub(super) fn mix(self, expr: &mut Expr, scope: &Scope) -> Result<bool> {
        match expr {
            Expr::BinaryExpr(test) if is_comparison(test.op) => {
                self.unify_all([&mut *test.left, &mut *test.right], scope)
            }
            Expr::BinaryExpr(difference) if difference.op == Operator::Minus => {
                self.subtract(&mut difference.left, &mut difference.right, scope)
            }
            Expr::Between(test) => self.unify_all([&mut *test.expr, &mut *test.low, &mut *test.high], scope),
            Expr::InList(test) => self.unify_all([&mut *test.expr].into_iter().chain(&mut test.list), scope),
            Expr::InSubquery(test) => self.against_subquery(&mut test.expr, &mut test.subquery, scope),
            Expr::SetComparison(test) => self.against_subquery(&mut test.expr, &mut test.subquery, scope),
            Expr::Case(case) => {
                let (tests, results): (Vec<_>, Vec<_>) =
                    case.when_then_expr.iter_mut().map(|(test, result)| (&mut **test, &mut **result)).unzip();
                let mut has_changed =
                    self.unify_all(results.into_iter().chain(case.else_expr.as_deref_mut()), scope)?;
                if let Some(subject) = case.expr.as_deref_mut() {
                    has_changed |= self.unify_all([subject].into_iter().chain(tests), scope)?;
                }
                Ok(has_changed)
            }
            Expr::WindowFunction(call) if ["lag", "lead"].contains(&call.fun.name()) => {
                // The value and its default, but not the offset between them.
                self.unify_all(call.params.args.iter_mut().step_by(2), scope)
            }
            Expr::ScalarFunction(call) => match call.func.name() {
                "nvl2" => self.unify_all(call.args.iter_mut().skip(1), scope),
                name if CHOOSERS.contains(&name) || name == "make_array" => self.unify_all(&mut call.args, scope),
                "array_has" | "array_has_any" | "array_has_all" | "array_position" | "array_positions" => {
                    let types: Vec<_> = call.args.iter().take(2).map(|argument| scope.type_of(argument)).collect();
                    refuse_nested(&types).map(|()| false)
                }
                _ => Ok(false),
            },
            _ => Ok(false),
        }
    }

    fn subtract(self, left: &mut Expr, right: &mut Expr, scope: &Scope) -> Result<bool> {
        let (left_type, right_type) = (scope.type_of(left), scope.type_of(right));
        if is_time(&left_type) && is_time(&right_type) {
            return if self.is_view { Ok(false) } else { self.unify_all([left, right], scope) };
        }
        // DataFusion would subtract a number of days.
        for (other_type, number) in [(left_type, &*right), (right_type, &*left)] {
            if is_time(&other_type) && scope.format_of(number)?.is_some() {
                return plan_err!("cast {} to DATE or TIMESTAMP to subtract times", number.human_display());
            }
        }
        Ok(false)
    }

    fn against_subquery(self, expr: &mut Expr, subquery: &mut Subquery, scope: &Scope) -> Result<bool> {
        let mut outputs = outputs_of(&subquery.subquery);
        let [output] = outputs.as_mut_slice() else { return Ok(false) };
        let inner = Scope::of(&subquery.subquery);
        let has_changed = self.unify(&mut [Operand { expr, scope }, Operand { expr: output, scope: &inner }])?;
        if output.try_as_col().is_none() {
            subquery.subquery = Arc::new(with_outputs(Arc::clone(&subquery.subquery), outputs)?);
        }
        Ok(has_changed)
    }

    /// Unifies each column of a union's inputs, and says whether that changed any.
    pub(super) fn mix_union(self, union: &mut Union) -> Result<bool> {
        let scopes: Vec<Scope> = union.inputs.iter().map(|input| Scope::of(input)).collect();
        let mut outputs: Vec<Vec<Expr>> = union.inputs.iter().map(|input| outputs_of(input)).collect();
        let mut has_changed = false;
        for at in 0..union.schema.fields().len() {
            let column = outputs.iter_mut().zip(&scopes).map(|(row, scope)| Operand { expr: &mut row[at], scope });
            has_changed |= self.unify(&mut column.collect::<Vec<_>>())?;
        }
        if has_changed {
            for (input, outputs) in union.inputs.iter_mut().zip(outputs) {
                *input = Arc::new(with_outputs(Arc::clone(input), outputs)?);
            }
        }
        Ok(has_changed)
    }
}

/// Reads dates and timestamps with no zone on the clock of the operand that has one. DataFusion does that itself only
/// for UTC, and in nanoseconds, which not every value of a time column fits.
fn place_local_times(operands: &mut [Operand<'_>], even_in_utc: bool) -> Result<bool> {
    let types: Vec<DataType> = operands.iter().map(|operand| operand.scope.type_of(operand.expr)).collect();
    let Some(zone) = types.iter().find_map(zone_of).filter(|zone| even_in_utc || !is_utc(zone)) else {
        return Ok(false);
    };
    for (operand, _) in operands.iter_mut().zip(&types).filter(|(_, data_type)| is_local(data_type)) {
        *operand.expr = instant_of(take(operand.expr), zone)?;
    }
    Ok(types.iter().any(is_local))
}
