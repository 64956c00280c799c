//! Exact totals from sums that wrap around, which are what the kernels make.
//!
//! Where bounds cannot prove that a total fits, the high halves of the values are summed too. With fewer than 2³² rows,
//! that sum cannot overflow, and the low halves add up to less than 2⁶⁴. So the wrapped sum gives the rest.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Decimal128Array};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::Result;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{BinaryExpr, lit};

use crate::functions::{PARTIAL_TOTAL, overflow};

const HALF_BITS: i64 = 32;
pub(super) const MAX_CHECKED_ROWS: usize = u32::MAX as usize;

/// One `SUM` of integers. The numbers are those of the plan's measures.
#[derive(Debug)]
pub(super) struct IntegerSum {
    pub(super) name: String,
    pub(super) wrapped: usize,
    /// `None` if the total is known to fit.
    pub(super) high_halves: Option<usize>,
}

pub(super) fn high_half(value: &PhysicalExprRef) -> PhysicalExprRef {
    Arc::new(BinaryExpr::new(Arc::clone(value), Operator::BitwiseShiftRight, lit(HALF_BITS)))
}

fn exact(wrapped: i64, high_halves: i64) -> i128 {
    let low_halves = wrapped.wrapping_sub(high_halves << HALF_BITS).cast_unsigned();
    (i128::from(high_halves) << HALF_BITS) + i128::from(low_halves)
}

impl IntegerSum {
    /// The totals, or with `as_state` the partial totals that DataFusion's last phase adds up.
    pub(super) fn finish(
        &self,
        wrapped: &ArrayRef,
        high_halves: Option<&ArrayRef>,
        as_state: bool,
    ) -> Result<ArrayRef> {
        let sums = wrapped.as_primitive::<Int64Type>();
        let high_halves = high_halves.map(|halves| halves.as_primitive::<Int64Type>().values());
        let total = |(group, &sum): (usize, &i64)| high_halves.map_or(sum.into(), |halves| exact(sum, halves[group]));
        let mut totals = sums.values().iter().enumerate().map(total);
        if as_state {
            return Ok(Arc::new(
                Decimal128Array::new(totals.collect(), sums.nulls().cloned()).with_data_type(PARTIAL_TOTAL),
            ));
        }
        if high_halves.is_some() && totals.any(|total| i64::try_from(total).is_err()) {
            return Err(overflow(&self.name, &DataType::Int64));
        }
        Ok(Arc::clone(wrapped))
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn the_two_sums_give_the_exact_total() {
        let mut random = StdRng::seed_from_u64(1);
        for rows in 0..200 {
            let mut value = || match random.random_range(0..4) {
                0 => i64::MIN,
                1 => i64::MAX,
                _ => random.random::<i64>() >> random.random_range(0..64),
            };
            let values: Vec<i64> = (0..rows).map(|_| value()).collect();
            let wrapped = values.iter().copied().fold(0, i64::wrapping_add);
            let high_halves = values.iter().map(|value| value >> HALF_BITS).sum();
            assert_eq!(exact(wrapped, high_halves), values.iter().copied().map(i128::from).sum::<i128>());
        }
    }
}
