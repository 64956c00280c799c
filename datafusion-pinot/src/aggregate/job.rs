//! One run of an aggregate: the segments still to do, and the groups so far.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_expr::PhysicalExprRef;
use pinot_segment::BLOCK_ROWS;

use super::plan::{AggregatePlan, Key};
use super::segment::SegmentAggregate;
use super::shared::{Shape, SharedGroups};
use super::shortcuts;
use super::totals::Totals;
use crate::block::SegmentColumns;
use crate::expr::as_literal;
use crate::filter::{Predicate, Selection, Verdict};
use crate::metrics::AggregateMetrics;
use crate::scan::{Hints, Piece, PinotScan};
use crate::thresholds::Thresholds;

/// How long a worker runs before it lets the runtime cancel the query or run another task.
const TURN: Duration = Duration::from_millis(10);

pub(super) struct Job {
    pub(super) plan: Arc<AggregatePlan>,
    pub(super) scan: PinotScan,
    pub(super) filters: Vec<PhysicalExprRef>,
    pub(super) predicate: Arc<Predicate>,
    pub(super) groups: SharedGroups,
    /// The pairs of a group's id and a value, for each distinct count. With no keys, the values alone.
    pub(super) distincts: Vec<SharedGroups>,
    pub(super) memory: MemoryReservation,
    pub(super) thresholds: Thresholds,
    pub(super) metrics: AggregateMetrics,
    /// Each piece, with the first of its rows that no worker has claimed.
    pieces: Vec<(Piece, AtomicU32)>,
    next_piece: AtomicUsize,
}

/// An estimate of the number of distinct combinations of `keys` among `rows` rows.
pub(super) fn expected_groups<'a>(keys: impl IntoIterator<Item = &'a Key>, rows: usize) -> usize {
    keys.into_iter().fold(1, |groups: usize, key| groups.saturating_mul(key.distinct.unwrap_or(rows))).min(rows).max(1)
}

impl Job {
    pub(super) fn new(
        plan: &Arc<AggregatePlan>,
        scan: &PinotScan,
        threads: usize,
        memory: MemoryReservation,
    ) -> Result<Self> {
        // Hints count as filters here, as they stand now: applying one to only some rows would leave groups half summed.
        // One that can fail might do so on a row that an operator in between would have dropped.
        let mut hints = Hints::new(&scan.hints).expressions(&scan.snapshot.schema)?;
        hints.retain(|hint| !crate::expr::can_fail(hint, &scan.snapshot.schema));
        let filters: Vec<_> = scan.filters.iter().chain(&hints).cloned().collect();
        let predicate = if filters.len() == scan.filters.len() {
            Arc::clone(&scan.predicate)
        } else {
            Arc::new(Predicate::new(&filters, &scan.snapshot))
        };
        if hints.iter().any(|hint| as_literal(hint).is_none()) {
            scan.metrics.dynamic_filter.add(scan.pieces().count());
        }
        let pieces = scan
            .pieces()
            .filter(|piece| hints.is_empty() || predicate.judge(&scan.snapshot, &piece.segment) != Verdict::None);
        let pieces: Vec<_> = pieces.map(|piece| (piece.clone(), AtomicU32::new(piece.rows.start))).collect();

        let thresholds = scan.snapshot.options.thresholds;
        let metrics = AggregateMetrics::new(&scan.metrics.set);
        let rows = pieces.iter().map(|(piece, _)| piece.expected_rows()).sum::<f64>() as usize;
        let bounds = |keys: &[&Key]| if let [only] = keys { only.bounds.clone() } else { None };
        let keys: Vec<&Key> = plan.keys.iter().collect();
        let types = keys.iter().map(|key| &key.value.data_type).collect();
        let groups = SharedGroups::new(
            Shape { types, bounds: bounds(&keys), expected_groups: expected_groups(&plan.keys, rows) },
            &plan.measures,
            threads,
            &memory,
            &thresholds,
            &metrics,
        )?;
        let distincts = plan.distincts.iter().map(|argument| {
            let all = [keys.as_slice(), &[argument]].concat();
            let types = keys.first().map(|_| &DataType::Int64).into_iter().chain([&argument.value.data_type]).collect();
            SharedGroups::new(
                Shape { types, bounds: bounds(&all), expected_groups: expected_groups(all, rows) },
                &Arc::default(),
                threads,
                &memory,
                &thresholds,
                &metrics,
            )
        });
        let distincts = distincts.collect::<Result<_>>()?;
        Ok(Self {
            plan: Arc::clone(plan),
            scan: scan.clone(),
            filters,
            predicate,
            groups,
            distincts,
            memory,
            thresholds,
            metrics,
            pieces,
            next_piece: AtomicUsize::new(0),
        })
    }

    /// How many workers have enough to do.
    pub(super) fn useful_workers(&self) -> usize {
        // Starting on a segment costs about as much as a block of its rows.
        let work: usize = self.pieces.iter().map(|(piece, _)| piece.rows.len() + BLOCK_ROWS as usize).sum();
        work.div_ceil(self.thresholds.min_shared_rows as usize)
    }

    /// A piece that nobody has started, or else the one with most left to do.
    fn pick(&self) -> Option<&(Piece, AtomicU32)> {
        let left = |(piece, next): &&(Piece, AtomicU32)| piece.rows.end.saturating_sub(next.load(Relaxed));
        let unstarted = self.pieces.get(self.next_piece.fetch_add(1, Relaxed));
        if unstarted.is_some() {
            return unstarted;
        }
        let longest =
            self.pieces.iter().max_by_key(left).filter(|piece| left(piece) >= self.thresholds.min_shared_rows)?;
        self.scan.metrics.segment_splits.add(1);
        Some(longest)
    }

    /// Works until nothing is left. A failure leaves nothing for the other workers either.
    pub(super) async fn work(self: Arc<Self>) -> Result<()> {
        let mut turn = Instant::now();
        while let Some((piece, next)) = self.pick() {
            if let Err(error) = self.work_on(piece, next, &mut turn).await {
                self.next_piece.store(self.pieces.len(), Relaxed);
                self.pieces.iter().for_each(|(piece, next)| next.store(piece.rows.end, Relaxed));
                return Err(error);
            }
        }
        Ok(())
    }

    async fn work_on(&self, piece: &Piece, next: &AtomicU32, turn: &mut Instant) -> Result<()> {
        let (scan, end) = (&self.scan, piece.rows.end);
        let mut columns = SegmentColumns::open(&scan.snapshot, &piece.segment).await?;
        // Every worker on a piece comes to the same choice, and a shortcut goes to the first that claims all rows.
        let claim_all = || next.swap(end, Relaxed) == piece.rows.start;
        let is_unfiltered =
            self.predicate.judge(&scan.snapshot, &piece.segment) == Verdict::All && piece.segment.visible.is_none();
        if is_unfiltered
            && piece.is_whole()
            && let Some(totals) = shortcuts::from_bounds(&self.plan, &mut columns)?
        {
            return if claim_all() { self.groups.merge(&[], &totals, &[0]) } else { Ok(()) };
        }
        if piece.is_whole()
            && let Some((mut records, selection, tree)) = shortcuts::from_star_tree(self, &mut columns)?
        {
            if !claim_all() {
                return Ok(());
            }
            scan.metrics.star_tree.add(1);
            let aggregate = SegmentAggregate::new(self, &mut records, selection.expected_rows(), Some(tree))?;
            return self.run(Some(aggregate), selection, records, &AtomicU32::new(0), u32::MAX, turn).await;
        }
        let selection = Selection::new(&self.predicate, &mut columns, &scan.metrics)?;
        if selection.range().is_empty() {
            if claim_all() {
                scan.metrics.prune_while_running();
            }
            return Ok(());
        }
        let aggregate = (!self.plan.only_counts())
            .then(|| SegmentAggregate::new(self, &mut columns, selection.expected_rows(), None));
        let result = self.run(aggregate.transpose()?, selection, columns, next, end, turn).await;
        next.store(end, Relaxed);
        result
    }

    /// Claims rows before `end` from `next`, and aggregates them. With no `aggregate`, only counts them.
    async fn run(
        &self,
        mut aggregate: Option<SegmentAggregate<'_>>,
        mut selection: Selection,
        mut columns: SegmentColumns,
        next: &AtomicU32,
        end: u32,
        turn: &mut Instant,
    ) -> Result<()> {
        let Range { start, end } = Range { end: end.min(selection.range().end), ..selection.range() };
        let sparseness = (selection.range().len() / selection.expected_rows().max(1)).clamp(1, 16);
        let claim_rows = self.thresholds.claim_blocks * BLOCK_ROWS * sparseness as u32;
        let claim_end = |from: u32| end.min((from / BLOCK_ROWS * BLOCK_ROWS).saturating_add(claim_rows));
        let (mut listed, mut counted, mut decoded) = (Vec::new(), 0, 0);
        next.fetch_max(start, Relaxed);
        while let Ok(from) = next.fetch_update(Relaxed, Relaxed, |from| (from < end).then(|| claim_end(from))) {
            let mut todo = from..claim_end(from);
            while !todo.is_empty() {
                match &mut aggregate {
                    Some(aggregate) => {
                        let rows =
                            selection.next_rows(&mut todo, BLOCK_ROWS as usize / 2, &mut columns, &mut listed)?;
                        decoded += rows.len();
                        aggregate.add(rows, &mut columns)?;
                    }
                    None => counted += selection.next_docs(&mut todo, &mut columns)?.map_or(0, |docs| docs.len()),
                }
            }
            if turn.elapsed() > TURN {
                tokio::task::yield_now().await;
                *turn = Instant::now();
            }
        }
        self.scan.metrics.rows_decoded.add(decoded);
        if let Some(aggregate) = &mut aggregate {
            return aggregate.flush();
        }
        let mut totals = Totals::new(&[])?;
        totals.rows.push(counted as i64);
        self.groups.merge(&[], &totals, &[0])
    }
}
