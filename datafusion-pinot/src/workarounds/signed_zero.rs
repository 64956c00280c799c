//! DataFusion's `=` takes `-0.0` for `0.0`, but `IN`, `CASE x WHEN`, `DISTINCT` in an aggregate and the keys of a sort or a
//! window compare bits (apache/datafusion#25186, #22490).

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{Case, Distinct, DistinctOn, Expr, ExprSchemable, LogicalPlan, Operator, SortExpr, lit};
use datafusion::optimizer::OptimizerConfig;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::BinaryExpr;

use crate::expr::{as_literal, has_expression, map_keeping_names};

/// Runs once the items have become literals, and once `OR`s have become lists.
pub(super) fn match_both_zeros(plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
    let is_zero = |item: &Expr| match item.as_literal() {
        Some(ScalarValue::Float64(Some(value))) => *value == 0.0,
        Some(ScalarValue::Float32(Some(value))) => *value == 0.0,
        _ => false,
    };
    if !has_expression(&plan, |expr| matches!(expr, Expr::InList(list) if list.list.iter().any(is_zero)))? {
        return Ok(Transformed::no(plan));
    }
    map_keeping_names(plan, |expr, schema| {
        expr.transform_up(|expr| match expr {
            Expr::InList(list) => Ok(with_both_zeros(list, schema)?.update_data(Expr::InList)),
            other => Ok(Transformed::no(other)),
        })
    })
}

fn with_both_zeros(mut list: InList, schema: &DFSchema) -> Result<Transformed<InList>> {
    let data_type = list.expr.get_type(schema)?;
    if !data_type.is_floating() {
        return Ok(Transformed::no(list));
    }
    let zero = lit(ScalarValue::Float64(Some(0.0)).cast_to(&data_type)?);
    let negative_zero = lit(ScalarValue::Float64(Some(-0.0)).cast_to(&data_type)?);
    let missing = match (list.list.contains(&zero), list.list.contains(&negative_zero)) {
        (true, false) => negative_zero,
        (false, true) => zero,
        _ => return Ok(Transformed::no(list)),
    };
    list.list.push(missing);
    Ok(Transformed::yes(list))
}

/// Adds zero to a float, which turns `-0.0` into `0.0` and changes nothing else.
pub(super) fn with_one_zero(expr: &mut Expr, schema: &DFSchema) -> Result<()> {
    let data_type = expr.get_type(schema)?;
    if !data_type.is_floating() {
        return Ok(());
    }
    let zero = lit(ScalarValue::new_zero(&data_type)?);
    if !matches!(&*expr, Expr::BinaryExpr(sum) if sum.op == Operator::Plus && *sum.right == zero) {
        *expr = std::mem::take(expr) + zero;
    }
    Ok(())
}

/// The float that `expr` is, but for [`with_one_zero`]. A scan can take one for the other, since its own tests of a column
/// treat the zeros alike.
pub(crate) fn without_added_zero(expr: &PhysicalExprRef) -> Option<&PhysicalExprRef> {
    let sum = expr.downcast_ref::<BinaryExpr>().filter(|sum| *sum.op() == Operator::Plus)?;
    let is_zero = matches!(as_literal(sum.right())?, ScalarValue::Float32(Some(0.0)) | ScalarValue::Float64(Some(0.0)));
    is_zero.then(|| sum.left())
}

/// Rows that differ only in their zeros are ordered by the next key, so the last one can stay as it is.
pub(super) fn tie_zeros(keys: &mut [SortExpr], schema: &DFSchema) -> Result<()> {
    keys.iter_mut().rev().skip(1).try_for_each(|key| with_one_zero(&mut key.expr, schema))
}

pub(super) fn has_float_key_before_another(plan: &LogicalPlan) -> Result<bool> {
    let (keys, input) = match plan {
        LogicalPlan::Sort(sort) => (&sort.expr, &sort.input),
        LogicalPlan::Distinct(Distinct::On(DistinctOn { sort_expr: Some(keys), input, .. })) => (keys, input),
        _ => return Ok(false),
    };
    let is_float = |key: &SortExpr| key.expr.get_type(input.schema()).is_ok_and(|data_type| data_type.is_floating());
    Ok(keys.iter().rev().skip(1).any(is_float))
}

pub(super) fn tie_zeros_in_sort(mut plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match &mut plan {
        LogicalPlan::Sort(sort) => tie_zeros(&mut sort.expr, sort.input.schema())?,
        // Its first keys must stay equal to those of `ON`.
        LogicalPlan::Distinct(Distinct::On(DistinctOn { on_expr, sort_expr: Some(keys), input, .. })) => {
            tie_zeros(keys, input.schema())?;
            on_expr.iter_mut().zip(keys).for_each(|(grouped, key)| *grouped = key.expr.clone());
        }
        _ => return Ok(Transformed::no(plan)),
    }
    Ok(Transformed::yes(plan))
}

/// What takes the place of `given`, if anything must.
pub(super) fn mend_case(given: &Case, schema: &DFSchema) -> Result<Option<Expr>> {
    let Some(operand) = &given.expr else { return Ok(None) };
    if !operand.get_type(schema)?.is_floating() {
        return Ok(None);
    }
    let mut case = given.clone();
    for value in case.expr.iter_mut().chain(case.when_then_expr.iter_mut().map(|(value, _)| value)) {
        with_one_zero(value, schema)?;
    }
    Ok((case != *given).then_some(Expr::Case(case)))
}
