use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan};

/// Maps one node's expressions, each with the schema of the node's inputs, so that the nodes above still find them.
pub(crate) fn map_keeping_names(
    plan: LogicalPlan,
    mut map: impl FnMut(Expr, &DFSchema) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    // The columns of `VALUES` are named by their places.
    let (schema, names) =
        (merge_schema(&plan.inputs()), (!matches!(plan, LogicalPlan::Values(_))).then(|| NamePreserver::new(&plan)));
    plan.map_expressions(|expr| {
        let name = names.as_ref().map(|names| names.save(&expr));
        Ok(map(expr, &schema)?.update_data(|expr| name.into_iter().fold(expr, |expr, name| name.restore(expr))))
    })
}
