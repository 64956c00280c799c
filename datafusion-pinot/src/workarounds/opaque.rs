//! Functions that give their argument back, and so hide it from DataFusion's optimizers.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature,
    Volatility,
};
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Identity {
    /// No rule sees what is inside, but it can still be moved, shared, and folded if it is constant.
    Opaque,
    /// The same, and it may be NULL whatever is believed of its argument.
    Nullable,
    /// Nothing is known of its value, and no filter moves through it.
    Barrier,
}

pub(super) fn opaque(expr: Expr) -> Expr {
    ScalarUDF::from(Identity::Opaque).call(vec![expr])
}

pub(super) fn nullable(expr: Expr) -> Expr {
    ScalarUDF::from(Identity::Nullable).call(vec![expr])
}

pub(super) fn barrier(expr: Expr) -> Expr {
    ScalarUDF::from(Identity::Barrier).call(vec![expr])
}

/// A barrier that hides a constant too.
pub(super) fn unknown(expr: Expr) -> Expr {
    let function = ScalarUDF::from(Identity::Barrier);
    function.call(vec![expr, function.call(Vec::new())])
}

pub(super) fn is_hidden(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if call.func.inner().is::<Identity>())
}

/// Barriers around two equal values are taken to be equal too, unless they have different `position`s.
pub(super) fn physical_barrier(expr: PhysicalExprRef, position: usize, schema: &Schema) -> Result<PhysicalExprRef> {
    let call = |arguments| {
        let call = ScalarFunctionExpr::try_new(Arc::new(Identity::Barrier.into()), arguments, schema, Arc::default());
        call.map(|call| Arc::new(call) as PhysicalExprRef)
    };
    // Any function of constants is taken for a constant, but one with no arguments is not.
    call(vec![expr, call(Vec::new())?, lit(position as u64)])
}

impl ScalarUDFImpl for Identity {
    fn name(&self) -> &str {
        match self {
            Self::Opaque => "pinot_opaque",
            Self::Nullable => "pinot_nullable",
            Self::Barrier => "pinot_barrier",
        }
    }

    fn signature(&self) -> &Signature {
        static OPAQUE: LazyLock<Signature> = LazyLock::new(|| Signature::any(1, Volatility::Immutable));
        static BARRIER: LazyLock<Signature> = LazyLock::new(|| {
            Signature::one_of(vec![TypeSignature::VariadicAny, TypeSignature::Nullary], Volatility::Volatile)
        });
        if *self == Self::Barrier { &BARRIER } else { &OPAQUE }
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments.first().cloned().unwrap_or(DataType::Null))
    }

    fn return_field_from_args(&self, given: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(match given.arg_fields.first() {
            Some(field) if *self == Self::Nullable => Arc::new(Field::clone(field).with_nullable(true)),
            Some(field) => Arc::clone(field),
            None => Arc::new(Field::new(self.name(), DataType::Null, true)),
        })
    }

    fn invoke_with_args(&self, given: ScalarFunctionArgs) -> Result<ColumnarValue> {
        match given.args.into_iter().next() {
            // Some functions are right only for arrays.
            Some(value) if *self == Self::Barrier => value.into_array(given.number_rows).map(ColumnarValue::Array),
            Some(value) => Ok(value),
            None => Ok(ScalarValue::Null.into()),
        }
    }
}

/// The argument of `expr`, if it is a call of one of these.
#[cfg(feature = "export")]
pub(crate) fn hidden_by(expr: &PhysicalExprRef) -> Option<PhysicalExprRef> {
    ScalarFunctionExpr::try_downcast_func::<Identity>(expr.as_ref())?.args().first().cloned()
}
