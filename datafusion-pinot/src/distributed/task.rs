//! The plan node that stands for a scan, or for an export, on other machines.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, Statistics, internal_err, plan_err};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExprRef};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use futures::{TryStreamExt, stream};

use super::{Worker, descriptors};
use crate::PinotError;
use crate::export::ExportTask;

/// What each task does with its segments. Every task is sent all of it, so it says nothing of any one segment.
#[derive(Debug, Clone)]
pub(crate) enum Work {
    Query {
        /// A scan, or an aggregate of one. Its own segments are not sent.
        fragment: Arc<dyn ExecutionPlan>,
        /// Estimates for all tasks together, by which the engine chooses its joins.
        rows: Option<u64>,
        bytes: Option<u64>,
    },
    Export(Arc<ExportTask>),
}

/// It passes no limit, filter or order to its input, where each would act on descriptors in place of rows.
#[derive(Debug)]
pub(crate) struct TaskExec {
    pub(super) work: Work,
    descriptors: Arc<dyn ExecutionPlan>,
    worker: Option<Worker>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl TaskExec {
    /// One partition for each batch of descriptors.
    pub(crate) fn plan(work: Work, tasks: Vec<RecordBatch>) -> Result<Arc<dyn ExecutionPlan>> {
        let partitions: Vec<_> = tasks.into_iter().map(|batch| vec![batch]).collect();
        let source = MemorySourceConfig::try_new(&partitions, Arc::clone(&descriptors::SCHEMA), None)?;
        Self::over(work, &[DataSourceExec::from_data_source(source.with_show_sizes(false))], None)
    }

    pub(super) fn over(
        work: Work,
        inputs: &[Arc<dyn ExecutionPlan>],
        worker: Option<Worker>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let descriptors = match inputs {
            [only] if only.schema() == *descriptors::SCHEMA => Arc::clone(only),
            _ => return internal_err!("the input of a task must be its descriptors"),
        };
        let equivalences = match &work {
            Work::Query { fragment, .. } => fragment.equivalence_properties().clone(),
            Work::Export(_) => EquivalenceProperties::new(ExportTask::schema()),
        };
        let partitioning = Partitioning::UnknownPartitioning(descriptors.output_partitioning().partition_count());
        let properties = PlanProperties::new(equivalences, partitioning, EmissionType::Both, Boundedness::Bounded);
        Ok(Arc::new(Self {
            work,
            descriptors,
            worker,
            properties: Arc::new(properties),
            metrics: ExecutionPlanMetricsSet::new(),
        }))
    }
}

impl DisplayAs for TaskExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: tasks={}", self.name(), self.properties.partitioning.partition_count())?;
        let Work::Query { fragment, .. } = &self.work else { return f.write_str(", export") };
        std::iter::successors(Some(fragment), |node| node.children().pop()).try_for_each(|node| {
            f.write_str(" | ")?;
            node.fmt_as(format, f)
        })
    }
}

impl ExecutionPlan for TaskExec {
    fn name(&self) -> &str {
        "PinotTaskExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.descriptors]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Self::over(self.work.clone(), &children, self.worker.clone())
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], asked: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let mut statistics = Statistics::new_unknown(&self.schema());
        if let (Work::Query { rows, bytes, .. }, None) = (&self.work, asked.partition()) {
            let estimate =
                |value: &Option<u64>| value.map_or(Precision::Absent, |value| Precision::Inexact(value as usize));
            (statistics.num_rows, statistics.total_byte_size) = (estimate(rows), estimate(bytes));
        }
        Ok(Arc::new(statistics))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let Some(worker) = self.worker.clone() else {
            return plan_err!("a task can run only where a codec with a worker has decoded it");
        };
        let (described, name) = (self.descriptors.execute(partition, Arc::clone(&context))?, worker.name().to_owned());
        let (work, metrics) = (self.work.clone(), self.metrics.clone());
        let start = async move { worker.run(work, described.try_collect().await?, metrics, context).await };
        // An engine may pass on nothing but an error's debug form.
        let as_text = move |error: DataFusionError| match PinotError::find_in(&error) {
            Some(own) => DataFusionError::Execution(format!("on {name}: {own}")),
            None => DataFusionError::Execution(format!("on {name}: {}", error.strip_backtrace())),
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(start).try_flatten().map_err(as_text))))
    }
}
