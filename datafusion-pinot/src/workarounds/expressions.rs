//! One pass over a plan's expressions, for the workarounds that look at a single expression. It runs after type coercion.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;

use super::opaque::is_hidden;
use super::{aggregates, integer_overflow, scalar_functions, signed_nan, signed_zero, simplifier};
use crate::expr::{input_schema, is_subquery, map_keeping_names};

/// Where an expression stands.
#[derive(Clone, Copy)]
pub(super) struct Place {
    /// NULL does no more there than false does.
    pub(super) is_condition: bool,
    /// It is the argument of a function that hides or mends it, since a plan can be analyzed twice.
    pub(super) is_hidden: bool,
}

impl Place {
    fn in_node(plan: &LogicalPlan) -> Self {
        Self { is_condition: matches!(plan, LogicalPlan::Filter(_)), is_hidden: false }
    }

    fn in_expression(self, parent: &Expr) -> Self {
        let joins_conditions =
            matches!(parent, Expr::BinaryExpr(both) if matches!(both.op, Operator::And | Operator::Or));
        Self {
            is_condition: self.is_condition && joins_conditions,
            is_hidden: is_hidden(parent) || signed_nan::replaces_nan(parent),
        }
    }
}

/// Whether it has one value for the whole query.
pub(super) fn is_constant(expr: &Expr) -> bool {
    let varies = |node: &Expr| {
        let reads_rows = matches!(
            node,
            Expr::Column(_) | Expr::OuterReferenceColumn(..) | Expr::LambdaVariable(_) | Expr::Placeholder(_)
        );
        Ok(reads_rows || is_subquery(node) || node.is_volatile_node())
    };
    !expr.exists(varies).unwrap_or(true)
}

/// `None` also for a value that is known only once the query starts.
pub(super) fn constant_value(expr: &Expr) -> Option<ScalarValue> {
    if let Some(value) = expr.as_literal() {
        return Some(value.clone());
    }
    if !is_constant(expr) {
        return None;
    }
    ExprSimplifier::new(SimplifyContext::default()).simplify(expr.clone()).ok()?.as_literal().cloned()
}

/// What takes the place of `expr`, if anything must.
fn replacement(expr: &Expr, place: Place, schema: &DFSchema) -> Result<Option<Expr>> {
    match expr {
        Expr::Column(_) | Expr::Literal(..) | Expr::Alias(_) => Ok(None),
        Expr::ScalarFunction(call) => scalar_functions::mend(call, place, schema),
        Expr::AggregateFunction(call) => aggregates::mend_aggregate(call, schema),
        Expr::WindowFunction(call) => aggregates::mend_window(call, schema),
        Expr::BinaryExpr(binary) if !place.is_hidden && signed_nan::can_give_nan(binary, schema)? => {
            Ok(Some(signed_nan::with_positive_nan(expr.clone(), schema)?))
        }
        Expr::Case(case) => signed_zero::mend_case(case, schema),
        Expr::SimilarTo(_) => scalar_functions::refuse_similar_to(),
        other => simplifier::mend(other, place, schema),
    }
}

fn needs_mending(expr: &Expr, place: Place, schema: &DFSchema) -> Result<bool> {
    let inside = place.in_expression(expr);
    let mut is_needed = integer_overflow::can_wrap(expr, schema)? || replacement(expr, place, schema)?.is_some();
    expr.apply_children(|child| {
        is_needed = is_needed || deeper(|| needs_mending(child, inside, schema))?;
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(is_needed)
}

fn mended(expr: Expr, place: Place, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let inside = place.in_expression(&expr);
    let expr = expr.map_children(|child| deeper(|| mended(child, inside, schema)))?.data;
    let expr = replacement(&expr, place, schema)?.unwrap_or(expr);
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
