//! `JSON_MATCH` from a segment's JSON index.

use datafusion::common::{Result, exec_datafusion_err};
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use pinot_segment::{Column, DocSet, IndexKind, JsonValues};

use super::matching::{Filter, Node, Test};
use crate::block::{Input, SegmentColumns};
use crate::error::IntoQueryResult;
use crate::expr::{as_column, as_literal, unwrap_cast};
use crate::functions::is_call_of;

/// A call of `JSON_MATCH` on a table's column, which the column's index answers in the segments that have one.
#[derive(Debug)]
pub(crate) struct IndexedMatch {
    pub(crate) column: usize,
    filter: String,
}

fn failed(cause: impl std::fmt::Display) -> datafusion::common::DataFusionError {
    exec_datafusion_err!("json_match: {cause}")
}

impl IndexedMatch {
    pub(crate) fn of(expr: &PhysicalExprRef) -> Option<Self> {
        let call = expr.downcast_ref::<ScalarFunctionExpr>().filter(|call| is_call_of(call, "json_match"))?;
        let [documents, filter] = call.args() else { return None };
        Some(Self { column: as_column(unwrap_cast(documents))?, filter: as_literal(filter)?.try_as_str()??.to_owned() })
    }

    /// The rows of the segment that match, or `None` if its documents are to be parsed.
    pub(crate) fn docs(&self, columns: &mut SegmentColumns) -> Result<Option<DocSet>> {
        let docs = self.indexed_docs(columns)?;
        let is_absent = matches!(columns.input(self.column)?, Input::Constant(_));
        let column = &columns.snapshot().columns[self.column];
        if docs.is_none() && column.needs_json_index && !is_absent {
            return Err(failed(format!(
                "the JSON index of {name} has settings that leave parts of a document out, and the segment {} lacks that \
                 index. JSON_MATCH({name} || '', …) searches whole documents",
                columns.segment().segment.name,
                name = column.name,
            )));
        }
        Ok(docs)
    }

    fn indexed_docs(&self, columns: &mut SegmentColumns) -> Result<Option<DocSet>> {
        let stored = columns.stored(self.column)?.map(|stored| stored.column());
        let Some(column) = stored.filter(|column| column.metadata().has_index(IndexKind::Json)) else {
            return Ok(None);
        };
        let filter = Filter::new(&self.filter).map_err(failed)?;
        let Some(records) = records(&filter, &filter.root, column)? else { return Ok(None) };
        let mut docs = column.docs_of_json_records(records).in_query()?;
        if let Some(docs) = docs.as_mut().filter(|_| filter.is_negated) {
            docs.invert();
        }
        Ok(docs)
    }
}

fn records(filter: &Filter, node: &Node, column: &Column) -> Result<Option<DocSet>> {
    match node {
        Node::Test(test) => passing(&filter.tests[*test].0, &filter.tests[*test].1, column),
        Node::And(left, right) | Node::Or(left, right) => {
            let Some(mut found) = records(filter, left, column)? else { return Ok(None) };
            let is_and = matches!(node, Node::And(..));
            // Pinot stops here too, so a test that would fail on the right does not.
            if is_and && found.is_empty() {
                return Ok(Some(found));
            }
            let Some(other) = records(filter, right, column)? else { return Ok(None) };
            if is_and {
                found.intersect(&other)
            } else {
                found.unite(&other)
            }
            Ok(Some(found))
        }
    }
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
    let mut failure = None;
    let mut passes = |value: &str| {
        test.passes(value).unwrap_or_else(|cause| {
            failure = Some(cause);
            false
        })
    };
    let values = match test {
        Test::Exists => JsonValues::Any,
        Test::In(texts, false) => JsonValues::OneOf(texts),
        _ => JsonValues::Passing(&mut passes),
    };
    let found = column.json_records(&(key + rest), values).in_query()?;
    if let Some(cause) = failure {
        return Err(failed(cause));
    }
    let Some(mut records) = found else { return Ok(None) };
    for (key, index) in places {
        column.json_records(&key, JsonValues::OneOf(&index)).in_query()?.inspect(|at| records.intersect(at));
    }
    Ok(Some(records))
}
