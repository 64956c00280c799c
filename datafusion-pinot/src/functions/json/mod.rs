//! Functions of JSON text.

mod indexed;
mod lifting;
mod matching;
pub(crate) mod path;
mod plain;

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, ListArray, StringViewArray, StringViewBuilder};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field};
pub(crate) use indexed::IndexedMatch;
pub(super) use lifting::{as_match, lift_matches};
use path::{MAX_DEPTH, Path, elements, members, string};
use pinot_segment::java_text;

use super::arguments::Arguments;
use super::convert::{decimal_text, named_type, parse_boolean, parse_decimal, parse_float, parse_long, to_stored};
use super::scalar::{BOOLEAN, DOUBLE, LONG, TEXT, TEXTS};
use super::{Fallible, Function};

pub(super) const FREE: &[Function] = &[
    Function::kernel(&["json_extract_scalar"], 3..=4, |call| named_type(&call.fixed(2)?), extract),
    Function::kernel(&["json_match"], 2..=2, BOOLEAN, |arguments| {
        let (documents, filter) = (arguments.texts(0)?, matching::Filter::new(&arguments.fixed(1)?)?);
        // The index holds a null row as the document `null`.
        let matches = documents.iter().map(|text| filter.matches(text.unwrap_or("null")).map(Some));
        Ok(Arc::new(matches.collect::<Fallible<BooleanArray>>()?))
    }),
    Function::kernel(&["json_path", "json_path_string"], 2..=3, TEXT, |arguments| {
        let default = arguments.optional(2)?;
        map_found(arguments, |found| match found {
            Some(json) => as_text(json, &double_text).map(Some),
            None => Ok(default.as_deref().map(|text| text.to_owned().into())),
        })
    }),
    Function::kernel(&["json_path_long"], 2..=3, LONG, |arguments| {
        let default = arguments.optional(2)?.unwrap_or(i64::MIN.to_string());
        let is_number =
            |json: &&str| string(json).map_or_else(|| parse_long(json).is_ok(), |text| text.parse::<i64>().is_ok());
        map_found(arguments, |found| {
            Ok(Some(
                found
                    .filter(is_number)
                    .map_or_else(|| default.clone().into(), |json| string(json).unwrap_or(json.into())),
            ))
        })
    }),
    Function::kernel(&["json_path_double"], 2..=3, DOUBLE, |arguments| {
        let default = arguments.optional(2)?.unwrap_or("NaN".into());
        map_found(arguments, |found| {
            let text =
                found.map(|json| string(json).unwrap_or(json.into())).filter(|text| parse_float::<f64>(text).is_ok());
            Ok(Some(text.unwrap_or_else(|| default.clone().into())))
        })
    }),
    Function::kernel(&["json_path_exists"], 2..=2, BOOLEAN, |arguments| {
        map_found(arguments, |found| Ok(Some(if found.is_some() { "true" } else { "false" }.into())))
    }),
    Function::kernel(&["json_path_array", "json_path_array_default_empty"], 2..=2, TEXTS, |arguments| {
        let list = |found: Option<&str>| match found {
            Some(json) => {
                let text =
                    |json: &str| (json != "null").then(|| as_text(json, &double_text).map(Cow::into_owned)).transpose();
                elements(json).unwrap_or(vec![json]).into_iter().map(text).collect::<Fallible<_>>().map(Some)
            }
            None => Ok(arguments.name.ends_with("empty").then(Vec::new)),
        };
        map_to_lists(arguments, &DataType::Utf8View, list)
    }),
];

fn documents(arguments: &Arguments) -> Fallible<StringViewArray> {
    let given = arguments.array(0)?;
    match given.data_type().is_binary() {
        true => Ok(cast(&given, &DataType::Utf8View)?.as_string_view().clone()),
        false => arguments.texts(0),
    }
}

/// Turns the value at the path in each document into text, which is then parsed as the function's type.
fn map_found(
    arguments: &Arguments,
    map: impl Fn(Option<&str>) -> Fallible<Option<Cow<'_, str>>>,
) -> Fallible<ArrayRef> {
    let (path, mut texts) = (Path::new(&arguments.fixed(1)?)?, StringViewBuilder::with_capacity(arguments.rows));
    for document in &documents(arguments)? {
        match document {
            Some(document) => texts.append_option(map(path.find(document).as_deref())?),
            None => texts.append_null(),
        }
    }
    to_stored(&(Arc::new(texts.finish()) as ArrayRef), arguments.returns.data_type())
}

fn map_to_lists(
    arguments: &Arguments,
    element: &DataType,
    map: impl Fn(Option<&str>) -> Fallible<Option<Vec<Option<String>>>>,
) -> Fallible<ArrayRef> {
    let (path, documents) = (Path::new(&arguments.fixed(1)?)?, documents(arguments)?);
    let lists =
        documents.iter().map(|document| document.map_or(Ok(None), |document| map(path.find(document).as_deref())));
    let lists = lists.collect::<Fallible<Vec<_>>>()?;
    let offsets = OffsetBuffer::from_lengths(lists.iter().map(|list| list.as_ref().map_or(0, Vec::len)));
    let nulls = NullBuffer::from_iter(lists.iter().map(Option::is_some));
    let texts: ArrayRef = Arc::new(lists.into_iter().flatten().flatten().collect::<StringViewArray>());
    let field = Arc::new(Field::new_list_field(element.clone(), true));
    Ok(Arc::new(ListArray::try_new(field, offsets, to_stored(&texts, element)?, Some(nulls))?))
}

/// The text that parses as `target` to give what Pinot makes of a JSON value.
fn as_type<'a>(json: &'a str, target: &DataType) -> Fallible<Cow<'a, str>> {
    if target.is_string() {
        return as_text(json, &stripped_decimal_text);
    }
    Ok(match (string(json), target) {
        (Some(text), DataType::Int32) if text.parse::<i32>().is_err() => {
            return Err(format!("{json} is not an INT").into());
        }
        (Some(text), DataType::Boolean) => (text.parse::<i32>()? != 0).to_string().into(),
        (None, DataType::Boolean) => (parse_long(json)? != 0).to_string().into(),
        (None, DataType::Int32) if json.contains(['.', 'e', 'E']) => {
            (parse_float::<f64>(json)? as i32).to_string().into()
        }
        (text, DataType::Timestamp(..)) => parse_long(text.as_deref().unwrap_or(json))?.to_string().into(),
        (text, _) => text.unwrap_or(json.into()),
    })
}

fn extract(arguments: &Arguments) -> Fallible<ArrayRef> {
    let (target, has_default) = (arguments.returns.data_type(), arguments.len() > 3);
    let default = arguments
        .optional(3)?
        .map(|text| if *target == DataType::Boolean { parse_boolean(&text).to_string() } else { text });
    let on_miss = || match has_default {
        true => Fallible::Ok(default.clone()),
        false => {
            Err(format!("some rows have nothing at {}: give a default as the fourth argument", arguments.fixed(1)?)
                .into())
        }
    };
    let DataType::List(element) = target else {
        return map_found(arguments, |found| match found {
            Some(json) => as_type(json, target).map(Some),
            None => Ok(on_miss()?.map(Cow::Owned)),
        });
    };
    let convert = |json: &str| {
        if json == "null" { on_miss() } else { Ok(Some(as_type(json, element.data_type())?.into_owned())) }
    };
    map_to_lists(arguments, element.data_type(), |found| {
        found.and_then(elements).unwrap_or_default().into_iter().map(convert).collect::<Fallible<_>>().map(Some)
    })
}

fn double_text(number: &str) -> Fallible<String> {
    Ok(java_text(parse_float::<f64>(number)?))
}

fn stripped_decimal_text(number: &str) -> Fallible<String> {
    Ok(decimal_text(&parse_decimal(number)?.normalized()))
}

/// A string's own text, or else compact JSON whose fractions `fraction` spells.
fn as_text<'a>(json: &'a str, fraction: &dyn Fn(&str) -> Fallible<String>) -> Fallible<Cow<'a, str>> {
    string(json).map_or_else(|| compact(json, fraction, 0).map(Cow::Owned), Ok)
}

fn compact(json: &str, fraction: &dyn Fn(&str) -> Fallible<String>, depth: usize) -> Fallible<String> {
    if depth > MAX_DEPTH {
        return Err("a document is nested too deeply".into());
    }
    let (inner, mut fields) = (|json| compact(json, fraction, depth + 1), Vec::new());
    if let Some(elements) = elements(json) {
        return Ok(format!("[{}]", elements.into_iter().map(inner).collect::<Fallible<Vec<_>>>()?.join(",")));
    }
    if members(json, |key, value| fields.push((serde_json::Value::from(key), value))).is_some() {
        let fields = fields.into_iter().map(|(key, value)| Ok(format!("{key}:{}", inner(value)?)));
        return Ok(format!("{{{}}}", fields.collect::<Fallible<Vec<_>>>()?.join(",")));
    }
    match string(json) {
        Some(text) => Ok(serde_json::to_string(&text)?),
        None if !json.starts_with(['t', 'f']) && json.contains(['.', 'e', 'E']) => fraction(json),
        None => Ok(json.to_owned()),
    }
}
