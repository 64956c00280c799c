//! The sizes at which the engine changes its method. None of them changes an answer.

use pinot_segment::BLOCK_ROWS;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Thresholds {
    /// Fewer groups than this are merged so quickly that workers seldom meet at one lock.
    pub(crate) min_sharded_groups: usize,
    /// More groups than this outgrow the cache, so their merge is deferred.
    pub(crate) min_deferred_groups: usize,
    /// An inbox is merged once it has this many keys, or twice as many as its shard if that is more.
    pub(crate) min_inbox_keys: usize,
    /// The widest range of integer keys that is indexed by position: 4 bytes for each value.
    pub(crate) max_direct_range: u64,
    /// A worker's own hash tables are flushed at this many keys, which keeps them in the processor's cache.
    pub(crate) max_local_keys: usize,
    /// The groups that are decoded and merged at once.
    pub(crate) flush_groups: usize,
    /// A worker claims about this many blocks of selected rows at a time.
    pub(crate) claim_blocks: u32,
    /// A second worker on a segment compiles its filter and flushes its groups again, which fewer rows do not repay.
    pub(crate) min_shared_rows: u32,
    /// Fewer rows than this take less time to scan than a second task takes to start.
    pub(crate) min_split_rows: usize,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self {
            min_sharded_groups: 1 << 14,
            min_deferred_groups: 1 << 17,
            min_inbox_keys: 1 << 16,
            max_direct_range: 1 << 25,
            max_local_keys: 1 << 16,
            flush_groups: 32 << 10,
            claim_blocks: 4,
            min_shared_rows: 8 * BLOCK_ROWS,
            min_split_rows: 8 * BLOCK_ROWS as usize,
        }
    }
}

impl Thresholds {
    /// A table of a few hundred rows has queries on both sides of these. Claims and splits still take whole blocks.
    pub(crate) const SMALL: Self = Self {
        min_sharded_groups: 8,
        min_deferred_groups: 40,
        min_inbox_keys: 4,
        max_direct_range: 1 << 10,
        max_local_keys: 32,
        flush_groups: 100,
        claim_blocks: 1,
        min_shared_rows: 1,
        min_split_rows: 1,
    };
}
