//! Adds segments to a table's OFFLINE half, singly or as one atomic replacement.

use std::collections::HashSet;
use std::path::PathBuf;
use std::pin::pin;
use std::time::{Duration, Instant};

use futures::future::{Either, select};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::connection::{Connection, Request, escape};
use crate::controller::{Controller, unless_not_found};
use crate::error::{Error, Result};
use crate::lineage::{LineageEntry, LineageState};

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

/// The failure to report once a revert has been tried.
fn after_undoing(failure: Error, reverted: Result<()>) -> Error {
    match reverted {
        Ok(()) => failure,
        Err(second) => Error::Invalid(format!(
            "{failure}. The replacement could not be reverted ({second}): check the table's segment lineage"
        )),
    }
}

fn unconfirmed(cause: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("{cause}. The change may have taken effect: check the table before you repeat an INSERT"))
}

impl Controller {
    fn patient(&self, table: &str) -> Result<Connection> {
        let connection = self.connection_for(table)?;
        let timeout = connection.timeout().max(PATIENCE);
        Ok(connection.with_timeout(timeout))
    }

    /// Uploads one segment. A segment of the same name is an error, and stays as it is. Servers load it afterwards.
    pub async fn upload(&self, table: &str, archive: &Archive) -> Result<()> {
        let path = format!("/v2/segments?tableName={}&tableType=OFFLINE&allowRefresh=false", escape(table)?);
        self.patient(table)?.send(Request::upload(&path, &archive.path)).await.map(drop)
    }

    /// Makes queries see `new` in place of the live segments `old`, which may be none, all at one moment, and reads
    /// back that they do. After a failure the table is as it was, unless the error says otherwise.
    ///
    /// The new names must be in neither the table nor its [lineage](Self::lineage), where a failed try leaves its own.
    pub async fn replace_segments(&self, table: &str, old: &[String], new: &[Archive]) -> Result<()> {
        self.replace_segments_unless(table, old, new, std::future::pending(), async { Ok(None) }).await
    }

    /// The same, but it reverts the replacement and fails if `stop` is ready before the commit. Dropping the call would
    /// leave the replacement unfinished.
    ///
    /// It does the same if `objection` gives a reason. That is awaited once the new segments are loaded, just before the commit.
    pub async fn replace_segments_unless(
        &self,
        table: &str,
        old: &[String],
        new: &[Archive],
        stop: impl Future<Output = ()>,
        objection: impl Future<Output = Result<Option<String>>>,
    ) -> Result<()> {
        let names: Vec<String> = new.iter().map(|archive| archive.segment.clone()).collect();
        let lineage = self.lineage(table).await?;
        let taken: HashSet<&String> = lineage.values().flat_map(LineageEntry::names).collect();
        if let Some(name) = names.iter().find(|name| taken.contains(name)) {
            return Err(Error::Invalid(format!(
                "the lineage of {table} has the name {name}, so Pinot could hide that segment and then delete it"
            )));
        }
        let id = match self.start_replacement(table, old, &names).await {
            Ok(id) => id,
            // The controller refused, so any entry with these names is someone else's.
            Err(error @ Error::Status { status: ..=500, .. }) => return Err(error),
            Err(error) => return Err(after_undoing(error, self.revert_unanswered_start(table, &names).await)),
        };
        let send_and_check = async {
            self.send_segments(table, &id, new).await?;
            objection.await?.map_or(Ok(()), |reason| Err(Error::Invalid(reason)))
        };
        let sent = match select(pin!(stop), pin!(send_and_check)).await {
            Either::Left(_) => Err(Error::Invalid("cancelled".into())),
            Either::Right((sent, _)) => sent,
        };
        if let Err(error) = sent {
            return Err(after_undoing(error, self.revert_replacement(table, &id).await));
        }
        if let Err(error) = self.call_on_entry(table, "end", &id, "").await {
            // Only the reply may have been lost.
            let lineage = self.lineage(table).await.map_err(|second| unconfirmed(format!("{error}. Then {second}")))?;
            if lineage.get(&id).is_some_and(|entry| entry.state != LineageState::Completed) {
                return Err(after_undoing(error, self.revert_replacement(table, &id).await));
            }
        }
        self.confirm(table, &id, old, &names).await
    }

    /// Gives up the replacement with this id in the lineage. Pinot deletes its new segments.
    pub async fn revert_replacement(&self, table: &str, id: &str) -> Result<()> {
        let Err(error) = self.call_on_entry(table, "revert", id, "&forceRevert=true").await else { return Ok(()) };
        // The reply may have been lost, or another writer may have been first.
        if self.is_reverted(table, id).await? { Ok(()) } else { Err(error) }
    }

    async fn is_reverted(&self, table: &str, id: &str) -> Result<bool> {
        Ok(self.lineage(table).await?.get(id).is_some_and(|entry| entry.state == LineageState::Reverted))
    }

    async fn start_replacement(&self, table: &str, old: &[String], new: &[String]) -> Result<String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Reply {
            segment_lineage_entry_id: String,
        }
        let path = format!("/segments/{}/startReplaceSegments?type=OFFLINE", escape(table)?);
        let body = json!({"segmentsFrom": old, "segmentsTo": new});
        let reply: Reply = self.patient(table)?.send_json(Request::post(&path, Some(&body))).await?;
        Ok(reply.segment_lineage_entry_id)
    }

    async fn revert_unanswered_start(&self, table: &str, names: &[String]) -> Result<()> {
        for (id, entry) in self.lineage(table).await? {
            if entry.state == LineageState::InProgress && entry.segments_to == names {
                self.revert_replacement(table, &id).await?;
            }
        }
        Ok(())
    }

    async fn call_on_entry(&self, table: &str, call: &str, id: &str, more: &str) -> Result<()> {
        let (escaped, id) = (escape(table)?, escape(id)?);
        let path = format!("/segments/{escaped}/{call}ReplaceSegments?type=OFFLINE&segmentLineageEntryId={id}{more}");
        self.patient(table)?.send(Request::post(&path, None)).await.map(drop)
    }

    async fn send_segments(&self, table: &str, id: &str, segments: &[Archive]) -> Result<()> {
        for archive in segments {
            self.upload(table, archive).await?;
        }
        self.wait_until_online(table, id, segments).await
    }

    /// A commit that queries do not see is reverted, since Pinot would go on to delete the old segments.
    async fn confirm(&self, table: &str, id: &str, old: &[String], new: &[String]) -> Result<()> {
        let live = self.live_segments(table).await.map_err(unconfirmed)?.remove("OFFLINE").unwrap_or_default();
        let is_live = |name: &&String| live.binary_search(name).is_ok();
        let fault = match (new.iter().find(|name| !is_live(name)), old.iter().find(is_live)) {
            (None, None) => return Ok(()),
            (Some(name), _) => format!("the new segment {name} is not live after the commit"),
            (_, Some(name)) => format!("the old segment {name} is still live after the commit"),
        };
        Err(after_undoing(Error::Invalid(fault), self.revert_replacement(table, id).await))
    }

    /// The controller would wait for ever for a segment that a server cannot load.
    async fn wait_until_online(&self, table: &str, id: &str, segments: &[Archive]) -> Result<()> {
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
            if self.is_reverted(table, id).await? {
                return Err(Error::Invalid(format!("another writer has reverted the replacement {id}")));
            }
        }
    }
}
