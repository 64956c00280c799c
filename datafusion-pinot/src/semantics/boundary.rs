//! The time boundary of a hybrid table, whose halves overlap on purpose: Pinot's `TimeBoundaryManager`.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{BinaryExpr, col, lit};
use pinot_segment::DocSet;

use crate::block::SegmentColumns;
use crate::config::TableFacts;
use crate::discovery::{Half, Segment};
use crate::filter::{Predicate, Selection, Verdict};
use crate::metrics::ScanMetrics;
use crate::snapshot::Snapshot;
use crate::{PinotError, threads};

const HOUR_MILLIS: i64 = 3_600_000;

/// The boundary in milliseconds, given the last time of each OFFLINE segment that has rows.
pub(crate) fn time_boundary(ends: impl Iterator<Item = i64>, facts: &TableFacts) -> Option<i64> {
    let is_hourly = facts.configs.get(&Half::Offline).is_some_and(|config| config.is_pushed_hourly());
    let is_days = facts.time_format().is_ok_and(|(_, format)| format.is_days());
    // The latest push may hold only part of its day or hour.
    let margin = if is_hourly && !is_days { HOUR_MILLIS } else { 24 * HOUR_MILLIS };
    let last = ends.filter(|end| *end > 0).max();
    facts.fixed_time_boundary.or(last.map(|last| last - margin))
}

/// The same for a table whose OFFLINE half has these segments.
pub(crate) fn boundary_of(offline: &[Arc<Segment>], facts: &TableFacts) -> Option<i64> {
    let filled = offline.iter().filter(|segment| segment.total_docs > 0);
    time_boundary(filled.filter_map(|segment| Some(segment.time_range()?.1)), facts)
}

pub(super) struct Boundary {
    column: String,
    /// The last time that the offline half serves, as the column spells it. With `None` it serves nothing.
    value: Option<String>,
}

impl Boundary {
    pub(super) fn new(offline: &[Arc<Segment>], facts: &TableFacts) -> Result<Self, String> {
        let (field, format) = facts.time_format()?;
        let millis = boundary_of(offline, facts);
        let value = millis.map(|millis| format.format(millis)).transpose().map_err(|cause| cause.to_string())?;
        Ok(Self { column: field.name.clone(), value })
    }

    /// Narrows the visible `rows` of each segment of one half, and drops the segments that lie wholly beyond.
    pub(super) fn apply(
        &self,
        half: Half,
        table: &Arc<Snapshot>,
        rows: &mut [Option<DocSet>],
        is_kept: &mut [bool],
    ) -> Result<(), PinotError> {
        let Some(value) = &self.value else {
            is_kept.fill(half == Half::Realtime);
            return Ok(());
        };
        let predicate = Predicate::new([&self.condition(half, value, table)?], table);
        let inside = threads::try_map(&table.segments, threads::cores(), |segment| {
            let verdict = if segment.rows == 0 { Verdict::None } else { predicate.judge(table, segment) };
            if !matches!(verdict, Verdict::Some(_)) {
                return Ok((verdict, None));
            }
            let mut columns = SegmentColumns::open_blocking(table, segment)?;
            let mut selection = Selection::new(&predicate, &mut columns, &ScanMetrics::default())?;
            let (mut inside, mut todo) = (DocSet::empty(0..columns.total_docs()), 0..columns.total_docs());
            while let Some(docs) = selection.next_docs(&mut todo, &mut columns)? {
                inside.unite(&docs);
            }
            Ok((verdict, Some(inside)))
        })?;
        for (((verdict, inside), rows), is_kept) in inside.into_iter().zip(rows).zip(is_kept) {
            *is_kept = verdict != Verdict::None;
            if let Some(inside) = inside {
                rows.get_or_insert_with(|| DocSet::full(inside.window())).intersect(&inside);
            }
        }
        Ok(())
    }

    fn condition(&self, half: Half, value: &str, table: &Snapshot) -> Result<PhysicalExprRef> {
        let data_type = table.schema.field_with_name(&self.column)?.data_type();
        let value = match data_type {
            DataType::Timestamp(..) => ScalarValue::from(value).cast_to(&DataType::Int64)?,
            _ => ScalarValue::from(value),
        };
        let operator = if half == Half::Offline { Operator::LtEq } else { Operator::Gt };
        Ok(Arc::new(BinaryExpr::new(col(&self.column, &table.schema)?, operator, lit(value.cast_to(data_type)?))))
    }
}
