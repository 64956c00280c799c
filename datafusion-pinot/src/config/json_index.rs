//! The settings of a column's JSON index, which decide what `JSON_MATCH` finds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::lenient;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct JsonIndexConfig(BTreeMap<String, Value>);

/// An entry of `fieldConfigList`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct FieldConfig {
    pub(super) name: String,
    #[serde(deserialize_with = "lenient::or_default")]
    pub(super) indexes: FieldIndexes,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct FieldIndexes {
    pub(super) json: Option<JsonIndexConfig>,
}

const SELECTIVE_SETTINGS: [&str; 8] = [
    "maxLevels",
    "excludeArray",
    "disableCrossArrayUnnest",
    "includePaths",
    "excludePaths",
    "excludeFields",
    "indexPaths",
    "maxValueLength",
];

impl JsonIndexConfig {
    fn is_on(&self, setting: &str) -> bool {
        match self.0.get(setting) {
            Some(Value::Bool(is_on)) => *is_on,
            Some(Value::Number(number)) => number.as_i64().is_some_and(|number| number > 0),
            Some(Value::String(text)) => text.eq_ignore_ascii_case("true") || text.parse().is_ok_and(|n: i64| n > 0),
            Some(Value::Array(items)) => !items.is_empty(),
            _ => false,
        }
    }

    /// Whether the index leaves out something that the documents have.
    pub(super) fn is_selective(&self) -> bool {
        !self.is_on("disabled") && SELECTIVE_SETTINGS.iter().any(|setting| self.is_on(setting))
    }
}
