//! Pinot's functions and dialect, against the answers that Pinot gave in `testdata/dialect`.
//!
//! `PINOT_ANSWERS` names another folder with `data/`, and the output of `pinot-judge query` as `pinot.jsonl`.

use std::path::{Path, PathBuf};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion_pinot::{Dialect, Nulls, PinotCatalog, PinotSession};
use serde_json::{Value, json};

use crate::support::{Floats, assert_mentions, batches, error, explain_analyze, rows, same, session, testdata};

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

async fn check(session: &mut PinotSession, answers: &Path, checks_order: bool) {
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
        return check(&mut open(&folder, Dialect::Pinot, Nulls::Null, true), &folder.join("pinot.jsonl"), false).await;
    }
    let folder = testdata().join("dialect");
    for (answers, with_rules) in [("pinot", true), ("pinot", false), ("both", true), ("both", false)] {
        let mut session = open(&folder, Dialect::Pinot, Nulls::Null, with_rules);
        check(&mut session, &folder.join(answers).with_extension("jsonl"), true).await;
    }
}

#[tokio::test]
async fn functions_with_free_names_give_pinots_answers_in_the_default_dialect() {
    let folder = testdata().join("dialect");
    check(&mut open(&folder, Dialect::DataFusion, Nulls::Defaults, true), &folder.join("both.jsonl"), true).await;
}

#[tokio::test]
async fn what_cannot_be_answered_is_an_error_that_names_it() {
    let mut session = open(&testdata().join("dialect"), Dialect::Pinot, Nulls::Null, true);
    for (sql, cause) in [
        ("SELECT id FROM t WHERE TEXT_MATCH(s, 'a')", "text_match"),
        ("SELECT ST_Point(d, d) FROM t", "st_point"),
        ("SELECT md5(bin) FROM t", "md5"),
        ("SELECT JSON_EXTRACT_SCALAR(doc, '$.a', 'STRING') FROM t", "nothing at $.a"),
        ("SELECT JSON_EXTRACT_SCALAR(doc, '$..a', 'STRING', '') FROM t", "$..a"),
        ("SELECT FromDateTime('2024-03-10 02:30', 'yyyy-MM-dd HH:mm', 'America/New_York')", "skipped"),
        ("SELECT DATETRUNC('day', ms, 'MILLISECONDS', 'Mars/Olympus') FROM t", "Mars/Olympus"),
        ("SELECT id FROM t WHERE REGEXP_LIKE(s, '(?=a)')", "look-around"),
        ("SELECT id FROM t WHERE i = 'x'", "not a number"),
        ("SELECT PERCENTILE(i, 101) FROM t", "0 to 100"),
        ("SELECT price / 7 FROM t", "cast it to DOUBLE"),
        ("SET skipUpsert=true; SELECT 1", "--as-stored"),
        ("SELECT upper(grp) FROM t GROUP BY grp", "GROUP BY"),
        ("SELECT COUNT(*) FROM t HAVING COUNT(*) > 99", "HAVING"),
    ] {
        assert_mentions(&error(&mut session, sql).await, &[cause]);
    }
}

#[tokio::test]
async fn the_default_dialect_keeps_its_meanings_and_points_to_the_other() {
    let mut session = open(&testdata().join("dialect"), Dialect::DataFusion, Nulls::Null, true);
    let sql = "SELECT 7 / 2, substr('abc', 1, 1), arrow_typeof(datetrunc('day', ts)) LIKE 'Timestamp%' FROM t LIMIT 1";
    assert_eq!(rows(&mut session, sql).await.unwrap(), [json!([3, "a", 1])]);
    for sql in [
        "SELECT id FROM t WHERE tags = 'x'",
        "SELECT id, id FROM t",
        "SELECT CAST(i AS LONG) FROM t",
        "SET enableNullHandling=true",
        "SELECT id FROM t OPTION(timeoutMs=1)",
    ] {
        assert_mentions(&error(&mut session, sql).await, &["--dialect pinot"]);
    }
    assert!(!error(&mut session, "SELECT nothing FROM t").await.contains("dialect"));
}

#[tokio::test]
async fn the_dialect_keeps_pushdowns_and_names_outputs_as_pinot_does() -> Result<()> {
    let mut session = open(&testdata().join("dialect"), Dialect::Pinot, Nulls::Null, true);
    let sql = r#"SELECT tags, SUM("I"), COUNT(*) AS Total, tags FROM t WHERE ints > 1 AND s LIKE 'a%' GROUP BY tags"#;
    let plan = explain_analyze(&mut session, sql).await;
    assert!(plan.contains("pinot aggregate") && !plan.contains("Unnest") && !plan.contains("FilterExec"), "{plan}");
    let result: Vec<RecordBatch> = batches(&mut session, sql).await?;
    let names: Vec<_> = result[0].schema_ref().fields().iter().map(|field| field.name()).collect();
    assert_eq!(names, ["tags", "sum(I)", "Total", "tags_2"]);
    Ok(())
}

#[tokio::test]
async fn views_and_subqueries_keep_their_own_names_and_nulls() -> Result<()> {
    let mut session = open(&testdata().join("dialect"), Dialect::Pinot, Nulls::Null, true);
    batches(&mut session, "CREATE VIEW v AS SELECT id, n FROM t WHERE n IS NULL").await?;
    assert_eq!(rows(&mut session, "SELECT id FROM v ORDER BY id LIMIT 2").await?, [json!([0]), json!([3])]);
    let sql = "SELECT grp, COUNT(*) AS id FROM t GROUP BY grp HAVING grp IN (SELECT grp FROM t WHERE id = 1)";
    assert_eq!(rows(&mut session, sql).await?, [json!(["b", 4])]);
    assert_eq!(rows(&mut session, "SELECT id FROM t WHERE (grp, l) = ('b', -5)").await?, [json!([1])]);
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
    let (mut fast, mut plain) = (open(true), open(false));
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
        let [mut fast, mut plain] = [rows(&mut fast, sql).await.unwrap(), rows(&mut plain, sql).await.unwrap()];
        [&mut fast, &mut plain].into_iter().for_each(|rows| rows.sort_by_cached_key(sort_key));
        assert!(fast == plain, "{sql}");
    }
    queries.concat()
}

#[tokio::test]
async fn the_json_index_gives_what_parsing_does() {
    let folder = testdata().join("dialect");
    let (mut session, queries) = (
        open(&folder, Dialect::DataFusion, Nulls::Null, true),
        std::fs::read_to_string(folder.join("both.sql")).unwrap(),
    );
    let queries: Vec<_> = queries.lines().filter(|sql| sql.contains("JSON_MATCH(doc")).collect();
    assert!(queries.len() > 10);
    for sql in queries.into_iter().flat_map(|sql| [sql.to_owned(), sql.replacen("JSON_MATCH", "NOT JSON_MATCH", 1)]) {
        let parsed = sql.replace("JSON_MATCH(doc", "JSON_MATCH(doc || ''");
        assert_eq!(rows(&mut session, &sql).await.unwrap(), rows(&mut session, &parsed).await.unwrap(), "{sql}");
        assert!(!explain_analyze(&mut session, &sql).await.contains("json_index_uses=0"), "{sql}");
    }
}
