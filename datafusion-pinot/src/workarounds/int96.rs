//! Spark writes timestamps to Parquet as INT96, which DataFusion reads as nanoseconds. Those wrap outside the years
//! 1677 to 2262, so that 9999-12-31 becomes a day in 1816 (apache/datafusion#1360).
//!
//! The test `times::plain_datafusion_wraps_far_int96_dates` fails once this is needless.

use datafusion::config::ConfigOptions;

/// Microseconds are what Spark keeps, and they reach past the year 200,000.
pub(super) fn read_as_microseconds(options: &mut ConfigOptions) {
    options.execution.parquet.coerce_int96.get_or_insert_with(|| "us".to_owned());
}
