//! The optimizer rule that turns scans into tasks.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion::prelude::SessionContext;

use super::{TaskExec, Work, descriptors};
use crate::scan::PinotScan;
use crate::session::rebuild;
use crate::session::rules::{PUSHDOWN_NAME, PinotPushdown, as_scan, source};
use crate::snapshot::TableSegment;
use crate::workarounds::split_distinct_aggregates;

/// A second task for each core evens out the slow ones.
const TASKS_PER_CORE: usize = 2;

/// A larger table gets more tasks, so that a lost one costs little.
const ROWS_PER_TASK: usize = 16 << 20;

/// A shuffle records a location for each pair of a task and a partition.
const MAX_TASKS: usize = 2048;

/// Makes the scans in `context`'s plans into tasks, which only a [`Worker`](super::Worker) can run. Call it once, after
/// [`install`](crate::install), with `target_partitions` set to the cores of all the workers.
pub fn split_scans(context: &SessionContext) {
    let shared = context.state_ref();
    let mut state = shared.write();
    rebuild(&mut state, |state, builder| {
        let mut physical = state.physical_optimizers().to_vec();
        let pushdown = physical.iter_mut().find(|rule| rule.name() == PUSHDOWN_NAME);
        // A local aggregate is both phases in one, so one machine would read the whole table.
        let takes_aggregates =
            pushdown.map(|rule| *rule = Arc::new(PinotPushdown { moves_aggregates: false })).is_some();
        physical.push(Arc::new(SplitScans { takes_aggregates }));
        // Between machines, a distinct count is best shuffled as groups.
        let distinct = split_distinct_aggregates();
        let logical =
            state.optimizers().iter().map(|rule| if rule.name() == distinct.name() { &distinct } else { rule });
        builder.with_optimizer_rules(logical.cloned().collect()).with_physical_optimizer_rules(physical)
    });
}

/// Whether any part of `plan` needs a [`Worker`](super::Worker).
pub fn has_tasks(plan: &Arc<dyn ExecutionPlan>) -> bool {
    plan.is::<TaskExec>() || plan.children().into_iter().any(has_tasks)
}

/// It runs last, so that every pushdown has reached the scan, and no rule sees the descriptors.
#[derive(Debug)]
struct SplitScans {
    takes_aggregates: bool,
}

impl SplitScans {
    /// The scan that `plan` is, or that it aggregates.
    fn scan_of(&self, plan: &Arc<dyn ExecutionPlan>) -> Result<Option<PinotScan>> {
        use AggregateMode::{Partial, Single, SinglePartitioned};
        match plan.downcast_ref::<AggregateExec>() {
            Some(aggregate)
                if self.takes_aggregates && matches!(aggregate.mode(), Partial | Single | SinglePartitioned) =>
            {
                as_scan(aggregate.input(), &mut None)
            }
            _ => Ok(source::<PinotScan>(plan).cloned()),
        }
    }
}

/// Gives each segment, largest first, to the task with the fewest rows. There is always at least one task.
fn deal(mut segments: Vec<&TableSegment>, most: usize) -> Vec<Vec<&TableSegment>> {
    let mut tasks = vec![Vec::new(); most.min(segments.len()).max(1)];
    let mut loads: BinaryHeap<_> = (0..tasks.len()).map(|task| Reverse((0, task))).collect();
    segments.sort_by_key(|segment| Reverse(segment.rows));
    for segment in segments {
        if let Some(mut lightest) = loads.peek_mut() {
            let Reverse((rows, task)) = &mut *lightest;
            *rows += segment.rows;
            tasks[*task].push(segment);
        }
    }
    tasks
}

impl PhysicalOptimizerRule for SplitScans {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, config: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        plan.transform_down(|fragment| {
            let Some(scan) = self.scan_of(&fragment)? else { return Ok(Transformed::no(fragment)) };
            let segments = scan.segments();
            let by_size = segments.iter().map(|segment| segment.rows).sum::<usize>() / ROWS_PER_TASK;
            let most = match fragment.output_partitioning().partition_count() {
                // The operators above count on seeing all rows.
                1 => 1,
                _ if scan.snapshot.options.strict_partitions => usize::MAX,
                _ => by_size.min(MAX_TASKS).max(TASKS_PER_CORE * config.execution.target_partitions),
            };
            let tasks =
                deal(segments, most).into_iter().map(|task| descriptors(task.into_iter().map(|segment| (segment, ""))));
            let statistics = StatisticsContext::new().compute(&*fragment, &StatisticsArgs::new())?;
            let [rows, bytes] =
                [statistics.num_rows, statistics.total_byte_size].map(|size| size.get_value().map(|&size| size as u64));
            TaskExec::plan(Work::Query { fragment, rows, bytes }, tasks.collect::<Result<_>>()?).map(Transformed::yes)
        })
        .data()
    }

    fn name(&self) -> &str {
        "pinot_split_scans"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
