use std::collections::BTreeMap;

use datafusion::arrow::datatypes::DataType;
use pinot_segment::Access;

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
}
