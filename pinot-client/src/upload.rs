//! Adds segments to a table's OFFLINE half, singly or as one atomic replacement.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::connection::{Connection, Request, escape};
use crate::controller::{Controller, unless_not_found};
use crate::error::{Error, Result};

/// How long an upload may take, and how long servers may take to load it.
const PATIENCE: Duration = Duration::from_secs(600);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// A segment as a `.tar.gz` file.
#[derive(Debug, Clone)]
pub struct Archive {
    /// The name in the segment's metadata.
    pub segment: String,
    /// The file.
    pub path: PathBuf,
}

impl Controller {
    fn patient(&self, table: &str) -> Result<Connection> {
        let connection = self.connection_for(table)?;
        let timeout = connection.timeout().max(PATIENCE);
        Ok(connection.with_timeout(timeout))
    }

    /// A table with none gets an empty reply.
    async fn lineage(&self, table: &str) -> Result<Value> {
        let path = format!("/segments/{}/lineage?type=OFFLINE", escape(table)?);
        Ok(serde_json::from_slice(&self.connection_for(table)?.send(Request::get(&path)).await?).unwrap_or_default())
    }

    /// The names under which an upload would stay unseen, because a replacement has them on its losing side. A new
    /// replacement takes over those of one that was reverted.
    pub async fn hidden_segments(&self, table: &str, is_replacing: bool) -> Result<HashSet<String>> {
        let lineage = unless_not_found(self.lineage(table).await)?.unwrap_or_default();
        let entries = lineage["lineageEntries"].as_object().into_iter().flat_map(|entries| entries.values());
        let names = entries.filter(|entry| !is_replacing || entry["state"] != "REVERTED").filter_map(|entry| {
            entry[if entry["state"] == "COMPLETED" { "segmentsFrom" } else { "segmentsTo" }].as_array()
        });
        Ok(names.flatten().filter_map(|name| Some(name.as_str()?.to_owned())).collect())
    }

    /// Uploads one segment. A segment of the same name is an error, and stays as it is. Servers load it afterwards.
    pub async fn upload(&self, table: &str, archive: &Archive) -> Result<()> {
        let path = format!("/v2/segments?tableName={}&tableType=OFFLINE&allowRefresh=false", escape(table)?);
        self.patient(table)?.send(Request::upload(&path, &archive.path)).await.map(drop)
    }

    /// Makes queries see `new` in place of the live segments `old`, which may be none, all at one moment. The new names
    /// must be unused. After a failure the table is as it was, unless the error says otherwise.
    pub async fn replace_segments(&self, table: &str, old: &[String], new: &[Archive]) -> Result<()> {
        let (connection, names) =
            (self.patient(table)?, json!(new.iter().map(|archive| &archive.segment).collect::<Vec<_>>()));
        let path = |call: &str, id: &str| {
            Ok::<_, Error>(format!(
                "/segments/{}/{call}ReplaceSegments?type=OFFLINE&segmentLineageEntryId={}",
                escape(table)?,
                escape(id)?
            ))
        };
        let started = format!("/segments/{}/startReplaceSegments?type=OFFLINE", escape(table)?);
        let started = connection
            .send_json::<Value>(Request::post(&started, Some(&json!({"segmentsFrom": old, "segmentsTo": names}))))
            .await;
        let (id, failure) = match started {
            // The controller refused, so any entry with these names is someone else's.
            Err(error @ Error::Status { status: ..=500, .. }) => return Err(error),
            Err(error) => (None, error),
            Ok(reply) => {
                let id = reply["segmentLineageEntryId"].as_str().unwrap_or_default().to_owned();
                let finish = async {
                    for archive in new {
                        self.upload(table, archive).await?;
                    }
                    self.wait_until_online(table, new).await?;
                    connection.send(Request::post(&path("end", &id)?, None)).await
                };
                match finish.await {
                    Ok(_) => return Ok(()),
                    Err(error) => (Some(id), error),
                }
            }
        };

        // A reply may have been lost, and reverting a replacement that completed could lose both sets of segments.
        let settle = async {
            let lineage = self.lineage(table).await?;
            let is_ours = |(key, entry): &(&String, &Value)| match &id {
                Some(id) => *key == id,
                None => entry["segmentsTo"] == names && entry["state"] == "IN_PROGRESS",
            };
            match lineage["lineageEntries"].as_object().into_iter().flatten().find(is_ours) {
                Some((_, entry)) if entry["state"] != "IN_PROGRESS" => Ok(entry["state"] == "COMPLETED"),
                found => match found.map(|(id, _)| id).or(id.as_ref()) {
                    Some(id) => connection
                        .send(Request::post(&(path("revert", id)? + "&forceRevert=true"), None))
                        .await
                        .map(|_| false),
                    None => Ok(false),
                },
            }
        };
        match settle.await {
            Ok(true) => Ok(()),
            Ok(false) => Err(failure),
            Err(second) => Err(Error::Invalid(format!(
                "{failure}. The replacement could not be reverted ({second}): check the table's segment lineage"
            ))),
        }
    }

    /// The controller would wait for ever for a segment that a server cannot load.
    async fn wait_until_online(&self, table: &str, segments: &[Archive]) -> Result<()> {
        let started = Instant::now();
        loop {
            let view =
                unless_not_found(self.get::<Value>(table, format!("/tables/{}/externalview", escape(table)?)).await)?;
            let Some(view) = view else { return Ok(()) };
            let is_in = |archive: &Archive, state| {
                view["OFFLINE"][&archive.segment]
                    .as_object()
                    .is_some_and(|replicas| replicas.values().any(|found| found == state))
            };
            let failed = segments.iter().find(|archive| is_in(archive, "ERROR"));
            match (failed, segments.iter().find(|archive| !is_in(archive, "ONLINE"))) {
                (None, None) => return Ok(()),
                (None, Some(_)) if started.elapsed() < PATIENCE => tokio::time::sleep(POLL_INTERVAL).await,
                (Some(archive), _) | (_, Some(archive)) => {
                    return Err(Error::Invalid(format!(
                        "a server did not load the segment {}: see its log",
                        archive.segment
                    )));
                }
            }
        }
    }
}
