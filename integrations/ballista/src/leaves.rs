//! Puts a plan's other leaves into forms that survive Ballista's slicing of a stage into tasks.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

pub(crate) fn sliceable(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    plan.transform_up(|leaf| {
        let is_in_memory = |source: &DataSourceExec| source.data_source().is::<MemorySourceConfig>();
        // A slice of an in-memory table loses its limit.
        if let Some(fetch) = leaf.fetch().filter(|_| leaf.downcast_ref().is_some_and(is_in_memory)) {
            return Ok(Transformed::yes(Arc::new(LocalLimitExec::new(leaf, fetch)) as _));
        }
        if !leaf.is::<PlaceholderRowExec>() && !leaf.is::<EmptyExec>() {
            return Ok(Transformed::no(leaf));
        }
        // A task that skips one of these in a union gets a table in its place. That has metrics, which the original
        // lacks, and the scheduler then rejects the task's report and waits for ever.
        let (schema, mut rows) = (leaf.schema(), Vec::new());
        if leaf.is::<PlaceholderRowExec>() {
            // Nothing reads its columns.
            let columns = schema.fields().iter().map(|field| ScalarValue::new_default(field.data_type())?.to_array());
            let one_row = RecordBatchOptions::new().with_row_count(Some(1));
            rows.push(RecordBatch::try_new_with_options(
                Arc::clone(&schema),
                columns.collect::<Result<_>>()?,
                &one_row,
            )?);
        }
        let partitions = vec![rows; leaf.output_partitioning().partition_count()];
        Ok(Transformed::yes(MemorySourceConfig::try_new_exec(&partitions, schema, None)? as _))
    })
    .data()
}
