//! Puts subqueries that DataFusion gets wrong into forms that it gets right.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result, plan_err};
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    Aggregate, Expr, Filter, LogicalPlan, LogicalPlanBuilder, Operator, binary_expr, lit, scalar_subquery,
};

use super::correlation::{has_subquery, is_correlated};
use super::opaque::nullable;
use super::sampling::is_random;
use crate::expr::map_keeping_names;

/// Runs before type coercion.
pub(super) fn mend_subqueries(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if !has_subquery(&plan)? {
        return Ok(Transformed::no(plan));
    }
    let is_projection = matches!(plan, LogicalPlan::Projection(_));
    map_keeping_names(plan, |expr, _| {
        let name = expr.schema_name().to_string();
        let expr = expr.transform_up(|expr| mended(expr).map(Transformed::yes))?.data;
        // DataFusion's own rewrite of `ANY` and `ALL` would change the output's name.
        let needs_alias = is_projection
            && !matches!(expr, Expr::Alias(_))
            && expr.exists(|part| Ok(matches!(part, Expr::SetComparison(_))))?;
        Ok(Transformed::yes(if needs_alias { expr.alias(name) } else { expr }))
    })
}

fn mended(expr: Expr) -> Result<Expr> {
    match expr {
        // As a join, it would be drawn again for each row of the subquery.
        Expr::SetComparison(SetComparison { expr: operand, .. })
        | Expr::InSubquery(InSubquery { expr: operand, .. })
            if is_random(&operand) =>
        {
            plan_err!("a random value cannot be compared with a subquery's rows: make it a column of a subquery first")
        }
        Expr::SetComparison(test) => any_or_all(test),
        Expr::InSubquery(test) => Ok(in_one_row(test)),
        Expr::Exists(test) => exists_in_one_row(test),
        // With no rows it is NULL, but DataFusion takes it to be as nullable as its column (apache/datafusion#24516).
        Expr::ScalarSubquery(subquery) if !is_one_row(&subquery.subquery) => {
            Ok(nullable(Expr::ScalarSubquery(subquery)))
        }
        other => Ok(other),
    }
}

fn first_column(plan: &LogicalPlan) -> Expr {
    Expr::Column(Column::from(plan.schema().qualified_field(0)))
}

/// An aggregate with no keys gives a row even if it reads none.
fn is_one_row(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(projection) => is_one_row(&projection.input),
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.is_empty(),
        _ => false,
    }
}

/// DataFusion moves the left operand into the subquery, where a column of the same name takes its place
/// (apache/datafusion#25273).
fn any_or_all(mut test: SetComparison) -> Result<Expr> {
    let rows = Arc::clone(&test.subquery.subquery);
    if rows.schema().fields().len() != 1 {
        return plan_err!("the subquery of ANY or ALL must have one column");
    }
    if let (Operator::Eq, SetQuantifier::Any) | (Operator::NotEq, SetQuantifier::All) = (test.op, test.quantifier) {
        return Ok(in_one_row(InSubquery::new(test.expr, test.subquery, test.op == Operator::NotEq)));
    }
    if is_one_row(&rows) {
        return Ok(binary_expr(*test.expr, test.op, Expr::ScalarSubquery(test.subquery)));
    }
    let operand_columns = test.expr.column_refs();
    rows.apply(|node| {
        if let LogicalPlan::Filter(filter) = node
            && filter.predicate.contains_outer()
            && let Some(column) = filter.predicate.column_refs().intersection(&operand_columns).next()
        {
            return plan_err!("{column} is both inside and outside a correlated ANY or ALL: give one table an alias");
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    let renamed = first_column(&rows).alias("__compared");
    test.subquery.subquery = Arc::new(LogicalPlanBuilder::from(rows).project([renamed])?.build()?);
    Ok(Expr::SetComparison(test))
}

/// As a join, a correlated aggregate loses the row that it gives for no input (apache/datafusion#26677). Only a scalar
/// subquery gets that back.
fn in_one_row(test: InSubquery) -> Expr {
    if !is_one_row(&test.subquery.subquery) || !is_correlated(&test.subquery.subquery) {
        return Expr::InSubquery(test);
    }
    let operator = if test.negated { Operator::NotEq } else { Operator::Eq };
    binary_expr(*test.expr, operator, Expr::ScalarSubquery(test.subquery))
}

/// The same for `EXISTS`, which then depends on `HAVING` alone (apache/datafusion#25391).
fn exists_in_one_row(test: Exists) -> Result<Expr> {
    let mut plan = &test.subquery.subquery;
    while let LogicalPlan::Projection(projection) = &**plan {
        plan = &projection.input;
    }
    let mut having = Vec::new();
    while let LogicalPlan::Filter(filter) = &**plan {
        having.push(filter.predicate.clone());
        plan = &filter.input;
    }
    if !is_one_row(plan) || !is_correlated(plan) || having.iter().any(Expr::contains_outer) {
        return Ok(Expr::Exists(test));
    }
    let Some(having) = conjunction(having) else { return Ok(lit(!test.negated)) };
    let passes = LogicalPlanBuilder::from(Arc::clone(plan)).project([having.alias("__passes")])?.build()?;
    let passes = scalar_subquery(Arc::new(passes));
    Ok(if test.negated { passes.is_not_true() } else { passes.is_true() })
}

/// Gives names of their own to the computed values that a correlated subquery is joined on. It runs after type coercion,
/// which can have added casts.
pub(super) fn name_values(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let plan = match plan {
        LogicalPlan::Aggregate(groups) => with_computed_keys(groups)?,
        LogicalPlan::Filter(filter) => with_unique_names(filter)?,
        other => other,
    };
    plan.map_expressions(|expr| {
        expr.transform_up(|mut expr| {
            // A cast has the name of its column, which a condition on the outer row can need too.
            if let Expr::InSubquery(test) = &mut expr
                && let LogicalPlan::Projection(projection) = &*test.subquery.subquery
                && let [value @ (Expr::Cast(_) | Expr::TryCast(_))] = projection.expr.as_slice()
                && is_correlated(&projection.input)
            {
                let rows = LogicalPlanBuilder::from(Arc::clone(&projection.input));
                test.subquery.subquery = Arc::new(rows.project([value.clone().alias("__compared")])?.build()?);
            }
            Ok(Transformed::yes(expr))
        })
    })
}

/// The columns of a condition on the outer row are found again by their names alone, so one that two of the subquery's
/// tables have can be taken for the other. Here it gets a name of its own.
fn with_unique_names(filter: Filter) -> Result<LogicalPlan> {
    let schema = Arc::clone(filter.input.schema());
    let is_shared = |column: &&Column| schema.fields_with_unqualified_name(&column.name).len() > 1;
    let mut conditions = split_conjunction_owned(filter.predicate.clone());
    let correlated = conditions.iter().filter(|condition| condition.contains_outer());
    let shared: BTreeSet<Column> = correlated.flat_map(Expr::column_refs).filter(is_shared).cloned().collect();
    if shared.is_empty() {
        return Ok(LogicalPlan::Filter(filter));
    }
    let new_name = |column: &Column| format!("__{}", column.flat_name().replace('.', "_"));
    let rename = |expr: Expr| match expr.try_as_col().filter(|column| shared.contains(column)) {
        Some(column) => Ok(Transformed::yes(Expr::Column(Column::new_unqualified(new_name(column))))),
        None => Ok(Transformed::no(expr)),
    };
    for condition in conditions.iter_mut().filter(|condition| condition.contains_outer()) {
        *condition = std::mem::take(condition).transform_up(rename)?.data;
    }
    let copies = shared.iter().map(|column| Expr::Column(column.clone()).alias(new_name(column)));
    let rows =
        LogicalPlanBuilder::from(filter.input).project(schema.columns().into_iter().map(Expr::Column).chain(copies))?;
    rows.filter(conjunction(conditions).unwrap_or(lit(true)))?.build()
}

/// Under an aggregate, DataFusion groups by the columns of `f(column) = outer`, so it either refuses that or splits a group
/// (apache/datafusion#26014). Here `f(column)` becomes a column first.
fn with_computed_keys(mut groups: Aggregate) -> Result<LogicalPlan> {
    let LogicalPlan::Filter(filter) = &*groups.input else { return Ok(LogicalPlan::Aggregate(groups)) };
    let is_outer = |side: &Expr| side.contains_outer() && !side.any_column_refs();
    let is_computed = |side: &Expr| side.any_column_refs() && !side.contains_outer() && side.try_as_col().is_none();
    let mut conditions = split_conjunction_owned(filter.predicate.clone());
    let mut keys = Vec::new();
    for condition in &mut conditions {
        let inner = match condition {
            Expr::BinaryExpr(test) if test.op != Operator::Eq => continue,
            Expr::BinaryExpr(test) if is_outer(&test.right) && is_computed(&test.left) => &mut *test.left,
            Expr::BinaryExpr(test) if is_outer(&test.left) && is_computed(&test.right) => &mut *test.right,
            _ => continue,
        };
        let name = format!("__key_{}", keys.len() + 1);
        keys.push(std::mem::replace(inner, Column::new_unqualified(&name).into()).alias(name));
    }
    if !keys.is_empty() {
        // The other conditions stay below, where they can keep a key from being computed for rows on which it fails.
        let (correlated, own): (Vec<Expr>, Vec<Expr>) = conditions.into_iter().partition(Expr::contains_outer);
        let mut rows = LogicalPlanBuilder::from(Arc::clone(&filter.input));
        if let Some(own) = conjunction(own) {
            rows = rows.filter(own)?;
        }
        let columns = filter.input.schema().columns().into_iter().map(Expr::Column).chain(keys);
        groups.input = Arc::new(rows.project(columns)?.filter(conjunction(correlated).unwrap_or(lit(true)))?.build()?);
    }
    Ok(LogicalPlan::Aggregate(groups))
}
