//! What Pinot does with a query's clauses before it looks at any type.

use std::ops::ControlFlow;

use datafusion::common::{DataFusionError, Result, plan_err};
use datafusion::sql::sqlparser::ast::{Expr, Ident, Query, Select, SelectItem, SetExpr, Value, VisitorMut};

use super::expressions::{self, Context};
use super::syntax::{group_keys, has_aggregate, has_wildcard, item_expr, join_condition, normalized, order_keys};
use super::{aliases, stages};
use crate::functions::Place;

/// What the rewrite of the logical plan must know of the statement's text.
#[derive(Clone, Copy)]
pub(super) struct Facts {
    pub(super) handles_nulls: bool,
    /// Whether the single-stage engine can run it, if its table is one of Pinot's.
    pub(super) is_single_stage: bool,
    /// Whether that engine would ignore an `OFFSET`.
    pub(super) ignores_offset: bool,
}

pub(super) struct Rewriter {
    pub(super) facts: Facts,
    /// Whether the table is taken for one of Pinot's, as the single-stage engine needs.
    reads_pinot_table: bool,
    /// One for each enclosing query, the innermost last.
    queries: Vec<Enclosing>,
}

#[derive(Default)]
struct Enclosing {
    is_grouped: bool,
    sorts_outside: bool,
}

/// Names each output as Pinot does. A name that comes again gets a number, since Arrow's readers need them distinct.
fn name_outputs(select: &mut Select, is_outermost: bool) {
    let mut taken = std::collections::BTreeSet::new();
    let has_wildcard = has_wildcard(&select.projection);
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

/// Refuses the clauses that the single-stage engine would drop without a word.
fn refuse_ignored_clauses(select: &Select, has_aggregates: bool) -> Result<()> {
    let keys = group_keys(select);
    if select.having.is_some() && (keys.is_empty() || !has_aggregates) {
        return plan_err!("Pinot ignores HAVING unless the query has GROUP BY and selects an aggregate");
    }
    if has_aggregates || keys.is_empty() {
        return Ok(());
    }
    let selected: Vec<Expr> = select.projection.iter().filter_map(item_expr).map(normalized).collect();
    if !keys.into_iter().all(|key| matches!(key, Expr::Value(_)) || selected.contains(&normalized(key))) {
        return plan_err!("Pinot ignores GROUP BY unless the query selects an aggregate or every key");
    }
    Ok(())
}

impl Rewriter {
    pub(super) fn new(handles_nulls: bool, reads_pinot_table: bool) -> Self {
        let facts = Facts { handles_nulls, is_single_stage: false, ignores_offset: false };
        Self { facts, reads_pinot_table, queries: Vec::new() }
    }

    fn enter(&mut self, query: &mut Query) -> Result<Enclosing> {
        let is_outermost = self.queries.is_empty();
        if is_outermost {
            self.facts.is_single_stage = self.reads_pinot_table && stages::is_single_stage(query);
        }
        let SetExpr::Select(select) = &mut *query.body else { return Ok(Enclosing::default()) };
        let sort_keys = order_keys(&mut query.order_by);
        let sorts_outside = aliases::resolve(select, sort_keys, self.facts.is_single_stage)?;
        let has_aggregates = select.projection.iter().filter_map(item_expr).any(has_aggregate)
            || sort_keys.iter().any(|key| has_aggregate(&key.expr));
        let is_grouped = !group_keys(select).is_empty();
        if self.facts.is_single_stage {
            refuse_ignored_clauses(select, has_aggregates)?;
            let is_selection = !is_grouped && !has_aggregates && select.distinct.is_none();
            self.facts.ignores_offset = !is_selection || sort_keys.is_empty();
        }
        name_outputs(select, is_outermost);
        if has_aggregates {
            stages::mark_keys(select, sort_keys);
        }
        Ok(Enclosing { is_grouped, sorts_outside })
    }

    fn leave(&mut self, query: &mut Query) -> Result<()> {
        let enclosing = self.queries.pop().unwrap_or_default();
        if enclosing.is_grouped {
            stages::unmark_keys(query);
        }
        if enclosing.sorts_outside { aliases::sort_outside(query) } else { Ok(()) }
    }

    fn filter_place(&self) -> Place {
        if self.facts.is_single_stage { Place::Filter } else { Place::MultiStageFilter }
    }
}

fn flow(result: Result<()>) -> ControlFlow<DataFusionError> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl VisitorMut for Rewriter {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Self::Break> {
        let entered = self.enter(query);
        flow(entered.map(|enclosing| self.queries.push(enclosing)))
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Self::Break> {
        flow(self.leave(query))
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Self::Break> {
        let place = self.filter_place();
        let joins = select.from.iter_mut().flat_map(|from| &mut from.joins).filter_map(join_condition);
        for condition in joins.chain(&mut select.selection).chain(&mut select.qualify) {
            stages::mark_filter(condition, place, &[]);
        }
        if let Some(mut having) = select.having.take() {
            let keys: Vec<Expr> = group_keys(select).into_iter().cloned().collect();
            stages::mark_filter(&mut having, place, &keys);
            select.having = Some(having);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        if let Expr::Function(call) = expr
            && let Some(filter) = &mut call.filter
        {
            stages::mark_filter(filter, self.filter_place(), &[]);
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        // Outside a query there are only DataFusion's own statements.
        let Some(query) = self.queries.last() else { return ControlFlow::Continue(()) };
        let context = Context {
            handles_nulls: self.facts.handles_nulls,
            is_single_stage: self.facts.is_single_stage,
            is_grouped: query.is_grouped,
        };
        let own = std::mem::replace(expr, Expr::value(Value::Null));
        flow(expressions::rewrite(own, context).map(|rewritten| *expr = rewritten))
    }
}
