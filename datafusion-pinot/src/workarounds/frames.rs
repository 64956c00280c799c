//! Aggregates over a window's frame. No report of these faults is known upstream.
//!
//! DataFusion subtracts each float that leaves a sliding frame, so one infinity or large number spoils all later rows.
//! And to share a sort it runs a frame backwards, which turns `array_agg` round and makes a running sum slide.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, FieldRef, Float64Type};
use datafusion::common::{DFSchema, Result, ScalarValue, internal_err, plan_err};
use datafusion::functions_aggregate::{array_agg, average, correlation, covariance, stddev, string_agg, sum, variance};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, ExprSchemable, Signature, WindowFunctionDefinition,
};

use super::moments::{Moments, SlidingMoments};

/// How a result follows from the moments of a frame that has a row.
type Statistic = fn(&Moments) -> Option<f64>;

/// One of DataFusion's aggregates that is never reversed, under a name by which another machine finds it.
#[derive(Debug)]
struct InFrame {
    name: String,
    original: Arc<AggregateUDF>,
    /// `None` if its own sliding accumulator is right.
    statistic: Option<Statistic>,
}

static FUNCTIONS: LazyLock<Vec<(String, Arc<AggregateUDF>)>> = LazyLock::new(|| {
    let all: [(Arc<AggregateUDF>, Option<Statistic>); _] = [
        (sum::sum_udaf(), Some(|frame| Some(frame.sum()))),
        (average::avg_udaf(), Some(|frame| Some(frame.mean()))),
        (variance::var_pop_udaf(), Some(|frame| frame.variance(0))),
        (variance::var_samp_udaf(), Some(|frame| frame.variance(1))),
        (stddev::stddev_pop_udaf(), Some(|frame| frame.variance(0).map(f64::sqrt))),
        (stddev::stddev_udaf(), Some(|frame| frame.variance(1).map(f64::sqrt))),
        (covariance::covar_pop_udaf(), Some(|frame| frame.covariance(0))),
        (covariance::covar_samp_udaf(), Some(|frame| frame.covariance(1))),
        (correlation::corr_udaf(), Some(Moments::correlation)),
        (array_agg::array_agg_udaf(), None),
        (string_agg::string_agg_udaf(), None),
    ];
    let stand_in = |(original, statistic): (Arc<AggregateUDF>, _)| {
        let replaced = original.name().to_owned();
        (replaced.clone(), Arc::new(InFrame { name: format!("pinot_{replaced}_in_frame"), original, statistic }.into()))
    };
    all.into_iter().map(stand_in).collect()
});

pub(super) fn functions() -> impl Iterator<Item = Arc<AggregateUDF>> {
    FUNCTIONS.iter().map(|(_, function)| Arc::clone(function))
}

/// Puts one of these in the place of the call's aggregate, if that needs it. It runs after type coercion.
pub(super) fn mend(call: &mut WindowFunction, schema: &DFSchema) -> Result<()> {
    let name = call.fun.name();
    if name.starts_with("regr_") && name != "regr_count" && !call.params.window_frame.start_bound.is_unbounded() {
        return plan_err!("{name} does not take a frame that slides: use covar_pop, var_pop and avg");
    }
    let Some((_, function)) = FUNCTIONS.iter().find(|(replaced, _)| replaced == name) else { return Ok(()) };
    let is_statistic = function.inner().downcast_ref::<InFrame>().is_some_and(|own| own.statistic.is_some());
    let takes_doubles = call.params.args.iter().all(|value| matches!(value.get_type(schema), Ok(DataType::Float64)));
    if !is_statistic || takes_doubles && !call.params.distinct {
        call.fun = WindowFunctionDefinition::AggregateUDF(Arc::clone(function));
    }
    Ok(())
}

impl PartialEq for InFrame {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for InFrame {}

impl std::hash::Hash for InFrame {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl AggregateUDFImpl for InFrame {
    fn name(&self) -> &str {
        &self.name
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

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.original.state_fields(arguments)
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.original.accumulator(arguments)
    }

    fn create_sliding_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        match self.statistic {
            Some(statistic) => Ok(Box::new(Sliding { rows: SlidingMoments::default(), statistic })),
            None => self.original.create_sliding_accumulator(arguments),
        }
    }

    fn supports_null_handling_clause(&self) -> bool {
        self.original.supports_null_handling_clause()
    }
}

#[derive(Debug)]
struct Sliding {
    rows: SlidingMoments,
    statistic: Statistic,
}

/// The first and the last argument of each row in which neither is null.
fn pairs(arguments: &[ArrayRef]) -> impl Iterator<Item = (f64, f64)> {
    let x = arguments[0].as_primitive::<Float64Type>();
    let y = arguments[arguments.len() - 1].as_primitive::<Float64Type>();
    (0..x.len()).filter(|&row| x.is_valid(row) && y.is_valid(row)).map(|row| (x.value(row), y.value(row)))
}

impl Accumulator for Sliding {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        pairs(arguments).for_each(|(x, y)| self.rows.push(x, y));
        Ok(())
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        pairs(arguments).for_each(|_| self.rows.pop());
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(ScalarValue::Float64(self.rows.moments().and_then(|frame| (self.statistic)(&frame))))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a frame has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a frame has no partial state")
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.rows.size()
    }
}
