//! Where values of two types meet, DataFusion can choose a common type that loses part of one. No report of these is known
//! upstream.
//!
//! A float beside a decimal becomes a decimal with 15 digits after the point, so `1e-20` equals 0. Here the decimal becomes
//! a float, as in DuckDB. And in a union, text beside a date loses its time of day.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::dml::WriteOp;
use datafusion::logical_expr::{Distinct, Expr, ExprSchemable, LogicalPlan, Operator, Projection, cast, lit};

use super::constants::constant_value;
use crate::expr::{has_expression, input_schema, map_keeping_names};
use crate::functions::own_call;

/// The digits after the point that DataFusion gives a DOUBLE.
const SCALE_OF_DOUBLES: i8 = 15;

/// The functions whose arguments are given one type.
const UNIFYING: [&str; 5] = ["coalesce", "greatest", "least", "make_array", "nullif"];

fn exact_cast(value: Expr, target: &DataType) -> Result<Expr> {
    own_call("exactcast", vec![value, lit(target.to_string())])
}

/// A literal such as `10.55` is a DOUBLE, but means that decimal, and has all its digits as one.
fn is_short_constant(value: &Expr) -> bool {
    let Some(ScalarValue::Float64(Some(number))) = constant_value(value) else { return false };
    let digits = number.to_string();
    digits.split_once('.').is_none_or(|(_, fraction)| fraction.len() <= SCALE_OF_DOUBLES as usize)
}

/// The widest float among `types`, if there is also a decimal.
fn float_beside_decimal(types: &[DataType]) -> Option<DataType> {
    let widest = types.iter().filter(|own| own.is_floating()).max_by_key(|own| own.primitive_width());
    widest.filter(|_| types.iter().any(DataType::is_decimal)).cloned()
}

/// Casts the decimals among `values` to the type of a float that is among them too.
fn unify(mut values: Vec<&mut Expr>, schema: &DFSchema) -> bool {
    values.retain(|value| !is_short_constant(value));
    let types: Vec<DataType> = values.iter().map(|value| value.get_type(schema).unwrap_or(DataType::Null)).collect();
    let Some(float) = float_beside_decimal(&types) else { return false };
    for (value, _) in values.into_iter().zip(types).filter(|(_, own)| own.is_decimal()) {
        *value = cast(std::mem::take(value), float.clone());
    }
    true
}

/// `rows`, with what `convert` makes of each column.
fn converted(rows: &Arc<LogicalPlan>, convert: impl Fn(usize, Expr) -> Result<Expr>) -> Result<Arc<LogicalPlan>> {
    let mut outputs = Vec::new();
    for (at, column) in rows.schema().columns().into_iter().enumerate() {
        outputs.push(match convert(at, column.clone().into())? {
            same @ Expr::Column(_) => same,
            other => other.alias_qualified(column.relation, column.name),
        });
    }
    if outputs.iter().all(|output| output.try_as_col().is_some()) {
        return Ok(Arc::clone(rows));
    }
    Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(outputs, Arc::clone(rows))?)))
}

fn unify_with_rows(value: &mut Expr, rows: &mut Arc<LogicalPlan>, schema: &DFSchema) -> Result<bool> {
    let (Ok(own), Some(field)) = (value.get_type(schema), rows.schema().fields().first()) else { return Ok(false) };
    let float = float_beside_decimal(&[own.clone(), field.data_type().clone()]);
    let Some(float) = float.filter(|_| !is_short_constant(value)) else { return Ok(false) };
    if own.is_decimal() {
        *value = cast(std::mem::take(value), float);
    } else {
        *rows = converted(rows, |_, column| Ok(cast(column, float.clone())))?;
    }
    Ok(true)
}

fn compares(operator: Operator) -> bool {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    matches!(operator, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
}

fn unify_operands(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let has_changed = match &mut expr {
        Expr::BinaryExpr(test) if compares(test.op) => unify(vec![&mut test.left, &mut test.right], schema),
        Expr::Between(test) => unify(vec![&mut test.expr, &mut test.low, &mut test.high], schema),
        Expr::InList(test) => unify([&mut *test.expr].into_iter().chain(&mut test.list).collect(), schema),
        Expr::InSubquery(test) => unify_with_rows(&mut test.expr, &mut test.subquery.subquery, schema)?,
        Expr::SetComparison(test) => unify_with_rows(&mut test.expr, &mut test.subquery.subquery, schema)?,
        Expr::ScalarFunction(call) if UNIFYING.contains(&call.name()) => unify(call.args.iter_mut().collect(), schema),
        Expr::Case(case) => {
            let (mut tested, mut results): (Vec<&mut Expr>, Vec<&mut Expr>) =
                case.when_then_expr.iter_mut().map(|(when, then)| (&mut **when, &mut **then)).unzip();
            tested.extend(case.expr.as_deref_mut());
            results.extend(case.else_expr.as_deref_mut());
            unify(tested, schema) | unify(results, schema)
        }
        _ => false,
    };
    Ok(Transformed::new_transformed(expr, has_changed))
}

/// The inputs of a union, and of the unions that it is made of.
fn leaves<'a>(plan: &'a LogicalPlan, found: &mut Vec<&'a LogicalPlan>) {
    match plan {
        LogicalPlan::Union(union) => union.inputs.iter().for_each(|input| leaves(input, found)),
        LogicalPlan::Distinct(Distinct::All(rows)) if matches!(**rows, LogicalPlan::Union(_)) => leaves(rows, found),
        other => found.push(other),
    }
}

fn convert_leaves(plan: LogicalPlan, types: &[Vec<DataType>]) -> Result<Transformed<LogicalPlan>> {
    let is_distinct_union =
        matches!(&plan, LogicalPlan::Distinct(Distinct::All(rows)) if matches!(**rows, LogicalPlan::Union(_)));
    if is_distinct_union || matches!(plan, LogicalPlan::Union(_)) {
        return plan.map_children(|input| convert_leaves(input, types));
    }
    let leaf = Arc::new(plan);
    let convert = |at: usize, column: Expr| {
        let (own, all) = (leaf.schema().field(at).data_type(), &types[at]);
        match float_beside_decimal(all) {
            Some(float) if own.is_decimal() => Ok(cast(column, float)),
            _ if own.is_string() && is_text_beside_date(all) => exact_cast(column, &DataType::Date32),
            _ => Ok(column),
        }
    };
    Ok(Transformed::yes(Arc::unwrap_or_clone(converted(&leaf, convert)?)))
}

fn is_text_beside_date(types: &[DataType]) -> bool {
    types.contains(&DataType::Date32)
        && types.iter().any(DataType::is_string)
        && !types.iter().any(|own| matches!(own, DataType::Timestamp(..)))
}

/// For each column of a union, its types in the inputs.
fn types_by_column(union: &LogicalPlan) -> Vec<Vec<DataType>> {
    let mut inputs = Vec::new();
    leaves(union, &mut inputs);
    let types = |at: usize| inputs.iter().map(|input| input.schema().field(at).data_type().clone()).collect();
    (0..union.schema().fields().len()).map(types).collect()
}

/// A quick test, which holds for every node that [`keep_digits`] would change.
pub(super) fn may_lose_digits(plan: &LogicalPlan) -> Result<bool> {
    if matches!(plan, LogicalPlan::Union(_)) {
        let is_mixed = |types: &Vec<DataType>| float_beside_decimal(types).is_some() || is_text_beside_date(types);
        return Ok(types_by_column(plan).iter().any(is_mixed));
    }
    let has_decimal = |rows: &LogicalPlan| rows.schema().fields().iter().any(|field| field.data_type().is_decimal());
    let gives_decimal = |expr: &Expr| match expr {
        Expr::Cast(cast) => cast.field.data_type().is_decimal(),
        Expr::TryCast(cast) => cast.field.data_type().is_decimal(),
        Expr::Literal(value, _) => value.data_type().is_decimal(),
        Expr::OuterReferenceColumn(field, _) => field.data_type().is_decimal(),
        Expr::ScalarSubquery(rows) => has_decimal(&rows.subquery),
        Expr::InSubquery(test) => has_decimal(&test.subquery.subquery),
        Expr::SetComparison(test) => has_decimal(&test.subquery.subquery),
        _ => false,
    };
    Ok(plan.inputs().into_iter().any(has_decimal) || has_expression(plan, gives_decimal)?)
}

/// Runs before type coercion.
pub(super) fn keep_digits(mut plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if !may_lose_digits(&plan)? {
        return Ok(Transformed::no(plan));
    }
    let schema = input_schema(&plan)?;
    match &mut plan {
        LogicalPlan::Union(_) => {
            let types = types_by_column(&plan);
            return convert_leaves(plan, &types);
        }
        // The planner has cast these already.
        LogicalPlan::Values(_) => return plan.map_expressions(refuse_rounding),
        LogicalPlan::Join(join) => {
            for (left, right) in &mut join.on {
                unify(vec![left, right], &schema);
            }
        }
        _ => {}
    }
    map_keeping_names(plan, |expr, schema| expr.transform_up(|expr| unify_operands(expr, schema)))
}

fn refuse_rounding(value: Expr) -> Result<Transformed<Expr>> {
    match value {
        Expr::Cast(given)
            if matches!(given.field.data_type(), DataType::Decimal128(_, SCALE_OF_DOUBLES))
                && matches!(constant_value(&given.expr), Some(ScalarValue::Float64(_)))
                && !is_short_constant(&given.expr) =>
        {
            exact_cast(*given.expr, given.field.data_type()).map(Transformed::yes)
        }
        other => Ok(Transformed::no(other)),
    }
}

/// Whether `plan` is an `INSERT` of rows that do not have its table's types. The planner casts them by the types that they
/// have before coercion, which a union can still change.
pub(super) fn inserts_other_types(plan: &LogicalPlan) -> bool {
    let LogicalPlan::Dml(insert) = plan else { return false };
    let (given, wanted) = (insert.input.schema().fields(), insert.target.schema());
    matches!(insert.op, WriteOp::Insert(_))
        && given.len() == wanted.fields().len()
        && given
            .iter()
            .zip(wanted.fields())
            .any(|(given, wanted)| !given.data_type().equals_datatype(wanted.data_type()))
}

/// Runs after type coercion.
pub(super) fn cast_inserted_rows(mut plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let is_needed = inserts_other_types(&plan);
    let (LogicalPlan::Dml(insert), true) = (&mut plan, is_needed) else { return Ok(Transformed::no(plan)) };
    let (given, wanted) = (Arc::clone(insert.input.schema()), insert.target.schema());
    insert.input = converted(&insert.input, |at, column| {
        let target = wanted.field(at).data_type();
        if given.field(at).data_type().equals_datatype(target) { Ok(column) } else { exact_cast(column, target) }
    })?;
    Ok(Transformed::yes(plan))
}
