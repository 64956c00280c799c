//! The rows of consuming segments, which only the broker can give.
//!
//! A consuming segment only grows, so counting its rows first fixes which rows are meant, and shows that all arrived.

use futures::{StreamExt, TryStreamExt, stream};
use pinot_client::Broker;
use pinot_segment::PinotType;
use serde_json::value::RawValue;

use crate::PinotError;
use crate::config::{FieldSpec, TableFacts};
use crate::discovery::{ConsumingColumn, ConsumingSegment, Half, TableName};

const PAGE_ROWS: u32 = 50_000;
const CONCURRENT_SEGMENTS: usize = 4;

/// Every version of each row is wanted, since the winners are picked among all segments afterwards.
const OPTIONS: [&str; 2] = ["skipUpsert=true", "enableNullHandling=false"];

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub(super) fn quoted_table(table: &TableName) -> String {
    table.to_string().split('.').map(quoted).collect::<Vec<_>>().join(".")
}

pub(super) async fn fetch(
    broker: &Broker,
    table: &TableName,
    facts: &TableFacts,
    segments: &[(String, Option<i64>)],
) -> Result<Vec<ConsumingSegment>, PinotError> {
    let schema = facts.schema.as_ref().ok_or_else(|| PinotError::Invalid("the table has no schema".into()))?;
    let fields: &Vec<&FieldSpec> = &schema.fields().map(|(field, _)| field).collect();
    let table = &quoted_table(&table.with_half(Some(Half::Realtime)));
    let one = |(name, created): (String, Option<i64>)| async move {
        let source =
            Source { broker, from: format!("FROM {table} WHERE $segmentName = '{}'", name.replace('\'', "''")) };
        let (rows, columns) = source.read(fields, facts).await?;
        Ok(ConsumingSegment { name, rows, created, columns })
    };
    stream::iter(segments.to_vec()).map(one).buffered(CONCURRENT_SEGMENTS).try_collect().await
}

struct Source<'a> {
    broker: &'a Broker,
    from: String,
}

impl Source<'_> {
    async fn count(&self, condition: &str) -> Result<u32, PinotError> {
        let result = self.broker.query(&format!("SELECT COUNT(*) {}{condition}", self.from), &OPTIONS).await?;
        result.rows.iter().flatten().next().map_or(Ok(0), |count| number(count))
    }

    /// The `expected` rows that meet `condition`, each with its doc id, in order.
    async fn select(
        &self,
        columns: &str,
        condition: &str,
        expected: u32,
    ) -> Result<Vec<(u32, Vec<Box<RawValue>>)>, PinotError> {
        let result = self
            .broker
            .query(&format!("SELECT {columns}$docId {}{condition} LIMIT {expected}", self.from), &OPTIONS)
            .await?;
        let with_doc = |mut row: Vec<Box<RawValue>>| Ok((row.pop().map_or(Ok(u32::MAX), |doc| number(&doc))?, row));
        let mut rows = result.rows.into_iter().map(with_doc).collect::<Result<Vec<_>, PinotError>>()?;
        rows.sort_unstable_by_key(|(doc, _)| *doc);
        rows.dedup_by_key(|(doc, _)| *doc);
        if rows.len() != expected as usize {
            return Err(PinotError::Invalid(format!("the broker sent {} of {expected} rows", rows.len())));
        }
        Ok(rows)
    }

    async fn read(&self, fields: &[&FieldSpec], facts: &TableFacts) -> Result<(u32, Vec<ConsumingColumn>), PinotError> {
        let total = self.count("").await?;
        let mut columns: Vec<_> = fields
            .iter()
            .map(|field| ConsumingColumn { name: field.name.clone(), values: Vec::new(), null_docs: Vec::new() })
            .collect();
        // The broker would write a timestamp in its own time zone, with no offset.
        let selected = |field: &&FieldSpec| match field.pinot_type() {
            Some(PinotType::Timestamp) => format!("CAST({} AS LONG), ", quoted(&field.name)),
            _ => format!("{}, ", quoted(&field.name)),
        };
        let list: String = fields.iter().map(selected).collect();
        for start in (0..total).step_by(PAGE_ROWS as usize) {
            let end = total.min(start + PAGE_ROWS);
            let page = format!(" AND $docId >= {start} AND $docId < {end}");
            for ((doc, row), expected) in self.select(&list, &page, end - start).await?.into_iter().zip(start..) {
                if doc != expected || row.len() != columns.len() {
                    return Err(PinotError::Invalid(
                        "the broker sent other rows or columns than were asked for".into(),
                    ));
                }
                columns.iter_mut().zip(row).for_each(|(column, value)| column.values.push(value));
            }
            // A filter sees null vectors in every release, whereas returning nulls needs a recent one.
            for (field, column) in fields.iter().zip(&mut columns).filter(|(field, _)| facts.is_nullable(Some(field))) {
                let condition = format!("{page} AND {} IS NULL", quoted(&field.name));
                let nulls = self.count(&condition).await?;
                if nulls > 0 {
                    column.null_docs.extend(self.select("", &condition, nulls).await?.into_iter().map(|(doc, _)| doc));
                }
            }
        }
        Ok((total, columns))
    }
}

fn number(value: &RawValue) -> Result<u32, PinotError> {
    value
        .get()
        .trim_matches('"')
        .parse()
        .map_err(|_| PinotError::Invalid(format!("the broker sent {value} for a count")))
}
