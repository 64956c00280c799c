//! Files and configs: schema evolution, upserts and hybrid tables, against the answers of a real broker.

use std::fs;
use std::path::{Path, PathBuf};

use datafusion_pinot::{Nulls, PinotCatalogBuilder};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{
    Floats, assert_mentions, builder, case, copy_folder, error, read_json, rows, same_rows, session, state, testdata,
    value,
};

pub const STATES: [&str; 7] = ["offline", "evolved", "replaced", "realtime", "upsert-full", "upsert-partial", "hybrid"];

fn config_files(folder: &TempDir) -> Vec<PathBuf> {
    ["schema.json", "table.json", "table-offline.json", "table-realtime.json"]
        .map(|name| folder.path().join(name))
        .into_iter()
        .filter(|file| file.exists())
        .collect()
}

pub fn configured(folder: &TempDir, location: &str) -> PinotCatalogBuilder {
    config_files(folder).into_iter().fold(builder(folder, location), PinotCatalogBuilder::with_config)
}

/// Asserts that `catalog` gives the broker's answers for the committed rows, and shows the same rows of each segment.
pub async fn assert_brokers_answers(state: &TempDir, catalog: PinotCatalogBuilder, label: &str) {
    let committed = Some(state.path().join("answers-committed.json")).filter(|file| file.exists());
    let mut answers =
        read_json(committed.clone().unwrap_or(state.path().join("answers.json"))).as_array().unwrap().clone();
    answers.extend(committed.is_none().then(|| read_json(state.path().join("rows-by-segment.json"))));
    assert_answers(&answers, catalog.with_committed_only(true), label).await;
}

pub async fn assert_answers(answers: &[Value], catalog: PinotCatalogBuilder, label: &str) {
    assert!(!answers.is_empty());
    for with_rules in [true, false] {
        let session = session(catalog.clone().with_nulls(Nulls::Defaults).with_virtual_columns(true), with_rules);
        for answer in answers {
            let sql = answer["sql"]
                .as_str()
                .unwrap()
                .replace("$segmentName", "\"$segmentName\"")
                .replace("$docId", "\"$docId\"");
            let ours = rows(&session, &sql).await.unwrap_or_else(|error| panic!("{label}: {sql}: {error}"));
            assert!(
                same_rows(&ours, answer["rows"].as_array().unwrap(), Floats::Close),
                "{label}: {sql}: {:.300}",
                Value::from(ours).to_string()
            );
        }
    }
}

fn edit(file: impl AsRef<Path>, change: impl FnOnce(&mut Value)) {
    let mut json = read_json(&file);
    change(&mut json);
    fs::write(file, json.to_string()).unwrap();
}

#[tokio::test]
async fn every_state_gives_the_brokers_answers_from_a_server_and_from_a_deep_store() {
    // Only a controller knows which of its segments have been replaced.
    for name in STATES.into_iter().filter(|name| *name != "replaced") {
        let state = state(name);
        for location in ["server", "deepstore"] {
            assert_brokers_answers(&state, configured(&state, location), &format!("{name}/{location}")).await;
        }
        assert_brokers_answers(&state, configured(&state, "deepstore").filesystem(state.path().join("server")), name)
            .await;
    }
}

#[tokio::test]
async fn a_deep_stores_leftovers_and_second_spellings_add_no_rows() {
    let state = state("offline");
    let table = state.path().join("deepstore/orders");
    for twin in [
        "orders_0.tar.gz",
        "orders_0.metadata.tar.gz",
        "orders_9.tmp.3f2c1a9e-7b1d-4c55-9a10-0e6f5d4c3b2a",
        "_SUCCESS",
        ".orders_0.crc",
    ] {
        fs::copy(table.join("orders_0"), table.join(twin)).unwrap();
    }
    assert_brokers_answers(&state, builder(&state, "deepstore"), "leftovers").await;
    assert_eq!(builder(&state, "deepstore").build().unwrap().table_names().unwrap(), ["orders"]);
}

#[tokio::test]
async fn a_segments_name_may_start_with_an_underscore() {
    let state = state("offline");
    let table = state.path().join("deepstore/orders");
    fs::rename(table.join("orders_1"), table.join("_orders_1")).unwrap();
    fs::write(table.join("_SUCCESS"), "").unwrap();
    assert_brokers_answers(&state, builder(&state, "deepstore"), "underscore").await;
}

#[tokio::test]
async fn configs_hold_under_both_names_of_a_folder_and_a_stray_one_is_an_error() {
    let state = state("evolved");
    copy_folder(&state.path().join("deepstore/stock"), &state.path().join("backup"));
    let both = session(configured(&state, "backup"), true);
    for table in ["stock", "backup"] {
        assert_eq!(value(&both, &format!("SELECT COUNT(origin) FROM {table}")).await, json!(120));
    }
    edit(state.path().join("schema.json"), |schema| schema["schemaName"] = json!("stok"));
    assert_mentions(&configured(&state, "server").build().unwrap_err().to_string(), &["stok, which is in none"]);
}

#[tokio::test]
async fn an_upload_with_any_name_belongs_to_its_upsert_table_in_a_deep_store_too() {
    let (state, orders) = (state("upsert-full"), state("offline"));
    edit(state.path().join("schema.json"), |schema| schema["primaryKeyColumns"] = json!(["id"]));
    for table in ["server/prices_REALTIME", "deepstore/prices"] {
        fs::copy(orders.path().join("deepstore/orders/orders_0"), state.path().join(table).join("backfill")).unwrap();
    }
    let sql = r#"SELECT COUNT(*) FROM prices WHERE "$segmentName" = 'orders_0'"#;
    for location in ["server", "deepstore"] {
        let session = session(configured(&state, location).with_virtual_columns(true), true);
        assert_eq!(value(&session, sql).await, json!(50), "{location}");
    }
}

#[tokio::test]
async fn a_table_larger_than_the_cache_still_scans() {
    let state = state("offline");
    assert_brokers_answers(&state, builder(&state, "deepstore").with_cache_size(1), "no room").await;
    assert_eq!(fs::read_dir(state.path().join(".cache/unpacked")).unwrap().count(), 0);
}

#[tokio::test]
async fn configs_can_be_wrapped_as_the_controller_returns_them_and_spelt_loosely() {
    let state = state("hybrid");
    let wrapped = state.path().join("controller/tables-deliveries.json");
    let schema = state.path().join("schema.json");
    edit(&schema, |schema| {
        schema["dimensionFieldSpecs"][3]["singleValueField"] = json!("false");
        schema["primaryKeyColumns"] = Value::Null;
    });
    fs::write(&schema, format!("\u{FEFF}{}\r\n", fs::read_to_string(&schema).unwrap())).unwrap();
    assert_brokers_answers(&state, builder(&state, "server").with_config(wrapped).with_config(schema), "wrapped").await;
}

#[test]
fn a_config_that_cannot_be_used_is_an_error_that_names_the_cause() {
    let state = state("offline");
    let file = state.path().join("bad.json");
    for (text, cause) in [
        ("{\"schemaName\": \"orders\",}", "line 1"),
        ("{\"name\": \"orders\"}", "not a Pinot schema"),
        (r#"{"schemaName": "orders", "metricFieldSpecs": [{"name": "n", "dataType": "SMALLINT"}]}"#, "SMALLINT"),
        (r#"{"tableName": "orders", "tableType": "BOTH"}"#, "neither OFFLINE nor REALTIME"),
        (r#"{"tableName": "ordrs", "tableType": "OFFLINE"}"#, "ordrs, which is in none"),
        (r#"{"snapshotVersion": 2}"#, "format version 2"),
    ] {
        fs::write(&file, text).unwrap();
        assert_mentions(&builder(&state, "server").with_config(&file).build().unwrap_err().to_string(), &[cause]);
    }
}

#[tokio::test]
async fn dropped_derived_and_retyped_columns() {
    let state = state("evolved");
    edit(state.path().join("schema.json"), |schema| {
        schema["metricFieldSpecs"] = json!([{"name": "quantity", "dataType": "LONG"}]);
    });
    edit(state.path().join("table-offline.json"), |table| {
        table["ingestionConfig"]["transformConfigs"] =
            json!([{"columnName": "origin", "transformFunction": "upper(fruit)"}]);
    });
    let deep_store = session(configured(&state, "deepstore"), true);
    assert_mentions(&error(&deep_store, "SELECT price FROM stock").await, &["No field named price"]);
    assert_mentions(
        &error(&deep_store, "SELECT SUM(quantity) FROM stock").await,
        &["stores it as INT", "has it as LONG"],
    );
    assert_mentions(
        &error(&deep_store, "SELECT origin FROM stock").await,
        &["column \"origin\"", "computes it from other columns"],
    );
    assert_eq!(value(&deep_store, "SELECT COUNT(shelf) FROM stock").await, json!(120), "a default is not NULL");
    assert_eq!(
        value(&session(configured(&state, "server"), true), "SELECT COUNT(origin) FROM stock").await,
        json!(120)
    );
}

#[tokio::test]
async fn a_null_vector_counts_only_if_the_config_makes_the_column_nullable() {
    let folder = case("19-null-vector");
    let count = async || value(&session(configured(&folder, "data"), true), "SELECT COUNT(i) FROM sample").await;
    assert_eq!(count().await, json!(2));
    edit(folder.path().join("table.json"), |table| table["tableIndexConfig"]["nullHandlingEnabled"] = json!(false));
    assert_eq!(count().await, json!(3));
    edit(folder.path().join("schema.json"), |schema| schema["enableColumnBasedNullHandling"] = json!(true));
    assert_eq!(count().await, json!(2));
}

#[tokio::test]
async fn upserts_ignore_snapshot_files_and_refuse_what_history_decides() {
    let state = state("upsert-full");
    for segment in fs::read_dir(state.path().join("server/prices_REALTIME")).unwrap() {
        let _ =
            fs::write(segment.unwrap().path().join("v3/validdocids.bitmap.snapshot"), [0x3A, 0x30, 0, 0, 0, 0, 0, 0]);
    }
    assert_brokers_answers(&state, configured(&state, "server"), "empty snapshots").await;
    assert_answers(
        &[read_json(state.path().join("rows-all-versions.json"))].map(|mut answer| {
            answer["sql"] = json!(answer["sql"].as_str().unwrap().split(" OPTION").next().unwrap().rsplit(';').next());
            answer
        }),
        configured(&state, "server").with_as_stored(true),
        "as stored",
    )
    .await;

    let config_alone = builder(&state, "server").with_config(state.path().join("table-realtime.json"));
    assert_mentions(
        &error(&session(config_alone, true), "SELECT 1 FROM prices").await,
        &["only its schema has the primary key"],
    );
    edit(state.path().join("table-realtime.json"), |table| table["upsertConfig"]["metadataTTL"] = json!(86_400));
    assert_mentions(
        &error(&session(configured(&state, "server"), true), "SELECT 1 FROM prices").await,
        &["metadataTTL", "--as-stored"],
    );
}

/// A window function is the plain way to the same winners.
#[tokio::test(flavor = "multi_thread")]
async fn upsert_winners_equal_the_last_row_of_each_key_by_any_kind_of_comparison() {
    let folder = case("matrix-1.5.1");
    for (keys, comparisons) in [
        (&["string_dict", "boolean_dict"][..], &["int_dict", "timestamp_dict"][..]),
        (&["bytes_dict"], &["string_dict"]),
        (&["decimal_dict"], &[]),
    ] {
        edit(folder.path().join("schema.json"), |schema| schema["primaryKeyColumns"] = json!(keys));
        edit(folder.path().join("table.json"), |table| {
            table["upsertConfig"] = json!({"comparisonColumns": comparisons});
            table["segmentsConfig"] = json!({});
        });
        let ours =
            rows(&session(configured(&folder, "data"), true), "SELECT id FROM sample ORDER BY id").await.unwrap();

        let stored = session(builder(&folder, "data").with_nulls(Nulls::Defaults), false);
        stored
            .context()
            .register_table(
                "nullable",
                std::sync::Arc::new(builder(&folder, "data").build().unwrap().only_table().unwrap()),
            )
            .unwrap();
        let source = if comparisons.len() > 1 { "n" } else { "s" };
        let order: String = comparisons.iter().map(|column| format!("{source}.{column} DESC NULLS LAST, ")).collect();
        let rank = format!("ROW_NUMBER() OVER (PARTITION BY s.{} ORDER BY {order}s.id DESC)", keys.join(", s."));
        let sql = format!("SELECT s.id FROM sample s JOIN nullable n ON s.id = n.id QUALIFY {rank} = 1 ORDER BY 1");
        assert!(ours.len() > 1 && ours == rows(&stored, &sql).await.unwrap(), "{keys:?} by {comparisons:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn upserts_over_a_million_rows_take_several_passes_and_keep_the_fast_paths() {
    let folder = TempDir::new().unwrap();
    (0..11).for_each(|copy| {
        copy_folder(
            &testdata().join("baseballStats_OFFLINE/baseballStats_0"),
            &folder.path().join(format!("data/t_OFFLINE/s{copy:02}")),
        )
    });
    let fields = [("playerID", "STRING"), ("yearID", "INT")]
        .map(|(name, data_type)| json!({"name": name, "dataType": data_type}));
    fs::write(
        folder.path().join("schema.json"),
        json!({"schemaName": "t", "dimensionFieldSpecs": fields, "primaryKeyColumns": ["playerID"]}).to_string(),
    )
    .unwrap();
    fs::write(
        folder.path().join("table.json"),
        json!({"tableName": "t", "tableType": "OFFLINE", "upsertConfig": {"comparisonColumn": "yearID"}}).to_string(),
    )
    .unwrap();
    let upserts = session(configured(&folder, "data").with_virtual_columns(true), true);
    let expected = "SELECT 's00', COUNT(*), SUM(y) FROM (SELECT MAX(yearID) y FROM baseballStats GROUP BY playerID)";
    let sql = r#"SELECT "$segmentName", COUNT(*), SUM(yearID) FROM t GROUP BY 1"#;
    assert_eq!(
        rows(&upserts, sql).await.unwrap(),
        rows(&session(builder(&folder, testdata().to_str().unwrap()), true), expected).await.unwrap()
    );
    assert_mentions(&crate::support::explain_analyze(&upserts, sql).await, &["pinot aggregate", "segments=1/11"]);
}

#[tokio::test]
async fn the_time_boundary_follows_the_push_frequency_and_needs_offline_rows() {
    let state = state("hybrid");
    let last = value(&session(configured(&state, "server"), true), "SELECT MAX(ts) FROM deliveries_OFFLINE")
        .await
        .as_i64()
        .unwrap();
    edit(state.path().join("table-offline.json"), |table| {
        table["ingestionConfig"]["batchIngestionConfig"]["segmentIngestionFrequency"] = json!("hourly")
    });
    let hourly = session(configured(&state, "server"), true);
    let halves = format!(
        "SELECT id FROM deliveries_OFFLINE WHERE ts <= {0} UNION ALL SELECT id FROM deliveries_REALTIME WHERE ts > {0} ORDER BY 1",
        last - 3_600_000
    );
    assert_eq!(
        rows(&hourly, "SELECT id FROM deliveries ORDER BY 1").await.unwrap(),
        rows(&hourly, &halves).await.unwrap()
    );
    fs::remove_dir_all(state.path().join("server/deliveries_OFFLINE")).unwrap();
    assert_eq!(
        value(&hourly, "SELECT COUNT(*) FROM deliveries").await,
        value(&hourly, "SELECT COUNT(*) FROM deliveries_REALTIME").await
    );
}

#[tokio::test]
async fn sql_can_name_a_location() {
    let state = state("upsert-partial");
    let path = |name: &str| state.path().join(name).display().to_string();
    let session = session(builder(&state, "server"), true);
    let options =
        format!("'config' '{}', 'config2' '{}', 'table' 'baskets'", path("schema.json"), path("table-realtime.json"));
    rows(
        &session,
        &format!("CREATE EXTERNAL TABLE b STORED AS PINOT LOCATION '{}' OPTIONS ({options})", path("server")),
    )
    .await
    .unwrap();
    assert_eq!(value(&session, "SELECT COUNT(*) FROM b").await, json!(34));

    let sql = format!(
        "SELECT MAX(teamID) FROM read_pinot('{}', 'table=baseballStats') WHERE teamid < 'B'",
        testdata().display()
    );
    assert_eq!(value(&session, &sql).await, json!("ATL"));
    assert_mentions(
        &error(&session, &format!("SELECT * FROM read_pinot('{}')", path("server"))).await,
        &["is refused"],
    );
    assert_mentions(
        &error(&session, &format!("SELECT * FROM read_pinot('{}', 'colour=red')", path("server"))).await,
        &["no option \"colour\""],
    );
}
