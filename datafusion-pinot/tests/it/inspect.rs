use serde_json::json;

use crate::configs::configured;
use crate::support::{assert_mentions, builder, case, quoted, read_json, rows, session, state, testdata, value};

#[tokio::test]
async fn column_facts_agree_with_a_scan() {
    for name in ["19-null-vector", "indexes-layout-v1", "matrix-1.5.1"] {
        let folder = case(name);
        let table = read_json(folder.path().join("case.json"))["table"].as_str().unwrap().to_owned();
        let report = builder(&folder, "data").build().unwrap().inspect(&table).unwrap();
        let (session, indexed) =
            (session(builder(&folder, "data"), true), report.columns.iter().map(|column| column.bytes).sum::<u64>());
        assert!(indexed > 0 && indexed < report.bytes);
        for facts in &report.columns {
            let (column, table) = (quoted(&facts.column), quoted(&table));
            assert_eq!(
                value(&session, &format!("SELECT COUNT(*) FROM {table} WHERE {column} IS NULL")).await,
                facts.nulls
            );
            if ["INT", "LONG"].contains(&facts.data_type.as_str()) && !facts.is_multi_value {
                let sql = format!("SELECT MIN({column})::VARCHAR, MAX({column})::VARCHAR FROM {table}");
                assert_eq!(rows(&session, &sql).await.unwrap(), [json!([facts.min, facts.max])], "{name} {column}");
            }
        }
    }
}

#[tokio::test]
async fn sql_gives_the_same_facts() {
    let session = session(datafusion_pinot::PinotCatalog::builder().filesystem(testdata()), true);
    let sql = "SELECT COUNT(*), SUM(visible_rows) FROM pinot_segments('baseballStatsSplit') WHERE left_out IS NULL";
    assert_eq!(rows(&session, sql).await.unwrap(), [json!([4, 97_889])]);
    let sql = "SELECT data_type, min, max, index_bytes['dictionary'] > 0 FROM pinot_columns(baseballstats) WHERE \"column\" = 'yearID'";
    assert_eq!(rows(&session, sql).await.unwrap(), [json!(["INT", "1871", "2013", 1])]);
}

#[test]
fn segments_that_are_left_out_say_why() {
    let replaced = state("replaced");
    let refused = builder(&replaced, "deepstore").build().unwrap();
    let name = &refused.table_names().unwrap()[0];
    let snapshot = testdata().join("cluster/replaced-snapshot-v1.json");
    let report = builder(&replaced, "deepstore").with_config(snapshot).build().unwrap().inspect(name).unwrap();
    assert_mentions(report.segments.last().unwrap().left_out.as_ref().unwrap(), &["replaced"]);
    assert_eq!(report.rows, Some(report.segments.iter().map(|segment| segment.visible_rows).sum()));

    let upserts = state("upsert-full");
    let refused = builder(&upserts, "server").build().unwrap();
    let name = &refused.table_names().unwrap()[0];
    let report = refused.inspect(name).unwrap();
    assert_mentions(&report.refusal.unwrap(), &["--config"]);
    assert!(report.rows.is_none() && report.columns.iter().all(|column| column.bytes > 0));
    let report = configured(&upserts, "server")
        .filesystem(upserts.path().join("deepstore"))
        .build()
        .unwrap()
        .inspect(name)
        .unwrap();
    assert_mentions(report.segments.last().unwrap().left_out.as_ref().unwrap(), &["the copy at", "is read"]);
}
