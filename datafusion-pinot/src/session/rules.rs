//! The optimizer rules: what a table provider cannot do, since it never sees the operators above it.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::datasource::source::{DataSource, DataSourceExec};
use datafusion::datasource::source_as_provider;
use datafusion::functions_aggregate::count::Count;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;

use crate::PinotTable;
use crate::aggregate::PinotAggregate;
use crate::scan::PinotScan;

pub(super) const PUSHDOWN_NAME: &str = "pinot_pushdown";

/// Moves aggregates, and the limits of sorts, into Pinot scans. It runs before exchanges are added to the plan.
#[derive(Debug)]
pub(super) struct PinotPushdown;

fn source<T: DataSource>(plan: &Arc<dyn ExecutionPlan>) -> Option<&T> {
    plan.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()
}

/// A scan with the same output as `plan`, if that is only projections of one.
fn as_scan(plan: &Arc<dyn ExecutionPlan>) -> Result<Option<PinotScan>> {
    let Some(projection) = plan.downcast_ref::<ProjectionExec>() else {
        return Ok(source::<PinotScan>(plan).filter(|scan| scan.is_whole()).cloned());
    };
    as_scan(projection.input())?.map_or(Ok(None), |scan| scan.projected(projection.projection_expr()))
}

fn with_aggregate(last: &AggregateExec) -> Result<Option<Arc<dyn ExecutionPlan>>> {
    let partial = match (last.mode(), last.input().downcast_ref::<AggregateExec>()) {
        (AggregateMode::Final | AggregateMode::FinalPartitioned, Some(partial))
            if *partial.mode() == AggregateMode::Partial =>
        {
            partial
        }
        _ => return Ok(None),
    };
    let Some(scan) = as_scan(partial.input())? else { return Ok(None) };
    Ok(PinotAggregate::new(last, partial, scan)?.map(|aggregate| DataSourceExec::from_data_source(aggregate) as _))
}

/// `plan`, free to drop the rows that cannot be among the first `limit` of an order that starts with `order`.
fn with_top(
    plan: &Arc<dyn ExecutionPlan>,
    order: &PhysicalSortExpr,
    limit: usize,
    threads: usize,
) -> Result<Option<Arc<dyn ExecutionPlan>>> {
    if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        let order = PhysicalSortExpr::new(projection.projection_expr().unproject_expr(&order.expr)?, order.options);
        let input = with_top(projection.input(), &order, limit, threads)?;
        return input.map(|input| replace_children_if_necessary(Arc::clone(plan), vec![input])).transpose();
    }
    if let Some(aggregate) = source::<PinotAggregate>(plan) {
        return Ok(aggregate.with_top(order, limit).map(|aggregate| DataSourceExec::from_data_source(aggregate) as _));
    }
    let scan = source::<PinotScan>(plan).and_then(|scan| scan.with_top(order, Some(limit), threads));
    Ok(scan.map(|scan| DataSourceExec::from_data_source(scan) as _))
}

impl PhysicalOptimizerRule for PinotPushdown {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, config: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        plan.transform_up(|plan| {
            let mut rewritten = None;
            if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
                rewritten = with_aggregate(aggregate)?;
            } else if let Some(sort) = plan.downcast_ref::<SortExec>()
                && let Some(limit) = sort.fetch()
                && let Some(input) =
                    with_top(sort.input(), sort.expr().first(), limit, config.execution.target_partitions)?
            {
                rewritten = Some(replace_children_if_necessary(Arc::clone(&plan), vec![input])?);
            }
            Ok(rewritten.map_or(Transformed::no(plan), Transformed::yes))
        })
        .data()
    }

    fn name(&self) -> &str {
        PUSHDOWN_NAME
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Lets a query be cancelled inside a join. DataFusion yields only where it reads input, and a join can make millions
/// of batches from one.
#[derive(Debug)]
pub(super) struct YieldInJoins;

impl PhysicalOptimizerRule for YieldInJoins {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        plan.transform_up(|plan| match plan.name().ends_with("JoinExec") {
            true => Ok(Transformed::yes(Arc::new(CooperativeExec::new(plan)) as _)),
            false => Ok(Transformed::no(plan)),
        })
        .data()
    }

    fn name(&self) -> &str {
        "yield_in_joins"
    }

    fn schema_check(&self) -> bool {
        false
    }
}

/// Keeps DataFusion from splitting a `COUNT(DISTINCT …)` of a Pinot table into two aggregates, of which only the
/// first could run on ids.
#[derive(Debug)]
pub(super) struct KeepDistinctCounts(pub(super) Arc<dyn OptimizerRule + Send + Sync>);

fn reads_pinot(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::TableScan(scan) => source_as_provider(&scan.source).is_ok_and(|table| table.is::<PinotTable>()),
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => plan.inputs().into_iter().all(reads_pinot),
        _ => false,
    }
}

impl OptimizerRule for KeepDistinctCounts {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let is_kept = |expr: &Expr| match expr {
            Expr::AggregateFunction(call) => !call.params.distinct || call.func.inner().is::<Count>(),
            _ => true,
        };
        match &plan {
            LogicalPlan::Aggregate(aggregate)
                if reads_pinot(&aggregate.input) && aggregate.aggr_expr.iter().all(is_kept) =>
            {
                Ok(Transformed::no(plan))
            }
            _ => self.0.rewrite(plan, config),
        }
    }
}
