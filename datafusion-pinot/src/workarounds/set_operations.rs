//! `INTERSECT ALL` and `EXCEPT ALL` count duplicates. DataFusion plans them as semi and anti joins, which do not
//! (apache/datafusion#12955, #12956).
//!
//! Here each side numbers the copies of each row, and the number becomes one more key.
//!
//! And with or without `ALL`, sides of different types are cast only where they are compared, so rows that the cast makes
//! equal stay apart.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, DFSchema, JoinType, NullEquality, Result};
use datafusion::config::ConfigOptions;
use datafusion::functions_window::row_number::row_number;
use datafusion::logical_expr::{
    Distinct, Expr, ExprFunctionExt, Join, LogicalPlan, LogicalPlanBuilder, Projection, cast,
};
use datafusion::optimizer::analyzer::type_coercion::{TypeCoercion, coerce_union_schema};
use datafusion::optimizer::{AnalyzerRule, OptimizerConfig};
use datafusion::sql::sqlparser::ast::{SetExpr, SetOperator, SetQuantifier};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

use super::signed_zero::with_one_zero;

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

/// Not if a rule has wrapped its keys, and so has said how they compare.
pub(super) fn is_set_operation(plan: &LogicalPlan) -> bool {
    let are_columns = |(left, right): &(Expr, Expr)| left.try_as_col().is_some() && right.try_as_col().is_some();
    matches!(plan, LogicalPlan::Join(join) if has_set_form(join) && join.on.iter().all(are_columns))
}

/// Casts both sides to the types that a union of them would have. It runs just before type coercion, which passes the new
/// types on to the nodes above.
pub(super) fn unify_types(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let is_needed = is_set_operation(&plan);
    let mut join = match plan {
        LogicalPlan::Join(join) if is_needed => join,
        other => return Ok(Transformed::no(other)),
    };
    // Until it is coerced, a side that has a union in it does not know its own types.
    let coerced = |side: &LogicalPlan| TypeCoercion::new().analyze(side.clone(), &ConfigOptions::default());
    let sides = [Arc::new(coerced(&join.left)?), Arc::new(coerced(&join.right)?)];
    // Types that no union takes may still compare.
    let Ok(common) = coerce_union_schema(&sides) else { return Ok(Transformed::no(LogicalPlan::Join(join))) };

    join.left = match &*join.left {
        LogicalPlan::Distinct(Distinct::All(rows)) => {
            Arc::new(LogicalPlan::Distinct(Distinct::All(with_types(rows, sides[0].schema(), &common)?)))
        }
        _ => with_types(&join.left, sides[0].schema(), &common)?,
    };
    join.right = with_types(&join.right, sides[1].schema(), &common)?;
    LogicalPlan::Join(join).recompute_schema().map(Transformed::yes)
}

/// `side`, whose types are those of `own`, with those of `common`.
fn with_types(side: &Arc<LogicalPlan>, own: &DFSchema, common: &DFSchema) -> Result<Arc<LogicalPlan>> {
    let mut outputs = Vec::new();
    for (at, column) in side.schema().columns().into_iter().enumerate() {
        let data_type = common.field(at).data_type();
        // A difference of timestamps can be a key of `DISTINCT`, but not once it is an interval.
        let is_kept = own.field(at).data_type() == data_type || matches!(data_type, DataType::Interval(_));
        outputs.push(if is_kept {
            Expr::Column(column)
        } else {
            cast(column.clone().into(), data_type.clone()).alias_qualified(column.relation, column.name)
        });
    }
    if outputs.iter().all(|output| output.try_as_col().is_some()) {
        return Ok(Arc::clone(side));
    }
    Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(outputs, Arc::clone(side))?)))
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

fn ends_in_distinct(rows: &SetExpr) -> bool {
    match rows {
        SetExpr::Select(select) => select.distinct.is_some(),
        SetExpr::Query(query) => ends_in_distinct(&query.body),
        SetExpr::SetOperation { op, set_quantifier, .. } => {
            *op == SetOperator::Union && *set_quantifier != SetQuantifier::All
        }
        _ => false,
    }
}

/// After a `DISTINCT`, the plan does not show whether `ALL` was written. That matters where a cast to the other side's
/// type makes two rows equal. An `OFFSET 0` in between tells the two apart.
pub(super) fn keep_all_in_sight(mut rows: &mut SetExpr) -> Result<()> {
    while let SetExpr::SetOperation { op, set_quantifier, left, right } = rows {
        keep_all_in_sight(right)?;
        if *op != SetOperator::Union && *set_quantifier == SetQuantifier::All && ends_in_distinct(left) {
            let mut query = Parser::new(&GenericDialect)
                .try_with_sql("SELECT 1 OFFSET 0")
                .and_then(|mut parser| parser.parse_query())?;
            std::mem::swap(&mut query.body, left);
            **left = SetExpr::Query(query);
        }
        rows = left;
    }
    Ok(())
}
