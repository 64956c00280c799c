//! The folder or prefix that an export writes to. Every file is staged on a local disk, and appears whole.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use pinot_segment::temporary::TemporaryPath;
use serde::Serialize;

use super::manifest::{self, JournalEntry, MANIFEST_VERSION, Part};
use crate::PinotError;
use crate::discovery::Place;
use crate::staging::{self, StagedFile};

/// Holds the journal and the staged files while a run is unfinished. Readers of Hive folders skip such a name.
const WORK_FOLDER: &str = "_export";
const JOURNAL_SUFFIX: &str = ".journal";
const STAGED_PREFIX: &str = "datafusion-pinot-";
const STAGED_SUFFIX: &str = ".staged";

const STORE_CALLS: usize = 32;

#[derive(Debug)]
pub(super) struct Destination(pub(super) Place);

/// The sizes of the destination's files.
pub(super) enum Sizes<'a> {
    Local(&'a Path),
    #[cfg(feature = "object-store")]
    Listed(foldhash::HashMap<String, u64>),
}

fn if_found<T>(result: io::Result<T>, path: &Path) -> Result<Option<T>, PinotError> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some).map_err(PinotError::io(path)),
    }
}

impl Sizes<'_> {
    /// Every file. Folders that cannot be read, such as `lost+found`, hold none of an export's.
    pub(super) fn paths(&self) -> Vec<String> {
        fn below(folder: &Path, prefix: &str) -> Vec<String> {
            let paths = |entry: fs::DirEntry| {
                let path = format!("{prefix}{}", entry.file_name().to_string_lossy());
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    below(&entry.path(), &(path + "/"))
                } else {
                    vec![path]
                }
            };
            fs::read_dir(folder).into_iter().flatten().flatten().flat_map(paths).collect()
        }
        match self {
            Self::Local(root) => below(root, ""),
            #[cfg(feature = "object-store")]
            Self::Listed(sizes) => sizes.keys().cloned().collect(),
        }
    }

    pub(super) fn of(&self, relative: &str) -> Result<Option<u64>, PinotError> {
        match self {
            Self::Local(root) => {
                let path = root.join(relative);
                if_found(fs::metadata(&path).map(|file| file.len()), &path)
            }
            #[cfg(feature = "object-store")]
            Self::Listed(sizes) => Ok(sizes.get(relative).copied()),
        }
    }
}

fn journal_path(id: &str) -> String {
    format!("{WORK_FOLDER}/{id}{JOURNAL_SUFFIX}")
}

impl Destination {
    pub(super) fn describe(&self, relative: &str) -> String {
        format!("{}/{relative}", self.0.to_string().trim_end_matches('/'))
    }

    /// Makes the folder, and keeps other runs out of it for as long as the result lives.
    pub(super) fn lock(&self) -> Result<Option<File>, PinotError> {
        let Some(root) = self.0.as_local() else { return Ok(None) };
        fs::create_dir_all(root).map_err(PinotError::io(root))?;
        // Not every system can open or lock a folder.
        let folder = File::open(root).ok();
        match folder.as_ref().map(File::try_lock) {
            Some(Err(fs::TryLockError::WouldBlock)) => {
                Err(PinotError::Invalid(format!("{}: another export is writing here", root.display())))
            }
            _ => Ok(folder),
        }
    }

    pub(super) fn read(&self, relative: &str) -> Result<Option<Vec<u8>>, PinotError> {
        match &self.0 {
            Place::Local(root) => if_found(fs::read(root.join(relative)), &root.join(relative)),
            #[cfg(feature = "object-store")]
            Place::Remote(root) => root.join(relative)?.get(),
        }
    }

    pub(super) fn sizes(&self) -> Result<Sizes<'_>, PinotError> {
        match &self.0 {
            Place::Local(root) => Ok(Sizes::Local(root)),
            #[cfg(feature = "object-store")]
            Place::Remote(root) => root.sizes().map(Sizes::Listed),
        }
    }

    /// A new, empty file that is deleted unless it is published.
    pub(super) fn stage(&self) -> Result<StagedFile, PinotError> {
        let parent = self.staging_parent();
        StagedFile::new_in(staging::shared_folder_in(&parent)?, &parent)
    }

    fn staging_parent(&self) -> PathBuf {
        self.0.as_local().map_or_else(std::env::temp_dir, |root| root.join(WORK_FOLDER))
    }

    pub(super) fn publish(&self, staged: StagedFile, relative: &str) -> Result<(), PinotError> {
        match &self.0 {
            Place::Local(root) => staged.commit(&root.join(relative)),
            #[cfg(feature = "object-store")]
            Place::Remote(root) => {
                let mut staged = staged;
                root.join(relative)?.upload(staged.open()?)
            }
        }
    }

    pub(super) fn write_json(&self, relative: &str, value: &impl Serialize) -> Result<(), PinotError> {
        let mut staged = self.stage()?;
        let written = serde_json::to_writer_pretty(&mut staged, value);
        staged.check()?;
        written.map_err(io::Error::from).map_err(PinotError::io(self.describe(relative)))?;
        self.publish(staged, relative)
    }

    /// Deletes files, and the folders that this leaves empty.
    fn delete(&self, relatives: impl IntoIterator<Item = String>) -> Result<(), PinotError> {
        match &self.0 {
            Place::Local(root) => relatives.into_iter().try_for_each(|relative| {
                if_found(fs::remove_file(root.join(&relative)), &root.join(&relative))?;
                let folders = Path::new(&relative).ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty());
                let _ = folders.into_iter().try_for_each(|folder| fs::remove_dir(root.join(folder)));
                Ok(())
            }),
            #[cfg(feature = "object-store")]
            Place::Remote(root) => root.delete(&Vec::from_iter(relatives)),
        }
    }

    fn work_files(&self) -> Result<Vec<String>, PinotError> {
        match &self.0 {
            Place::Local(root) => {
                let folder: PathBuf = root.join(WORK_FOLDER);
                let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
                let names = fs::read_dir(&folder).and_then(|entries| entries.map(name).collect());
                Ok(if_found(names, &folder)?.unwrap_or_default())
            }
            #[cfg(feature = "object-store")]
            Place::Remote(root) => Ok(root.join(WORK_FOLDER)?.sizes()?.into_keys().collect()),
        }
    }

    /// The path for a file that lasts until [`clear_staged`](Self::clear_staged).
    pub(super) fn new_lease() -> String {
        format!("{WORK_FOLDER}/{STAGED_PREFIX}{}{STAGED_SUFFIX}", uuid::Uuid::new_v4().simple())
    }

    /// Ends a lease on a local disk when the result is dropped, or on a signal.
    pub(super) fn guard_lease(&self, lease: &str) -> Option<TemporaryPath> {
        self.0.as_local().map(|root| TemporaryPath::at(root.join(lease)))
    }

    /// Deletes what a killed run had staged, and the work folder if that empties it.
    pub(super) fn clear_staged(&self) -> Result<(), PinotError> {
        staging::remove_abandoned(&self.staging_parent());
        let is_staged = |name: &String| name.starts_with(STAGED_PREFIX) && name.ends_with(STAGED_SUFFIX);
        self.delete(self.work_files()?.into_iter().filter(is_staged).map(|name| format!("{WORK_FOLDER}/{name}")))?;
        let _ = self.0.as_local().map(|root| fs::remove_dir(root.join(WORK_FOLDER)));
        Ok(())
    }

    /// Records that the part's files are this export's own, whatever the manifest says.
    pub(super) fn journal(&self, part: &Part) -> Result<(), PinotError> {
        self.write_json(
            &journal_path(&part.id),
            &JournalEntry { manifest_version: MANIFEST_VERSION, part: part.clone() },
        )
    }

    pub(super) fn forget<'a>(&self, ids: impl IntoIterator<Item = &'a String>) -> Result<(), PinotError> {
        self.delete(ids.into_iter().map(|id| journal_path(id)))
    }

    pub(super) fn remove(&self, parts: &[Part]) -> Result<(), PinotError> {
        self.delete(parts.iter().flat_map(|part| &part.files).map(|file| file.path.clone()))?;
        self.forget(parts.iter().map(|part| &part.id))
    }

    /// Calls `call` on each item, several at a time in a store, where each waits for the network.
    pub(super) fn each<T: Sync, U: Send>(
        &self,
        items: &[T],
        call: impl Fn(&T) -> Result<U, PinotError> + Sync,
    ) -> Result<Vec<U>, PinotError> {
        crate::threads::try_map(items, if self.0.as_local().is_some() { 1 } else { STORE_CALLS }, call)
    }

    pub(super) fn journaled_ids(&self) -> Result<Vec<String>, PinotError> {
        let names = self.work_files()?;
        let ids = names.iter().filter_map(|name| name.strip_suffix(JOURNAL_SUFFIX));
        Ok(ids.filter(|id| manifest::is_part_id(id)).map(str::to_owned).collect())
    }

    /// The parts that are still in the journal, among those with these ids.
    pub(super) fn journaled(&self, ids: &[String]) -> Result<Vec<Part>, PinotError> {
        let read = |id: &String| {
            let path = journal_path(id);
            let Some(bytes) = self.read(&path)? else { return Ok(None) };
            let JournalEntry { part, .. } = manifest::parse(&bytes, &self.describe(&path))?;
            part.check(&self.describe(&path)).map(|()| Some(part))
        };
        Ok(self.each(ids, read)?.into_iter().flatten().collect())
    }
}
