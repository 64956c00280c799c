//! Compiles a predicate for one segment: indexes first, then ids, then values.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::cast::as_boolean_array;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::NotExpr;
use pinot_segment::{DocSet, IdSet, PinotType, ValueSet};

use super::node::{Conjunct, Conjunction, Node, StoredTest, settle, true_rows};
use super::predicate::{Leaf, Predicate, Shape, Test};
use super::prune::Verdict;
use crate::block::{Codes, Input, SegmentColumns, StoredColumn};
use crate::error::IntoQueryResult;
use crate::expr::{Evaluator, Function, dictionary_column};
use crate::functions::json::IndexedMatch;
use crate::metrics::ScanMetrics;

/// Roughly the nanoseconds that each kind of test takes for one row. Only their proportions matter.
mod cost {
    pub const BITMAP: f64 = 0.01;
    pub const VECTOR: f64 = 0.1;
    pub const LOOK_UP: f64 = 0.5;
    pub const RAW_NUMBER: f64 = 0.5;
    pub const LIST: f64 = 2.0;
    pub const EXPRESSION: f64 = 4.0;
    pub const RAW_BYTES: f64 = 10.0;
}

pub(super) struct Compiler<'a> {
    pub(super) columns: &'a mut SegmentColumns,
    pub(super) metrics: &'a ScanMetrics,
    /// Whether the rows are the segment's own, which its metadata describes, and not a star-tree's records.
    pub(super) has_metadata: bool,
}

fn conjunct(node: Node, cost: f64, share: f64) -> Conjunct {
    Conjunct { node, cost, share, can_fail: false, is_hint: false }
}

/// What is under the `NOT`s at the top of `expr`, and whether they are odd in number.
fn without_negation(expr: &PhysicalExprRef) -> (&PhysicalExprRef, bool) {
    let Some(negation) = expr.downcast_ref::<NotExpr>() else { return (expr, false) };
    let (inner, is_negated) = without_negation(negation.arg());
    (inner, !is_negated)
}

impl Compiler<'_> {
    fn constant(&self, passes: bool) -> Conjunct {
        conjunct(Node::Range(0..if passes { self.columns.total_docs() } else { 0 }), 0.0, passes.into())
    }

    fn of_docs(&self, docs: DocSet) -> Conjunct {
        let share = docs.len() as f64 / f64::from(self.columns.total_docs().max(1));
        conjunct(Node::Docs(docs), cost::BITMAP, share)
    }

    /// Compiles conjuncts of which about `rows` rows will be tested, stopping at one that nothing passes.
    pub(super) fn conjuncts(&mut self, predicates: &[Predicate], mut rows: f64) -> Result<Vec<Conjunct>> {
        // Sets are cheap to compile, and tell the others how few rows remain. Those that can fail keep their order.
        let mut predicates: Vec<&Predicate> = predicates.iter().collect();
        predicates.sort_by_key(|predicate| predicate.as_set().is_none());
        let mut compiled = Vec::with_capacity(predicates.len());
        for predicate in predicates {
            let conjunct = self.compile(predicate, rows)?;
            rows *= conjunct.share;
            match &conjunct.node {
                Node::Range(range) if range.is_empty() => return Ok(vec![conjunct]),
                Node::Range(range) if range.len() >= self.columns.total_docs() as usize => {}
                _ => compiled.push(conjunct),
            }
        }
        Ok(compiled)
    }

    fn compile(&mut self, predicate: &Predicate, rows: f64) -> Result<Conjunct> {
        match predicate {
            Predicate::Leaf(leaf) => self.leaf(leaf, rows),
            Predicate::And(parts) => {
                let mut all = Conjunction::default();
                all.conjuncts = self.conjuncts(parts, rows)?;
                if all.conjuncts.len() <= 1 {
                    return Ok(all.conjuncts.pop().unwrap_or_else(|| self.constant(true)));
                }
                all.sort();
                let (cost, share) = all
                    .conjuncts
                    .iter()
                    .fold((0.0, 1.0), |(cost, share), part| (cost + share * part.cost, share * part.share));
                let can_fail = all.conjuncts.iter().any(|part| part.can_fail);
                Ok(Conjunct { can_fail, ..conjunct(Node::And(all), cost, share) })
            }
            Predicate::Or(parts) => {
                let mut any = parts.iter().map(|part| self.compile(part, rows)).collect::<Result<Vec<_>>>()?;
                any.retain(|part| !matches!(&part.node, Node::Range(range) if range.is_empty()));
                if any.len() <= 1 {
                    return Ok(any.pop().unwrap_or_else(|| self.constant(false)));
                }
                let can_fail = any.iter().any(|part| part.can_fail);
                if !can_fail {
                    any.sort_by(|left, right| left.cost.total_cmp(&right.cost));
                }
                let (cost, failing) = any
                    .iter()
                    .fold((0.0, 1.0), |(cost, failing), part| (cost + part.cost, failing * (1.0 - part.share)));
                Ok(Conjunct {
                    can_fail,
                    ..conjunct(Node::Or(any.into_iter().map(|part| part.node).collect()), cost, 1.0 - failing)
                })
            }
        }
    }

    fn leaf(&mut self, leaf: &Arc<Leaf>, rows: f64) -> Result<Conjunct> {
        let snapshot = Arc::clone(self.columns.snapshot());
        let share = match leaf.judge(&snapshot, self.columns.segment()) {
            Verdict::Some(share) => share,
            certain if self.has_metadata => return Ok(self.constant(certain == Verdict::All)),
            certain => certain.share(),
        };
        if let Some(column) = leaf.column {
            let function = || Function::of_column(&leaf.expr, &snapshot.schema.fields()[column]);
            if let Input::Constant(value) = self.columns.input(column)?
                && let Ok(result) = function()?.apply(value.to_array()?)
            {
                return Ok(self.constant(as_boolean_array(&result)?.true_count() == 1));
            }
            let (test, is_negated) = without_negation(&leaf.expr);
            let json_match = IndexedMatch::of(test);
            if let Some(call) = &json_match
                && let Some(mut docs) = call.docs(self.columns)?
            {
                if is_negated {
                    docs.invert();
                }
                self.metrics.json_index.add(1);
                return Ok(self.of_docs(docs));
            }
            if let Some(shape) = &leaf.shape
                && let Some(compiled) = self.shaped(leaf, column, shape, rows, share)?
            {
                return Ok(compiled);
            }
            if (json_match.is_some() || dictionary_column(&leaf.expr).is_some())
                && let Some(codes) = self.columns.codes(column)?.filter(|codes| codes.len() as f64 <= 2.0 * rows + 64.0)
                && let Ok((ids, nulls_pass)) = passing_codes(&function()?, &codes)
            {
                return self.of_ids(column, ids, false, nulls_pass, rows);
            }
        }
        let node = Node::Expr(Evaluator::new(leaf.program(&snapshot.schema)?));
        Ok(Conjunct { can_fail: leaf.can_fail, ..conjunct(node, cost::EXPRESSION, share) })
    }

    /// `None` if the column is not stored in a form that the test runs on.
    fn shaped(
        &mut self,
        leaf: &Arc<Leaf>,
        column: usize,
        shape: &Shape,
        rows: f64,
        share: f64,
    ) -> Result<Option<Conjunct>> {
        let Some(stored) = self.columns.stored(column)? else { return Ok(None) };
        let (negated, nulls_pass) = (shape.negated, shape.on_null == Some(true));
        let on_stored = |test, cost| conjunct(Node::Stored { column, test, negated, nulls_pass }, cost, share);
        let source = Arc::clone(stored.column());
        let ids = match (&shape.test, source.cardinality()) {
            (Test::IsNull, _) => return Ok(Some(on_stored(StoredTest::Nothing, cost::BITMAP))),
            (Test::In(set), Some(_)) => source.ids_in(set),
            // Searching a dictionary is only worth it if a fair part of its entries would be tested anyway.
            (Test::Matches(_), Some(entries)) if f64::from(entries) > 16.0 * rows + 64.0 => return Ok(None),
            (Test::Matches(pattern), Some(_)) => source.ids_matching(&**pattern),
            (_, None) if !source.metadata().is_single_value => return Ok(None),
            (test, None) => {
                let is_bytes =
                    matches!(source.metadata().data_type, PinotType::String | PinotType::Json | PinotType::Bytes);
                let scan = on_stored(
                    StoredTest::Raw(Arc::clone(leaf)),
                    if is_bytes { cost::RAW_BYTES } else { cost::RAW_NUMBER },
                );
                return match test {
                    Test::In(set) => self.raw_set(column, set, scan, nulls_pass, rows),
                    _ => Ok(scan),
                }
                .map(Some);
            }
        };
        self.of_ids(column, ids.in_query()?, negated, nulls_pass, rows).map(Some)
    }

    fn stored(&mut self, column: usize) -> Result<&mut StoredColumn> {
        self.columns
            .stored(column)?
            .ok_or_else(|| datafusion::common::internal_datafusion_err!("column {column} is not stored"))
    }

    /// Tries the bloom filter and the range index before settling for `scan`.
    fn raw_set(
        &mut self,
        column: usize,
        set: &ValueSet,
        scan: Conjunct,
        nulls_pass: bool,
        rows: f64,
    ) -> Result<Conjunct> {
        let stored = self.stored(column)?;
        let some_nulls_pass = stored.has_nulls() && nulls_pass;
        if !some_nulls_pass && !stored.column().bloom_may_hold(set).in_query()? {
            self.metrics.pruned_by_bloom_filter.add(1);
            return Ok(self.constant(false));
        }
        let Some(mut found) = stored.column().range_candidates(set, rows as usize).in_query()? else { return Ok(scan) };
        let nulls = stored.null_docs(found.docs.window())?;
        settle(&mut found.docs, false, nulls.as_ref(), nulls_pass);
        self.metrics.range_index.add(1);
        let candidates = self.of_docs(found.docs);
        if found.is_exact {
            return Ok(candidates);
        }
        let (mut both, share) = (Conjunction::default(), candidates.share);
        both.conjuncts = vec![candidates, scan];
        Ok(conjunct(Node::And(both), cost::BITMAP + share * cost::RAW_NUMBER, share))
    }

    fn of_ids(&mut self, column: usize, ids: IdSet, negated: bool, nulls_pass: bool, rows: f64) -> Result<Conjunct> {
        let stored = self.stored(column)?;
        let (source, has_nulls) = (Arc::clone(stored.column()), stored.has_nulls());
        let is_single_value = source.metadata().is_single_value;
        let (ids, negated) = if negated && is_single_value { (ids.complement(), false) } else { (ids, negated) };
        let matching = ids.len() as f64 / f64::from(source.cardinality().unwrap_or(1));
        let share = if negated { 1.0 - matching } else { matching };
        let on_stored =
            |test, negated, cost| conjunct(Node::Stored { column, test, negated, nulls_pass }, cost, share.max(0.001));
        if ids.is_empty() || (is_single_value && matching == 1.0) {
            let passes = share == 1.0;
            return Ok(if has_nulls && nulls_pass != passes {
                on_stored(StoredTest::Nothing, passes, cost::BITMAP)
            } else {
                self.constant(passes)
            });
        }
        if !has_nulls && let Some(range) = source.sorted_range(&ids).in_query()? {
            self.metrics.sorted_index.add(1);
            let share = range.len() as f64 / f64::from(source.total_docs().max(1));
            return Ok(conjunct(Node::Range(range), cost::BITMAP, share));
        }
        if let Some(mut docs) = source.indexed_docs(&ids, rows as usize).in_query()? {
            let nulls = stored.null_docs(docs.window())?;
            settle(&mut docs, negated, nulls.as_ref(), nulls_pass);
            if source.has_sorted_index() { &self.metrics.sorted_index } else { &self.metrics.inverted_index }.add(1);
            return Ok(self.of_docs(docs));
        }
        let cost = match (is_single_value, ids.is_vectorized()) {
            (false, _) => cost::LIST,
            (true, true) => cost::VECTOR,
            (true, false) => cost::LOOK_UP,
        };
        Ok(Conjunct { share, ..on_stored(StoredTest::Ids(ids), negated, cost) })
    }
}

/// Evaluates a predicate once for each dictionary entry, and for NULL.
fn passing_codes(predicate: &Function, codes: &Codes) -> Result<(IdSet, bool)> {
    let (mut ranges, mut first) = (Vec::new(), 0);
    for values in codes.all_values() {
        let passing = true_rows(as_boolean_array(&predicate.apply(values?)?)?);
        ranges.extend(passing.set_slices().map(|(start, end)| first + start as u32..first + end as u32));
        first += passing.len() as u32;
    }
    let nulls_pass = ranges.last().is_some_and(|last| last.end > codes.cardinality);
    Ok((IdSet::new(ranges, codes.cardinality), nulls_pass))
}
