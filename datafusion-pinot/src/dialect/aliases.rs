//! Aliases and positions in `GROUP BY`, `HAVING` and `ORDER BY`.

use std::ops::ControlFlow;

use datafusion::common::{Result, internal_err};
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, OrderByExpr, Query, Select, SelectItem, SetExpr, TableFactor, Value, Visit, VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

use super::expressions::{is_aggregate, sort_key};
use super::syntax::{contains, has_aggregate, has_wildcard, item_expr, order_keys, position};

/// Puts expressions in place of their aliases, which shadow columns.
struct Substitution<'a> {
    items: &'a [SelectItem],
    /// Pinot's single-stage engine does so even inside an aggregate, or inside an expression that is selected.
    reaches_everywhere: bool,
    /// How deep the visit is in an expression that is left alone.
    sheltered: usize,
}

fn aliases(items: &[SelectItem]) -> impl Iterator<Item = (&Ident, &Expr)> {
    items.iter().filter_map(|item| match item {
        SelectItem::ExprWithAlias { expr, alias } => Some((alias, expr)),
        _ => None,
    })
}

/// What `expr` stands for, if it is an alias.
fn aliased<'a>(expr: &Expr, items: &'a [SelectItem]) -> Option<&'a Expr> {
    let Expr::Identifier(name) = expr else { return None };
    aliases(items).find(|(alias, _)| alias.value == name.value).map(|(_, expr)| expr)
}

fn is_named(expr: &Expr, name: &Ident) -> bool {
    matches!(expr, Expr::Identifier(own) if own.value.eq_ignore_ascii_case(&name.value))
}

impl VisitorMut for Substitution<'_> {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if self.sheltered > 0 {
            self.sheltered += 1;
        } else if let Some(aliased) = aliased(expr, self.items) {
            *expr = aliased.clone();
            self.sheltered = 1;
        } else if !self.reaches_everywhere
            && (is_aggregate(expr) || self.items.iter().any(|item| item_expr(item) == Some(expr)))
        {
            self.sheltered = 1;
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

fn substitute(clause: &mut impl VisitMut, items: &[SelectItem], reaches_everywhere: bool) {
    let _ = clause.visit(&mut Substitution { items, reaches_everywhere, sheltered: 0 });
}

/// Whether Pinot's way would put an aggregate inside another.
fn would_nest_aggregates(clause: &impl Visit, items: &[SelectItem]) -> bool {
    let names_aggregate = |node: &Expr| aliased(node, items).is_some_and(has_aggregate);
    contains(clause, |node| is_aggregate(node) && contains(node, names_aggregate))
}

/// Whether the single-stage engine would run the query. Where it would refuse, the standard meaning is the useful one.
fn pinot_accepts(select: &Select, keys: &[OrderByExpr]) -> bool {
    let items = &select.projection;
    let group_by = |reaches_everywhere| {
        let mut clause = select.group_by.clone();
        substitute(&mut clause, items, reaches_everywhere);
        clause
    };
    !would_nest_aggregates(&select.having, items)
        && !keys.iter().any(|key| would_nest_aggregates(key, items))
        && group_by(true) == group_by(false)
}

/// Whether DataFusion would take a name in `key` for an output, where it means a column.
fn is_shadowed(key: &Expr, select: &Select) -> bool {
    aliases(&select.projection).any(|(alias, aliased)| {
        // A name that differs from an alias in case is a column to Pinot, if there is one.
        let is_column = || {
            contains(&select.projection, |node| is_named(node, alias))
                || contains(&select.selection, |node| is_named(node, alias))
                || contains(key, |node| is_aggregate(node) && contains(node, |inner| is_named(inner, alias)))
        };
        !is_named(aliased, alias) && contains(key, |node| is_named(node, alias)) && is_column()
    })
}

fn as_position(index: usize) -> Expr {
    Expr::value(Value::Number((index + 1).to_string(), false))
}

/// Replaces the aliases in each clause, and makes each key of `ORDER BY` a position if it is selected. It says whether
/// the other keys need [`sort_outside`].
pub(super) fn resolve(select: &mut Select, keys: &mut [OrderByExpr], is_single_stage: bool) -> Result<bool> {
    let has_aliases = aliases(&select.projection).next().is_some();
    let reaches_everywhere = has_aliases && is_single_stage && pinot_accepts(select, keys);
    let items = &select.projection;
    if has_aliases {
        substitute(&mut select.group_by, items, reaches_everywhere);
        substitute(&mut select.having, items, reaches_everywhere);
    }
    let has_positions = !has_wildcard(items);
    let mut is_any_shadowed = false;
    for key in keys {
        let mut expr = key.expr.clone();
        // Under DISTINCT, the single-stage engine sorts by a selected column even if an alias has its name.
        let is_distinct_column =
            is_single_stage && select.distinct.is_some() && items.iter().any(|item| item_expr(item) == Some(&expr));
        if !is_distinct_column {
            substitute(&mut expr, items, reaches_everywhere);
        }
        // The single-stage engine takes even an alias of an integer for a position.
        let place = position(if is_single_stage { &expr } else { &key.expr }).filter(|_| has_positions);
        if let Some(place) = place {
            let Some(selected) = items.get(place).and_then(item_expr) else { continue };
            expr = selected.clone();
        }
        let expr = sort_key(expr)?;
        let selected = items.iter().position(|item| item_expr(item) == Some(&expr));
        if let Some(index) = selected.filter(|_| has_positions) {
            key.expr = as_position(index);
        } else if !is_shadowed(&expr, select) {
            key.expr = expr;
        } else if select.distinct.is_none() {
            key.expr = expr;
            is_any_shadowed = true;
        }
    }
    Ok(is_any_shadowed)
}

/// Computes the keys of `ORDER BY` beside the outputs, where names mean columns, and sorts in a query around that.
pub(super) fn sort_outside(query: &mut Query) -> Result<()> {
    let SetExpr::Select(select) = &mut *query.body else { return Ok(()) };
    let mut hidden = Vec::new();
    for key in order_keys(&mut query.order_by).iter_mut().filter(|key| position(&key.expr).is_none()) {
        let alias = Ident::with_quote('"', format!("sort key {}", hidden.len() + 1));
        hidden.push(alias.to_string());
        let expr = std::mem::replace(&mut key.expr, Expr::Identifier(alias.clone()));
        select.projection.push(SelectItem::ExprWithAlias { expr, alias });
    }
    let template = format!("SELECT * EXCLUDE ({}) FROM (SELECT 1)", hidden.join(", "));
    let mut outer = Parser::new(&GenericDialect).try_with_sql(&template)?.parse_select()?;
    let TableFactor::Derived { subquery, .. } = &mut outer.from[0].relation else {
        return internal_err!("{template} has no subquery");
    };
    std::mem::swap(&mut subquery.body, &mut query.body);
    *query.body = SetExpr::Select(Box::new(outer));
    Ok(())
}
