//! A folder or file, and what a listing says of it.

use std::fmt;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::PinotError;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Place {
    Local(PathBuf),
    #[cfg(feature = "object-store")]
    Remote(crate::remote::RemotePlace),
}

#[derive(Debug, Clone)]
pub(crate) struct Entry {
    pub(crate) name: String,
    pub(crate) place: Place,
    /// `None` for a folder.
    pub(crate) version: Option<Version>,
}

/// Changes whenever a file's contents do.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Version {
    pub(crate) size: u64,
    pub(crate) tag: Option<String>,
    /// When a store took it, in seconds.
    pub(crate) stored_at: Option<i64>,
}

impl Entry {
    pub(crate) fn is_folder(&self) -> bool {
        self.version.is_none()
    }

    /// A store's listings and downloads can each leave out what the other reports, so only what both know is compared.
    fn is_same_version(&self, other: &Self) -> bool {
        let (Some(own), Some(other)) = (&self.version, &other.version) else { return false };
        own.size == other.size && own.tag.as_ref().zip(other.tag.as_ref()).is_none_or(|(own, other)| own == other)
    }

    pub(super) fn is_empty_folder(&self) -> bool {
        let is_empty = |folder: &Path| {
            !pinot_segment::SegmentMetadata::is_segment(folder)
                && fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none())
        };
        self.is_folder() && self.place.as_local().is_some_and(is_empty)
    }

    /// The segments that this could be a copy of, going by its name. A deep store may hold the name form-encoded.
    pub(super) fn segment_names(&self) -> Vec<String> {
        let stem = [".tar.gz", ".tar.lz4", ".tar.zst", ".tar.compressed"]
            .iter()
            .find_map(|suffix| self.name.strip_suffix(suffix));
        let mut names: Vec<String> =
            [Some(self.name.as_str()), stem].into_iter().flatten().map(str::to_owned).collect();
        if !self.is_folder() {
            names.extend(names.clone().iter().map(|name| {
                percent_encoding::percent_decode_str(&name.replace('+', " ")).decode_utf8_lossy().into_owned()
            }));
        }
        names.sort();
        names.dedup();
        names
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
            #[cfg(feature = "object-store")]
            Self::Remote(place) => place.fmt(f),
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
    let version = file.is_file().then(|| Version {
        size: file.len(),
        tag: Some(format!("{inode} {:?}", file.modified().ok())),
        stored_at: None,
    });
    Ok(Entry {
        name: path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        place: Place::Local(path),
        version,
    })
}

impl Place {
    /// What a user's location names.
    pub(crate) fn locate(location: &Path) -> Result<Entry, PinotError> {
        // Links stay unresolved: their names carry meaning, and they may be pointed elsewhere later.
        let path = std::path::absolute(location).map_err(PinotError::io(location))?;
        let path = if path.ends_with("..") {
            fs::canonicalize(&path).map_err(PinotError::io(location))?
        } else {
            path.components().collect()
        };
        local_entry(path).map_err(PinotError::io(location))
    }

    pub(crate) fn as_local(&self) -> Option<&Path> {
        match self {
            Self::Local(path) => Some(path),
            #[cfg(feature = "object-store")]
            Self::Remote(_) => None,
        }
    }

    /// Tells a bucket from one of the same name elsewhere. It can hold credentials.
    pub(super) fn endpoint(&self) -> &str {
        match self {
            Self::Local(_) => "",
            #[cfg(feature = "object-store")]
            Self::Remote(place) => place.endpoint(),
        }
    }

    pub(crate) fn parent(&self) -> Option<Entry> {
        match self {
            Self::Local(path) => local_entry(path.parent()?.to_owned()).ok(),
            #[cfg(feature = "object-store")]
            Self::Remote(place) => place.parent(),
        }
    }

    /// The folder's entries, sorted by name.
    pub(crate) fn list(&self) -> Result<Vec<Entry>, PinotError> {
        let mut entries = match self {
            Self::Local(folder) => Self::list_local(folder)?,
            #[cfg(feature = "object-store")]
            Self::Remote(place) => place.list()?,
        };
        entries.sort_unstable_by(|left, right| left.name.cmp(&right.name));
        Ok(entries)
    }

    fn list_local(folder: &Path) -> Result<Vec<Entry>, PinotError> {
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
                    Err(error)
                        if error.kind() == std::io::ErrorKind::NotFound
                            && !kind.is_ok_and(|kind| kind.is_symlink()) => {}
                    Err(error) => return Err(PinotError::io(entry.path())(error)),
                },
            }
        }
        Ok(entries)
    }

    /// When the folder's list of entries last changed, if that can be told without listing it.
    pub(crate) fn modified(&self) -> Option<SystemTime> {
        fs::metadata(self.as_local()?).and_then(|folder| folder.modified()).ok()
    }

    /// Whether the folder's entries have changed within the coarsest step of file times.
    pub(super) fn has_just_changed(&self) -> bool {
        let distance = |time: SystemTime| time.elapsed().unwrap_or_else(|ahead| ahead.duration());
        self.modified().is_some_and(|time| distance(time) <= Duration::from_secs(1))
    }

    /// The contents of the file that `entry` described.
    pub(crate) fn read(entry: &Entry) -> Result<Box<dyn Read + Send>, PinotError> {
        let (contents, now): (Box<dyn Read + Send>, _) = match &entry.place {
            Self::Local(path) => (
                Box::new(fs::File::open(path).map_err(PinotError::io(path))?),
                local_entry(path.clone()).map_err(PinotError::io(path))?,
            ),
            #[cfg(feature = "object-store")]
            Self::Remote(place) => place.read()?,
        };
        if !now.is_same_version(entry) {
            return Err(PinotError::Invalid(format!(
                "{}: the archive changed after the table was listed",
                entry.place
            )));
        }
        Ok(contents)
    }
}
