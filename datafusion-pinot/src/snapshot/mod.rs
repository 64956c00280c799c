//! A table at one moment: its schema, its segments, and the visible rows of each.
//!
//! Only discovery knows why a segment or a row is left out. Everything after it starts from a [`Snapshot`].

mod column;
mod derive;
mod json;
mod schema;
#[cfg(feature = "distributed")]
mod wire;

use std::ops::RangeInclusive;
use std::sync::{Arc, OnceLock};

pub(crate) use column::{ColumnSource, TableColumn};
use datafusion::arrow::datatypes::SchemaRef;
pub(crate) use derive::twin_name;
use pinot_segment::{DocSet, IndexKind};
#[cfg(feature = "distributed")]
pub(crate) use wire::TableMessage;

use crate::PinotError;
use crate::config::TableFacts;
use crate::discovery::Segment;
use crate::options::Options;

#[derive(Debug)]
pub(crate) struct Snapshot {
    pub(crate) name: String,
    pub(crate) schema: SchemaRef,
    /// One for each field of the schema.
    pub(crate) columns: Vec<TableColumn>,
    pub(crate) segments: Vec<Arc<TableSegment>>,
    pub(crate) rows: usize,
    pub(crate) options: Arc<Options>,
    /// What [`showing`](Self::showing) has made.
    by_nulls: [OnceLock<Arc<Self>>; 2],
}

#[derive(Debug)]
pub(crate) struct TableSegment {
    pub(crate) segment: Arc<Segment>,
    /// `None` if every row is visible.
    pub(crate) visible: Option<Arc<DocSet>>,
    /// The number of visible rows.
    pub(crate) rows: usize,
}

impl TableSegment {
    pub(crate) fn new(segment: Arc<Segment>, visible: Option<DocSet>) -> Self {
        let rows = visible.as_ref().map_or(segment.total_docs as usize, DocSet::len);
        Self { visible: visible.filter(|_| rows < segment.total_docs as usize).map(Arc::new), rows, segment }
    }
}

/// What the metadata of all segments says of one column.
#[derive(Debug, Clone)]
pub(crate) struct ColumnSummary {
    /// For a single integer or timestamp in each row.
    pub(crate) bounds: Option<RangeInclusive<i64>>,
    /// An estimate of the number of distinct values.
    pub(crate) distinct: Option<usize>,
    /// True only if that is certain.
    pub(crate) has_no_nulls: bool,
}

impl Snapshot {
    pub(crate) fn new(
        name: &str,
        segments: Vec<TableSegment>,
        facts: &TableFacts,
        options: &Arc<Options>,
    ) -> Result<Self, PinotError> {
        let (schema, columns) = schema::of(&segments, facts, options)?;
        let rows = segments.iter().map(|segment| segment.rows).sum();
        Ok(Self {
            name: name.to_owned(),
            schema,
            columns,
            rows,
            segments: segments.into_iter().map(Arc::new).collect(),
            options: Arc::clone(options),
            by_nulls: Default::default(),
        })
    }

    pub(crate) fn summary(&self, column: usize) -> &ColumnSummary {
        self.columns[column].summary.get_or_init(|| self.summarize(&self.columns[column]))
    }

    fn summarize(&self, column: &TableColumn) -> ColumnSummary {
        let mut summary = ColumnSummary { bounds: None, distinct: None, has_no_nulls: true };
        let (mut all_have_bounds, mut cardinalities, mut widths) = (column.is_single_value, Some((0, 0)), 0.0);
        let width = |bounds: &RangeInclusive<i64>| *bounds.end() as f64 - *bounds.start() as f64 + 1.0;
        for part in self.segments.iter().filter(|segment| segment.rows > 0) {
            let stored = column.stored_in(&part.segment);
            summary.has_no_nulls &=
                stored.is_some_and(|stored| !(column.shows_nulls && stored.has_index(IndexKind::NullVector)));
            match stored.and_then(|stored| stored.integer_bounds()) {
                Some(own) => {
                    widths += width(&own);
                    summary.bounds = Some(
                        summary
                            .bounds
                            .map_or(own.clone(), |all| *all.start().min(own.start())..=*all.end().max(own.end())),
                    );
                }
                None => all_have_bounds = false,
            }
            let cardinality = stored.map(|stored| stored.cardinality as usize).filter(|cardinality| *cardinality > 0);
            cardinalities = cardinalities.zip(cardinality).map(|((sum, max), own)| (sum + own, own.max(max)));
        }
        summary.bounds = summary.bounds.filter(|_| all_have_bounds);
        summary.distinct = cardinalities.filter(|(sum, _)| *sum > 0).map(|(sum, max)| {
            // Values that seldom repeat within a segment seldom repeat between segments, nor do those of separate ranges.
            let apart = summary.bounds.as_ref().map_or(0.0, |bounds| width(bounds) / widths);
            let new_share = (sum as f64 / self.rows as f64).max(apart).min(1.0);
            let estimate = max as f64 + (sum - max) as f64 * new_share;
            summary.bounds.as_ref().map_or(estimate, |bounds| estimate.min(width(bounds))) as usize
        });
        summary
    }
}
