//! Files in, segments out, and rows back.

use std::fs;

use tempfile::TempDir;

use crate::{run, unpack};

const SCHEMA: &str = r#"{"schemaName": "t", "dimensionFieldSpecs": [
    {"name": "id", "dataType": "INT"}, {"name": "name", "dataType": "STRING", "maxLength": 5}]}"#;

fn import(folder: &TempDir, file: &str, flags: &[&str]) -> (i32, String, String) {
    run(folder, &[&["import", file, "--table", "t", "--output", "out"], flags].concat())
}

fn table(folder: &TempDir, location: &str, sql: &str) -> Vec<String> {
    let (status, output, log) = run(folder, &["query", location, sql, "--format", "ndjson"]);
    assert_eq!(status, 0, "{log}");
    let mut rows: Vec<_> = output.lines().map(str::to_owned).collect();
    rows.sort();
    rows
}

#[test]
fn parquet_keeps_every_type_and_the_segments_verify() {
    let folder = unpack("cases/matrix-1.5.1");
    let columns = "bytes_dict, decimal_dict, string_mv_dict, timestamp_dict, int_dict, long_mv_dict";
    let sql = format!("SELECT {columns} FROM sample");
    assert_eq!(run(&folder, &["query", "data", &sql, "--output", "rows.parquet"]).0, 0);
    let (status, _, log) = import(&folder, "rows.parquet", &["--segment-rows", "1000"]);
    assert!(status == 0 && log.contains("2,072 rows in 3 segments"), "{log}");
    assert!(table(&folder, "out", &format!("SELECT {columns} FROM t")) == table(&folder, "data", &sql));
    assert_eq!(run(&folder, &["verify", "out"]).1.matches("intact").count(), 3);
}

#[test]
fn text_files_infer_a_schema_and_cannot_be_imported_twice() {
    let json = "{\"id\": 1, \"name\": \"a,\\n\"}\n\n{\"id\": 9007199254740993}\n";
    for (file, text) in [("a.csv", "\u{FEFF}id,name\r\n1,\"a,\n\"\r\n  \r\n9007199254740993,\r\n"), ("a.ndjson", json)]
    {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join(file), text).unwrap();
        assert_eq!((import(&folder, file, &[]).0, import(&folder, file, &[]).0), (0, 1));
        let rows = [r#"{"id":1,"name":"a,\n"}"#, r#"{"id":9007199254740993,"name":null}"#];
        assert_eq!(table(&folder, "out", "SELECT id, name FROM t"), rows);
        assert!(folder.path().join("out/t.schema.json").exists() && folder.path().join("out/t.table.json").exists());
    }
}

#[test]
fn a_bad_row_is_named_and_no_segment_appears() {
    for (file, text, parts) in [
        ("a.csv", "id,name\n1,a\n2,b\nx,c\n", ["line 4", "id"]),
        ("a.csv", "id,name\n1,a\n2,b\n3,too long\n", ["line 4", "name"]),
        ("a.csv", "id,name\n1,\"a\n2,b\n3,\"c\n4,d\n", ["line 4", "closing quote"]),
        ("a.ndjson", "{\"id\": 1}\n\n{\"id\": 1.5}\n", ["line 3", "id"]),
    ] {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join(file), text)
            .and_then(|()| fs::write(folder.path().join("s.json"), SCHEMA))
            .unwrap();
        let (status, _, log) = import(&folder, file, &["--config", "s.json", "--segment-rows", "1"]);
        assert!(status == 1 && log.contains(file) && parts.iter().all(|part| log.contains(part)), "{log}");
        assert_eq!(fs::read_dir(folder.path().join("out/t_OFFLINE")).map_or(0, Iterator::count), 0);
    }
}

#[test]
fn a_transform_is_an_error_and_an_unwritten_index_is_a_notice() {
    let transform =
        r#""ingestionConfig": {"transformConfigs": [{"columnName": "name", "transformFunction": "lower(id)"}]}"#;
    let index = r#""tableIndexConfig": {"jsonIndexColumns": ["name"]}"#;
    for (item, expected, word) in [(transform, 1, "transform"), (index, 0, "notice")] {
        let (folder, config) =
            (TempDir::new().unwrap(), format!(r#"{{"tableName": "t", "tableType": "OFFLINE", {item}}}"#));
        for (file, text) in [("a.csv", "id,name\n1,a\n"), ("s.json", SCHEMA), ("t.json", &config)] {
            fs::write(folder.path().join(file), text).unwrap();
        }
        let (status, _, log) = import(&folder, "a.csv", &["--config", "s.json", "--config", "t.json"]);
        assert!(status == expected && log.contains(word), "{log}");
    }
}

#[test]
fn the_bounds_of_text_are_in_the_order_of_sql() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("a.csv"), "name\na\n😀\n\u{FF5E}\n").unwrap();
    assert_eq!(import(&folder, "a.csv", &[]).0, 0);
    assert_eq!(table(&folder, "out", "SELECT max FROM pinot_columns('t')"), [r#"{"max":"😀"}"#]);
}

#[test]
fn inference_keeps_every_digit_and_an_insert_follows_a_given_schema() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("a.csv"), "a,b,c\n99999999999999.99,0.30000000000000004,2024-01-01 10:00\n").unwrap();
    assert_eq!(import(&folder, "a.csv", &[]).0, 0);
    assert_eq!(
        table(&folder, "out", "SELECT a::TEXT a, b, c FROM t"),
        [r#"{"a":"99999999999999.99","b":0.30000000000000004,"c":"2024-01-01 10:00"}"#]
    );
    fs::remove_file(folder.path().join("out/t.schema.json")).unwrap();
    assert_eq!(table(&folder, "out", "INSERT INTO t (b) VALUES (1)"), [r#"{"count":1}"#]);
}

#[test]
fn a_decimal_that_is_shown_as_text_still_wins_upserts_as_a_number() {
    let folder = TempDir::new().unwrap();
    let schema = r#"{"schemaName": "t", "primaryKeyColumns": ["k"], "dimensionFieldSpecs": [
        {"name": "k", "dataType": "DOUBLE"}, {"name": "v", "dataType": "BIG_DECIMAL"}]}"#;
    let config = r#"{"tableName": "t", "tableType": "OFFLINE", "upsertConfig": {"comparisonColumn": "v"}}"#;
    for (file, text) in [("a.csv", "k,v\n1,10\n1,9\n2,1\n"), ("s.json", schema), ("t.json", config)] {
        fs::write(folder.path().join(file), text).unwrap();
    }
    assert_eq!(import(&folder, "a.csv", &["--config", "s.json"]).0, 0);
    let flags = ["--config=s.json", "--config=t.json", "--decimal-type=v=text", "--format=csv"];
    assert_eq!(run(&folder, &[&["query", "out", "SELECT v FROM t ORDER BY k"][..], &flags].concat()).1, "v\n10\n1\n");
}

#[test]
fn a_url_or_a_tables_own_folder_is_no_place_to_import_from_or_to() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("a.csv"), "id\n1\n").unwrap();
    for (arguments, cause) in [
        (["a.csv", "--output=s3://key:secret@bucket/x", "--table=t"].as_slice(), "local path"),
        (&["gs://key:secret@bucket/a.csv", "--output=out", "--table=t"], "local path"),
        (&["a.csv", "--output=out", "--table=t", "--config=s3://key:secret@bucket/s.json"], "local path"),
        (&["a.csv", "--output=out/t_OFFLINE", "--table=t"], "a table's folder"),
        (&["a.csv", "--output=out", "--table=t_REALTIME"], "only an OFFLINE table"),
    ] {
        let (status, _, log) = run(&folder, &[&["import"], arguments].concat());
        assert!(status == 1 && log.contains(cause) && !log.contains("secret"), "{log}");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }
    assert_eq!(run(&folder, &["import", "a.csv", "--output=out", "--table=t_OFFLINE"]).0, 0);
    assert_eq!(table(&folder, "out/t_OFFLINE", "SELECT id FROM t"), [r#"{"id":1}"#]);
}

#[test]
fn an_inferred_schema_never_overwrites_another() {
    let (folder, other) = (TempDir::new().unwrap(), SCHEMA.replace(r#""t""#, r#""u""#));
    fs::create_dir(folder.path().join("out")).unwrap();
    fs::write(folder.path().join("out/t.schema.json"), &other).unwrap();
    fs::write(folder.path().join("a.csv"), "id\n1\n").unwrap();
    let (status, _, log) = import(&folder, "a.csv", &[]);
    assert!(status == 1 && log.contains("t.schema.json"), "{log}");
    assert_eq!(fs::read_to_string(folder.path().join("out/t.schema.json")).unwrap(), other);
    assert!(!folder.path().join("out/t_OFFLINE").exists());
}

#[test]
fn the_same_rows_in_another_layout_are_not_added_again() {
    let folder = TempDir::new().unwrap();
    let config = r#"{"tableName": "t", "tableType": "OFFLINE", "tableIndexConfig": {"noDictionaryColumns": ["a"]}}"#;
    fs::write(folder.path().join("t.json"), config).unwrap();
    for (name, rows) in [("a.csv", "1,3\n2,4"), ("reversed.csv", "2,4\n1,3"), ("crossed.csv", "1,4\n2,3")] {
        fs::write(folder.path().join(name), format!("a,b\n{rows}\n")).unwrap();
    }
    assert_eq!(import(&folder, "a.csv", &[]).0, 0);
    for (file, flags) in [("a.csv", &["--config=t.json"][..]), ("a.csv", &["--segment-rows=1"]), ("reversed.csv", &[])]
    {
        assert!(import(&folder, file, flags).2.contains("would be doubled"));
    }
    assert_eq!(import(&folder, "crossed.csv", &[]).0, 0);

    // The first segment of these comes out the same.
    let folder = TempDir::new().unwrap();
    for (ids, status) in [("1\n2\n3\n4\n5\n6", 0), ("1\n2\n3\n5\n4\n6", 1)] {
        fs::write(folder.path().join("a.csv"), format!("id\n{ids}\n")).unwrap();
        assert_eq!(import(&folder, "a.csv", &["--segment-rows=2"]).0, status);
    }

    // This table's name ends as the random part in an inserted segment's name does.
    for (size, status) in [("--segment-rows=2", 0), ("--segment-rows=3", 1)] {
        assert_eq!(run(&folder, &["import", "a.csv", "--table=t_20240101", "--output=out", size]).0, status);
    }
}

#[test]
fn a_file_is_known_beside_other_files_and_after_it_has_grown() {
    let folder = TempDir::new().unwrap();
    let write = |name: &str, ids: std::ops::Range<i32>| {
        let lines: Vec<_> = ids.map(|id| format!("{id}\n")).collect();
        fs::write(folder.path().join(name), format!("id\n{}", lines.concat())).unwrap();
    };
    let count = || table(&folder, "out", "SELECT COUNT(*) AS n FROM t").concat();
    for (name, ids) in [("a.csv", 0..20), ("b.csv", 20..23), ("c.csv", 23..30), ("new.csv", 30..35)] {
        write(name, ids);
    }
    assert_eq!((import(&folder, "a.csv", &[]).0, import(&folder, "b.csv", &["c.csv"]).0), (0, 0));
    write("grown.csv", 0..21);
    for (file, more) in [("a.csv", "--segment-rows=7"), ("new.csv", "c.csv"), ("grown.csv", "--format=csv")] {
        let (status, _, log) = import(&folder, file, &[more]);
        assert!(status == 1 && log.contains("would be doubled"), "{log}");
    }
    assert_eq!(count(), r#"{"n":30}"#);
    assert_eq!((import(&folder, "new.csv", &[]).0, import(&folder, "grown.csv", &["--force"]).0), (0, 0));
    assert_eq!(count(), r#"{"n":56}"#);
}

#[test]
fn a_file_is_known_under_another_schema_and_behind_known_segments() {
    let folder = TempDir::new().unwrap();
    let wider = r#"{"schemaName": "t", "dimensionFieldSpecs": [{"name": "id", "dataType": "LONG"}, {"name": "s", "dataType": "STRING"}]}"#;
    for (name, text) in [("a.csv", "id\n1\n2\n"), ("grown.csv", "id\n1\n2\n3\n"), ("wider.json", wider)] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    assert_eq!(import(&folder, "a.csv", &[]).0, 0);
    assert!(import(&folder, "a.csv", &["--config=wider.json"]).2.contains("a.csv were already imported"));
    assert!(import(&folder, "a.csv", &["grown.csv", "--segment-rows=2"]).2.contains("grown.csv were already imported"));
    let (status, _, log) = import(&folder, "grown.csv", &["--segment-rows=2"]);
    assert!(status == 0 && log.contains("already has 1 of the 2 segments"), "{log}");
    assert_eq!(table(&folder, "out", "SELECT COUNT(*) AS n FROM t").concat(), r#"{"n":3}"#);
}

#[test]
fn rows_that_the_first_release_imported_are_not_added_again() {
    let folder = TempDir::new().unwrap();
    let config = r#"{"tableName": "t", "tableType": "OFFLINE", "segmentsConfig": {"timeColumnName": "ts"}}"#;
    fs::write(folder.path().join("t.json"), config).unwrap();
    fs::write(folder.path().join("a.csv"), "id,ts\n1,1704067200000\n2,1704153600000\n").unwrap();
    let flags = ["--config=t.json", "--segment-rows=1"];
    assert_eq!(import(&folder, "a.csv", &flags).0, 0);

    // That release gave the first segment this name, and could be killed before it had added the second.
    let segment = |name: &str| folder.path().join("out/t_OFFLINE").join(name);
    fs::rename(segment("t_2024-01-01_2024-01-01_0000_e993dd61ef8a7dfb-7781f1b1"), segment("t_0000_e993dd61ef8a7dfb"))
        .unwrap();
    fs::remove_dir_all(segment("t_2024-01-02_2024-01-02_0001_299aee0a71579375-7b53004c")).unwrap();
    assert_eq!((import(&folder, "a.csv", &flags).0, import(&folder, "a.csv", &flags).0), (0, 1));
    assert_eq!(table(&folder, "out", "SELECT id FROM t"), [r#"{"id":1}"#, r#"{"id":2}"#]);
}

#[test]
fn a_dry_run_shows_an_insert_and_takes_no_other_statement() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("a.csv"), "id\n1\n").unwrap();
    assert_eq!(import(&folder, "a.csv", &[]).0, 0);
    let (status, _, log) = run(&folder, &["query", "out", "INSERT INTO t VALUES (2), (3)", "--dry-run"]);
    assert!(status == 0 && log.contains("new: 2 rows in 1 segment"), "{log}");
    assert_eq!(table(&folder, "out", "SELECT id FROM t"), [r#"{"id":1}"#]);
    assert_eq!(run(&folder, &["query", "out", "COPY t TO 'b.csv'", "--dry-run"]).0, 1);
    assert!(!folder.path().join("b.csv").exists());
}
