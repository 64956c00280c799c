//! What a table's segments hold, by its schema and its OFFLINE table config.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use pinot_segment::{ColumnRole, ColumnSpec, Overlong, PinotType, SegmentSpec};
use serde_json::{Value, json};

use super::indexes::{self, is_set, text};
use crate::PinotError;
use crate::config::{Configs, WholeConfigs};
use crate::discovery::{Half, TableName};
use crate::functions::time::TimeFormat;
use crate::paths::local_paths;

/// The keys of `ingestionConfig` that change rows.
const ROW_CHANGES: [&str; 5] =
    ["transformConfigs", "enrichmentConfigs", "complexTypeConfig", "filterConfig", "schemaConformingTransformerConfig"];

const DEFAULT_MAX_LENGTH: usize = 512;

/// How to write a table's segments, from Pinot's own schema and table config.
///
/// ```
/// # use datafusion_pinot::TableLayout;
/// # use datafusion_pinot::pinot_segment::{BufferLimits, BufferedWriter};
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))?;
/// let layout = TableLayout::read("t", &["testdata/dialect/schema.json", "testdata/dialect/table.json"])?;
/// let writer = BufferedWriter::new(layout.spec, folder.path().join("t_OFFLINE"), BufferLimits::default())?;
/// writer.write_structs(&[serde_json::json!({"id": 1, "tags": ["a", "b"]})])?;
/// assert_eq!(writer.close()?.len(), 1);
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub struct TableLayout {
    /// The columns and their indexes.
    pub spec: SegmentSpec,
    /// The indexes that the config asks for and that are not written. A server builds them when it loads a segment.
    pub notices: Vec<String>,
}

/// The name that a table's segments record, from one that may have a type suffix.
pub(super) fn bare_name(table: &str) -> Result<&str, PinotError> {
    let bare = table.strip_suffix("_OFFLINE").unwrap_or(table);
    match TableName::parse(bare).half {
        None => Ok(bare),
        Some(Half::Realtime) => Err(PinotError::refused(table, "only an OFFLINE table can be written")),
        Some(Half::Offline) => Err(PinotError::refused(table, "its name has two type suffixes")),
    }
}

/// Where an import keeps the schema and the table config that it inferred: beside the table's folder.
pub(super) fn saved_files(server: &Path, table: &str) -> [PathBuf; 2] {
    ["schema", "table"].map(|kind| server.join(format!("{table}.{kind}.json")))
}

pub(super) fn read_saved(server: &Path, table: &str) -> Result<WholeConfigs, PinotError> {
    let files: Vec<_> = saved_files(server, table).into_iter().filter(|file| file.exists()).collect();
    Ok(Configs::read(&files)?.whole(table))
}

fn column_of(field: &Value, role: ColumnRole, schema: &Value, config: &Value) -> Result<ColumnSpec, String> {
    let name = text(&field["name"]).ok_or("a field has no name")?;
    let type_of = |field: &Value| text(&field["dataType"]).and_then(|name| PinotType::from_name(&name));
    let mut column =
        ColumnSpec::new(&name, type_of(field).ok_or_else(|| format!("the type of {name:?} cannot be written"))?);
    if is_set(&field["transformFunction"]) || name.ends_with("__KEYS") || name.ends_with("__VALUES") {
        return Err(format!("Pinot would compute the column {name:?} with a transform, which is not applied here"));
    }
    column.is_single_value = text(&field["singleValueField"]).is_none_or(|value| value == "true");
    column.map_value_type = type_of(&field["childFieldSpecs"]["value"]).unwrap_or(PinotType::String);
    column.default = text(&field["defaultNullValue"])
        .unwrap_or_else(|| column.data_type.default_text(role == ColumnRole::Metric).into());
    column.is_nullable = match is_set(&schema["enableColumnBasedNullHandling"]) {
        true => !is_set(&field["notNull"]),
        false => config.is_null() || is_set(&config["tableIndexConfig"]["nullHandlingEnabled"]),
    };
    let max_length = text(&field["maxLength"]).map_or(Ok(DEFAULT_MAX_LENGTH), |length| length.parse());
    let max_length = max_length.map_err(|_| format!("the maxLength of {name:?} is not a number"))?;
    (column.max_length, column.overlong) = match text(&field["maxLengthExceedStrategy"]).as_deref() {
        Some("TRIM_LENGTH") => (max_length, Overlong::Trim),
        Some("SUBSTITUTE_DEFAULT_VALUE") => (max_length, Overlong::Substitute),
        Some("NO_ACTION") => (column.max_length, Overlong::Refuse),
        None if column.data_type != PinotType::String => (column.max_length, Overlong::Refuse),
        _ => (max_length, Overlong::Refuse),
    };
    column.role = role;
    Ok(column)
}

fn columns_of(schema: &Value, config: &Value) -> Result<Vec<ColumnSpec>, String> {
    let listed = |key: &str| schema[key].as_array().into_iter().flatten();
    let date_time = |field: &Value| ColumnRole::DateTime {
        format: text(&field["format"])
            .filter(|_| field["dataType"] != "TIMESTAMP")
            .unwrap_or("1:MILLISECONDS:TIMESTAMP".into()),
        granularity: text(&field["granularity"]).unwrap_or("1:MILLISECONDS".into()),
    };
    let (incoming, outgoing) =
        (&schema["timeFieldSpec"]["incomingGranularitySpec"], &schema["timeFieldSpec"]["outgoingGranularitySpec"]);
    if !outgoing.is_null() && outgoing != incoming {
        return Err("Pinot would convert the timeFieldSpec's incoming times, which is not done here".into());
    }
    let legacy = incoming.is_object().then(|| {
        let step = format!(
            "{}:{}",
            text(&incoming["timeUnitSize"]).unwrap_or("1".into()),
            text(&incoming["timeType"]).unwrap_or_default()
        );
        let format = format!("{step}:{}", text(&incoming["timeFormat"]).unwrap_or("EPOCH".into()));
        (incoming, ColumnRole::DateTime { format, granularity: step })
    });
    let fields =
        (listed("dimensionFieldSpecs").chain(listed("complexFieldSpecs")).map(|field| (field, ColumnRole::Dimension)))
            .chain(listed("metricFieldSpecs").map(|field| (field, ColumnRole::Metric)))
            .chain(listed("dateTimeFieldSpecs").map(|field| (field, date_time(field))))
            .chain(legacy);
    fields
        .filter(|(field, _)| !is_set(&field["virtualColumnProvider"]))
        .map(|(field, role)| column_of(field, role, schema, config))
        .collect()
}

pub(super) fn with_time_column(spec: SegmentSpec, name: Option<&str>) -> Result<SegmentSpec, PinotError> {
    let Some(name) = name else { return Ok(spec) };
    let invalid = |cause: String| PinotError::refused(spec.table(), format!("its time column {name:?} {cause}"));
    let format = match spec.columns().iter().find(|column| column.name == name).map(|column| &column.role) {
        Some(ColumnRole::DateTime { format, .. }) => {
            TimeFormat::parse(format).map_err(|cause| invalid(format!("has {cause}")))?
        }
        _ => return Err(invalid("is not among its schema's dateTimeFieldSpecs".into())),
    };
    Ok(spec.with_time_column(name, Arc::new(move |value| format.instant(value).map_err(|cause| cause.to_string())))?)
}

impl TableLayout {
    /// Reads the schema of `table` and, if it is there, its OFFLINE table config from `files`.
    ///
    /// Anything in them that would change rows, such as an ingestion transform, is an error.
    pub fn read(table: &str, files: &[impl AsRef<Path>]) -> Result<Self, PinotError> {
        let table = bare_name(table)?;
        Self::new(table, &Configs::read(&local_paths(files, "--config")?)?.whole(table))
    }

    pub(super) fn new(table: &str, configs: &WholeConfigs) -> Result<Self, PinotError> {
        let (WholeConfigs { schema, config }, refuse) = (configs, |reason: String| PinotError::refused(table, reason));
        if schema.is_null() {
            return Err(refuse("writing it needs its schema: pass that with --config".into()));
        }
        let changes_rows = |key: &&str| match &config["ingestionConfig"][key] {
            filter if *key == "filterConfig" => is_set(&filter["filterFunction"]),
            other => other.is_object() || is_set(other),
        };
        if let Some(key) = ROW_CHANGES.into_iter().find(changes_rows) {
            return Err(refuse(format!(
                "its ingestionConfig has {key}, which would change rows and is not applied here. Do that in SQL, and take it out of the config"
            )));
        }
        let mut columns = columns_of(schema, config).map_err(refuse)?;
        let notices = indexes::apply(config, &mut columns).map_err(refuse)?;
        let spec = SegmentSpec::new(table, columns)?;
        Ok(Self { spec: with_time_column(spec, config["segmentsConfig"]["timeColumnName"].as_str())?, notices })
    }
}

/// A schema for columns that were inferred.
#[cfg_attr(not(feature = "import"), allow(dead_code))]
pub(super) fn inferred_schema(table: &str, columns: &[ColumnSpec], time_column: Option<&str>) -> Value {
    let mut schema = json!({"schemaName": table, "dimensionFieldSpecs": [], "dateTimeFieldSpecs": []});
    for column in columns {
        let mut field = json!({"name": column.name, "dataType": column.data_type.to_string()});
        if !column.is_single_value {
            field["singleValueField"] = false.into();
        }
        if column.data_type == PinotType::String {
            field["maxLength"] = column.max_length.into();
        }
        let is_time = column.is_single_value && column.data_type == PinotType::Timestamp;
        let list = if is_time || column.data_type == PinotType::Long && time_column == Some(&column.name) {
            field["format"] = if is_time { "1:MILLISECONDS:TIMESTAMP" } else { "1:MILLISECONDS:EPOCH" }.into();
            field["granularity"] = "1:MILLISECONDS".into();
            "dateTimeFieldSpecs"
        } else {
            "dimensionFieldSpecs"
        };
        schema[list].as_array_mut().into_iter().for_each(|fields| fields.push(field.take()));
    }
    schema
}

/// A table config that keeps nulls, and has no indexes.
#[cfg_attr(not(feature = "import"), allow(dead_code))]
pub(super) fn plain_config(table: &str) -> Value {
    json!({
        "tableName": table,
        "tableType": "OFFLINE",
        "segmentsConfig": {"replication": "1", "schemaName": table},
        "tenants": {},
        "tableIndexConfig": {"loadMode": "MMAP", "nullHandlingEnabled": true},
        "metadata": {},
    })
}
