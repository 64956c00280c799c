//! Snapshots made from another: the same segments, read in other ways.

use std::sync::{Arc, OnceLock};

use datafusion::arrow::datatypes::{Field, Schema};

use super::column::{Absent, UNKNOWN_DEFAULT};
use super::{Snapshot, TableColumn, TableSegment};
use crate::Nulls;

/// The name of the column that keeps a column's NULLs where that shows placeholders.
pub(crate) fn nullable_twin(column: &str) -> String {
    format!("{column} or NULL")
}

impl Snapshot {
    /// The same columns over some rows.
    pub(crate) fn with_segments(&self, segments: Vec<Arc<TableSegment>>) -> Self {
        Self {
            name: self.name.clone(),
            schema: Arc::clone(&self.schema),
            columns: self
                .columns
                .iter()
                .map(|column| TableColumn { summary: OnceLock::new(), ..column.clone() })
                .collect(),
            rows: segments.iter().map(|segment| segment.rows).sum(),
            segments,
            options: Arc::clone(&self.options),
            by_nulls: Default::default(),
        }
    }

    fn add_column(&mut self, column: TableColumn, field: Field) {
        self.columns.push(column);
        self.schema = Arc::new(Schema::new([&self.schema.fields()[..], &[Arc::new(field)]].concat()));
    }

    /// The table with its null rows showing `nulls`. With placeholders, each column that has nulls gets a
    /// [`nullable_twin`].
    pub(crate) fn showing(&self, nulls: Nulls) -> Arc<Self> {
        let derive = || {
            let mut table = self.with_segments(self.segments.clone());
            table.columns.iter_mut().for_each(|column| column.shows_nulls = column.is_nullable);
            for at in (0..self.columns.len()).filter(|_| nulls == Nulls::Defaults) {
                let twin = table.columns[at].clone();
                if twin.is_nullable && !table.summarize(&twin).has_no_nulls {
                    table.add_column(
                        twin,
                        self.schema.field(at).clone().with_name(nullable_twin(self.schema.field(at).name())),
                    );
                }
                let column = &mut table.columns[at];
                column.shows_nulls = false;
                if matches!(&column.absent, Absent::Value(value) if value.is_null()) {
                    column.absent = Absent::Unknown(UNKNOWN_DEFAULT.into());
                }
            }
            Arc::new(table)
        };
        Arc::clone(self.by_nulls[nulls as usize].get_or_init(derive))
    }
}

#[cfg(feature = "export")]
impl Snapshot {
    /// Adds a column that reads the same stored values as `column`, in the type of `field`. It gives its position.
    pub(crate) fn add_reading(&mut self, column: usize, field: Field) -> Result<usize, crate::PinotError> {
        let mut reading = self.columns[column].clone();
        if let Absent::Value(value) = &mut reading.absent {
            *value = value.cast_to(field.data_type())?;
        }
        self.add_column(reading, field);
        Ok(self.columns.len() - 1)
    }

    /// Everything but the segments that decides what a column shows.
    pub(crate) fn describe_column(&self, column: usize) -> String {
        let TableColumn { shows_nulls, absent, .. } = &self.columns[column];
        format!("{} {shows_nulls} {absent:?}", self.schema.field(column).data_type())
    }
}
