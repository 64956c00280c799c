//! Until coercion, a union or a `CASE` has the type of its first part, and a cast that is chosen for that type can cut the
//! values of the others. No report of this is known upstream.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::{TypeCoercion, TypeCoercionRewriter};

use crate::expr::has_expression;

/// The columns of `plans`, with the types that coercion will give them. A plan that it will reject gives none.
pub(super) fn final_schema<'a>(plans: impl IntoIterator<Item = &'a LogicalPlan>) -> DFSchema {
    let (mut schema, options) = (DFSchema::empty(), ConfigOptions::default());
    for plan in plans {
        if let Ok(coerced) = TypeCoercion::new().analyze(plan.clone(), &options) {
            schema.merge(coerced.schema());
        }
    }
    schema
}

/// `schema` is a [`final_schema`].
pub(super) fn final_type(value: &Expr, schema: &DFSchema) -> Option<DataType> {
    value.clone().rewrite(&mut TypeCoercionRewriter::new(schema)).ok()?.data.get_type(schema).ok()
}

pub(super) fn has_case_in_values(plan: &LogicalPlan) -> Result<bool> {
    Ok(matches!(plan, LogicalPlan::Values(_)) && has_expression(plan, |expr| matches!(expr, Expr::Case(_)))?)
}

/// The planner has cast each of these to its column's type, and that cast cannot be told from the user's own.
pub(super) fn refuse_cut_values(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let (LogicalPlan::Values(rows), true) = (&plan, has_case_in_values(&plan)?) else {
        return Ok(Transformed::no(plan));
    };
    let no_columns = DFSchema::empty();
    for value in rows.values.iter().flatten() {
        let Expr::Cast(cast) = value else { continue };
        let (Ok(assumed), Some(real)) = (cast.expr.get_type(&no_columns), final_type(&cast.expr, &no_columns)) else {
            continue;
        };
        if assumed != real && !can_hold(cast.field.data_type(), &real) {
            return plan_err!("a CASE in VALUES mixes {assumed} with {real}: cast its parts to one type");
        }
    }
    Ok(Transformed::no(plan))
}

/// An integer that is too large fails its cast, so that is no silent loss.
fn can_hold(column: &DataType, value: &DataType) -> bool {
    column == value || value.is_integer() || column.is_string() || *column == DataType::Float64
}
