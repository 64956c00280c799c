//! Turns batches into the bytes of one file.

use std::fmt;
use std::io::Write;
use std::str::FromStr;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::arrow::json::writer::{LineDelimited, WriterBuilder};
use datafusion::common::Result;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::arrow::arrow_writer::ArrowWriterOptions;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterProperties;
use serde::{Deserialize, Serialize};

use super::encode::{self, JsonEncoders};
use crate::PinotError;

/// A row group stays in memory until it is complete.
const MAX_ROW_GROUP_BYTES: usize = 64 << 20;

/// A format that rows can be written in.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FileFormat {
    /// Parquet, compressed with Zstandard.
    #[default]
    Parquet,
    /// CSV with a header. NULL is an empty field, empty text is `""`, and lists and maps are JSON.
    Csv,
    /// One JSON object on each line.
    Ndjson,
    /// An Arrow IPC stream.
    Arrow,
}

impl FileFormat {
    /// The usual extension of such a file.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Parquet => "parquet",
            Self::Csv => "csv",
            Self::Ndjson => "ndjson",
            Self::Arrow => "arrows",
        }
    }
}

/// Takes a format's name or an extension of its files.
impl FromStr for FileFormat {
    type Err = PinotError;

    fn from_str(name: &str) -> Result<Self, PinotError> {
        match name.to_lowercase().as_str() {
            "parquet" => Ok(Self::Parquet),
            "csv" => Ok(Self::Csv),
            "ndjson" | "jsonl" | "json" => Ok(Self::Ndjson),
            "arrow" | "arrows" => Ok(Self::Arrow),
            _ => Err(PinotError::Invalid(format!("the format {name:?} is not parquet, csv, ndjson or arrow"))),
        }
    }
}

enum Encoder<W: Write + Send> {
    Parquet(Box<ArrowWriter<W>>),
    Csv { sink: W, separator: u8, buffer: Vec<u8> },
    Ndjson(datafusion::arrow::json::Writer<W, LineDelimited>),
    Arrow(Box<StreamWriter<W>>),
}

/// Writes batches of one schema in a [`FileFormat`], keeping nulls, lists, maps and NaN.
pub struct BatchWriter<W: Write + Send>(Encoder<W>);

impl<W: Write + Send> fmt::Debug for BatchWriter<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("BatchWriter")
    }
}

impl<W: Write + Send> BatchWriter<W> {
    /// Starts a file in `sink`, which should be buffered.
    pub fn new(sink: W, format: FileFormat, schema: SchemaRef) -> Result<Self> {
        Ok(Self(match format {
            FileFormat::Parquet => {
                let properties = WriterProperties::builder()
                    .set_compression(Compression::ZSTD(Default::default()))
                    .set_max_row_group_bytes(Some(MAX_ROW_GROUP_BYTES))
                    .set_coerce_types(true);
                // Given Arrow's schema, readers would make view arrays, which much of their code cannot handle.
                let options =
                    ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
                Encoder::Parquet(Box::new(ArrowWriter::try_new_with_options(sink, schema, options)?))
            }
            FileFormat::Csv => return Self::separated(sink, b',', &schema),
            FileFormat::Ndjson => Encoder::Ndjson(
                WriterBuilder::new().with_explicit_nulls(true).with_encoder_factory(Arc::new(JsonEncoders)).build(sink),
            ),
            FileFormat::Arrow => Encoder::Arrow(Box::new(StreamWriter::try_new(sink, &schema)?)),
        }))
    }

    /// Starts a file like [`FileFormat::Csv`], with tabs in place of commas.
    pub fn tab_separated(sink: W, schema: &Schema) -> Result<Self> {
        Self::separated(sink, b'\t', schema)
    }

    fn separated(mut sink: W, separator: u8, schema: &Schema) -> Result<Self> {
        let mut header = Vec::new();
        for field in schema.fields() {
            encode::push_csv_field(field.name(), separator, &mut header);
            header.push(separator);
        }
        header.pop();
        header.push(b'\n');
        sink.write_all(&header)?;
        Ok(Self(Encoder::Csv { sink, separator, buffer: header }))
    }

    /// Adds rows.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        match &mut self.0 {
            Encoder::Parquet(writer) => writer.write(batch)?,
            Encoder::Csv { sink, separator, buffer } => {
                buffer.clear();
                encode::push_csv_rows(batch, *separator, buffer)?;
                sink.write_all(buffer)?;
            }
            Encoder::Ndjson(writer) => writer.write(batch)?,
            Encoder::Arrow(writer) => writer.write(&encode::without_unused_text(batch)?)?,
        }
        Ok(())
    }

    /// Hands the sink whatever rows are held back, and frees their memory.
    pub(super) fn release(&mut self) -> Result<()> {
        match &mut self.0 {
            Encoder::Parquet(writer) => writer.flush()?,
            Encoder::Csv { buffer, .. } => *buffer = Vec::new(),
            Encoder::Ndjson(_) | Encoder::Arrow(_) => {}
        }
        Ok(())
    }

    pub(super) fn sink(&mut self) -> &mut W {
        match &mut self.0 {
            Encoder::Parquet(writer) => writer.inner_mut(),
            Encoder::Csv { sink, .. } => sink,
            Encoder::Ndjson(writer) => writer.get_mut(),
            Encoder::Arrow(writer) => writer.get_mut(),
        }
    }

    /// Ends the file, in place of [`finish`](Self::finish), and gives the sink back.
    pub(super) fn into_sink(self) -> Result<W> {
        Ok(match self.0 {
            Encoder::Parquet(writer) => writer.into_inner()?,
            Encoder::Csv { sink, .. } => sink,
            Encoder::Ndjson(mut writer) => {
                writer.finish()?;
                writer.into_inner()
            }
            Encoder::Arrow(writer) => writer.into_inner()?,
        })
    }

    /// Ends the file. The sink is not flushed.
    pub fn finish(&mut self) -> Result<()> {
        match &mut self.0 {
            Encoder::Parquet(writer) => drop(writer.finish()?),
            Encoder::Csv { .. } => {}
            Encoder::Ndjson(writer) => writer.finish()?,
            Encoder::Arrow(writer) => writer.finish()?,
        }
        Ok(())
    }
}
