//! Snapshots made from another: the same segments, read in other ways.

use std::sync::{Arc, OnceLock};

use datafusion::arrow::datatypes::Schema;
use pinot_segment::IndexKind;

use super::column::{Absent, UNKNOWN_DEFAULT};
use super::{Snapshot, TableColumn, TableSegment};
use crate::Nulls;

/// The name of the column that shows `nulls` for the null rows of a column which shows them the other way.
pub(crate) fn twin_name(column: &str, nulls: Nulls) -> String {
    format!("{column} or {}", if nulls == Nulls::Null { "NULL" } else { "placeholder" })
}

impl TableColumn {
    fn showing(&self, nulls: Nulls) -> Self {
        let mut column =
            Self { shows_nulls: self.is_nullable && nulls == Nulls::Null, summary: OnceLock::new(), ..self.clone() };
        if nulls == Nulls::Defaults && matches!(&column.absent, Absent::Value(value) if value.is_null()) {
            column.absent = Absent::Unknown(UNKNOWN_DEFAULT.into());
        }
        column
    }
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

    /// False only if neither the table config nor any segment has a JSON index on the column.
    pub(crate) fn may_have_json_index(&self, column: usize) -> bool {
        let TableColumn { name, needs_json_index, .. } = &self.columns[column];
        *needs_json_index
            || self.segments.iter().any(|part| match part.segment.metadata() {
                Some(metadata) => metadata.column(name).is_some_and(|stored| stored.has_index(IndexKind::Json)),
                None => true,
            })
    }

    /// The table with its null rows showing `nulls`. Each column that has any gets a [twin](twin_name).
    pub(crate) fn showing(&self, nulls: Nulls) -> Arc<Self> {
        let derive = || {
            let mut table = self.with_segments(self.segments.clone());
            let other = if nulls == Nulls::Null { Nulls::Defaults } else { Nulls::Null };
            let mut fields = self.schema.fields().to_vec();
            for (at, (column, field)) in self.columns.iter().zip(self.schema.fields()).enumerate() {
                table.columns[at] = column.showing(nulls);
                if column.is_nullable && !self.summarize(&column.showing(Nulls::Null)).has_no_nulls {
                    table.columns.push(column.showing(other));
                    fields.push(Arc::new(field.as_ref().clone().with_name(twin_name(field.name(), other))));
                }
            }
            table.schema = Arc::new(Schema::new(fields));
            Arc::new(table)
        };
        Arc::clone(self.by_nulls[nulls as usize].get_or_init(derive))
    }
}

#[cfg(feature = "export")]
impl Snapshot {
    /// Adds a column that reads the same stored values as `column`, in the type of `field`. It gives its position.
    pub(crate) fn add_reading(
        &mut self,
        column: usize,
        field: datafusion::arrow::datatypes::Field,
    ) -> Result<usize, crate::PinotError> {
        let mut reading = self.columns[column].clone();
        if let Absent::Value(value) = &mut reading.absent {
            *value = value.cast_to(field.data_type())?;
        }
        self.columns.push(reading);
        self.schema = Arc::new(Schema::new([&self.schema.fields()[..], &[Arc::new(field)]].concat()));
        Ok(self.columns.len() - 1)
    }

    /// The digits that a sample of a BIG_DECIMAL column has.
    pub(crate) fn decimal_shape(&self, column: usize) -> pinot_segment::DecimalShape {
        super::schema::sample_shape(&self.columns[column].name, self.segments.iter().map(|part| &**part)).0
    }

    /// Everything but the segments that decides what a column shows.
    pub(crate) fn describe_column(&self, column: usize) -> String {
        let TableColumn { shows_nulls, absent, .. } = &self.columns[column];
        format!("{} {shows_nulls} {absent:?}", self.schema.field(column).data_type())
    }
}
