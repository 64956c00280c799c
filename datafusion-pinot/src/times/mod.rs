//! Makes time columns act as times, and time zones hold, by an analyzer rule that runs ahead of all others.
//!
//! A *time column* holds numbers or text, and has one of Pinot's date-time formats. Left alone, DataFusion would take
//! its numbers for days or seconds. A timestamp with a zone keeps that zone in its type, and the rule gives the
//! session's zone to those that tables hold.
//!
//! | File | Job |
//! |---|---|
//! | `rule` | Walks the plan, and keeps its names and types consistent |
//! | `scope` | Finds an expression's type, and the format of the time column that it comes from |
//! | `mixing` | Operands that must have one type: comparisons, `CASE`, `UNION`… |
//! | `bounds` | Turns a comparison with a constant into one of stored values, which can prune |
//! | `casts`, `calls` | `CAST` and `AT TIME ZONE`; functions |
//! | `misreading` | Refuses calls and comparisons that would ignore a format |
//! | `patterns` | Refuses patterns that `to_char` would give back as they are |
//! | `planning` | Gets such queries past the SQL planner, which checks types before any rule runs |
//! | `statements` | `SET TIME ZONE`, `CREATE VIEW` and `CREATE TABLE … AS` |
//!
//! DataFusion analyzes some plans twice, so the rule must leave its own results meaning the same.

mod bounds;
mod calls;
mod casts;
mod misreading;
mod mixing;
mod patterns;
mod planning;
mod rule;
mod scope;
mod statements;

use std::sync::Arc;

use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, plan_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{Expr, lit};
use datafusion::optimizer::AnalyzerRule;
pub(crate) use mixing::is_comparison;
pub(crate) use planning::unwrapped;
#[cfg(feature = "export")]
pub(crate) use scope::without_rows;
pub(crate) use statements::{as_assignment, check_statement, is_zone_setting};

use crate::functions::{ExpandFunctions, own_call};

const UTC: &str = "UTC";

/// Adds the rule to `rules`, and what the SQL planner needs to `builder`, which was made from `state`.
pub(crate) fn register(
    state: &SessionState,
    builder: &mut SessionStateBuilder,
    rules: &mut Vec<Arc<dyn AnalyzerRule + Send + Sync>>,
) {
    // Once expanded, the Pinot dialect's casts could not be told from SQL's.
    let place = rules.iter().position(|rule| rule.name() == ExpandFunctions.name()).unwrap_or(0);
    rules.insert(place, Arc::new(rule::ResolveTimes));
    planning::register(state, builder);
}

/// What the rule knows of the statement as a whole.
#[derive(Debug, Clone, Copy)]
struct Times<'a> {
    /// The session's zone.
    zone: &'a str,
    /// Whether `now()` and its kin need a zone in their type, since the statement uses one other than UTC.
    uses_zones: bool,
    /// Whether the plan is a view's, which is only marked now, and resolved in each query that reads it.
    is_view: bool,
}

fn session_zone(options: &ConfigOptions) -> Result<&str> {
    options.execution.time_zone.as_deref().map_or(Ok(UTC), known_zone)
}

fn known_zone(name: &str) -> Result<&str> {
    let unknown = |_| plan_datafusion_err!("there is no time zone {name:?}: name one such as Europe/Paris or +05:30");
    name.parse::<Tz>().map(|_| name).map_err(unknown)
}

fn is_utc(zone: &str) -> bool {
    [UTC, "+00:00", "Etc/UTC", "GMT", planning::SESSION_ZONE].contains(&zone)
}

pub(crate) fn is_date(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Date32 | DataType::Date64)
}

/// Whether it is a date or a timestamp.
fn is_time(data_type: &DataType) -> bool {
    is_date(data_type) || matches!(data_type, DataType::Timestamp(..))
}

fn zone_of(data_type: &DataType) -> Option<&str> {
    if let DataType::Timestamp(_, zone) = data_type { zone.as_deref() } else { None }
}

/// Whether it is a date or a timestamp that has no zone, and so only says what a clock shows.
fn is_local(data_type: &DataType) -> bool {
    is_time(data_type) && zone_of(data_type).is_none()
}

/// A local time as the instant at which the clocks of `zone` show it, or an instant as it is. Its type has that zone.
fn instant_of(time: Expr, zone: &str) -> Result<Expr> {
    own_call("instantof", vec![time, lit(zone)])
}
