//! The functions that choose among their arguments.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::functions::core;
use datafusion::functions::math::expr_fn::isnan;
use datafusion::logical_expr::{Case, Expr, lit, when};

use super::arguments::Call;
use super::convert::named_type;
use super::{Fallible, Function};

pub(super) const RESERVED: &[Function] = &[
    Function::rewrite(&["orzero"], 1..=1, |call| {
        Ok(core::coalesce().call(vec![call.expr(0), lit(ScalarValue::new_default(&call.types[0])?)]))
    }),
    Function::rewrite(&["least", "greatest"], 1..=usize::MAX, least_or_greatest),
    // With null handling off, a result that would be NULL is the type's zero.
    Function::rewrite(&["coalesce", "coalesceorzero"], 1..=usize::MAX, coalesce),
    // Each condition and its result, and then the result for the other rows, if there is one.
    Function::rewrite(&["case"], 2..=usize::MAX, case),
    // After GROUP BY, values of different types are never equal.
    Function::rewrite(&["scalarnullif"], 2..=2, |call| {
        let is_comparable = own_type(call, 0) == own_type(call, 1);
        Ok(if is_comparable { core::nullif().call(call.exprs.clone()) } else { call.expr(0) })
    }),
];

/// The numbers that a `CASE` widens, from the narrowest.
const WIDENING: [DataType; 4] = [DataType::Int32, DataType::Int64, DataType::Float32, DataType::Float64];

/// The type that Pinot gives an argument.
fn own_type(call: &Call, at: usize) -> DataType {
    match call.literal(at) {
        Some(ScalarValue::Int64(Some(value))) if i32::try_from(*value).is_ok() => DataType::Int32,
        _ if call.types[at].is_string() => DataType::Utf8View,
        _ => call.types[at].clone(),
    }
}

/// The type that all arguments take. Integers with a FLOAT take `with_float`.
fn common_type(call: &Call, with_float: DataType) -> Fallible<DataType> {
    let types = (0..call.types.len()).map(|at| own_type(call, at));
    let types: Vec<DataType> = types.filter(|data_type| !data_type.is_null()).collect();
    let first = types.first().unwrap_or(&DataType::Int32);
    Ok(match () {
        () if types.iter().all(|other| other == first) => first.clone(),
        () if !types.iter().all(DataType::is_numeric) => return Err("its arguments are of different kinds".into()),
        () if types.iter().any(DataType::is_decimal) => named_type("DECIMAL")?,
        () if types.contains(&DataType::Float64) => DataType::Float64,
        () if types.contains(&DataType::Float32) => with_float,
        () => DataType::Int64,
    })
}

fn least_or_greatest(call: &Call) -> Fallible<Expr> {
    let target = common_type(call, DataType::Float64)?;
    let values = call.all_as(&target)?;
    let any_null = values.iter().cloned().map(Expr::is_null).reduce(Expr::or).unwrap_or(lit(false));
    let greatest = core::greatest().call(values.clone());
    let chosen = if call.name == "greatest" {
        greatest
    } else if target.is_floating() {
        // NaN wins both ways in Java, and is the greatest in Arrow.
        when(isnan(greatest.clone()), greatest).otherwise(core::least().call(values))?
    } else {
        core::least().call(values)
    };
    Ok(when(!any_null, chosen).end()?)
}

fn coalesce(call: &Call) -> Fallible<Expr> {
    let is_numeric = call.types.iter().all(|data_type| data_type.is_numeric() || data_type.is_null());
    let target = if is_numeric { common_type(call, DataType::Float32)? } else { DataType::Utf8View };
    let mut values = Vec::new();
    for (at, data_type) in call.types.iter().enumerate() {
        let is_plain = data_type.is_numeric() || data_type.is_string() || data_type.is_null();
        values.push(if is_plain {
            call.converted(at, &target)?
        } else {
            super::call("concat", [call.expr(at), lit("")])?
        });
    }
    if call.name == "coalesceorzero" {
        values.push(lit(ScalarValue::new_default(&target)?));
    }
    Ok(core::coalesce().call(values))
}

fn text_literal(call: &Call, at: usize) -> Option<&str> {
    call.literal(at)?.try_as_str()?
}

/// The type of a `CASE` with these results. Text literals take the type of the others. `None` leaves it to DataFusion.
fn case_type(call: &Call, results: &[usize]) -> Fallible<Option<DataType>> {
    let typed = results.iter().filter(|&&at| text_literal(call, at).is_none() && !call.types[at].is_null());
    let types: Vec<DataType> = typed.map(|&at| own_type(call, at)).collect();
    let Some(first) = types.first() else { return Ok(None) };
    let has_text = results.iter().any(|&at| text_literal(call, at).is_some());
    if types.iter().all(|other| other == first) && !(first.is_decimal() && has_text) {
        return Ok(Some(first.clone()).filter(|only| !only.is_string() && !only.is_nested()));
    }
    if types.iter().any(DataType::is_temporal) && types.iter().any(DataType::is_numeric) {
        return Err("some results are times and others numbers: convert one kind".into());
    }
    if !types.iter().all(DataType::is_numeric) {
        return Ok(None);
    }
    if types.iter().any(DataType::is_decimal) {
        return named_type("DECIMAL").map(Some);
    }
    let ranks = types.iter().map(|own| WIDENING.iter().position(|known| known == own));
    let ranks: Option<Vec<usize>> = ranks.collect();
    Ok(ranks.and_then(|ranks| ranks.into_iter().max()).map(|widest| WIDENING[widest].clone()))
}

fn case_result(call: &Call, at: usize, target: &DataType) -> Fallible<Expr> {
    let is_valid = |text: &str| match target {
        DataType::Int32 => text.parse::<i32>().is_ok(),
        DataType::Int64 => text.parse::<i64>().is_ok(),
        DataType::Boolean => ["true", "false", "1", "0"].contains(&text.to_lowercase().as_str()),
        _ => true,
    };
    match (call.literal(at), text_literal(call, at)) {
        (_, Some(text)) if !is_valid(text) => {
            Err(format!("the result {text:?} is not of the other results' type").into())
        }
        (Some(integer @ ScalarValue::Int64(_)), _) if !target.is_decimal() => Ok(lit(integer.cast_to(target)?)),
        _ => call.converted(at, target),
    }
}

/// The positions of the results among the `count` arguments of `case`.
pub(crate) fn case_results(count: usize) -> impl Iterator<Item = usize> {
    (1..count).filter(move |at| at % 2 == 1 || at + 1 == count)
}

fn case(call: &Call) -> Fallible<Expr> {
    let count = call.exprs.len();
    let results: Vec<usize> = case_results(count).collect();
    let target = case_type(call, &results)?;
    let result = |at| match &target {
        Some(target) => case_result(call, at, target).map(Box::new),
        None => Ok(Box::new(call.expr(at))),
    };
    let mut branches = Vec::new();
    for at in (1..count).step_by(2) {
        branches.push((Box::new(call.expr(at - 1)), result(at)?));
    }
    let otherwise = if count % 2 == 1 { Some(result(count - 1)?) } else { None };
    Ok(Expr::Case(Case::new(None, branches, otherwise)))
}
