//! DataFusion's `sum`, except that a total past the range of a LONG is an error. DataFusion's own wraps around.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array};
use datafusion::arrow::datatypes::{DataType, FieldRef, Int64Type};
use datafusion::common::{DataFusionError, Result, ScalarValue, exec_datafusion_err};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDFImpl, Documentation, EmitTo, GroupsAccumulator, ReversedUDAF, SetMonotonicity, Signature,
    StatisticsArgs,
};
use datafusion::physical_expr::NullState;

pub(crate) fn overflow(name: &str) -> DataFusionError {
    exec_datafusion_err!("{name} overflows a LONG: cast its argument to DOUBLE or to DECIMAL(38, 0)")
}

fn narrow(total: i128, name: &str) -> Result<i64> {
    total.try_into().map_err(|_| overflow(name))
}

fn total(values: &ArrayRef) -> i128 {
    let values = values.as_primitive::<Int64Type>();
    match values.null_count() {
        0 => values.values().iter().map(|value| i128::from(*value)).sum(),
        _ => values.iter().flatten().map(i128::from).sum(),
    }
}

fn is_long(arguments: &AccumulatorArgs) -> bool {
    *arguments.return_type() == DataType::Int64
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
        self.0.state_fields(arguments)
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let name = arguments.name.to_owned();
        Ok(match (is_long(&arguments), arguments.is_distinct) {
            (false, _) => self.0.accumulator(arguments)?,
            (true, false) => Box::new(Total { name, sum: 0, count: 0 }),
            (true, true) => Box::new(DistinctTotal { name, values: self.0.accumulator(arguments)? }),
        })
    }

    fn create_sliding_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        match is_long(&arguments) && !arguments.is_distinct {
            true => self.accumulator(arguments),
            false => self.0.create_sliding_accumulator(arguments),
        }
    }

    fn groups_accumulator_supported(&self, arguments: AccumulatorArgs) -> bool {
        self.0.groups_accumulator_supported(arguments)
    }

    fn create_groups_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        let (name, is_long) = (arguments.name.to_owned(), is_long(&arguments));
        let original = self.0.create_groups_accumulator(arguments)?;
        Ok(if is_long {
            Box::new(Totals { name, sums: Vec::new(), seen: NullState::new(), original })
        } else {
            original
        })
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

    fn value_from_stats(&self, statistics: &StatisticsArgs) -> Option<ScalarValue> {
        self.0.value_from_stats(statistics)
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.0.documentation()
    }
}

#[derive(Debug)]
struct Total {
    name: String,
    sum: i128,
    count: usize,
}

impl Accumulator for Total {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.sum += total(&values[0]);
        self.count += values[0].len() - values[0].null_count();
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.sum -= total(&values[0]);
        self.count -= values[0].len() - values[0].null_count();
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok((self.count > 0).then_some(narrow(self.sum, &self.name)?).into())
    }

    fn size(&self) -> usize {
        size_of_val(self)
    }
}

/// DataFusion keeps the set, and its state is one list of the members.
#[derive(Debug)]
struct DistinctTotal {
    name: String,
    values: Box<dyn Accumulator>,
}

impl Accumulator for DistinctTotal {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.values.update_batch(values)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.values.merge_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.values.state()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        narrow(total(self.state()?[0].to_array()?.as_list::<i32>().values()), &self.name)?;
        self.values.evaluate()
    }

    fn size(&self) -> usize {
        self.values.size()
    }
}

struct Totals {
    name: String,
    sums: Vec<i128>,
    seen: NullState,
    /// Only for passing single rows on as states, which adds nothing.
    original: Box<dyn GroupsAccumulator>,
}

impl GroupsAccumulator for Totals {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.sums.resize(group_count, 0);
        let add = |group: usize, value: i64| self.sums[group] += i128::from(value);
        self.seen.accumulate(groups, values[0].as_primitive::<Int64Type>(), filter, group_count, add);
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.update_batch(states, groups, None, group_count)
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        self.original.convert_to_state(values, filter)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.evaluate(emit)?])
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let sums = emit.take_needed(&mut self.sums).into_iter().map(|sum| narrow(sum, &self.name));
        Ok(Arc::new(Int64Array::new(sums.collect::<Result<Vec<_>>>()?.into(), self.seen.build(emit))))
    }

    fn size(&self) -> usize {
        self.sums.capacity() * size_of::<i128>() + self.seen.size()
    }
}
