//! `to_char` copies whatever has no `%` before it, so a pattern of Postgres or Java would come back as it is.

use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::cast::as_string_view_array;
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::ColumnarValue;

const FOREIGN_FIELDS: [&str; 4] = ["YYYY", "yyyy", "HH24", "HH12"];

fn is_foreign(pattern: &str) -> bool {
    !pattern.is_empty() && !pattern.contains('%') || FOREIGN_FIELDS.iter().any(|field| pattern.contains(field))
}

/// Checks the `patterns` that `to_char` is given for a value of the type `formatted`.
pub(super) fn refuse_foreign(formatted: &DataType, patterns: &ColumnarValue) -> Result<()> {
    // A duration takes the name of a style.
    if matches!(formatted, DataType::Duration(_)) {
        return Ok(());
    }
    let patterns = cast(&patterns.to_array(1)?, &DataType::Utf8View)?;
    match as_string_view_array(&patterns)?.iter().flatten().find(|pattern| is_foreign(pattern)) {
        Some(pattern) => plan_err!(
            "to_char takes a pattern such as '%Y-%m-%d %H:%M:%S', not '{pattern}'. ToDateTime takes Java's patterns"
        ),
        None => Ok(()),
    }
}
