//! Turns operators and calls into calls of Pinot's functions.

use std::ops::ControlFlow;

use bigdecimal::BigDecimal;
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CastKind, DataType, DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr,
    FunctionArgumentList, FunctionArguments, Ident, ObjectName, UnaryOperator, Value, ValueWithSpan, Visit, Visitor,
};

use crate::functions::convert::decimal_text;
use crate::functions::{Empty, canonical, find_aggregate, find_scalar};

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

/// Whether it reads a column other than through an aggregate.
fn reads_rows(expr: &Expr) -> bool {
    struct Search(usize);
    impl Visitor for Search {
        type Break = ();

        fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
            self.0 += usize::from(self.0 > 0 || is_aggregate(expr));
            match expr {
                Expr::Identifier(_) | Expr::CompoundIdentifier(_) if self.0 == 0 => ControlFlow::Break(()),
                _ => ControlFlow::Continue(()),
            }
        }

        fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<()> {
            self.0 = self.0.saturating_sub(1);
            ControlFlow::Continue(())
        }
    }
    expr.visit(&mut Search(0)).is_break()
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

fn arithmetic(name: &str, left: Expr, right: Expr) -> Result<Expr> {
    let is_scalar = ["plus", "minus", "times"].contains(&name) && !reads_rows(&left) && !reads_rows(&right);
    call(&format!("{}{name}", if is_scalar { "scalar" } else { "" }), [left, right])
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
        Expr::Case { .. } => rewrite_case(expr, context),
        Expr::BinaryOp { left, op, right } => match operator_name(&op) {
            Some(name) => arithmetic(name, *left, *right),
            None => Ok(Expr::BinaryOp { left, op, right }),
        },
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
        Expr::Ceil { expr, .. } => call("ceil", [*expr]),
        Expr::Floor { expr, .. } => call("floor", [*expr]),
        Expr::Substring { expr, substring_from, substring_for, shorthand, .. } => call(
            if shorthand { "substr" } else { "substring" },
            [Some(expr), substring_from, substring_for].into_iter().flatten().map(|part| *part),
        ),
        Expr::Function(function) if function.over.is_none() => rewrite_call(function, context),
        other => Ok(other),
    }
}

fn rewrite_case(mut case: Expr, context: Context) -> Result<Expr> {
    let Expr::Case { operand, conditions, else_result, .. } = &mut case else { return Ok(case) };
    if let Some(operand) = operand.take() {
        for branch in conditions.iter_mut() {
            branch.condition = call("equals", [*operand.clone(), branch.condition.clone()])?;
        }
    }
    let is_null = |result: &Expr| matches!(result, Expr::Value(value) if value.value == Value::Null);
    let can_be_null =
        else_result.as_deref().is_none_or(is_null) || conditions.iter().any(|branch| is_null(&branch.result));
    if can_be_null && !context.handles_nulls && reads_rows(&case) { call("orzero", [case]) } else { Ok(case) }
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
    if name == "coalesce" && !context.handles_nulls {
        name = "coalesceorzero".into();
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
