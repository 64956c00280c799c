//! Compression of a whole file, whatever its format.

use std::fmt;
use std::io::{self, Write};

use flate2::write::GzEncoder;

/// A way to compress a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// `.gz`
    Gzip,
    /// `.zst`
    Zstd,
}

impl Compression {
    /// Takes its name or its extension.
    pub(crate) fn named(name: &str) -> Option<Self> {
        match name.to_lowercase().as_str() {
            "gz" | "gzip" => Some(Self::Gzip),
            "zst" | "zstd" => Some(Self::Zstd),
            _ => None,
        }
    }

    pub(crate) fn extension(self) -> &'static str {
        match self {
            Self::Gzip => "gz",
            Self::Zstd => "zst",
        }
    }
}

enum Encoder<W: Write> {
    Plain(W),
    Gzip(Box<GzEncoder<W>>),
    Zstd(zstd::Encoder<'static, W>),
}

/// Passes bytes on to a sink, compressed or as they are.
pub struct Compressor<W: Write>(Encoder<W>);

impl<W: Write> fmt::Debug for Compressor<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Compressor")
    }
}

impl<W: Write> Compressor<W> {
    /// Starts a file in `sink`, at the compression's usual level.
    pub fn new(sink: W, compression: Option<Compression>) -> io::Result<Self> {
        Ok(Self(match compression {
            None => Encoder::Plain(sink),
            Some(Compression::Gzip) => Encoder::Gzip(Box::new(GzEncoder::new(sink, flate2::Compression::default()))),
            Some(Compression::Zstd) => Encoder::Zstd(zstd::Encoder::new(sink, zstd::DEFAULT_COMPRESSION_LEVEL)?),
        }))
    }

    /// The sink, which must not be written to.
    pub fn sink(&mut self) -> &mut W {
        match &mut self.0 {
            Encoder::Plain(sink) => sink,
            Encoder::Gzip(encoder) => encoder.get_mut(),
            Encoder::Zstd(encoder) => encoder.get_mut(),
        }
    }

    /// Ends the file, and gives the sink back. It is not flushed.
    pub fn finish(self) -> io::Result<W> {
        match self.0 {
            Encoder::Plain(sink) => Ok(sink),
            Encoder::Gzip(encoder) => encoder.finish(),
            Encoder::Zstd(encoder) => encoder.finish(),
        }
    }

    fn writer(&mut self) -> &mut dyn Write {
        match &mut self.0 {
            Encoder::Plain(sink) => sink,
            Encoder::Gzip(encoder) => encoder,
            Encoder::Zstd(encoder) => encoder,
        }
    }
}

impl<W: Write> Write for Compressor<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer().flush()
    }
}
