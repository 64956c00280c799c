//! A predicate compiled for one segment, which narrows the rows of a block.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, BooleanArray};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::common::cast::as_boolean_array;
use datafusion::common::{Result, internal_err};
use pinot_segment::{DocSet, IdSet};

use super::predicate::{Leaf, Shape, Test};
use crate::block::SegmentColumns;
use crate::error::IntoQueryResult;
use crate::expr::Evaluator;

/// Conjuncts are put in order again after this many blocks, by what they have really let through.
const BLOCKS_BETWEEN_SORTS: u32 = 8;

pub(super) enum Node {
    /// Consecutive rows. All rows and no rows are ranges too.
    Range(Range<u32>),
    /// The answer of an index.
    Docs(DocSet),
    /// A test of stored ids or bytes, with the result that null rows get instead.
    Stored {
        column: usize,
        test: StoredTest,
        negated: bool,
        nulls_pass: bool,
    },
    /// Anything else, evaluated by DataFusion on the rows that are left.
    Expr(Evaluator),
    And(Conjunction),
    Or(Vec<Node>),
}

pub(super) enum StoredTest {
    Nothing,
    Ids(IdSet),
    /// The leaf's own test, on raw values.
    Raw(Arc<Leaf>),
}

/// A node with what is known of its worth.
pub(super) struct Conjunct {
    pub(super) node: Node,
    /// Roughly the nanoseconds for each row tested.
    pub(super) cost: f64,
    /// The share of rows that pass: first a guess, then measured.
    pub(super) share: f64,
    pub(super) can_fail: bool,
    /// An operator above applies this test again, so it may be skipped.
    pub(super) is_hint: bool,
}

#[derive(Default)]
pub(super) struct Conjunction {
    pub(super) conjuncts: Vec<Conjunct>,
    blocks: u32,
}

impl Conjunction {
    /// Cheap and selective first. Those that can fail come last, in the order written, since earlier ones guard them.
    pub(super) fn sort(&mut self) {
        let rank = |conjunct: &Conjunct| {
            if conjunct.can_fail { f64::INFINITY } else { conjunct.cost / (1.01 - conjunct.share) }
        };
        self.conjuncts.sort_by(|left, right| rank(left).total_cmp(&rank(right)));
    }

    pub(super) fn narrow(&mut self, columns: &mut SegmentColumns, docs: &mut DocSet) -> Result<()> {
        let mut rows = docs.len();
        for conjunct in &mut self.conjuncts {
            if rows == 0 {
                break;
            }
            match conjunct.node.narrow(columns, docs) {
                // The operator that sent a hint judges the same rows, or fewer, and reports what matters.
                Err(_) if conjunct.is_hint => conjunct.node = Node::Range(0..u32::MAX),
                result => result?,
            }
            let before = std::mem::replace(&mut rows, docs.len());
            conjunct.share = 0.5 * conjunct.share + 0.5 * rows as f64 / before as f64;
        }
        self.blocks += 1;
        if self.blocks.is_multiple_of(BLOCKS_BETWEEN_SORTS) {
            // A row that a hint removes saves decoding it and passing it up, which takes a few nanoseconds.
            self.conjuncts.retain(|conjunct| !conjunct.is_hint || conjunct.cost < 0.5 + 8.0 * (1.0 - conjunct.share));
            self.sort();
        }
        Ok(())
    }
}

impl Node {
    /// Removes the rows of `docs` that do not pass. After an error, `docs` still holds every row that might.
    pub(super) fn narrow(&mut self, columns: &mut SegmentColumns, docs: &mut DocSet) -> Result<()> {
        match self {
            Self::Range(range) => {
                let mut inside = DocSet::empty(docs.window());
                inside.insert_range(range.clone());
                docs.intersect(&inside);
            }
            Self::Docs(matches) => docs.intersect(matches),
            Self::And(conjunction) => conjunction.narrow(columns, docs)?,
            Self::Or(nodes) => {
                let mut failing = docs.clone();
                for node in nodes {
                    let mut passing = failing.clone();
                    node.narrow(columns, &mut passing)?;
                    failing.subtract(&passing);
                    if failing.is_empty() {
                        break;
                    }
                }
                docs.subtract(&failing);
            }
            Self::Stored { column, test, negated, nulls_pass } => {
                let Some(stored) = columns.stored(*column)? else {
                    return internal_err!("column {column} is not stored");
                };
                let nulls = stored.null_docs(docs.window())?;
                let mut passing = docs.clone();
                match test {
                    StoredTest::Ids(ids) => stored.cursor.keep_ids(ids, &mut passing).in_query()?,
                    StoredTest::Raw(leaf) => match &leaf.shape {
                        Some(Shape { test: Test::In(set), .. }) => {
                            stored.cursor.keep_values(set, &mut passing).in_query()?
                        }
                        Some(Shape { test: Test::Matches(pattern), .. }) => {
                            stored.cursor.keep_matching(&**pattern, &mut passing).in_query()?
                        }
                        _ => return internal_err!("{} is not a test of raw values", leaf.expr),
                    },
                    StoredTest::Nothing => passing = DocSet::empty(docs.window()),
                }
                settle(&mut passing, *negated, nulls.as_ref(), *nulls_pass);
                docs.intersect(&passing);
            }
            Self::Expr(evaluator) => {
                let mut listed = Vec::new();
                let mut rest = docs.rows(&mut listed);
                while !rest.is_empty() {
                    let passing = evaluator.evaluate(&mut columns.block(rest.clone()))?.remove(0);
                    let rows;
                    (rows, rest) = rest.split_at(passing.len());
                    docs.retain(&rows, &true_rows(as_boolean_array(&passing)?));
                }
            }
        }
        Ok(())
    }
}

/// Turns the rows whose stored value meets a test into the rows that pass. A null row's placeholder says nothing.
pub(super) fn settle(docs: &mut DocSet, negated: bool, nulls: Option<&DocSet>, nulls_pass: bool) {
    if negated {
        docs.invert();
    }
    match nulls {
        Some(nulls) if nulls_pass => docs.unite(nulls),
        Some(nulls) => docs.subtract(nulls),
        None => {}
    }
}

pub(crate) fn true_rows(results: &BooleanArray) -> BooleanBuffer {
    results.nulls().map_or_else(|| results.values().clone(), |valid| results.values() & valid.inner())
}
