use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder, MetricType, PruningMetrics};

/// What `EXPLAIN ANALYZE` shows of a scan. The index counters count segments, once for each filter that uses one.
#[derive(Debug)]
pub(crate) struct ScanMetrics {
    pub(crate) set: ExecutionPlanMetricsSet,
    pub(crate) segments: PruningMetrics,
    pub(crate) pruned_by_dictionary: Count,
    pub(crate) pruned_by_bloom_filter: Count,
    pub(crate) sorted_index: Count,
    pub(crate) inverted_index: Count,
    pub(crate) range_index: Count,
    pub(crate) json_index: Count,
    pub(crate) star_tree: Count,
    /// The times that a join's or a sort's dynamic filter, or a tighter form of it, was applied to a segment.
    pub(crate) dynamic_filter: Count,
    /// Rows or groups that were dropped by their sort key alone.
    pub(crate) top_rows_skipped: Count,
    /// The times that a further partition or worker began on a segment.
    pub(crate) segment_splits: Count,
    /// Rows that passed the filters, and so had their other columns read.
    pub(crate) rows_decoded: Count,
}

impl Default for ScanMetrics {
    fn default() -> Self {
        Self::new(ExecutionPlanMetricsSet::new())
    }
}

impl ScanMetrics {
    pub(crate) fn new(set: ExecutionPlanMetricsSet) -> Self {
        let counter = |name: &'static str| summary(&set).counter(name, 0);
        Self {
            segments: summary(&set).pruning_metrics("segments_pruned", 0),
            pruned_by_dictionary: counter("dictionary_prunes"),
            pruned_by_bloom_filter: counter("bloom_filter_prunes"),
            sorted_index: counter("sorted_index_uses"),
            inverted_index: counter("inverted_index_uses"),
            range_index: counter("range_index_uses"),
            json_index: counter("json_index_uses"),
            star_tree: counter("star_tree_uses"),
            dynamic_filter: counter("dynamic_filter_uses"),
            top_rows_skipped: counter("top_rows_skipped"),
            segment_splits: counter("segment_splits"),
            rows_decoded: counter("rows_decoded"),
            set,
        }
    }

    /// Recounts a segment that planning kept, but that turned out to hold no match.
    pub(crate) fn prune_while_running(&self) {
        self.segments.add_pruned(1);
        self.segments.subtract_matched(1);
    }
}

/// What an aggregate adds to the metrics of its scan.
#[derive(Debug)]
pub(crate) struct AggregateMetrics {
    /// The tables of groups or of distinct values that have several shards.
    pub(crate) sharded_tables: Count,
    /// The times that a shard merged the keys that had waited in its inbox.
    pub(crate) deferred_merges: Count,
    /// The times that a worker's own tables filled up before it had finished a segment.
    pub(crate) early_flushes: Count,
}

impl AggregateMetrics {
    pub(crate) fn new(set: &ExecutionPlanMetricsSet) -> Self {
        Self {
            sharded_tables: summary(set).counter("sharded_tables", 0),
            deferred_merges: summary(set).counter("deferred_merges", 0),
            early_flushes: summary(set).counter("early_flushes", 0),
        }
    }
}

fn summary(set: &ExecutionPlanMetricsSet) -> MetricBuilder<'_> {
    MetricBuilder::new(set).with_type(MetricType::Summary)
}
