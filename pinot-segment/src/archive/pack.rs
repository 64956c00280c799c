use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use flate2::write::GzEncoder;

use crate::checksum;
use crate::error::{Context, Result};
use crate::metadata::{CREATION_FILE, METADATA_FILE, NAME_KEY, REPLACES_KEY, put_property};
use crate::reader::SegmentReader;

/// Writes the segment in `folder` as a `.tar.gz`, the one kind of archive that every controller takes.
pub fn pack(folder: impl AsRef<Path>, archive: impl Write) -> Result<()> {
    let segment = SegmentReader::open(&folder)?;
    write_archive(folder.as_ref(), &segment.metadata().name, &BTreeMap::new(), archive)
}

/// What [`pack_as`] changes in a segment's metadata.
#[derive(Debug, Clone, Default)]
pub struct Relabel {
    /// The segment's name.
    pub name: String,
    /// See [`SegmentMetadata::replaces`](crate::SegmentMetadata::replaces).
    pub replaces: BTreeMap<String, usize>,
    /// Entries for the custom map of Pinot's record in ZooKeeper. It would cut a value at a comma.
    pub custom: BTreeMap<String, String>,
}

/// As [`pack`], but the archive's segment has other metadata. The folder is only read.
pub fn pack_as(folder: impl AsRef<Path>, label: &Relabel, archive: impl Write) -> Result<()> {
    let segment = SegmentReader::open(&folder)?;
    let metadata = segment.metadata();
    let mut changed = BTreeMap::new();
    if label.name != metadata.name || label.replaces != metadata.replaces || !label.custom.is_empty() {
        let properties = relabel(&metadata.folder.read_text_file(METADATA_FILE)?, label);
        // A checksum that was wrong stays wrong, so that damage still shows.
        if let Some(creation) = metadata.creation
            && checksum::of_files(&segment)? == creation.crc
        {
            let crc = checksum::of_files_with_metadata(&segment, &properties)?;
            let old = metadata.folder.read_text_file(CREATION_FILE)?;
            let rest = old.get(size_of::<i64>()..).unwrap_or_default();
            changed.insert(CREATION_FILE, [&crc.to_be_bytes(), rest].concat());
        }
        changed.insert(METADATA_FILE, properties);
    }
    write_archive(folder.as_ref(), &label.name, &changed, archive)
}

/// Works on bytes, since the other lines may be in either of two encodings.
fn relabel(properties: &[u8], label: &Relabel) -> Vec<u8> {
    let mut values: BTreeMap<String, Vec<String>> =
        label.custom.iter().map(|(key, value)| (format!("custom.{key}"), vec![value.clone()])).collect();
    let replaces = label.replaces.iter().map(|(name, shares)| format!("{shares}/{name}")).collect();
    values.extend([(NAME_KEY.to_owned(), vec![label.name.clone()]), (REPLACES_KEY.to_owned(), replaces)]);

    let mut kept = Vec::with_capacity(properties.len());
    for line in properties.split_inclusive(|&byte| byte == b'\n') {
        let key = line.trim_ascii_start().split(|byte| b"=: \t".contains(byte)).next().unwrap_or_default();
        if !values.keys().any(|changed| changed.as_bytes() == key) {
            kept.extend(line);
        }
    }
    let mut added = String::from(if kept.ends_with(b"\n") { "" } else { "\n" });
    for (key, items) in values.iter().filter(|(_, items)| !items.is_empty()) {
        put_property(&mut added, key, items);
    }
    kept.extend(added.bytes());
    kept
}

/// `changed` has the contents that take the place of some of the segment's files.
fn write_archive(folder: &Path, name: &str, changed: &BTreeMap<&str, Vec<u8>>, archive: impl Write) -> Result<()> {
    let folder = if folder.ends_with("v3") { folder.parent().unwrap_or(folder) } else { folder };
    let has_v3 = folder.join("v3").join(METADATA_FILE).is_file();
    let files = if has_v3 { folder.join("v3") } else { folder.to_owned() };
    let changed = changed.iter().map(|(file, contents)| (files.join(file), contents.as_slice())).collect();
    let mut tar = tar::Builder::new(GzEncoder::new(archive, flate2::Compression::fast()));
    tar.sparse(false);
    // Pinot takes the first entry for the segment's folder.
    append(&mut tar, folder, Path::new(name), &changed)
        .and_then(|()| tar.into_inner()?.finish()?.flush())
        .in_file(folder)
}

fn append(
    tar: &mut tar::Builder<impl Write>,
    path: &Path,
    name: &Path,
    changed: &BTreeMap<PathBuf, &[u8]>,
) -> io::Result<()> {
    if let Some(&contents) = changed.get(path) {
        let mut header = tar::Header::new_gnu();
        header.set_metadata(&path.metadata()?);
        header.set_size(contents.len() as u64);
        return tar.append_data(&mut header, name, contents);
    }
    if !path.is_dir() {
        return tar.append_path_with_name(path, name);
    }
    // The empty part ends the name in a slash, as `tar` does for a folder.
    tar.append_dir(name.join(""), path)?;
    for entry in path.read_dir()? {
        let entry = entry?;
        append(tar, &entry.path(), &name.join(entry.file_name()), changed)?;
    }
    Ok(())
}
