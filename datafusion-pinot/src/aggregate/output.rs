//! Turns the shared groups into batches, a shard at a time on every core.

use std::sync::{Arc, Mutex, PoisonError};

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{cast, concat_batches, take_arrays};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;

use super::job::Job;
use super::plan::{AggregatePlan, Output};
use super::shared::{Shard, split_group_id};
use crate::functions::with_positive_nan;
use crate::metrics::ScanMetrics;
use crate::scan::TopRows;
use crate::threads::run_tasks;

/// Each batch costs the operators above a fixed amount, so a result of fewer rows becomes one.
const MAX_JOINED_ROWS: usize = 8192;

/// The batches, and the memory that they hold.
pub(super) async fn finish(
    job: Job,
    schema: &SchemaRef,
    top: Option<TopRows>,
    workers: usize,
) -> Result<(Vec<RecordBatch>, Arc<MemoryReservation>)> {
    let Job { plan, scan, groups, distincts, memory, .. } = job;
    if plan.keys.is_empty() {
        // With no keys there is one group even if there were no rows.
        groups.ids(&[], 1)?;
    }
    let shards = groups.into_shards();
    let mut distinct_counts = vec![Vec::new(); shards.len()];
    for pairs in distincts {
        let (sizes, has_keys): (Vec<usize>, _) =
            (shards.iter().map(|shard| shard.keys.len()).collect(), !plan.keys.is_empty());
        let zeros = move || sizes.iter().map(|&size| vec![0; size]).collect::<Vec<_>>();
        let mut parts = fold_shards(pairs.into_shards(), workers, zeros, move |counts, pairs| {
            count_distinct(pairs, has_keys, counts)
        })
        .await?;
        let mut total = parts.pop().unwrap_or_default();
        for part in parts {
            total.iter_mut().flatten().zip(part.into_iter().flatten()).for_each(|(total, count)| *total += count);
        }
        distinct_counts.iter_mut().zip(total).for_each(|(counts, own)| counts.push(own));
    }

    let memory = Arc::new(memory);
    let (output_schema, held) = (Arc::clone(schema), Arc::clone(&memory));
    let add_batch = move |batches: &mut Vec<RecordBatch>, (shard, distinct_counts)| {
        let Some(batch) = to_batch(&plan, shard, distinct_counts, &output_schema, top, &scan.metrics)? else {
            return Ok(());
        };
        held.try_grow(batch.get_array_memory_size())?;
        batches.push(batch);
        Ok(())
    };
    let mut batches =
        fold_shards(shards.into_iter().zip(distinct_counts).collect(), workers, Vec::new, add_batch).await?.concat();
    if batches.len() > 1 && batches.iter().map(RecordBatch::num_rows).sum::<usize>() <= MAX_JOINED_ROWS {
        batches = vec![concat_batches(schema, &batches)?];
    }
    Ok((batches, memory))
}

/// Lets each of up to `workers` tasks fold shards into a result of its own, until none are left.
async fn fold_shards<S: Send + 'static, T: Send + 'static>(
    shards: Vec<S>,
    workers: usize,
    start: impl Fn() -> T + Send + Sync + 'static,
    add: impl Fn(&mut T, S) -> Result<()> + Send + Sync + 'static,
) -> Result<Vec<T>> {
    let (workers, shared) = (workers.min(shards.len()), Arc::new((Mutex::new(shards), start, add)));
    run_tasks(workers, || {
        let shared = Arc::clone(&shared);
        async move {
            let (shards, start, add) = &*shared;
            let (mut result, next) = (start(), || shards.lock().unwrap_or_else(PoisonError::into_inner).pop());
            while let Some(shard) = next() {
                add(&mut result, shard)?;
                tokio::task::coop::consume_budget().await;
            }
            Ok(result)
        }
    })
    .await
}

/// Counts the pairs whose value is not null, for each group of each shard.
fn count_distinct(mut pairs: Shard, has_keys: bool, counts: &mut [Vec<i64>]) -> Result<()> {
    pairs.merge_inbox()?;
    let pairs = pairs.keys.keys();
    let nulls = pairs.nulls(has_keys.into());
    if !has_keys {
        counts[0][0] += (pairs.len() - usize::from(nulls.contains(&true))) as i64;
        return Ok(());
    }
    for (pair, &id) in pairs.words(0).iter().enumerate() {
        let (shard, group) = split_group_id(id);
        counts[shard][group] += i64::from(nulls.get(pair) != Some(&true));
    }
    Ok(())
}

fn to_batch(
    plan: &AggregatePlan,
    mut shard: Shard,
    mut distinct_counts: Vec<Vec<i64>>,
    schema: &SchemaRef,
    top: Option<TopRows>,
    metrics: &ScanMetrics,
) -> Result<Option<RecordBatch>> {
    shard.merge_inbox()?;
    if shard.keys.len() == 0 {
        return Ok(None);
    }
    shard.totals.grow(shard.keys.len());
    let mut columns = shard.keys.keys().to_arrays()?;
    for (result, output) in shard.totals.finish(plan)?.into_iter().zip(&plan.outputs) {
        columns.extend(match *output {
            Output::DistinctCount(index) => {
                Some(Arc::new(Int64Array::from(std::mem::take(&mut distinct_counts[index]))) as ArrayRef)
            }
            // A total of both infinities is a NaN with its sign set, which would sort first.
            _ => result.as_ref().map(with_positive_nan).transpose()?,
        });
    }
    if let Some(leaders) = top.and_then(|top| top.leaders(&columns[top.column])) {
        metrics.top_rows_skipped.add(shard.keys.len() - leaders.len());
        columns = take_arrays(&columns, &UInt32Array::from(leaders), None)?;
    }
    let columns = columns.iter().zip(schema.fields()).map(|(column, field)| cast(column, field.data_type()));
    Ok(Some(RecordBatch::try_new(Arc::clone(schema), columns.collect::<Result<_, _>>()?)?))
}
