//! Mends the parser's reading of `IS DISTINCT FROM`.
//!
//! It takes all that follows for the right operand, so `a IS DISTINCT FROM b AND c` comes out as
//! `a IS DISTINCT FROM (b AND c)`. Parentheses that were written are nodes of their own, and stay.

use std::ops::ControlFlow;

use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, UnaryOperator, Value, VisitorMut};

use crate::session::names;

pub(super) fn mend(statement: &mut Statement) {
    let _ = names::visit(statement, &mut Mender { has_lifted: false });
}

struct Mender {
    /// Whether the last node, which is the next one's last operand, has had an `AND` or `OR` lifted to its top.
    has_lifted: bool,
}

impl VisitorMut for Mender {
    type Break = ();

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        let is_cause = matches!(expr, Expr::IsDistinctFrom(..) | Expr::IsNotDistinctFrom(..));
        self.has_lifted = (is_cause || self.has_lifted) && lift(expr);
        ControlFlow::Continue(())
    }
}

/// The last operand of `expr`, if that is an operation which binds less tightly.
fn loose_operand(expr: &mut Expr) -> Option<&mut Expr> {
    let (operand, binds_tighter_than_and) = match expr {
        Expr::IsDistinctFrom(_, right) | Expr::IsNotDistinctFrom(_, right) => (right, true),
        Expr::UnaryOp { op: UnaryOperator::Not, expr } => (expr, true),
        Expr::BinaryOp { op: BinaryOperator::And, right, .. } => (right, false),
        _ => return None,
    };
    let is_loose = match &**operand {
        Expr::BinaryOp { op: BinaryOperator::And, .. } => binds_tighter_than_and,
        other => matches!(other, Expr::BinaryOp { op: BinaryOperator::Or, .. }),
    };
    is_loose.then_some(operand)
}

/// Turns `outer(x OR y)` into `outer(x) OR y`, and says whether there was such an operand.
fn lift(expr: &mut Expr) -> bool {
    let take = |expr: &mut Expr| std::mem::replace(expr, Expr::value(Value::Null));
    let Some(operand) = loose_operand(expr) else { return false };
    let Expr::BinaryOp { left, op, right } = take(operand) else { return false };
    *operand = *left;
    lift(expr);
    *expr = Expr::BinaryOp { left: Box::new(take(expr)), op, right };
    true
}
