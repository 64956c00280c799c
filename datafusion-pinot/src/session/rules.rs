//! The optimizer rules: what a table provider cannot do, since it never sees the operators above it.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::datasource::source::{DataSource, DataSourceExec};
use datafusion::datasource::source_as_provider;
use datafusion::functions_aggregate::count::Count;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::OptimizerConfig;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_expr::{PhysicalExprRef, PhysicalSortExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::output_requirements::OutputRequirementExec;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::unnest::{ListUnnest, UnnestExec};

use crate::PinotTable;
use crate::aggregate::PinotAggregate;
use crate::expr::{as_column, unwrap_cast};
use crate::scan::{Piece, PinotScan};
use crate::workarounds::without_added_zero;

pub(crate) const PUSHDOWN_NAME: &str = "pinot_pushdown";

/// Moves aggregates, and the limits of sorts, into Pinot scans. It runs before exchanges are added to the plan.
#[derive(Debug)]
pub(crate) struct PinotPushdown {
    pub(crate) moves_aggregates: bool,
}

pub(crate) fn source<T: DataSource>(plan: &Arc<dyn ExecutionPlan>) -> Option<&T> {
    plan.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()
}

/// A scan with the same output as `plan`, if that is only projections of one, and at most one unnesting. What stands for
/// the elements of that goes in `element`.
pub(crate) fn as_scan(
    plan: &Arc<dyn ExecutionPlan>,
    element: &mut Option<PhysicalExprRef>,
) -> Result<Option<PinotScan>> {
    if let Some(unnest) = plan.downcast_ref::<UnnestExec>() {
        let scan = as_scan(unnest.input(), element)?.filter(|_| element.is_none());
        return Ok(scan.and_then(|scan| unnested(&scan, unnest, element)));
    }
    let Some(projection) = plan.downcast_ref::<ProjectionExec>() else {
        return Ok(source::<PinotScan>(plan).filter(|scan| scan.is_whole()).cloned());
    };
    as_scan(projection.input(), element)?.map_or(Ok(None), |scan| scan.projected(projection.projection_expr()))
}

/// `None` unless one column is unnested, and every segment holds its lists as dictionary ids.
fn unnested(scan: &PinotScan, unnest: &UnnestExec, element: &mut Option<PhysicalExprRef>) -> Option<PinotScan> {
    let ([ListUnnest { index_in_input_schema: at, depth: 1 }], []) =
        (unnest.list_column_indices(), unnest.struct_column_indices())
    else {
        return None;
    };
    let (field, snapshot) = (unnest.schema().field(*at).clone(), &scan.snapshot);
    let lists = scan.over_table(&(Arc::new(Column::new(field.name(), *at)) as _))?;
    let column = as_column(&lists)
        .filter(|&column| unnest.options().preserve_nulls() || snapshot.summary(column).has_no_nulls)?;
    let has_ids = |piece: &Piece| {
        snapshot.columns[column].stored_in(&piece.segment.segment).is_some_and(|stored| stored.is_dictionary_encoded)
    };
    // The cast never runs. It has the elements' type, and is known by its address.
    let cast = || Arc::new(CastExpr::new(lists, field.data_type().clone(), None));
    scan.pieces().all(has_ids).then(|| scan.with_output(*at, Arc::clone(element.insert(cast())), unnest.schema()))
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
    let mut element = None;
    let Some(scan) = as_scan(partial.input(), &mut element)? else { return Ok(None) };
    Ok(PinotAggregate::new(last, partial, scan, element.as_ref())?
        .map(|aggregate| DataSourceExec::from_data_source(aggregate) as _))
}

/// `plan`, free to drop the rows that cannot be among the first `limit` of an order that starts with `order`.
fn with_top(
    plan: &Arc<dyn ExecutionPlan>,
    order: &PhysicalSortExpr,
    limit: usize,
    threads: usize,
) -> Result<Option<Arc<dyn ExecutionPlan>>> {
    let order =
        &PhysicalSortExpr::new(Arc::clone(without_added_zero(&order.expr).unwrap_or(&order.expr)), order.options);
    if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        let key = projection.projection_expr().unproject_expr(&order.expr)?;
        // A distinct count becomes an INT. That keeps different values apart and in order, or fails.
        let is_exact = key.data_type(&projection.input().schema())?.is_integer()
            && unwrap_cast(&key).data_type(&projection.input().schema())?.is_integer()
            && source::<PinotAggregate>(projection.input()).is_some();
        let order = PhysicalSortExpr::new(Arc::clone(if is_exact { unwrap_cast(&key) } else { &key }), order.options);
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
            if let Some(aggregate) = plan.downcast_ref::<AggregateExec>().filter(|_| self.moves_aggregates) {
                rewritten = with_aggregate(aggregate)?;
            } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>()
                && let Some(aggregate) = source::<PinotAggregate>(projection.input())
            {
                // Each later rule would work out the projection's properties again, which a small query notices.
                rewritten = aggregate.renamed(projection).map(|renamed| DataSourceExec::from_data_source(renamed) as _);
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

/// Whether `plan` only sorts, limits or picks columns from the one partition of a Pinot aggregate, and so needs no exchange.
pub(super) fn is_one_stream(plan: &Arc<dyn ExecutionPlan>) -> bool {
    let picks_columns = |projection: &ProjectionExec| projection.expr().iter().all(|output| output.expr.is::<Column>());
    let passes_rows_on = plan.is::<SortExec>()
        || plan.is::<GlobalLimitExec>()
        || plan.is::<OutputRequirementExec>()
        || plan.downcast_ref().is_some_and(picks_columns);
    if passes_rows_on {
        plan.children().into_iter().all(is_one_stream)
    } else {
        source::<PinotAggregate>(plan).is_some()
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

fn reads_pinot(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::TableScan(scan) => source_as_provider(&scan.source).is_ok_and(|table| table.is::<PinotTable>()),
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Unnest(_) => {
            plan.inputs().into_iter().all(reads_pinot)
        }
        _ => false,
    }
}

/// For DataFusion's rule that splits a `COUNT(DISTINCT …)` into two aggregates, of which only the first could run on ids.
pub(super) fn counts_distinct_ids(plan: &LogicalPlan, _: &dyn OptimizerConfig) -> bool {
    let runs_on_ids = |expr: &Expr| match expr {
        Expr::AggregateFunction(call) => !call.params.distinct || call.func.inner().is::<Count>(),
        _ => true,
    };
    let LogicalPlan::Aggregate(aggregate) = plan else { return false };
    reads_pinot(&aggregate.input) && aggregate.aggr_expr.iter().all(runs_on_ids)
}

#[cfg(test)]
mod tests {
    use datafusion::physical_optimizer::ensure_requirements::EnsureRequirements;
    use datafusion::physical_plan::displayable;

    use super::*;
    use crate::{PinotCatalog, PinotSession, SessionSettings};

    #[tokio::test]
    async fn datafusion_would_add_no_exchange_to_one_stream() {
        let catalog = PinotCatalog::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../testdata")).unwrap();
        let session = PinotSession::standalone(&catalog, &SessionSettings::default()).unwrap();
        for (sql, expected) in [
            ("SELECT SUM(hits) FROM baseballStats WHERE runs > 5", true),
            ("SELECT teamID FROM baseballStats GROUP BY 1 ORDER BY SUM(hits), 1 LIMIT 3 OFFSET 2", true),
            ("SELECT teamID FROM baseballStats ORDER BY 1", false),
        ] {
            let plan = session.sql(sql).await.unwrap().create_physical_plan().await.unwrap();
            assert_eq!(is_one_stream(&plan), expected, "{sql}");
            if expected {
                let state = session.context().state();
                let ensured = EnsureRequirements::new().optimize(Arc::clone(&plan), state.config_options()).unwrap();
                let [before, after] = [plan, ensured].map(|plan| displayable(&*plan).indent(true).to_string());
                assert!(!after.contains("Repartition") && !after.contains("Merge"), "{before}\n{after}");
            }
        }
    }
}
