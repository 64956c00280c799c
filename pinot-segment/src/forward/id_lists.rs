//! Multi-value columns of dictionary ids.
//!
//! ```text
//! FixedBitMVForwardIndexWriter            | first element of each chunk (i32) | a bit at each row's start | ids |
//! FixedBitMVEntryDictForwardIndexWriter   | header (24) | entry of each row | offset of each entry | ids |
//! ```

use std::ops::Range;

use bytes::Bytes;

use super::packed::{PackedInts, bits_for};
use crate::error::{Result, ensure, error};
use crate::select::Rows;
use crate::wire;

const ENTRY_DICTIONARY_MAGIC: [u8; 4] = [0xFF, 0xAB, 0xCD, 0xEF];

#[derive(Debug)]
pub(crate) struct IdLists {
    rows: RowIndex,
    ids: PackedInts,
    id_count: usize,
}

#[derive(Debug)]
enum RowIndex {
    Starts(RowStarts),
    /// Rows share lists through `entries`. Without them, each row has its own.
    Offsets {
        entries: Option<PackedInts>,
        offsets: PackedInts,
        lists: usize,
    },
}

#[derive(Debug)]
struct RowStarts {
    chunk_table: Bytes,
    bits: Bytes,
    docs_per_chunk: u32,
}

impl IdLists {
    pub(crate) fn new(data: &Bytes, docs: u32, id_count: usize, width: u32) -> Result<Self> {
        if data.starts_with(&ENTRY_DICTIONARY_MAGIC) {
            return Self::entry_dictionary(data, docs);
        }
        ensure!(docs > 0 && id_count >= docs as usize, "{id_count} elements cannot fill {docs} rows");
        let docs_per_chunk = docs_per_chunk(docs as usize, id_count) as u32;
        let chunk_table = wire::section(data, 0, 4 * docs.div_ceil(docs_per_chunk) as usize)?;
        let bits = wire::section(data, chunk_table.len(), id_count.div_ceil(8))?;
        let ids = PackedInts::new(data, chunk_table.len() + bits.len(), id_count, width)?;
        Ok(Self { rows: RowIndex::Starts(RowStarts { chunk_table, bits, docs_per_chunk }), ids, id_count })
    }

    fn entry_dictionary(data: &Bytes, docs: u32) -> Result<Self> {
        let version = u16::from_be_bytes(wire::array(data, 4)?);
        if version != 1 {
            return Err(error!(Unsupported, "version {version} of the multi-value entry dictionary"));
        }
        let (lists, id_count) = (wire::be32(data, 8)?, wire::be32(data, 12)?);
        let entries = Some(PackedInts::new(data, 24, docs as usize, wire::byte(data, 7)?.into())?);
        let offsets = PackedInts::new(data, wire::be32(data, 16)?, lists + 1, bits_for(id_count))?;
        let ids = PackedInts::new(data, wire::be32(data, 20)?, id_count, wire::byte(data, 6)?.into())?;
        Ok(Self { rows: RowIndex::Offsets { entries, offsets, lists }, ids, id_count })
    }

    /// Row `i` holds `ids[offsets[i]..offsets[i + 1]]`.
    pub(crate) fn from_offsets(offsets: &[u32], ids: &[u32]) -> Self {
        let rows =
            RowIndex::Offsets { entries: None, offsets: PackedInts::from_values(offsets), lists: offsets.len() - 1 };
        Self { rows, ids: PackedInts::from_values(ids), id_count: ids.len() }
    }

    /// Reads leading `rows` until they hold `max_ids` ids. Row `i` is then `ids[offsets[i]..offsets[i + 1]]`.
    pub(crate) fn read(
        &self,
        rows: &Rows<'_>,
        max_ids: usize,
        offsets: &mut Vec<u32>,
        ids: &mut Vec<u32>,
    ) -> Result<()> {
        offsets.clear();
        offsets.push(0);
        ids.clear();
        if let (RowIndex::Starts(starts), Rows::Range(range)) = (&self.rows, rows) {
            let first = starts.find(range.start, self.id_count)?;
            starts.push_ends(first, range.len(), self.id_count, offsets)?;
            offsets.truncate(1 + offsets.partition_point(|&offset| (offset as usize) < max_ids).max(1));
            self.push_ids(first..first + offsets[offsets.len() - 1] as usize, ids);
            return Ok(());
        }
        // The next row, and where it starts.
        let mut position = None;
        for doc in rows.iter() {
            let span = match &self.rows {
                RowIndex::Starts(starts) => {
                    let start = match position {
                        Some((next, start)) if doc - next < 256 => starts.skip(start, doc - next, self.id_count),
                        _ => starts.find(doc, self.id_count)?,
                    };
                    ensure!(start < self.id_count, "row {doc} starts past the last element");
                    let end = starts.skip(start, 1, self.id_count);
                    position = Some((doc + 1, end));
                    start..end
                }
                RowIndex::Offsets { entries, offsets, lists } => {
                    let entry = entries.as_ref().map_or(doc, |entries| entries.get(doc as usize)) as usize;
                    let span = offsets.get(entry) as usize..offsets.get(entry + 1) as usize;
                    ensure!(
                        entry < *lists && span.start <= span.end && span.end <= self.id_count,
                        "row {doc} has an invalid list"
                    );
                    span
                }
            };
            self.push_ids(span, ids);
            offsets.push(ids.len() as u32);
            if ids.len() >= max_ids {
                break;
            }
        }
        Ok(())
    }

    #[inline]
    fn push_ids(&self, span: Range<usize>, ids: &mut Vec<u32>) {
        if span.len() < 64 {
            ids.extend(span.map(|index| self.ids.get(index)));
        } else {
            let filled = ids.len();
            ids.resize(filled + span.len(), 0);
            self.ids.unpack(span.start, &mut ids[filled..]);
        }
    }
}

impl RowStarts {
    /// The bits after element `start`, 64 at a time and lowest first, each word with the element of its bit 0.
    #[inline(always)]
    fn words_after(&self, start: usize) -> impl Iterator<Item = (usize, u64)> {
        let first = (start + 1) / 64;
        self.bits.get(8 * first..).unwrap_or_default().chunks(8).zip(first..).map(move |(bytes, index)| {
            let word = bytes
                .first_chunk()
                .copied()
                .unwrap_or_else(|| std::array::from_fn(|at| bytes.get(at).map_or(0, |byte| *byte)));
            let word = u64::from_be_bytes(word).reverse_bits();
            (64 * index, if index == first { word & u64::MAX << ((start + 1) % 64) } else { word })
        })
    }

    /// The first element of the row that is `rows` after the one at `start`, or `end` if there is none.
    #[inline]
    fn skip(&self, start: usize, mut rows: u32, end: usize) -> usize {
        if rows == 0 {
            return start;
        }
        for (base, word) in self.words_after(start) {
            if word.count_ones() >= rows {
                let word = (1..rows).fold(word, |word, _| word & (word - 1));
                return end.min(base + word.trailing_zeros() as usize);
            }
            rows -= word.count_ones();
        }
        end
    }

    fn find(&self, doc: u32, end: usize) -> Result<usize> {
        let chunk_start = wire::be32(&self.chunk_table, 4 * (doc / self.docs_per_chunk) as usize)?;
        let start = self.skip(chunk_start, doc % self.docs_per_chunk, end);
        ensure!(start < end, "row {doc} starts past the last element");
        Ok(start)
    }

    /// Appends the ends of `rows` rows from element `first` on, relative to it.
    fn push_ends(&self, first: usize, rows: usize, end: usize, offsets: &mut Vec<u32>) -> Result<()> {
        let mut words = self.words_after(first).peekable();
        let mut batch = Vec::with_capacity(32);
        while let (true, Some(&(base, _))) = (offsets.len() <= rows, words.peek()) {
            batch.clear();
            batch.extend(words.by_ref().take(32).map(|(_, word)| word));
            crate::simd::push_set_bits(&batch, base as u32, offsets);
        }
        // The last row has no successor to mark its end.
        offsets.truncate(1 + offsets[1..].partition_point(|&start| (start as usize) < end));
        offsets.push(end as u32);
        ensure!(offsets.len() > rows, "the index marks too few rows");
        offsets.truncate(rows + 1);
        offsets[1..].iter_mut().for_each(|offset| *offset -= first as u32);
        Ok(())
    }
}

/// The average truncates in Pinot too, and every later section depends on it.
fn docs_per_chunk(docs: usize, id_count: usize) -> usize {
    2048_usize.div_ceil(id_count / docs)
}

/// Row `i` holds `ids[offsets[i]..offsets[i + 1]]`, which is never empty.
pub(crate) fn encode(offsets: &[u32], ids: &[u32], width: u32) -> Vec<u8> {
    let starts = &offsets[..offsets.len() - 1];
    let mut out: Vec<u8> =
        starts.iter().step_by(docs_per_chunk(starts.len(), ids.len())).flat_map(|start| start.to_be_bytes()).collect();
    let bits = out.len();
    out.resize(bits + ids.len().div_ceil(8), 0);
    starts.iter().for_each(|&start| out[bits + start as usize / 8] |= 0x80 >> (start % 8));
    out.extend(super::pack(ids, width));
    out
}
