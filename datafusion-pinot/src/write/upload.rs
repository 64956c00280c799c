//! Sends segments to a cluster.

use std::path::{Path, PathBuf};

use pinot_client::Archive;
use pinot_segment::SegmentMetadata;
use serde_json::Value;

use crate::config::WholeConfigs;
use crate::discovery::{Half, TableName};
use crate::remote::{Cluster, wait};
use crate::{PinotCatalog, PinotError, threads};

/// The segments that an upload takes the place of.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Replace {
    /// None: each segment appears as it arrives.
    Nothing,
    /// These, which may be none. Queries see all of the change or none of it.
    Segments(Vec<String>),
    /// Every live segment of the table's OFFLINE half, in the same way.
    All,
}

impl Cluster {
    /// The table's name as the controller spells it.
    fn known_name(&self, table: &str) -> Result<String, PinotError> {
        let found = TableName::parse(table).resolve(self.table_names()?.iter())?;
        Ok(found
            .ok_or_else(|| PinotError::Invalid(format!("the controller has no table {table:?}")))?
            .with_half(None)
            .to_string())
    }

    pub(super) fn whole_configs(&self, table: &str) -> Result<WholeConfigs, PinotError> {
        let (controller, table) = (self.controller.clone(), self.known_name(table)?);
        wait(async move {
            let config = controller.table_configs::<Value>(&table).await?.remove("OFFLINE");
            let config =
                config.ok_or_else(|| PinotError::refused(&table, "it has no OFFLINE half to take segments"))?;
            Ok(WholeConfigs { schema: controller.schema(&table).await?.unwrap_or_default(), config })
        })
    }

    pub(super) fn upload(
        &self,
        table: &str,
        segments: &[PathBuf],
        replace: Replace,
    ) -> Result<Vec<String>, PinotError> {
        let (controller, table) = (self.controller.clone(), self.known_name(table)?);
        let scratch = tempfile::tempdir().map_err(PinotError::io(std::env::temp_dir()))?;
        let pack = |(number, folder): &(usize, &PathBuf)| {
            let (segment, path) =
                (SegmentMetadata::read(folder)?.name, scratch.path().join(format!("{number}.tar.gz")));
            pinot_segment::pack(
                folder,
                std::io::BufWriter::new(std::fs::File::create(&path).map_err(PinotError::io(&path))?),
            )?;
            Ok(Archive { segment, path })
        };
        let archives = threads::try_map(&segments.iter().enumerate().collect::<Vec<_>>(), threads::cores(), pack)?;
        wait(async move {
            let live = controller.live_segments(&table).await?.remove("OFFLINE").unwrap_or_default();
            if let Some(taken) = archives.iter().find(|archive| live.binary_search(&archive.segment).is_ok()) {
                return Err(PinotError::refused(&table, format!("it already has the segment {}", taken.segment)));
            }
            let hidden = controller.hidden_segments(&table, replace != Replace::Nothing).await?;
            if let Some(taken) = archives.iter().find(|archive| hidden.contains(&archive.segment)) {
                let reason = format!(
                    "its lineage would hide the segment {} and then delete it. Wait until Pinot has removed that entry",
                    taken.segment
                );
                return Err(PinotError::refused(&table, reason));
            }
            match replace {
                Replace::Nothing => {
                    for archive in &archives {
                        controller.upload(&table, archive).await?;
                    }
                }
                Replace::Segments(old) => controller.replace_segments(&table, &old, &archives).await?,
                Replace::All => controller.replace_segments(&table, &live, &archives).await?,
            }
            Ok(archives.into_iter().map(|archive| archive.segment).collect())
        })
    }
}

impl PinotCatalog {
    /// Uploads every segment folder in the catalog's locations to the controller's `table`, and gives their names. It
    /// blocks. A segment whose name is taken is an error, and a replacement that fails is reverted.
    pub fn upload(&self, table: &str, replace: Replace) -> Result<Vec<String>, PinotError> {
        let (discovery, wanted) = (self.discovery(), TableName::parse(table));
        let cluster = discovery
            .network
            .cluster
            .as_ref()
            .ok_or_else(|| PinotError::Invalid("an upload needs a controller".into()))?;
        if wanted.half == Some(Half::Realtime) {
            return Err(PinotError::refused(table, "only an OFFLINE table takes uploads"));
        }
        let (mut folders, mut of_stream) = (Vec::new(), Vec::new());
        for entry in discovery.files.all_entries()? {
            let folder = entry.place.as_local().filter(|_| entry.is_folder()).map(Path::to_owned);
            let folder = folder.ok_or_else(|| {
                PinotError::Invalid(format!("{}: only a segment's folder can be uploaded", entry.place))
            })?;
            // A server's directory can hold other tables.
            let own = TableName::parse(&SegmentMetadata::read(&folder)?.table_name);
            let half = entry.place.parent().and_then(|parent| TableName::parse(&parent.name).half);
            let found = if half == Some(Half::Realtime) { &mut of_stream } else { &mut folders };
            found.extend(own.table.eq_ignore_ascii_case(&wanted.table).then_some(folder));
        }
        // The halves of a hybrid table overlap, so the REALTIME one goes only where it is all that was named.
        if folders.is_empty() {
            folders = of_stream;
        }
        if folders.is_empty() {
            return Err(PinotError::Invalid(format!("no segment of the table {table:?} was found")));
        }
        cluster.upload(table, &folders, replace)
    }
}
