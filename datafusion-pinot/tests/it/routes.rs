//! What holds by every route to a result: guards on writes, exact integers, and dynamic filters on Pinot tables.

use std::sync::Arc;

use datafusion::common::{ParamValues, ScalarValue};
use datafusion::functions_aggregate::expr_fn::sum;
use datafusion::prelude::{SessionContext, col};
use datafusion_pinot::{Dialect, PinotSession};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{
    assert_mentions, batch_rows, builder, config, copy_folder, error, explain_analyze, rows, session, session_in,
    testdata, value,
};

/// A copy of the table `t`, with an INT `i`, and a LONG `ms`.
fn writable() -> TempDir {
    let folder = TempDir::new().unwrap();
    copy_folder(&testdata().join("dialect/data"), folder.path());
    folder
}

fn bare_context(folder: &TempDir) -> SessionContext {
    let context = SessionContext::new_with_config(config());
    context.register_catalog("pinot", Arc::new(builder(folder, "").build().unwrap()));
    context
}

async fn context_rows(context: &SessionContext, sql: &str) -> datafusion::common::Result<Vec<Value>> {
    Ok(context.sql(sql).await?.collect().await?.iter().flat_map(batch_rows).collect())
}

#[tokio::test(flavor = "multi_thread")]
async fn no_route_lets_an_insert_cut_a_value() {
    let folder = writable();
    let (context, insert) = (bare_context(&folder), "INSERT INTO t (i) VALUES (1.5)");
    assert_mentions(&context_rows(&context, insert).await.unwrap_err().to_string(), &["install"]);

    let session = datafusion_pinot::install(&context);
    let before = value(&session, "SELECT COUNT(*) FROM t").await;
    context.sql(&format!("PREPARE cut AS {insert}")).await.unwrap();
    rows(&session, &format!("PREPARE cut AS {insert}")).await.unwrap();
    for sql in [
        insert,
        &format!("EXPLAIN ANALYZE {insert}"),
        "EXECUTE cut",
        "INSERT INTO t (i) SELECT * FROM (VALUES (1.5)) v",
    ] {
        assert_mentions(&context_rows(&context, sql).await.unwrap_err().to_string(), &["1.5"]);
        assert_mentions(&error(&session, sql).await, &["1.5"]);
    }
    let statement = session.parse("INSERT INTO t (i) VALUES (?)").unwrap().only_statement().unwrap();
    let bound = async {
        let prepared = session.prepare(statement, Some(ParamValues::from(vec![ScalarValue::from(1.5)]))).await?;
        datafusion::physical_plan::common::collect(prepared.execute()?).await
    };
    assert!(bound.await.is_err());
    for (name, types) in [("guessed", ""), ("declared", "(INT)")] {
        let prepare = format!("PREPARE {name}{types} AS INSERT INTO t (i) VALUES ($1)");
        assert_mentions(&context_rows(&context, &prepare).await.unwrap_err().to_string(), &["PinotSession"]);
        rows(&session, &prepare).await.unwrap();
        assert_mentions(&error(&session, &format!("EXECUTE {name}(1.5)")).await, &["1.5"]);
    }
    assert_eq!(value(&session, "SELECT COUNT(*) FROM t").await, before);
    for sql in ["EXECUTE guessed(1234)", "EXECUTE declared(1234.0)"] {
        rows(&session, sql).await.unwrap();
    }
    assert_eq!(value(&session, "SELECT COUNT(*) FROM t WHERE i = 1234").await, json!(2));
}

#[tokio::test]
async fn a_prepared_statement_has_one_name_and_takes_its_number_of_constants() {
    let session = datafusion_pinot::install(&SessionContext::new());
    rows(&session, "PREPARE p(BIGINT) AS SELECT $1 + 1").await.unwrap();
    assert_eq!(value(&session, "EXECUTE p('2')").await, json!(3));
    for (sql, cause) in [
        ("PREPARE p AS SELECT 1", "already exists"),
        ("EXECUTE p(1, 2)", "takes 1 arguments, not 2"),
        ("EXECUTE p(random())", "must be a constant"),
    ] {
        assert_mentions(&error(&session, sql).await, &[cause]);
    }
    rows(&session, "DEALLOCATE p").await.unwrap();
    assert_mentions(&error(&session, "EXECUTE p(1)").await, &["no prepared statement p"]);
}

#[tokio::test]
async fn a_joins_filter_with_a_null_key_takes_both_zeros_for_equal() {
    let folder = writable();
    let session = session(builder(&folder, ""), true);
    let zeros = value(&session, "SELECT COUNT(*) FROM t WHERE f = 0").await;
    assert_ne!(zeros, json!(0));
    for zero in ["0.0", "-0.0"] {
        let keys = format!("(VALUES (CAST({zero} AS FLOAT)), (NULL)) v(f)");
        assert_eq!(value(&session, &format!("SELECT COUNT(*) FROM {keys} JOIN t ON v.f = t.f")).await, zeros);
    }
}

#[tokio::test]
async fn nested_keys_and_keys_inside_others_send_no_filter_to_a_scan() {
    let folder = writable();
    let session = datafusion_pinot::install(&bare_context(&folder));
    let plan = async |keys: &str| {
        let sql = format!("EXPLAIN SELECT a.l, a.i FROM t a JOIN t b ON a.grp = b.grp ORDER BY {keys} LIMIT 2");
        Value::from(rows(&session, &sql).await.unwrap()).to_string()
    };
    let by_rows = "SELECT COUNT(*) FROM t a JOIN t b ON (a.id, a.n) = (b.id, b.n)";
    assert_eq!(value(&session, by_rows).await, value(&session, "SELECT COUNT(*) FROM t").await);
    let filters = |plan: String| plan.matches("DynamicFilter").count();
    assert_eq!(filters(plan("a.l % a.i, a.id").await), filters(plan("a.l % a.i, a.i").await) + 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn whatever_writes_is_a_command() {
    let folder = writable();
    let session = session(builder(&folder, ""), true);
    for (sql, is_command) in [
        ("EXPLAIN ANALYZE INSERT INTO t (i) VALUES (1)", true),
        ("EXPLAIN INSERT INTO t (i) VALUES (1)", false),
        ("EXPLAIN ANALYZE SELECT i FROM t", false),
    ] {
        let statement = session.parse(sql).unwrap().only_statement().unwrap();
        assert_eq!(session.prepare(statement, None).await.unwrap().is_command(), is_command, "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_route_lets_a_copy_that_cannot_encode_a_row_replace_the_file() {
    let folder = writable();
    let context = bare_context(&folder);
    let session = datafusion_pinot::install(&context);
    let file = folder.path().join("out.csv");
    std::fs::write(&file, "old").unwrap();
    // CSV has no lists.
    let copy = format!("COPY (SELECT id, ints FROM t) TO '{}'", file.display());
    for sql in [copy.clone(), format!("EXPLAIN ANALYZE {copy}")] {
        context_rows(&context, &sql).await.unwrap_err();
        session.sql(&sql).await.unwrap().collect().await.unwrap_err();
        error(&session, &sql).await;
        assert_eq!(std::fs::read_to_string(&file).unwrap(), "old");
    }
    context_rows(&context, &format!("COPY (SELECT 1 AS one) TO '{}'", file.display())).await.unwrap();
    assert_eq!(std::fs::read_to_string(&file).unwrap(), "one\n1\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sum_fails_exactly_when_its_total_does_not_fit() {
    let folder = writable();
    let session = session(builder(&folder, ""), true);
    // Each INSERT is a segment, and so a partial total, of its own.
    for values in ["(901, 9223372036854775807), (902, 9223372036854775807)", "(903, -9223372036854775807), (904, 1)"] {
        value(&session, &format!("INSERT INTO t (id, ms) VALUES {values}")).await;
    }
    for with_rules in [true, false] {
        let session = crate::support::session(builder(&folder, ""), with_rules);
        for select in ["SUM(ms)", "SUM(ms), COUNT(DISTINCT ms > 0)", "SUM(ms) OVER ()", "SUM(ms) FILTER (WHERE id > 0)"]
        {
            let up_to = |last: i32| format!("SELECT {select} FROM t WHERE id BETWEEN 901 AND {last}");
            assert_eq!(value(&session, &up_to(903)).await, i64::MAX, "{select}");
            assert_mentions(&error(&session, &up_to(904)).await, &["overflows"]);
        }
        let grouped = "SELECT SUM(ms) FROM t WHERE id BETWEEN 901 AND 903 GROUP BY id / 100";
        assert_eq!(value(&session, grouped).await, i64::MAX);
        assert_mentions(
            &error(&session, "SELECT SUM(CAST(id / 1e-16 AS BIGINT)) FROM t WHERE id > 900").await,
            &["overflows"],
        );

        let table = session.sql("SELECT ms FROM t WHERE id > 900").await.unwrap();
        let total = table.aggregate(vec![], vec![sum(col("ms"))]).unwrap().collect().await;
        assert_mentions(&total.unwrap_err().to_string(), &["overflows"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn arithmetic_is_checked_unless_bounds_prove_that_needless() {
    // Only the scan knows the bounds, and a repartition would keep the projection out of it.
    let context = SessionContext::new_with_config(config().with_target_partitions(1));
    let session = session_in(context, datafusion_pinot::PinotCatalog::builder().filesystem(testdata()), true);
    let product = |factor: i64| format!("SELECT hits * {factor} AS n FROM baseballStats WHERE hits + {factor} > 0");
    assert!(!explain_analyze(&session, &product(1000)).await.contains("checked_"));
    let largest = |sql: &str| format!("SELECT MAX(n) FROM ({sql})");
    assert_eq!(value(&session, &largest(&product(1000))).await, 262_000);

    let fitting = format!("{} AND hits < 2", product(1 << 62));
    assert_mentions(&explain_analyze(&session, &fitting).await, &["checked_multiply"]);
    assert_eq!(value(&session, &largest(&fitting)).await, 1_i64 << 62);
    assert_mentions(&error(&session, &product(1 << 62)).await, &["overflows"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scan_takes_dynamic_filters_only_from_our_rule() {
    let folder = writable();
    let context = bare_context(&folder);
    let sql = "SELECT a.id, b.id FROM t a JOIN t b ON b.id = a.id + 1 JOIN (VALUES (3)) c(id) ON c.id = b.id";
    let plan = async || context_rows(&context, &format!("EXPLAIN {sql}")).await.unwrap()[1][1].to_string();
    assert_eq!(context_rows(&context, sql).await.unwrap(), [json!([2, 3])]);
    assert!(!plan().await.contains("hints="));

    let session = PinotSession::new(context.clone());
    assert_eq!(rows(&session, sql).await.unwrap(), [json!([2, 3])]);
    assert_mentions(&plan().await, &["hints="]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_merged_column_stands_where_the_dialect_puts_it() {
    let folder = writable();
    let sql =
        "SELECT * FROM (SELECT 'a' AS x, 1 AS id) l FULL JOIN (SELECT 'b' AS y, 2 AS id) r USING (id) ORDER BY id";
    let session = session(builder(&folder, ""), true);
    assert_eq!(rows(&session, sql).await.unwrap(), [json!(["a", 1, null]), json!([null, 2, "b"])]);
    let session = session.with_dialect(Dialect::Pinot);
    assert_eq!(rows(&session, sql).await.unwrap(), [json!([1, "a", null]), json!([2, null, "b"])]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_script_follows_the_settings_of_the_parser() {
    let folder = writable();
    let session = session(builder(&folder, ""), true);
    let mut script = session.parse(r#"SET datafusion.sql_parser.dialect = 'mysql'; SELECT "text""#).unwrap();
    session.execute(script.next().unwrap().unwrap()).await.unwrap();
    let text = session.execute(script.next().unwrap().unwrap()).await.unwrap();
    assert_eq!(batch_rows(&datafusion::physical_plan::common::collect(text).await.unwrap()[0]), [json!(["text"])]);

    rows(&session, "SET datafusion.sql_parser.recursion_limit = 5").await.unwrap();
    assert_mentions(&error(&session, "SELECT ((((((1))))))").await, &["RecursionLimitExceeded"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn tables_that_sql_names_use_the_sessions_cache() {
    let folder = writable();
    let session = session(builder(&folder, ""), true);
    let archive = TempDir::new().unwrap();
    let file = std::fs::File::create(archive.path().join("teams.tar.gz")).unwrap();
    let mut tar = tar::Builder::new(flate2::write::GzEncoder::new(file, flate2::Compression::fast()));
    tar.append_dir_all("teams", testdata().join("dimBaseballTeams_OFFLINE/dimBaseballTeams_0")).unwrap();
    tar.into_inner().unwrap().finish().unwrap();

    let sql = format!("SELECT COUNT(DISTINCT teamID) FROM read_pinot('{}/teams.tar.gz')", archive.path().display());
    assert_eq!(value(&session, &sql).await, 51);
    assert!(folder.path().join(".cache/unpacked").is_dir());
}

#[tokio::test(flavor = "multi_thread")]
async fn threads_share_a_session() {
    let session = Arc::new(session(datafusion_pinot::PinotCatalog::builder().filesystem(testdata()), true));
    let ask = |year: i64| {
        let session = Arc::clone(&session);
        tokio::spawn(async move {
            value(&session, &format!("SELECT MAX(yearID) FROM baseballStats WHERE yearID <= {year}")).await
        })
    };
    let answers = futures::future::try_join_all((1990..2010).map(ask)).await.unwrap();
    assert_eq!(answers, (1990..2010).map(Value::from).collect::<Vec<_>>());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_null_list_holds_no_placeholder() {
    let folder = writable();
    let session = session(builder(&folder, ""), true);
    let sql = "SELECT array_append(tags, 'x'), array_prepend(1, ints) FROM t WHERE id IN (3, 4) ORDER BY id";
    assert_eq!(rows(&session, sql).await.unwrap(), [json!([["w", "x"], [1]]), json!([["x"], [1, 4, 6, 8]])]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_names_of_a_merging_join_keep_their_scopes() {
    let folder = writable();
    let session = session(builder(&folder, ""), true);
    for (from, count) in [
        ("(SELECT id FROM t ORDER BY id LIMIT 3) l JOIN t USING (id)", 3),
        ("pinot.default.t JOIN (SELECT 1 AS id) USING (id)", 1),
        ("(SELECT 1 AS id UNION ALL BY NAME SELECT 1 AS id, 2 AS x) l NATURAL JOIN (SELECT 1 AS id, 2 AS x) r", 1),
        ("(SELECT (id) FROM t) l NATURAL JOIN (SELECT 1 AS id) r", 1),
        ("(WITH t AS (SELECT id FROM t) SELECT * FROM t NATURAL JOIN (SELECT 1 AS id, -7 AS i) r)", 1),
        ("(SELECT *, 1 AS k FROM generate_series(1, 3)) l NATURAL JOIN (SELECT 2 AS value) r", 1),
        ("(VALUES (1, 2), (3, 4)) l NATURAL JOIN (VALUES (1, 2)) r", 1),
        ("t JOIN (SELECT 1 AS id) r USING (id) WHERE EXISTS (SELECT 1 FROM (SELECT (id) FROM t) x WHERE id = 5)", 1),
        ("(SELECT DISTINCT * FROM (SELECT id FROM t) l RIGHT JOIN (SELECT -1 AS id) r USING (id) ORDER BY id)", 1),
    ] {
        assert_eq!(value(&session, &format!("SELECT COUNT(*) FROM {from}")).await, count, "{from}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scan_reports_the_constants_that_it_computes() {
    let folder = writable();
    let session = session(builder(&folder, ""), true);
    let sql = "SELECT 3 AS k, id FROM t WHERE id IN (1, 2) EXCEPT ALL SELECT 3, id FROM t WHERE id = 1";
    assert_eq!(rows(&session, sql).await.unwrap(), [json!([3, 2])]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_join_on_two_columns_takes_both_zeros_for_equal() {
    let folder = writable();
    let session = session(builder(&folder, ""), true);
    value(&session, "INSERT INTO t (id, f) VALUES (900, 0)").await;
    let sql = "SELECT COUNT(*) FROM (VALUES (900::INT, '-0.0'::REAL)) v(id, f) JOIN t ON t.id = v.id AND t.f = v.f";
    assert_eq!(value(&session, sql).await, 1);
}
