//! Saves the configs that an import inferred.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use serde_json::Value;

use crate::PinotError;

/// Writes `file` whole or not at all, and never in place of one that says something else.
pub(super) fn save_config(file: &Path, json: &Value) -> Result<(), PinotError> {
    let folder = file.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    // Imports take turns, so they can share a draft's name, and the next one overwrites what a killed one left.
    let _turn = File::open(folder).and_then(|folder| folder.lock().map(|()| folder));
    let text = format!("{json:#}\n");
    if file.symlink_metadata().is_ok() {
        if fs::read(file).is_ok_and(|found| found == text.as_bytes()) {
            return Ok(());
        }
        let cause = "the inferred config belongs here, but the file holds something else. Move it, or pass --config";
        return Err(PinotError::Invalid(format!("{}: {cause}", file.display())));
    }
    let draft = folder.join(format!(".{}.partial", file.file_name().unwrap_or_default().display()));
    let write = || {
        let mut out = File::create(&draft)?;
        out.write_all(text.as_bytes())?;
        out.sync_all()?;
        fs::rename(&draft, file)
    };
    write().inspect_err(|_| _ = fs::remove_file(&draft)).map_err(PinotError::io(file))?;
    // The segments that follow must not outlast their schema in a power cut. Not every system can sync a folder.
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
    Ok(())
}
