//! A nested-loop join that runs out of memory starts again with files, and then repeats rows, loses them or panics
//! (apache/datafusion#24675, #24676, #24745). With no disk to use, it fails with the usual error instead.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

use super::rules::Plan;

/// The inputs of each such join keep the disk of `runtime`.
pub(super) fn keep_loops_in_memory(plan: Plan, runtime: &Arc<RuntimeEnv>) -> Result<Plan> {
    plan.transform_up(|node| {
        if !node.is::<NestedLoopJoinExec>() {
            return Ok(Transformed::no(node));
        }
        let with_disk =
            |input: &Plan| Arc::new(RuntimeExec { input: Arc::clone(input), runtime: Arc::clone(runtime) }) as _;
        let inputs = node.children().into_iter().map(with_disk).collect();
        let no_disk = DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled).build()?;
        let runtime = Arc::new(RuntimeEnv { disk_manager: Arc::new(no_disk), ..RuntimeEnv::clone(runtime) });
        Ok(
            Transformed::yes(
                Arc::new(RuntimeExec { input: replace_children_if_necessary(node, inputs)?, runtime }) as _
            ),
        )
    })
    .data()
}

/// Runs its input with another runtime.
#[derive(Debug)]
struct RuntimeExec {
    input: Plan,
    runtime: Arc<RuntimeEnv>,
}

impl DisplayAs for RuntimeExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: can_spill={}", self.name(), self.runtime.disk_manager.tmp_files_enabled())
    }
}

impl ExecutionPlan for RuntimeExec {
    fn name(&self) -> &str {
        "RuntimeExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        let input = children.pop().unwrap_or_else(|| Arc::clone(&self.input));
        Ok(Arc::new(Self { input, runtime: Arc::clone(&self.runtime) }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let context = TaskContext::new(
            context.task_id(),
            context.session_id(),
            context.session_config().clone(),
            context.scalar_functions().clone(),
            context.higher_order_functions().clone(),
            context.aggregate_functions().clone(),
            context.window_functions().clone(),
            Arc::clone(&self.runtime),
        );
        self.input.execute(partition, Arc::new(context))
    }
}
