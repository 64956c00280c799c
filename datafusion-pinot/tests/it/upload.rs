//! Uploads and `INSERT` against a mock controller. A row's id is 100 times its day, plus a version.

pub mod cluster;
mod model;
mod repeats;

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use cluster::{Cluster, Entry, Fault};
use datafusion_pinot::pinot_client::{Archive, Connection, Controller};
use datafusion_pinot::pinot_segment::{BufferLimits, BufferedWriter, Relabel, SegmentReader, pack_as, undated_name};
use datafusion_pinot::{PinotCatalog, PinotCatalogBuilder, Replace, TableLayout, WriteOptions};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::mock::{Reply, Server};
use crate::support::{assert_mentions, builder, rows, session, state, until};

const DAY: i64 = 86_400_000;
/// 2024-01-01.
const T0: i64 = 1_704_067_200_000;

fn day_of(id: i32) -> i64 {
    (id / 100).into()
}

pub fn schema() -> Value {
    json!({
        "schemaName": "t",
        "dimensionFieldSpecs": [{"name": "id", "dataType": "INT"}],
        "dateTimeFieldSpecs": [{"name": "ts", "dataType": "LONG", "format": "1:MILLISECONDS:EPOCH", "granularity": "1:DAYS"}],
    })
}

pub fn config(half: &str) -> Value {
    json!({"tableName": "t", "tableType": half, "segmentsConfig": {"timeColumnName": "ts"}})
}

pub fn plain_cluster() -> Cluster {
    Cluster::start(schema(), json!({"OFFLINE": config("OFFLINE")}))
}

/// A server's directory with a segment for each list of ids.
fn segments_by(schema: &Value, config: &Value, lists: &[&[i32]]) -> TempDir {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("configs.json");
    fs::write(&file, json!({"schema": schema, "offline": config}).to_string()).unwrap();
    for ids in lists {
        let spec = TableLayout::read("t_OFFLINE", &[&file]).unwrap().spec;
        let writer = BufferedWriter::new(spec, folder.path().join("t_OFFLINE"), BufferLimits::default()).unwrap();
        let rows: Vec<_> = ids.iter().map(|&id| json!({"id": id, "ts": T0 + day_of(id) * DAY})).collect();
        writer.write_structs(&rows).unwrap();
        writer.close().unwrap();
    }
    folder
}

pub fn segments(lists: &[&[i32]]) -> TempDir {
    segments_by(&schema(), &config("OFFLINE"), lists)
}

pub fn folders(server: &TempDir) -> Vec<PathBuf> {
    let mut folders: Vec<_> =
        server.path().join("t_OFFLINE").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    folders.sort();
    folders
}

/// Names each segment after its first id.
fn rename(server: &TempDir, name_for: impl Fn(i32) -> String) {
    for folder in folders(server) {
        let name = name_for(SegmentReader::open(&folder).unwrap().read_int_column("id").unwrap()[0]);
        let mut archive = Vec::new();
        pack_as(&folder, &Relabel { name, ..Relabel::default() }, &mut archive).unwrap();
        fs::remove_dir_all(&folder).unwrap();
        tar::Archive::new(flate2::read::GzDecoder::new(&archive[..])).unpack(folder.parent().unwrap()).unwrap();
    }
}

fn upload_by(catalog: PinotCatalogBuilder, cluster: &Cluster, replace: Replace) -> Result<Vec<String>, String> {
    catalog.controller(&cluster.url).build().unwrap().upload("t", replace).map_err(|error| error.to_string())
}

fn upload(cluster: &Cluster, server: &TempDir, replace: Replace) -> Result<Vec<String>, String> {
    upload_by(builder(server, ""), cluster, replace)
}

fn force(cluster: &Cluster, server: &TempDir, replace: Replace) -> Result<Vec<String>, String> {
    upload_by(builder(server, "").with_option("force", "true").unwrap(), cluster, replace)
}

fn query(catalog: PinotCatalogBuilder, sql: &str) -> Result<Vec<Value>, String> {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(rows(&session(catalog, true), sql)).map_err(|error| error.to_string())
}

fn run_sql(cluster: &Cluster, sql: &str, force: bool) -> Result<(), String> {
    let cache = TempDir::new().unwrap();
    let catalog = PinotCatalog::builder().controller(&cluster.url).with_cache_dir(cache.path());
    query(catalog.with_write_options(WriteOptions::default().with_force(force)), sql).map(drop)
}

/// The ids that a query of the cluster's deep store gives with no controller.
fn files_alone(cluster: &Cluster) -> Result<Vec<i32>, String> {
    let folder = TempDir::new().unwrap();
    fs::create_dir_all(folder.path().join("deep/t")).unwrap();
    for (name, segment) in &cluster.state().segments {
        fs::write(folder.path().join("deep/t").join(name), &segment.archive).unwrap();
    }
    let found = query(builder(&folder, "deep"), "SELECT id FROM t ORDER BY id")?;
    Ok(found.iter().map(|row| row[0].as_i64().unwrap() as i32).collect())
}

/// A cluster with these segments, and their names in order of time.
fn loaded(lists: &[&[i32]]) -> (Cluster, Vec<String>) {
    let cluster = plain_cluster();
    let names = upload(&cluster, &segments(lists), Replace::Nothing).unwrap();
    (cluster, names)
}

fn only(name: &str) -> Replace {
    Replace::Segments(vec![name.to_owned()])
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(cluster: &Cluster, parts: &[&str], write: impl FnOnce() -> Result<T, String>) {
    let changes = cluster.state().changes;
    assert_mentions(&write().unwrap_err(), parts);
    assert_eq!(cluster.state().changes, changes);
}

#[test]
fn a_retry_after_a_fault_at_any_change_gives_the_new_rows() {
    for fault in [Fault::Refuse, Fault::LoseReply, Fault::Kill] {
        for (path, skipped) in [("startReplace", 0), ("/v2/segments", 0), ("/v2/segments", 1), ("endReplace", 0)] {
            let (cluster, _) = loaded(&[&[0, 100]]);
            let fixed = segments(&[&[1], &[101]]);
            let first = cluster.with_fault(fault, path, skipped, || upload(&cluster, &fixed, Replace::All));
            assert_eq!(first.is_ok(), (fault, path) == (Fault::LoseReply, "endReplace"), "{fault:?} {path} {first:?}");
            assert_eq!(upload(&cluster, &fixed, Replace::All).unwrap(), cluster.state().live());
            cluster.state().clean_up_lineage(true);
            assert_eq!(cluster.state().ids(), [1, 101], "{fault:?} at {path}");
            assert_eq!(files_alone(&cluster).unwrap(), [1, 101]);
        }
    }
}

#[test]
fn a_commit_that_did_not_take_is_an_error_and_is_reverted() {
    let (cluster, _) = loaded(&[&[0]]);
    let result =
        cluster.with_fault(Fault::Ignore, "endReplace", 0, || upload(&cluster, &segments(&[&[1]]), Replace::All));
    assert_mentions(&result.unwrap_err(), &["is not live after the commit"]);
    let state = cluster.state();
    assert_eq!((state.ids(), state.segments.len()), (vec![0], 1));
}

#[test]
fn another_jobs_unfinished_replacement_is_named_and_left_alone() {
    let (cluster, names) = loaded(&[&[0]]);
    let merge = Entry { from: names, to: vec!["merged_0".into()], state: "IN_PROGRESS" };
    cluster.state().lineage.insert("b71e".into(), merge);
    assert_refused(&cluster, &["b71e", "revert"], || force(&cluster, &segments(&[&[1]]), Replace::All));
}

#[test]
fn the_client_refuses_a_name_that_a_reverted_entry_would_hide() {
    let cluster = plain_cluster();
    cluster.state().lineage.insert("e".into(), Entry { from: vec![], to: vec!["new".into()], state: "REVERTED" });
    let controller = Controller::new(Connection::new(&cluster.url).unwrap());
    let new = [Archive { segment: "new".into(), path: PathBuf::new() }];
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let replace = || runtime.block_on(controller.replace_segments("t", &[], &new)).map_err(|error| error.to_string());
    assert_refused(&cluster, &["lineage", "new"], replace);
}

#[tokio::test]
async fn a_403_gives_pinots_reason_unless_that_repeats_a_secret() {
    for (reason, shown) in [("no time interval in t_0", "no time interval"), ("wrong: Hunter2", "credentials")] {
        let server = Server::start(move |_| Reply::Body(403, json!({"error": reason}).to_string().into()));
        let connection = Connection::new(&server.url).unwrap().with_basic_auth("ann", "Hunter2").unwrap();
        let file = tempfile::NamedTempFile::new().unwrap();
        let archive = Archive { segment: "t_0".into(), path: file.path().into() };
        let error = Controller::new(connection).upload("t", &archive).await.unwrap_err().to_string();
        assert!(error.contains(shown) && !error.contains("Hunter2"), "{error}");
    }
}

#[test]
fn a_folder_that_is_partly_live_is_completed_unless_the_rest_may_have_been_replaced() {
    let (cluster, server) = (plain_cluster(), segments(&[&[0], &[100]]));
    upload_by(PinotCatalog::builder().filesystem(&folders(&server)[0]), &cluster, Replace::Nothing).unwrap();
    let names = upload(&cluster, &server, Replace::Nothing).unwrap();
    assert_eq!(cluster.state().ids(), [0, 100]);

    upload(&cluster, &segments(&[&[101]]), only(&names[1])).unwrap();
    for _ in 0..3 {
        assert_refused(&cluster, &[&names[1], "doubled"], || upload(&cluster, &server, Replace::Nothing));
        cluster.state().clean_up_lineage(true);
    }
}

#[test]
fn a_segment_that_is_live_under_its_undated_name_is_not_sent_again() {
    let (cluster, server) = (plain_cluster(), segments(&[&[0]]));
    let dated = folders(&server)[0].file_name().unwrap().to_str().unwrap().to_owned();
    assert!(dated.starts_with("t_2024-01-01_2024-01-01_"), "{dated}");
    rename(&server, |_| undated_name(&dated).unwrap());
    let names = upload(&cluster, &server, Replace::Nothing).unwrap();
    rename(&server, |_| dated.clone());
    assert_eq!(upload(&cluster, &server, Replace::Nothing).unwrap(), names);
    assert_eq!(cluster.state().ids(), [0]);
}

#[test]
fn other_rows_under_a_live_name_are_never_taken_for_a_retry() {
    let cluster = plain_cluster();
    let versions = [0, 1, 2].map(|id| segments(&[&[id]]));
    versions.iter().for_each(|server| rename(server, |_| "t_0".into()));
    upload(&cluster, &versions[0], Replace::Nothing).unwrap();
    assert_refused(&cluster, &["differs", "--replace t_0"], || upload(&cluster, &versions[1], Replace::Nothing));
    upload(&cluster, &versions[1], only("t_0")).unwrap();
    assert_refused(&cluster, &["no live OFFLINE segment t_0"], || upload(&cluster, &versions[2], only("t_0")));
    assert_eq!(cluster.state().ids(), [1]);
}

#[test]
fn segments_that_do_not_fit_the_cluster_are_refused_before_anything_is_sent() {
    let edited = |mut json: Value, pointer: &str, value: Value| {
        *json.pointer_mut(pointer).unwrap() = value;
        json
    };
    let partitioned = |count: u32| {
        let mut config = config("OFFLINE");
        let partitions = json!({"id": {"functionName": "Murmur", "numPartitions": count}});
        config["tableIndexConfig"] = json!({"segmentPartitionConfig": {"columnPartitionMap": partitions}});
        config
    };
    let (id, plain) = ("/dimensionFieldSpecs/0", config("OFFLINE"));
    let untimed = edited(plain.clone(), "/segmentsConfig", json!({}));
    let lists = json!({"name": "id", "dataType": "INT", "singleValueField": false});
    let seconds = edited(schema(), "/dateTimeFieldSpecs/0/format", json!("1:SECONDS:EPOCH"));
    // The cluster's schema and config, the segment's config, the cause, and whether it can be forced.
    for (schema_there, config_there, config_here, cause, can_force) in [
        (edited(schema(), id, json!({"name": "id", "dataType": "STRING"})), &plain, &plain, "\"id\" as INT", false),
        (edited(schema(), id, lists), &plain, &plain, "multi-value INT", false),
        (edited(schema(), id, json!({"name": "ID", "dataType": "INT"})), &plain, &plain, "schema lacks", true),
        (seconds, &plain, &plain, "1:SECONDS:EPOCH", false),
        (schema(), &plain, &untimed, "no time range", false),
        (schema(), &partitioned(4), &partitioned(2), "records 2 partitions", true),
        (schema(), &partitioned(4), &plain, "records no partitions", true),
    ] {
        let cluster = Cluster::start(schema_there, json!({"OFFLINE": config_there}));
        let server = segments_by(&schema(), config_here, &[&[0]]);
        assert_refused(&cluster, &[cause], || upload(&cluster, &server, Replace::Nothing));
        assert_eq!(force(&cluster, &server, Replace::Nothing).is_ok(), can_force, "{cause}");
    }
    let cluster = Cluster::start(schema(), json!({"OFFLINE": partitioned(4)}));
    upload(&cluster, &segments_by(&schema(), &partitioned(4), &[&[0, 1, 2]]), Replace::Nothing).unwrap();
}

#[test]
fn a_source_that_a_query_would_refuse_is_refused() {
    let (cluster, upserts) = (plain_cluster(), state("upsert-full"));
    let catalog = builder(&upserts, "server").controller(&cluster.url).build().unwrap();
    let send = || catalog.upload("prices", Replace::Nothing).map_err(|error| error.to_string());
    assert_refused(&cluster, &["upserts"], send);
}

#[test]
fn a_replacement_of_other_times_needs_force() {
    let (cluster, names) = loaded(&[&[0], &[100], &[200]]);
    let ends = Replace::Segments(vec![names[0].clone(), names[2].clone()]);
    for (lists, replace, cause) in [
        (&[&[101][..]][..], only(&names[0]), "different days"),
        (&[&[1, 101]], Replace::All, "different days"),
        (&[&[1], &[201]], Replace::All, "any of the days"),
        (&[&[1], &[101], &[201]], ends.clone(), "which stays"),
        (&[&[1, 101, 201]], ends, "the old ones did not"),
    ] {
        assert_refused(&cluster, &[cause, "2024-01-01", "--force"], || upload(&cluster, &segments(lists), replace));
    }
    let one_day = "INSERT OVERWRITE t SELECT * FROM t WHERE id = 100";
    assert_refused(&cluster, &["3 rows in 3 segments", "1 row in"], || run_sql(&cluster, one_day, false));
    run_sql(&cluster, one_day, true).unwrap();
    assert_eq!(cluster.state().ids(), [100]);
}

#[test]
fn a_hybrid_tables_time_boundary_moves_only_by_force() {
    let (cluster, names) = loaded(&[&[0], &[400]]);
    cluster.state().configs["REALTIME"] = config("REALTIME");
    let insert = |table: &str, id: i32| {
        run_sql(&cluster, &format!("INSERT INTO {table} (id, ts) VALUES ({id}, {})", T0 + day_of(id) * DAY), false)
    };
    let moved = ["time boundary from 2024-01-04T00:00:00Z to 2024-01-09T00:00:00Z"];
    assert_refused(&cluster, &moved, || insert("t", 900));
    assert_refused(&cluster, &moved, || insert("t_OFFLINE", 900));
    assert_refused(&cluster, &moved, || upload(&cluster, &segments(&[&[900]]), Replace::Nothing));
    assert_refused(&cluster, &["do not see the new rows"], || insert("t", 401));
    insert("t", 100).unwrap();
    upload(&cluster, &segments(&[&[402]]), only(&names[1])).unwrap();
    force(&cluster, &segments(&[&[500]]), Replace::Nothing).unwrap();
    cluster.state().fixed_time_boundary = Some(T0);
    insert("t_OFFLINE", 900).unwrap();
    assert_eq!(cluster.state().ids(), [0, 100, 402, 500, 900]);
}

#[test]
fn a_dry_run_shows_the_change_and_makes_none() {
    let (cluster, _) = loaded(&[&[0, 1, 100]]);
    let (shown, changes) = (Arc::new(Mutex::new(String::new())), cluster.state().changes);
    let text = Arc::clone(&shown);
    let options = WriteOptions::default()
        .with_dry_run(true)
        .with_listener(move |summary| *text.lock().unwrap() = format!("{} | {}", summary.old, summary.new));
    upload_by(builder(&segments(&[&[2], &[102]]), "").with_write_options(options), &cluster, Replace::All).unwrap();
    let range = "from 2024-01-01T00:00:00Z to 2024-01-02T00:00:00Z";
    assert_eq!(*shown.lock().unwrap(), format!("3 rows in 1 segment, {range} | 2 rows in 2 segments, {range}"));
    assert_eq!(cluster.state().changes, changes);
}

#[test]
fn an_overwrite_keeps_time_ranges_apart_and_files_alone_never_count_both() {
    let (cluster, names) = loaded(&[&[0, 1, 100], &[1000, 1100], &[2000]]);
    run_sql(&cluster, "INSERT OVERWRITE t SELECT * FROM t WHERE id <> 1 ORDER BY id DESC", false).unwrap();
    let state = cluster.state();
    let new: Vec<_> = state.live().iter().map(|name| &state.segments[name]).collect();
    assert_eq!(new.iter().map(|new| &new.ids[..]).collect::<Vec<_>>(), [&[100, 0][..], &[1100, 1000], &[2000]]);
    assert_eq!(
        new.iter().map(|new| new.metadata.replaces.keys().cloned().collect::<String>()).collect::<Vec<_>>(),
        names
    );
    drop(state);
    assert_mentions(&files_alone(&cluster).unwrap_err(), &["to replace", "--controller"]);
    cluster.state().clean_up_lineage(false);
    assert_eq!(files_alone(&cluster).unwrap(), [0, 100, 1000, 1100, 2000]);
}

#[test]
fn a_misspelt_name_does_not_pass_for_a_replacement_that_is_done() {
    let (cluster, names) = loaded(&[&[0], &[100]]);
    let fixed = segments(&[&[2]]);
    upload(&cluster, &fixed, only(&names[0])).unwrap();
    // The last round comes after Pinot has forgotten the replacement.
    for _ in 0..3 {
        assert_refused(&cluster, &["misspelt"], || upload(&cluster, &fixed, only("misspelt")));
        upload(&cluster, &fixed, only(&names[0])).unwrap();
        cluster.state().clean_up_lineage(true);
    }
    assert_eq!(cluster.state().ids(), [2, 100]);
}

#[test]
fn files_alone_never_count_a_killed_insert_beside_its_retry() {
    let (cluster, _) = loaded(&[&[0]]);
    let insert = |first, second| format!("INSERT INTO t (id, ts) VALUES ({first}, {T0}), ({second}, {T0})");
    cluster.with_fault(Fault::Kill, "/v2/segments", 0, || run_sql(&cluster, &insert(1, 2), false)).unwrap_err();
    run_sql(&cluster, &insert(2, 1), false).unwrap();
    assert_mentions(&files_alone(&cluster).unwrap_err(), &["to replace"]);

    // The killed run's segment outlasts the retry's.
    run_sql(&cluster, "INSERT OVERWRITE t SELECT * FROM t", false).unwrap();
    cluster.state().clean_up_lineage(false);
    assert_mentions(&files_alone(&cluster).unwrap_err(), &["to replace"]);
    cluster.state().clean_up_lineage(true);
    assert_eq!(files_alone(&cluster).unwrap(), [0, 1, 2]);
}

#[test]
fn an_overwrite_reverts_only_another_run_of_itself() {
    let (cluster, _) = loaded(&[&[0, 1]]);
    let overwrite = |rest: &str| run_sql(&cluster, &format!("INSERT OVERWRITE t SELECT * FROM t {rest}"), false);
    cluster.with_fault(Fault::Kill, "/v2/segments", 0, || overwrite("ORDER BY id")).unwrap_err();
    assert_refused(&cluster, &["unfinished replacement"], || overwrite("WHERE id = 1"));
    overwrite("ORDER BY id DESC").unwrap();
    assert_eq!(cluster.state().ids(), [0, 1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancelled_insert_is_reverted() {
    let ((cluster, _), cache) = (loaded(&[&[0]]), TempDir::new().unwrap());
    let session = session(PinotCatalog::builder().controller(&cluster.url).with_cache_dir(cache.path()), true);
    cluster.state().is_loading = true;
    let insert = format!("INSERT INTO t (id, ts) VALUES (1, {T0})");
    tokio::select! {
        result = rows(&session, &insert) => panic!("{result:?}"),
        () = until(async || cluster.state().segments.len() == 2) => {}
    }
    until(async || cluster.state().segments.len() == 1).await;
    assert!(cluster.state().lineage.values().any(|entry| entry.state == "REVERTED"));
}
