//! Which part of Pinot computes an expression. The same operator can mean another thing in each.
//!
//! | Part | Computes | Rules of its own |
//! |---|---|---|
//! | A filter | The comparisons of `WHERE`, `HAVING` and `FILTER` | A literal takes its column's type |
//! | A transform | Anything else that reads rows | `+` gives a DOUBLE, and `CASE` has one type |
//! | A scalar function | Literals, and what follows `GROUP BY` | Integers stay integers, and NULL stays NULL |

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Distinct, Expr, GroupByExpr, OrderByExpr, Query, Select, SetExpr, TableFactor, UnaryOperator,
    Visit, VisitMut, Visitor, VisitorMut, visit_expressions_mut,
};

use super::expressions::{comparison_in, is_aggregate};
use super::syntax::{contains, group_keys, is_column, normalized};
use crate::functions::Place;

/// Whether the query has only the syntax that the single-stage engine runs.
pub(super) fn is_single_stage(query: &Query) -> bool {
    let SetExpr::Select(select) = &*query.body else { return false };
    let [from] = select.from.as_slice() else { return false };
    let needs_stages = |expr: &Expr| match expr {
        Expr::Function(call) => call.over.is_some() || call.name.to_string().eq_ignore_ascii_case("unnest"),
        Expr::Subquery(_) | Expr::InSubquery { .. } | Expr::Exists { .. } => true,
        other => matches!(other, Expr::Rollup(_) | Expr::Cube(_) | Expr::GroupingSets(_)),
    };
    query.with.is_none()
        && from.joins.is_empty()
        && matches!(from.relation, TableFactor::Table { .. })
        && matches!(&select.group_by, GroupByExpr::Expressions(_, modifiers) if modifiers.is_empty())
        && !matches!(select.distinct, Some(Distinct::On(_)))
        && !contains(query, needs_stages)
}

/// Tells the comparisons that make up `condition` that they are in `place`. Those among `keys` are computed earlier.
pub(super) fn mark_filter(condition: &mut Expr, place: Place, keys: &[Expr]) {
    if keys.contains(condition) {
        return;
    }
    match condition {
        Expr::BinaryOp { left, op: BinaryOperator::And | BinaryOperator::Or, right } => {
            mark_filter(left, place, keys);
            mark_filter(right, place, keys);
        }
        Expr::Nested(inner) | Expr::UnaryOp { op: UnaryOperator::Not, expr: inner } => mark_filter(inner, place, keys),
        other => comparison_in(other, place),
    }
}

/// Wraps each use of a group's key in `PRIOR`, which no query of DataFusion's can have.
struct KeyMarker {
    /// The keys that are more than a column, normalized.
    computed: Vec<Expr>,
    /// How deep the visit is in a key, an aggregate or a subquery.
    sheltered: usize,
    is_in_key: bool,
}

impl VisitorMut for KeyMarker {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if self.sheltered > 0 || is_aggregate(expr) {
            self.sheltered += 1;
        } else if is_column(expr) || !self.computed.is_empty() && self.computed.contains(&normalized(expr)) {
            self.sheltered = 1;
            self.is_in_key = true;
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        self.sheltered = self.sheltered.saturating_sub(1);
        if self.sheltered == 0 && std::mem::take(&mut self.is_in_key) {
            *expr = Expr::Prior(Box::new(expr.clone()));
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.sheltered += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.sheltered -= 1;
        ControlFlow::Continue(())
    }
}

/// Hides the uses of the keys of `GROUP BY` from [`reads_rows`], until [`unmark_keys`].
pub(super) fn mark_keys(select: &mut Select, order_keys: &mut [OrderByExpr]) {
    let keys = group_keys(select);
    let has_sets =
        |key: &&Expr| matches!(key, Expr::Rollup(_) | Expr::Cube(_) | Expr::GroupingSets(_) | Expr::Tuple(_));
    if keys.is_empty() || keys.iter().any(has_sets) {
        return;
    }
    let is_computed = |key: &&Expr| !is_column(key) && contains(*key, is_column);
    let computed = keys.into_iter().filter(is_computed).map(normalized).collect();
    let mut marker = KeyMarker { computed, sheltered: 0, is_in_key: false };
    let _ = VisitMut::visit(&mut select.projection, &mut marker);
    let _ = VisitMut::visit(&mut select.having, &mut marker);
    for key in order_keys {
        let _ = VisitMut::visit(key, &mut marker);
    }
}

pub(super) fn unmark_keys(tree: &mut impl VisitMut) {
    let _ = visit_expressions_mut(tree, |expr| {
        if let Expr::Prior(key) = expr {
            *expr = Expr::clone(key);
        }
        ControlFlow::<()>::Continue(())
    });
}

/// Whether it reads a column other than through an aggregate or a group's key.
pub(super) fn reads_rows(expr: &Expr) -> bool {
    struct Search {
        sheltered: usize,
    }

    impl Visitor for Search {
        type Break = ();

        fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
            if self.sheltered > 0 || matches!(expr, Expr::Prior(_)) || is_aggregate(expr) {
                self.sheltered += 1;
            } else if is_column(expr) {
                return ControlFlow::Break(());
            }
            ControlFlow::Continue(())
        }

        fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<()> {
            self.sheltered = self.sheltered.saturating_sub(1);
            ControlFlow::Continue(())
        }
    }
    expr.visit(&mut Search { sheltered: 0 }).is_break()
}
