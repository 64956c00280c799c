//! What a table's segments and columns hold, and what they cost.

mod columns;
mod functions;

pub use columns::ColumnFacts;
pub(crate) use functions::register_functions;
use serde::Serialize;

use crate::catalog::no_table;
use crate::discovery::{Discovery, Found, TableName};
use crate::{PinotCatalog, PinotError};

/// What [`PinotCatalog::inspect`] found.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct TableReport {
    /// The table's name.
    pub table: String,
    /// The rows that a query sees, unless the table is refused.
    pub rows: Option<usize>,
    /// Why queries are refused. The other facts are then those of every copy that was found.
    pub refusal: Option<String>,
    /// The earliest time that its segments declare, in milliseconds since 1970.
    pub start_time: Option<i64>,
    /// The latest time that its segments declare.
    pub end_time: Option<i64>,
    /// The unpacked size of its segments, star-trees and metadata included.
    pub bytes: u64,
    /// Every copy of a segment, those that are read first.
    pub segments: Vec<SegmentFacts>,
    /// Its columns, by name.
    pub columns: Vec<ColumnFacts>,
}

/// One copy of a segment.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct SegmentFacts {
    /// The segment's name.
    pub segment: String,
    /// The rows that it stores.
    pub stored_rows: Option<u32>,
    /// The rows that a query sees.
    pub visible_rows: usize,
    /// Why no query reads it.
    pub left_out: Option<String>,
    /// Whether its rows are still only in a server's memory.
    pub is_consuming: bool,
    /// The start of the time range that it declares, in milliseconds since 1970.
    pub start_time: Option<i64>,
    /// The end of that range.
    pub end_time: Option<i64>,
    /// Its unpacked size, unless it is consuming or has yet to be downloaded.
    pub bytes: Option<u64>,
    /// Pinot's checksum of it.
    pub crc: Option<i64>,
    /// Its folder, archive or URL.
    pub location: String,
}

impl From<Found> for SegmentFacts {
    fn from(Found { name, location, segment, visible }: Found) -> Self {
        let segment = segment.as_deref();
        let (start_time, end_time) = segment.and_then(|segment| segment.time_range()).unzip();
        Self {
            segment: name,
            stored_rows: segment.map(|segment| segment.total_docs),
            visible_rows: *visible.as_ref().unwrap_or(&0),
            left_out: visible.err(),
            is_consuming: segment.is_some_and(|segment| segment.is_consuming()),
            start_time,
            end_time,
            bytes: segment.and_then(|segment| Some(segment.metadata()?.size_in_bytes())),
            crc: segment.and_then(|segment| segment.crc()),
            location,
        }
    }
}

impl PinotCatalog {
    /// Describes a table's segments and columns, even if queries on it are refused. It blocks, and opens every segment.
    pub fn inspect(&self, table: &str) -> Result<TableReport, PinotError> {
        report(self.discovery(), &TableName::parse(table))?.ok_or_else(|| no_table(table))
    }
}

fn report(discovery: &Discovery, name: &TableName) -> Result<Option<TableReport>, PinotError> {
    let Some(survey) = discovery.survey(name)? else { return Ok(None) };
    let snapshot = &survey.snapshot;
    let (columns, bytes) = columns::describe(snapshot)?;
    let ranges = || snapshot.segments.iter().filter(|part| part.rows > 0).filter_map(|part| part.segment.time_range());
    Ok(Some(TableReport {
        table: snapshot.name.clone(),
        rows: survey.refusal.is_none().then_some(snapshot.rows),
        refusal: survey.refusal.map(|refusal| refusal.to_string()),
        start_time: ranges().map(|(start, _)| start).min(),
        end_time: ranges().map(|(_, end)| end).max(),
        bytes,
        segments: survey.copies.into_iter().map(SegmentFacts::from).collect(),
        columns,
    }))
}
