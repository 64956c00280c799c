//! The record of the files that a segment's rows came from. It lets a later write know those rows, however they are cut.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use murmur3::murmur3_32_of_slice as murmur;

use super::StagedSegment;
use crate::error::Result;
use crate::metadata::put_property;

/// The key of the record in a segment's metadata, and in the custom map of Pinot's record in ZooKeeper.
pub const INPUTS_KEY: &str = "datafusion-pinot.inputs";

/// The custom map lists no more files than this, since every broker reads it.
const MAX_IN_CUSTOM_MAP: usize = 100;

/// So many equal first rows show that a file is another version of an earlier one.
const FIRST_ROWS: usize = 8;

/// So many bytes at each end of a file, with its length, tell it from other files.
const END_BYTES: u64 = 1 << 16;

/// A file that has been read into segments.
#[derive(Debug, Clone, Copy)]
pub struct InputFile {
    rows: u64,
    /// Another schema changes the digests of the rows, but not this one. It is 0 for a pipe.
    bytes_digest: u64,
}

impl InputFile {
    /// The file at `path`, which had so many `rows`.
    pub fn new(path: &Path, rows: u64) -> io::Result<Self> {
        let found = path.metadata()?;
        if !found.is_file() {
            return Ok(Self { rows, bytes_digest: 0 });
        }
        let (mut file, mut sample) = (File::open(path)?, found.len().to_le_bytes().to_vec());
        for start in [0, found.len().saturating_sub(END_BYTES)] {
            file.seek(SeekFrom::Start(start))?;
            file.by_ref().take(END_BYTES).read_to_end(&mut sample)?;
        }
        Ok(Self { rows, bytes_digest: murmur3::murmur3_x64_128_of_slice(&sample, 0) as u64 })
    }
}

/// Digests of a run of rows.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Fingerprint {
    rows: u64,
    /// The order of the rows does not change it.
    pub(super) total: u32,
    first: Vec<u32>,
}

impl Fingerprint {
    /// `digests` has one for each row.
    pub(super) fn of(digests: &[u32]) -> Self {
        Self {
            rows: digests.len() as u64,
            total: digests.iter().fold(0, |total, digest| total.wrapping_add(*digest)),
            first: digests.iter().take(FIRST_ROWS).copied().collect(),
        }
    }

    fn append(&mut self, later: &Self) {
        self.rows += later.rows;
        self.total = self.total.wrapping_add(later.total);
        self.first.extend(later.first.iter().take(FIRST_ROWS - self.first.len()));
    }

    /// Whether it has the same rows in any order, or starts as `other` does.
    fn is_version_of(&self, other: &Self) -> bool {
        (self.rows, self.total) == (other.rows, other.total)
            || self.first.iter().zip(&other.first).all(|(own, other)| own == other)
    }
}

/// The rows of one file that a segment has. As text it is `<import>/<bytes>/<start>/<end>/<rows>/<total>/<first>/…`, all in hex.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct InputSpan {
    /// A digest of the names of all the import's segments.
    import: u32,
    bytes_digest: u64,
    /// The places of the rows in the file.
    places: Range<u64>,
    file: Fingerprint,
}

impl InputSpan {
    /// Reads the value of [`INPUTS_KEY`], and passes over what it does not understand.
    pub fn parse_all(text: &str) -> Vec<Self> {
        text.split(' ').filter_map(Self::parse).collect()
    }

    fn parse(text: &str) -> Option<Self> {
        let numbers: Vec<u64> =
            text.split('/').map(|part| u64::from_str_radix(part, 16).ok()).collect::<Option<_>>()?;
        let [import, bytes_digest, start, end, rows, total, ref first @ ..] = numbers[..] else { return None };
        let file = Fingerprint { rows, total: total as u32, first: first.iter().map(|&row| row as u32).collect() };
        (!first.is_empty()).then_some(Self { import: import as u32, bytes_digest, places: start..end, file })
    }

    /// Whether another import took the same part of this file, or of a version of it that has grown or been reordered.
    pub fn repeats(&self, other: &Self) -> bool {
        let overlap = self.places.start < other.places.end && other.places.start < self.places.end;
        let has_same_bytes = self.bytes_digest != 0 && self.bytes_digest == other.bytes_digest;
        // Places say nothing where the same rows may stand in another order.
        let has_same_rows = (self.file.rows, self.file.total) == (other.file.rows, other.file.total);
        let may_be_reordered =
            has_same_rows && (self.file.first != other.file.first || self.bytes_digest != other.bytes_digest);
        (overlap || may_be_reordered)
            && self.import != other.import
            && (has_same_bytes || self.file.is_version_of(&other.file))
    }

    /// Whether its rows came from `file`.
    pub fn is_of(&self, file: &InputFile) -> bool {
        (self.file.rows, self.bytes_digest) == (file.rows, file.bytes_digest)
    }

    /// The places of its rows in the file.
    pub fn places(&self) -> Range<u64> {
        self.places.clone()
    }

    /// The number of rows in the whole file.
    pub fn file_rows(&self) -> u64 {
        self.file.rows
    }

    /// Digests that the file is known by: of its rows in any order, of its bytes, and of its first rows if it has enough.
    pub fn file_digests(&self) -> impl Iterator<Item = u32> + use<> {
        let bytes = (self.bytes_digest != 0).then_some(self.bytes_digest as u32);
        let first_rows = self.file.first.iter().fold(0, |earlier, row| murmur(&row.to_le_bytes(), earlier));
        [Some(self.file.total), bytes, (self.file.first.len() == FIRST_ROWS).then_some(first_rows)]
            .into_iter()
            .flatten()
    }

    /// Numbers to look it up by. It shares one with each span that it [`repeats`](Self::repeats).
    pub fn keys(&self) -> impl Iterator<Item = u32> + use<> {
        self.file_digests().chain([self.file.first[0]])
    }
}

impl fmt::Display for InputSpan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { import, bytes_digest, places, file } = self;
        write!(f, "{import:x}/{bytes_digest:x}/{:x}/{:x}/{:x}/{:x}", places.start, places.end, file.rows, file.total)?;
        file.first.iter().try_for_each(|row| write!(f, "/{row:x}"))
    }
}

/// Records in each of `segments` which of `files` it has rows of.
///
/// The segments must have those rows in order, from [`CheckedRows`](super::CheckedRows) that each came from one file.
pub fn record_inputs(segments: &mut [StagedSegment], files: &[InputFile]) -> Result<()> {
    let import = segments.iter().fold(0, |earlier, segment| murmur(segment.name().as_bytes(), earlier));
    let mut spans: Vec<Vec<InputSpan>> = vec![Vec::new(); segments.len()];
    let mut parts =
        segments.iter().enumerate().flat_map(|(at, segment)| segment.parts.iter().map(move |own| (at, own)));
    for &InputFile { rows, bytes_digest } in files {
        let (mut file, mut shares) = (Fingerprint::default(), Vec::<(usize, Range<u64>)>::new());
        while file.rows < rows
            && let Some((segment, part)) = parts.next()
        {
            let start = file.rows;
            file.append(part);
            match shares.last_mut() {
                Some((last, places)) if *last == segment => places.end = file.rows,
                _ => shares.push((segment, start..file.rows)),
            }
        }
        for (segment, places) in shares {
            spans[segment].push(InputSpan { import, bytes_digest, places, file: file.clone() });
        }
    }
    for (segment, spans) in segments.iter_mut().zip(spans) {
        // Of a value with commas, Pinot would copy only the first item.
        let texts: Vec<String> = spans.iter().map(InputSpan::to_string).collect();
        let mut lines = String::new();
        put_property(&mut lines, INPUTS_KEY, &[texts.join(" ")]);
        let some = &texts[..texts.len().min(MAX_IN_CUSTOM_MAP)];
        put_property(&mut lines, &format!("custom.{INPUTS_KEY}"), &[some.join(" ")]);
        segment.add_to_metadata(&lines)?;
        segment.inputs = spans;
    }
    Ok(())
}
