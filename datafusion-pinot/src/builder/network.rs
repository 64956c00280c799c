//! The builder's settings for a cluster and for object stores, each behind its feature.

use std::path::Path;
#[cfg(any(feature = "controller", feature = "object-store"))]
use std::sync::Arc;

#[cfg(feature = "controller")]
use pinot_client::{Broker, Connection, Controller};

#[cfg(any(feature = "controller", feature = "object-store"))]
use super::PinotCatalogBuilder;
use crate::discovery::{Location, Place};
use crate::paths::Named;
#[cfg(feature = "controller")]
use crate::remote::Cluster;
#[cfg(feature = "object-store")]
use crate::remote::Stores;
use crate::{PinotError, Progress};

#[derive(Clone, Default)]
pub(super) struct Settings {
    pub(super) controller: Option<String>,
    #[cfg(feature = "controller")]
    broker: Option<String>,
    #[cfg(feature = "controller")]
    headers: Vec<(String, String)>,
    #[cfg(feature = "controller")]
    timeout: Option<std::time::Duration>,
    #[cfg(feature = "object-store")]
    storage: std::collections::BTreeMap<String, String>,
}

#[derive(Debug, Clone)]
pub(crate) struct Network {
    #[cfg(feature = "controller")]
    pub(crate) cluster: Option<Arc<Cluster>>,
    /// For `pinot_query`.
    #[cfg(feature = "controller")]
    pub(crate) broker: Option<Broker>,
    #[cfg(feature = "object-store")]
    pub(crate) stores: Arc<Stores>,
}

#[cfg(feature = "controller")]
impl PinotCatalogBuilder {
    /// Takes tables, schemas and live segments from the controller at `url`, which may hold `user:password@`.
    ///
    /// Segments are read from the locations that have a current copy, and are otherwise downloaded.
    pub fn controller(mut self, url: impl Into<String>) -> Self {
        self.network.controller = Some(url.into());
        self
    }

    /// The same as [`filesystem`](Self::filesystem): where the controller's segments are looked for first.
    pub fn with_segment_dir(self, location: impl AsRef<Path>) -> Self {
        self.filesystem(location)
    }

    /// Fetches consuming rows, and the answers of `pinot_query`, from the broker at `url`, in place of those that the controller names.
    pub fn with_broker(mut self, url: impl Into<String>) -> Self {
        self.network.broker = Some(url.into());
        self
    }

    /// Sends a Bearer token to the controller and the brokers.
    pub fn with_bearer_token(self, token: &str) -> Self {
        self.with_header("Authorization", format!("Bearer {}", token.trim()))
    }

    /// Sends a header to the controller and the brokers, and to no other host.
    pub fn with_header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.network.headers.push((name.into(), value.into()));
        self
    }

    /// Limits each call to the cluster, in place of 30 seconds.
    pub fn with_timeout(mut self, timeout: std::time::Duration) -> Self {
        self.network.timeout = Some(timeout);
        self
    }

    /// Asks the controller about `tables`, or about all if there are none, and gives the answers as JSON with no
    /// secrets. Passed to [`with_config`](Self::with_config), it gives the same committed rows with no cluster.
    pub fn snapshot(self, tables: &[&str]) -> Result<String, PinotError> {
        let cluster = self.network.connect(&self.progress)?.cluster;
        cluster.ok_or_else(|| PinotError::Invalid("a snapshot needs a controller".into()))?.snapshot(tables)
    }
}

#[cfg(feature = "object-store")]
impl PinotCatalogBuilder {
    /// Overrides one of the environment's settings for object stores, such as `AWS_ENDPOINT`.
    pub fn with_storage_option(mut self, name: &str, value: impl Into<String>) -> Self {
        self.network.storage.insert(name.to_lowercase(), value.into());
        self
    }
}

impl Settings {
    #[cfg_attr(not(any(feature = "controller", feature = "object-store")), allow(unused_variables))]
    pub(super) fn connect(&self, progress: &Progress) -> Result<Network, PinotError> {
        #[cfg(feature = "object-store")]
        let stores = Arc::new(Stores::new(self.storage.clone(), progress.clone()));
        #[cfg(not(feature = "controller"))]
        if self.controller.is_some() {
            return Err(PinotError::Invalid("a controller needs the feature `controller`".into()));
        }
        #[cfg(feature = "controller")]
        let (cluster, broker) = {
            let connect = |url: &str| {
                let connection = self
                    .timeout
                    .into_iter()
                    .fold(Connection::new(url.trim_start_matches("pinot+"))?, Connection::with_timeout);
                self.headers
                    .iter()
                    .try_fold(connection, |connection, (name, value)| connection.with_header(name, value))
            };
            let controller = self.controller.as_deref().map(connect).transpose()?;
            let broker = self
                .broker
                .as_deref()
                .map(|url| controller.as_ref().map_or_else(|| connect(url), |own| own.to(url)))
                .transpose()?;
            let cluster = controller.map(|controller| Cluster {
                broker: broker.clone(),
                controller: Controller::new(controller),
                progress: progress.clone(),
                #[cfg(feature = "object-store")]
                stores: Arc::clone(&stores),
            });
            let found = cluster.as_ref().map(|cluster| Broker::from_controller(cluster.controller.clone()));
            (cluster.map(Arc::new), broker.map(|broker| Broker::new(vec![broker])).or(found))
        };
        Ok(Network {
            #[cfg(feature = "controller")]
            cluster,
            #[cfg(feature = "controller")]
            broker,
            #[cfg(feature = "object-store")]
            stores,
        })
    }
}

impl Network {
    /// What a user's path or URL names. It need not exist.
    pub(crate) fn place(&self, location: &Path) -> Result<Place, PinotError> {
        match Named::parse(location)? {
            Named::Local(path) => Ok(Place::Local(path)),
            #[cfg(feature = "object-store")]
            Named::Url { whole, .. } => self.stores.place(whole).map(Place::Remote),
            #[cfg(not(feature = "object-store"))]
            Named::Url { scheme, .. } => {
                Err(PinotError::Invalid(format!("{scheme}:// locations need the feature `object-store`")))
            }
        }
    }

    pub(super) fn locate(&self, location: &Path) -> Result<Location, PinotError> {
        match self.place(location)? {
            Place::Local(path) => Ok(Location::Local(path)),
            #[cfg(feature = "object-store")]
            Place::Remote(place) => place.locate(location.to_string_lossy().ends_with('/')).map(Location::Remote),
        }
    }
}
