//! Arrow compares intervals field by field, so 60 days in hours is less than `INTERVAL '30 days'`. And a difference of
//! timestamps has no days, so its `hour` is all of it. Here both get their whole days in the field for days first.

use datafusion::arrow::datatypes::{DataType, IntervalUnit};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{Distinct, Expr, ExprSchemable, LogicalPlan};

use crate::expr::lineage::outputs_of;
use crate::functions::own_call;
use crate::functions::time::own_name;
use crate::times::is_comparison;

/// For a value that is only compared, so that a month can count as 30 days.
const TO_COMPARE: &str = "intervaltocompare";
/// For one that can be the result. A month is an error.
const TO_KEEP: &str = "intervalindays";

fn is_mended(value: &Expr) -> bool {
    matches!(value, Expr::ScalarFunction(call) if matches!(own_name(&call.func), Some(TO_COMPARE | TO_KEEP)))
}

fn is_plain_interval(value: &Expr, schema: &DFSchema) -> bool {
    !is_mended(value) && matches!(value.get_type(schema), Ok(DataType::Interval(_)))
}

fn is_duration(value: &Expr, schema: &DFSchema) -> bool {
    matches!(value.get_type(schema), Ok(DataType::Duration(_)))
}

fn mend<'a>(function: &str, values: impl IntoIterator<Item = &'a mut Expr>) -> Result<()> {
    for value in values.into_iter().filter(|value| !is_mended(value)) {
        *value = own_call(function, vec![std::mem::take(value)])?;
    }
    Ok(())
}

fn refuse<'a>(keys: impl IntoIterator<Item = &'a Expr>, schema: &DFSchema) -> Result<()> {
    match keys.into_iter().find(|key| is_plain_interval(key, schema)) {
        Some(key) => plan_err!("the interval {} cannot be a key here: use EXTRACT(epoch FROM …)", key.human_display()),
        None => Ok(()),
    }
}

/// Whether `expr` needs mending. It fails where that cannot be done. The operands of a comparison have one type by now.
fn is_needed(expr: &Expr, schema: &DFSchema) -> Result<bool> {
    let is_plain = |value: &Expr| is_plain_interval(value, schema);
    let is_extreme = |name: &str, values: &[Expr]| ["min", "max"].contains(&name) && values.iter().any(is_plain);
    Ok(match expr {
        Expr::BinaryExpr(test) if is_comparison(test.op) => {
            is_plain(&test.right) || is_mended(&test.right) && is_plain(&test.left)
        }
        Expr::Between(test) => [&test.expr, &test.low, &test.high].into_iter().any(|value| is_plain(value)),
        Expr::InList(test) => is_plain(&test.expr) || is_mended(&test.expr) && test.list.iter().any(is_plain),
        Expr::Case(case) => case.expr.is_some() && case.when_then_expr.iter().any(|(value, _)| is_plain(value)),
        Expr::Cast(cast) => {
            *cast.field.data_type() == DataType::Interval(IntervalUnit::MonthDayNano) && is_duration(&cast.expr, schema)
        }
        Expr::ScalarFunction(call) => match (call.name(), call.args.as_slice()) {
            ("date_part", [_, span]) => is_duration(span, schema),
            ("greatest" | "least" | "nullif", values) => values.iter().any(is_plain),
            _ => false,
        },
        Expr::AggregateFunction(call) => {
            let distinct = call.params.args.iter().filter(|_| call.params.distinct);
            refuse(distinct.chain(call.params.order_by.iter().map(|key| &key.expr)), schema)?;
            is_extreme(call.func.name(), &call.params.args)
        }
        Expr::WindowFunction(call) => {
            refuse(call.params.partition_by.iter().chain(call.params.order_by.iter().map(|key| &key.expr)), schema)?;
            is_extreme(call.fun.name(), &call.params.args)
        }
        Expr::InSubquery(test) => refuse_rows(&test.subquery.subquery).map(|()| false)?,
        Expr::SetComparison(test) => refuse_rows(&test.subquery.subquery).map(|()| false)?,
        _ => false,
    })
}

fn refuse_rows(rows: &LogicalPlan) -> Result<()> {
    refuse(&outputs_of(rows), rows.schema())
}

/// What takes the place of `given`, if anything must.
pub(super) fn with_whole_days(given: &Expr, schema: &DFSchema) -> Result<Option<Expr>> {
    if !is_needed(given, schema)? {
        return Ok(None);
    }
    let mut expr = given.clone();
    match &mut expr {
        Expr::BinaryExpr(test) => mend(TO_COMPARE, [&mut *test.left, &mut *test.right])?,
        Expr::Between(test) => mend(TO_COMPARE, [&mut *test.expr, &mut *test.low, &mut *test.high])?,
        Expr::InList(test) => mend(TO_COMPARE, [&mut *test.expr].into_iter().chain(&mut test.list))?,
        Expr::Case(case) => {
            let values = case.when_then_expr.iter_mut().map(|(value, _)| &mut **value);
            mend(TO_COMPARE, case.expr.as_deref_mut().into_iter().chain(values))?;
        }
        Expr::Cast(cast) => return own_call(TO_KEEP, vec![std::mem::take(&mut cast.expr)]).map(Some),
        Expr::ScalarFunction(call) if call.name() == "date_part" => mend(TO_KEEP, &mut call.args[1..])?,
        Expr::ScalarFunction(call) => mend(TO_KEEP, &mut call.args)?,
        Expr::AggregateFunction(call) => mend(TO_KEEP, &mut call.params.args)?,
        Expr::WindowFunction(call) => mend(TO_KEEP, &mut call.params.args)?,
        _ => {}
    }
    Ok(Some(expr))
}

/// Whether it sorts by an interval. Groups of intervals are refused.
pub(super) fn has_interval_key(plan: &LogicalPlan) -> Result<bool> {
    match plan {
        LogicalPlan::Sort(sort) => {
            return Ok(sort.expr.iter().any(|key| is_plain_interval(&key.expr, sort.input.schema())));
        }
        LogicalPlan::Aggregate(groups) => refuse(grouping_set_to_exprlist(&groups.group_expr)?, groups.input.schema())?,
        LogicalPlan::Distinct(Distinct::All(rows)) => refuse_rows(rows)?,
        LogicalPlan::Distinct(Distinct::On(on)) => refuse(&on.on_expr, on.input.schema())?,
        _ => {}
    }
    Ok(false)
}

pub(super) fn sort_by_length(mut plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    has_interval_key(&plan)?;
    let LogicalPlan::Sort(sort) = &mut plan else { return Ok(Transformed::no(plan)) };
    let keys = sort.expr.iter_mut().map(|key| &mut key.expr);
    mend(TO_COMPARE, keys.filter(|key| is_plain_interval(key, sort.input.schema())))?;
    Ok(Transformed::yes(plan))
}
