//! Which segments a scan reads, and in which partitions.

use std::ops::Range;
use std::sync::Arc;

use datafusion::common::Result;
use pinot_segment::BLOCK_ROWS;

use super::TopRows;
use crate::block::SegmentColumns;
use crate::filter::{Predicate, Verdict};
use crate::metrics::ScanMetrics;
use crate::snapshot::{Snapshot, TableSegment};

/// Past this many segments, they share partitions: every partition costs the operators above a task and buffers.
const MAX_PARTITIONS: usize = 256;

/// Past this many segments, looking into their dictionaries is left to the scan, which does it on all cores.
const MAX_SEGMENTS_OPENED_TO_PLAN: usize = 256;

/// Rows of one segment.
#[derive(Debug, Clone)]
pub(crate) struct Piece {
    pub(crate) segment: Arc<TableSegment>,
    pub(crate) rows: Range<u32>,
    pub(crate) verdict: Verdict,
}

impl Piece {
    pub(crate) fn is_whole(&self) -> bool {
        self.rows.len() == self.segment.segment.total_docs as usize
    }

    pub(crate) fn expected_rows(&self) -> f64 {
        self.verdict.share() * self.segment.rows as f64 * self.rows.len() as f64
            / f64::from(self.segment.segment.total_docs)
    }
}

/// One piece for each segment that may hold a match.
pub(super) fn prune(snapshot: &Arc<Snapshot>, predicate: &Predicate, metrics: &ScanMetrics) -> Result<Vec<Piece>> {
    let judged = snapshot.segments.iter().filter(|segment| segment.rows > 0).map(|segment| Piece {
        segment: Arc::clone(segment),
        rows: 0..segment.segment.total_docs,
        verdict: predicate.judge(snapshot, segment),
    });
    let mut pieces: Vec<Piece> = judged.filter(|piece| piece.verdict != Verdict::None).collect();
    if pieces.len() <= MAX_SEGMENTS_OPENED_TO_PLAN && predicate.demanded_values().next().is_some() {
        let mut kept = Vec::with_capacity(pieces.len());
        for piece in pieces {
            let segment = &piece.segment.segment;
            if segment.is_slow_to_open()
                || predicate.finds_its_values(&mut SegmentColumns::open_blocking(snapshot, &piece.segment)?, metrics)?
            {
                kept.push(piece);
            }
        }
        pieces = kept;
    }
    metrics.segments.add_matched(pieces.len());
    metrics.segments.add_pruned(snapshot.segments.len() - pieces.len());
    Ok(pieces)
}

/// One partition for each piece, within limits.
pub(super) fn deal(pieces: Vec<Piece>, snapshot: &Snapshot, threads: usize) -> Arc<[Vec<Piece>]> {
    let limit = match pieces.iter().any(|piece| piece.segment.segment.is_slow_to_open()) {
        _ if snapshot.options.strict_partitions => usize::MAX,
        // Partitions all run at once, and each of these holds a whole segment on disk or in memory.
        true => (2 * threads).max(8),
        false => MAX_PARTITIONS,
    };
    round_robin(pieces, limit)
}

pub(super) fn round_robin(pieces: Vec<Piece>, partitions: usize) -> Arc<[Vec<Piece>]> {
    let mut dealt = vec![Vec::new(); partitions.min(pieces.len()).max(1)];
    for (piece, partition) in pieces.into_iter().zip((0..dealt.len()).cycle()) {
        dealt[partition].push(piece);
    }
    dealt.into()
}

/// Puts first the pieces whose bounds promise the first rows of `top`.
pub(super) fn best_first(
    mut pieces: Vec<Piece>,
    top: &TopRows,
    snapshot: &Snapshot,
    partitions: usize,
) -> Arc<[Vec<Piece>]> {
    pieces.sort_by_cached_key(|piece| {
        let bounds =
            snapshot.columns[top.column].stored_in(&piece.segment.segment).and_then(|column| column.integer_bounds());
        bounds.map(|bounds| {
            if top.options.descending {
                (!*bounds.end(), !piece.rows.start)
            } else {
                (*bounds.start(), piece.rows.start)
            }
        })
    });
    round_robin(pieces, if snapshot.options.strict_partitions { usize::MAX } else { partitions })
}

/// Splits segments that would leave some of `threads` cores idle, because they are too few or one is too large.
pub(super) fn split(partitions: &[Vec<Piece>], snapshot: &Snapshot, threads: usize) -> Option<Arc<[Vec<Piece>]>> {
    let total: usize = partitions.iter().flatten().map(|piece| piece.rows.len()).sum();
    let min_rows = snapshot.options.thresholds.min_split_rows;
    let fair_share = total.div_ceil(threads.max(1)).max(min_rows).next_multiple_of(BLOCK_ROWS as usize);
    let mut split = Vec::new();
    for partition in partitions {
        match partition.as_slice() {
            [piece] if piece.rows.len() > fair_share * 5 / 4 => {
                let size = piece
                    .rows
                    .len()
                    .div_ceil(piece.rows.len().div_ceil(fair_share))
                    .next_multiple_of(BLOCK_ROWS as usize);
                let starts = piece.rows.clone().step_by(size);
                split.extend(starts.map(|start| {
                    vec![Piece { rows: start..piece.rows.end.min(start + size as u32), ..piece.clone() }]
                }));
            }
            _ => split.push(partition.clone()),
        }
    }
    (split.len() > partitions.len()).then(|| split.into())
}
