//! DataFusion computes a `WITH` query again for each use, so its uses can see different rows.

use std::collections::HashMap;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::{MemTable, source_as_provider};
use datafusion::logical_expr::expr::{NullTreatment, WindowFunction};
use datafusion::logical_expr::{
    Aggregate, Distinct, DistinctOn, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Projection, SortExpr,
    SubqueryAlias, TableScan, WindowFrame, WindowFrameBound, WindowFrameUnits,
};
use datafusion::optimizer::AnalyzerRule;

use super::correlation::is_correlated;
use super::rules::has_node;
use super::sampling::is_random_call;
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
    has_expression(node, is_random_call)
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

fn has_all_rows(frame: &WindowFrame) -> bool {
    frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded()
}

/// Whether it is a window function that tells rows apart which tie in its order.
fn counts_rows(expr: &Expr) -> bool {
    let Expr::WindowFunction(call) = expr else { return false };
    let frame = &call.params.window_frame;
    match call.fun.name() {
        "rank" | "dense_rank" | "percent_rank" | "cume_dist" => false,
        "first_value" | "last_value" | "nth_value" => true,
        _ => goes_by_place(call) || frame.units == WindowFrameUnits::Rows && !has_all_rows(frame),
    }
}

/// More keys take the current row's peers out of a `RANGE` or `GROUPS` frame.
fn can_take_more_keys(call: &WindowFunction) -> bool {
    let frame = &call.params.window_frame;
    let reads_first_row = call.fun.name() == "first_value"
        && call.params.null_treatment != Some(NullTreatment::IgnoreNulls)
        && frame.start_bound.is_unbounded()
        && frame.end_bound == WindowFrameBound::CurrentRow;
    goes_by_place(call) || frame.units == WindowFrameUnits::Rows || has_all_rows(frame) || reads_first_row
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
    let rows = node.inputs()[0].clone();
    let settle = |mut part: Expr| {
        if counts_rows(&part)
            && let Expr::WindowFunction(call) = &mut part
        {
            settle_call(call, &rows)?;
        }
        Ok(Transformed::yes(part))
    };
    let settled = map_keeping_names(node, |function, _| function.transform_up(settle))?;
    let LogicalPlan::Window(window) = settled.data else { return Ok(settled) };
    // Each function gets a node, since those of one node must have the same keys. Two that are now equal share theirs.
    let mut outputs: Vec<Expr> = lasting_columns(&rows).into_iter().map(Expr::Column).collect();
    let mut computed: HashMap<Expr, Column> = HashMap::new();
    let mut plan = LogicalPlanBuilder::from(window.input);
    for function in window.window_expr {
        let (table, name) = function.qualified_name();
        let call = function.clone().unalias_nested().data;
        if let Some(column) = computed.get(&call) {
            outputs.push(Expr::Column(column.clone()).alias_qualified(table, name));
        } else {
            let column = Column::new(table, name);
            outputs.push(Expr::Column(column.clone()));
            computed.insert(call, column);
            plan = plan.window([function])?;
        }
    }
    plan.project(outputs)?.build().map(Transformed::yes)
}

fn settle_call(call: &mut WindowFunction, rows: &LogicalPlan) -> Result<()> {
    let has_order = !call.params.order_by.is_empty();
    if !has_order && !comes_in_any_order(rows)? {
        return Ok(());
    }
    // With no order, `row_number` is the usual way to number the elements of a list, which a sort would spoil.
    let reads_lists = !has_order && rows.exists(|node| Ok(matches!(node, LogicalPlan::Unnest(_))))?;
    if reads_lists || !can_take_more_keys(call) {
        return plan_err!(
            "a WITH query or a view is used more than once, and its {} could differ each time: store it with CREATE \
             TABLE … AS, or give the window an ORDER BY and a ROWS frame",
            call.fun.name()
        );
    }
    break_ties(&mut call.params.order_by, rows);
    // A `RANGE` with a distance takes only one key.
    if goes_by_place(call) {
        call.params.window_frame = WindowFrame::new(Some(true));
    }
    Ok(())
}

/// A user can rely on the order of a sort, a series or literals, and on no other. A recursive query may have no end, so
/// it is never sorted.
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
