//! The plan node that stands in for a scan and both phases of the aggregate above it.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{concat_batches, take_record_batch};
use datafusion::common::runtime::JoinSet;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{ColumnStatistics, DataFusionError, Result, Statistics, internal_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::datasource::source::{DataSource, DataSourceExec};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExprRef, PhysicalSortExpr};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::SchedulingType;
use datafusion::physical_plan::filter_pushdown::FilterPushdownPropagation;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricBuilder};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayFormatType, ExecutionPlan, Partitioning};
use futures::{StreamExt, TryStreamExt, stream};

use super::job::{Job, expected_groups};
use super::plan::{AggregatePlan, Output};
use super::shared::split_group_id;
use crate::expr::as_column;
use crate::scan::{Piece, PinotScan, TopRows, write_list};

#[derive(Debug, Clone)]
pub(crate) struct PinotAggregate {
    plan: Arc<AggregatePlan>,
    scan: PinotScan,
    /// DataFusion's own first phase, and the schema of the last.
    partial: Arc<AggregateExec>,
    schema: datafusion::arrow::datatypes::SchemaRef,
    top: Option<TopRows>,
}

impl PinotAggregate {
    /// `scan` gives the input of `partial`, which gives the input of `last`.
    pub(crate) fn new(last: &AggregateExec, partial: &AggregateExec, scan: PinotScan) -> Result<Option<Self>> {
        let plan = AggregatePlan::new(partial, &scan)?;
        Ok(plan.map(|plan| Self { plan: Arc::new(plan), scan, partial: Arc::new(partial.clone()), schema: last.schema(), top: None }))
    }

    /// Drops the groups that cannot be among the first `limit` of an order.
    pub(crate) fn with_top(&self, order: &PhysicalSortExpr, limit: usize) -> Option<Self> {
        Some(Self { top: Some(TopRows { column: as_column(&order.expr)?, options: order.options, limit: Some(limit) }), ..self.clone() })
    }

    async fn run(self, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let metrics = BaselineMetrics::new(&self.scan.metrics.set, 0);
        let started = std::time::Instant::now();
        let batches = match self.aggregate(&context).await {
            // Nothing has been emitted yet, so DataFusion's aggregate, which can spill, starts afresh.
            Err(error) if matches!(error.find_root(), DataFusionError::ResourcesExhausted(_)) => return self.hand_back(context),
            result => result?,
        };
        metrics.elapsed_compute().add_elapsed(started);
        let batches = stream::iter(batches).inspect_ok(move |batch| metrics.record_output(batch.num_rows()));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema, batches)))
    }

    fn hand_back(&self, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        MetricBuilder::new(&self.scan.metrics.set).global_counter("handed_back").add(1);
        let input = Arc::new(CoalescePartitionsExec::new(DataSourceExec::from_data_source(self.scan.for_few_threads())));
        let (keys, functions, filters) = (self.partial.group_expr().clone(), self.partial.aggr_expr().to_vec(), self.partial.filter_expr().to_vec());
        AggregateExec::try_new(AggregateMode::Single, keys, functions, filters, input, self.partial.input_schema())?.execute(0, context)
    }

    async fn aggregate(&self, context: &TaskContext) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        let threads = context.session_config().target_partitions();
        let memory = MemoryConsumer::new("PinotAggregate").register(context.memory_pool());
        let job = Arc::new(Job::new(&self.plan, &self.scan, threads, memory)?);
        let mut helpers = JoinSet::new();
        if tokio::runtime::Handle::try_current().is_ok() {
            (1..threads.min(job.useful_workers())).for_each(|_| _ = helpers.spawn(Arc::clone(&job).work()));
        }
        if !helpers.is_empty() {
            // The task spawned last waits for this thread, where no other can take it, until this task yields.
            tokio::task::yield_now().await;
        }
        let mut result = Arc::clone(&job).work().await;
        while let Some(joined) = helpers.join_next().await {
            result = result.and(joined.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?);
        }
        result?;
        let job = Arc::into_inner(job).ok_or_else(|| internal_datafusion_err!("a worker outlived its aggregate"))?;
        self.finish(job)
    }

    /// One batch for each shard, whose memory is released as it is emitted.
    fn finish(&self, job: Job) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        if self.plan.keys.is_empty() {
            // With no keys there is one group even if there were no rows.
            job.groups.merge(&[], 1, None, None)?;
        }
        let shards: Vec<_> = job.groups.into_shards().collect();
        let mut distinct_counts: Vec<Vec<Vec<i64>>> = shards.iter().map(|shard| vec![vec![0; shard.keys.len()]; job.distincts.len()]).collect();
        let argument = usize::from(!self.plan.keys.is_empty());
        for (index, pairs) in job.distincts.into_iter().enumerate().flat_map(|(index, pairs)| pairs.into_shards().map(move |shard| (index, shard.keys))) {
            let nulls = pairs.nulls(argument);
            if argument == 0 {
                distinct_counts[0][index][0] += (pairs.len() - usize::from(nulls.contains(&true))) as i64;
                continue;
            }
            for (pair, &id) in pairs.words(0).iter().enumerate() {
                let (shard, group) = split_group_id(id);
                distinct_counts[shard][index][group] += i64::from(nulls.get(pair) != Some(&true));
            }
        }

        let (plan, schema, top) = (Arc::clone(&self.plan), Arc::clone(&self.schema), self.top);
        let shards = shards.into_iter().zip(distinct_counts).filter(|(shard, _)| shard.keys.len() > 0);
        let batches = shards.map(move |(mut shard, mut distinct_counts)| {
            shard.totals.grow(shard.keys.len());
            let mut columns = shard.keys.take()?;
            for (result, output) in shard.totals.finish(&plan.measures, &plan.outputs)?.into_iter().zip(&plan.outputs) {
                columns.extend(match *output {
                    Output::DistinctCount(index) => Some(Arc::new(Int64Array::from(std::mem::take(&mut distinct_counts[index]))) as ArrayRef),
                    _ => result,
                });
            }
            let batch = RecordBatch::try_new(Arc::clone(&schema), columns)?;
            Ok(match top.and_then(|top| top.leaders(batch.column(top.column))) {
                Some(leaders) => take_record_batch(&batch, &UInt32Array::from(leaders))?,
                None => batch,
            })
        });
        Ok(join_small(batches))
    }
}

/// Joins neighbouring batches while they are small, since each one costs the operators above a fixed amount.
fn join_small(batches: impl Iterator<Item = Result<RecordBatch>>) -> impl Iterator<Item = Result<RecordBatch>> {
    let mut batches = batches.fuse();
    std::iter::from_fn(move || {
        let (mut parts, mut rows) = (Vec::new(), 0);
        while rows < 1024 {
            match batches.next() {
                Some(Ok(batch)) => {
                    rows += batch.num_rows();
                    parts.push(batch);
                }
                Some(Err(error)) => return Some(Err(error)),
                None => break,
            }
        }
        Some(concat_batches(parts.first()?.schema_ref(), &parts).map_err(Into::into))
    })
}

impl DataSource for PinotAggregate {
    fn open(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let batches = stream::once(self.clone().run(context)).try_flatten().boxed();
        Ok(datafusion::physical_plan::coop::make_cooperative(Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), batches))))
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
        let groups = expected_groups(&self.plan.keys, self.scan.pieces().map(Piece::expected_rows).sum::<f64>() as usize);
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

    /// A dynamic filter on the keys removes whole groups, so it can run before they are formed.
    fn try_pushdown_filters(&self, filters: Vec<PhysicalExprRef>, _: &ConfigOptions) -> Result<FilterPushdownPropagation<Arc<dyn DataSource>>> {
        let keys = self.plan.keys.iter().map(|key| Some(Arc::clone(&key.value.expr)));
        let columns = keys.chain(self.plan.outputs.iter().map(|_| None)).collect();
        // A sort's own filter says nothing until the sort has seen the groups.
        let filters_are_early = self.top.is_none() && !self.plan.keys.is_empty();
        Ok(self.scan.with_hints(filters, columns, |scan| filters_are_early.then(|| Arc::new(Self { scan, ..self.clone() }) as _)))
    }

    fn apply_expressions(&self, visit: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>) -> Result<TreeNodeRecursion> {
        self.scan.apply_expressions(visit)
    }
}
