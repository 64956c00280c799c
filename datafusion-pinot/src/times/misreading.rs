//! Refuses what would take a time column's stored values against its format. Pinot does that, so its dialect may.

use chrono::NaiveDate;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DataFusionError, Result, plan_datafusion_err, plan_err};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Case, Expr, LogicalPlan};

use super::mixing::is_comparison;
use super::scope::{Format, Scope};
use crate::expr::lineage::outputs_of;
use crate::functions::time::{own_name, shows_a_clock};

pub(super) fn misread(function: &str, value: &Expr, format: &Format) -> DataFusionError {
    plan_datafusion_err!(
        "{function} would ignore that {} has the format {}: cast it to TIMESTAMP first",
        value.human_display(),
        format.text
    )
}

pub(super) fn refuse_misreading(plan: &LogicalPlan) -> Result<()> {
    check_query(plan, &[])
}

/// `outer` has the inputs of the queries around `plan`.
fn check_query(plan: &LogicalPlan, outer: &[&LogicalPlan]) -> Result<()> {
    plan.apply(|node| {
        let scope = Scope { inputs: node.inputs(), outer: outer.to_vec() };
        if let LogicalPlan::Join(join) = node {
            for (left, right) in &join.on {
                check_formats(left, &Scope::of(&join.left), right, &Scope::of(&join.right))?;
            }
            if matches!(*join.right, LogicalPlan::SubqueryAlias(ref alias) if matches!(*alias.input, LogicalPlan::Subquery(_))) {
                check_query(&join.right, &[&[&*join.left], outer].concat())?;
            }
        }
        node.apply_subqueries(|subquery| {
            check_query(subquery, &[&scope.inputs[..], outer].concat()).map(|()| TreeNodeRecursion::Continue)
        })?;
        node.apply_expressions(|expr| expr.apply(|expr| check(expr, &scope).map(|()| TreeNodeRecursion::Continue)))
    })?;
    Ok(())
}

fn check(expr: &Expr, scope: &Scope) -> Result<()> {
    match expr {
        Expr::BinaryExpr(test) if is_comparison(test.op) && test.left.as_literal().is_some() => {
            check_comparison(&test.right, [&*test.left], scope)
        }
        Expr::BinaryExpr(test) if is_comparison(test.op) => check_comparison(&test.left, [&*test.right], scope),
        Expr::Between(test) => check_comparison(&test.expr, [&*test.low, &*test.high], scope),
        Expr::InList(test) => check_comparison(&test.expr, &test.list, scope),
        Expr::InSubquery(test) => check_subquery(&test.expr, &test.subquery.subquery, scope),
        Expr::SetComparison(test) => check_subquery(&test.expr, &test.subquery.subquery, scope),
        Expr::Case(Case { expr: Some(subject), when_then_expr, .. }) => {
            check_comparison(subject, when_then_expr.iter().map(|(value, _)| &**value), scope)
        }
        Expr::ScalarFunction(call) => check_call(call, scope),
        _ => Ok(()),
    }
}

fn check_subquery(value: &Expr, subquery: &LogicalPlan, scope: &Scope) -> Result<()> {
    let inner = Scope::of(subquery);
    outputs_of(subquery).iter().try_for_each(|output| check_formats(value, scope, output, &inner))
}

fn check_comparison<'e>(value: &Expr, others: impl IntoIterator<Item = &'e Expr>, scope: &Scope) -> Result<()> {
    let mut others = others.into_iter().filter(|other| other.as_literal().is_none() || is_date_text(other));
    others.try_for_each(|other| check_formats(value, scope, other, scope))
}

fn check_formats(value: &Expr, scope: &Scope, other: &Expr, other_scope: &Scope) -> Result<()> {
    let Some(format) = scope.known_format_of(value) else { return Ok(()) };
    let clashes = match other_scope.known_format_of(other) {
        Some(own) => own.parsed != format.parsed && !(own.is_sql_text() && format.is_sql_text()),
        None => is_date_text(other) && scope.type_of(value).is_string() && !format.text.contains("yyyy-MM-dd"),
    };
    if clashes {
        return plan_err!(
            "{} has the format {}, and {} has another: cast both to DATE or TIMESTAMP to compare them",
            value.human_display(),
            format.text,
            other.human_display()
        );
    }
    Ok(())
}

fn is_date_text(expr: &Expr) -> bool {
    let Some(Some(text)) = expr.as_literal().and_then(|value| value.try_as_str()) else { return false };
    text.find('-') == Some(4) && NaiveDate::parse_and_remainder(text, "%Y-%m-%d").is_ok()
}

/// The arguments that one of Pinot's functions takes for milliseconds.
fn in_milliseconds<'a>(name: &str, arguments: &'a [Expr], scope: &Scope) -> &'a [Expr] {
    let places = match (name, arguments) {
        ("fromdatetime" | "date_time_convert", _) => None,
        ("datetrunc", [_, time]) if scope.type_of(time).is_numeric() => Some(1..2),
        ("datetrunc", _) => None,
        ("datediff" | "timestampdiff", _) => Some(1..3),
        _ if name.starts_with("toepoch") => Some(0..1),
        _ => shows_a_clock(name).map(|at| at..at + 1),
    };
    places.and_then(|places| arguments.get(places)).unwrap_or_default()
}

fn check_call(call: &ScalarFunction, scope: &Scope) -> Result<()> {
    let Some(name) = own_name(&call.func) else { return Ok(()) };
    for time in in_milliseconds(name, &call.args, scope) {
        if let Some(format) = scope.known_format_of(time)
            && !format.counts("MILLISECONDS")
            && !format.is_sql_text()
        {
            return Err(misread(name, time, &format));
        }
    }
    Ok(())
}
