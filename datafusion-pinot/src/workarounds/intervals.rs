//! Arrow compares intervals field by field, so 60 days in hours is less than `INTERVAL '30 days'`. And a difference of
//! timestamps has no days, so its `hour` is all of it. Here both get their whole days in the field for days first.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};

use crate::functions::own_call;
use crate::functions::time::own_name;
use crate::times::is_comparison;

const IN_DAYS: &str = "intervalindays";

fn is_mended(value: &Expr) -> bool {
    matches!(value, Expr::ScalarFunction(call) if own_name(&call.func) == Some(IN_DAYS))
}

fn is_plain_interval(value: &Expr, schema: &DFSchema) -> Result<bool> {
    Ok(!is_mended(value) && matches!(value.get_type(schema)?, DataType::Interval(_)))
}

fn mend(value: &mut Expr) -> Result<()> {
    if !is_mended(value) {
        *value = own_call(IN_DAYS, vec![std::mem::take(value)])?;
    }
    Ok(())
}

/// What takes the place of `given`, if anything must. The operands of a comparison have one type by now.
pub(super) fn with_whole_days(given: &Expr, schema: &DFSchema) -> Result<Option<Expr>> {
    let is_needed = match given {
        Expr::BinaryExpr(test) if is_comparison(test.op) => is_plain_interval(&test.right, schema)?,
        Expr::Between(test) => is_plain_interval(&test.expr, schema)?,
        Expr::InList(test) => is_plain_interval(&test.expr, schema)?,
        Expr::ScalarFunction(call) => match (call.name(), call.args.as_slice()) {
            ("date_part", [_, span]) => matches!(span.get_type(schema)?, DataType::Duration(_)),
            ("greatest" | "least", [first, ..]) => is_plain_interval(first, schema)?,
            _ => false,
        },
        _ => false,
    };
    if !is_needed {
        return Ok(None);
    }
    let mut expr = given.clone();
    match &mut expr {
        Expr::BinaryExpr(test) => [&mut *test.left, &mut *test.right].into_iter().try_for_each(mend)?,
        Expr::Between(test) => [&mut *test.expr, &mut *test.low, &mut *test.high].into_iter().try_for_each(mend)?,
        Expr::InList(test) => [&mut *test.expr].into_iter().chain(&mut test.list).try_for_each(mend)?,
        Expr::ScalarFunction(call) if call.name() == "date_part" => mend(&mut call.args[1])?,
        Expr::ScalarFunction(call) => call.args.iter_mut().try_for_each(mend)?,
        _ => {}
    }
    Ok(Some(expr))
}

pub(super) fn sorts_intervals(plan: &LogicalPlan) -> Result<bool> {
    let LogicalPlan::Sort(sort) = plan else { return Ok(false) };
    Ok(sort.expr.iter().any(|key| is_plain_interval(&key.expr, sort.input.schema()).unwrap_or(false)))
}

pub(super) fn sort_by_length(mut plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Sort(sort) = &mut plan else { return Ok(Transformed::no(plan)) };
    for key in &mut sort.expr {
        if is_plain_interval(&key.expr, sort.input.schema())? {
            mend(&mut key.expr)?;
        }
    }
    Ok(Transformed::yes(plan))
}
