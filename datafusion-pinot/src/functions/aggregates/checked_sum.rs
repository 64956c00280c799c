//! DataFusion's `sum`, except that a total past the range of its type is an error. DataFusion's own wraps around.
//!
//! Partial totals are held and exchanged in a type twice as wide, so a total that fits never fails.

use std::fmt::Debug;
use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, ListArray, PrimitiveArray};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::datatypes::{
    ArrowNativeTypeOp, ArrowPrimitiveType, DataType, Decimal128Type, Decimal256Type, DecimalType, Field, FieldRef,
    Int64Type, UInt64Type, i256,
};
use datafusion::common::{DataFusionError, Result, ScalarValue, exec_datafusion_err};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDFImpl, Documentation, EmitTo, GroupsAccumulator, ReversedUDAF, SetMonotonicity, Signature,
};
use datafusion::physical_expr::NullState;

use crate::filter::true_rows;

/// The type of a partial total of integers.
pub(crate) const PARTIAL_TOTAL: DataType = DataType::Decimal128(38, 0);

pub(crate) fn overflow(name: &str, data_type: &DataType) -> DataFusionError {
    match data_type {
        DataType::Int64 | DataType::UInt64 => {
            exec_datafusion_err!("{name} overflows a LONG: cast its argument to DOUBLE or to DECIMAL(38, 0)")
        }
        _ => exec_datafusion_err!("{name} overflows {data_type}: cast its argument to DOUBLE"),
    }
}

type Wide<T> = <<T as Summand>::Partial as ArrowPrimitiveType>::Native;

/// A type whose sums are checked.
trait Summand: ArrowPrimitiveType<Native: Hash + Eq> + Debug + Send + Sync + Sized {
    type Partial: ArrowPrimitiveType + Debug + Send + Sync;
    const PARTIAL_TYPE: DataType;

    fn widen(value: Self::Native) -> Wide<Self>;
    fn narrow(total: Wide<Self>) -> Option<Self::Native>;

    /// The sum of the values that are not null, and their number.
    fn total(values: &ArrayRef) -> (Wide<Self>, usize) {
        add_up::<Self, _>(values, Self::widen)
    }
}

/// Vector code has no 128-bit sums, but those of fewer than 2³² halves fit in 64 bits.
fn sum_by_halves(values: &[i64]) -> i128 {
    let (mut high, mut low) = (0_i64, 0_u64);
    for &value in values {
        high += value >> 32;
        low += u64::from(value as u32);
    }
    (i128::from(high) << 32) + i128::from(low)
}

impl Summand for Int64Type {
    type Partial = Decimal128Type;
    const PARTIAL_TYPE: DataType = PARTIAL_TOTAL;

    fn widen(value: i64) -> i128 {
        value.into()
    }

    fn narrow(total: i128) -> Option<i64> {
        total.try_into().ok()
    }

    fn total(values: &ArrayRef) -> (i128, usize) {
        if values.null_count() > 0 {
            return add_up::<Self, _>(values, Self::widen);
        }
        let runs = values.as_primitive::<Self>().values().chunks(u32::MAX as usize);
        (runs.map(sum_by_halves).sum(), values.len())
    }
}

impl Summand for UInt64Type {
    type Partial = Decimal128Type;
    const PARTIAL_TYPE: DataType = PARTIAL_TOTAL;

    fn widen(value: u64) -> i128 {
        value.into()
    }

    fn narrow(total: i128) -> Option<u64> {
        total.try_into().ok()
    }
}

impl Summand for Decimal128Type {
    type Partial = Decimal256Type;
    const PARTIAL_TYPE: DataType = DataType::Decimal256(76, 0);

    fn widen(value: i128) -> i256 {
        i256::from_i128(value)
    }

    fn narrow(total: i256) -> Option<i128> {
        total.to_i128().filter(|&total| Self::is_valid_decimal_precision(total, Self::MAX_PRECISION))
    }
}

/// Calls a generic function with the [`Summand`] of a result's type, if it has one. A narrower decimal has ten digits
/// more than its values.
macro_rules! with_summand {
    ($data_type:expr, $function:ident($($argument:expr),*)) => {
        match $data_type {
            DataType::Int64 => Some($function::<Int64Type>($($argument),*)),
            DataType::UInt64 => Some($function::<UInt64Type>($($argument),*)),
            DataType::Decimal128(38, _) => Some($function::<Decimal128Type>($($argument),*)),
            _ => None,
        }
    };
}

fn partial_type<T: Summand>() -> DataType {
    T::PARTIAL_TYPE
}

fn accumulator<T: Summand>(arguments: &AccumulatorArgs) -> Box<dyn Accumulator> {
    let total = Total::<T> { result: ResultColumn::new(arguments), sum: Wide::<T>::ZERO, count: 0 };
    if arguments.is_distinct { Box::new(DistinctTotal { total, copies: Default::default() }) } else { Box::new(total) }
}

fn groups_accumulator<T: Summand>(arguments: &AccumulatorArgs) -> Box<dyn GroupsAccumulator> {
    Box::new(GroupTotals::<T> { result: ResultColumn::new(arguments), sums: Vec::new(), seen: NullState::new() })
}

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct CheckedSum(Sum);

impl AggregateUDFImpl for CheckedSum {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.0.return_type(arguments)
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let partial = with_summand!(arguments.return_type(), partial_type()).filter(|_| !arguments.is_distinct);
        let fields = self.0.state_fields(arguments)?;
        let Some(partial) = partial else { return Ok(fields) };
        Ok(fields.iter().map(|field| Arc::new(Field::clone(field).with_data_type(partial.clone()))).collect())
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        with_summand!(arguments.return_type(), accumulator(&arguments))
            .map_or_else(|| self.0.accumulator(arguments), Ok)
    }

    fn create_sliding_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        with_summand!(arguments.return_type(), accumulator(&arguments))
            .map_or_else(|| self.0.create_sliding_accumulator(arguments), Ok)
    }

    fn groups_accumulator_supported(&self, arguments: AccumulatorArgs) -> bool {
        self.0.groups_accumulator_supported(arguments)
    }

    fn create_groups_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        with_summand!(arguments.return_type(), groups_accumulator(&arguments))
            .map_or_else(|| self.0.create_groups_accumulator(arguments), Ok)
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        self.0.reverse_expr()
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        self.0.order_sensitivity()
    }

    fn set_monotonicity(&self, data_type: &DataType) -> SetMonotonicity {
        self.0.set_monotonicity(data_type)
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.0.documentation()
    }
}

/// The name and the type of a sum's result.
#[derive(Debug)]
struct ResultColumn<T> {
    name: String,
    data_type: DataType,
    summand: PhantomData<T>,
}

impl<T: Summand> ResultColumn<T> {
    fn new(arguments: &AccumulatorArgs) -> Self {
        Self { name: arguments.name.to_owned(), data_type: arguments.return_type().clone(), summand: PhantomData }
    }

    fn narrow(&self, total: Wide<T>) -> Result<T::Native> {
        T::narrow(total).ok_or_else(|| overflow(&self.name, &self.data_type))
    }
}

#[derive(Debug)]
struct Total<T: Summand> {
    result: ResultColumn<T>,
    sum: Wide<T>,
    /// The values, or partial totals, that are not null.
    count: usize,
}

/// The sum of the values that are not null, and their number.
fn add_up<V: ArrowPrimitiveType, W: ArrowNativeTypeOp>(
    values: &ArrayRef,
    widen: impl Fn(V::Native) -> W,
) -> (W, usize) {
    let values = values.as_primitive::<V>();
    let sum = match values.null_count() {
        0 => values.values().iter().copied().map(widen).fold(W::ZERO, W::add_wrapping),
        _ => values.iter().flatten().map(widen).fold(W::ZERO, W::add_wrapping),
    };
    (sum, values.len() - values.null_count())
}

impl<T: Summand> Total<T> {
    fn add(&mut self, (sum, count): (Wide<T>, usize)) {
        self.sum = self.sum.add_wrapping(sum);
        self.count += count;
    }

    fn subtract(&mut self, (sum, count): (Wide<T>, usize)) {
        self.sum = self.sum.sub_wrapping(sum);
        self.count -= count;
    }
}

impl<T: Summand> Accumulator for Total<T> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.add(T::total(&values[0]));
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.subtract(T::total(&values[0]));
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.add(add_up::<T::Partial, _>(&states[0], |partial| partial));
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::new_primitive::<T::Partial>((self.count > 0).then_some(self.sum), &T::PARTIAL_TYPE)?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let total = (self.count > 0).then_some(self.result.narrow(self.sum)?);
        ScalarValue::new_primitive::<T>(total, &self.result.data_type)
    }

    fn size(&self) -> usize {
        size_of_val(self)
    }
}

/// Its state is one list of the distinct values.
#[derive(Debug)]
struct DistinctTotal<T: Summand> {
    total: Total<T>,
    /// A value leaves a sliding frame only with its last copy.
    copies: foldhash::HashMap<T::Native, usize>,
}

impl<T: Summand> Accumulator for DistinctTotal<T> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for value in values[0].as_primitive::<T>().iter().flatten() {
            let copies = self.copies.entry(value).or_default();
            *copies += 1;
            if *copies == 1 {
                self.total.add((T::widen(value), 1));
            }
        }
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for value in values[0].as_primitive::<T>().iter().flatten() {
            match self.copies.remove(&value) {
                Some(1) => self.total.subtract((T::widen(value), 1)),
                Some(copies) => _ = self.copies.insert(value, copies - 1),
                None => {}
            }
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        states[0].as_list::<i32>().iter().flatten().try_for_each(|values| self.update_batch(&[values]))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let data_type = self.total.result.data_type.clone();
        let values =
            PrimitiveArray::<T>::from_iter_values(self.copies.keys().copied()).with_data_type(data_type.clone());
        let field = Arc::new(Field::new_list_field(data_type, true));
        let list = ListArray::try_new(field, OffsetBuffer::from_lengths([values.len()]), Arc::new(values), None)?;
        Ok(vec![ScalarValue::List(Arc::new(list))])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.total.evaluate()
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.copies.capacity() * size_of::<(T::Native, usize)>()
    }
}

struct GroupTotals<T: Summand> {
    result: ResultColumn<T>,
    sums: Vec<Wide<T>>,
    seen: NullState,
}

impl<T: Summand> GroupsAccumulator for GroupTotals<T> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.sums.resize(group_count, Wide::<T>::ZERO);
        let add = |group: usize, value| self.sums[group] = self.sums[group].add_wrapping(T::widen(value));
        self.seen.accumulate(groups, values[0].as_primitive::<T>(), filter, group_count, add);
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.sums.resize(group_count, Wide::<T>::ZERO);
        let add = |group: usize, partial| self.sums[group] = self.sums[group].add_wrapping(partial);
        self.seen.accumulate(groups, states[0].as_primitive::<T::Partial>(), None, group_count, add);
        Ok(())
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let values = values[0].as_primitive::<T>();
        let kept = NullBuffer::union(values.nulls(), filter.map(|filter| true_rows(filter).into()).as_ref());
        let partials = values.values().iter().copied().map(T::widen).collect();
        Ok(vec![Arc::new(PrimitiveArray::<T::Partial>::new(partials, kept).with_data_type(T::PARTIAL_TYPE))])
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        let partials =
            PrimitiveArray::<T::Partial>::new(emit.take_needed(&mut self.sums).into(), self.seen.build(emit));
        Ok(vec![Arc::new(partials.with_data_type(T::PARTIAL_TYPE))])
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let totals = emit.take_needed(&mut self.sums).into_iter().map(|sum| self.result.narrow(sum));
        let totals = PrimitiveArray::<T>::new(totals.collect::<Result<Vec<_>>>()?.into(), self.seen.build(emit));
        Ok(Arc::new(totals.with_data_type(self.result.data_type.clone())))
    }

    fn size(&self) -> usize {
        self.sums.capacity() * size_of::<Wide<T>>() + self.seen.size()
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn halves_add_up_to_the_wide_sum() {
        let mut rng = StdRng::seed_from_u64(1);
        for length in 0..200 {
            let value = |_| [i64::MIN, i64::MAX, -1, rng.random()][rng.random_range(0..4)];
            let values: Vec<i64> = (0..length).map(value).collect();
            assert_eq!(sum_by_halves(&values), values.iter().copied().map(i128::from).sum());
        }
    }
}
