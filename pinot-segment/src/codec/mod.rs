//! Chunk compression: Pinot's `ChunkCompressionType`.

mod delta;

use lz4_flex::block::DecompressError;

use crate::error::{Result, ensure, error};
use crate::wire;

/// The most that one chunk, and so one value, may decompress to.
pub(crate) const MAX_CHUNK_BYTES: usize = 1 << 30;

/// How a raw column's chunks are compressed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Codec {
    PassThrough,
    /// One raw Snappy block.
    Snappy,
    Zstandard,
    /// One raw LZ4 block, with no size.
    Lz4,
    /// A little-endian size, then one raw LZ4 block.
    Lz4LengthPrefixed,
    /// A zlib stream, despite the name, then the size in the byte order of the enclosing index.
    Gzip {
        size_is_little_endian: bool,
    },
    Delta,
    DeltaDelta,
}

impl Codec {
    pub(crate) fn from_id(id: usize, size_is_little_endian: bool) -> Result<Self> {
        Ok(match id {
            0 => Self::PassThrough,
            1 => Self::Snappy,
            2 => Self::Zstandard,
            3 => Self::Lz4,
            4 => Self::Lz4LengthPrefixed,
            5 => Self::Gzip { size_is_little_endian },
            6 => Self::Delta,
            7 => Self::DeltaDelta,
            _ => return Err(error!(Unsupported, "chunk codec {id}")),
        })
    }

    /// The id and the codec that a chunk table with a fixed number of rows has for `compression`.
    pub(crate) fn for_writing(compression: crate::Compression) -> Result<(usize, Self)> {
        use crate::Compression::*;
        let id = match compression {
            PassThrough => 0,
            Snappy => 1,
            Zstandard => 2,
            Lz4 => 3,
            Gzip => 5,
        };
        Ok((id, Self::from_id(id, false)?))
    }

    pub(crate) fn compress(self, chunk: &[u8], out: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::PassThrough => out.extend_from_slice(chunk),
            Self::Snappy => out.extend(snap::raw::Encoder::new().compress_vec(chunk).map_err(std::io::Error::from)?),
            Self::Zstandard => out.extend(zstd::bulk::compress(chunk, zstd::DEFAULT_COMPRESSION_LEVEL)?),
            Self::Lz4 => out.extend(lz4_flex::block::compress(chunk)),
            Self::Gzip { size_is_little_endian: false } => {
                std::io::copy(&mut flate2::bufread::ZlibEncoder::new(chunk, flate2::Compression::default()), out)?;
                wire::put_be32(out, chunk.len());
            }
            other => return Err(error!(Unsupported, "writing {} chunks", other.name())),
        }
        Ok(())
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::PassThrough => "PASS_THROUGH",
            Self::Snappy => "SNAPPY",
            Self::Zstandard => "ZSTANDARD",
            Self::Lz4 | Self::Lz4LengthPrefixed => "LZ4",
            Self::Gzip { .. } => "GZIP",
            Self::Delta => "DELTA",
            Self::DeltaDelta => "DELTADELTA",
        }
    }

    /// The most bytes that one compressed byte can stand for. It bounds what a damaged size can allocate.
    fn max_ratio(self) -> usize {
        match self {
            Self::PassThrough => 1,
            Self::Snappy => 32,
            Self::Lz4 | Self::Lz4LengthPrefixed | Self::Delta | Self::DeltaDelta => 256,
            Self::Gzip { .. } => 1040,
            Self::Zstandard => 1 << 15,
        }
    }
}

/// Decompresses chunks one after another into the same buffer.
#[derive(Default)]
pub(crate) struct Decompressor {
    /// Never shrinks, so that it is zeroed once. The chunk is its first `length` bytes.
    buffer: Vec<u8>,
    length: usize,
    zstd: Option<zstd::bulk::Decompressor<'static>>,
    zlib: Option<flate2::Decompress>,
}

fn damaged(cause: impl std::fmt::Display) -> crate::Error {
    error!(Corrupt, "a chunk does not decompress: {cause}")
}

impl Decompressor {
    /// The chunk that was last decompressed.
    pub(crate) fn output(&self) -> &[u8] {
        &self.buffer[..self.length]
    }

    /// Decompresses `input`, which the index says gives at most `bound` bytes.
    pub(crate) fn decompress(&mut self, codec: Codec, input: &[u8], bound: usize) -> Result<()> {
        self.length = 0;
        let bound = bound.min(input.len().saturating_mul(codec.max_ratio()));
        let buffer = &mut self.buffer;
        let (written, declared) = match codec {
            Codec::PassThrough => {
                sized(buffer, input.len(), bound)?.copy_from_slice(input);
                (input.len(), None)
            }
            Codec::Snappy => {
                let size = snap::raw::decompress_len(input).map_err(damaged)?;
                (snap::raw::Decoder::new().decompress(input, sized(buffer, size, bound)?).map_err(damaged)?, Some(size))
            }
            Codec::Zstandard => {
                let size = zstd::zstd_safe::get_frame_content_size(input).map_err(damaged)?.map(|size| size as usize);
                let context = match &mut self.zstd {
                    Some(context) => context,
                    empty => empty.insert(zstd::bulk::Decompressor::new()?),
                };
                let output = sized(buffer, size.unwrap_or(bound.min(MAX_CHUNK_BYTES)), bound)?;
                (context.decompress_to_buffer(input, output).map_err(damaged)?, size)
            }
            Codec::Lz4 => (lz4_of_unknown_size(input, buffer, bound)?, None),
            Codec::Lz4LengthPrefixed => {
                let size = wire::le32(input, 0)?;
                (
                    lz4_flex::block::decompress_into(&input[4..], sized(buffer, size, bound)?).map_err(damaged)?,
                    Some(size),
                )
            }
            Codec::Gzip { size_is_little_endian } => {
                let end = input.len().saturating_sub(4);
                let size = if size_is_little_endian { wire::le32(input, end)? } else { wire::be32(input, end)? };
                let stream = self.zlib.get_or_insert_with(|| flate2::Decompress::new(true));
                stream.reset(true);
                let status =
                    stream.decompress(&input[..end], sized(buffer, size, bound)?, flate2::FlushDecompress::Finish);
                ensure!(status.map_err(damaged)? == flate2::Status::StreamEnd, "a chunk is longer than it declares");
                (stream.total_out() as usize, Some(size))
            }
            Codec::Delta | Codec::DeltaDelta => {
                let output = sized(buffer, delta::size(input)?, bound)?;
                delta::decompress(input, codec == Codec::DeltaDelta, output)?;
                (output.len(), None)
            }
        };
        ensure!(
            declared.is_none_or(|size| size == written),
            "a chunk gives {written} bytes, not the size that it declares"
        );
        self.length = written;
        Ok(())
    }
}

fn sized(buffer: &mut Vec<u8>, size: usize, bound: usize) -> Result<&mut [u8]> {
    ensure!(size <= bound, "a chunk declares {size} bytes, but can hold at most {bound}");
    if size > MAX_CHUNK_BYTES {
        return Err(error!(Limit, "a chunk holds {size} bytes or more, and the limit is {MAX_CHUNK_BYTES}"));
    }
    if buffer.len() < size {
        // A fresh zeroed allocation costs nothing until it is written, which a damaged size never gets to.
        *buffer = vec![0; size];
    }
    Ok(&mut buffer[..size])
}

/// The index's bound can be thousands of times the real size, so the buffer grows only as the block demands.
fn lz4_of_unknown_size(input: &[u8], buffer: &mut Vec<u8>, bound: usize) -> Result<usize> {
    let mut size = buffer.len().max(4 * input.len()).min(MAX_CHUNK_BYTES).min(bound);
    loop {
        match lz4_flex::block::decompress_into(input, sized(buffer, size, bound)?) {
            Err(DecompressError::OutputTooSmall { .. }) if size < bound => size = (2 * size + 64).min(bound),
            result => return result.map_err(damaged),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_lz4_block_outgrows_the_first_guess() {
        let mut decompressor = Decompressor::default();
        decompressor.decompress(Codec::Lz4, &lz4_flex::block::compress(&[7; 100_000]), usize::MAX).unwrap();
        assert_eq!(decompressor.output(), [7; 100_000]);
    }

    #[test]
    fn a_declared_size_cannot_exceed_what_the_codec_can_give() {
        let mut decompressor = Decompressor::default();
        let error = decompressor.decompress(Codec::Lz4LengthPrefixed, &[0, 0, 0, 0x20, 0], usize::MAX).unwrap_err();
        assert!(error.to_string().contains("can hold at most 1280"), "{error}");
        assert_eq!(decompressor.buffer.capacity(), 0);
    }
}
