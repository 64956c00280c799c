//! Which rows of an `INSERT OVERWRITE` may share a segment.
//!
//! Retention deletes a segment once its last row is old enough. So a row goes with those whose old segment ended in the
//! same hour, and never outlives its old segment by more than that.

use datafusion::arrow::temporal_conversions::MILLISECONDS_IN_DAY;

const HOUR_MILLIS: i64 = 3_600_000;

#[derive(Debug, Clone)]
struct Period {
    /// The first time of any old segment that ends at `end` or later.
    covered_from: i64,
    end: i64,
}

/// Sorted by their ends.
#[derive(Debug, Clone)]
pub(super) struct Periods(Vec<Period>);

fn last_millisecond(time: i64, unit: i64) -> i64 {
    (time - time.rem_euclid(unit)).saturating_add(unit - 1)
}

impl Periods {
    /// `None` if no old segment has a time range.
    pub(super) fn new(old: impl Iterator<Item = (i64, i64)>) -> Option<Self> {
        let period =
            |(start, end): (i64, i64)| Period { covered_from: start, end: last_millisecond(end.max(0), HOUR_MILLIS) };
        let mut periods: Vec<Period> = old.map(period).collect();
        periods.sort_by_key(|period| period.end);
        let mut earliest = i64::MAX;
        for period in periods.iter_mut().rev() {
            earliest = earliest.min(period.covered_from);
            period.covered_from = earliest;
        }
        (!periods.is_empty()).then_some(Self(periods))
    }

    /// The end of the period that `time` is in. Where no old segment has its day, that is the day's end.
    pub(super) fn end_of(&self, time: i64) -> i64 {
        let end_of_day = last_millisecond(time, MILLISECONDS_IN_DAY);
        match self.0.get(self.0.partition_point(|period| period.end < time)) {
            Some(period) if period.covered_from <= end_of_day => period.end,
            _ => end_of_day,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_ends_no_later_than_any_old_segment_that_could_have_held_it() {
        let day = |number: i64| number * MILLISECONDS_IN_DAY;
        let periods = Periods::new([(day(1), day(9)), (day(2), day(3)), (day(20), day(21))].into_iter()).unwrap();
        let last_days = [0, 1, 3, 4, 9, 15, 20, 30].map(|number| periods.end_of(day(number)) / MILLISECONDS_IN_DAY);
        assert_eq!(last_days, [0, 3, 3, 9, 9, 15, 21, 30]);
    }
}
