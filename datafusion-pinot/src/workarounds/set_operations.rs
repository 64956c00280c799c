//! `INTERSECT ALL` and `EXCEPT ALL` count duplicates. DataFusion plans them as semi and anti joins, which do not
//! (apache/datafusion#12955, #12956).
//!
//! Here each side numbers the copies of each row, and the number becomes one more key.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, JoinType, NullEquality, Result, plan_err};
use datafusion::functions_window::row_number::row_number;
use datafusion::logical_expr::{Distinct, Expr, ExprFunctionExt, Join, LogicalPlan, LogicalPlanBuilder};
use datafusion::optimizer::OptimizerConfig;

use super::signed_zero::with_one_zero;
use crate::expr::holds;

/// Whether the keys are the columns of `side`, each once and in order. A cast or another workaround may have wrapped them.
fn are_all_columns<'a>(keys: impl Iterator<Item = &'a Expr>, side: &LogicalPlan) -> bool {
    let only_column = |key: &Expr| {
        let columns = key.column_refs();
        columns.iter().next().filter(|_| columns.len() == 1).map(|&column| column.clone())
    };
    keys.map(only_column).eq(side.schema().columns().into_iter().map(Some))
}

/// Whether `join` has the form that DataFusion gives a set operation.
fn has_set_form(join: &Join) -> bool {
    matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti)
        && join.null_equality == NullEquality::NullEqualsNull
        && join.filter.is_none()
        && are_all_columns(join.on.iter().map(|(left, _)| left), &join.left)
        && are_all_columns(join.on.iter().map(|(_, right)| right), &join.right)
}

/// The same, where its left side can have duplicates.
fn has_form_of_all(join: &Join) -> bool {
    let is_distinct = match &*join.left {
        LogicalPlan::Distinct(Distinct::All(_)) => true,
        LogicalPlan::Aggregate(aggregate) => !matches!(aggregate.group_expr.first(), Some(Expr::GroupingSet(_))),
        _ => false,
    };
    !is_distinct && has_set_form(join)
}

/// `side` with a column that numbers the rows of equal `keys`, and that column.
fn numbered(side: Arc<LogicalPlan>, mut keys: Vec<Expr>, config: &dyn OptimizerConfig) -> Result<(LogicalPlan, Expr)> {
    for key in &mut keys {
        with_one_zero(key, side.schema())?;
    }
    let name = config.alias_generator().next("__copy");
    let number = row_number().partition_by(keys).build()?.alias(&name);
    Ok((LogicalPlanBuilder::from(side).window([number])?.build()?, Column::new_unqualified(name).into()))
}

/// Runs first in each pass of the optimizer.
pub(super) fn count_duplicates(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
    let join = match plan {
        LogicalPlan::Join(join) if has_form_of_all(&join) => join,
        other => return Ok(Transformed::no(other)),
    };
    let columns = join.schema.columns();
    let (left_keys, right_keys) = join.on.iter().cloned().unzip();
    let (left, left_number) = numbered(join.left, left_keys, config)?;
    let (right, right_number) = numbered(join.right, right_keys, config)?;
    let mut keys = join.on;
    // In front, so that the result does not have the form again.
    keys.insert(0, (left_number, right_number));
    let join = Join::try_new(
        Arc::new(left),
        Arc::new(right),
        keys,
        None,
        join.join_type,
        join.join_constraint,
        join.null_equality,
        false,
    )?;
    let rows = LogicalPlanBuilder::from(LogicalPlan::Join(join)).project(columns.into_iter().map(Expr::Column))?;
    rows.build().map(Transformed::yes)
}

/// Runs last in each pass. Other rules can give a join the same form, as they do for an `EXISTS`, and the plan may be
/// optimized again. A repeated key takes the form away and changes no row.
pub(super) fn mark_other_joins(plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
    match plan {
        LogicalPlan::Join(mut join) if has_form_of_all(&join) => {
            join.on.extend(join.on.first().cloned());
            Ok(Transformed::yes(LogicalPlan::Join(join)))
        }
        other => Ok(Transformed::no(other)),
    }
}

pub(super) fn is_set_operation(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Join(join) if has_set_form(join))
}

/// The sides are cast only where they are compared, and the result has the left one's values. So rows that the cast makes
/// equal would stay apart, and text would compare as a number or a time. This runs after type coercion.
pub(super) fn refuse_mixed_types(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Join(join) = &plan else { return Ok(Transformed::no(plan)) };
    let is_text = |side: &DataType| holds(side, DataType::is_string);
    let columns = join.left.schema().fields().iter().zip(join.right.schema().fields()).filter(|_| has_set_form(join));
    for (name, left, right) in columns.map(|(left, right)| (left.name(), left.data_type(), right.data_type())) {
        let fits_float = left.is_floating() || left.is_integer() && left.primitive_width() < right.primitive_width();
        let is_lossy = is_text(left) != is_text(right) || right.is_floating() && !fits_float;
        if is_lossy && !holds(left, DataType::is_null) && !holds(right, DataType::is_null) {
            return plan_err!(
                "INTERSECT and EXCEPT cannot compare {name:?}, which is {left}, with {right}: cast one side"
            );
        }
    }
    Ok(Transformed::no(plan))
}
