//! ```text
//! <cache>/unpacked/<key>/segment/…   the files; the entry appears by rename, so it is whole or absent
//! <cache>/unpacked/<key>/size        their size; its modification time is the entry's last use
//! <cache>/outlines/<key>/…           the metadata files, and an empty file for each other one
//! <cache>/partial/                   a temporary folder for each piece of work in progress
//! ```

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use super::unpack::unpack;
use crate::error::{Context, Error, Result};
use crate::files::Access;
use crate::metadata::{CREATION_FILE, INDEX_MAP, METADATA_FILE, SegmentMetadata};
use crate::reader::SegmentReader;
use crate::temporary::{self, TemporaryFolder};

const SIZE_FILE: &str = "size";

/// Unpacked archives on disk, within a size limit. Any number of threads and processes can share one folder.
///
/// An open segment has all its files mapped or read, so removing its entry does not disturb it.
#[derive(Debug)]
pub struct ArchiveCache {
    folder: PathBuf,
    max_bytes: u64,
    /// What this process may add before it looks at the whole cache again.
    headroom: AtomicU64,
}

impl ArchiveCache {
    /// A cache in `folder`, which is created on first use. The least recently used segments make way for new ones.
    pub fn new(folder: impl Into<PathBuf>, max_bytes: u64) -> Self {
        Self { folder: folder.into(), max_bytes, headroom: AtomicU64::new(0) }
    }

    /// Where it is.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Its size limit.
    pub fn max_bytes(&self) -> u64 {
        self.max_bytes
    }

    fn entry(&self, area: &str, identity: &str) -> PathBuf {
        self.folder.join(area).join(format!("{:032x}", murmur3::murmur3_x64_128_of_slice(identity.as_bytes(), 0)))
    }

    /// The metadata of an archive that was unpacked before, even if its data has made way since.
    ///
    /// `identity` must change whenever the archive's contents do. The result cannot be used to read rows.
    pub fn metadata(&self, identity: &str) -> Option<SegmentMetadata> {
        SegmentMetadata::read(self.entry("outlines", identity)).ok()
    }

    /// Opens the segment known as `identity`, calling `fetch` for its archive unless it is here already.
    pub fn open<R: Read, E: From<Error>>(
        &self,
        identity: &str,
        name: &Path,
        access: Access,
        fetch: impl FnOnce() -> Result<R, E>,
    ) -> Result<SegmentReader, E> {
        let entry = self.entry("unpacked", identity);
        if let Ok(reader) = open_unpacked(&entry, name, access) {
            // A read-only cache still serves what it has.
            let _ = File::options()
                .write(true)
                .open(entry.join(SIZE_FILE))
                .and_then(|file| file.set_modified(SystemTime::now()));
            return Ok(reader);
        }
        let scratch = self.scratch().in_file(&self.folder)?;
        let fresh = scratch.path().join("entry");
        let size = unpack(fetch()?, &fresh.join("segment")).in_file(name)?;
        let reader = open_unpacked(&fresh, name, access)?;
        self.publish(&scratch, identity, size, reader.metadata()).in_file(&self.folder)?;
        Ok(reader)
    }

    /// Drops the unpacked copy of an archive, so that it is next opened from its source.
    pub fn forget(&self, identity: &str) {
        if let Ok(scratch) = self.scratch() {
            let _ = fs::rename(self.entry("unpacked", identity), scratch.path().join("forgotten"));
        }
    }

    fn scratch(&self) -> std::io::Result<TemporaryFolder> {
        let mut folders = fs::DirBuilder::new();
        // Segments may hold data that other users must not see.
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut folders, 0o700);
        for area in ["unpacked", "outlines", "partial"] {
            folders.recursive(true).create(self.folder.join(area))?;
        }
        TemporaryFolder::create(&self.folder.join("partial"))
    }

    fn publish(
        &self,
        scratch: &TemporaryFolder,
        identity: &str,
        size: u64,
        metadata: &SegmentMetadata,
    ) -> std::io::Result<()> {
        let [fresh, outline] = ["entry", "outline"].map(|name| scratch.path().join(name));
        fs::create_dir(&outline)?;
        for name in metadata.folder.files.keys() {
            let is_metadata = [METADATA_FILE, INDEX_MAP, CREATION_FILE].contains(&name.as_str());
            let contents = if is_metadata { fs::read(metadata.folder.path.join(name))? } else { Vec::new() };
            fs::write(outline.join(name), contents)?;
        }
        fs::write(fresh.join(SIZE_FILE), size.to_string())?;
        // A rename fails if another process got there first, and its copy is as good.
        let _ = fs::rename(outline, self.entry("outlines", identity));
        if size <= self.max_bytes {
            self.make_room(size, scratch)?;
            let entry = self.entry("unpacked", identity);
            let _ = fs::rename(&entry, scratch.path().join("unreadable"));
            let _ = fs::rename(fresh, entry);
        }
        Ok(())
    }

    /// Listing the cache takes time in proportion to its entries, so it happens once for each sixteenth of the limit.
    fn make_room(&self, size: u64, scratch: &TemporaryFolder) -> std::io::Result<()> {
        if self
            .headroom
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |headroom| headroom.checked_sub(size))
            .is_ok()
        {
            return Ok(());
        }
        self.remove_abandoned();
        let mut entries: Vec<(Option<SystemTime>, u64, PathBuf)> = Vec::new();
        for entry in fs::read_dir(self.folder.join("unpacked"))? {
            let (entry, file) = entry.map(|entry| (entry.path(), entry.path().join(SIZE_FILE)))?;
            let size = fs::read_to_string(&file).ok().and_then(|size| size.parse().ok()).unwrap_or(0);
            entries.push((fs::metadata(file).and_then(|file| file.modified()).ok(), size, entry));
        }
        entries.sort();
        let (mut used, step) = (size + entries.iter().map(|(_, size, _)| size).sum::<u64>(), self.max_bytes / 16);
        for (number, (_, size, entry)) in entries.into_iter().enumerate() {
            if used + step <= self.max_bytes {
                break;
            }
            // Moving the entry aside first keeps other processes from seeing half of it.
            let _ = fs::rename(entry, scratch.path().join(format!("evicted-{number}")));
            used -= size;
        }
        self.headroom.store(step.min(self.max_bytes.saturating_sub(used)), Ordering::Relaxed);
        Ok(())
    }

    /// Removes what killed processes had half unpacked.
    pub fn remove_abandoned(&self) {
        temporary::remove_abandoned(&self.folder.join("partial"));
    }
}

/// Errors name the archive, since the user has never seen the cache's paths.
fn open_unpacked(entry: &Path, name: &Path, access: Access) -> Result<SegmentReader> {
    let metadata = SegmentMetadata::read_as(&entry.join("segment"), Some(name))?;
    let reader = SegmentReader::new(Arc::new(metadata), access);
    reader.load()?;
    Ok(reader)
}
