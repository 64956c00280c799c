//! The two checksums in `creation.meta`: Pinot's `CrcUtils`. Each is one Adler-32 over files in the order of their paths.

use simd_adler32::Adler32;

use crate::error::Result;
use crate::metadata::{CREATION_FILE, IndexKind, METADATA_FILE};
use crate::reader::SegmentReader;

/// Whether a file was there when the checksum was taken.
fn is_covered(name: &str) -> bool {
    name != CREATION_FILE
        && ![".crc", ".bitmap.snapshot", ".snapshot_tmp", ".lucene.mapping"].iter().any(|suffix| name.ends_with(suffix))
}

/// The checksum of every file. It stops matching once a server adds an index or a column.
pub(crate) fn of_files(segment: &SegmentReader) -> Result<i64> {
    of_files_with_metadata(segment, &segment.storage().file(METADATA_FILE)?)
}

/// The same, were these the contents of `metadata.properties`.
pub(crate) fn of_files_with_metadata(segment: &SegmentReader, properties: &[u8]) -> Result<i64> {
    let mut checksum = Adler32::new();
    for name in segment.storage().folder.files.keys().filter(|name| is_covered(name)) {
        if name == METADATA_FILE {
            checksum.write(properties);
        } else {
            checksum.write(&segment.storage().file(name)?);
        }
    }
    Ok(checksum.finish().into())
}

/// The checksum of the dictionaries and forward indexes that the segment was built with.
pub(crate) fn of_data(segment: &SegmentReader) -> Result<i64> {
    let mut parts = Vec::new();
    for column in segment.metadata().columns.iter().filter(|column| !column.is_auto_generated) {
        for kind in [IndexKind::Dictionary, IndexKind::Forward] {
            parts.extend(column.index(kind).map(|location| (kind.file_name(column), location)));
        }
    }
    parts.sort_by(|(left, _), (right, _)| left.encode_utf16().cmp(right.encode_utf16()));
    let mut checksum = Adler32::new();
    for (_, location) in parts {
        checksum.write(&segment.storage().payload(location)?);
    }
    Ok(checksum.finish().into())
}
