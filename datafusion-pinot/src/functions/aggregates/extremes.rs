//! `MIN`, `MAX` and `MINMAXRANGE`. One NaN makes the first two NaN, except in groups, which pass over it.

use datafusion::arrow::array::Float64Array;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::functions::core::expr_fn::nullif;
use datafusion::functions::math::expr_fn::{isnan, nanvl};
use datafusion::functions_aggregate::expr_fn::{max, min};
use datafusion::functions_nested::min_max::{array_max, array_min};
use datafusion::logical_expr::{Expr, cast, lit, when};

use super::{Rows, numeric};
use crate::functions::arguments::Call;
use crate::functions::numbers::with_any_nan;
use crate::functions::scalar::DOUBLE;
use crate::functions::{Fallible, Function, call};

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
            let found = of_rows(nanvl(with_any_nan(numeric(call)?), lit(self.worst)));
            // DataFusion starts a group at the last finite number, which an infinity does not replace.
            when(found.clone().eq(lit(f64::MAX.copysign(self.worst))), lit(self.worst)).otherwise(found)?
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
}

fn nan_flag(call: &Call) -> Fallible<Expr> {
    Ok(cast(isnan(with_any_nan(numeric(call)?)), DataType::Int32))
}

fn has_nan(call: &Call) -> Fallible<Expr> {
    Ok(max(nan_flag(call)?).eq(lit(1)))
}

/// For an aggregate that keeps a group's first value until another beats it, which none does if that is NaN.
fn from_first_value(of_numbers: Expr, given: &Call, rows: Rows) -> Fallible<Expr> {
    if !rows.are_grouped || !can_be_nan(given, rows)? {
        return Ok(of_numbers);
    }
    call("unlessnan", [of_numbers, has_nan(given)?, min(nan_flag(given)?).eq(lit(0))])
}

/// `unlessnan(result, whether the group has NaN, whether it has a number)`
pub(in crate::functions) const RESERVED: &[Function] =
    &[Function::kernel(&["unlessnan"], 3..=3, DOUBLE, |arguments| {
        let results = arguments.doubles(0)?;
        let has_nan = arguments.longs(1)?;
        let has_number = arguments.longs(2)?;
        arguments.map_rows::<Float64Array, _>(|row| match (has_nan.value(row), has_number.value(row)) {
            (0, _) => Ok(results.value(row)),
            (_, 0) => Ok(f64::NAN),
            _ => Err(
                "Pinot's MIN, MAX or MINMAXRANGE of a group that has both NaN and numbers depends on the order of its \
                  rows: leave NaN out with FILTER (WHERE …)"
                    .into(),
            ),
        })
    })];

pub(super) fn least(call: &Call, rows: Rows) -> Fallible<Expr> {
    LEAST.of_values(call, rows)
}

pub(super) fn greatest(call: &Call, rows: Rows) -> Fallible<Expr> {
    GREATEST.of_values(call, rows)
}

pub(super) fn least_or_nan(call: &Call, rows: Rows) -> Fallible<Expr> {
    from_first_value(LEAST.of_numbers(call, rows)?, call, rows)
}

pub(super) fn greatest_or_nan(call: &Call, rows: Rows) -> Fallible<Expr> {
    from_first_value(GREATEST.of_numbers(call, rows)?, call, rows)
}

pub(super) fn range(call: &Call, rows: Rows) -> Fallible<Expr> {
    let mut range = GREATEST.of_numbers(call, rows)? - LEAST.of_numbers(call, rows)?;
    if !rows.are_grouped && can_be_nan(call, rows)? {
        // Rows that are all NaN count as none.
        range = nullif(range, lit(f64::NEG_INFINITY));
    }
    from_first_value(range, call, rows)
}
