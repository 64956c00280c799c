//! The plan node that runs its input on the cluster, and the rule that places it.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::config::ConfigOptions;
use datafusion::datasource::sink::DataSinkExec;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion_pinot::distributed::has_tasks;
use futures::{TryStreamExt, stream};

use crate::portable::in_one_partition;
use crate::{Ballista, job};

#[derive(Debug)]
pub(crate) struct SendToBallista(pub(crate) Ballista);

impl PhysicalOptimizerRule for SendToBallista {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        if !has_tasks(&plan) {
            return Ok(plan);
        }
        // A task can run twice, so `COPY` and `INSERT` write from the client.
        if !plan.is::<DataSinkExec>() {
            return Ok(BallistaExec::plan(&self.0, plan));
        }
        let input = BallistaExec::plan(&self.0, Arc::clone(plan.children()[0]));
        replace_children_if_necessary(plan, vec![input])
    }

    fn name(&self) -> &str {
        "send_to_ballista"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

#[derive(Debug)]
struct BallistaExec {
    cluster: Ballista,
    input: Arc<dyn ExecutionPlan>,
    /// Those of the tasks.
    metrics: ExecutionPlanMetricsSet,
}

impl BallistaExec {
    fn plan(cluster: &Ballista, input: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        Arc::new(Self {
            cluster: cluster.clone(),
            input: in_one_partition(input),
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }
}

impl DisplayAs for BallistaExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: scheduler={}", self.name(), self.cluster.url())
    }
}

impl ExecutionPlan for BallistaExec {
    fn name(&self) -> &str {
        "BallistaExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Self::plan(&self.cluster, children.pop().unwrap_or_else(|| Arc::clone(&self.input))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (cluster, plan, metrics) = (self.cluster.clone(), Arc::clone(&self.input), self.metrics.clone());
        let rows = async move { job::run(&cluster, plan, context.session_config(), &metrics).await };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(rows).try_flatten())))
    }
}
