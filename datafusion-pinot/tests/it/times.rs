//! Time columns, time zones, time buckets and INT96. The expected results are DuckDB's or Pinot's.

use std::path::Path;
use std::sync::Arc;

use chrono::{DateTime, FixedOffset, NaiveDate};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::{ParamValues, ScalarValue};
use datafusion::parquet::data_type::{Int96, Int96Type};
use datafusion::parquet::file::writer::SerializedFileWriter;
use datafusion::parquet::schema::parser::parse_message_type;
use datafusion::physical_plan::common::collect;
use datafusion::prelude::SessionContext;
use datafusion_pinot::{Dialect, Import, PinotSession, SessionSettings};
use rand::prelude::*;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{assert_mentions, batches, builder, error, explain_analyze, rows, session};

const HOUR: i64 = 3_600_000;
const DAY: i64 = 24 * HOUR;
/// The start of 2024.
const T0: i64 = 1_704_067_200_000;

/// The name, type and format of each time column.
const COLUMNS: [(&str, &str, &str); 11] = [
    ("ms", "LONG", "1:MILLISECONDS:EPOCH"),
    ("ns", "LONG", "EPOCH|NANOSECONDS"),
    ("secs", "INT", "1:SECONDS:EPOCH"),
    ("fives", "LONG", "5:MINUTES:EPOCH"),
    ("days", "INT", "1:DAYS:EPOCH"),
    ("mstext", "STRING", "1:MILLISECONDS:EPOCH"),
    ("ymd", "INT", "1:DAYS:SIMPLE_DATE_FORMAT:yyyyMMdd"),
    ("iso", "STRING", "SIMPLE_DATE_FORMAT|yyyy-MM-dd"),
    ("us", "STRING", "1:DAYS:SIMPLE_DATE_FORMAT:M/d/yyyy"),
    ("east", "LONG", "SIMPLE_DATE_FORMAT|yyyyMMddHH|GMT+09:00"),
    ("tokyo", "STRING", "1:HOURS:SIMPLE_DATE_FORMAT:yyyy-MM-dd HH tz(Asia/Tokyo)"),
];

fn import(folder: &TempDir, schema: &Value, rows: impl Iterator<Item = Value>, segment_rows: usize) {
    let (input, config) = (folder.path().join("rows.ndjson"), folder.path().join("schema.json"));
    std::fs::write(&input, rows.map(|row| format!("{row}\n")).collect::<String>()).unwrap();
    std::fs::write(&config, schema.to_string()).unwrap();
    Import::new("t", [input])
        .with_config(config)
        .with_segment_rows(segment_rows)
        .run(folder.path().join("db"))
        .unwrap();
}

/// A table that has each instant in every format, as the TIMESTAMP `seen` and as the plain LONG `n`, two to a segment.
fn table_of(instants: &[i64]) -> TempDir {
    let times = COLUMNS
        .map(|(name, kind, format)| json!({"name": name, "dataType": kind, "format": format, "granularity": "1:DAYS"}));
    let others = [("id", "INT"), ("n", "LONG"), ("seen", "TIMESTAMP")]
        .map(|(name, kind)| json!({"name": name, "dataType": kind}));
    let rows = instants.iter().enumerate().map(|(id, &ms)| {
        let utc = DateTime::from_timestamp_millis(ms).unwrap();
        let east = utc.with_timezone(&FixedOffset::east_opt(9 * 3600).unwrap());
        json!({
            "id": id, "n": ms, "seen": ms, "ms": ms, "ns": ms * 1_000_000, "secs": ms / 1000, "fives": ms / 300_000,
            "days": ms / DAY, "mstext": ms.to_string(), "ymd": utc.format("%Y%m%d").to_string(),
            "iso": utc.format("%F").to_string(), "us": utc.format("%-m/%-d/%Y").to_string(),
            "east": east.format("%Y%m%d%H").to_string(), "tokyo": east.format("%F %H").to_string(),
        })
    });
    let folder = TempDir::new().unwrap();
    import(&folder, &json!({"schemaName": "t", "dimensionFieldSpecs": others, "dateTimeFieldSpecs": times}), rows, 2);
    folder
}

/// In UTC: 1 January at 0:00 and at 20:00, 2 January at 1:00, and 1 July at 12:00.
fn sample() -> (TempDir, PinotSession) {
    let folder = table_of(&[T0, T0 + 20 * HOUR, T0 + DAY + HOUR, T0 + 182 * DAY + 12 * HOUR]);
    let session = session(builder(&folder, "db"), true);
    (folder, session)
}

fn as_text(batches: &[RecordBatch]) -> String {
    let row = |batch: &RecordBatch, row| {
        batch.columns().iter().map(|column| array_value_to_string(column, row).unwrap()).collect::<Vec<_>>().join("|")
    };
    batches.iter().flat_map(|batch| (0..batch.num_rows()).map(|at| row(batch, at))).collect::<Vec<_>>().join(", ")
}

/// Runs each query, and reports all whose rows differ.
async fn check(session: &PinotSession, cases: &[(&str, &str)]) {
    let mut wrong = Vec::new();
    for (sql, expected) in cases {
        let found = batches(session, sql).await.map_or_else(|error| error.to_string(), |batches| as_text(&batches));
        if found != *expected {
            wrong.push(format!("{sql}\n  gave {found}\n  not  {expected}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[tokio::test]
async fn every_format_compares_as_its_instant() {
    let mut random = StdRng::seed_from_u64(16);
    let mut instant =
        || T0 + random.random_range(-3..4) * 12 * HOUR + [0, 0, 1, -1, 300_000][random.random_range(0..5)];
    let instants: Vec<i64> = (0..12).map(|_| instant()).collect();
    let folder = table_of(&instants);
    let session = session(builder(&folder, "db"), true);
    let steps = [1, 1, 1000, 300_000, DAY, 1, DAY, DAY, DAY, HOUR, HOUR];
    let operators = [
        ("=", i64::eq as fn(&i64, &i64) -> bool),
        ("<>", i64::ne),
        ("<", i64::lt),
        ("<=", i64::le),
        (">", i64::gt),
        (">=", i64::ge),
    ];
    for ((column, ..), step) in COLUMNS.into_iter().zip(steps) {
        for (operator, passes) in operators {
            let at = instant();
            let (time, day) = (DateTime::from_timestamp_millis(at).unwrap().naive_utc(), at / DAY * DAY);
            for (operand, constant, step, bound) in [
                (column.to_owned(), format!("TIMESTAMP '{time}'"), step, at),
                (column.to_owned(), format!("DATE '{}'", time.date()), step, day),
                (format!("CAST({column} AS DATE)"), format!("DATE '{}'", time.date()), DAY, day),
            ] {
                let ids = (0..instants.len()).filter(|&id| passes(&(instants[id] / step * step), &bound));
                let sql = format!("SELECT id FROM t WHERE {operand} {operator} {constant} ORDER BY id");
                assert_eq!(rows(&session, &sql).await.unwrap(), ids.map(|id| json!([id])).collect::<Vec<_>>(), "{sql}");
            }
        }
    }
}

#[tokio::test]
async fn a_comparison_with_a_constant_prunes_segments() {
    let (_folder, session) = sample();
    for column in ["ms", "ns", "secs", "fives", "days", "ymd", "east"] {
        for test in [
            format!("{column} >= DATE '2024-06-01'"),
            format!("TIMESTAMP '2024-06-01 10:00:00' < {column}"),
            format!("{column} BETWEEN DATE '2024-06-01' AND now() - INTERVAL '1 day'"),
            format!("CAST({column} AS DATE) IN (DATE '2024-07-01', current_date - 7)"),
        ] {
            let plan = explain_analyze(&session, &format!("SELECT id FROM t WHERE {test}")).await;
            assert_mentions(&format!("{test}: {plan}"), &["2 total → 1 matched"]);
        }
    }
}

#[tokio::test]
async fn a_time_column_is_a_time_wherever_it_stands() {
    let (_folder, session) = sample();
    check(&session, &[
        ("SELECT COUNT(*) FROM t WHERE ms >= current_date - 7", "0"),
        ("SELECT COUNT(*) FROM t WHERE ymd < DATE '9999-12-31' AND ns > DATE '0001-01-01'", "4"),
        ("SELECT id FROM t WHERE iso NOT IN (DATE '2024-01-01', DATE '2024-07-01')", "2"),
        ("SELECT secs < now(), CASE ymd WHEN DATE '2024-01-02' THEN 'y' END FROM t WHERE id = 2", "true|y"),
        (
            "SELECT CAST(ms AS DATE) a, CAST(ms AS TIMESTAMP) b, to_date(us) FROM t WHERE id = 2",
            "2024-01-02|2024-01-02T01:00:00|2024-01-02",
        ),
        ("SELECT CAST(tokyo AS TIMESTAMPTZ), CAST(secs AS TIME) FROM t WHERE id = 1", "2024-01-01T20:00:00Z|20:00:00"),
        (
            "SELECT date_trunc('month', ymd), EXTRACT(hour FROM secs), to_char(us, '%F') FROM t WHERE id = 3",
            "2024-07-01T00:00:00Z|12|2024-07-01",
        ),
        (
            "SELECT date_bin('12 hours', fives), COUNT(*) FROM t WHERE id < 2 GROUP BY 1 ORDER BY 1",
            "2024-01-01T00:00:00Z|1, 2024-01-01T12:00:00Z|1",
        ),
        (
            "SELECT CAST(ms AS DATE), COUNT(*) FROM t WHERE id < 2 GROUP BY ROLLUP (CAST(ms AS DATE)) ORDER BY 1",
            "2024-01-01|2, |2",
        ),
        ("WITH c AS (SELECT id, secs AS s FROM t) SELECT id FROM (SELECT * FROM c) x WHERE s > DATE '2024-02-01'", "3"),
        ("SELECT CAST(MAX(ms) AS DATE) FROM t HAVING MIN(ymd) = DATE '2024-01-01'", "2024-07-01"),
        ("SELECT id FROM (SELECT id, lag(ms) OVER (ORDER BY id) p FROM t) WHERE p = DATE '2024-01-01'", "1"),
        ("SELECT (SELECT MAX(secs) FROM t) > DATE '2024-07-01'", "true"),
        ("SELECT id FROM t WHERE ymd IN (SELECT DATE '2024-01-02')", "2"),
        ("SELECT DATE '2024-01-03' d WHERE DATE '2024-01-02' IN (SELECT ymd FROM t)", "2024-01-03"),
        ("SELECT id FROM t WHERE EXISTS (SELECT 1 FROM (VALUES (DATE '2024-01-02')) v(d) WHERE d = t.ymd)", "2"),
        ("SELECT id FROM t JOIN (VALUES (DATE '2024-01-02')) v(ymd) USING (ymd)", "2"),
        ("SELECT COUNT(*) FROM t a JOIN t b ON a.secs = b.seen", "4"),
        ("SELECT ymd FROM t WHERE id = 2 UNION ALL SELECT DATE '2020-01-01' ORDER BY 1", "2020-01-01, 2024-01-02"),
        ("SELECT CASE WHEN id = 2 THEN ms ELSE current_date END FROM t WHERE id = 2", "2024-01-02T01:00:00Z"),
        ("CREATE VIEW v AS SELECT id, ms FROM t WHERE ms BETWEEN DATE '2024-01-01' AND DATE '2024-01-02'", ""),
        ("SELECT id FROM v WHERE ms > TIMESTAMP '2024-01-01 00:00:00'", "1"),
        ("CREATE TABLE copied AS SELECT CAST(secs AS TIMESTAMP) AS at FROM t WHERE id = 1", ""),
        (
            "SELECT CAST(CASE WHEN id = 1 THEN ms ELSE current_date END AS TIMESTAMP) FROM t WHERE id = 1",
            "2024-01-01T20:00:00",
        ),
        ("PREPARE p(DATE) AS SELECT id FROM t WHERE CAST(secs AS DATE) = $1 AND ms > $1", ""),
        ("EXECUTE p(DATE '2024-01-01')", "1"),
        ("PREPARE untyped AS SELECT id FROM t WHERE ms > $1", ""),
        ("EXECUTE untyped(DATE '2024-06-01')", "3"),
        ("SELECT * FROM copied", "2024-01-01T20:00:00"),
        ("CREATE TABLE whole AS SELECT id, ymd AS day, secs FROM t", ""),
        ("SELECT CAST(day AS DATE) FROM whole WHERE secs > DATE '2024-06-01'", "2024-07-01"),
    ]).await;

    let context = session.context().clone();
    context.sql("PREPARE own(DATE) AS SELECT id FROM t WHERE ms <= $1").await.unwrap();
    assert_eq!(as_text(&context.sql("EXECUTE own('2024-01-01')").await.unwrap().collect().await.unwrap()), "0");
    context.sql("CREATE VIEW w AS SELECT id FROM t WHERE ms <= DATE '2024-01-01'").await.unwrap();
    assert_eq!(as_text(&context.sql("SELECT * FROM w").await.unwrap().collect().await.unwrap()), "0");
}

#[tokio::test]
async fn a_bound_date_or_timestamp_is_one_in_both_dialects() {
    for dialect in [Dialect::DataFusion, Dialect::Pinot] {
        let (_folder, session) = sample();
        let session = session.with_dialect(dialect);
        for value in [ScalarValue::Date32(Some(19_800)), ScalarValue::TimestampSecond(Some(19_800 * 86_400), None)] {
            for column in ["ms", "secs", "ymd", "us"] {
                let sql = format!("SELECT id FROM t WHERE {column} > ?");
                let statement = session.parse(&sql).unwrap().only_statement().unwrap();
                let query = session.prepare(statement, Some(ParamValues::from(vec![value.clone()]))).await.unwrap();
                assert_eq!(as_text(&collect(query.execute().unwrap()).await.unwrap()), "3", "{sql} {dialect:?}");
            }
        }
    }
}

#[tokio::test]
async fn any_other_number_against_a_time_is_an_error() {
    let (_folder, session) = sample();
    for sql in [
        "SELECT 1 FROM t WHERE n > DATE '2024-01-01'",
        "SELECT n > now() FROM t",
        "SELECT 1 FROM t WHERE ms / 1000 BETWEEN DATE '2024-01-01' AND current_date",
        "SELECT 1 FROM t WHERE current_date IN (id, 2)",
        "SELECT 1 FROM t WHERE id IN (SELECT current_date)",
        "SELECT CASE WHEN id = 1 THEN id ELSE current_date END FROM t",
        "SELECT 1 FROM t WHERE COALESCE(id, current_date) > current_date",
        "SELECT id FROM t UNION SELECT current_date",
        "SELECT id FROM t INTERSECT SELECT current_date",
        "SELECT lag(id, 1, current_date) OVER (ORDER BY id) FROM t",
        "SELECT date_trunc('day', n) FROM t",
        "CREATE VIEW v AS SELECT 1 FROM t WHERE n IN (current_date)",
    ] {
        assert_mentions(&error(&session, sql).await, &["no time format"]);
    }
    for (sql, cause) in [
        ("SELECT CAST(x AS DATE) FROM (SELECT ms AS x FROM t UNION ALL SELECT secs FROM t)", "convert each"),
        ("SELECT 1 FROM t WHERE (id, id) = (1, current_date)", "inside a list or a row"),
        ("SELECT current_date - days FROM t", "to subtract times"),
    ] {
        assert_mentions(&error(&session, sql).await, &[cause]);
    }
}

#[tokio::test]
async fn the_schema_decides_a_format_and_without_it_segments_must_agree() {
    let folder = TempDir::new().unwrap();
    for (format, value) in [("EPOCH|DAYS", 19_723), ("EPOCH|SECONDS", T0 / 1000)] {
        let field = json!({"name": "ts", "dataType": "LONG", "format": format, "granularity": "1:DAYS"});
        import(
            &folder,
            &json!({"schemaName": "t", "dateTimeFieldSpecs": [field]}),
            [json!({"ts": value})].into_iter(),
            9,
        );
    }
    let sql = "SELECT COUNT(*) FROM t WHERE ts = DATE '2024-01-01'";
    assert_mentions(&error(&session(builder(&folder, "db"), true), sql).await, &["EPOCH|DAYS", "--config"]);
    let with_schema = builder(&folder, "db").with_config(folder.path().join("schema.json"));
    check(&session(with_schema, true), &[(sql, "1")]).await;
}

#[cfg(feature = "export")]
#[test]
fn an_export_filters_and_partitions_by_a_time_column() {
    let (folder, _) = sample();
    let table = builder(&folder, "db").build().unwrap().only_table().unwrap();
    let export = datafusion_pinot::Export::default()
        .with_filter("ms >= DATE '2024-01-02' AND us < DATE '2024-02-01'")
        .with_partition_by("CAST(secs AS DATE) AS day");
    assert_eq!(export.run(&table, folder.path().join("lake")).unwrap().rows, 1);
    assert!(folder.path().join("lake/day=2024-01-02").is_dir());
}

#[tokio::test]
async fn at_time_zone_holds_in_functions_casts_and_comparisons() {
    let (_folder, session) = sample();
    check(
        &session,
        &[
            ("CREATE VIEW v AS SELECT id, seen AT TIME ZONE 'America/New_York' AS z FROM t", ""),
            (
                "SELECT hour(z), day(z), EXTRACT(hour FROM z), ToDateTime(z, 'dd HH') FROM v WHERE id = 2",
                "20|1|20|01 20",
            ),
            ("SELECT CAST(z AS TIMESTAMP) a, CAST(z AS DATE) b FROM v WHERE id = 2", "2024-01-01T20:00:00|2024-01-01"),
            ("SELECT date_bin('1 day', z) FROM v WHERE id = 3", "2024-07-01T00:00:00-04:00"),
            ("SELECT id FROM v WHERE z < DATE '2024-01-01'", "0"),
            ("SELECT hour(secs AT TIME ZONE 'Asia/Kolkata') FROM t WHERE id = 0", "5"),
            ("SELECT hour(to_timestamp(secs) AT TIME ZONE 'Asia/Tokyo') FROM t WHERE id = 0", "9"),
            ("SELECT hour(now() AT TIME ZONE 'Asia/Tokyo') = (hour(now()) + 9) % 24", "true"),
            ("SELECT hour(TIMESTAMPTZ '2024-01-01 00:00:00' AT TIME ZONE 'Asia/Tokyo')", "9"),
            ("SELECT TIMESTAMP '2024-11-03 01:30:00' AT TIME ZONE 'America/New_York'", "2024-11-03T06:30:00Z"),
            ("SELECT TIMESTAMP '2024-03-10 02:30:00' AT TIME ZONE 'America/New_York'", "2024-03-10T07:30:00Z"),
        ],
    )
    .await;
}

#[tokio::test]
async fn the_session_zone_holds_or_is_an_error() {
    for set in ["SET TIME ZONE", "SET timezone =", "SET datafusion.execution.time_zone ="] {
        let (_folder, session) = sample();
        check(
            &session,
            &[
                (
                    "CREATE VIEW early AS SELECT id, hour(seen) h FROM t WHERE seen < TIMESTAMP '2024-01-01 00:00:00'",
                    "",
                ),
                (&format!("{set} 'America/New_York'"), ""),
                ("SELECT * FROM early", "0|19"),
                (
                    "SELECT seen, hour(seen), hour(n), date_part('hour', ms) FROM t WHERE id = 3",
                    "2024-07-01T08:00:00-04:00|8|8|8",
                ),
                ("SELECT hour(seen AT TIME ZONE 'UTC'), hour(n, 'Asia/Tokyo') FROM t WHERE id = 3", "12|21"),
                (
                    "SELECT CAST(seen AS DATE) a, CAST(ms AS DATE), CAST(ymd AS DATE) FROM t WHERE id = 2",
                    "2024-01-01|2024-01-01|2024-01-02",
                ),
                (
                    "SELECT CAST(seen AS TIMESTAMP) a, CAST(ms AS TIMESTAMP) FROM t WHERE id = 0",
                    "2023-12-31T19:00:00|2023-12-31T19:00:00",
                ),
                ("SELECT COUNT(*) FROM t WHERE seen >= DATE '2024-01-02' AND ms >= DATE '2024-01-02'", "1"),
                ("SELECT id FROM t WHERE seen = '2024-01-01 15:00:00' AND secs = TIMESTAMP '2024-01-01 15:00:00'", "1"),
                (
                    "SELECT date_trunc('day', MAX(seen)), DATETRUNC('day', MAX(n)) FROM t",
                    "2024-07-01T00:00:00-04:00|1719806400000",
                ),
                (
                    "SELECT to_timestamp(0), from_unixtime(0), FromDateTime('1970', 'yyyy')",
                    "1969-12-31T19:00:00-05:00|1969-12-31T19:00:00-05:00|18000000",
                ),
                ("SELECT id FROM t a WHERE EXISTS (SELECT 1 FROM t b WHERE b.id = a.id AND hour(a.seen) = 8)", "3"),
                (
                    "SELECT hour(x) FROM (SELECT seen x FROM t WHERE id = 3 UNION SELECT DATE '2024-01-01') ORDER BY 1",
                    "0, 8",
                ),
                (
                    "INSERT INTO t (id, seen) VALUES (9, TIMESTAMP '2024-01-01 00:00:00'), (9, '2024-01-01 00:00:00')",
                    "2",
                ),
                ("INSERT INTO t (id, seen) SELECT 9, seen FROM t WHERE id = 0", "1"),
                ("SELECT hour(x) FROM range(TIMESTAMPTZ '2024-01-01', now(), INTERVAL '99 years') g(x)", "0"),
                (
                    "WITH RECURSIVE r(x) AS (SELECT seen FROM t WHERE id = 0 \
                     UNION ALL SELECT x + INTERVAL '1 hour' FROM r WHERE hour(x) < 20) \
                     SELECT hour(x) FROM r ORDER BY 1",
                    "19, 20",
                ),
                ("SET TIME ZONE DEFAULT", ""),
                ("SELECT hour(seen) FROM t WHERE id = 9 ORDER BY 1", "0, 5, 5"),
            ],
        )
        .await;
    }
    let (_folder, session) = sample();
    assert_mentions(&error(&session, "SET TIME ZONE 'Mars'").await, &["no time zone \"Mars\""]);
    batches(&session, "SET TIME ZONE 'Asia/Tokyo'").await.unwrap();
    for call in ["date_bin('1 day', seen)", "dateAdd('month', 1, n)", "DATETIMECONVERT(n, 'EPOCH', 'EPOCH', '1:DAYS')"]
    {
        assert_mentions(&error(&session, &format!("SELECT {call} FROM t")).await, &["not in Asia/Tokyo"]);
    }
}

#[tokio::test]
async fn a_whole_day_starts_in_the_session_zone() {
    let (_folder, session) = sample();
    for zone in ["America/New_York", "Asia/Tokyo"] {
        batches(&session, &format!("SET TIME ZONE '{zone}'")).await.unwrap();
        for day in ["ymd", "iso", "us", "days"] {
            let count = |test: &str| format!("SELECT COUNT(*) FROM t WHERE {day} {test}");
            check(
                &session,
                &[
                    (&count(">= date_trunc('month', DATE '2024-01-20')"), "4"),
                    (&count("= TIMESTAMP '2024-01-02 00:00:00'"), "1"),
                    (&count(">= TIMESTAMP '2024-01-02 00:00:01'"), "1"),
                    (&count("<= TIMESTAMP '2024-01-01 23:59:59'"), "2"),
                    (&count(&format!("= date_trunc('day', {day})")), "4"),
                    (&format!("SELECT CAST({day} AS TIMESTAMP) FROM t WHERE id = 2"), "2024-01-02T00:00:00"),
                ],
            )
            .await;
        }
    }
    let plan = explain_analyze(&session, "SELECT id FROM t WHERE ymd >= TIMESTAMP '2024-06-01 00:00:00'").await;
    assert_mentions(&plan, &["2 total → 1 matched"]);
}

#[tokio::test]
async fn the_session_zone_reaches_parameters_differences_and_text() {
    let (_folder, session) = sample();
    check(
        &session,
        &[
            ("SET TIME ZONE 'America/New_York'", ""),
            ("PREPARE p AS SELECT id FROM t WHERE seen = $1", ""),
            ("EXECUTE p(TIMESTAMP '2024-01-01 15:00:00')", "1"),
            ("EXECUTE p('2024-01-01 15:00:00')", "1"),
            ("SELECT dateDiff('hour', TIMESTAMP '2024-01-01 15:00:00', seen) FROM t WHERE id = 1", "0"),
            ("SELECT to_timestamp(iso || ' 10:00:00') FROM t WHERE id = 2", "2024-01-02T10:00:00-05:00"),
        ],
    )
    .await;
    assert_mentions(&error(&session, "SELECT to_timestamp(us, '%m/%d/%Y') FROM t").await, &["FromDateTime"]);
}

#[tokio::test]
async fn text_is_parsed_whether_or_not_it_is_written_in_full() {
    let folder = TempDir::new().unwrap();
    let fields = [("d", "yyyy-MM-dd"), ("s", "yyyy/MM/dd"), ("z", "yyyy-MM-dd HH:mm:ss z")].map(|(name, pattern)| {
        let format = format!("SIMPLE_DATE_FORMAT|{pattern}");
        json!({"name": name, "dataType": "STRING", "format": format, "granularity": "1:DAYS"})
    });
    let first = json!({"name": "ms", "dataType": "LONG", "format": "EPOCH", "granularity": "1:DAYS"});
    let values = [("2024-1-5", "2024/1/5"), ("2024-02-01 10:00:00", "2024/02/01")]
        .map(|(d, s)| json!({"ms": T0, "d": d, "s": s, "z": "2024-01-05 10:00:00 UTC"}));
    let fields = [&[first][..], &fields[..]].concat();
    import(&folder, &json!({"schemaName": "t", "dateTimeFieldSpecs": fields}), values.into_iter(), 9);
    check(
        &session(builder(&folder, "db"), true),
        &[
            ("SELECT d FROM t WHERE CAST(d AS DATE) < DATE '2024-01-15'", "2024-1-5"),
            ("SELECT s FROM t WHERE CAST(d AS DATE) = DATE '2024-02-01'", "2024/02/01"),
            ("SELECT s FROM t WHERE CAST(s AS DATE) < DATE '2024-01-15'", "2024/1/5"),
            ("SELECT s FROM t WHERE s < DATE '2024-01-15'", "2024/1/5"),
            ("SELECT s FROM t WHERE s >= TIMESTAMP '2024-01-15 00:00:00'", "2024/02/01"),
            ("SELECT DISTINCT CAST(z AS TIMESTAMP) FROM t", "2024-01-05T10:00:00"),
        ],
    )
    .await;
}

#[tokio::test]
async fn a_format_is_followed_or_its_loss_is_an_error() {
    let (_folder, session) = sample();
    let late = |rows: &str| format!("SELECT COUNT(*) FROM ({rows}) WHERE d > DATE '2024-02-01'");
    check(
        &session,
        &[
            (&late("SELECT iso d FROM t UNION ALL SELECT '2024-05-05'"), "2"),
            (&late("SELECT ms d FROM t UNION ALL SELECT NULL"), "1"),
            (&late("SELECT CASE WHEN id > 0 THEN ms ELSE CAST(NULL AS BIGINT) END d FROM t"), "1"),
            (&late("SELECT COALESCE(iso, iso || '') d FROM t"), "1"),
            (&late("SELECT NULLIF(ymd, id) d FROM t"), "1"),
            (&late("SELECT nvl2(id, secs, secs) d FROM t"), "1"),
            ("SELECT CAST(LASTWITHTIME(ymd, ms, 'INT') AS DATE) FROM t", "2024-07-01"),
            (
                "SELECT CAST(days + 1 AS DATE) a, CAST(ms / 86400000 AS DATE) b FROM t WHERE id = 0",
                "2024-01-02|2024-01-01",
            ),
            ("SELECT year(ms), year(CAST(ymd AS TIMESTAMP)) FROM t WHERE iso >= '2024-02-01'", "2024|2024"),
        ],
    )
    .await;
    for (sql, cause) in [
        ("SELECT CAST(ymd + 0 AS DATE) FROM t", "does not keep"),
        ("SELECT to_date(x) FROM (SELECT secs - 1 AS x FROM t)", "does not keep"),
        (
            "WITH RECURSIVE r AS (SELECT id, fives FROM t UNION ALL SELECT id + 1, fives FROM r WHERE id < 1) \
             SELECT CAST(fives AS DATE) FROM r",
            "does not keep",
        ),
        ("SELECT id FROM t WHERE year(ymd) = 2024", "would ignore"),
        ("SELECT datetrunc('day', secs) FROM t", "would ignore"),
        ("SELECT toEpochDays(secs) FROM t", "would ignore"),
        ("SELECT to_timestamp_millis(secs) FROM t", "would ignore"),
        ("SELECT to_timestamp(tokyo) FROM t", "would ignore"),
        ("SELECT id FROM t WHERE us >= '2024-01-15'", "cast both"),
        ("SELECT id FROM t WHERE ms >= secs", "cast both"),
        ("SELECT 1 FROM t a JOIN t b ON a.ymd = b.days", "cast both"),
    ] {
        assert_mentions(&error(&session, sql).await, &[cause]);
    }
}

#[tokio::test]
async fn the_pinot_dialect_keeps_pinots_times() {
    let (_folder, session) = sample();
    let session = session.with_dialect(Dialect::Pinot);
    let convert = |format: &str, more: &str| {
        format!(
            "SELECT DATETIMECONVERT(ms, 'EPOCH', 'SIMPLE_DATE_FORMAT|{format}', '1:HOURS'{more}) FROM t WHERE id = 3"
        )
    };
    check(
        &session,
        &[
            ("SELECT CAST(secs AS TIMESTAMP) FROM t WHERE id = 0", "1970-01-20T17:21:07.200Z"),
            ("SELECT id FROM t WHERE iso = DATE '2024-01-02'", "2"),
            (&convert("HH|EST", ""), "08"),
            (&convert("HH|MST", ""), "06"),
            (&convert("HH|BST", ""), "18"),
            ("SELECT hour(ms, 'EST') FROM t WHERE id = 3", "7"),
            ("SELECT ToDateTime(FromDateTime('2024-10', 'yyyy-ww'), 'yyyy-MM-dd') FROM t LIMIT 1", "2024-03-04"),
            ("SELECT ToDateTime(FromDateTime('2025-01', 'yyyy-ww'), 'yyyy-MM-dd') FROM t LIMIT 1", "2025-12-29"),
        ],
    )
    .await;
    for (sql, cause) in [
        ("SELECT id FROM t WHERE ms > DATE '2024-01-02'", "not a number"),
        ("SELECT id FROM t WHERE ms > current_date - 7", "no arithmetic on dates"),
        ("SELECT DATETRUNC('day', ms, 'MILLISECONDS', 'EST') FROM t", "America/New_York"),
        (&convert("HH", ", 'EST'"), "America/New_York"),
        ("SET timezone = 'Asia/Tokyo'", "no session time zone"),
        ("SELECT hour(ms) FROM t OPTION(timezone = 'Asia/Tokyo')", "no query option"),
    ] {
        assert_mentions(&error(&session, sql).await, &[cause]);
    }
}

/// Pairs of instants that some pattern or function takes for the same, with others between them.
fn look_alikes() -> Vec<[i64; 2]> {
    let at = |year, month, day| NaiveDate::from_ymd_opt(year, month, day).unwrap().and_time(Default::default());
    let at = |year, month, day| at(year, month, day).and_utc().timestamp_millis();
    let repeated_hour = at(2024, 11, 3) + 5 * HOUR + HOUR / 2;
    vec![
        [at(2024, 1, 11), at(2024, 11, 1)],
        [at(1924, 1, 1), at(2024, 1, 1)],
        [at(-2024, 1, 1), at(2024, 1, 1)],
        [at(1202, 11, 1), at(12_021, 1, 1)],
        [at(2024, 1, 1) + HOUR + 660_000, at(2024, 1, 1) + 11 * HOUR + 60_000],
        [repeated_hour, repeated_hour + HOUR],
        [at(1000, 1, 1), at(9999, 12, 31)],
    ]
}

#[tokio::test]
async fn time_buckets_give_the_groups_of_plain_evaluation() {
    let mut random = StdRng::seed_from_u64(12);
    let patterns = ["yyyyMd", "yyyyM", "yyyyMMdd", "yyyy-M-d", "yyMMdd", "YYYY", "yyyyMMddHm", "yyyyM1d", "MMM d yyyy"];
    let mut keys: Vec<String> = patterns.iter().map(|pattern| format!("ToDateTime(n, '{pattern}')")).collect();
    keys.extend(
        [
            "ToDateTime(n, 'yyyy-MM-dd HH:mm', 'America/New_York')",
            "DATETIMECONVERT(n, 'EPOCH', 'SIMPLE_DATE_FORMAT|yyyyMd', '1:DAYS')",
            "DATETIMECONVERT(n, 'EPOCH', 'SIMPLE_DATE_FORMAT|yyyyMMddHHmm|EST', '1:MINUTES')",
            "DATETRUNC('hour', n, 'MILLISECONDS', 'America/St_Johns')",
            "toEpochDaysBucket(n, -7)",
            "fromEpochDays(n)",
            "date_bin(INTERVAL '30 days', to_timestamp_millis(n))",
            "date_bin(INTERVAL '30 days', CAST(n AS TIMESTAMP(3)))",
            "CAST(n AS DATE)",
        ]
        .map(String::from),
    );
    let field = json!({"name": "n", "dataType": "LONG", "format": "EPOCH", "granularity": "1:DAYS"});
    for [first, last] in look_alikes() {
        let between: Vec<i64> = (0..100).map(|_| random.random_range(first..last)).collect();
        let folder = TempDir::new().unwrap();
        let values = [first, last].into_iter().chain(between).map(|n| json!({"n": n}));
        import(&folder, &json!({"schemaName": "t", "dateTimeFieldSpecs": [field]}), values, 1000);
        let session = session(builder(&folder, "db"), true);
        for key in &keys {
            let sql = format!("SELECT {key}, COUNT(*) FROM t GROUP BY 1");
            let fits_nanoseconds = |millis: i64| millis.checked_mul(1_000_000).is_some();
            if key.starts_with("date_bin") && !(fits_nanoseconds(first) && fits_nanoseconds(last)) {
                assert_mentions(&error(&session, &sql).await, &["Timestamp(ns"]);
                continue;
            }
            let mut expected = std::collections::BTreeMap::<String, i64>::new();
            for row in rows(&session, &format!("SELECT {key} FROM t")).await.unwrap() {
                *expected.entry(row[0].to_string()).or_default() += 1;
            }
            assert_mentions(&explain_analyze(&session, &sql).await, &["pinot aggregate"]);
            let groups = rows(&session, &sql).await.unwrap();
            let groups = groups.iter().map(|row| (row[0].to_string(), row[1].as_i64().unwrap()));
            assert_eq!(expected, groups.collect(), "{key} from {first} to {last}");
        }
    }
}

/// Writes 9999-12-31 as Spark does, and gives the query of its year.
fn write_int96(file: &Path) -> String {
    let schema = Arc::new(parse_message_type("message spark { required int96 expires; }").unwrap());
    let mut writer = SerializedFileWriter::new(std::fs::File::create(file).unwrap(), schema, Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    let julian_day = 5_373_484;
    column.typed::<Int96Type>().write_batch(&[Int96::from(vec![0, 0, julian_day])], None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    writer.close().unwrap();
    format!("SELECT date_part('year', expires) FROM '{}'", file.display())
}

#[tokio::test]
async fn plain_datafusion_wraps_far_int96_dates() {
    let folder = TempDir::new().unwrap();
    let sql = write_int96(&folder.path().join("spark.parquet"));
    let query = SessionContext::new().enable_url_table().sql(&sql).await.unwrap();
    assert_eq!(as_text(&query.collect().await.unwrap()), "1816");
}

#[tokio::test]
async fn far_int96_dates_are_read_and_imported() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("spark.parquet");
    let sql = write_int96(&file);
    Import::new("t", [&file]).run(folder.path().join("db")).unwrap();
    let catalog = builder(&folder, "db").build().unwrap();
    check(
        &PinotSession::standalone(&catalog, &SessionSettings::default()).unwrap(),
        &[
            (&sql, "9999"),
            (&format!("CREATE EXTERNAL TABLE x STORED AS PARQUET LOCATION '{}'", file.display()), ""),
            ("SELECT expires FROM x WHERE expires > TIMESTAMP '2024-01-01 00:00:00'", "9999-12-31T00:00:00"),
            ("SELECT expires FROM t", "9999-12-31T00:00:00Z"),
        ],
    )
    .await;
}

#[tokio::test]
async fn two_formats_never_compare_as_they_are_stored() {
    let (_folder, session) = sample();
    for test in [
        "ymd IN (SELECT days FROM t)",
        "ms > ALL (SELECT secs FROM t)",
        "EXISTS (SELECT 1 FROM t u WHERE u.ymd = t.days)",
        "CASE ymd WHEN days THEN true END",
    ] {
        assert_mentions(&error(&session, &format!("SELECT id FROM t WHERE {test}")).await, &["cast both"]);
    }
    assert_mentions(&error(&session, "SELECT CAST(MAX(us) AS DATE) FROM t").await, &["cast them first"]);
    rows(&session, "PREPARE p AS SELECT id FROM t WHERE us > $1").await.unwrap();
    assert_mentions(&error(&session, "EXECUTE p('2024-06-01')").await, &["cast both"]);
}

#[tokio::test]
async fn a_prepared_statement_follows_the_zone_of_its_execution() {
    let (_folder, session) = sample();
    check(
        &session,
        &[
            ("SET TIME ZONE 'Asia/Tokyo'", ""),
            ("PREPARE p(TIMESTAMPTZ) AS SELECT id FROM t WHERE seen = $1", ""),
            ("EXECUTE p('2024-01-01 09:00:00')", "0"),
            ("SET TIME ZONE 'America/New_York'", ""),
            ("EXECUTE p('2024-01-01 15:00:00')", "1"),
        ],
    )
    .await;
    assert_mentions(&error(&session, "SELECT TIMESTAMP '2024-01-01 00:00:00+02'").await, &["TIMESTAMPTZ"]);
}
