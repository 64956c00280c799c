//! What only the cluster knows of a table: its schema, its configs and its live segments.
//!
//! A table's facts are only the keys that decide its rows, so the passwords in a table config are never shown or saved.

mod files;
mod json_index;
mod lenient;
mod schema;
mod table;

use std::collections::BTreeMap;

#[cfg(feature = "controller")]
pub(crate) use files::SnapshotFile;
pub(crate) use files::{Configs, WholeConfigs};
pub(crate) use schema::{FieldSpec, TableSchema};
use serde::{Deserialize, Serialize};
pub(crate) use table::{TableConfig, UpsertConfig};

use crate::discovery::Half;
use crate::functions::time::TimeFormat;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TableFacts {
    pub(crate) schema: Option<TableSchema>,
    pub(crate) configs: BTreeMap<Half, TableConfig>,
    /// The live segments of each half, if a controller has listed them.
    pub(crate) segments: Option<BTreeMap<Half, Vec<LiveSegment>>>,
    /// The time boundary that an operator has set, in milliseconds.
    pub(crate) fixed_time_boundary: Option<i64>,
}

/// A committed segment as the controller records it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LiveSegment {
    pub(crate) name: String,
    pub(crate) crc: Option<i64>,
    /// Present if a copy with this checksum of its data is as good as one with the same `crc`.
    pub(crate) data_crc: Option<i64>,
    pub(crate) total_docs: Option<u32>,
    /// The first and last time of its rows, in milliseconds.
    pub(crate) time_range: Option<(i64, i64)>,
    /// When it was pushed or created, which settles ties between upserts.
    pub(crate) arrival_millis: Option<i64>,
}

impl TableFacts {
    pub(crate) fn time_column(&self) -> Option<&str> {
        self.configs.values().find_map(|config| config.segments_config.time_column_name.as_deref())
    }

    /// The format of the time column, which only the schema has.
    pub(crate) fn time_format(&self) -> Result<(&FieldSpec, TimeFormat), String> {
        let name = self.time_column().ok_or("its table config has no timeColumnName")?;
        let field = self.schema.as_ref().ok_or("its schema is needed too: pass that with --config")?.field(name)?;
        Ok((
            field,
            TimeFormat::parse(
                field.format.as_deref().ok_or_else(|| format!("its schema gives no format for {name:?}"))?,
            )
            .map_err(|cause| cause.to_string())?,
        ))
    }

    /// Whether the server would use the column's null vector. Without configs, a vector speaks for itself.
    pub(crate) fn is_nullable(&self, field: Option<&FieldSpec>) -> bool {
        match &self.schema {
            Some(schema) if schema.enable_column_based_null_handling => field.is_none_or(|field| !field.not_null),
            _ => {
                self.configs.is_empty()
                    || self.configs.values().any(|config| config.table_index_config.null_handling_enabled)
            }
        }
    }

    /// Whether the column's JSON index has settings under which it finds other rows than parsing does.
    pub(crate) fn has_selective_json_index(&self, column: &str) -> bool {
        self.configs.values().any(|config| config.has_selective_json_index(column))
    }

    /// Whether a server computes the column from others, so that its default would be wrong.
    pub(crate) fn is_derived(&self, field: &FieldSpec) -> bool {
        let transforms = self.configs.values().flat_map(|config| &config.ingestion_config.transform_configs);
        field.transform_function.is_some()
            || transforms.into_iter().any(|transform| transform.column_name == field.name)
    }
}
