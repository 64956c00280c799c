//! Dynamic filters: the keys that a join's other side holds, or the worst row that a sort still keeps.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::physical_expr::expressions::{InListExpr, NoOp};
use datafusion::physical_expr::{DynamicFilterTracking, PhysicalExprRef, split_conjunction};
use datafusion::physical_expr_common::physical_expr::snapshot_physical_expr;

use crate::expr::{as_literal, is_movable, substitute};
use crate::filter::Predicate;
use crate::snapshot::Snapshot;
use crate::workarounds::without_added_zero;

#[derive(Debug, Clone)]
pub(crate) struct Hint {
    pub(crate) filter: PhysicalExprRef,
    /// What each of the filter's columns is in terms of the table, if anything.
    pub(crate) columns: Arc<[Option<PhysicalExprRef>]>,
}

/// A join takes `-0.0` for `0.0`, and its filter does not. Only on a stored column do we test both.
fn computes_floats(expr: &PhysicalExprRef, schema: &Schema) -> Result<bool> {
    // The keys of a join on several columns are tested as one struct.
    let is_float = |data_type: &DataType| match data_type {
        DataType::Struct(fields) => fields.iter().any(|field| field.data_type().is_floating()),
        other => other.is_floating(),
    };
    expr.exists(|node| Ok(!node.children().is_empty() && is_float(&node.data_type(schema)?)))
}

/// Whether it has a list of floats that DataFusion would search, which it does by their bits. The scan takes a list over
/// only if that stands alone and has no NULL.
fn lists_float_bits(conjunct: &PhysicalExprRef, schema: &Schema) -> Result<bool> {
    conjunct.exists(|node| {
        let Some(list) = node.downcast_ref::<InListExpr>() else { return Ok(false) };
        let has_null = || list.list().iter().any(|item| as_literal(item).is_none_or(ScalarValue::is_null));
        Ok(list.expr().data_type(schema)?.is_floating() && (!Arc::ptr_eq(node, conjunct) || has_null()))
    })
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
    pub(crate) fn expressions(&self, schema: &Schema) -> Result<Vec<PhysicalExprRef>> {
        let mut exprs = Vec::new();
        for (hint, _) in &self.watched {
            for conjunct in split_conjunction(&snapshot_physical_expr(Arc::clone(&hint.filter))?) {
                let expr =
                    substitute(conjunct, |index| hint.columns[index].clone().unwrap_or_else(|| Arc::new(NoOp::new())))?;
                let bare =
                    |node| Ok(without_added_zero(&node).cloned().map_or(Transformed::no(node), Transformed::yes));
                let expr = expr.transform_up(bare)?.data;
                if is_movable(&expr)
                    && !expr.exists(|node| Ok(node.is::<NoOp>()))?
                    && !computes_floats(&expr, schema)?
                    && !lists_float_bits(&expr, schema)?
                {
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
            _ => (Predicate::new(&self.expressions(&snapshot.schema)?, snapshot).with_implied_sets(snapshot), true),
        };
        Ok((self.current.insert(predicate), is_new))
    }
}
