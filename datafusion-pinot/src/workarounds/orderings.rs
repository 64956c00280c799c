//! DataFusion leaves out a sort, or cuts one short, by what it believes of the rows below. This hides what is not true
//! from the rules that decide it.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Projection, SetMonotonicity, Window, ident};
use datafusion::optimizer::OptimizerConfig;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{AcrossPartitions, PhysicalExprRef};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateInputMode, PhysicalGroupBy};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::udaf::AggregateFunctionExpr;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};

use super::opaque::{physical_barrier, unknown};
use super::operators::window_aggregates;
use super::rules::{Plan, replace_nodes};
use crate::expr::lineage::{new_column_name, outputs_of};
use crate::expr::{as_column, map_keeping_names};

/// More rows than any input has, with room to add an offset.
const ALL_ROWS: usize = usize::MAX / 4;

/// `plan`, with nothing known of the columns for which `is_hidden` holds.
fn hiding(plan: Plan, is_hidden: impl Fn(usize) -> bool) -> Result<Plan> {
    let schema = plan.schema();
    let mut outputs = Vec::new();
    for (at, field) in schema.fields().iter().enumerate() {
        let column: PhysicalExprRef = Arc::new(Column::new(field.name(), at));
        outputs
            .push((if is_hidden(at) { physical_barrier(column, at, &schema)? } else { column }, field.name().clone()));
    }
    Ok(Arc::new(ProjectionExec::try_new(outputs, plan)?))
}

pub(super) fn hide_false_properties(node: &Plan) -> Result<Option<Plan>> {
    if let Some(aggregate) = node.downcast_ref::<AggregateExec>()
        && aggregate.group_expr().has_grouping_set()
        && aggregate.mode().input_mode() == AggregateInputMode::Raw
    {
        return with_hidden_keys(aggregate).map(Some);
    }
    // A running `min`, `max` or `count` is taken to be in order, but its nulls and sliding frames are misjudged.
    let is_monotonic =
        |aggregate: &AggregateFunctionExpr| aggregate.set_monotonicity() != SetMonotonicity::NotMonotonic;
    let are_monotonic: Vec<bool> =
        window_aggregates(node).map(|aggregate| aggregate.is_some_and(is_monotonic)).collect();
    if are_monotonic.contains(&true) {
        let first = node.schema().fields().len() - are_monotonic.len();
        return hiding(Arc::clone(node), |at| at >= first && are_monotonic[at - first]).map(Some);
    }
    // If its input turns out to be in order, a sort hands its limit on to the sorts below that input, which cannot do with
    // so few rows (apache/datafusion#24927). A projection stops that.
    if let Some(sort) = node.downcast_ref::<SortExec>().filter(|sort| sort.fetch().is_some())
        && needs_more_rows(sort.input())
    {
        let input = hiding(Arc::clone(sort.input()), |_| false)?;
        return replace_children_if_necessary(Arc::clone(node), vec![input]).map(Some);
    }
    Ok(None)
}

/// Whether its first rows can depend on more rows of its input.
fn needs_more_rows(node: &Plan) -> bool {
    node.is::<FilterExec>()
        || node.is::<AggregateExec>()
        || node.is::<UnnestExec>()
        || is_window(node)
        || join_type(node).is_some()
}

fn join_type(node: &Plan) -> Option<JoinType> {
    let hash = node.downcast_ref().map(|join: &HashJoinExec| *join.join_type());
    let nested = || node.downcast_ref().map(|join: &NestedLoopJoinExec| *join.join_type());
    hash.or_else(nested).or_else(|| node.downcast_ref().map(SortMergeJoinExec::join_type))
}

/// A key that some grouping sets leave null is still taken to be as constant, sorted or equal to another as it came in
/// (apache/datafusion#24421).
fn with_hidden_keys(aggregate: &AggregateExec) -> Result<Plan> {
    let (keys, input) = (aggregate.group_expr(), aggregate.input());
    let hide = |(at, (key, name)): (usize, &(PhysicalExprRef, String))| {
        Ok((physical_barrier(Arc::clone(key), at, &input.schema())?, name.clone()))
    };
    let hidden = keys.expr().iter().enumerate().map(hide).collect::<Result<_>>()?;
    Ok(Arc::new(AggregateExec::try_new(
        *aggregate.mode(),
        PhysicalGroupBy::new(hidden, keys.null_expr().to_vec(), keys.groups().to_vec(), true),
        aggregate.aggr_expr().to_vec(),
        aggregate.filter_expr().to_vec(),
        Arc::clone(input),
        aggregate.input_schema(),
    )?))
}

/// This must run just before sorts are placed. A join forgets the constants of its right side, so they come to light only
/// when an earlier rule swaps the sides. And the sides' orders count only once they are in place.
pub(super) fn hide_in_joins_and_unions(plan: Plan) -> Result<Plan> {
    let plan = replace_nodes(plan, hide_padded_constants)?;
    let plan = replace_nodes(plan, hide_second_order)?;
    replace_nodes(plan, hide_differing_constants)
}

/// A sort leaves out a key that has one value in each input of a union. But its partitions share the bound of its first
/// rows, which then drops rows by the other keys alone. No report of this is known upstream.
fn hide_differing_constants(node: &Plan) -> Result<Option<Plan>> {
    if !node.is::<UnionExec>() {
        return Ok(None);
    }
    let mut constants = node.equivalence_properties().constants();
    constants.retain(|constant| !matches!(constant.across_partitions, AcrossPartitions::Uniform(Some(_))));
    let columns: Vec<usize> = constants.iter().filter_map(|constant| as_column(&constant.expr)).collect();
    if columns.is_empty() { Ok(None) } else { hiding(Arc::clone(node), |at| columns.contains(&at)).map(Some) }
}

/// A join is taken to be in the order of the side that it streams, and then in that of the other side. But the second
/// order starts again for each streamed row, and those can tie (apache/datafusion#25052).
fn hide_second_order(node: &Plan) -> Result<Option<Plan>> {
    if let Some(join) = node.downcast_ref::<HashJoinExec>()
        && matches!(join.join_type(), JoinType::Inner | JoinType::Right)
        && join.left().exists(|below| Ok(may_give_an_order(below)))?
    {
        let children = vec![hiding(Arc::clone(join.left()), |_| true)?, Arc::clone(join.right())];
        return replace_children_if_necessary(Arc::clone(node), children).map(Some);
    }
    // This one needs the order of both sides, so it is hidden above.
    let Some(join) = node.downcast_ref::<SortMergeJoinExec>() else { return Ok(None) };
    let width = join.left().schema().fields().len();
    let is_right_key = |at: usize| join.on().iter().any(|(_, key)| as_column(key) == Some(at - width));
    let hidden = match join.join_type() {
        JoinType::Inner => hiding(Arc::clone(node), |at| at >= width && !is_right_key(at))?,
        JoinType::Left => hiding(Arc::clone(node), |at| at >= width)?,
        JoinType::Right => hiding(Arc::clone(node), |at| at < width)?,
        _ => return Ok(None),
    };
    Ok(Some(hidden))
}

/// One that requires an order will be given a sort.
pub(super) fn may_give_an_order(node: &Plan) -> bool {
    node.output_ordering().is_some() || node.required_input_ordering().iter().any(Option::is_some)
}

/// A column that is constant, or equal to an expression, stays so for DataFusion after an outer join has padded it with
/// nulls (apache/datafusion#26459).
fn hide_padded_constants(join: &Plan) -> Result<Option<Plan>> {
    let is_padded = match join_type(join) {
        Some(JoinType::Left) => [false, true],
        Some(JoinType::Right) => [true, false],
        Some(JoinType::Full) => [true, true],
        _ => return Ok(None),
    };
    let mut children = Vec::new();
    for (child, is_padded) in join.children().into_iter().zip(is_padded) {
        let mut columns = Vec::new();
        for class in child.equivalence_properties().eq_group().iter().filter(|_| is_padded) {
            let is_constant = |expr| child.equivalence_properties().is_expr_constant(expr).is_some();
            if class.iter().any(|expr| is_constant(expr) || !expr.is::<Column>()) {
                columns.extend(class.iter().flat_map(collect_columns).map(|column| column.index()));
            }
        }
        let child = Arc::clone(child);
        children.push(if columns.is_empty() { child } else { hiding(child, |at| columns.contains(&at))? });
    }
    replace_children_if_necessary(Arc::clone(join), children).map(Some)
}

pub(super) fn is_window(node: &Plan) -> bool {
    node.is::<WindowAggExec>() || node.is::<BoundedWindowAggExec>()
}

fn needs_an_order(node: &Plan) -> bool {
    node.is::<SortExec>() || node.is::<AggregateExec>() || is_window(node) || node.children().len() > 1
}

/// Whether `plan` sorts all of its rows, and then only computes columns.
fn is_whole_sort(plan: &Plan) -> bool {
    match plan.downcast_ref::<ProjectionExec>() {
        Some(projection) => is_whole_sort(projection.input()),
        None => (plan.is::<SortExec>() || plan.is::<SortPreservingMergeExec>()) && plan.fetch().is_none(),
    }
}

/// If `node` is a limit with projections between it and its sort, the same plan with the limit right above the sort.
///
/// Where a projection drops a sort's keys, DataFusion takes the sort for needless, though a limit counts rows in it. No
/// report of this is known upstream.
pub fn limit_below_projections(node: &Plan) -> Result<Option<Plan>> {
    let Some(input) = node.downcast_ref().map(GlobalLimitExec::input) else { return Ok(None) };
    let Some(projection) = input.downcast_ref::<ProjectionExec>().filter(|_| is_whole_sort(input)) else {
        return Ok(None);
    };
    let limit = replace_children_if_necessary(Arc::clone(node), vec![Arc::clone(projection.input())])?;
    let limit = limit_below_projections(&limit)?.unwrap_or(limit);
    replace_children_if_necessary(Arc::clone(input), vec![limit]).map(Some)
}

/// A sort that keeps only its top rows cannot spill, so it does not keep the limit that [`shield_offsets`] made up.
pub(super) fn without_made_up_limit(sort: &SortExec) -> Option<Plan> {
    sort.fetch().filter(|&rows| rows >= ALL_ROWS).map(|_| Arc::new(sort.with_fetch(None)) as Plan)
}

/// A sort that is pushed below an `OFFSET` keeps too few rows (apache/datafusion#24958), and the sort that an `OFFSET`
/// counts in is dropped unless it has a `LIMIT` too (#26763). This runs on the root.
pub(super) fn shield_offsets(plan: &Plan, is_reordered: bool) -> Result<Plan> {
    let children = plan.children().into_iter().map(|child| shield_offsets(child, is_reordered || needs_an_order(plan)));
    let plan = replace_children_if_necessary(Arc::clone(plan), children.collect::<Result<_>>()?)?;
    match plan.downcast_ref::<GlobalLimitExec>() {
        Some(limit) if is_reordered && limit.skip() > 0 => {
            let fetch = limit.fetch().unwrap_or(ALL_ROWS);
            hiding(Arc::new(GlobalLimitExec::new(Arc::clone(limit.input()), limit.skip(), Some(fetch))), |_| true)
        }
        _ => Ok(plan),
    }
}

/// For `push_down_limit`. A sort that keeps only its first rows compares the nulls inside a list in the wrong order
/// (apache/datafusion#25999).
pub(super) fn limits_sort_of_lists(plan: &LogicalPlan, _: &dyn OptimizerConfig) -> bool {
    let LogicalPlan::Limit(limit) = plan else { return false };
    let LogicalPlan::Sort(sort) = &*limit.input else { return false };
    sort.expr.iter().any(|key| key.expr.get_type(sort.input.schema()).is_ok_and(|data_type| data_type.is_nested()))
}

/// The same for the physical rule.
pub(super) fn sorts_lists(node: &Plan) -> bool {
    let Some(sort) = node.downcast_ref::<SortExec>() else { return false };
    sort.expr().iter().any(|key| key.expr.data_type(&node.schema()).is_ok_and(|data_type| data_type.is_nested()))
}

/// Computes the keys of a sort below it. DataFusion cannot tell that its own sort gives the order of some expressions,
/// such as two comparisons of a function under `AND`, and then refuses the plan.
pub(crate) fn sort_by_columns(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let mut sort = match plan {
        LogicalPlan::Sort(sort) if sort.expr.iter().any(|key| key.expr.try_as_col().is_none()) => sort,
        other => return Ok(Transformed::no(other)),
    };
    let columns = outputs_of(&sort.input);
    let mut with_keys = columns.clone();
    for key in sort.expr.iter_mut().filter(|key| key.expr.try_as_col().is_none()) {
        let name = new_column_name();
        let computed = std::mem::replace(&mut key.expr, ident(&name));
        with_keys.push(computed.unalias().alias(name));
    }
    sort.input = Arc::new(LogicalPlan::Projection(Projection::try_new(with_keys, sort.input)?));
    let sorted = Projection::try_new(columns, Arc::new(LogicalPlan::Sort(sort)))?;
    Ok(Transformed::yes(LogicalPlan::Projection(sorted)))
}

/// The same for the keys of windows.
pub(super) fn windows_by_columns(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if !matches!(plan, LogicalPlan::Window(_)) {
        return Ok(Transformed::no(plan));
    }
    let columns = outputs_of(&plan);
    let mut keys: Vec<(Expr, String)> = Vec::new();
    let mut name_key = |key: &mut Expr| {
        let at = keys.iter().position(|(known, _)| known == key).unwrap_or(keys.len());
        if at == keys.len() {
            keys.push((key.clone(), new_column_name()));
        }
        *key = ident(&keys[at].1);
    };
    let renamed = map_keeping_names(plan, |function, _| {
        function.transform_up(|mut part| {
            if let Expr::WindowFunction(call) = &mut part {
                let order = call.params.order_by.iter_mut().map(|key| &mut key.expr);
                let all = call.params.partition_by.iter_mut().chain(order);
                all.filter(|key| key.try_as_col().is_none()).for_each(&mut name_key);
            }
            Ok(Transformed::yes(part))
        })
    })?;
    let LogicalPlan::Window(window) = renamed.data else { return Ok(renamed) };
    let mut with_keys = outputs_of(&window.input);
    with_keys.extend(keys.into_iter().map(|(key, name)| key.unalias().alias(name)));
    let input = LogicalPlan::Projection(Projection::try_new(with_keys, window.input)?);
    let window = LogicalPlan::Window(Window::try_new(window.window_expr, Arc::new(input))?);
    Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(columns, Arc::new(window))?)))
}

/// Hides all that is known of the rows that a sort, a window or an aggregate is given. DataFusion leaves out a key that
/// is constant or equals another, can lose that fact in a union or a join, and then refuses the plan.
pub(super) fn with_unknown_input(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if !matches!(plan, LogicalPlan::Sort(_) | LogicalPlan::Window(_) | LogicalPlan::Aggregate(_)) {
        return Ok(Transformed::no(plan));
    }
    plan.map_children(|input| {
        let columns = input.schema().columns().into_iter();
        let hidden = columns.map(|column| unknown(column.clone().into()).alias_qualified(column.relation, column.name));
        Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(hidden.collect(), Arc::new(input))?)))
    })
}
