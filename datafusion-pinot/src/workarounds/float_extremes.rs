//! In groups, DataFusion's `MAX` of floats starts from the least finite value, so it never gives `-inf`, and it forgets a
//! NaN at the next number. `MIN` does likewise. These keep the order that it sorts by, as its other accumulators do.

use std::cmp::Ordering;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, PrimitiveArray};
use datafusion::arrow::compute::nullif;
use datafusion::arrow::datatypes::{ArrowNativeTypeOp, ArrowPrimitiveType, DataType, Float32Type, Float64Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Documentation, EmitTo, GroupsAccumulator, ReversedUDAF,
    SetMonotonicity, Signature, StatisticsArgs,
};
use datafusion::physical_expr::NullState;

use crate::filter::true_rows;

/// Which way `function` goes, if it is `MIN` or `MAX`, mended or not.
pub(crate) fn direction_of(function: &AggregateUDF) -> Option<Ordering> {
    let function = function.inner();
    if let Some(mended) = function.downcast_ref::<Extreme>() {
        return Some(mended.direction);
    }
    if function.is::<Min>() { Some(Ordering::Less) } else { function.is::<Max>().then_some(Ordering::Greater) }
}

/// `None` unless `function` is DataFusion's own `MIN` or `MAX`.
pub(super) fn mended(function: &Arc<AggregateUDF>) -> Option<Arc<AggregateUDF>> {
    let direction = direction_of(function).filter(|_| !function.inner().is::<Extreme>())?;
    Some(Arc::new(Extreme { original: Arc::clone(function), direction }.into()))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Extreme {
    original: Arc<AggregateUDF>,
    /// How a better value compares with the best so far.
    direction: Ordering,
}

impl AggregateUDFImpl for Extreme {
    fn name(&self) -> &str {
        self.original.name()
    }

    fn signature(&self) -> &Signature {
        self.original.signature()
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        self.original.coerce_types(arguments)
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.original.return_type(arguments)
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.original.accumulator(arguments)
    }

    fn create_sliding_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.original.create_sliding_accumulator(arguments)
    }

    fn groups_accumulator_supported(&self, arguments: AccumulatorArgs) -> bool {
        *arguments.return_type() != DataType::Float16 && self.original.groups_accumulator_supported(arguments)
    }

    fn create_groups_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        match arguments.return_type() {
            DataType::Float32 => Ok(Box::new(GroupExtremes::<Float32Type>::new(self.direction))),
            DataType::Float64 => Ok(Box::new(GroupExtremes::<Float64Type>::new(self.direction))),
            _ => self.original.create_groups_accumulator(arguments),
        }
    }

    fn is_descending(&self) -> Option<bool> {
        self.original.is_descending()
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        self.original.order_sensitivity()
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        self.original.reverse_udf()
    }

    fn value_from_stats(&self, statistics: &StatisticsArgs) -> Option<ScalarValue> {
        self.original.value_from_stats(statistics)
    }

    fn set_monotonicity(&self, data_type: &DataType) -> SetMonotonicity {
        self.original.inner().set_monotonicity(data_type)
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.original.documentation()
    }
}

struct GroupExtremes<T: ArrowPrimitiveType> {
    direction: Ordering,
    best: Vec<T::Native>,
    seen: NullState,
}

impl<T: ArrowPrimitiveType> GroupExtremes<T> {
    fn new(direction: Ordering) -> Self {
        Self { direction, best: Vec::new(), seen: NullState::new() }
    }
}

impl<T: ArrowPrimitiveType + Send> GroupsAccumulator for GroupExtremes<T> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        let worst =
            if self.direction == Ordering::Less { T::Native::MAX_TOTAL_ORDER } else { T::Native::MIN_TOTAL_ORDER };
        self.best.resize(group_count, worst);
        let keep_better = |group: usize, value: T::Native| {
            if value.compare(self.best[group]) == self.direction {
                self.best[group] = value;
            }
        };
        self.seen.accumulate(groups, values[0].as_primitive::<T>(), filter, group_count, keep_better);
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.update_batch(states, groups, None, group_count)
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let Some(filter) = filter else { return Ok(values.to_vec()) };
        Ok(vec![nullif(&values[0], &(!&true_rows(filter)).into())?])
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.evaluate(emit)?])
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        Ok(Arc::new(PrimitiveArray::<T>::new(emit.take_needed(&mut self.best).into(), self.seen.build(emit))))
    }

    fn size(&self) -> usize {
        self.best.capacity() * size_of::<T::Native>() + self.seen.size()
    }
}
