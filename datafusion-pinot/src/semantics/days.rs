//! Time ranges by whole days in UTC. Rows that stand for the same period rarely start and end at the very same times.

use datafusion::arrow::temporal_conversions::MILLISECONDS_IN_DAY;

/// The first and the last day of a range in milliseconds.
pub(crate) fn days((start, end): (i64, i64)) -> (i64, i64) {
    (start.div_euclid(MILLISECONDS_IN_DAY), end.div_euclid(MILLISECONDS_IN_DAY))
}
