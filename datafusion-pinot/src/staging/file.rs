//! A file that is being written, and its commit on a local disk.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use pinot_segment::temporary::{TemporaryFolder, uninterrupted};

use crate::PinotError;

const BUFFER_BYTES: usize = 1 << 20;

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// A file that no reader sees until it is committed. It goes if it is dropped before that.
///
/// It keeps no descriptor, since an export can have more such files than a process has of those.
#[derive(Debug)]
pub struct StagedFile {
    path: PathBuf,
    /// What errors call it, since a user has never seen `path`.
    name: PathBuf,
    buffer: Vec<u8>,
    bytes: u64,
    failure: Option<PinotError>,
    _folder: Arc<TemporaryFolder>,
}

/// Where the links at `path` lead, whether or not a file is there. A rename would replace the link itself.
fn followed(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let Ok(link) = fs::read_link(&path) else { return Ok(path) };
        path.pop();
        path.push(link);
    }
    Err(io::Error::other("too many levels of symbolic links"))
}

/// The same for a path that may end in `/`, which hides a link.
fn followed_folder(path: &Path) -> io::Result<PathBuf> {
    followed(&path.components().collect::<PathBuf>())
}

/// A temporary folder on the disk of `target`, a file or a folder that need not exist.
pub(crate) fn folder_near(target: &Path) -> Result<Arc<TemporaryFolder>, PinotError> {
    let create = || {
        let target = followed_folder(target)?;
        let parent = target.ancestors().find(|folder| folder.is_dir()).ok_or(ErrorKind::NotFound)?;
        TemporaryFolder::new_in(parent)
    };
    create().map(Arc::new).map_err(PinotError::io(target))
}

/// The temporary folder in `parent` that all callers share while any of them holds it, so that they need one descriptor.
#[cfg(feature = "export")]
pub(crate) fn shared_folder_in(parent: &Path) -> Result<Arc<TemporaryFolder>, PinotError> {
    use std::sync::{Mutex, PoisonError, Weak};
    static SHARED: Mutex<Vec<(PathBuf, Weak<TemporaryFolder>)>> = Mutex::new(Vec::new());
    let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
    shared.retain(|(_, folder)| folder.strong_count() > 0);
    let mut in_parent = shared.iter().filter(|(known, _)| known == parent);
    if let Some(folder) = in_parent.find_map(|(_, folder)| folder.upgrade()) {
        return Ok(folder);
    }
    let folder = fs::create_dir_all(parent).and_then(|()| TemporaryFolder::create(parent));
    let folder = Arc::new(folder.map_err(PinotError::io(parent))?);
    shared.push((parent.to_owned(), Arc::downgrade(&folder)));
    Ok(folder)
}

/// Not every system can sync a folder.
fn sync_folder(folder: &Path) {
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
}

/// Renames `from`, and makes the folders that `to` needs.
fn move_to(from: &Path, to: &Path) -> io::Result<()> {
    let folder = to.parent().ok_or(ErrorKind::InvalidInput)?;
    fs::create_dir_all(folder)?;
    fs::rename(from, to)?;
    sync_folder(folder);
    Ok(())
}

impl StagedFile {
    /// An empty file that can be committed to `target`.
    pub fn beside(target: &Path) -> Result<Self, PinotError> {
        Self::new_in(folder_near(target)?, target)
    }

    /// An empty file in `folder`, which errors call `name`.
    pub(crate) fn new_in(folder: Arc<TemporaryFolder>, name: &Path) -> Result<Self, PinotError> {
        static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);
        // With no extension, it matches no reader's pattern.
        let path = folder.path().join(NEXT_NUMBER.fetch_add(1, Ordering::Relaxed).to_string());
        File::create_new(&path).map_err(PinotError::io(name))?;
        Ok(Self { path, name: name.to_owned(), buffer: Vec::new(), bytes: 0, failure: None, _folder: folder })
    }

    /// How many bytes it has been given.
    #[cfg(feature = "export")]
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Gives the first failure to write, which the writers of formats flatten into text or leave out.
    pub(crate) fn check(&self) -> Result<(), PinotError> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Opens all that was written.
    pub(crate) fn open(&mut self) -> Result<File, PinotError> {
        let flushed = self.flush();
        self.check()?;
        let opened = flushed.and_then(|()| File::options().read(true).write(true).open(&self.path));
        opened.map_err(PinotError::io(&self.name))
    }

    fn sync(&mut self) -> Result<(), PinotError> {
        self.open()?.sync_all().map_err(PinotError::io(&self.name))
    }

    /// Puts the file at `target`, which must be on its disk. A file that was there passes its permissions on.
    pub fn commit(mut self, target: &Path) -> Result<(), PinotError> {
        self.sync()?;
        let replace = || {
            let target = followed(target)?;
            if let Ok(old) = fs::metadata(&target) {
                // Some file systems have no permissions to set.
                let _ = fs::set_permissions(&self.path, old.permissions());
            }
            move_to(&self.path, &target)
        };
        replace().map_err(PinotError::io(target))
    }
}

/// Adds `files`, which were staged in `staging`, to the folder `target` under new relative paths.
///
/// A new folder appears at one moment. One that exists gets the files one by one, and loses them again if one fails or
/// the process is killed.
pub(crate) fn commit_folder(
    staging: &TemporaryFolder,
    mut files: Vec<(String, StagedFile)>,
    target: &Path,
) -> Result<(), PinotError> {
    for (_, file) in &mut files {
        file.sync()?;
    }
    let add_all =
        |folder: &Path| files.iter().try_for_each(|(relative, file)| move_to(&file.path, &folder.join(relative)));
    let commit = || {
        let target = followed_folder(target)?;
        if target.is_dir() {
            // The next write looks only in the target, which may be newer than `staging`.
            let record = TemporaryFolder::create(&target)?;
            let paths: Vec<_> = files.iter().map(|(relative, _)| target.join(relative)).collect();
            return uninterrupted(|| record.undone_if_killed(&paths, || add_all(&target)));
        }
        let whole = staging.path().join("whole");
        uninterrupted(|| {
            fs::create_dir(&whole)?;
            add_all(&whole)?;
            move_to(&whole, &target)
        })
    };
    commit().map_err(PinotError::io(target))
}

impl Write for StagedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.buffer.extend_from_slice(bytes);
        self.bytes += bytes.len() as u64;
        if self.buffer.len() >= BUFFER_BYTES {
            self.flush()?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        let buffer = std::mem::take(&mut self.buffer);
        let written = File::options().append(true).open(&self.path).and_then(|mut file| file.write_all(&buffer));
        written.map_err(|error| {
            let copy = io::Error::new(error.kind(), error.to_string());
            self.failure.get_or_insert(PinotError::io(&self.name)(error));
            copy
        })
    }
}

impl Drop for StagedFile {
    /// Others may keep its folder for long.
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn a_commit_writes_through_a_link_and_keeps_the_permissions() {
        let folder = tempfile::tempdir().unwrap();
        let [file, link] = ["file", "link"].map(|name| folder.path().join(name));
        fs::write(&file, "old").unwrap();
        fs::set_permissions(&file, fs::Permissions::from_mode(0o660)).unwrap();
        symlink("file", &link).unwrap();
        let mut staged = StagedFile::beside(&link).unwrap();
        staged.write_all(b"new").unwrap();
        staged.flush().unwrap();
        assert_eq!(fs::read(&file).unwrap(), b"old");
        staged.commit(&link).unwrap();
        assert_eq!(fs::read(&file).unwrap(), b"new");
        assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o660);
        assert!(link.is_symlink() && fs::read_dir(&folder).unwrap().count() == 2);
    }

    #[test]
    fn a_file_that_has_lost_bytes_is_never_committed() {
        let folder = tempfile::tempdir().unwrap();
        let target = folder.path().join("target.csv");
        let mut staged = StagedFile::beside(&target).unwrap();
        fs::remove_file(&staged.path).unwrap();
        staged.write_all(&vec![0; BUFFER_BYTES]).unwrap_err();
        fs::write(&staged.path, "").unwrap();
        assert!(staged.commit(&target).unwrap_err().to_string().contains("target.csv: No such file"));
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    }
}
