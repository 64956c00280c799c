//! Calls of DataFusion's scalar functions that it computes or simplifies wrongly.

use datafusion::arrow::array::Array;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::functions::core::nullif::NullIfFunc;
use datafusion::functions::core::nvl::NVLFunc;
use datafusion::functions::core::nvl2::NVL2Func;
use datafusion::functions::datetime::date_bin::DateBinFunc;
use datafusion::functions::datetime::date_part::DatePartFunc;
use datafusion::functions::datetime::date_trunc::DateTruncFunc;
use datafusion::functions::datetime::to_char::ToCharFunc;
use datafusion::functions::math::floor::FloorFunc;
use datafusion::functions::math::log::LogFunc;
use datafusion::functions::math::power::PowerFunc;
use datafusion::functions_nested::array_has::{ArrayHas, ArrayHasAll, ArrayHasAny};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, ScalarUDFImpl, cast, when};

use super::constants::{constant_value, is_constant};
use super::expressions::Place;
use super::opaque::{barrier, is_hidden, opaque};
use super::signed_zero::with_one_zero;
use super::simplifier::is_in_nanoseconds;
use crate::expr::{has_expression, holds, map_keeping_names};

fn is_call_of<F: ScalarUDFImpl>(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if call.func.inner().is::<F>())
}

/// What takes the place of `call`, if anything must.
pub(super) fn mend(call: &ScalarFunction, place: Place, schema: &DFSchema) -> Result<Option<Expr>> {
    let function = crate::times::unwrapped(&call.func).inner();
    let whole = || Expr::ScalarFunction(call.clone());
    let with_argument = |at: usize, hide: fn(Expr) -> Expr| {
        let mut call = call.clone();
        call.args[at] = hide(std::mem::take(&mut call.args[at]));
        Some(Expr::ScalarFunction(call))
    };
    Ok(match call.args.as_slice() {
        // A logarithm is taken to grow whatever its base, and to undo a power (apache/datafusion#25746, #25138).
        [.., value] if function.is::<LogFunc>() && !place.is_hidden => {
            let inner = if is_call_of::<PowerFunc>(value) { with_argument(call.args.len() - 1, opaque) } else { None };
            Some(opaque(inner.unwrap_or_else(whole)))
        }
        // A comparison with it becomes two (apache/datafusion#26995).
        [value] if function.is::<FloorFunc>() && !place.is_hidden && value.is_volatile() => Some(opaque(whole())),
        [part, time] if function.is::<DatePartFunc>() && !place.is_hidden && is_in_nanoseconds(time, schema)? => {
            is_text(part, &["year", "years"]).then(|| opaque(whole()))
        }
        // A constant time before 1970 is rounded up (apache/datafusion#25430).
        [unit, time] if function.is::<DateTruncFunc>() && is_text(unit, &["microsecond", "millisecond", "second"]) => {
            let number = constant_value(time).and_then(|time| time.cast_to(&DataType::Int64).ok());
            if matches!(number, Some(ScalarValue::Int64(Some(..0)))) { with_argument(1, barrier) } else { None }
        }
        // It is taken to keep an order, though clocks can go back into the hour before (apache/datafusion#25353).
        [_, time]
            if function.is::<DateTruncFunc>() && !place.is_hidden && can_change_clocks(&time.get_type(schema)?) =>
        {
            Some(opaque(whole()))
        }
        // It counts in nanoseconds, and gives NULL for a time that those cannot hold. A cast fails instead.
        [_, time, ..] if function.is::<DateBinFunc>() && is_local_and_coarse(&time.get_type(schema)?) => {
            let binned = with_argument(1, |time| cast(time, DataType::Timestamp(TimeUnit::Nanosecond, None)));
            binned.zip(time.get_type(schema).ok()).map(|(binned, data_type)| cast(binned, data_type))
        }
        // A constant time gets the first row's format (apache/datafusion#25700).
        [time, format] if function.is::<ToCharFunc>() && is_constant(time) && !is_constant(format) => {
            with_argument(0, barrier)
        }
        // What it makes NULL can still be read out of a list or a struct (apache/datafusion#25122).
        [value, _] if function.is::<NullIfFunc>() && value.get_type(schema)?.is_nested() => {
            return plan_err!("NULLIF of a list or a struct is not supported");
        }
        // It tells `-0.0` from `0.0`.
        [_, other] if function.is::<NullIfFunc>() && other.get_type(schema)?.is_floating() => {
            let mut mended = call.clone();
            mended.args.iter_mut().try_for_each(|argument| with_one_zero(argument, schema))?;
            (mended != *call).then_some(Expr::ScalarFunction(mended))
        }
        // A NULL list is taken for an empty one (apache/datafusion#24985, #24986).
        [list, items] if (function.is::<ArrayHasAll>() || function.is::<ArrayHasAny>()) && !place.is_hidden => {
            let has_items =
                matches!(constant_value(items), Some(ScalarValue::List(items)) if !items.values().is_empty());
            let has_both = list.clone().is_not_null().and(items.clone().is_not_null());
            if has_items { None } else { Some(when(has_both, opaque(whole())).end()?) }
        }
        // Every row gets the first row's direction (apache/datafusion#24132).
        [_, options @ ..] if call.name() == "array_sort" && !options.iter().all(is_constant) => {
            return plan_err!("the direction of array_sort must be a constant");
        }
        // A NULL list of a fixed size gives that many nulls (apache/datafusion#25224).
        [lists]
            if call.name() == "flatten"
                && holds(&lists.get_type(schema)?, |part| matches!(part, DataType::FixedSizeList(..))) =>
        {
            return plan_err!("flatten does not take lists of a fixed size: cast them");
        }
        // A list that is written out becomes `IN`, for which a NULL item means more (apache/datafusion#24246).
        [list, _] if function.is::<ArrayHas>() && !is_hidden(list) && is_written_with_null(list) => {
            with_argument(0, barrier)
        }
        // The group's number is ignored after the first match (apache/datafusion#24991).
        [_, _, _, _, _, .., group]
            if call.name() == "regexp_instr" && constant_value(group) != Some(ScalarValue::Int64(Some(0))) =>
        {
            return plan_err!("regexp_instr cannot give the position of a group");
        }
        _ => None,
    })
}

fn can_change_clocks(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(_, Some(zone)) if &**zone != "UTC" && !zone.starts_with(['+', '-']))
}

fn is_local_and_coarse(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(unit, None) if *unit != TimeUnit::Nanosecond)
}

fn is_text(expr: &Expr, choices: &[&str]) -> bool {
    let value = constant_value(expr);
    let text = value.as_ref().and_then(|value| value.try_as_str()?);
    text.is_some_and(|text| choices.iter().any(|choice| choice.eq_ignore_ascii_case(text)))
}

fn is_written_with_null(list: &Expr) -> bool {
    match constant_value(list) {
        Some(ScalarValue::List(list)) => list.values().null_count() > 0,
        Some(_) => false,
        None => matches!(list, Expr::ScalarFunction(call) if call.name() == "make_array"),
    }
}

/// DataFusion searches for the pattern as a regular expression, in which `%` and `_` mean themselves
/// (apache/datafusion#22263).
pub(super) fn refuse_similar_to() -> Result<Option<Expr>> {
    plan_err!("SIMILAR TO is not supported: use LIKE, or `~` with a regular expression")
}

fn is_nvl(expr: &Expr) -> bool {
    is_call_of::<NVLFunc>(expr) || is_call_of::<NVL2Func>(expr)
}

pub(super) fn has_nvl(plan: &LogicalPlan) -> Result<bool> {
    has_expression(plan, is_nvl)
}

/// `nvl` makes decimals into doubles and dates into text, and `nvl2` takes the type of the value that it only tests
/// (apache/datafusion#25964, #26498). This runs before type coercion.
pub(super) fn replace_nvl(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let replace = |expr: Expr| match &expr {
        Expr::ScalarFunction(call) if is_nvl(&expr) => Ok(Transformed::yes(match call.args.as_slice() {
            [tested, then, otherwise] => {
                when(tested.clone().is_not_null(), then.clone()).otherwise(otherwise.clone())?
            }
            values => coalesce(values.to_vec()),
        })),
        _ => Ok(Transformed::no(expr)),
    };
    map_keeping_names(plan, |expr, _| expr.transform_up(replace))?.map_data(LogicalPlan::recompute_schema)
}
