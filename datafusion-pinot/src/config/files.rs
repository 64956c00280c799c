//! The files that `--config` takes: schemas, table configs and snapshots.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{TableConfig, TableFacts, TableSchema};
use crate::PinotError;
use crate::discovery::{Half, TableName};

/// The version of the file that `snapshot` writes.
const SNAPSHOT_VERSION: u64 = 1;

/// The file that `snapshot` writes.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SnapshotFile {
    snapshot_version: u64,
    tables: BTreeMap<String, TableFacts>,
}

#[cfg(feature = "controller")]
impl SnapshotFile {
    pub(crate) fn new(tables: BTreeMap<String, TableFacts>) -> Self {
        Self { snapshot_version: SNAPSHOT_VERSION, tables }
    }
}

/// The facts in some `--config` files, by table.
#[derive(Debug, Default)]
pub(crate) struct Configs {
    pub(crate) tables: BTreeMap<TableName, TableFacts>,
    /// By the name of the schema, and of the table.
    whole: BTreeMap<TableName, WholeConfigs>,
}

/// A schema and an OFFLINE table config with every key, as a writer needs them. Either can be null.
#[derive(Clone, Default)]
pub(crate) struct WholeConfigs {
    pub(crate) schema: Value,
    pub(crate) config: Value,
}

impl WholeConfigs {
    /// Takes from `other` what is missing here.
    pub(crate) fn or(self, other: Self) -> Self {
        let either = |own: Value, other| if own.is_null() { other } else { own };
        Self { schema: either(self.schema, other.schema), config: either(self.config, other.config) }
    }
}

/// A table config can hold passwords.
impl std::fmt::Debug for WholeConfigs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("WholeConfigs")
    }
}

impl Configs {
    pub(crate) fn read(files: &[impl AsRef<Path>]) -> Result<Self, PinotError> {
        let (mut configs, mut schemas) = (Self::default(), BTreeMap::new());
        for file in files.iter().map(AsRef::as_ref) {
            let text = std::fs::read_to_string(file).map_err(PinotError::io(file))?;
            let json = serde_json::from_str(text.trim_start_matches('\u{FEFF}'))
                .map_err(|error| format!("not valid JSON: {error}"));
            json.and_then(|json| configs.add(json, &mut schemas))
                .map_err(|cause| PinotError::Invalid(format!("{}: {cause}", file.display())))?;
        }
        // A table config can name a schema other than the table's own name.
        for (name, facts) in configs.tables.iter_mut().filter(|(_, facts)| facts.schema.is_none()) {
            let named = facts
                .configs
                .values()
                .find_map(|config| config.segments_config.schema_name.as_deref())
                .map(TableName::parse);
            facts.schema = named.and_then(|named| schemas.get(&named)).or_else(|| schemas.get(name)).cloned();
        }
        for (name, schema) in schemas {
            if !configs.tables.values().any(|facts| facts.schema.as_ref() == Some(&schema)) {
                configs.tables.entry(name).or_default().schema = Some(schema);
            }
        }
        Ok(configs)
    }

    fn add(&mut self, mut json: Value, schemas: &mut BTreeMap<TableName, TableSchema>) -> Result<(), String> {
        if let Some(version) = json.get("snapshotVersion") {
            if version.as_u64() != Some(SNAPSHOT_VERSION) {
                return Err(format!(
                    "the snapshot has format version {version}, and this release reads version {SNAPSHOT_VERSION}"
                ));
            }
            let snapshot: SnapshotFile = parse(json, "a snapshot")?;
            return snapshot
                .tables
                .into_iter()
                .try_for_each(|(name, facts)| insert_once(&mut self.tables, TableName::parse(&name), facts, &name));
        }
        if json.get("schemaName").is_some() {
            let schema: TableSchema = parse(json.clone(), "a schema")?;
            schema.check()?;
            let name = TableName::parse(&schema.schema_name);
            self.whole.entry(name.clone()).or_default().schema = json;
            return insert_once(schemas, name.clone(), schema, &format!("the schema {name}"));
        }
        if json.get("tableType").is_some() {
            let config: TableConfig = parse(json.clone(), "a table config")?;
            let (name, half) = (TableName::parse(&config.table_name).with_half(None), config.half()?);
            if half == Half::Offline {
                self.whole.entry(name.clone()).or_default().config = json;
            }
            return insert_once(
                &mut self.tables.entry(name.clone()).or_default().configs,
                half,
                config,
                &name.with_half(Some(half)).to_string(),
            );
        }
        // The controller wraps configs in one of two ways.
        let parts: Vec<Value> = ["OFFLINE", "REALTIME", "offline", "realtime", "schema"]
            .iter()
            .filter_map(|key| json.get_mut(key).map(Value::take))
            .collect();
        if parts.iter().all(Value::is_null) {
            return Err("not a Pinot schema (no schemaName), a table config (no tableType) or a snapshot".into());
        }
        parts.into_iter().filter(|part| !part.is_null()).try_for_each(|part| self.add(part, schemas))
    }

    pub(crate) fn whole(&self, table: &str) -> WholeConfigs {
        let (name, find) = (TableName::parse(table).with_half(None), |name: &TableName| {
            self.whole.get(name).cloned().unwrap_or_default()
        });
        let schema_name = self
            .tables
            .get(&name)
            .and_then(|facts| facts.schema.as_ref())
            .map(|schema| TableName::parse(&schema.schema_name));
        WholeConfigs { schema: find(schema_name.as_ref().unwrap_or(&name)).schema, config: find(&name).config }
    }

    /// The facts of `table`, whose name may differ in case.
    pub(crate) fn of(&self, table: &TableName) -> Option<&TableFacts> {
        let name = table.with_half(None);
        self.tables.get(&name.resolve(self.tables.keys()).ok()??.with_half(None))
    }
}

fn parse<T: serde::de::DeserializeOwned>(json: Value, what: &str) -> Result<T, String> {
    serde_json::from_value(json).map_err(|error| format!("not {what}: {error}"))
}

fn insert_once<K: Ord, V: PartialEq>(map: &mut BTreeMap<K, V>, key: K, value: V, what: &str) -> Result<(), String> {
    if map.get(&key).is_some_and(|earlier| *earlier != value) {
        return Err(format!("an earlier file describes {what} differently"));
    }
    map.insert(key, value);
    Ok(())
}
