//! The record of the files that a segment's rows came from. It lets a later write know those rows, however they are cut.

use std::fmt;
use std::ops::Range;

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

/// The rows of one file that a segment has. As text it is `<import>/<start>/<end>/<rows>/<total>/<first>/…`, all in hex.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct InputSpan {
    /// A digest of the names of all the import's segments.
    import: u32,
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
        let [import, start, end, rows, total, ref first @ ..] = numbers[..] else { return None };
        let file = Fingerprint { rows, total: total as u32, first: first.iter().map(|&row| row as u32).collect() };
        (!first.is_empty()).then_some(Self { import: import as u32, places: start..end, file })
    }

    /// Whether another import took the same part of this file, or of a version of it that has grown or been reordered.
    pub fn repeats(&self, other: &Self) -> bool {
        let overlap = self.places.start < other.places.end && other.places.start < self.places.end;
        overlap && self.import != other.import && self.file.is_version_of(&other.file)
    }

    /// Numbers to look it up by. It shares one with each span that it [`repeats`](Self::repeats).
    pub fn keys(&self) -> [u32; 2] {
        [self.file.total, self.file.first[0]]
    }
}

impl fmt::Display for InputSpan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { import, places, file } = self;
        write!(f, "{import:x}/{:x}/{:x}/{:x}/{:x}", places.start, places.end, file.rows, file.total)?;
        file.first.iter().try_for_each(|row| write!(f, "/{row:x}"))
    }
}

/// Records in each of `segments` which files it has rows of. `file_rows` has the number of rows of each file.
///
/// The segments must have those rows in order, from [`CheckedRows`](super::CheckedRows) that each came from one file.
pub fn record_inputs(segments: &mut [StagedSegment], file_rows: &[u64]) -> Result<()> {
    let import = segments.iter().fold(0, |earlier, segment| murmur(segment.name().as_bytes(), earlier));
    let mut spans: Vec<Vec<InputSpan>> = vec![Vec::new(); segments.len()];
    let mut parts =
        segments.iter().enumerate().flat_map(|(at, segment)| segment.parts.iter().map(move |own| (at, own)));
    for &rows in file_rows {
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
            spans[segment].push(InputSpan { import, places, file: file.clone() });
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
