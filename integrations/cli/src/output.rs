//! Writes results to standard output or to a file, and everything else to standard error.

use std::fmt;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::ValueEnum;
use datafusion::arrow::array::RecordBatch;
use datafusion::execution::SendableRecordBatchStream;
use datafusion_pinot::{BatchWriter, FileFormat};
use futures::{StreamExt, TryStreamExt};
use tempfile::NamedTempFile;

use crate::Result;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Ndjson,
    /// An Arrow IPC stream
    Arrow,
    Parquet,
}

impl Format {
    pub fn of_files(self) -> Option<FileFormat> {
        match self {
            Self::Table => None,
            Self::Csv => Some(FileFormat::Csv),
            Self::Ndjson => Some(FileFormat::Ndjson),
            Self::Arrow => Some(FileFormat::Arrow),
            Self::Parquet => Some(FileFormat::Parquet),
        }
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
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// Remembers the first failure, which the format writers would otherwise flatten into text.
struct Sink {
    writer: Box<dyn Write + Send>,
    failure: Option<io::Error>,
}

impl Sink {
    fn watch<T>(&mut self, result: io::Result<T>) -> io::Result<T> {
        result.map_err(|error| {
            let kind = error.kind();
            if kind != io::ErrorKind::Interrupted {
                self.failure.get_or_insert(error);
            }
            kind.into()
        })
    }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let result = self.writer.write(bytes);
        self.watch(result)
    }

    fn flush(&mut self) -> io::Result<()> {
        let result = self.writer.flush();
        self.watch(result)
    }
}

pub struct Output {
    sink: BufWriter<Sink>,
    /// `None` for a table.
    format: Option<FileFormat>,
    name: String,
    /// The file being written, and the path that it takes once it is complete.
    pending: Option<(NamedTempFile, PathBuf)>,
    results: usize,
}

impl Output {
    pub fn new(path: Option<&Path>, format: Option<Format>) -> Result<Self> {
        let name = path.map_or("standard output".to_owned(), |path| path.display().to_string());
        let (writer, pending) = open(path).map_err(|error| format!("{name}: {error}"))?;
        let extension = path.and_then(Path::extension).and_then(|extension| extension.to_str());
        let format = format.map_or_else(|| extension?.parse().ok(), Format::of_files);
        let sink = BufWriter::with_capacity(64 << 10, Sink { writer, failure: None });
        Ok(Self { sink, format, name, pending, results: 0 })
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
        match self.sink.get_mut().failure.take() {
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
            None => return crate::table::write(sink, batches).await,
            Some(FileFormat::Parquet) if self.results > 1 => {
                return Err("a Parquet file holds one result, but a second statement gave one".into());
            }
            Some(format) => BatchWriter::new(sink, format, schema)?,
        };
        while let Some(batch) = batches.try_next().await? {
            writer.write(&batch)?;
        }
        Ok(writer.finish()?)
    }

    pub fn finish(self) -> Result<()> {
        let Some((file, path)) = self.pending else { return Ok(()) };
        Ok(file.persist(path).map(drop).map_err(|error| format!("{}: {}", self.name, error.error))?)
    }
}

type Opened = (Box<dyn Write + Send>, Option<(NamedTempFile, PathBuf)>);

fn open(path: Option<&Path>) -> io::Result<Opened> {
    let Some(path) = path else { return Ok((Box::new(io::stdout()), None)) };
    let existing = path.metadata().ok();
    // A device or a pipe cannot be replaced by a rename.
    if existing.as_ref().is_some_and(|file| !file.is_file()) {
        return Ok((Box::new(std::fs::File::create(path)?), None));
    }
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder
        .permissions(existing.map_or(std::os::unix::fs::PermissionsExt::from_mode(0o666), |file| file.permissions()));
    let file = builder.tempfile_in(path.parent().unwrap_or(&path))?;
    Ok((Box::new(file.as_file().try_clone()?), Some((file, path))))
}
