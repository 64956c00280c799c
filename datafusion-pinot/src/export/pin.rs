//! Fixes the rows that a run exports, and checks them against the cluster.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::census::{Census, Replacement};
use super::manifest::Check;
use super::pieces::Piece;
#[cfg(feature = "controller")]
use crate::discovery::TableName;
use crate::discovery::{Half, Location, Place};
use crate::snapshot::Snapshot;
use crate::{PinotError, PinotTable, threads};

/// The table at one moment.
pub(super) struct Pinned {
    #[cfg_attr(not(feature = "controller"), allow(dead_code))]
    table: PinotTable,
    pub(super) snapshot: Arc<Snapshot>,
    pub(super) census: Census,
    pub(super) check: Check,
}

impl Pinned {
    /// With a controller, the rows must be as many as the broker counts, unless `skips_broker` is set.
    #[cfg_attr(not(feature = "controller"), allow(unused_variables))]
    pub(super) fn new(table: &PinotTable, skips_broker: bool) -> Result<Self, PinotError> {
        #[cfg(feature = "controller")]
        if let Some(cluster) = table.discovery.network.cluster.as_ref().filter(|_| !skips_broker && is_counted(table)) {
            return Self::checked_by_broker(table, cluster);
        }
        Self::current(table)
    }

    fn current(table: &PinotTable) -> Result<Self, PinotError> {
        let found = table.discovery.find(&table.name)?.ok_or_else(|| crate::catalog::no_table(table.name()))?;
        let (snapshot, facts) = (Arc::clone(&found.snapshot), &found.facts);
        if snapshot.columns.is_empty() {
            return Err(PinotError::refused(
                table.name(),
                "no segment of it was found. Check the location, or pass its schema with --config",
            ));
        }
        // Every stored row is read then, whatever the cluster says.
        let has_rules = !table.discovery.options.as_stored;
        let boundary = match found.halves.as_slice() {
            [(Half::Offline, offline), _] if has_rules => crate::semantics::boundary_of(offline, facts),
            _ => None,
        };
        let has_upserts =
            |(half, _): &(Half, _)| facts.configs.get(half).is_some_and(|config| config.upserts().is_some());
        let census = Census::new(&found.halves, boundary, has_rules && found.halves.iter().any(has_upserts));
        let check = if has_rules && facts.segments.is_some() {
            Check::Controller { cluster_rows: snapshot.rows as u64 }
        } else {
            Check::Files
        };
        Ok(Self { table: table.clone(), snapshot, census, check })
    }

    #[cfg(feature = "controller")]
    fn checked_by_broker(table: &PinotTable, cluster: &Arc<crate::remote::Cluster>) -> Result<Self, PinotError> {
        use std::time::Duration;
        /// A server takes a moment to load a segment that the controller already lists.
        const PAUSES: [Duration; 3] = [Duration::ZERO, Duration::from_millis(500), Duration::from_secs(2)];

        let count = || {
            cluster.count(&TableName::parse(table.name())).map_err(|cause| {
                let remedy = "Pass --broker, or --skip-broker-check to rely on the controller's list of segments";
                PinotError::refused(table.name(), format!("the broker did not count its rows ({cause}). {remedy}"))
            })
        };
        let mut counts = (0, 0);
        for pause in PAUSES {
            std::thread::sleep(pause);
            let (before, pinned, after) = (count()?, Self::current(table)?, count()?);
            // A stream keeps moving, so the table lies between two counts.
            if (before.min(after)..=before.max(after)).contains(&(pinned.snapshot.rows as u64)) {
                return Ok(Self { check: Check::Broker { cluster_rows: after }, ..pinned });
            }
            counts = (pinned.snapshot.rows, after);
        }
        let reason = format!(
            "its segments give {} rows, but the broker counts {}. Check the cluster's health",
            counts.0, counts.1
        );
        Err(PinotError::refused(table.name(), reason))
    }

    /// The replacements that live segments record, and those that the controller still remembers.
    pub(super) fn replacements(&self, fresh: &[&Piece]) -> Result<Vec<Replacement>, PinotError> {
        #[cfg_attr(not(feature = "controller"), allow(unused_mut))]
        let mut replacements = self.recorded_replacements(fresh)?;
        #[cfg(feature = "controller")]
        if let Some(cluster) = &self.table.discovery.network.cluster {
            let table = TableName::parse(self.table.name()).with_half(None).to_string();
            for half in [Half::Offline, Half::Realtime] {
                if self.census.segments_of(half).next().is_some() {
                    replacements.extend(cluster.lineage(&table, half)?.into_values().filter_map(settled));
                }
            }
        }
        Ok(replacements)
    }

    /// Those of which every new segment is live.
    fn recorded_replacements(&self, fresh: &[&Piece]) -> Result<Vec<Replacement>, PinotError> {
        // A segment that is yet to be downloaded is opened only if the run will need it anyway.
        let needed: foldhash::HashSet<&str> = fresh.iter().map(|piece| piece.source.name.as_str()).collect();
        let live: Vec<_> = self.census.segments_of(Half::Offline).collect();
        let records = threads::try_map(&live, threads::cores(), |segment| match segment.metadata() {
            Some(metadata) => Ok(metadata.replaces.clone()),
            None if needed.contains(segment.name.as_str()) => {
                Ok(segment.open()?.map(|reader| reader.metadata().replaces.clone()).unwrap_or_default())
            }
            None => Ok(BTreeMap::new()),
        })?;
        let mut successors: BTreeMap<(String, usize), Vec<String>> = BTreeMap::new();
        for (segment, record) in live.iter().zip(records) {
            record.into_iter().for_each(|old| successors.entry(old).or_default().push(segment.name.clone()));
        }
        let whole = successors.into_iter().filter(|((_, shares), new)| new.len() >= *shares);
        Ok(whole.map(|((old, _), new)| Replacement { old: vec![old], new }).collect())
    }
}

/// `None` while it is in progress, or if it leaves nothing in the place of the old segments.
#[cfg(feature = "controller")]
fn settled(entry: pinot_client::LineageEntry) -> Option<Replacement> {
    use pinot_client::LineageState;
    let (old, new) = match entry.state {
        LineageState::Completed => (entry.segments_from, entry.segments_to),
        LineageState::Reverted => (entry.segments_to, entry.segments_from),
        LineageState::InProgress => return None,
    };
    (!new.is_empty()).then_some(Replacement { old, new })
}

/// Whether the rows that were asked for are those that the broker counts.
#[cfg(feature = "controller")]
fn is_counted(table: &PinotTable) -> bool {
    let options = &table.discovery.options;
    !options.as_stored && (!options.committed_only || !table.discovery.is_realtime(&table.name))
}

/// A server or a later query would take the exported files for a table.
pub(super) fn check_is_apart(table: &PinotTable, destination: &Place) -> Result<(), PinotError> {
    let resolved = |path: &Path| {
        let path = std::path::absolute(path).ok()?;
        path.ancestors()
            .find_map(|existing| Some(existing.canonicalize().ok()?.join(path.strip_prefix(existing).ok()?)))
    };
    let contains = |location: &Location| match (location, destination.as_local()) {
        (Location::Local(source), Some(target)) => {
            resolved(source).zip(resolved(target)).is_some_and(|(source, target)| target.starts_with(source))
        }
        #[cfg(feature = "object-store")]
        (Location::Remote(source), None) => Path::new(&destination.to_string()).starts_with(source.place.to_string()),
        _ => false,
    };
    match table.discovery.files.locations.iter().any(contains) {
        true => Err(PinotError::Invalid(format!("{destination}: this is inside the location that is being read"))),
        false => Ok(()),
    }
}
