//! Runs one partition of a scan.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::metrics::BaselineMetrics;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use pinot_segment::{BLOCK_ROWS, Rows};

use super::{Hints, Piece, PinotScan};
use crate::block::SegmentColumns;
use crate::expr::Evaluator;
use crate::filter::{Selection, Verdict};

/// The rows tested between chances for the runtime to cancel the query or run another task.
const ROWS_PER_TURN: u32 = 64 * BLOCK_ROWS;

pub(super) fn open(scan: &PinotScan, partition: usize) -> Result<SendableRecordBatchStream> {
    let Some(pieces) = scan.partitions.get(partition) else {
        return datafusion::common::internal_err!("the scan has no partition {partition}");
    };
    let state = Partition {
        pieces: pieces.clone().into_iter(),
        current: None,
        hints: Hints::new(&scan.hints),
        rows_wanted: scan.fetch.unwrap_or(usize::MAX),
        metrics: BaselineMetrics::new(&scan.metrics.set, partition),
        scan: scan.clone(),
    };
    let batches = futures::stream::try_unfold(state, |mut state| async {
        Ok(state.next_batch().await?.map(|batch| (batch, state)))
    });
    Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&scan.schema), batches))))
}

struct Partition {
    scan: PinotScan,
    pieces: std::vec::IntoIter<Piece>,
    current: Option<Box<OpenPiece>>,
    hints: Hints,
    rows_wanted: usize,
    metrics: BaselineMetrics,
}

struct OpenPiece {
    columns: SegmentColumns,
    selection: Selection,
    outputs: Evaluator,
    todo: Range<u32>,
    listed: Vec<u32>,
    /// Selected rows that large values kept out of the last batch.
    left_over: Vec<u32>,
}

impl Partition {
    async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        while self.rows_wanted > 0 {
            let Some(mut piece) = self.current.take() else {
                let Some(piece) = self.pieces.next() else { break };
                self.current = self.open(piece).await?;
                continue;
            };
            let compute = self.metrics.elapsed_compute().clone();
            let batch = {
                let _timer = compute.timer();
                self.step(&mut piece)?
            };
            self.current = Some(piece).filter(|piece| !piece.todo.is_empty() || !piece.left_over.is_empty());
            match batch {
                Some(batch) => {
                    self.rows_wanted -= batch.num_rows();
                    self.metrics.record_output(batch.num_rows());
                    self.scan.metrics.rows_decoded.add(batch.num_rows());
                    return Ok(Some(batch));
                }
                None => tokio::task::coop::consume_budget().await,
            }
        }
        Ok(None)
    }

    async fn open(&mut self, piece: Piece) -> Result<Option<Box<OpenPiece>>> {
        let scan = &self.scan;
        let mut columns = None;
        if piece.rows.start > 0 {
            scan.metrics.segment_splits.add(1);
        }
        let verdict = self.hints.poll(&scan.snapshot)?.0.judge(&scan.snapshot, &piece.segment);
        if verdict != Verdict::All {
            scan.metrics.dynamic_filter.add(1);
        }
        if verdict != Verdict::None {
            columns = Some(SegmentColumns::open(&scan.snapshot, &piece.segment).await?);
        }
        let _timer = self.metrics.elapsed_compute().timer();
        let mut opened = None;
        if let Some(mut columns) = columns {
            let mut selection = Selection::new(&scan.predicate, &mut columns, &scan.metrics)?;
            if !self.hints.is_empty() && !selection.range().is_empty() {
                selection.set_hints(self.hints.poll(&scan.snapshot)?.0, &mut columns, &scan.metrics)?;
            }
            let outputs = Evaluator::new(scan.program()?);
            opened = Some(OpenPiece {
                columns,
                selection,
                outputs,
                todo: piece.rows.clone(),
                listed: Vec::new(),
                left_over: Vec::new(),
            });
        }
        let opened = opened.filter(|opened| !opened.selection.range().is_empty());
        if opened.is_none() && piece.rows.start == 0 {
            scan.metrics.prune_while_running();
        }
        Ok(opened.map(Box::new))
    }

    /// Selects some rows and decodes them. `None` if this turn found no row.
    fn step(&mut self, piece: &mut OpenPiece) -> Result<Option<RecordBatch>> {
        let scan = &self.scan;
        let OpenPiece { columns, selection, outputs, todo, listed, left_over } = piece;
        let leaders;
        let mut rows = if left_over.is_empty() {
            if let (hints, true) = self.hints.poll(&scan.snapshot)? {
                if !hints.conjuncts().is_empty() {
                    scan.metrics.dynamic_filter.add(1);
                }
                selection.set_hints(hints, columns, &scan.metrics)?;
            }
            *todo = todo.start.max(selection.range().start)..todo.end.min(selection.range().end);
            // A sort tightens its hint after each batch, so it is better served by many small ones.
            let wanted = if scan.top.is_some() { 1 } else { self.rows_wanted.min(BLOCK_ROWS as usize / 2) };
            let backwards = scan.top.is_some_and(|top| top.options.descending);
            let mut turn = match backwards {
                // Rows tend to be stored in time order, and the latest tend to be wanted.
                true => todo.start.max(todo.end.saturating_sub(1) / BLOCK_ROWS * BLOCK_ROWS)..todo.end,
                false => todo.start..todo.end.min(todo.start.saturating_add(ROWS_PER_TURN)),
            };
            let turn_start = turn.start;
            let rows = selection.next_rows(&mut turn, wanted, columns, listed)?;
            *todo = if backwards { todo.start..turn_start } else { turn.start..todo.end };
            leaders = scan.top.map(|top| top.narrow(&rows, columns)).transpose()?.flatten();
            if let Some(leaders) = &leaders {
                scan.metrics.top_rows_skipped.add(rows.len() - leaders.len());
            }
            leaders.as_deref().map_or(rows, Rows::List)
        } else {
            *listed = std::mem::take(left_over);
            Rows::List(listed)
        };
        rows = rows.split_at(self.rows_wanted).0;
        if rows.is_empty() {
            return Ok(None);
        }
        let mut block = columns.block(rows.clone());
        let arrays = outputs.evaluate(&mut block)?;
        left_over.extend(rows.split_at(block.len()).1.iter());
        let options = RecordBatchOptions::new().with_row_count(Some(block.len()));
        Ok(Some(RecordBatch::try_new_with_options(Arc::clone(&scan.schema), arrays, &options)?))
    }
}
