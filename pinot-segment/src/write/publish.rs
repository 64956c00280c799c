//! Makes several segments appear in a table's folder at one moment, though each is moved there by itself.
//!
//! ```text
//! lock the folder ─ list the names in a marker ─ move each segment in ─ remove the marker
//!                   readers pass over them                              the commit
//! ```
//!
//! The lock is held throughout, so a marker that the next writer finds is that of a killed one.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::spec::check_name;
use crate::error::{Context, Result, error};

/// A file in a table's folder that lists segments, one on each line, which are not yet part of the table.
pub const UNCOMMITTED_FILE: &str = ".uncommitted";

/// Not every system can sync a folder.
pub(super) fn sync_folder(folder: &Path) {
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
}

/// One writer's turn to change a table's folder.
pub(super) struct Turn<'a> {
    table: &'a Path,
    _lock: Option<File>,
}

impl<'a> Turn<'a> {
    /// Waits for other writers, and takes back what a killed one had begun to publish.
    pub(super) fn take(table: &'a Path) -> Result<Self> {
        let lock = File::open(table).ok().filter(|folder| folder.lock().is_ok());
        let is_locked = lock.is_some();
        let turn = Self { table, _lock: lock };
        if is_locked {
            turn.roll_back()?;
        } else if turn.marker().exists() {
            let cause = "this file system has no locks to show whether its writer still runs. If not, remove the segments that it lists, and then the file";
            return Err(error!(InvalidRequest, "{cause}")).in_file(&turn.marker());
        }
        Ok(turn)
    }

    fn marker(&self) -> PathBuf {
        self.table.join(UNCOMMITTED_FILE)
    }

    fn roll_back(&self) -> Result<()> {
        let marker = self.marker();
        let names = match fs::read_to_string(&marker) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            read => read.in_file(&marker)?,
        };
        for name in names.lines() {
            check_name(name, "segment name").in_file(&marker)?;
            let segment = self.table.join(name);
            if segment.exists() {
                fs::remove_dir_all(&segment).in_file(&segment)?;
            }
        }
        self.remove_marker()
    }

    /// The first sync keeps a power cut from bringing the changes to disk in another order.
    fn remove_marker(&self) -> Result<()> {
        sync_folder(self.table);
        fs::remove_file(self.marker()).in_file(&self.marker())?;
        sync_folder(self.table);
        Ok(())
    }

    /// Moves each folder into the table under its name. `scratch` is a hidden folder on the same file system.
    pub(super) fn publish(&self, segments: &[(PathBuf, &str)], scratch: &Path) -> Result<()> {
        for (_, name) in segments {
            // The marker would hide that segment, and a roll-back would delete it.
            let destination = self.table.join(name);
            if destination.symlink_metadata().is_ok() {
                return Err(error!(InvalidRequest, "there is a segment of this name already")).in_file(&destination);
            }
        }
        if segments.len() == 1 {
            self.move_in(segments)?;
            sync_folder(self.table);
            return Ok(());
        }
        let names: String = segments.iter().map(|(_, name)| format!("{name}\n")).collect();
        super::segment::write_file(scratch, UNCOMMITTED_FILE, names.as_bytes())?;
        fs::rename(scratch.join(UNCOMMITTED_FILE), self.marker()).in_file(&self.marker())?;
        sync_folder(self.table);
        // If the roll-back fails too, the marker stays and hides what was moved.
        self.move_in(segments).and_then(|()| self.remove_marker()).inspect_err(|_| _ = self.roll_back())
    }

    fn move_in(&self, segments: &[(PathBuf, &str)]) -> Result<()> {
        for (folder, name) in segments {
            let destination = self.table.join(name);
            fs::rename(folder, &destination).in_file(&destination)?;
        }
        Ok(())
    }
}
