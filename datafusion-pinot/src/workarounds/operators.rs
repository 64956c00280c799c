//! Physical operators that DataFusion builds in forms which they then run wrongly.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{JoinSide, Result, ScalarValue};
use datafusion::logical_expr::{Operator, WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{Column, binary, cast, lit};
use datafusion::physical_expr::window::{PlainAggregateWindowExpr, SlidingAggregateWindowExpr};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter, JoinOn};
use datafusion::physical_plan::joins::{HashJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::udaf::AggregateFunctionExpr;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlanProperties, InputOrderMode, WindowExpr};

use super::orderings::is_window;
use super::rules::Plan;
use crate::expr::substitute;

/// Runs once the plan has its sorts and exchanges.
pub(super) fn mend_operator(node: &Plan) -> Result<Option<Plan>> {
    if let Some(join) = node.downcast_ref::<SortMergeJoinExec>() {
        return with_ordered_filter(join);
    }
    if let Some(sort) = node.downcast_ref() {
        return Ok(super::orderings::without_made_up_limit(sort));
    }
    // One partition can finish the join before it learns that another has met a null (apache/datafusion#25076).
    if let Some(join) = node.downcast_ref::<HashJoinExec>()
        && join.null_aware
        && join.right().output_partitioning().partition_count() > 1
    {
        let children = vec![Arc::clone(join.left()), Arc::new(CoalescePartitionsExec::new(Arc::clone(join.right())))];
        return replace_children_if_necessary(Arc::clone(node), children).map(Some);
    }
    if let Some(window) = node.downcast_ref::<BoundedWindowAggExec>()
        && window.input_order_mode == InputOrderMode::Sorted
        && window.window_expr().iter().any(|function| ends_before_its_row(&**function))
    {
        let can_repartition = !window.partition_keys().is_empty();
        let whole = WindowAggExec::try_new(window.window_expr().to_vec(), Arc::clone(window.input()), can_repartition);
        return Ok(Some(Arc::new(whole?)));
    }
    Ok(None)
}

/// A sort-merge join takes `-0.0` for `0.0`, but has its rows sorted with the two apart. And some of its forms cannot
/// compare timestamps that have a zone. This runs before the plan has its sorts.
pub(super) fn with_comparable_keys(node: &Plan) -> Result<Option<Plan>> {
    let Some(join) = node.downcast_ref::<SortMergeJoinExec>() else { return Ok(None) };
    let mut keys = Vec::new();
    for (left, right) in join.on() {
        keys.push((comparable(left, &join.left().schema())?, comparable(right, &join.right().schema())?));
    }
    if keys == join.on() { Ok(None) } else { rebuilt(join, keys, join.filter().clone()).map(Some) }
}

fn comparable(key: &PhysicalExprRef, schema: &Schema) -> Result<PhysicalExprRef> {
    let key = Arc::clone(key);
    match key.data_type(schema)? {
        DataType::Timestamp(_, Some(_)) => cast(key, schema, DataType::Int64),
        float if float.is_floating() => binary(key, Operator::Plus, lit(ScalarValue::new_zero(&float)?), schema),
        _ => Ok(key),
    }
}

fn rebuilt(join: &SortMergeJoinExec, keys: JoinOn, filter: Option<JoinFilter>) -> Result<Plan> {
    Ok(Arc::new(SortMergeJoinExec::try_new(
        Arc::clone(join.left()),
        Arc::clone(join.right()),
        keys,
        filter,
        join.join_type(),
        join.sort_options().to_vec(),
        join.null_equality(),
    )?))
}

/// The functions of a window, each as an aggregate if it is one. Any other node has none.
pub(super) fn window_aggregates(node: &Plan) -> impl Iterator<Item = Option<&AggregateFunctionExpr>> {
    let whole = node.downcast_ref().map(WindowAggExec::window_expr);
    let functions = whole.or_else(|| node.downcast_ref().map(BoundedWindowAggExec::window_expr));
    functions.unwrap_or_default().iter().map(|function| {
        let function = function.as_any();
        let plain = function.downcast_ref().map(PlainAggregateWindowExpr::get_aggregate_expr);
        plain.or_else(|| function.downcast_ref().map(SlidingAggregateWindowExpr::get_aggregate_expr))
    })
}

/// For rows with a null key, the streaming operator ends such a frame with the batch (apache/datafusion#25860).
fn ends_before_its_row(function: &dyn WindowExpr) -> bool {
    let frame = function.get_window_frame();
    frame.units == WindowFrameUnits::Range && matches!(frame.end_bound, WindowFrameBound::Preceding(_))
}

/// A sort-merge join gives its filter the left columns first, whatever order the filter has them in
/// (apache/datafusion#25489), and skips a filter with no columns (#26010).
fn with_ordered_filter(join: &SortMergeJoinExec) -> Result<Option<Plan>> {
    let Some(filter) = join.filter() else { return Ok(None) };
    let is_right = |column: &ColumnIndex| column.side == JoinSide::Right;
    let given = filter.column_indices();
    if !given.is_empty() && given.is_sorted_by_key(is_right) {
        return Ok(None);
    }
    let mut columns = given.to_vec();
    columns.sort_by_key(is_right);
    if columns.is_empty() {
        columns.push(ColumnIndex { index: 0, side: JoinSide::Left });
    }
    let field = |column: &ColumnIndex| {
        let side = if is_right(column) { join.right() } else { join.left() };
        side.schema().field(column.index).clone().with_nullable(true)
    };
    let schema = Schema::new(columns.iter().map(field).collect::<Vec<_>>());
    let moved = |old: usize| {
        let new = columns.iter().position(|column| *column == given[old]).unwrap_or(old);
        Arc::new(Column::new(schema.field(new).name(), new)) as PhysicalExprRef
    };
    let filter = JoinFilter::new(substitute(filter.expression(), moved)?, columns.clone(), Arc::new(schema.clone()));
    rebuilt(join, join.on().to_vec(), Some(filter)).map(Some)
}

/// A limit below two windows allows for the rows that only one of them looks ahead (apache/datafusion#26773).
pub(super) fn is_second_window(node: &Plan) -> bool {
    is_window(node) && node.children()[0].exists(|below| Ok(is_window(below))).unwrap_or(true)
}

/// An aggregate that keeps only its first groups takes each NaN for a new value (apache/datafusion#26445).
pub(super) fn aggregates_floats(node: &Plan) -> bool {
    node.is::<AggregateExec>() && node.schema().fields().iter().any(|field| field.data_type().is_floating())
}

/// From statistics, a distinct count takes a NULL constant for a value (apache/datafusion#26385).
pub(super) fn counts_distinct(node: &Plan) -> bool {
    let Some(aggregate) = node.downcast_ref::<AggregateExec>() else { return false };
    aggregate.aggr_expr().iter().any(|function| function.is_distinct())
}
