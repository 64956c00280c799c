//! Turns operators and calls into calls of Pinot's functions.

use std::ops::ControlFlow;

use bigdecimal::BigDecimal;
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CastKind, DataType, DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr,
    FunctionArgumentList, FunctionArguments, Ident, ObjectName, UnaryOperator, Value, Visit, Visitor,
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

/// DataFusion's own aggregates that mean the same, by their canonical names.
const SHARED_AGGREGATES: [(&str, &str); 10] = [
    ("count", "count"),
    ("anyvalue", "any_value"),
    ("booland", "bool_and"),
    ("boolor", "bool_or"),
    ("covarpop", "covar_pop"),
    ("covarsamp", "covar_samp"),
    ("stddevpop", "stddev_pop"),
    ("stddevsamp", "stddev_samp"),
    ("varpop", "var_pop"),
    ("varsamp", "var_samp"),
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
            || SHARED_AGGREGATES.iter().any(|(shared, _)| *shared == name)
            || find_scalar(&name).is_none() && is_datafusions())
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

fn call_as_spelt(name: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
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
        Expr::CompoundIdentifier(mut parts) => {
            parts.last_mut().into_iter().for_each(|column| column.quote_style = None);
            Ok(Expr::CompoundIdentifier(parts))
        }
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
    let (aggregate, is_filtered) = (find_aggregate(&name), function.filter.is_some());
    let shared = SHARED_AGGREGATES.iter().find(|(shared, _)| *shared == name).map(|(_, own)| *own);
    if let Some(own) =
        aggregate.map(|(function, _)| function.name()).or(shared).or_else(|| Some(find_scalar(&name)?.name()))
    {
        function.name = ObjectName::from(vec![Ident::new(own)]);
    }
    let typed = |value: String, data_type| Expr::Cast {
        kind: CastKind::Cast,
        expr: Box::new(text(value)),
        data_type,
        array: false,
        format: None,
    };
    let empty = match aggregate.filter(|_| !context.handles_nulls && (is_filtered || !context.is_grouped)) {
        Some((_, Empty::Double(value))) => typed(value.to_string(), DataType::DoublePrecision),
        Some((_, Empty::Long(value))) => typed(value.to_string(), DataType::BigInt(None)),
        Some((_, Empty::Decimal)) => text(decimal_text(&BigDecimal::new(0.into(), scale))),
        Some((_, Empty::AsItIs)) | None => return Ok(Expr::Function(function)),
    };
    Ok(call_as_spelt("coalesce", [Expr::Function(function), empty]))
}
