//! Raw numbers: Pinot's `FixedByteChunkForwardIndexWriter`. A chunk is a bare big-endian array.

use bytes::Bytes;

use super::chunks::{ChunkTable, Layout, LoadedChunk};
use crate::codec::Codec;
use crate::error::{Result, ensure};
use crate::select::Rows;
use crate::wire;

#[derive(Debug)]
pub(crate) struct FixedByteIndex {
    pub(crate) chunks: ChunkTable,
    width: usize,
    /// Uncompressed chunks form one array.
    whole: Option<Bytes>,
}

impl FixedByteIndex {
    pub(crate) fn new(data: &Bytes, docs: u32, width: usize) -> Result<Self> {
        let chunks = ChunkTable::new(data, docs, true)?;
        ensure!(
            matches!(chunks.layout, Layout::FixedRows { entry_size, .. } if entry_size == width),
            "entries are not {width} bytes wide"
        );
        let whole = match chunks.codec {
            Codec::PassThrough => Some(wire::section(&chunks.body()?, 0, docs as usize * width)?),
            _ => None,
        };
        Ok(Self { chunks, width, whole })
    }

    pub(crate) fn is_compressed(&self) -> bool {
        self.whole.is_none()
    }

    /// Calls `visit` for each stretch of `rows` that one array holds, with that array and the doc id of its start.
    pub(crate) fn visit<'r>(
        &self,
        rows: &Rows<'r>,
        chunk: &mut LoadedChunk,
        mut visit: impl FnMut(&[u8], u32, Rows<'r>),
    ) -> Result<()> {
        if let Some(whole) = &self.whole {
            visit(whole, 0, rows.clone());
            return Ok(());
        }
        let mut rest = rows.clone();
        while !rest.is_empty() {
            let doc = rest.span().start;
            if !chunk.docs.contains(&doc) {
                let docs = self.chunks.load(doc, 0, chunk)?;
                let size = self.chunks.contents(chunk).len();
                ensure!(size >= docs.len() * self.width, "a chunk of {} rows has only {size} bytes", docs.len());
                chunk.docs = docs;
            }
            let (inside, after) = rest.split_before(chunk.docs.end);
            visit(self.chunks.contents(chunk), chunk.docs.start, inside);
            rest = after;
        }
        Ok(())
    }
}

/// `fill` appends the numbers of some docs.
pub(crate) fn encode(
    docs: usize,
    width: usize,
    compression: crate::Compression,
    fill: impl Fn(std::ops::Range<usize>, &mut Vec<u8>),
) -> Result<Vec<u8>> {
    super::chunks::encode(docs, (super::chunks::CHUNK_ROWS, width), compression, fill)
}
