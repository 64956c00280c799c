//! Replaces the calls of rewrites with the ordinary expressions that they stand for.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result, plan_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::utils::find_aggregate_exprs;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, Projection, Volatility};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;

use super::aggregates::{self, Rows};
use super::json::{as_match, lift_matches};
use super::scalar::{Body, PinotScalar};
use crate::expr::{has_expression, map_keeping_names};
use crate::workarounds::rules::has_node;

#[derive(Debug)]
pub(crate) struct ExpandFunctions;

fn as_rewrite(expr: &Expr) -> Option<&PinotScalar> {
    let Expr::ScalarFunction(call) = expr else { return None };
    call.func.inner().downcast_ref::<PinotScalar>().filter(|scalar| matches!(scalar.function.body, Body::Rewrite(_)))
}

/// Pinot computes an expression of literals while it parses, and then treats the result as a literal.
fn fold(expr: Expr) -> Result<Expr> {
    let is_constant = |node: &Expr| match node {
        Expr::ScalarFunction(call) => call.func.signature().volatility == Volatility::Immutable,
        other => matches!(
            other,
            Expr::Literal(..) | Expr::Cast(_) | Expr::BinaryExpr(_) | Expr::Negative(_) | Expr::Alias(_)
        ),
    };
    if expr.as_literal().is_some() || expr.exists(|node| Ok(!is_constant(node)))? {
        return Ok(expr);
    }
    let simplifier = ExprSimplifier::new(SimplifyContext::default());
    simplifier.simplify(simplifier.coerce(expr.unalias(), &DFSchema::empty())?)
}

fn expand(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    expr.transform_up(|expr| {
        let (Some(scalar), Expr::ScalarFunction(call)) = (as_rewrite(&expr), &expr) else {
            return Ok(Transformed::no(expr));
        };
        let Body::Rewrite(rewrite) = scalar.function.body else { return Ok(Transformed::no(expr)) };
        let call = scalar.call(call.args.iter().cloned().map(fold).collect::<Result<_>>()?, schema)?;
        rewrite(&call).map(Transformed::yes).map_err(|cause| plan_datafusion_err!("{}: {cause}", scalar.own_name))
    })
}

/// Whether the node can have a FLOAT or DOUBLE column that is no table's.
fn computes_floats(plan: &LogicalPlan) -> Result<bool> {
    Ok(match plan {
        LogicalPlan::Projection(projection) => {
            let mut outputs = projection.expr.iter().zip(projection.schema.fields());
            outputs.any(|(expr, field)| field.data_type().is_floating() && expr.try_as_col().is_none())
        }
        other => matches!(other, LogicalPlan::Aggregate(_) | LogicalPlan::Window(_) | LogicalPlan::Values(_)),
    })
}

/// Computes the ordinary aggregates that Pinot's are made of, and puts them together in a projection above.
fn expand_aggregates(aggregate: Aggregate) -> Result<LogicalPlan> {
    let input = aggregate.input;
    let rows = Rows { are_grouped: !aggregate.group_expr.is_empty(), are_computed: input.exists(computes_floats)? };
    let results = aggregate.aggr_expr.into_iter().map(|expr| aggregates::expand(expr.unalias(), input.schema(), rows));
    let results = results.collect::<Result<Vec<_>>>()?;
    // Two casts of one column have one name, so each part is given its own.
    let parts = find_aggregate_exprs(&results);
    let named = parts.iter().enumerate().map(|(at, part)| part.clone().alias(format!("{} #{at}", part.schema_name())));
    let inner = Aggregate::try_new(input, aggregate.group_expr, named.collect())?;

    let mut columns = inner.schema.columns();
    let part_columns = columns.split_off(columns.len() - parts.len());
    let mut outputs: Vec<Expr> = columns.into_iter().map(Expr::Column).collect();
    for (result, (_, field)) in results.into_iter().zip(aggregate.schema.iter().skip(outputs.len())) {
        let over_parts = result.transform_down(|node| match parts.iter().position(|part| *part == node) {
            Some(at) => Ok(Transformed::yes(Expr::Column(part_columns[at].clone()))),
            None => Ok(Transformed::no(node)),
        });
        outputs.push(over_parts?.data.alias(field.name()));
    }
    Projection::try_new(outputs, Arc::new(LogicalPlan::Aggregate(inner))).map(LogicalPlan::Projection)
}

impl AnalyzerRule for ExpandFunctions {
    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let is_own =
            |expr: &Expr| as_rewrite(expr).is_some() || aggregates::is_rewrite(expr) || as_match(expr).is_some();
        if !has_node(&plan, |node| has_expression(node, is_own))? {
            return Ok(plan);
        }
        let plan = plan.transform_up_with_subqueries(lift_matches)?.data;
        let expand_node = |mut plan: LogicalPlan| {
            let has_rewrite = has_expression(&plan, |expr| as_rewrite(expr).is_some())?;
            if has_rewrite {
                plan = map_keeping_names(plan, expand)?.data;
            }
            match plan {
                LogicalPlan::Aggregate(aggregate) if aggregate.aggr_expr.iter().any(aggregates::is_rewrite) => {
                    expand_aggregates(aggregate).map(Transformed::yes)
                }
                plan => Ok(Transformed::new_transformed(plan, has_rewrite)),
            }
        };
        plan.transform_up_with_subqueries(expand_node).data()
    }

    fn name(&self) -> &str {
        "expand_pinot_functions"
    }
}
