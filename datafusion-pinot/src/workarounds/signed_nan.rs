//! On x86, `0.0 / 0` and `inf - inf` are a NaN with its sign set, which Arrow orders below every number and tells from
//! the NaN above them. This clears the sign where one can arise: in expressions, aggregates and other programs' tables.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result, ScalarValue, internal_datafusion_err};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::functions::math;
use datafusion::functions::math::nanvl::NanvlFunc;
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, Operator, TryCast, lit};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::projection::ProjectionExpr;
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateOutputMode};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::streaming::StreamingTableExec;
use datafusion::physical_plan::udaf::AggregateFunctionExpr;

use super::constants::constant_value;
use super::operators::window_aggregates;
use super::rules::Plan;
use crate::expr::holds;
use crate::functions::time::own_name;
use crate::functions::{find_scalar, own_call};
use crate::session::rules::source;

/// DataFusion's functions that have no result for some numbers.
const SOURCES_OF_NAN: [&str; 20] = [
    "acos",
    "acosh",
    "asin",
    "atanh",
    "cos",
    "cot",
    "ln",
    "log",
    "log10",
    "log2",
    "power",
    "sin",
    "sqrt",
    "tan",
    "array_sum",
    "array_avg",
    "array_product",
    "array_distance",
    "cosine_distance",
    "inner_product",
];

/// The aggregates whose result is one of their values.
const PICKERS: [&str; 6] = ["min", "max", "any_value", "first_value", "last_value", "nth_value"];

fn is_arithmetic(operator: Operator) -> bool {
    matches!(operator, Operator::Plus | Operator::Minus | Operator::Multiply | Operator::Divide | Operator::Modulo)
}

/// Whether `operand` is a constant for which `test` holds.
fn is_number(operand: &Expr, test: fn(f64) -> bool) -> bool {
    match constant_value(operand) {
        Some(ScalarValue::Float64(Some(number))) => test(number),
        Some(ScalarValue::Float32(Some(number))) => test(number.into()),
        _ => false,
    }
}

fn parses_floats(value: &Expr, target: &DataType, schema: &DFSchema) -> Result<bool> {
    Ok(holds(target, DataType::is_floating) && holds(&value.get_type(schema)?, DataType::is_string))
}

/// An operation with a plain number gives NaN only for NaN, and keeps its sign.
pub(super) fn can_give_signed_nan(expr: &Expr, schema: &DFSchema) -> Result<bool> {
    let is_float = |expr: &Expr| expr.get_type(schema).map(|data_type| data_type.is_floating());
    Ok(match expr {
        Expr::BinaryExpr(binary) if is_arithmetic(binary.op) && is_float(&binary.right)? => match binary.op {
            Operator::Modulo => true,
            Operator::Divide => !is_number(&binary.right, f64::is_normal),
            Operator::Multiply => !is_number(&binary.right, f64::is_normal) && !is_number(&binary.left, f64::is_normal),
            _ => !is_number(&binary.right, f64::is_finite) && !is_number(&binary.left, f64::is_finite),
        },
        Expr::Negative(operand) => is_float(operand)?,
        Expr::ScalarFunction(call) if ["arrow_cast", "arrow_try_cast"].contains(&call.name()) => {
            call.args.first().map_or(Ok(false), |text| parses_floats(text, &expr.get_type(schema)?, schema))?
        }
        Expr::Cast(Cast { expr: text, field }) | Expr::TryCast(TryCast { expr: text, field }) => {
            parses_floats(text, field.data_type(), schema)?
        }
        Expr::ScalarFunction(call) => SOURCES_OF_NAN.contains(&call.name()) && is_float(expr)?,
        _ => false,
    })
}

/// Whether the sign of an operand's NaN shows only in the sign of its own.
pub(super) fn passes_sign_on(expr: &Expr) -> bool {
    match expr {
        Expr::BinaryExpr(binary) => is_arithmetic(binary.op),
        Expr::Case(case) => case.expr.is_none(),
        other => matches!(other, Expr::Alias(_) | Expr::Cast(_) | Expr::Negative(_)),
    }
}

/// Whether the sign of an operand's NaN is lost, or is cleared later.
pub(super) fn takes_any_nan(expr: &Expr, schema: &DFSchema) -> Result<bool> {
    Ok(match expr {
        Expr::AggregateFunction(call) => ["sum", "avg"].contains(&call.func.name()) && !call.params.distinct,
        Expr::ScalarFunction(call) if call.func.inner().is::<NanvlFunc>() => true,
        Expr::ScalarFunction(call) if own_name(&call.func) == Some("comparedoubles") => true,
        other => passes_sign_on(other) && can_give_signed_nan(other, schema)?,
    })
}

pub(super) fn with_positive_nan(value: Expr, schema: &DFSchema) -> Result<Expr> {
    let data_type = value.get_type(schema)?;
    if !matches!(data_type, DataType::Float32 | DataType::Float64) {
        return own_call("positivenan", vec![value]);
    }
    let nan = ScalarValue::from(f64::NAN).cast_to(&data_type)?;
    Ok(math::nanvl().call(vec![value, lit(nan)]))
}

/// The value whose sign `expr` clears, if that is all that it does.
#[cfg(feature = "export")]
pub(crate) fn with_any_nan(expr: &PhysicalExprRef) -> Option<PhysicalExprRef> {
    let [value, nan] = ScalarFunctionExpr::try_downcast_func::<NanvlFunc>(expr.as_ref())?.args() else { return None };
    let is_nan = match crate::expr::as_literal(nan)? {
        ScalarValue::Float64(Some(number)) => number.is_nan(),
        ScalarValue::Float32(Some(number)) => number.is_nan(),
        _ => false,
    };
    is_nan.then(|| Arc::clone(value))
}

/// For a scan of files, or of batches that another library has made.
pub(super) fn clear_in_scan(node: &Plan) -> Result<Option<Plan>> {
    let is_foreign = source::<FileScanConfig>(node).is_some()
        || source::<MemorySourceConfig>(node).is_some()
        || node.is::<StreamingTableExec>();
    if is_foreign { clear_in_last_columns(node, &vec![true; node.schema().fields().len()]) } else { Ok(None) }
}

/// For the results of aggregates, also over windows.
pub(super) fn clear_in_results(node: &Plan) -> Result<Option<Plan>> {
    let computes = |aggregate: &AggregateFunctionExpr| !PICKERS.contains(&aggregate.fun().name());
    let are_computed: Vec<bool> = if let Some(groups) = node.downcast_ref::<AggregateExec>()
        && groups.mode().output_mode() == AggregateOutputMode::Final
    {
        groups.aggr_expr().iter().map(|aggregate| computes(aggregate)).collect()
    } else {
        window_aggregates(node).map(|aggregate| aggregate.is_some_and(computes)).collect()
    };
    clear_in_last_columns(node, &are_computed)
}

/// Clears the sign in the floats among those of the node's last columns that are `chosen`.
fn clear_in_last_columns(node: &Plan, chosen: &[bool]) -> Result<Option<Plan>> {
    let schema = node.schema();
    let first = schema.fields().len() - chosen.len();
    let is_cleared =
        |at: usize| at >= first && chosen[at - first] && holds(schema.field(at).data_type(), DataType::is_floating);
    if !(0..schema.fields().len()).any(is_cleared) {
        return Ok(None);
    }
    let mut outputs = Vec::new();
    for (at, field) in schema.fields().iter().enumerate() {
        let mut output: PhysicalExprRef = Arc::new(Column::new(field.name(), at));
        if is_cleared(at) {
            let function =
                find_scalar("positivenan").ok_or_else(|| internal_datafusion_err!("there is no positivenan"))?;
            let (function, field) = (Arc::clone(function), Arc::clone(field));
            output = Arc::new(ScalarFunctionExpr::new(
                function.name(),
                Arc::clone(&function),
                vec![output],
                field,
                Arc::default(),
            ));
        }
        outputs.push(ProjectionExpr::new(output, field.name()));
    }
    Ok(Some(Arc::new(ProjectionExec::try_new(outputs, Arc::clone(node))?)))
}
