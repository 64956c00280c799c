//! The baseball tables: their rows against Pinot's dump, and the plans that queries on them get.

use std::io::{BufRead, BufReader};

use datafusion::catalog::TableProvider;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::prelude::{Expr, SessionContext, ident, lit};
use datafusion_pinot::{PinotCatalog, PinotSession, PinotTable};
use serde_json::{Value, json};

use crate::conformance::stored_order;
use crate::support::{assert_mentions, batches, case, explain_analyze, session, testdata, value};

fn baseball(with_rules: bool) -> PinotSession {
    session(PinotCatalog::builder().filesystem(testdata()), with_rules)
}

#[tokio::test]
async fn every_column_equals_pinots_dump() {
    for (tables, dump) in
        [(&["baseballStats", "baseballStatsSplit"][..], "baseballStats"), (&["dimBaseballTeams"], "dimBaseballTeams")]
    {
        let file = std::fs::File::open(testdata().join(format!("dumps/{dump}.jsonl.gz"))).unwrap();
        // Both sides list their columns by name.
        let row = |line: String| {
            serde_json::from_str::<std::collections::BTreeMap<String, Value>>(&line).unwrap().into_values().collect()
        };
        let expected: Vec<Value> =
            BufReader::new(flate2::read::GzDecoder::new(file)).lines().map(|line| row(line.unwrap())).collect();
        for table in tables {
            assert!(
                stored_order(&baseball(true), &format!("SELECT * FROM {table}")).await.unwrap() == expected,
                "{table}"
            );
        }
    }
}

async fn partitions(table: &PinotTable, filters: &[Expr]) -> usize {
    table
        .scan(&SessionContext::new().state(), None, filters, None)
        .await
        .unwrap()
        .output_partitioning()
        .partition_count()
}

#[tokio::test]
async fn a_scan_has_one_partition_for_each_segment_that_pruning_leaves() {
    let table = PinotTable::open_table(testdata().join("baseballStatsSplit_OFFLINE")).unwrap();
    assert_eq!((table.num_segments(), table.num_rows()), (4, 97_889));
    assert_eq!(partitions(&table, &[]).await, 4);
    assert_eq!(partitions(&table, &[ident("homeRuns").gt(lit(72))]).await, 1, "by bounds");
    assert_eq!(partitions(&table, &[ident("playerName").eq(lit("Barry Lamar"))]).await, 1, "by dictionaries");
    assert_eq!(partitions(&table, &[ident("playerID").eq(lit("aaronha01"))]).await, 1, "by bloom filters");
}

#[tokio::test]
async fn a_large_segment_is_split_unless_partitions_are_strict() {
    for (strict, expected) in [(false, "partitions=2"), (true, "partitions=1")] {
        let session = session(PinotCatalog::builder().filesystem(testdata()).with_strict_partitions(strict), false);
        assert_mentions(&explain_analyze(&session, "SELECT SUM(hits) FROM baseballStats").await, &[expected]);
    }
}

#[tokio::test]
async fn explain_analyze_shows_pruning_indexes_and_decoded_rows() {
    let plan =
        explain_analyze(&baseball(false), "SELECT hits FROM baseballStatsSplit WHERE playerID = 'aaronha01'").await;
    assert_mentions(&plan, &["segments=1/4", "4 total → 1 matched", "bloom_filter_prunes=3", "rows_decoded=23"]);
    let plan = explain_analyze(
        &baseball(true),
        "SELECT league, SUM(hits) FROM baseballStatsSplit WHERE teamID = 'ALT' GROUP BY 1",
    )
    .await;
    assert_mentions(&plan, &["pinot aggregate", "inverted_index_uses=4"]);
    assert!(!plan.contains("AggregateExec") && !plan.contains("FilterExec"), "{plan}");
}

#[tokio::test]
async fn each_kind_of_index_is_used() {
    for (name, sql, metric) in [
        ("15-raw-lists", "SELECT MAX(id) FROM sample WHERE id > 0", "sorted_index_uses=1"),
        ("star-tree-1.5.1", "SELECT country, SUM(clicks), COUNT(*) FROM sample GROUP BY 1", "star_tree_uses=1"),
        ("star-tree-1.5.1", "SELECT country, SUM(huge) FROM sample GROUP BY 1", "star_tree_uses=0"),
        ("star-tree-nulls", "SELECT country, SUM(clicks) FROM sample GROUP BY 1", "star_tree_uses=0"),
    ] {
        let folder = case(name);
        assert_mentions(
            &explain_analyze(&session(crate::support::builder(&folder, "data"), true), sql).await,
            &[metric],
        );
    }
}

#[tokio::test]
async fn a_scan_follows_a_float_key_that_comes_before_another() {
    let folder = case("star-tree-1.5.1");
    for with_rules in [false, true] {
        let session = session(crate::support::builder(&folder, "data"), with_rules);
        let plan = explain_analyze(&session, "SELECT * FROM sample ORDER BY revenue DESC, id LIMIT 3").await;
        assert_mentions(&plan, &["top=[revenue DESC"]);
    }
}

#[tokio::test]
async fn counts_and_integer_bounds_read_no_data() {
    let sql = "SELECT MAX(homeRuns) FROM baseballStatsSplit WHERE yearID > 1800";
    assert_mentions(&explain_analyze(&baseball(true), sql).await, &["rows_decoded=0"]);
    assert_eq!(value(&baseball(true), sql).await, json!(73));
    let sql = "SELECT COUNT(*) FROM baseballStatsSplit WHERE yearID > 1800";
    assert!(!explain_analyze(&baseball(false), sql).await.contains("DataSourceExec"));
    assert_eq!(value(&baseball(false), sql).await, json!(97_889));
}

#[tokio::test]
async fn a_sort_with_a_limit_decodes_few_rows() {
    let plan = explain_analyze(&baseball(true), "SELECT * FROM baseballStats ORDER BY hits DESC LIMIT 3").await;
    let decoded: usize = plan.split("rows_decoded=").nth(1).unwrap().split([',', ']']).next().unwrap().parse().unwrap();
    assert!(decoded < 60, "{plan}");
}

#[tokio::test]
async fn a_join_filters_the_scan_of_its_larger_side() {
    let sql = "SELECT hits FROM baseballStats s JOIN dimBaseballTeams t ON s.teamID = t.teamID WHERE teamName LIKE 'Arizona%'";
    let rows: usize = batches(&baseball(false), sql).await.unwrap().iter().map(|batch| batch.num_rows()).sum();
    assert_mentions(
        &explain_analyze(&baseball(false), sql).await,
        &["hints=[DynamicFilter", &format!("rows_decoded={rows}")],
    );
}

#[test]
fn tables_open_with_no_runtime_and_in_any_runtime() {
    let open = || assert_eq!(PinotCatalog::new(testdata()).unwrap().table("DIMBASEBALLTEAMS").unwrap().num_rows(), 51);
    open();
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async { open() });
    tokio::runtime::Builder::new_multi_thread().build().unwrap().block_on(async { open() });
}
