//! `IN (SELECT …)` is NULL where nothing matches but a null might have. DataFusion makes that false, except in the
//! plainest `NOT IN` (apache/datafusion#21585, #25348, #25480). It also runs `IN` and `EXISTS` only in a filter.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, Result, ScalarValue};
use datafusion::logical_expr::expr::InSubquery;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, LogicalPlanBuilder, Operator, exists, lit, when};
use datafusion::optimizer::decorrelate_predicate_subquery::DecorrelatePredicateSubquery;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use super::correlation::is_correlated;
use crate::expr::{has_expression, map_keeping_names};

fn is_predicate_subquery(expr: &Expr) -> bool {
    matches!(expr, Expr::InSubquery(_) | Expr::Exists(_))
}

/// Runs just before DataFusion turns these subqueries into joins.
pub(super) fn plan_predicate_subqueries(
    plan: LogicalPlan,
    config: &dyn OptimizerConfig,
) -> Result<Transformed<LogicalPlan>> {
    if !has_expression(&plan, is_predicate_subquery)? {
        return Ok(Transformed::no(plan));
    }
    match plan {
        LogicalPlan::Filter(filter) => {
            let conjuncts = split_conjunction_owned(filter.predicate).into_iter().map(as_conjunct);
            let predicate = conjunction(conjuncts.collect::<Result<Vec<_>>>()?).unwrap_or(lit(true));
            Ok(Transformed::yes(LogicalPlan::Filter(Filter::try_new(predicate, filter.input)?)))
        }
        LogicalPlan::Projection(_) | LogicalPlan::Aggregate(_) => with_mark_joins(plan, config),
        other => Ok(Transformed::no(other)),
    }
}

fn as_conjunct(expr: Expr) -> Result<Expr> {
    let is_column = |expr: &Expr| match expr {
        Expr::Cast(cast) => cast.expr.try_as_col().is_some(),
        other => other.try_as_col().is_some(),
    };
    match &expr {
        // DataFusion has a join for this one.
        Expr::InSubquery(test) if is_column(&test.expr) && !is_correlated(&test.subquery.subquery) => Ok(expr),
        _ => as_condition(expr),
    }
}

/// `expr` where NULL does no more than false does.
fn as_condition(expr: Expr) -> Result<Expr> {
    match &expr {
        Expr::InSubquery(test) if !test.negated => Ok(expr),
        Expr::BinaryExpr(both) if matches!(both.op, Operator::And | Operator::Or) => {
            expr.map_children(|operand| as_condition(operand).map(Transformed::yes)).data()
        }
        _ => as_value(expr),
    }
}

fn as_value(expr: Expr) -> Result<Expr> {
    expr.transform_up(|expr| match expr {
        Expr::InSubquery(test) => three_valued(test).map(Transformed::yes),
        other => Ok(Transformed::no(other)),
    })
    .data()
}

fn three_valued(test: InSubquery) -> Result<Expr> {
    let rows = LogicalPlanBuilder::from(Arc::clone(&test.subquery.subquery));
    let value = Expr::Column(Column::from(rows.schema().qualified_field(0)));
    let has_null = any_row(rows.clone().filter(value.is_null())?)?;
    let seeks_null = test.expr.clone().is_null().and(any_row(rows)?);
    let is_negated = test.negated;
    let has_match = Expr::InSubquery(InSubquery { negated: false, ..test });
    when(has_match, lit(!is_negated))
        .when(has_null.or(seeks_null), lit(ScalarValue::Boolean(None)))
        .otherwise(lit(is_negated))
}

fn any_row(rows: LogicalPlanBuilder) -> Result<Expr> {
    // The join pairs a row with every row that it matches, so one for each key is enough.
    let rows = if is_correlated(rows.plan()) {
        rows.aggregate([lit(true).alias("__is_present")], Vec::<Expr>::new())?
    } else {
        rows.limit(0, Some(1))?
    };
    Ok(exists(Arc::new(rows.build()?)))
}

/// Moves the subqueries of a projection or an aggregate into joins below it.
fn with_mark_joins(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
    let mut input = plan.inputs()[0].clone();
    let plan = map_keeping_names(plan, |expr, _| {
        as_value(expr)?.transform_up(|expr| {
            if !is_predicate_subquery(&expr) {
                return Ok(Transformed::no(expr));
            }
            let Some((joined, mark)) = mark_join(input.clone(), expr.clone(), config)? else {
                return Ok(Transformed::no(expr));
            };
            input = joined;
            Ok(Transformed::yes(mark))
        })
    })?;
    plan.data.map_children(|_| Ok(Transformed::yes(input.clone())))
}

/// `input` with one more column, and the value of `subquery` in terms of that. DataFusion makes both for a filter in
/// which the subquery is only a part.
fn mark_join(input: LogicalPlan, subquery: Expr, config: &dyn OptimizerConfig) -> Result<Option<(LogicalPlan, Expr)>> {
    let filter = LogicalPlan::Filter(Filter::try_new(subquery.is_true(), Arc::new(input))?);
    let rewritten = DecorrelatePredicateSubquery::new().rewrite(filter, config)?.data;
    if let LogicalPlan::Projection(projection) = rewritten
        && let LogicalPlan::Filter(Filter { predicate: Expr::IsTrue(mark), input, .. }) = &*projection.input
    {
        return Ok(Some((LogicalPlan::clone(input), Expr::clone(mark))));
    }
    Ok(None)
}
