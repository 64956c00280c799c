//! The block loop that scans and aggregates share: which rows of a segment come next.

use std::ops::Range;
use std::sync::Arc;

use datafusion::common::Result;
use pinot_segment::{BLOCK_ROWS, DocSet, Rows};

use super::Predicate;
use super::compile::Compiler;
use super::node::{Conjunction, Node};
use crate::block::SegmentColumns;
use crate::metrics::ScanMetrics;

/// The rows of one segment that are visible and pass a predicate.
pub(crate) struct Selection {
    /// No row outside passes.
    range: Range<u32>,
    /// No row outside these passes. They are the visible rows, and the answers of indexes.
    candidates: Vec<Arc<DocSet>>,
    /// What is left to test, block by block.
    tests: Conjunction,
    /// Whether all the candidates together are fewer than the rows of a block, so that one pass can take them.
    is_sparse: bool,
    expected_rows: f64,
    has_metadata: bool,
}

impl Selection {
    /// Selects among the segment's visible rows.
    pub(crate) fn new(predicate: &Predicate, columns: &mut SegmentColumns, metrics: &ScanMetrics) -> Result<Self> {
        let mut selection = Self::of(columns.segment().visible.clone(), columns.total_docs(), true);
        selection.add(predicate, false, columns, metrics)?;
        Ok(selection)
    }

    /// Selects among some `records` of a star-tree.
    pub(crate) fn of_records(
        records: DocSet,
        predicate: &Predicate,
        columns: &mut SegmentColumns,
        metrics: &ScanMetrics,
    ) -> Result<Self> {
        let mut selection = Self::of(Some(Arc::new(records)), columns.total_docs(), false);
        selection.add(predicate, false, columns, metrics)?;
        Ok(selection)
    }

    fn of(visible: Option<Arc<DocSet>>, docs: u32, has_metadata: bool) -> Self {
        let expected_rows = visible.as_ref().map_or(docs.into(), |visible| visible.len() as f64);
        Self {
            range: 0..docs,
            candidates: visible.into_iter().collect(),
            tests: Conjunction::default(),
            is_sparse: false,
            expected_rows,
            has_metadata,
        }
    }

    /// Swaps the hints for newer ones. An operator above applies them too, so any part may be left out.
    pub(crate) fn set_hints(
        &mut self,
        hints: &Predicate,
        columns: &mut SegmentColumns,
        metrics: &ScanMetrics,
    ) -> Result<()> {
        self.tests.conjuncts.retain(|conjunct| !conjunct.is_hint);
        let expected_rows = self.expected_rows;
        self.add(hints, true, columns, metrics)?;
        self.expected_rows = expected_rows;
        Ok(())
    }

    fn add(
        &mut self,
        predicate: &Predicate,
        is_hint: bool,
        columns: &mut SegmentColumns,
        metrics: &ScanMetrics,
    ) -> Result<()> {
        let mut compiler = Compiler { columns, metrics, has_metadata: self.has_metadata };
        for mut conjunct in compiler.conjuncts(predicate.conjuncts(), self.expected_rows)? {
            self.expected_rows *= conjunct.share;
            match conjunct.node {
                Node::Range(range) => self.range = self.range.start.max(range.start)..self.range.end.min(range.end),
                Node::Docs(docs) if conjunct.share == 0.0 => self.range = docs.window().end..0,
                Node::Docs(docs) => {
                    self.is_sparse |= conjunct.share * (docs.window().len() as f64) < f64::from(BLOCK_ROWS / 8);
                    self.candidates.push(Arc::new(docs));
                }
                _ => {
                    conjunct.is_hint = is_hint;
                    self.tests.conjuncts.push(conjunct);
                }
            }
        }
        self.tests.sort();
        Ok(())
    }

    /// The span of rows that may pass.
    pub(crate) fn range(&self) -> Range<u32> {
        self.range.clone()
    }

    /// An estimate of how many rows pass.
    pub(crate) fn expected_rows(&self) -> usize {
        self.expected_rows as usize
    }

    /// Takes the first block off `todo` that may hold a match, and gives its rows that pass.
    pub(crate) fn next_docs(&mut self, todo: &mut Range<u32>, columns: &mut SegmentColumns) -> Result<Option<DocSet>> {
        let end = todo.end.min(self.range.end);
        let first = todo.start.max(self.range.start);
        let first = self.candidates.iter().try_fold(first, |first, docs| docs.next_within(first..end));
        let Some(first) = first.filter(|first| *first < end) else {
            todo.start = todo.end;
            return Ok(None);
        };
        todo.start = if self.is_sparse { end } else { end.min((first / BLOCK_ROWS + 1) * BLOCK_ROWS) };
        let mut docs = DocSet::full(first..todo.start);
        self.candidates.iter().for_each(|candidates| docs.intersect(candidates));
        self.tests.narrow(columns, &mut docs)?;
        Ok(Some(docs))
    }

    /// Takes blocks off `todo` until at least `wanted` rows have passed, or it is used up. They are listed in `listed`
    /// unless they are consecutive.
    pub(crate) fn next_rows<'a>(
        &mut self,
        todo: &mut Range<u32>,
        wanted: usize,
        columns: &mut SegmentColumns,
        listed: &'a mut Vec<u32>,
    ) -> Result<Rows<'a>> {
        listed.clear();
        while let Some(docs) = self.next_docs(todo, columns)? {
            if listed.is_empty() && docs.len() == docs.window().len() {
                return Ok(Rows::Range(docs.window()));
            }
            docs.push_docs(listed);
            if listed.len() >= wanted {
                break;
            }
        }
        Ok(Rows::List(listed))
    }
}
