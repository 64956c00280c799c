//! Comparisons of FLOAT and DOUBLE. Arrow takes NaN for the greatest number, but Java's operators fail for it.

use std::cmp::Ordering;
use std::sync::Arc;

use bigdecimal::BigDecimal;
use datafusion::arrow::array::{ArrayRef, BooleanArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, binary_expr, cast, lit};

use super::arguments::{Arguments, Call};
use super::convert::{literal_text, parse_decimal, parse_float};
use super::numbers::with_any_nan;
use super::scalar::BOOLEAN;
use super::{Fallible, Function, call};

/// `comparedoubles(left, operator, right)`, as Java's operators have it.
pub(super) const RESERVED: &[Function] = &[Function::kernel(&["comparedoubles"], 3..=3, BOOLEAN, compare_doubles)];

/// The part of Pinot that makes a comparison. The dialect names it in a last argument.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Place {
    /// Any expression of rows that is not a filter.
    Transform,
    Filter,
    /// A filter in a query that the single-stage engine cannot run.
    MultiStageFilter,
    /// An expression of groups.
    Scalar,
}

impl Place {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Transform => "transform",
            Self::Filter => "filter",
            Self::MultiStageFilter => "multi-stage filter",
            Self::Scalar => "scalar",
        }
    }

    pub(super) fn of(call: &Call, at: usize) -> Fallible<Self> {
        if call.exprs.len() <= at {
            return Ok(Self::Transform);
        }
        let name = call.fixed(at)?;
        let named = [Self::Filter, Self::MultiStageFilter, Self::Scalar].into_iter().find(|place| place.name() == name);
        Ok(named.ok_or_else(|| format!("it takes {at} arguments"))?)
    }

    pub(super) fn is_filter(self) -> bool {
        matches!(self, Self::Filter | Self::MultiStageFilter)
    }
}

fn compare_doubles(arguments: &Arguments) -> Fallible<ArrayRef> {
    let left = arguments.doubles(0)?;
    let right = arguments.doubles(2)?;
    Ok(Arc::new(match arguments.fixed(1)?.as_str() {
        "=" => BooleanArray::from_binary(&left, &right, |left, right| left == right),
        "!=" => BooleanArray::from_binary(&left, &right, |left, right| left != right),
        "<" => BooleanArray::from_binary(&left, &right, |left, right| left < right),
        "<=" => BooleanArray::from_binary(&left, &right, |left, right| left <= right),
        ">" => BooleanArray::from_binary(&left, &right, |left, right| left > right),
        ">=" => BooleanArray::from_binary(&left, &right, |left, right| left >= right),
        other => return Err(format!("{other} is not a comparison").into()),
    }))
}

fn as_in_java(left: Expr, operator: Operator, right: Expr) -> Fallible<Expr> {
    call("comparedoubles", [with_any_nan(left), lit(operator.to_string()), with_any_nan(right)])
}

/// A comparison of two expressions.
pub(super) fn of_floats(left: Expr, operator: Operator, right: Expr, place: Place) -> Fallible<Expr> {
    match place {
        Place::Transform => Ok(binary_expr(left, operator, right)),
        Place::Filter => {
            let [left, right] = [left, right].map(|side| cast(with_any_nan(side), DataType::Float64));
            as_in_java(left - right, operator, lit(0.0))
        }
        // It may be a join's key.
        Place::MultiStageFilter if operator == Operator::Eq => Ok(left.eq(right)),
        Place::MultiStageFilter | Place::Scalar => as_in_java(left, operator, right),
    }
}

/// The comparison of a float with a literal, as one of two equal types. `None` if no float can equal the literal.
pub(super) fn with_float_literal(
    call: &Call,
    side: usize,
    mut operator: Operator,
    literal: usize,
    place: Place,
) -> Fallible<Option<BinaryExpr>> {
    let test = |left, operator, right| Ok(Some(BinaryExpr::new(Box::new(left), operator, Box::new(right))));
    let Some(text) = call.literal(literal).and_then(literal_text) else {
        return test(call.expr(side), operator, lit(ScalarValue::try_from(&call.types[side])?));
    };
    let is_integer = call.types[literal].is_integer();
    let is_long = is_integer && text.parse::<i32>().is_err();
    let is_rounded_to_float = if place.is_filter() { !is_long } else { is_integer && !is_long };
    if call.types[side] == DataType::Float32 && is_rounded_to_float {
        return test(call.expr(side), operator, lit(parse_float::<f32>(&text)?));
    }
    let bound = parse_float::<f64>(&text)?;
    if is_long {
        let rounded: BigDecimal = parse_decimal(&format!("{bound:e}"))?;
        operator = match (parse_decimal(&text)?.cmp(&rounded), operator) {
            (Ordering::Equal, _) => operator,
            (_, Operator::Eq | Operator::NotEq) => return Ok(None),
            (Ordering::Greater, Operator::GtEq) => Operator::Gt,
            (Ordering::Greater, Operator::Lt) => Operator::LtEq,
            (Ordering::Less, Operator::Gt) => Operator::GtEq,
            (Ordering::Less, Operator::LtEq) => Operator::Lt,
            _ => operator,
        };
    }
    test(call.double(side)?, operator, lit(bound))
}

/// A comparison with a literal, which NaN fails.
pub(super) fn without_nan(test: BinaryExpr) -> Fallible<Expr> {
    let (other_side, end) = match test.op {
        Operator::Gt | Operator::GtEq => (Operator::LtEq, f64::INFINITY),
        Operator::Lt | Operator::LtEq => (Operator::GtEq, f64::NEG_INFINITY),
        _ => return Ok(Expr::BinaryExpr(test)),
    };
    let (Expr::Column(_), Some(bound)) = (&*test.left, test.right.as_literal()) else {
        return as_in_java(*test.left, test.op, *test.right);
    };
    // A scan makes one interval of a column's two bounds, and still uses its indexes.
    let end = lit(ScalarValue::from(end).cast_to(&bound.data_type())?);
    let is_number = binary_expr(Expr::clone(&test.left), other_side, end);
    Ok(Expr::BinaryExpr(test).and(is_number))
}
