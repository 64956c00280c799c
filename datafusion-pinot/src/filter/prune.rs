//! What a predicate makes of a segment before any row is read.

use datafusion::common::Result;
use pinot_segment::{ColumnMetadata, IndexKind, Key, PinotType, ValueSet};

use super::predicate::{Leaf, Listing, Predicate, Shape, Test};
use crate::block::SegmentColumns;
use crate::error::IntoQueryResult;
use crate::metrics::ScanMetrics;
use crate::snapshot::{Snapshot, TableColumn, TableSegment};

/// DataFusion's own guess for a filter that it knows nothing of.
const UNKNOWN_SELECTIVITY: f64 = 0.2;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Verdict {
    /// No row passes, for certain.
    None,
    /// About this share of the rows pass.
    Some(f64),
    /// Every row passes, for certain.
    All,
}

impl Verdict {
    pub(crate) fn share(self) -> f64 {
        match self {
            Self::None => 0.0,
            Self::Some(share) => share,
            Self::All => 1.0,
        }
    }

    fn not(self) -> Self {
        match self {
            Self::None => Self::All,
            Self::Some(share) => Self::Some(1.0 - share),
            Self::All => Self::None,
        }
    }

    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::None, _) | (_, Self::None) => Self::None,
            (Self::All, only) | (only, Self::All) => only,
            _ => Self::Some(self.share() * other.share()),
        }
    }
}

impl Predicate {
    /// Judges a segment by its bounds, partitions and null vectors.
    pub(crate) fn judge(&self, snapshot: &Snapshot, segment: &TableSegment) -> Verdict {
        match self {
            Self::And(parts) => parts.iter().fold(Verdict::All, |all, part| all.and(part.judge(snapshot, segment))),
            Self::Or(parts) => {
                parts.iter().fold(Verdict::All, |none, part| none.and(part.judge(snapshot, segment).not())).not()
            }
            Self::Leaf(leaf) => leaf.judge(snapshot, segment),
        }
    }

    /// False if a dictionary or a bloom filter proves that a value which the predicate demands is absent.
    pub(crate) fn finds_its_values(&self, columns: &mut SegmentColumns, metrics: &ScanMetrics) -> Result<bool> {
        for (column, set) in self.demanded_values() {
            let Some(stored) = columns.stored(column)? else { continue };
            if stored.column().cardinality().is_some() && stored.column().ids_in(set).in_query()?.is_empty() {
                metrics.pruned_by_dictionary.add(1);
                return Ok(false);
            }
            if stored.column().cardinality().is_none() && !stored.column().bloom_may_hold(set).in_query()? {
                metrics.pruned_by_bloom_filter.add(1);
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The conjuncts that only a few listed values pass.
    pub(crate) fn demanded_values(&self) -> impl Iterator<Item = (usize, &ValueSet)> {
        self.conjuncts().iter().filter_map(|conjunct| match conjunct {
            Self::Leaf(leaf) if leaf.shape.as_ref()?.on_null != Some(true) => {
                conjunct.as_set().filter(|_| matches!(leaf.listing, Some(Listing::Only(_))))
            }
            _ => None,
        })
    }
}

impl Leaf {
    pub(super) fn judge(&self, snapshot: &Snapshot, segment: &TableSegment) -> Verdict {
        let (Some(column), Some(shape)) = (self.column.map(|column| &snapshot.columns[column]), &self.shape) else {
            return Verdict::Some(UNKNOWN_SELECTIVITY);
        };
        let Some(metadata) = column.stored_in(&segment.segment) else {
            let times =
                segment.segment.time_bounds.as_ref().filter(|_| column.is_time && segment.segment.metadata().is_none());
            return times.map_or(Verdict::Some(UNKNOWN_SELECTIVITY), |times| shape.judge_times(times, column));
        };
        let values = shape.judge_values(self.listing, metadata);
        let nulls = if shape.on_null == Some(true) { Verdict::All } else { Verdict::None };
        if values == nulls || !(column.shows_nulls && metadata.has_index(IndexKind::NullVector)) {
            return values;
        }
        Verdict::Some(0.9 * values.share() + 0.1 * nulls.share())
    }
}

impl Shape {
    /// Judges a segment that is yet to be downloaded by the time range in the controller's record.
    fn judge_times(&self, times: &std::ops::RangeInclusive<i64>, column: &TableColumn) -> Verdict {
        let (first, last) = (Key::from(*times.start()), Key::from(*times.end()));
        match (&self.test, column.data_type) {
            (Test::In(set), PinotType::Int | PinotType::Long | PinotType::Timestamp) => {
                match set.overlaps(&first, &last) {
                    false if !column.shows_nulls || self.on_null != Some(true) => Verdict::None,
                    true if !column.shows_nulls && set.covers(&first, &last) => Verdict::All,
                    _ => Verdict::Some(0.5),
                }
            }
            _ => Verdict::Some(UNKNOWN_SELECTIVITY),
        }
    }

    fn judge_values(&self, listing: Option<Listing>, column: &ColumnMetadata) -> Verdict {
        let verdict = match &self.test {
            Test::IsNull => Verdict::None,
            Test::Matches(_) => Verdict::Some(UNKNOWN_SELECTIVITY / 2.0),
            Test::In(set) if !column.may_hold(set) => Verdict::None,
            Test::In(set) if column.is_single_value && column.holds_only(set) => Verdict::All,
            Test::In(set) => Verdict::Some(estimate(set, listing, column)),
        };
        if self.negated { verdict.not() } else { verdict }
    }
}

/// The share of rows in `set`, if values are spread evenly.
fn estimate(set: &ValueSet, listing: Option<Listing>, column: &ColumnMetadata) -> f64 {
    let share_of = |values: usize| (values as f64 / f64::from(column.cardinality.max(2))).min(0.9);
    match listing {
        Some(Listing::Only(values)) => return share_of(values),
        Some(Listing::AllBut(values)) => return 1.0 - share_of(values),
        None => {}
    }
    column.integer_bounds().map_or(1.5 * UNKNOWN_SELECTIVITY, |bounds| {
        let overlap = |range: &std::ops::RangeInclusive<i64>| {
            (*range.end().min(bounds.end()) as f64 - *range.start().max(bounds.start()) as f64 + 1.0).max(0.0)
        };
        (set.number_ranges().iter().map(overlap).sum::<f64>() / overlap(&bounds)).min(1.0)
    })
}
