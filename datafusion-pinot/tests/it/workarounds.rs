//! Each fault of DataFusion's that is worked around: that DataFusion alone still has it, and that no route of ours does.

use std::fs::{self, File};
use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, DictionaryArray, Float64Array, Int32Array, ListArray, RecordBatch, StringArray,
};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::Result;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::functions_aggregate::expr_fn::sum;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::prelude::{SessionConfig, SessionContext, cast, col};
use futures::FutureExt;
use tempfile::TempDir;

use crate::support::{assert_mentions, batches};

const TABLES: &str = "
    CREATE TABLE o(k INT, v INT) AS VALUES (1, 10), (2, 20), (NULL, 30), (4, 40), (5, NULL);
    CREATE TABLE i(k INT, w INT) AS VALUES (1, 1), (1, 2), (NULL, 3), (5, 4), (2, NULL), (2, 7);
    CREATE TABLE n(a INT, b INT) AS VALUES (3, 1), (1, 2), (7, 1), (5, 2), (2, 3), (8, 3), (4, 1), (6, 2);
    CREATE TABLE z(id INT, d DOUBLE, s VARCHAR) AS VALUES (1, 0.0, 'a'), (2, -0.0, 'b'), (3, 1.0, NULL);
    CREATE TABLE e AS SELECT ts, arrow_cast(ts, 'Timestamp(Millisecond, None)') AS ms, v FROM (VALUES
        (TIMESTAMP '2020-01-01 01:00:00', 1), (TIMESTAMP '2020-01-01 02:00:00', 2),
        (TIMESTAMP '2020-01-02 00:30:00', 3)) t(ts, v);
    CREATE EXTERNAL TABLE users STORED AS PARQUET LOCATION 'FOLDER/users.parquet';
    CREATE EXTERNAL TABLE orders STORED AS PARQUET LOCATION 'FOLDER/orders.parquet';
    CREATE EXTERNAL TABLE refunds STORED AS PARQUET LOCATION 'FOLDER/refunds.parquet';
    CREATE EXTERNAL TABLE required STORED AS PARQUET LOCATION 'FOLDER/required/';
    CREATE EXTERNAL TABLE swapped STORED AS CSV LOCATION 'FOLDER/swapped/';
    CREATE EXTERNAL TABLE spelt (a INT, month INT, who VARCHAR) STORED AS PARQUET PARTITIONED BY (who, month) LOCATION 'FOLDER/spelt/'";

fn write_files() -> TempDir {
    let folder = TempDir::new().unwrap();
    let numbers = |values: &[i32]| Arc::new(Int32Array::from(values.to_vec())) as ArrayRef;
    let write = |name: &str, columns: Vec<(&str, ArrayRef)>| {
        let (path, batch) = (folder.path().join(name), RecordBatch::try_from_iter(columns).unwrap());
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let mut writer = ArrowWriter::try_new(File::create(path).unwrap(), batch.schema(), None).unwrap();
        writer.write(&batch).unwrap();
        writer.close().unwrap();
    };
    write("users.parquet", vec![("id", numbers(&[1, 2]))]);
    write(
        "orders.parquet",
        vec![
            ("id", numbers(&[100, 101, 102])),
            ("user_id", numbers(&[1, 2, 1])),
            ("x", Arc::new(Float64Array::from(vec![1.0, f64::NAN, 1.0]))),
            ("signed", Arc::new(Float64Array::from(vec![1.0, -f64::NAN, 1.0]))),
            (
                "list",
                Arc::new(ListArray::from_iter_primitive::<Float64Type, _, _>([Some([Some(1.0), Some(-f64::NAN)]); 3])),
            ),
            (
                "coded",
                Arc::new(DictionaryArray::new(
                    Int32Array::from(vec![0; 3]),
                    Arc::new(Float64Array::from(vec![-f64::NAN])),
                )),
            ),
            ("s", Arc::new(StringArray::from(vec!["9", "10", "100"]))),
        ],
    );
    write("refunds.parquet", vec![("order_id", numbers(&[101]))]);
    write("required/1.parquet", vec![("a", numbers(&[1])), ("b", numbers(&[2]))]);
    write("required/2.parquet", vec![("a", numbers(&[3]))]);
    write("spelt/who=a%40b/month=1/1.parquet", vec![("a", numbers(&[1]))]);
    write("spelt/who=c/month=01/1.parquet", vec![("a", numbers(&[2]))]);
    fs::create_dir(folder.path().join("swapped")).unwrap();
    fs::write(folder.path().join("swapped/1.csv"), "a,b\n1,2\n").unwrap();
    fs::write(folder.path().join("swapped/2.csv"), "b,a\n20,10\n").unwrap();
    folder
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Route {
    DataFusionAlone,
    ContextSql,
    SessionSql,
    Execute,
}

/// The rows of the last statement.
async fn run(script: &str, context: SessionContext, route: Route) -> Result<Vec<String>> {
    let session = (route != Route::DataFusionAlone).then(|| datafusion_pinot::install(&context));
    let mut last = Vec::new();
    for sql in script.split(';') {
        last = match (route, &session) {
            (Route::SessionSql, Some(session)) => session.sql(sql).await?.collect().await?,
            (Route::Execute, Some(session)) => batches(session, sql).await?,
            _ => context.sql(sql).await?.collect().await?,
        };
    }
    let options = FormatOptions::new().with_null("NULL");
    let mut rows = Vec::new();
    for batch in last {
        let columns: Vec<_> =
            batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options).unwrap()).collect();
        let text = |row| columns.iter().map(|column| column.value(row).to_string()).collect::<Vec<_>>().join(",");
        rows.extend((0..batch.num_rows()).map(text));
    }
    Ok(rows)
}

/// A context with the tables that `sql` names.
async fn context_for(sql: &str, folder: &Path, partitions: usize) -> SessionContext {
    let context = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(partitions));
    let words: Vec<&str> = sql.split(|c: char| !c.is_alphanumeric()).collect();
    for definition in TABLES.replace("FOLDER", &folder.display().to_string()).split(';') {
        let name = definition.split_once("TABLE ").unwrap().1.split([' ', '(']).next().unwrap();
        if words.contains(&name) {
            context.sql(definition).await.unwrap();
        }
    }
    context
}

/// `Err` has what came in place of `expected`.
async fn judge(sql: &str, expected: &str, context: SessionContext, route: Route) -> Result<(), String> {
    let outcome = AssertUnwindSafe(run(sql, context, route)).catch_unwind().await.map_err(|_| "a panic")?;
    let (kind, text) = (&expected[..1], expected[1..].trim());
    let mut wanted: Vec<&str> = text.split(" | ").filter(|row| !row.is_empty()).collect();
    match outcome {
        Err(error) if kind == "!" && error.to_string().contains(text) => Ok(()),
        Err(error) => Err(error.to_string()),
        Ok(mut rows) => {
            if kind == "=" {
                rows.sort();
                wanted.sort_unstable();
            }
            if kind != "!" && rows == wanted { Ok(()) } else { Err(rows.join(" | ")) }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn datafusion_has_each_fault_and_no_route_does() {
    let folder = write_files();
    let lines = include_str!("workarounds.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let lines: Vec<&str> = lines.collect();
    let mut failures = Vec::new();
    for [query, expected] in lines.as_chunks().0 {
        let sql = query.trim_start_matches("session: ").trim_start_matches("spared: ");
        let needs_session = query.starts_with("session: ");
        let mut is_still_needed = query.starts_with("spared: ");
        for partitions in [1, 4] {
            let context = || context_for(sql, folder.path(), partitions);
            is_still_needed |= judge(sql, expected, context().await, Route::DataFusionAlone).await.is_err();
            let routes = [Route::ContextSql, Route::SessionSql, Route::Execute];
            for route in routes.into_iter().filter(|route| !needs_session || *route != Route::ContextSql) {
                if let Err(found) = judge(sql, expected, context().await, route).await {
                    failures.push(format!("{sql}\n  {route:?} on {partitions} gives {found}"));
                    break;
                }
            }
        }
        if !is_still_needed {
            failures.push(format!("{sql}\n  DataFusion alone is right"));
        }
    }
    assert!(lines.len() > 200 && lines.len().is_multiple_of(2));
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[tokio::test(flavor = "multi_thread")]
async fn other_joins_of_the_same_form_as_a_set_operation_keep_their_duplicates() {
    let folder = write_files();
    let exists = "SELECT k FROM (SELECT k FROM i) a WHERE EXISTS (SELECT 1 FROM o WHERE o.k IS NOT DISTINCT FROM a.k)";
    for sql in [exists.to_owned(), format!("CREATE TABLE kept AS {exists}; SELECT * FROM kept")] {
        let context = context_for(&sql, folder.path(), 2).await;
        judge(&sql, "= 1 | 1 | 2 | 2 | 5 | NULL", context, Route::Execute).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_contexts_own_sql_refuses_a_merged_column_that_may_be_wrong() {
    let folder = write_files();
    for sql in ["SELECT * FROM o LEFT JOIN i USING (k)", "SELECT k FROM i NATURAL FULL JOIN o"] {
        let context = context_for(sql, folder.path(), 2).await;
        judge(sql, "! PinotSession::sql", context, Route::ContextSql).await.unwrap();
    }
    let sql = "SELECT * FROM i JOIN o USING (k) WHERE w = 7";
    judge(sql, "= 2,7,20", context_for(sql, folder.path(), 2).await, Route::ContextSql).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_data_frame_is_refused_only_where_an_added_key_could_split_its_groups() {
    let context = context_for("e", write_files().path(), 2).await;
    datafusion_pinot::install(&context);
    let by_time = context.table("e").await.unwrap().aggregate(vec![col("ts")], vec![sum(col("v")).alias("s")]).unwrap();
    let regrouped = |key| by_time.clone().aggregate(vec![key], vec![sum(col("s"))]).unwrap().count();
    assert_eq!(regrouped(col("ts")).await.unwrap(), 3);
    let refusal = regrouped(cast(col("ts"), DataType::Date32)).await.unwrap_err();
    assert_mentions(&refusal.to_string(), &["added s", "PinotSession::sql"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_sort_below_an_offset_can_spill() {
    let script = "SET datafusion.execution.target_partitions = 1; SET datafusion.execution.batch_size = 500;
        SET datafusion.execution.sort_spill_reservation_bytes = 1000000;
        SELECT sum(value), max(ascii(s)) FROM (
            SELECT value, repeat('x', 1000) || value AS s FROM range(50000) ORDER BY value % 1000, value OFFSET 1)";
    let runtime =
        RuntimeEnvBuilder::new().with_memory_pool(Arc::new(FairSpillPool::new(16 << 20))).build_arc().unwrap();
    let context = SessionContext::new_with_config_rt(SessionConfig::new(), runtime);
    assert_eq!(run(script, context, Route::Execute).await.unwrap(), ["1249975000,120"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_nested_loop_join_that_is_short_of_memory_fails() {
    let script = "SET datafusion.execution.target_partitions = 1; SET datafusion.execution.batch_size = 10;
        CREATE TABLE l AS SELECT value v, repeat('x', 10000) || value s FROM generate_series(1, 300);
        SET datafusion.execution.target_partitions = 2; SET datafusion.optimizer.join_reordering = false;
        SELECT octet_length(s) FROM l LEFT JOIN generate_series(1, 40) r(v) ON l.v < r.v";
    let context = || {
        let runtime = RuntimeEnvBuilder::new().with_memory_limit(1 << 20, 1.0).build_arc().unwrap();
        SessionContext::new_with_config_rt(SessionConfig::new(), runtime)
    };
    let alone = run(script, context(), Route::DataFusionAlone).await.unwrap();
    assert_ne!(alone.len(), 1041);
    assert_mentions(&run(script, context(), Route::Execute).await.unwrap_err().to_string(), &["Resources exhausted"]);
}

#[tokio::test]
async fn a_limit_that_is_used_twice_keeps_the_order_below_it() {
    let folder = write_files();
    for (rows, expected) in [
        ("SELECT DISTINCT ON (b) a FROM n ORDER BY b DESC, a DESC", "8"),
        ("SELECT * FROM (SELECT a FROM n ORDER BY a DESC LIMIT 3)", "8"),
        ("SELECT * FROM (VALUES (9), (1))", "9"),
        ("SELECT * FROM endless", "1"),
    ] {
        let sql = format!(
            "WITH RECURSIVE endless(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM endless), s AS ({rows} LIMIT 1)
             SELECT * FROM s UNION ALL SELECT * FROM s"
        );
        let context = context_for(&sql, folder.path(), 1).await;
        assert_eq!(run(&sql, context, Route::Execute).await.unwrap(), [expected; 2], "{rows}");
    }
}

#[tokio::test]
async fn other_conditions_move_past_a_random_one() {
    let folder = write_files();
    for sql in [
        "EXPLAIN WITH j AS (SELECT a FROM n JOIN o ON a = k) SELECT count(*) FROM j WHERE a = 4 AND random() < 0.5",
        "EXPLAIN SELECT count(*) FROM (SELECT * FROM n, o WHERE random() < 0.5) WHERE a = 4",
        "EXPLAIN SELECT count(*) FROM n LEFT JOIN o ON a = k AND random() < 0.5 WHERE a = 4",
    ] {
        let plans = run(sql, context_for(sql, folder.path(), 1).await, Route::SessionSql).await.unwrap();
        let place = |text: &str| plans[0].find(text).unwrap_or_else(|| panic!("no {text} in {}", plans[0]));
        assert!(place("Join") < place("Filter: n.a = Int32(4)"), "{}", plans[0]);
        assert!(place("random()") < place("Filter: n.a = Int32(4)"), "{}", plans[0]);
    }
}

#[tokio::test]
async fn queries_beside_a_refusal_still_run() {
    let folder = write_files();
    for (sql, expected) in [
        ("SELECT count(*) FROM (SELECT * FROM n WHERE a > 7) WHERE 1 / (a - 7) = 1 AND random() < 2", "= 1"),
        ("PREPARE p(TIMESTAMP(6)) AS SELECT $1; EXECUTE p('9999-12-31 00:00:00.0000000')", "= 9999-12-31T00:00:00"),
        ("SELECT sum(v) OVER (ORDER BY ts RANGE INTERVAL '1 day -1 hour' PRECEDING) FROM e", "= 1 | 3 | 5"),
        ("SELECT map_values(map(['a'], [INTERVAL '1 day']))", "= [1 days]"),
        (
            "SELECT median(DISTINCT b) OVER (ORDER BY a ROWS 2 PRECEDING) FROM n WHERE a < 6",
            "= 2.0 | 2.5 | 2.0 | 2.0 | 1.5",
        ),
    ] {
        let context = context_for(sql, folder.path(), 1).await;
        assert_eq!(judge(sql, expected, context, Route::Execute).await, Ok(()), "{sql}");
    }
}
