//! Which fast paths a query took, by its metrics.

use datafusion::physical_plan::ExecutionPlan;

use super::query::Query;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum FastPath {
    Shards,
    DeferredMerge,
    DeferredMergeOfFloats,
    EarlyFlush,
    SegmentSplit,
    StarTree,
    StarTreeSum,
    StarTreeMin,
    StarTreeMax,
    StarTreeOfFloats,
    TopRows,
    TopRowsOfFloats,
    TopRowsWithOffset,
    TopGroups,
    JoinFilter,
    SortFilter,
    SortedIndex,
    InvertedIndex,
    RangeIndex,
    BloomFilter,
    JsonIndex,
}

/// The sum of a counter over a plan that has run.
fn total(plan: &dyn ExecutionPlan, name: &str) -> usize {
    let own = plan.metrics().and_then(|metrics| metrics.sum_by_name(name)).map_or(0, |count| count.as_usize());
    own + plan.children().into_iter().map(|child| total(child.as_ref(), name)).sum::<usize>()
}

pub fn paths_taken(query: &Query, plan: &dyn ExecutionPlan) -> Vec<FastPath> {
    let counted = |name| total(plan, name) > 0;
    let calls = |function| query.outputs.iter().any(|output| output.call.starts_with(function));
    let has_floats = query.outputs.iter().any(|output| output.aggregates_floats);
    let is_deferred = counted("deferred_merges");
    let has_star_tree = counted("star_tree_uses");
    let has_top_rows = counted("top_rows_skipped") && query.group_keys == 0;
    let paths = [
        (FastPath::Shards, counted("sharded_tables")),
        (FastPath::DeferredMerge, is_deferred),
        (FastPath::DeferredMergeOfFloats, is_deferred && has_floats),
        (FastPath::EarlyFlush, counted("early_flushes")),
        (FastPath::SegmentSplit, counted("segment_splits")),
        (FastPath::StarTree, has_star_tree),
        (FastPath::StarTreeSum, has_star_tree && calls("SUM")),
        (FastPath::StarTreeMin, has_star_tree && calls("MIN")),
        (FastPath::StarTreeMax, has_star_tree && calls("MAX")),
        (FastPath::StarTreeOfFloats, has_star_tree && has_floats),
        (FastPath::TopRows, has_top_rows),
        (FastPath::TopRowsOfFloats, has_top_rows && query.sorts_floats),
        (FastPath::TopRowsWithOffset, has_top_rows && !query.offset.is_empty()),
        (FastPath::TopGroups, counted("top_rows_skipped") && query.group_keys > 0),
        (FastPath::JoinFilter, counted("dynamic_filter_uses") && !query.join.is_empty()),
        (FastPath::SortFilter, counted("dynamic_filter_uses") && query.join.is_empty()),
        (FastPath::SortedIndex, counted("sorted_index_uses")),
        (FastPath::InvertedIndex, counted("inverted_index_uses")),
        (FastPath::RangeIndex, counted("range_index_uses")),
        (FastPath::BloomFilter, counted("bloom_filter_prunes")),
        (FastPath::JsonIndex, counted("json_index_uses")),
    ];
    paths.into_iter().filter(|(_, is_taken)| *is_taken).map(|(path, _)| path).collect()
}
