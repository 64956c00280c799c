//! `JSON_MATCH` from a segment's JSON index.

use datafusion::common::Result;
use pinot_segment::{Column, DocSet, JsonValues};

use super::matching::{Filter, Node, Test};
use crate::error::IntoQueryResult;

/// The rows that meet `filter`. `None` if there is no index, or if the filter fails, which reading the rows will report.
pub(crate) fn indexed_matches(filter: &str, column: &Column) -> Result<Option<DocSet>> {
    let Ok(filter) = Filter::new(filter) else { return Ok(None) };
    let Some(records) = records(&filter, &filter.root, column)? else { return Ok(None) };
    let mut docs = column.docs_of_json_records(records).in_query()?;
    docs.iter_mut().filter(|_| filter.is_negated).for_each(DocSet::invert);
    Ok(docs)
}

fn records(filter: &Filter, node: &Node, column: &Column) -> Result<Option<DocSet>> {
    let (left, right, combine): (_, _, fn(&mut DocSet, &DocSet)) = match node {
        Node::Test(test) => return passing(&filter.tests[*test].0, &filter.tests[*test].1, column),
        Node::And(left, right) => (left, right, DocSet::intersect),
        Node::Or(left, right) => (left, right, DocSet::unite),
    };
    Ok(records(filter, left, column)?.zip(records(filter, right, column)?).map(|(mut left, right)| {
        combine(&mut left, &right);
        left
    }))
}

fn passing(path: &str, test: &Test, column: &Column) -> Result<Option<DocSet>> {
    let (mut key, mut rest, mut places) = (String::new(), path, Vec::new());
    while let Some((before, (index, after))) =
        rest.split_once('[').and_then(|(before, inside)| Some((before, inside.split_once(']')?)))
    {
        key += before;
        places.extend((index != "*").then(|| (format!("{key}.$index"), [index.to_owned()])));
        key.push('.');
        rest = after;
    }
    let mut has_failed = false;
    let mut passes = |value: &str| test.passes(value).inspect_err(|_| has_failed = true).unwrap_or(false);
    let values = match test {
        Test::Exists => JsonValues::Any,
        Test::In(texts, false) => JsonValues::OneOf(texts),
        _ => JsonValues::Passing(&mut passes),
    };
    let found = column.json_records(&(key + rest), values).in_query()?;
    let Some(mut records) = found.filter(|_| !has_failed) else { return Ok(None) };
    for (key, index) in places {
        column.json_records(&key, JsonValues::OneOf(&index)).in_query()?.inspect(|at| records.intersect(at));
    }
    Ok(Some(records))
}
