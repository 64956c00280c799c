//! Functions of multi-value columns.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int32Array, ListArray};
use datafusion::arrow::buffer::{BooleanBuffer, OffsetBuffer};
use datafusion::arrow::compute::filter;
use datafusion::arrow::compute::kernels::cmp;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;

use super::arguments::Arguments;
use super::convert::to_stored;
use super::patterns::{Case, JavaRegex};
use super::scalar::{BOOLEAN, INT};
use super::{Fallible, Function};
use crate::filter::true_rows;

pub(super) const FREE: &[Function] = &[
    Function::kernel(&["arraylength"], 1..=1, INT, lengths),
    Function::kernel(&["valuein"], 2..=usize::MAX, |call| Ok(call.types[0].clone()), value_in),
];

pub(super) const RESERVED: &[Function] = &[
    Function::kernel(&["cardinality"], 1..=1, INT, lengths),
    // `anybetween(list, low, includes low, high, includes high)`, where a NULL bound is open.
    Function::kernel(&["anybetween"], 5..=5, BOOLEAN, |arguments| {
        any_element(arguments, |elements| {
            let mut passes = BooleanBuffer::new_set(elements.len());
            for (at, [excluding, including]) in [(1, [cmp::gt, cmp::gt_eq]), (3, [cmp::lt, cmp::lt_eq])] {
                let compare = if arguments.fixed(at + 1)? == "true" { including } else { excluding };
                if let Some(bound) = arguments.literal(at)?.filter(|bound| !bound.is_null()) {
                    passes =
                        &passes & &true_rows(&compare(elements, &bound.cast_to(elements.data_type())?.to_scalar()?)?);
                }
            }
            Ok(passes)
        })
    }),
    // `anymatches(text or list, Java's pattern, flag)`
    Function::kernel(&["anymatches"], 3..=3, BOOLEAN, |arguments| {
        let regex = JavaRegex::new(&arguments.fixed(1)?, Case::of_flag(&arguments.fixed(2)?)?)?;
        let matches = |values: &ArrayRef| {
            let texts = to_stored(values, &DataType::Utf8View)?;
            let found = texts.as_string_view().iter().map(|text| text.map(|text| regex.is_match(text)).transpose());
            found.collect::<Fallible<BooleanArray>>()
        };
        if arguments.values[0].data_type().is_nested() {
            any_element(arguments, |elements| Ok(true_rows(&matches(elements)?)))
        } else {
            Ok(Arc::new(matches(&arguments.array(0)?)?))
        }
    }),
];

fn lengths(arguments: &Arguments) -> Fallible<ArrayRef> {
    let lists = arguments.lists(0)?;
    Ok(Arc::new(Int32Array::new(
        lists.offsets().lengths().map(|length| length as i32).collect(),
        lists.nulls().cloned(),
    )))
}

/// How many of each list's elements pass.
fn counts<'a>(lists: &'a ListArray, passes: &'a BooleanBuffer) -> impl Iterator<Item = usize> + 'a {
    lists.offsets().windows(2).map(|ends| (ends[0]..ends[1]).filter(|&at| passes.value(at as usize)).count())
}

fn any_element(arguments: &Arguments, test: impl Fn(&ArrayRef) -> Fallible<BooleanBuffer>) -> Fallible<ArrayRef> {
    let lists = arguments.lists(0)?;
    let passes = test(lists.values())?;
    Ok(Arc::new(BooleanArray::new(counts(&lists, &passes).map(|count| count > 0).collect(), lists.nulls().cloned())))
}

fn value_in(arguments: &Arguments) -> Fallible<ArrayRef> {
    let lists = arguments.lists(0)?;
    let (field, offsets, elements, nulls) = lists.clone().into_parts();
    let mut passes = BooleanBuffer::new_unset(elements.len());
    for at in 1..arguments.len() {
        let wanted = ScalarValue::from(arguments.fixed(at)?).to_array()?;
        let wanted = ScalarValue::try_from_array(&to_stored(&wanted, field.data_type())?, 0)?;
        passes = &passes | &true_rows(&cmp::eq(&elements, &wanted.to_scalar()?)?);
    }
    let (start, used) = (offsets[0] as usize, (offsets[offsets.len() - 1] - offsets[0]) as usize);
    let kept = filter(&elements.slice(start, used), &BooleanArray::from(passes.slice(start, used)))?;
    Ok(Arc::new(ListArray::try_new(field, OffsetBuffer::from_lengths(counts(&lists, &passes)), kept, nulls)?))
}
