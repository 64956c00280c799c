//! Arithmetic and casts.

use std::sync::Arc;

use bigdecimal::RoundingMode;
use datafusion::arrow::array::{ArrayRef, Float64Array, Int64Array};
use datafusion::arrow::array::{AsArray, make_array};
use datafusion::arrow::compute;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::datatypes::{ArrowPrimitiveType, Float32Type, Float64Type, IntervalMonthDayNanoType};
use datafusion::arrow::error::ArrowError;
use datafusion::common::ScalarValue;
use datafusion::functions::math;
use datafusion::logical_expr::{Expr, Operator, binary_expr, cast, lit};
use pinot_segment::DecimalShape;

use super::arguments::{Arguments, Call};
use super::convert::{exact_cast, hash_codes, named_type, parse_decimal, to_type};
use super::scalar::{DOUBLE, LONG};
use super::{Fallible, Function, call};

pub(super) const FREE: &[Function] = &[
    Function::rewrite(&["add", "plus", "mult", "times"], 2..=usize::MAX, arithmetic),
    Function::rewrite(&["sub", "minus", "div", "divide", "mod"], 2..=2, arithmetic),
    Function::rewrite(&["ceiling"], 1..=1, of_double),
    Function::kernel(&["rounddecimal", "truncate"], 1..=2, DOUBLE, round_decimal),
];

pub(super) const RESERVED: &[Function] = &[
    // What Pinot makes of `+ - *` on literals and on the results of aggregates, where integers stay integers.
    Function::rewrite(&["scalarplus", "scalarminus", "scalartimes"], 2..=2, arithmetic),
    Function::rewrite(&["abs", "ceil", "floor", "exp"], 1..=1, of_double),
    Function::kernel(&["ln", "log", "log2", "log10", "sqrt", "sign"], 1..=1, DOUBLE, |arguments| {
        // DataFusion's own raise errors where Java gives NaN or an infinity.
        let compute: fn(f64) -> f64 = match arguments.name {
            "log2" => |value| value.ln() / std::f64::consts::LN_2,
            "log10" => f64::log10,
            "sqrt" => f64::sqrt,
            "sign" => |value| if value == 0.0 { value } else { value.signum() },
            _ => f64::ln,
        };
        of_doubles(arguments, compute)
    }),
    // DataFusion's own work in FLOAT on a FLOAT.
    Function::kernel(
        &["sin", "cos", "tan", "cot", "asin", "acos", "atan", "sinh", "cosh", "tanh", "degrees", "radians"],
        1..=1,
        DOUBLE,
        |arguments| {
            let compute: fn(f64) -> f64 = match arguments.name {
                "sin" => f64::sin,
                "cos" => f64::cos,
                "tan" => f64::tan,
                "cot" => |value| value.tan().recip(),
                "asin" => f64::asin,
                "acos" => f64::acos,
                "atan" => f64::atan,
                "sinh" => f64::sinh,
                "cosh" => f64::cosh,
                "tanh" => f64::tanh,
                "degrees" => f64::to_degrees,
                _ => f64::to_radians,
            };
            of_doubles(arguments, compute)
        },
    ),
    Function::kernel(&["pow", "power"], 2..=2, DOUBLE, |arguments| {
        let (bases, exponents) = (arguments.doubles(0)?, arguments.doubles(1)?);
        arguments.map_rows::<Float64Array, _>(|row| Ok(with_java_nan(bases.value(row).powf(exponents.value(row)))))
    }),
    Function::kernel(&["round"], 2..=2, LONG, |arguments| {
        let (values, steps) = (arguments.longs(0)?, arguments.longs(1)?);
        let round =
            |row| Ok(values.value(row).checked_div(steps.value(row)).ok_or("division by zero")? * steps.value(row));
        arguments.map_rows::<Int64Array, _>(round)
    })
    .ordered_in(|_| Some(0)),
    Function::rewrite(&["cast"], 2..=2, |call| match (named_type(&call.fixed(1)?)?, call.element_type(0)) {
        (DataType::List(element), _) => call.converted(0, element.data_type()),
        (target, from) if target.is_decimal() && from.is_decimal() => Ok(call.expr(0)),
        (target, _) => call.converted(0, &target),
    }),
    Function::kernel(
        &["hashcode"],
        1..=1,
        |call| Ok(if call.is_list(0) { DataType::new_list(DataType::Int32, true) } else { DataType::Int32 }),
        |arguments| hash_codes(&arguments.array(0)?),
    ),
    Function::kernel(
        &["positivenan"],
        1..=1,
        |call| Ok(call.types[0].clone()),
        |arguments| Ok(with_positive_nan(&arguments.array(0)?)?),
    ),
    Function::kernel(&["wholesteps"], 2..=2, |call| Ok(call.types[0].clone()), whole_steps),
    // The second argument of these is an Arrow type.
    Function::kernel(
        &["floatasdecimal", "tryfloatasdecimal"],
        3..=3,
        |call| Ok(call.fixed(1)?.parse()?),
        super::float_decimals::float_as_decimal,
    ),
    Function::kernel(
        &["exactcast"],
        2..=2,
        |call| Ok(call.fixed(1)?.parse()?),
        |arguments| exact_cast(&arguments.array(0)?, arguments.returns.data_type()),
    ),
    Function::kernel(
        &["convert"],
        2..=2,
        |call| {
            Ok(if call.is_list(0) {
                DataType::new_list(call.fixed(1)?.parse()?, true)
            } else {
                call.fixed(1)?.parse()?
            })
        },
        |arguments| match arguments.returns.data_type() {
            DataType::List(element) => to_type(&arguments.array(0)?, element.data_type()),
            target => to_type(&arguments.array(0)?, target),
        },
    ),
];

/// The intervals or durations, if each is a multiple of the nanoseconds that the second argument gives.
fn whole_steps(arguments: &Arguments) -> Fallible<ArrayRef> {
    let (spans, steps) = (arguments.array(0)?, arguments.longs_or(1, 1)?);
    let intervals = compute::cast(&spans, &IntervalMonthDayNanoType::DATA_TYPE)?;
    for (span, step) in intervals.as_primitive::<IntervalMonthDayNanoType>().iter().zip(&steps) {
        if span.zip(step).is_some_and(|(span, step)| span.nanoseconds.checked_rem(step) != Some(0)) {
            return Err("a date or a time would lose the finest part of an interval: cast it to TIMESTAMP".into());
        }
    }
    Ok(spans)
}

/// An argument as an exact decimal.
fn exact(given: &Call, at: usize) -> Fallible<Expr> {
    match &given.types[at] {
        DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale) => {
            Ok(cast(given.expr(at), DataType::Decimal256(76, *scale)))
        }
        other if other.is_integer() => Ok(cast(given.expr(at), DataType::Decimal256(76, 0))),
        _ => {
            let text =
                given.fixed(at).map_err(|_| "cast the BIG_DECIMAL to DOUBLE, or the other operand to BIG_DECIMAL")?;
            let scale = DecimalShape::of_text(&text).scale.min(76);
            call("convert", [lit(text), lit(DataType::Decimal256(76, scale as i8).to_string())])
        }
    }
}

fn arithmetic(given: &Call) -> Fallible<Expr> {
    let operator = match given.name.trim_start_matches("scalar") {
        "add" | "plus" => Operator::Plus,
        "sub" | "minus" => Operator::Minus,
        "mult" | "times" => Operator::Multiply,
        "div" | "divide" => Operator::Divide,
        _ => Operator::Modulo,
    };
    if given.types.iter().any(DataType::is_nested) {
        return Err("it takes single values, not a multi-value column".into());
    }
    let is_scalar = given.name.starts_with("scalar");
    let is_exact = given.types.iter().any(DataType::is_decimal) && operator != Operator::Modulo && !is_scalar;
    let mut operands = match is_exact {
        true if operator == Operator::Divide => {
            return Err("Pinot rounds a BIG_DECIMAL quotient to the scale of each dividend, which is not supported: cast it to DOUBLE".into());
        }
        true => (0..given.exprs.len()).map(|at| exact(given, at)).collect::<Fallible<_>>()?,
        false if is_scalar && given.types.iter().all(DataType::is_integer) => given.all_as(&DataType::Int64)?,
        false => given.all_as(&DataType::Float64)?,
    };
    if matches!(operator, Operator::Plus | Operator::Multiply) {
        // Pinot combines the literals first, which changes the rounding.
        operands.sort_by_key(Expr::any_column_refs);
    }
    let operands = operands.into_iter().map(with_any_nan);
    let result = operands.reduce(|left, right| binary_expr(left, operator, right)).ok_or("it has no operands")?;
    let can_divide_by_zero = matches!(operator, Operator::Divide | Operator::Modulo)
        && !given.fixed(1).is_ok_and(|divisor| divisor.parse::<f64>().is_ok_and(|divisor| divisor != 0.0));
    // An operation that was left bare gives finite numbers.
    let can_be_infinite = |at: usize| {
        given.types[at].is_floating() && !matches!(given.exprs[at], Expr::Literal(..) | Expr::BinaryExpr(_))
    };
    let can_be_nan = can_divide_by_zero || (0..given.exprs.len()).any(can_be_infinite);
    Ok(if can_be_nan && !is_exact { math::nanvl().call(vec![result, lit(f64::NAN)]) } else { result })
}

/// `expr` less the step that clears the sign of its NaN, for a use in which the sign does not matter.
pub(super) fn with_any_nan(expr: Expr) -> Expr {
    let is_nan = |value: &Expr| matches!(value.as_literal(), Some(ScalarValue::Float64(Some(value))) if value.is_nan());
    match expr {
        Expr::ScalarFunction(mut call) if call.func == math::nanvl() && is_nan(&call.args[1]) => {
            call.args.swap_remove(0)
        }
        other => other,
    }
}

/// A processor's own NaN can have its sign set, and then sorts lowest. Java's sorts highest.
fn with_java_nan(value: f64) -> f64 {
    if value.is_nan() { f64::NAN } else { value }
}

/// The same for each float of an array, also inside lists, structs, maps and dictionaries.
pub(crate) fn with_positive_nan(values: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    if let Some(doubles) = values.as_primitive_opt::<Float64Type>() {
        return Ok(Arc::new(doubles.unary::<_, Float64Type>(with_java_nan)));
    }
    if let Some(floats) = values.as_primitive_opt::<Float32Type>() {
        return Ok(Arc::new(floats.unary::<_, Float32Type>(|value| if value.is_nan() { f32::NAN } else { value })));
    }
    if *values.data_type() == DataType::Float16 {
        let floats = with_positive_nan(&compute::cast(values, &DataType::Float32)?)?;
        return compute::cast(&floats, &DataType::Float16);
    }
    let data = values.to_data();
    if data.child_data().is_empty() {
        return Ok(Arc::clone(values));
    }
    let parts = data.child_data().iter().map(|part| Ok(with_positive_nan(&make_array(part.clone()))?.to_data()));
    let parts = parts.collect::<Result<_, ArrowError>>()?;
    Ok(make_array(data.into_builder().child_data(parts).build()?))
}

fn of_doubles(arguments: &Arguments, compute: fn(f64) -> f64) -> Fallible<ArrayRef> {
    let result: Float64Array = arguments.doubles(0)?.unary(|value| with_java_nan(compute(value)));
    Ok(Arc::new(result))
}

fn of_double(call: &Call) -> Fallible<Expr> {
    let function = match call.name {
        "abs" => math::abs(),
        "floor" => math::floor(),
        "exp" => math::exp(),
        _ => math::ceil(),
    };
    Ok(function.call(vec![if call.types[0].is_decimal() && call.name != "exp" {
        call.expr(0)
    } else {
        call.double(0)?
    }]))
}

/// Pinot rounds the shortest decimal that reads back as the value.
fn round_decimal(arguments: &Arguments) -> Fallible<ArrayRef> {
    let (values, scales, is_cut) = (arguments.doubles(0)?, arguments.longs_or(1, 0)?, arguments.name == "truncate");
    arguments.map_rows::<Float64Array, _>(|row| {
        let (value, scale) = (values.value(row), scales.value(row).clamp(-400, 400));
        let factor = 10_f64.powi(scale as i32);
        let scaled = value * factor;
        let rounded = if is_cut { scaled.trunc() } else { scaled.round() };
        let distance_to_edge = if is_cut { (scaled - scaled.round()).abs() } else { 0.5 - (scaled - rounded).abs() };
        Ok(match arguments.len() {
            _ if !value.is_finite() => value,
            1 if is_cut => value.trunc(),
            1 => (value + 0.5).floor() as i64 as f64,
            // Far from an edge, binary arithmetic comes to the same digits.
            _ if (0..=15).contains(&scale) && scaled.abs() < 1e9 && distance_to_edge > 1e-6 => rounded / factor + 0.0,
            _ => {
                let mode = if is_cut { RoundingMode::Down } else { RoundingMode::HalfUp };
                parse_decimal(&format!("{value:e}"))?.with_scale_round(scale, mode).to_scientific_notation().parse()?
            }
        })
    })
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{Float64Builder, Int32Builder, ListViewArray, MapBuilder};

    use super::*;

    #[test]
    fn a_nan_loses_its_sign_in_each_kind_of_array() {
        let arrays = |nan: f64| -> [ArrayRef; 3] {
            let mut map = MapBuilder::new(None, Int32Builder::new(), Float64Builder::new());
            map.keys().append_value(1);
            map.values().append_value(nan);
            map.append(true).unwrap();
            let lists = ListViewArray::from_iter_primitive::<Float64Type, _, _>([Some([Some(nan), None])]);
            let halves = compute::cast(&Float64Array::from(vec![nan]), &DataType::Float16).unwrap();
            [Arc::new(map.finish()), Arc::new(lists), halves]
        };
        for (signed, plain) in arrays(-f64::NAN).iter().zip(&arrays(f64::NAN)) {
            assert_ne!(signed, plain);
            assert_eq!(&with_positive_nan(signed).unwrap(), plain);
        }
    }
}
