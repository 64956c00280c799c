use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Float32Type, Float64Type};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::{Result, ScalarValue};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_pinot::{PinotCatalog, PinotCatalogBuilder, PinotSession};
use serde_json::{Value, json};
use tempfile::TempDir;

pub fn testdata() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join("testdata")
}

pub fn unpack(archive: &Path) -> TempDir {
    let folder = TempDir::new().unwrap();
    tar::Archive::new(flate2::read::GzDecoder::new(File::open(archive).unwrap())).unpack(folder.path()).unwrap();
    folder
}

/// One of the cases in `testdata/cases`, unpacked.
pub fn case(name: &str) -> TempDir {
    unpack(&testdata().join(format!("cases/{name}.tar.gz")))
}

/// One of the states in `testdata/cluster`, unpacked.
pub fn state(name: &str) -> TempDir {
    unpack(&testdata().join(format!("cluster/{name}.tar.gz")))
}

pub fn read_json(file: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&fs::read(file).unwrap()).unwrap()
}

pub fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let target = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy_folder(&entry.path(), &target)
        } else {
            fs::write(target, fs::read(entry.path()).unwrap()).unwrap()
        }
    }
}

/// A builder for `location` inside a temporary `folder`, which also takes the archive cache.
pub fn builder(folder: &TempDir, location: &str) -> PinotCatalogBuilder {
    PinotCatalog::builder().filesystem(folder.path().join(location)).with_cache_dir(folder.path().join(".cache"))
}

pub fn config() -> SessionConfig {
    SessionConfig::new()
        .with_default_catalog_and_schema("pinot", "default")
        .with_target_partitions(3)
        .with_information_schema(true)
}

pub fn session_in(context: SessionContext, catalog: PinotCatalogBuilder, with_rules: bool) -> PinotSession {
    context.register_catalog("pinot", Arc::new(catalog.build().unwrap()));
    if with_rules { datafusion_pinot::install(&context) } else { PinotSession::new(context) }
}

pub fn session(catalog: PinotCatalogBuilder, with_rules: bool) -> PinotSession {
    session_in(SessionContext::new_with_config(config()), catalog, with_rules)
}

pub async fn batches(session: &PinotSession, sql: &str) -> Result<Vec<RecordBatch>> {
    let statement = session.parse(sql)?.only_statement()?;
    datafusion::physical_plan::common::collect(session.execute(statement).await?).await
}

pub async fn rows(session: &PinotSession, sql: &str) -> Result<Vec<Value>> {
    Ok(batches(session, sql).await?.iter().flat_map(batch_rows).collect())
}

pub fn batch_rows(batch: &RecordBatch) -> Vec<Value> {
    (0..batch.num_rows()).map(|row| batch.columns().iter().map(|column| cell(column, row)).collect()).collect()
}

/// The first cell of the result.
pub async fn value(session: &PinotSession, sql: &str) -> Value {
    rows(session, sql).await.unwrap()[0][0].clone()
}

pub async fn error(session: &PinotSession, sql: &str) -> String {
    rows(session, sql).await.unwrap_err().to_string()
}

pub async fn explain_analyze(session: &PinotSession, sql: &str) -> String {
    rows(session, &format!("EXPLAIN ANALYZE {sql}")).await.unwrap()[0][1].as_str().unwrap().to_owned()
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "expected all of {parts:?} in: {text}");
}

/// A value as `pinot-judge dump` writes it. A FLOAT is tagged, since it must be compared as one.
pub fn cell(array: &dyn Array, row: usize) -> Value {
    let float = |value: f64| match value {
        f64::INFINITY => json!("Infinity"),
        f64::NEG_INFINITY => json!("-Infinity"),
        _ if value.is_nan() => json!("NaN"),
        _ => json!(value),
    };
    let all = |array: &dyn Array| (0..array.len()).map(|row| cell(array, row)).collect::<Vec<_>>();
    match array.data_type() {
        _ if array.is_null(row) => Value::Null,
        DataType::Null => Value::Null,
        DataType::Float32 => json!({"$float": float(array.as_primitive::<Float32Type>().value(row).into())}),
        DataType::Float64 => float(array.as_primitive::<Float64Type>().value(row)),
        DataType::Decimal128(..) | DataType::Decimal256(..) => {
            json!({"$decimal": array_value_to_string(array, row).unwrap()})
        }
        DataType::List(_) => all(&array.as_list::<i32>().value(row)).into(),
        DataType::Map(..) => {
            let entries = array.as_map().value(row);
            all(entries.column(0))
                .iter()
                .map(|key| key.as_str().unwrap().to_owned())
                .zip(all(entries.column(1)))
                .collect()
        }
        other if other.is_string() || other.is_binary() => array_value_to_string(array, row).unwrap().into(),
        _ => {
            let ScalarValue::Int64(number) =
                ScalarValue::try_from_array(array, row).unwrap().cast_to(&DataType::Int64).unwrap()
            else {
                unreachable!()
            };
            json!(number)
        }
    }
}

/// How floats are compared: bit for bit for stored values, and closely for sums, whose order varies.
#[derive(Clone, Copy, PartialEq)]
pub enum Floats {
    Exact,
    Close,
}

pub fn same(ours: &Value, expected: &Value, floats: Floats) -> bool {
    let digits = |text: &str| {
        if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').to_owned() } else { text.to_owned() }
    };
    match (ours, expected) {
        (Value::Object(tagged), _) if tagged.contains_key("$float") => {
            let expected = expected.get("$float").unwrap_or(expected);
            same(
                &tagged["$float"],
                &expected.as_f64().map_or(expected.clone(), |number| json!(f64::from(number as f32))),
                floats,
            )
        }
        (Value::Object(tagged), _) if tagged.contains_key("$decimal") => {
            match expected.get("$decimal").unwrap_or(expected) {
                Value::String(text) => digits(tagged["$decimal"].as_str().unwrap()) == digits(text),
                number => tagged["$decimal"].as_str().unwrap().parse().ok() == number.as_f64(),
            }
        }
        (Value::Object(ours), Value::Object(expected)) => {
            ours.len() == expected.len()
                && ours
                    .iter()
                    .all(|(key, value)| expected.get(key).is_some_and(|expected| same(value, expected, floats)))
        }
        (Value::Array(ours), Value::Array(expected)) => same_rows(ours, expected, floats),
        (Value::Number(ours), Value::Number(expected)) if ours.is_f64() || expected.is_f64() => {
            let (ours, expected) = (ours.as_f64().unwrap(), expected.as_f64().unwrap());
            ours.to_bits() == expected.to_bits()
                || (floats == Floats::Close && (ours - expected).abs() <= 1e-9 * expected.abs().max(1e-3))
        }
        (Value::Number(_), Value::Bool(expected)) => *ours == json!(i64::from(*expected)),
        _ => ours == expected,
    }
}

pub fn same_rows(ours: &[Value], expected: &[Value], floats: Floats) -> bool {
    ours.len() == expected.len() && ours.iter().zip(expected).all(|(ours, expected)| same(ours, expected, floats))
}

pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Waits for what another thread is to bring about.
pub async fn until(holds: impl AsyncFn() -> bool) {
    let started = std::time::Instant::now();
    while !holds().await {
        assert!(started.elapsed().as_secs() < 60, "it never came about");
        tokio::time::sleep(std::time::Duration::from_millis(5)).await;
    }
}
