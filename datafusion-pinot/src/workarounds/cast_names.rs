//! A cast has the name of its operand (apache/datafusion#26150), and the SQL planner finds what it has computed by name.
//! Its plan shows nothing of the mix-up, so this gives such casts other names in the statement.

use std::ops::ControlFlow;

use datafusion::logical_expr::ScalarUDFImpl;
use datafusion::sql::sqlparser::ast::{
    CastKind, Distinct, Expr, Function, FunctionArg, FunctionArgumentList, FunctionArguments, GroupByExpr, Ident,
    ObjectName, OrderByKind, Query, Select, SelectItem, SetExpr, Value, visit_expressions, visit_expressions_mut,
};

use super::opaque::Identity;

/// Expressions that have one name in a plan have one here.
fn name_of(expr: &Expr) -> String {
    let mut bare = expr.clone();
    let _ = visit_expressions_mut(&mut bare, |part| {
        match part {
            Expr::Cast { expr: inner, .. } | Expr::Nested(inner) => *part = Expr::clone(inner),
            Expr::CompoundIdentifier(parts) if let Some(last) = parts.last() => {
                *part = Expr::Identifier(Ident::new(&last.value));
            }
            Expr::Identifier(name) => name.quote_style = None,
            _ => {}
        }
        ControlFlow::<()>::Continue(())
    });
    bare.to_string().to_lowercase()
}

/// Whether they differ only in parentheses and in the spelling of casts.
fn is_same(left: &Expr, right: &Expr) -> bool {
    let plain = |expr: &Expr| {
        let mut plain = expr.clone();
        let _ = visit_expressions_mut(&mut plain, |part| {
            match part {
                Expr::Nested(inner) => *part = Expr::clone(inner),
                Expr::Cast { kind: kind @ CastKind::DoubleColon, .. } => *kind = CastKind::Cast,
                _ => {}
            }
            ControlFlow::<()>::Continue(())
        });
        plain
    };
    plain(left) == plain(right)
}

fn has_part(expr: &Expr, test: impl Fn(&Expr) -> bool) -> bool {
    visit_expressions(expr, |part| if test(part) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        .is_break()
}

fn is_cast(expr: &Expr) -> bool {
    match expr {
        Expr::Nested(inner) => is_cast(inner),
        other => matches!(other, Expr::Cast { .. }),
    }
}

pub(super) fn is_unnest(expr: &Expr) -> bool {
    let Expr::Function(Function { name, .. }) = expr else { return false };
    name.0.last().and_then(|part| part.as_ident()).is_some_and(|name| name.value.eq_ignore_ascii_case("unnest"))
}

fn value_of(item: &SelectItem) -> Option<&Expr> {
    match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    }
}

fn opaque(value: Expr) -> Expr {
    let args = vec![FunctionArg::Unnamed(value.into())];
    Expr::Function(Function {
        name: ObjectName::from(Ident::new(Identity::Opaque.name())),
        args: FunctionArguments::List(FunctionArgumentList { args, duplicate_treatment: None, clauses: Vec::new() }),
        parameters: FunctionArguments::None,
        uses_odbc_syntax: false,
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

/// Gives an alias to a cast that has none, if one of `others` reads its operand.
fn name_if_read(item: &mut SelectItem, others: &[&Expr]) {
    let SelectItem::UnnamedExpr(cast) = item else { return };
    if !is_cast(cast) {
        return;
    }
    let name = name_of(cast);
    if others.iter().any(|other| !is_same(other, cast) && has_part(other, |part| name_of(part) == name)) {
        *item = SelectItem::ExprWithAlias { alias: Ident::with_quote('"', cast.to_string()), expr: cast.clone() };
    }
}

fn group_keys(groups: &GroupByExpr) -> Vec<&Expr> {
    let GroupByExpr::Expressions(keys, _) = groups else { return Vec::new() };
    let mut all = Vec::new();
    for key in keys {
        match key {
            Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets) => all.extend(sets.iter().flatten()),
            plain => all.push(plain),
        }
    }
    all
}

/// `ORDER BY x` would sort by a cast of `x` among the outputs, if that has no alias or both are keys of groups.
pub(super) fn mend_order(query: &mut Query) {
    let (SetExpr::Select(select), Some(order)) = (&mut *query.body, &mut query.order_by) else { return };
    let OrderByKind::Expressions(keys) = &mut order.kind else { return };
    // A key that is one of the outputs' casts goes by its position, which no name can be mistaken for.
    for key in keys.iter_mut().filter(|key| is_cast(&key.expr) && !matches!(select.distinct, Some(Distinct::On(_)))) {
        if let Some(at) = select.projection.iter().map_while(value_of).position(|value| is_same(value, &key.expr)) {
            key.expr = Expr::value(Value::Number((at + 1).to_string(), false));
        }
    }
    if select.distinct == Some(Distinct::Distinct) || !select.projection.iter().filter_map(value_of).any(is_cast) {
        return;
    }
    let keys: Vec<&Expr> = keys.iter().map(|key| &key.expr).collect();
    let is_output = |key: &Expr| select.projection.iter().filter_map(value_of).any(|value| is_same(value, key));
    let hidden_keys = group_keys(&select.group_by).into_iter().filter(|key| !is_cast(key) && !is_output(key));
    let mut hidden_names: Vec<String> = hidden_keys.map(name_of).collect();
    hidden_names.retain(|name| keys.iter().any(|key| has_part(key, |part| name_of(part) == *name)));
    for item in &mut select.projection {
        name_if_read(item, &keys);
        if let SelectItem::ExprWithAlias { expr: cast, .. } = item
            && is_cast(cast)
            && hidden_names.contains(&name_of(cast))
        {
            *cast = opaque(cast.clone());
        }
    }
}

/// For a `SELECT` that may unnest. Gives whether it can be planned: two lists of one name would be unnested as one.
pub(super) fn mend_unnests(select: &mut Select) -> bool {
    let values = select.projection.iter().filter_map(value_of);
    let unnesting: Vec<Expr> = values.filter(|value| has_part(value, is_unnest)).cloned().collect();
    let readers: Vec<&Expr> = unnesting.iter().collect();
    for item in &mut select.projection {
        if !value_of(item).is_some_and(|value| has_part(value, is_unnest)) {
            name_if_read(item, &readers);
        }
    }
    let mut calls: Vec<Expr> = Vec::new();
    let _ = visit_expressions(&unnesting, |part| {
        calls.extend(is_unnest(part).then(|| part.clone()));
        ControlFlow::<()>::Continue(())
    });
    let is_mistaken = |call: &Expr| calls.iter().any(|other| !is_same(other, call) && name_of(other) == name_of(call));
    !calls.iter().any(|call| has_part(call, is_cast) && is_mistaken(call))
}
