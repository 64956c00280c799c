use std::sync::OnceLock;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::nullif;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use pinot_segment::{ColumnMetadata, DocSet, PinotType, SegmentMetadata};

use super::{ColumnSummary, json};
use crate::PinotError;
use crate::discovery::{ConsumingColumn, Segment};

/// A column of a table. Segments can differ in how they store it, and in whether they have it at all.
#[derive(Debug, Clone)]
pub(crate) struct TableColumn {
    pub(crate) name: String,
    pub(crate) data_type: PinotType,
    pub(crate) is_single_value: bool,
    /// Whether the table config has a JSON index on it that parsing cannot stand in for.
    pub(crate) needs_json_index: bool,
    /// Whether a server would use its null vector.
    pub(super) is_nullable: bool,
    /// Whether the rows of a null vector are NULL.
    pub(crate) shows_nulls: bool,
    /// Whether it is the table's time column.
    pub(crate) is_time: bool,
    /// Its date-time format as the schema spells it, or else each that its segments have.
    pub(crate) time_formats: Vec<String>,
    pub(super) absent: Absent,
    pub(super) summary: OnceLock<ColumnSummary>,
}

pub(super) const UNKNOWN_DEFAULT: &str = "only the table's schema has its default value: pass that with --config";

/// What a column holds in a segment that does not store it.
#[derive(Debug, Clone)]
pub(super) enum Absent {
    Value(ScalarValue),
    /// Nothing at hand gives the value, for this reason.
    Unknown(String),
    DocId,
    /// As text of this type.
    SegmentName(DataType),
}

/// Where a column's values come from in one segment.
pub(crate) enum ColumnSource<'a> {
    Stored(&'a ColumnMetadata),
    Constant(ScalarValue),
    DocId,
    /// A consuming segment's values.
    Array(ArrayRef),
}

fn type_name(data_type: PinotType, is_single_value: bool) -> String {
    format!("{}{data_type}", if is_single_value { "" } else { "multi-value " })
}

impl TableColumn {
    fn is_stored_as(&self, stored: &ColumnMetadata) -> bool {
        let as_stored = |data_type| if data_type == PinotType::Json { PinotType::String } else { data_type };
        as_stored(stored.data_type) == as_stored(self.data_type) && stored.is_single_value == self.is_single_value
    }

    /// The column's metadata in `segment`, if that is known and the column can be read from there.
    pub(crate) fn stored_in<'a>(&self, segment: &'a Segment) -> Option<&'a ColumnMetadata> {
        segment.metadata()?.column(&self.name).filter(|stored| stored.fault.is_none() && self.is_stored_as(stored))
    }

    fn consuming_values(&self, column: &ConsumingColumn, data_type: &DataType) -> json::Result<ArrayRef> {
        let values = json::to_array(&column.values.iter().map(AsRef::as_ref).collect::<Vec<_>>(), data_type)?;
        let mut nulls = DocSet::empty(0..values.len() as u32);
        column.null_docs.iter().filter(|_| self.shows_nulls).for_each(|&doc| nulls.insert(doc));
        Ok(nullif(&values, &nulls.into_bits().into())?)
    }

    /// `metadata` is that of the open segment, unless it is consuming.
    pub(crate) fn source<'a>(
        &self,
        segment: &Segment,
        metadata: Option<&'a SegmentMetadata>,
        data_type: &DataType,
    ) -> Result<ColumnSource<'a>, PinotError> {
        let error = |reason: String| PinotError::Column {
            segment: metadata.map_or_else(|| segment.location(), |metadata| metadata.path().display().to_string()),
            column: self.name.clone(),
            reason,
        };
        if let Some(consuming) = segment.consuming_column(&self.name) {
            return self
                .consuming_values(consuming, data_type)
                .map(ColumnSource::Array)
                .map_err(|cause| error(cause.to_string()));
        }
        match (metadata.and_then(|metadata| metadata.column(&self.name)), &self.absent) {
            // Opening a column with a fault reports it.
            (Some(stored), _) if stored.fault.is_some() || self.is_stored_as(stored) => {
                Ok(ColumnSource::Stored(stored))
            }
            (Some(stored), _) => Err(error(format!(
                "the segment stores it as {}, but the table has it as {}",
                type_name(stored.data_type, stored.is_single_value),
                type_name(self.data_type, self.is_single_value)
            ))),
            (None, Absent::Value(value)) => Ok(ColumnSource::Constant(value.clone())),
            (None, Absent::Unknown(reason)) => Err(error(format!("the segment lacks it, and {reason}"))),
            (None, Absent::DocId) => Ok(ColumnSource::DocId),
            (None, Absent::SegmentName(DataType::Utf8)) => {
                Ok(ColumnSource::Constant(ScalarValue::Utf8(Some(segment.name.clone()))))
            }
            (None, Absent::SegmentName(_)) => {
                Ok(ColumnSource::Constant(ScalarValue::Utf8View(Some(segment.name.clone()))))
            }
        }
    }
}
