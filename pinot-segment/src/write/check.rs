//! Converts Arrow columns to a table's types. A value that Pinot would cut or change is an error.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, ListArray, PrimitiveArray, RecordBatch, StringArray,
    StringBuilder, new_null_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Field, Float32Type, Float64Type, Int32Type, Int64Type, TimeUnit,
    TimestampMillisecondType,
};
use arrow::json::writer::{EncoderOptions, make_encoder};
use arrow::util::display::array_value_to_string;

use super::parse::{self, Parsed};
use super::{ColumnRole, ColumnSpec, Overlong, SegmentSpec};
use crate::error::{Context, Error, Result, error};
use crate::metadata::PinotType;

/// The times that a controller accepts: 1971 to 2071.
pub(super) const VALID_MILLIS: std::ops::RangeInclusive<i64> = 31_536_000_000..=3_187_296_000_000;

/// Rows that [`SegmentSpec::check`] has passed, with one column for each of the spec's.
#[derive(Debug, Clone)]
pub struct CheckedRows(pub(super) RecordBatch);

impl CheckedRows {
    /// The number of rows.
    pub fn len(&self) -> usize {
        self.0.num_rows()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The memory that these rows take.
    pub fn byte_size(&self) -> usize {
        let size = |column: &ArrayRef| {
            column.to_data().get_slice_memory_size().unwrap_or_else(|_| column.get_buffer_memory_size())
        };
        self.0.columns().iter().map(size).sum()
    }

    /// The first `count` rows, and the rest.
    pub fn split_at(&self, count: usize) -> (Self, Self) {
        let count = count.min(self.len());
        (Self(self.0.slice(0, count)), Self(self.0.slice(count, self.len() - count)))
    }
}

fn misfit(values: &dyn Array, row: usize, cause: &str) -> Error {
    let value = array_value_to_string(values, row).unwrap_or_default();
    let ellipsis = if value.chars().count() > 60 { "…" } else { "" };
    error!(DoesNotFit, "{:?}{ellipsis} {cause}", format!("{value:.60}")).at_row(row)
}

fn wrong_type(found: &DataType, column: &ColumnSpec) -> Error {
    let kind = if column.is_single_value { "" } else { "multi-value " };
    error!(DoesNotFit, "values of the type {found} cannot go in a {kind}{} column", column.data_type)
}

fn parse_numbers<T: ArrowPrimitiveType>(
    texts: &StringArray,
    parse: impl Fn(&str) -> Parsed<T::Native>,
) -> Result<PrimitiveArray<T>> {
    let mut numbers = vec![T::Native::default(); texts.len()];
    for (row, number) in numbers.iter_mut().enumerate().filter(|(row, _)| texts.is_valid(*row)) {
        *number = parse(texts.value(row)).map_err(|cause| misfit(texts, row, cause))?;
    }
    Ok(PrimitiveArray::new(numbers.into(), texts.nulls().cloned()))
}

fn parse_each<'a, A: Array + FromIterator<Option<T>> + 'static, T>(
    texts: &'a StringArray,
    parse: impl Fn(&'a str) -> Parsed<T>,
) -> Result<ArrayRef> {
    let parsed = texts
        .iter()
        .enumerate()
        .map(|(row, text)| text.map(&parse).transpose().map_err(|cause| misfit(texts, row, cause)));
    Ok(Arc::new(parsed.collect::<Result<Vec<_>>>()?.into_iter().collect::<A>()))
}

fn from_text(texts: &StringArray, column: &ColumnSpec) -> Result<ArrayRef> {
    Ok(match column.data_type {
        PinotType::Int => Arc::new(parse_numbers::<Int32Type>(texts, parse::integer)?),
        PinotType::Long => Arc::new(parse_numbers::<Int64Type>(texts, parse::integer)?),
        PinotType::Float => Arc::new(parse_numbers::<Float32Type>(texts, parse::float)?),
        PinotType::Double => Arc::new(parse_numbers::<Float64Type>(texts, parse::float)?),
        PinotType::Timestamp => {
            let utc = "+00:00".parse()?;
            Arc::new(
                parse_numbers::<TimestampMillisecondType>(texts, |text| parse::timestamp(text, &utc))?
                    .with_timezone("UTC"),
            )
        }
        PinotType::Boolean => parse_each::<BooleanArray, _>(texts, parse::boolean)?,
        PinotType::Bytes => {
            parse_each::<BinaryArray, _>(texts, |text| hex::decode(text.trim()).map_err(|_| "is not hexadecimal"))?
        }
        PinotType::BigDecimal => parse_each::<StringArray, _>(texts, |text| parse::decimal(text).map(|_| text))?,
        PinotType::Json => parse_each::<StringArray, _>(texts, parse::json)?,
        PinotType::Map => parse_each::<StringArray, _>(texts, |text| {
            parse::check_map(text, column.map_value_type).and_then(|()| parse::json(text))
        })?,
        PinotType::String | PinotType::Uuid => Arc::new(texts.clone()),
    })
}

fn nested_as_json(values: &ArrayRef) -> Result<StringArray> {
    let (field, options) = (
        Arc::new(Field::new("", values.data_type().clone(), true)),
        EncoderOptions::default().with_explicit_nulls(true),
    );
    let (mut encoder, mut texts, mut json) =
        (make_encoder(&field, values, &options)?, StringBuilder::new(), Vec::new());
    for row in 0..values.len() {
        json.clear();
        if values.is_valid(row) {
            encoder.encode(row, &mut json);
        }
        texts.append_option(values.is_valid(row).then(|| String::from_utf8_lossy(&json)));
    }
    Ok(texts.finish())
}

/// Casts, and fails at the first value that does not come back from the cast as it was.
fn exactly(values: &ArrayRef, target: &DataType, cause: &str) -> Result<ArrayRef> {
    let converted = cast(values, target)?;
    let differs = arrow::compute::kernels::cmp::distinct(values, &cast(&converted, values.data_type())?)?;
    differs.values().set_indices().next().map_or(Ok(converted), |row| Err(misfit(values, row, cause)))
}

fn converted(values: &ArrayRef, column: &ColumnSpec) -> Result<ArrayRef> {
    use DataType::{Date32, Date64, Float32, Float64, Int32, Int64, Null, Timestamp, Utf8};
    let (target, strict) = (column.value_type(), CastOptions { safe: false, ..CastOptions::default() });
    // A time becomes a number only where the column's format says in what unit.
    let counts = |unit: &str| match &column.role {
        ColumnRole::DateTime { format, .. } => {
            [format!("1:{unit}:EPOCH"), format!("EPOCH|{unit}"), format!("EPOCH|{unit}|1")].contains(format)
        }
        _ => true,
    };
    match (values.data_type(), &target) {
        (Null, _) => Ok(new_null_array(&target, values.len())),
        (DataType::Dictionary(_, inner), _) => converted(&cast(values, inner)?, column),
        (from, _) if from.is_string() => from_text(cast_with_options(values, &Utf8, &strict)?.as_string(), column),
        (from, _) if from.is_nested() && matches!(column.data_type, PinotType::Json | PinotType::Map) => {
            from_text(&nested_as_json(values)?, column)
        }
        (from, _) if from.is_nested() => Err(wrong_type(from, column)),
        (from, to) if from == to || from.is_binary() && to.is_binary() => Ok(cast_with_options(values, to, &strict)?),
        (from, Int32 | Int64) if from.is_integer() => exactly(values, &target, "is out of range for the column's type"),
        (from, Float64) if from.is_integer() || *from == Float32 => Ok(cast(values, &target)?),
        (from, Timestamp(..)) if from.is_integer() => Ok(cast(&cast_with_options(values, &Int64, &strict)?, &target)?),
        (Date32, Int32 | Int64) if counts("DAYS") => Ok(cast(&cast(values, &Int32)?, &target)?),
        (from @ (Timestamp(..) | Date32 | Date64), Timestamp(..) | Int64)
            if target != Int64 || counts("MILLISECONDS") =>
        {
            let zone = if let Timestamp(_, zone) = from { zone.clone() } else { None };
            let millis = exactly(values, &Timestamp(TimeUnit::Millisecond, zone), parse::TOO_FINE)?;
            Ok(cast(&cast(&millis, &Int64)?, &target)?)
        }
        (from, to) if to.is_binary() || from.is_temporal() && to.is_numeric() => Err(wrong_type(from, column)),
        _ => from_text(
            cast_with_options(values, &Utf8, &strict).map_err(|_| wrong_type(values.data_type(), column))?.as_string(),
            column,
        ),
    }
}

/// The end of the part of `text` that Pinot would keep, if that is not all of it.
fn overflow_at(text: &str, max_length: usize) -> Option<usize> {
    let mut units = 0;
    let is_past = |(_, c): &(usize, char)| {
        units += c.len_utf16();
        units > max_length || *c == '\0'
    };
    (text.len() > max_length || text.as_bytes().contains(&0))
        .then(|| text.char_indices().find(is_past).map(|(at, _)| at))?
}

fn within_limits(values: ArrayRef, column: &ColumnSpec) -> Result<ArrayRef> {
    let first_where = |test: &dyn Fn(usize) -> bool| (0..values.len()).find(|&row| values.is_valid(row) && test(row));
    let too_long = |row| {
        let cause = "has a NUL or is longer than the column's maxLength. Raise that, or set a maxLengthExceedStrategy";
        Err(misfit(&values, row, cause))
    };
    let nan_at = match column.data_type {
        PinotType::Float => first_where(&|row| values.as_primitive::<Float32Type>().value(row).is_nan()),
        PinotType::Double if values.as_primitive::<Float64Type>().values().iter().any(|value| value.is_nan()) => {
            first_where(&|row| values.as_primitive::<Float64Type>().value(row).is_nan())
        }
        PinotType::String | PinotType::Json => {
            let texts = values.as_string::<i32>();
            let may_overflow = texts.offsets().lengths().any(|bytes| bytes > column.max_length)
                || memchr::memchr(0, texts.value_data()).is_some();
            let found = may_overflow
                .then(|| first_where(&|row| overflow_at(texts.value(row), column.max_length).is_some()))
                .flatten();
            let Some(row) = found else { return Ok(values) };
            let kept = |text| match (overflow_at(text, column.max_length), column.overlong) {
                (Some(_), Overlong::Substitute) => Ok(column.default.as_str()),
                (end, _) => Ok(&text[..end.unwrap_or(text.len())]),
            };
            return if column.overlong == Overlong::Refuse {
                too_long(row)
            } else {
                parse_each::<StringArray, _>(texts, kept)
            };
        }
        PinotType::Bytes => {
            let blobs = values.as_binary::<i32>();
            let Some(row) = first_where(&|row| blobs.value(row).len() > column.max_length) else { return Ok(values) };
            let kept = |blob: &[u8]| match column.overlong {
                Overlong::Substitute if blob.len() > column.max_length => {
                    Cow::Owned(hex::decode(&column.default).unwrap_or_default())
                }
                _ => Cow::<[u8]>::Owned(blob[..blob.len().min(column.max_length)].to_vec()),
            };
            let cut = || Arc::new(blobs.iter().map(|blob| blob.map(kept)).collect::<BinaryArray>()) as ArrayRef;
            return if column.overlong == Overlong::Refuse { too_long(row) } else { Ok(cut()) };
        }
        _ => None,
    };
    match nan_at {
        Some(row) => Err(misfit(&values, row, "is not a value that Pinot keeps: make it NULL")),
        None => Ok(values),
    }
}

/// The column's default, as an array of one value.
pub(super) fn default_of(column: &ColumnSpec) -> Result<ArrayRef> {
    from_text(&StringArray::from(vec![column.default.as_str()]), column).in_part("the default value")
}

fn check_column(values: &ArrayRef, column: &ColumnSpec) -> Result<ArrayRef> {
    let check = |values: &ArrayRef| within_limits(converted(values, column)?, column);
    if column.is_single_value {
        return check(values);
    }
    let lists = match values.data_type() {
        DataType::List(element) | DataType::LargeList(element) | DataType::FixedSizeList(element, _) => {
            // Taking every row drops the elements that belong to none, or to a null one.
            let rows = arrow::array::UInt32Array::from_iter_values(0..values.len() as u32);
            arrow::compute::take(&cast(values, &DataType::List(Arc::clone(element)))?, &rows, None)?
        }
        other => {
            let present = arrow::compute::is_not_null(values)?;
            let offsets = OffsetBuffer::from_lengths(present.values().iter().map(usize::from));
            let field = Arc::new(Field::new_list_field(other.clone(), true));
            Arc::new(ListArray::try_new(field, offsets, arrow::compute::filter(values, &present)?, None)?)
        }
    };
    let (_, offsets, elements, _) = lists.as_list::<i32>().clone().into_parts();
    let row_of = |element: usize| offsets.partition_point(|&start| start as usize <= element) - 1;
    if let Some(element) = elements.logical_nulls().and_then(|valid| valid.iter().position(|is_valid| !is_valid)) {
        return Err(misfit(&lists, row_of(element), "has a null element, which Pinot would drop"));
    }
    let elements = check(&elements).map_err(|error| error.row().map(row_of).into_iter().fold(error, Error::at_row))?;
    // Pinot has no empty lists.
    let nulls = NullBuffer::from_iter(offsets.lengths().map(|length| length > 0));
    let field = Arc::new(Field::new_list_field(column.value_type(), true));
    Ok(Arc::new(ListArray::try_new(field, offsets, elements, Some(nulls))?))
}

impl SegmentSpec {
    /// Converts a batch to the table's types. A column that it lacks is null, and one that the table lacks is an error.
    ///
    /// Text is parsed: BYTES from hexadecimal, and a TIMESTAMP from milliseconds or ISO 8601. A value that Pinot would
    /// cut or change is an error that has its [row](Error::row). An empty list becomes NULL.
    pub fn check(&self, batch: &RecordBatch) -> Result<CheckedRows> {
        let mut given: Vec<Option<&ArrayRef>> = vec![None; self.columns.len()];
        for (position, (field, values)) in batch.schema_ref().fields().iter().zip(batch.columns()).enumerate() {
            let is_in_place = self.columns.get(position).is_some_and(|column| column.name == *field.name());
            match if is_in_place { Some(position) } else { self.column_for(field.name()) }
                .map(|at| given[at].replace(values))
            {
                Some(None) => {}
                Some(Some(_)) => return Err(error!(InvalidRequest, "the rows have it twice")).in_column(field.name()),
                None => return Err(error!(InvalidRequest, "the table has no such column")).in_column(field.name()),
            }
        }
        let absent = new_null_array(&DataType::Null, batch.num_rows());
        let columns = self.columns.iter().zip(given).map(|(column, values)| {
            Ok((&column.name, check_column(values.unwrap_or(&absent), column).in_column(&column.name)?, true))
        });
        let rows = CheckedRows(RecordBatch::try_from_iter_with_nullable(columns.collect::<Result<Vec<_>>>()?)?);
        self.time_range(&rows).map(|_| rows)
    }

    /// The first and the last time of some rows, in milliseconds.
    pub(super) fn time_range(&self, rows: &CheckedRows) -> Result<Option<(i64, i64)>> {
        let Some((at, read)) = self.time.as_ref().filter(|_| !rows.is_empty()) else { return Ok(None) };
        let (column, values) = (&self.columns[*at], rows.0.column(*at));
        let numbers = column.data_type.is_integer().then(|| cast(values, &DataType::Int64)).transpose()?;
        // Numbers are in the order of their times, so the least and the greatest stand for all.
        let ends = numbers.as_ref().map(|numbers| {
            let present = || {
                numbers.as_primitive::<Int64Type>().iter().enumerate().filter_map(|(row, number)| Some((number?, row)))
            };
            let null = (0..values.len()).find(|&row| values.is_null(row));
            [present().min(), present().max()].into_iter().flatten().map(|(_, row)| row).chain(null).collect::<Vec<_>>()
        });
        let (shown, mut range) = (numbers.as_ref().unwrap_or(values), (i64::MAX, i64::MIN));
        for row in ends.unwrap_or_else(|| (0..values.len()).collect()) {
            let text = if values.is_null(row) { column.default.clone() } else { array_value_to_string(shown, row)? };
            let millis = match read(&text) {
                Ok(millis) if VALID_MILLIS.contains(&millis) => Ok(millis),
                _ if values.is_null(row) => Err(error!(
                    DoesNotFit,
                    "the time column is null, which Pinot would change to the time of the build"
                )
                .at_row(row)),
                Ok(_) => {
                    Err(misfit(values, row, "is not a time from 1971 to 2071 in the column's format, as Pinot needs"))
                }
                Err(cause) => Err(error!(DoesNotFit, "{cause}").at_row(row)),
            };
            let millis = millis.in_column(&column.name)?;
            range = (range.0.min(millis), range.1.max(millis));
        }
        Ok(Some(range))
    }
}
