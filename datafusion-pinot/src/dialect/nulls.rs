//! The expressions that see a column's null rows in their own way, whether null handling is on or off.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, when};

use crate::Nulls;
use crate::expr::lineage::{Carried, Inputs, Reading, map_with_readings};
use crate::functions::{RESERVED_PREFIX, case_results, find_scalar};
use crate::snapshot::twin_name;

/// An expression with `nulls` for the null rows of the tables that it comes from.
#[derive(Clone, Copy)]
pub(super) struct Showing {
    pub(super) nulls: Nulls,
    /// The single-stage engine forgets the null vector once it has made its groups.
    pub(super) passes_groups: bool,
}

/// The name of a function that only the dialect calls.
pub(super) fn reserved_name(expr: &Expr) -> Option<&str> {
    let Expr::ScalarFunction(call) = expr else { return None };
    call.name().strip_prefix(RESERVED_PREFIX)
}

/// `IS NULL`, `IS DISTINCT FROM` and `COALESCE` always see the null vector.
fn sees_nulls(expr: &Expr) -> bool {
    match expr {
        Expr::IsNull(_) | Expr::IsNotNull(_) => true,
        Expr::BinaryExpr(test) => matches!(test.op, Operator::IsDistinctFrom | Operator::IsNotDistinctFrom),
        other => matches!(reserved_name(other), Some("coalesce" | "coalesceorzero")),
    }
}

/// Whether it is one of Pinot's aggregates that take placeholders for values even while null handling is on.
fn ignores_nulls(expr: &Expr) -> bool {
    let Expr::AggregateFunction(call) = expr else { return false };
    let name = call.func.name();
    name.strip_prefix("distinctcount").is_some_and(|kind| !kind.is_empty())
        || name.starts_with("percentile") && name.ends_with("mv")
        || name.starts_with("covar_")
}

impl Showing {
    pub(super) fn apply(&self, expr: Expr, inputs: &mut Inputs) -> Result<Transformed<Expr>> {
        expr.transform_down(|node| match self.nulls {
            Nulls::Null => self.with_nulls(node, inputs),
            Nulls::Defaults => self.with_placeholders(node, inputs),
        })
    }

    fn with_nulls(&self, node: Expr, inputs: &mut Inputs) -> Result<Transformed<Expr>> {
        let finished = |expr| Ok(Transformed::new(expr, true, TreeNodeRecursion::Jump));
        match (reserved_name(&node), &node) {
            (Some("orzero"), Expr::ScalarFunction(call)) => finished(self.apply(call.args[0].clone(), inputs)?.data),
            (Some("case"), _) => {
                // Placeholders choose the branch that gives the value, but nulls the one that says if there is any.
                let with_nulls = node.clone().map_children(|part| self.apply(part, inputs))?;
                if with_nulls.transformed {
                    finished(when(with_nulls.data.is_not_null(), or_zero(node)).end()?)
                } else {
                    Ok(Transformed::new(node, false, TreeNodeRecursion::Jump))
                }
            }
            (Some("coalesceorzero"), Expr::ScalarFunction(call)) => match find_scalar("coalesce") {
                Some(coalesce) => finished(coalesce.call(call.args.clone())),
                None => Ok(Transformed::no(node)),
            },
            _ => self.of_leaf(node, inputs),
        }
    }

    fn with_placeholders(&self, node: Expr, inputs: &mut Inputs) -> Result<Transformed<Expr>> {
        match (reserved_name(&node), &node) {
            // Its conditions still see nulls.
            (Some("case"), Expr::ScalarFunction(call)) => {
                let mut parts = call.args.clone();
                for at in case_results(parts.len()) {
                    parts[at] = self.apply(std::mem::take(&mut parts[at]), inputs)?.data;
                }
                Ok(Transformed::new(or_zero(call.func.call(parts)), true, TreeNodeRecursion::Jump))
            }
            (Some("coalesce"), _) => Ok(Transformed::new(or_zero(node), true, TreeNodeRecursion::Jump)),
            (Some("orzero"), _) => Ok(Transformed::new(node, false, TreeNodeRecursion::Jump)),
            _ => self.of_leaf(node, inputs),
        }
    }

    fn of_leaf(&self, node: Expr, inputs: &mut Inputs) -> Result<Transformed<Expr>> {
        if sees_nulls(&node) {
            return Ok(Transformed::new(node, false, TreeNodeRecursion::Jump));
        }
        Ok(inputs.read(&node, self)?.map_or(Transformed::no(node), Transformed::yes))
    }
}

fn or_zero(expr: Expr) -> Expr {
    match find_scalar("orzero") {
        Some(function) => function.call(vec![expr]),
        None => expr,
    }
}

impl Reading for Showing {
    fn at_source(&self, plan: &LogicalPlan, column: &Column) -> Result<Option<Carried>> {
        let twin = Column::new(column.relation.clone(), twin_name(&column.name, self.nulls));
        Ok(plan.schema().has_column(&twin).then(|| Carried { plan: plan.clone(), column: twin }))
    }

    fn of_expr(&self, expr: &Expr, inputs: &mut Inputs) -> Result<Option<Expr>> {
        let shown = self.apply(expr.clone(), inputs)?;
        Ok(shown.transformed.then_some(shown.data))
    }

    fn of_value(&self, value: Expr) -> Expr {
        value
    }

    fn passes_groups(&self) -> bool {
        self.passes_groups
    }
}

/// Gives each expression of one node the nulls or the placeholders that it takes.
pub(super) fn rewrite(plan: LogicalPlan, passes_groups: bool) -> Result<Transformed<LogicalPlan>> {
    let with_nulls = Showing { nulls: Nulls::Null, passes_groups };
    let with_placeholders = Showing { nulls: Nulls::Defaults, passes_groups };
    let rewrite_expr = |expr: Expr, inputs: &mut Inputs| {
        expr.transform_up(|node| {
            if sees_nulls(&node) {
                return node.map_children(|operand| with_nulls.apply(operand, inputs));
            }
            let has_arguments_to_show = ignores_nulls(&node);
            match node {
                Expr::AggregateFunction(mut call) if has_arguments_to_show => {
                    for argument in &mut call.params.args {
                        *argument = with_placeholders.apply(std::mem::take(argument), inputs)?.data;
                    }
                    Ok(Transformed::yes(Expr::AggregateFunction(call)))
                }
                other => Ok(Transformed::no(other)),
            }
        })
    };
    map_with_readings(plan, |expr| sees_nulls(expr) || ignores_nulls(expr), rewrite_expr)
}
