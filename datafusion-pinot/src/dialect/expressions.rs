//! Turns operators and calls into calls of Pinot's functions.

use bigdecimal::BigDecimal;
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CaseWhen, CastKind, CeilFloorKind, DataType, DateTimeField, DuplicateTreatment, Expr, Function,
    FunctionArg, FunctionArgExpr, FunctionArgumentList, FunctionArguments, Ident, ObjectName, UnaryOperator, Value,
    ValueWithSpan,
};

use super::stages::reads_rows;
use super::syntax::is_null;
use crate::functions::convert::decimal_text;
use crate::functions::{Empty, Place, canonical, find_aggregate, find_scalar};

/// Pinot and DataFusion both have these, with different meanings, and Pinot's are not implemented.
const UNSUPPORTED: [&str; 17] = [
    "arrayagg",
    "arraymax",
    "arraymin",
    "arraysum",
    "arraytostring",
    "cosinedistance",
    "datebin",
    "dotproduct",
    "initcap",
    "innerproduct",
    "md5",
    "rand",
    "sha224",
    "sha256",
    "sha512",
    "gcd",
    "lcm",
];

/// DataFusion's own aggregates that mean the same, by their canonical names, and Pinot's result for too few rows.
const SHARED_AGGREGATES: [(&str, &str, Empty); 10] = [
    ("count", "count", Empty::AsItIs),
    ("anyvalue", "any_value", Empty::AsItIs),
    ("booland", "bool_and", Empty::Boolean(true)),
    ("boolor", "bool_or", Empty::Boolean(false)),
    ("covarpop", "covar_pop", Empty::LOWEST),
    ("covarsamp", "covar_samp", Empty::LOWEST),
    ("stddevpop", "stddev_pop", Empty::LOWEST),
    ("stddevsamp", "stddev_samp", Empty::LOWEST),
    ("varpop", "var_pop", Empty::LOWEST),
    ("varsamp", "var_samp", Empty::LOWEST),
];

#[derive(Clone, Copy)]
pub(super) struct Context {
    pub(super) handles_nulls: bool,
    pub(super) is_single_stage: bool,
    pub(super) is_grouped: bool,
}

/// The canonical name, less the number that `PERCENTILE95` and its kin end in.
fn split_name(function: &Function) -> (String, Option<String>) {
    let name =
        canonical(function.name.to_string().trim_matches('"').trim_start_matches(crate::functions::RESERVED_PREFIX));
    let number: String = name.chars().filter(char::is_ascii_digit).collect();
    match name.starts_with("percentile") && !number.is_empty() {
        true => (name.replace(&number, ""), Some(number)),
        false => (name, None),
    }
}

pub(super) fn is_aggregate(expr: &Expr) -> bool {
    let Expr::Function(function) = expr else { return false };
    let (name, _) = split_name(function);
    let is_datafusions = || {
        let spelt = function.name.to_string().to_lowercase();
        datafusion::functions_aggregate::all_default_aggregate_functions().iter().any(|known| known.name() == spelt)
    };
    function.over.is_none()
        && (find_aggregate(&name).is_some()
            || SHARED_AGGREGATES.iter().any(|(shared, ..)| *shared == name)
            || find_scalar(&name).is_none() && is_datafusions())
}

/// What to sort by. `SUMPRECISION` gives text, which Pinot orders as a number.
pub(super) fn sort_key(expr: Expr) -> Result<Expr> {
    match &expr {
        Expr::Function(function) if split_name(function).0 == "sumprecision" => {
            call("cast", [expr, text("BIG_DECIMAL")])
        }
        _ => Ok(expr),
    }
}

fn operator_name(operator: &BinaryOperator) -> Option<&'static str> {
    Some(match operator {
        BinaryOperator::Plus => "plus",
        BinaryOperator::Minus => "minus",
        BinaryOperator::Multiply => "times",
        BinaryOperator::Divide => "divide",
        BinaryOperator::Modulo => "mod",
        BinaryOperator::Eq => "equals",
        BinaryOperator::NotEq => "notequals",
        BinaryOperator::Lt => "lessthan",
        BinaryOperator::LtEq => "lessthanorequal",
        BinaryOperator::Gt => "greaterthan",
        BinaryOperator::GtEq => "greaterthanorequal",
        _ => return None,
    })
}

/// The name that Pinot gives an expression in a result.
pub(super) fn name_of(expr: &Expr) -> String {
    let call = |name: &str, arguments: Vec<String>| format!("{name}({})", arguments.join(","));
    match expr {
        Expr::Identifier(name) => name.value.clone(),
        Expr::Nested(inner) => name_of(inner),
        Expr::Value(value) => format!("'{}'", value.clone().into_string().unwrap_or_else(|| value.to_string())),
        Expr::BinaryOp { left, op, right } if operator_name(op).is_some() => {
            call(operator_name(op).unwrap_or_default(), vec![name_of(left), name_of(right)])
        }
        Expr::Function(function @ Function { args: FunctionArguments::List(list), filter: None, over: None, .. }) => {
            let argument = |argument: &FunctionArg| match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => name_of(expr),
                other => other.to_string(),
            };
            let prefix = if list.duplicate_treatment == Some(DuplicateTreatment::Distinct) { "distinct" } else { "" };
            call(
                &format!("{prefix}{}", canonical(&function.name.to_string())),
                list.args.iter().map(argument).collect(),
            )
        }
        other => other.to_string(),
    }
}

fn text(text: impl Into<String>) -> Expr {
    Expr::value(Value::SingleQuotedString(text.into()))
}

fn unnamed(expr: Expr) -> FunctionArg {
    FunctionArg::Unnamed(FunctionArgExpr::Expr(expr))
}

pub(crate) fn call_as_spelt(name: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    let args = arguments.into_iter().map(unnamed).collect();
    Expr::Function(Function {
        name: ObjectName::from(vec![Ident::new(name)]),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

fn call(name: &str, arguments: impl IntoIterator<Item = Expr>) -> Result<Expr> {
    let function = find_scalar(name).ok_or_else(|| plan_datafusion_err!("Pinot's {name} is not supported"))?;
    Ok(call_as_spelt(function.name(), arguments))
}

fn negate_if(negated: bool, expr: Expr) -> Expr {
    if negated { Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(expr) } } else { expr }
}

fn is_arithmetic(name: &str) -> bool {
    ["plus", "minus", "times", "divide", "mod"].contains(&name)
}

fn operation(name: &str, left: Expr, right: Expr) -> Result<Expr> {
    if matches!(name, "divide" | "mod") || reads_rows(&left) || reads_rows(&right) {
        call(name, [left, right])
    } else if is_arithmetic(name) {
        call(&format!("scalar{name}"), [left, right])
    } else {
        call(name, [left, right, text(Place::Scalar.name())])
    }
}

/// Makes a comparison, whose operands are yet to be rewritten, follow the rules of `place`.
pub(super) fn comparison_in(expr: &mut Expr, place: Place) {
    let take = |operand: &mut Expr| std::mem::replace(operand, Expr::value(Value::Null));
    let place = text(place.name());
    match expr {
        Expr::BinaryOp { left, op, right } if !matches!(**left, Expr::Tuple(_)) => {
            if let Some(name) = operator_name(op).filter(|name| !is_arithmetic(name)) {
                *expr = call_as_spelt(name, [take(left), take(right), place]);
            }
        }
        Expr::Between { expr: operand, negated, low, high } => {
            *expr = negate_if(*negated, call_as_spelt("between", [take(operand), take(low), take(high), place]));
        }
        _ => {}
    }
}

fn rounded(name: &str, operand: Expr, to: &CeilFloorKind) -> Result<Expr> {
    match to {
        CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) => call(name, [operand]),
        CeilFloorKind::DateTimeField(_) => plan_err!("Pinot's {name} takes no unit: use DATETRUNC"),
        CeilFloorKind::Scale(_) => plan_err!("Pinot's {name} takes no scale: use roundDecimal or truncate"),
    }
}

/// Keeps a fraction from being rounded to a FLOAT beside it, which Pinot's `IS DISTINCT FROM` does not do.
fn as_double(mut operand: Box<Expr>) -> Result<Box<Expr>> {
    let mut unsigned = &*operand;
    while let Expr::UnaryOp { expr, .. } | Expr::Nested(expr) = unsigned {
        unsigned = expr;
    }
    if let Expr::Value(ValueWithSpan { value: Value::Number(digits, _), .. }) = unsigned
        && digits.contains(['.', 'e', 'E'])
    {
        *operand = call("cast", [*operand, text("DOUBLE")])?;
    }
    Ok(operand)
}

/// Rewrites one node whose operands are done.
pub(super) fn rewrite(expr: Expr, context: Context) -> Result<Expr> {
    match expr {
        // Pinot ignores case even inside quotes.
        Expr::Identifier(name) => Ok(Expr::Identifier(Ident { quote_style: None, ..name })),
        Expr::Value(ValueWithSpan { value: Value::Placeholder(name), .. })
            if ["$docId", "$segmentName"].contains(&name.as_str()) =>
        {
            Ok(Expr::Identifier(Ident::with_quote('"', name)))
        }
        Expr::CompoundIdentifier(mut parts) => {
            parts.last_mut().into_iter().for_each(|column| column.quote_style = None);
            Ok(Expr::CompoundIdentifier(parts))
        }
        Expr::BinaryOp { ref left, .. } | Expr::InList { expr: ref left, .. } if matches!(**left, Expr::Tuple(_)) => {
            Ok(expr)
        }
        Expr::Case { operand, conditions, else_result, .. } => {
            let branches = match operand {
                Some(operand) => {
                    conditions.into_iter().map(|branch| equal_to(&operand, branch)).collect::<Result<_>>()?
                }
                None => conditions,
            };
            case(branches, else_result.map(|result| *result), context)
        }
        Expr::BinaryOp { left, op, right } => match operator_name(&op) {
            Some(name) => operation(name, *left, *right),
            None => Ok(Expr::BinaryOp { left, op, right }),
        },
        Expr::IsDistinctFrom(left, right) => Ok(Expr::IsDistinctFrom(as_double(left)?, as_double(right)?)),
        Expr::IsNotDistinctFrom(left, right) => Ok(Expr::IsNotDistinctFrom(as_double(left)?, as_double(right)?)),
        Expr::Between { expr, negated, low, high } => Ok(negate_if(negated, call("between", [*expr, *low, *high])?)),
        Expr::InList { expr, list, negated } => Ok(negate_if(negated, call("in", [*expr].into_iter().chain(list))?)),
        Expr::Like { escape_char: Some(escape), .. } if escape.to_string() != r"'\'" => {
            plan_err!("Pinot ignores ESCAPE: use a backslash")
        }
        Expr::Like { negated, expr, pattern, .. } | Expr::ILike { negated, expr, pattern, .. } => {
            Ok(negate_if(negated, call("like", [*expr, *pattern])?))
        }
        Expr::Cast { kind: CastKind::Cast, expr, data_type, .. } => call("cast", [*expr, text(data_type.to_string())]),
        Expr::TypedString(typed) => Ok(Expr::Value(typed.value)),
        Expr::Extract { field, expr, .. } => call(&field.to_string(), [*expr]),
        Expr::Ceil { expr, field } => rounded("ceil", *expr, &field),
        Expr::Floor { expr, field } => rounded("floor", *expr, &field),
        Expr::Substring { expr, substring_from, substring_for, shorthand, .. } => call(
            if shorthand { "substr" } else { "substring" },
            [Some(expr), substring_from, substring_for].into_iter().flatten().map(|part| *part),
        ),
        Expr::Function(function) if function.over.is_none() => rewrite_call(function, context),
        other => Ok(other),
    }
}

fn equal_to(operand: &Expr, branch: CaseWhen) -> Result<CaseWhen> {
    Ok(CaseWhen { condition: operation("equals", operand.clone(), branch.condition)?, result: branch.result })
}

fn case(branches: Vec<CaseWhen>, otherwise: Option<Expr>, context: Context) -> Result<Expr> {
    let can_be_null = otherwise.as_ref().is_none_or(is_null) || branches.iter().any(|branch| is_null(&branch.result));
    let parts = branches.into_iter().flat_map(|branch| [branch.condition, branch.result]);
    let case = call("case", parts.chain(otherwise))?;
    if can_be_null && !context.handles_nulls && reads_rows(&case) { call("orzero", [case]) } else { Ok(case) }
}

fn null_if(value: Expr, unwanted: Expr, context: Context) -> Result<Expr> {
    if context.is_single_stage && !reads_rows(&value) && !reads_rows(&unwanted) {
        return call("scalarnullif", [value, unwanted]);
    }
    let branch = equal_to(&value, CaseWhen { condition: unwanted, result: Expr::value(Value::Null) })?;
    case(vec![branch], Some(value), context)
}

fn argument_expr(argument: &FunctionArg) -> Option<&Expr> {
    match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    }
}

/// What Pinot makes of NULL as the default of `JSON_EXTRACT_SCALAR`.
fn null_default(arguments: &[FunctionArg], context: Context) -> Result<Expr> {
    if context.handles_nulls {
        return plan_err!("with a default of NULL, Pinot's JSON_EXTRACT_SCALAR is NULL in every row: give another");
    }
    let result_type = arguments[2].to_string().to_uppercase();
    if !["'STRING", "'BOOLEAN"].iter().any(|name| result_type.starts_with(name)) {
        return plan_err!("Pinot's JSON_EXTRACT_SCALAR takes NULL as the default of a STRING or BOOLEAN only");
    }
    Ok(text(""))
}

fn rewrite_call(mut function: Function, context: Context) -> Result<Expr> {
    let (mut name, percent) = split_name(&function);
    let FunctionArguments::List(list) = &mut function.args else { return Ok(Expr::Function(function)) };
    if UNSUPPORTED.contains(&name.as_str()) {
        return plan_err!("Pinot's {} is not supported", function.name);
    }
    if list.duplicate_treatment == Some(DuplicateTreatment::Distinct)
        && ["count", "sum", "avg"].contains(&name.as_str())
    {
        (name, list.duplicate_treatment) = (format!("distinct{name}"), None);
    }
    if let (Some(percent), false) = (percent, list.args.is_empty()) {
        list.args.insert(1, unnamed(Expr::value(Value::Number(percent, false))));
    }
    let operands: Vec<&Expr> = list.args.iter().filter_map(argument_expr).collect();
    match (name.as_str(), operands.as_slice()) {
        ("nullif", &[value, unwanted]) => return null_if(value.clone(), unwanted.clone(), context),
        ("jsonextractscalar", [_, _, _, default]) if is_null(default) => {
            list.args[3] = unnamed(null_default(&list.args, context)?);
        }
        ("coalesce", _) if !context.handles_nulls && operands.iter().copied().any(reads_rows) => {
            name = "coalesceorzero".into();
        }
        ("min" | "max", _) if context.handles_nulls && context.is_grouped => name = format!("nullable{name}"),
        _ => {}
    }
    let scale = list.args.get(2).and_then(|scale| scale.to_string().parse().ok()).unwrap_or(0);
    let shared = SHARED_AGGREGATES.iter().find(|(shared, ..)| *shared == name).map(|(_, own, empty)| (*own, *empty));
    let aggregate = find_aggregate(&name).map(|(function, empty)| (function.name(), empty)).or(shared);
    // A group has a row, but that row's list can be empty, and a sample needs two.
    let can_be_empty =
        function.filter.is_some() || !context.is_grouped || name.ends_with("mv") || name.ends_with("samp");
    if let Some(own) = aggregate.map(|(own, _)| own).or_else(|| Some(find_scalar(&name)?.name())) {
        function.name = ObjectName::from(vec![Ident::new(own)]);
    }
    let typed = |value: String, data_type| Expr::Cast {
        kind: CastKind::Cast,
        expr: Box::new(text(value)),
        data_type,
        array: false,
        format: None,
    };
    let empty = match aggregate.filter(|_| !context.handles_nulls && can_be_empty) {
        Some((_, Empty::Boolean(value))) => Expr::value(Value::Boolean(value)),
        Some((_, Empty::Double(value))) => typed(value.to_string(), DataType::DoublePrecision),
        Some((_, Empty::Long(value))) => typed(value.to_string(), DataType::BigInt(None)),
        Some((_, Empty::Decimal)) => text(decimal_text(&BigDecimal::new(0.into(), scale))),
        Some((_, Empty::AsItIs)) | None => return Ok(Expr::Function(function)),
    };
    Ok(call_as_spelt("coalesce", [Expr::Function(function), empty]))
}
