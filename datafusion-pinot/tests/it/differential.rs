//! Random queries must give the same rows on segments as DataFusion alone gives on a copy in memory, and must reach the
//! fast paths that their table is there for.
//!
//! `PINOT_SEED` and `PINOT_QUERIES` run other and more of them.

mod generator;
mod paths;
mod query;

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::common::Result;
use datafusion::datasource::MemTable;
use datafusion::execution::FunctionRegistry;
use datafusion::physical_plan::collect;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_pinot::{Nulls, PinotCatalog, PinotCatalogBuilder, PinotSession};
use generator::Generator;
use paths::FastPath::{self, *};
use paths::paths_taken;
use query::Query;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{
    Floats, batch_rows, batches, builder, case, read_json, rows, same_rows, session, testdata, value,
};

/// One query's ways to an answer.
struct Comparison {
    table: &'static str,
    data: RecordBatch,
    judge: PinotSession,
    with_rules: PinotSession,
    without_rules: PinotSession,
    small_thresholds: PinotSession,
    /// How many queries took each path, with small thresholds.
    paths: BTreeMap<FastPath, u64>,
}

impl Comparison {
    async fn new(catalog: PinotCatalogBuilder, table: &'static str) -> Self {
        let with_rules = session(catalog.clone(), true);
        let without_rules = session(catalog.clone(), false);
        let copy = batches(&without_rules, &format!("SELECT * FROM {table}")).await.unwrap();
        let data = concat_batches(copy[0].schema_ref(), &copy).unwrap();

        let config = SessionConfig::new().set_bool("datafusion.optimizer.enable_dynamic_filter_pushdown", false);
        let context = SessionContext::new_with_config(config);
        context.register_table("copy", Arc::new(MemTable::try_new(data.schema(), vec![copy]).unwrap())).unwrap();
        // On the copy it parses each document, as there is no index.
        let json_match = with_rules.context().udf("json_match").unwrap();
        context.register_udf(json_match.as_ref().clone());
        without_rules.context().register_udf(json_match.as_ref().clone());

        let small_thresholds = session(catalog.with_small_thresholds(), true);
        let judge = PinotSession::new(context);
        Self { table, data, judge, with_rules, without_rules, small_thresholds, paths: BTreeMap::new() }
    }

    async fn run_and_count_paths(&mut self, query: &Query) -> Result<Vec<Value>> {
        let frame = self.small_thresholds.sql(&query.sql(self.table)).await?;
        let task = Arc::new(frame.task_ctx());
        let plan = frame.create_physical_plan().await?;
        let batches = collect(Arc::clone(&plan), task).await?;
        for path in paths_taken(query, plan.as_ref()) {
            *self.paths.entry(path).or_default() += 1;
        }
        Ok(batches.iter().flat_map(batch_rows).collect())
    }

    /// False if the judge has no answer: DataFusion cannot plan every combination of types.
    async fn check(&mut self, query: &Query) -> bool {
        let Ok(expected) = rows(&self.judge, &query.judges_sql("copy")).await else { return false };
        let overflows = match query.overflows_sql("copy") {
            Some(sql) => !rows(&self.judge, &sql).await.unwrap().is_empty(),
            None => false,
        };
        let sql = query.sql(self.table);
        let mut answers = vec![
            ("with rules", rows(&self.with_rules, &sql).await),
            ("with small thresholds", self.run_and_count_paths(query).await),
        ];
        // DataFusion's own sum wraps around.
        if !overflows {
            answers.push(("without rules", rows(&self.without_rules, &sql).await));
        }
        for (label, answer) in answers {
            match answer {
                Ok(ours) => assert!(
                    same_rows(&ours, &expected, Floats::Close),
                    "{label}: {sql}\nours:     {}\nexpected: {}",
                    shown(&ours),
                    shown(&expected)
                ),
                Err(error) => assert!(overflows && error.to_string().contains("overflow"), "{label}: {sql}\n{error}"),
            }
        }
        true
    }
}

fn shown(rows: &[Value]) -> String {
    format!("{} rows: {:.400}", rows.len(), Value::from(rows).to_string())
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap())
}

/// A series of random queries.
#[derive(Default)]
struct Series {
    seed: u64,
    queries: u64,
    /// The columns of keys and filters, if not all.
    dimensions: &'static [&'static str],
    /// The columns of a star-tree's aggregates.
    measures: &'static [&'static str],
    /// The fewest queries that must take each path.
    at_least: &'static [(FastPath, u64)],
}

impl Series {
    fn new(seed: u64, queries: u64) -> Self {
        Self { seed, queries, ..Self::default() }
    }

    async fn run(&self, mut comparison: Comparison) {
        let other_seed = setting("PINOT_SEED");
        let seed = self.seed ^ (other_seed.unwrap_or(0) << 16);
        let queries = setting("PINOT_QUERIES").unwrap_or(self.queries);
        let mut generator = Generator::new(seed, comparison.data.clone(), self.dimensions, self.measures);
        let mut compared = 0;
        for _ in 0..queries {
            if let Some(query) = generator.query() {
                compared += u64::from(comparison.check(&query).await);
            }
        }
        assert!(compared > queries / 2, "only {compared} of {queries} queries ran");
        println!("series {}: {compared} queries took {:?}", self.seed, comparison.paths);
        // Other or fewer queries may miss a path by chance.
        if other_seed.is_none() && queries >= self.queries {
            for (path, minimum) in self.at_least {
                let taken = comparison.paths.get(path).unwrap_or(&0);
                assert!(taken >= minimum, "series {}: only {taken} queries took {path:?}", self.seed);
            }
        }
    }

    async fn on_case(&self, name: &str, nulls: Nulls) {
        let folder = case(name);
        self.run(Comparison::new(builder(&folder, "data").with_nulls(nulls), "sample").await).await;
    }

    /// Reads the case as an upsert table, which hides all but one row of each `primary_key`.
    async fn on_case_with_hidden_rows(&self, name: &str, primary_key: &[&str]) {
        let folder = case(name);
        let as_stored = session(builder(&folder, "data"), true);
        let stored = value(&as_stored, "SELECT COUNT(*) FROM sample").await.as_u64().unwrap() as usize;
        let comparison = Comparison::new(with_upserts(&folder, primary_key), "sample").await;
        let visible = comparison.data.num_rows();
        assert!((stored / 10..stored * 9 / 10).contains(&visible), "{visible} of {stored} rows are visible");
        self.run(comparison).await;
    }
}

fn with_upserts(folder: &TempDir, primary_key: &[&str]) -> PinotCatalogBuilder {
    let additions = [
        ("schema.json", "primaryKeyColumns", json!(primary_key)),
        ("table.json", "upsertConfig", json!({"mode": "FULL", "comparisonColumns": ["id"]})),
    ];
    let mut catalog = builder(folder, "data");
    for (name, key, value) in additions {
        let file = folder.path().join(name);
        let mut config = read_json(&file);
        config[key] = value;
        fs::write(&file, config.to_string()).unwrap();
        catalog = catalog.with_config(file);
    }
    catalog
}

#[tokio::test(flavor = "multi_thread")]
async fn on_several_segments() {
    let at_least = &[(TopRows, 6), (SortFilter, 8), (JoinFilter, 2)];
    let comparison = Comparison::new(PinotCatalog::builder().filesystem(testdata()), "baseballStatsSplit").await;
    Series { at_least, ..Series::new(1, 30) }.run(comparison).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn on_a_segment_of_many_blocks() {
    let at_least = &[(SegmentSplit, 8), (DeferredMerge, 4), (EarlyFlush, 1), (SortFilter, 3), (InvertedIndex, 3)];
    Series { at_least, ..Series::new(2, 25) }.on_case("long-segment", Nulls::Null).await;
    let at_least = &[(SegmentSplit, 8), (DeferredMerge, 3), (TopRows, 5), (SortFilter, 5), (InvertedIndex, 5)];
    Series { at_least, ..Series::new(3, 25) }.on_case_with_hidden_rows("long-segment", &["bits_14"]).await;
}

#[tokio::test]
async fn on_every_type_and_encoding() {
    let at_least = &[(Shards, 15), (DeferredMerge, 8), (TopRows, 9), (TopRowsOfFloats, 3), (JoinFilter, 6)];
    Series { at_least, ..Series::new(4, 150) }.on_case("matrix-1.5.1", Nulls::Null).await;
    Series::new(5, 50).on_case("committed", Nulls::Defaults).await;
    Series::new(6, 20).on_case("clp-v2", Nulls::Null).await;
}

const INDEXED: &[&str] = &[
    "sorted_day",
    "inverted_int",
    "inverted_double",
    "inverted_mv_string",
    "range_raw_int",
    "range_raw_float",
    "range_raw_double",
    "bloom_long",
    "bloom_string",
    "json_indexed",
];

#[tokio::test]
async fn on_every_index() {
    let at_least = &[
        (DeferredMerge, 15),
        (EarlyFlush, 10),
        (TopRows, 10),
        (TopRowsOfFloats, 2),
        (TopRowsWithOffset, 5),
        (TopGroups, 2),
        (JoinFilter, 6),
        (SortedIndex, 6),
        (InvertedIndex, 10),
        (RangeIndex, 2),
        (JsonIndex, 4),
    ];
    let series = |seed| Series { dimensions: INDEXED, at_least, ..Series::new(seed, 150) };
    series(7).on_case("indexes-1.5.1", Nulls::Null).await;
    series(8).on_case_with_hidden_rows("indexes-1.5.1", &["range_int", "inverted_string"]).await;
}

#[tokio::test]
async fn on_bloom_filters() {
    let dimensions = &["bloom_long", "bloom_string"];
    let series = |seed| Series { dimensions, at_least: &[(BloomFilter, 3)], ..Series::new(seed, 60) };
    series(18).on_case("indexes-1.5.1", Nulls::Null).await;
    series(19).on_case_with_hidden_rows("indexes-1.5.1", &["range_int", "inverted_string"]).await;
}

#[tokio::test]
async fn on_other_kinds_of_index() {
    Series::new(9, 70).on_case("indexes-1.5.1", Nulls::Null).await;
    let at_least = &[(RangeIndex, 5)];
    Series { at_least, ..Series::new(10, 70) }.on_case("range-v1", Nulls::Null).await;
    Series { at_least: &[(SortFilter, 5)], ..Series::new(11, 70) }.on_case("partitions-1.5.1", Nulls::Null).await;
    let at_least = &[(InvertedIndex, 12)];
    Series { at_least, ..Series::new(12, 70) }.on_case("no-forward-index-1.5.1", Nulls::Null).await;
}

#[tokio::test]
async fn on_star_trees() {
    let dimensions = &["country", "device", "year_no", "channel"];
    let measures = &["clicks", "clicks", "revenue", "huge"];
    let series = |seed, queries| Series { dimensions, measures, ..Series::new(seed, queries) };
    let at_least = &[
        (StarTree, 20),
        (StarTreeSum, 8),
        (StarTreeMin, 2),
        (StarTreeMax, 2),
        (StarTreeOfFloats, 4),
        (DeferredMergeOfFloats, 2),
        (JoinFilter, 7),
    ];
    Series { at_least, ..series(13, 120) }.on_case("star-tree-1.5.1", Nulls::Null).await;
    Series { at_least, ..series(14, 120) }.on_case("star-tree-nulls", Nulls::Defaults).await;
    // A tree counts null rows and hidden ones, so it would give these the wrong answers.
    series(15, 40).on_case("star-tree-nulls", Nulls::Null).await;
    Series { at_least: &[(DeferredMergeOfFloats, 1)], ..series(16, 40) }
        .on_case_with_hidden_rows("star-tree-1.5.1", dimensions)
        .await;
    Series::new(17, 40).on_case("star-tree-1.5.1", Nulls::Null).await;
}
