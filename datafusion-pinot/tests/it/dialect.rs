//! Pinot's functions and dialect, against the answers that Pinot gave in `testdata/dialect`.
//!
//! `PINOT_ANSWERS` names another folder with `data/`, and the output of `pinot-judge query` as `pinot.jsonl`.

use std::path::{Path, PathBuf};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion_pinot::{Dialect, Nulls, PinotCatalog, PinotSession};
use serde_json::{Value, json};

use crate::support::{
    Floats, assert_mentions, batches, error, explain_analyze, read_json, rows, same, session, testdata,
};

fn open(folder: &Path, dialect: Dialect, nulls: Nulls, with_rules: bool) -> PinotSession {
    session(PinotCatalog::builder().filesystem(folder.join("data")).with_nulls(nulls), with_rules).with_dialect(dialect)
}

/// Pinot prints a timestamp as text, and tells integers from doubles.
fn agrees(ours: &Value, expected: &Value) -> bool {
    match (ours, expected) {
        (Value::Array(ours), Value::Array(expected)) => {
            ours.len() == expected.len() && ours.iter().zip(expected).all(|(ours, expected)| agrees(ours, expected))
        }
        (Value::Number(_), Value::String(time)) if time.contains(':') => {
            let parsed = chrono::NaiveDateTime::parse_from_str(time, "%Y-%m-%d %H:%M:%S%.f");
            parsed.is_ok_and(|time| *ours == time.and_utc().timestamp_millis())
        }
        (Value::Number(_), Value::Number(_)) if ours.is_f64() != expected.is_f64() => false,
        _ => same(ours, expected, Floats::Close),
    }
}

/// Sorts rows so that both sides' spellings of one value come out alike.
fn sort_key(value: &Value) -> String {
    match value {
        Value::Array(items) => items.iter().map(sort_key).collect::<Vec<_>>().join("\0"),
        Value::Object(tagged) => tagged.values().map(sort_key).collect(),
        Value::Number(number) if number.is_f64() => format!("{:e}", number.as_f64().unwrap() as f32),
        other => other.to_string(),
    }
}

async fn check(session: &PinotSession, answers: &Path, checks_order: bool) {
    let (text, mut failures) = (std::fs::read_to_string(answers).unwrap(), Vec::new());
    assert!(!text.is_empty());
    for mut answer in text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        let (sql, mut expected) = (answer["sql"].take(), answer["rows"].take());
        let (sql, expected) =
            (sql.as_str().unwrap(), expected.as_array_mut().unwrap_or_else(|| panic!("{sql}: {answer}")));
        match rows(session, sql).await {
            Ok(mut ours) => {
                if !checks_order || !sql.contains("ORDER BY") {
                    [&mut ours, &mut *expected].into_iter().for_each(|rows| rows.sort_by_cached_key(sort_key));
                }
                let wrong = ours.iter().zip(&*expected).find(|(ours, expected)| !agrees(ours, expected));
                match wrong {
                    _ if ours.len() != expected.len() => {
                        failures.push(format!("{sql}: {} rows, not {}", ours.len(), expected.len()))
                    }
                    Some((ours, expected)) => failures.push(format!("{sql}:\n    {ours}, not\n    {expected}")),
                    None => {}
                }
            }
            Err(error) => failures.push(format!("{sql}: {:.300}", error.to_string())),
        }
    }
    assert!(failures.is_empty(), "{} failures:\n{}", failures.len(), failures[..failures.len().min(40)].join("\n"));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_dialect_gives_pinots_answers() {
    if let Some(folder) = std::env::var_os("PINOT_ANSWERS").map(PathBuf::from) {
        return check(&open(&folder, Dialect::Pinot, Nulls::Null, true), &folder.join("pinot.jsonl"), false).await;
    }
    let folder = testdata().join("dialect");
    for (answers, with_rules) in [("pinot", true), ("pinot", false), ("both", true), ("both", false)] {
        let session = open(&folder, Dialect::Pinot, Nulls::Null, with_rules);
        check(&session, &folder.join(answers).with_extension("jsonl"), true).await;
    }
}

#[tokio::test]
async fn functions_with_free_names_give_pinots_answers_in_the_default_dialect() {
    let folder = testdata().join("dialect");
    check(&open(&folder, Dialect::DataFusion, Nulls::Defaults, true), &folder.join("both.jsonl"), true).await;
}

#[tokio::test]
async fn what_cannot_be_answered_is_an_error_that_names_it() {
    let session = open(&testdata().join("dialect"), Dialect::Pinot, Nulls::Null, true);
    for (sql, cause) in [
        ("SELECT id FROM t WHERE TEXT_MATCH(s, 'a')", "text_match"),
        ("SELECT ST_Point(d, d) FROM t", "st_point"),
        ("SELECT md5(bin) FROM t", "md5"),
        ("SELECT JSON_EXTRACT_SCALAR(doc, '$.a', 'STRING') FROM t", "nothing at $.a"),
        ("SELECT JSON_EXTRACT_SCALAR(doc, '$..a', 'STRING', '') FROM t", "$..a"),
        ("SELECT FromDateTime('2024-03-10 02:30', 'yyyy-MM-dd HH:mm', 'America/New_York')", "skipped"),
        ("SELECT DATETRUNC('day', ms, 'MILLISECONDS', 'Mars/Olympus') FROM t", "Mars/Olympus"),
        ("SELECT id FROM t WHERE REGEXP_LIKE(s, '(?=a)')", "look-around"),
        ("SELECT regexpExtract(s, '(a*)*') FROM t", "can be empty"),
        ("SELECT regexpReplace(s, 'x*', '-') FROM t", "cut 😀 in two"),
        ("SELECT regexpReplace(s, 'a', '$1') FROM t", "names no group"),
        ("SELECT id FROM t WHERE REGEXP_LIKE(s, '(?U)a')", "(?U"),
        ("SELECT MINMAXRANGE(sqrt(d)) FROM t GROUP BY grp", "order of its rows"),
        ("SET enableNullHandling=true; SELECT MAX(i / i) FROM t GROUP BY grp", "order of its rows"),
        ("SELECT CAST(least(i, f) AS STRING) FROM t", "as text"),
        ("SELECT id FROM t WHERE now() - ts > INTERVAL '1' DAY", "no intervals"),
        ("WITH s AS (SELECT id FROM t ORDER BY random() LIMIT 2) SELECT * FROM s, s AS other", "more than once"),
        ("SELECT FLOOR(ms TO DAY) FROM t", "takes no unit"),
        ("SELECT CEIL(d, 1) FROM t", "takes no scale"),
        ("SELECT CASE WHEN b THEN i ELSE '1.5' END FROM t", "1.5"),
        ("SELECT JSON_EXTRACT_SCALAR(doc, '$.a', 'INT', NULL) FROM t", "NULL as the default"),
        ("SELECT id FROM t WHERE i = 'x'", "not a number"),
        ("SELECT PERCENTILE(i, 101) FROM t", "0 to 100"),
        ("SELECT price / 7 FROM t", "cast it to DOUBLE"),
        ("SET skipUpsert=true; SELECT 1", "--as-stored"),
        ("SELECT upper(grp) FROM t GROUP BY grp", "GROUP BY"),
        ("SELECT COUNT(*) FROM t HAVING COUNT(*) > 99", "HAVING"),
    ] {
        assert_mentions(&error(&session, sql).await, &[cause]);
    }
}

#[tokio::test]
async fn the_default_dialect_keeps_its_meanings_and_points_to_the_other() {
    let session = open(&testdata().join("dialect"), Dialect::DataFusion, Nulls::Null, true);
    let sql = "SELECT 7 / 2, substr('abc', 1, 1), arrow_typeof(datetrunc('day', ts)) LIKE 'Timestamp%' FROM t LIMIT 1";
    assert_eq!(rows(&session, sql).await.unwrap(), [json!([3, "a", 1])]);
    for sql in [
        "SELECT id FROM t WHERE tags = 'x'",
        "SELECT id, id FROM t",
        "SELECT CAST(i AS LONG) FROM t",
        "SET enableNullHandling=true",
        "SELECT id FROM t OPTION(timeoutMs=1)",
    ] {
        assert_mentions(&error(&session, sql).await, &["--dialect pinot"]);
    }
    assert!(!error(&session, "SELECT nothing FROM t").await.contains("dialect"));
}

#[tokio::test]
async fn the_dialect_keeps_pushdowns_and_names_outputs_as_pinot_does() -> Result<()> {
    let session = open(&testdata().join("dialect"), Dialect::Pinot, Nulls::Null, true);
    let sql = r#"SELECT tags, SUM("I"), COUNT(*) AS Total, tags FROM t WHERE ints > 1 AND s LIKE 'a%' GROUP BY tags"#;
    let plan = explain_analyze(&session, sql).await;
    assert!(plan.contains("pinot aggregate") && !plan.contains("Unnest") && !plan.contains("FilterExec"), "{plan}");
    let result: Vec<RecordBatch> = batches(&session, sql).await?;
    let names: Vec<_> = result[0].schema_ref().fields().iter().map(|field| field.name()).collect();
    assert_eq!(names, ["tags", "sum(I)", "Total", "tags_2"]);
    Ok(())
}

#[tokio::test]
async fn views_and_subqueries_keep_their_own_names_and_nulls() -> Result<()> {
    let session = open(&testdata().join("dialect"), Dialect::Pinot, Nulls::Null, true);
    batches(&session, "CREATE VIEW v AS SELECT id, n FROM t WHERE n IS NULL").await?;
    assert_eq!(rows(&session, "SELECT id FROM v ORDER BY id LIMIT 2").await?, [json!([0]), json!([3])]);
    let sql = "SELECT grp, COUNT(*) AS id FROM t GROUP BY grp HAVING grp IN (SELECT grp FROM t WHERE id = 1)";
    assert_eq!(rows(&session, sql).await?, [json!(["b", 4])]);
    assert_eq!(rows(&session, "SELECT id FROM t WHERE (grp, l) = ('b', -5)").await?, [json!([1])]);
    Ok(())
}

/// Larger tables reach the paths that a dozen rows do not: buckets found by bisection, and lists spread over blocks.
#[tokio::test(flavor = "multi_thread")]
async fn fast_paths_agree_with_plain_datafusion() {
    let queries = compare_paths("long-segment").await + &compare_paths("indexes-1.5.1").await;
    assert_mentions(&queries, &["DATETRUNC", ", mod("]);
}

/// Gives the queries that it ran.
async fn compare_paths(name: &str) -> String {
    let folder = crate::support::case(name);
    let open = |with_rules| session(crate::support::builder(&folder, "data"), with_rules).with_dialect(Dialect::Pinot);
    let (fast, plain) = (open(true), open(false));
    let catalog = crate::support::builder(&folder, "data").build().unwrap();
    let (table, mut queries) = (catalog.table_names().unwrap().remove(0), Vec::new());
    let columns = catalog.inspect(&table).unwrap().columns;
    let number = &columns.iter().find(|column| column.data_type == "INT" && !column.is_multi_value).unwrap().column;
    for column in &columns {
        let keys = match (column.data_type.as_str(), column.is_multi_value, &column.column) {
            (_, true, list) => vec![list.clone(), format!("{list}, mod({number}, 3)")],
            ("INT", _, time) if time == number || time == "id" => vec![
                format!("DATETRUNC('day', {time}, 'MINUTES', '+05:30')"),
                format!("DATETIMECONVERT({time}, '1:SECONDS:EPOCH', 'SIMPLE_DATE_FORMAT|yyyy-MM-dd HH', '1:HOURS')"),
                format!("DATETIMECONVERT({time}, '1:MINUTES:EPOCH', 'SIMPLE_DATE_FORMAT|HH', '1:HOURS')"),
            ],
            _ => Vec::new(),
        };
        let measures = format!("COUNT(*), SUM({number}), DISTINCTCOUNT(abs(mod({number}, 7)))");
        queries
            .extend(keys.iter().map(|key| {
                format!("SELECT {key}, {measures} FROM {table} WHERE mod({number}, 5) <> 1 GROUP BY {key}")
            }));
    }
    for sql in &queries {
        let [mut fast, mut plain] = [rows(&fast, sql).await.unwrap(), rows(&plain, sql).await.unwrap()];
        [&mut fast, &mut plain].into_iter().for_each(|rows| rows.sort_by_cached_key(sort_key));
        assert!(fast == plain, "{sql}");
    }
    queries.concat()
}

#[tokio::test]
async fn the_json_index_gives_what_parsing_does() {
    let folder = testdata().join("dialect");
    let (session, queries) = (
        open(&folder, Dialect::DataFusion, Nulls::Null, true),
        std::fs::read_to_string(folder.join("both.sql")).unwrap(),
    );
    let queries: Vec<_> = queries.lines().filter(|sql| sql.contains("JSON_MATCH(doc")).collect();
    assert!(queries.len() > 10);
    for sql in queries.into_iter().flat_map(|sql| [sql.to_owned(), sql.replacen("JSON_MATCH", "NOT JSON_MATCH", 1)]) {
        let parsed = sql.replace("JSON_MATCH(doc", "JSON_MATCH(doc || ''");
        assert_eq!(rows(&session, &sql).await.unwrap(), rows(&session, &parsed).await.unwrap(), "{sql}");
        assert_mentions(&explain_analyze(&session, &sql).await, &["json_index_uses=1"]);
    }
}

/// The index leaves out `hidden`, which the odd rows have, and a star-tree has the column as a dimension.
#[tokio::test]
async fn json_match_gives_the_indexs_answer_wherever_it_stands() {
    let folder = testdata().join("dialect/json");
    let matches = r#"JSON_MATCH(doc, '"$.shown" = 1 OR "$.hidden" = 1')"#;
    let lacks = r#"JSON_MATCH(doc, '"$.hidden" IS NULL')"#;
    let even = json!([[0], [2], [4], [6]]);
    let cases = [
        (format!("SELECT id FROM t WHERE {matches} OR random() > 2"), even.clone()),
        (format!("SELECT id FROM t WHERE {matches} OR id IN (SELECT 99)"), even.clone()),
        (format!("SELECT id FROM t WHERE CASE WHEN {matches} THEN id ELSE -1 END >= 0"), even.clone()),
        (format!("SELECT id FROM (SELECT id, doc FROM t LIMIT 99) WHERE {matches}"), even.clone()),
        (
            format!("SELECT a.id FROM t a JOIN (SELECT id FROM t) b ON a.id = b.id WHERE {matches} OR b.id > 9"),
            even.clone(),
        ),
        (
            format!(
                "SELECT a.id FROM t a WHERE EXISTS (SELECT 1 FROM (SELECT id FROM t) b WHERE b.id = a.id AND {matches})"
            ),
            even.clone(),
        ),
        (
            format!("SELECT id FROM (SELECT id, doc, RANK() OVER (ORDER BY id) AS r FROM t) WHERE r > 0 AND {matches}"),
            even.clone(),
        ),
        (format!("WITH c AS (SELECT id, doc FROM t UNION SELECT 1, '{{}}') SELECT id FROM c WHERE {matches}"), even),
        (format!("SELECT id, {matches}, {lacks} FROM t WHERE id < 2"), json!([[0, 1, 1], [1, 0, 1]])),
        (format!("SELECT {matches}, COUNT(*) FROM t GROUP BY 1"), json!([[0, 4], [1, 4]])),
        (format!("SELECT COUNT(*) FROM t GROUP BY doc HAVING {matches}"), json!([[4]])),
        (format!("SELECT COUNT(*) FILTER (WHERE NOT {matches}) FROM t"), json!([[4]])),
        (format!("SELECT id FROM t ORDER BY {matches}, id LIMIT 1"), json!([[1]])),
        (format!("SELECT x, {lacks} FROM (VALUES (1), (99)) v(x) LEFT JOIN t ON x = id"), json!([[1, 1], [99, 1]])),
    ];
    for (dialect, with_rules) in [(Dialect::DataFusion, true), (Dialect::Pinot, true), (Dialect::Pinot, false)] {
        let session = open(&folder, dialect, Nulls::Null, with_rules);
        check(&session, &folder.join("pinot.jsonl"), true).await;
        for (sql, expected) in &cases {
            assert_rows(&session, sql, expected).await;
        }
        for documents in [
            "doc FROM t GROUP BY ROLLUP (doc)",
            "LASTWITHTIME(doc, id, 'STRING') AS doc FROM t",
            "lag(doc) OVER (ORDER BY id) AS doc FROM t",
        ] {
            let sql = format!("SELECT {matches} FROM (SELECT {documents})");
            assert_mentions(&error(&session, &sql).await, &["JSON index"]);
        }
    }
}

#[tokio::test]
async fn json_match_is_an_error_where_a_segment_lacks_an_index_that_has_settings() {
    let folder = testdata().join("dialect");
    let configs = tempfile::TempDir::new().unwrap();
    let mut config = read_json(folder.join("table.json"));
    config["fieldConfigList"] = json!([{"name": "s", "indexes": {"json": {"maxLevels": 1}}}]);
    config["tableIndexConfig"]["jsonIndexConfigs"] = json!({"raw": {"maxLevels": -1, "excludeArray": false}});
    let file = configs.path().join("table.json");
    std::fs::write(&file, config.to_string()).unwrap();
    let session = session(PinotCatalog::builder().filesystem(folder.join("data")).with_config(file), true);
    let count = |column| format!(r#"SELECT COUNT(*) FILTER (WHERE JSON_MATCH({column}, '"$" = 10')) FROM t"#);
    assert_mentions(&error(&session, &count("s")).await, &["JSON index of s has settings"]);
    for column in ["raw", "s || ''"] {
        assert_rows(&session, &count(column), &json!([[1]])).await;
    }
}

async fn assert_rows(session: &PinotSession, sql: &str, expected: &Value) {
    let mut found = rows(session, sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
    found.sort_by_cached_key(sort_key);
    assert_eq!(&Value::from(found), expected, "{sql}");
}

/// `n` is null where `id` is a multiple of 3.
#[tokio::test]
async fn nulls_are_seen_through_subqueries_views_and_joins() -> Result<()> {
    for with_rules in [true, false] {
        let session = open(&testdata().join("dialect"), Dialect::Pinot, Nulls::Null, with_rules);
        batches(&session, "CREATE VIEW v AS SELECT id, n AS m FROM t").await?;
        for sql in [
            "SELECT id FROM (SELECT id, n FROM t) WHERE n IS NULL",
            "SELECT id FROM (SELECT id, n + 1 AS m FROM t ORDER BY id LIMIT 99) s WHERE COALESCE(m, -1) = -1",
            "WITH c AS (SELECT * FROM t) SELECT id FROM c WHERE n IS NOT DISTINCT FROM NULL",
            "SELECT id FROM v WHERE m IS NULL",
            "SELECT id FROM v ORDER BY m IS NULL DESC LIMIT 4",
            "SELECT a.id FROM v a JOIN v b ON a.id = b.id AND b.m IS NULL",
            "SELECT a.id FROM t a LEFT JOIN (SELECT id, n FROM t) b ON a.id = b.id WHERE b.n IS NULL",
            "SELECT id FROM (SELECT id, n FROM t UNION ALL SELECT 99, -2147483648) WHERE n IS NULL",
            "SELECT id FROM (SELECT DISTINCT id, n FROM t) WHERE n IS NULL",
            "SELECT id FROM (SELECT id, n, COUNT(*) FROM t GROUP BY id, n) WHERE n IS NULL",
            "SELECT id FROM (SELECT id, CASE WHEN id % 3 > 0 THEN id END AS m FROM t) WHERE m IS NULL",
            "SELECT id FROM v WHERE EXISTS (SELECT 1 FROM t WHERE t.id = v.id AND v.m IS NULL)",
            "SELECT id FROM t WHERE id % 3 = COALESCE((SELECT n FROM t WHERE id = 0), 0)",
        ] {
            assert_rows(&session, sql, &json!([[0], [3], [6], [9]])).await;
        }
        assert_rows(&session, "SELECT * FROM v WHERE m IS NULL AND id = 3", &json!([[3, i32::MIN]])).await;
    }
    Ok(())
}

#[tokio::test]
async fn queries_that_the_single_stage_engine_cannot_run_keep_their_meanings() -> Result<()> {
    let session = open(&testdata().join("dialect"), Dialect::Pinot, Nulls::Null, true);
    batches(&session, "CREATE VIEW v AS SELECT grp FROM t").await?;
    for source in
        ["COUNT(*) FROM t WHERE id IN (SELECT id FROM t)", "2 * RANK() OVER (ORDER BY grp) FROM t", "COUNT(*) FROM v"]
    {
        let found = rows(&session, &format!("SELECT grp, {source} GROUP BY grp ORDER BY grp LIMIT 1 OFFSET 1")).await?;
        assert_eq!((found.len(), &found[0][0], found[0][1].as_f64()), (1, &json!("b"), Some(4.0)), "{source}");
    }
    for (sql, expected) in [
        ("SELECT COUNT(*) FROM (SELECT i / i AS ratio FROM t) WHERE ratio > 0.5", json!([[11]])),
        ("SELECT MAX(ratio) FROM (SELECT grp, i / i AS ratio FROM t) GROUP BY grp", json!([[1.0], [1.0], [1.0]])),
        ("SELECT COUNT(*) FROM t a JOIN t b ON a.id = b.id AND a.i / a.i > b.d - b.d", json!([[11]])),
        ("SELECT x FROM (SELECT 1 AS x UNION ALL SELECT 1.25) WHERE x < 1.5", json!([[1.25], [1.0]])),
        ("SELECT grp, SUM(id) AS id FROM t GROUP BY grp ORDER BY SUM(id) + 0 LIMIT 1", json!([["a", 18.0]])),
    ] {
        assert_rows(&session, sql, &expected).await;
    }
    Ok(())
}

#[tokio::test]
async fn is_distinct_from_binds_tighter_than_and() {
    let session = open(&testdata().join("dialect"), Dialect::DataFusion, Nulls::Null, true);
    for (condition, count) in [
        ("b IS DISTINCT FROM true AND id > 5", 5),
        ("b IS DISTINCT FROM (true AND id > 5)", 7),
        ("id > 9 AND NOT b IS NOT DISTINCT FROM true AND id < 11 OR id = 0", 2),
    ] {
        assert_rows(&session, &format!("SELECT COUNT(*) FROM t WHERE {condition}"), &json!([[count]])).await;
    }
}

/// The row that the filter excludes would take 4 GB.
#[tokio::test]
async fn an_excluded_row_builds_no_long_text() {
    let session = open(&testdata().join("dialect"), Dialect::Pinot, Nulls::Null, true);
    let sql = "SELECT SUM(length(lpad('', i, 'é'))) FROM t WHERE i < 1000 AND length(lpad('', i, 'é')) < 99";
    assert_rows(&session, sql, &json!([[26.0]])).await;
}

#[tokio::test]
async fn an_alias_shadows_no_column_of_distinct_or_in_a_views_aggregate() {
    let session = open(&testdata().join("dialect"), Dialect::Pinot, Nulls::Null, true);
    let sql = "SELECT DISTINCT id AS i, i AS id FROM t ORDER BY id LIMIT 3";
    let ids: Vec<Value> = rows(&session, sql).await.unwrap().iter().map(|row| row[0].clone()).collect();
    assert_eq!(ids, [0, 1, 2]);

    batches(&session, "CREATE VIEW v AS SELECT id FROM t").await.unwrap();
    let sql = "SELECT id % 2 AS id, COUNT(*) FROM v GROUP BY 1 HAVING MAX(id) > 1";
    assert_eq!(rows(&session, sql).await.unwrap().len(), 2);
}

/// The rows are Pinot's. It gives the NaN for `d > 0.5` but not for `d > 5`.
#[tokio::test]
async fn a_stored_nan_is_refused_where_pinot_has_no_one_rule_for_it() {
    let folder = crate::support::case("12-special-floats-0.12.1");
    let session = open(folder.path(), Dialect::Pinot, Nulls::Null, true);
    for sql in ["SELECT id FROM sample WHERE d > 0.5", "SELECT MIN(d_raw) FROM sample"] {
        assert_mentions(&error(&session, sql).await, &["holds NaN"]);
    }
    for test in ["d + 0 > 0.5", "d_raw > 0.5"] {
        assert_rows(&session, &format!("SELECT id FROM sample WHERE {test}"), &json!([[3]])).await;
    }
}
