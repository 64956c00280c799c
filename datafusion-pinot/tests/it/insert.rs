//! `INSERT INTO` a server's directory.

use serde_json::json;

use crate::support::{assert_mentions, builder, error, session, state, value};

#[tokio::test(flavor = "multi_thread")]
async fn inserted_rows_join_the_table_and_a_failure_adds_none() {
    let state = state("offline");
    let mut session = session(builder(&state, "server"), true);
    let (count, before) = ("SELECT COUNT(*) FROM orders", value(&mut session, "SELECT COUNT(*) FROM orders").await);
    for _ in 0..2 {
        assert_eq!(value(&mut session, "INSERT INTO orders SELECT * FROM orders LIMIT 7").await, 7);
    }
    let after = json!(before.as_i64().unwrap() + 14);
    assert_eq!(value(&mut session, count).await, after);

    assert_mentions(&error(&mut session, "INSERT INTO orders (quantity) VALUES (1.5)").await, &["1.5"]);
    assert_mentions(&error(&mut session, "INSERT OVERWRITE orders SELECT * FROM orders").await, &["--controller"]);
    assert_eq!(value(&mut session, count).await, after);
}
