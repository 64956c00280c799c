//! Raw values of any length: Pinot's `VarByteChunkForwardIndexWriter` and its versions 4 to 6.
//!
//! ```text
//! versions 1-3   | start of each row slot (BE i32), 0 if unused | bytes |
//! versions 4-5   | count (LE i32) | start of each value (LE i32) | bytes |
//! version 6      | count (LE i32) | size of each value (LE i32) | bytes |    starts, if uncompressed
//! huge chunk     | the bytes of one value |
//! ```

use bytes::Bytes;

use super::chunks::{ChunkTable, Layout, LoadedChunk};
use crate::codec::Codec;
use crate::error::{Result, ensure};
use crate::select::Rows;
use crate::values::ByteValues;
use crate::wire;

#[derive(Debug)]
pub(crate) struct VarByteIndex {
    pub(crate) chunks: ChunkTable,
}

/// The values of consecutive rows, end to end.
pub(crate) struct Stretch<'a> {
    pub(crate) bytes: &'a [u8],
    /// Ascending, within `bytes`, and one more than there are rows.
    pub(crate) offsets: &'a [u32],
    pub(crate) first_doc: u32,
}

impl<'a> Stretch<'a> {
    #[inline]
    pub(crate) fn value(&self, doc: u32) -> &'a [u8] {
        let index = (doc - self.first_doc) as usize;
        &self.bytes[self.offsets[index] as usize..self.offsets[index + 1] as usize]
    }
}

impl VarByteIndex {
    pub(crate) fn new(data: &Bytes, docs: u32) -> Result<Self> {
        Ok(Self { chunks: ChunkTable::new(data, docs, false)? })
    }

    /// Whether a list of numbers starts with its length, which version 5 drops.
    pub(crate) fn number_lists_have_counts(&self) -> bool {
        self.chunks.version < 5
    }

    /// The chunk that holds `doc`.
    pub(crate) fn stretch<'a>(&'a self, doc: u32, chunk: &'a mut LoadedChunk) -> Result<Stretch<'a>> {
        if !chunk.docs.contains(&doc) {
            let docs = self.chunks.load(doc, 4, chunk)?;
            let mut offsets = std::mem::take(&mut chunk.offsets);
            self.read_offsets(self.chunks.contents(chunk), docs.len(), chunk.is_huge, &mut offsets)?;
            (chunk.docs, chunk.offsets) = (docs, offsets);
        }
        Ok(Stretch { bytes: self.chunks.contents(chunk), offsets: &chunk.offsets, first_doc: chunk.docs.start })
    }

    fn read_offsets(&self, bytes: &[u8], rows: usize, is_huge: bool, offsets: &mut Vec<u32>) -> Result<()> {
        ensure!(i32::try_from(bytes.len()).is_ok(), "a chunk has {} bytes", bytes.len());
        offsets.clear();
        let header = match self.chunks.layout {
            Layout::FixedRows { rows: slots, .. } => {
                offsets.extend(
                    wire::slice(bytes, 0, 4 * rows)?.as_chunks().0.iter().map(|start| u32::from_be_bytes(*start)),
                );
                ensure!(
                    rows == slots || wire::be32(bytes, 4 * rows)? == 0,
                    "the last chunk holds more than {rows} rows"
                );
                4 * slots
            }
            Layout::TargetSize { .. } if is_huge => {
                ensure!(rows == 1, "a chunk of one value stands for {rows} rows");
                offsets.push(0);
                0
            }
            Layout::TargetSize { .. } => {
                let count = wire::le32(bytes, 0)?;
                ensure!(count == rows, "a chunk holds {count} values, not {rows}");
                offsets.extend(
                    wire::slice(bytes, 4, 4 * rows)?.as_chunks().0.iter().map(|start| u32::from_le_bytes(*start)),
                );
                if self.chunks.version == 6 && self.chunks.codec != Codec::PassThrough {
                    let end = offsets.iter_mut().fold(4 * (rows as u32 + 1), |start, size| {
                        start.saturating_add(std::mem::replace(size, start))
                    });
                    ensure!(end as usize == bytes.len(), "the values of a chunk do not add up to its size");
                }
                4 * (rows + 1)
            }
        };
        offsets.push(bytes.len() as u32);
        let ascending =
            offsets.iter().zip(&offsets[1..]).fold(true, |ascending, (start, end)| ascending & (start <= end));
        ensure!(offsets[0] as usize == header && ascending, "the value offsets of a chunk are out of order");
        Ok(())
    }

    /// Appends the values of leading `rows`, at least one, until `out` is full.
    pub(crate) fn read(&self, rows: &Rows<'_>, chunk: &mut LoadedChunk, out: &mut ByteValues) -> Result<()> {
        let mut rest = rows.clone();
        while !rest.is_empty() && !out.is_full() {
            let stretch = self.stretch(rest.span().start, chunk)?;
            let (inside, after) = rest.split_before(stretch.first_doc + stretch.offsets.len() as u32 - 1);
            match inside {
                Rows::Range(docs) => {
                    let first = (docs.start - stretch.first_doc) as usize;
                    out.push_stretch(stretch.bytes, &stretch.offsets[first..=first + docs.len()]);
                }
                Rows::List(docs) => {
                    for &doc in docs {
                        if out.is_full() {
                            break;
                        }
                        out.push(stretch.value(doc));
                    }
                }
            }
            rest = after;
        }
        Ok(())
    }
}

/// Version 2. `put` appends the value of one doc.
pub(crate) fn encode(
    docs: usize,
    compression: crate::Compression,
    put: impl Fn(usize, &mut Vec<u8>),
) -> Result<Vec<u8>> {
    /// A reader allocates room for a chunk in which every value is the longest.
    const MAX_CHUNK_BYTES: usize = 1 << 20;
    let mut value = Vec::new();
    let length = |doc| {
        value.clear();
        put(doc, &mut value);
        value.len()
    };
    let longest = (0..docs).map(length).max().unwrap_or(0);
    let rows = (MAX_CHUNK_BYTES / (longest + 4)).clamp(1, 2 * super::chunks::CHUNK_ROWS).min(docs);
    super::chunks::encode(docs, (rows, longest), compression, |docs, chunk| {
        chunk.resize(4 * rows, 0);
        for (slot, doc) in docs.enumerate() {
            let start = chunk.len();
            wire::set_be32(chunk, 4 * slot, start);
            put(doc, chunk);
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn be(numbers: &[u32]) -> Vec<u8> {
        numbers.iter().flat_map(|number| number.to_be_bytes()).collect()
    }

    fn le(numbers: &[u32]) -> Vec<u8> {
        numbers.iter().flat_map(|number| number.to_le_bytes()).collect()
    }

    fn values(index: Bytes, docs: u32) -> Vec<String> {
        let mut out = ByteValues::with_capacity(0);
        VarByteIndex::new(&index, docs)
            .unwrap()
            .read(&Rows::Range(0..docs), &mut LoadedChunk::default(), &mut out)
            .unwrap();
        out.iter().map(|value| String::from_utf8(value.to_vec()).unwrap()).collect()
    }

    // No release that can still be run writes versions 1 and 6, so these follow Pinot's source.
    #[test]
    fn version_1_has_a_short_header_and_snappy() {
        let chunk = snap::raw::Encoder::new().compress_vec(&[be(&[12, 14, 0]), b"abc".to_vec()].concat()).unwrap();
        assert_eq!(values([be(&[1, 1, 3, 2, 20]), chunk].concat().into(), 2), ["ab", "c"]);
    }

    #[test]
    fn version_6_has_sizes_only_when_compressed() {
        let index = |codec, chunk| [be(&[6, 1024, codec, 24]), le(&[0, 0]), chunk].concat().into();
        let sizes = lz4_flex::block::compress_prepend_size(&[le(&[2, 2, 1]), b"abc".to_vec()].concat());
        assert_eq!(values(index(4, sizes), 2), ["ab", "c"]);
        assert_eq!(values(index(0, [le(&[2, 12, 14]), b"abc".to_vec()].concat()), 2), ["ab", "c"]);
    }

    #[test]
    #[cfg(target_pointer_width = "64")]
    fn chunks_can_start_past_2_gb() {
        const FAR: usize = (1 << 31) + 100;
        let version_3 = [be(&[3, 1, 1, 3, 1, 0, 28]), (FAR as u64).to_be_bytes().to_vec()].concat();
        let version_4 = [be(&[4, 1024, 0, 24]), le(&[0, FAR as u32 - 24])].concat();
        for (header, chunk) in [(version_3, be(&[4])), (version_4, le(&[1, 8]))] {
            // The zeroed middle is never touched, so it takes no memory.
            let mut index = vec![0; FAR + chunk.len() + 3];
            index[..header.len()].copy_from_slice(&header);
            index[FAR..].copy_from_slice(&[chunk, b"far".to_vec()].concat());
            assert_eq!(values(index.into(), 1), ["far"]);
        }
    }
}
