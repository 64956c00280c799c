//! Exports that are run again: what they keep, redo and refuse. The Python tests read the files with other libraries.

#[cfg(feature = "controller")]
mod gone;
#[cfg(feature = "controller")]
mod model;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use datafusion_pinot::{Expired, Export, FileFormat, PinotCatalog, PinotCatalogBuilder, PinotError};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::configs::configured;
use crate::support::{
    assert_mentions, batch_rows, builder, copy_folder, read_json, rows, session, state, testdata, unpack,
};

fn files(folder: &Path) -> BTreeSet<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { [path].into() }).collect()
}

fn sorted(rows: Vec<Value>) -> Vec<String> {
    let mut rows: Vec<_> = rows.iter().map(Value::to_string).collect();
    rows.sort();
    rows
}

/// Asserts that the folder's Parquet files hold exactly the table, and are those that the manifest lists.
pub async fn assert_is_table(folder: &Path, catalog: PinotCatalogBuilder) {
    let manifest = read_json(folder.join("_manifest.json"));
    let listed = manifest["parts"].as_array().unwrap().iter().flat_map(|part| part["files"].as_array().unwrap());
    let listed: BTreeSet<_> = listed.map(|file| folder.join(file["path"].as_str().unwrap())).collect();
    assert_eq!(files(folder), &listed | &[folder.join("_manifest.json")].into());
    let batches =
        listed.iter().flat_map(|file| ParquetRecordBatchReader::try_new(File::open(file).unwrap(), 8192).unwrap());
    let exported = sorted(batches.flat_map(|batch| batch_rows(&batch.unwrap())).collect());
    let columns: Vec<_> =
        manifest["schema"].as_array().unwrap().iter().map(|column| column["name"].to_string()).collect();
    let sql = format!("SELECT {} FROM {}", columns.join(", "), manifest["table"]);
    assert!(exported == sorted(rows(&session(catalog, false), &sql).await.unwrap()));
    assert_eq!(manifest["rows"], exported.len());
}

fn run(
    export: &Export,
    catalog: PinotCatalogBuilder,
    folder: &Path,
) -> Result<datafusion_pinot::ExportSummary, PinotError> {
    export.run(&catalog.build().unwrap().only_table().unwrap(), folder)
}

/// A part for each segment.
fn small_files() -> Export {
    Export::default().with_file_size(1000)
}

/// The baseball tables have no time column, which could show that a segment has expired.
fn mirroring(export: Export) -> Export {
    export.with_expired(Expired::Mirror).with_allow_missing(true)
}

fn baseball(segments: std::ops::Range<usize>, folder: &TempDir) {
    for name in segments.map(|number| format!("baseballStatsSplit_OFFLINE/baseballStatsSplit_{number}")) {
        copy_folder(&testdata().join(&name), &folder.path().join("server").join(name));
    }
}

#[tokio::test]
async fn a_later_run_adds_what_is_new_removes_what_is_gone_and_spares_other_files() {
    let (folder, export) = (TempDir::new().unwrap(), small_files().with_columns(["playerid", "hits"]));
    let (out, catalog) = (folder.path().join("out"), || builder(&folder, "server"));
    baseball(0..2, &folder);
    let first = run(&export, catalog(), &out).unwrap();
    let before = files(&out);
    assert_eq!(run(&export, catalog(), &out).unwrap().rows_written, 0);

    baseball(2..4, &folder);
    let second = run(&export, catalog(), &out).unwrap();
    assert_eq!((second.rows, second.rows_written, second.files_removed), (97_889, 97_889 - first.rows, 0));
    assert!(files(&out).is_superset(&before));
    assert_is_table(&out, catalog()).await;

    let copy = before.last().unwrap().with_extension("parquet.copy");
    fs::copy(before.last().unwrap(), &copy).unwrap();
    for number in 0..2 {
        fs::remove_dir_all(
            folder.path().join(format!("server/baseballStatsSplit_OFFLINE/baseballStatsSplit_{number}")),
        )
        .unwrap();
    }
    let third = run(&mirroring(export), catalog(), &out).unwrap();
    assert_eq!((third.rows_written, third.files_removed), (0, first.files));
    fs::remove_file(copy).unwrap();
    assert_is_table(&out, catalog()).await;
}

#[tokio::test]
async fn upserts_redo_the_segments_whose_rows_they_supersede() {
    let state = state("upsert-full");
    let (out, held_back) = (state.path().join("out"), state.path().join("held"));
    let table = fs::read_dir(state.path().join("server")).unwrap().next().unwrap().unwrap().path();
    let segments = fs::read_dir(&table).unwrap().map(|entry| entry.unwrap().path());
    let last = segments.filter(|path| path.join("v3").exists()).max().unwrap();
    fs::rename(&last, &held_back).unwrap();
    run(&small_files(), configured(&state, "server"), &out).unwrap();
    fs::rename(&held_back, &last).unwrap();
    let summary = run(&small_files(), configured(&state, "server"), &out).unwrap();
    assert!(summary.files_removed > 0 && summary.rows_written < summary.rows, "{summary:?}");
    assert_is_table(&out, configured(&state, "server")).await;
}

fn wait_for_a_journal(destination: &Path) {
    let started = Instant::now();
    let has_journal = || {
        let mut records = fs::read_dir(destination.join("_export")).unwrap();
        records.any(|record| record.unwrap().path().extension().is_some_and(|extension| extension == "journal"))
    };
    while !has_journal() {
        assert!(started.elapsed() < Duration::from_secs(60), "no part was finished");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[tokio::test]
async fn a_stopped_run_resumes_and_a_lost_file_is_made_again() {
    let (folder, export) = (TempDir::new().unwrap(), small_files().with_columns(["hits"]));
    let (out, catalog) = (folder.path().join("out"), || builder(&folder, "server"));
    baseball(0..4, &folder);
    let destination = out.clone();
    let stop_at_end = move |progress: datafusion_pinot::ExportProgress| {
        if progress.rows_read < progress.rows_to_read {
            return ControlFlow::Continue(());
        }
        // The other parts have read all their rows, but may not have finished yet.
        wait_for_a_journal(&destination);
        ControlFlow::Break(())
    };
    assert!(matches!(run(&export.clone().with_listener(stop_at_end), catalog(), &out), Err(PinotError::Cancelled)));
    assert!(!out.join("_manifest.json").exists());
    let resumed = run(&export, catalog(), &out).unwrap();
    assert!((1..resumed.rows).contains(&resumed.rows_written), "{resumed:?}");
    assert_is_table(&out, catalog()).await;

    let file = files(&out).pop_last().unwrap();
    fs::write(&file, "someone else's").unwrap();
    assert_mentions(&run(&export, catalog(), &out).unwrap_err().to_string(), &[file.to_str().unwrap(), "has changed"]);
    fs::remove_file(file).unwrap();
    assert!(run(&export, catalog(), &out).unwrap().rows_written > 0);
    assert_is_table(&out, catalog()).await;
}

#[test]
fn what_would_harm_other_data_is_refused() {
    let folder = TempDir::new().unwrap();
    baseball(0..1, &folder);
    let (out, export) = (folder.path().join("out"), Export::default().with_columns(["hits"]));
    let failure = |export: Export, out: &Path| run(&export, builder(&folder, "server"), out).unwrap_err().to_string();
    assert_mentions(&failure(export.clone(), &folder.path().join("server/new")), &["inside the location"]);
    assert_mentions(&failure(export.clone().with_filter("true UNION SELECT 1"), &out), &["--where", "UNION"]);
    assert_mentions(&failure(export.clone().with_filter("hits > (SELECT 1)"), &out), &["one row alone"]);
    assert_mentions(&failure(export.clone().with_partition_by("MAX(runs)"), &out), &["one row alone"]);
    assert_mentions(&failure(export.clone().with_partition_by("hits"), &out), &["no columns"]);

    run(&export, builder(&folder, "server"), &out).unwrap();
    assert_mentions(&failure(export.clone().with_format(FileFormat::Csv), &out), &["another --format"]);
    let mut manifest = read_json(out.join("_manifest.json"));
    manifest["parts"][0]["files"][0]["path"] = json!("../server/x");
    for (text, cause) in [
        (manifest.to_string(), "no export would write"),
        (json!({"manifestVersion": 3}).to_string(), "version 3"),
        ("{}".to_owned(), "not an export's record"),
    ] {
        fs::write(out.join("_manifest.json"), &text).unwrap();
        assert_mentions(&failure(export.clone(), &out), &["_manifest.json", cause]);
        assert_eq!(fs::read_to_string(out.join("_manifest.json")).unwrap(), text);
    }
}

#[tokio::test]
async fn an_export_in_format_version_1_is_taken_over() {
    let folder = unpack(&testdata().join("export-v1.tar.gz"));
    let catalog = PinotCatalog::builder().filesystem(testdata().join("dimBaseballTeams_OFFLINE"));
    run(&Export::default(), catalog.clone(), folder.path()).unwrap();
    assert_is_table(folder.path(), catalog).await;
}

#[cfg(feature = "controller")]
#[tokio::test]
async fn with_a_controller_the_rows_are_checked_against_the_cluster() {
    use crate::controller::{controller, controller_with, json_reply};
    let state = state("replaced");
    let (out, no_broker) = (state.path().join("out"), controller(&state));
    let catalog = |url: &str| builder(&state, "deepstore").controller(url).with_broker(url);
    let unchecked = run(&Export::default(), catalog(&no_broker.url), &out).unwrap_err();
    assert_mentions(&unchecked.to_string(), &["did not count", "--skip-broker-check"]);
    let summary = run(&Export::default().with_skip_broker_check(true), catalog(&no_broker.url), &out).unwrap();
    assert_eq!(summary.checked_against, "controller");
    assert_is_table(&out, catalog(&no_broker.url)).await;

    let counting = |rows: u64| {
        let table = json!({"dataSchema": {"columnNames": ["count(*)"], "columnDataTypes": ["LONG"]}, "rows": [[rows]]});
        let reply = json!({"resultTable": table, "exceptions": []});
        controller_with(&state, move |request| (request.path == "/query/sql").then(|| json_reply(reply.clone())))
    };
    run(&Export::default(), catalog(&counting(summary.rows).url), &out).unwrap();
    let manifest = read_json(out.join("_manifest.json"));
    assert_eq!((&manifest["checkedAgainst"], &manifest["clusterRows"]), (&json!("broker"), &json!(summary.rows)));
    let failure = run(&Export::default(), catalog(&counting(7).url), &out).unwrap_err();
    assert_mentions(&failure.to_string(), &["the broker counts 7"]);
}

#[cfg(feature = "object-store")]
#[tokio::test]
#[ignore = "needs tools/with-s3"]
async fn an_object_store_takes_an_export_and_its_next_run() {
    let bucket = PathBuf::from(std::env::var("TEST_S3_ROOT").unwrap()).join("exports");
    fs::create_dir(&bucket).unwrap();
    let folder = TempDir::new().unwrap();
    let catalog = || {
        builder(&folder, "server")
            .with_storage_option("aws_endpoint", std::env::var("TEST_S3_ENDPOINT").unwrap())
            .with_storage_option("aws_access_key_id", "test-id")
            .with_storage_option("aws_secret_access_key", "test-secret")
    };
    baseball(0..4, &folder);
    let export = small_files().with_columns(["hits"]);
    run(&export, catalog(), Path::new("s3://exports/night")).unwrap();
    fs::remove_dir_all(folder.path().join("server/baseballStatsSplit_OFFLINE/baseballStatsSplit_3")).unwrap();
    assert_eq!(run(&mirroring(export), catalog(), Path::new("s3://exports/night/")).unwrap().rows_written, 0);
    assert_is_table(&bucket.join("night"), catalog()).await;

    // This one needs an upload in several parts, to a folder with an escaped name.
    let wide = Export::default().with_format(FileFormat::Ndjson).with_partition_by("'a/b' AS k");
    let summary = run(&wide, catalog(), Path::new("s3://exports/wide")).unwrap();
    let lines =
        files(&bucket.join("wide/k=a%2Fb")).into_iter().map(|file| fs::read_to_string(file).unwrap().lines().count());
    assert_eq!((lines.sum::<usize>() as u64, summary.bytes > 20 << 20), (summary.rows, true));
}

#[tokio::test]
async fn a_lost_manifest_or_an_emptied_location_changes_nothing() {
    let state = state("offline");
    let (out, export) = (state.path().join("out"), Export::default().with_partition_by("fruit"));
    run(&export, configured(&state, "server"), &out).unwrap();
    let (manifest, moved) = (out.join("_manifest.json"), state.path().join("moved"));
    fs::rename(&manifest, &moved).unwrap();
    let before = files(&out);
    assert_mentions(
        &run(&export, configured(&state, "server"), &out).unwrap_err().to_string(),
        &["_manifest.json is missing"],
    );
    assert_eq!(files(&out), before);

    fs::rename(&moved, &manifest).unwrap();
    let (before, table) = (files(&out), state.path().join("server/orders_OFFLINE"));
    fs::remove_dir_all(&table).and_then(|()| fs::create_dir(&table)).unwrap();
    let refusal = run(&export.with_expired(Expired::Mirror), configured(&state, "server"), &out).unwrap_err();
    assert_mentions(&refusal.to_string(), &["160 rows", "--allow-missing"]);
    assert_eq!(files(&out), before);
}

#[test]
fn a_folder_key_cannot_shadow_a_column_in_another_case() {
    let (state, export) = (state("offline"), Export::default().with_partition_by(r#"length(fruit) AS "FRUIT""#));
    let error = run(&export, builder(&state, "server"), &state.path().join("out")).unwrap_err();
    assert_mentions(&error.to_string(), &["FRUIT", "also the name of a column"]);
}

#[test]
fn a_condition_may_have_hundreds_of_terms() {
    let (state, terms) = (state("offline"), (0..500).map(|term| format!("quantity + {term} < 0")).collect::<Vec<_>>());
    let export = Export::default().with_filter(terms.join(" OR "));
    assert_eq!(run(&export, builder(&state, "server"), &state.path().join("out")).unwrap().rows, 0);
}

#[test]
fn a_run_that_has_lost_its_lease_publishes_nothing() {
    let state = state("offline");
    let out = state.path().join("out");
    let work = out.join("_export");
    // This is what a second run does to a store as it starts.
    let export = Export::default().with_listener(move |_| {
        let leases = files(&work).into_iter().filter(|file| fs::read(file).is_ok_and(|bytes| bytes == b"\"lease\""));
        leases.for_each(|lease| fs::remove_file(lease).unwrap());
        ControlFlow::Continue(())
    });
    assert_mentions(&run(&export, builder(&state, "server"), &out).unwrap_err().to_string(), &["taken over"]);
    assert_eq!(files(&out), [].into());
}
