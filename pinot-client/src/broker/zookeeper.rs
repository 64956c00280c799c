//! Reads the brokers from the records that Helix keeps in ZooKeeper.

use std::collections::BTreeMap;
use std::io::Read;

use serde::Deserialize;
use zookeeper_client::Client;

use super::discovery::Routes;
use crate::connection::Connection;
use crate::controller::broker_address;
use crate::error::{Error, Result};

type Fallible<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Record {
    simple_fields: BTreeMap<String, String>,
    map_fields: BTreeMap<String, BTreeMap<String, String>>,
}

async fn record(client: &Client, path: &str) -> Fallible<Record> {
    let (mut bytes, _) = client.get_data(path).await.map_err(|error| format!("{path}: {error}"))?;
    // Helix compresses large records.
    if bytes.starts_with(&[0x1F, 0x8B]) {
        flate2::read::GzDecoder::new(&std::mem::take(&mut bytes)[..]).read_to_end(&mut bytes)?;
    }
    Ok(serde_json::from_slice(&bytes)?)
}

async fn read(ensemble: &str, is_secure: bool) -> Fallible<Routes> {
    let client = Client::connector().with_fail_eagerly().connect(ensemble).await?;
    let (mut routes, mut addresses) = (Routes::new(), BTreeMap::new());
    for (table, states) in record(&client, "/EXTERNALVIEW/brokerResource").await?.map_fields {
        let brokers = routes.entry(table).or_default();
        for (instance, _) in states.into_iter().filter(|(_, state)| state == "ONLINE") {
            if !addresses.contains_key(&instance) {
                // An instance's name need not hold its address.
                let config = record(&client, &format!("/CONFIGS/PARTICIPANT/{instance}")).await?.simple_fields;
                let port = config.get("PINOT_TLS_PORT").filter(|_| is_secure).or(config.get("HELIX_PORT"));
                let (host, port) =
                    config.get("HELIX_HOST").zip(port).ok_or_else(|| format!("{instance} has no address"))?;
                addresses.insert(instance.clone(), broker_address(host, port.parse()?));
            }
            brokers.extend(addresses.get(&instance).cloned());
        }
    }
    Ok(routes)
}

/// `ensemble` is `host:port,…/path/ClusterName`.
pub(super) async fn routes(ensemble: &str, template: &Connection) -> Result<Routes> {
    let routes = tokio::time::timeout(template.timeout(), read(ensemble, template.scheme() == "https")).await;
    let failure = |cause: String| Error::Unreachable { url: format!("zk://{ensemble}"), cause };
    routes.map_err(|_| failure("timed out".into()))?.map_err(|cause| failure(cause.to_string()))
}
