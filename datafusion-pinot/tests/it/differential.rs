//! Random queries must give the same rows on segments as DataFusion alone gives on a copy in memory.
//!
//! `PINOT_SEED` and `PINOT_QUERIES` run other and more of them.

use std::sync::Arc;

use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::datasource::MemTable;
use datafusion::prelude::SessionContext;
use datafusion_pinot::{Nulls, PinotCatalog, PinotCatalogBuilder, PinotSession};
use rand::prelude::*;
use serde_json::Value;

use crate::support::{Floats, batches, builder, case, quoted, rows, same_rows, session, testdata};

struct Generator {
    rng: StdRng,
    data: RecordBatch,
    /// The columns that the current query draws on. Few, so that its parts meet on the same ones.
    columns: Vec<usize>,
}

fn is_plain(data_type: &DataType) -> bool {
    !data_type.is_nested() && !data_type.is_floating()
}

impl Generator {
    fn column(&mut self, accept: impl Fn(&DataType) -> bool) -> Option<usize> {
        self.columns
            .iter()
            .copied()
            .filter(|&column| accept(self.data.column(column).data_type()))
            .choose(&mut self.rng)
    }

    fn name(&self, column: usize) -> String {
        quoted(self.data.schema().field(column).name())
    }

    fn named(&mut self, accept: impl Fn(&DataType) -> bool) -> Option<String> {
        self.column(accept).map(|column| self.name(column))
    }

    /// A value of the column, or of one of its lists, as text.
    fn sample(&mut self, column: usize) -> Option<(String, DataType)> {
        let values = self.data.column(column);
        let values =
            datafusion::arrow::array::AsArray::as_list_opt::<i32>(values).map_or(values, |lists| lists.values());
        let row = self.rng.random_range(0..values.len().max(1));
        (row < values.len() && values.is_valid(row))
            .then(|| (array_value_to_string(values, row).unwrap(), values.data_type().clone()))
    }

    fn literal(&mut self, column: usize) -> Option<String> {
        let (text, data_type) = self.sample(column)?;
        Some(match data_type {
            DataType::Binary => format!("X'{text}'"),
            DataType::Utf8View => {
                format!("'{}{}'", text.replace('\'', "''"), if self.rng.random_bool(0.1) { "~" } else { "" })
            }
            other => format!("arrow_cast('{text}', '{other}')"),
        })
    }

    fn predicate(&mut self, depth: u32) -> String {
        loop {
            if let Some(predicate) = self.try_predicate(depth) {
                return predicate;
            }
        }
    }

    fn try_predicate(&mut self, depth: u32) -> Option<String> {
        let not = if self.rng.random_bool(0.3) { "NOT " } else { "" };
        let operator = ["=", "<>", "<", "<=", ">", ">="].choose(&mut self.rng)?;
        let column = self.column(|data_type| !matches!(data_type, DataType::Map(..)))?;
        let (name, data_type) = (self.name(column), self.data.column(column).data_type().clone());
        Some(match self.rng.random_range(0..if depth == 0 { 10 } else { 16 }) {
            10..=12 => format!("{not}({} AND {})", self.predicate(depth - 1), self.predicate(depth - 1)),
            13.. => format!("{not}({} OR {})", self.predicate(depth - 1), self.predicate(depth - 1)),
            0 => format!("{name} IS {not}NULL"),
            // DataFusion tells the two zeros apart in lists, though nowhere else.
            _ if data_type.is_nested() => {
                format!("{not}array_has({name}, {})", self.literal(column).filter(|value| !value.contains("0.0'"))?)
            }
            1 | 2 if !data_type.is_floating() => {
                let count = *[2, 5, 30].choose(&mut self.rng)?;
                format!(
                    "{name} {not}IN ({})",
                    (0..count).filter_map(|_| self.literal(column)).reduce(|all, item| format!("{all}, {item}"))?
                )
            }
            3 => format!("{name} {not}BETWEEN {} AND {}", self.literal(column)?, self.literal(column)?),
            4 | 5 if data_type.is_string() => {
                let piece: String = self
                    .sample(column)?
                    .0
                    .chars()
                    .skip(self.rng.random_range(0..2))
                    .take(2)
                    .filter(|c| c.is_alphanumeric())
                    .collect();
                match *["{}%", "%{}%", "%{}", "%{}%a%", "_{}%", "~"].choose(&mut self.rng)? {
                    "~" => format!("{not}regexp_like({name}, '{piece}[a-m]+')"),
                    pattern => format!("{name} {not}LIKE '{}'", pattern.replace("{}", &piece)),
                }
            }
            4 if data_type.is_integer() => format!("({name} > 0 AND 1000 / NULLIF({name}, 0) {operator} 3)"),
            5 if data_type.is_integer() => format!("COALESCE({name}, 1) % 7 {operator} 2"),
            6 => format!("{name} {operator} {}", self.named(|other| *other == data_type)?),
            _ => format!("{name} {operator} {}", self.literal(column)?),
        })
    }

    fn key(&mut self) -> Option<String> {
        let column = self.column(|data_type| !data_type.is_nested())?;
        let name = self.name(column);
        Some(match (self.rng.random_range(0..6), self.data.column(column).data_type()) {
            (0, DataType::Int32 | DataType::Int64) => format!("{name} / {}", [3, 100, 5000].choose(&mut self.rng)?),
            (1, DataType::Int32 | DataType::Int64) => format!("{name} % 5 + {} % 3", self.named(DataType::is_integer)?),
            (0 | 1, DataType::Utf8View) => format!("{}({name})", ["length", "upper"].choose(&mut self.rng)?),
            (2, _) => format!("CASE WHEN {} THEN 'yes' END", self.predicate(1)),
            _ => name,
        })
    }

    fn aggregate(&mut self) -> Option<String> {
        let (integer, plain) = (self.named(DataType::is_integer), self.named(is_plain));
        let call = match self.rng.random_range(0..11) {
            0 => "COUNT(*)".to_owned(),
            1 => format!("COUNT({})", self.named(|_| true)?),
            2 => format!("COUNT(DISTINCT {})", self.key()?),
            3 | 4 => format!("SUM({})", integer?),
            5 => format!("AVG({} % 100000)", integer?),
            6 => format!("SUM({} % 1000 * (1.5 - {} % 10))", integer?, self.named(DataType::is_integer)?),
            7 => format!("MIN({})", plain?),
            8 => format!("MAX({})", plain?),
            9 => format!("SUM(CASE WHEN {} THEN 2 END)", self.predicate(0)),
            _ => format!("BIT_XOR({})", integer?),
        };
        Some(if self.rng.random_bool(0.2) { format!("{call} FILTER (WHERE {})", self.predicate(1)) } else { call })
    }

    /// A query whose rows come in one order. `{}` stands for the table.
    fn query(&mut self) -> Option<String> {
        self.columns = (0..self.data.num_columns()).choose_multiple(&mut self.rng, 5);
        self.column(|data_type| !data_type.is_nested())?;
        let filter = if self.rng.random_bool(0.75) { format!("WHERE {}", self.predicate(2)) } else { String::new() };
        let (mut keys, mut aggregates) = (Vec::new(), Vec::new());
        let is_aggregate = self.rng.random_bool(0.75);
        for _ in 0..self.rng.random_range(usize::from(!is_aggregate)..4) {
            keys.extend(if is_aggregate { self.key() } else { self.named(is_plain) });
        }
        for _ in 0..self.rng.random_range(0..4) * usize::from(is_aggregate) {
            aggregates.extend(self.aggregate());
        }
        let outputs: Vec<String> =
            keys.iter().chain(&aggregates).enumerate().map(|(index, expr)| format!("{expr} AS c{index}")).collect();
        let positions = (1..=keys.len()).map(|position| position.to_string()).collect::<Vec<_>>().join(", ");
        let groups = if is_aggregate && !keys.is_empty() { format!("GROUP BY {positions}") } else { String::new() };
        // Floats sum in any order, so only a count may lead the sort.
        let lead = aggregates.iter().position(|call| call.starts_with("COUNT")).map(|index| keys.len() + index + 1);
        let direction = ["", " DESC", " NULLS FIRST", " DESC NULLS LAST"];
        let order: Vec<String> = lead
            .into_iter()
            .chain(1..=keys.len())
            .map(|position| format!("{position}{}", direction.choose(&mut self.rng).unwrap()))
            .collect();
        let limit = *[3, 40, 100_000].choose(&mut self.rng)?;
        let order =
            if keys.is_empty() { String::new() } else { format!("ORDER BY {} LIMIT {limit}", order.join(", ")) };
        (!outputs.is_empty()).then(|| format!("SELECT {} FROM {{}} {filter} {groups} {order}", outputs.join(", ")))
    }
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap())
}

async fn compare(catalog: PinotCatalogBuilder, table: &str, queries: u64) {
    let mut sessions = [session(catalog.clone(), true), session(catalog, false)];
    let copy = batches(&mut sessions[1], &format!("SELECT * FROM {table}")).await.unwrap();
    let data = concat_batches(copy[0].schema_ref(), &copy).unwrap();
    let context = SessionContext::new();
    context.register_table("copy", Arc::new(MemTable::try_new(data.schema(), vec![copy]).unwrap())).unwrap();
    let mut judge = PinotSession::new(context);

    let mut generator =
        Generator { rng: StdRng::seed_from_u64(setting("PINOT_SEED").unwrap_or(7)), data, columns: Vec::new() };
    let (queries, mut compared) = (setting("PINOT_QUERIES").unwrap_or(queries), 0);
    for _ in 0..queries {
        let Some(sql) = generator.query() else { continue };
        // DataFusion cannot plan every combination of types.
        let Ok(expected) = rows(&mut judge, &sql.replace("FROM {}", "FROM copy")).await else { continue };
        let sql = sql.replace("FROM {}", &format!("FROM {table}"));
        for (session, label) in sessions.iter_mut().zip(["with rules", "without rules"]) {
            let ours = match rows(session, &sql).await {
                // DataFusion's own sum wraps around.
                Err(error) if error.to_string().contains("overflows a LONG") => continue,
                result => result.unwrap_or_else(|error| panic!("{label}: {sql}\n{error}")),
            };
            let shown = |rows: &[Value]| format!("{} rows: {:.400}", rows.len(), Value::from(rows).to_string());
            assert!(
                same_rows(&ours, &expected, Floats::Close),
                "{label}: {sql}\nours:     {}\nexpected: {}",
                shown(&ours),
                shown(&expected)
            );
        }
        compared += 1;
    }
    assert!(compared > queries / 2, "only {compared} of {queries} queries ran");
}

async fn compare_case(name: &str, nulls: Nulls, queries: u64) {
    let folder = case(name);
    compare(builder(&folder, "data").with_nulls(nulls), "sample", queries).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn on_several_segments_of_many_blocks() {
    compare(PinotCatalog::builder().filesystem(testdata()), "baseballStatsSplit", 30).await;
    compare_case("long-segment", Nulls::Null, 30).await;
}

#[tokio::test]
async fn on_every_type_and_encoding() {
    compare_case("matrix-1.5.1", Nulls::Null, 150).await;
    compare_case("committed", Nulls::Defaults, 50).await;
    compare_case("clp-v2", Nulls::Null, 20).await;
}

#[tokio::test]
async fn on_every_index() {
    for name in [
        "indexes-1.5.1",
        "range-v1",
        "partitions-1.5.1",
        "no-forward-index-1.5.1",
        "star-tree-1.5.1",
        "star-tree-nulls",
    ] {
        compare_case(name, Nulls::Null, 70).await;
    }
    compare_case("star-tree-nulls", Nulls::Defaults, 50).await;
}
