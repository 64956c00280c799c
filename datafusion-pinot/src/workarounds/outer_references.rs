//! A subquery's reference to the outer query keeps the type that its column had before coercion: that of the first part of
//! a union or a `CASE`. The casts around it are chosen for that type, and can cut the real values. No report of this is
//! known upstream.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchemaRef, ExprSchema, Result};
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::correlation::{as_subquery, lateral_subquery};
use super::mixed_types::coerced;
use crate::expr::has_expression;

fn has_correlated_expression(plan: &LogicalPlan) -> Result<bool> {
    has_expression(plan, |expr| as_subquery(expr).is_some_and(|(subquery, _)| !subquery.outer_ref_columns.is_empty()))
}

pub(super) fn has_correlated_subquery(plan: &LogicalPlan) -> Result<bool> {
    Ok(lateral_subquery(plan).is_some() || has_correlated_expression(plan)?)
}

/// Runs before type coercion, which then reports any input that cannot be coerced here.
pub(super) fn give_final_types(mut plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let final_schema = |input: &LogicalPlan| coerced(input).map(|input| Arc::clone(input.schema()));
    let is_lateral = lateral_subquery(&plan).is_some();
    if is_lateral && let LogicalPlan::Join(join) = &mut plan {
        let outer = Vec::from_iter(final_schema(&join.left));
        join.right = Arc::new(retype_subquery(join.right.as_ref().clone(), &outer)?);
    }
    if !has_correlated_expression(&plan)? {
        return Ok(Transformed::new_transformed(plan, is_lateral));
    }
    let outer: Vec<DFSchemaRef> = plan.inputs().into_iter().filter_map(final_schema).collect();
    plan.map_subqueries(|subquery| retype_subquery(subquery, &outer).map(Transformed::yes))
}

/// `plan` is a subquery, perhaps under an alias.
fn retype_subquery(plan: LogicalPlan, outer: &[DFSchemaRef]) -> Result<LogicalPlan> {
    let mut is_inside = false;
    plan.transform_down(|mut node| {
        if let LogicalPlan::Subquery(subquery) = &mut node {
            // The references of a lateral subquery inside this one are to another query.
            if std::mem::replace(&mut is_inside, true) {
                return Ok(Transformed::new(node, false, TreeNodeRecursion::Jump));
            }
            subquery.outer_ref_columns.iter_mut().for_each(|reference| retype(reference, outer));
        }
        node.map_expressions(|expr| {
            expr.transform_up(|mut part| {
                retype(&mut part, outer);
                Ok(Transformed::yes(part))
            })
        })
    })
    .data()
}

fn retype(expr: &mut Expr, outer: &[DFSchemaRef]) {
    if let Expr::OuterReferenceColumn(field, column) = expr
        && let Some(real) = outer.iter().find_map(|schema| schema.field_from_column(column).ok())
    {
        Arc::make_mut(field).set_data_type(real.data_type().clone());
    }
}
