//! Cuts a run of rows into segments, which stay hidden until the caller publishes them.

use std::collections::BTreeMap;

use pinot_segment::{BufferLimits, CheckedRows, SegmentSpec, StagedSegment, Staging};

use super::periods::Periods;
use crate::PinotError;

/// The rows of a segment that is yet to be written.
#[derive(Default)]
struct Buffer {
    parts: Vec<CheckedRows>,
    rows: usize,
    bytes: usize,
}

pub(super) struct SegmentSink {
    spec: SegmentSpec,
    staging: Staging,
    limits: BufferLimits,
    /// What each segment's label starts with.
    prefix: String,
    /// Rows of different periods never share a segment.
    periods: Option<Periods>,
    /// By the end of their period. The limit on bytes holds for all of them together.
    buffers: BTreeMap<i64, Buffer>,
    bytes: usize,
    staged: Vec<StagedSegment>,
}

impl SegmentSink {
    pub(super) fn new(spec: SegmentSpec, staging: Staging, limits: BufferLimits, prefix: String) -> Self {
        Self { spec, staging, limits, prefix, periods: None, buffers: BTreeMap::new(), bytes: 0, staged: Vec::new() }
    }

    pub(super) fn with_periods(self, periods: Option<Periods>) -> Self {
        Self { periods, ..self }
    }

    pub(super) fn push(&mut self, rows: CheckedRows) -> Result<(), PinotError> {
        let Some(periods) = &self.periods else { return self.push_to(0, rows) };
        for (period, rows) in self.spec.split_by_time(rows, |time| periods.end_of(time))? {
            self.push_to(period, rows)?;
        }
        Ok(())
    }

    fn push_to(&mut self, period: i64, mut rest: CheckedRows) -> Result<(), PinotError> {
        while !rest.is_empty() {
            let buffer = self.buffers.entry(period).or_default();
            let taken;
            (taken, rest) = rest.split_at(self.limits.rows.max(1) - buffer.rows);
            let bytes = taken.byte_size();
            self.bytes += bytes;
            buffer.bytes += bytes;
            buffer.rows += taken.len();
            buffer.parts.push(taken);
            if buffer.rows >= self.limits.rows {
                self.cut(period)?;
            }
            if self.bytes >= self.limits.bytes
                && let Some((&largest, _)) = self.buffers.iter().max_by_key(|(_, buffer)| buffer.bytes)
            {
                self.cut(largest)?;
            }
        }
        Ok(())
    }

    fn cut(&mut self, period: i64) -> Result<(), PinotError> {
        if let Some(buffer) = self.buffers.remove(&period) {
            let label = format!("{}{:04}", self.prefix, self.staged.len());
            self.staged.push(self.staging.write(&self.spec, &buffer.parts, &label)?);
            self.bytes -= buffer.bytes;
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<Vec<StagedSegment>, PinotError> {
        while let Some(&period) = self.buffers.keys().next() {
            self.cut(period)?;
        }
        Ok(self.staged)
    }
}
