//! Opens an input file, and reads its chunks on all cores.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::str::FromStr;
use std::sync::{Arc, Mutex, PoisonError};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::TimeUnit;
use datafusion::datasource::file_format::parquet::Int96Coercer;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};

use super::cells::{Chunk, Failure};
use super::{Import, csv, ndjson};
use crate::{PinotError, threads};

/// The chunks that each core parses before the rows go on to the segment.
const CHUNKS_PER_CORE: usize = 8;

/// The format of a file to import.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum InputFormat {
    /// Parquet.
    Parquet,
    /// CSV with a header.
    Csv,
    /// One JSON object on each line.
    Ndjson,
}

/// Takes a format's name or an extension of its files.
impl FromStr for InputFormat {
    type Err = PinotError;

    fn from_str(name: &str) -> Result<Self, PinotError> {
        match name.to_lowercase().as_str() {
            "parquet" => Ok(Self::Parquet),
            "csv" | "tsv" => Ok(Self::Csv),
            "ndjson" | "jsonl" | "json" => Ok(Self::Ndjson),
            _ => Err(PinotError::Invalid(format!(
                "the format {name:?} is not parquet, csv or ndjson: name one with --format"
            ))),
        }
    }
}

pub(super) enum Rows {
    Batch(RecordBatch, u64),
    Text(Box<dyn Chunk>),
}

type Source = Box<dyn Iterator<Item = Result<Rows, Failure>> + Send>;

pub(super) fn located(file: &Path) -> impl Fn(Failure) -> PinotError {
    move |failure| PinotError::Invalid(format!("{}: {failure}", file.display()))
}

pub(super) fn parquet(file: &Path) -> Result<ParquetRecordBatchReaderBuilder<File>, Failure> {
    let file = File::open(file)?;
    let mut metadata = ArrowReaderMetadata::load(&file, ArrowReaderOptions::new())?;
    // As nanoseconds, the INT96 times that Spark writes would wrap outside the years 1677 to 2262.
    if let Some(schema) =
        Int96Coercer::new(metadata.parquet_schema(), metadata.schema(), &TimeUnit::Microsecond).coerce()
    {
        let options = ArrowReaderOptions::new().with_schema(Arc::new(schema));
        metadata = ArrowReaderMetadata::try_new(Arc::clone(metadata.metadata()), options)?;
    }
    Ok(ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata).with_batch_size(8192))
}

impl Import {
    fn extension(file: &Path) -> (String, bool) {
        let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        (name.trim_end_matches(".gz").rsplit('.').next().unwrap_or_default().to_owned(), name.ends_with(".gz"))
    }

    pub(super) fn format_of(&self, file: &Path) -> Result<InputFormat, Failure> {
        Ok(self.format.map_or_else(|| Self::extension(file).0.parse(), Ok)?)
    }

    fn open(&self, file: &Path) -> Result<Source, Failure> {
        let (extension, is_gzipped) = Self::extension(file);
        let bytes = || {
            let file = File::open(file)?;
            Ok::<Box<dyn Read + Send>, Failure>(if is_gzipped {
                Box::new(flate2::read::MultiGzDecoder::new(file))
            } else {
                Box::new(file)
            })
        };
        Ok(match self.format_of(file)? {
            InputFormat::Parquet => Box::new(parquet(file)?.build()?.scan(0, |before, batch| {
                let first = std::mem::replace(before, *before + batch.as_ref().map_or(0, RecordBatch::num_rows) as u64);
                Some(batch.map(|batch| Rows::Batch(batch, first)).map_err(Failure::from))
            })),
            InputFormat::Csv => {
                let delimiter = self.delimiter.unwrap_or(if extension == "tsv" { b'\t' } else { b',' });
                Box::new(csv::chunks(bytes()?, delimiter)?.map(|chunk| chunk.map(Rows::Text)))
            }
            InputFormat::Ndjson => Box::new(ndjson::chunks(bytes()?).map(|chunk| chunk.map(Rows::Text))),
        })
    }

    /// Maps a file's chunks on all cores, and hands on the results in order.
    pub(super) fn read<T: Send>(
        &self,
        file: &Path,
        map: impl Fn(Rows) -> Result<T, Failure> + Sync,
        mut take: impl FnMut(T) -> Result<(), PinotError>,
    ) -> Result<(), PinotError> {
        let (source, turns) = (
            Mutex::new(self.open(file).map_err(located(file))?.enumerate()),
            vec![(); CHUNKS_PER_CORE * threads::cores()],
        );
        loop {
            let next = || source.lock().unwrap_or_else(PoisonError::into_inner).next();
            let mapped =
                threads::try_map(
                    &turns,
                    threads::cores(),
                    |()| Ok(next().map(|(at, rows)| (at, rows.and_then(&map)))),
                )?;
            let mut mapped: Vec<_> = mapped.into_iter().flatten().collect();
            if mapped.is_empty() {
                return Ok(());
            }
            mapped.sort_by_key(|(at, _)| *at);
            mapped.into_iter().try_for_each(|(_, result)| take(result.map_err(located(file))?))?;
        }
    }
}
