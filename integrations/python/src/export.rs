//! The keywords of `Database.export`.

use datafusion_pinot::{Expired, Export, PinotError, parse_size};
use pyo3::prelude::*;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct ExportFlags {
    format: String,
    columns: Vec<String>,
    condition: Option<String>,
    partition_by: Vec<String>,
    file_size: Option<String>,
    keep_expired: bool,
    mirror: bool,
    allow_missing: bool,
    allow_overlap: bool,
    replaced: Vec<String>,
    skip_broker_check: bool,
    dry_run: bool,
}

impl ExportFlags {
    pub(crate) fn into_export(self) -> Result<Export, PinotError> {
        let expired = match (self.keep_expired, self.mirror) {
            (true, true) => return Err(PinotError::Invalid("keep_expired and mirror exclude each other".into())),
            (true, false) => Expired::Keep,
            (false, true) => Expired::Mirror,
            (false, false) => Expired::Refuse,
        };
        let mut export = Export::default()
            .with_format(self.format.parse()?)
            .with_columns(self.columns)
            .with_expired(expired)
            .with_allow_missing(self.allow_missing)
            .with_allow_overlap(self.allow_overlap)
            .with_replaced(self.replaced)
            .with_skip_broker_check(self.skip_broker_check)
            .with_dry_run(self.dry_run);
        export = self.condition.into_iter().fold(export, Export::with_filter);
        export = self.partition_by.into_iter().fold(export, Export::with_partition_by);
        if let Some(size) = self.file_size {
            export = export.with_file_size(parse_size(&size)?);
        }
        Ok(export)
    }
}
