//! Arrow types, the options that change them, and columns that segments disagree on.

use std::fs;
use std::path::Path;

use datafusion::arrow::datatypes::DataType;
use datafusion_pinot::Nulls;
use serde_json::json;

use crate::support::{assert_mentions, batches, builder, case, copy_folder, error, rows, session, value};

fn edit_metadata(segment: &Path, from: &str, to: &str) {
    let file = segment.join("v3/metadata.properties");
    let text = fs::read_to_string(&file).unwrap();
    assert!(text.contains(from));
    fs::write(file, text.replace(from, to)).unwrap();
}

#[tokio::test]
async fn each_pinot_type_has_its_arrow_type() {
    let folder = case("matrix-1.5.1");
    let session = session(builder(&folder, "data"), true);
    for (column, expected) in [
        ("boolean_dict", "Boolean"),
        ("float_dict", "Float32"),
        ("json_dict", "Utf8View"),
        ("bytes_dict", "Binary"),
        ("timestamp_dict", "Timestamp(ms, \"UTC\")"),
        ("long_mv_dict", "List(Int64)"),
    ] {
        assert_eq!(
            value(&session, &format!("SELECT arrow_typeof({column}) FROM sample LIMIT 1")).await,
            json!(expected)
        );
    }
    assert_eq!(value(&session, "SELECT map_raw['oi'] FROM sample WHERE id = 3").await, json!("sf"));
}

#[tokio::test]
async fn time_buckets_on_dictionaries_and_raw_values_equal_datafusions() {
    let folder = case("matrix-1.5.1");
    let (with_rules, without) = (session(builder(&folder, "data"), true), session(builder(&folder, "data"), false));
    for key in [
        "date_trunc('year', timestamp_dict)",
        "date_bin(INTERVAL '90 days', timestamp_lz4_v2)",
        "id / 500 * 500",
        "floor(long_lz4_v2 / 1e10)",
    ] {
        let sql = format!("SELECT {key}, COUNT(*), SUM(id) FROM sample GROUP BY 1 ORDER BY 1");
        assert_eq!(rows(&with_rules, &sql).await.unwrap(), rows(&without, &sql).await.unwrap(), "{key}");
    }
}

#[tokio::test]
async fn float_extremes_put_nan_last_in_groups_too() {
    let folder = case("12-special-floats-0.12.1");
    let sql = "SELECT MIN(d), MAX(d), MIN(d_raw), MAX(d_raw), MAX(d - 'inf'::DOUBLE) FILTER (WHERE id > 0) FROM sample GROUP BY id / 10";
    assert_eq!(
        rows(&session(builder(&folder, "data"), true), sql).await.unwrap(),
        [json!([-0.0, "NaN", -0.0, "NaN", "-Infinity"])]
    );
}

#[tokio::test]
async fn a_decimal_that_does_not_fit_is_an_error_that_names_the_option() {
    let folder = case("13-decimals-1.5.1");
    let catalog = builder(&folder, "data");
    let narrow = session(catalog.clone().with_decimal_type("b", DataType::Decimal128(10, 2)), true);
    assert_mentions(&error(&narrow, "SELECT b FROM sample").await, &["column \"b\"", "0.001", "--decimal-type"]);
    assert_eq!(value(&narrow, "SELECT b FROM sample WHERE id = 2").await, json!({"$decimal": "1000.00"}));
    let text = session(catalog.with_decimal_type("b", DataType::Utf8), true);
    assert_eq!(value(&text, "SELECT b FROM sample WHERE b < '1'").await, json!("0.001"));
}

#[tokio::test]
async fn null_rows_show_null_or_their_placeholder() {
    let folder = case("19-null-vector");
    for (nulls, expected) in [(Nulls::Null, 2), (Nulls::Defaults, 3)] {
        let session = session(builder(&folder, "data").with_nulls(nulls), true);
        assert_eq!(value(&session, "SELECT COUNT(i) FROM sample").await, json!(expected));
    }
}

#[tokio::test]
async fn a_column_that_a_segment_lacks_is_null_or_an_error() {
    let folder = case("22-added-column-missing");
    let table = builder(&folder, "data").build().unwrap().only_table().unwrap();
    let all = rows(&session(builder(&folder, "data"), true), "SELECT * FROM sample ORDER BY id").await.unwrap();
    assert_eq!((table.num_segments(), all.len()), (2, 2));
    assert!(all.iter().all(|row| row.as_array().unwrap().contains(&json!(null))));
    let defaults = session(builder(&folder, "data").with_nulls(Nulls::Defaults), true);
    assert_mentions(&error(&defaults, "SELECT * FROM sample").await, &["the segment lacks it", "--config"]);
    assert_eq!(rows(&defaults, "SELECT id FROM sample").await.unwrap().len(), 2);
}

#[tokio::test]
async fn an_unknown_or_changed_type_fails_that_column_alone() {
    for (data_type, cause) in [("VECTOR", "not supported: data type VECTOR"), ("FLOAT", "the segment stores it as")] {
        let folder = case("19-null-vector");
        let table = folder.path().join("data/sample_OFFLINE");
        copy_folder(&table.join("sample_0"), &table.join("sample_1"));
        edit_metadata(
            &table.join("sample_1"),
            "column.id.dataType = INT",
            &format!("column.id.dataType = {data_type}"),
        );
        let session = session(builder(&folder, "data"), true);
        for sql in ["SELECT id FROM sample", "SELECT MAX(id) FROM sample", "SELECT COUNT(*) FROM sample WHERE id = 99"]
        {
            assert_mentions(&error(&session, sql).await, &["column \"id\"", cause]);
        }
        assert_eq!(rows(&session, "SELECT * EXCLUDE id FROM sample").await.unwrap().len(), 6);
    }
}

#[tokio::test]
async fn virtual_columns_are_behind_an_option() {
    let folder = case("25-archive-codecs");
    let sql = r#"SELECT "$segmentName", MAX("$docId") FROM sample WHERE "$segmentName" <> 'sample_1' AND "$docId" < 3 GROUP BY 1 ORDER BY 1"#;
    assert_mentions(&error(&session(builder(&folder, "data"), true), sql).await, &["No field named"]);
    let session = session(builder(&folder, "data").with_virtual_columns(true), true);
    assert_eq!(rows(&session, sql).await.unwrap(), [json!(["sample_0", 2]), json!(["sample_2", 2])]);
}

#[tokio::test]
async fn an_entry_that_no_selected_row_has_raises_no_error() {
    let folder = case("long-segment");
    let session = session(builder(&folder, "data"), true);
    assert_eq!(value(&session, "SELECT COUNT(*) FROM sample WHERE id <> 0 AND 10 / id > 1").await, json!(5));
    assert_eq!(
        batches(&session, "SELECT 10 / id, SUM(7 / id) FROM sample WHERE id > 0 GROUP BY 1").await.unwrap()[0]
            .num_rows(),
        6
    );
    assert_mentions(&error(&session, "SELECT COUNT(*) FROM sample WHERE 10 / id > 1").await, &["Divide by zero"]);
}

#[tokio::test]
async fn a_sum_of_integers_is_exact_or_an_error() {
    let session = session(datafusion_pinot::PinotCatalog::builder().filesystem(crate::support::testdata()), true);
    let rows = "(SELECT yearID AS y, SUM(hits) AS hits FROM baseballStatsSplit GROUP BY 1)";
    for (query, hits) in [
        ("SELECT SUM(TERM) FROM baseballStatsSplit", 3_692_601),
        (
            "SELECT SUM(TERM) FROM baseballStatsSplit JOIN (SELECT DISTINCT yearID FROM baseballStats) USING (yearID)",
            3_692_601,
        ),
        ("SELECT SUM(TERM) FROM YEARS GROUP BY y > 0", 3_692_601),
        ("SELECT MAX(s) FROM (SELECT SUM(TERM) OVER (ORDER BY y) AS s FROM YEARS)", 3_692_601),
        ("SELECT MAX(s) FROM (SELECT SUM(TERM) OVER (ORDER BY y ROWS 500 PRECEDING) AS s FROM YEARS)", 3_692_601),
        (
            "SELECT SUM(DISTINCT TERM) + 0 * COUNT(*) FROM (VALUES (1600000), (1600000), (1700000), (NULL)) AS t(hits)",
            3_300_000,
        ),
    ] {
        let sum = |factor: i64| query.replace("TERM", &format!("hits::BIGINT * {factor}")).replace("YEARS", rows);
        assert_eq!(value(&session, &sum(2_000_000_000_001)).await, hits * 2_000_000_000_001_i64, "{query}");
        assert_mentions(&error(&session, &sum(3_000_000_000_000)).await, &["overflows a LONG"]);
    }
    let frames = "SELECT SUM(v) OVER (ORDER BY k ROWS 1 PRECEDING) FROM (VALUES (1, 5), (2, NULL), (3, NULL), (4, 7)) AS t(k, v)";
    for (row, expected) in [json!(5), json!(5), json!(null), json!(7)].into_iter().enumerate() {
        assert_eq!(value(&session, &format!("{frames} ORDER BY k LIMIT 1 OFFSET {row}")).await, expected);
    }
}
