//! Takes dynamic filters down to the scans by the positions of their columns.
//!
//! DataFusion finds a filter's columns by name at each step, so a filter on one table's `id` can reach another's
//! (apache/datafusion#25244). A Pinot scan therefore takes dynamic filters from this rule alone.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{JoinSide, JoinType, Result};
use datafusion::config::ConfigOptions;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{Column, NoOp};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::filter_pushdown::{
    ChildFilterPushdownResult, ChildPushdownResult, FilterPushdownPhase, PushedDownPredicate,
};
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::joins::utils::build_join_schema;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::union::UnionExec;

use super::files::reads_floats;
use super::rules::Plan;
use crate::aggregate::PinotAggregate;
use crate::expr::{as_column, is_movable, substitute};
use crate::scan::PinotScan;
use crate::session::rules::source;

/// What each of a node's outputs is in terms of one child, where a filter on it may run in that child.
type Origins = Vec<Option<PhysicalExprRef>>;

#[derive(Debug)]
pub(super) struct PushDynamicFilters;

impl PhysicalOptimizerRule for PushDynamicFilters {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        push(plan, Vec::new(), config)
    }

    fn name(&self) -> &str {
        "push_dynamic_filters"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Gives `filters`, which are over the output of `plan`, and those of its own joins and sorts to the scans below.
fn push(plan: Plan, filters: Vec<PhysicalExprRef>, config: &ConfigOptions) -> Result<Plan> {
    if plan.children().is_empty() {
        return if filters.is_empty() { Ok(plan) } else { give_to_scan(plan, filters, config) };
    }
    let own_filters = own_filters(&plan, config)?;
    let mut children = Vec::new();
    for (at, (child, own)) in plan.children().into_iter().zip(&own_filters).enumerate() {
        let mut for_child = own.clone();
        if !filters.is_empty() {
            let origins = origins(&plan, at);
            for filter in &filters {
                for_child.extend(over_child(filter, &origins)?);
            }
        }
        children.push(push(Arc::clone(child), for_child, config)?);
    }
    let plan = replace_children_if_necessary(plan, children)?;
    if !plan.is::<HashJoinExec>() {
        return Ok(plan);
    }
    // A join fills its filter in only once it has been handed back.
    let as_hints = |own: Vec<PhysicalExprRef>| own.into_iter().map(PushedDownPredicate::unsupported).collect();
    let self_filters = own_filters.into_iter().map(as_hints).collect();
    hand_over(plan, ChildPushdownResult { parent_filters: Vec::new(), self_filters }, config)
}

/// The filters that `plan` makes for each of its children. That of `MIN` and `MAX` is left out, since it drops rows which
/// the aggregate's other functions need.
fn own_filters(plan: &Plan, config: &ConfigOptions) -> Result<Vec<Vec<PhysicalExprRef>>> {
    if plan.is::<HashJoinExec>() || plan.is::<SortExec>() {
        let mut own = plan.gather_filters_for_pushdown(FilterPushdownPhase::Post, Vec::new(), config)?.self_filters();
        for (filters, child) in own.iter_mut().zip(plan.children()) {
            filters.retain(|filter| !has_key_inside_another(filter) && !has_nested_key(filter, child));
        }
        Ok(own)
    } else {
        Ok(vec![Vec::new(); plan.children().len()])
    }
}

/// A filter that has moved rewrites its keys from the leaves up. With the keys `a + b` and `a`, it changes the `a` in
/// the first, which it then no longer knows, and leaves `b` at its old position.
fn has_key_inside_another(filter: &PhysicalExprRef) -> bool {
    let keys = filter.children();
    let mut parts = keys.iter().flat_map(|key| key.children());
    parts.any(|part| part.exists(|node| Ok(keys.contains(&node))).unwrap_or(true))
}

/// The bounds of lists and structs are wrong once one holds a null.
fn has_nested_key(filter: &PhysicalExprRef, rows: &Plan) -> bool {
    filter.children().iter().any(|key| !key.data_type(&rows.schema()).is_ok_and(|data_type| !data_type.is_nested()))
}

fn hand_over(plan: Plan, filters: ChildPushdownResult, config: &ConfigOptions) -> Result<Plan> {
    let answer = plan.handle_child_pushdown_result(FilterPushdownPhase::Post, filters, config)?;
    Ok(answer.updated_node.unwrap_or(plan))
}

fn give_to_scan(plan: Plan, filters: Vec<PhysicalExprRef>, config: &ConfigOptions) -> Result<Plan> {
    if let Some(scan) = source::<PinotScan>(&plan) {
        return Ok(DataSourceExec::from_data_source(scan.with_dynamic_filters(filters)));
    }
    if let Some(aggregate) = source::<PinotAggregate>(&plan) {
        return Ok(DataSourceExec::from_data_source(aggregate.with_dynamic_filters(filters)));
    }
    let mut parent_filters = Vec::new();
    for filter in filters {
        if !reads_floats(&filter, &plan.schema())? {
            parent_filters.push(ChildFilterPushdownResult { filter, child_results: Vec::new() });
        }
    }
    hand_over(plan, ChildPushdownResult { parent_filters, self_filters: Vec::new() }, config)
}

fn over_child(filter: &PhysicalExprRef, origins: &Origins) -> Result<Option<PhysicalExprRef>> {
    let origin = |index: usize| origins.get(index).cloned().flatten().unwrap_or_else(|| Arc::new(NoOp::new()));
    let moved = substitute(filter, origin)?;
    let is_whole = !moved.exists(|node| Ok(node.is::<NoOp>()))?;
    Ok(is_whole.then_some(moved))
}

fn column_of(plan: &Plan, index: usize) -> PhysicalExprRef {
    Arc::new(Column::new(plan.schema().field(index).name(), index))
}

/// Empty for a node that no filter may pass.
fn origins(plan: &Plan, child_at: usize) -> Origins {
    let child = plan.children()[child_at];
    let column = |index: usize| Some(column_of(child, index));
    let if_movable = |expr: &PhysicalExprRef| is_movable(expr).then(|| Arc::clone(expr));
    // Fewer rows below a limit would let others through it.
    if plan.fetch().is_some() {
        return Vec::new();
    }
    if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        return join_origins(join, if child_at == 0 { JoinSide::Left } else { JoinSide::Right });
    }
    if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        return projection.expr().iter().map(|output| if_movable(&output.expr)).collect();
    }
    if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
        if aggregate.group_expr().has_grouping_set() || aggregate.limit_options().is_some() {
            return Vec::new();
        }
        // The keys come first, and a filter on them removes whole groups.
        return aggregate.group_expr().expr().iter().map(|(key, _)| if_movable(key)).collect();
    }
    if let Some(projection) = plan.downcast_ref::<FilterExec>().and_then(|filter| filter.projection().as_ref()) {
        return projection.iter().copied().map(column).collect();
    }
    let keeps_columns = plan.is::<FilterExec>()
        || plan.is::<SortExec>()
        || plan.is::<UnionExec>()
        || plan.is::<RepartitionExec>()
        || plan.is::<CoalescePartitionsExec>()
        || plan.is::<CooperativeExec>();
    if keeps_columns { (0..child.schema().fields().len()).map(column).collect() } else { Vec::new() }
}

fn join_origins(join: &HashJoinExec, side: JoinSide) -> Origins {
    use JoinType::{Inner, Left, LeftAnti, LeftMark, LeftSemi, Right, RightAnti, RightMark, RightSemi};
    // On any other side, a row that is dropped would turn into nulls or change a mark.
    let child = match (join.join_type(), side) {
        (Inner | Left | LeftSemi | RightSemi | LeftAnti | LeftMark, JoinSide::Left) => join.left(),
        (Inner | Right | LeftSemi | RightSemi | RightAnti | RightMark, JoinSide::Right) => join.right(),
        _ => return Vec::new(),
    };
    let is_semi = matches!(join.join_type(), LeftSemi | RightSemi);
    let (_, columns) = build_join_schema(&join.left().schema(), &join.right().schema(), join.join_type());
    let origin = |at: usize| match &columns[at] {
        column if column.side == side => Some(column_of(child, column.index)),
        column if is_semi => equal_key(join, column.index, side),
        _ => None,
    };
    match &join.projection {
        Some(projection) => projection.iter().copied().map(origin).collect(),
        None => (0..columns.len()).map(origin).collect(),
    }
}

/// The key of `side` that equals a column of the other side.
fn equal_key(join: &HashJoinExec, other_column: usize, side: JoinSide) -> Option<PhysicalExprRef> {
    join.on().iter().find_map(|(left, right)| {
        let (own, other) = if side == JoinSide::Left { (left, right) } else { (right, left) };
        (as_column(other) == Some(other_column) && is_movable(own)).then(|| Arc::clone(own))
    })
}
