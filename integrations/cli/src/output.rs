//! Writes results to standard output or to a file, and everything else to standard error.

use std::fmt;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::Arc;

use clap::ValueEnum;
use datafusion::arrow::array::RecordBatch;
use datafusion::execution::SendableRecordBatchStream;
use datafusion_pinot::{BatchWriter, Compressor, Extensions, FileFormat, local_path, printable_lines};
use futures::{StreamExt, TryStreamExt};
use indicatif::HumanCount;

use crate::Result;
use crate::sink::Sink;

const BUFFER_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Tsv,
    Ndjson,
    /// An Arrow IPC stream
    Arrow,
    Parquet,
}

impl Format {
    /// What the extension of `path` names. A file with none, such as `/dev/null`, gets a table.
    fn of(path: &Path) -> Result<Self> {
        let extensions = Extensions::of(path)?;
        let unknown =
            || format!("{}: its extension names no format that can be written. Pass --format", path.display());
        Ok(match extensions.format.as_deref() {
            None if extensions.compression.is_some() => return Err(unknown().into()),
            None | Some("txt") => Self::Table,
            Some("tsv") => Self::Tsv,
            Some(other) => match other.parse().map_err(|_| unknown())? {
                FileFormat::Csv => Self::Csv,
                FileFormat::Ndjson => Self::Ndjson,
                FileFormat::Arrow => Self::Arrow,
                FileFormat::Parquet => Self::Parquet,
            },
        })
    }

    fn is_binary(self) -> bool {
        matches!(self, Self::Arrow | Self::Parquet)
    }
}

/// The reader of standard output has all that it wants.
#[derive(Debug)]
pub struct ClosedPipe;

impl fmt::Display for ClosedPipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the pipe was closed")
    }
}

impl std::error::Error for ClosedPipe {}

/// Prints a line to standard error. There is nowhere to report a failure to do so.
pub fn note(line: fmt::Arguments<'_>) {
    let _ = io::stderr().write_all((printable_lines(&line.to_string()) + "\n").as_bytes());
}

/// A number of things, as in `1 row` and `2,000 rows`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

pub struct Output {
    sink: BufWriter<Compressor<Sink>>,
    format: Format,
    name: String,
    is_terminal: bool,
    results: usize,
}

impl Output {
    /// For results: in `format`, or else in the one that the extension of `path` names.
    pub fn new(path: Option<&Path>, format: Option<Format>) -> Result<Self> {
        let path = path.filter(|path| *path != Path::new("-"));
        let path = path.map(|path| local_path(path, "--output")).transpose()?;
        let format = match (format, &path) {
            (Some(format), _) => format,
            (None, Some(path)) => Format::of(path)?,
            (None, None) => Format::Table,
        };
        let (name, compression, sink) = match &path {
            Some(path) => (path.display().to_string(), Extensions::of(path)?.compression, Sink::file(path)?),
            None => ("standard output".to_owned(), None, Sink::standard_output()),
        };
        let is_terminal = sink.is_terminal();
        if is_terminal && format.is_binary() {
            return Err("a terminal cannot show this format: pass --output, or use a pipe".into());
        }
        let sink = BufWriter::with_capacity(BUFFER_BYTES, Compressor::new(sink, compression)?);
        Ok(Self { sink, format, name, is_terminal, results: 0 })
    }

    /// For text that is given [line](Self::line) by line, whatever the extension of `path`.
    pub fn for_lines(path: Option<&Path>) -> Result<Self> {
        Self::new(path, Some(Format::Table))
    }

    pub async fn write(&mut self, batches: SendableRecordBatchStream) -> Result<()> {
        let result = self.encode(batches).await.and_then(|()| Ok(self.sink.flush()?));
        self.explain(result)
    }

    pub fn line(&mut self, line: fmt::Arguments<'_>) -> Result<()> {
        let result = writeln!(self.sink, "{line}").and_then(|()| self.sink.flush());
        self.explain(result.map_err(Into::into))
    }

    fn explain(&mut self, result: Result<()>) -> Result<()> {
        match self.sink.get_mut().sink().take_failure() {
            Some(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(ClosedPipe.into()),
            Some(error) => Err(format!("{}: {error}", self.name).into()),
            None => result,
        }
    }

    async fn encode(&mut self, mut batches: SendableRecordBatchStream) -> Result<()> {
        let (schema, sink) = (batches.schema(), &mut self.sink);
        // Waiting for the first batch keeps a query that fails at once from printing a header.
        let first = batches.try_next().await?;
        if schema.fields().is_empty() {
            return Ok(batches.try_for_each(|_| async { Ok(()) }).await?);
        }
        self.results += 1;
        let first = first.unwrap_or_else(|| RecordBatch::new_empty(Arc::clone(&schema)));
        let mut batches = futures::stream::iter([Ok(first)]).chain(batches);
        let mut writer = match self.format {
            Format::Table => return crate::table::write(sink, batches, self.is_terminal).await,
            Format::Parquet if self.results > 1 => {
                return Err("a Parquet file holds one result, but a second statement gave one".into());
            }
            Format::Csv => BatchWriter::new(sink, FileFormat::Csv, schema)?,
            Format::Tsv => BatchWriter::tab_separated(sink, &schema)?,
            Format::Ndjson => BatchWriter::new(sink, FileFormat::Ndjson, schema)?,
            Format::Arrow => BatchWriter::new(sink, FileFormat::Arrow, schema)?,
            Format::Parquet => BatchWriter::new(sink, FileFormat::Parquet, schema)?,
        };
        while let Some(batch) = batches.try_next().await? {
            writer.write(&batch)?;
        }
        Ok(writer.finish()?)
    }

    /// Ends the output. A file appears only now.
    pub fn finish(self) -> Result<()> {
        if self.format.is_binary() && self.results == 0 {
            return Err(format!("{}: no statement gave a result to write", self.name).into());
        }
        let ended = self.sink.into_inner().map_err(io::IntoInnerError::into_error).and_then(Compressor::finish);
        ended.map_err(|error| format!("{}: {error}", self.name))?.commit()
    }
}
