//! A broker client from one URL, or from the environment.

use std::time::Duration;

use percent_encoding::percent_decode_str;

use super::Broker;
use crate::connection::Connection;
use crate::controller::Controller;
use crate::error::{Error, Result};

const SETTINGS: [&str; 9] =
    ["token", "header", "timeout", "retries", "ca_file", "identity_file", "tls", "refresh", "time_zone"];

fn seconds(value: &str, name: &str) -> Result<Duration> {
    let seconds = value.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or_else(|| Error::Invalid(format!("the setting {name} takes a number of seconds")))
}

fn apply(connection: Connection, (name, value): &(String, String)) -> Result<Connection> {
    let invalid = |expected: &str| Error::Invalid(format!("the setting {name} takes {expected}"));
    let file = || std::fs::read(value).map_err(|error| Error::Invalid(format!("{value}: {error}")));
    match name.as_str() {
        "token" => connection.with_bearer_token(value),
        "header" => value
            .split_once(':')
            .ok_or_else(|| invalid("'Name: value'"))
            .and_then(|(name, value)| connection.with_header(name.trim(), value.trim())),
        "timeout" => Ok(connection.with_timeout(seconds(value, name)?)),
        "retries" => Ok(connection.with_retries(value.parse().map_err(|_| invalid("a number"))?)),
        "ca_file" => connection.with_root_certificates(&file()?),
        "identity_file" => connection.with_identity(&file()?),
        _ if SETTINGS.contains(&name.as_str()) => Ok(connection),
        // A stray `&` in a secret would leave part of it here.
        _ => Err(Error::Invalid(format!("a setting in the URL is not one of {}", SETTINGS.join(", ")))),
    }
}

impl Broker {
    /// Takes one of these, each with optional `user:password@` before the host. No call is made until one is needed.
    ///
    /// | URL | Brokers |
    /// |---|---|
    /// | `https://a:8099,b:8099` | These |
    /// | `pinot+https://controller:9000` | Those that the controller names |
    /// | `zk://a:2181,b:2181/PinotCluster` | Those that ZooKeeper names, with the feature `zookeeper`. `tls=true` calls them by HTTPS |
    ///
    /// Its query can set `token`, `header` (`Name: value`), `timeout` and `refresh` (seconds), `retries`, `ca_file` and
    /// `identity_file` (PEM), and `time_zone`.
    pub fn from_url(url: &str) -> Result<Self> {
        Self::with_settings(url, Vec::new())
    }

    /// As [`from_url`](Self::from_url) with `PINOT_URL`. `PINOT_TOKEN`, `PINOT_CA_FILE` and so on give the settings that
    /// the URL does not.
    pub fn from_env() -> Result<Self> {
        let url = std::env::var("PINOT_URL").map_err(|_| Error::Invalid("PINOT_URL is not set".into()))?;
        let variable =
            |name: &str| Some((name.to_owned(), std::env::var(format!("PINOT_{}", name.to_uppercase())).ok()?));
        Self::with_settings(&url, SETTINGS.into_iter().filter_map(variable).collect())
    }

    fn with_settings(url: &str, mut settings: Vec<(String, String)>) -> Result<Self> {
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        let pairs =
            query.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        settings.extend(
            pairs.map(|(name, value)| (name.to_owned(), percent_decode_str(value).decode_utf8_lossy().into_owned())),
        );
        let setting =
            |wanted: &str| settings.iter().rev().find(|(name, _)| name == wanted).map(|(_, value)| value.as_str());
        let connect = |address: &str| settings.iter().try_fold(Connection::new(address)?, apply);

        let (scheme, rest) = address.split_once("://").unwrap_or_default();
        let (user, rest) = rest.split_at(rest.rfind('@').map_or(0, |at| at + 1));
        let (hosts, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let broker = match scheme {
            #[cfg(feature = "zookeeper")]
            "zk" => {
                let scheme = if setting("tls") == Some("true") { "https" } else { "http" };
                Self::from_zookeeper(rest, connect(&format!("{scheme}://{user}brokers.invalid"))?)
            }
            #[cfg(not(feature = "zookeeper"))]
            "zk" => return Err(Error::Invalid("zk:// needs the feature `zookeeper`".into())),
            _ if scheme.starts_with("pinot+") => {
                Self::from_controller(Controller::new(connect(&address["pinot+".len()..])?))
            }
            _ => Self::new(
                hosts
                    .split(',')
                    .map(|host| connect(&format!("{scheme}://{user}{host}{path}")))
                    .collect::<Result<_>>()?,
            ),
        };
        let broker = setting("refresh")
            .map(|value| seconds(value, "refresh"))
            .transpose()?
            .into_iter()
            .fold(broker, Self::with_refresh);
        Ok(setting("time_zone").into_iter().fold(broker, Self::with_time_zone))
    }
}
