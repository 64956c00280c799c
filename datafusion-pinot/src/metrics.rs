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
        let builder = || MetricBuilder::new(&set).with_type(MetricType::Summary);
        let counter = |name: &'static str| builder().counter(name, 0);
        Self {
            segments: builder().pruning_metrics("segments_pruned", 0),
            pruned_by_dictionary: counter("dictionary_prunes"),
            pruned_by_bloom_filter: counter("bloom_filter_prunes"),
            sorted_index: counter("sorted_index_uses"),
            inverted_index: counter("inverted_index_uses"),
            range_index: counter("range_index_uses"),
            json_index: counter("json_index_uses"),
            star_tree: counter("star_tree_uses"),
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
