//! DataFusion computes a `WITH` query again for each use, so its uses can see different rows.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNodeRecursion};
use datafusion::common::{Result, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Projection, SortExpr, SubqueryAlias};
use datafusion::optimizer::AnalyzerRule;

use super::correlation::is_correlated;
use super::opaque::is_hidden;
use super::rules::has_node;
use crate::expr::has_expression;

/// Runs before any rule that could change two uses in different ways.
#[derive(Debug)]
pub(super) struct SettleCommonTables;

impl AnalyzerRule for SettleCommonTables {
    fn name(&self) -> &str {
        "settle_common_tables"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let repeated = repeated_and_unsettled(&plan)?;
        if repeated.is_empty() {
            return Ok(plan);
        }
        for table in &repeated {
            if has_node(&table.input, is_random)? {
                return plan_err!(
                    "{} is used more than once, and would have other random values each time: store it with CREATE TABLE … AS",
                    table.alias
                );
            }
        }
        plan.transform_down_with_subqueries(|node| match &node {
            LogicalPlan::SubqueryAlias(table) if repeated.contains(table) => {
                let settled = node.transform_up_with_subqueries(with_total_order)?.data;
                Ok(Transformed::new(settled, true, TreeNodeRecursion::Jump))
            }
            _ => Ok(Transformed::no(node)),
        })
        .data()
    }
}

fn is_random(node: &LogicalPlan) -> Result<bool> {
    has_expression(node, |expr| expr.is_volatile_node() && !is_hidden(expr))
}

/// The named queries that stand in `plan` more than once, and have a limit or a random value.
fn repeated_and_unsettled(plan: &LogicalPlan) -> Result<Vec<SubqueryAlias>> {
    let mut seen: Vec<SubqueryAlias> = Vec::new();
    let mut repeated = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::SubqueryAlias(table) = node
            && has_node(node, |inner| Ok(matches!(inner, LogicalPlan::Limit(_)) || is_random(inner)?))?
        {
            let list = if seen.contains(table) { &mut repeated } else { &mut seen };
            list.push(table.clone());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(repeated)
}

/// Makes a limit keep the same rows each time.
fn with_total_order(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Limit(mut limit) = node else { return Ok(Transformed::no(node)) };
    if !is_correlated(&limit.input) {
        limit.input = sorted_by_all(LogicalPlan::clone(&limit.input))?.into();
    }
    Ok(Transformed::yes(LogicalPlan::Limit(limit)))
}

fn sorted_by_all(rows: LogicalPlan) -> Result<LogicalPlan> {
    match rows {
        // A projection drops the keys that are not selected.
        LogicalPlan::Projection(projection) if matches!(*projection.input, LogicalPlan::Sort(_)) => {
            let sorted = sorted_by_all(LogicalPlan::clone(&projection.input))?;
            Projection::try_new(projection.expr, sorted.into()).map(LogicalPlan::Projection)
        }
        LogicalPlan::Sort(mut sort) => {
            let mut others = all_keys(&sort.input);
            others.retain(|other| sort.expr.iter().all(|key| key.expr != other.expr));
            sort.expr.extend(others);
            Ok(LogicalPlan::Sort(sort))
        }
        other => {
            let keys = all_keys(&other);
            if keys.is_empty() { Ok(other) } else { LogicalPlanBuilder::from(other).sort(keys)?.build() }
        }
    }
}

fn all_keys(rows: &LogicalPlan) -> Vec<SortExpr> {
    let sortable = rows.schema().iter().filter(|(_, field)| !field.data_type().is_nested());
    sortable.map(|column| Expr::from(column).sort(true, false)).collect()
}
