//! Until coercion, a union or a `CASE` has the type of its first part, and a cast that is chosen for that type can cut the
//! values of the others. No report of this is known upstream.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, DataFusionError, Result, plan_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::{TypeCoercion, TypeCoercionRewriter};

use crate::expr::has_expression;
use crate::functions::float_decimals::scale_of;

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

/// In a single row, any cast is the user's own or that of an `INSERT`.
pub(super) fn has_case_in_values(plan: &LogicalPlan) -> Result<bool> {
    let has_several_rows = matches!(plan, LogicalPlan::Values(rows) if rows.values.len() > 1);
    Ok(has_several_rows && has_expression(plan, |expr| matches!(expr, Expr::Case(_)))?)
}

pub(crate) fn mixed_in_values(first: &DataType, later: &DataType) -> DataFusionError {
    plan_datafusion_err!("an expression in VALUES mixes {first} with {later}: cast its parts to one type")
}

/// The planner has cast each value to its column's type, and that cast cannot be told from the user's own.
pub(super) fn refuse_cut_values(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if !has_case_in_values(&plan)? {
        return Ok(Transformed::no(plan));
    }
    let no_columns = DFSchema::empty();
    for value in plan.expressions() {
        if let Expr::Cast(cast) = value
            && let Ok(assumed) = cast.expr.get_type(&no_columns)
            && let Some(real) = final_type(&cast.expr, &no_columns)
            && assumed != real
            && !can_hold(cast.field.data_type(), &real)
        {
            return Err(mixed_in_values(&assumed, &real));
        }
    }
    Ok(Transformed::no(plan))
}

/// A number that is too large fails its cast, so that is no silent loss.
fn can_hold(column: &DataType, value: &DataType) -> bool {
    let has_enough_digits = scale_of(column).zip(scale_of(value)).is_some_and(|(room, digits)| room >= digits);
    let is_wide = column.is_string() || *column == DataType::Float64;
    column == value || value.is_integer() || is_wide || has_enough_digits
}
