//! Segments from Parquet, CSV and NDJSON files.
//!
//! `csv` and `ndjson` only split their input into cells of text. `pinot-segment` parses those as it does any text, and
//! `infer` looks at them when there is no schema.

mod cells;
mod csv;
mod infer;
mod ndjson;
mod quotes;
mod saved;
mod source;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use cells::{Cells, Failure};
use pinot_segment::{
    BufferLimits, CheckedRows, ColumnSpec, InputFile, SegmentSpec, StagedSegment, Staging, record_inputs, undated_name,
};
pub use source::InputFormat;
use source::{Rows, located, parquet};

use super::change::Outline;
use super::layout::{self, TableLayout};
use super::repeats::repeated_rows;
use super::sink::SegmentSink;
use crate::PinotError;
use crate::config::{Configs, WholeConfigs};
use crate::discovery::TableName;
use crate::paths::{local_path, local_paths};

const NO_ROWS: &str = "the files have no rows";

/// What an import made.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct ImportSummary {
    /// The rows of the input.
    pub rows: usize,
    /// The folder of each segment.
    pub segments: Vec<PathBuf>,
    /// What was inferred, left out or not written.
    pub notices: Vec<String>,
}

/// Turns files into segments of one table.
#[derive(Clone)]
#[must_use]
pub struct Import {
    table: String,
    files: Vec<PathBuf>,
    configs: Vec<PathBuf>,
    fetched: Option<WholeConfigs>,
    format: Option<InputFormat>,
    delimiter: Option<u8>,
    limits: BufferLimits,
    force: bool,
}

impl Import {
    /// Imports local `files` into `table`, whose name may end in `_OFFLINE`. A CSV or NDJSON file may be gzipped, with
    /// `.gz` after its extension.
    pub fn new(table: impl Into<String>, files: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        let (table, files) = (table.into(), files.into_iter().map(Into::into).collect());
        Self {
            table,
            files,
            configs: Vec::new(),
            fetched: None,
            format: None,
            delimiter: None,
            limits: BufferLimits::default(),
            force: false,
        }
    }

    /// Follows Pinot's schema or table config JSON. Call it once for each file. What is not given is inferred and saved.
    pub fn with_config(mut self, file: impl Into<PathBuf>) -> Self {
        self.configs.push(file.into());
        self
    }

    /// Follows the schema and the table config that the catalog's controller has.
    #[cfg(feature = "controller")]
    pub fn with_configs_from(self, catalog: &crate::PinotCatalog) -> Result<Self, PinotError> {
        let cluster = catalog
            .discovery()
            .network
            .cluster
            .as_ref()
            .ok_or_else(|| PinotError::Invalid("the catalog has no controller".into()))?;
        Ok(Self { fetched: Some(cluster.whole_configs(&self.table)?), ..self })
    }

    /// Reads every file in this format, whatever its extension.
    pub fn with_format(self, format: InputFormat) -> Self {
        Self { format: Some(format), ..self }
    }

    /// Separates CSV fields by this byte, in place of a comma, or of a tab in a `.tsv` file.
    pub fn with_delimiter(self, delimiter: u8) -> Self {
        Self { delimiter: Some(delimiter), ..self }
    }

    /// Ends a segment at this many rows, in place of 5 million. One also ends when its rows take 256 MiB of memory.
    pub fn with_segment_rows(mut self, rows: usize) -> Self {
        self.limits.rows = rows;
        self
    }

    /// Also takes a file that starts with the rows of one that was imported before, or has the same rows.
    pub fn with_force(self, force: bool) -> Self {
        Self { force, ..self }
    }

    /// Columns that hold every value of every file, which takes a pass over the text ones.
    fn infer_columns(&self) -> Result<Vec<ColumnSpec>, PinotError> {
        let mut seen = infer::Seen::default();
        for file in &self.files {
            if !file.metadata().map_err(PinotError::io(file))?.is_file() {
                return Err(located(file)(
                    "inferring a schema takes two passes, so it needs a file: or pass one with --config".into(),
                ));
            }
            if self.format_of(file).map_err(located(file))? == InputFormat::Parquet {
                for field in parquet(file).map_err(located(file))?.schema().fields() {
                    seen.add_column(&ColumnSpec::for_field(field).map_err(|error| located(file)(error.into()))?);
                }
                continue;
            }
            let look = |rows| {
                let mut own = infer::Seen::default();
                if let Rows::Text(chunk) = rows {
                    chunk.visit(&mut own)?;
                }
                Ok(own)
            };
            self.read(file, look, |own| {
                seen.merge(own);
                Ok(())
            })?;
        }
        Ok(seen.columns())
    }

    fn given_configs(&self, server: &Path, table: &str) -> Result<WholeConfigs, PinotError> {
        let given = match &self.fetched {
            Some(fetched) => fetched.clone(),
            None => Configs::read(&self.configs)?.whole(table),
        };
        let found = [&given.schema, &given.config].into_iter().filter(|part| !part.is_null()).count();
        if found < self.configs.len().min(2) {
            return Err(PinotError::refused(table, "each --config must be its schema or its OFFLINE table config"));
        }
        Ok(given.or(layout::read_saved(server, table)?))
    }

    fn check_names(server: &Path, table: &str) -> Result<(), PinotError> {
        // The name goes into paths, so it is checked before any is made.
        SegmentSpec::new(table, vec![ColumnSpec::new("any", pinot_segment::PinotType::Int)])?;
        if server.file_name().is_some_and(|name| TableName::parse(&name.to_string_lossy()).half.is_some()) {
            let cause = "this is a table's folder: give the directory that holds it as the output";
            return Err(PinotError::Invalid(format!("{}: {cause}", server.display())));
        }
        Ok(())
    }

    /// Checks the rows of every file, and stages them as segments.
    fn stage(
        &self,
        spec: &SegmentSpec,
        staging: &Staging,
        notices: &mut Vec<String>,
    ) -> Result<(Vec<StagedSegment>, Vec<InputFile>), PinotError> {
        let mut sink = SegmentSink::new(spec.clone(), staging.clone(), self.limits, String::new());
        let mut inputs = Vec::new();
        for file in &self.files {
            let (mut fields, mut rows) = (BTreeSet::new(), 0);
            self.read(
                file,
                |chunk| check(chunk, spec),
                |(checked, own)| {
                    fields.extend(own);
                    rows += checked.len();
                    sink.push(checked)
                },
            )?;
            inputs.push(InputFile::new(file, rows as u64).map_err(PinotError::io(file))?);
            let unknown: Vec<_> = fields.iter().filter(|field| spec.column_for(field).is_none()).collect();
            let given: BTreeSet<_> = fields.iter().filter_map(|field| spec.column_for(field)).collect();
            let absent: Vec<_> = spec
                .columns()
                .iter()
                .enumerate()
                .filter(|(at, _)| !given.contains(at))
                .map(|(_, column)| &column.name)
                .collect();
            if rows > 0 && given.is_empty() {
                return Err(located(file)(format!("it has none of the table's columns, but {unknown:?}").into()));
            }
            notices.extend(
                (!unknown.is_empty())
                    .then(|| format!("{}: the schema lacks {unknown:?}, so they are left out", file.display())),
            );
            notices.extend(
                (rows > 0 && !absent.is_empty())
                    .then(|| format!("{}: it lacks {absent:?}, so they are null", file.display())),
            );
        }
        let mut staged = sink.finish()?;
        record_inputs(&mut staged, &inputs)?;
        Ok((staged, inputs))
    }

    /// Adds the segments to `<table>_OFFLINE` in `server`, all at one moment, once every row has passed. It blocks.
    ///
    /// The same input gives segments of the same names, so a second run never adds the same rows again.
    pub fn run(&self, server: impl AsRef<Path>) -> Result<ImportSummary, PinotError> {
        let (files, configs) = (local_paths(&self.files, "import")?, local_paths(&self.configs, "--config")?);
        Self { files, configs, ..self.clone() }.run_in(&local_path(server.as_ref(), "--output")?)
    }

    fn run_in(&self, server: &Path) -> Result<ImportSummary, PinotError> {
        let table = layout::bare_name(&self.table)?;
        Self::check_names(server, table)?;
        let configs = self.given_configs(server, table)?;
        let folder = server.join(format!("{table}_OFFLINE"));
        let is_new_table = !folder.exists();
        let summary = self.add_to(&folder, server, table, configs);
        if summary.is_err() && is_new_table {
            // This fails, as it should, if another writer has put something there.
            let _ = std::fs::remove_dir(&folder);
        }
        summary
    }

    fn add_to(
        &self,
        folder: &Path,
        server: &Path,
        table: &str,
        mut configs: WholeConfigs,
    ) -> Result<ImportSummary, PinotError> {
        // This removes what a killed run left, so it comes before any look at the folder.
        let staging = Staging::new(folder)?;
        let were_inferred = [configs.schema.is_null(), configs.config.is_null()];
        if configs.config.is_null() {
            configs.config = layout::plain_config(table);
        }
        if configs.schema.is_null() {
            if !segments_in(folder)?.is_empty() {
                return Err(PinotError::refused(
                    table,
                    "it has segments, whose types an inferred schema might not match: pass its schema with --config",
                ));
            }
            let columns = self.infer_columns()?;
            if columns.is_empty() {
                return Err(PinotError::Invalid(NO_ROWS.into()));
            }
            configs.schema =
                layout::inferred_schema(table, &columns, configs.config["segmentsConfig"]["timeColumnName"].as_str());
        }
        let TableLayout { spec, mut notices } = TableLayout::new(table, &configs)?;
        let (staged, inputs) = self.stage(&spec, &staging, &mut notices)?;
        let rows = staged.iter().map(StagedSegment::rows).sum();

        let mut existing = segments_in(folder)?;
        let (mut segments, mut missing) = (Vec::new(), Vec::new());
        for segment in staged {
            match undated_name(segment.name()).and_then(|name| existing.remove(&name)) {
                Some(earlier) => segments.push(earlier),
                None => {
                    segments.push(segment.destination());
                    missing.push(segment);
                }
            }
        }
        if missing.is_empty() {
            let cause =
                segments.first().map(|first| format!("these rows were already imported, as {}", first.display()));
            return Err(PinotError::Invalid(cause.unwrap_or(NO_ROWS.into())));
        }

        if missing.len() < segments.len() {
            let known = segments.len() - missing.len();
            notices.push(format!("the table already has {known} of the {} segments", segments.len()));
        }

        let new: Vec<Outline> = missing.iter().map(Outline::of_staged).collect();
        staging.publish_after(missing, || {
            if !self.force {
                self.refuse_repeated_rows(table, &new, &inputs, folder)?;
            }
            let files = layout::saved_files(server, table).into_iter().zip([&configs.schema, &configs.config]);
            for ((file, json), _) in files.zip(were_inferred).filter(|(_, was_inferred)| *was_inferred) {
                saved::save_config(&file, json)?;
                notices.push(format!("{} was inferred", file.display()));
            }
            Ok::<_, PinotError>(())
        })?;
        Ok(ImportSummary { rows, segments, notices })
    }

    /// With other indexes, cut at other places or beside more rows, the same rows get other names.
    fn refuse_repeated_rows(
        &self,
        table: &str,
        new: &[Outline],
        inputs: &[InputFile],
        folder: &Path,
    ) -> Result<(), PinotError> {
        // A segment that cannot be read is for queries to report.
        let kept = segments_in(folder)?.into_values().filter_map(|own| pinot_segment::SegmentMetadata::read(&own).ok());
        let kept: Vec<Outline> = kept.map(|metadata| Outline::of_stored(&metadata)).collect();
        let Some(repeat) = repeated_rows(table, new, &kept) else { return Ok(()) };
        let file = repeat.input.and_then(|span| inputs.iter().position(|file| span.is_of(file)));
        let rows = file.map_or("some of these rows".into(), |at| format!("rows of {}", self.files[at].display()));
        Err(PinotError::Invalid(format!(
            "{rows} were already imported, as {}, and would be doubled. Leave their file out, import into a new directory, or pass --force",
            repeat.other
        )))
    }
}

/// The segments in a table's folder, by their names without dates, which the first release left out.
fn segments_in(folder: &Path) -> Result<BTreeMap<String, PathBuf>, PinotError> {
    let mut segments = BTreeMap::new();
    for entry in std::fs::read_dir(folder).map_err(PinotError::io(folder))? {
        let entry = entry.map_err(PinotError::io(folder))?;
        if pinot_segment::SegmentMetadata::is_segment(entry.path()) {
            let name = entry.file_name().to_string_lossy().into_owned();
            segments.insert(undated_name(&name).unwrap_or(name), entry.path());
        }
    }
    Ok(segments)
}

/// The checked rows, and the names of the input's fields.
fn check(rows: Rows, spec: &SegmentSpec) -> Result<(CheckedRows, Vec<String>), Failure> {
    let at = |place: Option<String>, error: pinot_segment::Error| {
        Failure::from(format!("{}{error}", place.unwrap_or_default()))
    };
    match rows {
        Rows::Batch(batch, before) => {
            let fields: Vec<String> = batch.schema_ref().fields().iter().map(|field| field.name().clone()).collect();
            let known: Vec<usize> = (0..fields.len()).filter(|&at| spec.column_for(&fields[at]).is_some()).collect();
            let checked = spec.check(&batch.project(&known)?);
            Ok((
                checked
                    .map_err(|error| at(error.row().map(|row| format!("row {}: ", before + row as u64 + 1)), error))?,
                fields,
            ))
        }
        Rows::Text(chunk) => {
            let mut cells = Cells::new(spec);
            chunk.visit(&mut cells)?;
            let (batch, lines, fields) = cells.finish()?;
            Ok((
                spec.check(&batch)
                    .map_err(|error| at(error.row().map(|row| format!("line {}: ", lines[row])), error))?,
                fields,
            ))
        }
    }
}
