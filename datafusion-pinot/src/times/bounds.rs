//! Compares a time column with a constant in the column's own terms, so that segments are pruned and indexes used.
//!
//! `readtime(ts) >= now()` becomes `ts >= firstat(now())`, whose right side DataFusion computes while it optimizes.
//! Text is parsed instead, since nothing proves that it is written in full, and `2024-1-5` sorts after `2024-02-01`.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, Operator};

use super::scope::{Format, Scope};
use super::{is_date, is_time};
use crate::expr::is_subquery;
use crate::functions::time::{Zone, own_name};
use crate::functions::{any_of, own_call};

/// A time column whose values are in the order of their times, as it is read by `readtime` or `readdate`.
struct Ordered<'a> {
    value: &'a Expr,
    format: &'a Expr,
    zone: &'a Expr,
    as_dates: bool,
}

fn text_of(expr: &Expr) -> Option<&str> {
    expr.as_literal()?.try_as_str()?
}

impl<'a> Ordered<'a> {
    fn of(expr: &'a Expr, scope: &Scope) -> Option<Self> {
        let (read, is_cast) = match expr {
            // It loses nothing, and a timestamp with no zone is compared as one in UTC.
            Expr::Cast(cast) if matches!(cast.field.data_type(), DataType::Timestamp(TimeUnit::Nanosecond, _)) => {
                (&*cast.expr, true)
            }
            _ => (expr, false),
        };
        let Expr::ScalarFunction(read) = read else { return None };
        let as_dates = match own_name(&read.func)? {
            "readtime" => false,
            "readdate" if !is_cast => true,
            _ => return None,
        };
        let [value, format, zone] = read.args.as_slice() else { return None };
        let parsed = Format::parse(text_of(format)?).ok()?.parsed;
        let is_steady = match as_dates {
            true if parsed.has_whole_days() => true,
            true => parsed.is_steady() && Zone::parse(text_of(zone)?).ok()?.is_fixed(),
            false => parsed.is_steady(),
        };
        let is_ordered = is_steady && parsed.is_in_order() && scope.type_of(value).is_integer() && !value.is_volatile();
        is_ordered.then_some(Self { value, format, zone, as_dates })
    }

    /// Whether `other` is a time that is the same for every row.
    fn takes(&self, other: &Expr, scope: &Scope) -> bool {
        let varies = |node: &Expr| {
            let is_column = matches!(node, Expr::Column(_) | Expr::OuterReferenceColumn(..));
            Ok(is_column || is_subquery(node) || node.is_volatile_node())
        };
        let data_type = scope.type_of(other);
        let fits = if self.as_dates { is_date(&data_type) } else { is_time(&data_type) };
        fits && other.exists(varies).is_ok_and(|varies| !varies)
    }

    /// `side` is `first` or `last`.
    fn bound(&self, side: &str, time: &Expr) -> Result<Expr> {
        let name = format!("{side}{}", if self.as_dates { "on" } else { "at" });
        own_call(&name, vec![time.clone(), self.format.clone(), self.zone.clone()])
    }

    fn between(&self, low: &Expr, high: &Expr) -> Result<Expr> {
        let from = self.value.clone().gt_eq(self.bound("first", low)?);
        Ok(from.and(self.value.clone().lt_eq(self.bound("last", high)?)))
    }

    fn compare(&self, operator: Operator, time: &Expr) -> Result<Option<Expr>> {
        let value = self.value.clone();
        Ok(Some(match operator {
            Operator::Eq => self.between(time, time)?,
            Operator::NotEq => !self.between(time, time)?,
            Operator::Lt => value.lt(self.bound("first", time)?),
            Operator::LtEq => value.lt_eq(self.bound("last", time)?),
            Operator::Gt => value.gt(self.bound("last", time)?),
            Operator::GtEq => value.gt_eq(self.bound("first", time)?),
            _ => return Ok(None),
        }))
    }
}

/// The same test on stored values, if `expr` compares an ordered time column with constants.
pub(super) fn on_stored_values(expr: &Expr, scope: &Scope) -> Result<Option<Expr>> {
    let against = |column, times: &[&Expr]| {
        Ordered::of(column, scope).filter(|column| times.iter().all(|time| column.takes(time, scope)))
    };
    let negate_if = |negated: bool, test: Expr| Some(if negated { !test } else { test });
    match expr {
        Expr::BinaryExpr(test) => {
            if let Some(column) = against(&test.left, &[&test.right]) {
                column.compare(test.op, &test.right)
            } else if let Some((column, operator)) = against(&test.right, &[&test.left]).zip(test.op.swap()) {
                column.compare(operator, &test.left)
            } else {
                Ok(None)
            }
        }
        Expr::Between(test) => {
            let Some(column) = against(&test.expr, &[&test.low, &test.high]) else { return Ok(None) };
            Ok(negate_if(test.negated, column.between(&test.low, &test.high)?))
        }
        Expr::InList(test) => {
            let Some(column) = against(&test.expr, &test.list.iter().collect::<Vec<_>>()) else { return Ok(None) };
            let tests = test.list.iter().map(|time| column.between(time, time)).collect::<Result<_>>()?;
            Ok(negate_if(test.negated, any_of(tests)))
        }
        _ => Ok(None),
    }
}
