//! Keeps a plan's meaning through its encoding and the scheduler's replanning, or refuses it.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinType, Result, exec_err, plan_err};
use datafusion::physical_expr::window::{StandardWindowExpr, WindowExpr};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode};
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::memory::LazyMemoryExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion::prelude::SessionConfig;
use datafusion_pinot::distributed::limit_below_projections;

use crate::leaves::sliceable;

type Plan = Arc<dyn ExecutionPlan>;

pub(crate) const REFUSAL: &str = "this query cannot be sent to Ballista, so run it on one machine";

/// More rows than any input has.
const UNREACHABLE_ROWS: usize = usize::MAX / 8;

/// Ballista never forgets where a last stage put its results, so after losing an executor it could name some twice.
/// With one partition there is one result.
pub(crate) fn in_one_partition(plan: Plan) -> Plan {
    if plan.output_partitioning().partition_count() == 1 { plan } else { Arc::new(CoalescePartitionsExec::new(plan)) }
}

/// The scheduler removes a merge that nothing above requires, and a limit requires one.
fn pinned(plan: Plan, fetch: Option<usize>) -> Plan {
    Arc::new(GlobalLimitExec::new(in_one_partition(plan), 0, fetch))
}

/// The settings to send with a plan. The scheduler knows fewer statistics than the client, and would spread a small join or
/// window over more partitions, inside its stage. With a target of one, it leaves the partitions as they are.
pub(crate) fn with_fixed_partitions(config: &SessionConfig) -> SessionConfig {
    config.clone().with_target_partitions(1).with_repartition_file_scans(false)
}

/// Rows cross partitions only between stages. Inside one, each task would repeat all of them, or see only some.
pub(crate) fn check_stage(stage: &Plan) -> Result<()> {
    if stage.exists(|node| Ok(node.is::<RepartitionExec>()))? {
        return exec_err!("{REFUSAL}: the scheduler repartitioned rows inside a stage");
    }
    Ok(())
}

/// DataFusion's encoding drops these settings, and only the debug form shows them.
fn check_window(function: &Arc<dyn WindowExpr>) -> Result<()> {
    let lost: &[_] = match function.as_any().is::<StandardWindowExpr>() {
        true => &[("ignore_nulls: true", "IGNORE NULLS"), ("is_reversed: true", "windows of opposite orders")],
        false => &[("filter: Some(", "FILTER in a window")],
    };
    let text = format!("{function:?}");
    lost.iter().find(|(sign, _)| text.contains(sign)).map_or(Ok(()), |(_, what)| plan_err!("{REFUSAL}: it has {what}"))
}

/// Whether `node` is a join with no keys that one task must run, in a stage of its own if it is under a union.
fn needs_whole_right_side(node: &Plan, right: &Plan) -> bool {
    use JoinType::{Full, Left, LeftAnti, LeftMark, LeftSemi};
    let loop_type = node.downcast_ref().map(NestedLoopJoinExec::join_type);
    // Each task would judge the left rows by its own share of the right ones.
    let judges_left_rows = matches!(loop_type, Some(Left | Full | LeftSemi | LeftAnti | LeftMark));
    // Once the stages are cut, the scheduler may swap these sides, and each task of a union would then run the join.
    let may_be_swapped = right.output_partitioning().partition_count() == 1;
    judges_left_rows || may_be_swapped && (loop_type.is_some() || node.is::<CrossJoinExec>())
}

/// What takes the place of `node`, if anything must.
fn mend(node: &Plan) -> Result<Option<Plan>> {
    let windows = node.downcast_ref().map(WindowAggExec::window_expr);
    let windows = windows.or(node.downcast_ref().map(BoundedWindowAggExec::window_expr));
    windows.into_iter().flatten().try_for_each(check_window)?;
    if let Some(join) = node.downcast_ref::<HashJoinExec>()
        && *join.partition_mode() == PartitionMode::CollectLeft
        && !join.null_aware
    {
        // The scheduler may shuffle both sides after all, under operators that count on their order and partitions.
        return plan_err!("{REFUSAL}: its settings keep a join from being partitioned");
    }
    if node.is::<LazyMemoryExec>() && node.schema().fields().is_empty() {
        // The encoding would bring that column back.
        return plan_err!("{REFUSAL}: it does not use the column of a series");
    }
    let with_children = |children| replace_children_if_necessary(Arc::clone(node), children).map(Some);
    if let [left, right] = node.children()[..]
        && needs_whole_right_side(node, right)
    {
        return with_children(vec![Arc::clone(left), pinned(Arc::clone(right), None)]);
    }
    // The shuffle that takes its place declares no order.
    if let Some(order) = node.output_ordering().filter(|_| node.is::<RepartitionExec>()) {
        return Ok(Some(Arc::new(SortExec::new(order.clone(), Arc::clone(node)).with_preserve_partitioning(true))));
    }
    // A merge loses its limit when a broadcast takes its place, or when the scheduler finds that nothing needs its order.
    let is_merge = node.is::<CoalescePartitionsExec>() || node.is::<SortPreservingMergeExec>();
    if is_merge && node.fetch().is_some() {
        return Ok(Some(pinned(Arc::clone(node), node.fetch())));
    }
    // An offset requires no order, so the scheduler can put a plain merge in the place of this one.
    if let Some(input) = node.downcast_ref().map(GlobalLimitExec::input)
        && let Some(merge) = input.downcast_ref::<SortPreservingMergeExec>().filter(|merge| merge.fetch().is_none())
    {
        return with_children(vec![Arc::new(SortExec::new(merge.expr().clone(), Arc::clone(input)))]);
    }
    Ok(None)
}

/// DataFusion's encoding cuts limits and offsets to 32 bits. A limit that stands for "all rows" can be left out instead.
fn mend_limit(node: &Plan) -> Result<Option<Plan>> {
    let global = node.downcast_ref::<GlobalLimitExec>();
    let is_unreachable = node.fetch().is_some_and(|fetch| fetch > UNREACHABLE_ROWS);
    let mut kept = node.fetch().filter(|_| !is_unreachable).into_iter().chain(global.map(GlobalLimitExec::skip));
    if kept.any(|rows| u32::try_from(rows).is_err()) {
        return plan_err!("{REFUSAL}: its LIMIT and OFFSET come to more than {} rows", u32::MAX);
    }
    Ok(match (global, node.downcast_ref::<LocalLimitExec>()) {
        _ if !is_unreachable => None,
        (Some(limit), _) => Some(Arc::new(GlobalLimitExec::new(Arc::clone(limit.input()), limit.skip(), None))),
        (_, Some(limit)) => Some(Arc::clone(limit.input())),
        (None, None) => node.with_fetch(None),
    })
}

pub(crate) fn portable(mut plan: Plan) -> Result<Plan> {
    for step in [mend_limit, limit_below_projections, mend] {
        plan = plan.transform_up(|node| Ok(step(&node)?.map_or(Transformed::no(node), Transformed::yes))).data()?;
    }
    sliceable(plan).map(in_one_partition)
}
