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
use std::io::{self, ErrorKind, Write};
use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// Readers of Hive folders, and of Pinot's, pass over a name that starts with a dot.
const PREFIX: &str = ".datafusion-pinot-";
const SUFFIX: &str = ".tmp";

/// It is empty until its owner has locked it.
const LOCK_FILE: &str = "lock";

/// It lists files that go with an abandoned folder, by their paths within its parent. A NUL ends each.
const UNDO_FILE: &str = "undo";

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
/// The names `lock` and `undo` in it are taken.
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

    /// Runs `add`, which makes the new `files` below this folder's parent, and removes them again if it fails. If the
    /// process is killed meanwhile, whoever removes this folder removes them too.
    pub fn undone_if_killed(&self, files: &[PathBuf], add: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let within = files.iter().filter_map(|file| file.strip_prefix(self.path.parent()?).ok()?.to_str());
        let mut list = File::create(self.path.join(UNDO_FILE))?;
        list.write_all(within.flat_map(|path| [path, "\0"]).collect::<String>().as_bytes())?;
        list.sync_all()?;
        drop(list);
        let result = add().and_then(|()| fs::remove_file(self.path.join(UNDO_FILE)));
        if result.is_err() {
            files.iter().for_each(|file| _ = fs::remove_file(file));
        }
        // A list that came back after a power cut would take the files away.
        let _ = File::open(&self.path).and_then(|folder| folder.sync_all());
        result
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

/// Where others can write too, as in `/tmp`, their list must not reach this user's files.
#[cfg(unix)]
fn has_same_owner(left: &fs::Metadata, right: &fs::Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    left.uid() == right.uid()
}

#[cfg(not(unix))]
fn has_same_owner(_: &fs::Metadata, _: &fs::Metadata) -> bool {
    true
}

/// Removes the files that a temporary folder lists.
fn undo(folder: &Path) -> io::Result<()> {
    let list = folder.join(UNDO_FILE);
    let Some(of_list) = list.symlink_metadata().ok().filter(fs::Metadata::is_file) else { return Ok(()) };
    // The last path is cut short if the kill came as it was written.
    for path in fs::read_to_string(&list)?.split_inclusive('\0').filter_map(|path| path.strip_suffix('\0')) {
        let is_within = Path::new(path).components().all(|part| matches!(part, Component::Normal(_)));
        let file = folder.with_file_name(path);
        if is_within && file.symlink_metadata().is_ok_and(|of_file| has_same_owner(&of_file, &of_list)) {
            fs::remove_file(file)?;
        }
    }
    Ok(())
}

/// Removes the temporary folders in `parent` whose processes have ended.
pub fn remove_abandoned(parent: &Path) {
    let Ok(entries) = fs::read_dir(parent) else { return };
    for entry in entries.flatten() {
        let is_ours = entry.file_name().to_str().is_some_and(|name| name.starts_with(PREFIX) && name.ends_with(SUFFIX));
        let is_folder = is_ours && entry.file_type().is_ok_and(|kind| kind.is_dir());
        if is_folder && is_abandoned(&entry.path()) && undo(&entry.path()).is_ok() {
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

    #[test]
    fn files_stay_only_if_all_were_added() {
        let parent = tempfile::tempdir().unwrap();
        let [first, second, older] = ["k=1/a", "b", "older"].map(|name| parent.path().join(name));
        fs::create_dir(parent.path().join("k=1")).unwrap();
        fs::write(&older, "").unwrap();
        let (folder, files) = (TemporaryFolder::new_in(parent.path()).unwrap(), [first.clone(), second.clone()]);
        let killed = parent.path().join(".datafusion-pinot-a.tmp");
        let add_half = || {
            fs::write(&first, "")?;
            // This is what a kill would leave now.
            fs::create_dir(&killed)?;
            for name in [LOCK_FILE, UNDO_FILE] {
                fs::copy(folder.path().join(name), killed.join(name))?;
            }
            remove_abandoned(parent.path());
            assert_eq!([&first, &killed, &older].map(|path| path.exists()), [false, false, true]);
            fs::write(&first, "")?;
            Err(ErrorKind::StorageFull.into())
        };
        assert_eq!(folder.undone_if_killed(&files, add_half).unwrap_err().kind(), ErrorKind::StorageFull);
        assert!(!first.exists());

        folder.undone_if_killed(&files, || files.iter().try_for_each(|file| fs::write(file, ""))).unwrap();
        undo(folder.path()).unwrap();
        assert!(first.exists() && second.exists());
    }
}
