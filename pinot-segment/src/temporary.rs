//! Folders for work in progress, and their removal.
//!
//! | The process | Who removes its folders |
//! |---|---|
//! | Succeeds, fails or cancels the work | Each one's owner, by dropping it |
//! | Gets a signal | The program's handler, with [`remove_before_exit`]. This crate installs none |
//! | Is killed | The next process to make a folder in that place, or to call [`remove_abandoned`] |

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// Readers of Hive folders, and of Pinot's, pass over a name that starts with a dot.
const PREFIX: &str = ".datafusion-pinot-";
const SUFFIX: &str = ".tmp";

/// It is empty until its owner has locked it.
const LOCK_FILE: &str = "lock";

/// A folder that has not been locked by this age never will be.
const LOCKED_WITHIN: Duration = Duration::from_secs(3600);

/// Another thread can add a file to a folder while it is being removed.
const REMOVAL_TRIES: usize = 5;

/// The paths of this process's temporary folders and files.
fn registry() -> MutexGuard<'static, BTreeSet<PathBuf>> {
    static REGISTRY: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work` whole or not at all, as far as a signal goes. It must neither make nor drop a temporary folder or path.
pub fn uninterrupted<T>(work: impl FnOnce() -> T) -> T {
    let _holds_off_removal = registry();
    work()
}

/// A hidden folder that only its user can open. It goes, with all that it holds, when it is dropped.
///
/// The name `lock` in it is taken.
#[derive(Debug)]
pub struct TemporaryFolder {
    path: PathBuf,
    lock: Option<File>,
}

impl TemporaryFolder {
    /// Makes one in `parent`, and removes those that killed processes have left there.
    pub fn new_in(parent: impl AsRef<Path>) -> io::Result<Self> {
        remove_abandoned(parent.as_ref());
        Self::create(parent.as_ref())
    }

    /// The same with no look at what else is there, for a caller that makes many.
    pub fn create(parent: &Path) -> io::Result<Self> {
        let random = RandomState::new().hash_one(std::process::id());
        let path = std::path::absolute(parent)?.join(format!("{PREFIX}{random:016x}{SUFFIX}"));
        let mut builder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        {
            let mut registry = registry();
            builder.create(&path)?;
            registry.insert(path.clone());
        }
        let mut folder = Self { path, lock: None };
        let lock = File::create(folder.path.join(LOCK_FILE))?;
        // Where a file system has no locks, no other process can take this one either.
        let _ = lock.lock();
        lock.set_len(1)?;
        folder.lock = Some(lock);
        Ok(folder)
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for TemporaryFolder {
    fn drop(&mut self) {
        // NFS keeps a deleted file in its folder for as long as it is open.
        self.lock = None;
        remove(&self.path);
        registry().remove(&self.path);
    }
}

/// The path of a file or a folder that must be where others can find it. It goes when this is dropped, or on a signal.
#[derive(Debug)]
pub struct TemporaryPath(PathBuf);

impl TemporaryPath {
    /// The file need not exist yet.
    pub fn at(path: PathBuf) -> Self {
        registry().insert(path.clone());
        Self(path)
    }
}

impl Drop for TemporaryPath {
    fn drop(&mut self) {
        remove(&self.0);
        registry().remove(&self.0);
    }
}

/// Removes a file or a folder. What cannot be removed now is left to a later run.
fn remove(path: &Path) {
    if fs::remove_file(path).is_ok() {
        return;
    }
    for _ in 0..REMOVAL_TRIES {
        if !fs::remove_dir_all(path).is_err_and(|error| error.kind() == ErrorKind::DirectoryNotEmpty) {
            return;
        }
    }
}

fn is_abandoned(folder: &Path) -> bool {
    let lock = File::options().write(true).open(folder.join(LOCK_FILE));
    match lock {
        Ok(lock) if lock.metadata().is_ok_and(|file| file.len() > 0) => lock.try_lock().is_ok(),
        Err(error) if error.kind() != ErrorKind::NotFound => false,
        _ => {
            let modified = fs::metadata(folder).and_then(|folder| folder.modified());
            modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > LOCKED_WITHIN))
        }
    }
}

/// Removes the temporary folders in `parent` whose processes have ended.
pub fn remove_abandoned(parent: &Path) {
    let Ok(entries) = fs::read_dir(parent) else { return };
    for entry in entries.flatten() {
        let is_ours = entry.file_name().to_str().is_some_and(|name| name.starts_with(PREFIX) && name.ends_with(SUFFIX));
        if is_ours && entry.file_type().is_ok_and(|kind| kind.is_dir()) && is_abandoned(&entry.path()) {
            remove(&entry.path());
        }
    }
}

/// Removes this process's temporary folders and paths, once any [`uninterrupted`] work has ended.
///
/// The caller must then end the process: a thread that goes on to stage or commit a file waits for ever.
pub fn remove_before_exit() {
    let registry = registry();
    for path in registry.iter() {
        remove(path);
    }
    std::mem::forget(registry);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_folder_clears_away_the_dead_and_spares_the_living() {
        let parent = tempfile::tempdir().unwrap();
        let live = TemporaryFolder::new_in(parent.path()).unwrap();
        let [dead, starting, foreign] =
            [".datafusion-pinot-a.tmp", ".datafusion-pinot-b.tmp", "mine"].map(|name| parent.path().join(name));
        for (folder, lock) in [(&dead, "\0"), (&starting, ""), (&foreign, "\0")] {
            fs::create_dir(folder).unwrap();
            fs::write(folder.join(LOCK_FILE), lock).unwrap();
        }
        drop(TemporaryFolder::new_in(parent.path()).unwrap());
        assert_eq!([live.path(), &dead, &starting, &foreign].map(Path::exists), [true, false, true, true]);
        assert_eq!(fs::read_dir(&parent).unwrap().count(), 3);
    }
}
