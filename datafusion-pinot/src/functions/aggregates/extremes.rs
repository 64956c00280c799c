//! `MIN`, `MAX` and `MINMAXRANGE`. One NaN makes the first two NaN, except in groups, which pass over it.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::functions::math::expr_fn::{isnan, nanvl};
use datafusion::functions_aggregate::expr_fn::{max, min};
use datafusion::functions_nested::min_max::{array_max, array_min};
use datafusion::logical_expr::{Expr, cast, lit, when};

use super::{Rows, numeric};
use crate::functions::Fallible;
use crate::functions::arguments::Call;
use crate::functions::numbers::with_any_nan;

struct End {
    of_rows: fn(Expr) -> Expr,
    of_list: fn(Expr) -> Expr,
    /// The value that every number beats.
    worst: f64,
}

const LEAST: End = End { of_rows: min, of_list: array_min, worst: f64::INFINITY };
const GREATEST: End = End { of_rows: max, of_list: array_max, worst: f64::NEG_INFINITY };

/// Pinot stores NULL in place of NaN, so a table's own column keeps the shortcuts that a bare argument has.
fn can_be_nan(call: &Call, rows: Rows) -> Fallible<bool> {
    let is_computed = rows.are_computed || call.exprs[0].exists(|node| Ok(matches!(node, Expr::ScalarFunction(_))))?;
    Ok(is_computed && call.types[0].is_floating())
}

impl End {
    /// Passes over NaN.
    fn of_numbers(&self, call: &Call, rows: Rows) -> Fallible<Expr> {
        let of_rows = self.of_rows;
        Ok(if call.is_list(0) {
            of_rows((self.of_list)(numeric(call)?))
        } else if !rows.are_grouped && call.types[0].is_integer() {
            // A bare column's extremes are in the metadata, and a bare aggregate can be sorted by inside the scan.
            cast(of_rows(call.expr(0)), DataType::Float64)
        } else if can_be_nan(call, rows)? {
            of_rows(nanvl(with_any_nan(numeric(call)?), lit(self.worst)))
        } else {
            of_rows(numeric(call)?)
        })
    }

    fn of_values(&self, call: &Call, rows: Rows) -> Fallible<Expr> {
        let of_numbers = self.of_numbers(call, rows)?;
        if rows.are_grouped || !can_be_nan(call, rows)? {
            return Ok(of_numbers);
        }
        Ok(when(has_nan(call)?, lit(f64::NAN)).otherwise(of_numbers)?)
    }

    /// NaN if the group has nothing else.
    fn of_numbers_or_nan(&self, call: &Call, rows: Rows) -> Fallible<Expr> {
        let of_numbers = self.of_numbers(call, rows)?;
        if !can_be_nan(call, rows)? {
            return Ok(of_numbers);
        }
        let has_only_nan = of_numbers.clone().eq(lit(self.worst)).and(has_nan(call)?);
        Ok(when(has_only_nan, lit(f64::NAN)).otherwise(of_numbers)?)
    }
}

fn has_nan(call: &Call) -> Fallible<Expr> {
    Ok(max(cast(isnan(with_any_nan(numeric(call)?)), DataType::Int32)).eq(lit(1)))
}

pub(super) fn least(call: &Call, rows: Rows) -> Fallible<Expr> {
    LEAST.of_values(call, rows)
}

pub(super) fn greatest(call: &Call, rows: Rows) -> Fallible<Expr> {
    GREATEST.of_values(call, rows)
}

pub(super) fn least_or_nan(call: &Call, rows: Rows) -> Fallible<Expr> {
    LEAST.of_numbers_or_nan(call, rows)
}

pub(super) fn greatest_or_nan(call: &Call, rows: Rows) -> Fallible<Expr> {
    GREATEST.of_numbers_or_nan(call, rows)
}

pub(super) fn range(call: &Call, rows: Rows) -> Fallible<Expr> {
    Ok(GREATEST.of_numbers(call, rows)? - LEAST.of_numbers(call, rows)?)
}
