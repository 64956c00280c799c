//! The plan node that stands in for a scan and both phases of the aggregate above it.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{ColumnStatistics, DataFusionError, Result, Statistics, internal_datafusion_err};
use datafusion::datasource::source::{DataSource, DataSourceExec};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExprRef, PhysicalSortExpr};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::SchedulingType;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricBuilder};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayFormatType, ExecutionPlan, Partitioning};
use futures::{StreamExt, TryStreamExt, stream};

use super::job::{Job, expected_groups};
use super::output;
use super::plan::AggregatePlan;
use crate::expr::as_column;
use crate::scan::{Piece, PinotScan, TopRows, write_list};
use crate::threads::run_tasks;

#[derive(Debug, Clone)]
pub(crate) struct PinotAggregate {
    plan: Arc<AggregatePlan>,
    scan: PinotScan,
    /// DataFusion's own first phase, and the schema of the last.
    partial: Arc<AggregateExec>,
    schema: datafusion::arrow::datatypes::SchemaRef,
    top: Option<TopRows>,
    /// `None` for the session's number.
    threads: Option<usize>,
}

impl PinotAggregate {
    /// `scan` gives the input of `partial`, which gives the input of `last`.
    /// If `last` is itself the first phase, the node stands for that alone.
    /// If a list is unnested on the way, `element` stands for its elements in the scan's output.
    pub(crate) fn new(
        last: &AggregateExec,
        partial: &AggregateExec,
        scan: PinotScan,
        element: Option<&PhysicalExprRef>,
    ) -> Result<Option<Self>> {
        let plan = AggregatePlan::new(partial, &scan, element, *last.mode() == AggregateMode::Partial)?;
        Ok(plan.map(|plan| Self {
            plan: Arc::new(plan),
            scan,
            partial: Arc::new(partial.clone()),
            schema: last.schema(),
            top: None,
            threads: None,
        }))
    }

    /// For a task, which has one of a cluster's cores.
    #[cfg(feature = "distributed")]
    pub(crate) fn on_one_thread(self) -> Self {
        Self { threads: Some(1), ..self }
    }

    /// Drops the groups that cannot be among the first `limit` of an order.
    pub(crate) fn with_top(&self, order: &PhysicalSortExpr, limit: usize) -> Option<Self> {
        Some(Self {
            top: Some(TopRows { column: as_column(&order.expr)?, options: order.options, limit: Some(limit) }),
            ..self.clone()
        })
    }

    /// The same groups under the names of `projection`, if that is all that it changes.
    pub(crate) fn renamed(&self, projection: &ProjectionExec) -> Option<Self> {
        let columns = projection.expr().iter().map(|output| as_column(&output.expr));
        let keeps_columns = columns.eq((0..self.schema.fields().len()).map(Some));
        keeps_columns.then(|| Self { schema: projection.schema(), ..self.clone() })
    }

    /// A dynamic filter on the keys removes whole groups, so it can run before they are formed.
    pub(crate) fn with_dynamic_filters(&self, filters: Vec<PhysicalExprRef>) -> Self {
        // A sort's own filter says nothing until the sort has seen the groups.
        if self.top.is_some() || self.plan.keys.is_empty() {
            return self.clone();
        }
        let keys = self.plan.keys.iter().map(|key| key.elements_of.is_none().then(|| Arc::clone(&key.value.expr)));
        let columns = keys.chain(self.plan.outputs.iter().map(|_| None)).collect();
        Self { scan: self.scan.with_hints(filters, columns), ..self.clone() }
    }

    async fn run(self, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let metrics = BaselineMetrics::new(&self.scan.metrics.set, 0);
        let started = std::time::Instant::now();
        let (batches, memory) = match self.aggregate(&context).await {
            // Nothing has been emitted yet, so DataFusion's aggregate, which can spill, starts afresh.
            Err(error) if matches!(error.find_root(), DataFusionError::ResourcesExhausted(_)) => {
                return self.hand_back(context);
            }
            result => result?,
        };
        metrics.elapsed_compute().add_elapsed(started);
        let batches = stream::iter(batches).map(move |batch| {
            memory.shrink(batch.get_array_memory_size().min(memory.size()));
            metrics.record_output(batch.num_rows());
            Ok(batch)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema, batches)))
    }

    fn hand_back(&self, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        MetricBuilder::new(&self.scan.metrics.set).global_counter("handed_back").add(1);
        let input =
            Arc::new(CoalescePartitionsExec::new(match self.plan.keys.iter().any(|key| key.elements_of.is_some()) {
                true => Arc::clone(self.partial.input()),
                false => DataSourceExec::from_data_source(self.scan.for_few_threads()),
            }));
        let (keys, functions, filters) =
            (self.partial.group_expr().clone(), self.partial.aggr_expr().to_vec(), self.partial.filter_expr().to_vec());
        let mode = if self.plan.gives_states { AggregateMode::Partial } else { AggregateMode::Single };
        let aggregate = AggregateExec::try_new(mode, keys, functions, filters, input, self.partial.input_schema())?;
        let schema = Arc::clone(&self.schema);
        let with_own_names =
            move |batch: Result<RecordBatch>| Ok(RecordBatch::try_new(Arc::clone(&schema), batch?.columns().to_vec())?);
        let batches = aggregate.execute(0, context)?.map(with_own_names);
        Ok(Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), batches)))
    }

    async fn aggregate(&self, context: &TaskContext) -> Result<(Vec<RecordBatch>, Arc<MemoryReservation>)> {
        let threads = self.threads.unwrap_or_else(|| context.session_config().target_partitions());
        let memory = MemoryConsumer::new("PinotAggregate").register(context.memory_pool());
        let job = Arc::new(Job::new(&self.plan, &self.scan, threads, memory)?);
        let workers = threads.min(job.useful_workers());
        run_tasks(workers, || Arc::clone(&job).work()).await?;
        let job = Arc::into_inner(job).ok_or_else(|| internal_datafusion_err!("a worker outlived its aggregate"))?;
        output::finish(job, &self.schema, self.top, workers).await
    }
}

impl DataSource for PinotAggregate {
    fn open(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let batches = stream::once(self.clone().run(context)).try_flatten().boxed();
        Ok(datafusion::physical_plan::coop::make_cooperative(Box::pin(RecordBatchStreamAdapter::new(
            Arc::clone(&self.schema),
            batches,
        ))))
    }

    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("pinot aggregate ")?;
        self.scan.describe(f)?;
        write_list(f, "keys", self.plan.keys.iter().map(|key| &key.value.expr))?;
        write_list(f, "aggregates", self.partial.aggr_expr().iter().map(|function| function.name()))?;
        write_list(f, "top", self.top.iter().map(|top| top.describe(&self.schema)))
    }

    fn output_partitioning(&self) -> Partitioning {
        Partitioning::UnknownPartitioning(1)
    }

    fn eq_properties(&self) -> EquivalenceProperties {
        EquivalenceProperties::new(Arc::clone(&self.schema))
    }

    fn scheduling_type(&self) -> SchedulingType {
        SchedulingType::Cooperative
    }

    fn partition_statistics(&self, _: Option<usize>) -> Result<Arc<Statistics>> {
        let groups =
            expected_groups(&self.plan.keys, self.scan.pieces().map(Piece::expected_rows).sum::<f64>() as usize);
        let rows = self.top.and_then(|top| top.limit).map_or(groups, |limit| limit.min(groups));
        let num_rows = if self.plan.keys.is_empty() { Precision::Exact(1) } else { Precision::Inexact(rows) };
        let column_statistics = vec![ColumnStatistics::new_unknown(); self.schema.fields().len()];
        Ok(Arc::new(Statistics { num_rows, total_byte_size: Precision::Absent, column_statistics }))
    }

    fn with_fetch(&self, _: Option<usize>) -> Option<Arc<dyn DataSource>> {
        None
    }

    fn fetch(&self) -> Option<usize> {
        None
    }

    fn metrics(&self) -> ExecutionPlanMetricsSet {
        self.scan.metrics.set.clone()
    }

    fn try_swapping_with_projection(&self, _: &ProjectionExprs) -> Result<Option<Arc<dyn DataSource>>> {
        Ok(None)
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.scan.apply_expressions(visit)
    }
}
