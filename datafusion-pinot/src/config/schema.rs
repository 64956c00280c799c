//! Pinot's `Schema` and `FieldSpec`.

use std::collections::{BTreeMap, BTreeSet};

use pinot_segment::PinotType;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::lenient;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct TableSchema {
    pub(crate) schema_name: String,
    #[serde(deserialize_with = "lenient::scalar")]
    pub(crate) enable_column_based_null_handling: bool,
    #[serde(deserialize_with = "lenient::or_default")]
    pub(crate) primary_key_columns: Vec<String>,
    #[serde(deserialize_with = "lenient::or_default")]
    dimension_field_specs: Vec<FieldSpec>,
    #[serde(deserialize_with = "lenient::or_default")]
    metric_field_specs: Vec<FieldSpec>,
    #[serde(deserialize_with = "lenient::or_default")]
    date_time_field_specs: Vec<FieldSpec>,
    #[serde(deserialize_with = "lenient::or_default")]
    complex_field_specs: Vec<FieldSpec>,
    time_field_spec: Option<TimeFieldSpec>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct FieldSpec {
    pub(crate) name: String,
    data_type: String,
    #[serde(default = "yes", deserialize_with = "lenient::scalar")]
    pub(crate) single_value_field: bool,
    #[serde(default, deserialize_with = "lenient::scalar")]
    pub(crate) not_null: bool,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    default_null_value: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) format: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) transform_function: Option<String>,
    #[serde(default, deserialize_with = "lenient::or_default", skip_serializing_if = "BTreeMap::is_empty")]
    child_field_specs: BTreeMap<String, FieldSpec>,
}

fn yes() -> bool {
    true
}

/// The time column as old schemas spell it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "Value", into = "Value")]
struct TimeFieldSpec(Result<FieldSpec, Value>);

impl From<Value> for TimeFieldSpec {
    fn from(spec: Value) -> Self {
        let granularity = ["outgoingGranularitySpec", "incomingGranularitySpec"]
            .iter()
            .map(|key| &spec[key])
            .find(|found| found.is_object());
        let field = granularity.map_or(spec.clone(), |time| {
            let (unit, format) = (time["timeType"].as_str().unwrap_or_default(), time["timeFormat"].as_str().unwrap_or("EPOCH"));
            let format = format!("{}:{unit}:{format}", time["timeUnitSize"].as_u64().unwrap_or(1));
            json!({"name": time["name"], "dataType": time["dataType"], "format": format, "defaultNullValue": spec["defaultNullValue"]})
        });
        Self(serde_json::from_value(field).map_err(|_| spec))
    }
}

impl From<TimeFieldSpec> for Value {
    fn from(spec: TimeFieldSpec) -> Self {
        spec.0.map_or_else(|invalid| invalid, |field| json!(field))
    }
}

impl TableSchema {
    /// Every stored field, and whether it is a metric. An open struct stores nothing under its own name.
    pub(crate) fn fields(&self) -> impl Iterator<Item = (&FieldSpec, bool)> {
        let time = self.time_field_spec.iter().flat_map(|spec| &spec.0);
        let others = self
            .dimension_field_specs
            .iter()
            .chain(&self.date_time_field_specs)
            .chain(&self.complex_field_specs)
            .chain(time);
        others
            .filter(|field| !field.is_open_struct())
            .map(|field| (field, false))
            .chain(self.metric_field_specs.iter().map(|field| (field, true)))
    }

    /// Whether `column` holds a key of one of the schema's open structs.
    pub(crate) fn has_struct_key(&self, column: &str) -> bool {
        column.split_once('$').is_some_and(|(parent, _)| {
            self.complex_field_specs.iter().any(|field| field.is_open_struct() && field.name == parent)
        })
    }

    pub(crate) fn field(&self, name: &str) -> Result<&FieldSpec, String> {
        self.fields()
            .map(|(field, _)| field)
            .find(|field| field.name == name)
            .ok_or_else(|| format!("its schema has no column {name:?}"))
    }

    pub(super) fn check(&self) -> Result<(), String> {
        if self.time_field_spec.as_ref().is_some_and(|spec| spec.0.is_err()) {
            return Err("the timeFieldSpec lacks its name or its dataType".into());
        }
        let mut names = BTreeSet::new();
        for (field, _) in self.fields() {
            field
                .pinot_type()
                .ok_or_else(|| format!("the column {:?} has the unknown dataType {:?}", field.name, field.data_type))?;
            names
                .insert(&field.name)
                .then_some(())
                .ok_or_else(|| format!("the column {:?} is listed twice", field.name))?;
        }
        if names.is_empty() { Err("the schema has no columns".into()) } else { Ok(()) }
    }
}

impl FieldSpec {
    fn is_open_struct(&self) -> bool {
        self.data_type == "OPEN_STRUCT"
    }

    pub(crate) fn pinot_type(&self) -> Option<PinotType> {
        PinotType::from_name(&self.data_type)
    }

    pub(crate) fn map_value_type(&self) -> PinotType {
        self.child_field_specs.get("value").and_then(Self::pinot_type).unwrap_or(PinotType::String)
    }

    /// What a row with no value holds, as the broker would write it.
    pub(crate) fn default_value(&self, is_metric: bool) -> Value {
        let value = match (self.pinot_type(), &self.default_null_value) {
            (Some(PinotType::Map), Value::String(text)) => serde_json::from_str(text).unwrap_or_else(|_| json!({})),
            (_, given) if !given.is_null() => given.clone(),
            (Some(PinotType::Map), _) => json!({}),
            (data_type, _) => json!(data_type.unwrap_or(PinotType::String).default_text(is_metric)),
        };
        if self.single_value_field { value } else { json!([value]) }
    }
}
