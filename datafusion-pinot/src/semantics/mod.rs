//! Which of the live segments' rows are visible: upserts first, then a hybrid table's time boundary.

mod boundary;
mod days;
mod upsert;

use std::sync::Arc;

#[cfg(feature = "export")]
pub(crate) use boundary::boundary_of;
pub(crate) use boundary::time_boundary;
use datafusion::arrow::datatypes::DataType;
pub(crate) use days::days;
use pinot_segment::DocSet;

use crate::PinotError;
use crate::config::TableFacts;
use crate::discovery::{Half, Segment};
use crate::options::{Nulls, Options};
use crate::snapshot::{Snapshot, TableSegment};

/// `halves` has the segments of the one or two halves that make up the table.
pub(crate) fn visible_rows(
    table: &str,
    halves: Vec<(Half, Vec<Arc<Segment>>)>,
    facts: &TableFacts,
    options: &Options,
) -> Result<Vec<TableSegment>, PinotError> {
    let boundary = match halves.as_slice() {
        [(Half::Offline, offline), _] => {
            Some(boundary::Boundary::new(offline, facts).map_err(|reason| PinotError::refused(table, reason))?)
        }
        _ => None,
    };
    let mut visible = Vec::new();
    for (half, segments) in halves {
        // Servers compare stored values, whatever a query would show in their place.
        let every_row = |nulls, keys: &[&str]| {
            let mut options = Options { nulls, utf8: false, ..options.clone() };
            options.decimal_types.retain(|_, data_type| !data_type.is_string());
            // To Java, 1.0 and 1.00 are two keys.
            options.decimal_types.extend(keys.iter().map(|&key| (key.to_owned(), DataType::Utf8View)));
            let segments = segments.iter().map(|segment| TableSegment::new(Arc::clone(segment), None)).collect();
            Snapshot::new(table, segments, facts, &Arc::new(options)).map(Arc::new)
        };
        let mut rows: Vec<Option<DocSet>> = vec![None; segments.len()];
        if let Some(config) = facts.configs.get(&half)
            && let Some(upserts) = config.upserts()
        {
            let rule =
                upsert::Rule::new(upserts, config, facts).map_err(|reason| PinotError::refused(table, reason))?;
            let stored = every_row(Nulls::Defaults, &rule.keys)?;
            let compared = if rule.ranks_nulls() { every_row(Nulls::Null, &rule.keys)? } else { Arc::clone(&stored) };
            rows = rule.winners(&stored, &compared)?.into_iter().map(Some).collect();
        }
        let mut is_kept = vec![true; segments.len()];
        if let Some(boundary) = &boundary {
            boundary.apply(half, &every_row(Nulls::Defaults, &[])?, &mut rows, &mut is_kept)?;
        }
        let kept = segments.iter().zip(rows).zip(is_kept).filter(|(_, is_kept)| *is_kept);
        visible.extend(kept.map(|((segment, rows), _)| TableSegment::new(Arc::clone(segment), rows)));
    }
    Ok(visible)
}
