//! A planned change to a table's OFFLINE segments, and the guards that it must pass.

use pinot_segment::{InputSpan, StagedSegment};

use super::options::{SegmentTotals, WriteOptions, WriteSummary, show_time};
use crate::PinotError;
use crate::config::TableFacts;
use crate::semantics::{days, time_boundary};

/// What the guards need to know of a segment.
#[derive(Debug, Clone)]
pub(super) struct Outline {
    pub(super) name: String,
    pub(super) rows: u64,
    pub(super) times: Option<(i64, i64)>,
    /// The files that it was imported from.
    #[cfg_attr(not(any(feature = "controller", feature = "import")), allow(dead_code))]
    pub(super) inputs: Vec<InputSpan>,
}

impl Outline {
    /// An empty segment's range is made up.
    pub(super) fn new(name: &str, rows: u64, times: Option<(i64, i64)>) -> Self {
        Self { name: name.to_owned(), rows, times: times.filter(|_| rows > 0), inputs: Vec::new() }
    }

    pub(super) fn with_inputs(self, inputs: &[InputSpan]) -> Self {
        Self { inputs: inputs.to_vec(), ..self }
    }

    pub(super) fn of_staged(segment: &StagedSegment) -> Self {
        Self::new(segment.name(), segment.rows() as u64, segment.time_range()).with_inputs(segment.inputs())
    }

    #[cfg(any(feature = "controller", feature = "import"))]
    pub(super) fn of_stored(metadata: &pinot_segment::SegmentMetadata) -> Self {
        let times = metadata.time_range.clone().map(|range| range.into_inner());
        Self::new(&metadata.name, metadata.total_docs.into(), times).with_inputs(&metadata.inputs)
    }

    /// False if either has no time range.
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        overlap(self.times, other.times)
    }

    /// The same, by whole days.
    pub(super) fn shares_a_day(&self, other: &Self) -> bool {
        overlap(self.times.map(days), other.times.map(days))
    }
}

fn overlap(left: Option<(i64, i64)>, right: Option<(i64, i64)>) -> bool {
    left.zip(right).is_some_and(|(left, right)| left.0 <= right.1 && right.0 <= left.1)
}

pub(super) fn totals(segments: &[Outline]) -> SegmentTotals {
    let ranges = segments.iter().filter_map(|segment| segment.times);
    SegmentTotals {
        segments: segments.len(),
        rows: segments.iter().map(|segment| segment.rows).sum(),
        time_range: ranges.reduce(|all, own| (all.0.min(own.0), all.1.max(own.1))),
    }
}

#[derive(Debug, Default)]
pub(super) struct Change {
    /// The live segments that stay.
    pub(super) kept: Vec<Outline>,
    /// The live segments that go.
    pub(super) old: Vec<Outline>,
    pub(super) new: Vec<Outline>,
    /// The reasons to refuse it, which `--force` overrules.
    pub(super) objections: Vec<String>,
    pub(super) notices: Vec<String>,
}

impl Change {
    /// Naming the wrong segment would drop one period and double another.
    #[cfg_attr(not(feature = "controller"), allow(dead_code))]
    pub(super) fn guard_time_ranges(&mut self) {
        if let Some(mismatch) = self.mismatch() {
            let (old, new) = (totals(&self.old), totals(&self.new));
            self.objections.push(format!("the time ranges do not match: {mismatch}. Old: {old}. New: {new}"));
        }
    }

    fn mismatch(&self) -> Option<String> {
        let old_days = days(totals(&self.old).time_range?);
        if totals(&self.new).time_range.map(days) != Some(old_days) {
            return Some("the old and the new rows start or end on different days".into());
        }
        let is_dropped = |old: &&Outline| old.times.is_some() && !self.new.iter().any(|new| new.shares_a_day(old));
        if let Some(old) = self.old.iter().find(is_dropped) {
            return Some(format!("no new segment has any of the days of {}", old.name));
        }
        for new in self.new.iter().filter(|new| !self.old.iter().any(|old| old.overlaps(new))) {
            if let Some(kept) = self.kept.iter().find(|kept| kept.overlaps(new)) {
                return Some(format!("{} overlaps {}, which stays, and no segment that goes", new.name, kept.name));
            }
        }
        // A segment that was left out of the list, between two that are in it.
        let is_spanned = |kept: &&Outline| {
            self.new.iter().any(|new| new.overlaps(kept)) && !self.old.iter().any(|old| old.overlaps(kept))
        };
        let kept = self.kept.iter().find(is_spanned)?;
        Some(format!("the new segments overlap {}, which stays, and the old ones did not", kept.name))
    }

    /// A broker takes a hybrid table's rows from its OFFLINE half up to the boundary, and from its REALTIME half after.
    /// `names_both_halves` is true if the user asked for rows to be added to the table as the broker shows it.
    pub(super) fn guard_time_boundary(&mut self, facts: &TableFacts, names_both_halves: bool) {
        let boundary_with = |segments: &[Outline]| {
            time_boundary(self.kept.iter().chain(segments).filter_map(|segment| Some(segment.times?.1)), facts)
        };
        let (before, after) = (boundary_with(&self.old), boundary_with(&self.new));
        let show = |boundary: Option<i64>| boundary.map_or("none".to_owned(), show_time);
        if before != after {
            self.objections.push(format!(
                "it is a hybrid table, and this would move its time boundary from {} to {}. Queries take the rows up to the boundary from the OFFLINE half alone, and later ones from the REALTIME half alone",
                show(before),
                show(after)
            ));
        } else if totals(&self.new).time_range.zip(after).is_some_and(|((_, end), boundary)| end > boundary) {
            let list = if names_both_halves { &mut self.objections } else { &mut self.notices };
            list.push(format!(
                "it is a hybrid table, so queries do not see the new rows that are later than its time boundary, {}",
                show(after)
            ));
        }
    }

    /// Refuses the change, or shows it. Gives whether it is to be carried out.
    pub(super) fn approve(&self, table: &str, options: &WriteOptions) -> Result<bool, PinotError> {
        if !options.force && !self.objections.is_empty() {
            let reasons = self.objections.join(". Also, ");
            return Err(PinotError::refused(table, format!("{reasons}. Pass --force if that is what you want")));
        }
        if let Some(listener) = &options.listener {
            let notices = self.objections.iter().chain(&self.notices).cloned().collect();
            listener(&WriteSummary { old: totals(&self.old), new: totals(&self.new), notices });
        }
        Ok(!options.dry_run)
    }
}
