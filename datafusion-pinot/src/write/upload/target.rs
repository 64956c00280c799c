//! A cluster's table, as a write finds it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use pinot_client::{LineageEntry, LineageState};
use serde_json::Value;

use super::records::{Origin, stem_digest};
use super::source::stem;
use crate::PinotError;
use crate::config::{LiveSegment, TableFacts, WholeConfigs};
use crate::discovery::{Half, TableName};
use crate::remote::{Cluster, wait};

/// How often a table is looked at while its lineage keeps changing.
const ATTEMPTS: usize = 5;

pub(super) struct Target {
    /// As the controller spells it, with no half.
    pub(super) name: String,
    pub(super) facts: TableFacts,
    pub(super) configs: WholeConfigs,
    /// The live segments of its OFFLINE half.
    pub(super) live: Vec<LiveSegment>,
    /// Of each of those, by its name.
    pub(super) origins: BTreeMap<String, Origin>,
    pub(super) lineage: BTreeMap<String, LineageEntry>,
    /// The digests of the segments that the lineage or a live segment shows to have been replaced.
    pub(super) replaced: BTreeSet<u32>,
}

impl Target {
    pub(super) fn is_hybrid(&self) -> bool {
        self.facts.configs.contains_key(&Half::Realtime)
    }

    pub(super) fn live_named(&self, name: &str) -> Option<&LiveSegment> {
        let live = &self.live;
        live.binary_search_by(|segment| segment.name.as_str().cmp(name)).ok().map(|at| &live[at])
    }

    /// The live segment that has this name, or had it before it was sent again.
    pub(super) fn live_copy(&self, name: &str) -> Option<&LiveSegment> {
        self.live.iter().find(|live| stem(&live.name) == stem(name))
    }

    pub(super) fn has_replaced(&self, name: &str) -> bool {
        self.replaced.contains(&stem_digest(name))
    }
}

impl Cluster {
    /// The table's name as the controller spells it.
    fn known_name(&self, table: &str) -> Result<TableName, PinotError> {
        let found = TableName::parse(table).resolve(self.table_names()?.iter())?;
        Ok(found.ok_or_else(|| PinotError::Invalid(format!("the controller has no table {table:?}")))?.with_half(None))
    }

    pub(in crate::write) fn whole_configs(&self, table: &str) -> Result<WholeConfigs, PinotError> {
        self.configs_of(self.known_name(table)?.to_string())
    }

    fn configs_of(&self, table: String) -> Result<WholeConfigs, PinotError> {
        let controller = self.controller.clone();
        wait(async move {
            let config = controller.table_configs::<Value>(&table).await?.remove("OFFLINE");
            let config =
                config.ok_or_else(|| PinotError::refused(&table, "it has no OFFLINE half to take segments"))?;
            Ok(WholeConfigs { schema: controller.schema(&table).await?.unwrap_or_default(), config })
        })
    }

    pub(super) fn target(self: &Arc<Self>, table: &str) -> Result<Target, PinotError> {
        let table = self.known_name(table)?;
        let name = table.to_string();
        let configs = self.configs_of(name.clone())?;
        let mut lineage = self.lineage(&name, Half::Offline)?;
        for _ in 0..ATTEMPTS {
            let mut facts = self.table(&table.with_half(Some(Half::Offline)), false)?.facts;
            // A replacement that completed in between would seem neither live nor unfinished.
            let earlier = std::mem::replace(&mut lineage, self.lineage(&name, Half::Offline)?);
            if earlier != lineage {
                continue;
            }
            let live = facts.segments.take().and_then(|mut halves| halves.remove(&Half::Offline)).unwrap_or_default();
            let origins = self.origins(&name, &live)?;
            let completed = lineage.values().filter(|entry| entry.state == LineageState::Completed);
            let in_lineage = completed.flat_map(LineageEntry::hidden).map(|name| stem_digest(name));
            let replaced = in_lineage.chain(origins.values().flat_map(|origin| origin.replaced.clone())).collect();
            let mut target = Target { name, facts, configs, live, origins, lineage, replaced };
            if target.is_hybrid() {
                target.facts.fixed_time_boundary = self.fixed_time_boundary(&target.name);
            }
            return Ok(target);
        }
        Err(PinotError::refused(&name, "its lineage kept changing while it was read. Try again"))
    }

    /// A user may be denied this call. The guard then takes the boundary for one that can move.
    fn fixed_time_boundary(&self, table: &str) -> Option<i64> {
        let (controller, table) = (self.controller.clone(), table.to_owned());
        wait(async move { Ok(controller.fixed_time_boundary(&table).await?) }).ok().flatten()
    }

    fn origins(&self, table: &str, live: &[LiveSegment]) -> Result<BTreeMap<String, Origin>, PinotError> {
        let names: Vec<String> = live.iter().map(|segment| segment.name.clone()).collect();
        let (controller, table) = (self.controller.clone(), table.to_owned());
        wait(async move {
            let records = controller.segment_records(&table, "OFFLINE", &names).await?;
            let origins = records.iter().map(|record| record.as_ref().map(Origin::new).unwrap_or_default());
            Ok(names.into_iter().zip(origins).collect())
        })
    }
}
