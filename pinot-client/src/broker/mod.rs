//! Runs SQL on a cluster's brokers.

mod address;
mod discovery;
mod reply;
mod rows;
mod sql;
#[cfg(feature = "zookeeper")]
mod zookeeper;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, TimeUnit, TimestampMillisecondType};
pub(crate) use discovery::Routes;
use discovery::{Discovery, Source};
use reply::Reply;
pub use reply::{QueryResult, Statistics};
use rows::Cursor;
pub use rows::QueryRows;
use serde_json::json;
use serde_json::value::RawValue;
pub use sql::{Parameter, Statement};
use tokio::sync::OnceCell;

use crate::connection::{Connection, Request};
use crate::controller::Controller;
use crate::error::{Error, Result};
use crate::retry::with_retries;

/// The rows that the single-stage engine gives a query that has no LIMIT.
const IMPLICIT_LIMIT: u64 = 10;

const DAY_MILLIS: u64 = 86_400_000;

const TIMEOUT_OPTION: &str = "timeoutMs";

/// Noon in a January and in a July, which between them show any time zone.
const ZONE_PROBES: [(i64, &str); 2] =
    [(1_705_320_000_000, "2024-01-15 12:00:00"), (1_721_044_800_000, "2024-07-15 12:00:00")];

/// A statement with its parameters, and how to run it.
#[derive(Debug, Clone)]
#[must_use]
pub struct Query {
    statement: Statement,
    parameters: Vec<Parameter>,
    options: Vec<String>,
    is_multi_stage: bool,
    batch_rows: usize,
    page_rows: Option<usize>,
    allows_incomplete: bool,
}

impl Statement {
    /// The query in which each `?` has a value, in order.
    pub fn bind(&self, parameters: impl IntoIterator<Item = Parameter>) -> Query {
        Query {
            parameters: parameters.into_iter().collect(),
            options: Vec::new(),
            is_multi_stage: self.asks_multi_stage(),
            batch_rows: 8192,
            page_rows: None,
            allows_incomplete: false,
            statement: self.clone(),
        }
    }
}

impl Query {
    /// A query with no parameters.
    pub fn new(sql: &str) -> Result<Self> {
        Ok(Statement::new(sql)?.bind([]))
    }

    /// Sets one of Pinot's query options, such as `enableNullHandling`.
    pub fn with_option(mut self, name: &str, value: &str) -> Result<Self> {
        if name.contains([';', '=']) || value.contains([';', '=']) {
            return Err(Error::Invalid(format!("the query option {name:?} cannot hold ; or =")));
        }
        if name.eq_ignore_ascii_case("useMultistageEngine") {
            self.is_multi_stage = value.eq_ignore_ascii_case("true");
        }
        self.options.push(format!("{name}={value}"));
        Ok(self)
    }

    /// Runs it on the multi-stage engine.
    pub fn with_multi_stage_engine(mut self) -> Self {
        self.options.push("useMultistageEngine=true".into());
        Self { is_multi_stage: true, ..self }
    }

    /// Gives batches of this many rows, in place of 8,192.
    pub fn with_batch_rows(self, rows: usize) -> Self {
        Self { batch_rows: rows.max(1), ..self }
    }

    /// Has the broker store the result and send it in pages of this many rows. One that has no cursors sends it whole.
    pub fn with_cursor(self, page_rows: usize) -> Self {
        Self { page_rows: Some(page_rows.clamp(1, i32::MAX as usize)), ..self }
    }

    /// Takes a partial, trimmed or implicitly limited result. [`Statistics::shortfall`] then tells of the first two.
    pub fn allowing_incomplete_results(self) -> Self {
        Self { allows_incomplete: true, ..self }
    }

    fn check(&self, reply: &Reply) -> Result<()> {
        let Reply { table, statistics } = reply;
        let rows = statistics.count("numRowsResultSet").max(table.as_ref().map(|table| table.rows.len() as u64));
        let has_no_limit =
            !self.statement.has_limit() && !self.is_multi_stage && statistics.get("stageStats").is_none();
        match statistics.shortfall() {
            Some(cause) if !self.allows_incomplete || table.is_none() => Err(Error::Query(cause)),
            _ if !self.allows_incomplete && has_no_limit && rows >= Some(IMPLICIT_LIMIT) => {
                Err(Error::Query("it has no LIMIT, so the broker may have cut it short: give it one".into()))
            }
            _ => Ok(()),
        }
    }
}

/// A cluster's brokers. It is cheap to clone, and threads can share it.
///
/// ```no_run
/// # async fn example() -> pinot_client::Result<()> {
/// use pinot_client::{Broker, Statement};
///
/// let broker = Broker::from_url("pinot+http://localhost:9000")?;
/// let statement = Statement::new("SELECT playerName FROM baseballStats WHERE teamID = ? LIMIT 1000")?;
/// let mut rows = broker.execute(&statement.bind(["BOS".into()])).await?;
/// while let Some(batch) = rows.next().await? {
///     println!("{} rows", batch.num_rows());
/// }
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Broker {
    discovery: Arc<Discovery>,
    refresh: Duration,
    zone: String,
    is_zone_checked: Arc<OnceCell<()>>,
}

impl Broker {
    fn of(source: Source) -> Self {
        Self {
            discovery: Arc::new(Discovery::new(source)),
            refresh: Duration::from_secs(60),
            zone: "UTC".into(),
            is_zone_checked: Arc::default(),
        }
    }

    /// Uses these brokers in turn. No call is made until one is needed.
    pub fn new(connections: Vec<Connection>) -> Self {
        Self::of(Source::List(connections))
    }

    /// Uses the brokers that the controller names for a query's tables, with the controller's credentials.
    pub fn from_controller(controller: Controller) -> Self {
        Self::of(Source::Controller(controller))
    }

    /// Uses the brokers that ZooKeeper names at `host:port,…/ClusterName`, with the credentials, limits and scheme of
    /// `template`.
    #[cfg(feature = "zookeeper")]
    pub fn from_zookeeper(ensemble: &str, template: Connection) -> Self {
        Self::of(Source::ZooKeeper(ensemble.to_owned(), template))
    }

    /// Looks for brokers again after this long, in place of a minute. It also does when none of them answers.
    #[must_use]
    pub fn with_refresh(self, refresh: Duration) -> Self {
        Self { refresh, ..self }
    }

    /// States the brokers' time zone, in place of UTC. They print timestamps in it, with no offset.
    #[must_use]
    pub fn with_time_zone(self, zone: &str) -> Self {
        Self { zone: zone.to_owned(), is_zone_checked: Arc::default(), ..self }
    }

    /// Sends the query to each broker in turn, in rounds, until one answers.
    async fn submit(&self, query: &Query) -> Result<(Reply, Connection)> {
        let (statement, sql) = (&query.statement, &query.statement.render(&query.parameters, query.is_multi_stage)?);
        let path =
            &query.page_rows.map_or("/query/sql".into(), |rows| format!("/query/sql?getCursor=true&numRows={rows}"));
        let first = &self.discovery.brokers(statement.tables(), self.refresh).await?;
        let retries = if statement.only_reads() { first[0].retries() } else { 0 };
        let round = |number: u32| async move {
            let brokers = if number == 0 {
                first.clone()
            } else {
                self.discovery.brokers(statement.tables(), Duration::ZERO).await?
            };
            let mut failure = Error::Invalid("no broker is online".into());
            for broker in brokers.into_iter().take(if statement.only_reads() { usize::MAX } else { 1 }) {
                // Pinot rejects an option that is given twice.
                let limit = broker.timeout().as_millis().to_string();
                let given = query.options.iter().filter_map(|option| option.split_once('='));
                let options: BTreeMap<_, _> = [(TIMEOUT_OPTION, limit.as_str())].into_iter().chain(given).collect();
                let asked = options[TIMEOUT_OPTION].parse().map_or(Duration::ZERO, Duration::from_millis);
                let options: Vec<_> = options.iter().map(|(name, value)| format!("{name}={value}")).collect();
                let body = json!({"sql": sql, "queryOptions": options.join(";")});
                match broker
                    .clone()
                    .with_timeout(asked.max(broker.timeout()))
                    .attempt_json::<Reply>(&Request::post(path, Some(&body)))
                    .await
                {
                    Err(error) if error.is_passing() => failure = error,
                    reply => return Ok((reply?, broker)),
                }
            }
            Err(failure)
        };
        let (reply, broker) = with_retries("query", retries, round).await?;
        query.check(&reply).inspect_err(|_| metrics::counter!("pinot_client_rejected_results_total").increment(1))?;
        Ok((reply, broker))
    }

    /// Fails if the broker shows that it is in another zone than was stated.
    async fn check_zone(&self) -> Result<()> {
        // Older brokers print a constant time as text, which shows their zone for a number. Newer ones print it as a
        // number, which shows it for text.
        let casts =
            ZONE_PROBES.map(|(millis, text)| format!("CAST({millis} AS TIMESTAMP), CAST('{text}' AS TIMESTAMP)"));
        let table = match self.submit(&Query::new(&format!("SELECT {}", casts.join(", ")))?).await {
            Err(error) if error.is_passing() => return Err(error),
            reply => reply.ok().and_then(|(reply, _)| reply.table).unwrap_or_default(),
        };
        let data_type = DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into()));
        let instant = |cell: &RawValue| {
            Some(
                reply::to_array(&[cell], &data_type, &self.zone)
                    .ok()?
                    .as_primitive::<TimestampMillisecondType>()
                    .value(0),
            )
        };
        for ((millis, text), cells) in ZONE_PROBES.into_iter().zip(table.rows.iter().flat_map(|row| row.chunks(2))) {
            let local = serde_json::value::to_raw_value(text).ok().and_then(|text| instant(&text));
            let is_off = |(cell, expected): (&RawValue, Option<i64>)| {
                instant(cell)
                    .zip(expected)
                    .is_some_and(|(found, expected)| (1..=DAY_MILLIS).contains(&found.abs_diff(expected)))
            };
            if cells.iter().map(AsRef::as_ref).zip([Some(millis), local]).any(is_off) {
                let zone = &self.zone;
                return Err(Error::Query(format!(
                    "the broker's time zone is not {zone}: state it with time_zone, or cast timestamps to LONG"
                )));
            }
        }
        Ok(())
    }

    /// Runs a query. A partial, trimmed or implicitly limited result is an error, unless the query allows it.
    pub async fn execute(&self, query: &Query) -> Result<QueryRows> {
        let (reply, broker) = self.submit(query).await?;
        let cursor = query.page_rows.map(|rows| Cursor::of(&reply, broker, rows)).transpose()?.flatten();
        let table = reply.table.unwrap_or_default();
        if table.has_timestamps() {
            self.is_zone_checked.get_or_try_init(|| self.check_zone()).await?;
        }
        Ok(QueryRows::new(table, reply.statistics, cursor, query.batch_rows, self.zone.clone()))
    }

    /// Runs `sql` with `options` such as `skipUpsert=true`, and gives the cells as the broker wrote them.
    ///
    /// A failed, partial or trimmed result is an error. A query needs its own LIMIT to get more than 10 rows.
    pub async fn query(&self, sql: &str, options: &[&str]) -> Result<QueryResult> {
        let query = Query { options: options.iter().map(ToString::to_string).collect(), ..Query::new(sql)? };
        let (reply, _) = self.submit(&query.allowing_incomplete_results()).await?;
        reply.statistics.shortfall().map_or(Ok(reply.table.unwrap_or_default()), |cause| Err(Error::Query(cause)))
    }
}
