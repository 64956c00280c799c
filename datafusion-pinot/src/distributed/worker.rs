use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::memory::MemoryStream;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricType};

use super::{Work, descriptors};
use crate::PinotError;
use crate::aggregate::PinotAggregate;
use crate::discovery::Finder;
use crate::remote::StoreRegistry;
use crate::scan::PinotScan;
use crate::session::rules::{as_scan, source};
use crate::snapshot::TableSegment;
use crate::threads::unblock;

/// One machine's cache and credentials, with which it runs tasks. See
/// [`build_worker`](crate::PinotCatalogBuilder::build_worker).
#[derive(Debug, Clone)]
pub struct Worker {
    name: Arc<str>,
    finder: Arc<Finder>,
}

/// Tells a thread that nobody waits for it any longer.
#[derive(Default)]
struct Waiting(Arc<AtomicBool>);

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Worker {
    pub(crate) fn new(name: String, finder: Finder) -> Self {
        Self { name: name.into(), finder: Arc::new(finder) }
    }

    /// What metrics and errors call it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its object stores, for the plans that also read other files.
    pub fn object_stores(&self) -> Arc<dyn ObjectStoreRegistry> {
        Arc::new(StoreRegistry::new(&self.finder.network.stores))
    }

    pub(super) async fn run(
        self,
        work: Work,
        described: Vec<RecordBatch>,
        metrics: ExecutionPlanMetricsSet,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let waiting = Waiting::default();
        let is_abandoned = Arc::clone(&waiting.0);
        let start = move || {
            let assigned = descriptors::find(&described, &self.finder)?;
            let count = |name: String| MetricBuilder::new(&metrics).with_type(MetricType::Summary).counter(name, 0);
            match work {
                Work::Query { fragment, .. } => {
                    // An engine may drop a metric's labels.
                    count(format!("segments_on_{}", self.name)).add(assigned.len());
                    let segments = assigned.into_iter().map(|assigned| assigned.segment).collect();
                    Ok(Started::Plan(bind(fragment, segments, &metrics)?))
                }
                Work::Export(task) => {
                    let advance =
                        |_| if is_abandoned.load(Ordering::Relaxed) { Err(PinotError::Cancelled) } else { Ok(()) };
                    task.run(assigned, &self.finder.network, &advance).map(Started::Done)
                }
            }
        };
        match unblock(start).await? {
            Started::Plan(plan) => plan.execute(0, context),
            Started::Done(parts) => Ok(Box::pin(MemoryStream::try_new(vec![parts.clone()], parts.schema(), None)?)),
        }
    }
}

enum Started {
    Plan(Arc<dyn ExecutionPlan>),
    Done(RecordBatch),
}

/// The fragment over `segments`, with its aggregate on dictionary ids if it can be.
fn bind(
    fragment: Arc<dyn ExecutionPlan>,
    segments: Vec<Arc<TableSegment>>,
    metrics: &ExecutionPlanMetricsSet,
) -> Result<Arc<dyn ExecutionPlan>> {
    let with_segments = |node: Arc<dyn ExecutionPlan>| match source::<PinotScan>(&node) {
        Some(scan) => {
            Ok(Transformed::yes(DataSourceExec::from_data_source(scan.over(segments.clone(), metrics)?) as _))
        }
        None => Ok(Transformed::no(node)),
    };
    let (plan, mut element) = (fragment.transform_up(with_segments)?.data, None);
    if let Some(aggregate) = plan.downcast_ref::<AggregateExec>()
        && let Some(scan) = as_scan(aggregate.input(), &mut element)?
        && let Some(on_ids) = PinotAggregate::new(aggregate, aggregate, scan, element.as_ref())?
    {
        MetricBuilder::new(metrics).with_type(MetricType::Summary).counter("aggregates_on_ids", 0).add(1);
        return Ok(DataSourceExec::from_data_source(on_ids.on_one_thread()));
    }
    Ok(plan)
}
