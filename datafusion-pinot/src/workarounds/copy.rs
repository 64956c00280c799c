//! Keeps the old local file when `COPY … TO` cannot encode a row. DataFusion would leave the rows so far in its place.

use std::path::PathBuf;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::logical_expr::{Analyze, LogicalPlan};
use tempfile::TempPath;

use crate::PinotError;

/// A hidden file, and the file whose place it is to take.
#[derive(Debug)]
pub(super) struct Replacement {
    staged: TempPath,
    target: PathBuf,
}

impl Replacement {
    /// If `plan` runs a `COPY` to a local file, gives the same plan with a hidden file beside it.
    pub(super) fn redirect(plan: &LogicalPlan) -> Result<Option<(LogicalPlan, Self)>> {
        if let LogicalPlan::Analyze(analyze) = plan {
            let Some((input, replacement)) = Self::redirect(&analyze.input)? else { return Ok(None) };
            return Ok(Some((
                LogicalPlan::Analyze(Analyze { input: Arc::new(input), ..analyze.clone() }),
                replacement,
            )));
        }
        let LogicalPlan::Copy(copy) = plan else { return Ok(None) };
        let path = match copy.output_url.split_once("://") {
            Some(("file", path)) => percent_encoding::percent_decode_str(path).decode_utf8_lossy(),
            Some(_) => return Ok(None),
            None => copy.output_url.as_str().into(),
        };
        let target = PathBuf::from(&*path);
        // With partitions or with no extension, DataFusion takes the path for a folder.
        let is_file = copy.partition_by.is_empty()
            && target.extension().is_some()
            && !path.ends_with('/')
            && copy.options.get("single_file_output").is_none_or(|is_single| is_single == "true")
            && (target.is_file() || !target.exists());
        let Some(name) = target.file_name().filter(|_| is_file) else { return Ok(None) };

        let staged = target.with_file_name(format!(".{}-{}", uuid::Uuid::new_v4().simple(), name.display()));
        let mut copy = copy.clone();
        copy.output_url = staged.display().to_string();
        Ok(Some((LogicalPlan::Copy(copy), Self { staged: TempPath::try_from_path(staged)?, target })))
    }

    /// Moves the file into place.
    pub(super) fn commit(&self) -> Result<()> {
        // With no rows, DataFusion may write no file.
        if self.staged.exists() || self.target.exists() {
            std::fs::rename(&self.staged, &self.target).map_err(PinotError::io(&self.target))?;
        }
        Ok(())
    }
}
