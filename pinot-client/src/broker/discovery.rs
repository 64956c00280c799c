//! Finds brokers, and the ones that serve a table.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use crate::connection::Connection;
use crate::controller::Controller;
use crate::error::{Error, Result};

/// The addresses of the online brokers of each table.
pub(crate) type Routes = BTreeMap<String, BTreeSet<String>>;

#[derive(Debug)]
pub(super) enum Source {
    List(Vec<Connection>),
    Controller(Controller),
    /// The connection lends its credentials, limits and scheme.
    #[cfg(feature = "zookeeper")]
    ZooKeeper(String, Connection),
}

#[derive(Debug)]
pub(super) struct Discovery {
    source: Source,
    known: Mutex<Option<(Instant, Routes)>>,
    turn: AtomicUsize,
}

/// Both halves of a table, in any case and with the default database or without, are one table.
fn route_name(table: &str) -> String {
    let lower = table.to_lowercase();
    let table = lower.strip_prefix("default.").unwrap_or(&lower);
    table.strip_suffix("_offline").or(table.strip_suffix("_realtime")).unwrap_or(table).to_owned()
}

impl Discovery {
    pub(super) fn new(source: Source) -> Self {
        Self { source, known: Mutex::default(), turn: AtomicUsize::new(0) }
    }

    /// Asks again if what is known is older than `max_age`. If that fails, what is known still serves.
    async fn routed<F>(&self, tables: &[String], max_age: Duration, ask: F) -> Result<BTreeSet<String>>
    where
        F: Future<Output = Result<Routes>>,
    {
        let mut known = self.known.lock().await;
        if known.as_ref().is_none_or(|(asked, _)| asked.elapsed() >= max_age) {
            let routes = match (ask.await, known.take()) {
                (Ok(found), _) => found.into_iter().fold(Routes::new(), |mut routes, (table, brokers)| {
                    routes.entry(route_name(&table)).or_default().extend(brokers);
                    routes
                }),
                (Err(_), Some((_, routes))) => routes,
                (Err(error), None) => return Err(error),
            };
            *known = Some((Instant::now(), routes));
        }
        let Some((_, routes)) = &*known else { return Ok(BTreeSet::new()) };
        // A name that is no table's may be a subquery's, and otherwise the broker says that it is unknown.
        let serving = tables
            .iter()
            .filter_map(|table| routes.get(&route_name(table)).cloned())
            .reduce(|left, right| &left & &right);
        Ok(serving.unwrap_or_else(|| routes.values().flatten().cloned().collect()))
    }

    /// The brokers that serve all of `tables`, starting with another each time.
    pub(super) async fn brokers(&self, tables: &[String], max_age: Duration) -> Result<Vec<Connection>> {
        let connect = |addresses: BTreeSet<String>, template: &Connection| {
            addresses
                .iter()
                .map(|address| template.to(&format!("{}://{address}", template.scheme())))
                .collect::<Result<Vec<_>>>()
        };
        let mut brokers = match &self.source {
            Source::List(brokers) => brokers.clone(),
            Source::Controller(controller) => {
                connect(self.routed(tables, max_age, controller.routes()).await?, controller.connection())?
            }
            #[cfg(feature = "zookeeper")]
            Source::ZooKeeper(ensemble, template) => {
                connect(self.routed(tables, max_age, super::zookeeper::routes(ensemble, template)).await?, template)?
            }
        };
        let first = self.turn.fetch_add(1, Ordering::Relaxed).checked_rem(brokers.len());
        brokers.rotate_left(first.ok_or_else(|| Error::Invalid("no broker of the query's tables is online".into()))?);
        Ok(brokers)
    }
}
