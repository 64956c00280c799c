//! What Pinot does with a query's clauses before it looks at any type.

use std::ops::ControlFlow;

use datafusion::common::{DataFusionError, Result, plan_err};
use datafusion::sql::sqlparser::ast::{
    Expr, GroupByExpr, Ident, LimitClause, OrderByKind, Query, Select, SelectItem, SetExpr, TableFactor, Value,
    VisitMut, VisitorMut, visit_expressions,
};

use super::expressions::{self, Context, is_aggregate};

pub(super) struct Rewriter {
    pub(super) handles_nulls: bool,
    /// For each enclosing query, whether it has GROUP BY.
    grouped: Vec<bool>,
}

fn has_aggregate(expr: &Expr) -> bool {
    visit_expressions(expr, |node| if is_aggregate(node) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        .is_break()
}

fn item_expr(item: &SelectItem) -> Option<&Expr> {
    match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    }
}

/// Puts expressions in place of their aliases, which shadow columns.
struct Aliases<'a> {
    items: &'a [SelectItem],
    /// How deep the visit is in an expression that is left alone.
    sheltered: usize,
}

impl VisitorMut for Aliases<'_> {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        let aliased = self.items.iter().find_map(|item| match (item, &*expr) {
            (SelectItem::ExprWithAlias { expr, alias }, Expr::Identifier(name)) if alias.value == name.value => {
                Some(expr)
            }
            _ => None,
        });
        match aliased.filter(|_| self.sheltered == 0) {
            Some(aliased) => {
                *expr = aliased.clone();
                self.sheltered = 1;
            }
            None => {
                let is_settled = is_aggregate(expr) || self.items.iter().any(|item| item_expr(item) == Some(expr));
                self.sheltered += usize::from(self.sheltered > 0 || is_settled);
            }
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

    fn post_visit_expr(&mut self, _: &mut Expr) -> ControlFlow<()> {
        self.sheltered = self.sheltered.saturating_sub(1);
        ControlFlow::Continue(())
    }
}

/// Names each output as Pinot does. A name that comes again gets a number, since Arrow's readers need them distinct.
fn name_outputs(select: &mut Select, is_outermost: bool) {
    let mut taken = std::collections::BTreeSet::new();
    let has_wildcard = select.projection.iter().any(|item| item_expr(item).is_none());
    for item in &mut select.projection {
        let (expr, name, is_column) = match &*item {
            SelectItem::ExprWithAlias { expr, alias } => (expr, alias.value.clone(), false),
            SelectItem::UnnamedExpr(expr @ Expr::Identifier(name)) => (expr, name.value.clone(), true),
            SelectItem::UnnamedExpr(Expr::CompoundIdentifier(_)) => continue,
            SelectItem::UnnamedExpr(expr) => (expr, expressions::name_of(expr), false),
            _ => continue,
        };
        if is_column && has_wildcard {
            taken.insert(name.to_lowercase());
        }
        let numbered = (1..).map(|number| if number == 1 { name.clone() } else { format!("{name}_{number}") });
        let own = numbered.into_iter().find(|candidate| taken.insert(candidate.to_lowercase())).unwrap_or_default();
        if !is_column || own != name {
            // An inner alias stays unquoted, so that the outer query finds it in any case.
            let alias = if is_outermost { Ident::with_quote('"', own) } else { Ident::new(own) };
            *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias };
        }
    }
}

impl Rewriter {
    pub(super) fn new(handles_nulls: bool) -> Self {
        Self { handles_nulls, grouped: Vec::new() }
    }

    fn rewrite_query(&mut self, query: &mut Query) -> Result<()> {
        let SetExpr::Select(select) = &mut *query.body else {
            self.grouped.push(false);
            return Ok(());
        };
        let mut aliases = Aliases { items: &select.projection, sheltered: 0 };
        let _ = (
            select.group_by.visit(&mut aliases),
            select.having.visit(&mut aliases),
            query.order_by.visit(&mut aliases),
        );
        let mut aggregates = select.projection.iter().filter_map(item_expr).any(has_aggregate);
        let has_wildcard = select.projection.iter().any(|item| item_expr(item).is_none());
        if let Some(OrderByKind::Expressions(keys)) = query.order_by.as_mut().map(|order| &mut order.kind) {
            for key in keys {
                aggregates |= has_aggregate(&key.expr);
                key.expr = expressions::sort_key(key.expr.clone())?;
                let position = select.projection.iter().position(|item| item_expr(item) == Some(&key.expr));
                if let Some(position) = position.filter(|_| !has_wildcard) {
                    key.expr = Expr::value(Value::Number((position + 1).to_string(), false));
                }
            }
        }
        let keys = match &select.group_by {
            GroupByExpr::Expressions(keys, _) => keys.as_slice(),
            GroupByExpr::All(_) => &[],
        };
        let is_outermost = self.grouped.is_empty();
        self.grouped.push(!keys.is_empty());

        // Only such a query is one that the single-stage engine runs.
        let reads_one_table = matches!(select.from.as_slice(), [from] if from.joins.is_empty() && matches!(from.relation, TableFactor::Table { .. }));
        if is_outermost && reads_one_table && query.with.is_none() {
            if select.having.is_some() && (keys.is_empty() || !aggregates) {
                return plan_err!("Pinot ignores HAVING unless the query has GROUP BY and selects an aggregate");
            }
            let spelling = |expr: &Expr| expressions::name_of(expr).to_lowercase();
            let is_selected = |key: &Expr| {
                let wanted = spelling(key);
                matches!(key, Expr::Value(_))
                    || select.projection.iter().filter_map(item_expr).any(|item| spelling(item) == wanted)
            };
            if !aggregates && !keys.iter().all(is_selected) {
                return plan_err!("Pinot ignores GROUP BY unless the query selects an aggregate or every key");
            }
            let takes_offset = query.order_by.is_some() && keys.is_empty() && !aggregates && select.distinct.is_none();
            match &mut query.limit_clause {
                Some(LimitClause::LimitOffset { offset, .. }) if !takes_offset => *offset = None,
                Some(LimitClause::OffsetCommaLimit { offset, .. }) if !takes_offset => {
                    *offset = Expr::value(Value::Number("0".into(), false))
                }
                _ => {}
            }
        }
        name_outputs(select, is_outermost);
        Ok(())
    }
}

fn flow(result: Result<()>) -> ControlFlow<DataFusionError> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl VisitorMut for Rewriter {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Self::Break> {
        flow(self.rewrite_query(query))
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Self::Break> {
        self.grouped.pop();
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        // Outside a query there are only DataFusion's own statements.
        let Some(&is_grouped) = self.grouped.last() else { return ControlFlow::Continue(()) };
        let own = std::mem::replace(expr, Expr::value(Value::Null));
        flow(
            expressions::rewrite(own, Context { handles_nulls: self.handles_nulls, is_grouped })
                .map(|rewritten| *expr = rewritten),
        )
    }
}
