//! Controller mode, against the replies that a real controller and broker gave.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use datafusion_pinot::{PinotCatalog, PinotCatalogBuilder};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::configs::{STATES, assert_answers, assert_brokers_answers};
use crate::mock::{Reply, Request, Server};
use crate::support::{assert_mentions, builder, copy_folder, error, read_json, rows, session, state, value};

pub fn json_reply(json: Value) -> Reply {
    Reply::Body(200, json.to_string().into())
}

fn download_name(request: &Request) -> Option<&str> {
    request.path.strip_prefix("/segments/").filter(|rest| rest.matches('/').count() == 1 && !rest.contains('?'))
}

/// The recorded reply, with the recorded download URLs pointing at `elsewhere`.
fn recorded(state: &Path, request: &Request, elsewhere: &str) -> Reply {
    let index = read_json(state.join("controller/index.json"));
    let entry = index
        .as_array()
        .unwrap()
        .iter()
        .find(|entry| entry["service"] == "controller" && entry["path"] == request.path.as_str());
    match (entry, download_name(request).and_then(|name| fs::read(state.join("deepstore").join(name)).ok())) {
        (Some(entry), _) => {
            let body = fs::read_to_string(state.join("controller").join(entry["file"].as_str().unwrap())).unwrap();
            Reply::Body(
                entry["status"].as_u64().unwrap() as u16,
                body.replace("http://localhost:9000", elsewhere).into(),
            )
        }
        (None, Some(archive)) => Reply::Body(200, archive),
        (None, None) => Reply::Body(404, r#"{"code": 404, "error": "not found"}"#.into()),
    }
}

/// A controller that gives the recorded replies, except where `instead` has one.
pub fn controller_with(state: &TempDir, instead: impl Fn(&Request) -> Option<Reply> + Send + Sync + 'static) -> Server {
    let (state, nowhere): (PathBuf, _) = (state.path().into(), Server::start(|_| Reply::Body(404, Vec::new())));
    Server::start(move |request| instead(request).unwrap_or_else(|| recorded(&state, request, &nowhere.url)))
}

pub fn controller(state: &TempDir) -> Server {
    controller_with(state, |_| None)
}

fn remote(state: &TempDir, server: &Server) -> PinotCatalogBuilder {
    PinotCatalog::builder().filesystem(format!("pinot+{}", server.url)).with_cache_dir(state.path().join(".cache"))
}

fn downloads(server: &Server) -> Vec<String> {
    server.requests().iter().filter_map(download_name).map(str::to_owned).collect()
}

#[tokio::test]
async fn every_state_gives_the_brokers_answers_from_files_from_downloads_and_from_a_snapshot() {
    for name in STATES {
        let state = state(name);
        let server = controller(&state);
        for location in ["server", "deepstore"] {
            assert_brokers_answers(
                &state,
                builder(&state, location).controller(&server.url),
                &format!("{name}/{location}"),
            )
            .await;
        }
        assert_eq!(downloads(&server), [""; 0]);
        assert_brokers_answers(&state, remote(&state, &server), name).await;

        let snapshot = remote(&state, &server).snapshot(&[]).unwrap();
        assert!(!snapshot.contains("kafka") && !snapshot.contains("http"), "{snapshot}");
        fs::write(state.path().join("snapshot.json"), snapshot).unwrap();
        assert_brokers_answers(
            &state,
            builder(&state, "deepstore").with_config(state.path().join("snapshot.json")),
            name,
        )
        .await;
    }
}

/// Every later release must read this file.
#[tokio::test]
async fn a_snapshot_of_format_version_1_opens() {
    let (state, snapshot) = (state("replaced"), crate::support::testdata().join("cluster/replaced-snapshot-v1.json"));
    assert_brokers_answers(&state, builder(&state, "server").with_config(&snapshot), "version 1").await;
    fs::remove_dir_all(state.path().join("server/shipments_OFFLINE/shipments_4")).unwrap();
    let failure =
        error(&session(builder(&state, "server").with_config(snapshot), true), "SELECT COUNT(*) FROM shipments").await;
    assert_mentions(&failure, &["live segment shipments_4", "none of the locations"]);
}

#[tokio::test]
async fn a_recent_controller_is_asked_once_for_all_records() {
    let state = state("offline");
    let record = |name: &str| {
        (
            name.to_owned(),
            read_json(state.path().join(format!("controller/segments-orders_OFFLINE-{name}-metadata.json"))),
        )
    };
    let records: Value = ["orders_0", "orders_1", "orders_2"].map(record).into_iter().collect();
    let server = controller_with(&state, move |request| {
        request.path.contains("zkmetadata").then(|| json_reply(records.clone()))
    });
    assert_brokers_answers(&state, builder(&state, "server").controller(&server.url), "1.5").await;
    assert!(server.requests().iter().all(|request| !request.path.ends_with("/metadata")));
}

#[tokio::test]
async fn a_stale_or_missing_copy_is_downloaded_and_one_that_cannot_be_had_is_an_error() {
    let state = state("offline");
    let (server, table) = (controller(&state), state.path().join("server/orders_OFFLINE"));
    fs::remove_dir_all(table.join("orders_0")).unwrap();
    copy_folder(&table.join("orders_2"), &table.join("orders_1"));
    let catalog = builder(&state, "server").controller(&server.url);
    assert_brokers_answers(&state, catalog.clone(), "stale").await;
    assert_eq!(downloads(&server).len(), 2);

    fs::remove_file(state.path().join("deepstore/orders/orders_0")).unwrap();
    let session = session(catalog.with_cache_dir(state.path().join(".other-cache")), true);
    for sql in ["SELECT COUNT(*) FROM orders", "SELECT id FROM orders"] {
        assert_mentions(&error(&session, sql).await, &["orders_0", "404"]);
    }
}

#[tokio::test]
async fn a_remote_table_opens_asynchronously() {
    let state = state("offline");
    let server = controller(&state);
    let catalog = remote(&state, &server).build_async().await.unwrap();
    assert_eq!(catalog.table_async("orders").await.unwrap().num_rows(), 160);
    assert_mentions(&catalog.table_async("absent").await.unwrap_err().to_string(), &["no table \"absent\""]);
}

#[tokio::test]
async fn time_prunes_before_any_download() {
    let state = state("offline");
    let server = controller(&state);
    let session = session(remote(&state, &server), true);
    assert_eq!(value(&session, "SELECT COUNT(*) FROM orders").await, json!(160));
    rows(&session, "SELECT id FROM orders WHERE ts < 1704100000000").await.unwrap();
    assert_eq!(downloads(&server), ["orders/orders_0"]);
}

#[tokio::test]
async fn a_segment_with_no_online_replica_is_left_out() {
    let state = state("offline");
    let ideal = json!({"REALTIME": null, "OFFLINE": {"orders_0": {"a": "OFFLINE"}, "orders_1": {"a": "OFFLINE", "b": "ONLINE"}}});
    let server = controller_with(&state, move |request| {
        request.path.ends_with("/idealstate").then(|| json_reply(ideal.clone()))
    });
    assert_eq!(value(&session(remote(&state, &server), true), "SELECT COUNT(*) FROM orders").await, json!(110));
}

#[tokio::test]
async fn a_fixed_time_boundary_overrules_the_computed_one() {
    let state = state("hybrid");
    let fixed = json!({"simpleFields": {"HYBRID_TABLE_TIME_BOUNDARY": "1"}});
    let server =
        controller_with(&state, move |request| request.path.starts_with("/zk/get").then(|| json_reply(fixed.clone())));
    let session = session(builder(&state, "server").controller(&server.url).with_committed_only(true), true);
    assert_eq!(
        value(&session, "SELECT SUM(id) FROM deliveries").await,
        value(&session, "SELECT SUM(id) FROM deliveries_REALTIME").await
    );
}

#[tokio::test]
async fn passing_failures_are_retried_and_lasting_ones_are_reported() {
    let (state, calls) = (state("offline"), AtomicUsize::new(0));
    let (archive, cuts) = (fs::read(state.path().join("deepstore/orders/orders_1")).unwrap(), AtomicUsize::new(0));
    let server = controller_with(&state, move |request| match request.path.as_str() {
        "/tables" if calls.fetch_add(1, Ordering::Relaxed) < 2 => Some(Reply::Body(503, Vec::new())),
        "/segments/orders/orders_1" if cuts.fetch_add(1, Ordering::Relaxed) < 2 => Some(Reply::Cut(archive.clone())),
        _ => None,
    });
    assert_brokers_answers(&state, remote(&state, &server), "retries").await;

    let down = Server::start(|_| Reply::Body(503, Vec::new()));
    assert_mentions(
        &error(&session(remote(&state, &down), true), "SELECT 1 FROM orders").await,
        &["/tables", "HTTP 503"],
    );
    assert_eq!(down.requests().len(), 4);
    let locked = Server::start(|_| Reply::Body(401, Vec::new()));
    assert_mentions(&error(&session(remote(&state, &locked), true), "SELECT 1 FROM sales.orders").await, &["401"]);
}

#[tokio::test]
async fn credentials_go_to_the_controller_and_to_no_other_host_or_message() {
    let state = state("offline");
    let folder = state.path().to_owned();
    let store = Server::start({
        let folder = folder.clone();
        move |request| recorded(&folder, request, "")
    });
    let elsewhere = store.url.clone();
    let server = Server::start(move |request| match download_name(request) {
        _ if !request.headers.contains("authorization: basic yw5uonnly3jlda==") => {
            Reply::Body(401, request.headers.clone().into())
        }
        Some("orders/orders_0") => Reply::Redirect(format!("{elsewhere}{}", request.path)),
        Some(_) => Reply::Body(404, Vec::new()),
        None => recorded(&folder, request, &elsewhere),
    });
    let catalog = |credentials: &str| {
        remote(&state, &server).controller(server.url.replace("//", credentials)).with_header("X-Key", "secret")
    };
    assert_brokers_answers(&state, catalog("//ann:secret@"), "credentials").await;
    assert!(server.requests().iter().all(|request| request.headers.contains("x-key: secret")));
    assert_eq!(downloads(&store).len(), 3);
    assert!(
        store
            .requests()
            .iter()
            .all(|request| !request.headers.contains("authorization") && !request.headers.contains("secret"))
    );

    let plan = session(catalog("//ann:secret@"), true)
        .sql("SELECT id FROM orders")
        .await
        .unwrap()
        .create_physical_plan()
        .await
        .unwrap();
    let failure = error(&session(catalog("//ann:wrong-secret@"), true), "SELECT 1 FROM orders").await;
    assert_mentions(&failure, &["HTTP 401"]);
    assert!(!format!("{failure} {plan:?} {:?}", catalog("//ann:secret@").build()).contains("secret"));
}

/// Answers the queries for consuming rows from the rows that the real broker gave. `lost` rows of each go missing.
fn broker(state: &TempDir, lost: usize) -> Server {
    let recorded = read_json(state.path().join("rows-consuming.json"));
    Server::start(move |request| {
        let body: Value = serde_json::from_str(&request.body).unwrap();
        let sql = body["sql"].as_str().unwrap();
        let (select, names) =
            (sql.split(" FROM ").next().unwrap(), recorded["sql"].as_str().unwrap().split(" FROM ").next().unwrap());
        let names: Vec<&str> = names["SELECT ".len()..].split(", ").collect();
        let rows: Vec<&Value> =
            recorded["rows"].as_array().unwrap().iter().filter(|row| sql.contains(row[0].as_str().unwrap())).collect();
        let cell = |row: &Value, name: &str| {
            row[names.iter().position(|known| *known == name.trim_matches('"')).unwrap()].clone()
        };
        let rows: Value = match &select["SELECT ".len()..] {
            "COUNT(*)" => json!([[rows.len()]]),
            columns => rows
                .iter()
                .rev()
                .skip(lost)
                .map(|row| columns.split(", ").map(|name| cell(row, name)).collect::<Value>())
                .collect(),
        };
        json_reply(json!({"resultTable": {"rows": rows}, "exceptions": []}))
    })
}

#[tokio::test]
async fn consuming_rows_come_from_the_broker_whole_or_not_at_all() {
    let state = state("realtime");
    let (whole, lossy) = (broker(&state, 0), broker(&state, 1));
    let named = json!([{"host": "127.0.0.1", "port": whole.url.rsplit(':').next().unwrap().parse::<u16>().unwrap()}]);
    let server = controller_with(&state, move |request| {
        request.path.starts_with("/v2/brokers").then(|| json_reply(named.clone()))
    });
    let catalog = builder(&state, "server").controller(&server.url).with_bearer_token("abc");
    let mut answers = read_json(state.path().join("answers.json")).as_array().unwrap().clone();
    answers.push(read_json(state.path().join("rows-by-segment.json")));
    assert_answers(&answers, catalog.clone(), "consuming").await;
    assert!(
        whole
            .requests()
            .iter()
            .all(|request| request.headers.contains("bearer abc") && request.body.contains("skipUpsert=true"))
    );

    let failure = error(&session(catalog.with_broker(&lossy.url), true), "SELECT COUNT(*) FROM sales").await;
    assert_mentions(&failure, &["consuming rows", "the broker sent", "--committed-only"]);
}

#[tokio::test]
async fn a_statement_looks_at_its_table_once() {
    let state = state("offline");
    let server = controller(&state);
    let looks = || server.requests().iter().filter(|request| request.path.ends_with("/schema")).count();
    let session = session(remote(&state, &server), true);
    let join = "SELECT COUNT(*) FROM (SELECT * FROM v UNION ALL SELECT * FROM v)";
    rows(&session, "CREATE VIEW v AS SELECT * FROM orders").await.unwrap();
    assert_eq!(looks(), 1);
    value(&session, join).await;
    assert_eq!(looks(), 2);
    let both = "SELECT COUNT(*) FROM v JOIN orders USING (id)";
    value(&session, both).await;
    assert_eq!(looks(), 3);
    session.sql(both).await.unwrap().collect().await.unwrap();
    assert_eq!(looks(), 4);
}

fn remove_segment(reply: &mut Value, segment: &str) {
    match reply {
        Value::Object(fields) => {
            fields.remove(segment);
            fields.values_mut().for_each(|field| remove_segment(field, segment));
        }
        Value::Array(items) => {
            items.retain(|item| item != segment);
            items.iter_mut().for_each(|item| remove_segment(item, segment));
        }
        _ => {}
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_overwrite_replaces_a_segment_that_came_after_its_table_was_opened() {
    let state = state("offline");
    let has_arrived = Arc::new(AtomicBool::new(false));
    let (folder, is_listed) = (state.path().to_owned(), Arc::clone(&has_arrived));
    let server = controller_with(&state, move |request| match recorded(&folder, request, "http://127.0.0.1:1") {
        Reply::Body(200, body) if !is_listed.load(Ordering::SeqCst) => {
            let mut reply = serde_json::from_slice(&body).ok()?;
            remove_segment(&mut reply, "orders_2");
            Some(json_reply(reply))
        }
        _ => None,
    });
    let session = session(builder(&state, "server").controller(&server.url), true);
    let table = builder(&state, "server").controller(&server.url).build().unwrap().table("orders").unwrap();
    assert_eq!(table.num_segments(), 2);
    session.context().register_table("opened", Arc::new(table)).unwrap();

    has_arrived.store(true, Ordering::SeqCst);
    // The mock takes no uploads, but it has been told what they would replace.
    error(&session, "INSERT OVERWRITE opened SELECT * FROM opened").await;
    let requests = server.requests();
    let replacement = requests.iter().find(|request| request.path.contains("startReplaceSegments")).unwrap();
    assert_mentions(&replacement.body, &["orders_0", "orders_1", "orders_2"]);
}
