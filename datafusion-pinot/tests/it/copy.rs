//! `COPY`, and the other statements that could seem to succeed.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use datafusion::dataframe::DataFrameWriteOptions;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::object_store::local::LocalFileSystem;
use datafusion::object_store::memory::InMemory;
use datafusion::object_store::throttle::{ThrottleConfig, ThrottledStore};
use datafusion::object_store::{ObjectStore, ObjectStoreExt};
use datafusion_pinot::{PinotCatalog, PinotSession, SessionSettings};
use futures::TryStreamExt;
use tempfile::TempDir;

use crate::support::{assert_mentions, error, rows, testdata, until, value};

const ODD_NAMES: [&str; 7] = ["a[1].csv", "[/b.csv", "why?.csv", "*.csv", "#1.csv", "50%25 %.csv", "x y/字.csv"];

/// The first fails in the query, and the second as it is encoded, since CSV has no lists.
const FAILING: [&str; 2] =
    ["SELECT value % 2 AS k, 1 / (value - 90000) AS v FROM range(99999)", "SELECT 1 AS k, [1] AS v"];

fn session() -> PinotSession {
    PinotSession::standalone(&PinotCatalog::new(testdata()).unwrap(), &SessionSettings::default()).unwrap()
}

/// Every file by its relative path, and every empty folder as one with no bytes.
fn files(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if !entry.path().is_dir() {
            found.insert(name, fs::read(entry.path()).unwrap());
            continue;
        }
        let below = files(&entry.path());
        if below.is_empty() {
            found.insert(format!("{name}/"), Vec::new());
        }
        found.extend(below.into_iter().map(|(path, bytes)| (format!("{name}/{path}"), bytes)));
    }
    found
}

fn gunzip(bytes: &[u8]) -> String {
    let mut text = String::new();
    flate2::read::GzDecoder::new(bytes).read_to_string(&mut text).unwrap();
    text
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_has_the_name_that_was_given_on_every_route() {
    let session = session();
    for name in ODD_NAMES.into_iter().chain(["line\nbreak.csv"]) {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join(name).display().to_string();
        let holds = |text: &str| assert_eq!(files(folder.path()), [(name.to_owned(), text.into())].into());
        rows(&session, &format!("COPY (SELECT 1 AS a) TO '{path}'")).await.unwrap();
        holds("a\n1\n");
        let copy = session.context().sql(&format!("COPY (SELECT 2 AS b WHERE false) TO '{path}'")).await.unwrap();
        copy.collect().await.unwrap();
        holds("b\n");
        let frame = session.sql("SELECT 3 AS c").await.unwrap();
        frame.write_csv(&path, DataFrameWriteOptions::new(), None).await.unwrap();
        holds("c\n3\n");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_folder_gets_all_its_files_or_none() {
    let (session, folder) = (session(), TempDir::new().unwrap());
    let target = folder.path().join("[x]/out?");
    let copy = |select: &str, by: &str| format!("COPY ({select}) TO '{}/' STORED AS CSV {by}", target.display());
    for select in FAILING {
        error(&session, &copy(select, "")).await;
        error(&session, &copy(select, "PARTITIONED BY (k)")).await;
    }
    let with_null = copy("SELECT * FROM (VALUES (0, 1), (NULL, 2)) t(k, v)", "PARTITIONED BY (k)");
    assert_mentions(&error(&session, &with_null).await, &["\"k\"", "NULL"]);
    assert_eq!(files(folder.path()), BTreeMap::new());

    for _ in 0..2 {
        let select = "SELECT * FROM (VALUES ('=a', 1), ('b/c', 2)) t(k, v)";
        assert_eq!(value(&session, &copy(select, "PARTITIONED BY (k)")).await, 2);
    }
    let written = files(&target);
    let folders: Vec<_> = written.keys().map(|path| path.split_once('/').unwrap().0).collect();
    assert_eq!(folders, ["k=%3Da", "k=%3Da", "k=b%2Fc", "k=b%2Fc"]);
    error(&session, &copy(FAILING[0], "PARTITIONED BY (k)")).await;
    assert_eq!(files(&target), written);

    let plain = folder.path().join("plain");
    fs::rename(&target, &plain).unwrap();
    let table = format!("CREATE EXTERNAL TABLE back STORED AS CSV LOCATION '{}/'", plain.display());
    rows(&session, &table).await.unwrap();
    assert_eq!(value(&session, "SELECT COUNT(*) FROM back WHERE k IN ('=a', 'b/c')").await, 4);

    rows(&session, &copy("SELECT 1 AS k WHERE false", "")).await.unwrap();
    assert_eq!(files(&target).into_values().collect::<Vec<_>>(), [b"k\n"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_store_gets_the_key_that_was_given_and_only_whole_objects() {
    let (session, store) = (session(), Arc::new(InMemory::new()));
    session.context().register_object_store(ObjectStoreUrl::parse("s3://b").unwrap().as_ref(), store.clone());
    let text = async |key: &str| {
        let key = datafusion::object_store::path::Path::parse(key).unwrap();
        store.get(&key).await.unwrap().bytes().await.unwrap()
    };
    for name in ODD_NAMES {
        rows(&session, &format!("COPY (SELECT 1 AS a) TO 's3://b/{name}'")).await.unwrap();
        for select in FAILING {
            error(&session, &format!("COPY ({select}) TO 's3://b/{name}'")).await;
            error(&session, &format!("COPY ({select}) TO 's3://b/out/' STORED AS CSV PARTITIONED BY (k)")).await;
        }
        assert_eq!(text(name).await, "a\n1\n");
    }
    let count = async || keys(&store).await.iter().filter(|key| !key.ends_with(".done")).count();
    assert_eq!(count().await, ODD_NAMES.len());
    let by_value = "COPY (SELECT value AS k, 1 AS v FROM range(9)) TO 's3://b/out' STORED AS JSON PARTITIONED BY (k)";
    rows(&session, by_value).await.unwrap();
    assert_eq!(count().await, ODD_NAMES.len() + 9);

    // This takes several parts, both from DataFusion and to the store.
    let long = "x".repeat(999);
    rows(&session, &format!("COPY (SELECT value, '{long}' AS x FROM range(25000) ORDER BY 1) TO 's3://b/long.csv'"))
        .await
        .unwrap();
    let expected: String = (0..25000).map(|row| format!("{row},{long}\n")).collect();
    assert!(text("long.csv").await == format!("value,x\n{expected}"));

    for url in ["s3://b/a.csv?signature=secret", "s3://me:secret@b/a.csv"] {
        for format in ["", "STORED AS CSV"] {
            assert!(!error(&session, &format!("COPY (SELECT 1) TO '{url}' {format}")).await.contains("secret"));
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancelled_copy_takes_its_files_out_of_a_store_again() {
    let slow = ThrottleConfig { wait_put_per_call: Duration::from_millis(50), ..ThrottleConfig::default() };
    let (session, store) = (session(), Arc::new(ThrottledStore::new(InMemory::new(), slow)));
    session.context().register_object_store(ObjectStoreUrl::parse("s3://b").unwrap().as_ref(), store.clone());
    let count = async || store.list(None).try_collect::<Vec<_>>().await.unwrap().len();
    let copy = "COPY (SELECT value AS k, 1 AS v FROM range(400)) TO 's3://b/out' STORED AS CSV PARTITIONED BY (k)";
    tokio::select! {
        result = rows(&session, copy) => panic!("{result:?}"),
        () = until(async || count().await > 0) => {}
    }
    until(async || count().await == 0).await;
}

const BY_VALUE: &str =
    "COPY (SELECT value AS k, 1 AS v FROM range(40)) TO 's3://b/out' STORED AS CSV PARTITIONED BY (k)";

/// A session whose bucket `b` is `store`, and takes this long for each file.
fn slow_session(store: &Arc<InMemory>, millis: u64) -> PinotSession {
    let slow = ThrottleConfig { wait_put_per_call: Duration::from_millis(millis), ..ThrottleConfig::default() };
    let (session, store) = (session(), Arc::new(ThrottledStore::new(Arc::clone(store), slow)));
    session.context().register_object_store(ObjectStoreUrl::parse("s3://b").unwrap().as_ref(), store);
    session
}

async fn keys(store: &InMemory) -> Vec<String> {
    store.list(None).map_ok(|object| object.location.to_string()).try_collect().await.unwrap()
}

async fn data_keys(store: &InMemory) -> Vec<String> {
    keys(store).await.into_iter().filter(|key| key.ends_with(".csv")).collect()
}

#[test]
fn the_next_copy_removes_what_a_killed_one_left_in_a_store() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let (store, stalled, next) = (Arc::new(InMemory::new()), runtime(), runtime());
    // To the store, a write whose runtime has stopped is one that was killed.
    let session = slow_session(&store, 200);
    let first = stalled.spawn(async move { rows(&session, BY_VALUE).await });
    stalled.block_on(until(async || keys(&store).await.len() > 4));
    let list = next.block_on(keys(&store)).into_iter().find(|key| key.ends_with(".files")).unwrap();

    next.block_on(rows(&slow_session(&store, 0), BY_VALUE)).unwrap();
    let of_next = next.block_on(data_keys(&store));
    assert_eq!(of_next.len(), 40, "{of_next:?}");

    // An upload that was under way arrives late.
    next.block_on(async {
        let list = store.get(&list.into()).await.unwrap().bytes().await.unwrap();
        let names: Vec<String> = serde_json::from_slice(&list).unwrap();
        store.put(&format!("out/{}", names[0]).into(), "v\n1\n".into()).await.unwrap();
        assert_eq!(data_keys(&store).await.len(), 41);
        rows(&slow_session(&store, 0), BY_VALUE).await.unwrap();
    });
    let of_both = next.block_on(data_keys(&store));
    assert_eq!(of_both.len(), 80, "{of_both:?}");

    assert_mentions(&stalled.block_on(first).unwrap().unwrap_err().to_string(), &["stalled", "Run it again"]);
    let mut left = next.block_on(keys(&store));
    left.retain(|key| !key.ends_with(".done"));
    assert_eq!(left, of_both);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_list_of_an_undone_write_goes_after_a_day() {
    let (session, folder) = (session(), TempDir::new().unwrap());
    let store = Arc::new(LocalFileSystem::new_with_prefix(folder.path()).unwrap());
    session.context().register_object_store(ObjectStoreUrl::parse("s3://b").unwrap().as_ref(), store);
    let pending = folder.path().join("out/.datafusion-pinot-pending");
    fs::create_dir_all(&pending).unwrap();
    for (id, hours) in [("old", 25), ("young", 23)] {
        fs::write(folder.path().join(format!("out/{id}.csv")), "v\n1\n").unwrap();
        fs::write(pending.join(format!("{id}.files")), format!(r#"["{id}.csv"]"#)).unwrap();
        for ending in ["files", "alive", "undo"] {
            let file = fs::File::options().create(true).append(true).open(pending.join(format!("{id}.{ending}")));
            file.unwrap().set_modified(SystemTime::now() - Duration::from_secs(hours * 3600)).unwrap();
        }
    }
    rows(&session, BY_VALUE).await.unwrap();
    let left: Vec<_> = files(&pending).into_keys().filter(|name| !name.ends_with(".done")).collect();
    assert_eq!(left, ["young.alive", "young.files", "young.undo"]);
    assert!(!folder.path().join("out/old.csv").exists() && !folder.path().join("out/young.csv").exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_list_that_arrives_again_after_its_commit_deletes_nothing() {
    let store = Arc::new(InMemory::new());
    let slow = slow_session(&store, 150);
    let first_try = async {
        let list = async || keys(&store).await.into_iter().find(|key| key.ends_with(".files"));
        until(async || list().await.is_some()).await;
        let key = list().await.unwrap().into();
        (store.get(&key).await.unwrap().bytes().await.unwrap(), key)
    };
    let (written, (list, key)) = tokio::join!(rows(&slow, BY_VALUE), first_try);
    written.unwrap();
    store.put(&key, list.into()).await.unwrap();
    rows(&slow_session(&store, 0), BY_VALUE).await.unwrap();
    assert_eq!(data_keys(&store).await.len(), 80);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_retry_does_not_count_the_rows_of_a_killed_write() {
    let (folder, store) = (TempDir::new().unwrap(), Arc::new(InMemory::new()));
    let in_store = [("out/a.csv", "id\n1\n"), ("out/.datafusion-pinot-pending/0.files", r#"["a.csv"]"#)];
    for (key, text) in in_store {
        store.put(&key.into(), text.into()).await.unwrap();
    }
    fs::create_dir(folder.path().join(".datafusion-pinot-0.tmp")).unwrap();
    let on_disk =
        [("a.csv", "id\n1\n"), (".datafusion-pinot-0.tmp/lock", "0"), (".datafusion-pinot-0.tmp/undo", "a.csv\0")];
    for (name, text) in on_disk {
        fs::write(folder.path().join(name), text).unwrap();
    }
    for location in [&folder.path().display().to_string(), "s3://b/out"] {
        let session = slow_session(&store, 0);
        rows(&session, &format!("CREATE EXTERNAL TABLE e STORED AS CSV LOCATION '{location}/'")).await.unwrap();
        assert_eq!(value(&session, "SELECT SUM(id) FROM e").await, 1);
        let the_rest = "INSERT INTO e SELECT value FROM range(1, 4) WHERE value NOT IN (SELECT id FROM e)";
        assert_eq!(value(&session, the_rest).await, 3);
        assert_eq!(value(&session, "SELECT SUM(id) FROM e").await, 6);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_spares_one_that_is_still_uploading() {
    let store = Arc::new(InMemory::new());
    let (slow, quick) = (slow_session(&store, 400), slow_session(&store, 0));
    let second = async {
        until(async || !data_keys(&store).await.is_empty()).await;
        rows(&quick, BY_VALUE).await
    };
    tokio::try_join!(rows(&slow, BY_VALUE), second).unwrap();
    assert_eq!(data_keys(&store).await.len(), 80);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_external_table_gets_all_the_rows_of_an_insert_or_none() {
    let (session, folder, store) = (session(), TempDir::new().unwrap(), Arc::new(InMemory::new()));
    session.context().register_object_store(ObjectStoreUrl::parse("s3://b").unwrap().as_ref(), store.clone());
    let create = async |location: &str| {
        let table = "CREATE OR REPLACE EXTERNAL TABLE e (v BIGINT, k VARCHAR) STORED AS CSV PARTITIONED BY (k)";
        rows(&session, &format!("{table} LOCATION '{location}/'")).await.unwrap();
    };
    let count = async || files(folder.path()).len() + data_keys(&store).await.len();
    create(&format!("{}/a[1]", folder.path().display())).await;
    assert_mentions(&error(&session, "INSERT INTO e VALUES (1, 'a')").await, &["pattern"]);
    for location in [&format!("{}/x y/deep", folder.path().display()), "s3://b/x/deep"] {
        create(location).await;
        let before = count().await;
        assert_mentions(&error(&session, "INSERT INTO e VALUES (1, 'a'), (2, NULL)").await, &["\"k\"", "NULL"]);
        error(&session, &format!("INSERT INTO e SELECT v, k FROM ({})", FAILING[0])).await;
        assert_eq!(count().await, before);
        assert_eq!(value(&session, "INSERT INTO e VALUES (1, 'a'), (2, 'b=/c')").await, 2);
        assert_eq!(value(&session, "SELECT SUM(v) FROM e WHERE k IN ('a', 'b=/c')").await, 3);
        assert_eq!(count().await, before + 2);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_extension_is_followed_or_refused() {
    let (session, folder) = (session(), TempDir::new().unwrap());
    let copy = |name: &str, more: &str| {
        format!("COPY (SELECT 1 AS a, 'x,y' AS b) TO '{}/{name}' {more}", folder.path().display())
    };
    for (name, more, cause) in [
        ("a.xlsx", "", "xlsx"),
        ("a.csv", "STORED AS XLSX", "xlsx"),
        ("a.csv.bz2", "STORED AS CSV", ".bz2"),
        ("a.gz", "", "STORED AS"),
    ] {
        assert_mentions(&error(&session, &copy(name, more)).await, &[cause]);
    }
    assert_eq!(files(folder.path()), BTreeMap::new());
    for (name, more) in [
        ("a.tsv", ""),
        ("b.tsv", "OPTIONS (delimiter '|')"),
        ("a.jsonl.zst", ""),
        ("a.CSV.gz", ""),
        ("b.gz", "STORED AS CSV OPTIONS (compression gzip)"),
        ("folder/", "STORED AS CSV OPTIONS (compression gzip)"),
    ] {
        rows(&session, &copy(name, more)).await.unwrap();
    }
    let written = files(folder.path());
    assert_eq!(written["a.tsv"], b"a\tb\n1\tx,y\n");
    assert_eq!(written["b.tsv"], b"a|b\n1|x,y\n");
    assert_eq!(zstd::decode_all(&*written["a.jsonl.zst"]).unwrap(), b"{\"a\":1,\"b\":\"x,y\"}\n");
    let in_folder = written.keys().find(|path| path.starts_with("folder/") && path.ends_with(".csv.gz")).unwrap();
    for name in ["a.CSV.gz", "b.gz", in_folder] {
        assert_eq!(gunzip(&written[name]), "a,b\n1,\"x,y\"\n");
    }
    for name in ["p.parquet", "p.arrow"] {
        rows(&session, &copy(name, "")).await.unwrap();
        assert_eq!(value(&session, &format!("SELECT b FROM '{}/{name}'", folder.path().display())).await, "x,y");
    }
}

#[tokio::test]
async fn a_statement_that_would_change_nothing_is_an_error() {
    let (session, folder) = (session(), TempDir::new().unwrap());
    for sql in [
        "DROP TABLE dimBaseballTeams",
        "DROP TABLE IF EXISTS pinot.default.dimBaseballTeams_OFFLINE",
        "DROP VIEW IF EXISTS dimBaseballTeams",
        "CREATE OR REPLACE TABLE dimBaseballTeams AS SELECT 1",
        "CREATE OR REPLACE VIEW dimBaseballTeams AS SELECT 1",
    ] {
        assert_mentions(&error(&session, sql).await, &["is a Pinot table"]);
    }
    let file = folder.path().join("a.csv");
    fs::write(&file, "a\n1\n").unwrap();
    assert_mentions(&error(&session, &format!("DROP TABLE '{}'", file.display())).await, &["was not dropped"]);
    for sql in [
        "TRUNCATE TABLE dimBaseballTeams",
        "ALTER TABLE dimBaseballTeams RENAME TO t",
        "CREATE INDEX i ON dimBaseballTeams (\"teamID\")",
        "DROP SCHEMA IF EXISTS default CASCADE",
        "BEGIN",
        "ROLLBACK",
    ] {
        assert!(rows(&session, sql).await.is_err(), "{sql}");
    }
    for sql in ["CREATE TABLE own AS SELECT 1", "DROP TABLE own", "DROP TABLE IF EXISTS own"] {
        rows(&session, sql).await.unwrap();
    }
    assert_eq!(value(&session, "SELECT COUNT(*) FROM dimBaseballTeams").await, 51);
}

#[tokio::test]
async fn to_char_refuses_a_pattern_that_it_would_give_back() {
    let session = session();
    for pattern in ["'YYYY-MM-DD'", "'Mon'", "'HH24:' || '%M'"] {
        for function in ["to_char", "date_format"] {
            let sql = format!("SELECT {function}(DATE '2024-03-05', {pattern})");
            assert_mentions(&error(&session, &sql).await, &["%Y-%m-%d"]);
        }
    }
    let varying = |second: &str| {
        format!("SELECT MAX(to_char(DATE '2024-03-05', p)) FROM (VALUES ('%d'), (NULL), ('{second}')) t(p)")
    };
    assert_mentions(&error(&session, &varying("DD")).await, &["not 'DD'"]);
    assert_eq!(value(&session, &varying("%Y")).await, "2024");
    assert_eq!(value(&session, "SELECT to_char(DATE '2024-03-05', 'day %d')").await, "day 05");
}
