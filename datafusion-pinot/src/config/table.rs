//! The parts of Pinot's `TableConfig` that decide which rows are live.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::json_index::{FieldConfig, JsonIndexConfig};
use super::lenient;
use crate::discovery::Half;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TableConfig {
    pub(crate) table_name: String,
    table_type: String,
    #[serde(default, deserialize_with = "lenient::or_default")]
    pub(crate) segments_config: SegmentsConfig,
    #[serde(default, deserialize_with = "lenient::or_default")]
    pub(crate) table_index_config: IndexConfig,
    #[serde(default, deserialize_with = "lenient::or_default")]
    pub(crate) ingestion_config: IngestionConfig,
    upsert_config: Option<UpsertConfig>,
    #[serde(default, deserialize_with = "lenient::or_default", skip_serializing_if = "Vec::is_empty")]
    field_config_list: Vec<FieldConfig>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SegmentsConfig {
    pub(crate) schema_name: Option<String>,
    pub(crate) time_column_name: Option<String>,
    segment_push_frequency: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct IndexConfig {
    #[serde(deserialize_with = "lenient::scalar")]
    pub(crate) null_handling_enabled: bool,
    #[serde(deserialize_with = "lenient::or_default", skip_serializing_if = "BTreeMap::is_empty")]
    json_index_configs: BTreeMap<String, Option<JsonIndexConfig>>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct IngestionConfig {
    #[serde(deserialize_with = "lenient::or_default")]
    pub(crate) transform_configs: Vec<TransformConfig>,
    #[serde(deserialize_with = "lenient::or_default")]
    batch_ingestion_config: BatchIngestionConfig,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TransformConfig {
    pub(crate) column_name: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct BatchIngestionConfig {
    segment_ingestion_frequency: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct UpsertConfig {
    mode: Option<String>,
    comparison_column: Option<String>,
    #[serde(deserialize_with = "lenient::or_default")]
    comparison_columns: Vec<String>,
    pub(crate) delete_record_column: Option<String>,
    #[serde(rename = "metadataTTL", deserialize_with = "lenient::scalar")]
    metadata_ttl: f64,
    #[serde(rename = "deletedKeysTTL", deserialize_with = "lenient::scalar")]
    deleted_keys_ttl: f64,
    metadata_manager_class: Option<String>,
}

impl TableConfig {
    pub(crate) fn half(&self) -> Result<Half, String> {
        let half = [Half::Offline, Half::Realtime]
            .into_iter()
            .find(|half| half.to_string().eq_ignore_ascii_case(self.table_type.trim()));
        half.ok_or_else(|| format!("the tableType {:?} is neither OFFLINE nor REALTIME", self.table_type))
    }

    pub(super) fn has_selective_json_index(&self, column: &str) -> bool {
        let fields = self.field_config_list.iter().filter(|field| field.name == column);
        let configs =
            fields.map(|field| &field.indexes.json).chain(self.table_index_config.json_index_configs.get(column));
        configs.flatten().any(JsonIndexConfig::is_selective)
    }

    /// A config with no mode means full upserts.
    pub(crate) fn upserts(&self) -> Option<&UpsertConfig> {
        self.upsert_config
            .as_ref()
            .filter(|upserts| !upserts.mode.as_deref().is_some_and(|mode| mode.trim().eq_ignore_ascii_case("NONE")))
    }

    pub(crate) fn is_pushed_hourly(&self) -> bool {
        let frequency = self.ingestion_config.batch_ingestion_config.segment_ingestion_frequency.as_ref();
        frequency
            .or(self.segments_config.segment_push_frequency.as_ref())
            .is_some_and(|frequency| frequency.eq_ignore_ascii_case("HOURLY"))
    }
}

impl UpsertConfig {
    /// The columns whose greatest values win.
    pub(crate) fn comparison_columns<'a>(&'a self, config: &'a TableConfig) -> Vec<&'a str> {
        match self.comparison_columns.as_slice() {
            [] => self
                .comparison_column
                .as_deref()
                .or(config.segments_config.time_column_name.as_deref())
                .into_iter()
                .collect(),
            listed => listed.iter().map(String::as_str).collect(),
        }
    }

    /// The setting, if any, that makes the visible rows depend on the order in which they once arrived.
    pub(crate) fn depends_on_history(&self) -> Option<&'static str> {
        let is_custom = self
            .metadata_manager_class
            .as_ref()
            .is_some_and(|class| !class.is_empty() && !class.ends_with(".ConcurrentMapTableUpsertMetadataManager"));
        let settings = [
            (self.metadata_ttl > 0.0, "metadataTTL"),
            (self.deleted_keys_ttl > 0.0, "deletedKeysTTL"),
            (is_custom, "metadataManagerClass"),
        ];
        settings.into_iter().find_map(|(is_set, name)| is_set.then_some(name))
    }
}
