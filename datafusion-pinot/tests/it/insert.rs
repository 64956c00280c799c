//! `INSERT INTO` a server's directory, and `COPY`.

use datafusion_pinot::Dialect;
use serde_json::json;

use crate::support::{assert_mentions, builder, copy_folder, error, session, state, testdata, value};

#[tokio::test(flavor = "multi_thread")]
async fn inserted_rows_join_the_table_and_a_failure_adds_none() {
    let state = state("offline");
    let session = session(builder(&state, "server"), true);
    let (count, before) = ("SELECT COUNT(*) FROM orders", value(&session, "SELECT COUNT(*) FROM orders").await);
    for _ in 0..2 {
        assert_eq!(value(&session, "INSERT INTO orders SELECT * FROM orders LIMIT 7").await, 7);
    }
    let after = json!(before.as_i64().unwrap() + 14);
    assert_eq!(value(&session, count).await, after);

    assert_mentions(&error(&session, "INSERT INTO orders (quantity) VALUES (1.5)").await, &["1.5"]);
    assert_mentions(&error(&session, "INSERT OVERWRITE orders SELECT * FROM orders").await, &["--controller"]);
    assert_eq!(value(&session, count).await, after);
}

#[tokio::test(flavor = "multi_thread")]
async fn segments_that_a_killed_writer_had_moved_in_are_unseen_and_the_next_writer_removes_them() {
    let (state, count) = (state("offline"), "SELECT COUNT(*) FROM orders");
    let (session, table) = (session(builder(&state, "server"), true), state.path().join("server/orders_OFFLINE"));
    let before = value(&session, count).await.as_i64().unwrap();
    std::fs::write(table.join(".uncommitted"), "orders_moved\norders_not_yet\n").unwrap();
    copy_folder(&table.join("orders_0"), &table.join("orders_moved"));
    let hidden = table.join(".datafusion-pinot-killed.tmp");
    copy_folder(&table.join("orders_0"), &hidden.join("orders_not_yet"));
    std::fs::write(hidden.join("lock"), [0]).unwrap();
    assert_eq!(value(&session, count).await, before);

    value(&session, "INSERT INTO orders SELECT * FROM orders LIMIT 1").await;
    assert_eq!(value(&session, count).await, before + 1);
    assert!([table.join(".uncommitted"), table.join("orders_moved"), hidden].iter().all(|left| !left.exists()));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_insert_into_a_hybrid_tables_directory_keeps_its_time_boundary() {
    let state = state("hybrid");
    let session = session(builder(&state, "server").with_append_only(true), true);
    let insert = |half: &str| format!("INSERT INTO deliveries_OFFLINE SELECT * FROM deliveries_{half}");
    assert_mentions(&error(&session, &insert("REALTIME")).await, &["time boundary", "--force"]);
    assert_eq!(value(&session, &(insert("OFFLINE") + " LIMIT 1")).await, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_insert_never_changes_a_value() {
    let (folder, dialect) = (tempfile::TempDir::new().unwrap(), testdata().join("dialect"));
    copy_folder(&dialect.join("data"), folder.path());
    let own = session(builder(&folder, ""), true);
    for (column, given, cause) in [
        ("ms", "now()", "no unit"),
        ("i", "DATE '2024-01-01'", "no unit"),
        ("ints", "[1.9, 2.0]", "1.9"),
        ("ts", "'2024-01-01 00:00:00.123456'", "would change"),
        ("f", "1e300", "too large"),
        ("price", "12345678901234567890123", "as text"),
    ] {
        assert_mentions(&error(&own, &format!("INSERT INTO t ({column}) VALUES ({given})")).await, &[cause]);
    }
    let pinot = own.with_dialect(Dialect::Pinot);
    assert_eq!(value(&pinot, "INSERT INTO t (id, bin, ints) VALUES (40, 'beef', [1.0, 2.0])").await, 1);
    assert_eq!(value(&pinot, "SELECT ints FROM t WHERE bin = 'beef'").await, json!([1, 2]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_whose_query_fails_keeps_the_old_file() {
    let (state, select) = (state("offline"), "SELECT 1 / (value - 90000) FROM generate_series(1, 99999)");
    let session = session(builder(&state, "server"), true);
    for file in ["out.csv", "out.parquet"].map(|name| state.path().join(name)) {
        std::fs::write(&file, "old").unwrap();
        let copy = session.sql(&format!("COPY ({select}) TO '{}'", file.display())).await.unwrap();
        assert_mentions(&copy.collect().await.unwrap_err().to_string(), &["Divide by zero"]);
        assert_eq!(std::fs::read_to_string(file).unwrap(), "old");
    }
}
