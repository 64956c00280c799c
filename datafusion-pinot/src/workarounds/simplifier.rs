//! Hides from DataFusion's simplifier the expressions that it would change the meaning of.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::utils::disjunction;
use datafusion::logical_expr::{
    BinaryExpr, Cast, Expr, ExprSchemable, LogicalPlan, Operator, TryCast, binary_expr, lit, not,
};
use datafusion::optimizer::OptimizerConfig;

use super::constants::{constant_value, is_constant};
use super::expressions::Place;
use super::opaque::{barrier, is_hidden, opaque};

/// What takes the place of `expr`, if anything must.
pub(super) fn mend(expr: &Expr, place: Place, schema: &DFSchema) -> Result<Option<Expr>> {
    match expr {
        // Powers of ten overflow for these (apache/datafusion#24896, #24898).
        Expr::Cast(Cast { field, .. }) | Expr::TryCast(TryCast { field, .. })
            if scale(field.data_type()).is_some_and(i8::is_negative) =>
        {
            plan_err!("a DECIMAL cannot have a negative scale: use round")
        }
        Expr::Cast(cast)
            if !place.is_hidden && changes_values(&cast.expr.get_type(schema)?, cast.field.data_type()) =>
        {
            Ok(Some(opaque(expr.clone())))
        }
        // A value that does not fit becomes NULL, which comparing the operand itself would miss (apache/datafusion#22906).
        Expr::TryCast(cast) if !place.is_hidden && cast.expr.get_type(schema)? != *cast.field.data_type() => {
            Ok(Some(opaque(expr.clone())))
        }
        Expr::BinaryExpr(binary) => mend_operator(binary, place, schema),
        Expr::InList(list) if !place.is_hidden => mend_list(list, schema),
        Expr::Between(between) if between.expr.is_volatile() => {
            plan_err!("BETWEEN would compute {} twice: select it in a subquery first", between.expr.human_display())
        }
        Expr::Between(test)
            if is_finer_than(&test.expr, &test.low, schema)? || is_finer_than(&test.expr, &test.high, schema)? =>
        {
            let mut test = test.clone();
            *test.expr = opaque(*test.expr);
            Ok(Some(Expr::Between(test)))
        }
        _ => Ok(None),
    }
}

fn scale(data_type: &DataType) -> Option<i8> {
    match *data_type {
        DataType::Decimal32(_, scale)
        | DataType::Decimal64(_, scale)
        | DataType::Decimal128(_, scale)
        | DataType::Decimal256(_, scale) => Some(scale),
        _ => data_type.is_integer().then_some(0),
    }
}

/// The casts that are dropped from comparisons, or taken to keep an order, though they round or shift their values
/// (apache/datafusion#22906, #25095, #25526, #26452).
fn changes_values(from: &DataType, to: &DataType) -> bool {
    let is_utc = |zone: &str| zone == "UTC" || zone == "+00:00";
    match (from, to) {
        (DataType::Timestamp(..), DataType::Time32(_) | DataType::Time64(_)) => true,
        (DataType::Timestamp(_, None), DataType::Timestamp(_, Some(zone))) => !is_utc(zone),
        _ => scale(from).zip(scale(to)).is_some_and(|(from, to)| to < from),
    }
}

/// Whether `operand` is a timestamp that was cast to meet `bound`, which its own unit cannot hold. The cast would be
/// dropped, and the bound cut.
fn is_finer_than(operand: &Expr, bound: &Expr, schema: &DFSchema) -> Result<bool> {
    let Expr::Cast(cast) = operand else { return Ok(false) };
    let DataType::Timestamp(unit, _) = cast.field.data_type() else { return Ok(false) };
    let own_type = cast.expr.get_type(schema)?;
    if !matches!(&own_type, DataType::Timestamp(own_unit, _) if own_unit < unit) {
        return Ok(false);
    }
    let Some(bound) = constant_value(bound) else { return Ok(false) };
    let round_trip = bound.cast_to(&own_type).and_then(|cut| cut.cast_to(&bound.data_type()));
    Ok(round_trip.is_ok_and(|same| same != bound))
}

fn mend_operator(binary: &BinaryExpr, place: Place, schema: &DFSchema) -> Result<Option<Expr>> {
    use Operator::{And, BitwiseXor, Eq, Gt, GtEq, Lt, LtEq, Modulo, NotEq, Or};
    let BinaryExpr { left, op, right } = binary;
    let hiding_left = || Some(binary_expr(opaque(*left.clone()), *op, *right.clone()));
    let hiding_right = || Some(binary_expr(*left.clone(), *op, opaque(*right.clone())));
    Ok(match op {
        // Two bounds on a column are compared as if both had it on the left (apache/datafusion#24763).
        Eq | NotEq | Lt | LtEq | Gt | GtEq if is_constant(left) && !is_constant(right) => {
            let swapped = BinaryExpr::new(right.clone(), op.swap().unwrap_or(*op), left.clone());
            mend_operator(&swapped, place, schema)?.or(Some(Expr::BinaryExpr(swapped)))
        }
        Eq | NotEq | Lt | LtEq | Gt | GtEq if is_finer_than(left, right, schema)? => hiding_left(),
        And | Or if merges_wrongly(binary, place, schema)? => hiding_right(),
        // `x % 1` becomes 0 even for a decimal (apache/datafusion#25961).
        Modulo if is_constant(right) && left.get_type(schema)?.is_decimal() => {
            Some(binary_expr(*left.clone(), Modulo, barrier(*right.clone())))
        }
        // `x ^ x` becomes 0 even for NULL (apache/datafusion#24248).
        BitwiseXor if !is_hidden(right) && !is_constant(right) => hiding_right(),
        // `x ~ '.*'` becomes `x IS NOT NULL` (apache/datafusion#24380).
        Operator::RegexMatch | Operator::RegexIMatch | Operator::RegexNotMatch | Operator::RegexNotIMatch
            if constant_value(right).is_some_and(|pattern| pattern.try_as_str() == Some(Some(".*"))) =>
        {
            let any_text = lit(ScalarValue::from("x*").cast_to(&right.get_type(schema)?)?);
            Some(binary_expr(*left.clone(), *op, any_text))
        }
        _ => None,
    })
}

/// A test that the simplifier can make into an `IN` list.
struct ListTest<'a> {
    operand: &'a Expr,
    is_negated: bool,
}

fn as_list_test(expr: &Expr) -> Option<ListTest<'_>> {
    match expr {
        Expr::InList(list) => Some(ListTest { operand: &list.expr, is_negated: list.negated }),
        Expr::Not(inner) => as_list_test(inner).map(|test| ListTest { is_negated: !test.is_negated, ..test }),
        Expr::BinaryExpr(test) if test.op == Operator::Eq && is_constant(&test.right) => {
            Some(ListTest { operand: &test.left, is_negated: false })
        }
        Expr::BinaryExpr(both) if matches!(both.op, Operator::And | Operator::Or) => {
            // The right side is tried first, since a long chain of conditions grows to the left.
            let right = as_list_test(&both.right)?;
            let left = as_list_test(&both.left).filter(|left| left.operand == right.operand)?;
            let is_negated = if both.op == Operator::And {
                left.is_negated && right.is_negated
            } else {
                left.is_negated || right.is_negated
            };
            Some(ListTest { is_negated, ..left })
        }
        _ => None,
    }
}

/// Two lists for one operand become their intersection, and an empty one becomes a constant even where the operand is
/// NULL (apache/datafusion#24258). A union is right.
fn merges_wrongly(both: &BinaryExpr, place: Place, schema: &DFSchema) -> Result<bool> {
    let Some(right) = as_list_test(&both.right) else { return Ok(false) };
    if both.op == Operator::Or && !right.is_negated {
        return Ok(false);
    }
    let Some(left) = as_list_test(&both.left).filter(|left| left.operand == right.operand) else { return Ok(false) };
    if both.op == Operator::Or {
        return Ok(left.is_negated);
    }
    let is_union = left.is_negated && right.is_negated;
    // The intersection also tells `-0.0` from `0.0`.
    Ok(!is_union && (!place.is_condition || left.operand.get_type(schema)?.is_floating()))
}

/// Lists are merged as if their items were known and not NULL (apache/datafusion#24246, #24952), so such items go in a
/// hidden list. One with a `CASE` is computed only once (#26083), and a float is compared by its bits, so those become
/// comparisons of their own.
fn mend_list(test: &InList, schema: &DFSchema) -> Result<Option<Expr>> {
    let is_plain = |item: &Expr| is_constant(item) && !is_null(item);
    if test.list.iter().all(is_plain) {
        return Ok(None);
    }
    if test.expr.is_volatile() {
        return plan_err!("IN would compute {} twice: select it in a subquery first", test.expr.human_display());
    }
    let are_floats = test.expr.get_type(schema)?.is_floating();
    let stands_alone = |item: &Expr| are_floats || item.exists(|part| Ok(is_conditional(part))).unwrap_or(true);
    let (plain, other): (Vec<Expr>, Vec<Expr>) = test.list.iter().cloned().partition(is_plain);
    let (alone, hidden): (Vec<Expr>, Vec<Expr>) = other.into_iter().partition(stands_alone);
    let among = |items: Vec<Expr>| (!items.is_empty()).then(|| Expr::clone(&test.expr).in_list(items, false));
    // Hidden too, or they would be made into a list again.
    let comparisons = alone.into_iter().map(|item| opaque(Expr::clone(&test.expr).eq(item)));
    let parts = among(plain).into_iter().chain(among(hidden).map(opaque)).chain(comparisons);
    let is_member = disjunction(parts).unwrap_or(lit(false));
    Ok(Some(if test.negated { not(is_member) } else { is_member }))
}

/// A call can be simplified into a `CASE`, as `COALESCE` is.
fn is_conditional(expr: &Expr) -> bool {
    matches!(expr, Expr::Case(_)) || expr.short_circuits()
}

fn is_null(item: &Expr) -> bool {
    match item {
        Expr::Literal(value, _) => value.is_null(),
        Expr::Cast(cast) => is_null(&cast.expr),
        other => constant_value(other).is_some_and(|value| value.is_null()),
    }
}

/// A year past 2262 has no bound in nanoseconds, and the comparison gets NULL for one (apache/datafusion#25140).
pub(super) fn is_in_nanoseconds(expr: &Expr, schema: &DFSchema) -> Result<bool> {
    Ok(matches!(expr.get_type(schema)?, DataType::Timestamp(TimeUnit::Nanosecond, _)))
}

/// For `push_down_filter`, which would compute a random key again below its aggregate (apache/datafusion#25416). It also
/// moves a condition with no columns below a total, which has a row even if no rows pass.
pub(super) fn must_stay_above_groups(plan: &LogicalPlan, _: &dyn OptimizerConfig) -> bool {
    let LogicalPlan::Filter(filter) = plan else { return false };
    let mut input = &*filter.input;
    // The rule first makes one filter of several.
    while let LogicalPlan::Filter(inner) = input {
        input = &inner.input;
    }
    let LogicalPlan::Aggregate(aggregate) = input else { return false };
    let may_have_total = matches!(aggregate.group_expr.first(), None | Some(Expr::GroupingSet(_)));
    may_have_total || aggregate.group_expr.iter().any(Expr::is_volatile)
}
