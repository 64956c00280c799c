//! `percentile_cont` and `median` of floats.
//!
//! DataFusion cuts a percentile's place between two values to six digits. Its formulas overflow near the largest doubles,
//! and give NaN beside an infinity, which is Pinot's placeholder for null. No report of these is known upstream. And
//! `percentile_cont` panics once groups are many (apache/datafusion#25755).

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Float64Array, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, FieldRef, Float64Type, Schema};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{Result, ScalarValue, internal_datafusion_err, plan_err};
use datafusion::functions_aggregate::median::Median;
use datafusion::functions_aggregate::percentile_cont::PercentileCont;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, ColumnarValue, Documentation, EmitTo, GroupsAccumulator, Signature,
};

/// `None` unless `function` is one of DataFusion's two.
pub(super) fn mended(function: &Arc<AggregateUDF>) -> Option<Arc<AggregateUDF>> {
    let is_faulty = function.inner().is::<Median>() || function.inner().is::<PercentileCont>();
    is_faulty.then(|| Arc::new(Interpolated(Arc::clone(function)).into()))
}

/// The value that lies at `fraction` of the way through `values` in their order.
fn percentile(values: &mut [f64], fraction: f64) -> Option<f64> {
    let place = fraction * values.len().checked_sub(1)? as f64;
    let (_, &mut lower, above) = values.select_nth_unstable_by(place as usize, f64::total_cmp);
    let weight = place.fract();
    if weight == 0.0 {
        return Some(lower);
    }
    let upper = above.iter().copied().min_by(f64::total_cmp)?;
    Some(if lower == upper { lower } else { lower * (1.0 - weight) + upper * weight })
}

/// The fraction that a call asks for, counted from the least value.
fn fraction_of(call: &AccumulatorArgs) -> Result<f64> {
    let Some(given) = call.exprs.get(1) else { return Ok(0.5) };
    let no_rows = RecordBatch::new_empty(Arc::new(Schema::empty()));
    let Ok(ColumnarValue::Scalar(ScalarValue::Float64(Some(fraction @ 0.0..=1.0)))) = given.evaluate(&no_rows) else {
        return plan_err!("percentile_cont needs a constant percentile from 0 to 1");
    };
    let is_descending = call.order_bys.first().is_some_and(|key| key.options.descending);
    Ok(if is_descending { 1.0 - fraction } else { fraction })
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Interpolated(Arc<AggregateUDF>);

impl AggregateUDFImpl for Interpolated {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn aliases(&self) -> &[String] {
        self.0.aliases()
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

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let data_type = call.expr_fields[0].data_type().clone();
        if !data_type.is_floating() {
            return self.0.accumulator(call);
        }
        let fraction = fraction_of(&call)?;
        let values = if call.is_distinct { Values::Distinct(Default::default()) } else { Values::All(Vec::new()) };
        Ok(Box::new(Percentile { values, fraction, data_type }))
    }

    fn groups_accumulator_supported(&self, call: AccumulatorArgs) -> bool {
        self.0.groups_accumulator_supported(call)
    }

    fn create_groups_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        let data_type = call.expr_fields[0].data_type().clone();
        if !data_type.is_floating() {
            return self.0.create_groups_accumulator(call);
        }
        let fraction = fraction_of(&call)?;
        Ok(Box::new(GroupPercentiles { values: self.0.create_groups_accumulator(call)?, fraction, data_type }))
    }

    fn supports_within_group_clause(&self) -> bool {
        self.0.supports_within_group_clause()
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.0.documentation()
    }
}

fn as_doubles(floats: &dyn Array) -> Result<Float64Array> {
    Ok(cast(floats, &DataType::Float64)?.as_primitive::<Float64Type>().clone())
}

#[derive(Debug)]
enum Values {
    All(Vec<f64>),
    /// The copies of each value, by its bits. It leaves a sliding frame only with the last.
    Distinct(foldhash::HashMap<u64, usize>),
}

fn each_once(copies: &foldhash::HashMap<u64, usize>) -> Vec<f64> {
    copies.keys().copied().map(f64::from_bits).collect()
}

#[derive(Debug)]
struct Percentile {
    values: Values,
    fraction: f64,
    data_type: DataType,
}

impl Accumulator for Percentile {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let given = as_doubles(&arguments[0])?;
        match &mut self.values {
            Values::All(all) if given.null_count() == 0 => all.extend_from_slice(given.values()),
            Values::All(all) => all.extend(given.iter().flatten()),
            Values::Distinct(copies) => {
                given.iter().flatten().for_each(|value| *copies.entry(value.to_bits()).or_default() += 1);
            }
        }
        Ok(())
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        for leaving in as_doubles(&arguments[0])?.iter().flatten().map(f64::to_bits) {
            let absent = || internal_datafusion_err!("a value that leaves a frame was not in it");
            match &mut self.values {
                Values::All(all) => {
                    let at = all.iter().position(|value| value.to_bits() == leaving).ok_or_else(absent)?;
                    all.swap_remove(at);
                }
                Values::Distinct(copies) => {
                    let left = copies.remove(&leaving).ok_or_else(absent)? - 1;
                    copies.extend((left > 0).then_some((leaving, left)));
                }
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
        let values = match &mut self.values {
            Values::All(all) => std::mem::take(all),
            Values::Distinct(copies) => each_once(copies),
        };
        let values = cast(&Float64Array::from(values), &self.data_type)?;
        Ok(vec![SingleRowListArrayBuilder::new(values).build_list_scalar()])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let result = ScalarValue::Float64(match &mut self.values {
            Values::All(all) => percentile(all, self.fraction),
            Values::Distinct(copies) => percentile(&mut each_once(copies), self.fraction),
        });
        if self.data_type == DataType::Float64 { Ok(result) } else { result.cast_to(&self.data_type) }
    }

    fn size(&self) -> usize {
        size_of_val(self)
            + match &self.values {
                Values::All(all) => all.capacity() * size_of::<f64>(),
                Values::Distinct(copies) => copies.capacity() * size_of::<(u64, usize)>(),
            }
    }
}

struct GroupPercentiles {
    /// DataFusion's own, which only gathers each group's values here. Its state is a list of them.
    values: Box<dyn GroupsAccumulator>,
    fraction: f64,
    data_type: DataType,
}

impl GroupsAccumulator for GroupPercentiles {
    fn update_batch(
        &mut self,
        arguments: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.values.update_batch(&arguments[..1], groups, filter, group_count)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.values.merge_batch(states, groups, group_count)
    }

    fn convert_to_state(&self, arguments: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        // It panics if it is shown the percentile too.
        self.values.convert_to_state(&arguments[..1], filter)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        self.values.state(emit)
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let state = self.values.state(emit)?;
        let lists = state[0].as_list::<i32>();
        let all = as_doubles(lists.values())?;
        let of_group = |ends: &[i32]| {
            let mut values = all.values()[ends[0] as usize..ends[1] as usize].to_vec();
            percentile(&mut values, self.fraction)
        };
        let results: Float64Array = lists.offsets().windows(2).map(of_group).collect();
        Ok(cast(&results, &self.data_type)?)
    }

    fn size(&self) -> usize {
        self.values.size()
    }
}
