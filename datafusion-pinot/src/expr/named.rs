use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DFSchemaRef, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan};

/// The columns that a node's expressions can read.
pub(crate) fn input_schema(plan: &LogicalPlan) -> Result<DFSchemaRef> {
    Ok(match (plan, plan.inputs().as_slice()) {
        // Its filters can read columns that it does not give.
        (LogicalPlan::TableScan(scan), _) if !scan.filters.is_empty() => {
            Arc::new(DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema())?)
        }
        (_, []) => Arc::clone(plan.schema()),
        (_, [only]) => Arc::clone(only.schema()),
        (_, inputs) => Arc::new(merge_schema(inputs)),
    })
}

/// Maps one node's expressions, each with the schema of the node's inputs, so that the nodes above still find them.
pub(crate) fn map_keeping_names(
    plan: LogicalPlan,
    mut map: impl FnMut(Expr, &DFSchema) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    // The columns of `VALUES` are named by their places.
    let names = (!matches!(plan, LogicalPlan::Values(_))).then(|| NamePreserver::new(&plan));
    let schema = input_schema(&plan)?;
    let mut keeping_name = |expr: Expr| {
        let name = names.as_ref().map(|names| names.save(&expr));
        Ok(map(expr, &schema)?.update_data(|expr| name.into_iter().fold(expr, |expr, name| name.restore(expr))))
    };
    plan.map_expressions(|expr| match expr {
        // Each of its keys is a column of the result.
        Expr::GroupingSet(_) => expr.map_children(&mut keeping_name),
        _ => keeping_name(expr),
    })
}

/// Whether `test` holds for any part of one node's expressions.
pub(crate) fn has_expression(plan: &LogicalPlan, test: impl Fn(&Expr) -> bool) -> Result<bool> {
    find_expression(plan, &test)
}

/// It is not generic, since a small query waits mostly for code to reach the cache, and many rules call this.
fn find_expression(plan: &LogicalPlan, test: &dyn Fn(&Expr) -> bool) -> Result<bool> {
    let mut is_found = false;
    plan.apply_expressions(|expr| {
        is_found |= expr.exists(|part| Ok(test(part)))?;
        Ok(if is_found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    })?;
    Ok(is_found)
}
