//! `DATETIMECONVERT` and `DATETRUNC`.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayBuilder, ArrayRef, Int64Array, StringViewBuilder, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, Int64Type};

use super::format::TimeFormat;
use super::joda::Pattern;
use super::recent::Recent;
use super::units::{OutputUnit, Period, Unit};
use super::zone::Zone;
use crate::functions::Fallible;
use crate::functions::arguments::{Arguments, Call};

fn output_format(format: &str) -> Fallible<TimeFormat<OutputUnit>> {
    TimeFormat::parse_with(format, OutputUnit::parse)
}

fn granularity(text: &str) -> Fallible<(i64, Unit)> {
    let (size, unit) =
        text.split_once(':').or_else(|| text.split_once('|').map(|(unit, size)| (size, unit))).unwrap_or(("1", text));
    let size = size.parse::<u32>().ok().filter(|size| *size > 0);
    Ok((size.ok_or_else(|| format!("{text:?} is not a granularity such as 15:MINUTES"))?.into(), Unit::parse(unit)?))
}

fn bucketing_zone(name: &str) -> Fallible<Zone> {
    if name.starts_with("UTC+") || name.starts_with("UTC-") {
        return Err(format!("Pinot may take the time zone {name:?} for UTC: write an offset as +05:30").into());
    }
    Zone::of_buckets(name)
}

/// Prints each instant. A text is made once for the nearby rows that share it.
pub(super) fn print_all(instants: &Int64Array, pattern: &Pattern, zone: &Zone) -> Fallible<ArrayRef> {
    let (mut texts, mut text, resolution) = (StringViewBuilder::new(), String::new(), pattern.resolution());
    let printed = Recent::default();
    let mut position = |instant: i64| {
        let stretch = match resolution {
            1 => instant,
            _ => instant.saturating_add(zone.offset_at(instant)?).div_euclid(resolution),
        };
        printed.get_or(stretch, || {
            text.clear();
            pattern.print_to(instant, zone, &mut text)?;
            texts.append_value(&text);
            Ok(texts.len() as u32 - 1)
        })
    };
    let positions =
        instants.iter().map(|instant| instant.map(&mut position).transpose()).collect::<Fallible<UInt32Array>>()?;
    Ok(take(&texts.finish(), &positions, None)?)
}

pub(super) fn converted_type(call: &Call) -> Fallible<DataType> {
    Ok(match output_format(&call.fixed(2)?)? {
        TimeFormat::Epoch { .. } => DataType::Int64,
        TimeFormat::Text { .. } => DataType::Utf8View,
    })
}

pub(super) fn convert(arguments: &Arguments) -> Fallible<ArrayRef> {
    let (input, output) = (TimeFormat::parse(&arguments.fixed(1)?)?, output_format(&arguments.fixed(2)?)?);
    let (steps, step_unit) = granularity(&arguments.fixed(3)?)?;
    let (period, bucket_zone) =
        (Period::of_granularity(steps, step_unit)?, arguments.optional(4)?.as_deref().map(bucketing_zone).transpose()?);
    let instants: Int64Array = match &input {
        TimeFormat::Epoch { unit, size } => {
            arguments.longs(0)?.unary(|value| unit.convert(value.wrapping_mul(*size), Unit::MILLIS))
        }
        TimeFormat::Text { .. } => arguments
            .texts(0)?
            .iter()
            .map(|text| text.map(|text| input.instant(text)).transpose())
            .collect::<Fallible<_>>()?,
    };
    match (output, bucket_zone) {
        (TimeFormat::Text { pattern, zone }, bucket_zone) => {
            let buckets = instants.try_unary(|instant| period.floor(instant, bucket_zone.as_ref().unwrap_or(&zone)))?;
            print_all(&buckets, &pattern.ok_or("the output format has no pattern")?, &zone)
        }
        // Pinot forgets the output's unit here.
        (TimeFormat::Epoch { .. }, Some(zone)) if matches!(input, TimeFormat::Text { .. }) => {
            Ok(Arc::new(instants.try_unary::<_, Int64Type, _>(|instant| period.floor(instant, &zone))?))
        }
        (TimeFormat::Epoch { unit, size }, bucket_zone) => {
            let step = Some(step_unit.convert(steps, Unit::MILLIS))
                .filter(|step| *step > 0)
                .ok_or("the granularity is under a millisecond")?;
            let bucket = |instant: i64| {
                bucket_zone.as_ref().map_or(Ok(instant / step * step), |zone| period.floor(instant, zone))
            };
            Ok(Arc::new(instants.try_unary::<_, Int64Type, _>(|instant| {
                Fallible::Ok(unit.count(bucket(instant)?, Unit::MILLIS)? / size)
            })?))
        }
    }
}

/// Local time can go backwards.
pub(super) fn is_steady(zone: Option<&Option<String>>) -> bool {
    zone.is_none_or(|name| name.as_deref().is_some_and(|name| Zone::parse(name).is_ok_and(|zone| zone.is_fixed())))
}

pub(super) fn convert_is_ordered(literals: &[Option<String>]) -> Option<usize> {
    let is_plain_input = matches!(TimeFormat::parse(literals[1].as_ref()?).ok()?, TimeFormat::Epoch { size: 1, .. });
    let never_repeats = match output_format(literals[2].as_ref()?).ok()? {
        TimeFormat::Epoch { .. } => true,
        TimeFormat::Text { pattern, zone } => zone.is_fixed() && pattern?.never_repeats(),
    };
    (is_plain_input && never_repeats && is_steady(literals.get(4))).then_some(0)
}

pub(super) fn print_is_ordered(literals: &[Option<String>]) -> Option<usize> {
    (Pattern::new(literals[1].as_ref()?).ok()?.never_repeats() && is_steady(literals.get(2))).then_some(0)
}

pub(super) fn truncate(arguments: &Arguments) -> Fallible<ArrayRef> {
    let unit = |at| arguments.optional(at)?.as_deref().map(Unit::parse).transpose();
    let (period, input) = (Period::named(&arguments.fixed(0)?)?, unit(2)?.unwrap_or(Unit::MILLIS));
    let zone = arguments.optional(3)?.map_or(Ok(Zone::UTC), |name| Zone::of_buckets(&name))?;
    let output = unit(4)?.unwrap_or(input);
    arguments.map_longs::<Int64Type>(1, |value| {
        Ok(Unit::MILLIS.convert(period.floor(input.convert(value, Unit::MILLIS), &zone)?, output))
    })
}

pub(super) fn truncate_is_ordered(literals: &[Option<String>]) -> Option<usize> {
    is_steady(literals.get(3)).then_some(1)
}
