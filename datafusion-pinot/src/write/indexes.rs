//! The many ways in which a table config asks for an encoding or an index.

use pinot_segment::{ColumnRole, ColumnSpec, Compression, PartitionSpec};
use serde_json::Value;

pub(super) const DEFAULT_FALSE_SHARE: f64 = 0.05;

/// The keys of `tableIndexConfig` for indexes that only a server builds.
const LEFT_TO_SERVERS: [(&str, &str); 6] = [
    ("starTreeIndexConfigs", "star-tree"),
    ("enableDefaultStarTree", "star-tree"),
    ("jsonIndexColumns", "JSON index"),
    ("jsonIndexConfigs", "JSON index"),
    ("multiColumnTextIndexConfig", "text index"),
    ("optimizeDictionary", "choice of dictionaries by size"),
];

/// Pinot takes text for a number or a boolean, and the other way round.
pub(super) fn text(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}

/// Whether it is true, or has something in it.
pub(super) fn is_set(value: &Value) -> bool {
    match value {
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
        other => text(other).is_some_and(|text| !text.is_empty() && !text.eq_ignore_ascii_case("false")),
    }
}

fn compression(name: &str) -> Option<Compression> {
    Some(match name.to_uppercase().as_str() {
        "PASS_THROUGH" => Compression::PassThrough,
        "SNAPPY" => Compression::Snappy,
        "ZSTANDARD" => Compression::Zstandard,
        "LZ4" => Compression::Lz4,
        "GZIP" => Compression::Gzip,
        _ => return None,
    })
}

/// Sets each column's encoding and indexes, and gives a notice for each that is not written.
pub(super) fn apply(config: &Value, columns: &mut [ColumnSpec]) -> Result<Vec<String>, String> {
    let table = &config["tableIndexConfig"];
    let mut skipped: Vec<String> = LEFT_TO_SERVERS
        .iter()
        .filter(|(key, _)| is_set(&table[key]))
        .map(|(_, index)| format!("the {index}"))
        .collect();
    for column in columns {
        let field =
            config["fieldConfigList"].as_array().into_iter().flatten().find(|field| field["name"] == column.name);
        let own = apply_to_column(table, field.unwrap_or(&Value::Null), column)?;
        let all = own.into_iter().chain(column.skipped_indexes().into_iter().map(str::to_owned));
        skipped.extend(all.map(|index| format!("the {index} of {:?}", column.name)));
    }
    skipped.dedup();
    Ok(skipped.into_iter().map(|index| format!("{index} is not written")).collect())
}

fn apply_to_column(table: &Value, field: &Value, column: &mut ColumnSpec) -> Result<Vec<String>, String> {
    let (name, indexes) = (column.name.as_str(), &field["indexes"]);
    let is_listed = |key: &str| {
        table[key].as_array().is_some_and(|names| names.iter().any(|listed| listed == name))
            || table[key].get(name).is_some()
    };
    let types = field["indexTypes"].as_array().into_iter().flatten().chain([&field["indexType"]]).filter_map(text);
    let objects =
        indexes.as_object().into_iter().flatten().filter(|(_, index)| index.is_object() && !is_set(&index["disabled"]));
    let mut wanted: Vec<String> =
        types.chain(objects.map(|(kind, _)| kind.clone())).map(|kind| kind.to_lowercase()).collect();
    wanted.extend(is_set(&field["timestampConfig"]).then(|| "timestamp".to_owned()));
    let has = |kind: &str| wanted.iter().any(|wanted| wanted == kind);

    column.inverted = is_listed("invertedIndexColumns") || has("inverted");
    column.range = is_listed("rangeIndexColumns") || has("range");
    let false_share = [&table["bloomFilterConfigs"][name], &indexes["bloom"]]
        .into_iter()
        .find_map(|bloom| text(&bloom["fpp"])?.parse().ok());
    column.bloom = (is_listed("bloomFilterColumns") || is_listed("bloomFilterConfigs") || has("bloom"))
        .then(|| false_share.filter(|share| *share > 0.0).unwrap_or(DEFAULT_FALSE_SHARE));

    let mut skipped = Vec::new();
    let is_raw = is_listed("noDictionaryColumns") || is_listed("noDictionaryConfig") || field["encodingType"] == "RAW";
    if is_raw || is_set(&indexes["dictionary"]["disabled"]) || column.raw.is_some() {
        let forward = &indexes["forward"];
        let codec = [
            &field["compressionCodec"],
            &forward["compressionCodec"],
            &forward["chunkCompressionType"],
            &table["noDictionaryConfig"][name],
        ];
        let codec = codec.into_iter().find_map(text).filter(|codec| codec != "RAW");
        let usual = if column.role == ColumnRole::Metric { Compression::PassThrough } else { Compression::Lz4 };
        column.raw = Some(codec.as_deref().and_then(compression).unwrap_or(usual));
        skipped.extend(codec.filter(|codec| compression(codec).is_none()).map(|codec| format!("{codec} encoding")));
    }
    column.partition = partition_of(table, name)?;
    wanted.retain(|kind| {
        !["inverted", "range", "bloom", "dictionary", "forward", "sorted", "nullvalue"].contains(&kind.as_str())
    });
    Ok(skipped.into_iter().chain(wanted.into_iter().map(|kind| format!("{kind} index"))).collect())
}

/// How a `tableIndexConfig` partitions the column `name`, if it does.
pub(super) fn partition_of(table: &Value, name: &str) -> Result<Option<PartitionSpec>, String> {
    let Some(partition) = table["segmentPartitionConfig"]["columnPartitionMap"].get(name) else {
        return Ok(None);
    };
    let count = text(&partition["numPartitions"]).and_then(|count| count.parse().ok());
    let (function, count) = text(&partition["functionName"])
        .zip(count)
        .ok_or_else(|| format!("the partitions of {name:?} lack a function or a number"))?;
    let settings = partition["functionConfig"].as_object().into_iter().flatten();
    let settings = settings.filter_map(|(key, value)| Some((key.clone(), text(value)?))).collect();
    Ok(Some(PartitionSpec { function, count, settings }))
}
