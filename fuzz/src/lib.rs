//! An input is a bundle of a segment's files, each introduced by `\n--file <name>\n`. `tools/fuzz_seeds.py` makes
//! bundles from segments that Pinot wrote.

use std::path::Path;

use pinot_segment::SegmentReader;

const SEPARATOR: &[u8] = b"\n--file ";

/// A few bytes can rightly describe billions of equal rows, and checking those only wastes time.
const MAX_ROWS: u32 = 70_000;

/// Writes the bundle's files whose names end in one of `suffixes`, and reads all of the segment that they make.
pub fn check_bundle(bundle: &[u8], suffixes: &[&str]) {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let starts: Vec<usize> = memchr::memmem::find_iter(bundle, SEPARATOR).chain([bundle.len()]).collect();
    for &[start, end] in starts.array_windows() {
        let mut parts = bundle[start + SEPARATOR.len()..end].splitn(2, |byte| *byte == b'\n');
        let (Some(Ok(name)), Some(contents)) = (parts.next().map(std::str::from_utf8), parts.next()) else { continue };
        let is_plain =
            name.len() < 100 && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._$".contains(&byte));
        if is_plain && (name == "metadata.properties" || suffixes.iter().any(|suffix| name.ends_with(suffix))) {
            std::fs::write(folder.path().join(name), contents).expect("room for a file");
        }
    }
    check(SegmentReader::open(folder.path()), folder.path());
}

/// Whatever the bytes, the result is rows, or errors that name a file within `place`.
pub fn check(segment: pinot_segment::Result<SegmentReader>, place: &Path) {
    let faults = match segment {
        Ok(segment) if segment.metadata().total_docs > MAX_ROWS => return,
        Ok(segment) => segment.verify().faults,
        Err(fault) => vec![fault],
    };
    assert!(faults.iter().all(|fault| fault.file().is_some_and(|file| file.starts_with(place))), "{faults:?}");
}
