//! DataFusion computes a `WITH` query again for each use, so its uses can see different rows.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::{MemTable, source_as_provider};
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, LogicalPlanBuilder, Projection, SortExpr, SubqueryAlias};
use datafusion::optimizer::AnalyzerRule;

use super::correlation::is_correlated;
use super::opaque::is_hidden;
use super::rules::has_node;
use crate::PinotTable;
use crate::expr::{has_expression, map_keeping_names};

/// Runs before any rule that could change two uses in different ways.
#[derive(Debug)]
pub(crate) struct SettleCommonTables;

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
                    "{} is used more than once, and would have other random values each time: store it with CREATE \
                     TABLE … AS, or give each use a query and a name of its own",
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

/// The named queries that stand in `plan` more than once, and have a random value or depend on the order of rows.
fn repeated_and_unsettled(plan: &LogicalPlan) -> Result<Vec<SubqueryAlias>> {
    let mut seen: Vec<SubqueryAlias> = Vec::new();
    let mut repeated = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::SubqueryAlias(table) = node
            && has_node(node, |inner| {
                Ok(matches!(inner, LogicalPlan::Limit(_)) || has_expression(inner, counts_rows)? || is_random(inner)?)
            })?
        {
            let list = if seen.contains(table) { &mut repeated } else { &mut seen };
            list.push(table.clone());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(repeated)
}

/// Whether it is a window function that tells rows apart which tie in its order.
fn counts_rows(expr: &Expr) -> bool {
    matches!(expr, Expr::WindowFunction(call) if ["row_number", "ntile", "lag", "lead"].contains(&call.fun.name()))
}

/// Makes a limit keep the same rows each time, and a window give them the same places.
fn with_total_order(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match node {
        LogicalPlan::Limit(mut limit) if !is_correlated(&limit.input) => {
            limit.input = sorted_by_all(LogicalPlan::clone(&limit.input))?.into();
            Ok(Transformed::yes(LogicalPlan::Limit(limit)))
        }
        LogicalPlan::Window(window) => {
            let rows = Arc::clone(&window.input);
            let is_unordered = comes_in_any_order(&rows)?;
            map_keeping_names(LogicalPlan::Window(window), |function, _| {
                function.transform_up(|mut part| {
                    if counts_rows(&part)
                        && let Expr::WindowFunction(call) = &mut part
                        && (is_unordered || !call.params.order_by.is_empty())
                        && call.params.window_frame.start_bound.is_unbounded()
                    {
                        break_ties(&mut call.params.order_by, &rows);
                    }
                    Ok(Transformed::yes(part))
                })
            })
        }
        other => Ok(Transformed::no(other)),
    }
}

/// Whether several partitions of a table give the rows, and nothing on the way puts them in an order that a user could
/// rely on. A recursive query may have no end.
fn comes_in_any_order(rows: &LogicalPlan) -> Result<bool> {
    let has_order = |node: &LogicalPlan| {
        Ok(matches!(
            node,
            LogicalPlan::Sort(_) | LogicalPlan::Distinct(Distinct::On(_)) | LogicalPlan::RecursiveQuery(_)
        ))
    };
    let is_stored = |node: &LogicalPlan| {
        let LogicalPlan::TableScan(scan) = node else { return Ok(false) };
        let table = source_as_provider(&scan.source);
        Ok(table.is_ok_and(|table| table.is::<PinotTable>() || table.is::<ListingTable>() || table.is::<MemTable>()))
    };
    Ok(rows.exists(is_stored)? && !rows.exists(has_order)?)
}

fn sorted_by_all(rows: LogicalPlan) -> Result<LogicalPlan> {
    match rows {
        // A projection drops the keys that are not selected.
        LogicalPlan::Projection(projection) if matches!(*projection.input, LogicalPlan::Sort(_)) => {
            let sorted = sorted_by_all(LogicalPlan::clone(&projection.input))?;
            Projection::try_new(projection.expr, sorted.into()).map(LogicalPlan::Projection)
        }
        LogicalPlan::Sort(mut sort) => {
            break_ties(&mut sort.expr, &sort.input);
            Ok(LogicalPlan::Sort(sort))
        }
        other if comes_in_any_order(&other)? => {
            let mut keys = Vec::new();
            break_ties(&mut keys, &other);
            if keys.is_empty() { Ok(other) } else { LogicalPlanBuilder::from(other).sort(keys)?.build() }
        }
        other => Ok(other),
    }
}

/// Adds each column of `rows` that can be sorted.
fn break_ties(keys: &mut Vec<SortExpr>, rows: &LogicalPlan) {
    for (table, field) in rows.schema().iter() {
        let column = Expr::from((table, field));
        let can_be_sorted = !matches!(field.data_type(), DataType::Map(..) | DataType::Interval(_));
        if can_be_sorted && keys.iter().all(|key| key.expr != column) {
            keys.push(column.sort(true, false));
        }
    }
}
