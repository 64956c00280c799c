//! Calls of functions that take or give times.

use std::mem::take;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
use datafusion::common::{Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::functions::datetime::{self, to_local_time};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Expr, cast, lit};

use super::casts::refuse_lost_format;
use super::misreading::misread;
use super::mixing::not_a_time;
use super::planning::{time_argument, unwrapped};
use super::scope::Scope;
use super::{Times, UTC, instant_of, is_date, is_local, is_time, is_utc, patterns, zone_of};
use crate::functions::convert::timestamp_type;
use crate::functions::time::{in_zone, own_name, shows_a_clock};
use crate::functions::{RESERVED_PREFIX, compared_operands};
use crate::workarounds::constants::constant_value;

const HOUR_NANOS: i64 = 3_600_000_000_000;

/// Whether bins of this width are the same on the clocks of UTC and of a zone whole hours away.
fn divides_an_hour(width: &Expr) -> bool {
    let interval = width.as_literal().map(|width| width.cast_to(&DataType::Interval(IntervalUnit::MonthDayNano)));
    let Some(Ok(ScalarValue::IntervalMonthDayNano(Some(width)))) = interval else { return false };
    width.months == 0 && width.days == 0 && HOUR_NANOS.checked_rem(width.nanoseconds) == Some(0)
}

/// Checks a constant pattern of `to_char`. Any other is left to our stand-in for that function, as it runs.
fn has_unchecked_pattern(call: &ScalarFunction, scope: &Scope) -> Result<bool> {
    let ("to_char", [time, pattern]) = (call.name(), call.args.as_slice()) else { return Ok(false) };
    let Some(pattern) = constant_value(pattern) else { return Ok(true) };
    patterns::refuse_foreign(&scope.type_of(time), &pattern.into())?;
    Ok(false)
}

impl Times<'_> {
    /// What should stand for a call, unless it is right as it is.
    pub(super) fn call(self, call: &ScalarFunction, scope: &Scope) -> Result<Option<Expr>> {
        let is_numeric = |argument| scope.type_of(argument).is_numeric();
        match (own_name(&call.func), call.args.as_slice()) {
            (Some("datetrunc"), [_, time]) if call.name() == "datetrunc" && !is_numeric(time) => {
                self.of_a_time(ScalarFunction::new_udf(datetime::date_trunc(), call.args.clone()), 1, scope).map(Some)
            }
            (Some(name), _) => self.pinots(name, call, scope),
            (None, arguments) => match time_argument(&call.func).filter(|at| *at < arguments.len()) {
                Some(at) => {
                    let function = if has_unchecked_pattern(call, scope)? { &call.func } else { unwrapped(&call.func) };
                    let plain = ScalarFunction::new_udf(Arc::new(function.clone()), call.args.clone());
                    self.of_a_time(plain, at, scope).map(Some)
                }
                None => self.making_a_time(call, scope),
            },
        }
    }

    /// `date_trunc`, `date_part`, `date_bin` or `to_char`, whose argument `at` is the time.
    fn of_a_time(self, mut call: ScalarFunction, at: usize, scope: &Scope) -> Result<Expr> {
        let time = &mut call.args[at];
        match scope.format_of(time)? {
            Some(format) if format.parsed.has_whole_days() => {
                *time = instant_of(format.read("readdate", take(time), self.zone)?, self.zone)?;
            }
            Some(format) => *time = format.read("readtime", take(time), self.zone)?,
            None if scope.type_of(time).is_integer() => return Err(not_a_time(time)),
            None => {}
        }
        if call.name() == "date_bin" { self.bin(call, scope) } else { Ok(Expr::ScalarFunction(call)) }
    }

    /// DataFusion counts bins in UTC, whatever the zone of the time.
    fn bin(self, mut call: ScalarFunction, scope: &Scope) -> Result<Expr> {
        let time_type = scope.type_of(&call.args[1]);
        let Some(zone) = zone_of(&time_type).filter(|zone| !is_utc(zone)) else {
            return Ok(Expr::ScalarFunction(call));
        };
        if zone == self.zone && divides_an_hour(&call.args[0]) {
            if let Some(origin) = call.args.get_mut(2) {
                *origin = in_nanoseconds(take(origin), zone, scope)?;
            }
            return Ok(Expr::ScalarFunction(call));
        }
        if zone == self.zone {
            return plan_err!(
                "date_bin would count in UTC, and not in {zone}: use date_trunc, or cast the time to TIMESTAMP"
            );
        }
        for time in &mut call.args[1..] {
            *time = to_local_time().call(vec![in_nanoseconds(take(time), zone, scope)?]);
        }
        instant_of(Expr::ScalarFunction(call), zone)
    }

    /// DataFusion's functions that make a date or an instant.
    fn making_a_time(self, call: &ScalarFunction, scope: &Scope) -> Result<Option<Expr>> {
        if let [value] = call.args.as_slice() {
            self.refuse_other_unit(call.name(), value, scope)?;
        }
        let makes_an_instant = match (call.name(), call.args.as_slice()) {
            ("to_date", [value]) => {
                refuse_lost_format(value, &DataType::Date32, scope)?;
                let format = scope.format_of(value)?.filter(|format| !format.is_sql_date());
                return format.map(|format| format.read("readdate", value.clone(), self.zone)).transpose();
            }
            _ if !self.uses_zones => false,
            // DataFusion would take the seconds for a time on the session's clock.
            ("to_timestamp", [seconds]) if scope.type_of(seconds).is_integer() => {
                let time = datetime::from_unixtime().call(vec![cast(seconds.clone(), DataType::Int64), lit(self.zone)]);
                return Ok(Some(cast(time, DataType::Timestamp(TimeUnit::Nanosecond, Some(self.zone.into())))));
            }
            // DataFusion's own function fails on a column of text under a zone.
            (name, [text, patterns @ ..]) if name.starts_with("to_timestamp") && self.is_zoned_text(text, scope) => {
                if !patterns.is_empty() {
                    return plan_err!("{name} cannot parse a column by a pattern in {}: use FromDateTime", self.zone);
                }
                return Ok(Some(cast(text.clone(), scope.type_of(&Expr::ScalarFunction(call.clone())))));
            }
            ("now", []) | ("from_unixtime", [_]) => true,
            (name, [count]) => name.starts_with("to_timestamp") && scope.type_of(count).is_numeric(),
            _ => false,
        };
        if !makes_an_instant {
            return Ok(None);
        }
        let instant = Expr::ScalarFunction(call.clone());
        if zone_of(&scope.type_of(&instant)) == Some(self.zone) {
            return Ok(None);
        }
        instant_of(instant_of(instant, UTC)?, self.zone).map(Some)
    }

    fn is_zoned_text(self, value: &Expr, scope: &Scope) -> bool {
        !is_utc(self.zone) && scope.type_of(value).is_string() && value.any_column_refs()
    }

    /// Refuses a time column that one of DataFusion's conversions would read against its format.
    fn refuse_other_unit(self, function: &str, value: &Expr, scope: &Scope) -> Result<()> {
        let unit = match function {
            "to_timestamp" | "to_timestamp_seconds" | "from_unixtime" | "to_unixtime" => "SECONDS",
            "to_timestamp_millis" => "MILLISECONDS",
            "to_timestamp_micros" => "MICROSECONDS",
            "to_timestamp_nanos" => "NANOSECONDS",
            _ => return Ok(()),
        };
        let Some(format) = scope.known_format_of(value) else { return Ok(()) };
        let fits = format.counts(unit) || format.is_sql_date() || format.is_sql_text() && is_utc(self.zone);
        if fits { Ok(()) } else { Err(misread(function, value, &format)) }
    }

    /// Reads the local one of two times on the clock of the other, and says whether there was one.
    fn place_beside_instant(self, times: &mut [Expr], types: &[DataType]) -> Result<bool> {
        let zone = types.iter().find_map(zone_of).unwrap_or(self.zone);
        if is_utc(zone) || types.iter().all(is_local) {
            return Ok(false);
        }
        for (time, _) in times.iter_mut().zip(types).filter(|(_, own)| is_local(own)) {
            *time = instant_of(take(time), zone)?;
        }
        Ok(types.iter().any(is_local))
    }

    fn pinots(self, name: &str, call: &ScalarFunction, scope: &Scope) -> Result<Option<Expr>> {
        let types: Vec<DataType> = call.args.iter().map(|argument| scope.type_of(argument)).collect();
        let mut arguments = call.args.clone();
        let is_difference = ["datediff", "timestampdiff"].contains(&name) && types.len() == 3;
        if is_difference && self.place_beside_instant(&mut arguments[1..], &types[1..])? {
            let placed = ScalarFunction::new_udf(Arc::clone(&call.func), arguments);
            return Ok(self.pinots(name, &placed, scope)?.or(Some(Expr::ScalarFunction(placed))));
        }
        let has_changed = if let Some(at) = shows_a_clock(name).filter(|at| *at < types.len()) {
            // A number is an instant, and has the session's zone as a TIMESTAMP column does.
            let zone = types.iter().find_map(zone_of).or((!is_time(&types[at])).then_some(self.zone));
            match zone.filter(|zone| !is_utc(zone)) {
                Some(zone) => {
                    in_zone(name, &mut arguments, zone).map_err(|why| plan_datafusion_err!("{name}: {why}"))?
                }
                None => false,
            }
        } else if name == "exactcast" {
            self.inserted(&mut arguments, scope)?
        } else {
            self.in_dialect(name, call, &mut arguments, &types, scope)?
        };
        Ok(has_changed.then(|| call.func.call(arguments)))
    }

    /// The value and the type of a cast that `INSERT` makes.
    fn inserted(self, arguments: &mut [Expr], scope: &Scope) -> Result<bool> {
        let [value, target] = arguments else { return Ok(false) };
        if *target != lit(timestamp_type().to_string()) {
            return Ok(false);
        }
        let instant = match scope.format_of(value)? {
            Some(format) => Some(format.read("readtime", value.clone(), self.zone)?),
            None => self.for_column(value, &scope.type_of(value))?,
        };
        Ok(instant.map(|instant| *value = instant).is_some())
    }

    /// The Pinot dialect's operators take a timestamp for its milliseconds, as Pinot does. But Pinot has no dates,
    /// bound parameters or `AT TIME ZONE`, so those mean what they do in SQL, or are an error.
    fn in_dialect(
        self,
        name: &str,
        call: &ScalarFunction,
        arguments: &mut [Expr],
        types: &[DataType],
        scope: &Scope,
    ) -> Result<bool> {
        let has_date = types.iter().any(is_date);
        if has_date && (name.ends_with("plus") || name.ends_with("minus")) {
            return plan_err!("Pinot's SQL has no arithmetic on dates: use ago or dateAdd");
        }
        let operands = compared_operands(call.name());
        let is_predicate = operands.is_some() || name == "in";
        let count = operands.unwrap_or(usize::MAX).min(arguments.len());
        let arguments = &mut arguments[..count];
        let shows_text = call.name().starts_with(RESERVED_PREFIX) && ["cast", "concat"].contains(&name);
        let mut computed = types.iter().zip(&*arguments).filter(|(_, argument)| argument.as_literal().is_none());
        if (is_predicate || shows_text) && computed.any(|(own, _)| zone_of(own).is_some_and(|zone| !is_utc(zone))) {
            return plan_err!("Pinot's SQL has no AT TIME ZONE: pass the zone to a function such as ToDateTime");
        }
        if !is_predicate {
            return Ok(false);
        }
        let has_parameter =
            arguments.iter().zip(types).any(|(argument, own)| argument.as_literal().is_some() && is_time(own));
        if !(has_date || has_parameter && has_time_column(arguments, scope)?) {
            return Ok(false);
        }
        self.unify_all(&mut *arguments, scope)?;
        for argument in arguments.iter_mut().filter(|argument| is_date(&scope.type_of(argument))) {
            *argument = instant_of(take(argument), UTC)?;
        }
        Ok(true)
    }
}

fn has_time_column(arguments: &[Expr], scope: &Scope) -> Result<bool> {
    for argument in arguments {
        if scope.format_of(argument)?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A time, or its text, as a timestamp in `zone`.
fn in_nanoseconds(time: Expr, zone: &str, scope: &Scope) -> Result<Expr> {
    let instant = if is_local(&scope.type_of(&time)) { instant_of(time, zone)? } else { time };
    Ok(cast(instant, DataType::Timestamp(TimeUnit::Nanosecond, Some(zone.into()))))
}
