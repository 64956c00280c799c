//! A folder or file, and what a listing says of it.

use std::fmt;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::PinotError;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Place {
    Local(PathBuf),
}

#[derive(Debug, Clone)]
pub(crate) struct Entry {
    pub(crate) name: String,
    pub(crate) place: Place,
    /// For a file, text that changes whenever its contents do.
    pub(crate) version: Option<String>,
}

impl Entry {
    pub(crate) fn is_folder(&self) -> bool {
        self.version.is_none()
    }

    /// What tells this file, as it is now, from every other.
    pub(crate) fn identity(&self) -> String {
        format!("{} {}", self.place, self.version.as_deref().unwrap_or_default())
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
        }
    }
}

fn local_entry(path: PathBuf) -> std::io::Result<Entry> {
    let file = fs::metadata(&path)?;
    #[cfg(unix)]
    let inode = std::os::unix::fs::MetadataExt::ino(&file);
    #[cfg(not(unix))]
    let inode = 0;
    if !file.is_dir() && !file.is_file() {
        return Err(std::io::Error::other("neither a file nor a folder"));
    }
    let version = file.is_file().then(|| format!("{} {inode} {:?}", file.len(), file.modified().ok()));
    Ok(Entry { name: path.file_name().unwrap_or_default().to_string_lossy().into_owned(), place: Place::Local(path), version })
}

impl Place {
    /// What a user's location names.
    pub(crate) fn locate(location: &Path) -> Result<Entry, PinotError> {
        // Links stay unresolved: their names carry meaning, and they may be pointed elsewhere later.
        let path = std::path::absolute(location).map_err(PinotError::io(location))?;
        let path = if path.ends_with("..") { fs::canonicalize(&path).map_err(PinotError::io(location))? } else { path.components().collect() };
        local_entry(path).map_err(PinotError::io(location))
    }

    pub(crate) fn as_local(&self) -> Option<&Path> {
        let Self::Local(path) = self;
        Some(path)
    }

    pub(crate) fn parent(&self) -> Option<Entry> {
        local_entry(self.as_local()?.parent()?.to_owned()).ok()
    }

    /// The folder's entries, sorted by name.
    pub(crate) fn list(&self) -> Result<Vec<Entry>, PinotError> {
        let Self::Local(folder) = self;
        let mut entries = Vec::new();
        for entry in fs::read_dir(folder).map_err(PinotError::io(folder))? {
            let entry = entry.map_err(PinotError::io(folder))?;
            let (path, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
            match entry.file_type() {
                Ok(kind) if kind.is_dir() => entries.push(Entry { name, place: Self::Local(path), version: None }),
                Ok(kind) if !kind.is_file() && !kind.is_symlink() => {}
                kind => match local_entry(path) {
                    Ok(entry) => entries.push(entry),
                    // A file can vanish while it is listed. A link that leads nowhere may be a missing segment.
                    Err(error) if error.kind() == std::io::ErrorKind::NotFound && !kind.is_ok_and(|kind| kind.is_symlink()) => {}
                    Err(error) => return Err(PinotError::io(entry.path())(error)),
                },
            }
        }
        entries.sort_unstable_by(|left, right| left.name.cmp(&right.name));
        Ok(entries)
    }

    /// When the folder's list of entries last changed, if that can be told without listing it.
    pub(crate) fn modified(&self) -> Option<SystemTime> {
        fs::metadata(self.as_local()?).and_then(|folder| folder.modified()).ok()
    }

    /// The contents of the file that `entry` described.
    pub(crate) fn read(entry: &Entry) -> std::io::Result<Box<dyn Read + Send>> {
        let Self::Local(path) = &entry.place;
        let file = fs::File::open(path)?;
        if local_entry(path.clone())?.version != entry.version {
            return Err(std::io::Error::other("the archive changed after the table was listed"));
        }
        Ok(Box::new(file))
    }
}
