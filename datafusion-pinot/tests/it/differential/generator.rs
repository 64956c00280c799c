//! Random queries on one table, whose rows come in one order. Literals are drawn from the table's own values.

use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::arrow::util::display::array_value_to_string;
use rand::prelude::*;
use serde_json::Value;

use super::query::{Output, Query};
use crate::support::quoted;

pub struct Generator {
    rng: StdRng,
    data: RecordBatch,
    /// The columns that keys and filters may use.
    dimensions: Vec<usize>,
    /// If there are any, aggregates are of these columns alone, and of the kinds that a star-tree stores.
    measures: Vec<usize>,
    /// The columns that the current query draws on. Few, so that its parts meet on the same ones.
    columns: Vec<usize>,
}

fn is_scalar(data_type: &DataType) -> bool {
    !data_type.is_nested()
}

fn is_plain(data_type: &DataType) -> bool {
    is_scalar(data_type) && !data_type.is_floating()
}

/// Whether aggregates of these floats are about the same in any order, unlike those of NaN or of huge values.
fn is_tame(floats: &dyn Array) -> bool {
    let doubles = cast(floats, &DataType::Float64).unwrap();
    doubles.as_primitive::<Float64Type>().iter().flatten().all(|value| value.abs() < 1e9)
}

impl Generator {
    /// With no `dimensions`, every column is one.
    pub fn new(seed: u64, data: RecordBatch, dimensions: &[&str], measures: &[&str]) -> Self {
        let positions = |names: &[&str]| names.iter().map(|name| data.schema().index_of(name).unwrap()).collect();
        Self {
            rng: StdRng::seed_from_u64(seed),
            dimensions: if dimensions.is_empty() { (0..data.num_columns()).collect() } else { positions(dimensions) },
            measures: positions(measures),
            columns: Vec::new(),
            data,
        }
    }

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

    /// The cases name their columns after their indexes.
    fn has_index(&self, column: usize, index: &str) -> bool {
        self.data.schema().field(column).name().starts_with(index)
    }

    fn named(&mut self, accept: impl Fn(&DataType) -> bool) -> Option<String> {
        self.column(accept).map(|column| self.name(column))
    }

    /// A value of the column, or of one of its lists, as text.
    fn sample(&mut self, column: usize) -> Option<(String, DataType)> {
        let values = self.data.column(column);
        let values = values.as_list_opt::<i32>().map_or(values, |lists| lists.values());
        let row = self.rng.random_range(0..values.len().max(1));
        (row < values.len() && values.is_valid(row))
            .then(|| (array_value_to_string(values, row).unwrap(), values.data_type().clone()))
    }

    /// Mostly a value of the column, and sometimes one next to it, which dictionaries and bloom filters can rule out.
    fn literal(&mut self, column: usize) -> Option<String> {
        let (text, data_type) = self.sample(column)?;
        let is_near_miss = self.rng.random_bool(0.2);
        Some(match data_type {
            DataType::Int32 | DataType::Int64 if is_near_miss => {
                format!("arrow_cast('{}', '{data_type}')", text.parse::<i64>().unwrap() ^ 1)
            }
            DataType::Binary => format!("X'{text}'"),
            DataType::Utf8View => {
                format!("'{}{}'", text.replace('\'', "''"), if is_near_miss { "~" } else { "" })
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
            1..=6 if self.has_index(column, "json") => {
                format!("{not}{}", self.json_match(column)?)
            }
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
            _ if self.has_index(column, "bloom") => format!("{name} = {}", self.literal(column)?),
            _ => format!("{name} {operator} {}", self.literal(column)?),
        })
    }

    /// A test of one field of one of the column's documents.
    fn json_match(&mut self, column: usize) -> Option<String> {
        let document: Value = serde_json::from_str(&self.sample(column)?.0).ok()?;
        let (key, value) = document.as_object()?.iter().choose(&mut self.rng)?;
        let test = match self.rng.random_range(0..4) {
            0 => "IS NOT NULL".to_owned(),
            1 => "IS NULL".to_owned(),
            2 => format!(">= {}", value.as_i64()?),
            _ => format!("= {}", value.as_i64()?),
        };
        Some(format!(r#"JSON_MATCH({}, '"$.{key}" {test}')"#, self.name(column)))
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

    /// SUM, MIN, MAX or AVG of the column as it is stored.
    fn simple_aggregate(&mut self, column: usize) -> Option<Output> {
        let name = self.name(column);
        let is_float = self.data.column(column).data_type().is_floating();
        if is_float && !is_tame(self.data.column(column)) {
            return None;
        }
        let function = *["SUM", "SUM", "MIN", "MAX", "AVG"].choose(&mut self.rng)?;
        let mut output = Output::new(format!("{function}({name})"));
        output.aggregates_floats = is_float;
        if function == "SUM" && !is_float {
            output.exact_sum = Some(format!("SUM(CAST({name} AS DECIMAL(20, 0)))"));
        }
        // An average of LONGs is computed in doubles, where it depends on the order.
        (function != "AVG" || *self.data.column(column).data_type() != DataType::Int64).then_some(output)
    }

    fn aggregate(&mut self) -> Option<Output> {
        let mut output = if self.rng.random_bool(0.1) {
            Output::new("COUNT(*)".to_owned())
        } else if let Some(&measure) = self.measures.choose(&mut self.rng) {
            self.simple_aggregate(measure)?
        } else if self.rng.random_bool(0.4) {
            let column = self.column(|data_type| data_type.is_integer() || data_type.is_floating())?;
            self.simple_aggregate(column)?
        } else {
            Output::new(self.other_aggregate()?)
        };
        if self.rng.random_bool(0.2) {
            output.filter = format!("FILTER (WHERE {})", self.predicate(1));
        }
        Some(output)
    }

    fn other_aggregate(&mut self) -> Option<String> {
        let integer = self.named(DataType::is_integer);
        Some(match self.rng.random_range(0..8) {
            0 => format!("COUNT({})", self.named(|_| true)?),
            1 => format!("COUNT(DISTINCT {})", self.key()?),
            2 => format!("AVG({} % 100000)", integer?),
            3 => format!("SUM({} % 1000 * (1.5 - {} % 10))", integer?, self.named(DataType::is_integer)?),
            4 => format!("MIN({})", self.named(is_plain)?),
            5 => format!("MAX({})", self.named(is_plain)?),
            6 => format!("SUM(CASE WHEN {} THEN 2 END)", self.predicate(0)),
            _ => format!("BIT_XOR({})", integer?),
        })
    }

    fn direction(&mut self) -> &'static str {
        ["", " DESC", " NULLS FIRST", " DESC NULLS LAST"].choose(&mut self.rng).unwrap()
    }

    fn sort_by_position(&mut self, query: &mut Query, position: usize) {
        query.order.push(format!("{position}{}", self.direction()));
    }

    /// Some columns, in the order of a key that need not be among them.
    fn selection(&mut self) -> Option<Query> {
        let key = self.column(is_scalar)?;
        let mut query = Query::default();
        query.order.push(format!("{}{}", self.name(key), self.direction()));
        query.sorts_floats = self.data.column(key).data_type().is_floating();
        for position in 1..=self.rng.random_range(1..4) {
            query.outputs.push(Output::new(self.named(is_scalar)?));
            self.sort_by_position(&mut query, position);
        }
        Some(query)
    }

    fn grouping(&mut self) -> Option<Query> {
        let mut query = Query::default();
        for _ in 0..self.rng.random_range(0..4) {
            query.outputs.extend(self.key().map(Output::new));
        }
        query.group_keys = query.outputs.len();
        for _ in 0..self.rng.random_range(0..4) {
            query.outputs.extend(self.aggregate());
        }
        if query.group_keys > 0 {
            // Floats sum in any order, so only a count may lead the sort.
            if let Some(count) = query.outputs.iter().position(|output| output.call.starts_with("COUNT")) {
                self.sort_by_position(&mut query, count + 1);
            }
            for position in 1..=query.group_keys {
                self.sort_by_position(&mut query, position);
            }
        }
        (!query.outputs.is_empty()).then_some(query)
    }

    /// A join to a few values of a column, which gives the scan a dynamic filter.
    fn join(&mut self) -> Option<String> {
        let column = self.column(is_scalar)?;
        let values: Vec<String> = (0..self.rng.random_range(1..6)).filter_map(|_| self.literal(column)).collect();
        let join = format!("JOIN (VALUES ({})) AS few(wanted) ON {} = wanted", values.join("), ("), self.name(column));
        (!values.is_empty()).then_some(join)
    }

    pub fn query(&mut self) -> Option<Query> {
        self.columns = self.dimensions.choose_multiple(&mut self.rng, 5).copied().collect();
        self.column(is_scalar)?;
        let is_selection = self.measures.is_empty() && self.rng.random_bool(0.35);
        let mut query = if is_selection { self.selection()? } else { self.grouping()? };
        if self.rng.random_bool(0.7) {
            query.filter = format!("WHERE {}", self.predicate(2));
        }
        // A query has a join or a limit, so that its dynamic filters are known to be the one's or the other's.
        if !is_selection && self.rng.random_bool(0.2) {
            query.join = self.join()?;
        } else if !query.order.is_empty() {
            query.limit = format!("LIMIT {}", [1, 3, 40, 10_000].choose(&mut self.rng)?);
            if self.rng.random_bool(0.3) {
                query.offset = format!("OFFSET {}", [1, 5, 20].choose(&mut self.rng)?);
            }
        }
        Some(query)
    }
}
