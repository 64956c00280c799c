//! On x86, `0.0 / 0` is a NaN with its sign set, which Arrow orders below every number. Any other NaN is above them.

use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::functions::math::expr_fn::nanvl;
use datafusion::functions::math::nanvl::NanvlFunc;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, lit};

use super::expressions::constant_value;

/// Whether it divides floats by what can be zero.
pub(super) fn can_give_nan(binary: &BinaryExpr, schema: &DFSchema) -> Result<bool> {
    if !matches!(binary.op, Operator::Divide | Operator::Modulo) || !binary.right.get_type(schema)?.is_floating() {
        return Ok(false);
    }
    Ok(match constant_value(&binary.right) {
        Some(ScalarValue::Float64(Some(divisor))) => divisor == 0.0,
        Some(ScalarValue::Float32(Some(divisor))) => divisor == 0.0,
        _ => true,
    })
}

pub(super) fn with_positive_nan(quotient: Expr, schema: &DFSchema) -> Result<Expr> {
    let nan = ScalarValue::from(f64::NAN).cast_to(&quotient.get_type(schema)?)?;
    Ok(nanvl(quotient, lit(nan)))
}

pub(super) fn replaces_nan(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if call.func.inner().is::<NanvlFunc>())
}
