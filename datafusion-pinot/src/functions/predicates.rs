//! The dialect's predicates. A literal takes the type of what it is compared with, and a multi-value column passes if
//! any element does.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::functions_nested::expr_fn::array_has;
use datafusion::logical_expr::{Expr, Operator, binary_expr, lit};

use super::arguments::Call;
use super::comparisons::{Place, of_floats, with_float_literal, without_nan};
use super::convert::{literal_text, parse_decimal, timestamp_type, to_stored};
use super::patterns::{self, Case, JavaRegex};
use super::{Fallible, Function, call};

pub(super) const RESERVED: &[Function] = &[
    Function::rewrite(
        &["equals", "notequals", "lessthan", "lessthanorequal", "greaterthan", "greaterthanorequal"],
        2..=3,
        |call| {
            let operator = match call.name {
                "equals" => Operator::Eq,
                "notequals" => Operator::NotEq,
                "lessthan" => Operator::Lt,
                "lessthanorequal" => Operator::LtEq,
                "greaterthan" => Operator::Gt,
                _ => Operator::GtEq,
            };
            comparison(call, operator, Place::of(call, 2)?)
        },
    ),
    Function::rewrite(&["between"], 3..=4, between),
    Function::rewrite(&["in"], 2..=usize::MAX, |call| {
        let items = 1..call.exprs.len();
        if call.is_list(0) || call.types[0].is_decimal() || !items.clone().all(|at| call.literal(at).is_some()) {
            return Ok(any_of(
                items.map(|at| compare(call, 0, Operator::Eq, at, Place::MultiStageFilter)).collect::<Fallible<_>>()?,
            ));
        }
        let values = items.map(|at| Ok(as_bound(call, 0, Operator::Eq, at)?.ok().map(|(_, value)| lit(value))));
        let values: Vec<Expr> = values.filter_map(Result::transpose).collect::<Fallible<_>>()?;
        Ok(if values.is_empty() { constant(call, 0, false) } else { call.expr(0).in_list(values, false) })
    }),
    Function::rewrite(&["like"], 2..=2, |call| matches(call, &patterns::like(&call.fixed(1)?)?, Case::Ignored)),
    Function::rewrite(&["regexplike"], 2..=3, |call| {
        let flag = if call.exprs.len() > 2 { call.fixed(2)? } else { String::new() };
        matches(call, &call.fixed(1)?, Case::of_flag(&flag)?)
    }),
];

pub(super) fn is_predicate(name: &str) -> bool {
    RESERVED.iter().any(|function| function.names.contains(&name))
}

/// How many arguments are operands, if the function registered under this name is `=`, `<`, `BETWEEN` or one of their
/// kin. A further one is its [`Place`].
pub(crate) fn compared_operands(registered: &str) -> Option<usize> {
    match registered.strip_prefix(super::RESERVED_PREFIX)? {
        "between" => Some(3),
        "in" | "like" | "regexplike" => None,
        name => is_predicate(name).then_some(2),
    }
}

/// A balanced tree, so that a long list does not nest deeply.
pub(crate) fn any_of(mut tests: Vec<Expr>) -> Expr {
    if tests.len() <= 1 {
        return tests.pop().unwrap_or(lit(false));
    }
    let second = tests.split_off(tests.len() / 2);
    any_of(tests).or(any_of(second))
}

/// `result` for every row in which the argument is not null.
fn constant(call: &Call, at: usize, result: bool) -> Expr {
    let null = lit(ScalarValue::Boolean(None));
    if result { call.expr(at).is_not_null().or(null) } else { call.expr(at).is_null().and(null) }
}

fn matches(given: &Call, pattern: &str, case: Case) -> Fallible<Expr> {
    let element = given.element_type(0);
    if !element.is_string() && !element.is_null() {
        return Err(format!("it takes text, not {element}").into());
    }
    match JavaRegex::plain_search(pattern, case)? {
        Some(regex) if !given.is_list(0) => Ok(binary_expr(given.expr(0), Operator::RegexMatch, lit(regex))),
        _ => call("anymatches", [given.expr(0), lit(pattern), lit(case.flag())]),
    }
}

fn refuse_intervals(call: &Call) -> Fallible<()> {
    if call.types.iter().any(|data_type| matches!(data_type, DataType::Interval(_))) {
        return Err("Pinot's SQL has no intervals: a difference of times is in milliseconds".into());
    }
    Ok(())
}

fn comparison(call: &Call, operator: Operator, place: Place) -> Fallible<Expr> {
    refuse_intervals(call)?;
    let is_reversed = call.literal(0).is_some() && call.literal(1).is_none();
    let (left, right) = if is_reversed { (1, 0) } else { (0, 1) };
    let operator = if is_reversed { operator.swap().unwrap_or(operator) } else { operator };
    let has_literal = call.literal(right).is_some() && call.literal(left).is_none();
    if !has_literal || !call.types[left].is_floating() {
        return compare(call, left, operator, right, place);
    }
    let Some(test) = with_float_literal(call, left, operator, right, place)? else {
        return Ok(constant(call, left, operator == Operator::NotEq));
    };
    // A transform has a literal only on its right. One on the left is any other operand.
    if is_reversed && place == Place::Transform { Ok(Expr::BinaryExpr(test)) } else { without_nan(test) }
}

/// NaN is outside every pair of bounds as it is.
fn between(call: &Call) -> Fallible<Expr> {
    refuse_intervals(call)?;
    let bounds = [(Operator::GtEq, 1), (Operator::LtEq, 2)];
    if call.is_list(0) {
        return any_between(call, 0, bounds);
    }
    let is_widened = call.types[0] == DataType::Float32 && !Place::of(call, 3)?.is_filter();
    let [low, high] = bounds.map(|(operator, at)| {
        if is_widened {
            Ok(binary_expr(call.double(0)?, operator, call.double(at)?))
        } else {
            compare(call, 0, operator, at, Place::MultiStageFilter)
        }
    });
    Ok(low?.and(high?))
}

/// The comparison with a literal as one with a value of the other side's type, or else its result for every value.
fn as_bound(
    call: &Call,
    side: usize,
    operator: Operator,
    literal: usize,
) -> Fallible<Result<(Operator, ScalarValue), bool>> {
    use Operator::*;
    let (target, value) =
        (call.element_type(side), call.literal(literal).ok_or("a multi-value column is compared with literals")?);
    let Some(text) = literal_text(value) else { return Ok(Ok((operator, ScalarValue::try_from(target)?))) };
    let scale = match *target {
        DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale) => scale.into(),
        _ if target.is_integer() => 0,
        _ => {
            let parsed = to_stored(
                &ScalarValue::from(text).to_array()?,
                if target.is_string() { &DataType::Utf8View } else { target },
            )?;
            return Ok(Ok((operator, ScalarValue::try_from_array(&parsed, 0)?.cast_to(target)?)));
        }
    };
    let number = parse_decimal(&text)?;
    let floor = number.with_scale_round(scale, bigdecimal::RoundingMode::Floor);
    let (is_above_all, is_exact) = (number > 0, floor == number);
    Ok(match (ScalarValue::from(floor.to_plain_string()).cast_to(target), operator) {
        (Ok(value), _) if is_exact => Ok((operator, value)),
        (_, Eq | NotEq) => Err(operator == NotEq),
        (Ok(floor), Lt | LtEq) => Ok((LtEq, floor)),
        (Ok(floor), _) => Ok((Gt, floor)),
        (Err(_), _) => Err(matches!(operator, Lt | LtEq) == is_above_all),
    })
}

/// Whether the order of UTF-16 units, which is Pinot's, could put some text on the other side of the literal.
fn needs_java_order(call: &Call, side: usize, operator: Operator, literal: usize) -> bool {
    let text = call.literal(literal).and_then(ScalarValue::try_as_str).flatten();
    !matches!(operator, Operator::Eq | Operator::NotEq)
        && call.element_type(side).is_string()
        && text.is_some_and(|text| text.chars().any(|c| c >= '\u{E000}'))
}

fn any_between(given: &Call, list: usize, bounds: impl IntoIterator<Item = (Operator, usize)>) -> Fallible<Expr> {
    let open = lit(ScalarValue::try_from(given.element_type(list))?);
    let mut arguments = [given.expr(list), open.clone(), lit(true), open, lit(true)];
    for (operator, literal) in bounds {
        if needs_java_order(given, list, operator, literal) {
            return Err("a bound of a multi-value column cannot have a character from U+E000 up".into());
        }
        match as_bound(given, list, operator, literal)? {
            Ok((_, value)) if value.is_null() => return Ok(lit(ScalarValue::Boolean(None))),
            Ok((operator, value)) => {
                let at = if matches!(operator, Operator::Gt | Operator::GtEq) { 1 } else { 3 };
                (arguments[at], arguments[at + 1]) =
                    (lit(value), lit(matches!(operator, Operator::GtEq | Operator::LtEq)));
            }
            Err(true) => {}
            Err(false) => return Ok(constant(given, list, false)),
        }
    }
    call("anybetween", arguments)
}

fn compare(call: &Call, left: usize, operator: Operator, right: usize, place: Place) -> Fallible<Expr> {
    if call.is_list(left) && !matches!(operator, Operator::Eq | Operator::NotEq) {
        return any_between(call, left, [(operator, right)]);
    }
    if needs_java_order(call, left, operator, right) {
        let units = |at| super::call("utf16", [call.expr(at)]);
        return Ok(binary_expr(units(left)?, operator, units(right)?));
    }
    if call.is_list(left)
        || call.literal(right).is_some() && call.literal(left).is_none() && !call.types[left].is_null()
    {
        return Ok(match as_bound(call, left, operator, right)? {
            Ok((Operator::Eq, value)) if call.is_list(left) => array_has(call.expr(left), lit(value)),
            Ok((_, value)) if call.is_list(left) => !array_has(call.expr(left), lit(value)),
            Ok((operator, value)) => binary_expr(call.expr(left), operator, lit(value)),
            Err(result) => constant(call, left, result),
        });
    }
    let types = [&call.types[left], &call.types[right]];
    let both = |test: fn(&DataType) -> bool| types.into_iter().all(test);
    let target = match () {
        // A filter subtracts one from the other, in DOUBLE.
        () if place == Place::Filter && types == [&DataType::Int64; 2] && call.literal(left).is_none() => {
            Some(DataType::Float64)
        }
        () if types[0] == types[1] || both(DataType::is_string) || types.into_iter().any(DataType::is_null) => None,
        () if both(|data_type| data_type.is_integer() || data_type.is_decimal()) => None,
        // The column keeps its type, so that the scan can use its bounds.
        () if types.into_iter().any(DataType::is_temporal) && !types.into_iter().any(DataType::is_floating) => {
            Some(timestamp_type())
        }
        () => Some(DataType::Float64),
    };
    let side = |at| target.as_ref().map_or(Ok(call.expr(at)), |target| call.converted(at, target));
    if target == Some(DataType::Float64) && !both(DataType::is_integer) || both(DataType::is_floating) {
        return of_floats(side(left)?, operator, side(right)?, place);
    }
    Ok(binary_expr(side(left)?, operator, side(right)?))
}
