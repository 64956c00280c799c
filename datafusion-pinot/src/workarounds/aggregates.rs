//! Calls of DataFusion's aggregate and window functions that it gets wrong, or panics on.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::arrow::temporal_conversions::NANOSECONDS_IN_DAY;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::functions_aggregate::array_agg::ArrayAgg;
use datafusion::functions_aggregate::correlation::Correlation;
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunction};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Documentation, Expr, ExprSchemable, LogicalPlan, Signature, SortExpr,
    WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition,
};
use datafusion::optimizer::OptimizerConfig;

use super::signed_zero::{tie_zeros, with_one_zero};
use super::{float_extremes, frames, percentiles};
use crate::expr::{has_expression, map_keeping_names};

/// The starts of the names of the aggregates that no order can change.
const ORDERLESS: [&str; 15] = [
    "approx_distinct",
    "approx_median",
    "avg",
    "bit_",
    "bool_",
    "corr",
    "count",
    "covar_",
    "max",
    "median",
    "min",
    "regr_",
    "stddev",
    "sum",
    "var",
];

/// The starts of the names of those that ignore `DISTINCT` (apache/datafusion#26484, #24989).
const WITHOUT_DISTINCT: [&str; 4] = ["bit_xor", "corr", "covar_", "regr_"];

/// A frame of this many rows reaches the end of any partition. A longer one overflows (apache/datafusion#26662).
const MAX_FRAME_ROWS: u64 = 1 << 62;

fn is_one_of(function: &AggregateUDF, starts: &[&str]) -> bool {
    let is_datafusions = || {
        datafusion::functions_aggregate::all_default_aggregate_functions()
            .iter()
            .any(|own| own.name() == function.name())
    };
    starts.iter().any(|start| function.name().starts_with(start)) && is_datafusions()
}

fn without_repeats(keys: &[SortExpr]) -> Vec<SortExpr> {
    let bare: Vec<Expr> = keys.iter().map(|key| key.expr.clone().unalias_nested().data).collect();
    let is_first = |&(at, _): &(usize, &SortExpr)| !bare[..at].contains(&bare[at]);
    keys.iter().enumerate().filter(is_first).map(|(_, key)| key.clone()).collect()
}

/// A repeated key of an aggregate's order is counted twice (apache/datafusion#25711). This runs last in each pass of the
/// optimizer, which makes such aggregates of `DISTINCT ON`, and can make two keys equal.
pub(super) fn drop_repeated_keys(plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
    let has_repeat = |expr: &Expr| matches!(expr, Expr::AggregateFunction(call) if without_repeats(&call.params.order_by) != call.params.order_by);
    if !matches!(plan, LogicalPlan::Aggregate(_)) || !has_expression(&plan, has_repeat)? {
        return Ok(Transformed::no(plan));
    }
    map_keeping_names(plan, |expr, _| {
        expr.transform_up(|mut expr| {
            if let Expr::AggregateFunction(call) = &mut expr {
                call.params.order_by = without_repeats(&call.params.order_by);
            }
            Ok(Transformed::yes(expr))
        })
    })
}

/// What takes the place of `call`, if anything must.
pub(super) fn mend_aggregate(given: &AggregateFunction, schema: &DFSchema) -> Result<Option<Expr>> {
    // SQL finds the mended one by name, but a DataFrame or a rewrite holds DataFusion's own.
    if let (Some(func), [argument, ..]) = (replacement(&given.func), given.params.args.as_slice())
        && argument.get_type(schema)?.is_floating()
    {
        let call = AggregateFunction { func, params: given.params.clone() };
        return Ok(mend_aggregate(&call, schema)?.or(Some(Expr::AggregateFunction(call))));
    }
    if !given.params.distinct && given.params.order_by.is_empty() {
        return Ok(None);
    }
    let mut call = given.clone();
    let params = &mut call.params;
    if params.distinct && is_one_of(&call.func, &WITHOUT_DISTINCT) {
        return plan_err!("{} does not take DISTINCT: use it in a subquery", call.func.name());
    }
    if !params.order_by.is_empty() && is_one_of(&call.func, &ORDERLESS) {
        // The keys would be passed on as arguments (apache/datafusion#25400).
        params.order_by = Vec::new();
    }
    if !params.distinct {
        tie_zeros(&mut params.order_by, schema)?;
    }
    if params.distinct && params.order_by.is_empty() {
        for argument in &mut params.args {
            with_one_zero(argument, schema)?;
        }
    } else if params.distinct && call.func.inner().is::<ArrayAgg>() {
        // To share a sort with another aggregate, it would be reversed and not turned back (apache/datafusion#26440).
        call.func = one_group_at_a_time(call.func);
    }
    Ok((call != *given).then_some(Expr::AggregateFunction(call)))
}

fn is_negative(distance: &ScalarValue) -> bool {
    match distance {
        ScalarValue::IntervalMonthDayNano(Some(span)) => {
            span.months < 0 || i64::from(span.days) + span.nanoseconds.div_euclid(NANOSECONDS_IN_DAY) < 0
        }
        other => !other.is_null() && ScalarValue::new_zero(&other.data_type()).is_ok_and(|zero| *other < zero),
    }
}

/// The same for a window function.
pub(super) fn mend_window(given: &WindowFunction, schema: &DFSchema) -> Result<Option<Expr>> {
    let mut call = given.clone();
    frames::mend(&mut call, schema)?;
    if let WindowFunctionDefinition::AggregateUDF(function) = &mut call.fun
        && let Some(mended) = percentiles::mended(function)
    {
        *function = mended;
    }
    let params = &mut call.params;
    let frame = &mut params.window_frame;
    // It gives 0 for a frame that the last value has left (apache/datafusion#26485).
    if call.fun.name() == "bit_xor" && (params.distinct || !frame.start_bound.is_unbounded()) {
        return plan_err!("bit_xor takes neither DISTINCT nor a frame that slides");
    }
    for bound in [&mut frame.start_bound, &mut frame.end_bound] {
        if let WindowFrameBound::Preceding(distance) | WindowFrameBound::Following(distance) = bound
            && is_negative(distance)
        {
            // It would run past the rows that it has (apache/datafusion#24902).
            return plan_err!("a frame cannot have a negative distance");
        }
        if let WindowFrameBound::Preceding(ScalarValue::UInt64(Some(rows)))
        | WindowFrameBound::Following(ScalarValue::UInt64(Some(rows))) = bound
            && frame.units != WindowFrameUnits::Range
        {
            *rows = MAX_FRAME_ROWS.min(*rows);
        }
    }
    let arguments = params.args.iter_mut().filter(|_| params.distinct);
    let keys = params.partition_by.iter_mut().chain(params.order_by.iter_mut().map(|key| &mut key.expr));
    for expr in keys.chain(arguments) {
        with_one_zero(expr, schema)?;
    }
    Ok((call != *given).then(|| call.into()))
}

/// What takes the name of `function`, if it is one of DataFusion's whose accumulators are faulty.
pub(super) fn replacement(function: &Arc<AggregateUDF>) -> Option<Arc<AggregateUDF>> {
    if function.inner().is::<Correlation>() {
        // In groups it loses all precision on large values (apache/datafusion#24953).
        return Some(one_group_at_a_time(Arc::clone(function)));
    }
    percentiles::mended(function).or_else(|| float_extremes::mended(function))
}

fn one_group_at_a_time(function: Arc<AggregateUDF>) -> Arc<AggregateUDF> {
    Arc::new(OneGroupAtATime(function).into())
}

/// An aggregate with none of its shortcuts: only its plain accumulator, and never reversed.
#[derive(Debug, PartialEq, Eq, Hash)]
struct OneGroupAtATime(Arc<AggregateUDF>);

impl AggregateUDFImpl for OneGroupAtATime {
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

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.0.accumulator(arguments)
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::HardRequirement
    }

    fn supports_null_handling_clause(&self) -> bool {
        self.0.supports_null_handling_clause()
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.0.documentation()
    }
}
