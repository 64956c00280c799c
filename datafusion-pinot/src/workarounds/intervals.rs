//! Arrow compares intervals field by field, so 60 days in hours is less than `INTERVAL '30 days'`. And a difference of
//! timestamps has no days, so its `hour` is all of it. Here both get their whole days in the field for days first.

use datafusion::arrow::datatypes::{DataType, IntervalUnit};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{Distinct, DistinctOn, Expr, ExprSchemable, LogicalPlan, Operator, Sort};

use crate::expr::holds;
use crate::expr::lineage::outputs_of;
use crate::functions::own_call;
use crate::functions::time::own_name;
use crate::times::is_comparison;

/// For a value that is only compared, so that a month can count as 30 days.
const TO_COMPARE: &str = "intervaltocompare";
/// For one that can be the result. A duration becomes an interval, and an interval that would change is an error.
const TO_KEEP: &str = "intervalindays";

/// The starts of the names of the functions that compare the elements of a list.
const SEARCHES_OF_LISTS: [&str; 11] = [
    "array_distinct",
    "array_except",
    "array_has",
    "array_intersect",
    "array_max",
    "array_min",
    "array_position",
    "array_remove",
    "array_replace",
    "array_sort",
    "array_union",
];

fn is_mended(value: &Expr) -> bool {
    matches!(value, Expr::ScalarFunction(call) if matches!(own_name(&call.func), Some(TO_COMPARE | TO_KEEP)))
}

fn holds_intervals(data_type: &DataType) -> bool {
    holds(data_type, |part| matches!(part, DataType::Interval(_)))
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
    let is_refused = |key: &Expr| !is_mended(key) && key.get_type(schema).is_ok_and(|own| holds_intervals(&own));
    if keys.into_iter().any(is_refused) {
        return plan_err!("an interval cannot be a key here: use EXTRACT(epoch FROM …)");
    }
    Ok(())
}

/// Whether a value that is compared needs mending. Inside a list or a struct, an interval cannot be.
fn is_compared_wrongly(value: &Expr, schema: &DFSchema) -> Result<bool> {
    match value.get_type(schema) {
        Ok(DataType::Interval(_)) => Ok(!is_mended(value)),
        Ok(nested) if holds_intervals(&nested) => {
            plan_err!("intervals cannot be compared inside a list or a row: use EXTRACT(epoch FROM …)")
        }
        _ => Ok(false),
    }
}

fn any_compared_wrongly<'a>(values: impl IntoIterator<Item = &'a Expr>, schema: &DFSchema) -> Result<bool> {
    values.into_iter().try_fold(false, |is_found, value| Ok(is_found | is_compared_wrongly(value, schema)?))
}

/// Whether `expr` needs mending. It fails where that cannot be done. The operands of a comparison have one type by now.
fn is_needed(expr: &Expr, schema: &DFSchema) -> Result<bool> {
    let is_wrong = |value: &Expr| is_compared_wrongly(value, schema);
    let is_extreme = |name: &str| ["min", "max"].contains(&name);
    Ok(match expr {
        Expr::BinaryExpr(test)
            if is_comparison(test.op) || matches!(test.op, Operator::AtArrow | Operator::ArrowAt) =>
        {
            is_wrong(&test.right)? || is_mended(&test.right) && is_wrong(&test.left)?
        }
        Expr::Between(test) => any_compared_wrongly([&*test.expr, &*test.low, &*test.high], schema)?,
        Expr::InList(test) => {
            is_wrong(&test.expr)? || is_mended(&test.expr) && any_compared_wrongly(&test.list, schema)?
        }
        Expr::Case(case) if case.expr.is_some() => {
            any_compared_wrongly(case.when_then_expr.iter().map(|(value, _)| &**value), schema)?
        }
        Expr::Cast(cast) => {
            *cast.field.data_type() == DataType::Interval(IntervalUnit::MonthDayNano) && is_duration(&cast.expr, schema)
        }
        Expr::ScalarFunction(call) => match (call.name(), call.args.as_slice()) {
            ("date_part", [_, span]) => is_duration(span, schema),
            ("greatest" | "least" | "nullif", values) => any_compared_wrongly(values, schema)?,
            ("map", [keys, _]) => is_wrong(keys)?,
            (name, [list, ..]) if SEARCHES_OF_LISTS.iter().any(|search| name.starts_with(search)) => is_wrong(list)?,
            _ => false,
        },
        Expr::AggregateFunction(call) => {
            let distinct = call.params.args.iter().filter(|_| call.params.distinct);
            refuse(distinct.chain(call.params.order_by.iter().map(|key| &key.expr)), schema)?;
            is_extreme(call.func.name()) && any_compared_wrongly(&call.params.args, schema)?
        }
        Expr::WindowFunction(call) => {
            let keys = call.params.partition_by.iter().chain(call.params.order_by.iter().map(|key| &key.expr));
            refuse(keys.chain(call.params.args.iter().filter(|_| call.params.distinct)), schema)?;
            is_extreme(call.fun.name()) && any_compared_wrongly(&call.params.args, schema)?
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
        Expr::ScalarFunction(call) => {
            return own_call(&format!("interval{}", call.name()), std::mem::take(&mut call.args)).map(Some);
        }
        Expr::AggregateFunction(call) => {
            let mut lengths = call.params.args.clone();
            mend(TO_COMPARE, &mut lengths)?;
            let is_ascending = call.func.name() == "min";
            call.params.order_by = lengths.into_iter().map(|length| length.sort(is_ascending, false)).collect();
            call.func = first_value_udaf();
        }
        Expr::WindowFunction(call) => mend(TO_KEEP, &mut call.params.args)?,
        _ => {}
    }
    Ok(Some(expr))
}

/// The keys by which a node sorts or joins, each with the schema that it reads.
fn ordered_or_joined_by(plan: &mut LogicalPlan) -> Vec<(&mut Expr, &DFSchema)> {
    let (keys, input) = match plan {
        LogicalPlan::Sort(Sort { expr: keys, input, .. })
        | LogicalPlan::Distinct(Distinct::On(DistinctOn { sort_expr: Some(keys), input, .. })) => (keys, &*input),
        LogicalPlan::Join(join) => {
            let (left, right) = (join.left.schema().as_ref(), join.right.schema().as_ref());
            return join.on.iter_mut().flat_map(|keys| [(&mut keys.0, left), (&mut keys.1, right)]).collect();
        }
        _ => return Vec::new(),
    };
    keys.iter_mut().map(|key| (&mut key.expr, input.schema().as_ref())).collect()
}

/// Whether a node compares whole values, and an interval could be among them.
pub(super) fn may_have_interval_key(plan: &LogicalPlan) -> Result<bool> {
    let is_any = |key: &Expr, schema: &DFSchema| key.get_type(schema).is_ok_and(|own| holds_intervals(&own));
    let in_outputs = || plan.schema().fields().iter().any(|field| holds_intervals(field.data_type()));
    Ok(match plan {
        LogicalPlan::Sort(sort) => sort.expr.iter().any(|key| is_any(&key.expr, sort.input.schema())),
        LogicalPlan::Join(join) => join.on.iter().any(|(key, _)| is_any(key, join.left.schema())),
        LogicalPlan::Distinct(Distinct::On(_)) => true,
        LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_) | LogicalPlan::RecursiveQuery(_) => in_outputs(),
        _ => false,
    })
}

/// Sorts and joins by length. Groups of intervals are refused.
pub(super) fn mend_keys(mut plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match &plan {
        LogicalPlan::Aggregate(groups) => refuse(grouping_set_to_exprlist(&groups.group_expr)?, groups.input.schema())?,
        LogicalPlan::Distinct(Distinct::All(rows)) => refuse_rows(rows)?,
        LogicalPlan::Distinct(Distinct::On(on)) => refuse(&on.on_expr, on.input.schema())?,
        LogicalPlan::RecursiveQuery(query) if query.is_distinct => refuse_rows(&plan)?,
        _ => {}
    }
    let mut has_changed = false;
    for (key, schema) in ordered_or_joined_by(&mut plan) {
        if is_compared_wrongly(key, schema)? {
            mend(TO_COMPARE, [key])?;
            has_changed = true;
        }
    }
    Ok(Transformed::new_transformed(plan, has_changed))
}
