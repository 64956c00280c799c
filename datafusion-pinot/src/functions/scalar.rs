//! A scalar [`Function`], and the UDF that DataFusion sees.

use std::hash::{Hash, Hasher};
use std::ops::RangeInclusive;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::{Column, DFSchema, Result, ScalarValue, exec_datafusion_err, exec_err, plan_datafusion_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    TypeSignature, Volatility, lit,
};
use datafusion::physical_expr::ScalarFunctionExpr;

use super::Fallible;
use super::arguments::{Arguments, Call};
use crate::expr::as_literal;

pub(super) type Returns = fn(&Call) -> Fallible<DataType>;

pub(super) const BOOLEAN: Returns = |_| Ok(DataType::Boolean);
pub(super) const INT: Returns = |_| Ok(DataType::Int32);
pub(super) const LONG: Returns = |_| Ok(DataType::Int64);
pub(super) const DOUBLE: Returns = |_| Ok(DataType::Float64);
pub(super) const TEXT: Returns = |_| Ok(DataType::Utf8View);
pub(super) const TEXTS: Returns = |_| Ok(DataType::new_list(DataType::Utf8View, true));

#[derive(Debug)]
pub(super) enum Body {
    Kernel(Returns, fn(&Arguments) -> Fallible<ArrayRef>),
    Rewrite(fn(&Call) -> Fallible<Expr>),
}

#[derive(Debug)]
pub(crate) struct Function {
    /// Its body can tell them apart.
    pub(super) names: &'static [&'static str],
    arity: RangeInclusive<usize>,
    pub(super) body: Body,
    /// Given the text of its literal arguments: the argument in which each result covers one interval, if any.
    ordered_in: fn(&[Option<String>]) -> Option<usize>,
}

impl Function {
    pub(super) const fn kernel(
        names: &'static [&'static str],
        arity: RangeInclusive<usize>,
        returns: Returns,
        run: fn(&Arguments) -> Fallible<ArrayRef>,
    ) -> Self {
        Self { names, arity, body: Body::Kernel(returns, run), ordered_in: |_| None }
    }

    pub(super) const fn rewrite(
        names: &'static [&'static str],
        arity: RangeInclusive<usize>,
        rewrite: fn(&Call) -> Fallible<Expr>,
    ) -> Self {
        Self { names, arity, body: Body::Rewrite(rewrite), ordered_in: |_| None }
    }

    pub(super) const fn ordered_in(mut self, argument: fn(&[Option<String>]) -> Option<usize>) -> Self {
        self.ordered_in = argument;
        self
    }
}

#[derive(Debug)]
pub(super) struct PinotScalar {
    pub(super) function: &'static Function,
    /// As the function's own list has it.
    pub(super) own_name: &'static str,
    name: String,
    /// The name without its underscores.
    aliases: Vec<String>,
    signature: Signature,
}

impl PartialEq for PinotScalar {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for PinotScalar {}

impl Hash for PinotScalar {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

/// Functions convert their own arguments, as Pinot's do.
pub(super) fn any_arguments() -> Signature {
    Signature::one_of(vec![TypeSignature::VariadicAny, TypeSignature::Nullary], Volatility::Immutable)
}

impl PinotScalar {
    pub(super) fn udf(function: &'static Function, own_name: &'static str, prefix: &str) -> ScalarUDF {
        let aliases =
            (prefix.is_empty() && own_name.contains('_')).then(|| own_name.replace('_', "")).into_iter().collect();
        ScalarUDF::from(Self {
            function,
            own_name,
            name: format!("{prefix}{own_name}"),
            aliases,
            signature: any_arguments(),
        })
    }

    pub(super) fn call(&self, arguments: Vec<Expr>, schema: &DFSchema) -> Result<Call> {
        Call::new(self.own_name, arguments, schema, &self.function.arity)
    }
}

/// Stand-ins for arguments of which only the fields and the literal values are known.
pub(super) fn stand_ins(fields: &[FieldRef], literals: &[Option<&ScalarValue>]) -> Result<(Vec<Expr>, DFSchema)> {
    let fields: Vec<_> = fields
        .iter()
        .enumerate()
        .map(|(at, field)| Field::new(format!("argument {}", at + 1), field.data_type().clone(), true))
        .collect();
    let argument = |(at, field): (usize, &Field)| match literals.get(at) {
        Some(Some(value)) => lit((*value).clone()),
        _ => Expr::Column(Column::new_unqualified(field.name())),
    };
    Ok((fields.iter().enumerate().map(argument).collect(), DFSchema::try_from(Schema::new(fields))?))
}

impl ScalarUDFImpl for PinotScalar {
    fn name(&self) -> &str {
        &self.name
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        datafusion::common::internal_err!("the type of {} depends on its literal arguments", self.name)
    }

    fn return_field_from_args(&self, given: ReturnFieldArgs) -> Result<FieldRef> {
        let (arguments, schema) = stand_ins(given.arg_fields, given.scalar_arguments)?;
        let call = self.call(arguments, &schema)?;
        let data_type = match self.function.body {
            Body::Kernel(returns, _) => returns(&call),
            // A placeholder may yet become the literal that a predicate needs.
            _ if super::predicates::is_predicate(self.own_name) => Ok(DataType::Boolean),
            Body::Rewrite(rewrite) => rewrite(&call).and_then(|expr| Ok(expr.get_type(&schema)?)),
        };
        let data_type = data_type.map_err(|cause| plan_datafusion_err!("{}: {cause}", self.own_name))?;
        Ok(Arc::new(Field::new(&self.name, data_type, true)))
    }

    fn invoke_with_args(&self, given: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let Body::Kernel(_, run) = self.function.body else {
            return exec_err!("{} needs the analyzer rule that `install` adds", self.own_name);
        };
        let is_constant = given.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_)));
        let rows = if is_constant { 1 } else { given.number_rows };
        let arguments = Arguments { name: self.own_name, values: given.args, rows, returns: given.return_field };
        let result = run(&arguments).map_err(|cause| exec_datafusion_err!("{}: {cause}", self.own_name))?;
        Ok(if is_constant { ScalarValue::try_from_array(&result, 0)?.into() } else { result.into() })
    }
}

/// Whether `call` is of the function here that has this name.
pub(crate) fn is_call_of(call: &ScalarFunctionExpr, name: &str) -> bool {
    call.fun().inner().downcast_ref::<PinotScalar>().is_some_and(|function| function.own_name == name)
}

/// The argument of a time bucket: equal results at two of its values prove the same result between them.
pub(crate) fn ordered_argument(call: &ScalarFunctionExpr) -> Option<usize> {
    let function = call.fun().inner().downcast_ref::<PinotScalar>()?.function;
    let literals: Vec<_> =
        call.args().iter().map(|argument| super::convert::literal_text(as_literal(argument)?)).collect();
    (function.ordered_in)(&literals)
}
