use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::broker::Routes;
use crate::connection::{Connection, Download, Request, escape};
use crate::error::{Error, Result};
use crate::segments::SegmentRecord;

/// The calls in flight at once when a controller must be asked about each segment.
const CONCURRENT_CALLS: usize = 16;

/// The state that each replica should be in, by half, segment and server.
type IdealStates = BTreeMap<String, Option<BTreeMap<String, BTreeMap<String, String>>>>;

/// A cluster's controller. Tables are named without a type suffix, as `table` or `database.table`.
#[derive(Debug, Clone)]
pub struct Controller {
    connection: Connection,
}

#[derive(Deserialize)]
struct Instance {
    host: String,
    port: u16,
}

/// Old releases record a broker's host with the prefix of its instance name.
pub(crate) fn broker_address(host: &str, port: u16) -> String {
    format!("{}:{port}", host.strip_prefix("Broker_").unwrap_or(host))
}

pub(crate) fn unless_not_found<T>(result: Result<T>) -> Result<Option<T>> {
    result.map(Some).or_else(|error| if error.is_not_found() { Ok(None) } else { Err(error) })
}

impl Controller {
    /// No call is made until one is needed.
    pub fn new(connection: Connection) -> Self {
        Self { connection }
    }

    /// Its address, credentials and limits.
    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    /// A table outside the default database is found only with that database's header.
    pub(crate) fn connection_for(&self, table: &str) -> Result<Connection> {
        let connection = self.connection.clone();
        table
            .split_once('.')
            .into_iter()
            .try_fold(connection, |connection, (database, _)| connection.with_header("database", database))
    }

    pub(crate) async fn get<T: DeserializeOwned>(&self, table: &str, path: String) -> Result<T> {
        self.connection_for(table)?.send_json(Request::get(&path)).await
    }

    /// The tables of every database.
    pub async fn tables(&self) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Reply {
            tables: Vec<String>,
        }
        let mut tables = self.get::<Reply>("", "/tables".into()).await?.tables;
        // Old releases have no databases, and a user may be allowed to see only some tables.
        let databases: Vec<String> = match self.get("", "/databases".into()).await {
            Err(Error::Status { status: 403 | 404, .. }) => Vec::new(),
            other => other?,
        };
        for database in databases.iter().filter(|database| *database != "default") {
            let found = self.get::<Reply>(&format!("{database}."), "/tables".into()).await?.tables;
            tables.extend(
                found.into_iter().map(|table| if table.contains('.') { table } else { format!("{database}.{table}") }),
            );
        }
        tables.sort();
        tables.dedup();
        Ok(tables)
    }

    /// The config of each half of the table, by `OFFLINE` or `REALTIME`. Configs can hold the passwords of streams.
    pub async fn table_configs<T: DeserializeOwned>(&self, table: &str) -> Result<BTreeMap<String, T>> {
        Ok(unless_not_found(self.get(table, format!("/tables/{}", escape(table)?)).await)?.unwrap_or_default())
    }

    /// The table's schema, if it has one.
    pub async fn schema<T: DeserializeOwned>(&self, table: &str) -> Result<Option<T>> {
        unless_not_found(self.get(table, format!("/tables/{}/schema", escape(table)?)).await)
    }

    /// The names of the segments that a broker routes to, by half and sorted. Consuming ones are included.
    pub async fn live_segments(&self, table: &str) -> Result<BTreeMap<String, Vec<String>>> {
        let path = format!("/segments/{}?excludeReplacedSegments=true", escape(table)?);
        let states = async {
            unless_not_found(self.get::<IdealStates>(table, format!("/tables/{}/idealstate", escape(table)?)).await)
        };
        let (halves, states) = futures::try_join!(self.get::<Vec<BTreeMap<_, _>>>(table, path), states)?;
        let mut halves: BTreeMap<String, Vec<String>> = halves.into_iter().flatten().collect();
        for (half, names) in &mut halves {
            let replicas = |name: &String| states.as_ref()?.get(half)?.as_ref()?.get(name);
            let is_served = |state: &String| state == "ONLINE" || state == "CONSUMING";
            names.retain(|name| replicas(name).is_none_or(|replicas| replicas.values().any(is_served)));
            names.sort();
        }
        Ok(halves)
    }

    /// The records of some segments of one `half`, in their order. `None` for one that has just been deleted.
    pub async fn segment_records(
        &self,
        table: &str,
        half: &str,
        segments: &[String],
    ) -> Result<Vec<Option<SegmentRecord>>> {
        let (escaped, half) = (&escape(table)?, &escape(half)?);
        let all: Option<BTreeMap<String, SegmentRecord>> =
            match self.get(table, format!("/segments/{escaped}/zkmetadata?type={half}")).await {
                Err(Error::Status { status: 404 | 405, .. }) => None,
                other => Some(other?),
            };
        if let Some(mut all) = all {
            return Ok(segments.iter().map(|segment| all.remove(segment)).collect());
        }
        // Releases before 1.0 answer for one segment at a time.
        let one = |segment: String| async move {
            unless_not_found(
                self.get(table, format!("/segments/{escaped}_{half}/{}/metadata", escape(&segment)?)).await,
            )
        };
        stream::iter(segments.to_vec()).map(one).buffered(CONCURRENT_CALLS).try_collect().await
    }

    /// The time boundary that an operator has set for a hybrid table, in milliseconds, if any.
    pub async fn fixed_time_boundary(&self, table: &str) -> Result<Option<i64>> {
        let cluster: serde_json::Value =
            unless_not_found(self.get("", "/cluster/info".into()).await)?.unwrap_or_default();
        let cluster = escape(cluster["clusterName"].as_str().unwrap_or("PinotCluster"))?;
        // Only the raw ZooKeeper record has this field.
        let state: serde_json::Value =
            self.get("", format!("/zk/get?path=/{cluster}/IDEALSTATES/{}_OFFLINE", escape(table)?)).await?;
        Ok(state["simpleFields"]["HYBRID_TABLE_TIME_BOUNDARY"]
            .as_str()
            .and_then(|millis| millis.parse().ok())
            .filter(|millis| *millis > 0))
    }

    /// The online brokers of the table, with this controller's credentials and scheme.
    pub async fn brokers(&self, table: &str) -> Result<Vec<Connection>> {
        let instances: Vec<Instance> =
            self.get(table, format!("/v2/brokers/tables/{}?state=ONLINE", escape(table)?)).await?;
        let connect = |Instance { host, port }| {
            self.connection.to(&format!("{}://{}", self.connection.scheme(), broker_address(&host, port)))
        };
        instances.into_iter().map(connect).collect()
    }

    pub(crate) async fn routes(&self) -> Result<Routes> {
        let tables: BTreeMap<String, Vec<Instance>> = self.get("", "/v2/brokers/tables?state=ONLINE".into()).await?;
        let addresses = |instances: Vec<Instance>| {
            instances.iter().map(|instance| broker_address(&instance.host, instance.port)).collect()
        };
        Ok(tables.into_iter().map(|(table, instances)| (table, addresses(instances))).collect())
    }

    /// Starts to download a segment from the controller's own deep store.
    pub async fn download(&self, table: &str, segment: &str) -> Result<Download> {
        self.connection
            .download(self.connection.url(&format!("/segments/{}/{}", escape(table)?, escape(segment)?))?)
            .await
    }

    /// Starts to download an HTTP URL from a [`SegmentRecord`]. Credentials are sent only if it is the controller's.
    pub async fn download_from(&self, url: &str) -> Result<Download> {
        self.connection
            .download(
                url.parse().map_err(|error| Error::Invalid(format!("a segment's download URL is invalid: {error}")))?,
            )
            .await
    }
}
