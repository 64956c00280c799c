//! DataFusion computes a `WITH` query again for each use, so its uses can see different rows.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::{MemTable, source_as_provider};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{
    Aggregate, Distinct, DistinctOn, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Projection, SortExpr,
    SubqueryAlias, TableScan, WindowFrame, WindowFrameBound, WindowFrameUnits,
};
use datafusion::optimizer::AnalyzerRule;

use super::correlation::is_correlated;
use super::opaque::is_hidden;
use super::rules::has_node;
use crate::PinotTable;
use crate::expr::{has_expression, holds, map_keeping_names};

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
                let picks_rows = matches!(inner, LogicalPlan::Limit(_) | LogicalPlan::Distinct(Distinct::On(_)));
                Ok(picks_rows || has_expression(inner, counts_rows)? || is_random(inner)?)
            })?
        {
            let list = if seen.contains(table) { &mut repeated } else { &mut seen };
            list.push(table.clone());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(repeated)
}

/// These take no notice of their frame.
fn goes_by_place(call: &WindowFunction) -> bool {
    ["row_number", "ntile", "lag", "lead"].contains(&call.fun.name())
}

/// Whether it is a window function that tells rows apart which tie in its order.
fn counts_rows(expr: &Expr) -> bool {
    let Expr::WindowFunction(call) = expr else { return false };
    let (frame, name) = (&call.params.window_frame, call.fun.name());
    let has_all_rows = frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded();
    let ends_at_peers = frame.start_bound.is_unbounded() && frame.end_bound == WindowFrameBound::CurrentRow;
    match name {
        "rank" | "dense_rank" | "percent_rank" | "cume_dist" => false,
        // More keys take the current row's peers out of its frame, which matters only if nulls are skipped.
        "first_value" if ends_at_peers && call.params.null_treatment.is_none() => true,
        "first_value" | "last_value" | "nth_value" if has_all_rows => true,
        _ => goes_by_place(call) || frame.units == WindowFrameUnits::Rows && !has_all_rows,
    }
}

/// Makes a limit and `DISTINCT ON` keep the same rows each time, and a window give them the same places.
fn with_total_order(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match node {
        LogicalPlan::Limit(mut limit) if !is_correlated(&limit.input) => {
            limit.input = sorted_by_all(LogicalPlan::clone(&limit.input))?.into();
            Ok(Transformed::yes(LogicalPlan::Limit(limit)))
        }
        LogicalPlan::Distinct(Distinct::On(mut on)) => {
            let own_keys = || on.on_expr.iter().map(|key| key.clone().sort(true, false)).collect();
            let mut keys = on.sort_expr.take().unwrap_or_else(own_keys);
            break_ties(&mut keys, &on.input);
            Ok(Transformed::yes(LogicalPlan::Distinct(Distinct::On(DistinctOn { sort_expr: Some(keys), ..on }))))
        }
        LogicalPlan::Window(_) if has_expression(&node, counts_rows)? => settle_window(node),
        other => Ok(Transformed::no(other)),
    }
}

fn settle_window(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let (columns, rows) = (lasting_columns(&node), node.inputs()[0].clone());
    // With no order, `row_number` is the usual way to number the elements of a list.
    let is_unordered = comes_in_any_order(&rows)? && !rows.exists(|node| Ok(matches!(node, LogicalPlan::Unnest(_))))?;
    let settled = map_keeping_names(node, |function, _| {
        function.transform_up(|mut part| {
            if counts_rows(&part)
                && let Expr::WindowFunction(call) = &mut part
                && (is_unordered || !call.params.order_by.is_empty())
            {
                break_ties(&mut call.params.order_by, &rows);
                // A `RANGE` with a distance takes only one key.
                if goes_by_place(call) {
                    call.params.window_frame = WindowFrame::new(Some(true));
                }
            }
            Ok(Transformed::yes(part))
        })
    })?;
    // The functions of one node must have the same keys, which they may no longer have.
    let LogicalPlan::Window(window) = settled.data else { return Ok(settled) };
    let mut plan = LogicalPlanBuilder::from(window.input);
    for function in window.window_expr {
        plan = plan.window([function])?;
    }
    plan.project(columns)?.build().map(Transformed::yes)
}

/// Whether the rows have no order that a user could rely on, as they do from a sort, a series or literals. A recursive
/// query may have no end, so it is never sorted.
fn comes_in_any_order(rows: &LogicalPlan) -> Result<bool> {
    let has_table = rows.exists(|node| Ok(matches!(node, LogicalPlan::TableScan(_))))?;
    let is_recursive = rows.exists(|node| Ok(matches!(node, LogicalPlan::RecursiveQuery(_))))?;
    let (mut source, mut is_filtered) = (rows, false);
    let is_ordered = loop {
        match source {
            LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Limit(_) => {}
            LogicalPlan::Filter(_) => is_filtered = true,
            LogicalPlan::Sort(_) | LogicalPlan::Distinct(Distinct::On(_)) => break true,
            // A filter spreads even a series over several partitions.
            LogicalPlan::TableScan(scan) => break !is_stored(scan) && !is_filtered,
            _ => break false,
        }
        source = source.inputs()[0];
    };
    Ok(has_table && !is_recursive && !is_ordered)
}

fn is_stored(scan: &TableScan) -> bool {
    let table = source_as_provider(&scan.source);
    table.is_ok_and(|table| table.is::<PinotTable>() || table.is::<ListingTable>() || table.is::<MemTable>())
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

/// All but the internal one of grouping sets, which a later rule can take away.
fn lasting_columns(plan: &LogicalPlan) -> Vec<Column> {
    plan.schema().columns().into_iter().filter(|column| column.name != Aggregate::INTERNAL_GROUPING_ID).collect()
}

/// Adds each column of `rows` that can be sorted.
fn break_ties(keys: &mut Vec<SortExpr>, rows: &LogicalPlan) {
    let has_no_order = |part: &DataType| matches!(part, DataType::Map(..) | DataType::Interval(_));
    for column in lasting_columns(rows).into_iter().map(Expr::Column) {
        let can_be_sorted = column.get_type(rows.schema()).is_ok_and(|own| !holds(&own, has_no_order));
        if can_be_sorted && keys.iter().all(|key| key.expr != column) {
            keys.push(column.sort(true, false));
        }
    }
}
