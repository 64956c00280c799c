//! A cluster's table, as a write finds it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use pinot_client::{LineageEntry, LineageState};
use serde_json::Value;

use super::source::{Source, stem};
use crate::PinotError;
use crate::config::{LiveSegment, TableFacts, WholeConfigs};
use crate::discovery::{Discovery, Half, TableName};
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
    /// When they were built, for those that have the name of a source.
    pub(super) creation_times: BTreeMap<String, i64>,
    pub(super) lineage: BTreeMap<String, LineageEntry>,
    /// The names that have been replaced: by the lineage, and by what [`Self::recall_replacements`] adds.
    pub(super) replaced: BTreeSet<String>,
}

impl Target {
    pub(super) fn is_hybrid(&self) -> bool {
        self.facts.configs.contains_key(&Half::Realtime)
    }

    /// Pinot forgets a replacement, but its new segments keep a record. If only that can account for some of `named`,
    /// this downloads the live copies of `sources` to read it.
    pub(super) fn recall_replacements(
        &mut self,
        named: &[String],
        sources: &[Source],
        discovery: &Discovery,
    ) -> Result<(), PinotError> {
        let live: BTreeSet<&String> = self.live.iter().map(|live| &live.name).collect();
        let stems: BTreeSet<String> = sources.iter().map(Source::stem).collect();
        let copies: BTreeSet<&String> = live.iter().copied().filter(|name| stems.contains(&stem(name))).collect();
        let may_be_done = copies.len() >= sources.len() && !named.iter().any(|name| live.contains(name));
        if !may_be_done || named.iter().all(|name| self.replaced.contains(name)) {
            return Ok(());
        }
        discovery.forget();
        let table = discovery.snapshot(&TableName::parse(&self.name).with_half(Some(Half::Offline)))?;
        for part in table.iter().flat_map(|table| &table.segments).filter(|part| copies.contains(&part.segment.name)) {
            if let Some(reader) = part.segment.open()? {
                self.replaced.extend(reader.metadata().replaces.keys().cloned());
            }
        }
        Ok(())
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

    pub(super) fn target(self: &Arc<Self>, table: &str, sources: &[Source]) -> Result<Target, PinotError> {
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
            let creation_times = self.creation_times(&name, &live, sources)?;
            let completed = lineage.values().filter(|entry| entry.state == LineageState::Completed);
            let replaced = completed.flat_map(LineageEntry::hidden).cloned().collect();
            let mut target = Target { name, facts, configs, live, creation_times, lineage, replaced };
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

    fn creation_times(
        &self,
        table: &str,
        live: &[LiveSegment],
        sources: &[Source],
    ) -> Result<BTreeMap<String, i64>, PinotError> {
        let is_live = |name: &String| live.binary_search_by(|segment| segment.name.cmp(name)).is_ok();
        let names: Vec<String> = sources.iter().map(|source| source.metadata.name.clone()).filter(is_live).collect();
        if names.is_empty() {
            return Ok(BTreeMap::new());
        }
        let (controller, table) = (self.controller.clone(), table.to_owned());
        wait(async move {
            let records = controller.segment_records(&table, "OFFLINE", &names).await?;
            let times = records.into_iter().map(|record| record?.number("segment.creation.time"));
            Ok(names.into_iter().zip(times).filter_map(|(name, time)| Some((name, time?))).collect())
        })
    }
}
