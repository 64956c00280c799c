//! Snapshots made from another, for an export.

use std::sync::{Arc, OnceLock};

use datafusion::arrow::datatypes::{Field, Schema};

use super::column::Absent;
use super::{Snapshot, TableColumn, TableSegment};
use crate::PinotError;

impl Snapshot {
    /// The same columns over other rows.
    pub(crate) fn with_segments(&self, segments: Vec<TableSegment>) -> Self {
        Self {
            name: self.name.clone(),
            schema: Arc::clone(&self.schema),
            columns: self
                .columns
                .iter()
                .map(|column| TableColumn { summary: OnceLock::new(), ..column.clone() })
                .collect(),
            rows: segments.iter().map(|segment| segment.rows).sum(),
            segments: segments.into_iter().map(Arc::new).collect(),
            options: Arc::clone(&self.options),
        }
    }

    /// Adds a column that reads the same stored values as `column`, in the type of `field`. It gives its position.
    pub(crate) fn add_reading(&mut self, column: usize, field: Field) -> Result<usize, PinotError> {
        let mut reading = self.columns[column].clone();
        if let Absent::Value(value) = &mut reading.absent {
            *value = value.cast_to(field.data_type())?;
        }
        self.columns.push(reading);
        self.schema = Arc::new(Schema::new([&self.schema.fields()[..], &[Arc::new(field)]].concat()));
        Ok(self.columns.len() - 1)
    }

    /// Everything but the segments that decides what a column shows.
    pub(crate) fn describe_column(&self, column: usize) -> String {
        let TableColumn { shows_nulls, absent, .. } = &self.columns[column];
        format!("{} {shows_nulls} {absent:?}", self.schema.field(column).data_type())
    }
}
