//! Fixes the rows that a run exports, and checks them against the cluster.

use std::path::Path;
use std::sync::Arc;

use super::manifest::Check;
use crate::discovery::{Location, Place};
use crate::snapshot::Snapshot;
use crate::{PinotError, PinotTable};

/// The table as it is now.
pub(super) fn pin(table: &PinotTable) -> Result<(Arc<Snapshot>, Check), PinotError> {
    let discovery = &table.discovery;
    #[cfg(feature = "controller")]
    if let Some(checked) = checked_by_broker(table)? {
        return Ok(checked);
    }
    let snapshot = current(table)?;
    let check = Check::Controller { cluster_rows: snapshot.rows as u64 };
    Ok((snapshot, if discovery.is_listed(&table.name) { check } else { Check::Files }))
}

fn current(table: &PinotTable) -> Result<Arc<Snapshot>, PinotError> {
    table.discovery.snapshot(&table.name)?.ok_or_else(|| crate::catalog::no_table(table.name()))
}

/// `None` if no broker answers, or if its rows are not the ones that were asked for.
#[cfg(feature = "controller")]
fn checked_by_broker(table: &PinotTable) -> Result<Option<(Arc<Snapshot>, Check)>, PinotError> {
    use std::time::Duration;
    /// A server takes a moment to load a segment that the controller already lists.
    const PAUSES: [Duration; 3] = [Duration::ZERO, Duration::from_millis(500), Duration::from_secs(2)];

    let (options, name) = (&table.discovery.options, crate::discovery::TableName::parse(table.name()));
    let is_comparable = !options.as_stored && (!options.committed_only || !table.discovery.is_realtime(&table.name));
    let Some(cluster) = table.discovery.network.cluster.as_ref().filter(|_| is_comparable) else { return Ok(None) };
    let mut counts = (0, 0);
    for pause in PAUSES {
        std::thread::sleep(pause);
        let Some(before) = cluster.count(&name) else { return Ok(None) };
        let snapshot = current(table)?;
        let Some(after) = cluster.count(&name) else { return Ok(None) };
        // A stream keeps moving, so the table lies between two counts.
        if (before.min(after)..=before.max(after)).contains(&(snapshot.rows as u64)) {
            return Ok(Some((snapshot, Check::Broker { cluster_rows: after })));
        }
        counts = (snapshot.rows, after);
    }
    let reason =
        format!("its segments give {} rows, but the broker counts {}. Check the cluster's health", counts.0, counts.1);
    Err(PinotError::refused(table.name(), reason))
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
