//! Finds the rows of an upload in the segments that other writers are adding at the same time.
//!
//! Pinot has no lock on a table. So each upload looks for the others after it has sent its segments and before it commits.
//! Of any two, the later to look sees all the segments of the other.

use std::collections::{BTreeMap, BTreeSet};

use pinot_client::{Controller, LineageEntry, LineageState, Result};

use super::Request;
use super::plan::Plan;
use super::records::{Origin, digests};
use super::target::Target;
use crate::write::change::Outline;
use crate::write::repeats::{Repeat, repeated_rows};

#[derive(Clone)]
pub(super) struct Rivals {
    controller: Controller,
    table: String,
    new: Vec<Outline>,
    /// The segments that the plan has allowed for: the live ones, its own, and those of its earlier tries.
    known: BTreeSet<String>,
    /// Pinot refuses the second of two writes that replace the same segments, but not of two that overwrite an empty table.
    pub(super) must_be_alone: bool,
}

pub(super) fn how_to_revert(table: &str, id: &str) -> String {
    format!(
        "If its job has ended, revert it: POST /segments/{table}/revertReplaceSegments?type=OFFLINE&segmentLineageEntryId={id}&forceRevert=true"
    )
}

impl Rivals {
    pub(super) fn new(controller: &Controller, request: &Request, target: &Target, plan: &Plan<'_>) -> Self {
        let must_be_alone = request.replaces_all() && plan.change.old.is_empty();
        let live = target.live.iter().map(|live| &live.name).filter(|_| !must_be_alone);
        let own = plan.parcels.iter().map(|parcel| &parcel.name);
        let abandoned = plan.abandoned.iter().flat_map(|id| &target.lineage[id].segments_to);
        Self {
            controller: controller.clone(),
            table: target.name.clone(),
            new: plan.change.new.clone(),
            known: live.chain(own).chain(abandoned).cloned().collect(),
            must_be_alone,
        }
    }

    /// The reason not to commit, if a segment that is on its way or has just arrived gives one.
    pub(super) async fn objection(&self) -> Result<Option<String>> {
        // In this order, an entry that completes between the calls is seen twice, rather than never.
        let lineage = self.controller.lineage(&self.table).await?;
        let live = self.controller.live_segments(&self.table).await?.remove("OFFLINE").unwrap_or_default();
        let unfinished: BTreeMap<String, LineageEntry> =
            lineage.into_iter().filter(|(_, entry)| entry.state == LineageState::InProgress).collect();
        let coming = unfinished.values().flat_map(|entry| entry.segments_to.clone());
        let names: Vec<String> = coming.chain(live).filter(|name| !self.known.contains(name)).collect();
        if names.is_empty() || self.new.is_empty() {
            return Ok(None);
        }
        let records = self.controller.segment_records(&self.table, "OFFLINE", &names).await?;
        let origins: Vec<Origin> =
            records.iter().map(|record| record.as_ref().map(Origin::new).unwrap_or_default()).collect();
        let Some((new, rival)) = self.clash(&names, &origins) else { return Ok(None) };
        let entry = unfinished.iter().find(|(_, entry)| entry.segments_to.contains(&rival));
        Ok(Some(match entry {
            Some((id, _)) => format!(
                "the rows of {new} could be doubled by {rival}, which the unfinished upload {id} is adding. {}",
                how_to_revert(&self.table, id)
            ),
            None => format!("the rows of {new} could be doubled by {rival}, which another upload has just added"),
        }))
    }

    /// A new segment, and one of `names` that may have some of its rows or has replaced them.
    fn clash(&self, names: &[String], origins: &[Origin]) -> Option<(String, String)> {
        if self.must_be_alone {
            return Some((self.new.first()?.name.clone(), names.first()?.clone()));
        }
        let outline = |(name, origin): (&String, &Origin)| Outline::new(name, 0, None).with_inputs(&origin.inputs);
        let rivals: Vec<Outline> = names.iter().zip(origins).map(outline).collect();
        if let Some(Repeat { new, other, .. }) = repeated_rows(&self.table, &self.new, &rivals) {
            return Some((new.to_owned(), other.to_owned()));
        }
        let successors: BTreeMap<u32, &String> = names
            .iter()
            .zip(origins)
            .flat_map(|(name, origin)| origin.replaced.iter().map(move |digest| (*digest, name)))
            .collect();
        self.new.iter().find_map(|new| {
            let successor = digests(new).find_map(|digest| successors.get(&digest))?;
            Some((new.name.clone(), successor.to_string()))
        })
    }
}
