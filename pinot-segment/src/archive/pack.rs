use std::io::Write;
use std::path::Path;

use flate2::write::GzEncoder;

use crate::error::{Context, Result};
use crate::metadata::SegmentMetadata;

/// Writes the segment in `folder` as a `.tar.gz`, the one kind of archive that every controller takes.
pub fn pack(folder: impl AsRef<Path>, archive: impl Write) -> Result<()> {
    let (metadata, folder) = (SegmentMetadata::read(&folder)?, folder.as_ref());
    let folder = if folder.ends_with("v3") { folder.parent().unwrap_or(folder) } else { folder };
    let mut tar = tar::Builder::new(GzEncoder::new(archive, flate2::Compression::fast()));
    tar.sparse(false);
    // Pinot takes the first entry for the segment's folder.
    tar.append_dir_all(&metadata.name, folder).and_then(|()| tar.into_inner()?.finish()?.flush()).in_file(folder)
}
