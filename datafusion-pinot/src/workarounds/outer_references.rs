//! A subquery's reference to the outer query keeps the type that its column had before coercion, which can be too
//! narrow: see `final_types`. No report of this is known upstream.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ExprSchema, Result};
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::correlation::{as_subquery, lateral_subquery};
use super::final_types::final_schema;
use crate::expr::has_expression;

pub(super) fn has_correlated_subquery(plan: &LogicalPlan) -> Result<bool> {
    let is_correlated = |expr: &Expr| as_subquery(expr).is_some_and(|(rows, _)| !rows.outer_ref_columns.is_empty());
    Ok(lateral_subquery(plan).is_some() || has_expression(plan, is_correlated)?)
}

/// Runs before type coercion.
pub(super) fn give_final_types(mut plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if !has_correlated_subquery(&plan)? {
        return Ok(Transformed::no(plan));
    }
    if lateral_subquery(&plan).is_some()
        && let LogicalPlan::Join(join) = &mut plan
    {
        let left = final_schema([join.left.as_ref()]);
        join.right = Arc::new(in_subquery(join.right.as_ref().clone(), &left)?.data);
    }
    let inputs = final_schema(plan.inputs());
    plan.map_subqueries(|subquery| in_subquery(subquery, &inputs)).data().map(Transformed::yes)
}

/// `plan` is a subquery, or an alias of one.
fn in_subquery(plan: LogicalPlan, outer: &DFSchema) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Subquery(mut subquery) = plan else {
        return plan.map_children(|aliased| in_subquery(aliased, outer));
    };
    subquery.outer_ref_columns = subquery.outer_ref_columns.into_iter().map(|column| retyped(column, outer)).collect();
    let rows = Arc::unwrap_or_clone(subquery.subquery).transform_down(|node| match node {
        // The references of a lateral subquery inside this one are to another query.
        LogicalPlan::Subquery(_) => Ok(Transformed::new(node, false, TreeNodeRecursion::Jump)),
        _ => node.map_expressions(|expr| expr.transform_up(|part| Ok(Transformed::yes(retyped(part, outer))))),
    })?;
    subquery.subquery = Arc::new(rows.data);
    Ok(Transformed::yes(LogicalPlan::Subquery(subquery)))
}

fn retyped(mut expr: Expr, outer: &DFSchema) -> Expr {
    if let Expr::OuterReferenceColumn(field, column) = &mut expr
        && let Ok(real) = outer.field_from_column(column)
    {
        Arc::make_mut(field).set_data_type(real.data_type().clone());
    }
    expr
}
