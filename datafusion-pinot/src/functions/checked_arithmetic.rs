//! Integer `+`, `-` and `*` that fail where DataFusion's would wrap around.
//!
//! They are functions because DataFusion's own flag for this cannot be set in a logical plan, and is lost when a plan is
//! sent to another machine.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::arrow::error::ArrowError;
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use datafusion::physical_expr_common::datum::apply;

/// Its operands are integers of one type. It takes any number from left to right, since DataFusion would take far longer
/// to plan calls that are nested deeply.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum CheckedArithmetic {
    Add,
    Subtract,
    Multiply,
    Negate,
}

impl CheckedArithmetic {
    pub(super) const ALL: [Self; 4] = [Self::Add, Self::Subtract, Self::Multiply, Self::Negate];

    pub(crate) fn of(operator: Operator) -> Option<Self> {
        Self::ALL.into_iter().find(|operation| operation.operator() == Some(operator))
    }

    /// The operation and its operands, if `expr` is one.
    pub(crate) fn called_by(expr: &PhysicalExprRef) -> Option<(Self, &[PhysicalExprRef])> {
        let call = expr.downcast_ref::<ScalarFunctionExpr>()?;
        Some((*call.fun().inner().downcast_ref::<Self>()?, call.args()))
    }

    /// `None` for negation, which has one operand.
    pub(crate) fn operator(self) -> Option<Operator> {
        match self {
            Self::Add => Some(Operator::Plus),
            Self::Subtract => Some(Operator::Minus),
            Self::Multiply => Some(Operator::Multiply),
            Self::Negate => None,
        }
    }

    pub(crate) fn negate(operand: Expr) -> Expr {
        ScalarUDF::from(Self::Negate).call(vec![operand])
    }

    pub(crate) fn call(self, left: Expr, right: Expr) -> Expr {
        match left {
            Expr::ScalarFunction(mut call) if call.func.inner().downcast_ref() == Some(&self) => {
                call.args.push(right);
                Expr::ScalarFunction(call)
            }
            left => ScalarUDF::from(self).call(vec![left, right]),
        }
    }
}

impl ScalarUDFImpl for CheckedArithmetic {
    fn name(&self) -> &str {
        match self {
            Self::Add => "checked_add",
            Self::Subtract => "checked_subtract",
            Self::Multiply => "checked_multiply",
            Self::Negate => "checked_negate",
        }
    }

    /// That of the operator, so that the nodes above still find the result.
    fn schema_name(&self, operands: &[Expr]) -> Result<String> {
        let names: Vec<String> = operands.iter().map(|operand| operand.schema_name().to_string()).collect();
        Ok(match self.operator() {
            Some(operator) => names.join(&format!(" {operator} ")),
            None => format!("(- {})", names.concat()),
        })
    }

    fn signature(&self) -> &Signature {
        static SIGNATURE: LazyLock<Signature> = LazyLock::new(|| Signature::variadic_any(Volatility::Immutable));
        &SIGNATURE
    }

    fn return_type(&self, operands: &[DataType]) -> Result<DataType> {
        Ok(operands[0].clone())
    }

    fn return_field_from_args(&self, given: ReturnFieldArgs) -> Result<FieldRef> {
        let is_nullable = given.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Arc::new(Field::new(self.name(), given.arg_fields[0].data_type().clone(), is_nullable)))
    }

    fn is_strict(&self) -> bool {
        true
    }

    fn invoke_with_args(&self, given: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (first, rest) = (given.args[0].clone(), &given.args[1..]);
        let result = match self {
            Self::Add => rest.iter().try_fold(first, |left, right| apply(&left, right, numeric::add)),
            Self::Subtract => rest.iter().try_fold(first, |left, right| apply(&left, right, numeric::sub)),
            Self::Multiply => rest.iter().try_fold(first, |left, right| apply(&left, right, numeric::mul)),
            Self::Negate => apply(&first, &first, |operand, _| numeric::neg(operand.get().0)),
        };
        result.map_err(|error| match &error {
            datafusion::error::DataFusionError::ArrowError(cause, _) => match &**cause {
                ArrowError::ArithmeticOverflow(operation) => exec_datafusion_err!(
                    "{} overflows {}: cast an operand to a wider type, such as DOUBLE or DECIMAL(38, 0)",
                    operation.trim_start_matches("Overflow happened on: "),
                    given.return_field.data_type()
                ),
                _ => error,
            },
            _ => error,
        })
    }
}
