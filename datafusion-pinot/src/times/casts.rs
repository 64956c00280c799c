//! Casts to dates and timestamps. DataFusion plans `AT TIME ZONE` as a cast to nanoseconds in that zone.

use chrono::FixedOffset;
use datafusion::arrow::compute::kernels::cast_utils::string_to_datetime;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{Result, plan_err};
use datafusion::functions::datetime::to_local_time;
use datafusion::logical_expr::{Expr, cast, try_cast};

use super::planning::SESSION_ZONE;
use super::scope::{Format, Scope};
use super::{Times, UTC, instant_of, is_date, is_local, is_time, is_utc, known_zone, zone_of};
use crate::functions::convert::timestamp_type;

/// A `CAST` or a `TRY_CAST` to a date, a time of day or a timestamp.
pub(super) struct TimeCast<'a> {
    value: &'a Expr,
    target: &'a DataType,
    is_try: bool,
}

impl<'a> TimeCast<'a> {
    pub(super) fn of(expr: &'a Expr) -> Option<Self> {
        let found = match expr {
            Expr::Cast(cast) => Self { value: &cast.expr, target: cast.field.data_type(), is_try: false },
            Expr::TryCast(cast) => Self { value: &cast.expr, target: cast.field.data_type(), is_try: true },
            _ => return None,
        };
        (is_time(found.target) || matches!(found.target, DataType::Time32(_) | DataType::Time64(_))).then_some(found)
    }

    pub(super) fn zone(&self) -> Option<&str> {
        zone_of(self.target)
    }

    fn apply(&self, value: Expr, target: DataType) -> Expr {
        if self.is_try { try_cast(value, target) } else { cast(value, target) }
    }

    fn read(&self, format: &Format, function: &str, zone: &str) -> Result<Expr> {
        let function = format!("{}{function}", if self.is_try { "try" } else { "" });
        format.read(&function, self.value.clone(), zone)
    }
}

/// Whether it is a literal that names the same instant on every clock.
fn is_text_with_offset(value: &Expr) -> bool {
    let Some(Some(text)) = value.as_literal().and_then(|value| value.try_as_str()) else { return false };
    let instant_at = |seconds| string_to_datetime(&FixedOffset::east_opt(seconds)?, text).ok();
    instant_at(0).is_some_and(|instant| Some(instant) == instant_at(3600))
}

/// Refuses a number that still counts as a time column does, if a cast to `target` would count otherwise.
pub(super) fn refuse_lost_format(value: &Expr, target: &DataType, scope: &Scope) -> Result<()> {
    let unit = match target {
        DataType::Date32 => "DAYS",
        DataType::Timestamp(TimeUnit::Second, _) => "SECONDS",
        DataType::Timestamp(TimeUnit::Millisecond, _) | DataType::Date64 => "MILLISECONDS",
        DataType::Timestamp(TimeUnit::Microsecond, _) => "MICROSECONDS",
        DataType::Timestamp(TimeUnit::Nanosecond, _) => "NANOSECONDS",
        _ => return Ok(()),
    };
    match scope.lost_format_of(value) {
        Some(format) if !format.counts(unit) => plan_err!(
            "{} is computed from a time column with the format {}, which it does not keep: cast the column first",
            value.human_display(),
            format.text
        ),
        _ => Ok(()),
    }
}

/// The SQL planner casts a BIGINT to seconds on its way to a timestamp. This takes that step out for a time column.
pub(super) fn without_seconds(expr: &Expr, scope: &Scope) -> Option<Expr> {
    let outer = TimeCast::of(expr)?;
    let inner = TimeCast::of(outer.value)?;
    let is_planners = matches!(
        (inner.target, outer.target),
        (DataType::Timestamp(TimeUnit::Second, from), DataType::Timestamp(TimeUnit::Nanosecond, to)) if from == to
    );
    // Values of several formats are converted, or reported, when their turn comes.
    let is_plain_number = || matches!(scope.format_of(inner.value), Ok(None));
    let is_needless = is_planners && scope.type_of(inner.value) == DataType::Int64 && !is_plain_number();
    is_needless.then(|| outer.apply(inner.value.clone(), outer.target.clone()))
}

impl Times<'_> {
    /// What should stand for a cast, unless DataFusion's own is right.
    pub(super) fn cast(self, given: &TimeCast, scope: &Scope) -> Result<Option<Expr>> {
        given.zone().map(known_zone).transpose()?;
        // Pinot's functions cast to Pinot's own type to take a number for milliseconds, whatever its format.
        let mut format = None;
        if *given.target != timestamp_type() {
            refuse_lost_format(given.value, given.target, scope)?;
            format = scope.format_of(given.value)?;
        }
        let Some(format) = format.filter(|format| !format.is_sql_date()) else {
            return self.across_zones(given, given.value, &scope.type_of(given.value));
        };
        if is_date(given.target) {
            if format.counts("DAYS") && *given.target == DataType::Date32 && scope.type_of(given.value).is_integer() {
                return Ok(None);
            }
            let date = given.read(&format, "readdate", self.zone)?;
            let is_done = *given.target == DataType::Date32;
            return Ok(Some(if is_done { date } else { given.apply(date, given.target.clone()) }));
        }
        // A whole day is midnight on the clock of the type that it is cast to.
        let zone = match given.zone() {
            _ if !format.parsed.has_local_days() => self.zone,
            Some(SESSION_ZONE) => self.zone,
            Some(zone) => zone,
            None => UTC,
        };
        let time = given.read(&format, "readtime", zone)?;
        let converted = self.across_zones(given, &time, &scope.type_of(&time))?;
        Ok(Some(converted.unwrap_or_else(|| given.apply(time, given.target.clone()))))
    }

    fn across_zones(self, given: &TimeCast, value: &Expr, from: &DataType) -> Result<Option<Expr>> {
        let DataType::Timestamp(unit, zone) = given.target else { return Ok(None) };
        let in_session = DataType::Timestamp(*unit, Some(self.zone.into()));
        Ok(match zone.as_deref() {
            // Arrow would give the clock of UTC.
            None if zone_of(from).is_some_and(|zone| !is_utc(zone)) => {
                Some(given.apply(to_local_time().call(vec![value.clone()]), given.target.clone()))
            }
            None if !is_utc(self.zone) && is_text_with_offset(value) => {
                return plan_err!(
                    "{} has an offset, which a TIMESTAMP would lose: write TIMESTAMPTZ",
                    value.human_display()
                );
            }
            Some(SESSION_ZONE) if is_local(from) => {
                Some(given.apply(instant_of(value.clone(), self.zone)?, in_session))
            }
            Some(SESSION_ZONE) => Some(given.apply(value.clone(), in_session)),
            // `AT TIME ZONE` says whose clock shows the time. The instant is then shown like any other.
            Some(zone) if is_local(from) && *unit == TimeUnit::Nanosecond && !(is_utc(zone) && is_utc(self.zone)) => {
                Some(given.apply(instant_of(value.clone(), zone)?, in_session))
            }
            Some(_) if *given.target == timestamp_type() => {
                self.for_column(value, from)?.map(|instant| given.apply(instant, timestamp_type()))
            }
            _ => None,
        })
    }

    /// The instant that a value with no zone means when it goes into a TIMESTAMP column, unless that is so in UTC.
    pub(super) fn for_column(self, value: &Expr, from: &DataType) -> Result<Option<Expr>> {
        if is_utc(self.zone) {
            Ok(None)
        } else if from.is_string() {
            Ok(Some(cast(value.clone(), DataType::Timestamp(TimeUnit::Microsecond, Some(self.zone.into())))))
        } else {
            is_local(from).then(|| instant_of(value.clone(), self.zone)).transpose()
        }
    }
}
