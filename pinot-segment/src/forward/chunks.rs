//! The chunk tables of raw forward indexes, and the chunk that a reader is in.
//!
//! ```text
//! BaseChunkForwardIndexWriter (a fixed number of rows in each chunk; big-endian)
//! | version | chunks | rows per chunk | entry size | total docs | codec | table offset | offsets | chunks |
//!                                                   `---- from version 2 ------------'  i64 from version 3
//!
//! VarByteChunkForwardIndexWriterV4 (a target size for each chunk; the table is little-endian)
//! | version | target size | codec | data offset | (first doc, offset in the data) for each chunk | chunks |
//! ```

use std::ops::Range;

use bytes::Bytes;

use crate::codec::{Codec, Decompressor};
use crate::error::{Result, ensure, error};
use crate::{Compression, wire};

const HUGE_FLAG: usize = 1 << 31;

#[derive(Debug)]
pub(crate) struct ChunkTable {
    data: Bytes,
    table: Bytes,
    pub(super) version: usize,
    pub(crate) codec: Codec,
    pub(super) layout: Layout,
    docs: u32,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Layout {
    FixedRows { rows: usize, entry_size: usize },
    TargetSize { target: usize },
}

/// The chunk that a reader last loaded.
#[derive(Default)]
pub(crate) struct LoadedChunk {
    /// Empty until a chunk is loaded.
    pub(super) docs: Range<u32>,
    /// One value with no header.
    pub(super) is_huge: bool,
    /// Where each value starts, then where the last ends. Only var-byte chunks fill this.
    pub(super) offsets: Vec<u32>,
    stored: Range<usize>,
    decompressor: Decompressor,
}

impl ChunkTable {
    /// Version 4 names two unrelated layouts, so the caller says whether values have a fixed width.
    pub(super) fn new(data: &Bytes, docs: u32, fixed_width: bool) -> Result<Self> {
        let version = wire::be32(data, 0)?;
        if !(1..=6).contains(&version) {
            return Err(error!(Unsupported, "raw index version {version}"));
        }
        if version >= 4 && !fixed_width {
            let codec = Codec::from_id(wire::be32(data, 8)?, true)?;
            let start = wire::be32(data, 12)?;
            let table = wire::section(data, 16, start.saturating_sub(16))?;
            ensure!(start > 16 && table.len() % 8 == 0, "the chunk table cannot end at offset {start}");
            let layout = Layout::TargetSize { target: wire::be32(data, 4)? };
            return Ok(Self { data: data.slice(start..), table, version, codec, layout, docs });
        }
        let (chunks, rows, entry_size) = (wire::be32(data, 4)?, wire::be32(data, 8)?, wire::be32(data, 12)?);
        ensure!(
            rows > 0 && chunks == (docs as usize).div_ceil(rows),
            "{chunks} chunks of {rows} rows do not make {docs} rows"
        );
        let (codec, table_offset) = match version {
            1 => (Codec::Snappy, 16),
            _ => (Codec::from_id(wire::be32(data, 20)?, false)?, wire::be32(data, 24)?),
        };
        let table = wire::section(data, table_offset, chunks * if version >= 3 { 8 } else { 4 })?;
        Ok(Self { data: data.clone(), table, version, codec, layout: Layout::FixedRows { rows, entry_size }, docs })
    }

    fn chunk_count(&self) -> usize {
        self.table.len() / if self.version >= 3 { 8 } else { 4 }
    }

    fn offset(&self, chunk: usize) -> Result<usize> {
        match self.layout {
            _ if chunk == self.chunk_count() => Ok(self.data.len()),
            Layout::TargetSize { .. } => wire::le32(&self.table, 8 * chunk + 4),
            Layout::FixedRows { .. } if self.version >= 3 => wire::be64(&self.table, 8 * chunk),
            Layout::FixedRows { .. } => wire::be32(&self.table, 4 * chunk),
        }
    }

    /// All chunks' stored bytes, end to end.
    pub(super) fn body(&self) -> Result<Bytes> {
        let start = self.offset(0)?;
        wire::section(&self.data, start, self.data.len().saturating_sub(start))
    }

    /// Loads the chunk that holds `doc`. The caller sets `chunk.docs` to the result once it has checked the contents.
    pub(super) fn load(&self, doc: u32, bytes_per_row: usize, chunk: &mut LoadedChunk) -> Result<Range<u32>> {
        chunk.docs = 0..0;
        let (index, docs, bound) = match self.layout {
            Layout::FixedRows { rows, entry_size } => {
                let index = doc as usize / rows;
                (index, index * rows..(index + 1) * rows, rows.saturating_mul(entry_size + bytes_per_row))
            }
            Layout::TargetSize { target } => {
                let entry = |index: usize| wire::le32(&self.table, 8 * index).unwrap_or(self.docs as usize);
                let index =
                    wire::partition_point(self.chunk_count(), |index| entry(index) & !HUGE_FLAG <= doc as usize).max(1)
                        - 1;
                chunk.is_huge = entry(index) & HUGE_FLAG != 0;
                let bound = if chunk.is_huge { usize::MAX } else { target };
                (index, entry(index) & !HUGE_FLAG..entry(index + 1) & !HUGE_FLAG, bound)
            }
        };
        ensure!(docs.contains(&(doc as usize)), "no chunk holds row {doc}");
        chunk.stored = self.offset(index)?..self.offset(index + 1)?;
        let stored = wire::between(&self.data, chunk.stored.start, chunk.stored.end)?;
        if self.codec != Codec::PassThrough {
            chunk.decompressor.decompress(self.codec, stored, bound)?;
        }
        Ok(docs.start as u32..docs.end.min(self.docs as usize) as u32)
    }

    /// The decompressed contents of a chunk that [`load`](Self::load) accepted.
    pub(super) fn contents<'a>(&'a self, chunk: &'a LoadedChunk) -> &'a [u8] {
        match self.codec {
            Codec::PassThrough => &self.data[chunk.stored.clone()],
            _ => chunk.decompressor.output(),
        }
    }
}

/// The usual number of rows in a chunk.
pub(super) const CHUNK_ROWS: usize = 1000;

/// A table of version 2, and its chunks. `fill` appends the contents of the chunk of some docs.
pub(super) fn encode(
    docs: usize,
    (rows, entry_size): (usize, usize),
    compression: Compression,
    fill: impl Fn(Range<usize>, &mut Vec<u8>),
) -> Result<Vec<u8>> {
    const TABLE_OFFSET: usize = 28;
    let ((id, codec), chunks, mut out, mut chunk) =
        (Codec::for_writing(compression)?, docs.div_ceil(rows), Vec::new(), Vec::new());
    [2, chunks, rows, entry_size, docs, id, TABLE_OFFSET]
        .into_iter()
        .for_each(|number| wire::put_be32(&mut out, number));
    out.resize(TABLE_OFFSET + 4 * chunks, 0);
    for index in 0..chunks {
        let start = out.len();
        wire::set_be32(&mut out, TABLE_OFFSET + 4 * index, start);
        chunk.clear();
        fill(index * rows..docs.min((index + 1) * rows), &mut chunk);
        codec.compress(&chunk, &mut out)?;
    }
    wire::within_2_gib(out)
}
