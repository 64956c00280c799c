//! A cast has the name of its operand (apache/datafusion#26150), and the optimizer finds the keys of groups and windows by
//! name. So it takes the one for the other.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, Result};
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{Aggregate, Distinct, Expr, LogicalPlan};
use datafusion::optimizer::OptimizerConfig;

use super::opaque::opaque;
use crate::expr::{has_expression, map_keeping_names};

pub(super) fn is_cast(key: &Expr) -> bool {
    matches!(key, Expr::Cast(_) | Expr::TryCast(_))
}

/// For the rule that computes one key from another above the groups, where the two would have one name.
pub(super) fn groups_by_a_cast(plan: &LogicalPlan, _: &dyn OptimizerConfig) -> bool {
    matches!(plan, LogicalPlan::Aggregate(groups) if groups.group_expr.iter().any(is_cast))
}

/// For `push_down_filter`, which would move a condition on `x` below a window with `PARTITION BY CAST(x AS INT)`.
pub(super) fn filters_partitions_of_a_cast(plan: &LogicalPlan, _: &dyn OptimizerConfig) -> bool {
    let partitions_by_a_cast = |expr: &Expr| {
        let has_cast = |key: &Expr| key.exists(|part| Ok(is_cast(part))).unwrap_or(true);
        matches!(expr, Expr::WindowFunction(call) if call.params.partition_by.iter().any(has_cast))
    };
    let LogicalPlan::Filter(filter) = plan else { return false };
    let mut input = &*filter.input;
    // The rule first makes one filter of several.
    while let LogicalPlan::Filter(inner) = input {
        input = &inner.input;
    }
    matches!(input, LogicalPlan::Window(_)) && has_expression(input, partitions_by_a_cast).unwrap_or(true)
}

/// Whether another of `all` has the name of `expr`.
fn has_namesake(expr: &Expr, all: &[&Expr]) -> bool {
    all.iter().any(|&other| other != expr && other.schema_name().to_string() == expr.schema_name().to_string())
}

/// The keys that are casts of other keys, in grouping sets too.
fn casts_of_keys(groups: &Aggregate) -> Result<Vec<Expr>> {
    let keys = grouping_set_to_exprlist(&groups.group_expr)?;
    Ok(keys.iter().copied().filter(|key| is_cast(key) && has_namesake(key, &keys)).cloned().collect())
}

pub(super) fn needs_renaming(plan: &LogicalPlan) -> Result<bool> {
    Ok(match plan {
        LogicalPlan::Aggregate(groups) => !casts_of_keys(groups)?.is_empty(),
        LogicalPlan::Distinct(Distinct::On(on)) => on.on_expr.iter().any(is_cast),
        _ => false,
    })
}

fn new_name(old: impl std::fmt::Display) -> String {
    format!("{old} (cast)")
}

/// Makes `expr` read a key by the name that it now has in `input`.
fn follow_renaming(expr: Expr, input: &DFSchema) -> Result<Transformed<Expr>> {
    expr.transform_up(|part| {
        if let Expr::Column(old) = &part
            && !input.has_column(old)
            && input.has_column_with_unqualified_name(&new_name(&old.name))
        {
            return Ok(Transformed::yes(Expr::Column(Column::new_unqualified(new_name(&old.name)))));
        }
        Ok(Transformed::no(part))
    })
}

/// Gives such keys names of their own. It must visit each node, from the bottom.
pub(super) fn rename_keys(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let mut plan = map_keeping_names(plan, follow_renaming)?.data;
    match &mut plan {
        LogicalPlan::Aggregate(groups) => {
            let casts = casts_of_keys(groups)?;
            let rename = |key: Expr| {
                let name = new_name(key.schema_name());
                Ok(if casts.contains(&key) { Transformed::yes(key.alias(name)) } else { Transformed::no(key) })
            };
            for key in &mut groups.group_expr {
                *key = match key.clone() {
                    sets @ Expr::GroupingSet(_) => sets.map_children(rename)?.data,
                    plain => rename(plain)?.data,
                };
            }
        }
        // No user's projection has both. That of `GROUPING` does, and must pass the new name on.
        LogicalPlan::Projection(projection) => {
            let outputs = projection.expr.clone();
            let outputs: Vec<&Expr> = outputs.iter().collect();
            for output in &mut projection.expr {
                if let Expr::Alias(alias) = &*output
                    && alias.expr.try_as_col().is_some_and(|key| key.name == new_name(&alias.name))
                    && has_namesake(output, &outputs)
                {
                    *output = Expr::clone(&alias.expr);
                }
            }
        }
        // The optimizer makes groups and a sort of this, and its keys can have no alias.
        LogicalPlan::Distinct(Distinct::On(on)) => {
            let sort_keys = on.sort_expr.iter_mut().flatten().map(|key| &mut key.expr);
            for key in on.on_expr.iter_mut().chain(sort_keys).filter(|key| is_cast(key)) {
                *key = opaque(key.clone());
            }
        }
        _ => {}
    }
    plan.recompute_schema().map(Transformed::yes)
}
