//! One pass over a plan's expressions, for the workarounds that look at a single expression. It runs after type coercion.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, Operator};

use super::opaque::is_hidden;
use super::{aggregates, integer_overflow, intervals, operands, scalar_functions, signed_nan, signed_zero, simplifier};
use crate::expr::{input_schema, map_keeping_names};

/// Where an expression stands.
#[derive(Clone, Copy)]
pub(super) struct Place {
    /// NULL does no more there than false does.
    pub(super) is_condition: bool,
    /// It is the argument of a function that hides or mends it, since a plan can be analyzed twice.
    pub(super) is_hidden: bool,
    /// What stands above it does not care for the sign of a NaN, or clears it.
    takes_any_nan: bool,
}

impl Place {
    fn in_node(plan: &LogicalPlan) -> Self {
        Self { is_condition: matches!(plan, LogicalPlan::Filter(_)), is_hidden: false, takes_any_nan: false }
    }

    fn in_expression(self, parent: &Expr, schema: &DFSchema) -> Result<Self> {
        let joins_conditions =
            matches!(parent, Expr::BinaryExpr(both) if matches!(both.op, Operator::And | Operator::Or));
        let passes_sign_on = self.takes_any_nan && signed_nan::passes_sign_on(parent);
        Ok(Self {
            is_condition: self.is_condition && joins_conditions,
            is_hidden: is_hidden(parent),
            takes_any_nan: passes_sign_on || signed_nan::takes_any_nan(parent, schema)?,
        })
    }
}

/// What takes the place of `expr`, if anything must.
fn replacement(expr: &Expr, place: Place, schema: &DFSchema) -> Result<Option<Expr>> {
    operands::refuse_unmended(expr, schema)?;
    if let Some(mended) = intervals::with_whole_days(expr, schema)? {
        return Ok(Some(mended));
    }
    if let Some(checked) = operands::with_checked_span(expr, schema)? {
        return Ok(Some(checked));
    }
    match expr {
        Expr::Column(_) | Expr::Literal(..) | Expr::Alias(_) => Ok(None),
        Expr::ScalarFunction(call) => scalar_functions::mend(call, place, schema),
        Expr::AggregateFunction(call) => aggregates::mend_aggregate(call, schema),
        Expr::WindowFunction(call) => aggregates::mend_window(call, schema),
        Expr::Case(case) => signed_zero::mend_case(case, schema),
        Expr::SimilarTo(_) => scalar_functions::refuse_similar_to(),
        other => simplifier::mend(other, place, schema),
    }
}

fn needs_sign_cleared(expr: &Expr, place: Place, schema: &DFSchema) -> Result<bool> {
    Ok(!place.takes_any_nan && signed_nan::can_give_signed_nan(expr, schema)?)
}

fn needs_mending(expr: &Expr, place: Place, schema: &DFSchema) -> Result<bool> {
    let inside = place.in_expression(expr, schema)?;
    let mut is_needed = integer_overflow::can_wrap(expr, schema)?
        || needs_sign_cleared(expr, place, schema)?
        || replacement(expr, place, schema)?.is_some();
    expr.apply_children(|child| {
        is_needed = is_needed || deeper(|| needs_mending(child, inside, schema))?;
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(is_needed)
}

fn mended(expr: Expr, place: Place, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let inside = place.in_expression(&expr, schema)?;
    let expr = expr.map_children(|child| deeper(|| mended(child, inside, schema)))?.data;
    let clears_sign = needs_sign_cleared(&expr, place, schema)?;
    let expr = replacement(&expr, place, schema)?.unwrap_or(expr);
    let expr = if clears_sign { signed_nan::with_positive_nan(expr, schema)? } else { expr };
    integer_overflow::checked(expr, schema).map(Transformed::yes)
}

/// Takes one step of a recursion. DataFusion's own traversals grow the stack as they need to, so this borrows one.
fn deeper<T>(step: impl FnOnce() -> Result<T>) -> Result<T> {
    let (mut step, mut result) = (Some(step), None);
    Expr::default().apply(|_| {
        result = step.take().map(|step| step());
        Ok(TreeNodeRecursion::Stop)
    })?;
    result.unwrap_or_else(|| datafusion::common::internal_err!("a traversal visited nothing"))
}

pub(super) fn has_faulty_expression(plan: &LogicalPlan) -> Result<bool> {
    let schema = input_schema(plan)?;
    let mut is_needed = false;
    plan.apply_expressions(|expr| {
        is_needed = is_needed || needs_mending(expr, Place::in_node(plan), &schema)?;
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(is_needed)
}

pub(super) fn mend_expressions(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if !has_faulty_expression(&plan)? {
        return Ok(Transformed::no(plan));
    }
    let place = Place::in_node(&plan);
    map_keeping_names(plan, |expr, schema| mended(expr, place, schema))
}
