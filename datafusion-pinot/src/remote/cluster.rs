//! A table's facts and archives, from a running cluster.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;

use futures::StreamExt;
use pinot_client::{Broker, Connection, Controller, LineageEntry, SegmentRecord};

use super::{Body, consuming, wait};
use crate::config::{LiveSegment, SnapshotFile, TableFacts};
use crate::discovery::{ClusterTable, ConsumingSegment, Half, TableName};
use crate::{PinotError, Progress};

/// A table's segments are listed before and after the other calls, and this many times if they keep changing.
const ATTEMPTS: usize = 5;

#[derive(Debug, Clone)]
pub(crate) struct Cluster {
    pub(crate) controller: Controller,
    /// The broker to use in place of those that the controller names.
    pub(crate) broker: Option<Connection>,
    pub(crate) progress: Progress,
    #[cfg(feature = "object-store")]
    pub(crate) stores: Arc<super::Stores>,
}

/// A committed segment that the cluster can send.
#[derive(Debug, Clone)]
pub(crate) struct ClusterSegment {
    cluster: Arc<Cluster>,
    /// It has a half.
    pub(crate) table: TableName,
    name: String,
    record: SegmentRecord,
}

fn live_segment(name: &str, record: &SegmentRecord, half: Half) -> LiveSegment {
    let millis = |key| pinot_segment::to_millis(record.number(key)?, record.get("segment.time.unit")?);
    let pushed = record
        .number("segment.push.time")
        .or(record.number("segment.offline.push.time"))
        .filter(|_| half == Half::Offline);
    LiveSegment {
        name: name.to_owned(),
        crc: record.number("segment.crc"),
        data_crc: record.number("segment.data.crc").filter(|_| record.get("segment.use.data.crc") == Some("true")),
        total_docs: record.number("segment.total.docs").and_then(|docs| docs.try_into().ok()),
        time_range: millis("segment.start.time").zip(millis("segment.end.time")),
        arrival_millis: pushed.or(record.number("segment.creation.time")),
    }
}

impl Cluster {
    pub(crate) fn table_names(&self) -> Result<Vec<TableName>, PinotError> {
        let controller = self.controller.clone();
        Ok(wait(async move { Ok(controller.tables().await?) })?.iter().map(|name| TableName::parse(name)).collect())
    }

    /// The table at one moment. Rows that are only in a server's memory are fetched `with_consuming`.
    pub(crate) fn table(self: &Arc<Self>, table: &TableName, with_consuming: bool) -> Result<ClusterTable, PinotError> {
        let (cluster, table) = (Arc::clone(self), table.clone());
        wait(async move {
            for _ in 0..ATTEMPTS {
                if let Some(found) = cluster.attempt(&table, with_consuming).await? {
                    return Ok(found);
                }
            }
            Err(PinotError::refused(&table.to_string(), "its segments kept changing while they were listed. Try again"))
        })
    }

    /// `None` if a segment came, went or was committed meanwhile.
    async fn attempt(
        self: &Arc<Self>,
        table: &TableName,
        with_consuming: bool,
    ) -> Result<Option<ClusterTable>, PinotError> {
        let (controller, name) = (&self.controller, table.with_half(None).to_string());
        let mut configs = controller.table_configs(&name).await?;
        let configs: BTreeMap<_, _> = [Half::Offline, Half::Realtime]
            .into_iter()
            .filter_map(|half| Some((half, configs.remove(&half.to_string())?)))
            .collect();
        let mut found =
            ClusterTable { facts: TableFacts { configs, ..TableFacts::default() }, ..ClusterTable::default() };
        if found.facts.configs.is_empty() {
            return Ok(Some(found));
        }
        let (schema, listed) = futures::try_join!(controller.schema(&name), controller.live_segments(&name))?;
        let (mut segments, mut consuming) = (BTreeMap::new(), Vec::new());
        for &half in found.facts.configs.keys().filter(|half| table.half.is_none_or(|asked| asked == **half)) {
            let names = listed.get(&half.to_string()).map_or(&[][..], Vec::as_slice);
            let live: &mut Vec<LiveSegment> = segments.entry(half).or_default();
            for (segment, record) in
                names.iter().zip(controller.segment_records(&name, &half.to_string(), names).await?)
            {
                let Some(record) = record else { return Ok(None) };
                if record.is_consuming() {
                    consuming.push((segment.clone(), record.number("segment.creation.time")));
                    continue;
                }
                live.push(live_segment(segment, &record, half));
                found.downloads.insert(
                    (half, segment.clone()),
                    ClusterSegment {
                        cluster: Arc::clone(self),
                        table: table.with_half(Some(half)),
                        name: segment.clone(),
                        record,
                    },
                );
            }
        }
        if segments.len() == 2 {
            found.facts.fixed_time_boundary = controller.fixed_time_boundary(&name).await?;
        }
        (found.facts.schema, found.facts.segments) = (schema, Some(segments));

        let fetches_rows = with_consuming && !consuming.is_empty();
        let rows = match fetches_rows {
            true => self.consuming_rows(table, &found.facts, &consuming).await,
            false => Ok(Vec::new()),
        };
        if controller.live_segments(&name).await? != listed {
            return Ok(None);
        }
        if fetches_rows {
            // A commit can renumber a segment's rows, and need not change the list of names.
            let names: Vec<String> = consuming.into_iter().map(|(name, _)| name).collect();
            if !controller
                .segment_records(&name, "REALTIME", &names)
                .await?
                .iter()
                .all(|record| record.as_ref().is_some_and(SegmentRecord::is_consuming))
            {
                return Ok(None);
            }
        }
        let hint = |error| {
            PinotError::refused(
                &table.to_string(),
                format!(
                    "its consuming rows cannot be fetched ({error}). Pass --broker, or --committed-only to leave them out"
                ),
            )
        };
        found.consuming = rows.map_err(hint)?;
        Ok(Some(found))
    }

    async fn consuming_rows(
        &self,
        table: &TableName,
        facts: &TableFacts,
        segments: &[(String, Option<i64>)],
    ) -> Result<Vec<ConsumingSegment>, PinotError> {
        consuming::fetch(&self.broker_of(table).await?, table, facts, segments).await
    }

    async fn broker_of(&self, table: &TableName) -> Result<Broker, PinotError> {
        Ok(Broker::new(match &self.broker {
            Some(broker) => vec![broker.clone()],
            None => self.controller.brokers(&table.with_half(None).to_string()).await?,
        }))
    }

    /// The broker's count of the table's rows.
    #[cfg(feature = "export")]
    pub(crate) fn count(self: &Arc<Self>, table: &TableName) -> Result<u64, PinotError> {
        let (cluster, table) = (Arc::clone(self), table.clone());
        let sql = format!("SELECT COUNT(*) FROM {}", consuming::quoted_table(&table));
        let result = wait(async move { Ok(cluster.broker_of(&table).await?.query(&sql, &[]).await?) })?;
        // A table with no segments gets no row at all.
        let Some(count) = result.rows.first().and_then(|row| row.first()) else { return Ok(0) };
        count.get().trim_matches('"').parse().map_err(|_| PinotError::Invalid(format!("{count} is no count")))
    }

    /// The replacements in one half of a table, by their ids.
    pub(crate) fn lineage(&self, table: &str, half: Half) -> Result<BTreeMap<String, LineageEntry>, PinotError> {
        let (controller, table) = (self.controller.clone(), table.to_owned());
        wait(async move { Ok(controller.lineage_of_half(&table, &half.to_string()).await?) })
    }

    /// One committed segment of a table's half.
    #[cfg(feature = "distributed")]
    pub(crate) fn segment(self: &Arc<Self>, table: TableName, name: &str) -> Result<ClusterSegment, PinotError> {
        let (cluster, names) = (Arc::clone(self), [name.to_owned()]);
        wait(async move {
            let (bare, half) = (table.with_half(None).to_string(), table.half.unwrap_or(Half::Offline).to_string());
            let (mut records, [name]) = (cluster.controller.segment_records(&bare, &half, &names).await?, names);
            match records.pop().flatten() {
                Some(record) => Ok(ClusterSegment { cluster, table, name, record }),
                None => Err(PinotError::refused(&bare, format!("the controller no longer has its segment {name}"))),
            }
        })
    }

    /// What the controller knows of `tables`, or of all, as the text of a snapshot file.
    pub(crate) fn snapshot(self: &Arc<Self>, tables: &[&str]) -> Result<String, PinotError> {
        let (all, mut saved) = (self.table_names()?, BTreeMap::new());
        let find = |name: &&str| {
            TableName::parse(name)
                .resolve(all.iter())?
                .ok_or_else(|| PinotError::Invalid(format!("the controller has no table {name:?}")))
        };
        for table in if tables.is_empty() { all.clone() } else { tables.iter().map(find).collect::<Result<_, _>>()? } {
            let table = table.with_half(None);
            saved.insert(table.to_string(), self.table(&table, false)?.facts);
        }
        serde_json::to_string_pretty(&SnapshotFile::new(saved)).map_err(|error| PinotError::Invalid(error.to_string()))
    }
}

impl ClusterSegment {
    /// Where it is, for messages.
    pub(crate) fn location(&self) -> String {
        format!("{}/segments/{}/{}", self.cluster.controller.connection(), self.table.with_half(None), self.name)
    }

    /// What tells this version of the segment from every other.
    pub(crate) fn identity(&self) -> String {
        let version = ["segment.crc", "segment.creation.time", "segment.refresh.time"].map(|key| self.record.get(key));
        format!("{} {version:?}", self.location())
    }

    /// The archive from the controller, or else from wherever its record says.
    pub(crate) fn read(&self) -> Result<Box<dyn Read + Send>, PinotError> {
        if self.record.get("segment.crypter").is_some_and(|crypter| !crypter.contains("NoOp")) {
            return Err(PinotError::Invalid(format!(
                "{}: the archive is encrypted, so only a server's copy can be read",
                self.location()
            )));
        }
        let (controller, table, name) =
            (self.cluster.controller.clone(), self.table.with_half(None).to_string(), self.name.clone());
        let first = wait(async move { Ok(controller.download(&table, &name).await) })?;
        let is_own = |url: &str| {
            url.contains("/segments/") && url.starts_with(&self.cluster.controller.connection().to_string())
        };
        let download = match (first, self.record.download_url().filter(|url| !is_own(url))) {
            (Err(error), Some(url)) if error.is_not_found() && url.starts_with("http") => {
                let (controller, url) = (self.cluster.controller.clone(), url.to_owned());
                wait(async move { Ok(controller.download_from(&url).await?) })?
            }
            #[cfg(feature = "object-store")]
            (Err(error), Some(url)) if error.is_not_found() && !url.starts_with("file:") => {
                return Ok(self.cluster.stores.place(url)?.read()?.0);
            }
            (first, _) => first?,
        };
        let size = download.size();
        let parts = futures::stream::try_unfold(download, |mut download| async {
            Ok(download.next().await.map_err(std::io::Error::other)?.map(|part| (part, download)))
        });
        Body::start(parts.boxed(), size, &self.cluster.progress)
    }
}
