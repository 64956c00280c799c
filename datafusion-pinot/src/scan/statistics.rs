//! Statistics from metadata. An exact figure can become a query's answer, so each one is proved or not claimed.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, ScalarValue, Statistics};

use super::{Piece, PinotScan};
use crate::expr::as_column;
use crate::filter::Verdict;

pub(super) fn of(scan: &PinotScan, partitions: &[Vec<Piece>]) -> Statistics {
    let pieces = || partitions.iter().flatten();
    let drops_rows = scan.top.is_some_and(|top| top.limit.is_some());
    // The pieces of a split segment are all here unless one partition is asked about.
    let is_whole_scan = partitions.len() == scan.partitions.len();
    // A segment that should be here but is not must be fetched, or reported, and not merely counted.
    let is_exact = !drops_rows
        && pieces().all(|piece| {
            piece.verdict == Verdict::All
                && !piece.segment.segment.is_missing_locally
                && (is_whole_scan || piece.is_whole())
        });
    let all_rows = match is_exact {
        true => pieces().filter(|piece| piece.rows.start == 0).map(|piece| piece.segment.rows).sum(),
        false => pieces().map(Piece::expected_rows).sum::<f64>().ceil() as usize,
    };
    // The limit applies to each partition.
    let limit = scan.fetch.filter(|&fetch| fetch < all_rows);
    let rows = limit.map_or(all_rows, |fetch| all_rows.min(fetch.saturating_mul(partitions.len())));
    let num_rows = if is_exact && (limit.is_none() || partitions.len() == 1) {
        Precision::Exact(rows)
    } else {
        Precision::Inexact(rows)
    };

    let mut total_bytes = 0;
    let columns = scan.outputs.iter().zip(scan.schema.fields()).map(|(output, field)| {
        let mut statistics = ColumnStatistics::new_unknown();
        let bytes = rows.saturating_mul(field.data_type().primitive_width().unwrap_or(24));
        total_bytes += bytes;
        statistics.byte_size = Precision::Inexact(bytes);
        let Some(summary) = as_column(output).map(|column| scan.snapshot.summary(column)) else { return statistics };
        // DataFusion carries exact bounds through any cast, and would give 262 for `MAX(CAST(n AS TEXT))` over 0 to 262.
        let bound = |value: Option<i64>| {
            value.and_then(|value| scalar(value, field.data_type())).map_or(Precision::Absent, Precision::Inexact)
        };
        statistics.min_value = bound(summary.bounds.as_ref().map(|bounds| *bounds.start()));
        statistics.max_value = bound(summary.bounds.as_ref().map(|bounds| *bounds.end()));
        statistics.distinct_count =
            summary.distinct.map_or(Precision::Absent, |distinct| Precision::Inexact(distinct.min(rows).max(1)));
        statistics.null_count = if summary.has_no_nulls { Precision::Exact(0) } else { Precision::Absent };
        statistics
    });
    let column_statistics = columns.collect();
    Statistics { num_rows, total_byte_size: Precision::Inexact(total_bytes), column_statistics }
}

fn scalar(value: i64, data_type: &DataType) -> Option<ScalarValue> {
    match data_type {
        DataType::Int32 => Some(ScalarValue::Int32(Some(value.try_into().ok()?))),
        DataType::Int64 => Some(value.into()),
        DataType::Timestamp(_, zone) => Some(ScalarValue::TimestampMillisecond(Some(value), zone.clone())),
        _ => None,
    }
}
