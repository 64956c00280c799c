//! Pinot's aggregates, as expressions over DataFusion's own and the few in `summaries`.

pub(crate) mod checked_sum;
pub(super) mod extremes;
mod summaries;

use std::ops::RangeInclusive;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue, exec_err, plan_datafusion_err, plan_err};
use datafusion::functions::core::coalesce;
use datafusion::functions_aggregate::approx_percentile_cont::approx_percentile_cont_udaf;
use datafusion::functions_aggregate::expr_fn::{avg, avg_distinct, count, count_distinct, sum, sum_distinct};
use datafusion::functions_nested::array_sum;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawAggregateExpr};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, ExprSchemable, Signature, cast, lit,
};
use summaries::Summary;

use super::arguments::Call;
use super::convert::parse_float;
use super::numbers::with_any_nan;
use super::scalar::{any_arguments, stand_ins};
use super::{Fallible, RESERVED_PREFIX, call};

/// What an aggregate gives for no rows while null handling is off.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Empty {
    /// It is never NULL.
    AsItIs,
    Double(f64),
    Long(i64),
    Boolean(bool),
    /// Zero as text, with the scale that the third argument gives.
    Decimal,
}

#[derive(Debug)]
struct Aggregate {
    /// Each has a form that ends in `mv` too.
    names: &'static [&'static str],
    arity: RangeInclusive<usize>,
    empty: Empty,
    rewrite: fn(&Call, Rows) -> Fallible<Expr>,
}

/// What an aggregate's input is like.
#[derive(Debug, Clone, Copy)]
pub(super) struct Rows {
    pub(super) are_grouped: bool,
    /// Whether a column can hold the results of arithmetic, and so NaN.
    pub(super) are_computed: bool,
}

impl Empty {
    pub(crate) const LOWEST: Self = Self::Double(f64::NEG_INFINITY);
}

/// Only the dialect calls these.
const RESERVED: [&str; 6] = ["sum", "min", "max", "avg", "nullablemin", "nullablemax"];

const fn aggregate(
    names: &'static [&'static str],
    arity: RangeInclusive<usize>,
    empty: Empty,
    rewrite: fn(&Call, Rows) -> Fallible<Expr>,
) -> Aggregate {
    Aggregate { names, arity, empty, rewrite }
}

static AGGREGATES: &[Aggregate] = &[
    aggregate(&["sum"], 1..=1, Empty::Double(0.0), |call, _| total(call)),
    aggregate(&["min"], 1..=1, Empty::Double(f64::INFINITY), extremes::least),
    aggregate(&["max"], 1..=1, Empty::LOWEST, extremes::greatest),
    // What MIN and MAX are in groups while null handling is on.
    aggregate(&["nullablemin"], 1..=1, Empty::AsItIs, extremes::least_or_nan),
    aggregate(&["nullablemax"], 1..=1, Empty::AsItIs, extremes::greatest_or_nan),
    aggregate(&["minmaxrange"], 1..=1, Empty::LOWEST, extremes::range),
    aggregate(&["avg"], 1..=1, Empty::LOWEST, |call, _| match call.is_list(0) {
        true => Ok(total(call)? / cast(element_count(call)?, DataType::Float64)),
        false => Ok(avg(with_any_nan(call.double(0)?))),
    }),
    aggregate(
        &["countmv"],
        1..=1,
        Empty::AsItIs,
        |call, _| Ok(coalesce().call(vec![element_count(call)?, lit(0_i64)])),
    ),
    aggregate(&["distinctcount"], 1..=1, Empty::AsItIs, |call, _| {
        Ok(cast(distinct_count(call, call.expr(0)), DataType::Int32))
    }),
    aggregate(&["distinctcountbitmap"], 1..=1, Empty::AsItIs, |given, _| {
        // Pinot counts Java's hash codes, so values whose codes collide count once.
        let codes =
            if *given.element_type(0) == DataType::Int32 { given.expr(0) } else { call("hashcode", [given.expr(0)])? };
        Ok(cast(distinct_count(given, codes), DataType::Int32))
    }),
    aggregate(
        &[
            "distinctcounthll",
            "distinctcounthllplus",
            "distinctcountull",
            "distinctcountcpcsketch",
            "distinctcountsmarthll",
            "distinctcountthetasketch",
        ],
        1..=3,
        Empty::AsItIs,
        |call, _| match (call.element_type(0).is_binary(), call.name.contains("theta") && call.exprs.len() > 2) {
            (true, _) => Err("stored sketches are not supported".into()),
            (_, true) => Err("set operations on sketches are not supported".into()),
            _ => Ok(distinct_count(call, call.expr(0))),
        },
    ),
    aggregate(&["distinctsum"], 1..=1, Empty::Double(0.0), |call, _| Ok(sum_distinct(single(call)?))),
    aggregate(&["distinctavg"], 1..=1, Empty::Double(f64::NAN), |call, _| Ok(avg_distinct(single(call)?))),
    aggregate(&["percentile"], 2..=2, Empty::LOWEST, |call, _| {
        Ok(Summary::Percentile.call([call.double(0)?, percent(call, 1.0)?]))
    }),
    aggregate(&["percentiletdigest", "percentilekll"], 2..=3, Empty::Double(f64::NAN), |call, _| estimate(call)),
    aggregate(&["percentileest"], 2..=2, Empty::Long(i64::MIN), |call, _| Ok(cast(estimate(call)?, DataType::Int64))),
    aggregate(&["mode"], 1..=2, Empty::LOWEST, |call, _| {
        Ok(Summary::Mode.call([single(call)?, call.exprs.get(1).cloned().unwrap_or(lit("MIN"))]))
    }),
    aggregate(&["sumprecision"], 1..=3, Empty::Decimal, |call, _| Ok(Summary::ExactSum.call(call.exprs.clone()))),
    aggregate(&["firstwithtime", "lastwithtime"], 3..=3, Empty::AsItIs, |call, _| {
        with_time(call, call.element_type(0))
    }),
];

fn single(call: &Call) -> Fallible<Expr> {
    if call.is_list(0) { Err("it takes single values, not a multi-value column".into()) } else { call.double(0) }
}

fn numeric(call: &Call) -> Fallible<Expr> {
    if call.element_type(0).is_string() { Err("it takes numbers, not text".into()) } else { call.double(0) }
}

fn total(call: &Call) -> Fallible<Expr> {
    Ok(sum(if call.is_list(0) { array_sum::array_sum(numeric(call)?) } else { with_any_nan(numeric(call)?) }))
}

fn element_count(given: &Call) -> Fallible<Expr> {
    Ok(if given.is_list(0) {
        sum(cast(call("arraylength", [given.expr(0)])?, DataType::Int64))
    } else {
        count(given.expr(0))
    })
}

fn distinct_count(call: &Call, values: Expr) -> Expr {
    if call.is_list(0) { Summary::DistinctElements.call([values]) } else { count_distinct(values) }
}

/// The second argument, times `scale`.
fn percent(call: &Call, scale: f64) -> Fallible<Expr> {
    // Only the argument's type is known at first.
    let Some(given) = call.literal(1).map(|_| call.fixed(1)) else { return call.double(1) };
    let percent = parse_float::<f64>(&given?).ok().filter(|percent| (0.0..=100.0).contains(percent));
    Ok(lit(percent.ok_or("the percentile must be from 0 to 100")? * scale))
}

fn estimate(call: &Call) -> Fallible<Expr> {
    match (call.element_type(0).is_binary(), call.is_list(0)) {
        (true, _) => Err("stored sketches are not supported".into()),
        (_, true) => Ok(Summary::Percentile.call([call.double(0)?, percent(call, 1.0)?])),
        _ => Ok(approx_percentile_cont_udaf().call(vec![call.double(0)?, percent(call, 0.01)?])),
    }
}

/// Casts the values of `FIRSTWITHTIME` and `LASTWITHTIME` to the type that their third argument names. That is also the
/// result's type, which DataFusion works out with no sight of literals.
#[derive(Debug)]
pub(super) struct TypedValues;

impl ExprPlanner for TypedValues {
    fn plan_aggregate(&self, mut planned: RawAggregateExpr) -> Result<PlannerResult<RawAggregateExpr>> {
        let function = planned.func.inner().downcast_ref::<PinotAggregateFunction>();
        if let (true, [values, _, name]) =
            (function.is_some_and(|function| function.own_name.ends_with("withtime")), &mut planned.args[..])
        {
            *values = call("cast", [values.clone(), name.clone()])?;
        }
        Ok(PlannerResult::Original(planned))
    }
}

fn with_time(call: &Call, values: &DataType) -> Fallible<Expr> {
    let empty: ScalarValue = match values {
        DataType::Boolean => false.into(),
        DataType::Int32 => i32::MIN.into(),
        DataType::Int64 => i64::MIN.into(),
        DataType::Float32 => f32::NAN.into(),
        DataType::Float64 => f64::NAN.into(),
        _ => ScalarValue::from("").cast_to(values).or_else(|_| ScalarValue::try_from(values))?,
    };
    let summary = if call.name.starts_with("first") { Summary::Earliest } else { Summary::Latest };
    Ok(coalesce().call(vec![summary.call([call.expr(0), call.converted(1, &DataType::Int64)?]), lit(empty)]))
}

#[derive(Debug)]
struct PinotAggregateFunction {
    aggregate: &'static Aggregate,
    own_name: &'static str,
    name: String,
    signature: Signature,
}

impl PartialEq for PinotAggregateFunction {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for PinotAggregateFunction {}

impl std::hash::Hash for PinotAggregateFunction {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl PinotAggregateFunction {
    fn rewrite(&self, arguments: Vec<Expr>, schema: &DFSchema, rows: Rows) -> Result<Expr> {
        let call = Call::new(self.own_name, arguments, schema, &self.aggregate.arity)?;
        (self.aggregate.rewrite)(&call, rows).map_err(|cause| plan_datafusion_err!("{}: {cause}", self.own_name))
    }
}

impl AggregateUDFImpl for PinotAggregateFunction {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let fields: Vec<FieldRef> =
            types.iter().map(|data_type| Arc::new(Field::new("", data_type.clone(), true))).collect();
        let (arguments, schema) = stand_ins(&fields, &[])?;
        self.rewrite(arguments, &schema, Rows { are_grouped: true, are_computed: false })?.get_type(&schema)
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        exec_err!("{} cannot be a window function", self.own_name)
    }
}

static FUNCTIONS: LazyLock<Vec<(String, Empty, Arc<AggregateUDF>)>> = LazyLock::new(|| {
    let mut functions = Vec::new();
    for (aggregate, &own_name) in
        AGGREGATES.iter().flat_map(|aggregate| aggregate.names.iter().map(move |name| (aggregate, name)))
    {
        let has_list_form =
            !["countmv", "mode", "sumprecision", "firstwithtime", "lastwithtime", "distinctsum", "distinctavg"]
                .contains(&own_name)
                && !own_name.starts_with("nullable");
        for key in [own_name.to_owned()].into_iter().chain(has_list_form.then(|| format!("{own_name}mv"))) {
            let name = format!("{}{key}", if RESERVED.contains(&key.as_str()) { RESERVED_PREFIX } else { "" });
            let function = PinotAggregateFunction { aggregate, own_name, name, signature: any_arguments() };
            functions.push((key, aggregate.empty, Arc::new(function.into())));
        }
    }
    functions
});

pub(super) fn all() -> impl Iterator<Item = Arc<AggregateUDF>> {
    FUNCTIONS.iter().map(|(_, _, function)| Arc::clone(function)).chain(summaries::all())
}

/// The aggregate that has this canonical name in Pinot.
pub(crate) fn find(name: &str) -> Option<(&'static AggregateUDF, Empty)> {
    FUNCTIONS.iter().find(|(key, ..)| key == name).map(|(_, empty, function)| (&**function, *empty))
}

pub(super) fn is_rewrite(expr: &Expr) -> bool {
    match expr {
        Expr::Alias(alias) => is_rewrite(&alias.expr),
        Expr::AggregateFunction(call) => call.func.inner().is::<PinotAggregateFunction>(),
        _ => false,
    }
}

/// The expression over ordinary aggregates that `expr` stands for.
pub(super) fn expand(expr: Expr, schema: &DFSchema, rows: Rows) -> Result<Expr> {
    let Expr::AggregateFunction(call) = &expr else { return Ok(expr) };
    let Some(function) = call.func.inner().downcast_ref::<PinotAggregateFunction>() else { return Ok(expr) };
    if call.params.distinct || !call.params.order_by.is_empty() {
        return plan_err!("{} takes neither DISTINCT nor ORDER BY", function.own_name);
    }
    let with_filter = |node: Expr| match node {
        Expr::AggregateFunction(mut part) => {
            part.params.filter.clone_from(&call.params.filter);
            Ok(Transformed::yes(Expr::AggregateFunction(part)))
        }
        other => Ok(Transformed::no(other)),
    };
    Ok(function.rewrite(call.params.args.clone(), schema, rows)?.transform_up(with_filter)?.data)
}
