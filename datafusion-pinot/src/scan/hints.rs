//! Dynamic filters: the keys that a join's other side holds, or the worst row that a sort still keeps.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_expr::expressions::NoOp;
use datafusion::physical_expr::{DynamicFilterTracking, PhysicalExprRef, split_conjunction};
use datafusion::physical_expr_common::physical_expr::snapshot_physical_expr;

use crate::expr::{is_movable, substitute};
use crate::filter::Predicate;
use crate::snapshot::Snapshot;

#[derive(Debug, Clone)]
pub(crate) struct Hint {
    pub(crate) filter: PhysicalExprRef,
    /// What each of the filter's columns is in terms of the table, if anything.
    pub(crate) columns: Arc<[Option<PhysicalExprRef>]>,
}

/// The current state of some hints.
pub(crate) struct Hints {
    watched: Vec<(Hint, DynamicFilterTracking)>,
    current: Option<Predicate>,
}

impl Hints {
    pub(crate) fn new(hints: &[Hint]) -> Self {
        Self {
            watched: hints.iter().map(|hint| (hint.clone(), DynamicFilterTracking::classify(&hint.filter))).collect(),
            current: None,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.watched.is_empty()
    }

    /// The conjuncts that the hints have now, over the table's columns.
    pub(crate) fn expressions(&self) -> Result<Vec<PhysicalExprRef>> {
        let mut exprs = Vec::new();
        for (hint, _) in &self.watched {
            for conjunct in split_conjunction(&snapshot_physical_expr(Arc::clone(&hint.filter))?) {
                let expr =
                    substitute(conjunct, |index| hint.columns[index].clone().unwrap_or_else(|| Arc::new(NoOp::new())))?;
                if is_movable(&expr) && !expr.exists(|node| Ok(node.is::<NoOp>()))? {
                    exprs.push(expr);
                }
            }
        }
        Ok(exprs)
    }

    /// The hints as a predicate, and whether it is new since the last call.
    pub(crate) fn poll(&mut self, snapshot: &Snapshot) -> Result<(&Predicate, bool)> {
        let changes =
            self.watched.iter_mut().filter_map(|(_, tracking)| tracking.watcher()).map(|watcher| watcher.changed());
        let changed = changes.filter(|changed| *changed).count() > 0;
        let (predicate, is_new) = match self.current.take() {
            Some(predicate) if !changed => (predicate, false),
            _ => (Predicate::new(&self.expressions()?, snapshot).with_implied_sets(snapshot), true),
        };
        Ok((self.current.insert(predicate), is_new))
    }
}
