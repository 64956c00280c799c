//! A table's columns, as a message for another machine.

use std::sync::{Arc, OnceLock};

use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion_proto::protobuf;
use pinot_segment::PinotType;

use super::column::Absent;
use super::{Snapshot, TableColumn};

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct TableMessage {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, required, tag = "2")]
    schema: protobuf::Schema,
    #[prost(message, repeated, tag = "3")]
    columns: Vec<ColumnMessage>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct ColumnMessage {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    data_type: String,
    #[prost(bool, tag = "3")]
    is_single_value: bool,
    #[prost(bool, tag = "12")]
    needs_json_index: bool,
    #[prost(bool, tag = "4")]
    is_nullable: bool,
    #[prost(bool, tag = "5")]
    shows_nulls: bool,
    #[prost(bool, tag = "6")]
    is_time: bool,
    #[prost(oneof = "AbsentMessage", tags = "7, 8, 9, 10")]
    absent: Option<AbsentMessage>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
enum AbsentMessage {
    #[prost(message, tag = "7")]
    Value(protobuf::ScalarValue),
    #[prost(string, tag = "8")]
    Unknown(String),
    #[prost(message, tag = "9")]
    DocId(()),
    #[prost(message, tag = "10")]
    SegmentName(()),
}

impl ColumnMessage {
    fn of(column: &TableColumn) -> Result<Self> {
        Ok(Self {
            name: column.name.clone(),
            needs_json_index: column.needs_json_index,
            data_type: column.data_type.to_string(),
            is_single_value: column.is_single_value,
            is_nullable: column.is_nullable,
            shows_nulls: column.shows_nulls,
            is_time: column.is_time,
            absent: Some(match &column.absent {
                Absent::Value(value) => AbsentMessage::Value(value.try_into()?),
                Absent::Unknown(reason) => AbsentMessage::Unknown(reason.clone()),
                Absent::DocId => AbsentMessage::DocId(()),
                Absent::SegmentName(_) => AbsentMessage::SegmentName(()),
            }),
        })
    }

    fn read(self, field: &Field) -> Result<TableColumn> {
        let invalid = || internal_datafusion_err!("the plan's column {} is invalid", field.name());
        Ok(TableColumn {
            data_type: PinotType::from_name(&self.data_type).ok_or_else(invalid)?,
            name: self.name,
            needs_json_index: self.needs_json_index,
            is_single_value: self.is_single_value,
            is_nullable: self.is_nullable,
            shows_nulls: self.shows_nulls,
            is_time: self.is_time,
            // Only planning reads them.
            time_formats: Vec::new(),
            absent: match self.absent.ok_or_else(invalid)? {
                AbsentMessage::Value(value) => Absent::Value((&value).try_into()?),
                AbsentMessage::Unknown(reason) => Absent::Unknown(reason),
                AbsentMessage::DocId(()) => Absent::DocId,
                AbsentMessage::SegmentName(()) => Absent::SegmentName(field.data_type().clone()),
            },
            summary: OnceLock::new(),
        })
    }
}

impl TableMessage {
    pub(crate) fn of(table: &Snapshot) -> Result<Self> {
        let columns = table.columns.iter().map(ColumnMessage::of).collect::<Result<_>>()?;
        Ok(Self { name: table.name.clone(), schema: table.schema.as_ref().try_into()?, columns })
    }

    /// The table, with no segments.
    pub(crate) fn read(self) -> Result<Snapshot> {
        let schema = Arc::new(Schema::try_from(&self.schema)?);
        let columns = self.columns.into_iter().zip(schema.fields()).map(|(column, field)| column.read(field));
        Ok(Snapshot {
            name: self.name,
            columns: columns.collect::<Result<_>>()?,
            schema,
            segments: Vec::new(),
            rows: 0,
            options: Arc::default(),
            by_nulls: Default::default(),
        })
    }
}
