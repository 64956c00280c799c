//! The broker client, against mocks written from Pinot's source. `tools/live-check` uses a real cluster.

use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion_pinot::PinotCatalog;
use datafusion_pinot::pinot_client::{self, Broker, Connection, Query, Statement};
use futures::TryStreamExt;
use serde_json::{Value, json};

use crate::mock::{Reply, Server};
use crate::support::{assert_mentions, batch_rows, rows, session, testdata};

fn ok(body: &Value) -> Reply {
    Reply::Body(200, body.to_string().into())
}

/// A reply with a column of longs, and the fields of `extra`.
fn longs(values: impl IntoIterator<Item = i64>, mut extra: Value) -> Reply {
    let rows: Vec<_> = values.into_iter().map(|value| [value]).collect();
    extra["resultTable"] = json!({"dataSchema": {"columnNames": ["n"], "columnDataTypes": ["LONG"]}, "rows": rows});
    extra.as_object_mut().unwrap().entry("exceptions").or_insert(json!([]));
    ok(&extra)
}

async fn batches(broker: &Broker, query: Query) -> pinot_client::Result<Vec<Vec<Value>>> {
    broker.execute(&query).await?.into_stream().map_ok(|batch| batch_rows(&batch)).try_collect().await
}

fn query(sql: &str) -> Query {
    Query::new(sql).unwrap()
}

#[tokio::test]
async fn it_fails_over_keeps_longs_exact_and_keeps_parameters_as_values() {
    let (down, up) = (Server::start(|_| Reply::Body(503, Vec::new())), Server::start(|_| longs([i64::MAX], json!({}))));
    let broker = Broker::from_url(&format!("{},{}", down.url, up.url.trim_start_matches("http://"))).unwrap();
    let statement = Statement::new("SELECT n FROM t WHERE s = ? AND q = '?' LIMIT 5").unwrap();
    for _ in 0..2 {
        assert_eq!(batches(&broker, statement.bind(["' OR 1=1 --".into()])).await.unwrap(), [[json!([i64::MAX])]]);
    }
    assert!(!down.requests().is_empty());
    assert_mentions(&up.requests()[0].body, &["''' OR 1=1 --'", "q = '?'"]);
}

#[tokio::test]
async fn an_incomplete_result_is_an_error_unless_it_is_allowed() {
    for (sql, extra, cause) in [
        ("SELECT n FROM t", json!({}), "no LIMIT"),
        ("SELECT n FROM t LIMIT 99", json!({"numGroupsLimitReached": true}), "numGroupsLimitReached"),
        ("SELECT n FROM t LIMIT 99", json!({"partialResult": true}), "partial"),
        ("SELECT n FROM t LIMIT 99", json!({"numServersQueried": 2, "numServersResponded": 1}), "did not answer"),
        ("SELECT n FROM t LIMIT 99", json!({"exceptions": [{"errorCode": 305, "message": "unavailable"}]}), "305"),
    ] {
        let broker = Broker::from_url(&Server::start(move |_| longs(0..10, extra.clone())).url).unwrap();
        assert_mentions(&batches(&broker, query(sql)).await.unwrap_err().to_string(), &[cause]);
        assert_eq!(batches(&broker, query(sql).allowing_incomplete_results()).await.unwrap()[0].len(), 10);
    }
}

#[tokio::test]
async fn the_multi_stage_engine_pages_through_a_cursor() {
    let server = Server::start(|request| {
        let offset =
            request.path.split_once("offset=").map_or(0, |(_, rest)| rest.split('&').next().unwrap().parse().unwrap());
        longs(offset..12.min(offset + 5), json!({"requestId": "7", "offset": offset, "numRowsResultSet": 12}))
    });
    let query = query("SELECT n FROM t").with_multi_stage_engine().with_cursor(5).with_batch_rows(8);
    let found = batches(&Broker::from_url(&server.url).unwrap(), query).await.unwrap();
    assert_eq!((found[0].len(), found.concat()), (8, (0..12).map(|n| json!([n])).collect()));
    let requests = server.requests();
    assert_mentions(&requests[0].body, &["useMultistageEngine=true"]);
    assert!(requests[3].headers.starts_with("delete /responsestore/7 "), "{requests:?}");
}

#[tokio::test]
async fn a_refused_token_is_fetched_again() {
    let server = Server::start(|request| match request.headers.contains("bearer token1") {
        true => longs([1], json!({})),
        false => Reply::Body(401, Vec::new()),
    });
    let calls = AtomicUsize::new(0);
    let hook = move || std::future::ready(Ok::<_, String>(format!("token{}", calls.fetch_add(1, Ordering::Relaxed))));
    let broker = Broker::new(vec![Connection::new(&server.url).unwrap().with_token_hook(hook)]);
    assert_eq!(batches(&broker, query("SELECT n FROM t LIMIT 1")).await.unwrap(), [[json!([1])]]);
}

#[tokio::test(flavor = "multi_thread")]
async fn pinot_query_joins_with_local_tables() {
    let server = Server::start(|_| longs([262, -1], json!({})));
    let remote = format!("pinot_query('SELECT n FROM t LIMIT 5', 'url={}')", server.url);
    let sql = format!("SELECT DISTINCT n FROM {remote} JOIN baseballStats ON hits = n");
    assert_eq!(
        rows(&session(PinotCatalog::builder().filesystem(testdata()), true), &sql).await.unwrap(),
        [json!([262])]
    );
}

#[tokio::test]
async fn a_querys_own_timeout_takes_the_place_of_the_connections() {
    let server = Server::start(|_| longs([1], json!({})));
    let slow = query("SELECT n FROM t LIMIT 1").with_option("timeoutMs", "60000").unwrap();
    batches(&Broker::from_url(&server.url).unwrap(), slow).await.unwrap();
    assert_mentions(&server.requests()[0].body, &[r#""queryOptions":"timeoutMs=60000""#]);
}

/// Both brokers are in Tokyo. Pinot 0.11 prints constant times as text, and 1.5 as numbers.
#[tokio::test(flavor = "multi_thread")]
async fn a_broker_in_another_zone_is_an_error_until_that_is_stated() {
    let old =
        json!(["2024-01-15 21:00:00.0", "2024-01-15 12:00:00.0", "2024-07-15 21:00:00.0", "2024-07-15 12:00:00.0"]);
    let new = json!([1_705_320_000_000_i64, 1_705_287_600_000_i64, 1_721_044_800_000_i64, 1_721_012_400_000_i64]);
    for probe in [old, new] {
        let server = Server::start(move |request| {
            let row = if request.body.contains("CAST") { probe.clone() } else { json!(["1970-01-01 09:00:01.0"]) };
            let schema = json!({"columnNames": ["t"], "columnDataTypes": ["TIMESTAMP"]});
            ok(&json!({"resultTable": {"dataSchema": schema, "rows": [row]}, "exceptions": []}))
        });
        let session = session(PinotCatalog::builder().filesystem(testdata()), true);
        let sql =
            |zone| format!("SELECT * FROM pinot_query('SELECT t FROM t', 'time_zone={zone}', 'url={}')", server.url);
        assert_mentions(&rows(&session, &sql("UTC")).await.unwrap_err().to_string(), &["time zone is not UTC"]);
        assert_eq!(rows(&session, &sql("Asia/Tokyo")).await.unwrap(), [json!([1000])]);
    }
}
