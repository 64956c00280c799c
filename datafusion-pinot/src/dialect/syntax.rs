//! Questions about a syntax tree.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, GroupByExpr, Ident, Join, JoinConstraint, JoinOperator, ObjectName, OrderBy, OrderByExpr, OrderByKind,
    Select, SelectItem, Value, Visit, visit_expressions, visit_expressions_mut,
};

use super::expressions::is_aggregate;
use crate::functions::canonical;

/// Whether any expression in `tree` passes.
pub(super) fn contains(tree: &impl Visit, test: impl Fn(&Expr) -> bool) -> bool {
    visit_expressions(tree, |node| if test(node) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        .is_break()
}

pub(super) fn has_aggregate(expr: &Expr) -> bool {
    contains(expr, is_aggregate)
}

pub(super) fn item_expr(item: &SelectItem) -> Option<&Expr> {
    match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    }
}

pub(super) fn has_wildcard(items: &[SelectItem]) -> bool {
    items.iter().any(|item| item_expr(item).is_none())
}

pub(super) fn is_column(expr: &Expr) -> bool {
    matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_))
}

pub(super) fn is_null(expr: &Expr) -> bool {
    matches!(expr, Expr::Value(value) if value.value == Value::Null)
}

/// The index of the output that a key such as `2` stands for.
pub(super) fn position(key: &Expr) -> Option<usize> {
    match key {
        Expr::Nested(inner) => position(inner),
        Expr::Value(value) => match &value.value {
            Value::Number(digits, _) => digits.parse::<usize>().ok()?.checked_sub(1),
            _ => None,
        },
        _ => None,
    }
}

pub(super) fn order_keys(order_by: &mut Option<OrderBy>) -> &mut [OrderByExpr] {
    match order_by.as_mut().map(|order| &mut order.kind) {
        Some(OrderByKind::Expressions(keys)) => keys,
        _ => &mut [],
    }
}

pub(super) fn join_condition(join: &mut Join) -> Option<&mut Expr> {
    use JoinOperator::*;
    match &mut join.join_operator {
        Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on) | FullOuter(on) | LeftSemi(on)
        | RightSemi(on) | LeftAnti(on) | RightAnti(on) => match on {
            JoinConstraint::On(condition) => Some(condition),
            _ => None,
        },
        _ => None,
    }
}

/// The keys of `GROUP BY`, with the selected expression for each position.
pub(super) fn group_keys(select: &Select) -> Vec<&Expr> {
    let GroupByExpr::Expressions(keys, _) = &select.group_by else { return Vec::new() };
    let selected = |key| select.projection.get(position(key)?).and_then(item_expr);
    keys.iter().map(|key| selected(key).unwrap_or(key)).collect()
}

/// `expr` without what two spellings of one expression can differ in: case, quotes, parentheses and tables' names.
pub(super) fn normalized(expr: &Expr) -> Expr {
    let lower = |name: &Ident| Expr::Identifier(Ident::new(name.value.to_lowercase()));
    let mut expr = expr.clone();
    let _ = visit_expressions_mut(&mut expr, |node| {
        match node {
            Expr::Nested(inner) => *node = Expr::clone(inner),
            Expr::Identifier(name) => *node = lower(name),
            Expr::CompoundIdentifier(parts) if !parts.is_empty() => *node = lower(&parts[parts.len() - 1]),
            Expr::Function(call) => call.name = ObjectName::from(vec![Ident::new(canonical(&call.name.to_string()))]),
            _ => {}
        }
        ControlFlow::<()>::Continue(())
    });
    expr
}
