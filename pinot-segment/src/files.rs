//! A segment's files: listing them, noticing when they change, and bringing their bytes into memory.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use bytes::Bytes;

use crate::error::{Context, ErrorKind, Result, ensure, error};
use crate::metadata::{INDEX_MAP, IndexLocation, MARKER, METADATA_FILE, PACKED_FILE};
use crate::wire;

/// The largest `metadata.properties` or `index_map`: room for about 300,000 columns.
const MAX_TEXT_FILE_BYTES: u64 = 256 << 20;

/// Smaller files are read, which is quicker than mapping them and spares the process's supply of maps.
const MIN_MAPPED_BYTES: u64 = 64 << 10;

/// How a segment's bytes reach memory.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Access {
    /// Map the files. A file that shrinks while it is mapped ends the process with a bus error.
    #[default]
    Map,
    /// Read each index into memory when it is first used. This is the safe choice on network file systems.
    Read,
}

/// Tells one generation of a file from the next. A reload keeps a segment's name and checksum.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Identity {
    pub(crate) size: u64,
    modified: Option<SystemTime>,
    inode: u64,
}

impl From<fs::Metadata> for Identity {
    fn from(file: fs::Metadata) -> Self {
        #[cfg(unix)]
        let inode = std::os::unix::fs::MetadataExt::ino(&file);
        #[cfg(not(unix))]
        let inode = 0;
        Self { size: file.len(), modified: file.modified().ok(), inode }
    }
}

/// The regular files in and below a segment's folder, as they were at one moment.
#[derive(Debug, Clone)]
pub(crate) struct Folder {
    pub(crate) path: PathBuf,
    /// The path that errors give: `path`, or else the archive that was unpacked there.
    pub(crate) shown: PathBuf,
    /// By their paths from the folder, with `/` between the parts.
    pub(crate) files: BTreeMap<String, Identity>,
}

/// Runs `read` on the segment's folder, again if a server changed the files meanwhile.
pub(crate) fn read_settled<T>(segment: &Path, archive: Option<&Path>, read: impl Fn(Folder) -> Result<T>) -> Result<T> {
    let mut pauses = [10, 100, 400].map(Duration::from_millis).into_iter();
    loop {
        let folder = Folder::list(segment, archive)?;
        let result = read(folder.clone());
        match (folder.check_unchanged(), pauses.next()) {
            (Ok(()), _) => return result,
            (Err(_), Some(pause)) => std::thread::sleep(pause),
            (Err(changed), None) => return Err(changed),
        }
    }
}

impl Folder {
    fn list(segment: &Path, archive: Option<&Path>) -> Result<Self> {
        let packed = segment.join("v3");
        let path = if packed.is_dir() { packed } else { segment.to_owned() };
        let mut files = BTreeMap::new();
        // Text and vector indexes are folders, which count towards the checksum.
        let mut pending = vec![String::new()];
        while let Some(prefix) = pending.pop() {
            for entry in fs::read_dir(path.join(&prefix)).in_file(&path)? {
                let entry = entry.in_file(&path)?;
                let name = prefix.clone() + &entry.file_name().to_string_lossy();
                match entry.metadata() {
                    Ok(file) if file.is_dir() && !name.contains(".v3.tmp") && !prefix.contains('/') => {
                        pending.push(name + "/")
                    }
                    found => {
                        let file = found
                            .and_then(|file| if file.is_symlink() { fs::metadata(entry.path()) } else { Ok(file) });
                        // Pipes and devices could block a read for ever.
                        files.extend(file.ok().filter(fs::Metadata::is_file).map(|file| (name, file.into())));
                    }
                }
            }
        }
        Ok(Self { shown: archive.unwrap_or(&path).to_owned(), path, files })
    }

    pub(crate) fn is_unpacked_archive(&self) -> bool {
        self.shown != self.path
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.files.contains_key(name)
    }

    pub(crate) fn is_packed(&self) -> bool {
        self.has(PACKED_FILE) || self.has(INDEX_MAP) || self.path.ends_with("v3")
    }

    pub(crate) fn check_unchanged(&self) -> Result<()> {
        // Pinot writes an index's place in `index_map` before its bytes, and keeps a marker until it is done.
        if let Some(marker) = self.files.keys().find(|name| name.ends_with(".inprogress") || *name == "columns.psf.tmp")
        {
            return Err(error!(Changed, "a server is rewriting the segment ({marker} exists)")).in_file(&self.shown);
        }
        for name in [METADATA_FILE, INDEX_MAP, PACKED_FILE].into_iter().filter(|name| self.has(name)) {
            self.check_identity(name, fs::metadata(self.path.join(name)))?;
        }
        Ok(())
    }

    fn check_identity(&self, name: &str, found: std::io::Result<fs::Metadata>) -> Result<()> {
        if found.ok().map(Identity::from).as_ref() == self.files.get(name) {
            return Ok(());
        }
        Err(error!(Changed, "the file changed or vanished after the segment's metadata was read"))
            .in_file(&self.shown.join(name))
    }

    /// Opens the very file that was listed, and gives its size.
    fn open(&self, name: &str) -> Result<(File, u64)> {
        let path = self.path.join(name);
        let identity = self
            .files
            .get(name)
            .ok_or_else(|| error!(Corrupt, "the file is missing"))
            .in_file(&self.shown.join(name))?;
        let file = File::open(&path).or_else(|error| {
            self.check_identity(name, fs::metadata(&path))?;
            Err(error).in_file(&path)
        })?;
        self.check_identity(name, file.metadata())?;
        Ok((file, identity.size))
    }

    pub(crate) fn read_text_file(&self, name: &str) -> Result<Bytes> {
        let (file, size) = self.open(name)?;
        if size > MAX_TEXT_FILE_BYTES {
            let cause = error!(Limit, "the file has {size} bytes, and the limit is {MAX_TEXT_FILE_BYTES}");
            return Err(cause).in_file(&self.shown.join(name));
        }
        read(&file, size).in_file(&self.shown.join(name))
    }

    fn load(&self, name: &str, access: Access) -> Result<Bytes> {
        let (file, size) = self.open(name)?;
        let bytes = if access == Access::Map && size >= MIN_MAPPED_BYTES { map(&file) } else { read(&file, size) };
        bytes.in_file(&self.shown.join(name))
    }

    fn read_span(&self, name: &str, offset: usize, length: usize) -> Result<Bytes> {
        let (mut file, size) = self.open(name)?;
        let (offset, length) = (offset as u64, length as u64);
        ensure!(
            offset.saturating_add(length) <= size,
            "expected {length} bytes at offset {offset}, but the data ends at {size}"
        );
        file.seek(SeekFrom::Start(offset))?;
        read(&file, length)
    }
}

fn read(file: &File, length: u64) -> Result<Bytes> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(length as usize).map_err(std::io::Error::from)?;
    if file.take(length).read_to_end(&mut bytes)? as u64 != length {
        return Err(crate::Error::new(ErrorKind::Changed, "the file shrank while it was read"));
    }
    Ok(bytes.into())
}

#[allow(unsafe_code)]
fn map(file: &File) -> Result<Bytes> {
    // SAFETY: the map is read-only, and Pinot never shrinks a segment's file or alters a finished index in it: it
    // appends, or renames a new file into place. `Access::Read` exists for files that others may write.
    Ok(Bytes::from_owner(unsafe { memmap2::Mmap::map(file)? }))
}

/// The bytes of one segment's files, loaded on first use. It keeps no file open.
#[derive(Debug)]
pub(crate) struct Storage {
    pub(crate) folder: Folder,
    access: Access,
    loaded: BTreeMap<String, OnceLock<Bytes>>,
}

impl Storage {
    pub(crate) fn new(folder: Folder, access: Access) -> Self {
        let loaded = folder.files.keys().map(|name| (name.clone(), OnceLock::new())).collect();
        Self { folder, access, loaded }
    }

    /// Loads the files that make up the segment. A server rewrites its upsert snapshots at any time.
    pub(crate) fn load_all(&self) -> Result<()> {
        let is_needed = |name: &&String| {
            self.folder.is_unpacked_archive()
                || !(name.contains(".bitmap.snapshot")
                    || name.contains('/')
                    || [METADATA_FILE, INDEX_MAP].contains(&name.as_str()))
        };
        self.loaded.keys().filter(is_needed).try_for_each(|name| self.file(name).map(drop))
    }

    pub(crate) fn file(&self, name: &str) -> Result<Bytes> {
        let slot = self.loaded.get(name);
        if let Some(bytes) = slot.and_then(OnceLock::get) {
            return Ok(bytes.clone());
        }
        let bytes = self.folder.load(name, self.access)?;
        Ok(slot.map_or(&bytes, |slot| slot.get_or_init(|| bytes.clone())).clone())
    }

    /// The file that holds an index, for error messages.
    pub(crate) fn path_of(&self, location: Option<&IndexLocation>) -> PathBuf {
        match location {
            Some(IndexLocation::Packed { .. }) => self.folder.shown.join(PACKED_FILE),
            Some(IndexLocation::File(name)) => self.folder.shown.join(name),
            None => self.folder.shown.clone(),
        }
    }

    pub(crate) fn payload(&self, location: &IndexLocation) -> Result<Bytes> {
        let (offset, size) = match *location {
            IndexLocation::File(ref name) => return self.file(name),
            IndexLocation::Packed { size: 0, .. } => {
                return Err(error!(Unsupported, "the index is stored outside the segment"));
            }
            IndexLocation::Packed { offset, size } => (offset, size),
        };
        let is_loaded = self.loaded.get(PACKED_FILE).is_some_and(|slot| slot.get().is_some());
        let entry = if self.access == Access::Map || is_loaded {
            wire::section(&self.file(PACKED_FILE)?, offset, size)?
        } else {
            self.folder.read_span(PACKED_FILE, offset, size)?
        };
        ensure!(entry.starts_with(&MARKER), "no index marker at offset {offset}");
        Ok(entry.slice(MARKER.len()..))
    }
}
