//! Cuts a run of rows into segments, which stay hidden until the caller publishes them.

use std::path::Path;

use pinot_segment::{BufferLimits, CheckedRows, SegmentSpec, StagedSegment, Staging};

use crate::PinotError;

pub(super) struct SegmentSink {
    spec: SegmentSpec,
    staging: Staging,
    limits: BufferLimits,
    /// What each segment's label starts with.
    prefix: String,
    buffer: Vec<CheckedRows>,
    rows: usize,
    bytes: usize,
    staged: Vec<StagedSegment>,
}

impl SegmentSink {
    pub(super) fn new(
        spec: SegmentSpec,
        folder: &Path,
        limits: BufferLimits,
        prefix: String,
    ) -> Result<Self, PinotError> {
        Ok(Self {
            spec,
            staging: Staging::new(folder)?,
            limits,
            prefix,
            buffer: Vec::new(),
            rows: 0,
            bytes: 0,
            staged: Vec::new(),
        })
    }

    pub(super) fn push(&mut self, mut rest: CheckedRows) -> Result<(), PinotError> {
        while !rest.is_empty() {
            let taken;
            (taken, rest) = rest.split_at(self.limits.rows.max(1) - self.rows);
            (self.rows, self.bytes) = (self.rows + taken.len(), self.bytes + taken.byte_size());
            self.buffer.push(taken);
            if self.rows >= self.limits.rows || self.bytes >= self.limits.bytes {
                self.cut()?;
            }
        }
        Ok(())
    }

    fn cut(&mut self) -> Result<(), PinotError> {
        if self.rows > 0 {
            let label = format!("{}{:04}", self.prefix, self.staged.len());
            self.staged.push(self.staging.write(&self.spec, &std::mem::take(&mut self.buffer), &label)?);
            (self.rows, self.bytes) = (0, 0);
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<Vec<StagedSegment>, PinotError> {
        self.cut().map(|()| self.staged)
    }
}
