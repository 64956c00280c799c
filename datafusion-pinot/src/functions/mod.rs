//! Pinot's functions, with Pinot's results.
//!
//! A function is a *kernel*, which computes on arrays, or a *rewrite* into DataFusion's own expressions, which `expand`
//! applies before any optimizer rule. One whose name DataFusion uses for something else is registered as
//! `pinot_<name>`, and only the Pinot dialect calls it.
//!
//! | File | Job |
//! |---|---|
//! | `scalar`, `arguments`, `convert` | The UDF around a [`Function`], and Java's conversions of its arguments |
//! | `time`, `json`, `text`, `numbers`, `choices`, `arrays`, `aggregates` | The functions |
//! | `checked_arithmetic` | Integer operators that never wrap around |
//! | `predicates`, `comparisons`, `patterns` | The dialect's comparisons, `LIKE`, and Java's regular expressions |

mod aggregates;
mod arguments;
mod arrays;
mod checked_arithmetic;
mod choices;
mod comparisons;
pub(crate) mod convert;
mod expand;
pub(crate) mod float_decimals;
pub(crate) mod json;
mod numbers;
mod patterns;
mod predicates;
mod scalar;
mod text;
pub(crate) mod time;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

pub(crate) use aggregates::checked_sum::{CheckedSum, PARTIAL_TOTAL, overflow};
pub(crate) use aggregates::{Empty, find as find_aggregate};
pub(crate) use checked_arithmetic::CheckedArithmetic;
pub(crate) use choices::case_results;
pub(crate) use comparisons::Place;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::{AggregateUDF, Expr, ScalarUDF};
pub(crate) use expand::ExpandFunctions;
pub(crate) use numbers::with_positive_nan;
pub(crate) use predicates::{any_of, compared_operands};
use scalar::{Function, PinotScalar};
pub(crate) use scalar::{is_call_of, ordered_argument};

/// A failure of one call, which gets the function's name on its way out.
pub(crate) type Fallible<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The start of the names that only the dialect and the rewrites use.
pub(crate) const RESERVED_PREFIX: &str = "pinot_";

/// By Pinot's own form of a name: lower case, with no underscores.
static SCALARS: LazyLock<BTreeMap<String, Arc<ScalarUDF>>> = LazyLock::new(|| {
    let free = [time::FREE, json::FREE, text::FREE, numbers::FREE, arrays::FREE].map(|functions| (functions, ""));
    let reserved = [
        time::RESERVED,
        text::RESERVED,
        numbers::RESERVED,
        choices::RESERVED,
        comparisons::RESERVED,
        aggregates::extremes::RESERVED,
        arrays::RESERVED,
        predicates::RESERVED,
    ];
    let all = free.into_iter().chain(reserved.map(|functions| (functions, RESERVED_PREFIX)));
    let named = all.flat_map(|(functions, prefix)| {
        functions.iter().flat_map(move |function| function.names.iter().map(move |name| (function, *name, prefix)))
    });
    named
        .map(|(function, name, prefix)| (canonical(name), Arc::new(PinotScalar::udf(function, name, prefix))))
        .collect()
});

pub(crate) fn canonical(name: &str) -> String {
    name.to_lowercase().replace('_', "")
}

/// The scalar function that Pinot calls `name`.
pub(crate) fn find_scalar(name: &str) -> Option<&'static Arc<ScalarUDF>> {
    SCALARS.get(&canonical(name))
}

/// A call of one of the functions here.
pub(crate) fn own_call(name: &str, arguments: Vec<Expr>) -> Result<Expr> {
    Ok(find_scalar(name).ok_or_else(|| internal_datafusion_err!("there is no function {name}"))?.call(arguments))
}

/// The same, for the rewrite of another.
fn call(name: &str, arguments: impl IntoIterator<Item = Expr>) -> Fallible<Expr> {
    Ok(own_call(name, arguments.into_iter().collect())?)
}

pub(crate) fn scalars() -> impl Iterator<Item = Arc<ScalarUDF>> {
    SCALARS.values().cloned()
}

pub(crate) fn aggregates() -> impl Iterator<Item = Arc<AggregateUDF>> {
    aggregates::all()
}

/// Adds every function whose name the session does not have, and checks `sum`. `builder` was made from `state`.
pub(crate) fn register(state: &SessionState, builder: &mut SessionStateBuilder) {
    let known = builder.scalar_functions().get_or_insert_default();
    known.extend(scalars().filter(|function| state.udf(function.name()).is_err()));
    known.extend(CheckedArithmetic::ALL.map(|operation| Arc::new(operation.into())));
    // The last function to claim a name gets it.
    if state.udf("datetrunc").is_ok_and(|original| original.name() == "date_trunc") {
        known.push(Arc::new(PinotScalar::udf(&time::EITHER_DATETRUNC, "datetrunc", "")));
    }
    let known = builder.aggregate_functions().get_or_insert_default();
    known.extend(aggregates().filter(|function| state.udaf(function.name()).is_err()));
    if state.udaf("sum").is_ok_and(|original| original.inner().is::<Sum>()) {
        known.push(Arc::new(CheckedSum::default().into()));
    }
    builder.expr_planners().get_or_insert_default().push(Arc::new(aggregates::TypedValues));
}
