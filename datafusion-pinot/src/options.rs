use std::collections::BTreeMap;

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};
use pinot_segment::Access;

use crate::PinotError;
use crate::thresholds::Thresholds;

/// What a row that Pinot marked as null shows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Nulls {
    /// NULL, as Pinot answers with `enableNullHandling=true`.
    #[default]
    Null,
    /// The placeholder that Pinot stored, as it answers by default.
    Defaults,
}

/// The settings of a catalog's tables. [`PinotCatalogBuilder`](crate::PinotCatalogBuilder) describes each.
#[derive(Debug, Clone, Default)]
pub(crate) struct Options {
    pub(crate) nulls: Nulls,
    pub(crate) access: Access,
    pub(crate) utf8: bool,
    pub(crate) decimal_types: BTreeMap<String, DataType>,
    pub(crate) virtual_columns: bool,
    pub(crate) strict_partitions: bool,
    pub(crate) append_only: bool,
    pub(crate) as_stored: bool,
    pub(crate) committed_only: bool,
    pub(crate) thresholds: Thresholds,
    pub(crate) write: crate::WriteOptions,
}

/// Reads a number of bytes, such as `1048576`, `500M` or `1.5G`.
pub fn parse_size(text: &str) -> Result<u64, PinotError> {
    let size = datafusion::prelude::SessionContext::parse_capacity_limit("the size", &text.to_uppercase());
    let size = text.parse().or(size.map(|bytes| bytes as u64));
    size.map_err(|_| PinotError::Invalid("expected a size such as 500M or 50G".into()))
}

/// Reads a decimal column's name and type from `price=38,10` or `price=text`.
pub fn parse_decimal_type(text: &str) -> Option<(String, DataType)> {
    let (column, data_type) = text.rsplit_once('=')?;
    if data_type == "text" {
        return Some((column.to_owned(), DataType::Utf8View));
    }
    let (precision, scale) = data_type.split_once(',')?;
    let (precision, scale) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
    let decimal = if precision <= DECIMAL128_MAX_PRECISION { DataType::Decimal128 } else { DataType::Decimal256 };
    Some((column.to_owned(), decimal(precision, scale)))
}

/// Hears of downloads as they run.
#[derive(Clone, Default)]
#[cfg_attr(not(any(feature = "controller", feature = "object-store")), allow(dead_code))]
pub(crate) struct Progress(pub(crate) Option<std::sync::Arc<dyn Fn(u64, u64) + Send + Sync>>);

#[cfg(any(feature = "controller", feature = "object-store"))]
impl Progress {
    /// `expected` more bytes are due, and `received` more have come or have been given up.
    pub(crate) fn report(&self, expected: u64, received: u64) {
        self.0.iter().for_each(|listener| listener(expected, received));
    }
}

impl std::fmt::Debug for Progress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Progress")
    }
}
