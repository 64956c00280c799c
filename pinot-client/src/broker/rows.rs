//! A result as Arrow batches, fetched a page at a time if the broker has cursors.

use std::collections::VecDeque;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::Stream;
use serde_json::value::RawValue;

use super::reply::{QueryResult, Reply, Statistics, to_batch};
use crate::connection::{Connection, Request, escape};
use crate::error::{Error, Result};

/// The rest of a result, which one broker has stored.
#[derive(Debug)]
pub(super) struct Cursor {
    broker: Connection,
    path: String,
    page_rows: usize,
    offset: u64,
    total: u64,
}

impl Cursor {
    /// `None` if the reply is the whole result, as it is from a broker that has no cursors.
    pub(super) fn of(first: &Reply, broker: Connection, page_rows: usize) -> Result<Option<Self>> {
        let statistics = &first.statistics;
        let Some((id, total)) =
            statistics.count("offset").and(statistics.get("requestId")).zip(statistics.count("numRowsResultSet"))
        else {
            return Ok(None);
        };
        let path = format!("/responseStore/{}", escape(id.to_string().trim_matches('"'))?);
        Ok(Some(Self {
            broker,
            path,
            page_rows,
            offset: first.table.as_ref().map_or(0, |table| table.rows.len() as u64),
            total,
        }))
    }

    async fn next_page(&mut self) -> Result<Vec<Vec<Box<RawValue>>>> {
        let path = format!("{}/results?offset={}&numRows={}", self.path, self.offset, self.page_rows);
        let Reply { table, statistics } = self.broker.send_json(Request::get(&path)).await?;
        let rows = table.unwrap_or_default().rows;
        if rows.is_empty() || statistics.count("offset") != Some(self.offset) {
            let cause =
                statistics.shortfall().unwrap_or_else(|| "the broker sent other rows than were asked for".into());
            return Err(Error::Query(format!(
                "the cursor failed after {} of {} rows: {cause}",
                self.offset, self.total
            )));
        }
        self.offset += rows.len() as u64;
        Ok(rows)
    }
}

/// The rows of a query, and the broker's statistics.
///
/// A BIG_DECIMAL is exact text, and JSON and maps are text too. With a cursor, an empty result has no columns.
#[derive(Debug)]
pub struct QueryRows {
    schema: SchemaRef,
    statistics: Statistics,
    waiting: VecDeque<Vec<Box<RawValue>>>,
    cursor: Option<Cursor>,
    batch_rows: usize,
    zone: String,
}

impl QueryRows {
    pub(super) fn new(
        table: QueryResult,
        statistics: Statistics,
        cursor: Option<Cursor>,
        batch_rows: usize,
        zone: String,
    ) -> Self {
        Self { schema: table.schema(), statistics, waiting: table.rows.into(), cursor, batch_rows, zone }
    }

    /// The columns.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// What the broker reported of the query.
    pub fn statistics(&self) -> &Statistics {
        &self.statistics
    }

    /// The next batch. Each but the last has the chosen number of rows.
    pub async fn next(&mut self) -> Result<Option<RecordBatch>> {
        while let Some(cursor) =
            self.cursor.as_mut().filter(|cursor| self.waiting.len() < self.batch_rows && cursor.offset < cursor.total)
        {
            self.waiting.extend(cursor.next_page().await?);
        }
        if let Some(Cursor { broker, path, .. }) = self.cursor.take_if(|cursor| cursor.offset >= cursor.total) {
            // Not every user may delete it, and it expires anyway.
            let _ = broker.send(Request::delete(&path)).await;
        }
        let rows: Vec<_> = self.waiting.drain(..self.batch_rows.min(self.waiting.len())).collect();
        (!rows.is_empty()).then(|| to_batch(&rows, &self.schema, &self.zone)).transpose()
    }

    /// The batches as a stream.
    pub fn into_stream(self) -> impl Stream<Item = Result<RecordBatch>> + Send {
        futures::stream::try_unfold(self, |mut rows| async { Ok(rows.next().await?.map(|batch| (batch, rows))) })
    }
}
