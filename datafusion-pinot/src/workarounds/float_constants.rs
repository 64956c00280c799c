//! DataFusion reads `0.1` as a DOUBLE and widens a FLOAT to meet it, so `price = 0.1` finds no row. Pinot and DuckDB round
//! the constant to a FLOAT. No report of this is known upstream.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{Expr, LogicalPlan, cast};
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;

use super::constants::{constant_value, is_constant};
use super::final_types::{final_schema, final_type};
use super::float_casts::{as_cast, is_comparison, value_and_subquery};
use super::rules::has_node;
use crate::expr::{has_expression, holds, map_keeping_names};
use crate::functions::time::own_name;

/// The functions that compare their first two arguments, or the elements of those.
const SEARCHES: [&str; 5] = ["array_has", "array_has_any", "array_has_all", "array_position", "array_positions"];

/// The functions that look for their second argument in their first, and give a value of the type of both.
const REMOVALS: [&str; 9] = [
    "nullif",
    "array_remove",
    "array_remove_n",
    "array_remove_all",
    "array_replace",
    "array_replace_n",
    "array_replace_all",
    "array_intersect",
    "array_except",
];

fn holds_float(data_type: &DataType) -> bool {
    holds(data_type, |part| *part == DataType::Float32)
}

fn holds_double(data_type: &DataType) -> bool {
    holds(data_type, |part| *part == DataType::Float64)
}

fn is_arrow_cast(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if ["arrow_cast", "arrow_try_cast"].contains(&call.name()))
}

fn compares(expr: &Expr) -> bool {
    match expr {
        Expr::Case(case) => case.expr.is_some(),
        Expr::ScalarFunction(call) => SEARCHES.contains(&call.name()) || REMOVALS.contains(&call.name()),
        other => is_comparison(other) || matches!(other, Expr::SetComparison(_)),
    }
}

/// Whether a FLOAT is in this node, or anywhere below it.
pub(super) fn has_floats(plan: &LogicalPlan) -> Result<bool> {
    let gives_float = |expr: &Expr| match expr {
        Expr::OuterReferenceColumn(field, _) => holds_float(field.data_type()),
        _ => is_arrow_cast(expr) || as_cast(expr).is_some_and(|(_, target)| holds_float(target)),
    };
    let has_float = |node: &LogicalPlan| {
        Ok(node.schema().fields().iter().any(|field| holds_float(field.data_type()))
            || has_expression(node, gives_float)?)
    };
    has_node(plan, has_float)
}

pub(super) fn may_compare_floats(plan: &LogicalPlan) -> Result<bool> {
    Ok(has_expression(plan, compares)? && has_floats(plan)?)
}

/// Whether this is a constant such as `0.5` or `2 * 0.3`: a DOUBLE that nobody asked for, within a FLOAT's range.
fn is_plain_number(value: &Expr) -> bool {
    let asks_for_double = |part: &Expr| match part {
        Expr::ScalarFunction(call) => Ok(is_arrow_cast(part) || own_name(&call.func).is_some()),
        _ => Ok(as_cast(part).is_some_and(|(_, target)| holds_double(target))),
    };
    if !is_constant(value) || value.exists(asks_for_double).unwrap_or(true) {
        return false;
    }
    let coerced = value.clone().rewrite(&mut TypeCoercionRewriter::new(&DFSchema::empty()));
    let Ok(Some(ScalarValue::Float64(number))) = coerced.map(|value| constant_value(&value.data)) else { return false };
    number.is_none_or(|number| number == 0.0 || (number as f32).is_normal())
}

/// Rounds the plain numbers in `value` that meet a FLOAT in a value of the type `other`. Gives whether there were any.
fn round_for(value: &mut Expr, other: &DataType) -> bool {
    match (value, other) {
        (value, DataType::List(element) | DataType::LargeList(element) | DataType::FixedSizeList(element, _)) => {
            round_for(value, element.data_type())
        }
        (Expr::ScalarFunction(list), _) if ["make_array", "array_concat"].contains(&list.name()) => {
            list.args.iter_mut().fold(false, |any, element| round_for(element, other) | any)
        }
        (Expr::ScalarFunction(row), DataType::Struct(fields)) if row.name() == "struct" => {
            let pairs = row.args.iter_mut().zip(fields);
            pairs.fold(false, |any, (part, field)| round_for(part, field.data_type()) | any)
        }
        (Expr::ScalarFunction(row), DataType::Struct(fields)) if row.name() == "named_struct" => {
            row.args.chunks_exact_mut(2).fold(false, |any, pair| {
                let field = pair[0].as_literal().and_then(|name| fields.find(name.try_as_str()??));
                field.is_some_and(|(_, field)| round_for(&mut pair[1], field.data_type())) | any
            })
        }
        (number, DataType::Float32) if is_plain_number(number) => {
            *number = cast(number.clone(), DataType::Float32);
            true
        }
        _ => false,
    }
}

/// The first of `operands` is compared with each of the others.
fn round_operands(mut operands: Vec<&mut Expr>, inputs: &DFSchema) -> bool {
    let type_of = |value: &&mut Expr| final_type(value, inputs);
    let mut types: Vec<DataType> = operands.iter().take(1).filter_map(type_of).collect();
    if operands.len() == 2 || operands.first().is_some_and(|first| is_plain_number(first)) {
        let others: Vec<_> = operands[1..].iter().filter(|value| !is_plain_number(value)).filter_map(type_of).collect();
        // One rounded number cannot meet a FLOAT and a DOUBLE.
        if operands.len() == 2 || !others.iter().any(holds_double) {
            types.extend(others);
        }
    }
    types.dedup();
    let mut is_rounded = false;
    for other in types.iter().filter(|other| holds_float(other)) {
        operands.iter_mut().for_each(|value| is_rounded |= round_for(value, other));
    }
    is_rounded
}

/// The nodes above already have the type of the result, so `unwanted` keeps its own.
fn round_unwanted(value: &Expr, unwanted: &mut Expr, inputs: &DFSchema) -> bool {
    let Some((other, own)) = final_type(value, inputs).zip(final_type(unwanted, inputs)) else { return false };
    let is_rounded = round_for(unwanted, &other);
    if is_rounded {
        *unwanted = cast(unwanted.clone(), own);
    }
    is_rounded
}

fn round_in(expr: &mut Expr, inputs: &DFSchema) -> bool {
    if let Some((value, rows)) = value_and_subquery(expr) {
        let columns = final_schema([rows.subquery.as_ref()]);
        return columns.fields().first().is_some_and(|column| round_for(value, column.data_type()));
    }
    let operands: Vec<&mut Expr> = match expr {
        Expr::BinaryExpr(test) => vec![&mut test.left, &mut test.right],
        Expr::Between(test) => vec![&mut test.expr, &mut test.low, &mut test.high],
        Expr::InList(test) => std::iter::once(test.expr.as_mut()).chain(&mut test.list).collect(),
        Expr::Case(case) => {
            let choices = case.when_then_expr.iter_mut().map(|(when, _)| when);
            case.expr.iter_mut().chain(choices).map(Box::as_mut).collect()
        }
        Expr::ScalarFunction(call) => match (SEARCHES.contains(&call.name()), &mut call.args[..]) {
            (true, [list, needle, ..]) => vec![list, needle],
            (false, [value, unwanted, ..]) => return round_unwanted(value, unwanted, inputs),
            _ => return false,
        },
        _ => return false,
    };
    round_operands(operands, inputs)
}

/// Runs before type coercion, while a cast to DOUBLE can only be the user's own.
pub(super) fn round_constants(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if !may_compare_floats(&plan)? {
        return Ok(Transformed::no(plan));
    }
    let inputs = final_schema(plan.inputs());
    let round = |mut expr: Expr| {
        let is_rounded = compares(&expr) && round_in(&mut expr, &inputs);
        Ok(Transformed::new_transformed(expr, is_rounded))
    };
    map_keeping_names(plan, |expr, _| expr.transform_up(round))
}
