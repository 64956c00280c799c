//! Saves the configs that an import inferred.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use serde_json::Value;

use crate::PinotError;
use crate::staging::StagedFile;

/// Writes `file` whole or not at all, and never in place of one that says something else.
pub(super) fn save_config(file: &Path, json: &Value) -> Result<(), PinotError> {
    let folder = file.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    // Imports take turns, so none replaces a file that another has just written.
    let _turn = File::open(folder).and_then(|folder| folder.lock().map(|()| folder));
    let text = format!("{json:#}\n");
    if file.symlink_metadata().is_ok() {
        if fs::read(file).is_ok_and(|found| found == text.as_bytes()) {
            return Ok(());
        }
        let cause = "the inferred config belongs here, but the file holds something else. Move it, or pass --config";
        return Err(PinotError::Invalid(format!("{}: {cause}", file.display())));
    }
    let mut draft = StagedFile::beside(file)?;
    draft.write_all(text.as_bytes()).map_err(PinotError::io(file))?;
    draft.commit(file)
}
